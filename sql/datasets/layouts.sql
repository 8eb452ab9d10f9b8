-- Turn the three layouts of a file into lines: order lines, baskets and one-hot tables. Run by datasets/layouts.py.
{% from 'datasets/_macros.sql' import cast_to_role %}
{% from 'files/_macros.sql' import is_missing %}

{# Whether a one-hot cell means that the item was bought; null if it means neither yes nor no. #}
{% macro is_bought(cell) %}
case
    when {{ cell }} in ('1', 'true') or lower(trim({{ cell }})) in ('true', 't', 'yes', 'y', 'x') then true
    when lower(trim({{ cell }})) in ('false', 'f', 'no', 'n', '?', '') or {{ is_missing('trim(%s)' | format(cell)) }} then false
    else try_cast(replace({{ cell }}, ',', '.') as double) > 0
end
{%- endmacro %}

{# Whether an item cell is a printed list: ['a', 'b'], or Python's set or tuple of strings. #}
{% macro is_bracketed(cell) %}regexp_full_match({{ cell }}, '(?s)\s*(\[.*\]|[({]["''].*[)}])\s*'){% endmacro %}

{# A quantity before an item, as in "2x milk". #}
{% macro quantity_prefix() %}'^\s*\d+ ?[x×] '{% endmacro %}

-- name: pick_order_lines
-- Name the source's columns by their roles. One row per row of the source.
select
    {% for column in columns %}
    {% if column.alias.raw.lstrip('#') in ('quantity', 'value', 'weight') and column.kind.raw in ('float', 'decimal') and column.to.raw == 'text' %}
    -- Another file has this column as text. Under either decimal mark, 1234e-3 is parsed as the same number.
    {% set number = cast_to_role(column) %}
    if(
        regexp_full_match({{ number }}, '-?\d+[.]\d+'),
        replace({{ number }}, '.', '') || 'e-' || length(split_part({{ number }}, '.', 2)),
        {{ number }}
    ) as {{ column.alias | name }},
    {% else %}
    {{ cast_to_role(column) }} as {{ column.alias | name }},
    {% endif %}
    {% endfor %}
from {{ source }} as source

-- name: survey_item_cells
-- Whether the item cells of the first rows contain several items each. One row.
-- A separator joins items if most cells that have it consist of names that also occur alone, or if most cells have
-- it a varying number of times and no basket has two rows. Names that merely contain a comma meet neither condition.
with sample as (
    select item, {{ keys | map('name') | join(', ') }} from {{ rows }} as source where item is not null limit {{ sample_size }}
),

cells as (
    select distinct trim(item) as cell from sample where trim(item) <> ''
),

tokens as (
    select separator, cell, trim(unnest(string_split(cell, separator))) as token
    from cells, unnest([',', ';', '|']) as separators (separator)
    where contains(cell, separator)
),

candidates as (
    select
        separator,
        cell,
        count(*) as token_count,
        bool_and(token in (from cells)) or bool_and(regexp_matches(token, {{ quantity_prefix() }})) as is_joined
    from tokens
    group by separator, cell
),

joining as (
    select separator, arg_min(cell, (not is_joined, cell)) as cell
    from candidates
    group by separator
    having avg(is_joined::integer) > 0.5
        or (
            count(distinct token_count) > 1 and 2 * count(*) > (select count(*) from cells)
            and (select count(distinct ({{ keys | map('name') | join(', ') }})) = count(*) from sample)
        )
    order by count(*) desc, separator
    limit 1
)

select
    min(cell) filter (where regexp_matches(cell, '^\[?\s*\{\s*["''][^"'']*["'']\s*:')) as object_cell,
    bool_and({{ is_bracketed('cell') }}) as are_bracketed,
    bool_or(regexp_matches(cell, '^.["'']|,')) as has_list_syntax,
    bool_and(regexp_matches(cell, {{ quantity_prefix() }})) as have_quantities,
    (select separator from joining) as separator,
    (select cell from joining) as joined_cell
from cells

-- name: split_item_cells
-- One row per item of a cell. A cell without items keeps one row, so that it is reported.
with cells as (
    select
        {{ 'rowid,' if not has_rowid }} *,
        {% if separator %}
        [{{ "regexp_replace(token, %s, '')" | format(quantity_prefix()) if has_quantities else 'token' }} for token in string_split(item, {{ separator }})]
        {% else %}
        coalesce(
            case when {{ is_bracketed('item') }} then coalesce(
                try_cast(try_cast(item as json) as text[]), try_cast('[' || trim(item)[2:-2] || ']' as text[])
            ) end,
            [item]
        )
        {% endif %}
        as tokens,
        [token for token in tokens if trim(token) <> ''] as items
    from {{ rows }} as source
)

select * exclude (item, tokens, items), unnest(if(len(items) > 0, items, [null])) as item from cells

-- name: pick_baskets
-- Collect a row's lists, or else its cells, as its items. One row per row of the source that is not empty.
{% if lists %}
select {{ 'list_concat' if lists | length > 1 else '' }}(
    {% for column in lists %}
    try_cast({{ column | name }} as text[]){{ ',' if not loop.last }}
    {% endfor %}
) as items {{ ', item_values' if has_values }}
from {{ source }} as source
{% else %}
select list_filter([{% for column in cells %}{{ cast_to_role(column) }}, {% endfor %}], lambda cell: cell is not null) as items
from {{ source }} as source
where len(items) > 0
{% endif %}

-- name: survey_baskets
-- One row per source: its first invalid row, and the fields of its first rows that are not items.
-- Where items are numbers too, a numeric prefix needs 20 rows, since a few could match by chance.
{% for start, end in ranges %}
select
    {{ loop.index0 }} as source_index,
    (
        select min(rowid) from {{ rows }}
        where rowid >= {{ start }} and rowid < {{ end }}
            and (items is null {{ 'or len(items) is distinct from len(item_values)' if has_values }})
    ) as invalid_row,
    case
        when count(number) < count(*) or count(*) < if(bool_or(has_names), 2, 20) then null
        when min(number - rowid) = max(number - rowid) then 'a row number'
        when bool_and(number = filled_count - 1) then 'an item count'
        when bool_and(has_names) and count(*) >= 20 and count(distinct number) = count(*) then 'a basket number'
    end as prefix,
    case when min(len(items)) = max(len(items)) and count(distinct last_item) > 1 then
        mode(last_item) filter (where last_item in ('nan', 'NaN', 'None', 'NA', '<NA>', 'null', 'NULL'))
    end as padding
from (
    select
        rowid,
        items,
        try_cast(regexp_extract(items[1], '^\s*(\d+)\s*$', 1) as bigint) as number,
        try_cast(coalesce(items[2], '0') as double) is null as has_names,
        len(list_filter(items, lambda item: item not in ('', 'nan'))) as filled_count,
        items[-1] as last_item
    from {{ rows }}
    where rowid >= {{ start }} and rowid < {{ [end, start + sample_size] | min }}
)
{{ 'union all' if not loop.last }}
{% endfor %}

-- name: unnest_baskets
-- One row per basket and item. A basket without items keeps one row, so that it is reported.
with baskets as (
    select
        rowid,
        {{ 'item_values,' if has_values }}
        list_filter(items, lambda item, position: item <> ''
            {% for start, end in prefixed_ranges %}
            and not (position = 1 and rowid >= {{ start }} and rowid < {{ end }})
            {% endfor %}
            {% for start, end, padding in padded_ranges %}
            and not (item = {{ padding }} and rowid >= {{ start }} and rowid < {{ end }})
            {% endfor %}
        ) as kept
    from {{ rows }}
),

lines as (
    select
        rowid,
        rowid + {{ first_number }} as basket,
        unnest(if(len(kept) > 0, kept, [null])) as item,
        {{ 'unnest(item_values) as value' if has_values }}
    from baskets
)

{% if labels %}
select lines.*, labels.label
from lines
left join (select item, min(label) as label from (from {{ labels | join(' union all from ') }}) group by item) as labels using (item)
{% else %}
select * from lines
{% endif %}

-- name: pick_onehot
-- Add the cells of `items` that are not plainly false, with their columns' names, to those in `previous`.
-- One row per row of the source.
with batch as (
    select
        {% for column in columns if not previous %}
        {{ cast_to_role(column) }} as {{ column.alias | name }},
        {% endfor %}
        list_filter(
            list_zip([{{ items | join(', ') }}], [{% for item in items %}{{ text(item | name) }}, {% endfor %}]),
            lambda pair: pair[2] not in ('0', '0.0', 'false', 'False')
        ) as cells
    from {{ source }} as source
)

{% if previous %}
select previous.* replace (previous.cells || batch.cells as cells) from {{ previous }} as previous positional join batch
{% else %}
select * from batch
{% endif %}

-- name: unnest_onehot
-- One row per row and item that it has. A row without items keeps one row, so that it is reported.
-- Any other value of a column that the file declares as nominal is the item column=value, as in Weka.
select
    * exclude (cells, bought),
    {% if first_number %}
    rowid + {{ first_number }} as basket,
    {% endif %}
    unnest(if(len(bought) > 0, bought, [null])) as item
from (
    select
        rowid,
        *,
        {% if nominal_names %}
        [if({{ is_bought('pair[2]') }}, pair[1], pair[1] || '=' || pair[2]) for pair in cells if {{ is_bought('pair[2]') }} is not false] as bought
        {% else %}
        [pair[1] for pair in cells if {{ is_bought('pair[2]') }}] as bought
        {% endif %}
    from {{ rows }}
) as baskets

-- name: find_invalid_cell
-- The first cell that is neither yes nor no, or else a column that numbers the rows. At most one row.
with cells as (
    select row_index, pair[1] as item, pair[2] as cell
    from (select rowid as row_index, unnest(cells) as pair from {{ rows }}) as pairs
    {% if nominal_names %}
    where item not in ({{ nominal_names | join(', ') }})
    {% endif %}
)

select row_index, item, cell from cells where {{ is_bought('cell') }} is null
union all
select null, item, null
from cells
where cell not in ('1', 'true')
group by item
having count(distinct cell) >= greatest({{ row_count }} - 2, 2) and count(distinct cell) = count(*)
    and (count(*) >= 8 or item = {{ first_item }} and count(*) >= {{ row_count }} - 1)
order by row_index nulls last, item
limit 1

-- name: find_total_row
-- The last row, if each of its cells is the sum of the cells above, and some exceed 2.
with cells as (
    select row_index, pair[1] as item, try_cast(replace(pair[2], ',', '.') as double) as amount
    from (select rowid as row_index, unnest(cells) as pair from {{ rows }}) as pairs
),

sums as (
    select sum(amount) as total, sum(amount) filter (where row_index = (select max(row_index) from cells)) as last_amount
    from cells
    group by item
    having total > 0
)

select (select max(row_index) from cells) as row_index
from sums
having bool_and(total = 2 * coalesce(last_amount, 0)) and max(last_amount) > 2
