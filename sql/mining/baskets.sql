-- Select the baskets to mine, and count their items. Under --by customer, a basket is a customer's whole history.
-- The result is `lines`, with one row per basket and item, `headers`, with one row per basket, and `items`.
-- Run by mining/baskets.py.
{% from 'mining/_macros.sql' import sum_weights %}

{% macro is_in_window(time) %}
{{ '%s >= %s' | format(time, since) if since else 'true' }} and {{ '%s < %s' | format(time, until) if until else 'true' }}
{%- endmacro %}

-- name: compute_refund_shares
-- One row per customer and item with returns: the share of its purchase value that was refunded.
with refunds as (
    select customer_id, item_id, sum(value) as value
    from {{ returns }} as returned_lines
    where value is not null and {{ is_in_window('returned_at') }}
    group by customer_id, item_id
)

select {{ broadcast_hint('refunds') }}
    lines.customer_id,
    lines.item_id,
    least({{ to_double('refunds.value') }} / {{ to_double('sum(lines.value)') }}, 1) as refund_share
from {{ lines }} as lines
join refunds on refunds.customer_id = lines.customer_id and refunds.item_id = lines.item_id
where {{ is_in_window('bought_at') }}
group by lines.customer_id, lines.item_id, refunds.value
having sum(lines.value) > 0

-- name: select_purchases
-- One row per purchase line that the options select, with its value net of `refunds`, if given.
select
    {% if by_customer %}
    -- An anonymous basket counts as a customer of its own.
    coalesce(cast(lines.customer_id as bigint), -basket_id) as basket_id,
    case when lines.customer_id is null then weight else 1 end as weight,
    {% else %}
    basket_id,
    weight,
    {% endif %}
    lines.item_id,
    {{ 'cast(value * (1 - coalesce(refund_share, 0)) as decimal(18, 4)) as value' if refunds else 'value' }},
    basket_id as source_basket_id,
    lines.customer_id,
    bought_at
from {{ lines }} as lines
{% if refunds %}
left join {{ refunds }} as refunds on refunds.customer_id = lines.customer_id and refunds.item_id = lines.item_id
{% endif %}
where {{ is_in_window('bought_at') }}
{% if skip_collapsed %}
    -- load --collapse leaves duplicate baskets with a weight of 0.
    and lines.weight > 0
{% endif %}
{% if skip_anonymous %}
    and lines.customer_id is not null
{% endif %}

-- name: find_item
-- The id of the item with a given key, if there is one.
select item_id from {{ items }} as items where item = {{ item }}

-- name: select_headers
-- One row per basket. A basket that several customers share is attributed to one of them.
select
    basket_id,
    min(customer_id) as customer_id,
    min(bought_at) as bought_at,
    {{ 'max(weight)' if is_weighted else 1 }} as weight,
    count(*) as line_count,
    {{ 'max(case when item_id = %s then 1 else 0 end)' | format(target_id) if target_id else 0 }} as has_target
from {{ purchases }} as purchases
group by basket_id

-- name: count_totals
-- One row. target_count is the number of baskets with a sample's target.
with customers as (
    select
        {{ 'customer_id' if has_customers else 'cast(null as integer) as customer_id' }},
        sum(weight) as basket_count,
        sum(weight * has_target) as target_count,
        sum(line_count) as line_count,
        max(line_count) as max_basket_size
    from {{ headers }} as headers
    {{ 'group by customer_id' if has_customers }}
)

select
    {% for total in ['basket_count', 'target_count', 'line_count'] %}
    cast(coalesce(sum({{ total }}), 0) as bigint) as {{ total }},
    {% endfor %}
    count(customer_id) as customer_count,
    coalesce(max(max_basket_size), 0) as max_basket_size,
    cast(coalesce(max(case when customer_id is not null then basket_count end), 0) as bigint) as max_customer_baskets
from customers

-- name: list_attribute_lines
-- An attribute of a customer is an item in each of their baskets. One row per basket and attribute.
select
    headers.basket_id,
    cast(headers.weight as bigint) as weight,
    attributes.item_id,
    cast(null as decimal(18, 4)) as value,
    headers.basket_id as source_basket_id,
    headers.customer_id,
    headers.bought_at
from {{ headers }} as headers
join {{ attributes }} as attributes on attributes.customer_id = headers.customer_id

-- name: merge_lines
-- One row per basket and item. Lines of one source basket add their values, and a history has the mean of its baskets.
{% set summed %}
select basket_id, item_id, max(weight) as weight, cast(sum(value) as decimal(18, 4)) as value
from {{ lines }} as lines
group by basket_id, {{ 'source_basket_id, ' if has_history_repeats }}item_id
{%- endset %}
{% if has_history_repeats %}
select basket_id, item_id, max(weight) as weight, cast(avg(value) as decimal(18, 4)) as value
from {{ '(%s)' | format(summed) if has_basket_repeats else lines }} as lines
group by basket_id, item_id
{% else %}
{{ summed }}
{% endif %}

-- name: weight_strata
-- Encode each basket's stratum in its weight, as _macros.sql describes. One row per basket and item.
select
    basket_id,
    item_id,
    weight * case
        when basket_id in (select basket_id from {{ purchases }} as purchases where item_id = {{ target_id }})
        then {{ strata.kept * strata.scale + 1 }}
        else {{ strata.total * strata.scale }}
    end as weight,
    value
from {{ lines }} as lines

-- name: count_items
-- One row per item: n is the weight of its baskets, n_lines their number, and value its mean value per basket.
with counts as (
    select
        item_id,
        {{ sum_weights(is_weighted) }} as n,
        count(*) as n_lines,
        {% if is_weighted %}
        {{ to_double('sum(value * cast(weight as decimal(19, 0)))') }} / nullif(sum(case when value is not null then weight end), 0) as value
        {% else %}
        {{ to_double('sum(value)') }} / nullif(count(value), 0) as value
        {% endif %}
    from {{ lines }} as lines
    group by item_id
)

select
    counts.item_id as source_id,
    items.item,
    items.label,
    items.attribute,
    {{ 'items.level' if has_levels else '0 as level' }},
    counts.n,
    counts.n_lines,
    counts.value
from counts
join {{ items }} as items on items.item_id = counts.item_id

-- name: number_items
-- Number the items in byte order, so that comparing ids compares keys. `lines` keeps the dataset's ids, source_id.
select {{ assign_ids('item') }} as item_id, counts.*
from {{ counts }} as counts

-- name: restrict_lines
-- The remaining steps restrict mining to the baskets in `headers`. One row per basket and item.
select basket_id, item_id, weight
from {{ lines }} as lines
where basket_id in (select basket_id from {{ headers }} as headers)

-- name: recount_items
-- One row per item of the restricted lines.
select item_id as source_id, {{ sum_weights(is_weighted) }} as n, count(*) as n_lines
from {{ lines }} as lines
group by item_id

-- name: replace_item_counts
-- One row per item, with its counts in the restricted lines.
select
    item_id, items.source_id, item, label, attribute, level,
    coalesce(counts.n, 0) as n,
    coalesce(counts.n_lines, 0) as n_lines,
    value
from {{ items }} as items
left join {{ counts }} as counts on counts.source_id = items.source_id
