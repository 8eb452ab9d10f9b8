"""Scoring, beside SciPy, arules, rusket and the counting join."""

import shutil
from contextlib import suppress
from typing import Any

import polars as pl

import rulescore
from benchmarks import ours
from benchmarks.bench import Bench
from benchmarks.measure import Timing
from benchmarks.peers import scorers
from benchmarks.workloads import SCORINGS, Scoring

SCIPY_LINES = 1_000_000
"""Slow peers score the first customers only: those with about this many lines, or a stated part of it."""


def compare(bench: Bench) -> None:
    bench.print_heading("Scoring on DuckDB")
    short, work, timing = (
        SCORINGS["short"],
        "`short`, top 5",
        _compare_with_scipy(bench, "DuckDB", "short", "top 5", top=5),
    )
    _compare_with_counting_join(bench, "DuckDB", work, timing, SCIPY_LINES // 100)
    _compare_with_arules(bench, work, short, timing)
    last, share = _sample_customers(bench, short, 500)
    mining, lines = short.rules, bench.data.get_path(short.customers)
    peer = bench.time(
        "", scorers.rusket, bench.data.get_path(mining.data), mining.min_count, mining.max_len, lines, last
    )
    bench.print_peer_timing(work, "rusket", peer, timing, None, share)
    _compare_with_arules(
        bench, "`long`, top 5", SCORINGS["long"], _compare_with_scipy(bench, "DuckDB", "long", "top 5", top=5)
    )
    _compare_with_scipy(bench, "DuckDB", "light", "top 5", top=5)
    _compare_with_scipy(bench, "DuckDB", "grocer", "top 5", top=5)
    _compare_with_scipy(bench, "DuckDB", "many", "top 5", top=5)
    _compare_with_scipy(bench, "DuckDB", "short", "`--all`", all=True)
    _compare_with_scipy(bench, "DuckDB", "short", "one `--rhs`", all=True, rhs=_find_fifth_right_side(bench, short))


def compare_on_postgres(bench: Bench) -> None:
    bench.print_heading("Scoring on PostgreSQL")
    timing = _compare_with_scipy(bench, "PostgreSQL", "short", "top 5, PostgreSQL", top=5)
    _compare_with_counting_join(bench, "PostgreSQL", "`short`, top 5, PostgreSQL", timing, SCIPY_LINES // 300)


def score(bench: Bench, engine: str, workload: Scoring, **options: Any) -> Timing:
    """Time a scoring named s. Each trial starts without one, as the peers do."""
    model, customers = bench.ensure_model(engine, workload.rules), bench.ensure_dataset(engine, workload.customers)
    return time_first_scoring(bench, engine, model, customers, **options)


def time_first_scoring(bench: Bench, engine: str, model: str, customers: str, **options: Any) -> Timing:
    return bench.time(
        engine, _score_from_scratch, bench.get_database(engine), model, options | {"customers": customers}
    )


def _score_from_scratch(clock: Any, database: str, model: str, options: dict[str, Any]) -> Any:
    with suppress(rulescore.RulescoreError):
        rulescore.connect(database).drop("scoring", "s")
    return ours.run_verb(clock, {"db": database}, "score", model, options | {"name": "s"})


def has_same_offers(bench: Bench, engine: str, theirs: pl.DataFrame | None, last: int) -> bool:
    query = f"""select cast(customer as integer) as basket, item from scores
        where scoring = 's' and cast(customer as integer) <= {last}"""
    offers = rulescore.connect(bench.get_database(engine)).sql(query).to_polars()
    return theirs is not None and sorted(offers.rows()) == sorted(theirs.rows())


def _compare_with_scipy(bench: Bench, engine: str, name: str, variant: str, **options: Any) -> Timing:
    workload, work = SCORINGS[name], f"`{name}`, {variant}"
    timing = score(bench, engine, workload, **options)
    rules = _export_rules(bench, workload, options.get("rhs"))
    size = f"{len(pl.read_parquet(rules)):,} rules, {timing.answer['customers']:,} customers"
    bench.print_our_timing(work, timing, f"{size}, {timing.answer['offers']:,} offers")
    last, share = _sample_customers(bench, workload, SCIPY_LINES)
    peer = bench.time("", scorers.scipy, rules, bench.data.get_path(workload.customers), last, options.get("top"))
    bench.print_peer_timing(
        work, "SciPy and Polars", peer, timing, has_same_offers(bench, engine, peer.answer, last), share
    )
    return timing


def _compare_with_counting_join(bench: Bench, engine: str, work: str, timing: Timing, line_count: int) -> None:
    short = SCORINGS["short"]
    last, share = _sample_customers(bench, short, line_count)
    database = bench.get_database(engine) if engine == "PostgreSQL" else None
    rules, lines = _export_rules(bench, short), bench.data.get_path(short.customers)
    peer = bench.time(engine, scorers.counting_join, rules, lines, last, database)
    bench.print_peer_timing(
        work, "counting join", peer, timing, has_same_offers(bench, engine, peer.answer, last), share
    )


def _compare_with_arules(bench: Bench, work: str, workload: Scoring, timing: Timing) -> None:
    if not shutil.which("Rscript"):
        bench.print_row("", "arules: not run, since Rscript is not on the PATH", "", "", "", "", "")
        return
    last, share = _sample_customers(bench, workload, SCIPY_LINES // 20)
    rules, lines = _export_rules(bench, workload), bench.data.get_path(workload.customers)
    peer = bench.time("", scorers.arules, rules, lines, last)
    agreeing = peer.answer == scorers.count_matches(rules, lines, last)
    bench.print_peer_timing(work, "arules `is.subset`", peer, timing, agreeing, share)


def _sample_customers(bench: Bench, workload: Scoring, line_count: int) -> tuple[int, float]:
    """The last of the first customers who have about line_count, and their share of all lines."""
    baskets = pl.read_parquet(bench.data.get_path(workload.customers), columns=["basket"])["basket"]
    last = baskets[min(line_count, len(baskets) - 1)]
    return last, (baskets <= last).sum() / len(baskets)


def _export_rules(bench: Bench, workload: Scoring, rhs: str | None = None) -> str:
    path = str(bench.data.scratch / "rules.parquet")
    model = bench.ensure_model("DuckDB", workload.rules).replace("'", "''")
    rulescore.connect(bench.get_database("DuckDB")).sql(
        f"""select row_number() over (order by rule_id)::integer as precedence, list(item order by item) as lhs, rhs
        from rules join rule_items using (model, rule_id)
        where model = '{model}' and {f"rhs = '{rhs}'" if rhs else "true"} group by rule_id, rhs""",
        output=path,
    )
    return path


def _find_fifth_right_side(bench: Bench, workload: Scoring) -> str:
    return str(pl.read_parquet(_export_rules(bench, workload))["rhs"].value_counts(sort=True)["rhs"][4])
