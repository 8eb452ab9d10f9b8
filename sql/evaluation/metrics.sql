-- Compare offers with what the test customers went on to buy. Run by evaluation/metrics.py.
-- Sums are in decimals, which give the same result in any order.

{% from 'evaluation/_macros.sql' import draw %}

{% macro to_decimal(value) %}cast({{ value }} as decimal(18, 12)){% endmacro %}

-- name: count_buyers
select count(distinct customer_id) from {{ relevant }} as relevant

-- name: compute_customer_metrics
-- One row per customer with a relevant item, whether or not they got an offer.
-- A hit at a rank gains 1 / log2(rank + 1); NDCG divides by the gain of a list that starts with all relevant items.
with buyers as (
    select customer_id, count(*) as relevant_count from {{ relevant }} as relevant group by customer_id
),

ideal as (
    select rank, sum(1 / ln({{ to_double('rank + 1') }})) over (order by rank) as gain
    from generate_series(1, {{ top }}) as ranks (rank)
),

hits as (
    select
        offers.customer_id,
        count(relevant.item) as hit_count,
        sum(1 / ln({{ to_double('offers.rank + 1') }})) filter (where relevant.item is not null) as gain
    from {{ offers }} as offers
    left join {{ relevant }} as relevant on relevant.customer_id = offers.customer_id and relevant.item = offers.item
    group by offers.customer_id
)

select
    buyers.customer_id,
    case when hits.customer_id is null then 0 else 1 end as served,
    case when hits.hit_count > 0 then 1 else 0 end as hit_rate,
    {{ to_double('coalesce(hits.hit_count, 0)') }} / {{ top }} as "precision",
    {{ to_double('coalesce(hits.hit_count, 0)') }} / buyers.relevant_count as recall,
    coalesce(hits.gain, 0) / ideal.gain as ndcg
from buyers
join ideal on ideal.rank = least(buyers.relevant_count, {{ top }})
left join hits on hits.customer_id = buyers.customer_id

-- name: sum_metrics
-- One row: the sums and sums of squares over customers, and how many different items they are offered.
select
    {% for metric in ['precision', 'recall', 'ndcg'] %}
    sum({{ to_decimal('"%s"' | format(metric)) }}) as {{ metric }}_sum,
    sum({{ to_decimal('"%s" * "%s"' | format(metric, metric)) }}) as {{ metric }}_squares,
    {% endfor %}
    cast(sum(hit_rate) as bigint) as hit_count,
    cast(sum(served) as bigint) as served_count,
    (
        select count(distinct item)
        from {{ offers }} as offers
        where customer_id in (select customer_id from {{ metrics }} as metrics)
    ) as offered_item_count
from {{ metrics }} as metrics

-- name: sum_gains
-- One row: the difference of two methods in hits, customer by customer.
select sum(gain) as total, sum(gain * gain) as squares
from (
    select method.hit_rate - baseline.hit_rate as gain
    from {{ method }} as method
    join {{ baseline }} as baseline on baseline.customer_id = method.customer_id
) as gains

-- name: count_calibration_deciles
-- Cut the offers of all test customers, buyers or not, into tenths by probability. One row per decile.
-- A purchase counts if it came before `horizon_end`.
with ranked as (
    select
        offers.probability,
        relevant.item as bought_item,
        ntile(10) over (order by {{ to_decimal('offers.probability') }} desc, customers.customer, offers.rank) as decile
    from {{ offers }} as offers
    join {{ customers }} as customers on customers.customer_id = offers.customer_id
    left join {{ relevant }} as relevant on relevant.customer_id = offers.customer_id and relevant.item = offers.item
    {% if horizon_end %}
        and relevant.bought_at < {{ horizon_end }}
    {% endif %}
    where offers.probability is not null
)

select decile, count(*) as offer_count, count(bought_item) as purchase_count, sum({{ to_decimal('probability') }}) as expected_count
from ranked
group by decile
order by decile

-- name: count_item_deciles
-- Cut the customers who have a score for an item into tenths; a seeded hash breaks ties.
-- One row per item and decile, and one with a null decile for the customers whom no rule matches.
with scored as (
    select *, rule_id is not null or probability is not null as has_score from {{ offers }} as offers
),

ranked as (
    select
        scored.item,
        scored.score,
        relevant.item as bought_item,
        case when has_score then ntile(10) over (
            partition by scored.item, has_score
            order by
                scored.score {{ 'asc' if lower_is_better else 'desc' }} nulls last,
                {{ draw('decile', seed, 'customers.customer') }},
                customers.customer
        ) end as decile
    from scored
    join {{ customers }} as customers on customers.customer_id = scored.customer_id
    left join {{ relevant }} as relevant on relevant.customer_id = scored.customer_id and relevant.item = scored.item
)

select item, decile, count(*) as customer_count, avg(score) as score, count(bought_item) as buyer_count
from ranked
group by item, decile
order by item, decile nulls last

-- name: select_external_offers
-- The rows of --offers, with normalized keys and the text of the column that orders them.
{% from 'datasets/_macros.sql' import as_key %}
select
    {{ as_key(customer.name | name, customer.kind) }} as customer,
    {{ as_key(item.name | name, item.kind) }} as item,
    {{ 'trim(%s)' | format(text(order | name if order else 'row_number() over ()')) }} as position
from {{ source }} as source

-- name: find_invalid_position
select coalesce(position, '')
from {{ offers }} as offers
where customer is not null and item is not null
    and coalesce(regexp_replace(position, '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?$', 'x') <> 'x' or position = 'x', true)
limit 1

-- name: list_external_keys
select distinct {{ column }} as key from {{ offers }} as offers where {{ column }} is not null

-- name: count_matched_keys
-- One row: how many distinct keys the list has, how many match, and one that does not.
select count(*) as key_count, count(stored_key) as match_count, min(case when stored_key is null then key end) as unmatched
from {{ matches }} as matches

-- name: rank_external_offers
-- One row per test customer and item among their first `top`. An unknown item keeps its rank, as a miss.
with offers as (
    select
        customers.customer_id,
        coalesce(item_matches.stored_key, offers.item) as item,
        min({{ '-' if is_score }}{{ to_double('position') }}) as position
    from {{ offers }} as offers
    join {{ customer_matches }} as customer_matches on customer_matches.key = offers.customer
    join {{ customers }} as customers on customers.customer = customer_matches.stored_key
    join {{ item_matches }} as item_matches on item_matches.key = offers.item
    group by 1, 2
)

select customer_id, rank, item
from (select *, row_number() over (partition by customer_id order by position, item) as rank from offers) as ranked
where rank <= {{ top }}
