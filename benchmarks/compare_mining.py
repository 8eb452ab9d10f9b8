"""Mining, beside pyfim, mlxtend and plain self-joins."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import rulescore
from benchmarks import ours
from benchmarks.bench import Bench, get_mining_options
from benchmarks.measure import Timing
from benchmarks.peers import miners
from benchmarks.workloads import SCORINGS, Mining

CHESS = Mining("chess", 1918, min_confidence=0.9)
AT_SCALE = [Mining("retail×12", 1053), Mining("retail×12", 210)]
SMALLER = [
    SCORINGS["short"].rules,
    Mining("T10I4D100K", 100),
    Mining("mushroom", 812, min_confidence=0.9),
    CHESS,
    SCORINGS["long"].rules,
]
PEER_TIMEOUT_FACTOR = 12
"""A slow peer is stopped at this many times our time."""


def compare(bench: Bench) -> None:
    bench.print_heading("Mining on DuckDB")
    at_scale = [replace(mining, min_count=mining.min_count * bench.data.scale) for mining in AT_SCALE]
    for mining in at_scale + SMALLER * (bench.data.scale == 1):
        work, timing, rules, itemsets = mine(bench, "DuckDB", mining)
        lines = bench.data.get_path(mining.data)
        for name, implementation in {
            "pyfim, Parquet to Parquet": miners.pyfim,
            "pyfim's call": miners.pyfim_call,
        }.items():
            peer = bench.time("", implementation, lines, mining)
            bench.print_peer_timing(work, name, peer, timing, peer.answer == rules)
        if mining in SMALLER:
            peer = bench.time(
                "", miners.mlxtend, lines, mining, timeout_seconds=max(PEER_TIMEOUT_FACTOR * timing.wall, 15)
            )
            bench.print_peer_timing(work, "mlxtend, itemsets only", peer, timing, peer.answer == itemsets)


def compare_on_postgres(bench: Bench) -> None:
    bench.print_heading("Mining on PostgreSQL")
    for mining in [SCORINGS["short"].rules, CHESS]:
        work, timing, _, itemsets = mine(bench, "PostgreSQL", mining)
        arguments = (bench.data.get_path(mining.data), mining, bench.get_database("PostgreSQL"))
        peer = bench.time(
            "PostgreSQL", miners.self_joins, *arguments, timeout_seconds=PEER_TIMEOUT_FACTOR * timing.wall
        )
        bench.print_peer_timing(
            f"{work}, PostgreSQL", "basket self-joins, itemsets only", peer, timing, peer.answer == itemsets
        )


def mine(bench: Bench, engine: str, mining: Mining) -> tuple[str, Timing, tuple[int, ...], tuple[int, ...]]:
    """Time a mining. Return its name, its timing, and the checksums of its rules and of its itemsets."""
    timing = bench.time(
        engine, _mine_new_model, bench.get_database(engine), bench.ensure_dataset(engine, mining.data), mining
    )
    work = f"`{mining.data}` at {mining.min_count:,}"
    rs = rulescore.connect(bench.get_database(engine))
    rules, itemsets = compute_checksum(rs, "n_both", "rules"), compute_checksum(rs, "n", "itemsets")
    bench.print_our_timing(work, timing, f"{itemsets[0]:,} itemsets, {rules[0]:,} rules")
    rs.drop("model", "m")
    return work, timing, rules, itemsets


def compute_checksum(rs: rulescore.Workspace, count: str, view: str) -> tuple[int, ...]:
    row = next(iter(rs.sql(f"select count(*) as n, coalesce(sum({count}), 0) as total from {view} where model = 'm'")))
    return tuple(int(value) for value in row.values())


def _mine_new_model(clock: Any, database: str, dataset: str, mining: Mining) -> Any:
    with suppress(rulescore.RulescoreError):
        rulescore.connect(database).drop("model", "m")
    return ours.run_verb(clock, {"db": database}, "mine", dataset, get_mining_options(mining) | {"model": "m"})
