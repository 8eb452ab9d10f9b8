-- Set up or upgrade a workspace's schema, in one transaction. Run by db/schema.py.
-- On PostgreSQL, users' views and grants depend on the OIDs of the public views and functions, so these are never
-- dropped while in use. A step named list_..._statements returns the DDL to execute, in its column `statement`.
{% set namespace_oid = "cast('%s' as regnamespace)" | format(schema) %}
{% macro role_name(oid) %}case when {{ oid }} = 0 then 'public' else cast(cast({{ oid }} as regrole) as text) end{% endmacro %}

-- name: lock_schema
-- Serialize concurrent upgrades. The second one finds nothing to migrate.
select pg_advisory_xact_lock(727002, hashtext('{{ schema }}')) from set_config('lock_timeout', '2min', true)

-- name: list_tables
-- One row per table of the schema.
select table_name from duckdb_tables() where database_name = current_database() and schema_name = '{{ schema }}'

-- name: list_tables (postgres)
-- Unlike information_schema, pg_tables includes the tables that the role cannot read.
select tablename as table_name from pg_tables where schemaname = '{{ schema }}'

-- name: get_storage_format
select version_num from {{ schema }}.alembic_version

-- name: inspect_schema_name
-- Whether the schema exists, and whether its name would need quotes.
select
    exists (from duckdb_schemas() where database_name = current_database() and schema_name = '{{ schema }}') as is_present,
    exists (from duckdb_keywords() where keyword_name = '{{ schema }}' and keyword_category <> 'unreserved') as is_keyword

-- name: inspect_schema_name (postgres)
select
    exists (select from pg_namespace where nspname = '{{ schema }}') as is_present,
    quote_ident('{{ schema }}') <> '{{ schema }}' as is_keyword

-- name: create_schema
create schema {{ schema }}

-- name: list_oids
-- One row per table, view or function of the schema.
select oid from pg_class where relnamespace = {{ namespace_oid }}
union all
select oid from pg_proc where pronamespace = {{ namespace_oid }}

-- name: list_stub_statements
-- Redefine each public view as nulls of the same types, so that a migration can alter the columns that it reads.
select format(
    'create or replace view {{ schema }}.%I%s as select %s',
    relname,
    ' with (' || array_to_string(reloptions, ', ') || ')',
    string_agg(format(
        'cast(null as %s)%s as %I', format_type(atttypid, atttypmod), ' collate ' || cast(nullif(attcollation, 0) as regcollation), attname
    ), ', ' order by attnum)
) as statement
from pg_class
join pg_attribute on attrelid = pg_class.oid
where relnamespace = {{ namespace_oid }} and relkind = 'v' and relname in ({{ names | join(', ') }})
group by relname, reloptions

-- name: list_invoker_grant_statements
-- A function that ran with its caller's privileges served the roles that could read the rules. Only they keep it.
select 1 as position, format('revoke all on function %s from public', cast(oid as regprocedure)) as statement
from pg_proc
where pronamespace = {{ namespace_oid }} and proname in ({{ names | join(', ') }}) and not prosecdef
union all
select 2, format('grant execute on function %s to %s', cast(pg_proc.oid as regprocedure), {{ role_name('grantee') }})
from pg_proc, pg_class, aclexplode(relacl)
where pronamespace = {{ namespace_oid }} and proname in ({{ names | join(', ') }}) and not prosecdef
    and relnamespace = pronamespace and relname = 'stored_rules' and privilege_type = 'SELECT'
order by position

-- name: list_replica_identity_statements
-- A published table without a replica identity rejects UPDATE and DELETE.
select format('alter table {{ schema }}.%I replica identity full', relname) as statement
from pg_class
where relnamespace = {{ namespace_oid }} and relkind = 'r' and relpersistence = 'p' and relreplident = 'd'
    and pg_has_role(relowner, 'usage')
    and not exists (select from pg_index where indrelid = pg_class.oid and indisprimary)

-- name: list_objects
-- One row per view or function with one of the names.
select oid, 'view' as kind, relname as name, '' as arguments
from pg_class
where relnamespace = {{ namespace_oid }} and relkind = 'v' and relname in ({{ names | join(', ') }})
union all
select oid, 'function', proname, '(' || pg_get_function_identity_arguments(oid) || ')'
from pg_proc
where pronamespace = {{ namespace_oid }} and proname in ({{ names | join(', ') }})

-- name: rename_object
-- Free the name of a view or function whose new columns or parameters CREATE OR REPLACE rejects.
alter {{ old.kind }} {{ schema }}.{{ old.name }}{{ old.arguments }} rename to {{ old.name }}_{{ old.oid }}

-- name: secure_function
-- EXECUTE is enough to call a public function.
alter function {{ schema }}.{{ name }} security definer set search_path = pg_catalog, pg_temp

-- name: list_revoke_statements
-- A new table, view or function is private, whatever default privileges grant, since it may show purchases.
select distinct format('revoke all on %s from %s', name, {{ role_name('grantee') }}) as statement
from (
    select oid, format('{{ schema }}.%I', relname) as name, relowner as owner, relacl as acl
    from pg_class
    where relnamespace = {{ namespace_oid }}
    union all
    select oid, 'function ' || cast(oid as regprocedure), proowner, coalesce(proacl, acldefault('f', proowner))
    from pg_proc
    where pronamespace = {{ namespace_oid }}
) as objects, aclexplode(acl)
where grantee <> owner and oid not in ({{ ([0] + existing_oids) | join(', ') }})

-- name: list_view_handover_statements
-- Give a new view the grants and options of the renamed one, and redefine that one as a projection of it.
with new_view as (select * from pg_class where oid = cast('{{ schema }}.{{ old.name }}' as regclass))

select 1 as position, format(
    'grant %s %s on {{ schema }}.{{ old.name }} to %s %s',
    privilege_type, columns, {{ role_name('grantee') }}, case when is_grantable then 'with grant option' end
) as statement
from (
    select relacl as acl, '' as columns from pg_class where oid = {{ old.oid }}
    union all
    select attacl, format('(%I)', attname) from pg_attribute
    where attrelid = {{ old.oid }} and attname in (select attname from pg_attribute, new_view where attrelid = new_view.oid)
) as grants, aclexplode(acl)
union all
select 2, format('alter view {{ schema }}.{{ old.name }} set (%s)', array_to_string(reloptions, ', '))
from pg_class
where oid = {{ old.oid }} and reloptions is not null
union all
select 3, 'create or replace view {{ schema }}.{{ old.name }}_{{ old.oid }} as select ' || string_agg(format(
    'cast(%s as %s)%s as %I',
    coalesce(quote_ident(new.attname), 'null'),
    format_type(old.atttypid, old.atttypmod),
    ' collate ' || cast(nullif(old.attcollation, 0) as regcollation),
    old.attname
), ', ' order by old.attnum) || ' from {{ schema }}.{{ old.name }}'
from pg_attribute as old
left join pg_attribute as new on new.attrelid = (select oid from new_view) and new.attname = old.attname
where old.attrelid = {{ old.oid }}
order by position

-- name: list_function_handover_statements
-- Give a new function the grants of the renamed one, and redefine that one as a call of it.
select format(
    'grant execute on function {{ schema }}.{{ old.name }} to %s %s',
    {{ role_name('grantee') }}, case when is_grantable then 'with grant option' end
) as statement
from pg_proc, aclexplode(proacl)
where oid = {{ old.oid }}
union all
select format(
    'create or replace function {{ schema }}.{{ old.name }}_{{ old.oid }}(%s) returns %s language sql stable as %L',
    pg_get_function_arguments(oid),
    pg_get_function_result(oid),
    format(
        'select %s from {{ schema }}.{{ old.name }}(%s)',
        (select string_agg(quote_ident(name), ', ') from unnest(proargnames[pronargs + 1:]) as name),
        (select string_agg('$' || position, ', ') from generate_series(1, pronargs) as position)
    )
)
from pg_proc
where oid = {{ old.oid }}

-- name: drop_renamed_object
-- A renamed view or function stays for as long as a user's view depends on it.
do $$
begin
    drop {{ old.kind }} {{ schema }}.{{ old.name }}_{{ old.oid }};
exception when dependent_objects_still_exist then
    comment on {{ old.kind }} {{ schema }}.{{ old.name }}_{{ old.oid }} is
        'The earlier form of {{ old.name }}, for the views that depend on it. It returns current data.';
end
$$

-- name: share_versions
-- Every command first reads these two tables, so USAGE on the schema is enough for them.
grant select on {{ schema }}.alembic_version, {{ schema }}.installed_views to public
