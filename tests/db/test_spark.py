"""Mining and scoring on a real standalone cluster. `make test-spark` runs these."""

import threading
import time
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rulescore
from rulescore import RulescoreError, UsageError
from rulescore.db.spark import Spark
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_column, get_itemsets, get_offers, get_rules

pytestmark = pytest.mark.spark

ODD_NAMES = ["a,b", "{x'}", "${env:HOME}", "back\\slash\\", "`tick`", "%s", ":x", " e\u0301 "]
BASKETS = generate_baskets(11, 300, 16)
RENAMED = {f"i{number}": name for number, name in enumerate(ODD_NAMES)}


def write_lines(path, baskets):
    lines = [
        {
            "order": number,
            "who `is`": number % 200 + 0.0,
            "item": RENAMED.get(item, item),
            "day": f"2026-01-{number % 28 + 1:02}",
        }
        for number, items in enumerate(baskets)
        for item in items
    ]
    pq.write_table(pa.Table.from_pylist(lines), path)
    return {"name": "shop", "item": "item", "basket": "order", "customer": "who `is`", "time": "day"}


def test_quick_mining_and_scoring_give_the_rows_of_duckdb(spark, memory_workspace, tmp_path):
    columns = write_lines(tmp_path / "lines.parquet", BASKETS)
    for rs in (spark, memory_workspace):
        rs.load(tmp_path / "lines.parquet", **columns)
        rs.mine("shop", model="m", min_count=6, max_len=3)
        rs.score("m", top=3)
    assert list(spark.rules("m")) == list(memory_workspace.rules("m"))
    assert list(spark.scores("m")) == list(memory_workspace.scores("m"))
    assert {"é", "${env:HOME}", "back\\slash\\"} <= set(get_column(spark.scores("m"), "item"))
    assert not spark.sql("select * from dataset_lines")


@pytest.mark.parametrize(("n_items", "weight"), [(30, 1), (4, 3)])
def test_itemsets_and_rules_match_the_oracle(spark, spark_session, n_items, weight):
    baskets = generate_baskets(12, 400, n_items)
    lines = [(number, item, 1 + number % weight) for number, items in enumerate(baskets) for item in items]
    spark_session.createDataFrame(pa.table(list(zip(*lines, strict=True)), ["b", "i", "w"])).createOrReplaceTempView(
        "sales"
    )
    spark.load(table="sales", name="shop", item="i", basket="b", weight="w" if weight > 1 else None)
    spark.mine("shop", model="m", min_count=4, max_len=5)
    expanded = [items for number, items in enumerate(baskets) for _ in range(1 + number % weight)]
    assert {items: row["n"] for items, row in get_itemsets(spark).items()} == oracle.itemsets(expanded, 4, 5)
    assert set(get_rules(spark)) == {(rule.lhs, rule.rhs) for rule in oracle.rules(expanded, 4, 0.1, 5)}


@pytest.mark.parametrize(
    "options",
    [
        {"all": True},
        {"rhs": ["${env:HOME}", "i9"]},
        {"combine": "sum", "fallback": "popular", "since": "10d", "suppress": pa.table({"customer": [1, 2]})},
    ],
)
def test_a_model_from_another_engine_scores_on_spark(spark_session, postgres_database, tmp_path, options):
    columns = write_lines(tmp_path / "lines.parquet", BASKETS)
    here, there = rulescore.connect(postgres_database), rulescore.connect(postgres_database, spark=spark_session)
    here.load(tmp_path / "lines.parquet", **columns)
    here.mine("shop", model="m", min_count=4)
    here.score("m", **options)
    there.load(tmp_path / "lines.parquet", **columns | {"name": "lake"})
    there.score("m", name="far", customers="lake", **options)
    assert get_offers(there, "far") == get_offers(here)


def test_offers_go_to_a_table_or_directory_and_onto_the_customer_record(
    spark, spark_session, memory_workspace, tmp_path
):
    columns = write_lines(tmp_path / "lines.parquet", BASKETS)
    spark_session.range(250).createOrReplaceTempView("crm")
    for rs in (spark, memory_workspace):
        rs.load(tmp_path / "lines.parquet", **columns)
        rs.mine("shop", model="m", min_count=10, max_len=2)
    for top in (1, 2):
        spark.score("m", top=top, into="offers")
        assert spark_session.table("offers").count() == memory_workspace.score("m", top=top).summary["offers"]
    spark.append("m", to="crm", key="id", into="mailing")
    expected = memory_workspace.append("m", to=pa.table({"id": range(250)}), key="id")
    assert spark_session.table("mailing").orderBy("id").toArrow().to_pylist() == list(expected)

    offers = spark.score("m", output=tmp_path / "offers").summary["offers"]
    with pytest.raises(RulescoreError, match="is kept"):
        spark.score("m", output=tmp_path / "offers", rhs="i15", guard=0.99)
    assert len(pq.read_table(tmp_path / "offers")) == offers
    assert not list(tmp_path.glob("offers.*"))
    with pytest.raises(RulescoreError, match="did not write it"):
        spark.score("m", output=tmp_path)


def test_what_does_not_run_on_spark_is_refused_by_name(spark, duckdb_database, tmp_path):
    columns = write_lines(tmp_path / "lines.parquet", BASKETS)
    with pytest.raises(UsageError, match="--collapse"):
        spark.load(tmp_path / "lines.parquet", collapse=True, **columns)
    spark.load(tmp_path / "lines.parquet", **columns)
    spark.import_(pa.table({"lhs": ["i9"], "rhs": ["i10"], "confidence": [0.5]}), model="m")
    with pytest.raises(UsageError, match="--incremental"):
        spark.score("m", customers="shop", incremental=True)
    with pytest.raises(UsageError, match="tune cannot run on Spark"):
        spark.tune("shop", model="m")
    with pytest.raises(UsageError, match="--spark MASTER_URL"):
        rulescore.connect(duckdb_database).mine("shop", model="m")


def test_the_job_survives_a_worker_killed_in_mid_run(spark, spark_session, spark_cluster, memory_workspace, tmp_path):
    columns = write_lines(tmp_path / "lines.parquet", generate_baskets(13, 20_000, 200))
    spark.load(tmp_path / "lines.parquet", **columns)
    memory_workspace.load(tmp_path / "lines.parquet", **columns)
    tracker = spark_session.sparkContext.statusTracker()
    last_before = max(tracker.getJobIdsForGroup())  # Spark remembers only so many, so their number may not grow.
    finished = threading.Event()

    def kill_a_worker():
        while not finished.is_set():
            if max(tracker.getJobIdsForGroup()) > last_before + 40 and tracker.getActiveStageIds():
                return spark_cluster.kill(spark_cluster.processes[1])
            time.sleep(0.01)
        return None

    killer = threading.Thread(target=kill_a_worker)
    killer.start()
    try:
        spark.mine("shop", model="m", min_count=40)
    finally:
        finished.set()
        killer.join()
    assert spark_cluster.processes[1].poll() is not None
    spark.score("m")
    memory_workspace.mine("shop", model="m", min_count=40)
    memory_workspace.score("m")
    assert list(spark.scores("m")) == list(memory_workspace.scores("m"))


def test_quick_a_failed_rename_keeps_the_old_offers(spark_session, tmp_path, monkeypatch):
    class RefusingFileSystem:
        """Hadoop's file system, except that it cannot move a new directory to its final name."""

        def __getattr__(self, name):
            return getattr(file_system, name)

        def rename(self, source, target):
            is_new = target.getName() == "offers" and not source.getName().endswith(".old")
            return not is_new and file_system.rename(source, target)

    with closing(Spark(spark_session)) as engine:
        with engine.publishing("select 1 as offer", None, str(tmp_path / "offers")):
            file_system = engine._get_file_system(str(tmp_path))
        monkeypatch.setattr(engine, "_get_file_system", lambda _: RefusingFileSystem())
        with (
            pytest.raises(RulescoreError, match="Cannot move"),
            engine.publishing("select 2 as offer", None, str(tmp_path / "offers")),
        ):
            pass
    assert pq.read_table(tmp_path / "offers").to_pylist() == [{"offer": 1}]
    assert [path.name for path in tmp_path.iterdir()] == ["offers"]


def test_quick_spark_connect_and_a_table_in_an_in_memory_catalog_are_refused(spark_session):
    with pytest.raises(UsageError, match="Spark Connect"):
        Spark(f"sc://{spark_session.sparkContext.master.removeprefix('spark://')}")
    with (
        closing(Spark(spark_session.sparkContext.master)) as engine,
        pytest.raises(UsageError, match="catalog is in memory"),
        engine.publishing("select 1", "offers", None),
    ):
        pass
