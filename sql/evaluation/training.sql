-- Collect training examples from a past period, shape them for three regressions, and put the fitted coefficients
-- on a model. Run by evaluation/training.py.

{% from 'evaluation/_macros.sql' import combine_linearly, draw %}

{% macro label(relevant) %}case when {{ relevant }}.item is null then 0 else 1 end{% endmacro %}

-- name: collect_offer_examples
-- One row per test customer and new item among the first offers of a model. Only the top of a list matters, and
-- choosing examples by their features biases no coefficient. rule_term is ln(score / base_weight), from the probability.
select
    offers.customer_id,
    {{ period_index }} as period_index,
    offers.item,
    {{ label('relevant') }} as label,
    (
        ln(probability / greatest(1 - probability, 1e-16))
        - {{ version.intercept }} - {{ version.history_coefficient }} * coalesce(log_history_size, 0)
    ) / {{ version.score_coefficient }} - ln(weights.base_weight) as rule_term,
    coalesce(log_history_size, 0) as log_history_size
    {% for feature in features %}
    , items.{{ feature }}
    {% endfor %}
from {{ offers }} as offers
join {{ weights }} as weights on weights.item = offers.item
join {{ items }} as items on items.item = offers.item
left join {{ relevant }} as relevant on relevant.customer_id = offers.customer_id and relevant.item = offers.item
left join (
    select customer_id, ln({{ to_double('1 + count(*)') }}) as log_history_size
    from {{ customer_items }} as customer_items
    where item_id in (select source_id from {{ items }} as items)
    {% if returned_items %}
        and not exists (
            select 1 from {{ returned_items }} as returned
            where returned.customer_id = customer_items.customer_id and returned.item_id = customer_items.item_id
        )
    {% endif %}
    group by customer_id
) as sizes on sizes.customer_id = offers.customer_id

-- name: select_repeat_items
-- The input of scoring/repeats:compute_features, before any coefficient is known.
select source_id as item_id, {{ to_double(0) }} as repeat_logit from {{ items }} as items where attribute is null

-- name: collect_repeat_examples
-- One row per test customer and own item; of a large sample, one in every `stride`.
select
    {{ label('outcomes') }} as label,
    {{ to_double(1) }} as weight,
    {{ to_double(0) }} as logit_offset,
    log_purchase_count,
    log_recent_count,
    log_history_size,
    log_recent_activity
    {% for feature in features %}
    , items.{{ feature }}
    {% endfor %}
from {{ own_items }} as own_items
join {{ items }} as items on items.source_id = own_items.item_id
join (select customer_id, {{ draw('repeats', 0, 'customer') }} as draw from {{ customers }} as customers) as customers
    on customers.customer_id = own_items.customer_id
left join {{ outcomes }} as outcomes on outcomes.customer_id = own_items.customer_id and outcomes.item = items.item
where (draw + items.popularity_rank) % {{ stride }} = 0

-- name: select_first_offers
-- Without limits, a short list is the start of a long one, so the backtest need not score again.
select * from {{ offers }} as offers where rank <= {{ top }}

-- name: shape_ranking_examples
-- A ranking compares one customer's items, so features are centred per customer and an offset absorbs how much the
-- customer bought. Each customer has the same total weight of purchases, as in NDCG. One row per example of a buyer.
with centred as (
    select
        label,
        {% for feature in features %}
        {{ feature }} - avg({{ feature }}) over customer as {{ feature }},
        {% endfor %}
        {{ to_double('sum(label) over customer') }} as purchase_count,
        count(*) over customer as example_count
    from {{ examples }} as examples
    window customer as (partition by period_index, customer_id)
)

select *, 2 / purchase_count as weight, ln(purchase_count / (example_count - purchase_count + 1)) as logit_offset
from centred
where purchase_count > 0

-- name: shape_calibration_examples
-- One row per customer and item that the fitted ranking puts first, whether or not the customer bought anything.
select label, {{ to_double(1) }} as weight, {{ to_double(0) }} as logit_offset, log_score, log_history_size
from (
    select *, row_number() over (partition by period_index, customer_id order by log_score desc, item) as rank
    from (select *, {{ combine_linearly(coefficients) }} as log_score from {{ examples }} as examples) as scored
) as ranked
where rank <= {{ top }}

-- name: shape_frequency_examples
-- The repeat examples with one feature, by which the personal-frequency baseline ranks.
select label, weight, logit_offset, {{ combine_linearly(coefficients) }} as frequency from {{ examples }} as examples

-- name: find_largest_logit
select coalesce(max({{ combine_linearly(coefficients) }}), 0) from {{ items }} as items

-- name: compute_item_weights
-- One row per product or group. The largest base_weight is 1, and the smallest stays within the scorers' fixed point.
select
    item,
    exp(greatest({{ combine_linearly(coefficients) }} - {{ largest_logit }}, -20)) as base_weight,
    {{ to_double('null') if repeat_coefficients is none else combine_linearly(repeat_coefficients) }} as repeat_logit
from {{ items }} as items
where attribute is null

-- name: weigh_items
-- The model's items, with their weights.
select
    {% for column in columns if column.raw not in ('base_weight', 'repeat_logit') %}
    items.{{ column | name }},
    {% endfor %}
    weights.base_weight,
    weights.repeat_logit
from {{ items }} as items
left join {{ weights }} as weights on weights.item = items.item

-- name: weigh_rules
-- The model's rules. Since a score is base_weight * (1 + the matched rules' strengths), a rule's weight is a product.
select
    {% for column in columns if column.raw != 'rule_weight' %}
    rules.{{ column | name }},
    {% endfor %}
    {{ strength_scale }} * rules.rule_weight * items.base_weight as rule_weight
from {{ rules }} as rules
join {{ items }} as items on items.item_id = rules.rhs_id
where items.base_weight is not null
