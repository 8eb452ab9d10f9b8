-- Read a list of --offerable or --suppress, and check how much of it matches. Run by scoring/lists.py.
{% from 'datasets/_macros.sql' import as_key %}

-- name: select_list_rows
-- A user's list with normalized keys. One row per distinct row that has a key; a column that it lacks is null.
select distinct *
from (
    select
    {% for role in ('customer', 'item', 'max_offers', 'value') %}
        {{ as_key(columns[role].name | name, columns[role].kind) if role in columns else text('null') }} as {{ role }}{{ ',' if not loop.last }}
    {% endfor %}
    from {{ source }} as source
) as list_rows
where customer is not null or item is not null

-- name: sample_other_columns
-- Some values of each column that the list's header does not identify. One row per column and value.
{% for column in columns %}
(
    select distinct {{ text(column.name) }} as column_name, {{ as_key(column.name | name, column.kind) }} as key
    from (select {{ column.name | name }} from {{ source }} as source limit 200) as source
)
{{ 'union all' if not loop.last }}
{% endfor %}

-- name: find_invalid_cell
-- A key that a spreadsheet rounded to scientific notation, or a max_offers that is no count.
select 'key' as role, key as cell
from (select customer as key from {{ rows }} as list_rows union all select item from {{ rows }} as list_rows) as keys
where key like '_._%E+__' or key like '_,_%E+__'
union all
select 'max_offers', {{ text('max_offers') }}
from {{ rows }} as list_rows
where {{ to_double('max_offers') }} < 0 or {{ to_double('max_offers') }} <> floor({{ to_double('max_offers') }})
limit 1

-- name: match_list_rows
-- One row per listed row, with whether its keys are known.
select
    listed_customer as customer,
    listed_item as item,
    bool_or(is_item_known and {{ '(listed_customer is null or known.customer_digest is not null)' if digests else 'true' }}) as is_matched
from {{ resolved }} as resolved
{% if digests %}
left join {{ digests }} as known on known.customer_digest = resolved.customer_digest
{% endif %}
where is_item_known is not null
group by listed_customer, listed_item

-- name: count_list_matches
select count(*) as row_count, count(case when is_matched then 1 end) as match_count from {{ matches }} as matches

-- name: sample_unmatched_rows
select concat_ws(' and ', customer, item) as key from {{ matches }} as matches where not is_matched order by 1 limit 3

-- name: sample_keys
select {{ column }} as key from {{ keys }} as keys order by 1 limit 3

-- name: find_key_column
-- A column that the list's header does not identify, although most of its values are keys of the role that it lacks.
select column_name
from {{ cells }} as cells
left join (select distinct {{ canonicalize_key(column) }} as key from {{ keys }} as keys) as known
    on known.key = {{ canonicalize_key('cells.key') }}
group by column_name
having count(known.key) > 0 and 2 * count(known.key) >= count(cells.key)
order by column_name
limit 1
