"""The `rules` and `itemsets` listings."""

import math

import pytest

from tests.support import oracle
from tests.support.helpers import get_column, load_lines, mine_baskets, parse_baskets
from tests.support.mining_oracle import get_rule_counts, index_rule_counts

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def test_both_sides_have_labels_and_rule_weight_is_null_unless_tuned(rs):
    lines = [(1, "a", "Tea"), (1, "b", None), (1, "c", "Milk")]
    load_lines(rs, "basket item label", lines)
    rs.mine("shop", model="m", min_count=1)
    for rows in (rs.rules("m", sort="rule_weight"), rs.sql("select * from rules")):
        labels = {(row["lhs"], row["rhs"]): (row["lhs_label"], row["label"], row["rule_weight"]) for row in rows}
        assert labels["a, b", "c"] == ("Tea, b", "Milk", None)
        assert labels["b", "a"] == (None, "Tea", None)
    assert {"lhs_label", "label"} <= set(rs.rules("m").brief)
    assert {row["items"]: row["labels"] for row in rs.itemsets("m")}["a, c"] == "Tea, Milk"


def test_min_lift_unique_pairs_and_the_lift_of_itemsets(rs):
    baskets = parse_baskets("3×abc 2×ab 3×a 2×bc 2×c 3×de 5×d")
    mine_baskets(rs, baskets, min_lift=2)
    expected = [rule for rule in oracle.rules(baskets) if rule.lift >= 2]
    assert any(rule.lift > 2 for rule in expected)
    assert get_rule_counts(rs) == index_rule_counts(expected)
    rs.mine("shop", model="m", min_count=1, min_lift=2.5)
    assert (("d",), "e", False, False) in get_rule_counts(rs), "A lift of exactly 2.5 reaches the threshold."

    rs.mine("shop", model="m", min_count=1)
    first_rows = {}
    for row in rs.rules("m", sort="coverage"):
        first_rows.setdefault(frozenset([row["lhs"], row["rhs"]]), row)
    assert list(rs.rules("m", sort="coverage", unique_pairs=True)) == list(first_rows.values())
    assert len(rs.rules("m", rhs="e", unique_pairs=True)) == 1

    counts = oracle.itemsets(baskets)
    lifts = {
        ", ".join(items): n / len(baskets) / math.prod(counts[item,] / len(baskets) for item in items)
        for items, n in counts.items()
    }
    itemsets = rs.itemsets("m", sort="lift")
    assert get_column(itemsets, "lift") == pytest.approx(sorted(lifts.values(), reverse=True))
    assert {row["items"]: row["lift"] for row in rs.sql("select * from itemsets")} == pytest.approx(lifts)
    assert get_column(rs.itemsets("m", sort="size", where="lift = 2.5 or size = 3"), "items") == ["a, b, c", "d, e"]
