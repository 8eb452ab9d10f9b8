-- Count given itemsets of any size. An itemset's baskets are the intersection of those of its prefix pairs, which
-- pair its rarest item with each other item, so the projected bitmaps of apriori.sql apply.
-- Run by mining/support_counting.py.
{% from 'mining/_macros.sql' import block_key, sum_bits %}

-- name: rank_members
-- One row per itemset and item. An item that is in no basket has rank 0.
select distinct members.itemset_id, coalesce(ranked_items.item_rank, 0) as item_rank
from {{ itemset_items }} as members
left join {{ ranked_items }} as ranked_items on ranked_items.item_id = members.item_id

-- name: list_prefix_pairs
-- One row per itemset and item other than its rarest.
with pairs as (
    select
        itemset_id,
        min(item_rank) over (partition by itemset_id) as first_rank,
        item_rank as second_rank,
        count(*) over (partition by itemset_id) - 1 as pair_count
    from {{ members }} as members
)

select pairs.*, ranked_items.line_count
from pairs
join {{ ranked_items }} as ranked_items on ranked_items.item_rank = pairs.first_rank
where pairs.second_rank > pairs.first_rank

-- name: get_mean_bitmap_bits
select avg(line_count) from {{ prefix_pairs }} as prefix_pairs

-- name: estimate_bitmap_bytes
-- One row per first item, with the bytes of the bitmaps that its pairs read, or of projecting its lines if that is more.
select
    first_rank as key,
    greatest(sum({{ to_double('line_count + %s' | format(block_bits)) }}) / 8, max(line_count) * {{ line_bytes }}) as cost
from {{ prefix_pairs }} as prefix_pairs
group by first_rank

-- name: select_paired_items
-- One row per item that is in a pair.
select *
from {{ ranked_items }} as ranked_items
where item_rank in (
    select first_rank from {{ prefix_pairs }} as prefix_pairs union select second_rank from {{ prefix_pairs }} as prefix_pairs
)

-- name: list_distinct_pairs
-- The input of mining/apriori:build_pair_bitmaps. One row per distinct pair that starts in this partition.
select {{ combine_ids('first_rank', 'second_rank') }} as itemset_id, first_rank as prefix_id, second_rank as item_rank
from {{ prefix_pairs }} as prefix_pairs
where first_rank between {{ partition.first }} and {{ partition.last }}
group by first_rank, second_rank

-- name: count_intersections
-- One row per itemset of this partition whose pairs have a block in common.
with intersections as (
    select prefix_pairs.itemset_id, {{ block_key('bitmaps', is_weighted) }}, bit_and(bitmaps.bits) as bits
    from {{ prefix_pairs }} as prefix_pairs
    join {{ pairs }} as pairs on pairs.prefix_id = prefix_pairs.first_rank and pairs.item_rank = prefix_pairs.second_rank
    join {{ bitmaps }} as bitmaps on bitmaps.itemset_id = pairs.itemset_id
    group by prefix_pairs.itemset_id, {{ block_key('bitmaps', is_weighted) }}
    having count(*) = max(prefix_pairs.pair_count)
)

select itemset_id, {{ sum_bits('bits', 'intersections', is_weighted) }} as support_count
from intersections
group by itemset_id

-- name: collect_counts
-- One row per itemset. The count of a single item is already known.
select
    itemsets.itemset_id,
    cast(coalesce(single_items.support_count, {{ 'counts.support_count, ' if counts }}0) as bigint) as n
from (
    select itemset_id, case when count(*) = 1 then min(item_rank) end as single_rank
    from {{ members }} as members
    group by itemset_id
) as itemsets
left join {{ ranked_items }} as single_items on single_items.item_rank = itemsets.single_rank
{% if counts %}
left join {{ counts }} as counts on counts.itemset_id = itemsets.itemset_id
{% endif %}
