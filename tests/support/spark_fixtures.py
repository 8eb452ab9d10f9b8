"""A standalone Spark cluster, and workspaces with and without it."""

import pytest

import rulescore
from tests.support.spark_cluster import SparkCluster


@pytest.fixture(scope="module")
def spark_cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # On so few rows, compiling takes far longer than the work.
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        with SparkCluster(tmp_path_factory.mktemp("spark")) as cluster:
            yield cluster


@pytest.fixture(scope="module")
def spark_session(spark_cluster):
    session = spark_cluster.session(**{"spark.sql.codegen.wholeStage": "false", "spark.sql.shuffle.partitions": 2})
    yield session
    session.stop()


@pytest.fixture
def spark(spark_session, duckdb_database):
    return rulescore.connect(duckdb_database, spark=spark_session)


@pytest.fixture
def memory_workspace():
    with rulescore.connect(":memory:") as rs:
        yield rs
