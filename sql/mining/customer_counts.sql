-- Count itemsets per customer, with one bitmap per customer and item. --max-customer-share drops the rules that one
-- customer dominates, and significance.sql corrects its tests for repeat buyers. Run by mining/customer_counts.py.
{% from 'mining/_macros.sql' import aggregate_bits, block_key, count_observed, get_block_index, sum_bits %}

-- name: number_repeat_baskets
-- One row per basket of a customer with at least min_count baskets.
select *
from (
    select
        basket_id,
        customer_id,
        weight,
        row_number() over (partition by customer_id, weight order by basket_id) - 1 as bit_index,
        cast(sum(weight) over (partition by customer_id) as bigint) as customer_basket_count
    from {{ baskets.headers }} as headers
    where customer_id is not null
) as baskets
where customer_basket_count >= {{ min_count }}

-- name: select_repeat_lines
-- One row per such basket and frequent item.
select {{ broadcast_hint('items') }} repeat_baskets.*, items.item_id
from {{ baskets.lines }} as lines
join {{ repeat_baskets }} as repeat_baskets on repeat_baskets.basket_id = lines.basket_id
join {{ items }} as items on items.source_id = lines.item_id
where items.n >= {{ min_weight }}

-- name: count_customer_items
-- One row per customer and item that is in at least min_count of their baskets.
select customer_id, item_id, cast(sum(weight) as bigint) as basket_count, max(customer_basket_count) as customer_basket_count
from {{ repeat_lines }} as repeat_lines
group by customer_id, item_id
having sum(weight) >= {{ min_count }}

-- name: summarize_customer_items
-- One row per item, with its largest count for one customer.
select item_id, max(basket_count) as max_basket_count, count(*) as customer_count
from {{ customer_items }} as customer_items
group by item_id

-- name: list_suspect_members
-- The cheap test of --max-customer-share: a customer can have min_count baskets of an itemset only if each of its
-- items has such a customer. One row per itemset of a rule that passes it, and item.
with edges as (
    select itemset_id, item_id, size, {{ count_observed('support_count', strata) }} as basket_count
    from {{ subset_edges }} as edges
    where size > 1
),

members as (
    select edges.*, customer_count, count(*) over (partition by itemset_id) as passed_count
    from edges
    join {{ item_summaries }} as item_summaries on item_summaries.item_id = edges.item_id
    where {{ to_double('max_basket_count') }} / basket_count > {{ max_share }}
)

select itemset_id, item_id, size, basket_count, customer_count, floor(basket_count * {{ max_share }}) as min_count
from members
where passed_count = size and itemset_id in (select itemset_id from {{ rules }} as rules)

-- name: find_candidate_customers
-- One row per itemset in `members` and customer with min_count baskets of its item with the fewest customers.
select pivots.itemset_id, customer_items.customer_id
from (
    select members.*, row_number() over (partition by itemset_id order by customer_count, item_id) as member_index
    from {{ members }} as members
) as pivots
join {{ customer_items }} as customer_items on customer_items.item_id = pivots.item_id
where member_index = 1 and customer_items.basket_count >= pivots.min_count

-- name: build_customer_bitmaps
-- One row per candidate customer, item and block.
select customer_id, item_id, {{ get_block_index(block_bits) }} as block_index, weight, {{ aggregate_bits(block_bits) }} as bits
from {{ repeat_lines }} as repeat_lines
where customer_id in (select customer_id from {{ candidates }} as candidates)
    and item_id in (select item_id from {{ items }} as items)
group by customer_id, item_id, {{ get_block_index(block_bits) }}, weight

-- name: intersect_customer_bitmaps
-- One row per itemset, candidate customer and block that has a basket with all its items.
select candidates.itemset_id, candidates.customer_id, {{ block_key('bitmaps', true) }}, bit_and(bitmaps.bits) as bits
from {{ candidates }} as candidates
join {{ members }} as members on members.itemset_id = candidates.itemset_id
join {{ bitmaps }} as bitmaps on bitmaps.customer_id = candidates.customer_id and bitmaps.item_id = members.item_id
group by candidates.itemset_id, candidates.customer_id, {{ block_key('bitmaps', true) }}
having count(*) = max(members.size) and {{ count_bits('bit_and(bitmaps.bits)') }} > 0

-- name: find_dominated_itemsets
-- One row per itemset of whose baskets one customer has at least two, and more than max_share.
select distinct counts.itemset_id
from (
    select itemset_id, customer_id, {{ sum_bits('bits', 'intersections', true) }} as basket_count
    from {{ intersections }} as intersections
    group by itemset_id, customer_id
) as counts
join {{ members }} as members on members.itemset_id = counts.itemset_id
where counts.basket_count >= 2 and {{ to_double('counts.basket_count') }} / members.basket_count > {{ max_share }}

-- name: drop_dominated_rules
-- One row per remaining rule. The baskets of a negated rule are not those of its itemset.
select *
from {{ rules }} as rules
where not_left or not_right
    or not exists (select 1 from {{ dominated }} as dominated where dominated.itemset_id = rules.itemset_id)
