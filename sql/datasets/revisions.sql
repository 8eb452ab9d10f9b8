-- Reconcile the lines of load --append with those that the dataset has. Run by datasets/revisions.py.
{% from 'datasets/_macros.sql' import implied_basket_id, is_same_line %}
{% set line_columns = 'customer_id, basket_id, item_id, weight, bought_at, value, quantity' %}

-- name: select_stored_keys
-- The items, customers or baskets that the dataset has.
select {{ role }}_id as id, {{ role }} as key from {{ schema }}.dataset_{{ role }}s where dataset_id = {{ dataset_id }}

-- name: list_moves
-- One row per stored key that is now a cookie of a user, or an alias. A forgotten user has no new id.
select stored.id as old_id, mapping.id as new_id
from {{ keys }} as stored
join {{ mapping }} as mapping on mapping.spelling = stored.key
where mapping.is_replaced and mapping.id is distinct from stored.id
    and stored.id in (select {{ moved_id }} from {{ lines }} as lines)

-- name: move_lines
-- Give the stored lines of cookies to their users, and those of aliases to their successors.
-- One row per basket, customer, item and time.
with moved as (
    select
        {% for id in ('customer_id', 'item_id') %}
        {{ 'coalesce(moves.new_id, lines.%s)' | format(id) if id == moved_id else 'lines.%s' | format(id) }} as {{ id }},
        {% endfor %}
        basket_id, weight, bought_at, value, quantity
    from {{ lines }} as lines
    left join {{ moves }} as moves on moves.old_id = lines.{{ moved_id }}
    where moves.old_id is null or moves.new_id is not null
)

select
    customer_id,
    {{ 'basket_id' if 'basket' in columns else implied_basket_id('customer_id', 'bought_at' if 'bought_at' in columns else none) }} as basket_id,
    item_id,
    max(weight) as weight,
    bought_at,
    cast(sum(value) as decimal(18, 4)) as value,
    cast(sum(quantity) as decimal(18, 4)) as quantity
from moved
group by 1, 2, item_id, bought_at

-- name: move_attributes
-- Give the stored attributes of cookies to their users.
select coalesce(moves.new_id, attributes.customer_id) as customer_id, attribute, item, observed_at
from {{ attributes }} as attributes
left join {{ moves }} as moves on moves.old_id = attributes.customer_id
where moves.old_id is null or moves.new_id is not null

-- name: list_claimed_lines
-- The stored lines without a customer whose basket now has one, and that customer.
select lines.basket_id, defaults.customer_id
from {{ lines }} as lines
join {{ defaults }} as defaults on defaults.basket_id = lines.basket_id
where lines.customer_id is null and (defaults.customer_id is not null or defaults.is_forgotten)
group by lines.basket_id, defaults.customer_id

-- name: claim_lines
-- Give those lines to that customer, or drop them if the customer was forgotten. One row per line.
select coalesce(lines.customer_id, claims.customer_id) as customer_id, lines.basket_id, item_id, weight, bought_at, value, quantity
from {{ lines }} as lines
left join {{ claims }} as claims on claims.basket_id = lines.basket_id
where claims.basket_id is null or coalesce(lines.customer_id, claims.customer_id) is not null

-- name: compare_lines
-- One row per appended line that is new, or that differs from the stored line in value or quantity.
select new_lines.*, stored.item_id is not null as is_stored
from {{ new_lines }} as new_lines
left join {{ lines }} as stored on {{ is_same_line('stored', 'new_lines', 'bought_at' in columns) }}
where stored.item_id is null or stored.value is distinct from new_lines.value or stored.quantity is distinct from new_lines.quantity

-- name: list_superseded_lines
-- The stored lines that are corrected or cancelled.
select * from {{ changes }} as changes where is_stored

-- name: count_cancellations
-- The stored lines that are cancelled.
select count(*) from {{ superseded }} as superseded where quantity = 0

-- name: list_added_lines
-- The new lines and the corrections.
select {{ line_columns }} from {{ changes }} as changes where coalesce(quantity, 1) > 0 order by customer_id, basket_id

-- name: combine_lines
-- The whole dataset after the append. One row per line.
select {{ line_columns }}
from {{ lines }} as stored
{% if superseded %}
where not exists (select 1 from {{ superseded }} as superseded where {{ is_same_line('superseded', 'stored', 'bought_at' in columns) }})
{% endif %}
union all
select {{ line_columns }} from {{ added }} as added
{% if is_sorted %}
order by customer_id, basket_id
{% endif %}

-- name: combine_returns
-- The returns after the append. An appended return or cancellation replaces the stored return of the same line.
with stored as (
    select customers.key as customer, items.key as item, basket, returned_at, quantity, value
    from {{ returns }} as returns
    join {{ customers }} as customers on customers.spelling = returns.customer and customers.id is not null
    join {{ items }} as items on items.spelling = returns.item
)

select customer, item, basket, returned_at, quantity, value from {{ new_returns }} as new_returns where quantity > 0
union all
select *
from stored
where not exists (
    select 1
    from {{ new_returns }} as new_returns
    where new_returns.customer = stored.customer and new_returns.item = stored.item
        and {{ canonicalize_key('new_returns.basket') }} is not distinct from {{ canonicalize_key('stored.basket') }}
        and new_returns.returned_at is not distinct from stored.returned_at
)
