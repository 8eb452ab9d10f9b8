"""The options of load give the same offers on Spark as on DuckDB."""

import pyarrow.parquet as pq
import pytest

from tests.support.dataset_reading import ROLES, build_frame, generate_lines
from tests.support.loaded import write_file

pytestmark = pytest.mark.spark


def test_returns_attributes_guests_and_aliases_give_the_offers_of_duckdb(spark, memory_workspace, tmp_path):
    pq.write_table(build_frame(generate_lines(5, "bigint", is_messy=True)), tmp_path / "sales.parquet")
    options = {
        "guest": 8,
        "attribute": "country",
        "attributes": write_file(tmp_path, "customer,age\n3,young\n6,young\n99,young\n", "people.csv"),
        "item_aliases": write_file(tmp_path, "item,successor\n6,5\n", "aliases.csv"),
    }
    offers = []
    for rs in (memory_workspace, spark):
        rs.load(tmp_path / "sales.parquet", name="shop", **ROLES, **options)
        rs.mine("shop", model="m", min_count=1, max_len=2, max_customer_share=1)
        rs.score("m", output=tmp_path / f"offers{len(offers)}.parquet")
        rows = pq.read_table(tmp_path / f"offers{len(offers)}.parquet").to_pylist()
        offers.append(sorted((row["customer"], row["rank"], row["item"], row["lhs"]) for row in rows))
    assert offers[0] == offers[1]
    assert "99" in {customer for customer, *_ in offers[0]}
