"""The data that a report embeds, and the command's options."""

from collections import Counter, defaultdict

import pytest

import rulescore
from rulescore.errors import RulescoreError, UsageError
from rulescore.report import selection
from tests.support.helpers import generate_baskets, get_rules, mine_baskets
from tests.support.report import read_data, read_static_text

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def test_rules_have_the_counts_of_the_baskets(rs, path):
    baskets = [set(basket) for basket in generate_baskets(1, 80, 7)]
    mine_baskets(rs, [sorted(basket) for basket in baskets], min_count=3)

    result = rs.report("m", output=path)

    rules = read_data(path)["rules"]
    assert {(rule["lhs"], rule["rhs"]) for rule in rules} == set(get_rules(rs))
    assert result.summary["rules_shown"] == result.summary["rules"] == len(rules) > 20
    for rule in rules:
        lhs, rhs = set(rule["lhs"]), {rule["rhs"]}
        n_both, n_lhs, n_rhs = (sum(items <= basket for basket in baskets) for items in (lhs | rhs, lhs, rhs))
        assert (rule["n_both"], rule["n_lhs"], rule["n_rhs"], rule["n"]) == (n_both, n_lhs, n_rhs, 80)
        assert rule["lift"] == pytest.approx(80 * n_both / (n_lhs * n_rhs), rel=1e-5)
        assert rule["kind"] == ("seldom" if 80 * n_both < n_lhs * n_rhs else "together")
    excess = [80 * rule["n_both"] - rule["n_lhs"] * rule["n_rhs"] for rule in rules if rule["kind"] == "together"]
    assert excess == sorted(excess, reverse=True)
    assert "holds every rule" in read_static_text(path)


def test_a_large_model_keeps_each_items_best_rules_in_both_directions(
    duckdb_workspace, postgres_database, path, monkeypatch
):
    monkeypatch.setattr(selection, "MAX_POSITIVE_RULES", 120)
    monkeypatch.setattr(selection, "MAX_NEGATIVE_RULES", 20)
    monkeypatch.setattr(selection, "OVERALL_RULES_PER_DEPTH", 3)
    monkeypatch.setattr(selection, "MAX_GRAPH_NODES", 6)
    data_by_engine = []
    for rs in (rulescore.connect(postgres_database), duckdb_workspace):
        mine_baskets(rs, generate_baskets(2, 300, 14), min_count=2)
        result = rs.report("m", output=path)
        data_by_engine.append(read_data(path))
    postgres_data, data = data_by_engine
    assert postgres_data == data

    all_rules = list(rs.rules("m"))
    positive_rules = {rule["rule_id"]: rule for rule in all_rules if rule["lift"] >= 1}
    selected_ids = {rule["rule_id"] for rule in data["rules"] if rule["kind"] == "together"}
    assert (len(selected_ids), len(data["rules"])) == (120, 140)
    assert data["kind_counts"] == {"together": len(positive_rules), "seldom": len(all_rules) - len(positive_rules)}
    assert sum(cell["rule_count"] for cell in data["omitted_cells"]) == len(positive_rules) - 120 > 500

    text = read_static_text(path)
    depth = int(text.partition("at least its best ")[2].split()[0])
    assert depth >= 2
    assert f"holds 140 of the model's {len(all_rules):,} rules." in text
    assert f"140 of {len(all_rules):,} rules" in result.notes[0]

    def assert_best_are_selected(rule_ids, measure, count):
        expected, actual = (
            sorted((positive_rules[rule_id][measure] for rule_id in ids), reverse=True)[:count]
            for ids in (rule_ids, rule_ids & selected_ids)
        )
        assert actual == expected

    rule_ids_by_list = defaultdict(set)
    for row in rs.sql(
        "select rule_id, 'lhs' as side, item from rule_items union all select rule_id, 'rhs', rhs from rules"
    ):
        if row["rule_id"] in positive_rules:
            rule_ids_by_list[row["item"], row["side"]].add(row["rule_id"])
    for rule_ids in rule_ids_by_list.values():
        assert_best_are_selected(rule_ids, "leverage", depth)
    for measure in ("confidence", "lift", "support", "leverage"):
        assert_best_are_selected(set(positive_rules), measure, 3 * depth)
    list_sizes = Counter({key: len(rule_ids) for key, rule_ids in rule_ids_by_list.items()})
    assert len(data["items"]) == 14
    for item in data["items"]:
        left_count, right_count = list_sizes[item["item"], "lhs"], list_sizes[item["item"], "rhs"]
        assert (item["left_count"], item["right_count"]) == (left_count, right_count)
        assert item["positive_count"] == left_count + right_count
    assert 2 <= len({edge[end] for edge in data["edges"] for end in ("source_id", "target_id")}) <= 6


def test_negative_rules_displace_no_positive_rule(duckdb_workspace, path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_POSITIVE_RULES", 4)
    monkeypatch.setattr(selection, "MAX_NEGATIVE_RULES", 17)
    mine_baskets(duckdb_workspace, "40×ab 40×cd", negative=True, max_len=2)

    duckdb_workspace.report("m", output=path)

    data = read_data(path)
    assert data["kind_counts"] == {"together": 4, "seldom": 8, "without": 8, "neither": 4}
    assert Counter(rule["kind"] for rule in data["rules"]) == {"together": 4, "seldom": 8, "without": 8, "neither": 1}
    assert "Only negative rules are left out." in read_static_text(path)


def test_highlights_and_edges_cover_different_items(rs, path):
    mine_baskets(rs, "30×abcd 8×ef 2×e 5×gh 1×g 40×x 40×y 1×xy", min_confidence=0)

    rs.report("m", output=path)

    data = read_data(path)
    rule_items = {rule["rule_id"]: (*rule["lhs"], rule["rhs"]) for rule in data["rules"]}
    highlights = [rule_items[rule_id] for rule_id in data["highlights"]["together"]]
    assert set(highlights[0]) < set("abcd")
    assert highlights[1:3] == [("f", "e"), ("h", "g")]
    assert sorted(item for items in highlights for item in items) == list("abcdefgh")
    assert [set(rule_items[rule_id]) for rule_id in data["highlights"]["seldom"]] == [set("xy")]
    edges = {data["keys"][edge["source_id"]] + data["keys"][edge["target_id"]] for edge in data["edges"]}
    assert edges == {"ab", "ac", "ad", "bc", "bd", "cd", "ef", "gh"}


def test_the_version_and_the_scoring_must_belong_to_the_model(rs, path):
    mine_baskets(rs, "3×ab 2×ac 2×a 1×d")
    rs.score("m", name="other")
    rs.mine("shop", model="other", min_count=1)
    rs.mine("shop", model="m", min_count=3, by="customer")

    assert rs.report("other", output=path).summary["scoring"] is None
    assert rs.report("m", output=path, version=1, scoring="other").summary["rules"] == 4
    assert "It used version" not in read_static_text(path)
    assert rs.report("m", output=path, scoring="other").summary["rules"] == 2
    assert "It used version 1 of the model; the rest of this page is about version 2." in read_static_text(path)
    assert "studied 8 customers" in read_static_text(path)

    previous_page = path.read_bytes()
    with pytest.raises(RulescoreError, match='uses model "m", not "other"'):
        rs.report("other", output=path, scoring="other")
    with pytest.raises(RulescoreError, match='no scoring "nope"'):
        rs.report("m", output=path, scoring="nope")
    with pytest.raises(RulescoreError, match="no version 9"):
        rs.report("m", output=path, version=9)
    with pytest.raises(RulescoreError, match="Cannot write"):
        rs.report("m", output=path.parent / "missing" / "report.html")
    with pytest.raises(UsageError, match=r"End it with \.html"):
        rs.report("m", output=path.parent / "rules.duckdb")
    assert path.read_bytes() == previous_page
    assert not list(path.parent.glob(".*.part"))
