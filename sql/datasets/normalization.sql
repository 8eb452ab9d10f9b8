-- Turn a source's lines into purchases and returns with integer ids. Run by datasets/normalization.py, for files and
-- for sources that are read in place. `columns` names the columns that the source has, and a step reads no others.
{% from 'datasets/_macros.sql' import implied_basket_id %}

{# Why a line is not a purchase: each condition with its cause, in order of precedence. #}
{% set causes = [
    ('item_id is null', 'no item', true),
    ('is_forgotten', 'a forgotten customer', has_forgotten),
    ('customer_id is null', 'no customer', 'basket' not in columns),
    ('basket_id is null' ~ (' and coalesce(quantity, 0) >= 0' if 'quantity' in columns else ''), 'no basket', 'basket' in columns),
    ('bought_at is null', 'no time', 'bought_at' in columns),
    ('quantity is null', 'no quantity', 'quantity' in columns),
] | selectattr(2) | list if has_forgotten is defined else [] %}

{# A binary search for the file that holds a row, given each file's first rowid. #}
{% macro find_file(starts, offset=0) %}
{% set half = starts | length // 2 %}
{% if not half %}{{ offset }}{% else %}
case when lines.rowid < {{ starts[half] }} then {{ find_file(starts[:half], offset) }} else {{ find_file(starts[half:], offset + half) }} end
{%- endif %}
{% endmacro %}

-- name: number_lines
-- Replace each line's keys with ids. A key column without a mapping is its own id. One row per line.
{% macro id(role) %}{{ '%ss.id' | format(role) if role in mappings else 'lines.%s' | format(role) }}{% endmacro %}
{% set customer = 'customer' if 'customer' in columns else 'basket' %}
select
    {{ id(customer) }} as customer_id,
    {% if has_forgotten %}
    {{ customer }}s.key is not null and {{ customer }}s.id is null as is_forgotten,
    {% endif %}
    {% if 'basket' in columns %}
    {{ id('basket') }} as basket_id,
    {% endif %}
    {% for column in columns if column not in ('item', 'basket', 'customer', 'label', 'rowid') %}
    lines.{{ column }},
    {% endfor %}
    {% if 'label' in columns %}
    -- A successor does not inherit the label of the item that it replaces.
    case when not items.is_replaced then lines.label end as label,
    {% endif %}
    {% if 'weight' in columns %}
    {{ 'lines.rowid' if 'rowid' in columns else 0 }} as row_index,
    {% endif %}
    {% if file_starts %}
    {{ find_file(file_starts) }} as file_index,
    {% endif %}
    {{ id('item') }} as item_id
from {{ lines }} as lines
{% for role, mapping in mappings.items() %}
left join {{ mapping }} as {{ role }}s on {{ role }}s.spelling = lines.{{ role }}
{% endfor %}

-- name: find_basket_defaults
-- What a line without a customer or a time inherits from the other lines of its basket: the only customer, and the
-- earliest time. One row per basket that has something to pass on.
{% set has_times = 'bought_at' in columns %}
with lines as (
    select basket_id, customer_id, {{ 'is_forgotten' if has_forgotten else 'false as is_forgotten' }}{{ ', bought_at' if has_times }}
    from {{ numbered_lines }} as lines
    {% if stored_lines %}
    union all
    select basket_id, customer_id, false{{ ', bought_at' if has_times }}
    from {{ stored_lines }} as stored_lines
    where basket_id in (select basket_id from {{ numbered_lines }} as lines)
    {% endif %}
)

select
    basket_id,
    case when min(customer_id) = max(customer_id) and not bool_or(is_forgotten) then min(customer_id) end as customer_id,
    bool_or(is_forgotten) as is_forgotten{{ ', min(bought_at) as bought_at' if has_times }}
from lines
where basket_id is not null
{% if not stored_lines %}
    and basket_id in (select basket_id from {{ numbered_lines }} as lines where customer_id is null{{ ' or bought_at is null' if has_times }})
{% endif %}
group by basket_id
having count(customer_id) < count(*) and (count(customer_id) > 0 or bool_or(is_forgotten))
    {{ 'or count(bought_at) between 1 and count(*) - 1' if has_times }}

-- name: complete_lines
-- Fill in each line's customer and time from `defaults`, and its basket where the source has none. One row per line.
select
    {% for column in numbered_columns if column != 'basket_id' %}
    {% if defaults and column in ('customer_id', 'bought_at') %}
    coalesce(lines.{{ column }}, defaults.{{ column }}) as {{ column }},
    {% elif defaults and column == 'is_forgotten' %}
    lines.is_forgotten or lines.customer_id is null and coalesce(defaults.is_forgotten, false) as is_forgotten,
    {% else %}
    lines.{{ column }},
    {% endif %}
    {% endfor %}
    {% if 'basket' in columns %}
    cast(lines.basket_id as bigint) as basket_id
    {% else %}
    {{ implied_basket_id('lines.customer_id', 'lines.bought_at' if 'bought_at' in columns else none) }} as basket_id
    {% endif %}
from {{ numbered_lines }} as lines
{% if defaults %}
left join {{ defaults }} as defaults on defaults.basket_id = lines.basket_id
{% endif %}

-- name: count_causes
-- One row per cause, where null stands for the purchases.
select cause, cast({{ 'sum(line_count)' if 'line_count' in columns else 'count(*)' }} as bigint) as line_count
from (
    select *, case
        {% for condition, cause, _ in causes %}
        when {{ condition }} then '{{ cause }}'
        {% endfor %}
        {% if 'quantity' in columns %}
        when quantity = 0 then 'a quantity of zero'
        when quantity < 0 and customer_id is null then 'a return without a customer'
        when quantity < 0 then 'a return'
        {% endif %}
    end as cause
    from {{ lines }} as lines
) as lines
group by cause
order by 2 desc, cause

-- name: select_lines
-- The purchases, or with `is_return` the returns. `with_cancellations` adds the lines with a quantity of zero.
select *
from {{ lines }} as lines
where true
{% for condition, _, _ in causes %}
    and not ({{ condition }})
{% endfor %}
{% if 'quantity' in columns %}
    and quantity {{ '<' if is_return else '>' }}{{ '=' if with_cancellations }} 0
{% endif %}
{% if is_return %}
    and customer_id is not null
{% endif %}

-- name: find_weight_conflict
-- The first line whose weight differs from that of an earlier line of its basket.
with lines as (
    select basket_id, customer_id, cast(weight as bigint) as weight, row_index from {{ purchases }} as purchases
    {% if stored_lines %}
    union all
    select basket_id, customer_id, weight, -1 from {{ stored_lines }} as stored_lines
    {% endif %}
),

conflicts as (
    select *, first_value(weight) over (partition by basket_id order by row_index, weight) as first_weight
    from lines
    where basket_id in (select basket_id from lines group by basket_id having min(weight) < max(weight))
)

select * from conflicts where weight <> first_weight and row_index >= 0 order by row_index, basket_id limit 1

-- name: get_last_customer_id
select coalesce(max(customer_id), 0) from {{ lines }} as lines

-- name: merge_lines
-- One row per basket, customer, item and time. Within a file, such lines add up. A later file replaces them, so that
-- files may overlap. A row whose lines all have a quantity of zero is a cancellation.
{% set key = 'customer_id, basket_id, item_id' ~ (', bought_at' if 'bought_at' in columns else '') %}
{% set value = 'case when quantity <> 0 then value end' if 'quantity' in columns else 'value' %}
select {{ key }}{% for column in ('weight', 'value', 'quantity') if column in columns %}, {{ column }}{% endfor %}

from (
    select
        {% if 'weight' in columns %}
        cast(max(weight) as bigint) as weight,
        {% endif %}
        {% if 'value' in columns %}
        cast({{ 'abs' if is_return }}(sum(cast({{ value }} as decimal(18, 4)))) as decimal(18, 4)) as value,
        {% endif %}
        {% if 'quantity' in columns %}
        -- The bounds keep a scanned barcode within the type, and a tiny quantity above zero.
        cast(sum(cast(case when quantity = 0 then 0 else least(greatest(abs(quantity), 0.0001), 1e9) end as decimal(18, 4))) as decimal(18, 4)) as quantity,
        {% endif %}
        {% if has_files %}
        rank() over (partition by {{ key }} order by file_index desc) as recency,
        {% endif %}
        {{ key }}
    from {{ lines }} as lines
    {% if partition %}
    where customer_id between {{ partition.first }} and {{ partition.last }}{{ ' or customer_id is null' if not partition.first }}
    {% endif %}
    group by {{ key }}{{ ', file_index' if has_files }}
) as merged
where {{ 'recency = 1' if has_files else 'true' }}{{ ' and quantity > 0' if 'quantity' in columns and not with_cancellations }}
{% if is_sorted %}
order by customer_id, basket_id
{% endif %}

-- name: merge_item_arrays
-- The same for lines that have nothing to add up. One row per basket, customer and time, with its distinct items.
{% set key = 'basket_id, customer_id' ~ (', bought_at' if 'bought_at' in columns else '') %}
select {{ key }}, array_agg(distinct item_id) as item_ids from {{ lines }} as lines group by {{ key }}

-- name: unnest_item_arrays
select *, unnest(item_ids) as item_id from {{ item_arrays }} as item_arrays

-- name: pad_lines
-- Lines with every column of dataset_lines. Those that the source lacks are constants, so that they are never copied.
select
    customer_id,
    {{ 'basket_id' if has_basket_ids | default(true) else 'cast(customer_id as bigint) as basket_id' }},
    item_id,
    {{ 'weight' if 'weight' in columns else 'cast(1 as bigint) as weight' }},
    {{ 'bought_at' if 'bought_at' in columns else 'cast(null as timestamp) as bought_at' }},
    {{ 'value' if 'value' in columns else 'cast(null as decimal(18, 4)) as value' }},
    {{ 'quantity' if 'quantity' in columns else 'cast(null as decimal(18, 4)) as quantity' }}
from {{ lines }} as lines

-- name: name_returns
-- Rows of dataset_returns. They hold keys, because their customer need not have a purchase.
select customers.key as customer, items.key as item, {{ 'baskets.key' if baskets else text('null') }} as basket,
    bought_at as returned_at, quantity, value
from {{ returns }} as returns
join (select distinct id, key from {{ customers }} as customers) as customers on customers.id = returns.customer_id
join (select distinct id, key from {{ items }} as items) as items on items.id = returns.item_id
{% if baskets %}
left join (select distinct id, key from {{ baskets }} as baskets) as baskets on baskets.id = returns.basket_id
{% endif %}

-- name: count_labels
-- One row per item and label that is not blank.
select item_id, label, cast(sum(line_count) as bigint) as n_lines
from (
    select item_id, {{ normalize_key('label') }} as label, count(*) as line_count
    from {{ purchases }} as purchases
    group by item_id, purchases.label
) as spellings
where label is not null
group by item_id, label

-- name: list_weights
-- One row of dataset_weights per basket that represents more than itself.
select distinct basket_id, weight from {{ lines }} as lines where weight > 1

-- name: collapse_lines
-- Of identical baskets, the first gets all the weight and the others none. One row per line.
-- Baskets are identical in their items, times, values and anonymity, so every selection of baskets counts as before.
{% set whole_line = "%s || ' ' || coalesce(%s, '') || ' ' || coalesce(%s, '')" | format(text('signed_item'), text('bought_at'), text('value')) %}
with contents as (
    select basket_id, max(weight) as weight, {{ sorted_array('signed_item' if only_items else whole_line) }} as content
    from (
        select *, case when customer_id is null then -item_id else item_id end as signed_item from {{ lines }} as lines
    ) as lines
    group by basket_id
),

representatives as (
    select min(basket_id) as basket_id, cast(sum(weight) as bigint) as weight
    from contents
    group by content
)

select customer_id, lines.basket_id, item_id, coalesce(representatives.weight, 0) as weight, bought_at, value, quantity
from {{ lines }} as lines
left join representatives on representatives.basket_id = lines.basket_id
order by customer_id, lines.basket_id

-- name: restore_weights
-- The inverse of collapse_lines. One row per line, with the weight that it was loaded with.
select customer_id, lines.basket_id, item_id, coalesce(weights.weight, 1) as weight, bought_at, value, quantity
from {{ lines }} as lines
left join {{ weights }} as weights on weights.basket_id = lines.basket_id

-- name: measure_lines
-- The size of a dataset, and its irregular baskets. Only a basket with several customers or times can repeat an item.
with baskets as (
    select
        count(*) as line_count,
        count(customer_id) as owned_count,
        min(customer_id) < max(customer_id) as is_shared,
        min(bought_at) < max(bought_at) as has_several_times
    from {{ lines }} as lines
    group by basket_id
)

select
    cast(coalesce(sum(line_count), 0) as bigint) as n_lines,
    count(*) as n_baskets,
    count(case when owned_count = 0 then 1 end) as anonymous_count,
    count(case when is_shared then 1 end) as shared_count,
    count(case when has_several_times then 1 end) as several_times_count,
    coalesce(max(line_count), 0) as maximum_length
from baskets

-- name: find_largest_basket
-- The basket with the most distinct items.
select basket_id, min(customer_id) as customer_id, count(distinct item_id) as item_count
from {{ lines }} as lines
group by basket_id
order by item_count desc, basket_id
limit 1

-- name: has_repeats
-- Whether some basket or customer has an item on several lines. `last_id` limits the search to the first customers.
select count(*) > 0
from (
    select 1 as found
    from {{ lines }} as lines
    {% if last_id %}
    where customer_id <= {{ last_id }}
    {% endif %}
    group by {{ owner }}, item_id
    having count(*) > 1
    limit 1
) as repeats
