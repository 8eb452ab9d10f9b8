-- Build the lattice: an edge from each itemset to each subset that lacks one item. An edge is a candidate rule, with
-- the subset as its left side and the item as its right side. Run by mining/lattice.py.

-- name: link_subsets
-- The edges of the itemsets of one size, from those of the previous size. One row per itemset and item.
{% if not previous_edges %}
select itemset_id, item_rank, prefix_id as subset_id, support_count, cast({{ total_weight }} as bigint) as subset_count
from {{ itemsets }} as itemsets
where size = 1
{% else %}
-- Without its last item, an itemset is its prefix.
select
    itemsets.itemset_id,
    itemsets.item_rank,
    itemsets.prefix_id as subset_id,
    itemsets.support_count,
    prefixes.support_count as subset_count
from {{ itemsets }} as itemsets
join {{ itemsets }} as prefixes on prefixes.itemset_id = itemsets.prefix_id and prefixes.size = {{ size - 1 }}
where itemsets.size = {{ size }}

union all

-- Without another item, it is the prefix without that item, extended by the same last item.
select itemsets.itemset_id, prefix_edges.item_rank, subsets.itemset_id, itemsets.support_count, subsets.support_count
from {{ previous_edges }} as prefix_edges
join {{ itemsets }} as itemsets on itemsets.prefix_id = prefix_edges.itemset_id and itemsets.size = {{ size }}
join {{ itemsets }} as subsets
    on subsets.prefix_id = prefix_edges.subset_id and subsets.item_rank = itemsets.item_rank and subsets.size = {{ size - 1 }}
{% endif %}

-- name: concatenate_edges
-- One row per itemset and item. The empty subset has the id 0.
select edges.itemset_id, frequent_items.item_id, edges.subset_id, edges.size, edges.support_count, edges.subset_count
from (
    {% for edges in levels %}
    select edges.*, {{ loop.index }} as size from {{ edges }} as edges {{ 'union all' if not loop.last }}
    {% endfor %}
) as edges
join {{ frequent_items }} as frequent_items on frequent_items.item_rank = edges.item_rank

-- name: build_item_arrays
-- A constrained search finds only some subsets, and counts only in the matching baskets. The next six steps replace
-- the two above for it. One row per itemset of one size, with its items as an array in rank order.
select
    itemsets.itemset_id,
    {{ 'array_append(prefixes.item_ids, frequent_items.item_id)' if prefixes else 'array[frequent_items.item_id]' }} as item_ids,
    itemsets.size,
    itemsets.support_count
from {{ found.itemsets }} as itemsets
join {{ found.frequent_items }} as frequent_items on frequent_items.item_rank = itemsets.item_rank
{% if prefixes %}
join {{ prefixes }} as prefixes on prefixes.itemset_id = itemsets.prefix_id
{% endif %}
where itemsets.size = {{ size }}

-- name: list_allowed_splits
-- One row per itemset and right side that satisfy the constraints.
with members as (
    select itemset_id, item_ids, support_count, {{ unnest_array('item_ids') }} as item_id
    from {{ item_arrays }} as item_arrays
    where size > 1
),

splits as (
    select
        members.*,
        allows_rhs,
        sum(cast(not allows_lhs as integer)) over itemset - cast(not allows_lhs as integer) as forbidden_lhs_count,
        sum(cast(is_required as integer)) over itemset - cast(is_required as integer) as required_lhs_count
    from members
    join {{ roles }} as roles on roles.item_id = members.item_id
    window itemset as (partition by itemset_id)
)

select item_ids, support_count, item_id, {{ remove_element('item_ids', 'item_id') }} as lhs_item_ids
from splits
where allows_rhs and forbidden_lhs_count = 0 and required_lhs_count > 0

-- name: list_constrained_itemsets
-- One row per itemset of the model: the split itemsets, their left sides, and the frequent items that have a role.
-- An itemset that is only a left side has no count yet.
select row_number() over (order by item_ids) as itemset_id, item_ids, max(support_count) as support_count
from (
    select item_ids, support_count from {{ splits }} as splits
    union all
    select lhs_item_ids, null from {{ splits }} as splits
    union all
    select array[item_id], n from {{ roles }} as roles where n >= {{ min_weight }}
) as itemsets
group by item_ids

-- name: list_uncounted_members
-- The input of support_counting.sql. One row per itemset without a count and item.
select itemset_id, {{ unnest_array('item_ids') }} as item_id from {{ itemsets }} as itemsets where support_count is null

-- name: fill_support_counts
-- One row per itemset of the model.
select itemsets.itemset_id, item_ids, {{ array_size('item_ids') }} as size, coalesce(support_count, counts.n) as support_count
from {{ itemsets }} as itemsets
left join {{ counts }} as counts on counts.itemset_id = itemsets.itemset_id

-- name: link_constrained_subsets
-- One row per itemset and item. subset_id is null if the model lacks the subset.
with members as (
    select itemset_id, item_ids, size, support_count, {{ unnest_array('item_ids') }} as item_id
    from {{ itemsets }} as itemsets
),

edges as (
    select members.*, {{ remove_element('item_ids', 'item_id') }} as subset_item_ids from members
)

select
    edges.itemset_id,
    edges.item_id,
    case when edges.size = 1 then 0 else subsets.itemset_id end as subset_id,
    edges.size,
    edges.support_count,
    case when edges.size = 1 then {{ total_weight }} else subsets.support_count end as subset_count,
    splits.item_id is not null as is_allowed
from edges
left join {{ itemsets }} as subsets on subsets.item_ids = edges.subset_item_ids
left join {{ splits }} as splits on splits.item_ids = edges.item_ids and splits.item_id = edges.item_id

-- name: select_rule_candidates
-- For both kinds of search: the edges that may become rules.
select *
from {{ subset_edges }} as edges
{% if constraints.is_constrained %}
where is_allowed
{% elif constraints.has_lhs_only_items %}
where size > 1 and item_id in (select item_id from {{ constraints.roles }} as roles where allows_rhs)
{% else %}
where size > 1
{% endif %}

-- name: select_members
-- The edges also list each itemset's items. One row per itemset and item.
select itemset_id, item_id from {{ lattice.subset_edges }} as edges
