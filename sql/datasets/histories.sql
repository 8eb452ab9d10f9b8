-- Read each customer's purchase history for scoring. Run by datasets/histories.py and its readers.
-- A customer's fingerprint changes whenever their history does, so --incremental scores only those customers.
-- A stored dataset is grouped first and fingerprinted in ranges. live_histories.sql has the steps for a live source.
{% from 'datasets/_macros.sql' import line_blocks, line_triggers %}

-- name: hash_items
-- One row per requested item, with three independent 58-bit hashes of its key, each also in two halves.
{% set purposes = ('trigger', 'block', 'return') %}
select
    {% for purpose in purposes %}
    cast({{ purpose }}_hash % {{ 2 ** 29 }} as integer) as {{ purpose }}_low,
    cast({{ quotient('%s_hash' | format(purpose), 2 ** 29) }} as integer) as {{ purpose }}_high,
    {% endfor %}
    hashes.*
from (
    select
        {% for purpose in purposes %}
        {{ quotient(stable_hash("'%s ' || item" | format(purpose)), 4) }} as {{ purpose }}_hash,
        {% endfor %}
        item_id
    from {{ items }} as items
    {% if requested %}
    where item in (select item from {{ requested }} as requested)
    {% endif %}
) as hashes

-- name: hash_items (spark)
-- Spark has no --incremental, and so needs no hashes.
select item_id from {{ items }} as items where item in (select item from {{ requested or items }} as requested)

-- name: select_last_sales
-- One row per requested item that was sold, to anybody. `sales` has an item_id and a time.
select items.item, sales.last_bought_at
from (select item_id, max(bought_at) as last_bought_at from {{ sales }} as sales where bought_at <= {{ now }} group by item_id) as sales
join {{ items }} as items on items.item_id = sales.item_id
where sales.item_id in (select item_id from {{ hashes }} as hashes)

-- name: select_known_customers
-- The customers who have one of `lines`, or an attribute.
select *
from {{ customers }} as customers
where customer_id in (
    select customer_id from {{ lines }} as lines
    {% if attributes %}
    union all
    select customer_id from {{ attributes }} as attributes
    {% endif %}
)

-- name: select_requested_pairs
-- The attributes or returned items that matter.
select customer_id, item_id
from {{ pairs }} as pairs
where item_id in (select item_id from {{ hashes }} as hashes) and customer_id in (select customer_id from {{ customers }} as customers)

-- name: group_lines
-- One row per customer and requested item. An item that was returned in full is blocked, and triggers nothing.
with events as (
    select customer_id, item_id, {{ line_triggers(request) }} as triggers, {{ line_blocks(request) }} as blocks, false as is_returned
    from {{ lines }} as lines
    where customer_id is not null and item_id in (select item_id from {{ hashes }} as hashes)
    {% if attributes %}
    union all
    select customer_id, item_id, true, {{ not request.include_owned }}, false from {{ attributes }} as attributes
    {% endif %}
    {% if returned_items %}
    union all
    select customer_id, item_id, false, true, true from {{ returned_items }} as returned_items
    {% endif %}
)

{% if has_flags %}
select customer_id, item_id, bool_or(triggers) and not bool_or(is_returned) as triggers, bool_or(blocks) as blocks
from events
where triggers or blocks
{% else %}
select customer_id, item_id
from events
{% endif %}
group by customer_id, item_id
{% if is_sorted %}
order by customer_id
{% endif %}

-- name: list_purchases
-- One row per customer, basket and requested item, except the items that were returned in full.
select customer_id, item_id, max(bought_at) as bought_at
from {{ lines }} as lines
where customer_id is not null and item_id in (select item_id from {{ hashes }} as hashes)
{% if returned_items %}
    and not exists (
        select 1 from {{ returned_items }} as returned where returned.customer_id = lines.customer_id and returned.item_id = lines.item_id
    )
{% endif %}
group by customer_id, basket_id, item_id
order by customer_id

-- name: compute_fingerprints
-- One row per customer. Unlike a join, the union passes a filter on customer_id down to each of its tables.
{% set flags = 'cast(triggers as integer) + 2 * cast(blocks as integer)' if has_flags else 1 if request.include_owned else 3 %}
select customer_id, max(customer) as customer, bit_xor(hash) as fingerprint
from (
    select customer_id, customer, cast(0 as bigint) as hash from {{ customers }} as customers
    union all
    select customer_id, {{ text('null') }}, trigger_hash * ({{ flags }})
    from {{ lines }} as lines
    join {{ hashes }} as hashes on hashes.item_id = lines.item_id
    {% if purchases %}
    union all
    -- The product of two residues mixes the item, the time and the count at a fraction of the cost of MD5.
    select customer_id, {{ text('null') }}, ((block_hash + seconds) % 2147483647) * ((return_hash + seconds * 40503 + purchase_count) % 2147483629)
    from (
        select customer_id, item_id, coalesce(cast(date_part('epoch', bought_at) as bigint), 0) as seconds, count(*) as purchase_count
        from {{ purchases }} as purchases
        group by 1, 2, 3
    ) as purchases
    join {{ hashes }} as hashes on hashes.item_id = purchases.item_id
    {% endif %}
) as terms
group by customer_id

-- name: compute_fingerprints (spark)
-- Spark has no --incremental.
select customer_id, customer, cast(0 as bigint) as fingerprint from {{ customers }} as customers

-- name: compare_fingerprints
-- One row per customer who is new, changed or gone.
select current_customers.customer_id, coalesce(current_customers.customer, previous.customer) as customer, current_customers.fingerprint,
    previous.customer is not null as is_stale
from {{ customers }} as current_customers
full join {{ previous }} as previous on previous.customer = current_customers.customer
where previous.fingerprint is distinct from current_customers.fingerprint

-- name: list_changed_customers
-- The new and changed customers.
select customer_id, customer, fingerprint from {{ changes }} as changes where customer_id is not null order by customer_id

-- name: list_stale_customers
-- The customers whose previous offers are out of date.
select customer from {{ changes }} as changes where is_stale

-- name: select_sorted_rows
-- Rows in the order in which batches read them.
select * from {{ rows }} as customer_rows order by customer_id
