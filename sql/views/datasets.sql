-- Public views of datasets.

-- name: create_customer_items
-- The products that each customer bought.
create or replace view {{ schema }}.customer_items as
select
    datasets.name as dataset,
    customers.customer,
    items.item,
    count(distinct lines.basket_id) as n_baskets,
    max(lines.bought_at) as last_bought_at
from {{ schema }}.dataset_lines as lines
join {{ schema }}.stored_datasets as datasets using (dataset_id)
join {{ schema }}.dataset_customers as customers using (dataset_id, customer_id)
join {{ schema }}.dataset_items as items using (dataset_id, item_id)
group by datasets.name, customers.customer, items.item;

{{ comment('customer_items', 'One row per item that a customer bought. Tables read in place are not copied here.', {
    'dataset': 'The dataset.',
    'customer': 'The customer.',
    'item': 'The item.',
    'n_baskets': 'In how many baskets they bought it.',
    'last_bought_at': 'When they last bought it.',
}) }}

-- name: create_customer_purchases
-- All that scoring reads of a stored dataset. The exported SELECT reads it by default.
create or replace view {{ schema }}.customer_purchases as
with returned_items as (
    select returns.dataset_id, customers.customer_id, items.item_id
    from (
        select dataset_id, customer, item, sum(quantity) as quantity from {{ schema }}.dataset_returns group by dataset_id, customer, item
    ) as returns
    join {{ schema }}.dataset_customers as customers using (dataset_id, customer)
    join {{ schema }}.dataset_items as items using (dataset_id, item)
    left join {{ schema }}.dataset_lines as lines using (dataset_id, customer_id, item_id)
    group by returns.dataset_id, customers.customer_id, items.item_id, returns.quantity
    having returns.quantity >= sum(case when lines.basket_id is null then 0 else coalesce(lines.quantity, 1) end)
),

products as (
    select dataset_id, customer_id, item_id, max(bought_at) as bought_at, 'purchase' as kind
    from {{ schema }}.dataset_lines as lines
    where not exists (
        select 1
        from returned_items
        where returned_items.dataset_id = lines.dataset_id and returned_items.customer_id = lines.customer_id
            and returned_items.item_id = lines.item_id
    )
    group by dataset_id, customer_id, basket_id, item_id
    union all
    select dataset_id, customer_id, item_id, null, 'returned' from returned_items
)

select datasets.name as dataset, customers.customer, events.item, events.bought_at, events.kind
from (
    select dataset_id, customer_id, item, bought_at, kind from products join {{ schema }}.dataset_items as items using (dataset_id, item_id)
    union all
    select dataset_id, customer_id, item, null, 'attribute' from {{ schema }}.dataset_attributes where is_current
) as events
join {{ schema }}.stored_datasets as datasets using (dataset_id)
join {{ schema }}.dataset_customers as customers using (dataset_id, customer_id);

{{ comment('customer_purchases', 'One row per basket and item, attribute, or item returned in full, of a customer in a stored dataset.', {
    'dataset': 'The dataset.',
    'customer': 'The customer.',
    'item': 'The item, or an attribute such as age=45-54.',
    'bought_at': 'When the purchase was made. Null for the other kinds.',
    'kind': 'purchase, attribute, or returned for an item that the customer returned in full.',
}) }}
