-- Delete customers from stored datasets. `keys` has their stored keys. Run by datasets/deletion.py.
{% macro is_deleted(column) %}{{ column }} in (select customer from {{ keys }} as keys){% endmacro %}

{% macro select_customer_ids() %}
select customer_id from {{ schema }}.dataset_customers where dataset_id = {{ dataset_id }} and {{ is_deleted('customer') }}
{%- endmacro %}

-- name: find_datasets
-- One row per stored dataset that has one of the customers.
select name
from {{ schema }}.stored_datasets
where dataset_id in (select dataset_id from {{ schema }}.dataset_customers where {{ is_deleted('customer') }})
order by name

-- name: find_deleted_lines
-- One row per line of the customers. In their baskets, a line without a customer is theirs too.
with own_lines as (
    select customer_id, basket_id, item_id from {{ lines }} as lines where customer_id in ({{ select_customer_ids() }})
)

select * from own_lines
union all
select customer_id, basket_id, item_id
from {{ lines }} as lines
where customer_id is null and basket_id in (select basket_id from own_lines)

-- name: select_kept_lines
-- One row per line that stays.
select *
from {{ lines }} as lines
where not exists (
    select 1
    from {{ deleted_lines }} as deleted
    where deleted.basket_id = lines.basket_id and deleted.customer_id is not distinct from lines.customer_id
)

-- name: find_new_weights
-- One row per basket whose weight changes when the remaining baskets are collapsed again.
select basket_id, new_weights.weight
from (select distinct basket_id, weight from {{ new_lines }} as lines) as new_weights
join (select distinct basket_id, weight from {{ old_lines }} as lines) as old_weights using (basket_id)
where new_weights.weight <> old_weights.weight

-- name: delete_lines
delete from {{ schema }}.dataset_lines as lines
using (select distinct customer_id, basket_id from {{ deleted_lines }} as deleted) as deleted
where lines.dataset_id = {{ dataset_id }}
    and lines.basket_id = deleted.basket_id and lines.customer_id is not distinct from deleted.customer_id

-- name: update_weights
update {{ schema }}.dataset_lines as lines
set weight = new_weights.weight
from {{ new_weights }} as new_weights
where lines.dataset_id = {{ dataset_id }} and lines.basket_id = new_weights.basket_id

-- name: delete_unused_keys
-- Delete the baskets and items of the deleted lines, unless another line has them.
{% for table, column in [('baskets', 'basket_id'), ('weights', 'basket_id'), ('items', 'item_id'), ('labels', 'item_id')] %}
delete from {{ schema }}.dataset_{{ table }}
where dataset_id = {{ dataset_id }} and {{ column }} in (
    select {{ column }} from {{ deleted_lines }} as deleted
    except
    select {{ column }} from {{ schema }}.dataset_lines
    where dataset_id = {{ dataset_id }} and {{ column }} in (select {{ column }} from {{ deleted_lines }} as deleted)
);
{% endfor %}

-- name: delete_customers
-- A customer can have attributes and no line.
{% for table in ('attributes', 'customers') %}
delete from {{ schema }}.dataset_{{ table }} where dataset_id = {{ dataset_id }} and customer_id in ({{ select_customer_ids() }});
{% endfor %}

-- name: update_sizes
update {{ schema }}.stored_datasets
set n_lines = sizes.line_count, n_baskets = sizes.basket_count, n_items = sizes.item_count, n_customers = sizes.customer_count
from (
    select
        count(*) as line_count,
        count(distinct basket_id) as basket_count,
        count(distinct item_id) as item_count,
        (select count(*) from {{ schema }}.dataset_customers where dataset_id = {{ dataset_id }}) as customer_count
    from {{ schema }}.dataset_lines
    where dataset_id = {{ dataset_id }}
) as sizes
where dataset_id = {{ dataset_id }}

-- name: delete_returns
delete from {{ schema }}.dataset_returns where {{ is_deleted('customer') }}

-- name: delete_identities
-- A shared cookie keeps an anonymous link, so that it is never attributed to its remaining user alone.
delete from {{ schema }}.dataset_identities where {{ is_deleted('cookie') }};
update {{ schema }}.dataset_identities set customer = {{ placeholder }} where {{ is_deleted('customer') }}
