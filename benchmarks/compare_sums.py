"""Summed scoring of pair rules, which is how a tuned model scores, beside a SciPy sparse product."""

import polars as pl

import rulescore
from benchmarks.bench import Bench
from benchmarks.compare_scoring import time_first_scoring
from benchmarks.peers import scorers

WORKLOADS = {"sum_scoring": ("histories", "histories×25"), "sum_scoring, concentrated": ("households", "households×4")}
"""The data that each model is tuned on, and the customers that it scores."""


def compare(bench: Bench) -> None:
    bench.print_heading("Summed scoring on DuckDB")
    database = bench.get_database("DuckDB")
    rs = rulescore.connect(database)
    for name, (training, customers) in WORKLOADS.items():
        rs.tune(bench.ensure_dataset("DuckDB", training), model=name)
        timing = time_first_scoring(bench, "DuckDB", name, bench.ensure_dataset("DuckDB", customers))
        current = f"version_id = (select version_id from stored_models where name = '{name}')"
        rules = rs.sql(f"select lhs, rhs, rule_weight from rules where model = '{name}'").to_polars()
        items = rs.sql(f"select item, base_weight from stored_items where {current}").to_polars()
        work = f"`{name}`, top 5"
        bench.print_our_timing(work, timing, f"{len(rules):,} rules, {timing.answer['customers']:,} customers")
        arguments = (rules, items, bench.data.get_path(customers), 5)
        variants = [bench.time("", scorers.sum_with_scipy, *arguments, is_dense) for is_dense in (True, False)]
        peer = min(variants, key=lambda variant: variant.wall)
        offers = rs.sql("select cast(customer as integer) as basket, item from scores where scoring = 's'").to_polars()
        bench.print_peer_timing(
            work, "SciPy", peer, timing, _has_equal_scores(offers, peer.answer, rules, items, bench, customers)
        )


def _has_equal_scores(
    ours: pl.DataFrame, theirs: pl.DataFrame, rules: pl.DataFrame, items: pl.DataFrame, bench: Bench, customers: str
) -> bool:
    """The peer breaks ties in no stated way, so where the items differ, their scores must be equal."""
    lines = pl.read_parquet(bench.data.get_path(customers)).select(pl.col("basket").cast(pl.Int32), lhs="item")

    def list_scores(offers: pl.DataFrame, others: pl.DataFrame) -> pl.Series:
        differing = offers.join(others, ["basket", "item"], "anti")
        matches = differing.join(lines, "basket").join(rules.rename({"rhs": "item"}), ["lhs", "item"], "left")
        sums = matches.group_by("basket", "item").agg(pl.col("rule_weight").sum()).join(items, "item")
        return sums.select("basket", score=pl.col("rule_weight") + pl.col("base_weight")).sort("basket", "score")[
            "score"
        ]

    if len(ours) != len(theirs):
        return False
    first, second = list_scores(ours, theirs), list_scores(theirs, ours)
    return bool(((first - second).abs() <= 1e-6 * first).all())
