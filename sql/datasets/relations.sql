-- A dataset's relations, as mining, scoring and evaluation read them. Run by datasets/relations.py and contents.py.

-- name: select_items
-- One row per product, with its most frequent label.
select items.item_id, items.item, {{ 'labels.label' if labels else '%s as label' | format(text('null')) }}, {{ text('null') }} as attribute
from {{ items }} as items
{% if labels %}
left join (
    select item_id, label, row_number() over (partition by item_id order by sum(n_lines) desc, label) as rank
    from {{ labels }} as labels
    group by item_id, label
) as labels on labels.item_id = items.item_id and labels.rank = 1
{% endif %}

-- name: number_returns
-- The returns of customers who are in the dataset.
select customers.customer_id, items.item_id, returned_at, quantity, value
from {{ returns }} as returns
join {{ customers }} as customers on customers.customer = returns.customer
join {{ items }} as items on items.item = returns.item

-- name: select_returned_items
-- One row per customer and item with at least as much returned as bought. Release 0.1.0 stored no quantities.
select returns.customer_id, returns.item_id
from (select customer_id, item_id, sum(quantity) as quantity from {{ returns }} as returns group by customer_id, item_id) as returns
left join {{ lines }} as lines on lines.customer_id = returns.customer_id and lines.item_id = returns.item_id
group by returns.customer_id, returns.item_id, returns.quantity
having returns.quantity >= sum(case when lines.item_id is null then 0 else coalesce(lines.quantity, 1) end)

-- name: select_before
-- The rows whose `column` is before a time.
select * from {{ rows }} as timed_rows where {{ column }} < {{ time }}

-- name: select_customer_rows
-- The rows of some customers.
select * from {{ rows }} as customer_rows where customer_id in (select customer_id from {{ customers }} as customers)

-- name: find_customer
-- The customer with exactly this key, or else those with the same canonical key.
select *
from {{ customers }} as customers
where customer = {{ normalize_key(key) }}
union all
select *
from {{ customers }} as customers
where not exists (select 1 from {{ customers }} as customers where customer = {{ normalize_key(key) }})
    and {{ canonicalize_key('customer') }} = {{ canonicalize_key(normalize_key(key)) }}

-- name: find_newest
-- The time of the newest purchase that is not in the future.
select max(bought_at) from {{ lines }} as lines where bought_at <= {{ now }}
