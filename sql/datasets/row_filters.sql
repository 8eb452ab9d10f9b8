-- Apply --where to the untyped columns of a file. Run by datasets/row_filters.py.

-- name: parse_condition
-- The syntax tree of a condition, as JSON.
select json_serialize_sql('select (' || chr(10) || {{ where }} || chr(10) || ')')

-- name: bind_condition
-- Fails if the condition refers to a column that is not among these.
select 1
from (select {% for name in names %}null as {{ name | name }}, {% endfor %}) as source
where (
{{ where }}
)

-- name: has_codes
-- Whether some values would change as numbers: those with a leading zero, or with too many digits.
select count(*) > 0 from {{ parsed }} where regexp_matches(cell, '^0\d|\d{16}')

-- name: check_typing
-- Fails if the condition does not fit columns of these types.
select count(*)
from (
    select
        true as "#",
        {% for name, kind in typing %}
        {{ {'number': to_double(1), 'time': "timestamp '2000-01-01'", 'text': "'1'"}[kind.raw] }} as {{ name | name }},
        {% endfor %}
        {% for name in typed_names %}
        (select {{ name | name }} from {{ rows }} limit 1) as {{ name | name }},
        {% endfor %}
) as source
where (
{{ where }}
)
