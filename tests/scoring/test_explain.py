import pyarrow as pa
import pytest

from rulescore import RulescoreError
from tests.support.helpers import load_lines, mine_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


@pytest.fixture
def store(rs):
    mine_baskets(rs, "6×ab 3×abc 2×ad ae 2×xy q")
    lines = [("17850.0", "a", "2026-03-01"), ("17850.0", "b", "2026-01-01"), ("bob", "q", "2026-03-01")]
    load_lines(rs, "customer item time", lines, "people")
    return rs


def explain_items(rs, item=None, customer="17850"):
    return rs.explain("m", customer, item=item).text


def test_it_names_purchases_triggers_counts_and_runners_up(store):
    store.score("m", customers="people", top=1)
    rule_id = next(iter(store.scores("m")))["rule_id"]
    assert explain_items(store).splitlines() == [
        "Customer 17850.0 has bought 2 items, last on 2026-03-01: a, b.",
        "",
        "1. c, because they bought b.",
        f"   3 of 9 such baskets had it too: 33%, 1.7 times the usual rate (rule {rule_id}).",
        "   Next best rule: a, b → c, confidence 33%.",
        "",
        "Runner-up: a → d, confidence 17%.",
    ]
    assert "no rule matches" in explain_items(store, customer="bob")
    with pytest.raises(RulescoreError, match="no such customer"):
        explain_items(store, customer="nobody")


def test_it_says_why_an_item_was_not_offered(store):
    store.score("m", customers="people", top=1, keep=True)
    reasons = {
        "c": "is offer 1",
        "b": "already bought",
        "d": "place 2",
        "y": "also needs x",
        "e": "no rule has it as its right side",
        "dd": 'no such item. Did you mean "d"?',
    }
    for item, reason in reasons.items():
        assert reason in explain_items(store, item)
    for options, reason in [
        ({"rhs": "d"}, "offers only d"),
        ({"cooldown": "28d"}, "within --cooldown 28d"),
        ({"suppress": pa.table({"item": ["c"]}), "cooldown": "none"}, "--suppress kept it out"),
        ({"never_because": ["a", "b"], "suppress": "none"}, "--never-because"),
    ]:
        store.score("m", customers="people", **options)
        assert reason in explain_items(store, "c")


def test_it_follows_the_scorings_window(store):
    store.score("m", customers="people", since="30d")
    assert "1 of them can trigger" in explain_items(store)
    assert "1. c, because they bought a." in explain_items(store)
