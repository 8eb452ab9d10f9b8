-- Bookkeeping of the workspace: runs, users' tables and generic helpers. Run by db/ and inventory.py.

-- name: prefer_system_catalog (postgres)
-- A search path without pg_catalog has it implicitly first, so that no user's function replaces a built-in one.
select pg_catalog.set_config('search_path', coalesce(pg_catalog.string_agg(pg_catalog.quote_ident(name), ', '), ''), false)
from pg_catalog.unnest(pg_catalog.current_schemas(false)) as name
where name <> 'pg_catalog'

-- name: prepare_user_session (postgres)
-- A user's own statement finds the views by their bare names, and is subject to row-level security as usual.
select
    set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''), '{{ schema }}'), false),
    set_config('row_security', 'on', false)

-- name: check_write_access (postgres)
-- A schema that does not exist yet counts as writable.
select not cast(current_setting('transaction_read_only') as boolean)
    and not exists (select from pg_namespace where nspname = '{{ schema }}' and not has_schema_privilege(oid, 'create'))

-- name: list_default_grantees (postgres)
-- The roles to which default privileges open a new table of the workspace.
select distinct case when grantee = 0 then 'public' else cast(cast(grantee as regrole) as text) end as grantee
from pg_default_acl, aclexplode(defaclacl)
where defaclobjtype = 'r' and pg_get_userbyid(defaclrole) = current_user and grantee <> defaclrole
    and defaclnamespace in (0, cast('{{ schema }}' as regnamespace))

-- name: list_work_tables (postgres)
select format('%I.%I', schemaname, tablename) as name
from pg_tables
where schemaname = '{{ schema }}' and tablename ~ '^work_{{ run_id }}_'

-- name: list_live_runs
-- A live run has its work database attached. One row per run.
select try_cast(replace(database_name, '{{ schema }}_work_', '') as integer) as run_id
from duckdb_databases()
where regexp_full_match(database_name, '{{ schema }}_work_[0-9]+')

-- name: list_live_runs (postgres)
-- A live run holds an advisory lock on its schema's OID and its id. A standby cannot see the primary's locks.
select cast(objid as bigint) as run_id
from pg_locks
where locktype = 'advisory' and classid = (select oid from pg_namespace where nspname = '{{ schema }}') and objsubid = 2
    and database = (select oid from pg_database where datname = current_database())
union all
select run_id from {{ schema }}.stored_runs where pg_is_in_recovery()

-- name: find_dead_runs
-- Runs whose process ended without cleaning up. One row per run.
select run_id
from (
    select run_id from {{ schema }}.stored_runs where status = 'running'
{% if engine.is_multi_user %}
    -- Work tables on a server outlive a run that could not drop them.
    union
    select cast(split_part(tablename, '_', 2) as integer)
    from pg_tables
    where schemaname = '{{ schema }}' and tablename ~ '^work_[0-9]{1,9}_'
{% endif %}
) as unfinished
where run_id not in (
{% include 'catalog:list_live_runs' %}

)
order by run_id

-- name: delete_old_steps
-- Delete the steps of old runs.
delete from {{ schema }}.stored_run_steps where run_id <= {{ last }}

-- name: delete_old_runs
-- Delete old runs that have ended.
delete from {{ schema }}.stored_runs where run_id <= {{ last }} and status <> 'running';
-- Figures outlive their runs, since a job that runs each minute must not expire those of a monthly one.
delete from {{ schema }}.run_figures where run_id <= {{ last_figure }}

-- name: list_user_tables
-- One row per table or view, and whether its bare name finds it.
select table_schema, table_name, table_type = 'VIEW' as is_view, table_schema = current_schema() as is_visible
from information_schema.tables
where table_catalog = current_database()

-- name: list_user_tables (postgres)
-- information_schema omits materialized views, and ignores the search path.
select
    nspname as table_schema,
    relname as table_name,
    relkind in ('v', 'm') as is_view,
    pg_table_is_visible(pg_class.oid) and nspname <> 'pg_catalog' as is_visible
from pg_class
join pg_namespace on pg_namespace.oid = relnamespace
where relkind in ('r', 'p', 'f', 'v', 'm')

-- name: list_wider_readers (postgres)
-- The roles that can read stored purchases but not the source table. One row per role.
select rolname
from pg_roles
where not has_table_privilege(oid, {{ source }}, 'select') and rolname <> current_user
    and has_schema_privilege(oid, '{{ schema }}', 'usage')
    and (
        has_any_column_privilege(oid, '{{ schema }}.dataset_lines', 'select')
        or has_any_column_privilege(oid, '{{ schema }}.customer_items', 'select')
        or has_any_column_privilege(oid, '{{ schema }}.customer_purchases', 'select')
    )
order by rolname

-- name: list_contents
-- One row per dataset, model and scoring.
select kind, name, version, source, size, unit, updated_at
from (
    select
        1 as kind_order, 'dataset' as kind, name, cast(null as integer) as version, storage_type as source,
        n_lines as size, 'lines' as unit, loaded_at as updated_at
    from {{ schema }}.stored_datasets
    union all
    select 2, 'model', model, version, dataset, n_rules, 'rules', created_at
    from {{ schema }}.stored_versions join {{ schema }}.stored_models using (version_id)
    union all
    select 3, 'scoring', name, version, model, n_offers, 'offers', scored_at
    from {{ schema }}.stored_scorings join {{ schema }}.stored_versions using (version_id)
) as contents
order by kind_order, name

-- name: list_runs
-- One row per run, newest first.
select run_id, command, job, status, started_at, finished_at, seconds, error, options
from {{ schema }}.runs
order by run_id desc

-- name: list_run_steps
select step, statements, "rows", seconds
from {{ schema }}.run_steps
where run_id = {{ run_id }}
order by "position"

-- name: check_connection
-- A job's lock is lost with its connection, so the job stops after any step if this fails.
select 1

-- name: select_all
select * from {{ relation }} as relation

-- name: select_stored_rows
select * from {{ schema }}.{{ table }}
{% for column, value in where.items() %}
{{ 'where' if loop.first else 'and' }} {{ column }} = {{ value }}
{% endfor %}

-- name: limit_rows
{{ query }}
{% if limit is not none %}
limit {{ limit }}
{% endif %}

-- name: split_into_ranges
-- Split keys into consecutive ranges that each cost about one budget.
-- The costs have the columns key and cost. One row per range.
select min(key) as first, max(key) as last
from (
    select key, floor((sum(cost) over (order by key rows unbounded preceding) - cost) / {{ budget }}) as range_index
    from {{ costs }} as costs
) as running
group by range_index
order by first

-- name: union_all
-- The rows of several relations that have the same columns.
{% for relation in relations %}
select * from {{ relation }} as relation {{ 'union all' if not loop.last }}
{% endfor %}

-- name: delete_old_figures
-- Keep the figures of a subject's recent successful runs, and of runs in progress.
delete from {{ schema }}.run_figures
where subject = {{ subject }} and run_id <> {{ run_id }} and run_id not in (
    select distinct run_id
    from {{ schema }}.run_figures
    where subject = {{ subject }} and run_id not in (select run_id from {{ schema }}.stored_runs where status <> 'done')
    order by run_id desc
    limit {{ count }}
)

-- name: find_recent_figures
-- The maximum of each figure over a subject's recent successful runs. One row per unit.
-- A run counts back to the last baseline, or to the last run with other options.
with figures as (
    select *
    from {{ schema }}.run_figures
    where subject = {{ subject }} and run_id not in (select run_id from {{ schema }}.stored_runs where status <> 'done')
),

recent as (
    select unit, figure, row_number() over (partition by unit order by run_id desc) as recency
    from figures
    where run_id >= (select coalesce(max(run_id), 0) from figures where is_baseline)
        and run_id > (select coalesce(max(run_id), 0) from figures where signature <> {{ signature }})
)

select unit, max(figure) as figure from recent where recency <= {{ count }} group by unit
