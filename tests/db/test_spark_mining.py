"""The options of mine that add steps on the engine that holds the baskets."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.helpers import generate_baskets

pytestmark = pytest.mark.spark


def test_aimed_negated_and_grouped_rules_are_those_of_duckdb(spark, memory_workspace, tmp_path):
    lines = [{"basket": key, "item": item} for key, items in enumerate(generate_baskets(12, 300, 12)) for item in items]
    groups = [{"item": f"i{number}", "aisle": f"g{number % 3}"} for number in range(10)]
    pq.write_table(pa.Table.from_pylist(lines), tmp_path / "lines.parquet")
    pq.write_table(pa.Table.from_pylist(groups), tmp_path / "groups.parquet")
    options = {"min_count": 8, "max_len": 3, "level": "all", "exclude": "i4", "rhs": ["g2", "i3"], "correct": "none"}
    found = []
    for rs in (spark, memory_workspace):
        rs.load(
            tmp_path / "lines.parquet", name="shop", basket="basket", item="item", hierarchy=tmp_path / "groups.parquet"
        )
        rs.mine("shop", model="m", negative=True, **options)
        found.append((list(rs.rules("m")), list(rs.itemsets("m", closed=True))))
    assert found[0] == found[1]
    assert {"positive", "not both"} <= {row["form"] for row in found[0][0]}
