"""Customer attributes on left sides, segments, and mining on the compute engine."""

import random
import re
from datetime import datetime, timedelta

import pyarrow as pa
import pytest

import rulescore
from rulescore import RulescoreError
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_column
from tests.support.mining_oracle import (
    Basket,
    find_anchors,
    find_sequential_rules,
    get_rule_counts,
    index_rule_counts,
    load_history,
)

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

AGES = {f"c{number}": ["young", "old", None][number % 3] for number in range(15)}
HIERARCHY = pa.table({"item": ["i0", "i1", "i2", "i3"], "aisle": ["g0", "g0", "g1", "g2"]})


def load_shop(rs):
    """Return the loaded baskets, each with its customer's attribute as an item."""
    generator = random.Random(1)
    baskets = [
        Basket(generator.choice(sorted(AGES)), frozenset(items), datetime(2025, 1, 1) + timedelta(days=key // 3))
        for key, items in enumerate(generate_baskets(1, 80, 6, longest=4))
    ]
    attributes = pa.table({"customer": list(AGES), "age": list(AGES.values())})
    load_history(rs, baskets, attributes=attributes, hierarchy=HIERARCHY)
    return [
        Basket(b.customer, b.items | {f"age={AGES[b.customer]}"} if AGES[b.customer] else b.items, b.time)
        for b in baskets
    ]


def index_product_rules(rules):
    return index_rule_counts(rule for rule in rules if not rule.rhs.startswith("age="))


def test_attributes_are_on_left_sides_only(rs):
    baskets = load_shop(rs)
    options = {"model": "m", "min_count": 3, "max_len": 3, "max_customer_share": 1}
    rules = oracle.rules([basket.items for basket in baskets], 3, max_len=3)
    rs.mine("shop", **options)
    assert get_rule_counts(rs) == index_product_rules(rules)
    rs.mine("shop", lhs_contains="age", **options)
    assert get_rule_counts(rs) == index_product_rules(rule for rule in rules if "age=" in rule.lhs[0]) != {}
    rs.mine("shop", exclude="age", **options)
    assert get_rule_counts(rs) == index_product_rules(rule for rule in rules if "age=" not in rule.lhs[0])
    rs.mine("shop", sequence_window="5d", **options)
    anchors = find_anchors(baskets, timedelta(days=5))
    assert get_rule_counts(rs) == index_product_rules(find_sequential_rules(anchors, 3, 0.1, 3))
    rs.mine("shop", level="aisle", by="customer", **options)
    assert "age=old" in get_column(rs.rules("m"), "lhs")
    assert set(get_column(rs.rules("m"), "rhs")) == {"g0", "g1", "g2"}
    with pytest.raises(RulescoreError, match="can only be on a left side"):
        rs.mine("shop", rhs="age=old", **options)

    rs.mine("shop", where="age = 'old'", **options | {"max_len": 2})
    segment = [basket.items for basket in baskets if "age=old" in basket.items]
    assert get_rule_counts(rs) == index_product_rules(oracle.rules(segment, 3, max_len=2))
    assert "Counted again" in rs.itemsets("m", closed=True).notes[0]


def test_the_compute_engine_mines_the_same_model_and_sends_only_the_result(postgres_database, capsys):
    rs = rulescore.connect(postgres_database)
    load_shop(rs)
    embedded = rulescore.connect(postgres_database, compute_engine="duckdb", show_sql=True)
    for options in [
        {"min_count": 2, "max_len": 2, "max_p": 0.3, "correct": "none", "negative": True},
        {"top_k": 9, "level": "all", "rhs": ["g0", "i2"], "sequence_window": "5d"},
    ]:
        models = []
        for workspace in (rs, embedded):
            assert workspace.mine("shop", model="m", **options).summary["rules"]
            itemsets = [(row["items"], row["n"]) for row in workspace.itemsets("m", closed=True)]
            models.append((get_rule_counts(rs), itemsets))
        assert models[0] == models[1]
    created_tables = re.findall(
        r"-- mining/(?:apriori:count_|pairs:count_|lattice:|rules:)\w+\ncreate table (\S+)", capsys.readouterr().err
    )
    assert any("link_subsets" in table for table in created_tables)
    assert all(table.startswith("rulescore_work_") for table in created_tables), (
        "DuckDB's work tables have this prefix."
    )
