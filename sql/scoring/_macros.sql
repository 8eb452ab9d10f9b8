{# The meaning of an offer. score, recommend, explain and the exported SELECT all take it from here, so these macros
   use only SQL that DuckDB, PostgreSQL and Spark share. Rule precedence is rule_order in mining/_macros.sql. #}

{% macro in_batch(batch) %}{{ 'customer_id between %s and %s' | format(batch.first, batch.last) if batch else 'true' }}{% endmacro %}

{# Lists store a customer as a hash. A denylist hashes the folded key, and an allowlist the strict one. #}
{% macro deny_digest(key) %}md5({{ fold_key(key) }}){% endmacro %}
{% macro strict_key(key, ignores_case) %}{{ lowercase(canonicalize_key(key)) if ignores_case else canonicalize_key(key) }}{% endmacro %}
{% macro allow_digest(key, ignores_case) %}md5({{ strict_key(key, ignores_case) }}){% endmacro %}

{# Whether a customer is in the control arm: whether the first 60 bits of a seeded hash are under `threshold`. #}
{% macro is_control(customer, seed, threshold) %}
(left(md5('control ' || {{ seed }} || ' ' || {{ customer }}), 15) collate "C" < {{ threshold }})
{%- endmacro %}

{# Whether an item of `items` can fill a list, and the order in which those do. #}
{% macro is_best_seller(items, is_tuned) %}
case
    when {{ is_tuned }} then base_weight is not null
    else n > 0 and attribute is null and level = (select min(level) from {{ items }} as all_items where attribute is null)
end
{%- endmacro %}
{% macro best_seller_order(is_tuned) %}case when {{ is_tuned }} then base_weight else n end desc, item{% endmacro %}

{# A tuned model's estimate that a customer buys an item. `points` is the item's base weight plus the weights of its
   matched rules, in fixed point. The bound keeps exp from overflowing. #}
{% macro purchase_probability(points, history_size, fit) %}
(1 / (1 + exp(least(greatest(-(
    {{ fit.intercept }}
    + {{ fit.score_coefficient }} * ln({{ to_double('greatest(%s, 1)' | format(points)) }} / {{ fit.score_scale }})
    + {{ fit.history_coefficient }} * ln({{ to_double('1 + %s' | format(history_size)) }})
), -100), 100))))
{%- endmacro %}

{# An offer's score and probability, from the columns points, base_points, history_size and value. #}
{% macro score_offer(ranking) %}
{% if ranking.is_tuned %}
{% set probability = purchase_probability('points + base_points', 'history_size', ranking.fit) %}
{{ probability }}{{ ' * value' if ranking.is_valued }} as total, {{ probability }} as probability
{%- elif ranking.is_summed %}
case when precedence <= {{ ranking.rule_count }} then {{ to_double('points') }} / {{ ranking.score_scale }} end as total
{%- else %}
{{ to_double('null') }} as total
{%- endif %}
{% endmacro %}

{# The order of one customer's items, over the columns precedence (of the item's best source), points and total. #}
{% macro offer_order(ranking) %}
{% if ranking.is_valued %}total desc nulls last, {% elif ranking.is_tuned %}points + base_points desc, {% elif ranking.is_summed %}precedence > {{ ranking.rule_count }}, points desc, {% endif %}precedence
{%- endmacro %}

{# For summed rankings, a number that never increases along offer_order. #}
{% macro leading_sort_key(ranking) %}
{% if ranking.is_valued %}coalesce(total, {{ to_double("'-infinity'") }})
{%- elif ranking.is_tuned %}points + base_points
{%- else %}case when precedence <= {{ ranking.rule_count }} then points else {{ 1 - 2 ** 63 }} end{% endif %}
{%- endmacro %}

{# Each customer's first `top` candidates, with their rank. Groups are nested, so applying their limits from the
   finest level up equals one greedy pass. #}
{% macro rank_candidates(candidates, order, top, group_limits=()) %}
select *
from (
    select *, row_number() over (partition by customer_id order by {{ order }}) as rank
    from {{ limit_groups(candidates, order, group_limits) }} as candidates
) as ranked
{% if top %}
where rank <= {{ top }}
{% endif %}
{% endmacro %}

{% macro limit_groups(candidates, order, group_limits) %}
{% if group_limits %}
{% set limit = group_limits[-1] %}
(
    select *
    from (
        select *, row_number() over (partition by customer_id, {{ limit.column }} order by {{ order }}) as rank_in_{{ limit.column }}
        from {{ limit_groups(candidates, order, group_limits[:-1]) }} as candidates
    ) as ranked
    where {{ limit.column }} is null or rank_in_{{ limit.column }} <= {{ limit.count }}
)
{%- else %}{{ candidates }}{% endif %}
{% endmacro %}

{% macro group_columns(group_limits) %}{% for limit in group_limits %}, {{ limit.column }}{% endfor %}{% endmacro %}

{# A name beside its label, where the label adds something. #}
{% macro label_item(item, label) %}
case when lower({{ label }}) <> lower({{ item }}) then {{ item }} || ' (' || {{ label }} || ')' else {{ item }} end
{%- endmacro %}

{% macro describe_repeat(purchase_count, days) %}
'bought ' || case when {{ purchase_count }} = 1 then 'once' else {{ purchase_count }} || ' times' end || case
    when {{ days }} is null then ''
    when {{ days }} <= 0 then ', last today'
    when {{ days }} = 1 then ', last 1 day ago'
    else ', last ' || {{ days }} || ' days ago'
end
{%- endmacro %}

{# The columns of the view scores after the version, from the relations customers, offers and sources. #}
{% macro offer_columns(arm, has_probability=true, has_repeats=true) %}
customers.customer,
offers.rank,
sources.item,
sources.label,
coalesce(offers.total, sources.score) as score,
sources.source,
sources.rule_id,
sources.lhs,
sources.confidence,
sources.lift,
{{ arm }} as arm,
{{ 'offers.probability' if has_probability else to_double('null') }} as probability,
{{ 'coalesce(sources.reason, %s)' | format(describe_repeat('offers.purchase_count', 'offers.days_since_purchase')) if has_repeats else 'sources.reason' }} as reason,
sources.lhs_label
{%- endmacro %}
