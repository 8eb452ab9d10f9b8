-- Limits across customers: stock and the size of the audience. Run by scoring/allocation.py.
-- The result equals one greedy pass over all candidate offers, best score first. That pass is computed by deferred
-- acceptance: customers take their best candidates, each item keeps its best max_offers takers, and the rest is rejected.
-- A rejection is permanent, so all that one round passes to the next is each sold-out item's cutoff.
{% from 'scoring/_macros.sql' import group_columns, is_control, rank_candidates %}

{# The order of the greedy pass: the score, then the rank in the customer's own list, then a seeded hash of their key. #}
{% set greedy_order = 'sort_score, list_rank, tiebreaker' %}
{# DuckDB compares rows slowly, so the score is compared first. #}
{% set precedes_cutoff = 'case when sort_score <> last_score then sort_score < last_score else (list_rank, tiebreaker) <= (last_rank, last_tiebreaker) end' %}

-- name: order_customers
-- One row per customer, with their position among equal candidates.
select
    customer_id,
    {{ assign_ids(stable_hash("'audience %s ' || customer" | format(seed)) ~ ', customer') }} as tiebreaker,
    {{ is_control('customer', seed, control_threshold) if control_threshold else 'false' }} as is_control
from {{ customers }} as customers

-- name: describe_candidates
-- One row per offer, with the columns of the greedy order. NaN sorts after every number, and so represents no score.
-- A list that reaches `depth` may have further candidates.
select
    offers.result_id, offers.customer_id, offers.precedence, offers.total, offers.probability, offers.purchase_count,
    offers.days_since_purchase, items.item_id, items.max_offers{{ group_columns(group_limits) }}, is_control,
    coalesce({{ '' if measure.lower_is_better else '-' }}coalesce(offers.total, sources.score), {{ to_double("'NaN'") }}) as sort_score,
    offers.rank as list_rank,
    tiebreaker,
    offers.rank = {{ depth or 0 }} as is_truncated
from {{ offers }} as offers
join {{ customer_order }} as customers on customers.customer_id = offers.customer_id
join {{ sources }} as sources on sources.precedence = offers.precedence
join {{ items }} as items on items.item_id = sources.rhs_id

-- name: select_taken
-- Each customer's best candidates that have not been rejected, among the first `max_rank` of their list.
-- The list of a `settled` customer stays as it was.
with remaining as (
    select candidates.*
    from {{ candidates }} as candidates
    {% if previous %}
    left join {{ cutoffs }} as cutoffs on cutoffs.item_id = candidates.item_id
    {% endif %}
    where {{ 'list_rank <= %s' | format(max_rank) if max_rank else 'true' }}
    {% if previous %}
        and not exists (select 1 from {{ settled }} as settled where settled.customer_id = candidates.customer_id)
        and (cutoffs.item_id is null or {{ precedes_cutoff }})
    {% endif %}
)

{{ rank_candidates('remaining', 'sort_score, list_rank', top, group_limits) }}
{% if previous %}
union all
select * from {{ previous }} as previous where customer_id in (select customer_id from {{ settled }} as settled)
{% endif %}

-- name: find_cutoffs
-- One row per item that is sold out, with the candidate that takes its last unit. The control arm uses no stock.
with sold_out as (
    select item_id, sort_score as last_score, list_rank as last_rank, tiebreaker as last_tiebreaker
    from (
        select *, row_number() over (partition by item_id order by {{ greedy_order }}) as unit
        from {{ taken }} as taken
        where max_offers is not null and not is_control
    ) as units
    where unit = max_offers
)

select * from sold_out
{% if cutoffs %}
union all
select * from {{ cutoffs }} as cutoffs where item_id not in (select item_id from sold_out)
{% endif %}

-- name: check_lists
-- One row per customer who has taken something, with whether the cutoffs reject any of it.
select customer_id, count(*) as taken_count, bool_or(cutoffs.item_id is not null and not {{ precedes_cutoff }}) as is_rejected
from {{ taken }} as taken
left join {{ cutoffs }} as cutoffs on cutoffs.item_id = taken.item_id
group by customer_id

-- name: count_rejections
select count(*) from {{ lists }} as lists where is_rejected

-- name: select_settled_customers
select customer_id from {{ lists }} as lists where not is_rejected and taken_count >= {{ top or 0 }}

-- name: find_short_lists
-- The customers whose lists are not full, although they may have more candidates than were computed.
select customer_id
from {{ candidates }} as candidates
where is_truncated
    and not exists (select 1 from {{ settled }} as settled where settled.customer_id = candidates.customer_id)
order by customer_id

-- name: replace_candidates
-- All candidates, with those of `customers` taken from `deeper`.
select *
from {{ candidates }} as candidates
where not exists (select 1 from {{ customers }} as customers where customers.customer_id = candidates.customer_id)
union all
select * from {{ deeper }} as deeper

-- name: select_offers
-- The rows of stored_offers, with `customers` only theirs.
select result_id, customer_id, cast(rank as integer) as rank, precedence, total, probability, purchase_count, days_since_purchase
from {{ offers }} as offers
{% if customers %}
where customer_id in (select customer_id from {{ customers }} as customers)
{% endif %}
order by customer_id

-- name: choose_audience
-- The customers with the best first offers.
select customer_id from {{ candidates }} as candidates where list_rank = 1 order by {{ greedy_order }} limit {{ audience }}
