-- Read a table or query in place. Run by datasets/live.py.
-- One scan counts the items and shows which other columns matter. The steps of normalization.sql then read the source
-- itself, in the same snapshot.
{% from 'datasets/_macros.sql' import as_key, find_invalid_column, may_be_blank %}

{# True for every line of a key, and for few others. An index finds an integer or a UUID. Text may be padded. #}
{% macro may_have_key(column, kind, key) %}
{% if kind.raw == 'text' %}strpos({{ 'lower(%s)' | format(column) if key.is_uuid else column }}, {{ key.text }}) > 0
{%- elif key.is_integer and kind.raw == 'integer' %}{{ column }} = {{ key.text.raw | int }}
{%- elif key.is_uuid and kind.raw == 'uuid' %}{{ column }} = cast({{ key.text }} as uuid)
{%- else %}false
{%- endif %}
{% endmacro %}

-- name: begin_snapshot
-- The first statement of the transaction that reads the source. On DuckDB, every transaction reads one snapshot.
select 1

-- name: begin_snapshot (postgres)
-- The first scan leaves the table cached, so a later lookup of some customers should prefer its index.
set transaction isolation level repeatable read;
set local random_page_cost = 1.1

-- name: get_type_names
-- The SQL type of each key column, without reading a row.
select {% for name in names %}lower({{ 'cast(pg_typeof(source.%s) as text)' | format(name | name) if engine.is_multi_user else 'typeof(source.%s)' | format(name | name) }}) as type_{{ loop.index }}{{ ', ' if not loop.last }}{% endfor %}

from (select 1 as one) as one
left join (select * from {{ source }} as source limit 0) as source on true

-- name: canonicalize_key
-- A typed key, in its canonical form.
select {{ canonicalize_key(normalize_key(key)) }}

-- name: select_customer_lines
-- The lines that may be one customer's.
select * from {{ lines }} as lines where {{ may_have_key(customer_column, columns[customer_column], key) }}

-- name: has_incomplete_lines
-- Whether a basket of `customer_lines` has a line that inherits its customer or time.
select
    {% if 'bought_at' in columns %}
    exists (select 1 from {{ customer_lines }} as lines where bought_at is null) or
    {% endif %}
    exists (
        select 1
        from {{ lines }} as lines
        where ({{ may_be_blank('customer', columns.customer) }}{% for guest in guests %} or {{ may_have_key('customer', columns.customer, guest) }}{% endfor %})
        {% set basket = 'basket' if columns.basket.raw in ('integer', 'uuid') else canonicalize_key(as_key('basket', columns.basket)) %}
            and {{ basket }} in (select {{ basket }} from {{ customer_lines }} as lines)
    )

-- name: select_newest_lines
-- The lines among which the newest purchase nearly always is.
select * from {{ lines }} as lines where bought_at <= {{ now }} order by bought_at desc limit {{ line_count }}

-- name: count_items
-- One row per spelling of an item, with counts of the lines that need more than the item and the customer.
select
    item as spelling,
    count(*) as line_count,
    count(case when false
        {% for column in ('customer', 'basket', 'bought_at') if column in columns %}
        or {{ may_be_blank(column, columns[column]) }}
        {% endfor %}
    then 1 end) as incomplete_count,
    {{ 'count(case when quantity is null or quantity <= 0 then 1 end)' if 'quantity' in columns else 0 }} as nonpositive_count,
    count({{ find_invalid_column(columns, limits) }}) as invalid_count,
    {{ 'max(case when bought_at <= %s%s then bought_at end)' | format(now, ' and quantity > 0' if 'quantity' in columns else '') if 'bought_at' in columns else 'cast(null as timestamp)' }} as newest
from {{ lines }} as lines
group by item

-- name: measure_items
-- The totals of count_items.
select
    {% for count in ('line_count', 'incomplete_count', 'nonpositive_count', 'invalid_count') %}
    cast(coalesce(sum({{ count }}), 0) as bigint) as {{ count }},
    {% endfor %}
    count(*) - count(key) as blank_item_count,
    max(newest) as newest
from (select *, {{ as_key('spelling', kind) }} as key from {{ counts }} as counts) as counts

-- name: number_requested_items
-- The requested items as existing keys, so that a live source's items take the model's spelling.
select {{ assign_ids('item') }} as id, item as key from (select distinct item from {{ requested }} as requested where item is not null) as requested

-- name: summarize_baskets
-- For load, which needs only counts: one line per basket, customer and cause, with a line_count and item 1.
{% set keys = columns | reject('in', ('item', 'bought_at', 'quantity', 'value')) | list %}
select
    {% for column in keys %}
    {{ column }},
    {% endfor %}
    {% if 'bought_at' in columns %}
    min(bought_at) as bought_at,
    {% endif %}
    {% if 'quantity' in columns %}
    sign(quantity) as quantity,
    {% endif %}
    {{ 1 if is_clean else 'case when items.id is not null then 1 end' }} as item,
    count(*) as line_count
from {{ lines }} as lines
{% if not is_clean %}
left join {{ items }} as items on items.spelling = lines.item
{% endif %}
group by
    {{ keys | join(', ') }}
    {% if 'bought_at' in columns and not ('basket' in columns and is_clean) %}
    , {{ 'bought_at is null' if 'basket' in columns else 'cast(bought_at as date)' }}
    {% endif %}
    {{ ', sign(quantity)' if 'quantity' in columns }}
    {{ ', items.id is not null' if not is_clean }}

-- name: measure_summary
-- An upper bound on the size of a basket.
select coalesce(max(line_count), 0) from {{ summary }} as summary

-- name: count_sold_items
-- The distinct items with a line whose quantity is positive.
select count(distinct items.id)
from {{ counts }} as counts
join {{ items }} as items on items.spelling = counts.spelling
where line_count > nonpositive_count

-- name: select_no_customers
-- The customers of a dataset that was read without their keys.
select 0 as customer_id, {{ text('null') }} as customer where false
