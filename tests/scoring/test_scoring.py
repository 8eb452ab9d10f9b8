import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rulescore import RulescoreError
from rulescore.datasets.relations import open_dataset
from rulescore.db.connecting import open_runner
from rulescore.db.runner import RunContext
from rulescore.db.runs import record_run
from rulescore.mining.models import open_model
from rulescore.options.database import List, Settings
from rulescore.options.scoring import ScoringOptions
from rulescore.scoring import offers, trie
from rulescore.scoring.task import gather_inputs, read_customers
from tests.support import oracle
from tests.support.helpers import baskets_of_items, generate_baskets, get_offers, load_baskets, load_lines, mine_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


@pytest.fixture
def low_thresholds(monkeypatch):
    """Make small data take every optimization: pruning, the mask, partitions and batches."""
    monkeypatch.setattr(trie, "MIN_LINES_PER_RULE_TO_PRUNE", 0)
    monkeypatch.setattr(trie, "MIN_LINES_PER_LEAF", 0.001)
    monkeypatch.setattr(offers, "FIRST_PARTITION_SIZE", 8)
    monkeypatch.setattr(offers, "FIRST_MARGIN", 1)
    monkeypatch.setattr(offers, "SHORTLIST_MATCHES", 3000)
    monkeypatch.setattr(offers, "PROBE_LINES", 200)
    monkeypatch.setattr(offers, "BATCH_SET_BYTES", 1000)


def expected_offers(rules, customers, **options):
    by_customer = {key: oracle.offers(rules, items, **options) for key, items in customers.items()}
    return {
        str(key): [(item, rule and ", ".join(rule.lhs)) for item, rule in chosen]
        for key, chosen in by_customer.items()
        if chosen
    }


@settings(max_examples=5)
@given(baskets_of_items, baskets_of_items, st.sampled_from([1, 2, 5]), st.booleans())
@example([["a", "b"], ["a,b", "B", "a"], ["é", "a b", "a"], ["a"]], [["a"], ["é"], ["B"], ["c"]], 5, True)
def test_offers_match_the_oracle(rs, baskets, customers, top, is_summed):
    mine_baskets(rs, baskets, min_confidence=0.3)
    load_baskets(rs, customers, "people")
    rs.score("m", customers="people", top=top, combine="sum" if is_summed else "best", fallback="popular", guard=0)
    assert get_offers(rs) == expected_offers(
        oracle.rules(baskets, min_confidence=0.3),
        dict(enumerate(customers, 1)),
        top=top,
        summed=is_summed,
        popular=oracle.best_sellers(baskets),
    )


@pytest.mark.parametrize(
    ("max_len", "options"),
    [
        (5, {"top": 2, "fallback": "popular"}),
        (5, {"top": 2, "since": "2026-01-03", "owned_within": "2026-01-02", "rank_by": "lift"}),
        (5, {"combine": "sum", "include_owned": True}),
        (2, {"combine": "sum", "fallback": "popular", "since": "2026-01-08"}),
    ],
)
def test_the_optimized_plan_equals_the_definition(rs, database, low_thresholds, max_len, options):
    baskets = generate_baskets(4, 400, 60, longest=12)
    mine_baskets(rs, baskets, min_count=5, min_confidence=0.2, max_len=max_len)
    lines = [
        (key, item, f"2026-01-0{1 + (key + index) % 9}")
        for key, items in enumerate(baskets)
        for index, item in enumerate(items)
    ]
    load_lines(rs, "customer item time", lines, "people")
    with open_runner(Settings(db=database, threads=2), RunContext()) as db, record_run(db, List()):
        task = read_customers(
            gather_inputs(db, open_model(db, "m"), open_dataset(db, "people"), ScoringOptions.from_values(**options))
        )
        plan, ranking = offers.build_plan(task), task.ranking
        customer_items = db.materialize_step(
            "scoring/offers:select_customer_items",
            histories=task.histories,
            purchase_keys=ranking.purchase_keys,
            blocks_owned=plan.blocks_owned,
        )
        shared = {"customer_items": customer_items, "customers": task.customers, "sources": ranking.sources}
        matches = db.materialize_step("scoring/offers:match_sources", itemset_items=ranking.itemset_items, **shared)
        defined = db.fetch_rows(
            "scoring/offers:define_offers",
            matches=matches,
            items=ranking.items,
            ranking=ranking,
            top=plan.top,
            group_limits=(),
            **shared,
        )
        optimized = db.fetch_rows("catalog:select_all", relation=plan.materialize_offers())
        steps = db.context.steps
    expected, actual = (
        sorted((row.customer_id, row.rank, row.precedence, row.total) for row in rows) for rows in (defined, optimized)
    )
    assert actual == expected
    assert len(actual) > 400
    assert len(plan.batches) > 1
    assert (len(plan.shortlist_batches) > 1) == (max_len == 2 and db.engine.is_vectorized)
    assert (plan.trie.is_pairwise, plan.trie.mask_bits > 0) == (max_len == 2, max_len > 2)
    assert len(plan.trie.partitions) > 1 or "include_owned" in options
    assert (
        ("scoring/trie:prune_rules" in steps) == ("scoring/offers:probe_partitions" in steps) == (not ranking.is_summed)
    )


def test_one_right_side_gives_each_customer_its_best_rule(rs):
    baskets = generate_baskets(6, 200, 10)
    mine_baskets(rs, baskets, min_count=3)
    rs.score("m", rhs="i3")
    rules = [rule for rule in oracle.rules(baskets, 3) if rule.rhs == "i3"]
    assert get_offers(rs) == expected_offers(rules, dict(enumerate(baskets, 1)))


@pytest.mark.parametrize(
    ("baskets", "customer", "offers"),
    [
        ("az bz", ["a", "b"], [("z", "a")]),
        ([["11", "z"]], ["1"], None),
        ("abz 20×a 20×b", ["a", "a"], None),
        ("ab qr", ["a", "never seen"], [("b", "a")]),
    ],
)
def test_items_match_whole_and_once(rs, baskets, customer, offers):
    mine_baskets(rs, baskets)
    load_baskets(rs, [customer], "people")
    rs.score("m", customers="people")
    assert get_offers(rs).get("1") == offers


def test_best_sellers_fill_a_short_list_and_say_so(rs):
    mine_baskets(rs, "ab 3×p")
    rs.score("m", top=2, fallback="popular")
    assert [(row["item"], row["source"]) for row in rs.scores("m", customer=1)] == [("p", "popular")]
    load_baskets(rs, [["a"]], "people")
    rs.score("m", customers="people", top=2, fallback="popular")
    assert [(row["item"], row["source"]) for row in rs.scores("m")] == [("b", "rule"), ("p", "popular")]


def test_anonymous_baskets_are_never_scored(rs):
    load_lines(rs, "basket customer item", [(1, "ann", "a"), (1, "ann", "b"), (2, None, "a"), (3, "bob", "a")])
    rs.mine("shop", model="m", min_count=1, include_anonymous=True)
    assert rs.score("m").summary["customers"] == 2
    assert get_offers(rs) == {"bob": [("b", "a")]}


def test_a_misspelt_right_side_is_an_error(rs):
    mine_baskets(rs, [["milk", "bread"]])
    with pytest.raises(RulescoreError, match='Did you mean "bread"'):
        rs.score("m", rhs="braed")


def test_a_scoring_keeps_its_version_when_the_model_moves_on(rs):
    mine_baskets(rs, "2×ab a")
    rs.score("m")
    for _ in range(6):
        mine_baskets(rs, "2×cd")
    assert [(row["version"], row["item"]) for row in rs.scores("m")] == [(1, "b")]
    assert {row["version"] for row in rs.sql("select version from rule_versions")} == {1, 3, 4, 5, 6, 7}
