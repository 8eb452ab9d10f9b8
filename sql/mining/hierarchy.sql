-- Map purchased items to what is mined, under --level and --exclude, and expand group names in options.
-- Run by mining/hierarchy.py.

-- name: list_levels
-- One row per level of a dataset's hierarchy, lowest first.
select distinct level, level_name from {{ groups }} as hierarchy order by level

-- name: list_memberships
-- One row per item (member) and node that contains it: itself, each group above it and, for an attribute item such
-- as age=45-54, its attribute, at level -1. Groups and attributes get negative ids.
-- A group's key is its path. If an item or another group has that key, the level's name is appended.
with members as (
    select level, level_name, path, item as member from {{ groups }} as hierarchy
    union all
    select -1, 'attribute', attribute, item from {{ items }} as items where attribute is not null
),

paths as (
    select level, level_name, path, count(*) over (partition by path) as level_count
    from members
    group by level, level_name, path
),

item_keys as (
    select item from {{ items }} as items
    union
    select member from members
),

nodes as (
    select
        -{{ assign_ids('level, path') }} as item_id,
        case when level_count > 1 or item_keys.item is not null then path || ' (' || level_name || ')' else path end as item,
        level,
        path
    from paths
    left join item_keys on item_keys.item = paths.path
)

select item_id, item, label, attribute, 0 as level, item_id as member_id, item as member
from {{ items }} as items
union all
select nodes.item_id, nodes.item, null, null, nodes.level, items.item_id, members.member
from members
join nodes on nodes.level = members.level and nodes.path = members.path
left join {{ items }} as items on items.item = members.member

-- name: list_nodes
-- One row per item or group.
select distinct item_id, item, label, attribute, level from {{ memberships }} as memberships

-- name: find_duplicate_key
-- A key that two nodes have, if there is one.
select item from {{ nodes }} as nodes group by item having count(*) > 1 order by item limit 1

-- name: select_mined_memberships
-- One row per item and node at a mined level. Attribute items are mined at every level.
-- Excluding a group excludes its members from all levels.
select *
from {{ memberships }} as memberships
where (level in ({{ levels | join(', ') }}) or attribute is not null)
{% if excluded_ids %}
    and member not in (select member from {{ memberships }} as memberships where item_id in ({{ excluded_ids | join(', ') }}))
{% endif %}

-- name: list_related_items
-- One row per ordered pair of nodes of which one contains the other.
select distinct members.item_id, others.item_id as other_id
from {{ members }} as members
join {{ members }} as others on others.member = members.member and others.item_id <> members.item_id

-- name: count_ungrouped_items
-- The number of purchased items that have no node at a mined level.
select count(distinct member_id) - count(distinct case when level in ({{ levels | join(', ') }}) then member_id end)
from {{ memberships }} as memberships
where level >= 0 and attribute is null

-- name: map_lines
-- One row per line and mined node of its item.
select {{ broadcast_hint('members') }} basket_id, weight, members.item_id, value, source_basket_id
from {{ lines }} as lines
join {{ members }} as members on members.member_id = lines.item_id

-- name: list_group_members
-- One row per mined group and member.
select items.item_id, members.member
from {{ members }} as members
join {{ items }} as items on items.source_id = members.item_id
where members.level > 0

-- name: list_selectable_nodes
-- What an option may name: the mined nodes, and the groups and attributes that contain one. One row per node and
-- mined node that it selects. A mined group selects only itself.
with mined as (
    select item_id, item, label, attribute, level from {{ mined_items }} as mined_items
),

containers as (
    select * from {{ memberships }} as memberships where level <> 0 and item not in (select item from mined)
)

select item_id, item, label, item as selected_item, attribute as selected_attribute from mined
union all
select distinct containers.item_id, containers.item, containers.label, mined.item, mined.attribute
from containers
join {{ memberships }} as nodes on nodes.member = containers.member and (nodes.level < containers.level or containers.level < 0)
join mined on mined.item = nodes.item

-- name: list_selectable_keys
-- One row per node that an option may name.
select distinct item_id, item, label from {{ selectable }} as selectable

-- name: list_selected_items
-- One row per mined node that the named nodes select.
select distinct selected_item as item, selected_attribute as attribute
from {{ selectable }} as selectable
where item_id in ({{ item_ids | join(', ') }})

-- name: select_leaf_items
-- The items that are not groups.
select * from {{ items }} as items where level = 0
