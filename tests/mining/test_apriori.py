"""Frequent itemsets and rules under each plan of the search, against brute force."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulescore
from rulescore import RulescoreError, UsageError
from tests.support import oracle
from tests.support.helpers import (
    baskets_of_items,
    generate_baskets,
    get_column,
    get_itemsets,
    get_rules,
    load_baskets,
    load_lines,
    mine_baskets,
)
from tests.support.mining_oracle import get_executed_steps

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

PARTITION_LIMITS = {
    "pairs.MAX_PARTITION_PAIRS": 12,
    "pairs.MIN_PARTITION_PAIRS": 4,
    "pairs.MIN_PAIRS_PER_LINE": 0,
    "apriori.MAX_PARTITION_CANDIDATES": 12,
}
SPARSE, DENSE = {"apriori.MIN_DENSITY": 2}, {"apriori.MIN_DENSITY": 0}
MATRIX = {"pairs.PairCounter._prefers_matrix": lambda *_: True}
PLANS = {
    "sparse": (SPARSE, "count_pairs"),
    "dense": (DENSE, "build_item_bitmaps"),
    "sparse, partitioned": (SPARSE | PARTITION_LIMITS, "count_pairs"),
    "dense, partitioned": (DENSE | PARTITION_LIMITS, "build_item_bitmaps"),
    "matrix": (SPARSE | MATRIX, "read_matrix"),
    "long baskets": (SPARSE | {"pairs.LONG_BASKET_SIZE": 2}, "add_long_basket_counts"),
}


@pytest.fixture(params=PLANS)
def plan(request, monkeypatch):
    """Force a plan, and return its name."""
    for name, value in PLANS[request.param][0].items():
        monkeypatch.setattr(f"rulescore.mining.{name}", value)
    return request.param


def assert_plan_ran(rs, plan):
    assert PLANS[plan][1] in get_executed_steps(rs)
    if "partitioned" in plan:
        statements = rs.sql("select max(statements) as n from run_steps where step like '%:generate_candidates'")
        assert get_column(statements, "n")[0] > 3, "Without partitions, there is one statement per level."


def get_itemset_counts(rs):
    return {items: row["n"] for items, row in get_itemsets(rs).items()}


def assert_matches_oracle(rs, baskets, min_count, min_confidence, max_len):
    assert get_itemset_counts(rs) == oracle.itemsets(baskets, min_count, max_len)
    expected = sorted(
        oracle.rules(baskets, min_count, min_confidence, max_len), key=lambda rule: rule.order("confidence")
    )
    actual = [(*key, row["n_both"], row["n_lhs"], row["n_rhs"], row["n_baskets"]) for key, row in get_rules(rs).items()]
    assert actual == [(r.lhs, r.rhs, r.n_both, r.n_lhs, r.n_rhs, r.n_baskets) for r in expected]


@given(baskets_of_items, st.integers(1, 3), st.sampled_from([0, 0.3, 0.75]), st.integers(1, 5))
def test_itemsets_and_rules_match_the_oracle(rs, plan, baskets, min_count, min_confidence, max_len):
    result = mine_baskets(rs, baskets, min_count=min_count, min_confidence=min_confidence, max_len=max_len)
    assert_matches_oracle(rs, baskets, min_count, min_confidence, max_len)
    assert result.summary["cut"] == any(len(items) > max_len for items in oracle.itemsets(baskets, min_count))


@pytest.mark.parametrize("plan", ["sparse", "dense"], indirect=True)
def test_bitmaps_of_many_blocks_are_counted_exactly(rs, plan):
    baskets = generate_baskets(1, 9000, 300)
    mine_baskets(rs, baskets, min_count=12, max_len=5)
    assert_matches_oracle(rs, baskets, 12, 0.1, 5)
    assert_plan_ran(rs, plan)


def test_few_items_with_many_pairs_are_counted_in_a_matrix(rs, monkeypatch):
    monkeypatch.setattr("rulescore.mining.pairs.MIN_MATRIX_PAIRS", 0)
    monkeypatch.setattr("rulescore.mining.apriori.MIN_DENSITY", 2)
    baskets = [
        [f"i{(number + offset * (1 + number % 3)) % 14}" for offset in range(4 + number % 5)] for number in range(900)
    ]
    mine_baskets(rs, baskets, min_count=60, max_len=3)
    assert_matches_oracle(rs, [sorted(set(basket)) for basket in baskets], 60, 0.1, 3)
    assert_plan_ran(rs, "matrix")


def test_duckdb_projects_a_bounded_number_of_baskets_at_a_time(duckdb_database, monkeypatch):
    monkeypatch.setattr("rulescore.mining.apriori.MAX_PARTITION_OCCURRENCES", 600)
    rs, baskets = rulescore.connect(duckdb_database), generate_baskets(3, 600, 40)
    mine_baskets(rs, baskets, min_count=8)
    assert_matches_oracle(rs, baskets, 8, 0.1, 4)
    assert get_column(rs.sql("from run_steps where step like '%:build_pair_bitmaps'"), "statements")[0] > 2


def test_weighted_baskets_count_as_their_copies(rs, plan):
    baskets = generate_baskets(2, 60, 7)
    weights = [1 + number % 4 for number in range(len(baskets))]
    lines = [(number, item, weights[number]) for number, items in enumerate(baskets) for item in items]
    load_lines(rs, "basket item weight", lines)
    rs.mine("shop", model="m", min_count=6)
    assert_matches_oracle(rs, [b for b, weight in zip(baskets, weights, strict=True) for _ in range(weight)], 6, 0.1, 4)
    assert_plan_ran(rs, plan)


def test_support_and_confidence_of_milk_and_bread(rs):
    baskets = ["milk bread flour", "milk bread", "milk bread eggs", "milk chips", "salsa chips"]
    mine_baskets(rs, [basket.split() for basket in baskets])
    rules = get_rules(rs)
    assert (rules[("milk",), "bread"]["support"], rules[("milk",), "bread"]["confidence"]) == (0.6, 0.75)
    assert (rules[("bread",), "milk"]["support"], rules[("bread",), "milk"]["confidence"]) == (0.6, 1)


def test_eleven_itemsets_reach_a_count_of_two(rs):
    mine_baskets(rs, "abe ab 2×bcd be", min_count=2)
    assert " ".join(sorted("".join(items) for items in get_itemset_counts(rs))) == "a ab b bc bcd bd be c cd d e"


@pytest.mark.parametrize(
    ("baskets", "options", "is_kept"),
    [
        ("7×ab 43×c", {"min_support": 0.14}, True),
        ("7×ab 18×c", {"min_support": 0.28}, True),
        ("5×ab c", {"min_support": 5 / 6}, True),
        ("3×ab a c", {"min_confidence": 0.75}, True),
        ("2×ab 2×a 6×c", {"min_support": 0.3}, False),
    ],
)
def test_thresholds_are_inclusive_and_about_the_whole_rule(rs, baskets, options, is_kept):
    mine_baskets(rs, baskets, **options)
    assert ((("a",), "b") in get_rules(rs)) == is_kept


def test_an_empty_model_is_a_success_with_a_hint(rs):
    result = mine_baskets(rs, "a b c", min_count=2)
    assert result.summary["rules"] == 0
    assert "Lower the support" in result.notes[-1]
    assert rs.score("m").summary["offers"] == 0


@pytest.mark.parametrize(("support", "advice"), [(0, "--min-count 1"), (5, "--min-support 0.05")])
def test_an_impossible_support_is_refused_with_a_valid_option(rs, support, advice):
    with pytest.raises(UsageError, match=advice):
        rs.mine("shop", model="m", min_support=support)


def test_truncation_by_max_len_is_reported(rs):
    result = mine_baskets(rs, "2×abcdefghijkl", max_len=10)
    assert result.summary["itemsets"] == 4082
    assert any("--max-len 10 cut" in note for note in result.notes)


def test_exceeding_the_itemset_limit_suggests_settings_that_fit(rs):
    load_baskets(rs, [["a", "b"]] * 1000 + [[f"x{number}" for number in range(30)]] * 2)
    with pytest.raises(RulescoreError, match=r"Use --max-len 4, or --min-count 3\."):
        rs.mine("shop", model="m", min_count=2, max_len=30, max_itemsets=50_000)
    assert rs.mine("shop", model="m", min_count=3, max_len=30).summary["itemsets"] == 3


def test_the_automatic_min_count_is_reported(rs):
    load_baskets(rs, generate_baskets(3, 2000, 100))
    result = rs.mine("shop", model="m")
    assert result.summary["rules"] > 100
    assert f"--min-count {result.summary['min_count']}" in result.notes[1]


LINES = [
    ("1", "ann", "a", "2026-01-01"),
    ("2", "ann", "b", "2026-02-01"),
    ("3", "bob", "a", "2026-03-01"),
    ("3", "bob", "b", "2026-03-01"),
    ("4", None, "a", "2026-03-02"),
    ("4", None, "b", "2026-03-02"),
    ("5", "eve", "c", "2999-01-01"),
]


@pytest.mark.parametrize(
    ("options", "n_baskets", "n_both"),
    [
        ({}, 4, 1),
        ({"include_anonymous": True}, 5, 2),
        ({"by": "customer"}, 3, 2),
        ({"by": "customer", "include_anonymous": True}, 4, 3),
        ({"since": "10d"}, 2, 1),
        ({"since": "2026-02-01", "until": "2026-03-02", "include_anonymous": True}, 2, 1),
    ],
)
def test_options_select_the_baskets(rs, options, n_baskets, n_both):
    load_lines(rs, "basket customer item time", LINES)
    rs.mine("shop", model="m", min_count=1, **options)
    rule = get_rules(rs)[("a",), "b"]
    assert (rule["n_baskets"], rule["n_both"]) == (n_baskets, n_both)


def test_a_window_needs_times(rs):
    with pytest.raises(RulescoreError, match="Load it with --time"):
        mine_baskets(rs, "ab", since="30d")
