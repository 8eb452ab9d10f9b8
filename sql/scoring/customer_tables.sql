-- Write offers to users' tables: in place, or as a copy of the customer table. Run by scoring/customer_tables.py.

-- name: list_column_comments
-- One row per column of a user's table.
select column_name, comment
from duckdb_columns()
where database_name = current_database() and schema_name = {{ table.schema }} and table_name = {{ table.name }}

-- name: list_column_comments (postgres)
-- The system catalogs differ.
select attname as column_name, col_description(attrelid, attnum) as comment
from pg_attribute
where attrelid = cast(format('%I.%I', {{ table.schema }}, {{ table.name }}) as regclass) and attnum > 0 and not attisdropped

-- name: find_item_columns
-- Those of `names` that --per-item would give to an item of the model.
select {{ prefix }} || '_' || item as name
from {{ schema }}.stored_items
where version_id = {{ version_id }} and {{ prefix }} || '_' || item in ({{ names | join(', ') }})

-- name: select_no_rows
select * from {{ rows }} as new_rows limit 0

-- name: list_column_types
-- One row per column, in order, with its type as SQL.
select column_name, column_type from (describe {{ table }})

-- name: list_column_types (postgres)
-- PostgreSQL has no DESCRIBE.
select attname as column_name, format_type(atttypid, atttypmod) as column_type
from pg_attribute
where attrelid = cast({{ name }} as regclass) and attnum > 0 and not attisdropped
order by attnum

-- name: set_lock_timeout (postgres)
set local lock_timeout = {{ milliseconds }}

-- name: create_table
create table {{ table.sql }} as select * from {{ rows }} as new_rows

-- name: set_replica_identity (postgres)
-- Under a publication, DELETE fails on a table that has neither a primary key nor a replica identity.
alter table {{ table.sql }} replica identity full

-- name: list_wider_readers (postgres)
-- The roles that have a privilege on `table` but cannot read `columns` in every row of `source`. One row per role.
-- Without `source`, the customers come from a file, which no role is known to be able to read.
with grantees as (
    select distinct grantee, case when grantee = 0 then 'public' else pg_get_userbyid(grantee) end as role_name
    from pg_class, aclexplode(relacl)
    where oid = cast({{ table }} as regclass) and grantee <> relowner
    {% if only_defaults %}
        and grantee in (
            select defaults.grantee
            from pg_default_acl, aclexplode(defaclacl) as defaults
            where defaclobjtype = 'r' and defaclrole = relowner and defaclnamespace in (0, relnamespace)
        )
    {% else %}
        and privilege_type = 'SELECT'
    {% endif %}
)

select quote_ident(role_name) as quoted_role
from grantees
{% if source %}
where not exists (
    select
    from pg_class as source
    where source.oid = cast({{ source }} as regclass) and not source.relrowsecurity
        and has_schema_privilege(role_name, source.relnamespace, 'usage')
        {% for column in columns %}
        and has_column_privilege(role_name, source.oid, {{ column }}, 'select')
        {% endfor %}
        -- Such a view applies its tables' privileges and policies to the role that reads it.
        and not coalesce(cast(source.reloptions as text), '') ~ 'security_invoker=(t|on|y|1)'
)
{% endif %}
order by role_name

-- name: revoke_privileges (postgres)
revoke all on {{ table.sql }} from {{ roles | join(', ') }}

-- name: alter_columns
-- The values of a retyped column need no conversion, since the table is refilled.
{% for name in dropped %}
alter table {{ table.sql }} drop column {{ name | name }};
{% endfor %}
{% for name, type in retyped %}
alter table {{ table.sql }} alter column {{ name | name }} type {{ type }} using cast(null as {{ type }});
{% endfor %}
{% for name, type in added %}
alter table {{ table.sql }} add column {{ name | name }} {{ type }};
{% endfor %}

-- name: comment_columns
{% for name, comment in comments %}
comment on column {{ table.sql }}.{{ name | name }} is {{ comment }};
{% endfor %}

-- name: update_offers
-- Set the columns `names` and empty `stale_names`, in the rows where that changes a value.
update {{ table.sql }} as target
set
{% for name in stale_names %}
    {{ name | name }} = null,
{% endfor %}
{% for name in names %}
    {{ name | name }} = changes.{{ name | name }}{{ ',' if not loop.last }}
{% endfor %}
from {{ changes }} as changes
where changes.raw_key = target.{{ key | name }} and (
{% for name in stale_names %}
    target.{{ name | name }} is not null or
{% endfor %}
{% for name in names %}
    target.{{ name | name }} is distinct from changes.{{ name | name }}{{ ' or' if not loop.last }}
{% endfor %}
)

-- name: clear_keyless_rows
-- A row whose key has been set to null joins nothing in update_offers.
{% set own_names = (names + stale_names) | map('name') | list %}
update {{ table.sql }}
set {{ own_names | join(' = null, ') }} = null
where {{ key | name }} is null and ({{ own_names | join(' is not null or ') }} is not null)

-- name: delete_rows
-- TRUNCATE would block readers until the commit.
delete from {{ table.sql }}
