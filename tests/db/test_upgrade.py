"""Databases of earlier releases open whole after `upgrade`, with their grants and their users' views."""

import lzma
import shutil
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy.dialects import postgresql

import rulescore
from rulescore import RulescoreError
from rulescore.db import schema
from rulescore.db.connecting import open_database
from rulescore.db.runner import CatalogRunner
from rulescore.db.tables import METADATA
from rulescore.db.templates import Sql
from rulescore.options.database import Settings
from tests.support.helpers import get_column
from tests.support.nightly import fetch_offers, fetch_sorted_rows, find_orphans, run_pipeline, write_orders

FIXTURES = Path(__file__).parents[1] / "fixtures/format_0001"
RECOMMEND = "select rank, item, rule_id, confidence, lift from rulescore.recommend('offers', array['i1', 'i4'], 3)"
COLUMNS = """
    select table_name, column_name, data_type, is_nullable, collation_name, table_type
    from information_schema.columns join information_schema.tables using (table_catalog, table_schema, table_name)
    where table_schema = 'rulescore' order by table_name, ordinal_position
"""


@pytest.fixture
def released_database(engine, untouched_database):
    if engine == "duckdb":
        Path(untouched_database).write_bytes(lzma.decompress((FIXTURES / "rules.duckdb.xz").read_bytes()))
    else:
        with psycopg.connect(untouched_database) as connection:
            connection.execute(lzma.decompress((FIXTURES / "postgres.sql.xz").read_bytes()))
    return untouched_database


def fetch_unchecked(database, queries):
    """Query a database of any storage format."""
    with closing(open_database(Settings(db=database))) as engine:
        return {query: sorted(map(tuple, engine.fetch(query)), key=repr) for query in queries}


def test_a_released_database_keeps_its_rows_and_goes_on_working(released_database, tmp_path):
    views = {}
    for view, column, *_, table_type in fetch_unchecked(released_database, [COLUMNS])[COLUMNS]:
        if table_type == "VIEW":
            views.setdefault(view, []).append(f'"{column}"')
    queries = [f"select {', '.join(columns)} from rulescore.{view}" for view, columns in views.items()]
    queries += [RECOMMEND, "select * from people", "select * from people_offers"]
    expected = fetch_unchecked(released_database, queries)
    assert len(views) == 11
    assert all(expected.values())
    rs = rulescore.connect(released_database)
    with pytest.raises(RulescoreError, match=r"older rulescore .* Run: rulescore upgrade"):
        rs.list()
    assert rs.upgrade().summary == {"format": schema.list_revisions()[-1]}
    actual = fetch_unchecked(released_database, queries)
    for query in queries:
        assert actual[query] == expected[query], query

    (tmp_path / "new.csv").write_text(
        "basket,customer,item,label,bought_at,value\n"
        "500,c100,i1,Item 1,2026-06-01 00:00:00,1.5\n501,c2,i0,Item 0,2026-06-01 00:00:00,0.5\n"
        "502,c39,i1,Item 1,2026-06-01 00:00:00,1.5\n"
    )
    rs.load(tmp_path / "new.csv", name="shop", append=True)
    rs.score("offers", top=3, incremental=True)
    rs.score("offers", name="full", top=3)
    assert fetch_offers(rs, "offers") == fetch_offers(rs, "full")
    assert {"c100", "c39"} & {customer for customer, *_ in fetch_offers(rs, "offers")} == {"c100"}
    rs.sql("insert into people (id) values ('c100')")
    rs.append("offers", to="people", key="id", into="people_offers")
    rs.append("offers", to="people", key="id", in_place=True, top=2)
    best = [(customer, item) for customer, rank, item, _ in fetch_offers(rs, "offers") if rank == 1]
    for table in ("people", "people_offers"):
        assert fetch_sorted_rows(rs, f"select id, offer_1 from {table} where offer_1 is not null") == best
    for model in ("groups", "sampled", "tuned", "imported", "colossal"):
        assert rs.score(model, name=model, customers="shop").summary["customers"] > 0
    for dataset in ("collapsed", "live", "sampled", "weighted"):
        assert rs.mine(dataset, model=f"from_{dataset}", min_count=3, max_len=2).summary["rules"] > 0
    assert find_orphans(rs) == []


def test_a_migrated_schema_equals_a_new_one_and_the_declared_one(released_database, database, engine):
    rulescore.connect(released_database).upgrade()
    migrated, new = (fetch_unchecked(each, [COLUMNS])[COLUMNS] for each in (released_database, database))
    assert migrated == new
    stored = {row[:2]: row[2:] for row in migrated if row[-1] != "VIEW" and row[0] != "alembic_version"}
    declared = {(table.name, column.name): column for table in METADATA.tables.values() for column in table.columns}
    assert stored.keys() == declared.keys()
    for key, column in declared.items():
        assert (stored[key][1] == "YES") == column.nullable, key
    if engine == "postgres":
        with psycopg.connect(released_database) as connection:
            connection.execute("create schema declared")
            for table in METADATA.tables.values():
                columns = (f'"{each.name}" {each.type.compile(postgresql.dialect())}' for each in table.columns)
                connection.execute(f"create table declared.{table.name} ({', '.join(columns)})")
            created = connection.execute(COLUMNS.replace("'rulescore'", "'declared'")).fetchall()
        assert {row[:2]: (row[2], row[4]) for row in created} == {key: (row[0], row[2]) for key, row in stored.items()}


@pytest.mark.parametrize("engine", ["postgres"])
def test_grants_and_users_views_survive_changed_columns_and_parameters(released_database, request):
    owner, analyst, shop = (f"{name}_{id(request)}" for name in ("owner", "analyst", "shop"))
    with psycopg.connect(released_database, autocommit=True) as admin:
        admin.execute(f"""
            create role {owner}; create role {analyst}; create role {shop};
            create schema reports authorization {analyst};
            grant usage on schema rulescore to {analyst}, {shop};
            grant select on all tables in schema rulescore to {analyst};
            grant select (customer, item) on rulescore.scores to {shop};
            alter schema rulescore owner to {owner};
            alter function rulescore.recommend owner to {owner};
            set role {analyst};
            create view reports.offers as select * from rulescore.scores;
            create materialized view reports.rules as select * from rulescore.rules;
            create view reports.history as select * from rulescore.offer_history;
            create view reports.basket as {RECOMMEND};
            reset role;
        """)
        for (name,) in admin.execute(
            "select table_name from information_schema.tables where table_schema = 'rulescore'"
        ):
            admin.execute(f"alter table rulescore.{name} owner to {owner}")

        def fetch_as(role, *queries):
            with psycopg.connect(released_database, options=f"-c role={role}") as connection:
                return [sorted(connection.execute(query).fetchall(), key=repr) for query in queries]

        queries = [f"select * from reports.{name}" for name in ("offers", "rules", "history", "basket")]
        expected = fetch_as(analyst, RECOMMEND, *queries)
        for _ in range(2):
            separator = "&" if "?" in released_database else "?"
            rulescore.connect(f"{released_database}{separator}options=-c%20role%3D{owner}").upgrade()
            admin.execute("refresh materialized view reports.rules")
            assert fetch_as(analyst, RECOMMEND, *queries) == expected
        assert fetch_as(shop, "select customer, item from rulescore.scores") != [[]]
        for query in (RECOMMEND, "select lhs from rulescore.scores"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                fetch_as(shop, query)
        admin.execute(f"drop owned by {owner}, {analyst}, {shop} cascade; drop role {owner}, {analyst}, {shop}")


def test_a_later_release_can_widen_a_column_and_add_a_measure(rs, engine, tmp_path, monkeypatch):
    run_pipeline(rs, write_orders(tmp_path / "orders.csv"))
    rs.sql("create view own_rules as select rule_id, lhs_size, lift from rulescore.rules")
    expected = fetch_sorted_rows(rs, "select * from own_rules")
    migrations = Path(shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations"))
    source = f"from alembic import op\nrevision, down_revision = '9000', '{schema.list_revisions()[-1]}'\n"
    source += "def upgrade():\n    op.execute('alter table rulescore.stored_rules alter lhs_size type bigint')\n"
    render = CatalogRunner.render

    def render_with_measure(db, step, /, **values):
        sql = render(db, step, **values)
        return Sql(sql.replace(".rules as\nselect ", ".rules as\nselect 2 * lift as double_lift, "))

    with monkeypatch.context() as release:
        release.setattr(CatalogRunner, "render", render_with_measure)
        release.setattr(schema, "compute_view_digest", lambda: "later")
        release.setattr(schema.metadata, "version", lambda _: "99.0")
        with pytest.raises(RulescoreError, match=r"older rulescore installed the views.* rulescore upgrade"):
            rs.list()
        release.setattr(schema, "MIGRATIONS", migrations)
        (migrations / "versions/9000_broken.py").write_text(source + "    op.execute('select * from missing')")
        with pytest.raises(RulescoreError, match="missing"):
            rs.upgrade()
        (migrations / "versions/9000_broken.py").unlink()
        (migrations / "versions/9000_next.py").write_text(source)
        assert rs.upgrade().summary == {"format": "9000"}
        assert set(get_column(rs.sql("select double_lift / lift as ratio from rules"), "ratio")) == {2}
        assert fetch_sorted_rows(rs, "select * from own_rules") == expected
    for command in (rs.list, rs.upgrade, lambda: rs.score("m")):
        with pytest.raises(RulescoreError, match=r"newer rulescore .* Install"):
            command()
