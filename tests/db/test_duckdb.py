"""A DuckDB file that other programs, threads and DuckDB versions use too."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

import rulescore
from rulescore import BusyError
from rulescore.db.duckdb import DuckDB
from rulescore.options.database import Settings
from tests.support.nightly import (
    fetch_offers,
    fetch_sorted_rows,
    run_pipeline,
    start_python,
    wait_for_output,
    write_orders,
)
from tests.support.postgres_server import require_program

RECOMMEND = "select rank, item, rule_id from {}rulescore.recommend('m', ['i1'])"
HOLD_FILE = """
import duckdb, sys, time
connection = duckdb.connect(sys.argv[1], read_only=True)
print("ready", flush=True)
time.sleep(600)
"""
SPILL = """
import sys, time
from rulescore.db.duckdb import DuckDB
from rulescore.options.database import Settings
engine = DuckDB.open(sys.argv[1], Settings(memory="20MB", threads=1))
engine.execute("create temp table spilled as select hash(range) from range(4000000)")
print("ready", flush=True)
time.sleep(600)
"""


@pytest.fixture
def scored(duckdb_database, tmp_path):
    rs = rulescore.connect(duckdb_database, wait=0)
    run_pipeline(rs, write_orders(tmp_path / "orders.csv"))
    return rs


def test_duckdb_1_reads_the_views_also_under_another_name(scored, duckdb_database):
    program = os.environ.get("RULESCORE_TEST_DUCKDB_CLI") or require_program("duckdb")
    views = [
        name
        for (name,) in fetch_sorted_rows(scored, "select view_name from duckdb_views() where schema_name = 'rulescore'")
    ]
    queries = [f"select count(*) from (select * from {{}}rulescore.{view})" for view in views] + [RECOMMEND]
    expected = [",".join(map(str, row)) for query in queries for row in fetch_sorted_rows(scored, query.format(""))]
    attach = f"attach '{duckdb_database}' as other (read_only);"
    direct = ";".join(query.format("") for query in queries)
    attached = attach + ";".join(query.format("other.") for query in queries[:-1])
    attached += f"; use other; {RECOMMEND.format('')}"  # A macro finds its tables on the caller's search path.
    for arguments in (["-readonly", duckdb_database, direct], [":memory:", attached]):
        output = subprocess.run([program, "-csv", "-noheader", *arguments], capture_output=True, text=True)
        assert output.stdout.splitlines() == expected, output.stderr
    with duckdb.connect() as connection:
        assert connection.execute(attached).fetchall() == fetch_sorted_rows(scored, RECOMMEND.format("")) != []


def test_commands_that_change_no_result_share_the_file_with_a_reader(scored, duckdb_database, tmp_path):
    (tmp_path / "people.csv").write_text("id\n1\n2\n")
    expected = list(scored.evaluate("shop", min_count=3, max_len=2))
    with start_python(tmp_path, "-c", HOLD_FILE, duckdb_database) as reader:
        wait_for_output(reader, "ready")
        assert list(scored.evaluate("shop", min_count=3, max_len=2)) == expected
        assert fetch_offers(scored)[0][2] in scored.explain("m", fetch_offers(scored)[0][0]).text
        scored.report("m", output=tmp_path / "report.html")
        scored.export("m", output=tmp_path / "rules.csv")
        scored.append("m", to=tmp_path / "people.csv", key="id", output=tmp_path / "mailing.csv")
        with pytest.raises(BusyError, match=f"PID {reader.pid}"):
            scored.score("m")
    assert len((tmp_path / "rules.csv").read_text().splitlines()) == len(scored.rules("m")) + 1
    assert len((tmp_path / "mailing.csv").read_text().splitlines()) == 3
    assert len(scored.runs()) == 4


def test_a_callers_settings_are_restored_and_change_no_result(scored, duckdb_database, tmp_path):
    expected, query = fetch_offers(scored), "select name, value from duckdb_settings()"
    with duckdb.connect(duckdb_database) as caller:
        caller.execute(
            "set global TimeZone = 'Asia/Tokyo'; set memory_limit = '1GB'; set global default_order = 'desc'"
        )
        caller.execute("set global integer_division = true; set global default_null_order = 'nulls_first'")
        settings = caller.execute(query).fetchall()
        rs = rulescore.connect(duckdb_database, memory="300MB", threads=1)
        run_pipeline(rs, tmp_path / "orders.csv")
        assert fetch_offers(rs) == expected
        assert fetch_sorted_rows(rs, "select current_setting('autoinstall_known_extensions')") == [(False,)]
        assert caller.execute(query).fetchall() == settings


def test_extensions_are_never_installed_automatically(duckdb_database):
    for target in (duckdb_database, ":memory:"):
        with rulescore.connect(target) as rs:
            assert fetch_sorted_rows(rs, "select current_setting('autoinstall_known_extensions')") == [(False,)]


@pytest.mark.skipif(os.name == "nt", reason="Windows has neither file modes nor directory locks.")
@pytest.mark.parametrize("is_in_memory", [False, True])
def test_spilled_data_is_private_and_the_next_run_deletes_it(duckdb_database, tmp_path, monkeypatch, is_in_memory):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with start_python(tmp_path, "-c", SPILL, ":memory:" if is_in_memory else duckdb_database) as process:
        wait_for_output(process, "ready")
        (directory,) = tmp_path.glob("*spill-*")
        DuckDB.open(":memory:", Settings()).close()
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert any(directory.iterdir())
    default_directory = Path(f"{duckdb_database}.tmp")
    default_directory.mkdir()
    (default_directory / "duckdb_temp_storage_DEFAULT-0.tmp").touch()
    rulescore.connect(duckdb_database).upgrade()
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == []


def test_threads_can_share_an_in_memory_workspace(scored, tmp_path):
    def run_commands(name):
        rs.load(tmp_path / "orders.csv", name=name, basket="basket", item="item")
        rs.mine(name, model=name, min_count=3)
        rs.score(name, top=2)
        return fetch_offers(rs, name)

    with rulescore.connect(":memory:", threads=2) as rs, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run_commands, "abc")) == [fetch_offers(scored)] * 3
        assert fetch_sorted_rows(rs, "select current_setting('threads'), current_setting('disabled_optimizers')") == [
            (2, "")
        ]
