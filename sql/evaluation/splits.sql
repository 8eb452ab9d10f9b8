-- Split purchases into what a model may know and what it is tested on, and draw the test customers.
-- Run by evaluation/splits.py.

{% from 'evaluation/_macros.sql' import draw %}

-- name: find_oldest
select min(bought_at) from {{ lines }} as lines

-- name: select_period
-- The lines from `start` until just before `end`.
select * from {{ lines }} as lines where bought_at >= {{ start }} and bought_at < {{ end }}

-- name: draw_fold
-- A seeded sample of the customers, for holding out items: all of them, or one fold. One row per customer.
with shuffled as (
    select customer_id, row_number() over (order by {{ draw('judged', seed, 'customer') }}, customer) - 1 as position
    from {{ customers }} as customers
    where customer_id in (
        select customer_id
        from {{ lines }} as lines
        group by customer_id
        {% if needs_two_items %}
        having min(item_id) < max(item_id)
        {% endif %}
    )
)

select customer_id
from shuffled
{% if fold is not none %}
where position % {{ fold_count }} = {{ fold }}
{% endif %}
order by position
limit {{ sample }}

-- name: hold_out_items
-- Choose the items or groups of `rhs_ids` from each customer, or else an item at random.
-- One row per customer and held-out item.
with owned as (
    select distinct customers.customer_id, customers.customer, items.item_id, items.item
    from {{ lines }} as lines
    join {{ customers }} as customers on customers.customer_id = lines.customer_id
    join {{ items }} as items on items.item_id = lines.item_id
)

select customer_id, item_id
{% if rhs_ids and members %}
from owned
where item_id in (select member_id from {{ members }} as members where members.item_id in ({{ rhs_ids | join(', ') }}))
{% elif rhs_ids %}
from owned
where item_id in ({{ rhs_ids | join(', ') }})
{% else %}
from (
    select
        *,
        row_number() over (
            partition by customer_id order by {{ draw('hidden', seed, "customer || ' ' || item") }}, item
        ) as position
    from owned
) as shuffled
where position = 1
{% endif %}

-- name: filter_pairs
-- The lines whose customer and item are among `pairs`, or the other lines.
select *
from {{ lines }} as lines
where {{ 'not' if not keep }} exists (
    select 1 from {{ pairs }} as pairs where pairs.customer_id = lines.customer_id and pairs.item_id = lines.item_id
)

-- name: filter_customers
-- The lines of some customers, or the other lines.
select *
from {{ lines }} as lines
where {{ 'not' if not keep }} exists (
    select 1 from {{ customers }} as customers where customers.customer_id = lines.customer_id
)

-- name: find_outcomes
-- One row per customer and offerable item that they bought in the test period, with their purchases of it before.
with purchases as (
    select customer_id, item_id, min(bought_at) as bought_at
    from {{ test_lines }} as test_lines
    where customer_id is not null
    group by customer_id, item_id
)

select
    purchases.customer_id,
    items.item,
    purchases.bought_at,
    count(known_lines.item_id) > 0 as is_owned,
    max(known_lines.bought_at) as owned_at
from purchases
join {{ items }} as items on items.item_id = purchases.item_id
left join {{ known_lines }} as known_lines
    on known_lines.customer_id = purchases.customer_id and known_lines.item_id = purchases.item_id
{% if offerable %}
where items.item in (select item from {{ offerable }} as offerable)
{% endif %}
group by purchases.customer_id, items.item, purchases.bought_at

-- name: select_relevant
-- The outcomes that ownership does not bar as offers.
select customer_id, item, bought_at
from {{ outcomes }} as outcomes
{% if owned_since %}
where not is_owned or owned_at < {{ owned_since }}
{% elif not include_owned %}
where not is_owned
{% endif %}

-- name: draw_test_customers
-- Take known customers in a seeded order until a limit is reached. One row per customer.
-- Scoring costs one unit for each of the first 50 lines, which bring new candidates, and a third for every line.
-- The cost is capped, so that one guest key cannot fill the sample.
with candidates as (
    select
        customers.customer_id,
        customers.customer,
        {{ draw('judged', seed, 'customers.customer') }} as draw,
        least(line_count, 50) + {{ quotient('least(line_count, 6000)', 3) }} as cost,
        case when buyers.customer_id is null then 0 else 1 end as is_buyer
    from (select customer_id, count(*) as line_count from {{ lines }} as lines group by customer_id) as known
    join {{ customers }} as customers on customers.customer_id = known.customer_id
    {{ 'left' if include_non_buyers }} join (select distinct customer_id from {{ relevant }} as relevant) as buyers
        on buyers.customer_id = known.customer_id
),

running as (
    select
        customer_id,
        customer,
        count(*) over earlier as customer_total,
        sum(is_buyer) over earlier as buyer_total,
        sum(cost) over earlier as cost_total
    from candidates
    window earlier as (order by draw, customer rows unbounded preceding)
)

select customer_id, customer
from running
where customer_total <= {{ limits.customers }} and buyer_total <= {{ limits.buyers }} and cost_total <= {{ limits.cost }}

-- name: select_test_lines
-- The test customers' known lines, in the order in which scoring reads them.
select *
from {{ lines }} as lines
where customer_id in (select customer_id from {{ customers }} as customers)
order by customer_id
