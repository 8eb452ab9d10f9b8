"""PostgreSQL as shops configure it: default privileges, row-level security, publications, poolers and standbys."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import make_url

import rulescore
from rulescore import RulescoreError
from rulescore.options.database import Settings
from tests.support.helpers import get_column
from tests.support.nightly import fetch_offers, fetch_sorted_rows, find_orphans
from tests.support.postgres_server import PostgresServer, require_program, run_pgbouncer

SHOP = """
    create table lines as
    select n / 3 as basket, n / 3 % 40 as customer, n * n % 7 + n % 2 + n % 5 as item,
        timestamp '2026-01-01' + n / 3 * interval '1 day' as bought_at
    from generate_series(1, 300) as n;
    create table people as select generate_series(0, 49) as id;
"""
COLUMNS = {"basket": "basket", "customer": "customer", "item": "item", "time": "bought_at"}


def run_job(rs, table="lines"):
    rs.load(table=table, name="shop", **COLUMNS)
    rs.mine("shop", model="m", min_count=2, max_len=2)
    rs.score("m", top=2)


def connect_as(url, role, **settings):
    return rulescore.connect(make_url(url).set(username=role).render_as_string(False), **settings)


@pytest.fixture(scope="module")
def server():
    """A server of the module's own, since roles and replication are not confined to a database."""
    require_program("initdb")
    with PostgresServer("-c fsync=off -c wal_level=logical") as server:
        server.execute("create role nightly login; create role analyst login")
        yield server


@pytest.fixture
def shop(server, request):
    """The URL of a database with a shop's tables and an empty schema that the role nightly owns."""
    name = f"shop_{abs(hash(request.node.name))}"
    server.execute(f"create database {name}")
    url = server.url.replace("/postgres?", f"/{name}?")
    execute(url, SHOP + "grant select on lines, people to nightly; create schema rulescore authorization nightly")
    return url


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as admin:
        cursor = admin.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_default_privileges_open_no_stored_or_work_table(shop):
    execute(shop, "alter default privileges for role nightly grant select on tables to analyst")
    execute(shop, "alter default privileges for role nightly in schema rulescore grant select on tables to public")
    execute(shop, "grant usage on schema rulescore to analyst")
    query = """
        select relname, has_table_privilege('analyst', oid, 'select') from pg_class
        where relnamespace = 'rulescore'::regnamespace and relkind in ('r', 'v')
    """
    seen = {}
    url = make_url(shop).set(username="nightly").render_as_string(False)
    run_job(rulescore.Workspace(Settings(db=url), on_progress=lambda *_: seen.update(execute(shop, query))))
    assert any(name.startswith("work_") for name in seen)
    assert {name for name, is_readable in seen.items() if is_readable} == {"alembic_version", "installed_views"}

    analyst, call = connect_as(shop, "analyst"), "select * from recommend('m', array['1'])"
    with pytest.raises(RulescoreError, match="permission denied for function"):
        analyst.sql(call)
    execute(shop, "grant execute on function rulescore.recommend to analyst")
    assert fetch_sorted_rows(analyst, call) == fetch_sorted_rows(rulescore.connect(url), call) != []

    execute(shop, "grant select on rulescore.customer_purchases to analyst")
    with pytest.raises(RulescoreError, match="could read the copy: analyst"):
        rulescore.connect(url).sample("shop", target="1", name="copy")


def test_row_level_security_on_a_source_aborts_the_run(shop):
    rs = connect_as(shop, "nightly")
    run_job(rs)
    expected = fetch_offers(rs)
    execute(shop, "alter table lines enable row level security; create policy half on lines using (customer < 30)")
    for command in (lambda: rs.mine("shop", model="m", min_count=2), lambda: rs.score("m")):
        with pytest.raises(RulescoreError, match=r'Row-level security .*"lines".*BYPASSRLS'):
            command()
    assert fetch_offers(rs) == expected
    assert fetch_sorted_rows(rs, "select max(customer) from lines") == [(29,)]


def test_unusual_server_settings_and_a_publication_change_no_result(shop):
    reference = rulescore.connect(shop, schema="reference")
    execute(
        shop, 'create table "Équipe" as select basket, customer + 1e15::float8 as customer, item, bought_at from lines'
    )
    run_job(reference, "public.Équipe")
    database = make_url(shop).database
    settings = {
        "extra_float_digits": "0",
        "datestyle": "'German, DMY'",
        "timezone": "'Pacific/Auckland'",
        "search_path": "public, pg_catalog",
        "idle_session_timeout": "300",
        "idle_in_transaction_session_timeout": "300",
        "default_transaction_isolation": "serializable",
        "quote_all_identifiers": "on",
    }
    execute(shop, "create publication everything for all tables")
    execute(shop, "create function public.floor(float8) returns float8 language sql as 'select 0'")
    execute(shop, "; ".join(f"alter database {database} set {name} = {value}" for name, value in settings.items()))
    rs = rulescore.connect(shop)
    for _ in range(2):
        run_job(rs, "équipe")
    assert fetch_offers(rs) == fetch_offers(reference) != []
    assert len({customer for customer, *_ in fetch_offers(rs)}) > 10
    for kind, name in [("scoring", "m"), ("model", "m"), ("dataset", "shop")]:
        rs.drop(kind, name)
    assert find_orphans(rs) == []


def test_a_pooler_works_in_session_mode_and_is_refused_in_transaction_mode(server, shop):
    require_program("pgbouncer")
    with run_pgbouncer(server, make_url(shop).database) as urls:
        rs = rulescore.connect(urls["session"])
        run_job(rs)
        assert fetch_offers(rs) == fetch_offers(rulescore.connect(shop)) != []
        for command in (rulescore.connect(urls["transaction"]).list, rulescore.connect(urls["transaction"]).upgrade):
            with pytest.raises(RulescoreError, match="pooler in transaction mode"):
                command()
        assert execute(urls["transaction"], "show work_mem") == execute(shop, "show work_mem")


def test_commands_that_change_no_result_work_on_a_standby(server, shop, tmp_path):
    primary = rulescore.connect(shop)
    run_job(primary)
    (tmp_path / "people.csv").write_text("id\n" + "".join(f"{number}\n" for number in range(50)))

    def collect_results(rs):
        rs.export("m", output=tmp_path / "rules.csv")
        rs.report("m", output=tmp_path / "report.html", scoring="m")
        rs.append("m", to="people", key="id", output=tmp_path / "from_table.csv")
        rs.append("m", to=tmp_path / "people.csv", key="id", output=tmp_path / "from_file.csv")
        files = [
            sorted((tmp_path / name).read_text().splitlines())
            for name in ("rules.csv", "from_table.csv", "from_file.csv")
        ]
        evaluation = rs.evaluate("shop", min_count=2, max_len=2, cutoff="2026-03-01")
        return files, rs.explain("m", fetch_offers(rs)[0][0]).text, list(evaluation)

    expected = collect_results(primary)
    execute(shop, "update rulescore.stored_runs set status = 'running' where command = 'score'")
    with PostgresServer(primary=server) as standby:
        rs = rulescore.connect(shop.replace(str(server.directory), str(standby.directory)))
        assert collect_results(rs) == expected
        assert fetch_sorted_rows(rs, "select status from runs where command = 'score'") == [("running",)]
        with pytest.raises(RulescoreError, match="read-only"):
            rs.score("m")


def test_schemas_isolate_workspaces(database, engine, tmp_path):
    workspaces = [rulescore.connect(database, schema=name, wait=60) for name in ("staging", "production")]
    rulescore.connect(database).sql(
        SHOP.replace("as n;", "as series (n);")
        .replace("n / 3", "cast(floor(n / 3) as integer)")
        .partition("create table people")[0]
    )
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_job, workspaces))
    assert fetch_offers(workspaces[0]) == fetch_offers(workspaces[1]) != []
    workspaces[0].drop("scoring", "m")
    assert [len(rs.list()) for rs in (*workspaces, rulescore.connect(database))] == [2, 3, 0]
    assert get_column(workspaces[1].runs(), "run_id") == [3, 2, 1]
    assert fetch_sorted_rows(workspaces[1], "select * from recommend('m', array['1'])") != []
    workspaces[0].sql("create schema crm; create table crm.alembic_version (version_num text)")
    for name, message in [("crm", "did not create"), ("order", "keyword"), ("public", "dedicated"), ("A b", "lower")]:
        with pytest.raises(RulescoreError, match=message):
            rulescore.connect(database, schema=name).list()
