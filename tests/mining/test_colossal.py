"""Pattern-Fusion finds long patterns, and all that it reports is exact."""

import random

import pytest

import rulescore
from rulescore.errors import RulescoreError, UsageError
from tests.support.helpers import generate_baskets, get_column, get_itemsets, load_baskets, load_lines, parse_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def plant_patterns(seed, n_items=600, n_baskets=1000, share=0.04, noise=0.02):
    """20 overlapping patterns of 30 to 100 items. Each is added to random baskets of noise items."""
    generator = random.Random(seed)
    items = [f"i{number}" for number in range(n_items)]
    patterns = [generator.sample(items, generator.randint(30, 100)) for _ in range(20)]
    baskets = [{item for item in items if generator.random() < noise} for _ in range(n_baskets)]
    for pattern in patterns:
        for basket in generator.sample(baskets, int(share * n_baskets)):
            basket.update(pattern)
    return {tuple(sorted(pattern)) for pattern in patterns}, [sorted(basket) for basket in baskets if basket]


def assert_exact(found, baskets, min_count):
    assert found
    baskets = [set(basket) for basket in baskets]
    for pattern, row in found.items():
        supporting = [basket for basket in baskets if basket.issuperset(pattern)]
        assert row["n"] == len(supporting) >= min_count
        assert row["closed"]
        assert set.intersection(*supporting) == set(pattern)
        others = set.union(*supporting) - set(pattern)
        assert row["maximal"] == all(sum(item in basket for basket in supporting) < min_count for item in others)


def test_the_colossal_pattern_is_found_among_billions_of_shorter_ones(rs):
    diagonal = [[item for item in range(1, 41) if item != missing] for missing in range(1, 41)]
    baskets = [list(map(str, basket)) for basket in diagonal + [range(41, 80)] * 20]
    load_baskets(rs, baskets)
    result = rs.colossal("shop", model="m", min_count=20)
    first, second = list(result)[:2]
    assert (first["items"], first["n"]) == (", ".join(map(str, range(41, 80))), 20)
    assert second["size"] == 20
    assert_exact(get_itemsets(rs), baskets, 20)


def test_overlapping_planted_patterns_are_recovered_from_noise(rs):
    patterns, baskets = plant_patterns(1)
    load_baskets(rs, baskets)
    rs.colossal("shop", model="m", min_count=30)
    found = get_itemsets(rs)
    assert len(patterns & found.keys()) >= 19
    assert_exact(found, baskets, 30)


def test_a_seed_gives_the_same_patterns_on_both_engines(duckdb_database, postgres_database):
    baskets = generate_baskets(3, 200, 25, longest=20)
    options = {"model": "m", "min_count": 4, "draws": 5, "rounds": 3, "start_len": 3, "tau": 0.3}
    found = []
    for database in (duckdb_database, postgres_database):
        rs = rulescore.connect(database)
        load_baskets(rs, baskets)
        found.append([get_column(rs.colossal("shop", seed=seed, **options), "items") for seed in (1, 2)])
        assert_exact(get_itemsets(rs), baskets, 4)
    assert found[0] == found[1]
    assert found[0][0] != found[0][1]


def test_weights_count_as_copies(rs):
    weighted = [(basket, number % 3 + 1) for number, basket in enumerate(generate_baskets(5, 60, 12, longest=12))]
    lines = [(number, item, weight) for number, (basket, weight) in enumerate(weighted) for item in basket]
    load_lines(rs, "basket item weight", lines)
    rs.colossal("shop", model="m", min_support=0.05, rounds=3)
    assert_exact(get_itemsets(rs), [basket for basket, weight in weighted for _ in range(weight)], 6)


def test_errors_and_notes_name_the_option_to_change(rs):
    load_baskets(rs, parse_baskets("2×abcdef g"))
    with pytest.raises(UsageError, match="--min-count N or --min-support F"):
        rs.colossal("shop", model="m")
    with pytest.raises(RulescoreError, match="Use --min-count 3"):
        rs.colossal("shop", model="m", min_count=2, max_itemsets=10)
    empty = rs.colossal("shop", model="m", min_count=3)
    assert len(empty) == 0
    assert "Lower --min-count" in empty.notes[-1]
    assert get_column(rs.colossal("shop", model="m", min_count=1), "items") == ["a, b, c, d, e, f", "g"]
    assert rs.core("m", *"abcdef").summary["robustness"] == 5
