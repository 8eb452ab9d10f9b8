"""An oversampled dataset gives models with the population's figures."""

import csv
import math
import random
from collections import Counter
from fractions import Fraction

import pyarrow.parquet
import pytest

import rulescore
from rulescore.errors import RulescoreError, UsageError
from tests.support import oracle
from tests.support.helpers import get_column, get_itemsets, get_rules, load_baskets, load_lines, parse_baskets


def generate_rare_target(seed, basket_count=20_000):
    """About 1% of baskets hold z, and far more of those that hold a."""
    draw = random.Random(seed)
    baskets = [[item for item in "abcd" if draw.random() < 0.2] + ["x"] for _ in range(basket_count)]
    return [basket + ["z"] * (draw.random() < (0.035 if "a" in basket else 0.004)) for basket in baskets]


def get_customers(rs, dataset):
    return set(get_column(rs.sql(f"select customer from customer_items where dataset = '{dataset}'"), "customer"))


def test_a_confidence_of_0_8_in_the_sample_is_0_038835_in_the_population(rs):
    lines = [(1, "a", 80), (1, "z", 80), (2, "b", 20), (2, "z", 20), (3, "a", 1980), (4, "b", 7920)]
    load_lines(rs, "basket item weight", lines)
    drawn = rs.sample("shop", target="z", name="even").summary
    assert (drawn["with_target"], drawn["rest_kept"], drawn["rest_total"]) == (100, 100, 9900)

    rs.mine("even", model="m", min_support=0.008, min_confidence=0.0388)
    rules = get_rules(rs)
    rule = rules[("a",), "z"]
    assert (rule["n_both"], rule["n_lhs"], rule["n_rhs"], rule["n_baskets"]) == (80, 100, 100, 200)
    assert rule["confidence"] == pytest.approx(0.038835, abs=5e-7)
    assert (rule["support"], rule["lift"]) == pytest.approx((0.008, 3.8835), abs=5e-5)
    assert rule["chi_square"] == pytest.approx(72)  # of the table that was seen: 80 20 / 20 80
    assert rule["p_value"] == pytest.approx(math.erfc(6), rel=1e-6)
    assert rules[("z",), "a"]["p_value"] is None
    assert get_column(rs.core("m", "a", "z", tau=0.03), "ratio") == pytest.approx([0.8, 0.038835, 1], abs=5e-7)

    # b and z is 10% of the sample and 0.2% of the population, which is what thresholds mean.
    assert ("b", "z") not in get_itemsets(rs)
    for stricter in ({"min_support": 0.0081}, {"min_count": 81}, {"min_count": 80, "min_confidence": 0.0389}):
        rs.mine("even", model="m", guard=0, **{"min_confidence": 0} | stricter)
        assert (("a",), "z") not in get_rules(rs)


def test_corrected_figures_are_within_sampling_error_and_everyone_is_scored(rs):
    baskets = generate_rare_target(1)
    load_baskets(rs, baskets)
    kept = rs.sample("shop", target="z", name="even").summary["rest_kept"]
    rs.mine("even", model="m", min_count=20, min_confidence=0, max_len=2)
    rules = get_rules(rs)
    expected_rules = [rule for rule in oracle.rules(baskets, 20, 0, 2) if rule.rhs == "z"]
    assert len(expected_rules) == 5
    for expected in expected_rules:
        rule, share = (
            rules[expected.lhs, "z"],
            (expected.n_lhs - expected.n_both) / (expected.n_baskets - expected.n_rhs),
        )
        error = math.sqrt((1 - share) / (share * kept))
        assert rule["support"] == pytest.approx(float(expected.support))
        assert rule["confidence"] == pytest.approx(float(expected.confidence), rel=3 * error + 1e-6)
        assert rule["lift"] == pytest.approx(float(expected.lift), rel=3 * error + 1e-6)
    assert rs.score("m", rhs="z").summary["customers"] == len(baskets)


def test_weights_keep_every_basket_and_give_the_full_figures(rs, tmp_path):
    baskets = generate_rare_target(2, 1000)
    load_baskets(rs, baskets)
    rs.sample("shop", target="z", name="all", density=0.25, weights=True, output=tmp_path / "all.parquet")
    rows = [row for row in pyarrow.parquet.read_table(tmp_path / "all.parquet").to_pylist() if row["item"] == "x"]
    assert len(rows) == sum(get_column(rows, "population_weight")) == len(baskets)
    assert sum(row["weight"] for row in rows if row["has_target"]) / sum(get_column(rows, "weight")) == pytest.approx(
        0.25
    )

    rs.mine("all", model="m", min_count=3)
    actual = {key: (row["n_both"], row["confidence"]) for key, row in get_rules(rs).items()}
    assert actual == {(rule.lhs, rule.rhs): (rule.n_both, float(rule.confidence)) for rule in oracle.rules(baskets, 3)}


def test_a_seed_keeps_the_same_baskets_on_both_engines(duckdb_database, postgres_database):
    baskets = generate_rare_target(3, 2000)
    with_target = {str(number) for number, basket in enumerate(baskets, 1) if "z" in basket}
    kept = []
    for database in (duckdb_database, postgres_database):
        rs = rulescore.connect(database)
        load_baskets(rs, baskets)
        for seed in (1, 2):
            rs.sample("shop", target="z", name="some", density=0.2, seed=seed)
            kept.append(get_customers(rs, "some"))
    assert kept[0] == kept[2] != kept[1] == kept[3]
    assert all(with_target < each and Fraction(len(with_target), len(each)) == Fraction(1, 5) for each in kept)


def test_a_table_read_in_place_is_sampled_with_anonymous_baskets_at_the_same_rate(rs, cli, tmp_path):
    rs.sql(
        "create table sales as select n as basket, case when n <= 100 then 'c' || n end as customer, "
        "case when n <= 10 or n > 190 then 'z' else '=a' end as item from generate_series(1, 190) as numbers (n)"
    )
    rs.sql("insert into sales values (191, null, 'y'), (191, null, 'z')")
    rs.load(table="sales", name="shop", basket="basket", customer="customer", item="item")
    cli("sample", "shop", "--target", "z", "--name", "even", "--output", "even.csv")
    rows = list(csv.DictReader((tmp_path / "even.csv").read_text().splitlines()))
    assert Counter((row["item"], bool(row["customer"]), float(row["population_weight"])) for row in rows) == {
        ("z", True, 1): 10,
        ("'=a", True, 9): 10,
        ("'=a", False, 9): 10,
        ("y", False, 1): 1,
        ("z", False, 1): 1,
    }
    rs.mine("even", model="m", min_count=1, include_anonymous=True)
    assert get_itemsets(rs)["z",]["support"] == pytest.approx(11 / 191)
    with pytest.raises(RulescoreError, match="Add --include-anonymous"):
        rs.sample("shop", target="y", name="even")
    assert rs.sample("shop", target="y", name="even", include_anonymous=True).summary["rest_total"] == 190


def test_sample_reports_bad_options_and_changes_nothing(rs, tmp_path):
    load_baskets(rs, parse_baskets("az 9×a"))
    load_baskets(rs, parse_baskets("a"), name="other")
    rs.sample("shop", target="z", name="even")
    for error, message, options in [
        (UsageError, "would replace", {"name": "shop"}),
        (UsageError, "below 1", {"density": 1}),
        (RulescoreError, "holds loaded purchases", {"name": "other"}),
        (RulescoreError, 'no item "q"', {"target": "q"}),
        (RulescoreError, "in 10.0% of baskets", {"density": 0.05}),
        (RulescoreError, "is a sample itself", {"dataset": "even"}),
        (RulescoreError, "Cannot write", {"output": tmp_path / "nowhere/new.csv"}),
    ]:
        with pytest.raises(error, match=message):
            rs.sample(**{"dataset": "shop", "target": "z", "name": "new"} | options)
    assert sorted(get_column(rs.list(), "name")) == ["even", "other", "shop"]
