-- Store a scoring beside the previous one, point its name at it, and list it. Run by scoring/publishing.py.
{% from 'scoring/_macros.sql' import in_batch, is_control, label_item, offer_columns %}

-- name: describe_customers
-- One row of scored_customers per customer.
select
    {{ result_id }} as result_id,
    customers.customer_id,
    customers.customer,
    customers.fingerprint,
    {{ 'filters.filter_fingerprint' if filter_fingerprints else 'cast(null as bigint)' }} as filter_fingerprint,
    {{ is_control('customers.customer', seed, control_threshold) if control_threshold else 'cast(null as boolean)' }} as control
from (select * from {{ customers }} as customers where {{ in_batch(batch) }}) as customers
{% if filter_fingerprints %}
left join (select * from {{ filter_fingerprints }} as filters where {{ in_batch(batch) }}) as filters
    on filters.customer_id = customers.customer_id
{% endif %}

-- name: count_offers
-- One row per source that made an offer.
select precedence, count(*) as offer_count, count(case when rank = 1 then 1 end) as first_offer_count
from {{ offers }} as offers
group by precedence

-- name: describe_sources
-- One row of offer_sources per source that made an offer, or without `counts` per source.
with used as (
    select sources.*{{ ', offer_count, first_offer_count' if counts }}
    from {{ sources }} as sources
    {% if counts %}
    join {{ counts }} as counts on counts.precedence = sources.precedence
    {% endif %}
),

reasons as (
    select
        itemset_items.itemset_id,
        string_agg({{ label_item('item', 'label') }}, ', ' order by items.item_id) filter (where attribute is null) as products,
        string_agg(item, ', ' order by items.item_id) filter (where attribute is not null) as attributes
    from {{ model.itemset_items }} as itemset_items
    join {{ model.items }} as items on items.item_id = itemset_items.item_id
    where itemset_items.itemset_id in (select lhs_id from used)
    group by itemset_items.itemset_id
)

select
    {{ result_id }} as result_id,
    used.precedence,
    items.item,
    items.label,
    used.score,
    used.source,
    used.rule_id,
    sides.items as lhs,
    sides.labels as lhs_label,
    case
        when used.source = 'popular' then 'best seller'
        when used.source = 'repeat' then null
        when used.lhs_size = 0 then 'offered to everyone'
        when used.not_left then 'lacks ' || case when used.lhs_size > 1 then 'one of ' else '' end || concat_ws(', ', products, attributes)
        else concat_ws('; ', '{{ 'recently ' if is_sequential }}bought ' || products, 'has ' || attributes)
    end as reason,
    used.confidence,
    used.lift
    {{ ', offer_count, first_offer_count' if counts }}
from used
join {{ model.items }} as items on items.item_id = used.rhs_id
left join {{ model.itemsets }} as sides on sides.itemset_id = used.lhs_id
left join reasons on reasons.itemset_id = used.lhs_id

-- name: summarize_offers
-- The most offered items, each with the totals of the whole scoring.
select
    item,
    max(label) as label,
    cast(sum(offer_count) as bigint) as offer_count,
    cast(sum(sum(offer_count)) over () as bigint) as total_offer_count,
    cast(sum(sum(first_offer_count)) over () as bigint) as served_count
from {{ sources }} as sources
group by item
order by offer_count desc, item
limit 3

-- name: count_unsold_offers
-- The offers of products that nobody has bought since `since`. One row per item, the most offered first.
select
    coalesce(sources.label, sources.item) as name,
    sum(offer_count) as item_offer_count,
    cast(sum(sum(offer_count)) over () as bigint) as total_offer_count
from {{ sources }} as sources
where not exists (select 1 from {{ last_sales }} as sales where sales.item = sources.item and last_bought_at >= {{ since }})
    and not exists (select 1 from {{ items }} as items where items.item = sources.item and level > 0)
group by sources.item, sources.label
order by item_offer_count desc, name
limit 1

-- name: add_result_id
select {{ result_id }} as result_id, * from {{ rows }} as new_rows

-- name: select_spark_offers
-- Offers with the columns of the view scores, for a table or directory on Spark.
select {{ broadcast_hint('sources') }}
    {{ scoring }} as scoring,
    {{ model }} as model,
    {{ version }} as version,
    {{ offer_columns(text('null'), is_tuned, has_repeats) | indent(4) }}
from {{ offers }} as offers
join {{ customers }} as customers on customers.customer_id = offers.customer_id
join {{ sources }} as sources on sources.precedence = offers.precedence

-- name: count_spark_offers
select item, label, 1 as offer_count, case when rank = 1 then 1 else 0 end as first_offer_count from {{ offers }} as offers

-- name: list_offers
select *
from {{ offers }} as offers
where scoring = {{ scoring }}
{% if customer %}
    and customer = {{ customer }}
{% endif %}
{% if item %}
    and item = {{ normalize_key(item) }}
{% endif %}
order by customer, rank
