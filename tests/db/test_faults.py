"""However a run fails, the previous result stays whole and the next run needs no repair.

RULESCORE_TEST_KILLS sets the kills for each verb on each engine.
"""

import inspect
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
lazy import resource

import psycopg
import pytest

import rulescore
from rulescore.db.connecting import open_runner
from rulescore.db.runner import RunContext
from rulescore.db.runs import record_run
from rulescore.errors import TransientError
from rulescore.options.database import List, Settings
from tests.support.helpers import get_column
from tests.support.nightly import (
    ENDLESS,
    fetch_offers,
    fetch_sorted_rows,
    find_orphans,
    run_pipeline,
    start_command,
    start_python,
    wait_for_output,
    wait_until,
    write_orders,
)
from tests.support.postgres_server import PostgresServer, require_program

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signals to send.")

KILL_COUNT = int(os.environ.get("RULESCORE_TEST_KILLS", 1))
OPTION_PAIRS = {
    "load": (
        [{"files": name, "name": "d", "basket": "basket", "item": "item"} for name in ("a.csv", "b.csv")],
        "select customer, item from customer_items where dataset = 'd'",
    ),
    "mine": (
        [{"dataset": "shop", "model": "n", "min_count": count} for count in (3, 5)],
        "select lhs, rhs, n_both, item from rules join rule_items using (rule_id) where rules.model = 'n'",
    ),
    "score": (
        [{"model": "m", "name": "s", "top": top} for top in (1, 3)],
        "select customer, rank, item, lhs from scores where scoring = 's'",
    ),
    "append": (
        [{"scoring": name, "to": "people", "key": "id", "in_place": True, "top": 2} for name in ("m", "other")],
        "select * from people",
    ),
}
"""For each verb, two sets of options with different results, and the query that shows the result."""
REPEAT_VERB = """
import itertools, sys, rulescore
verb = getattr(rulescore.connect(sys.argv[1]), sys.argv[2])
for options in itertools.cycle({pair}):
    verb(**options)
    print("done", flush=True)
"""


def test_after_kill_9_at_any_moment_the_result_is_the_old_or_the_new(rs, database, tmp_path, monkeypatch, subtests):
    monkeypatch.chdir(tmp_path)
    run_pipeline(rs, write_orders(tmp_path / "a.csv"))
    write_orders(tmp_path / "b.csv", seed=2)
    rs.score("m", name="other", rank_by="lift")
    rs.sql("create table people as select distinct customer as id from customer_items")
    for verb in OPTION_PAIRS:
        with subtests.test(verb):
            check_kills(verb, rs, database, tmp_path)


def check_kills(verb, rs, database, directory):
    pair, query = OPTION_PAIRS[verb]
    results = []
    for options in pair:
        started = time.monotonic()
        getattr(rs, verb)(**options)
        duration = time.monotonic() - started
        results.append(fetch_sorted_rows(rs, query))
    assert results[0] != results[1]
    generator = random.Random(verb)
    for _ in range(KILL_COUNT):
        with start_python(directory, "-c", REPEAT_VERB.format(pair=pair), database, verb) as process:
            wait_for_output(process, "done")  # The first call includes the imports.
            time.sleep(generator.uniform(0, 2) * duration)
            assert process.poll() is None, process.output()
        assert fetch_sorted_rows(rs, query) in results
        wait_until(lambda: "running" not in get_column(rs.runs(), "status"))
        getattr(rs, verb)(**pair[0])
        assert fetch_sorted_rows(rs, query) == results[0]
        assert find_orphans(rs) == []
    print(f"{verb}: {KILL_COUNT} kills; {get_column(rs.runs(), 'status').count('died')} so far inside a recorded run")


def test_ctrl_c_cancels_the_running_statement(rs, database, tmp_path):
    run_pipeline(rs, write_orders(tmp_path / "a.csv"))
    before = fetch_offers(rs)
    query = f"select cast(({ENDLESS}) as text) as item, 1 as basket"
    load = ["load", "--query", query, "--name", "shop", "--item", "item", "--basket", "basket"]
    # Its first rows come at once, and the rest never.
    stalled_query = f"select * from generate_series(1, 300000) union all select ({ENDLESS})"
    for arguments in (load, ["sql", ENDLESS], ["sql", stalled_query, "--output", "rows.csv"]):
        with start_command(tmp_path, database, "--show-sql", *arguments) as process:
            wait_for_output(process, "recursive")
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
            assert "Traceback" not in process.output()
    assert next(iter(rs.runs()))["status"] == "cancelled"
    assert list(tmp_path.glob("*rows.csv*")) == []
    assert (fetch_offers(rs), find_orphans(rs)) == (before, [])


def test_ctrl_c_cancels_every_parallel_batch(rs, database):
    barrier = threading.Barrier(2, lambda: threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start())

    def execute_batch(worker, batch):
        barrier.wait(30)
        return worker.engine.execute(ENDLESS)

    def run_batches():
        with open_runner(Settings(db=database, threads=2), RunContext()) as db, record_run(db, List()):
            db.materialize_step("catalog:select_all", relation=db.render_subquery("catalog:list_runs"))
            db.execute_batches("Working", range(4), execute_batch)

    with pytest.raises(KeyboardInterrupt):
        run_batches()
    assert (get_column(rs.runs(), "status"), find_orphans(rs)) == (["cancelled"], [])


def test_two_concurrent_runs_are_serialized(untouched_database, tmp_path):
    """Their first use of the database, which sets it up, is concurrent too."""
    write_orders(tmp_path / "a.csv")
    script = f"import sys, rulescore\n{inspect.getsource(run_pipeline)}"
    script += "run_pipeline(rulescore.connect(sys.argv[1], wait=100), 'a.csv')"
    with (
        start_python(tmp_path, "-c", script, untouched_database, name="one") as one,
        start_python(tmp_path, "-c", script, untouched_database, name="two") as two,
    ):
        assert (one.wait(100), two.wait(100)) == (0, 0), one.output() + two.output()
    rs, alone = rulescore.connect(untouched_database), rulescore.connect(":memory:")
    run_pipeline(alone, tmp_path / "a.csv")
    assert fetch_offers(rs) == fetch_offers(alone)
    assert fetch_sorted_rows(rs, "select version from model_versions") == [(1,), (2,)]
    assert find_orphans(rs) == []


def test_readers_see_a_whole_scoring_and_neither_side_waits(postgres_database, tmp_path):
    rs = rulescore.connect(postgres_database, wait=0)
    run_pipeline(rs, write_orders(tmp_path / "a.csv"))
    count = "select count(*), max(rank) from rulescore.scores"
    with psycopg.connect(postgres_database) as reader, ThreadPoolExecutor() as pool:
        reader.execute("set lock_timeout = 1")  # Its transaction stays open throughout, with its locks.
        seen = {reader.execute(count).fetchone()}
        writing = pool.submit(lambda: [rs.score("m", top=top).summary["offers"] for top in (1, 3, 2)])
        while not writing.done():
            seen.add(reader.execute(count).fetchone())
        assert seen == set(zip(writing.result(), (1, 3, 2), strict=True))


def create_server(**options):
    require_program("initdb")
    return PostgresServer(**options)


def test_when_postgres_stops_in_mid_run_the_old_result_stays(tmp_path):
    with create_server(options="-c fsync=off") as server:
        rs = rulescore.connect(server.url)
        run_pipeline(rs, write_orders(tmp_path / "a.csv"))
        before = fetch_offers(rs), fetch_sorted_rows(rs, "select * from rules")
        for verb, options, moment in [
            ("mine", {"dataset": "shop", "model": "m", "min_count": 2}, "Generating rules"),
            ("score", {"model": "m", "top": 1}, "Scoring"),
        ]:

            def stop_server(activity, share, moment=moment):
                if activity.startswith(moment) and server.is_running:
                    server.stop()

            with pytest.raises(TransientError, match="PostgreSQL failed"):
                getattr(rulescore.Workspace(Settings(db=server.url), on_progress=stop_server), verb)(**options)
            server.start()
            assert (fetch_offers(rs), fetch_sorted_rows(rs, "select * from rules")) == before
            assert next(iter(rs.runs()))["status"] == "died"
        rs.score("m", top=2)
        assert (fetch_offers(rs), find_orphans(rs)) == (before[0], [])


@contextmanager
def mount_small_disk(directory, size):
    """Yield whether a file system of this size could be mounted on the directory."""
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=777", "tmpfs", directory]
    mounted = sys.platform == "linux" and subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(directory, free_bytes):
    filler = directory / "filler"
    free = os.statvfs(directory)
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, free.f_bavail * free.f_frsize - free_bytes)
    yield
    filler.unlink()


@contextmanager
def limit_file_size(size):
    """Where nothing can be mounted, a limit on the size of files simulates a full disk."""

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def check_full_disk(rs, open_full_disk, tmp_path, message="disk is full"):
    run_pipeline(rs, write_orders(tmp_path / "a.csv"))
    larger = write_orders(tmp_path / "b.csv", seed=2, n_baskets=5000, n_items=40)
    rs.load(larger, name="large", basket="basket", item="item")
    results = ["select * from scores", "select * from rules", "select * from customer_items where dataset = 'shop'"]
    before = [fetch_sorted_rows(rs, query) for query in results]
    commands = [
        lambda: rs.load(larger, name="shop", basket="basket", item="item"),
        lambda: rs.mine("large", model="m", min_count=3),
        lambda: rs.score("m", customers="large"),
    ]
    for command in commands:
        with open_full_disk(), pytest.raises(TransientError, match=message):
            command()
        assert [fetch_sorted_rows(rs, query) for query in results] == before
    for command in commands:
        command()
    assert find_orphans(rs) == []


def test_a_full_disk_keeps_the_old_result_on_duckdb(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    with mount_small_disk(disk, "32m") as mounted:

        def open_full_disk(free_bytes=32_768):
            return fill_disk(disk, free_bytes) if mounted else limit_file_size(free_bytes)

        rs = rulescore.connect(disk / "rules.duckdb")
        with open_full_disk(8192), pytest.raises(TransientError, match="disk is full"):
            rs.upgrade()
        check_full_disk(rs, open_full_disk, tmp_path)


def test_a_full_disk_keeps_the_old_result_on_postgres(tmp_path):
    with create_server(options="-c fsync=off") as server:
        disk = server.directory / "disk"
        disk.mkdir()
        with mount_small_disk(disk, "96m") as mounted:
            server.execute(f"create tablespace small location '{server.change_owner(disk)}'")
            server.execute("create database shop tablespace small")
            rs = rulescore.connect(server.url.replace("/postgres?", "/shop?"))
            if mounted:
                check_full_disk(rs, lambda: fill_disk(disk, 32_768), tmp_path)
            elif sys.platform == "linux":
                check_full_disk(rs, lambda: server.limit_file_size(65_536), tmp_path, "disk is full|failed")
            else:
                pytest.skip("PostgreSQL's disk can only be filled on Linux.")
