"""Figures without a peer: start-up, scale, memory, incremental scoring and single look-ups."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import polars as pl
import psycopg

import rulescore
from benchmarks import ours
from benchmarks.bench import Bench
from benchmarks.compare_scoring import score
from benchmarks.measure import Clock, measure, measure_in_process
from benchmarks.workloads import SCORINGS, generate

COLUMNS = {"item": "item", "basket": "basket"}
PEAK_MEMORY_PROBE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""
"""A child inherits its parent's peak, so a small process starts the command."""


def time_start_up(bench: Bench) -> None:
    bench.print_heading("Start-up", ["Commands", "Wall s"])
    bench.print_row("`rulescore --help`", measure(ours.run_commands, ["--help"], repeats=7).wall)
    lines = pl.read_parquet(bench.data.get_path("groceries")).group_by("basket", maintain_order=True).agg("item")
    path = bench.data.scratch / "groceries.csv"
    path.write_text("\n".join(lines["item"].list.join(",")))
    bench.print_row(
        "load, mine and score `groceries` in a new database", measure(_run_whole_job, str(path), repeats=5).wall
    )


def _run_whole_job(clock: Clock, path: str) -> None:
    with TemporaryDirectory() as directory:
        steps = [["load", path, "--layout", "baskets", "--name", "d"], ["mine", "d", "--model", "m"], ["score", "m"]]
        ours.run_commands(clock, *(["--db", f"{directory}/rules.duckdb", *step] for step in steps))


def time_scale(bench: Bench) -> None:
    bench.print_heading(
        "Scale on DuckDB, with `--memory 4GB`",
        ["Lines", "Customers", "load s", "mine s", "score s", "All s", "Peak MB"],
    )
    for copies in (12, 123):
        with TemporaryDirectory(dir=bench.data.scratch) as directory:
            settings = {"db": Path(directory, "rules.duckdb"), "memory": "4GB"}
            steps = [
                ("load", bench.data.get_path(f"retail×{copies}"), {"name": "d", **COLUMNS}),
                ("mine", "d", {"model": "m", "min_support": 0.001}),
                ("score", "m", {}),
            ]
            timings = [measure(ours.run_verb, settings, *step, repeats=1) for step in steps]
        walls, size = [each.wall for each in timings], timings[0].answer
        peak = max(each.peak_mb for each in timings)
        bench.print_row(f"{size['lines']:,}", f"{size['customers']:,}", *walls, sum(walls), peak)


def time_large_load(bench: Bench) -> None:
    bench.print_heading("A Parquet file with text keys, on DuckDB", ["Lines", "load s", "Peak MB"])
    path = bench.data.scratch / "text_keys.parquet"
    duckdb.execute(
        f"""copy (
            select 'order-' || basket as basket, 'customer-' || basket // 4 as customer, 'SKU-' || item as item
            from '{bench.data.get_path("retail×22")}'
        ) to '{path}'"""
    )
    options = {"name": "d", "customer": "customer", **COLUMNS}
    timing = measure(ours.run_verb, {"db": bench.create_database("DuckDB")}, "load", path, options, repeats=1)
    bench.print_row(f"{timing.answer['lines']:,}", timing.wall, timing.peak_mb)


def time_guest(bench: Bench) -> None:
    """One more customer has bought every item. Linear time at most quadruples from one row to the next."""
    bench.print_heading("One customer with every item", ["Engine", "Items", "mine s", "score s", "tune s", "score s"])
    for engine, item_count in product(("DuckDB", "PostgreSQL"), (12_500, 50_000)):
        others = pl.DataFrame(generate(item_count, item_count, 10, 0.7))
        guest = pl.DataFrame({"basket": -1, "item": range(item_count)}, others.schema)
        rs = rulescore.connect(bench.create_database(engine))
        rs.load(pl.concat([others, guest]), name="d", **COLUMNS)
        steps = [partial(rs.mine, "d", model="m", min_count=5, max_len=3), partial(rs.score, "m")]
        steps += [partial(rs.tune, "d", model="t"), partial(rs.score, "t")]
        bench.print_row(engine, f"{item_count:,}", *(measure_in_process(step).wall for step in steps))


def measure_memory(bench: Bench) -> None:
    bench.print_heading("`retail×12` under `--memory 500MB`", ["Command", "Engine", "Peak MB"])
    path, customers = bench.data.get_path("retail×12"), bench.data.scratch / "customers.csv"
    pl.read_parquet(path).select(customer="basket").unique().write_csv(customers)
    commands = [
        ["load", path, "--name", "d", "--item", "item", "--basket", "basket"],
        ["mine", "d", "--model", "m", "--min-support", "0.001"],
        ["score", "m"],
        ["append", "m", "--to", str(customers), "--key", "customer", "--output", f"{customers}.offers.csv"],
    ]
    for engine, settings in (("DuckDB", []), ("PostgreSQL", ["--compute-engine", "duckdb"])):
        program = [sys.executable, "-m", "rulescore", "--db", bench.create_database(engine), "--memory", "500MB"]
        for command in commands:
            probe = [sys.executable, "-c", PEAK_MEMORY_PROBE, *program, *settings, *command]
            bench.print_row(command[0], " ".join([engine, *settings]), float(subprocess.check_output(probe)))


def time_incremental(bench: Bench) -> None:
    """Each night, one customer in a hundred buys something new."""
    bench.print_heading(
        "Incremental scoring of `short`", ["Engine", "Rescored", "Full s", "Incremental s", "Faster by"]
    )
    short = SCORINGS["short"]
    lines = pl.read_parquet(bench.data.get_path(short.customers))
    for engine in ("DuckDB", "PostgreSQL"):
        rs, model = rulescore.connect(bench.get_database(engine)), bench.ensure_model(engine, short.rules)
        full = score(bench, engine, short).wall
        bench.created.discard((engine, short.customers))
        nights = []
        for night in range(bench.repeats):
            buyers = lines.select("basket").unique().filter(pl.col("basket") % 100 == night)
            rs.load(buyers.with_columns(item=pl.lit(lines["item"][night])), name=short.customers, append=True)
            options = {"name": "s", "customers": short.customers, "incremental": True}
            nights.append(
                measure(ours.run_verb, {"db": bench.get_database(engine)}, "score", model, options, repeats=1)
            )
        wall = statistics.median(night.wall for night in nights)
        bench.print_row(engine, f"{nights[-1].answer['rescored']:,}", full, wall, f"{full / wall:.1f}×")


def time_lookups(bench: Bench) -> None:
    bench.print_heading("Look-ups from a bare SQL client, `short`", ["Query", "Engine", "Median ms", "p99 ms"])
    short = SCORINGS["short"]
    lines = pl.read_parquet(bench.data.get_path(short.rules.data))
    baskets = lines.group_by("basket").agg("item").sort("basket").sample(500, seed=0)
    for engine, mark in {"DuckDB": "?", "PostgreSQL": "%s"}.items():
        model, database = bench.ensure_model(engine, short.rules), bench.get_database(engine)
        rs = rulescore.connect(database)
        if "s" not in [row["name"] for row in rs.list()]:
            rs.score(model, name="s", customers=bench.ensure_dataset(engine, short.customers))
        with duckdb.connect(database) if engine == "DuckDB" else psycopg.connect(database) as client:
            recommend = f"select * from rulescore.recommend({mark}, {mark}, 5)"
            offers = f"select * from rulescore.scores where scoring = 's' and customer = {mark}"
            carts = [[model, items] for items in baskets["item"].to_list()]
            bench.print_row("`recommend`", engine, *_measure_latencies(client.execute, recommend, carts))
            keys = [[str(basket * 11)] for basket in baskets["basket"]]
            bench.print_row("One customer's `scores`", engine, *_measure_latencies(client.execute, offers, keys))


def _measure_latencies(execute: Callable[..., Any], query: str, calls: list[list[Any]]) -> tuple[float, float]:
    milliseconds = []
    for parameters in calls[:20] + calls:
        started = time.perf_counter()
        execute(query, parameters).fetchall()
        milliseconds.append((time.perf_counter() - started) * 1000)
    return statistics.median(milliseconds[20:]), statistics.quantiles(milliseconds[20:], n=100)[98]
