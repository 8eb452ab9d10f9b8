-- Scan files with DuckDB: CSV, baskets, ARFF, JSON and Parquet. Run by the reader of each format in files/.

-- name: read_csv
-- One row per record below the header, every column as text. Concatenated files repeat the header, which is skipped.
select *
from read_csv(
    {{ path }}, compression = {{ compression }}, hive_partitioning = false, max_line_size = {{ max_line_bytes }},
    auto_detect = false, header = false, skip = {{ skip }}, delim = {{ separator }},
    quote = '{{ '"' if quote.raw != 'none' }}', escape = '{{ {'double': '"', 'backslash': '\\', 'none': ''}[quote.raw] }}',
    store_rejects = true, rejects_table = {{ rejects }}, rejects_scan = {{ rejects }} || '_scans',
    columns = { {% for name in names %}{{ name }}: 'text', {% endfor %} }
)
{% for name in repeated_names %}
{{ 'where' if loop.first else 'or' }} {{ name | name }} is distinct from {{ name }}
{% endfor %}

-- name: find_rejected_line
-- The first line that a scan could not parse, other than a blank one. At most one row.
select error_type, line_byte_position - 1 as byte_offset, trim(csv_line, chr(13) || chr(10)) as line
from temp.{{ rejects | name }}
where regexp_matches(csv_line, '\S')
order by line_byte_position, error_type <> 'LINE SIZE OVER MAXIMUM', error_type <> 'UNQUOTED VALUE'
limit 1

-- name: find_joined_lines
-- The first row with a multi-line field whose first and last lines would each be a whole row without its quotes.
select row_index
from (
    select
        row_number() over () - 1 as row_index,
        case
            {% for name in names %}
            when contains({{ name | name }}, chr(10))
                and len(string_split(split_part({{ name | name }}, chr(10), 1), {{ separator }})) = {{ loop.revindex }}
                and len(string_split(split_part({{ name | name }}, chr(10), -1), {{ separator }})) = {{ loop.index }}
            then true
            {% endfor %}
        end as is_joined
    from {{ source }} as source
)
where is_joined
limit 1

-- name: read_lines
-- One row per line that does not match `ignored_line`.
select line
from read_csv(
    {{ path }}, compression = {{ compression }}, hive_partitioning = false, max_line_size = {{ max_line_bytes }},
    auto_detect = false, header = false, skip = {{ skip }}, delim = '', quote = '', escape = '',
    columns = { 'line': 'text' }
)
{% if ignored_line %}
where not regexp_matches(line, {{ ignored_line }})
{% endif %}

-- name: survey_lines
-- Whether a line matches `noise`, and whether one has an odd number of quotes, as in a multi-line field. One row.
select
    -- Substring searches are much faster than the pattern, which few lines match.
    bool_or(case
        when starts_with(line, chr(65279)) or ends_with(line, chr(26)) or contains(line, '  "') then regexp_matches(line, {{ noise }})
    end) as has_noise,
    bool_or(case when contains(line, '"') then len(string_split(line, '"')) % 2 = 0 end) as has_unbalanced_quotes
from {{ lines }} as file

-- name: read_baskets
-- Split each line into its items. One row per line that is not blank or a comment.
-- Only a line with quotes needs a regular expression. Its items are null if a quote is not closed.
{% set quoted = '"(?:[^"\\\\]|\\\\.)*"' if quote.raw == 'backslash' else '"(?:[^"]|"")*"' %}
with lines as (
    select
        {% if has_values %}
        split_part(line, ':', 1) as line,
        try_cast(string_split_regex(trim(split_part(line, ':', 3)), ' +') as double[]) as item_values
        {% else %}
        {{ "replace(line, chr(9), ' ')" if separator.raw == ' ' else 'line' }} as line
        {% endif %}
    from {{ lines }} as file
),

split as (
    select
        *,
        case
            {% if has_arrays %}
            when starts_with(ltrim(line), '[') then coalesce(cast(try_cast(line as json) as text[]), try_cast(line as text[]))
            {% endif %}
            when {{ quote }} = 'none' or not contains(line, '"') then string_split(line, {{ separator }})
            else list_transform(
                regexp_extract_all(
                    line || {{ separator }}, ' *({{ quoted }} *|[^' || {{ separator_pattern }} || ']*)' || {{ separator_pattern }}, 1
                ),
                lambda cell: case
                    when regexp_full_match(cell, '{{ quoted }} *')
                        then replace(rtrim(cell)[2:-2], '{{ '\\' if quote.raw == 'backslash' else '"' }}"', '"')
                    when not starts_with(cell, '"') then cell
                end
            )
        end as cells
    from lines
)

select
    case when list_count(cells) = len(cells) then
        {% if separator.raw == ' ' %}
        -- SPMF ends an itemset with -1, and a line with -2.
        list_filter(cells, lambda cell: cell not in ('', '-1', '-2'))
        {% elif has_quantities %}
        -- Orange writes a quantity as item=2.
        [regexp_replace(cell, '= *[\d.]+ *$', '') for cell in cells if not regexp_matches(cell, '= *0[.0]* *$')]
        {% else %}
        cells
        {% endif %}
    end as items
    {{ ', item_values' if has_values }}
from split

-- name: read_item_labels
-- One row per item that a line of SPMF such as @ITEM=1=tea names.
select split_part(line, '=', 2) as item, min(regexp_replace(line, '^@ITEM=[^=]*=', '')) as label
from {{ lines }}
where starts_with(line, '@ITEM=')
group by item

-- name: read_arff
-- One row per instance, every attribute as text. A sparse instance is {index value, …}, and ? is a missing value.
with lines as (
    select trim(line) as line, starts_with(ltrim(line), '{') as is_sparse
    from {{ lines }} as file
),

tokens as (
    select
        *,
        -- Without a trailing comment, the braces and an instance's weight.
        regexp_extract(line, '^[{]?((?:' || {{ quoted }} || '|[^%{}])*)', 1) as body,
        '\s*' || if(is_sparse, '(\d+)\s+', '()') || '(' || {{ quoted }} || '|[^,]+?)\s*,' as pattern,
        cast(if(is_sparse, regexp_extract_all(body || ',', pattern, 1), []) as integer[]) as indexes,
        list_transform(
            regexp_extract_all(body || ',', pattern, 2),
            lambda cell: if(cell[1] in ('''', '"'), regexp_replace(cell[2:-2], '\\(.)', '\1', 'g'), nullif(cell, '?'))
        ) as cells
    from lines
)

select
    {% for attribute in attributes %}
    case
        when not is_sparse then cells[{{ loop.index }}]
        when list_contains(indexes, {{ loop.index0 }}) then cells[list_position(indexes, {{ loop.index0 }})]
        else {{ attribute.default }}
    end as {{ attribute.name | name }},
    {% endfor %}
from (select is_sparse, indexes, cells, line from tokens) as instances
where is_sparse or len(cells) = {{ attributes | length }}
    or error('a row has ' || len(cells) || ' values for {{ attributes | length }} attributes: ' || left(line, 60))

-- name: read_json_objects
-- One row per object, as JSON.
select * from read_json_objects({{ path }}, compression = {{ compression }}, hive_partitioning = false, format = 'auto')

-- name: list_json_keys
-- One row per key that any object has, in the order in which objects list them.
select key
from (select distinct json_keys(json) as keys from {{ source }} as source) as shapes,
    unnest(keys) with ordinality as listed (key, position)
group by key
order by max(position), key

-- name: read_json
-- One row per object, with a text column per key.
select *
from read_json(
    {{ path }}, compression = {{ compression }}, hive_partitioning = false, format = 'auto', records = true,
    columns = { {% for name in names %}{{ name }}: 'text', {% endfor %} }
)

-- name: read_parquet
-- One row per row of the file.
select * from read_parquet({{ path }}, hive_partitioning = false)

-- name: has_long_decimals
-- Whether a Parquet file has a decimal column that exceeds DuckDB's precision.
select count(*) > 0 from parquet_schema({{ path }}) where precision > 38

-- name: copy_rows
-- One row per row that has a value in one of `columns`, in the source's order.
select * from {{ source }} as source
{% if columns %}
where case {% for column in columns %}when {{ column | name }} is not null then true {% endfor %}end
{% endif %}
