"""Every verb on both engines, on a generated store of a usual size and of ten times that."""

import shlex
from collections.abc import Iterator
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks import ours
from benchmarks.bench import Bench, format_figure
from benchmarks.measure import measure_in_process
from benchmarks.workloads import generate

ENGINES = ("DuckDB", "PostgreSQL")
SIZES = (20_000, 200_000)
"""Baskets, of about ten lines each. A customer has five."""
COMMANDS = """
    load orders.csv --name shop --item item --basket basket --customer customer --time time --hierarchy aisles.csv
    load today.csv --name shop --append
    mine shop --model m --min-support 0.001
    mine shop --model m --min-support 0.001 --max-p 0.01 --negative
    mine shop --model m --top-k 5000
    mine shop --model later --min-support 0.001 --sequence-window 30d
    score m
    score m --incremental
    score m --name sum --combine sum --fallback popular --since 90d
    score m --name varied --max-per-group aisle=1
    score m --name stocked --offerable stock.csv
    score m --name weekly --keep --until 2026-12-20
    score m --name weekly --keep --until 2026-12-27 --cooldown 28d --max-contacts 2/28d
    append m --to customers.csv --key customer --output offers.csv
    append m --to customers.csv --key customer --into mailing
    append m --to mailing --key customer --in-place
    rules m --sort lift
    itemsets m --closed
    scores m --output offers.parquet
    explain m c7
    core m i0 i1 i2
    colossal shop --model long --min-support 0.002
    sample shop --target i300 --name rare
    evaluate shop --cutoff 2026-11-01 --min-support 0.001
    tune shop --model tuned
    score tuned
    score tuned --name limited --offerable stock.csv
    export m --output rules.csv
    export m --output rules.pmml
    import rules.pmml --model imported --recount shop
    report m --output m.html
    diff m
    rollback m
    visitors visits.csv
    forget c8
    list
    runs
    drop scoring sum
"""


def time_verbs(bench: Bench) -> None:
    """One trial each, as commands. A verb in Python takes that less the start-up, which `list` shows."""
    lines = [line.strip() for line in COMMANDS.strip().splitlines()]
    columns = [list(_time_all(bench, engine, size, lines)) for engine in ENGINES for size in SIZES]
    headings = [f"{engine}, {size:,} baskets" for engine in ENGINES for size in SIZES]
    bench.print_heading("Every command, in seconds", ["Command", *headings])
    for line, *walls in zip(lines, *columns, strict=True):
        bench.print_row(f"`{line.partition(' --item')[0]}`", *map(format_figure, walls))


def _time_all(bench: Bench, engine: str, basket_count: int, lines: list[str]) -> Iterator[float]:
    database = bench.create_database(engine)
    with TemporaryDirectory(dir=bench.data.scratch) as directory, chdir(directory):
        write_store(Path(directory), basket_count)
        for line in lines:
            arguments = ["--db", database, *shlex.split(line)]
            yield measure_in_process(partial(ours.run_commands, nullcontext, arguments)).wall


def write_store(directory: Path, basket_count: int) -> None:
    draw = np.random.default_rng(5)
    owners = pl.Series(draw.integers(basket_count // 5, size=basket_count))
    lines = pl.DataFrame(generate(basket_count, 2_000, 10, 0.6, seed=5)).sort("basket")
    orders = lines.select(
        "basket",
        item=pl.format("i{}", "item"),
        customer=pl.format("c{}", pl.lit(owners).gather(pl.col("basket"))),
        time=pl.datetime(2026, 1, 1) + pl.duration(seconds=pl.col("basket") * (360 * 86_400 // basket_count)),
    )
    is_new = pl.col("basket") >= basket_count * 0.99
    orders.filter(~is_new).write_csv(directory / "orders.csv", datetime_format="%F %T")
    orders.filter(is_new).write_csv(directory / "today.csv", datetime_format="%F %T")
    orders.select("customer").unique().with_row_index("account").write_csv(directory / "customers.csv")
    items = orders.select("item").unique().sort("item").with_row_index()
    items.select("item", aisle=pl.format("a{}", pl.col("index") % 40)).write_csv(directory / "aisles.csv")
    items.select("item", max_offers=basket_count // 100).write_csv(directory / "stock.csv")
    registered = pl.when(pl.col("customer").str.ends_with("0")).then("customer")
    visits = orders.select("time", cookie=pl.format("{}-{}", "customer", pl.col("basket") % 3), user=registered)
    visits.write_csv(directory / "visits.csv", datetime_format="%F %T")
