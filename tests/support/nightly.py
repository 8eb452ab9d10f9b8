"""A small shop with a nightly job, and helpers that run it and inspect the database."""

import subprocess
import sys
import time
from contextlib import contextmanager

from tests.support.helpers import generate_baskets, get_column

STEPS = """
[[jobs.nightly.steps]]
command = "load"
files = ["orders.csv"]
name = "shop"
basket = "basket"
item = "item"

[[jobs.nightly.steps]]
command = "mine"
dataset = "shop"
model = "m"
min-count = 3

[[jobs.nightly.steps]]
command = "score"
model = "m"
top = 2
"""
ENDLESS = "with recursive up(n) as (select cast(1 as bigint) union all select n + 1 from up) select max(n) from up"


def write_orders(path, seed=1, n_baskets=150, n_items=12):
    baskets = generate_baskets(seed, n_baskets, n_items, longest=5)
    lines = (f"{number},{item}\n" for number, items in enumerate(baskets, 1) for item in items)
    path.write_text("basket,item\n" + "".join(lines))
    return path


def run_pipeline(rs, orders):
    rs.load(orders, name="shop", basket="basket", item="item")
    rs.mine("shop", model="m", min_count=3)
    rs.score("m", top=2)


def fetch_sorted_rows(rs, query):
    return sorted((tuple(row.values()) for row in rs.sql(query)), key=repr)


def fetch_offers(rs, scoring="m"):
    return fetch_sorted_rows(rs, f"select customer, rank, item, lhs from scores where scoring = '{scoring}'")


def find_orphans(rs):
    """Return work tables, runs that never finished, and rows without a parent."""
    owners = {
        "stored_offers": ("result_id", "stored_scorings"),
        "scored_customers": ("result_id", "stored_scorings"),
        "stored_rules": ("version_id", "stored_versions"),
        "dataset_lines": ("dataset_id", "stored_datasets"),
    }
    queries = [
        "select cast(table_name as text) as what from information_schema.tables where table_name like 'work%'",
        "select 'run ' || run_id from stored_runs where status = 'running'",
        *(
            f"select '{table}' from {table} where {key} not in (select {key} from {owner})"
            for table, (key, owner) in owners.items()
        ),
    ]
    return get_column(rs.sql(" union ".join(queries)), "what")


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition was not met within the timeout."
        time.sleep(0.02)
    return found


@contextmanager
def start_python(directory, *arguments, name="process"):
    """Run Python in the background. `process.output()` is all that it has written so far."""
    log = directory / f"{name}.log"
    with log.open("w") as stream:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=stream, stderr=stream, cwd=directory)
    process.output = log.read_text
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def start_command(directory, database, *arguments, name="process"):
    return start_python(directory, "-m", "rulescore", "--db", database, *arguments, name=name)


def wait_for_output(process, text, times=1):
    def has_output():
        ended = process.poll() is not None
        found = process.output().count(text) >= times
        assert found or not ended, process.output()
        return found

    wait_until(has_output)
