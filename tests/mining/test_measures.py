"""Measures, significance and negated rules, against known answers and SciPy."""

import math
import random
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import pytest
from scipy import stats

from rulescore import RulescoreError
from rulescore.measures import load_measures
from tests.support import oracle
from tests.support.helpers import get_column, get_offers, load_baskets, load_lines
from tests.support.mining_oracle import compute_p_value, get_rule_counts, index_rule_counts

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

FORMS = {(False, False): "positive", (False, True): "not right", (True, False): "not left", (True, True): "not both"}


def load_table(rs, a, b, c, d):
    """Weighted baskets in which x → y has these four counts."""
    cells = zip(("xy", "x", "y", "z"), (a, b, c, d), strict=True)
    load_lines(rs, "basket item weight", [(items, item, n) for items, n in cells if n for item in items])


def measure_tables(rs, tables):
    """The rows that `rules` gives for any tables, stored over the rules of a small model."""
    load_table(rs, 1, 1, 1, 1)
    rs.mine("shop", model="m", min_count=1, rhs="y")
    rule_id = get_column(rs.rules("m"), "rule_id")[0]
    for a, b, c, d in tables:
        rs.sql(f"update rulescore.stored_rules set n_both = {a}, n_lhs = {a + b}, n_rhs = {a + c}")
        rs.sql(f"update rulescore.stored_versions set n_baskets = {a + b + c + d}")
        yield rs.rules("m", rule=rule_id)


def approximate_values(**values):
    return {name: pytest.approx(value, rel=5e-5) for name, value in values.items()}


NULL_INVARIANT = approximate_values(
    kulczynski=0.267857,
    cosine=0.267261,
    jaccard=0.153846,
    imbalance=0.076923,
    all_confidence=0.25,
    max_confidence=2 / 7,
)
KNOWN = {
    (375, 25, 230, 27): approximate_values(chi_square=3.888389, p_value=0.048621, lift=1.018079),
    (2, 6, 5, 7): approximate_values(lift=0.714286, chi_square=0.586081) | NULL_INVARIANT,
    (2, 6, 5, 10_000_000): approximate_values(lift=357_143.32, chi_square=714_283.71) | NULL_INVARIANT,
    (2, 8, 8, 2): approximate_values(
        lift=0.4, chi_square=7.2, p_value=0.007290, fisher_p=0.011507, zhang=-0.75, coverage=0.5
    ),
    (3, 2, 0, 2): {"odds_ratio": math.inf},
    (12, 7, 315, 9501): approximate_values(
        support=12 / 9835,
        confidence=0.6315789,
        confidence_lower=stats.binomtest(12, 19).proportion_ci(method="wilson").low,
        lift=18.99565,
        chi_square=212.0251,
        kulczynski=0.3341381,
        imbalance=0.9221557,
        cosine=0.1522406,
        jaccard=0.0359281,
        conviction=2.6240395,
        leverage=0.0011559,
        certainty=0.6189082,
        odds_ratio=51.706122,
        phi=0.1468272,
    )
    | {"fisher_p": pytest.approx(6.1164447e-14, rel=1e-6, abs=0)},
}


def test_measures_have_their_known_values(rs):
    results = list(measure_tables(rs, KNOWN))
    for result, known in zip(results, KNOWN.values(), strict=True):
        assert {name: result.summary[name] for name in known} == known
    assert get_column(results[0], "observed") == [375, 25, 230, 27]
    assert "375 (368.34)" in results[0].text
    assert "trust fisher_p" in results[1].text
    with pytest.raises(RulescoreError, match="has no rule 99"):
        rs.rules("m", rule=99)


def test_p_values_agree_with_scipy_into_the_far_tail(rs):
    tables = [(n, 1, 1, n) for n in (3, 40, 300, 685)] + [(5001, 5000, 5000, 5000), (1, 900, 70_000, 4_000_000)]
    for (a, b, c, d), result in zip(tables, measure_tables(rs, tables), strict=True):
        chi_square = stats.chi2_contingency([[a, b], [c, d]], correction=False).pvalue
        fisher = stats.fisher_exact([[a, b], [c, d]], "greater" if a * d >= b * c else "less").pvalue
        assert result.summary["p_value"] == pytest.approx(chi_square, rel=1e-6, abs=0)
        assert result.summary["fisher_p"] == pytest.approx(fisher, rel=1e-6, abs=1e-300)


def test_no_empty_cell_or_margin_breaks_a_measure(rs):
    for result in measure_tables(rs, product((0, 3), repeat=4)):
        values = {name: result.summary[name] for name in load_measures() if result.summary[name] is not None}
        assert not any(map(math.isnan, values.values()))
        assert values.get("odds_ratio", 0) >= 0
        assert 0 <= values.get("p_value", 0) <= 1


def test_every_measure_is_documented():
    page = (Path(__file__).parents[2] / "docs/measures.md").read_text("utf-8")
    assert [name for name in load_measures() if f"| `{name}` |" not in page] == []


def get_cells(rule):
    a, b, c = rule.n_both, rule.n_lhs - rule.n_both, rule.n_rhs - rule.n_both
    return [[a, b], [c, rule.n_baskets - a - b - c]]


def get_p_value(rule):
    return compute_p_value(*get_cells(rule)[0], *get_cells(rule)[1])


def list_forms(rule):
    (a, b), (c, d) = get_cells(rule)
    stated = [(a, a + b, a + c), (b, a + b, b + d), (c, c + d, a + c), (d, c + d, b + d)]
    return [
        replace(rule, n_both=both, n_lhs=left, n_rhs=right, not_left=not_left, not_right=not_right)
        for (not_left, not_right), (both, left, right) in zip(FORMS, stated, strict=True)
    ]


def generate_dependent_baskets(seed, n=400):
    """b follows a, g follows the rare f, c and d exclude each other, and e avoids a with b."""
    generator = random.Random(seed)
    for _ in range(n):
        a, f = generator.random() < 0.4, generator.random() < 0.04
        b, c = generator.random() < 0.25 + 0.2 * a, generator.random() < 0.3
        probabilities = {"d": 0.4 * (not c), "e": 0.1 if a and b else 0.5, "g": 0.05 + 0.35 * f}
        is_present = {"a": a, "b": b, "c": c, "f": f} | {
            item: generator.random() < p for item, p in probabilities.items()
        }
        yield [item for item in is_present if is_present[item]] or ["h"]


def apply_holm(p_values, n_tests):
    failed = (p for index, p in enumerate(sorted(p_values)) if p * (n_tests - index) > 0.05)
    bound = next(failed, 1)
    return [p < bound for p in p_values]


def test_significant_rules_are_those_that_scipy_keeps(rs):
    baskets = list(generate_dependent_baskets(1))
    load_baskets(rs, baskets)
    rules = oracle.rules(baskets, 2, 0.1, 3)
    p_values, n_tests = [get_p_value(rule) for rule in rules], 2 * math.comb(8, 2) + 3 * math.comb(8, 3)
    adjusted = stats.false_discovery_control(p_values + [1] * (n_tests - len(rules)))
    decisions = {"holm": apply_holm(p_values, n_tests), "bh": adjusted <= 0.05, "none": [p <= 0.05 for p in p_values]}
    assert 0 < sum(decisions["holm"]) < sum(decisions["bh"]) < sum(decisions["none"])
    for correct, kept in decisions.items():
        result = rs.mine("shop", model="m", min_count=2, max_len=3, max_p=0.05, correct=correct)
        assert get_rule_counts(rs) == index_rule_counts(rule for rule, keep in zip(rules, kept, strict=False) if keep)
        assert (f"for {n_tests} possible rules" in result.notes[1]) == (correct != "none")
    constrained = rs.mine(
        "shop", model="m", min_count=2, max_len=3, max_p=0.05, rhs=["a", "g"], lhs_contains=["a", "f"]
    )
    assert f"for {(1 + 6) + (2 + 11)} possible rules" in constrained.notes[1]


def test_independent_items_yield_next_to_no_significant_rules(rs):
    generator = random.Random(2)
    baskets = [[f"i{rank}" for rank in range(60) if generator.random() < 1 / (rank + 2)] + ["bag"] for _ in range(2000)]
    load_baskets(rs, baskets)
    options = {"model": "m", "min_count": 3, "max_len": 3, "max_p": 0.05}
    assert rs.mine("shop", correct="none", **options).summary["rules"] > 200
    assert rs.mine("shop", negative=True, **options).summary["rules"] <= 2


def test_negated_rules_are_significant_and_include_pairs_never_bought_together(rs):
    baskets = list(generate_dependent_baskets(3))
    load_baskets(rs, baskets)
    counts, n = oracle.itemsets(baskets), len(baskets)
    frequent = [items[0] for items, count in counts.items() if len(items) == 1 and count >= 10]
    pairs = [
        oracle.Rule((x,), y, counts.get(pair, 0), counts[x,], counts[y,], n)
        for pair in combinations(sorted(frequent), 2)
        for x, y in (pair, pair[::-1])
    ]
    tables = [rule for rule in {*pairs, *oracle.rules(baskets, 10, 0, 3)} if rule.n_lhs * rule.n_rhs >= 5 * n]
    negated = [form for rule in tables for form in list_forms(rule)[1:] if form.n_both >= 10 and form.confidence >= 0.5]
    expected = oracle.rules(baskets, 10, 0.5, 3) + [rule for rule in negated if get_p_value(rule) <= 0.05]
    options = {"model": "m", "min_count": 10, "min_confidence": 0.5, "max_len": 3, "negative": True}
    rs.mine("shop", correct="none", **options)
    assert get_rule_counts(rs) == index_rule_counts(expected)
    assert any(len(rule.lhs) == 2 and rule.not_right for rule in expected)
    rs.mine("shop", correct="none", rhs="d", **options)
    assert get_rule_counts(rs) == index_rule_counts(rule for rule in expected if rule.rhs == "d")
    rs.mine("shop", **options)
    assert get_rule_counts(rs).items() < index_rule_counts(expected).items()
    substitute = next(iter(rs.rules("m", form="not-right", rhs="d", lhs_contains="c", non_redundant=True)))
    assert (substitute["lhs"], substitute["confidence"]) == ("c", 1)


def test_a_substitute_vetoes_an_offer(rs):
    load_baskets(rs, [["a", "d"]] * 40 + [["a", "c"]] * 40)
    rs.mine("shop", model="m", min_count=5, negative=True)
    rs.score("m")
    assert get_offers(rs)["80"] == [("d", "a")]
    rs.score("m", veto=True)
    assert "80" not in get_offers(rs)


def test_chi_square_selection_keeps_the_best_form_of_the_strongest_split(rs):
    load_table(rs, 2, 6, 5, 7)
    rs.mine("shop", model="m", min_count=1, select="chi-square", rhs="y")
    assert [(row["form"], row["lift"]) for row in rs.rules("m")] == [("not left", pytest.approx(1.190476))]
    load_table(rs, 375, 25, 230, 27)
    rs.mine("shop", model="m", min_count=1, select="chi-square")
    assert [(row["form"], row["lift"]) for row in rs.rules("m")] == [("not both", pytest.approx(1.327372))]

    def compute_chi_square(rule):
        (a, b), (c, d) = get_cells(rule)
        return (a * d - b * c) ** 2 / ((a + b) * (c + d) * (a + c) * (b + d))

    baskets, splits = list(generate_dependent_baskets(4)), {}
    for rule in oracle.rules(baskets, 3, 0):
        splits.setdefault(frozenset([*rule.lhs, rule.rhs]), []).append(rule)
    strongest = [min(rules, key=lambda rule: (-compute_chi_square(rule), rule.rhs)) for rules in splits.values()]
    best = [min(list_forms(rule), key=lambda form: form.order("lift")) for rule in strongest]
    load_baskets(rs, baskets)
    rs.mine("shop", model="m", min_count=3, select="chi-square")
    assert get_rule_counts(rs) == index_rule_counts(
        rule for rule in best if rule.n_both >= 3 and rule.confidence * 10 >= 1
    )
