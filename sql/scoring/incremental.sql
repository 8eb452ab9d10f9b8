-- Replace the offers of the customers whose purchases or filters changed. Run by scoring/incremental.py.

-- name: select_reusable_customers
-- The previously scored customers whose filters are as they were.
select previous.customer, previous.fingerprint
from {{ previous }} as previous
left join {{ filter_fingerprints }} as filters on filters.customer_id = previous.customer_id
where previous.filter_fingerprint is not distinct from filters.filter_fingerprint

-- name: list_known_customers
-- Every customer that a list can match: the unchanged ones, and those that were just read.
select customer from {{ previous }} as previous union select customer from {{ customers }} as customers

-- name: list_stale_customers
-- The stored ids of the customers whose offers no longer hold.
select customer_id, customer from {{ previous }} as previous where customer in (select customer from {{ stale }} as stale)
{% if reusable %}
union
select customer_id, customer
from {{ previous }} as previous
where not exists (select 1 from {{ reusable }} as reusable where reusable.customer = previous.customer)
{% endif %}

-- name: assign_stored_ids
-- One row of scored_customers per rescored customer, who keeps their stored id or takes an unused one.
select
    result_id,
    rescored.customer_id as current_id,
    coalesce(
        stale.customer_id,
        (select coalesce(max(customer_id), 0) from {{ previous }} as previous) + {{ assign_ids('rescored.customer_id') }}
    ) as customer_id,
    rescored.customer, fingerprint, filter_fingerprint, control
from {{ rescored }} as rescored
left join {{ stale }} as stale on stale.customer = rescored.customer

-- name: select_customers
select result_id, customer_id, customer, fingerprint, filter_fingerprint, control from {{ rescored }} as rescored

-- name: compare_offers
-- One row per offer that is in only one of the two results: change is 1 for a new offer, and -1 for a stored one.
{% set columns = 'rank, precedence, total, probability, purchase_count, days_since_purchase' %}
select customer_id, {{ columns }}, cast(sum(change) as integer) as change
from (
    select rescored.customer_id, {{ columns }}, 1 as change
    from {{ offers }} as offers
    join {{ rescored }} as rescored on rescored.current_id = offers.customer_id
    union all
    select customer_id, {{ columns }}, -1
    from {{ stored_offers }} as offers
    where customer_id in (select customer_id from {{ stale }} as stale)
) as offers
group by customer_id, {{ columns }}
having sum(change) <> 0

-- name: sum_counts
select coalesce(sum(offer_count), 0) from {{ counts }} as counts

-- name: update_counts
-- scoring/publishing:count_offers, for the offers as they will be after the changes.
select
    precedence,
    cast(sum(offer_count) as bigint) as offer_count,
    cast(sum(first_offer_count) as bigint) as first_offer_count
from (
    select precedence, offer_count, first_offer_count from {{ counts }} as counts
    union all
    select precedence, change, case when rank = 1 then change else 0 end from {{ changes }} as changes
) as counts
group by precedence
having sum(offer_count) > 0

-- name: delete_offers
delete from {{ schema }}.stored_offers as offers
using {{ changes }} as changes
where offers.result_id = {{ result_id }} and changes.change < 0
    and offers.customer_id = changes.customer_id and offers.rank = changes.rank

-- name: select_new_offers
select {{ result_id }} as result_id, customer_id, rank, precedence, total, probability, purchase_count, days_since_purchase
from {{ changes }} as changes
where change > 0

-- name: delete_customers
delete from {{ schema }}.scored_customers
where result_id = {{ result_id }} and customer_id in (select customer_id from {{ stale }} as stale)
