-- Collect customers' attributes, as items named ATTRIBUTE=VALUE. Run by datasets/attributes.py.

-- name: unpivot_table
-- One row per customer and attribute of --attributes that is not blank.
select customer, attribute, {{ normalize_key("attribute || '=' || value") }} as item
from (
    {% for name in names %}
    select customer, {{ name }} as attribute, {{ normalize_key('value_%s' | format(loop.index0)) }} as value from {{ rows }} as source
    {{ 'union all' if not loop.last }}
    {% endfor %}
) as cells
where value is not null and customer is not null

-- name: collect_attributes
-- Rows of dataset_attributes. A column of the purchases gives the value on the customer's newest line that has one.
-- `with_history` also keeps the first and last line of each earlier run of a value, so that a backtest sees the value
-- of its day. For the same time, or without times, this load replaces the `stored` values.
with observations as (
    {% for column, name in line_attributes.items() %}
    select customer_id, {{ name }} as attribute, {{ normalize_key("%s || '=' || %s" | format(name, normalize_key(column))) }} as item,
        {{ 'max(bought_at)' if has_times else 'cast(null as timestamp)' }} as observed_at, 1 as load_index
    from {{ purchases }} as purchases
    group by customer_id, {{ column }}{{ ', bought_at' if has_times and with_history }}
    {{ 'union all' if not loop.last or table or stored }}
    {% endfor %}
    {% if table %}
    select customers.id as customer_id, attribute, item, cast(null as timestamp) as observed_at, 1 as load_index
    from {{ table }} as source
    join {{ customers }} as customers on customers.spelling = source.customer
    {{ 'union all' if stored }}
    {% endif %}
    {% if stored %}
    select customer_id, attribute, item, observed_at, 0
    from {{ stored }} as stored
    where attribute in ({{ line_attributes.values() | join(', ') }})
    {% endif %}
),

steps as (
    select distinct customer_id, attribute, item, observed_at,
        dense_rank() over (partition by customer_id, attribute order by observed_at desc) as age
    from (
        select *, rank() over (partition by customer_id, attribute, observed_at order by load_index desc) as recency
        from observations
        where customer_id is not null and item is not null
    ) as ranked
    where recency = 1
)

select customer_id, attribute, item, observed_at, age = 1 as is_current
from (
    select
        *,
        lead(age) over by_value - lag(age) over by_value = 2
            and lead(value_count) over by_value + value_count + lag(value_count) over by_value = 3 as is_inside_run
    from (select *, count(*) over (partition by customer_id, attribute, age) as value_count from steps) as steps
    window by_value as (partition by customer_id, attribute, item order by age)
) as runs
where not coalesce(is_inside_run, false)

-- name: find_invalid_attribute
-- An attribute whose name is also that of a product, or is too long for a key.
select item, length(item) > {{ maximum_length }} as is_too_long
from (select distinct item from {{ attributes }} as attributes) as attributes
where length(item) > {{ maximum_length }}{{ ' or item in (select key from %s as items)' | format(items) if items }}
order by item
limit 1

-- name: add_attribute_items
-- The products, and then one item per attribute value.
select item_id, item, label, attribute from {{ items }} as items
union all
select (select coalesce(max(item_id), 0) from {{ items }} as items) + {{ assign_ids('item') }}, item, {{ text('null') }}, attribute
from (select item, min(attribute) as attribute from {{ attributes }} as attributes group by item) as attributes

-- name: number_attributes
-- The rows of dataset_attributes, with an item_id.
select customer_id, items.item_id, attributes.attribute, observed_at, is_current
from {{ attributes }} as attributes
join {{ items }} as items on items.item = attributes.item

-- name: select_values
-- One row per customer and attribute item that they have now, or had just before `time`.
select customer_id, item_id
{% if time %}
from (
    select *, rank() over (partition by customer_id, attribute order by observed_at desc) as recency
    from {{ history }} as history
    where observed_at is null or observed_at < {{ time }}
) as history
where recency = 1
{% else %}
from {{ history }} as history
where is_current
{% endif %}

-- name: list_names
-- One row per attribute.
select attribute, count(distinct item) as value_count from {{ attributes }} as attributes where is_current group by attribute order by attribute

-- name: select_segment
-- The customers whose attributes meet a condition, in which each attribute is a text column.
select distinct {{ customer_column | name }} as customer_id
from (
    select
        {% for name, alias in aliases %}
        substr(attribute_{{ loop.index }}.item, length({{ name }}) + 2) as {{ alias | name }},
        {% endfor %}
        customers.customer_id as {{ customer_column | name }}
    from {{ customers }} as customers
    {% for name, alias in aliases %}
    left join (
        select customer_id, item
        from {{ attributes }} as attributes
        join {{ items }} as items on items.item_id = attributes.item_id and items.attribute = {{ name }}
    ) as attribute_{{ loop.index }} on attribute_{{ loop.index }}.customer_id = customers.customer_id
    {% endfor %}
) as customers
where (
{{ condition }}
)

-- name: check_condition
-- Fails unless the condition is valid on the attributes alone.
select 1
from (select {% for name, alias in aliases %}{{ text('null') }} as {{ alias | name }}{{ ', ' if not loop.last }}{% endfor %}) as customers
where (
{{ condition }}
)
