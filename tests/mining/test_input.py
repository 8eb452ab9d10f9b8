"""Input that must not ruin a model: bundles, very long baskets, truncated feeds and repeated lines."""

import random
import re

import pytest

import rulescore
from rulescore import RulescoreError
from rulescore.mining import models
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_itemsets, get_rules, load_baskets, load_lines
from tests.support.mining_oracle import get_executed_steps, get_rule_counts, index_rule_counts


def test_baskets_with_a_bundle_do_not_displace_the_other_rules(rs):
    generator, baskets = random.Random(1), generate_baskets(1, 400, 25, longest=5)
    bundle = [f"i{number}" for number in range(10, 50)]
    near_duplicates = [{*generator.sample(bundle, 39), f"i{generator.randrange(10)}"} for _ in range(20)]
    load_baskets(rs, baskets + [bundle] * 20 + near_duplicates)
    result = rs.mine("shop", model="m", max_len=3, max_itemsets=2000)
    assert "Left out 40 baskets with a recurring bundle" in result.notes[2]
    assert result.summary["min_count"] == 4
    assert get_rule_counts(rs) == index_rule_counts(oracle.rules(baskets, 4, max_len=3))
    counts = oracle.itemsets(baskets, 4)
    maximal = [items for items in counts if len(items) <= 3 and not any(set(other) > set(items) for other in counts)]
    assert len(rs.itemsets("m", maximal=True)) == len(maximal)
    assert rs.mine("shop", model="m", max_len=2, min_count=30).summary["baskets"] == 440


def test_a_customer_with_thousands_of_items_is_not_joined_to_itself(rs):
    histories = generate_baskets(2, 300, 12) + [[f"x{number}"] for number in range(4000) for _ in range(2)]
    guest = {item for items in histories for item in items}
    lines = [(f"c{key}", item) for key, items in enumerate(histories) for item in items]
    load_lines(rs, "customer item", lines + [("guest", item) for item in guest], guest="none")
    rs.mine("shop", model="m", by="customer", min_count=3, max_len=3)
    assert "add_long_basket_counts" in get_executed_steps(rs)
    expected = {items: n + 1 for items, n in oracle.itemsets(histories, 2, 3).items()}
    assert {items: row["n"] for items, row in get_itemsets(rs).items()} == expected
    with pytest.raises(RulescoreError, match="more than 5,000 frequent itemsets"):
        rs.mine("shop", model="m", by="customer", min_count=1, max_itemsets=5000)


@pytest.mark.parametrize("constraints", [{}, {"rhs": "i0"}])
def test_the_settings_that_the_itemset_limit_suggests_fit_it(duckdb_database, constraints):
    rs, generator = rulescore.connect(duckdb_database), random.Random(3)
    load_baskets(rs, [[f"i{rank}" for rank in range(16) if generator.random() > rank / 25] for _ in range(200)])
    options = {"model": "m", "min_count": 10, "max_len": 12, "max_itemsets": 800} | constraints
    with pytest.raises(RulescoreError) as error:
        rs.mine("shop", **options)
    max_len, min_count = re.search(r"--max-len (\d+), or --min-count (\d+)", str(error.value)).groups()
    assert rs.mine("shop", **options | {"max_len": int(max_len)}).summary["rules"]
    assert rs.mine("shop", **options | {"min_count": int(min_count)}).summary["rules"]


def test_a_truncated_or_stale_feed_keeps_the_old_model(rs):
    baskets = generate_baskets(4, 200, 8)
    load_baskets(rs, baskets)
    rs.mine("shop", model="m", min_support=0.1)
    load_baskets(rs, baskets[:12], guard=0)
    with pytest.raises(RulescoreError, match=r"lines where a recent one had .*--guard 0"):
        rs.mine("shop", model="m", min_support=0.1)
    assert rs.mine("shop", model="m", min_support=0.1, guard=0).summary["version"] == 2
    load_lines(rs, "basket item time", [(1, "a", "2020-01-01")], name="stale")
    with pytest.raises(RulescoreError, match="--max-age"):
        rs.mine("stale", model="m", max_age="2d")


def test_an_item_is_worth_the_sum_of_its_lines_in_a_basket(rs):
    lines = [(1, "ann", "a", "2025-01-01 10:00", 1), (1, "ann", "b", "2025-01-01 10:00", 3)]
    lines += [(1, "ann", "b", "2025-01-01 10:01", 5), (2, "ann", "b", "2025-01-02 10:00", 2)]
    load_lines(rs, "basket customer item time value", lines)
    for by in ("basket", "customer"):
        rs.mine("shop", model="m", min_count=1, by=by)
        assert get_rules(rs)[("a",), "b"]["expected_value"] == (8 + 2) / 2


def test_an_item_is_valued_net_of_returns_and_its_baskets_still_count(rs):
    lines = [(1, "ann", "a", 1, 1), (1, "ann", "b", 100, 900), (2, "ann", "b", -100, -900)]
    lines += [(3, "bob", "b", 2, 8), (4, "bob", "b", -1, -4), (5, "eve", "b", 1, 5), (6, "joe", "b", -1, -70)]
    load_lines(rs, "basket customer item quantity value", lines)
    rs.mine("shop", model="m", min_count=1)
    rule = get_rules(rs)[("a",), "b"]
    assert (rule["n_rhs"], rule["expected_value"]) == (3, (0 + 4 + 5) / 3)


def test_a_memory_limit_partitions_the_naming_of_itemsets(duckdb_database, monkeypatch):
    monkeypatch.setattr(models, "BYTES_PER_MEMBER", 10**7)
    rs, baskets = rulescore.connect(duckdb_database, memory="1GB"), generate_baskets(5, 60, 8)
    load_baskets(rs, baskets)
    rs.mine("shop", model="m", min_count=2)
    assert "collect_items" in get_executed_steps(rs)
    assert get_rule_counts(rs) == index_rule_counts(oracle.rules(baskets, 2))
