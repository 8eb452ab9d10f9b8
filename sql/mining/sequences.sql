-- Reduce sequential rules to ordinary ones. An anchor is a basket that a full window of data follows. It is extended
-- by its followers: copies, with ids of their own, of the items that its customer buys on a later day within the
-- window. A sequential rule has a follower as its right side, and none on its left side. Run by mining/sequences.py.

-- name: number_days
-- One row per basket. Its followers are in its own period or in the next.
select headers.*, {{ day_number('bought_at') }} as day_index, {{ quotient(day_number('bought_at'), period_days) }} as period_index
from {{ baskets.headers }} as headers

-- name: select_anchors
-- One row per anchor.
select *
from {{ headers }} as headers
where bought_at + interval '{{ window_hours }}' hour <= {{ end }}

-- name: find_largest_customer
-- The customer whose followers take the most rows to compute, with an estimate of that number.
with periods as (
    select customer_id, count(*) * {{ to_double('sum(line_count)') }} as row_count
    from {{ headers }} as headers
    group by customer_id, period_index
)

select customer_id, sum(row_count) as row_count from periods group by customer_id order by row_count desc limit 1

-- name: find_customer_key
select customer from {{ customers }} as customers where customer_id = {{ customer_id }}

-- name: get_id_offsets
-- One row: the offsets that separate the ids of followers from those of items.
select count(*) as item_offset, coalesce(max(source_id) - min(source_id), 0) + 1 as source_offset
from {{ baskets.items }} as items

-- name: list_follower_lines
-- One row per anchor and follower.
with anchor_periods as (
    select basket_id, customer_id, bought_at, weight, day_index, period_index + shifts.shift as period_index
    from {{ anchors }} as anchors
    cross join (values (0), (1)) as shifts (shift)
),

basket_pairs as (
    select anchors.basket_id, anchors.weight, later.basket_id as later_basket_id
    from anchor_periods as anchors
    join {{ headers }} as later on later.customer_id = anchors.customer_id and later.period_index = anchors.period_index
    where later.day_index > anchors.day_index and later.bought_at <= anchors.bought_at + interval '{{ window_hours }}' hour
)

select distinct basket_pairs.basket_id, lines.item_id + {{ source_offset }} as item_id, cast(basket_pairs.weight as bigint) as weight
from {{ baskets.lines }} as lines
join basket_pairs on basket_pairs.later_basket_id = lines.basket_id
where lines.item_id in (select source_id from {{ items }} as items where attribute is null)

-- name: add_follower_items
-- One row per item, and one per follower.
select item_id, source_id, item, attribute, n, n_lines, false as is_follower
from {{ items }} as items
union all
select item_id + {{ item_offset }}, counts.source_id, item, attribute, counts.n, counts.n_lines, true
from {{ items }} as items
join {{ counts }} as counts on counts.source_id = items.source_id + {{ source_offset }}

-- name: select_anchor_itemsets
-- After mining, the model keeps the itemsets without a follower. One row per such itemset.
select *
from {{ lattice.itemsets }} as itemsets
where not exists (
    select 1 from {{ lattice.subset_edges }} as edges where edges.itemset_id = itemsets.itemset_id and item_id > {{ item_offset }}
)

-- name: select_anchor_edges
-- One row per such itemset and item.
select *
from {{ lattice.subset_edges }} as edges
where itemset_id in (select itemset_id from {{ itemsets }} as itemsets)

-- name: restore_rhs_ids
-- One row per rule, with the id of the item that its follower is a copy of.
select lhs_id, rhs_id - {{ item_offset }} as rhs_id, not_left, not_right, redundant, n_both, n_lhs, n_rhs, confidence
from {{ rules }} as rules
