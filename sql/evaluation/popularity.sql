-- Describe each item by who bought it and how recently, and choose the half-life of the best-seller baseline.
-- Ages and half-lives are in horizons, so no constant depends on how fast a store's range changes.
-- Run by evaluation/popularity.py.

{% from 'evaluation/_macros.sql' import decay %}

-- name: list_items
-- Without --level and --exclude, a model may hold every item.
select item_id, item, label, 0 as level, attribute from {{ items }} as items

-- name: roll_up_lines
-- Replace items by their groups. One row per basket and group, which is worth its members' lines together.
select customer_id, basket_id, members.item_id, max(weight) as weight, max(bought_at) as bought_at, sum(value) as value
from {{ lines }} as lines
join {{ members }} as members on members.member_id = lines.item_id
group by customer_id, basket_id, members.item_id

-- name: count_customer_items
-- One row per customer and item or attribute. An anonymous basket counts as a customer, with its weight.
{% macro age(time) %}
{% if newest %}
coalesce(date_part('epoch', {{ newest }} - least({{ time }}, {{ newest }})), 0) / {{ horizon_seconds }}
{% else %}
{{ to_double(0) }}
{% endif %}
{% endmacro %}
with purchases as (
    select
        coalesce(cast(customer_id as bigint), -basket_id) as customer_id,
        item_id,
        max({{ 'case when customer_id is null then weight else 1 end' if has_customers else 'weight' }}) as weight,
        count(*) as purchase_count,
        {{ age('min(bought_at)') }} as first_age,
        {{ age('max(bought_at)') }} as last_age,
        sum(value) as value_sum,
        count(value) as value_count
    from {{ lines }} as lines
    where {{ 'true' if include_anonymous else 'customer_id is not null' }}
    {% if since %}
        and bought_at >= {{ since }}
    {% endif %}
    group by 1, 2
)

select * from purchases
{% if attributes %}
union all
select customer_id, item_id, 1, 0, 0, 0, null, 0
from (select distinct customer_id, item_id from {{ attributes }} as attributes) as attributes
where customer_id in (select customer_id from purchases)
{% endif %}

-- name: describe_items
-- One row per item that was bought, numbered in byte order. Each feature is the log of the item's share of a count,
-- so coefficients that were fitted on an earlier, smaller period still apply. An attribute has no features.
{% macro log_share(count) %}
case when attribute is null then
    ln(({{ count }} + 0.25) / sum(case when attribute is null then {{ count }} + 0.25 end) over ())
end
{%- endmacro %}
with counts as (
    select
        item_id as source_id,
        cast(sum(weight) as bigint) as n,
        {{ to_double('sum(value_sum * cast(weight as decimal(13, 0)))' if has_weights else 'sum(value_sum)') }}
            / nullif(sum({{ to_double('value_count') }} * weight), 0) as value,
        sum({{ to_double('weight') }} * purchase_count) as purchases,
        sum(case when purchase_count > 1 then {{ to_double('weight') }} else 0 end) as repeat_buyers,
        {% for name, half_life in half_lives.items() %}
        sum(weight * {{ decay('last_age', half_life) }}) as {{ name }},
        {% endfor %}
        sum(weight * {{ decay('first_age', new_buyer_half_life) }}) as new_buyers
    from {{ customer_items }} as customer_items
    group by item_id
)

select
    {{ assign_ids('item') }} as item_id,
    source_id,
    item,
    label,
    level,
    attribute,
    n,
    value,
    row_number() over (order by attribute is null, {{ ranked_by }} desc, item) as popularity_rank,
    {% for count in ['purchases', 'new_buyers'] + half_lives | list %}
    {{ log_share(count) }} as {{ count }},
    {% endfor %}
    -- Smoothed by two buyers at the store's own rate.
    case when attribute is null then
        ln((repeat_buyers + 2 * (sum(repeat_buyers) over () + 1) / ({{ to_double('sum(n) over ()') }} + 2)) / (n + 2))
    end as repeat_share
from counts
join {{ items }} as items on items.item_id = counts.source_id

-- name: count_totals
-- One row. An anonymous basket counts as a customer, with its weight.
select
    cast(coalesce(sum(weight), 0) as bigint) as customer_count,
    (select count(*) from {{ items }} as items where attribute is null) as product_count
from (select max(weight) as weight from {{ customer_items }} as customer_items group by customer_id) as customers

-- name: choose_half_life
-- The feature whose best sellers gained most in the next period, by discounted cumulative gain. One row.
-- The list is longer than a customer's, since each customer's own items are left out of it.
with gains as (
    select item, sum(1 / {{ to_double('relevant_count') }}) as gain
    from (select item, count(*) over (partition by customer_id) as relevant_count from {{ relevant }} as relevant) as shares
    group by item
),

best_sellers as (
    {% for feature in features %}
    select {{ loop.index0 }} as feature_index, item, row_number() over (order by {{ feature }} desc, item) as rank
    from {{ items }} as items
    where attribute is null
    {{ 'union all' if not loop.last }}
    {% endfor %}
)

select feature_index
from best_sellers
left join gains on gains.item = best_sellers.item
where rank <= {{ 2 * top }}
group by feature_index
order by cast(coalesce(sum(gain / ln({{ to_double('rank + 1') }})), 0) as decimal(18, 6)) desc, feature_index
limit 1
