"""Flags, constrained searches, the top k, hierarchies and the listing filters, against brute force."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulescore
from rulescore import RulescoreError, UsageError
from rulescore.mining import apriori
from tests.support import oracle
from tests.support.helpers import (
    baskets_of_items,
    generate_baskets,
    get_column,
    get_itemsets,
    get_offers,
    get_rules,
    load_baskets,
    load_lines,
    mine_baskets,
)
from tests.support.mining_oracle import get_executed_steps

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

FLAGS = ("closed", "maximal", "generator")


def compute_flags(baskets, min_count, is_allowed=lambda items: True):
    counts = {frozenset(items): n for items, n in oracle.itemsets(baskets, min_count).items() if is_allowed(items)}
    counts[frozenset()] = len(baskets)
    return {
        tuple(sorted(items)): (
            all(other < n for larger, other in counts.items() if larger > items),
            not any(larger > items for larger in counts),
            all(counts[items - {item}] > n for item in items),
        )
        for items, n in counts.items()
    }


def get_flags(rs):
    return {items: tuple(row[flag] for flag in FLAGS) for items, row in get_itemsets(rs).items()}


def is_redundant(rule, rules):
    return any(r.rhs == rule.rhs and set(r.lhs) < set(rule.lhs) and r.confidence >= rule.confidence for r in rules)


def assert_rules(rs, expected):
    actual = {
        key: (r["n_both"], r["n_lhs"], r["n_rhs"], r["n_baskets"], r["redundant"]) for key, r in get_rules(rs).items()
    }
    assert actual == {
        (r.lhs, r.rhs): (r.n_both, r.n_lhs, r.n_rhs, r.n_baskets, is_redundant(r, expected)) for r in expected
    }


def load_weighted(rs, baskets, **options):
    """Load baskets with weights, and return the copies that they represent."""
    lines = [(key, item, 1 + key % 3) for key, items in enumerate(baskets) for item in items]
    load_lines(rs, "basket item weight", lines, **options)
    return [items for key, items in enumerate(baskets) for _ in range(1 + key % 3)]


@given(baskets_of_items, st.integers(1, 3), st.integers(1, 6), st.sampled_from([0, 0.6]))
def test_flags_are_true_of_the_data_whatever_the_length_limit(rs, baskets, min_count, max_len, min_confidence):
    mine_baskets(rs, baskets, min_count=min_count, max_len=max_len, min_confidence=min_confidence)
    assert_rules(rs, oracle.rules(baskets, min_count, min_confidence, max_len))
    expected_flags = compute_flags(baskets, min_count)
    for items, flags in get_flags(rs).items():
        assert all(flag in (None, expected) for flag, expected in zip(flags, expected_flags[items], strict=True))
        assert None not in flags or len(items) == max_len
    closed = rs.itemsets("m", closed=True)
    stored_flags = get_flags(rs)
    assert stored_flags == {items: expected_flags[items] for items in oracle.itemsets(baskets, min_count, max_len)}
    assert len(closed) == sum(flags[0] for flags in stored_flags.values())


def test_closed_and_maximal_sets_of_two_baskets(rs):
    assert mine_baskets(rs, "abcd cdef").summary["itemsets"] == 27
    assert {r["items"]: r["n"] for r in rs.itemsets("m", closed=True)} == {"a, b, c, d": 1, "c, d, e, f": 1, "c, d": 2}
    assert get_column(rs.itemsets("m", maximal=True), "items") == ["a, b, c, d", "c, d, e, f"]
    rs.mine("shop", model="m", min_count=1, max_len=2)
    assert get_column(rs.itemsets("m", closed=True), "items") == ["c, d"]
    assert not rs.itemsets("m", maximal=True)
    assert get_column(rs.itemsets("m", contains="a", generator=True, where="size = 1"), "items") == ["a"]


def test_flags_are_not_computed_from_data_that_has_changed(rs):
    mine_baskets(rs, "abcd cdef", max_len=2)
    load_baskets(rs, ["abcd", "cdea"])
    with pytest.raises(RulescoreError, match="has changed since it was mined"):
        rs.itemsets("m", closed=True)


def test_a_rule_is_redundant_when_a_more_general_one_is_as_confident(rs):
    mine_baskets(rs, "2×abc 2×ac b")
    rules = get_rules(rs)
    assert (rules[("a", "b"), "c"]["redundant"], rules[("a",), "c"]["redundant"]) == (True, False)
    kept = [key for key, row in rules.items() if not row["redundant"]]
    assert len(rs.rules("m", non_redundant=True)) == len(kept)
    rs.sql("update rulescore.stored_rules set redundant = null")
    assert get_column(rs.rules("m", non_redundant=True), "rule_id") == [rules[key]["rule_id"] for key in kept]
    rs.mine("shop", model="m", min_count=1, non_redundant=True)
    assert list(get_rules(rs)) == kept


CONSTRAINTS = [
    {"rhs": ["i7"]},
    {"rhs": ["i0", "i5"], "lhs_contains": ["i5", "i3"]},
    {"rhs": ["i2", "i6"], "lhs_only": ["i0", "i1", "i2"]},
    {"lhs_only": ["i0", "i4", "i1"]},
    {"lhs_only": ["i0", "i1"], "lhs_contains": ["i6"]},
    {"lhs_contains": ["i4"], "exclude": ["i1"]},
]


def satisfies_constraints(rule, rhs=(), lhs_only=(), lhs_contains=(), exclude=()):
    return (
        (not rhs or rule.rhs in rhs)
        and (not lhs_only or {*rule.lhs} <= {*lhs_only, *lhs_contains})
        and (not lhs_contains or {*rule.lhs} & {*lhs_contains})
        and not {*rule.lhs, rule.rhs} & {*exclude}
    )


@pytest.mark.parametrize(("min_density", "plan_step"), [(0, "build_item_bitmaps"), (2, "count_pairs")])
def test_a_constrained_search_finds_exactly_the_requested_rules(rs, monkeypatch, min_density, plan_step):
    monkeypatch.setattr(apriori, "MIN_DENSITY", min_density)
    baskets = load_weighted(rs, generate_baskets(5, 150, 9, longest=10))
    all_rules, counts = oracle.rules(baskets, 4, 0.2, 5), oracle.itemsets(baskets, 4)
    for constraints in CONSTRAINTS:
        rs.mine("shop", model="m", min_count=4, min_confidence=0.2, max_len=5, **constraints)
        expected = [rule for rule in all_rules if satisfies_constraints(rule, **constraints)]
        assert expected
        assert plan_step in get_executed_steps(rs)
        assert_rules(rs, expected)
        assert all(row["n"] == counts[items] for items, row in get_itemsets(rs).items())
    rs.itemsets("m", generator=True)
    expected_flags = compute_flags(baskets, 4, lambda items: "i1" not in items)
    assert all(flags == expected_flags[items] for items, flags in get_flags(rs).items())


def test_lhs_only_differs_from_lhs_contains(rs):
    mine_baskets(rs, "2×abz", rhs="z", lhs_only="a")
    assert list(get_rules(rs)) == [(("a",), "z")]
    rs.mine("shop", model="m", min_count=1, rhs="z", lhs_contains="a")
    assert list(get_rules(rs)) == [(("a",), "z"), (("a", "b"), "z")]
    assert rs.mine("shop", model="m", min_count=3, rhs="z").summary["rules"] == 0
    with pytest.raises(RulescoreError, match=r'--rhs: there is no item "Z".*Did you mean "z"'):
        rs.mine("shop", model="m", rhs="Z")


def test_unrelated_itemsets_do_not_count_towards_the_limit_of_a_constrained_search(rs):
    load_baskets(rs, [[f"x{number}" for number in range(30)]] * 2 + [["x0", "x1", "z"]] * 2)
    assert rs.mine("shop", model="m", min_count=2, max_len=30, max_itemsets=100, rhs="z").summary["rules"] == 3


def test_top_k_gives_the_most_frequent_rules(rs):
    baskets = load_weighted(rs, generate_baskets(6, 80, 8))
    all_rules = sorted(oracle.rules(baskets, 1, 0.5), key=lambda rule: (-rule.n_both, rule.order("confidence")))
    for k, constraints in [(1, {}), (25, {}), (6, {"rhs": ["i1"]})]:
        result = rs.mine("shop", model="m", top_k=k, min_confidence=0.5, **constraints)
        expected = [rule for rule in all_rules if satisfies_constraints(rule, **constraints)][:k]
        assert_rules(rs, expected)
        assert result.summary["min_count"] == expected[-1].n_both
    result = rs.mine("shop", model="m", top_k=10_000, min_confidence=0.5, min_count=20)
    assert result.summary["rules"] == sum(rule.n_both >= 20 for rule in all_rules)
    assert "That is all there are" in result.notes[1]
    with pytest.raises(RulescoreError, match="Lower --top-k"):
        rs.mine("shop", model="m", top_k=10_000, max_itemsets=30)


GROUPS = {
    "i0": ["food > misc", "food"],
    "i1": ["food > misc", "food"],
    "i2": ["food > dairy", "food"],
    "i3": ["i6 > misc", "i6"],
    "i4": ["i6 > misc", "i6"],
    "new": ["i6 > misc", "i6"],
}
"""One department has the name of an item, i5 and i6 have no group, and nobody has bought "new" yet."""


HIERARCHY = pa.Table.from_pylist(
    [{"item": item, "category": low.partition(" > ")[2], "department": top} for item, (low, top) in GROUPS.items()]
)


def list_nodes(item):
    return [item, *("i6 (department)" if path == "i6" else path for path in GROUPS.get(item, []))]


def is_unrelated(items):
    return all(len({*items} & {*list_nodes(item)}) < 2 for item in GROUPS)


@pytest.mark.parametrize(("min_density", "plan_step"), [(0, "build_item_bitmaps"), (2, "count_pairs")])
def test_mining_across_levels_leaves_out_an_item_with_its_own_group(rs, monkeypatch, min_density, plan_step):
    monkeypatch.setattr(apriori, "MIN_DENSITY", min_density)
    bought = load_weighted(rs, generate_baskets(7, 60, 7), hierarchy=HIERARCHY)
    baskets = [{node for item in items for node in list_nodes(item)} for items in bought]
    expected = [rule for rule in oracle.rules(baskets, 5, 0.3, 3) if is_unrelated([*rule.lhs, rule.rhs])]
    rs.mine("shop", model="m", min_count=5, min_confidence=0.3, max_len=3, level="all")
    assert plan_step in get_executed_steps(rs)
    assert_rules(rs, expected)
    rs.itemsets("m", maximal=True)
    expected_flags = compute_flags(baskets, 5, is_unrelated)
    assert get_flags(rs) == {items: flags for items, flags in expected_flags.items() if 0 < len(items) <= 3}
    rs.mine("shop", model="m", min_count=5, min_confidence=0.3, max_len=3, level="all", rhs="food > dairy")
    assert_rules(rs, [rule for rule in expected if rule.rhs == "food > dairy"])


def test_rules_between_groups_are_mined_and_scored(rs):
    baskets = [["i0", "i1", "i3"], ["i1", "i4"], ["i2"], ["i6"], ["i0", "i5"]]
    load_baskets(rs, baskets)
    with pytest.raises(RulescoreError, match="Load it with --hierarchy"):
        rs.mine("shop", model="m", level="category")
    load_baskets(rs, baskets, hierarchy=HIERARCHY)
    with pytest.raises(RulescoreError, match="Its levels are: item, category, department"):
        rs.mine("shop", model="m", level="aisle")
    result = rs.mine("shop", model="m", min_count=2, level="Department")
    assert "Left out 2 items with no group at this level." in result.notes
    rule = get_rules(rs)[("food",), "i6 (department)"]
    assert (rule["n_both"], rule["n_lhs"], rule["n_rhs"], rule["n_baskets"]) == (2, 4, 2, 5)
    load_baskets(rs, [["new"], ["i6"], ["i2"]], name="visitors")
    rs.score("m", customers="visitors")
    assert get_offers(rs) == {"1": [("food", "i6 (department)")], "3": [("i6 (department)", "food")]}
    rs.mine("shop", model="m", min_count=1, level=["item", "2"], exclude=["food > misc", "i5"], max_len=1)
    assert {items[0]: row["n"] for items, row in get_itemsets(rs).items()} == {
        **dict.fromkeys(["i2", "i3", "i4", "i6", "food"], 1),
        "i6 (department)": 2,
    }


def test_a_group_in_an_option_selects_its_members(rs):
    baskets = generate_baskets(9, 60, 7)
    load_baskets(rs, baskets, hierarchy=HIERARCHY)
    expected = [
        rule for rule in oracle.rules(baskets, 3) if satisfies_constraints(rule, ["i0", "i1", "i2"], (), ["i3", "i4"])
    ]
    options = {"rhs": "food", "lhs_contains": "i6 > misc"}
    rs.mine("shop", model="m", min_count=3, **options)
    assert_rules(rs, expected)
    rs.mine("shop", model="m", min_count=3)
    assert len(rs.rules("m", **options)) == len(expected) > 0
    rs.mine("shop", model="m", min_count=3, level="category", rhs="food")
    assert set(get_column(rs.rules("m"), "rhs")) == {"food > misc", "food > dairy"}


def test_rules_are_filtered_and_sorted(rs):
    baskets = generate_baskets(8, 100, 6)
    mine_baskets(rs, baskets, min_count=3)
    all_rules = sorted(oracle.rules(baskets, 3), key=lambda rule: rule.order("lift"))
    listed = rs.rules("m", sort="lift", where="n_both > 3 -- not the rarest", rhs=["i1", "i2"], lhs_contains="i3")
    assert [(row["lhs"], row["rhs"]) for row in listed] == [
        (", ".join(r.lhs), r.rhs)
        for r in all_rules
        if r.n_both > 3 and satisfies_constraints(r, ["i1", "i2"], (), ["i3"])
    ]
    by_p = rs.rules("m", sort="p-value", where="Kulczynski > 0 and lhs not like '%:x?'")
    order = [(row["lift"] <= 1, row["p_value"]) for row in by_p]
    assert order == sorted(order)
    assert {"p_value", "kulczynski"} <= set(by_p.brief)
    with pytest.raises(UsageError, match='Did you mean "lift"'):
        rs.rules("m", sort="lifts")
    with pytest.raises(RulescoreError, match=r"(?s)--where cannot be applied.*The columns are: model, rule_id"):
        rs.rules("m", where="n > 1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 5, "negative": True}, "exclude each other"),
        ({"correct": "bh"}, "--correct needs --max-p"),
        ({"max_p": 0}, "above 0"),
        ({"rhs": "a", "exclude": "a"}, "Name it only once"),
    ],
)
def test_options_that_contradict_are_refused(duckdb_database, options, message):
    with pytest.raises(UsageError, match=message):
        rulescore.connect(duckdb_database).mine("shop", model="m", **options)
