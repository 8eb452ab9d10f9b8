"""The stored schema, its history, privileges and passwords."""

import os
import traceback
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

import rulescore
from rulescore import BusyError, RulescoreError
from rulescore.db import guards, runs
from rulescore.db.connecting import open_database, open_runner
from rulescore.db.runner import RunContext
from rulescore.db.tables.runs import RunFigure
from rulescore.options.database import List, Settings
from rulescore.redaction import redact_text
from tests.support.helpers import get_column
from tests.support.nightly import fetch_offers, fetch_sorted_rows, run_pipeline, write_orders

NIGHTS = int(os.environ.get("RULESCORE_TEST_NIGHTS", 12))


def test_both_engines_have_the_same_columns_and_every_view_explains_its_own(duckdb_database, postgres_database):
    duck, postgres = rulescore.connect(duckdb_database), rulescore.connect(postgres_database)
    columns = """
        select table_name, column_name, ordinal_position, table_type,
            case when table_type <> 'VIEW' then is_nullable end as nullable
        from information_schema.columns join information_schema.tables using (table_schema, table_name)
        where table_schema = 'rulescore'
    """
    assert fetch_sorted_rows(duck, columns) == fetch_sorted_rows(postgres, columns) != []
    unexplained = """
        select view_name, column_name from duckdb_views() as views
        join duckdb_columns() as columns on table_oid = view_oid
        where views.schema_name = 'rulescore' and (views.comment is null or columns.comment is null)
    """
    assert fetch_sorted_rows(duck, unexplained) == []
    unexplained = """
        select relname, attname from pg_class join pg_attribute on attrelid = pg_class.oid
        where relnamespace = 'rulescore'::regnamespace and relkind = 'v'
            and (obj_description(pg_class.oid) is null or col_description(pg_class.oid, attnum) is null)
    """
    assert fetch_sorted_rows(postgres, unexplained) == []


def test_on_duckdb_only_small_tables_have_a_key_and_no_table_has_a_foreign_key(duckdb_database, postgres_database):
    duck = rulescore.connect(duckdb_database)
    small = {"alembic_version", "dataset_samples", "forgotten_customers", "job_checkpoints", "pending_batches"}
    small |= {"stored_datasets", "stored_models", "stored_runs", "stored_versions"}
    keyed = duck.sql("select table_name from duckdb_constraints() where constraint_type not in ('NOT NULL', 'CHECK')")
    assert set(get_column(keyed, "table_name")) <= small
    assert fetch_sorted_rows(duck, "select index_name from duckdb_indexes()") == []
    foreign = "select table_name from information_schema.table_constraints where constraint_type = 'FOREIGN KEY'"
    assert fetch_sorted_rows(duck, foreign) == fetch_sorted_rows(rulescore.connect(postgres_database), foreign) == []


def test_storage_stays_level_night_after_night(rs, engine, database, tmp_path, monkeypatch):
    """RULESCORE_TEST_NIGHTS sets the nights. A short test needs a short history to get to its end."""
    if NIGHTS < 100:
        monkeypatch.setattr(runs, "KEPT_STEPS", 6)
        monkeypatch.setattr(runs, "KEPT_RUNS", 9)
    size = "select cast(sum(pg_total_relation_size(oid)) as bigint) from pg_class"
    size += " where relnamespace = 'rulescore'::regnamespace and relkind = 'r'"
    sizes = []
    for night in range(NIGHTS):
        run_pipeline(rs, write_orders(tmp_path / "orders.csv", seed=night, n_baskets=1000, n_items=20))
        sizes.append(Path(database).stat().st_size if engine == "duckdb" else fetch_sorted_rows(rs, size)[0][0])
    print(f"{engine}, bytes: {sizes}")
    assert max(sizes[-NIGHTS // 4 :]) <= 1.25 * max(sizes[: -NIGHTS // 4])
    assert len(rs.runs()) == min(3 * NIGHTS, runs.KEPT_RUNS)
    assert fetch_sorted_rows(rs, "select count(distinct run_id) from run_steps") == [
        (min(3 * NIGHTS, runs.KEPT_STEPS),)
    ]
    assert fetch_sorted_rows(rs, "select count(distinct version) from rule_versions") == [(5,)]
    newest = next(iter(rs.runs()))
    assert newest["seconds"] > 0
    assert sum(get_column(rs.runs(run=newest["run_id"]), "rows")) >= len(fetch_offers(rs))


@pytest.fixture
def roles(untouched_database):
    """An administrator's connection, and the names of two new roles."""
    names = [f"{role}_{os.getpid()}" for role in ("nightly", "analyst")]
    with psycopg.connect(untouched_database, autocommit=True) as admin:
        for name in names:
            admin.execute(f"create role {name} login password 'for-tests'")
        yield admin, *names
        admin.execute(f"drop owned by {', '.join(names)} cascade; drop role {', '.join(names)}")


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_role_needs_only_its_source_and_its_schema_and_analysts_keep_their_access(untouched_database, roles):
    admin, job, analyst = roles
    url = make_url(untouched_database)
    writer, reader = (
        rulescore.connect(url.set(username=name, password="for-tests").render_as_string(False))
        for name in (job, analyst)
    )
    admin.execute(f"""
        revoke all on database {url.database} from public;
        revoke all on schema public from public;
        grant connect on database {url.database} to {job}, {analyst};
        create schema shop;
        create table shop.lines as select n / 3 as basket, n * n % 7 + n % 2 as item from generate_series(1, 200) as n;
        create table shop.people as select generate_series(1, 70) as id;
        grant usage on schema shop to {job};
        grant select on shop.lines, shop.people to {job};
        create schema reports authorization {analyst};
    """)
    with pytest.raises(RulescoreError, match="create schema rulescore authorization"):
        writer.upgrade()
    admin.execute(f"create schema rulescore authorization {job}; grant usage on schema rulescore to {analyst}")

    def run_job():
        writer.load(table="shop.lines", name="shop", basket="basket", item="item")
        writer.mine("shop", model="m", min_count=2)
        writer.score("m")
        writer.append("m", to="shop.people", key="id", into="rulescore.people_offers")

    run_job()
    admin.execute(f"grant select on rulescore.scores to {analyst}")
    reader.sql("create view reports.best as select * from scores where rank = 1")
    with pytest.raises(RulescoreError, match="SELECT on all its tables"):
        reader.rules("m")
    admin.execute(f"grant select on all tables in schema rulescore to {analyst}")
    admin.execute(f"alter role {analyst} set default_transaction_read_only = on")
    writer.upgrade()
    run_job()
    assert list(reader.rules("m")) == list(writer.rules("m")) != []
    assert list(reader.scores("m")) == list(writer.scores("m")) != []
    assert len(reader.sql("select * from reports.best")) > 0
    assert len(reader.sql("select * from people_offers")) == 70
    assert len(reader.list()) == 3
    assert (len(reader.runs()), len(reader.diff("m"))) == (8, 0)
    with pytest.raises(RulescoreError, match="read-only"):
        reader.score("m")


def test_no_shape_of_url_reveals_its_password(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nowhere = f"host={tmp_path}"
    shapes = [
        *(
            f"postgresql://me:Sec{mark}Ret@/shop?{nowhere}"
            for mark in ["", *"@/?#% :[&=", "%40", "?x@", "@x/", "\udcff"]
        ),
        f"postgresql://me:12/SecRet@/shop?{nowhere}",
        f"postgresql://me:SecRet/shop?{nowhere}",
        f"POSTGRES+psycopg2://me:SecRet@/shop?{nowhere}&sslmode=wrong",
        *(
            f"postgresql:///shop?{nowhere}&{rest}"
            for rest in ["password=SecRet", "PASSWORD=SecRet", "password=Sec&Ret"]
        ),
        *("postgres:/me:SecRet@db", "mysql://me:SecRet@db", "me:SecRet@db/shop", " postgresql://me:SecRet@db"),
        *("host=db password=SecRet", "Server=db;Password=SecRet", "Server=db;PWD=SecRet"),
    ]
    for url in shapes:
        with pytest.raises(RulescoreError) as refused:
            rulescore.connect(url).list()
        shown = "".join(traceback.format_exception(refused.value))
        assert "Sec" not in shown
        assert "Ret" not in shown
    assert list(tmp_path.iterdir()) == []


def test_a_url_given_as_the_wrong_option_is_recorded_without_its_password(rs):
    with pytest.raises(RulescoreError) as refused:
        rs.mine("postgresql://me:Sec@Ret@db/shop?password=SecRet", model="m")
    for shown in (str(refused.value), repr(list(rs.runs()))):
        assert "postgresql://me:***@db/shop?password=***" in shown
    assert redact_text("spark://master:7077/a and me@example.org") == "spark://master:7077/a and me@example.org"


def test_a_connection_that_failed_has_released_its_locks_when_it_is_closed(postgres_database):
    settings = Settings(db=postgres_database, wait=0)
    first, second = open_database(settings), open_database(settings)
    first.lock("something")
    with pytest.raises(BusyError):
        second.lock("something")
    with pytest.raises(RulescoreError), first.transaction():
        first.execute("select 1 / 0")
    first.close()
    second.lock("something")
    second.close()


def test_a_query_that_fails_after_its_first_rows_writes_no_file(rs, tmp_path):
    query = (
        "select cast(case when n < 900000 then '1' else 'x' || n end as integer) from generate_series(1, 900000) t(n)"
    )
    for output in (None, tmp_path / "out/rows.parquet"):
        (tmp_path / "out").mkdir(exist_ok=True)
        with pytest.raises(RulescoreError, match="x900000") as failed:
            rs.sql(query, output=output)
        assert "Traceback" not in str(failed.value)
    assert list((tmp_path / "out").iterdir()) == []


def test_a_limit_cuts_the_rows_short_but_not_what_a_statement_writes(rs):
    rs.sql("create table numbers (n bigint)")
    assert len(rs.sql("insert into numbers select * from generate_series(1, 250000) returning n", limit=1)) == 1
    assert fetch_sorted_rows(rs, "select count(*) from numbers") == [(250_000,)]


def test_what_is_no_duckdb_database_is_refused_and_left_alone(tmp_path):
    for name in ("orders.csv", "orders.dat"):
        before = write_orders(tmp_path / name).read_bytes()
        with pytest.raises(RulescoreError, match="DuckDB database"):
            rulescore.connect(tmp_path / name).upgrade()
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(RulescoreError, match="there is no directory"):
        rulescore.connect(tmp_path / "missing/rules.duckdb").list()
    (tmp_path / "empty.duckdb").touch()
    assert len(rulescore.connect(tmp_path / "empty.duckdb").list()) == 0


def test_guards_remember_only_recent_successful_runs(database):
    def run_guarded(line_count, error=None):
        with open_runner(Settings(db=database), RunContext()) as db, runs.record_run(db, List()):
            guards.check_guard(db, "subject", List(), {"lines": line_count}, previous={})
            if error:
                raise RulescoreError(error)
            return len(db.catalog.find_all(RunFigure))

    with pytest.raises(RulescoreError, match="later step"):
        run_guarded(1000, "later step")
    run_guarded(100)
    for _ in range(guards.RECENT_RUN_COUNT - 1):
        run_guarded(53)
    with pytest.raises(RulescoreError, match="28 lines where a recent one had 100"):
        run_guarded(28)
    run_guarded(53)
    assert run_guarded(28) == guards.RECENT_RUN_COUNT + 1
