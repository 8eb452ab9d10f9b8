"""Kept versions, diff and rollback."""

from fractions import Fraction

import pytest

from rulescore import RulescoreError
from tests.support.helpers import generate_baskets, get_column, get_rules, load_baskets, mine_baskets
from tests.support.nightly import fetch_offers, fetch_sorted_rows, find_orphans

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def test_diff_lists_what_came_went_and_moved(rs):
    # The item "i0, i1" reads like the left side of two items.
    load_baskets(rs, [*generate_baskets(1, 40, 7), *[["i0, i1", "i2"]] * 3], item_separator="none")
    rs.mine("shop", model="m", min_count=3)
    with pytest.raises(RulescoreError, match="no version before 1"):
        rs.diff("m")
    old = get_rules(rs)
    mine_baskets(rs, generate_baskets(2, 40, 7), min_count=3)
    new = get_rules(rs)

    def get_confidence(rule):
        return Fraction(rule["n_both"], rule["n_lhs"])

    for min_change in ("0", "0.1"):
        changes = {key: abs(get_confidence(new[key]) - get_confidence(old[key])) for key in old.keys() & new.keys()}
        expected = {("came", None, new[key]["rule_id"]) for key in new.keys() - old.keys()}
        expected |= {("went", old[key]["rule_id"], None) for key in old.keys() - new.keys()}
        expected |= {
            ("moved", old[key]["rule_id"], new[key]["rule_id"])
            for key, change in changes.items()
            if change and change >= Fraction(min_change)
        }
        result = rs.diff("m", min_change=float(min_change))
        assert sorted(((r["change"], r["old_rule_id"], r["new_rule_id"]) for r in result), key=str) == sorted(
            expected, key=str
        )
        assert set(get_column(result, "change")) == {"came", "went", "moved"}
    assert len(rs.diff("m", old=2, new=1, only="went")) == result.summary["came"] == len(new.keys() - old.keys())
    assert len(rs.diff("m", old=2, measure="conviction", min_change=0)) == 0
    assert "new_conviction" in rs.diff("m", measure="Conviction").table.column_names


def test_the_newest_the_used_and_the_current_versions_are_kept(rs):
    load_baskets(rs, generate_baskets(1, 40, 6))

    def mine_version():
        rs.mine("shop", model="m", min_count=4, max_len=2)
        return get_column(rs.diff("m", versions=True), "version")

    rs.mine("shop", model="m", min_count=2)
    first = get_rules(rs)
    rs.score("m", name="pinned")
    pinned = fetch_offers(rs, "pinned")
    assert [mine_version() for _ in range(6)][-1] == [7, 6, 5, 4, 3, 1]
    assert rs.score("m", name="pinned", version=1).summary["version"] == 1
    assert fetch_offers(rs, "pinned") == pinned

    assert rs.rollback("m").summary["version"] == 6
    with pytest.raises(RulescoreError, match="kept versions are: 1, 3, 4, 5, 6, 7"):
        rs.rollback("m", version=2)
    rs.rollback("m", version=1)
    rs.drop("scoring", "pinned")
    assert get_rules(rs) == first
    with pytest.raises(RulescoreError, match=r"so the old model .* is kept"):
        rs.mine("shop", model="m", min_count=30, guard=0.5)
    assert fetch_sorted_rows(rs, "select version from model_versions where is_current") == [(1,)]
    assert mine_version() == [8, 7, 6, 5, 4, 1]
    assert mine_version() == [9, 8, 7, 6, 5]
    assert find_orphans(rs) == []
