"""Core patterns and robustness, against known answers and brute force."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulescore.errors import RulescoreError, UsageError
from tests.support import oracle
from tests.support.helpers import baskets_of_items, get_column, load_lines, mine_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def test_core_patterns_have_the_known_answers(rs):
    mine_baskets(rs, "10×ace 10×bcd 10×cdf 10×abcdf")
    cores = rs.core("m", *"ace", tau=0.5)
    assert get_column(cores, "items") == ["e", "a", "a, e", "c, e", "a, c", "a, c, e"]
    assert get_column(cores, "ratio") == [1, 0.5, 1, 1, 0.5, 1]
    assert cores.summary == {"core_patterns": 6, "robustness": 2, "tau": 0.5}
    assert "(2, 0.5)-robust" in cores.notes[0]

    mine_baskets(rs, "100×abe 100×bcf 100×acf 100×abcef")
    for items, expected in {"abe": (7, 2), "bcf": (7, 2), "acf": (7, 2), "abcef": (26, 4)}.items():
        cores = rs.core("m", *items, limit=1)
        assert (cores.summary["core_patterns"], cores.summary["robustness"]) == expected
        assert ("counted in dataset" in cores.notes[-1]) == (len(items) > 4)


@given(baskets_of_items, st.integers(1, 4), st.integers(1, 4), st.sampled_from([0.1, 0.3, 0.5, 1]))
def test_core_patterns_equal_brute_force_whatever_the_model_left_uncounted(rs, baskets, min_count, max_len, tau):
    mine_baskets(rs, baskets, min_count=min_count, max_len=max_len)
    counts = oracle.itemsets(baskets)
    itemset = max(counts, key=len)
    expected = [
        (", ".join(subset), n, counts[itemset] / n)
        for subset, n in counts.items()
        if set(subset) <= set(itemset) and Fraction(counts[itemset], n) >= Fraction(str(tau))
    ]
    cores = rs.core("m", *itemset, itemset[0], tau=tau)
    assert sorted((row["items"], row["n"], row["ratio"]) for row in cores) == sorted(expected)


def test_subsets_are_counted_as_the_model_was_mined(rs):
    days = {"ann": ["a1", "b2", "c2"], "bob": ["a1", "b1", "c9"], "cy": ["a3"]}
    lines = [(customer, item, f"2025-01-0{day}") for customer, bought in days.items() for item, day in bought]
    load_lines(rs, "customer item time", lines)
    rs.mine("shop", model="m", min_count=1, max_len=1, by="customer", until="2025-01-05")
    counts = {row["items"]: row["n"] for row in rs.core("m", *"abc", tau=0.1)}
    assert counts == {"a": 3, "b": 2, "c": 1, "a, b": 2, "a, c": 1, "b, c": 1, "a, b, c": 1}


def test_errors_name_their_cause(rs):
    mine_baskets(rs, "2×ab c")
    with pytest.raises(UsageError, match="16 items at most, not 17"):
        rs.core("m", *map(str, range(17)))
    with pytest.raises(UsageError, match="above 0"):
        rs.core("m", "a", tau=0)
    with pytest.raises(RulescoreError, match='no item "z"'):
        rs.core("m", "a", "z")
    with pytest.raises(RulescoreError, match="No basket contains all"):
        rs.core("m", "a", "c")
    rs.drop("dataset", "shop")
    assert len(rs.core("m", "a", "b")) == 3
    with pytest.raises(RulescoreError, match='dataset "shop" is gone'):
        rs.core("m", "a", "c")
