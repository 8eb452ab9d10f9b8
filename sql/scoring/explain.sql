-- Gather the facts behind one customer's offers. Run by scoring/explain.py and explanation_context.py, which also
-- runs the definition in scoring/offers.sql for that customer.

-- name: list_history
-- One row per item of the customer, the latest purchase first. An attribute or a returned item has no purchase.
select items.item, items.label, purchases.last_bought_at, {{ 'triggers' if histories.has_flags else 'true as triggers' }},
    purchases.item_id is not null as is_purchased
from {{ histories.lines }} as lines
join {{ histories.items }} as items on items.item_id = lines.item_id
left join (
    select item_id, max(bought_at) as last_bought_at from {{ histories.purchases }} as purchases group by item_id
) as purchases on purchases.item_id = lines.item_id
order by last_bought_at desc nulls last, items.item

-- name: select_relevant_rules
-- The stored rules that the customer can match, and those for the item in question.
select *
from {{ model.rules }} as rules
where lhs_size = 0 or not_left or rhs_id = {{ item_id or 0 }} or lhs_id in (
    select itemset_id from {{ model.itemset_items }} as lhs_items
    where item_id in (select item_id from {{ customer_items }} as customer_items where triggers)
)

-- name: add_filtered_items
-- The customer's items, and as blocked items those that a filter keeps from this customer.
select customer_id, item_id, triggers, blocks from {{ customer_items }} as customer_items
union all
select customer_id, item_id, false, true from {{ customer_filters }} as customer_filters where cause <> 'offerable'
{% if allows_pairs %}
union all
select customer_id, item_id, false, true
from {{ customers }} as customers
cross join {{ items }} as items
where item_id not in (select item_id from {{ customer_filters }} as allowed where cause = 'offerable' and item_id is not null)
{% endif %}

-- name: list_matched_rules
-- For each right side, the two best matched rules and the best veto.
select *
from (
    select
        matches.*, sides.items as lhs, items.item as rhs, items.label,
        row_number() over (partition by rhs_id, not_right order by precedence) as rule_rank,
        count(*) over (partition by rhs_id, not_right) as rule_count
    from {{ matches }} as matches
    join {{ model.itemsets }} as sides on sides.itemset_id = matches.lhs_id
    join {{ model.items }} as items on items.item_id = matches.rhs_id
) as rules
where rule_rank <= 2
order by precedence

-- name: list_candidates
-- The items that the customer's rules and purchases allow, in order.
select offers.rank, offers.item_id, items.item, items.max_offers, coalesce(offers.total, sources.score) as score, sources.rule_id
from {{ offers }} as offers
join {{ sources }} as sources on sources.precedence = offers.precedence
join {{ items }} as items on items.item_id = offers.item_id
where offers.rank <= {{ limit }} or offers.item_id = {{ item_id or 0 }}
order by offers.rank

-- name: describe_offers
-- The customer's stored offers, with the counts behind them. One row per offer and left-side item.
select
    scores.rank, scores.item, scores.label, scores.score, scores.probability, scores.source, scores.reason,
    scores.rule_id, scores.confidence, scores.lift, rules.n_both, rules.n_lhs, rules.not_left,
    items.item as trigger, items.label as trigger_label, items.attribute
from {{ schema }}.scores
left join {{ model.rules }} as rules on rules.rule_id = scores.rule_id
left join {{ model.itemset_items }} as lhs_items on lhs_items.itemset_id = rules.lhs_id
left join {{ model.items }} as items on items.item_id = lhs_items.item_id
where scores.scoring = {{ scoring }} and scores.customer = {{ customer }}
order by scores.rank, items.item

-- name: describe_item
-- The item in question: its filter, whether the customer owns it, and how many of their offers share its groups.
select
    items.*,
    exists (select 1 from {{ customer_items }} as owned where owned.item_id = items.item_id and blocks) as is_owned,
    exists (select 1 from {{ model.rules }} as rules where rhs_id = items.item_id and not not_right) as has_rules
    {% for limit in group_limits %}
    , (
        select count(*) from {{ items }} as offered
        where offered.item in ({{ offered | join(', ') or 'null' }}) and offered.{{ limit.column }} = items.{{ limit.column }}
    ) as offers_in_{{ limit.column }}
    {% endfor %}
from {{ items }} as items
where item_id = {{ item_id }}

-- name: find_last_offer
select max(offered_at)
from {{ schema }}.offer_log
where customer = {{ customer }} and item = {{ item }} and offered_at <= {{ policy.until }} and is_delivered is not false
    and (scoring <> {{ policy.scoring }} or batch_id <> coalesce({{ policy.batch_id }}, ''))

-- name: find_nearest_rule
-- Of the rules for an item, the one that the customer misses by the fewest items. One row per missing item.
with missing as (
    select itemset_id, item_id
    from {{ model.itemset_items }} as lhs_items
    where itemset_id in (select lhs_id from {{ sources }} as sources where rhs_id = {{ item_id }})
        and item_id not in (select item_id from {{ customer_items }} as customer_items where triggers)
),

nearest as (
    select lhs_id
    from {{ sources }} as sources
    join (select itemset_id, count(*) as missing_count from missing group by itemset_id) as gaps on gaps.itemset_id = sources.lhs_id
    where rhs_id = {{ item_id }} and not not_left and not not_right
    order by missing_count, precedence
    limit 1
)

select sides.items as lhs, items.item, items.label
from nearest
join missing on missing.itemset_id = nearest.lhs_id
join {{ model.itemsets }} as sides on sides.itemset_id = nearest.lhs_id
join {{ model.items }} as items on items.item_id = missing.item_id
order by items.item
