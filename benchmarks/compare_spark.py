"""Mining and scoring on Spark, beside MLlib on the same cluster."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

import rulescore
from benchmarks.bench import Bench, format_figure, get_mining_options
from benchmarks.compare_mining import compute_checksum
from benchmarks.measure import Timing, measure_in_process
from benchmarks.workloads import SCORINGS, Mining

TRANSFORMED = 5_000
"""MLlib scores this many customers."""
PEER_TIMEOUT_FACTOR = 5
"""FPGrowth is stopped at this many times our time."""


def compare(bench: Bench) -> None:
    from tests.support.spark_cluster import SparkCluster

    directory = bench.data.scratch / "spark"
    directory.mkdir(exist_ok=True)
    with SparkCluster(directory, memory="6g") as cluster:
        session = cluster.session(**{"spark.driver.memory": "4g", "spark.sql.shuffle.partitions": 8})
        rs = rulescore.connect(directory / "spark.duckdb", spark=session)
        short = SCORINGS["short"]
        large = Mining(short.customers, 210)
        for data in (short.rules.data, short.customers):
            rs.load(bench.data.get_path(data), name=data, item="item", basket="basket")
        bench.print_heading("Spark")
        shuffled = {data: [] for data in (short.rules.data, short.customers)}
        # The small size comes first, and warms the cluster up for both contestants.
        with _count_shuffled_bytes(session, shuffled[short.rules.data]):
            rs.mine(short.rules.data, model="short", **get_mining_options(short.rules))
        with _count_shuffled_bytes(session, shuffled[short.rules.data]):
            rs.score("short")
        small_model = _fit(session, bench.data.get_path(short.rules.data), short.rules)
        with _count_shuffled_bytes(session, shuffled[short.customers]):
            mined = measure_in_process(lambda: rs.mine(large.data, model="m", **get_mining_options(large)).summary)
        with _count_shuffled_bytes(session, shuffled[short.customers]):
            timing = measure_in_process(lambda: rs.score("short", customers=short.customers).summary)
        bench.print_our_timing("`short`, top 5, Spark", timing, f"{timing.answer['offers']:,} offers")
        _compare_with_transform(bench, session, small_model, timing)
        _compare_with_fpgrowth(bench, rs, session, large, mined)
        bench.print_heading("Bytes shuffled per line", ["Data", "Lines", "mine", "score"])
        for data, totals in shuffled.items():
            line_count = len(pl.read_parquet(bench.data.get_path(data), columns=["basket"]))
            bench.print_row(f"`{data}`", f"{line_count:,}", *(format_figure(total / line_count) for total in totals))
        session.stop()


def _compare_with_fpgrowth(bench: Bench, rs: rulescore.Workspace, session: Any, mining: Mining, timing: Timing) -> None:
    work = f"`{mining.data}` at {mining.min_count}, Spark"
    bench.print_our_timing(work, timing, f"{timing.answer['rules']:,} rules")
    timeout_seconds = PEER_TIMEOUT_FACTOR * timing.wall
    stopper = threading.Timer(timeout_seconds, session.sparkContext.cancelAllJobs)
    stopper.start()
    try:
        peer = measure_in_process(
            lambda: _fit(session, bench.data.get_path(mining.data), mining).associationRules.count()
        )
    except Exception:
        if stopper.is_alive():
            raise
        bench.print_row(
            "",
            "MLlib `FPGrowth.fit`",
            f"over {format_figure(timeout_seconds)}",
            "",
            "",
            f"over {format_figure(PEER_TIMEOUT_FACTOR)}×",
            "stopped",
        )
        return
    finally:
        stopper.cancel()
    bench.print_peer_timing(
        work, "MLlib `FPGrowth.fit`", peer, timing, peer.answer == compute_checksum(rs, "n_both", "rules")[0]
    )


def _read_baskets(session: Any, path: str) -> Any:
    return session.read.parquet(path).groupBy("basket").agg({"item": "collect_list"}).toDF("basket", "items")


def _fit(session: Any, path: str, mining: Mining) -> Any:
    from pyspark.ml.fpm import FPGrowth

    baskets = _read_baskets(session, path).persist()
    support = (mining.min_count - 0.5) / baskets.count()
    model = FPGrowth(minSupport=support, minConfidence=mining.min_confidence, numPartitions=8).fit(baskets)
    model.freqItemsets.persist()
    model.associationRules.persist().count()
    baskets.unpersist()
    return model


def _compare_with_transform(bench: Bench, session: Any, model: Any, timing: Timing) -> None:
    """FPGrowth has no length limit, so its answers are checked against a model without one."""
    short = SCORINGS["short"]
    path = bench.data.get_path(short.customers)
    sample = _read_baskets(session, path).where(f"basket <= {TRANSFORMED}").repartition(8).persist()
    sample.count()
    peer = measure_in_process(
        lambda: model.transform(sample).selectExpr("basket", "explode(prediction) as item").toArrow()
    )
    lines = pl.read_parquet(path)
    first = lines.filter(pl.col("basket") <= TRANSFORMED)
    with rulescore.connect(":memory:") as rs:
        rs.load(bench.data.get_path(short.rules.data), name="baskets", item="item", basket="basket")
        rs.load(first, name="first", item="item", basket="basket")
        rs.mine("baskets", model="m", min_count=short.rules.min_count, max_len=99)
        rs.score("m", customers="first", all=True)
        expected = rs.sql("select cast(customer as bigint), item from scores").to_polars()
    agrees = sorted(expected.rows()) == sorted(pl.from_arrow(peer.answer).rows())
    bench.print_peer_timing("`short`, top 5, Spark", "MLlib `transform`", peer, timing, agrees, len(first) / len(lines))


@contextmanager
def _count_shuffled_bytes(session: Any, totals: list[int]) -> Iterator[None]:
    def written() -> int:
        executors = session._jsc.sc().statusStore().executorList(False)
        return sum(executors.apply(index).totalShuffleWrite() for index in range(executors.size()))

    before = written()
    yield
    totals.append(written() - before)
