-- The core patterns of one itemset: the subsets of whose baskets at least the share tau contain the whole itemset.
-- A subset is a bit mask. Run by mining/core_patterns.py.
{% from 'mining/_macros.sql' import count_observed, in_population, population %}

-- name: assign_item_bits
-- One row per item of the itemset.
select item_id, item, 1 << ({{ assign_ids('item_id') }} - 1) as item_bit
from {{ items }} as items
where item_id in ({{ item_ids | join(', ') }})

-- name: list_subset_members
-- One row per non-empty subset and item.
select subsets.mask, item_bits.item
from generate_series(1, {{ full_mask }}) as subsets (mask)
join {{ item_bits }} as item_bits on subsets.mask & item_bits.item_bit > 0

-- name: find_stored_counts
-- One row per subset that is an itemset of the model.
with masks as (
    select members.itemset_id, cast(sum(item_bits.item_bit) as bigint) as mask, count(*) as size
    from {{ model.itemset_items }} as members
    join {{ item_bits }} as item_bits on item_bits.item_id = members.item_id
    group by members.itemset_id
)

select masks.mask, itemsets.n, {{ population('n') }} as population_count
from masks
join {{ model.itemsets }} as itemsets on itemsets.itemset_id = masks.itemset_id and itemsets.size = masks.size
cross join {{ model.version }} as versions
where itemsets.n is not null

-- name: resolve_subset_members
-- If the model lacks a subset: the input of support_counting.sql. item_id is null if the dataset lacks the item.
select cast(members.mask as bigint) as itemset_id, items.item_id
from {{ subset_members }} as members
left join {{ items }} as items on items.item = members.item

-- name: decode_counts
-- One row per recounted subset, with the columns of find_stored_counts.
select itemset_id as mask, {{ count_observed('n', strata) }} as n, {{ in_population('n', strata) }} as population_count
from {{ counts }} as counts

-- name: find_core_patterns
-- One row per core pattern.
with ratios as (
    select counts.mask, counts.n, itemset.population_count / nullif(counts.population_count, 0) as ratio
    from {{ counts }} as counts
    join {{ counts }} as itemset on itemset.mask = {{ full_mask }}
)

select {{ sorted_array('members.item') }} as item_keys, count(*) as size, ratios.n, ratios.ratio
from ratios
join {{ subset_members }} as members on members.mask = ratios.mask
where ratios.ratio >= {{ tau }}
group by ratios.mask, ratios.n, ratios.ratio

-- name: get_robustness
-- The most items whose removal leaves a core pattern. The itemset is a core pattern of itself.
select max(size) - min(size) from {{ core_patterns }} as core_patterns

-- name: list_core_patterns
-- One row per core pattern, shortest first.
select array_to_string(item_keys, ', ') as items, size, n, ratio, max(size) over () - size as removed
from {{ core_patterns }} as core_patterns
order by size, ratio desc, item_keys
