"""Backtests, checked against brute force."""

import hashlib
import math
import random
import re
import statistics
from collections import Counter, defaultdict
from datetime import timedelta

import pyarrow as pa
import pytest

import rulescore
from rulescore.errors import RulescoreError, UsageError
from rulescore.evaluation.intervals import compute_wilson_interval
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_column, load_baskets, load_lines
from tests.support.stores import generate_store, get_day

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

COLUMNS = "customer basket item time"
LINES = generate_store(seed=1, n_customers=90, n_visits=4, days=120, n_groups=4, group_size=6)
CUTOFF = get_day(90)
TRAIN = [line for line in LINES if line[3] < CUTOFF]
NEWEST = max(line[3] for line in TRAIN)


def group_items(lines, key, since=None):
    """Map each customer (0) or basket (1) to its items."""
    items = defaultdict(set)
    for line in lines:
        if not since or line[3] >= since:
            items[line[key]].add(line[2])
    return dict(items)


def list_offers(rules, bought, blocked, **options):
    return [item for item, _ in oracle.offers(rules, bought, blocked, **options)]


def compute_figures(offers, relevant, top, item_count):
    """Every figure of a row, from each customer's list and the set that they went on to buy."""
    metrics = defaultdict(list)
    for customer, items in relevant.items():
        ranks = [rank for rank, item in enumerate(offers[customer], 1) if item in items]
        ideal = sum(1 / math.log2(rank + 1) for rank in range(1, min(top, len(items)) + 1))
        metrics["hit_rate"].append(bool(ranks))
        metrics["served"].append(bool(offers[customer]))
        metrics["precision"].append(len(ranks) / top)
        metrics["recall"].append(len(ranks) / len(items))
        metrics["ndcg"].append(sum(1 / math.log2(rank + 1) for rank in ranks) / ideal)
    figures = {name: statistics.fmean(values) for name, values in metrics.items()}
    for name in ("precision", "recall", "ndcg"):
        half_width = 1.959964 * statistics.stdev(metrics[name]) / math.sqrt(len(relevant))
        figures |= {
            f"{name}_low": max(figures[name] - half_width, 0),
            f"{name}_high": min(figures[name] + half_width, 1),
        }
    coverage = len({item for customer in relevant for item in offers[customer]}) / item_count
    return figures | {"customers": len(relevant), "coverage": coverage}


def assert_figures(row, figures):
    assert {name: row[name] for name in figures} == pytest.approx(figures, abs=2e-6)


def find_relevant(blocked):
    later = group_items(LINES, 0, CUTOFF)
    new = {customer: later.get(customer, set()) - blocked.get(customer, set()) for customer in group_items(TRAIN, 0)}
    return {customer: items for customer, items in new.items() if items}


def hash_text(text):
    return hashlib.md5(text.encode()).hexdigest()


def rank_best_sellers(result):
    """Rank items by buyers, each decayed since their last purchase with the half-life that the notes state."""
    stated = re.search(r"half-life of ([0-9.]+) day", " ".join(result.notes))
    last_purchases = {(customer, item): time for customer, _, item, time in sorted(TRAIN, key=lambda line: line[3])}
    buyers = Counter()
    for (_, item), time in last_purchases.items():
        buyers[item] += 0.5 ** ((NEWEST - time) / timedelta(days=float(stated[1]))) if stated else 1
    return sorted(buyers, key=lambda item: (-buyers[item], item))


def test_rules_and_best_sellers_match_brute_force(rs):
    load_lines(rs, COLUMNS, LINES)
    result = rs.evaluate("shop", cutoff=CUTOFF, min_count=4, max_len=3, min_confidence=0.3, top=3)

    owned = group_items(TRAIN, 0)
    relevant, rules = find_relevant(owned), oracle.rules(list(group_items(TRAIN, 1).values()), 4, 0.3, 3)
    hits = []
    for row, (used, popular) in zip(result, [(rules, ()), ([], rank_best_sellers(result))], strict=True):
        offers = {customer: list_offers(used, owned[customer], None, top=3, popular=popular) for customer in relevant}
        assert_figures(row, compute_figures(offers, relevant, 3, 24))
        hits.append([bool(relevant[customer] & set(offers[customer])) for customer in relevant])
    assert get_column(result, "method") == ["rules", "best sellers"]
    gains = [rule_hit - baseline_hit for rule_hit, baseline_hit in zip(*hits, strict=True)]
    low = statistics.fmean(gains) - 1.959964 * statistics.stdev(gains) / math.sqrt(len(gains))
    assert result.summary["gain_low"] == pytest.approx(low, abs=2e-6)
    assert get_column(rs.list(), "name") == ["shop"]


def test_the_half_life_of_best_sellers_is_chosen_on_the_period_before_the_cutoff(rs):
    """One item sold most long ago and another lately. The week before the cutoff shows which will sell."""
    history = [
        (f"c{number}", item, get_day(0)) for number in range(60) for item in ("other", "old")[: 1 + (number < 40)]
    ]
    history += [(f"c{number}", "new", get_day(80)) for number in range(10)]
    for name, item in (("changing", "new"), ("steady", "old")):
        later = [(f"c{number}", item, get_day(87 + number // 50 * 8)) for number in range(40, 60)]
        load_lines(rs, "customer item time", history + later, name=name)
        offerable = pa.table({"item": ["old", "new"]})
        result = rs.evaluate(name, cutoff=get_day(90), top=1, offerable=offerable)
        assert list(result)[1]["hit_rate"] == 1


def test_personal_frequency_is_a_baseline_where_repeats_count(rs):
    load_lines(rs, COLUMNS, LINES)
    result = rs.evaluate("shop", cutoff=CUTOFF, include_owned=True, top=2)
    assert get_column(result, "method") == ["rules", "best sellers", "personal frequency"]

    counts, recency = defaultdict(Counter), Counter()
    for customer, _, item, time in TRAIN:
        counts[customer][item] += 1
        recency[customer, item] += 0.5 ** ((NEWEST.date() - time.date()).days / 7)
    relevant, hit_counts = find_relevant({}), [0, 0]
    for customer, items in relevant.items():
        keys = {item: (count, recency[customer, item]) for item, count in counts[customer].items()}
        second = sorted(keys.values(), reverse=True)[:2][-1]
        # Items bought on the same days are tied, so the hits have a lower and an upper bound.
        hit_counts[0] += any(sum(other >= keys[item] for other in keys.values()) <= 2 for item in items & keys.keys())
        hit_counts[1] += len(keys) < 2 or any(keys[item] >= second for item in items & keys.keys())
    assert hit_counts[0] <= round(list(result)[2]["hit_rate"] * len(relevant)) <= hit_counts[1]


def test_another_system_s_offers_are_measured_like_ours(rs, tmp_path):
    load_lines(rs, COLUMNS, LINES)
    relevant, draw = find_relevant(group_items(TRAIN, 0)), random.Random(1)
    items = ["unknown", *(f"i{number}" for number in range(24))]
    offers = {customer: draw.sample(items, 5) for customer in sorted(relevant)[3:]}
    rows = [(customer, item, rank) for customer, listed in offers.items() for rank, item in enumerate(listed, 8)]
    ranked, ordered = tmp_path / "ranked.csv", tmp_path / "ordered.csv"
    ranked.write_text("Customer,Item,Rank\n" + "".join(f"{c},{i},{rank}\n" for c, i, rank in sorted(rows)))
    ordered.write_text("customer,item\n" + "".join(f"{c},{i}\n" for c, i, _ in rows))
    scored = pa.Table.from_pylist([{"customer": c, "item": i, "score": 1 / rank} for c, i, rank in sorted(rows)])

    result = rs.evaluate("shop", cutoff=CUTOFF, top=3, offers=[ranked, ordered, scored])
    expected = compute_figures({customer: offers.get(customer, [])[:3] for customer in relevant}, relevant, 3, 24)
    assert get_column(result, "method")[2:4] == [str(ranked), str(ordered)]
    for row in list(result)[2:]:
        assert_figures(row, expected)
    for columns, message in [
        ({"customer": ["c1"], "sku": ["i1"]}, "needs the columns"),
        ({"customer": ["c1"], "item": ["i1"], "rank": ["first"]}, '"first" in column "rank"'),
        ({"customer": ["nobody"], "item": ["i1"]}, 'no customer .* such as "nobody"'),
    ]:
        with pytest.raises(RulescoreError, match=message):
            rs.evaluate("shop", offers=pa.table(columns))


def test_a_level_is_tested_as_if_the_groups_were_the_items(rs):
    groups = {f"i{number}": f"g{number // 2}" for number in range(24)}
    load_lines(rs, COLUMNS, LINES, hierarchy=pa.table({"item": list(groups), "aisle": list(groups.values())}))
    load_lines(rs, COLUMNS, [(*line[:2], groups[line[2]], line[3]) for line in LINES], name="aisles")
    expected = list(rs.evaluate("aisles", min_count=3, combine="sum"))
    rs.mine("shop", model="m", level="aisle", min_count=3)
    assert list(rs.evaluate(model="m", combine="sum")) == expected


def test_collapsing_identical_baskets_changes_no_figure(rs):
    baskets = generate_baskets(3, 300, 6, longest=3)
    load_baskets(rs, baskets, name="plain")
    load_baskets(rs, baskets, name="collapsed", collapse=True)
    plain, collapsed = (rs.evaluate(name, min_count=12, top=1) for name in ("plain", "collapsed"))
    assert list(plain) == list(collapsed)
    assert plain.summary["rules"] == collapsed.summary["rules"] > 0


def test_spans_count_back_from_the_last_purchase_before_the_cutoff(rs):
    load_lines(rs, COLUMNS, LINES)
    windows = {"since": "60d", "history": "45d", "owned_within": "20d"}
    result = rs.evaluate("shop", cutoff=CUTOFF, by="customer", min_count=3, max_len=2, combine="sum", **windows)

    mined, bought, blocked = (group_items(TRAIN, 0, NEWEST - timedelta(days=days)) for days in (60, 45, 20))
    relevant, rules = find_relevant(blocked), oracle.rules(list(mined.values()), 3, 0.1, 2)
    offers = {each: list_offers(rules, bought.get(each, ()), blocked.get(each, ()), summed=True) for each in relevant}
    assert_figures(next(iter(result)), compute_figures(offers, relevant, 5, 24))


def test_without_times_one_item_is_held_out_from_a_quarter_of_the_customers(rs):
    baskets = {str(number): set(items) for number, items in enumerate(generate_baskets(2, 200, 15), 1)}
    load_baskets(rs, baskets.values())
    rules_row, baseline = rs.evaluate("shop", min_count=3, max_len=2, seed=7)

    order = sorted(
        (key for key, items in baskets.items() if len(items) > 1), key=lambda key: hash_text(f"judged 7 {key}")
    )
    relevant = {key: {min(baskets[key], key=lambda item: hash_text(f"hidden 7 {key} {item}"))} for key in order[::4]}
    rest = {key: items - relevant.get(key, set()) for key, items in baskets.items()}
    rules, popular = oracle.rules(list(rest.values()), 3, 0.1, 2), oracle.best_sellers(rest.values())
    assert_figures(
        rules_row, compute_figures({key: list_offers(rules, rest[key], None) for key in relevant}, relevant, 5, 15)
    )
    sellers = {key: list_offers([], rest[key], None, popular=popular) for key in relevant}
    assert_figures(baseline, compute_figures(sellers, relevant, 5, 15))

    deciles = list(rs.evaluate("shop", min_count=3, rhs="i1", seed=7))
    tested = sorted(baskets, key=lambda key: hash_text(f"judged 7 {key}"))[::4]
    assert sum(row["customers"] for row in deciles) == len(tested)
    assert sum(row["buyers"] for row in deciles) == sum("i1" in baskets[key] for key in tested)


def test_without_customers_later_baskets_are_tested_with_earlier_rules(rs):
    before = [(f"old{number}", item, get_day(number)) for number in range(10) for item in "ab"]
    after = [(f"new{number}", item, get_day(20 + number)) for number in range(20) for item in ("ab", "cd")[number % 2]]
    load_lines(rs, "basket item time", before + after)
    rules = next(iter(rs.evaluate("shop", cutoff=get_day(20), min_count=2)))
    assert (rules["customers"], rules["hit_rate"]) == (20, 0.5)


def test_nothing_after_the_cutoff_leaks_in(rs):
    """The tested purchases stay the same, while later strangers change every count, value, label and span."""
    lines = [(*line, f"label of {line[2]}", 1.0 + int(line[2][1:]) % 5) for line in LINES]
    later_lines = [
        (f"a stranger {number}", f"later_lines {number}", item, get_day(when), "relabelled", 900.0)
        for number, when in enumerate([90, 100, 400] * 100)
        for item in ("i5", "i11", "i23", "a new item")
    ]
    load_lines(rs, f"{COLUMNS} label value", lines, name="plain")
    load_lines(rs, f"{COLUMNS} label value", later_lines + lines, name="changed")
    settings = {"since": "60d", "history": "40d", "owned_within": "30d", "rank_by": "expected_value", "sample": 40}
    for more in ({"fallback": "popular", "max_len": 2}, {"rhs": ["i5", "i11"], "min_support": 0.01}):
        plain, changed = (list(rs.evaluate(name, cutoff=CUTOFF, **settings, **more)) for name in ("plain", "changed"))
        assert plain == changed


def test_deciles_show_the_purchase_rate_against_the_base_rate(rs):
    load_lines(rs, COLUMNS, LINES)
    rows = list(rs.evaluate("shop", cutoff=CUTOFF, min_count=3, max_len=2, rhs="i2"))

    rules = [rule for rule in oracle.rules(list(group_items(TRAIN, 1).values()), 3, 0.1, 2) if rule.rhs == "i2"]
    buyers = {customer for customer, items in group_items(LINES, 0, CUTOFF).items() if "i2" in items}
    best = {key: oracle.offers(rules, items) for key, items in group_items(TRAIN, 0).items() if "i2" not in items}
    scores = {key: found[0][1].confidence for key, found in best.items() if found}
    queue = sorted(scores, key=lambda key: (-scores[key], hash_text(f"decile 0 {key}"))) + list(best.keys() - scores)
    assert get_column(rows, "decile") == [*range(1, 11), None]
    assert rows[-1]["customers"] == len(best) - len(scores)
    for row in rows:
        group, queue = queue[: row["customers"]], queue[row["customers"] :]
        assert row["buyers"] == len(buyers.intersection(group))
        assert row["base_rate"] == pytest.approx(len(buyers & best.keys()) / len(best), abs=1e-6)
        if row["decile"]:
            assert row["score"] == pytest.approx(statistics.fmean(scores[key] for key in group), abs=1e-6)
    assert not queue


def test_without_times_rhs_is_held_out_as_a_group_or_by_another_form_of_its_key(rs):
    lines = [(customer, f"{item[1:]}.0") for customer, _, item, _ in LINES]
    items = sorted({item for _, item in lines})
    hierarchy = pa.table({"item": items, "aisle": ["own" if item == "2.0" else f"g{item}" for item in items]})
    load_lines(rs, "customer item", lines, hierarchy=hierarchy)
    buyer_counts = [
        sum(get_column(rs.evaluate("shop", max_len=2, **options), "buyers"))
        for options in ({"rhs": "2.0"}, {"rhs": "2"}, {"rhs": "own", "level": "aisle"})
    ]
    assert buyer_counts[0] == buyer_counts[1] == buyer_counts[2] > 0


def test_a_model_supplies_its_settings_and_options_override_them(rs):
    load_lines(rs, COLUMNS, LINES)
    rs.mine("shop", model="m", by="customer", min_support=0.1, max_len=2)
    own = list(rs.evaluate(model="m", cutoff=CUTOFF))
    assert own == list(rs.evaluate("shop", cutoff=CUTOFF, by="customer", min_support=0.1, max_len=2))
    changed = list(rs.evaluate(model="m", cutoff=CUTOFF, by="basket", min_count=9))
    assert changed == list(rs.evaluate("shop", cutoff=CUTOFF, min_count=9, max_len=2)) != own


def test_limits_bind_the_baselines_and_only_offerable_items_are_relevant(rs):
    load_lines(rs, COLUMNS, LINES)
    offerable = pa.table({"item": ["i0", "i1"]})
    result = rs.evaluate("shop", cutoff=CUTOFF, offerable=offerable, never_because="i3", min_count=2)
    buyer_count = sum(bool(items & {"i0", "i1"}) for items in find_relevant(group_items(TRAIN, 0)).values())
    assert get_column(result, "customers") == [buyer_count] * 2
    assert_figures(list(result)[1], {"hit_rate": 1, "coverage": 2 / 24})


def test_both_engines_and_the_compute_engine_give_the_same_figures(duckdb_database, postgres_database):
    figures = []
    for database, compute_engine in ((duckdb_database, None), (postgres_database, None), (postgres_database, "duckdb")):
        rs = rulescore.connect(database, compute_engine=compute_engine)
        if not compute_engine:
            load_lines(rs, COLUMNS, LINES)
        options = {"sample": 30, "seed": 3, "combine": "sum", "rank_by": "cosine", "owned_within": "ever"}
        figures.append(list(rs.evaluate("shop", **options)))
    assert figures[0] == figures[1] == figures[2]
    assert [(row["method"], row["customers"]) for row in figures[0]] == [("rules", 30), ("best sellers", 30)]


def test_a_backtest_that_cannot_be_made_says_why(rs):
    load_lines(rs, COLUMNS, LINES)
    load_baskets(rs, [["a"], ["b"]], name="timeless")
    load_lines(rs, "customer item time", [("c", "a", get_day(0)), ("c", "a", get_day(50))], name="loyal")
    for dataset, options, message in [
        ("shop", {"cutoff": "2020-01-01"}, "no purchases before the cutoff"),
        ("shop", {"cutoff": "2025-01-01"}, "no purchases after the cutoff"),
        ("shop", {"rhs": "i222"}, 'Did you mean "i22"'),
        ("timeless", {"cutoff": "30d"}, "--cutoff needs times"),
        ("timeless", {}, "too few customers"),
        ("loyal", {}, "--include-owned"),
    ]:
        with pytest.raises(RulescoreError, match=message):
            rs.evaluate(dataset, **options)
    for options in ({}, {"scoring": "s", "min_count": 2}, {"dataset": "shop", "min_count": 2, "min_support": 0.1}):
        with pytest.raises(UsageError):
            rs.evaluate(**options)


def test_the_interval_of_a_share_ends_where_the_score_test_rejects():
    for count, n in [(81, 263), (1, 29), (15, 16)]:
        interval = compute_wilson_interval(count, n)
        for end in (interval.low, interval.high):
            assert abs(count / n - end) / math.sqrt(end * (1 - end) / n) == pytest.approx(1.959964)
