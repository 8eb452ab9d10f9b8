-- Read the groups that items belong to, and match them to a dataset's items. Run by datasets/hierarchy.py.
{% from 'datasets/_macros.sql' import comparable %}

-- name: list_links
-- Read a hierarchy of two columns as pairs of child and parent. A row that is its own parent is a root.
select distinct item, parent
from (select {{ normalize_key('item') }} as item, {{ normalize_key('level_1') }} as parent from {{ rows }} as source) as links
where item <> parent

-- name: measure_nesting
-- The share of parents that have a parent themselves.
select avg(case when parent in (select item from {{ links }} as links) then 1.0 else 0 end)
from (select distinct parent from {{ links }} as links) as parents

-- name: find_second_parent
-- A child that has two parents. At most one row.
select item, min(parent), max(parent) from {{ links }} as links group by item having count(*) > 1 order by item limit 1

-- name: list_ancestors
-- One row per child and ancestor, up to `max_distance` links away.
with recursive ancestors as (
    select item, parent as ancestor, 1 as distance from {{ links }} as links
    union all
    select ancestors.item, links.parent, ancestors.distance + 1
    from ancestors
    join {{ links }} as links on links.item = ancestors.ancestor
    where ancestors.distance < {{ max_distance }}
)

select * from ancestors

-- name: find_cycle
-- A child that is its own ancestor, or else one that has too many. At most one row.
select item, item = ancestor as is_cycle
from {{ ancestors }} as ancestors
where item = ancestor or distance > {{ max_distance }}
order by is_cycle desc, item
limit 1

-- name: list_ancestor_paths
-- One row per child and group above it. The roots share the top level, so a group has one level for all its members.
with paths as (
    select
        item,
        string_agg(ancestor, ' > ') over from_root as path,
        cast(max(distance) over () - row_number() over from_root + 1 as integer) as level
    from {{ ancestors }} as ancestors
    window from_root as (partition by item order by distance desc)
)

select item, level, {{ text(column) }} || case when level > 1 then '_' || level else '' end as level_name, path from paths

-- name: list_paths
-- For a column per level: one row per item and group above it. A path names the group from the top, without blank levels.
with names as (
    select distinct
        {% for name in level_names %}
        {{ normalize_key('level_%d' | format(loop.index)) }} as level_{{ loop.index }},
        {% endfor %}
        {{ normalize_key('item') }} as item
    from {{ rows }} as source
)

{% for name in level_names %}
select distinct
    item,
    {{ loop.index }} as level,
    {{ text(name) }} as level_name,
    concat_ws(' > ', level_{{ range(loop.length, loop.index0, -1) | join(', level_') }}) as path
from names
where item is not null and level_{{ loop.index }} is not null
{{ 'union all' if not loop.last }}
{% endfor %}

-- name: match_items
-- Replace a hierarchy's item keys with the dataset's. One row per item and group above it.
select distinct coalesce(items.key, paths.item) as item, level, level_name, path
from {{ groups }} as paths
left join {{ items }} as items on {{ comparable('items.key', ignore_case) }} = {{ comparable('paths.item', ignore_case) }}

-- name: find_second_group
-- An item that has two groups at one level. At most one row.
select item, min(path) as first_group, max(path) as second_group
from {{ groups }} as paths
group by item, level
having count(*) > 1
order by level, item
limit 1

-- name: measure_levels
-- One row per level: its groups among the dataset's items, and how many of those items have any group.
with used as (
    select * from {{ groups }} as paths where item in (select key from {{ items }} as items)
)

select level_name, count(distinct path) as group_count, (select count(distinct item) from used) as item_count
from used
group by level, level_name
order by level
