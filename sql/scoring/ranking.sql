-- Put every source of an offer into one total order: rules, then best sellers, then repeat purchases.
-- From here on, the best source is the one with the least precedence. Run by scoring/ranking.py.
{% from 'mining/_macros.sql' import rule_order %}
{% from 'scoring/_macros.sql' import best_seller_order, group_columns, is_best_seller %}

-- name: count_sold_items
select count(*) from {{ model.items }} as items where n > 0

-- name: count_sales
-- One row per item of a dataset, with its baskets.
select items.item, items.label, counts.n
from (select item_id, count(distinct basket_id) as n from {{ lines }} as lines group by item_id) as counts
join {{ items }} as items on items.item_id = counts.item_id

-- name: add_sales
-- A model that has no counts takes its best sellers from the customers' dataset.
-- One row of stored_items per item of either; new items get ids after the model's.
select
    {{ version_id }} as version_id,
    coalesce(known.item_id, cast(count(known.item_id) over () + row_number() over (order by sales.item) as integer)) as item_id,
    coalesce(known.item, sales.item) as item,
    coalesce(known.label, sales.label) as label,
    coalesce(known.level, 0) as level,
    sales.n,
    known.n_target, known.attribute, known.value, known.base_weight, known.repeat_logit
from {{ model.items }} as known
full join {{ sales }} as sales on sales.item = known.item

-- name: rank_rules
-- One row per rule that can make or veto an offer under these options.
select
    cast(row_number() over (order by {{ rule_order(measure) }}) as integer) as precedence,
    {{ text("'rule'") }} as source,
    rule_id,
    lhs_id,
    lhs_size,
    rhs_id,
    not_left,
    not_right,
    {{ measure.name | name }} as score,
    {{ fixed_point(measure.name | name, score_scale) if score_scale else 'cast(0 as bigint)' }} as points,
    confidence,
    lift
from {{ rules }} as rules
where rhs_id in (select item_id from {{ offerable }} as offerable)
    and {{ '(not_right or %s)' | format(is_rankable(measure)) if veto else 'not not_right and ' ~ is_rankable(measure) }}
{% if not not_left %}
    and not not_left
{% endif %}
{% if min_score is not none %}
    and (not_right or {{ measure.name | name }} {{ '<=' if measure.lower_is_better else '>=' }} {{ min_score }})
{% endif %}
{% if has_filters %}
    {# A veto names no reason, so it still applies. #}
    and (not_right or lhs_id not in (
        select itemset_id from {{ model.itemset_items }} as itemset_items
        where item_id in (select item_id from {{ items }} as items where is_private)
    ))
{% endif %}

-- name: describe_ranked_rules
select
    count(score) as scored_count,
    coalesce(max(lhs_size), 0) as max_lhs_size,
    count(case when not_right then 1 end) as veto_count,
    (select count(value) from {{ model.items }} as items) as value_count,
    exists (select 1 from {{ model.members }} as members) as has_groups
from {{ sources }} as sources

-- name: rank_best_sellers
-- A best seller is a source with no left side, which every customer matches. One row per item.
select
    cast({{ offset }} + row_number() over (order by {{ best_seller_order(is_tuned) }}) as integer) as precedence,
    'popular' as source, 0 as lhs_size, item_id as rhs_id, false as not_left, false as not_right, 0 as points
from {{ offerable }} as offerable
where {{ is_best_seller(model.items, is_tuned) }}

-- name: rank_repeats
-- One row per item that can be offered as a repeat purchase. Its reason would reveal a --never-because item.
select
    cast({{ offset }} + row_number() over (order by item) as integer) as precedence,
    'repeat' as source, 0 as lhs_size, item_id as rhs_id, false as not_left, false as not_right, 0 as points
from {{ offerable }} as offerable
where repeat_logit is not null and not is_private

-- name: digest_items
-- A hash of the items and of what is known about them.
select coalesce(bit_xor({{ stable_hash("concat_ws(' ', item, cause, n, value, max_offers%s)" | format(group_columns(group_limits))) }}), 0)
from {{ items }} as items

-- name: list_purchase_keys
-- One row per item of the model that scoring needs, and purchased item that counts as it.
with needed as (
    select item_id, item
    from {{ model.items }} as items
    {% if sources %}
    where item_id in (
        select rhs_id from {{ sources }} as sources
        union
        select item_id from {{ model.itemset_items }} as itemset_items where itemset_id in (select lhs_id from {{ sources }} as sources)
    )
    {% endif %}
)

select item_id as model_item_id, item from needed
union
select item_id, member from needed join {{ model.members }} as members using (item_id)
