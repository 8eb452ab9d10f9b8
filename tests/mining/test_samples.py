"""On a sample, every option of mine works on the population's counts, or is refused by name."""

import pytest
from scipy import stats

from rulescore import RulescoreError
from tests.support.helpers import load_baskets, parse_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


@pytest.fixture
def sampled(rs):
    """A tenth of the baskets without the target t are kept. They are all alike, so estimates are exact."""
    load_baskets(rs, parse_baskets("60×act 30×ct 10×abt 1000×ab"))
    rs.sample("shop", target="t", name="few")
    return rs


def get_measures_and_flags(rs, model):
    rules = {
        (row["lhs"], row["rhs"], row["form"]): [round(row["support"], 9), round(row["lift"], 9), row["redundant"]]
        for row in rs.rules(model)
    }
    return rules, {row["items"]: (row["maximal"], row["generator"]) for row in rs.itemsets(model, closed=True)}


def test_a_sample_gives_the_rules_and_flags_of_its_population(sampled):
    for options in [
        {"min_count": 2, "lhs_contains": "b", "exclude": "t"},
        {"min_count": 2, "rhs": "t", "negative": True, "lhs_only": "c", "min_confidence": 0},
        {"min_count": 2, "rhs": "t", "select": "chi-square", "lhs_only": "c"},
        {"top_k": 2},
        {"min_support": 0.02, "max_len": 2},
    ]:
        for name in ("shop", "few"):
            assert sampled.mine(name, model=name, **options).summary["rules"]
        assert get_measures_and_flags(sampled, "few") == get_measures_and_flags(sampled, "shop")


def test_a_sample_is_tested_on_the_observed_baskets_and_only_for_its_target(sampled):
    options = {"model": "m", "min_count": 2, "rhs": "t", "lhs_only": "c", "correct": "none"}
    p = stats.chi2_contingency([[90, 0], [10, 100]], correction=False).pvalue
    assert [sampled.mine("few", max_p=p * factor, **options).summary["rules"] for factor in (0.99, 1.01)] == [0, 1]
    for name, value in {"max_p": 0.05, "negative": True, "select": "chi-square"}.items():
        with pytest.raises(RulescoreError, match=f'(?s)--{name.replace("_", "-")} tests rules.*Use --rhs "t"'):
            sampled.mine("few", model="m", **{name: value})
