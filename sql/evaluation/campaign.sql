-- Read out a campaign: compare what a scoring's arms bought, net of returns. Run by evaluation/campaign.py.
-- The control arm has the offers that it would have got. The unit is a customer in a batch.

-- name: list_batches
-- One row per batch that a scoring logged, oldest first.
select run_id, batch_id, min(offered_at) as offered_at
from {{ schema }}.offer_history
where scoring = {{ scoring }}
group by run_id, batch_id
order by min(offered_at), run_id

-- name: select_offers
-- One row per offer and item whose purchase counts as a hit: the offered item, or each member of an offered group.
{% set group_column = {'item': 'offers.item', 'rank': 'offers.rank', 'source': 'offers.source', 'batch': 'batch_index'} %}
with offers as (
    {% if batches[0].run_id is none %}
    select 0 as batch_index, customer, rank, item, source, arm from {{ schema }}.scores where scoring = {{ scoring }}
    {% else %}
    select batch_index, customer, rank, item, source, arm
    from {{ schema }}.offer_history as history
    join (
        values {% for batch in batches %}({{ loop.index0 }}, {{ batch.run_id }}){{ ', ' if not loop.last }}{% endfor %}

    ) as batches (batch_index, run_id) on batches.run_id = history.run_id
    where scoring = {{ scoring }}
    {% endif %}
),

-- A logged offer outlives its version, so the members come from every kept version of its model.
members as (
    select distinct items.item, members.member
    from {{ schema }}.stored_members as members
    join {{ schema }}.stored_items as items on items.version_id = members.version_id and items.item_id = members.item_id
    join {{ schema }}.stored_versions as versions on versions.version_id = members.version_id
    where versions.version_id in (select version_id from {{ schema }}.stored_scorings where name = {{ scoring }})
    {% if batches[0].run_id is not none %}
        or versions.model in (select model from {{ schema }}.offer_history where scoring = {{ scoring }})
    {% endif %}
)

select distinct
    batch_index,
    {{ group_column[group_by.raw] if group_by else 0 }} as group_key,
    customer,
    coalesce(arm, 'treatment') as arm,
    coalesce(members.member, offers.item) as item
from offers
left join members on members.item = offers.item

-- name: net_purchases
-- One row per batch, customer and item that they bought in the batch's period and did not return in full.
-- A return counts against the period's purchases if it follows one, with no purchase of a later period in between.
with periods (batch_index, start_time, end_time) as (
    values {% for batch in batches %}({{ loop.index0 }}, {{ batch.start }}, {{ batch.end }}){{ ', ' if not loop.last }}{% endfor %}

),

purchases as (
    select
        batch_index,
        end_time,
        customer_id,
        item_id,
        min(bought_at) as first_bought_at,
        sum(coalesce(quantity, 1)) as quantity,
        sum(value) as value
    from {{ lines }} as lines
    join periods on lines.bought_at >= start_time and lines.bought_at < end_time
    where lines.bought_at >= {{ batches[0].start }}
    group by batch_index, end_time, customer_id, item_id
)

{% if returns %}
, refunds as (
    select
        batch_index,
        purchases.customer_id,
        purchases.item_id,
        sum(returns.quantity) as quantity,
        sum(coalesce({{ to_double('returns.value') }}, {{ to_double('purchases.value') }} * returns.quantity / purchases.quantity)) as value
    from purchases
    join {{ returns }} as returns on returns.customer_id = purchases.customer_id and returns.item_id = purchases.item_id
    where returned_at >= first_bought_at
        and not exists (
            select 1
            from {{ lines }} as later
            where later.customer_id = returns.customer_id and later.item_id = returns.item_id
                and later.bought_at >= end_time and later.bought_at <= returned_at
        )
    group by batch_index, purchases.customer_id, purchases.item_id
)
{% endif %}

select
    purchases.batch_index,
    customers.customer,
    items.item,
{% if returns %}
    purchases.value - least(cast(coalesce(refunds.value, 0) as decimal(28, 4)), greatest(purchases.value, 0)) as value
{% else %}
    purchases.value
{% endif %}
from purchases
join {{ customers }} as customers on customers.customer_id = purchases.customer_id
join {{ items }} as items on items.item_id = purchases.item_id
{% if returns %}
left join refunds on refunds.batch_index = purchases.batch_index
    and refunds.customer_id = purchases.customer_id and refunds.item_id = purchases.item_id
where coalesce(refunds.quantity, 0) < purchases.quantity
{% endif %}

-- name: sum_arms
-- One row per group and arm. A customer's batches are not independent, so they are added up before squaring.
-- The control units of each batch are weighted to match its treatment arm, so that a change in --control between
-- batches cannot pose as an effect. If some batches have both arms, the others are left out.
{% set outcomes = ['bought_offer', 'bought_any', 'offer_value', 'all_value'] %}
with totals as (
    select batch_index, customer, sum(value) as value from {{ purchases }} as purchases group by batch_index, customer
),

units as (
    select
        group_key,
        offers.batch_index,
        arm,
        offers.customer,
        max(case when purchases.item is null then 0 else 1 end) as bought_offer,
        max(case when totals.customer is null then 0 else 1 end) as bought_any,
        coalesce(sum(purchases.value), 0) as offer_value,
        coalesce(max(totals.value), 0) as all_value,
        count(totals.value) as valued_count
    from {{ offers }} as offers
    left join totals on totals.batch_index = offers.batch_index and totals.customer = offers.customer
    left join {{ purchases }} as purchases on purchases.batch_index = offers.batch_index
        and purchases.customer = offers.customer and purchases.item = offers.item
    group by group_key, offers.batch_index, arm, offers.customer
),

sized as (
    select
        *,
        count(*) filter (where arm = 'treatment') over batch as treatment_count,
        count(*) filter (where arm = 'control') over batch as control_count
    from units
    window batch as (partition by group_key, batch_index)
),

weighted as (
    select
        *,
        case when arm = 'control' then {{ to_double('treatment_count') }} / control_count else 1 end as weight,
        max(control_count) over (partition by group_key) > 0 as has_control
    from sized
    where treatment_count > 0
),

customers as (
    select
        group_key,
        arm,
        {% for outcome in outcomes %}
        sum(weight * {{ to_double(outcome) }}) as {{ outcome }},
        {% endfor %}
        sum(weight) as weight,
        count(*) as unit_count,
        sum(valued_count) as valued_count
    from weighted
    where control_count > 0 or not has_control
    group by group_key, arm, customer
)

select
    group_key,
    arm,
    count(*) as customer_count,
    {% for outcome in outcomes %}
    sum({{ outcome }}) as {{ outcome }}_sum,
    sum({{ outcome }} * {{ outcome }}) as {{ outcome }}_squares,
    sum({{ outcome }} * weight) as {{ outcome }}_products,
    {% endfor %}
    cast(sum(unit_count) as bigint) as unit_count,
    sum(weight) as weight_sum,
    sum(weight * weight) as weight_squares,
    sum(valued_count) > 0 as has_values
from customers
group by group_key, arm
order by group_key, arm
