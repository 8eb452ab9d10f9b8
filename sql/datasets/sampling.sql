-- Oversample a rare target. Run by datasets/sampling.py.

-- name: list_baskets
-- One row per basket, with its stratum. A basket counts towards the density if mining would use it.
select
    basket_id,
    max(weight) as weight,
    max(case when item_id = {{ target_id }} then 1 else 0 end) = 1 as has_target,
    {{ 'true' if include_anonymous else 'count(customer_id) > 0' }} as is_counted
from {{ lines }} as lines
group by basket_id

-- name: count_strata
-- The baskets with the target, and those without.
select
    cast(coalesce(sum(case when has_target then weight end), 0) as bigint) as target_count,
    cast(coalesce(sum(case when not has_target then weight end), 0) as bigint) as rest_count
from {{ baskets }} as baskets
where is_counted

-- name: draw_baskets
{% macro count_kept(position) %}
{{ quotient('%s * %s - %s * %s %% %s' | format(position, strata.rest_kept, position, strata.rest_kept, strata.rest_total), strata.rest_total) }}
{%- endmacro %}
-- Shuffle the baskets without the target, accumulate their weights, and sample that range systematically.
-- Exactly rest_kept units are kept, and a weighted basket keeps its share without being expanded.
-- One row per basket of the sample, with its weight there.
with shuffled as (
    select
        basket_id,
        weight,
        sum(weight) over (
            order by is_counted desc, {{ stable_hash("%s || ':' || %s" | format(text(seed), text('basket_id'))) }}, basket_id
            rows unbounded preceding
        ) as position
    from {{ baskets }} as baskets
    where not has_target
),

resampled as (
    select basket_id, cast({{ count_kept('position') }} - {{ count_kept('(position - weight)') }} as bigint) as weight
    from shuffled

    union all

    select basket_id, weight from {{ baskets }} as baskets where has_target
)

select * from resampled where weight > 0

-- name: select_drawn_lines
-- One row of dataset_lines per line of a drawn basket.
select lines.customer_id, lines.basket_id, lines.item_id, drawn.weight, lines.bought_at, lines.value, lines.quantity
from {{ lines }} as lines
join {{ drawn }} as drawn on drawn.basket_id = lines.basket_id
order by lines.customer_id, lines.basket_id

-- name: select_items
-- One row per item of the sample.
select item_id, item, label from {{ items }} as items where item_id in (select item_id from {{ lines }} as lines) order by item_id

-- name: select_customers
-- One row per customer of the sample.
select customer_id, customer
from {{ customers }} as customers
where customer_id in (select customer_id from {{ lines }} as lines)
order by customer_id

-- name: select_attributes
-- One row of dataset_attributes per attribute of those customers.
select customer_id, attributes.attribute, item, observed_at, is_current
from {{ attributes }} as attributes
join {{ items }} as items on items.item_id = attributes.item_id
where customer_id in (select customer_id from {{ lines }} as lines)

-- name: select_labels
-- One row of dataset_labels per item that has a label.
select item_id, label, 1 as n_lines from {{ items }} as items where label is not null

-- name: select_baskets
-- One row per basket of the sample that has a stored key of its own.
select basket_id, basket
from {{ schema }}.dataset_baskets
where dataset_id = {{ dataset_id }} and basket_id in (select basket_id from {{ lines }} as lines)

-- name: measure_sample
-- The columns of stored_datasets that sampling changes.
select
    count(*) as n_lines,
    count(distinct basket_id) as n_baskets,
    count(distinct customer_id) as n_customers,
    count(distinct item_id) as n_items
from {{ lines }} as lines

-- name: get_item
-- The key of an item.
select item from {{ items }} as items where item_id = {{ item_id }}

-- name: list_lines
-- The sample for other tools. One row per line, with its basket's two weights:
-- by `weight` the target has the chosen density, and by `population_weight` its true share.
with targets as (
    select basket_id, bool_or(item_id = {{ target_id }}) as has_target
    from {{ tables.dataset_lines }} as lines
    group by basket_id
)

select
    {% if statistics.has_customers %}
    coalesce(baskets.basket, {{ text('lines.basket_id') }}) as basket,
    customers.customer,
    {% else %}
    customers.customer as basket,
    {% endif %}
    {% if statistics.has_times %}
    lines.bought_at as "time",
    {% endif %}
    items.item,
    targets.has_target,
    lines.weight * case when has_target then 1 else {{ to_double(strata.rest_at_density) }} / {{ strata.rest_kept }} end as weight,
    lines.weight * case when has_target then 1 else {{ to_double(strata.rest_total) }} / {{ strata.rest_kept }} end as population_weight
from {{ tables.dataset_lines }} as lines
join targets on targets.basket_id = lines.basket_id
join {{ tables.dataset_items }} as items on items.item_id = lines.item_id
left join {{ tables.dataset_customers }} as customers on customers.customer_id = lines.customer_id
left join {{ tables.dataset_baskets }} as baskets on baskets.basket_id = lines.basket_id
order by lines.basket_id, items.item, lines.customer_id, lines.bought_at
