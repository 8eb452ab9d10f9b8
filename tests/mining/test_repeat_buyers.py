"""--max-customer-share, and significance tests that cluster baskets by customer."""

import random
from dataclasses import replace

import pytest

import rulescore
from tests.support import oracle
from tests.support.helpers import generate_baskets, load_baskets, load_lines
from tests.support.mining_oracle import (
    Basket,
    compute_clustered_p_value,
    compute_p_value,
    get_executed_steps,
    get_rule_counts,
    index_rule_counts,
    is_dominated,
    load_history,
)

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def generate_loyal_customers(seed):
    """One customer has over 64 baskets, so their bitmaps have several blocks. Some baskets are anonymous."""
    generator = random.Random(seed)
    customers = generator.choices([None, *"abcdefghijkl"], [3, 9, 3, 2, *[1] * 9], k=220)
    favourites = {customer: {f"i{generator.randrange(9)}", f"i{generator.randrange(9)}"} for customer in customers}
    return [
        Basket(customer, frozenset(items) | {item for item in sorted(favourites[customer]) if generator.random() < 0.7})
        for customer, items in zip(customers, generate_baskets(seed, 220, 9, longest=3), strict=True)
    ]


def test_rules_that_one_customer_dominates_are_dropped_and_counted(rs):
    baskets = generate_loyal_customers(1)
    load_history(rs, baskets)
    all_rules = oracle.rules([basket.items for basket in baskets], 2)
    for max_share, options in [(0.5, {}), (0.25, {"max_customer_share": 0.25}), (1, {"max_customer_share": 1})]:
        result = rs.mine("shop", model="m", min_count=2, include_anonymous=True, **options)
        expected = [rule for rule in all_rules if not is_dominated(rule, baskets, max_share)]
        assert get_rule_counts(rs) == index_rule_counts(expected)
        dropped_count = len(all_rules) - len(expected)
        assert result.summary["single_customer_rules"] == dropped_count
        assert (f"Dropped {dropped_count} rules" in " ".join(result.notes)) == (max_share < 1)
    rs.mine("shop", model="m", min_count=2, include_anonymous=True, rhs="i1")
    expected = [rule for rule in all_rules if rule.rhs == "i1" and not is_dominated(rule, baskets, 0.5)]
    assert get_rule_counts(rs) == index_rule_counts(expected)


def test_weighted_and_collapsed_baskets_count_for_their_own_customers(rs):
    lines = [(key, f"c{key}", item, 1) for key in range(4) for item in "ab"]
    lines += [(key, f"c{key}", item, weight) for key, weight in [(4, 3), (5, 1)] for item in "xy"]
    load_lines(rs, "basket customer item weight", lines, collapse=True)
    assert rs.mine("shop", model="m", min_count=2).summary["single_customer_rules"] == 2
    assert {(row["lhs"], row["n_both"]) for row in rs.rules("m")} == {("a", 4), ("b", 4)}


def test_no_customer_is_counted_if_each_basket_is_its_own_customer(duckdb_database):
    rs = rulescore.connect(duckdb_database)
    load_baskets(rs, ["ab"] * 20 + ["c"] * 20)
    assert rs.mine("shop", model="m", min_count=2, max_p=0.05).summary["rules"] == 2
    assert "number_repeat_baskets" not in get_executed_steps(rs)
    load_history(rs, generate_loyal_customers(1))
    rs.mine("shop", model="m", min_count=2, by="customer")
    assert "number_repeat_baskets" not in get_executed_steps(rs)


def test_significance_uses_the_design_effect_of_each_rule(rs):
    baskets = generate_loyal_customers(2) + [Basket(f"n{key // 2}", frozenset(["i7", "i8"])) for key in range(30)]
    load_history(rs, baskets)
    item_lists = [basket.items for basket in baskets]
    positive = oracle.rules(item_lists, 1, 0, 3)
    rules = [rule for rule in positive if rule.n_both >= 3]
    p_values = {rule: compute_clustered_p_value(rule, baskets) for rule in rules}
    options = {"min_count": 3, "min_confidence": 0, "max_len": 3, "max_customer_share": 1, "include_anonymous": True}
    for max_p in (0.05, 0.3):
        rs.mine("shop", model="m", max_p=max_p, correct="none", **options)
        expected = [rule for rule in rules if p_values[rule] <= max_p]
        assert expected
        assert get_rule_counts(rs) == index_rule_counts(expected)

    rs.mine("shop", model="m", max_p=0.3, correct="none", negative=True, **options)
    negated = [
        replace(rule, n_both=rule.n_rhs - rule.n_both, n_lhs=rule.n_baskets - rule.n_lhs, not_left=True)
        for rule in rules
        if rule.n_lhs * rule.n_rhs >= 5 * rule.n_baskets
    ]
    stored = get_rule_counts(rs)
    is_stored = [(rule.lhs, rule.rhs, True, False) in stored for rule in negated]
    assert any(is_stored)
    assert is_stored == [rule.n_both >= 3 and compute_clustered_p_value(rule, baskets) <= 0.3 for rule in negated]


def test_a_trait_that_is_assigned_to_customers_at_random_is_not_significant(rs):
    generator, baskets = random.Random(3), []
    items = [f"i{number}" for number in range(30)]
    for customer in range(150):
        traits = {f"trait{share}" for share in (0.05, 0.2, 0.5, 0.9) if generator.random() < share}
        favourites = generator.sample(items, 3)
        for _ in range(int(generator.paretovariate(1.5) * 4)):
            purchases = {generator.choice(favourites), generator.choice(items)}
            purchases |= {"tea", "milk"} if generator.random() < 0.1 else set()
            baskets.append(Basket(f"c{customer}", frozenset(purchases | traits)))
    load_history(rs, baskets)
    rs.mine("shop", model="m", min_count=5, min_confidence=0, max_len=2, max_p=0.05, max_customer_share=1)
    pairs = {(row["lhs"], row["rhs"]) for row in rs.rules("m")}
    assert ("tea", "milk") in pairs
    assert [pair for pair in pairs if "trait" in "".join(pair)] == []
    unclustered_p_values = [
        compute_p_value(r.n_both, r.n_lhs - r.n_both, r.n_rhs - r.n_both, r.n_baskets - r.n_lhs - r.n_rhs + r.n_both)
        for r in oracle.rules([basket.items for basket in baskets], 5, 0, 2)
        if "trait" in r.lhs[0]
    ]
    assert sum(p < 0.05 / (36 * 35) for p in unclustered_p_values) >= 5
