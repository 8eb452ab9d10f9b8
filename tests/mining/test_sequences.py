"""Sequential rules, against brute force."""

import random
from datetime import datetime, timedelta

import pyarrow as pa
import pytest

import rulescore
from rulescore import RulescoreError, UsageError
from rulescore.mining import sequences
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_itemsets, get_rules, load_baskets
from tests.support.mining_oracle import (
    Basket,
    compute_clustered_p_value,
    find_anchors,
    find_sequential_rules,
    get_rule_counts,
    index_rule_counts,
    is_dominated,
    load_history,
)

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

START = datetime(2025, 1, 1)


def generate_history(seed):
    """Times are multiples of 12 hours, so that purchases fall on one day and exactly at the end of a window."""
    generator = random.Random(seed)
    baskets = [
        Basket(f"c{generator.randrange(14)}", frozenset(items), START + timedelta(hours=12 * generator.randrange(80)))
        for items in generate_baskets(seed, 150, 7, longest=4)
    ]
    for customer in range(12):
        baskets += [Basket(f"p{customer}", frozenset(["printer"]), START + timedelta(days=3 * customer))]
        baskets += [Basket(f"p{customer}", frozenset(["ink"]), START + timedelta(days=3 * customer + 2))]
    return [*baskets, Basket("p11", frozenset(["only a follower"]), START + timedelta(days=40))]


def test_sequential_rules_have_the_counts_and_flags_of_brute_force(rs):
    baskets = generate_history(1)
    load_history(rs, baskets)
    for window, length, min_count in [("36h", timedelta(hours=36), 2), ("7d", timedelta(days=7), 1)]:
        anchors = find_anchors(baskets, length)
        expected = find_sequential_rules(anchors, min_count, 0.05, 3)
        options = {"sequence_window": window, "min_count": min_count, "min_confidence": 0.05, "max_len": 3}
        rs.mine("shop", model="m", max_customer_share=1, **options)
        assert get_rule_counts(rs) == index_rule_counts(expected)
    rules = get_rules(rs)
    assert {(("i0",), "i0"), (("printer",), "ink"), (("printer",), "only a follower")} <= rules.keys()
    assert (("ink",), "printer") not in rules
    for rule in expected:
        more_general = [other for other in expected if other.rhs == rule.rhs and set(other.lhs) < set(rule.lhs)]
        assert rules[rule.lhs, rule.rhs]["redundant"] == any(o.confidence >= rule.confidence for o in more_general)

    rs.itemsets("m", closed=True)
    counts = oracle.itemsets([anchor.items for anchor in anchors])
    assert {items: (row["n"], row["closed"]) for items, row in get_itemsets(rs).items()} == {
        items: (n, all(counts[other] < n for other in counts if set(other) > set(items)))
        for items, n in counts.items()
        if len(items) <= 3
    }
    assert list(rs.sql("select sequence_window, since from rulescore.stored_versions where version = 2")) == [
        {"sequence_window": "7d", "since": "7d"}
    ]


def test_other_options_apply_to_sequential_rules(rs):
    baskets = generate_history(2)
    hierarchy = pa.table({"item": ["i1", "i2", "ink"], "aisle": ["food", "food", "office"]})
    load_history(rs, baskets, hierarchy=hierarchy)
    anchors = find_anchors(baskets, timedelta(days=5))
    rules = [rule for rule in find_sequential_rules(anchors, 3, 0.1, 3) if not is_dominated(rule, anchors, 0.5)]
    for options, is_expected in [
        ({}, lambda rule: True),
        ({"rhs": "food", "lhs_contains": "i1"}, lambda rule: rule.rhs in ("i1", "i2") and "i1" in rule.lhs),
        ({"max_p": 0.05, "correct": "none"}, lambda rule: compute_clustered_p_value(rule, anchors) <= 0.05),
    ]:
        assert rs.mine("shop", model="m", sequence_window="5d", min_count=3, max_len=3, **options).summary["rules"]
        assert get_rule_counts(rs) == index_rule_counts(filter(is_expected, rules))
    rs.mine("shop", model="m", sequence_window="5d", level="aisle")
    rule = get_rules(rs)[("food",), "food"]
    food_anchors = [anchor for anchor in anchors if anchor.items & {"i1", "i2"}]
    assert (rule["n_lhs"], rule["n_baskets"]) == (len(food_anchors), len(anchors))
    assert rule["n_both"] == sum(bool(anchor.followers & {"i1", "i2"}) for anchor in food_anchors)


def test_unsuitable_input_is_refused_with_its_cause(duckdb_database, monkeypatch):
    rs = rulescore.connect(duckdb_database)
    for options in ({"by": "customer"}, {"include_anonymous": True}, {"sequence_window": "0d"}):
        with pytest.raises(UsageError, match="--sequence-window"):
            rs.mine("shop", model="m", **{"sequence_window": "7d"} | options)
    load_baskets(rs, ["ab"], name="undated")
    with pytest.raises(RulescoreError, match="needs customers and times"):
        rs.mine("undated", model="m", sequence_window="7d")
    load_history(rs, generate_history(1) + [Basket("guest", frozenset("ab"), START)] * 100, guest="none")
    with pytest.raises(RulescoreError, match="Use a shorter window"):
        rs.mine("shop", model="m", sequence_window="9w")
    monkeypatch.setattr(sequences, "MAX_CUSTOMER_ROWS", 10_000)
    with pytest.raises(RulescoreError, match='Customer "guest" has so many baskets'):
        rs.mine("shop", model="m", sequence_window="7d")
