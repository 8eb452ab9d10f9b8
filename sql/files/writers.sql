-- Write CSV and Parquet with DuckDB. Run by files/writers.py.
{% from 'files/_macros.sql' import is_formula %}

-- name: write_rows
-- Columns are selected by position, since a query may give two the same name.
copy (
    select
    {% for column in columns %}
        {% set cell = '#%d' | format(loop.index) %}
        {% if column.kind.raw == 'text' and guard %}
        -- A leading apostrophe keeps a spreadsheet from evaluating the text.
        case
            when {{ is_formula("ltrim(%s, '''')" | format(text(cell)) if guard.raw == 'reversible' else text(cell)) }}
            then '''' || {{ cell }} else {{ text(cell) }}
        end as {{ column.name | name }},
        {% elif column.kind.raw in ('float', 'decimal') and dialect and dialect.has_decimal_comma %}
        replace({{ text(cell) }}, '.', ',') as {{ column.name | name }},
        {% else %}
        {{ cell }} as {{ column.name | name }},
        {% endif %}
    {% endfor %}
    from {{ rows }}
) to {{ path }} ({{ 'format csv, delimiter ' ~ dialect.separator if dialect else 'format parquet' }}, use_tmp_file false)
