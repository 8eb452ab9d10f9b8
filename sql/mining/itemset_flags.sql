-- The closed, maximal and generator flags. Mining sets those that the lattice determines, in the first step. The
-- other steps, run by mining/itemset_flags.py, fill in the rest of a stored model by counting each itemset's neighbours.
{% from 'mining/_macros.sql' import count_observed %}

-- name: flag_itemsets
-- One row per itemset. A flag that the lattice does not determine is null.
{% if lattice.is_complete %}
{% set has_all_supersets = 'itemsets.size < %s' | format(max_len) if lattice.is_truncated else 'true' %}
with supersets as (
    select subset_id, max(support_count) as max_count from {{ lattice.subset_edges }} as edges group by subset_id
),

non_generators as (
    select distinct itemset_id from {{ lattice.subset_edges }} as edges where support_count = subset_count
)

select
    itemsets.itemset_id,
    itemsets.support_count as n,
    case when {{ has_all_supersets }} then coalesce(supersets.max_count, 0) < itemsets.support_count end as closed,
    case when {{ has_all_supersets }} then supersets.max_count is null end as maximal,
    non_generators.itemset_id is null as generator
from {{ lattice.itemsets }} as itemsets
left join supersets on supersets.subset_id = itemsets.itemset_id
left join non_generators on non_generators.itemset_id = itemsets.itemset_id
{% else %}
select
    itemset_id,
    support_count as n,
    cast(null as boolean) as closed,
    cast(null as boolean) as maximal,
    cast(null as boolean) as generator
from {{ lattice.itemsets }} as itemsets
{% endif %}

-- name: find_unflagged_itemset
-- An itemset for which one of `flags` is null, if there is one.
select itemset_id
from {{ model.itemsets }} as itemsets
where size > 0 and ({% for flag in flags %}{{ flag }} is null{{ ' or ' if not loop.last }}{% endfor %})
limit 1

-- name: find_changed_item
-- An item whose count differs from the model's, if there is one.
select coalesce(model_items.item, items.item) as item
from {{ model.items }} as model_items
full join {{ items }} as items on items.item = model_items.item
where coalesce(model_items.n, 0) <> coalesce({{ count_observed('items.n', strata) }}, 0)
limit 1

-- name: list_unflagged_members
-- One row per itemset with a null flag, and item.
select members.itemset_id, items.item_id, itemsets.size, itemsets.generator
from {{ model.itemsets }} as itemsets
join {{ model.itemset_items }} as members on members.itemset_id = itemsets.itemset_id
join {{ model.items }} as model_items on model_items.item_id = members.item_id
join {{ items }} as items on items.item = model_items.item
where closed is null or maximal is null or generator is null

-- name: assign_tiers
-- The input of a search for the frequent pairs that contain a member (see constraints.sql). One row per item.
select items.*, case when item_id in (select item_id from {{ members }} as members) then 0 else 2 end as tier
from {{ items }} as items

-- name: list_frequent_pairs
-- One row per frequent pair and direction.
with pairs as (
    select first_items.item_id, second_items.item_id as partner_id
    from {{ found.itemsets }} as itemsets
    join {{ found.frequent_items }} as first_items on first_items.item_rank = itemsets.prefix_id
    join {{ found.frequent_items }} as second_items on second_items.item_rank = itemsets.item_rank
    where itemsets.size = 2
)

select item_id, partner_id from pairs
union all
select partner_id, item_id from pairs

-- name: list_neighbours
-- One row per itemset and neighbour: itself, itself without an item, and itself with an item that forms a frequent
-- pair with each member.
with rarest_members as (
    select itemset_id, item_id
    from (
        select itemset_id, members.item_id, row_number() over (partition by itemset_id order by n, members.item_id) as member_rank
        from {{ members }} as members
        join {{ items }} as items on items.item_id = members.item_id
    ) as ranked
    where member_rank = 1
),

-- The rarest member has the fewest partners.
extensions as (
    select itemset_id, partner_id
    from rarest_members
    join {{ pairs }} as pairs on pairs.item_id = rarest_members.item_id
),

neighbours as (
    select extensions.itemset_id, extensions.partner_id as added_id, cast(null as integer) as removed_id
    from extensions
    join {{ members }} as members on members.itemset_id = extensions.itemset_id
    join {{ pairs }} as pairs on pairs.item_id = members.item_id and pairs.partner_id = extensions.partner_id
    group by extensions.itemset_id, extensions.partner_id
    having count(*) = max(members.size)
    union all
    select itemset_id, null, item_id from {{ members }} as members where generator is null
    union all
    select itemset_id, null, null from {{ members }} as members group by itemset_id
)

select row_number() over () as neighbour_id, neighbours.* from neighbours

-- name: list_neighbour_members
-- The input of support_counting.sql. One row per neighbour and item.
select neighbour_id as itemset_id, members.item_id
from {{ neighbours }} as neighbours
join {{ members }} as members on members.itemset_id = neighbours.itemset_id
where members.item_id <> coalesce(removed_id, 0)
union all
select neighbour_id, added_id from {{ neighbours }} as neighbours where added_id is not null

-- name: compute_flags
-- One row per itemset, with the flags that follow from its neighbours' counts. The empty itemset is in every basket.
select
    itemset_id,
    max_superset_count < support_count as closed,
    max_superset_count < {{ min_weight }} as maximal,
    min_subset_count > support_count as generator
from (
    select
        neighbours.itemset_id,
        max(case when added_id is null and removed_id is null then counts.n end) as support_count,
        max(case when added_id is null then 0 else counts.n end) as max_superset_count,
        min(case when removed_id is not null then coalesce(counts.n, {{ total_weight }}) end) as min_subset_count
    from {{ neighbours }} as neighbours
    left join {{ counts }} as counts on counts.itemset_id = neighbours.neighbour_id
    group by neighbours.itemset_id
) as neighbour_counts

-- name: store_flags
-- Update the flags of a stored version's itemsets.
update {{ schema }}.stored_itemsets as stored
set closed = flags.closed, maximal = flags.maximal, generator = coalesce(stored.generator, flags.generator)
from {{ flags }} as flags
where stored.version_id = {{ version_id }} and stored.itemset_id = flags.itemset_id
