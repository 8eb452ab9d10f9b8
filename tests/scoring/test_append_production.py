"""append on a shop's PostgreSQL: privileges, row-level security, publications, locks and unusual values."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import make_url

import rulescore
from rulescore import RulescoreError
from rulescore.errors import BusyError
from tests.support.helpers import mine_baskets
from tests.support.postgres_server import PostgresServer, require_program

ROLES = ("nightly", "support", "mailer")


def connect_job(server, **settings):
    return rulescore.connect(make_url(server.url).set(username="nightly").render_as_string(False), **settings)


@pytest.fixture(scope="module")
def server():
    """A server with a scoring that offers b to customer 4. The role support can read crm, and mailer cannot."""
    require_program("initdb")
    with PostgresServer("-c fsync=off -c wal_level=logical") as server:
        server.execute("; ".join(f"create role {role} login" for role in ROLES))
        server.execute("grant create on schema public to nightly; create schema rulescore authorization nightly")
        server.execute("create publication everything for all tables")
        rs = connect_job(server)
        mine_baskets(rs, "3×ab a")
        rs.score("m", top=1)
        yield server


@pytest.fixture
def admin(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute("""
            drop table if exists crm, mailing;
            create table crm (id integer primary key, email text);
            insert into crm select id, id || '@x.org' from generate_series(1, 4) as id;
            alter table crm owner to nightly;
            grant select on crm to support
        """)
        yield connection


def list_readers(admin, table):
    query = "select has_table_privilege(%s, %s, 'select')"
    return [role for role in ROLES if admin.execute(query, [role, table]).fetchone()[0]]


def test_a_copy_is_never_readable_more_widely_than_its_source(server, admin):
    rs = connect_job(server)
    rs.sql("alter default privileges in schema public grant select on tables to support, mailer, public")
    assert "mailer, public" in "".join(rs.append("m", to="crm", key="id", into="mailing").notes)
    assert list_readers(admin, "mailing") == ["nightly", "support"]

    admin.execute("""
        grant select on mailing to mailer;
        alter table mailing enable row level security;
        create policy with_offers on mailing using (offer_1 is not null);
        alter table crm add column birthday date
    """)
    assert 'Left out the new column "birthday"' in "".join(rs.append("m", to="crm", key="id", into="mailing").notes)
    assert "birthday" not in rs.sql("select * from mailing").to_arrow().column_names
    rs.append("m", to="crm", key="id", into="mailing", columns="birthday")
    admin.execute("set role mailer")
    cursor = admin.execute("select * from mailing")
    assert [row[:2] for row in cursor] == [(4, "b")]
    assert {column.name for column in cursor.description if "offer" not in column.name} == {"id", "birthday"}

    admin.execute("reset role; drop table mailing; alter table crm enable row level security")
    rs.append("m", to="crm", key="id", into="mailing")
    assert list_readers(admin, "mailing") == ["nightly"]


def test_row_level_security_that_hides_customers_aborts_the_run(server, admin):
    admin.execute("alter table crm enable row level security, force row level security")
    admin.execute("create policy some_rows on crm using (id > 2)")
    for destination in ({"in_place": True}, {"into": "mailing"}):
        with pytest.raises(RulescoreError, match=r'Row-level security .*"crm"'):
            connect_job(server).append("m", to="crm", key="id", **destination)


def test_waiting_for_a_busy_table_does_not_block_its_readers(server, admin):
    is_waiting = "select from pg_locks where relation = cast('crm' as regclass) and not granted"
    with psycopg.connect(server.url) as long_transaction, ThreadPoolExecutor() as pool:
        long_transaction.execute("select * from crm")
        with pytest.raises(BusyError, match=r"locked .*crm.*--wait"):
            connect_job(server, wait=0).append("m", to="crm", key="id", in_place=True)
        run = pool.submit(connect_job(server, wait=120).append, "m", to="crm", key="id", in_place=True)
        while not (admin.execute(is_waiting).rowcount or run.done()):
            time.sleep(0.02)
        admin.execute("set lock_timeout = '10s'")
        assert admin.execute("select * from crm").rowcount == 4
        long_transaction.rollback()
        assert run.result().summary["updated"] == 1


def test_unusual_values_are_copied_to_a_table_and_named_in_an_error_for_a_file(server, admin, tmp_path):
    rs, output = connect_job(server), tmp_path / "out.csv"
    admin.execute("""
        alter table crm add expiry timestamp default 'infinity', add spend numeric default 'NaN',
            add grid integer[] default '{{1,2},{3,4}}', add profile json default '{"a":  1}'
    """)
    for _ in range(2):
        rs.append("m", to="crm", key="id", into="mailing")
    query = "select cast(row(expiry, spend, grid, profile) as text) from {}"
    assert admin.execute(query.format("mailing")).fetchall() == admin.execute(query.format("crm")).fetchall()
    for column in ("expiry", "grid"):
        with pytest.raises(RulescoreError, match=f'Column "{column}"'):
            rs.append("m", to="crm", key="id", output=output, columns=column)
    assert not output.exists()
    rs.append("m", to="crm", key="id", output=output, columns="spend")
    assert any(line.startswith("4,NaN,b,") for line in output.read_text().splitlines())


def test_a_copy_of_the_first_release_loses_its_default_privileges(server, admin):
    rs = connect_job(server)
    rs.sql("alter default privileges in schema public grant select on tables to mailer")
    rs.sql("create table mailing as select *, 'b' as offer_1 from crm")
    comment = "An offer, written by rulescore append, which replaces this whole table."
    rs.sql(f"comment on column mailing.offer_1 is '{comment}'")
    assert "mailer" in list_readers(admin, "mailing")
    rs.append("m", to="crm", key="id", into="mailing")
    assert "mailer" not in list_readers(admin, "mailing")


def test_only_a_kept_batch_needs_write_access(server, admin, tmp_path):
    connect_job(server).score("m", name="kept", keep=True)
    read_only = rulescore.connect(f"{server.url}&options=-cdefault_transaction_read_only%3Don")
    with pytest.raises(RulescoreError, match=r"--keep.*read-only"):
        read_only.append("kept", to="crm", key="id", output=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
    assert read_only.append("m", to="crm", key="id", output=tmp_path / "out.csv").summary["rows"] == 4
