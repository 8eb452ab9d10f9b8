-- Read a source's columns under the names of their roles, and refuse invalid values. Run by datasets/sources.py.
{% from 'datasets/_macros.sql' import cast_to_role, find_invalid_column %}

-- name: pick_columns
-- Name the source's columns by their roles. One row per line of the source that meets `where`.
select
    {% for column in columns %}
    {{ cast_to_role(column) }} as {{ column.alias | name }}{{ ',' if not loop.last }}
    {% endfor %}
from {{ source }} as source
{% if where %}
where (
{{ where }}
)
{% endif %}

-- name: select_numbered
-- A DuckDB table with its rowid as a column.
select rowid, * from {{ rows }}

-- name: find_invalid_line
-- The first line with a value that its role cannot take, with that column and value.
select
    row_index,
    invalid_column,
    case invalid_column
        {% for column in columns %}
        when '{{ column }}' then left({{ text(column) }}, {{ limits.key_length + 1 }})
        {% endfor %}
    end as cell
from (
    select *, {{ 'rowid' if has_rowid else 'null' }} as row_index, {{ find_invalid_column(columns, limits) }} as invalid_column
    from {{ rows }} as source
) as lines
where invalid_column is not null
order by {{ 'row_index' if has_rowid else 'invalid_column, cell' }}
limit 1

-- name: select_columns
-- The columns that later steps read.
select {{ columns | join(', ') }} from {{ rows }} as source
