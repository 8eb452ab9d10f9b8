"""Stock, variety and audience on a store where they all bind."""

from datetime import datetime

import pyarrow as pa
import pytest

from rulescore import RulescoreError
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_column, group_values, load_lines
from tests.support.scoring_oracle import Model, Scorer, Store

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

BASKETS = generate_baskets(21, 120, 24)
ITEMS = sorted({item for basket in BASKETS for item in basket})
GROUPS = {"aisle": {item: f"g{int(item[1:]) % 4}" for item in ITEMS}}


@pytest.fixture
def shop(rs):
    lines = [(str(number), item) for number, basket in enumerate(BASKETS) for item in basket]
    load_lines(rs, "customer item", lines, hierarchy=pa.table({"item": ITEMS, "aisle": list(GROUPS["aisle"].values())}))
    rs.mine("shop", model="m", min_count=3, max_len=3)
    return rs


@pytest.mark.parametrize("options", [{"fallback": "popular", "control": 0.2}, {"combine": "sum", "audience": 40}])
def test_stock_equals_a_greedy_pass_over_all_candidates(shop, options):
    stock = [{"item": item, "max_offers": None if item == "i20" else 6} for item in ITEMS]
    options = options | {"top": 2, "max_per_group": ["aisle=1"]}
    shop.score("m", offerable=pa.Table.from_pylist(stock), **options)
    store = Store(
        {(str(number), item, datetime.min) for number, basket in enumerate(BASKETS) for item in basket}, groups=GROUPS
    )
    model = Model(oracle.rules(BASKETS, 3, 0.1, 3), {item: {item} for item in ITEMS}, oracle.best_sellers(BASKETS), {})
    expected = Scorer(store, model, options | {"offerable": stock}).compute_offers()
    assert group_values(shop.scores("m"), "customer", "item") == {
        customer: [offer.item for offer in offers] for customer, offers in expected.items()
    }
    steps = shop.sql("select statements from run_steps where step = 'scoring/allocation:find_short_lists'")
    assert get_column(steps, "statements")[0] > 1, "Some lists needed deeper candidates."


def test_explain_names_the_limit_that_removed_an_offer(shop):
    shop.score("m")
    offers = group_values(shop.scores("m"), "customer", "item")
    customer, (first, second, *_) = next(
        entry
        for entry in offers.items()
        if len(entry[1]) > 2 and len({GROUPS["aisle"][item] for item in entry[1][:2]}) == 1
    )
    stock = pa.table({"item": ITEMS, "max_offers": [1 if item == second else None for item in ITEMS]})
    for options, cause in [
        ({"max_per_group": "aisle=1"}, "--max-per-group aisle=1"),
        ({"min_score": 1.5}, "does not reach --min-score 1.5"),
        ({"offerable": stock}, "max_offers in --offerable went to customers with better scores"),
    ]:
        shop.score("m", name=cause, **options)
        assert cause in shop.explain(cause, customer, item=second).text
    assert "is offer 1" in shop.explain("--max-per-group aisle=1", customer, item=first).text
    with pytest.raises(RulescoreError, match=r'no level "isle"\. Did you mean "aisle"'):
        shop.score("m", max_per_group="isle=1")
