import random

import pyarrow as pa
import pytest

from rulescore.datasets.relations import open_dataset
from rulescore.mining import support_counting
from rulescore.mining.baskets import select_baskets
from rulescore.options.mining import Mine
from rulescore.results import Result
from tests.support.helpers import generate_baskets, load_lines

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def test_any_itemset_is_counted_exactly(rs, monkeypatch):
    monkeypatch.setattr(support_counting, "MAX_PARTITION_BYTES", 40_000)
    baskets, generator = generate_baskets(4, 6000, 20, longest=12), random.Random(1)
    lines = [(number, item, 1 + number % 3) for number, items in enumerate(baskets) for item in items]
    load_lines(rs, "basket item weight", lines)
    names = [*sorted({item for items in baskets for item in items}), "never bought"]
    itemsets = [generator.sample(names, generator.randint(1, 5)) for _ in range(200)]
    members = pa.Table.from_pylist(
        [{"itemset_id": key, "item_id": names.index(item) + 1} for key, items in enumerate(itemsets) for item in items]
    )

    def count_itemsets(db, options):
        selected = select_baskets(db, open_dataset(db, "shop"), options)
        counts = support_counting.count_itemsets(db, selected, db.ingest(members.to_reader()))
        assert db.context.steps["mining/support_counting:count_intersections"].statements > 1
        return Result(summary=dict(map(tuple, db.fetch_rows("catalog:select_all", relation=counts))))

    weighted_baskets = [(set(items), 1 + number % 3) for number, items in enumerate(baskets)]
    assert rs._write(count_itemsets, Mine("shop", model="m")).summary == {
        key: sum(weight for basket, weight in weighted_baskets if basket.issuperset(items))
        for key, items in enumerate(itemsets)
    }
