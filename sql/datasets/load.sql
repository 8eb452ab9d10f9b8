-- Check a normalized load, report on its keys, and store it. Run by datasets/load.py and datasets/load_report.py.
{% from 'datasets/_macros.sql' import comparable, is_same_line %}

-- name: count_items
-- The distinct items that were bought.
select count(*) from (select distinct item_id from {{ lines }} as lines) as items

-- name: count_weighted_baskets
-- The baskets that --collapse has left a weight.
select count(distinct basket_id) from {{ lines }} as lines where weight > 0

-- name: find_title_basket
-- An item of basket 1, if that looks like a title: it shares no item, although nine in ten other baskets do,
-- or it alone contains the separator.
with isolated as (
    select customer_id, min(item_id) as item_id, count(*) as size
    from {{ lines }} as lines
    join (select item_id, count(*) as line_count from {{ lines }} as lines group by item_id) as counts using (item_id)
    group by customer_id
    having max(line_count) = 1
)

select items.key as item
from isolated
join {{ keys.basket }} as baskets on baskets.id = isolated.customer_id
join {{ keys.item }} as items on items.id = isolated.item_id
where baskets.key = '1' and {{ statistics.n_baskets }} > 2 and (
    (select count(*) from isolated) <= least(3, {{ statistics.n_baskets }} / 3) + {{ statistics.n_baskets }} / 10
    or (size > 1 and size - 1 = {{ statistics.n_lines - statistics.n_baskets }})
)

-- name: find_placeholders
-- The keys that programs write for a missing value.
select id, key from {{ keys }} as keys where lower(key) in ({{ placeholders | join(', ') }}) order by key

-- name: find_guest
-- A placeholder customer with over twice the baskets of any other customer, or lines if there are no baskets to count.
with sizes as (
    select customer_id, customer_id in ({{ ids | join(', ') }}) as is_placeholder, count({{ 'distinct basket_id' if has_baskets else '*' }}) as size
    from {{ lines }} as lines
    where customer_id is not null
    group by customer_id
)

select customer_id, size
from sizes
where is_placeholder and size >= {{ minimum_size }} and size > 2 * (select max(size) from sizes where not is_placeholder)
order by size desc
limit 1

-- name: measure_identities
-- The cookies that were given to users, and those that several users share.
select
    count(replacement) as cookie_count,
    count(distinct replacement) as user_count,
    count(case when is_shared then 1 end) as shared_count
from {{ identities }} as identities

-- name: find_case_variants
-- How many keys differ from another only by letter case, and two of them. No row if there are none.
with forms as (
    select key, {{ comparable('key', true) }} as form from {{ keys }} as keys
),

variants as (
    select min(key) as first_key, max(key) as last_key, count(*) - 1 as key_count
    from forms
    where form in (select form from forms group by form having count(*) > 1)
    group by form
)

select first_key, last_key, cast(sum(key_count) over () as bigint) as key_count
from variants
order by first_key
limit 1

-- name: delete_superseded_lines
-- Delete the stored lines that an append corrects or cancels.
delete from {{ schema }}.dataset_lines as lines
using {{ superseded }} as superseded
where lines.dataset_id = {{ dataset_id }} and {{ is_same_line('lines', 'superseded', has_times) }}

-- name: add_dataset_id
-- Rows for one of the dataset_ tables.
select {{ dataset_id }} as dataset_id, * from {{ rows }} as new_rows
