-- Level-wise Apriori. Each itemset has a bitmap of its baskets, so counting a candidate is one AND per block.
--
-- The sparse plan counts pairs in pairs.sql, and then builds projected bitmaps for the pairs.
-- The dense plan builds bitmaps for single items. Both then repeat generate_candidates, count_candidates and
-- intersect_bitmaps, once per itemset size.
--
-- The itemsets form a prefix tree: a level has the columns itemset_id, prefix_id, item_rank (the last item), size
-- and support_count, a sum of basket weights. Run by mining/apriori.py.
{% from 'mining/_macros.sql' import aggregate_bits, block_key, get_block_index, match_blocks, sum_bits %}

{# The bitmap of an itemset is the intersection of those of its prefix and of the prefix's sibling. #}
{% macro intersect_parents(itemsets, keys) %}
select
    {% for key in keys %}
    itemsets.{{ key }},
    {% endfor %}
    {{ block_key('prefixes', is_weighted) }},
    prefixes.bits & siblings.bits as bits
from {{ itemsets }} as itemsets
join {{ bitmaps }} as prefixes on prefixes.itemset_id = itemsets.prefix_id
join {{ bitmaps }} as siblings on siblings.itemset_id = itemsets.sibling_id and {{ match_blocks('siblings', 'prefixes', is_weighted) }}
{%- endmacro %}

-- name: rank_frequent_items
-- One row per frequent item, rarest first within its tier (see constraints.sql). An itemset lists its items in rank
-- order, so its first item has the fewest baskets.
select
    {{ assign_ids(('tier, ' if has_tiers else '') ~ 'n, item_id') }} as item_rank,
    {{ 'tier' if has_tiers else '0 as tier' }},
    item_id,
    source_id,
    n as support_count,
    n_lines as line_count
from {{ items }} as items
where n >= {{ min_weight }}

-- name: measure_frequent_items
-- One row, with the highest rank that may start an itemset and the highest that another item may follow.
select
    count(case when tier = 0 then 1 end) as max_first_rank,
    count(case when tier < 2 then 1 end) as max_prefix_rank,
    cast(coalesce(sum(line_count), 0) as bigint) as line_count,
    min(line_count) as min_line_count,
    max(support_count) as max_support_count,
    {{ to_double('sum(line_count)') }} / {{ to_double('sum(support_count)') }} as lines_per_weight
from {{ frequent_items }} as frequent_items

-- name: rank_related_items
-- One row per pair of frequent items of which one is a group that contains the other. No itemset has such a pair.
select first_items.item_rank as first_rank, second_items.item_rank as second_rank
from {{ related_items }} as related_items
join {{ frequent_items }} as first_items on first_items.source_id = related_items.item_id
join {{ frequent_items }} as second_items on second_items.source_id = related_items.other_id
where first_items.item_rank < second_items.item_rank

-- name: list_single_items
-- Level 1: one itemset per frequent item, whose id is the item's rank.
select cast(item_rank as bigint) as itemset_id, cast(0 as bigint) as prefix_id, item_rank, 1 as size, support_count
from {{ frequent_items }} as frequent_items

-- name: select_basket_items
-- One row per basket and frequent item.
select {{ broadcast_hint('frequent_items') }} lines.basket_id, frequent_items.item_rank{{ ', lines.weight' if is_weighted }}
from {{ lines }} as lines
join {{ frequent_items }} as frequent_items on frequent_items.source_id = lines.item_id

-- name: build_item_bitmaps
-- Dense plan. Every basket has a bit. One row per block and item, with `pairs` only of those.
select
    cast(item_rank as bigint) as itemset_id,
    {{ get_block_index(block_bits) }} as block_index,
    {{ aggregate_bits(block_bits) }} as bits
    {{ ', weight' if is_weighted }}
from (
    select {{ unnest_array('item_ranks') }} as item_rank, bit_index{{ ', weight' if is_weighted }}
    from (
        select *, row_number() over ({{ 'partition by weight' if is_weighted }}) - 1 as bit_index
        from {{ basket_arrays }} as basket_arrays
    ) as baskets
) as basket_items
{% if pairs %}
where item_rank in (select prefix_id from {{ pairs }} as pairs union select item_rank from {{ pairs }} as pairs)
{% endif %}
group by item_rank, {{ get_block_index(block_bits) }}{{ ', weight' if is_weighted }}

-- name: number_frequent_pairs
-- Sparse plan, level 2: one row per frequent pair.
select
    cast({{ last_id }} as bigint) + row_number() over (order by first_rank, second_rank) as itemset_id,
    cast(first_rank as bigint) as prefix_id,
    second_rank as item_rank,
    2 as size,
    support_count
from {{ pairs }} as pairs
where support_count >= {{ min_weight }}
{% if related_pairs %}
    and not exists (
        select 1 from {{ related_pairs }} as related
        where related.first_rank = pairs.first_rank and related.second_rank = pairs.second_rank
    )
{% endif %}

-- name: estimate_extension_costs
-- Both plans, for each level from here on. One row per itemset, with the share of a partition that extending it takes:
-- by its later siblings, which have consecutive ids, by the bytes of its bitmap, or by the baskets to project into that.
select
    itemset_id as key,
    greatest(
        {{ to_double('max(itemset_id) over (partition by prefix_id) - itemset_id') }} / {{ partition_candidates }},
        {{ bitmap_share }},
        support_count * {{ weight_share }}
    ) as cost
from {{ level }} as level
{% if max_first_rank %}
where itemset_id <= {{ max_first_rank }}
{% endif %}

-- name: generate_candidates
-- Join the k-itemsets that share a (k-1)-prefix. One row per candidate of size k+1.
select {{ broadcast_hint('siblings') }} prefixes.itemset_id as prefix_id, siblings.itemset_id as sibling_id, siblings.item_rank
from {{ level }} as prefixes
join {{ level }} as siblings on siblings.prefix_id = prefixes.prefix_id and siblings.item_rank > prefixes.item_rank
{% if frequent_pairs %}
-- Apriori pruning: the last two items must be a frequent pair.
join {{ frequent_pairs }} as pairs on pairs.prefix_id = prefixes.item_rank and pairs.item_rank = siblings.item_rank
{% endif %}
where prefixes.itemset_id between {{ partition.first }} and {{ partition.last }} and prefixes.item_rank <= {{ max_prefix_rank }}
{% if related_pairs %}
    and not exists (
        select 1 from {{ related_pairs }} as related
        where related.first_rank = prefixes.item_rank and related.second_rank = siblings.item_rank
    )
{% endif %}

-- name: select_parents
-- The k-itemsets that are the prefix or the sibling of a candidate. Only they need a bitmap.
select level.*
from {{ level }} as level
join (
    select prefix_id as itemset_id from {{ candidates }} as candidates
    union
    select sibling_id from {{ candidates }} as candidates
) as parents on parents.itemset_id = level.itemset_id

-- name: build_pair_bitmaps
-- Sparse plan, for k = 2. A pair's bitmap is projected: only the baskets of its first item have a bit, which makes it
-- short and dense. Itemsets that are intersected have the same first item. One row per pair and block.
with pairs as (
    select itemset_id, cast(prefix_id as integer) as first_rank, item_rank as second_rank from {{ pairs }} as pairs
),

first_items as (
    select
        basket_id,
        item_rank,
        {{ 'weight,' if is_weighted }}
        cast(row_number() over (
            partition by item_rank{{ ', weight' if is_weighted }} {{ 'order by basket_id' if long_basket_items else any_order() }}
        ) - 1 as integer) as bit_index
    from {{ basket_items }} as basket_items
    where item_rank in (select first_rank from pairs)
),

second_items as (
    select basket_id, item_rank
    from {{ basket_items }} as basket_items
    where item_rank in (select second_rank from pairs)
    {% if long_basket_items %}
        and basket_id not in (select distinct basket_id from {{ long_basket_items }} as long_basket_items)
    {% endif %}
),

occurrences as (
    select {{ broadcast_hint('pairs') }} pairs.itemset_id, bit_index{{ ', weight' if is_weighted }}
    from first_items
    join second_items on second_items.basket_id = {{ probe_key('first_items.basket_id') }} and second_items.item_rank > first_items.item_rank
    join pairs on pairs.first_rank = {{ probe_key('first_items.item_rank') }} and pairs.second_rank = {{ probe_key('second_items.item_rank') }}
    {% if long_basket_items %}
    union all
    select itemset_id, bit_index{{ ', first_items.weight' if is_weighted }}
    from (
        select itemset_id, basket_id, first_rank
        from pairs
        join {{ long_basket_items }} as long_basket_items on long_basket_items.item_rank = pairs.second_rank
    ) as probes
    join first_items on first_items.basket_id = probes.basket_id and first_items.item_rank = probes.first_rank
    {% endif %}
)

select itemset_id, {{ get_block_index(block_bits) }} as block_index, {{ aggregate_bits(block_bits) }} as bits{{ ', weight' if is_weighted }}
from occurrences
group by itemset_id, {{ get_block_index(block_bits) }}{{ ', weight' if is_weighted }}

-- name: select_pair_parents
-- Where few candidates make it cheaper, intersect_bitmaps derives the pairs' bitmaps from those of their items instead.
select itemset_id, prefix_id, item_rank as sibling_id from {{ pairs }} as pairs

-- name: count_candidates
-- Level k+1: one row per frequent candidate.
with intersections as (
    {{ intersect_parents(candidates, ['prefix_id', 'sibling_id', 'item_rank']) | indent(4) }}
),

counts as (
    select prefix_id, sibling_id, item_rank, {{ sum_bits('bits', 'intersections', is_weighted) }} as support_count
    from intersections
    group by prefix_id, sibling_id, item_rank
)

select
    cast({{ last_id }} as bigint) + row_number() over (order by prefix_id, item_rank) as itemset_id,
    prefix_id,
    item_rank,
    {{ size }} as size,
    support_count,
    sibling_id
from counts
where support_count >= {{ min_weight }}

-- name: intersect_bitmaps
-- The bitmaps that the next level needs. One row per itemset and block.
{{ intersect_parents(itemsets, ['itemset_id']) }}

-- name: concatenate_levels
-- One row per frequent itemset.
{% for level in levels %}
select itemset_id, prefix_id, item_rank, size, support_count from {{ level }} as level
{{ 'union all' if not loop.last }}
{% endfor %}
