-- Find the pair rules of a tuned model, and give each a strength. Run by evaluation/pair_rules.py.
--
-- A customer's item has the weight decay / sqrt(history size), so old purchases and wholesalers count less.
-- A pair's excess is the sum of its items' products of weights, less what independent items would give. Its strength
-- is the excess relative to both items' sums of squared weights, much as a cosine is.

{% from 'evaluation/_macros.sql' import decay, draw %}

{% macro strength(excess, lhs_mass, rhs_mass) %}
power({{ excess }} / power({{ lhs_mass }}, 0.65) / sqrt({{ rhs_mass }}), 1.5)
{%- endmacro %}

{# Among one left side's rules, this favours popular right sides more than strength does, as their final weights will. #}
{% macro priority(excess, rhs_mass) %}{{ excess }} / power({{ rhs_mass }}, 0.35){% endmacro %}

-- name: choose_items
-- One row per item that may be in a rule: the best sellers, of which the first offerable ones are right sides.
with ranked as (
    select
        item_id,
        source_id,
        popularity_rank,
        attribute is null
        {% if offerable %}
            and item in (select item from {{ offerable }} as offerable)
        {% endif %}
            as is_offerable
    from {{ items }} as items
    where n >= {{ min_count }}
),

flagged as (
    select
        *,
        is_offerable and row_number() over (partition by is_offerable order by popularity_rank) <= {{ max_rhs_count }} as is_rhs
    from ranked
)

select item_id, source_id, popularity_rank, is_rhs
from flagged
where is_rhs or popularity_rank <= {{ max_lhs_count }}

-- name: rank_histories
-- One row per customer and chosen item, with its position in the history, newest first.
select
    customer_id,
    items.item_id,
    is_rhs,
    weight,
    last_age,
    row_number() over (partition by customer_id order by last_age, popularity_rank) as position
from {{ customer_items }} as customer_items
join {{ items }} as items on items.source_id = customer_items.item_id

-- name: estimate_pairs
-- One row: the longest history, and about how many pairs there are if histories are cut to each of `lengths`.
select
    coalesce(max(size), 0) as longest_history
    {% for length in lengths %}
    , coalesce(sum({{ to_double('least(size, %s)' | format(length)) }} * least(size, {{ length }}) * rhs_count / size), 0)
    {% endfor %}
from (
    select count(*) as size, count(*) filter (where is_rhs) as rhs_count
    from {{ histories }} as histories
    group by customer_id
) as sizes

-- name: weigh_histories
-- One row per sampled customer and item among their newest. Item weights are whole numbers, so their sums are exact.
with weighted as (
    select
        customer_id,
        item_id,
        is_rhs,
        {{ to_double('weight') }} as customer_weight,
        1 + floor(16384 * {{ decay('last_age', half_life) }} / sqrt({{ to_double('count(*) over (partition by customer_id)') }}))
            as item_weight
    from {{ histories }} as histories
    where position <= {{ length }}
    {% if share < 1000000 %}
        and customer_id in (
            select firsts.customer_id
            from {{ histories }} as firsts
            left join {{ customers }} as customers on customers.customer_id = firsts.customer_id
            where position = 1
                and {{ draw('counted', seed, 'coalesce(customer, %s)' | format(text('firsts.customer_id'))) }} % 1000000 < {{ share }}
        )
    {% endif %}
)

select
    *,
    sum(item_weight) over (partition by customer_id) as history_weight,
    count(*) filter (where is_rhs) over (partition by customer_id) as rhs_count
from weighted

-- name: sum_items
-- One row per item. If items were independent, a pair's sum would be the product of their expected_factor.
-- `mass` is padded by its median, which shrinks the strength of rare items' rules.
with sums as (
    select
        item_id,
        sum(customer_weight) as n,
        sum(customer_weight * item_weight * item_weight) as mass,
        sum(customer_weight * item_weight * history_weight) as exposure,
        sum(rhs_count) as cost
    from {{ histories }} as histories
    group by item_id
)

select
    item_id,
    item_id as key,
    cost,
    n,
    mass + (select percentile_disc(0.5) within group (order by mass) from sums) as mass,
    exposure / sqrt(sum(exposure) over ()) as expected_factor
from sums

-- name: count_pairs
-- One row per rule: for each left side in `partition`, the pairs with a positive excess and the highest priority.
{% set pair_count = 'sum(lhs.customer_weight)' if has_weights else 'count(*)' %}
with pairs as (
    select
        lhs.item_id as lhs_id,
        rhs.item_id as rhs_id,
        {{ pair_count }} as n_both,
        sum({{ 'lhs.customer_weight * ' if has_weights }}lhs.item_weight * rhs.item_weight) as observed
    from {{ histories }} as rhs
    join {{ histories }} as lhs on lhs.customer_id = rhs.customer_id
    where rhs.is_rhs and lhs.item_id between {{ partition.first }} and {{ partition.last }}
    group by lhs.item_id, rhs.item_id
    having {{ pair_count }} >= {{ min_count }}
),

associated as (
    select
        lhs_id,
        rhs_id,
        n_both,
        observed - lhs.expected_factor * rhs.expected_factor as excess,
        lhs.mass as lhs_mass,
        rhs.mass as rhs_mass
    from pairs
    join {{ sums }} as lhs on lhs.item_id = pairs.lhs_id
    join {{ sums }} as rhs on rhs.item_id = pairs.rhs_id
    where lhs_id <> rhs_id
        and observed > 1.000001 * lhs.expected_factor * rhs.expected_factor
        and n_both / lhs.n >= {{ min_confidence }}
    {% if related_items %}
        and not exists (select 1 from {{ related_items }} as related_items where related_items.item_id = lhs_id and other_id = rhs_id)
    {% endif %}
)

select lhs_id, rhs_id, cast(n_both as bigint) as n_both, {{ strength('excess', 'lhs_mass', 'rhs_mass') }} as strength
from (
    select *, row_number() over (partition by lhs_id order by {{ priority('excess', 'rhs_mass') }} desc, rhs_id) as position
    from associated
) as ranked
where position <= {{ rules_per_item }}

-- name: renumber_related_items
-- One row per item and group that contains it, in either order, with the model's ids.
select firsts.item_id, seconds.item_id as other_id
from {{ related_items }} as related_items
join {{ items }} as firsts on firsts.source_id in (related_items.item_id, related_items.other_id)
join {{ items }} as seconds on seconds.source_id = related_items.item_id + related_items.other_id - firsts.source_id

-- name: build_bitmaps
-- One row per item and block of equally weighted customers, with a bit for each customer who bought the item.
with customers as (
    select customer_id, weight, row_number() over (partition by weight order by customer_id) - 1 as customer_index
    from {{ histories }} as histories
    where position = 1
)

select
    item_id,
    customers.weight,
    {{ quotient('customer_index', width) }} as block,
    {{ aggregate_bitmap('customer_index %% %s' | format(width), width) }} as bitmap
from {{ histories }} as histories
join customers on customers.customer_id = histories.customer_id
group by 1, 2, 3

-- name: recount_pairs
-- Replace the counts from cut or sampled histories by exact ones. One row per rule.
select lhs_id, rhs_id, cast(sum(lhs.weight * {{ count_bits('lhs.bitmap & rhs.bitmap') }}) as bigint) as n_both, strength
from {{ pairs }} as pairs
join {{ bitmaps }} as lhs on lhs.item_id = pairs.lhs_id
join {{ bitmaps }} as rhs on rhs.item_id = pairs.rhs_id and rhs.block = lhs.block and rhs.weight = lhs.weight
group by lhs_id, rhs_id, strength

-- name: draft_rules
-- One row per rule that meets the thresholds. Until the fit, rule_weight is the strength relative to the mean.
{% if not pairs %}
{% set pairs = '(select 0 as lhs_id, 0 as rhs_id, cast(0 as bigint) as n_both, %s as strength)' | format(to_double(1)) %}
{% endif %}
select
    lhs_id,
    rhs_id,
    false as not_left,
    false as not_right,
    false as redundant,
    n_both,
    lhs.n as n_lhs,
    rhs.n as n_rhs,
    {{ to_double('n_both') }} / lhs.n as confidence,
    strength / avg(strength) over () as rule_weight
from {{ pairs }} as pairs
join {{ items }} as lhs on lhs.item_id = pairs.lhs_id
join {{ items }} as rhs on rhs.item_id = pairs.rhs_id
where n_both >= {{ min_count }} and {{ to_double('n_both') }} / lhs.n >= {{ min_confidence }}

-- name: draft_itemsets
-- One row per left side, which is both an itemset and its only item.
select
    item_id as itemset_id,
    item_id,
    n,
    cast(null as boolean) as closed,
    cast(null as boolean) as maximal,
    cast(null as boolean) as generator
from {{ items }} as items
where item_id in (select lhs_id from {{ rules }} as rules)

-- name: draft_members
-- One row per group and item that counts as it.
select items.item_id, members.member
from {{ members }} as members
join {{ items }} as items on items.source_id = members.item_id
where members.level > 0

-- name: weigh_mined_rules
-- The same strength for rules that `mine` found, from their plain counts. One row per rule that is kept.
-- Negative rules have no weight, and stay for --veto and --not-left.
with associated as (
    select
        rule_id,
        lhs_id,
        rhs_id,
        n_both - {{ to_double('n_lhs') }} * n_rhs / {{ basket_count }} as excess,
        {{ to_double('n_lhs') }} + padding as lhs_mass,
        {{ to_double('n_rhs') }} + padding as rhs_mass
    from {{ model.rules }} as rules
    cross join (select percentile_disc(0.5) within group (order by n) as padding from {{ model.items }} as items) as median
    where lhs_size = 1 and not (not_left or not_right)
),

strengths as (
    select rule_id, {{ strength('excess', 'lhs_mass', 'rhs_mass') }} as strength
    from (
        select *, row_number() over (partition by lhs_id order by {{ priority('excess', 'rhs_mass') }} desc, rhs_id) as position
        from associated
        where excess > 0
    ) as ranked
    where position <= {{ rules_per_item }}
)

select
    {% for column in columns if column.raw != 'rule_weight' %}
    rules.{{ column | name }},
    {% endfor %}
    strength / avg(strength) over () as rule_weight
from {{ model.rules }} as rules
left join strengths on strengths.rule_id = rules.rule_id
where strength is not null or not_left or not_right
