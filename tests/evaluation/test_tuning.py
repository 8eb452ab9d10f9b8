"""tune, on seeded stores whose structure is known."""

import random
from collections import Counter, defaultdict
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import rulescore
from rulescore.errors import RulescoreError, UsageError
from rulescore.evaluation import pair_rules
from tests.support.helpers import generate_baskets, get_column, load_baskets, load_lines
from tests.support.stores import generate_store, get_day

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

COLUMNS = "customer basket item time"
LINES = generate_store(seed=1, n_customers=500, n_visits=6, days=160, group_size=12)


@pytest.fixture
def duck(duckdb_database):
    return rulescore.connect(duckdb_database)


def group_items(lines, key_index=0):
    items = defaultdict(set)
    for line in lines:
        items[line[key_index]].add(line[2])
    return items


def get_version(rs):
    (row,) = rs.sql("select * from rulescore.stored_versions order by version_id desc limit 1")
    return row


def get_chosen_methods(result):
    return {row["repeats"]: row["method"] for row in result if row["chosen"]}


def list_steps(rs):
    return set(get_column(rs.sql("select step from run_steps"), "step"))


def assert_exact_counts(rules, baskets):
    assert rules
    for rule in rules:
        lhs, rhs = rule["lhs"], rule["rhs"]
        expected = [sum(items <= basket for basket in baskets) for items in ({lhs, rhs}, {lhs}, {rhs}, set())]
        assert [rule[count] for count in ("n_both", "n_lhs", "n_rhs", "n_baskets")] == expected


def compute_strengths(lines, half_life):
    """The definition in docs/tuning.md, with dense matrices."""
    customers, items = (sorted({line[index] for line in lines}) for index in (0, 2))
    weights, newest = np.zeros((len(customers), len(items))), max(line[3] for line in lines)
    for customer, _, item, time in sorted(lines, key=lambda line: line[3]):
        weights[customers.index(customer), items.index(item)] = 0.5 ** ((newest - time) / half_life)
    owned = (weights > 0).astype(int)
    weights /= np.sqrt(owned.sum(axis=1, keepdims=True))
    exposures, masses = weights.sum(axis=1) @ weights, (weights**2).sum(axis=0)
    masses += np.quantile(masses, 0.5, method="lower")
    excess = weights.T @ weights - np.outer(exposures, exposures) / exposures.sum()
    return {
        (items[lhs], items[rhs]): (excess[lhs, rhs] / masses[lhs] ** 0.65 / masses[rhs] ** 0.5) ** 1.5
        for lhs, rhs in np.argwhere((excess > 0) & (owned.T @ owned >= 3))
        if lhs != rhs
    }


def test_the_fit_beats_best_sellers_without_leaks_and_alike_on_both_engines(duckdb_database, postgres_database):
    future = [(line[0], f"later {line[1]}", "i95", get_day(160 + index % 300)) for index, line in enumerate(LINES)]
    tables, offers = [], []
    for database, lines in ((duckdb_database, LINES), (postgres_database, sorted(set(future)) + LINES)):
        rs = rulescore.connect(database)
        load_lines(rs, COLUMNS, lines)
        result = rs.tune("shop", model="m", until=get_day(160))
        rs.score("m", until=get_day(160), include_owned=True)
        tables.append(list(result))
        offers.append(list(rs.sql("select customer, item, source, probability from scores order by customer, rank")))
    assert tables[0] == tables[1]
    assert get_column(offers[0], "item") == get_column(offers[1], "item")
    assert get_column(offers[0], "probability") == pytest.approx(get_column(offers[1], "probability"), rel=1e-4)
    assert get_column(result, "method") == ["rules", "best sellers", "rules", "best sellers", "personal frequency"]
    assert get_chosen_methods(result) == {False: "rules", True: "rules"}
    assert result.summary["gain_low"] > 0.1
    assert {offer["source"] for offer in offers[0]} >= {"rule", "repeat"}
    assert_exact_counts(list(rs.rules("m")), list(group_items(LINES).values()))

    base_weights = {row["item"]: row["base_weight"] for row in rs.sql("select * from rulescore.stored_items")}
    stored = {(rule["lhs"], rule["rhs"]): rule["rule_weight"] / base_weights[rule["rhs"]] for rule in rs.rules("m")}
    expected = compute_strengths(LINES, half_life=4 * timedelta(days=result.summary["horizon_days"]))
    scale = 2.5 / np.mean(list(expected.values()))
    assert stored == pytest.approx({pair: scale * strength for pair, strength in expected.items()}, rel=0.01, abs=0.01)


def test_the_compute_engine_fits_the_same_model(postgres_database):
    load_lines(rulescore.connect(postgres_database), COLUMNS, generate_store(1, n_customers=100, n_visits=5, days=160))
    tables, weights = [], []
    for compute_engine in (None, "duckdb"):
        rs = rulescore.connect(postgres_database, compute_engine=compute_engine)
        tables.append(list(rs.tune("shop", model="m", folds=1)))
        weights.append({(rule["lhs"], rule["rhs"]): rule["rule_weight"] for rule in rs.rules("m")})
    assert tables[0] == tables[1]
    assert weights[0]
    assert weights[0] == pytest.approx(weights[1])


def test_probabilities_match_the_next_period_and_evaluate_retunes_before_its_cutoff(duck):
    lines = generate_store(seed=2, n_customers=1500, n_visits=7, days=164, group_size=16)
    load_lines(duck, COLUMNS, lines)
    duck.tune("shop", model="m", until=get_day(150))
    duck.score("m", until=get_day(150))
    offers = list(duck.sql("select customer, item, probability from scores order by probability desc"))
    later = group_items(line for line in lines if line[3] >= get_day(150))
    hits = [offer["item"] in later[offer["customer"]] for offer in offers]

    deciles = list(duck.evaluate(model="m", cutoff=get_day(150), group_by="decile"))
    assert sum(get_column(deciles, "offers")) == len(offers)
    assert sum(get_column(deciles, "purchases")) == sum(hits)
    first = offers[: deciles[0]["offers"]]
    assert deciles[0]["predicted"] == pytest.approx(np.mean(get_column(first, "probability")), abs=1e-6)
    assert all(1 / 1.5 < row["predicted"] / row["observed"] < 1.5 for row in deciles if row["purchases"] >= 50)
    assert deciles[0]["observed"] > 2 * deciles[-1]["observed"]


def test_rules_that_lose_the_backtest_are_replaced_by_best_sellers(duck):
    """Customers follow a with b, and c with d, until the holdout period, when each buys the other."""
    lines = []
    for number in range(120):
        first, second, other = ("abd", "cdb")[number % 2]
        lines += [(f"old{number}", first, get_day(number % 50)), (f"old{number}", second, get_day(number % 50 + 12))]
        lines += [
            (f"new{number}", first, get_day(65)),
            (f"new{number}", "b" if number % 8 == 0 else other, get_day(79)),
        ]
    lines += [(f"fan{number}", "b", get_day(66)) for number in range(5)]
    load_lines(duck, "customer item time", lines)
    result = duck.tune("shop", model="m", horizon="10d", top=1, offerable=pa.table({"item": ["b", "d"]}))
    assert (result.summary["method"], result.summary["rules"]) == ("best sellers", 0)
    assert any("The model offers best sellers instead" in note for note in result.notes)
    duck.score("m")
    offers = list(duck.scores("m"))
    assert {offer["source"] for offer in offers} == {"popular"}
    assert all(0 < offer["probability"] < 1 for offer in offers)


def test_repeats_that_lose_the_backtest_are_ranked_by_personal_frequency(duck):
    """Customers buy their newest item again until the holdout period, and then their most frequent one."""
    draw, lines = random.Random(3), []
    for number in range(300):
        frequent, recent = draw.sample([f"i{index}" for index in range(30)], 2)
        lines += [(number, frequent, get_day(index)) for index in range(4)]
        lines += [(number, recent, get_day(55)), (number, recent, get_day(65)), (number, frequent, get_day(79))]
    load_lines(duck, "customer item time", lines)
    result = duck.tune("shop", model="m", horizon="10d", top=1, include_owned=True)
    assert get_chosen_methods(result) == {True: "personal frequency"}
    duck.score("m", top=1, include_owned=True)
    expected = {
        (str(number), item) for (number, item), count in Counter(line[:2] for line in lines).items() if count > 3
    }
    assert {(offer["customer"], offer["item"]) for offer in duck.scores("m")} == expected


def test_long_histories_are_cut_and_sampled_but_the_stored_counts_are_exact(rs, monkeypatch):
    monkeypatch.setattr(pair_rules, "PAIR_BUDGET", 1)
    monkeypatch.setattr(pair_rules, "PAIRS_PER_PARTITION", 2_000)
    guest = [("guest", "huge", f"i{number}", get_day(1)) for number in range(3_000)]
    load_lines(rs, COLUMNS, LINES + guest)
    rs.tune("shop", model="m", min_count=6, min_confidence=0.3)
    assert "evaluation/pair_rules:recount_pairs" in list_steps(rs)
    rules = list(rs.rules("m"))
    assert_exact_counts(rules, list(group_items(LINES + guest).values()))
    assert min(get_column(rules, "n_both")) >= 6
    assert min(get_column(rules, "confidence")) >= 0.3


def test_options_of_mine_and_score_hold(rs):
    load_lines(rs, COLUMNS, LINES)
    options = {"by": "basket", "min_count": 8, "lhs_only": ["i0", "i12"], "exclude": "i1"}
    rs.tune("shop", model="m", history="60d", rank_by="lift", **options)
    rules, version = list(rs.rules("m")), get_version(rs)
    assert_exact_counts(rules, list(group_items(LINES, 1).values()))
    assert set(get_column(rules, "lhs")) == {"i0", "i12"}
    assert "i1" not in get_column(rules, "rhs")
    assert all(rule["rule_weight"] > 0 and rule["n_both"] >= 8 for rule in rules)
    assert [version[name] for name in ("since", "rank_by", "combine")] == ["60d", "lift", "sum"]


def test_groups_are_tuned_and_offered_at_a_level(rs):
    hierarchy = pa.table({"item": [f"i{n}" for n in range(96)], "aisle": [f"g{n // 3}" for n in range(96)]})
    load_lines(rs, COLUMNS, LINES, hierarchy=hierarchy)
    result = rs.tune("shop", model="m", level="aisle")
    assert result.summary["gain_low"] > 0
    owned = {key: {f"g{int(item[1:]) // 3}" for item in items} for key, items in group_items(LINES).items()}
    assert_exact_counts(list(rs.rules("m")), list(owned.values()))
    rs.score("m")
    assert all(offer["item"][0] == "g" and offer["item"] not in owned[offer["customer"]] for offer in rs.scores("m"))


def test_across_levels_no_rule_leads_from_an_item_to_its_own_group(duck):
    hierarchy = pa.table({"item": [f"i{n}" for n in range(96)], "aisle": [f"g{n // 3}" for n in range(96)]})
    load_lines(duck, COLUMNS, LINES, hierarchy=hierarchy)
    duck.tune("shop", model="m", level="all", fallback="none")
    pairs = {frozenset((rule["lhs"], rule["rhs"])) for rule in duck.rules("m")}
    assert frozenset(("i0", "g1")) in pairs
    assert not pairs & {frozenset((f"i{n}", f"g{n // 3}")) for n in range(96)}


def test_attributes_and_sequential_rules_are_tuned(duck):
    """Each customer makes one visit, and a second some days later for the item of their region."""
    draw, lines = random.Random(5), []
    for number in range(400):
        region, start = number % 8, draw.uniform(0, 100)
        first = f"printer{region}" if number % 16 < 8 else "paper"
        lines += [(number, first, get_day(start)), (number, f"ink{region}", get_day(start + 9))]
    regions = pa.table({"customer": range(400), "region": [f"r{number % 8}" for number in range(400)]})
    load_lines(duck, "customer item time", lines, attributes=regions)
    assert duck.tune("shop", model="m", top=1, until=get_day(100)).summary["hit_rate"] > 0.9
    rules = list(duck.rules("m"))
    assert ("region=r1", "ink1") in {(rule["lhs"], rule["rhs"]) for rule in rules}
    assert not any("=" in rule["rhs"] for rule in rules)

    duck.tune("shop", model="sequential", top=1, until=get_day(100), sequence_window="10d", min_count=3)
    assert {rule["rhs"][:3] for rule in duck.rules("sequential")} == {"ink"}
    assert get_version(duck)["since"] == "10d"


def test_stores_without_times_history_or_customers_get_a_model_and_a_notice(duck):
    load_baskets(duck, generate_baskets(4, 300, 20), name="timeless")
    load_lines(
        duck,
        "customer item time",
        [(n, item, get_day(0)) for n in range(9) for item in ("ab", "cd", "a")[n % 3]],
        name="young",
    )
    load_lines(duck, "basket item time", [line[1:] for line in LINES], name="anonymous")
    for dataset, notice in (("timeless", "has no times"), ("young", "no backtest"), ("anonymous", "Backtested on")):
        assert notice in duck.tune(dataset, model=dataset).notes[0]
        duck.score(dataset, top=1)
        probabilities = get_column(duck.scores(dataset), "probability")
        assert probabilities
        assert all(0 < probability < 1 for probability in probabilities)
    assert {offer["item"] for offer in duck.scores("young", customer="2")} == {"b"}


def test_a_shrunken_feed_or_a_bad_option_stores_nothing(duck):
    baskets = generate_baskets(6, 300, 20)
    load_baskets(duck, baskets)
    duck.tune("shop", model="m")
    load_baskets(duck, baskets[:30], guard=0)
    with pytest.raises(RulescoreError, match="--guard 0"):
        duck.tune("shop", model="m")
    with pytest.raises(RulescoreError, match="--horizon needs times"):
        duck.tune("shop", model="m", horizon="7d")
    with pytest.raises(RulescoreError, match='no item "i999"'):
        duck.tune("shop", model="m", never_because="i999")
    for horizon in ("2024-01-01", "0d"):
        with pytest.raises(UsageError, match="takes a span"):
            duck.tune("shop", model="m", horizon=horizon)
    assert get_version(duck)["version"] == 1
