"""The steps that read customers, times and long baskets, on a Spark cluster."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rulescore.mining import pairs
from tests.support.mining_oracle import get_executed_steps, get_rule_counts
from tests.support.stores import generate_store

pytestmark = pytest.mark.spark


def test_sequential_rules_with_attributes_and_clustered_tests_equal_those_of_duckdb(
    spark, memory_workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(pairs, "LONG_BASKET_SIZE", 2)
    roles = ("customer", "basket", "item", "time")
    lines = [
        dict(zip(roles, line, strict=True), region=int(line[0][1:]) % 2)
        for line in generate_store(1, n_customers=30, n_visits=6, days=40, n_groups=2, group_size=4)
    ]
    pq.write_table(pa.Table.from_pylist(lines), tmp_path / "lines.parquet")
    options = {"min_count": 3, "max_len": 3, "sequence_window": "10d", "max_p": 0.1, "correct": "none"}
    models = []
    for rs in (spark, memory_workspace):
        rs.load(tmp_path / "lines.parquet", name="shop", attribute="region", **{role: role for role in roles})
        assert rs.mine("shop", model="m", **options).summary["single_customer_rules"]
        assert {"sum_covariances", "add_long_basket_counts"} <= get_executed_steps(rs)
        models.append(get_rule_counts(rs))
    assert models[0] == models[1] != {}
