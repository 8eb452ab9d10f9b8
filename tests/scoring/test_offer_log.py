"""A contact programme, week after week."""

import random
from collections import Counter
from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from rulescore import RulescoreError
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_column, group_values, load_lines, mine_baskets
from tests.support.scoring_oracle import Batch, Model, Scorer, Store

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

START = datetime(2025, 1, 6)
CUSTOMERS = pa.table({"id": [str(number) for number in range(40)]})


def list_logged(rs, columns="customer, rank, item"):
    return sorted(tuple(row.values()) for row in rs.sql(f"select {columns} from offer_history"))


def test_twelve_weeks_of_two_campaigns_follow_one_contact_policy(rs):
    training = generate_baskets(31, 200, 14)
    mine_baskets(rs, training, min_count=4, max_len=2)
    draw = random.Random(1)
    purchases = {
        (str(draw.randrange(40)), item, START + timedelta(days=draw.randrange(-20, 84)))
        for basket in generate_baskets(32, 120, 14, longest=2)
        for item in basket
    }
    load_lines(rs, "customer item time", sorted(purchases), "people")
    items = {item for basket in training for item in basket}
    model = Model(oracle.rules(training, 4, 0.1, 2), {item: {item} for item in items}, [], {})
    options = {"top": 2, "cooldown": "28d", "max_contacts": "2/28d", "audience": 12, "control": 0.2}
    batches = []
    for week in range(12):
        name, until = f"campaign {week % 2}", START + timedelta(weeks=week)
        rs.score("m", name=name, customers="people", until=until, keep=True, batch_id=f"week {week}", **options)
        rs.append(name, to=CUSTOMERS, key="id", top=1, min_match=0, guard=0)
        offers = Scorer(Store(purchases), model, options | {"until": until}, batches).compute_offers()
        batches.append(Batch(until, {(customer, 1, chosen[0].item) for customer, chosen in offers.items()}))
    sent = sorted((batch.offered_at, *offer) for batch in batches for offer in batch.sent)
    assert list_logged(rs, "offered_at, customer, rank, item") == sent
    assert max(Counter(offer[0] for batch in batches[4:8] for offer in batch.sent).values()) == 2
    first_purchases = [
        min(
            (time for line in purchases if line[:2] == (customer, item) and (time := line[2]) >= offered_at),
            default=None,
        )
        for offered_at, customer, _, item in sent
    ]
    outcomes = rs.sql("select bought_at from offer_outcomes order by offered_at, customer")
    assert get_column(outcomes, "bought_at") == first_purchases
    assert any(first_purchases)


@pytest.fixture
def shop(rs):
    mine_baskets(rs, "3×abc 2×ab a a")
    return rs


def test_a_rerun_after_a_failed_append_logs_the_same_offers_once(shop):
    shop.score("m", top=1, keep=True, cooldown="28d")
    first = list_logged(shop)
    with pytest.raises(RulescoreError, match="no column"):
        shop.append("m", to=CUSTOMERS, key="missing")
    shop.score("m", top=1, keep=True, cooldown="28d")
    assert list_logged(shop) == first
    shop.append("m", to=CUSTOMERS, key="id")
    shop.score("m", top=1, keep=True, cooldown="28d")
    assert group_values(shop.sql("select * from offer_history order by run_id"), "customer", "item")["7"] == ["b", "c"]


def test_a_batch_is_replaced_by_its_id_and_outlives_its_model(shop):
    for top in (2, 1):
        shop.score("m", top=top, keep=True, batch_id="monday", cooldown="28d")
    shop.score("m", keep=True, batch_id="tuesday")
    shop.drop("history", "m", batch_id="tuesday")
    shop.drop("scoring", "m")
    shop.drop("model", "m")
    rows = list_logged(shop, "customer, batch_id, item, model, version, score, source, reason")
    assert (len(rows), rows[-1]) == (4, ("7", "monday", "b", "m", 1, pytest.approx(5 / 7), "rule", "bought a"))


def test_the_exported_query_refuses_a_policy_that_it_cannot_apply(shop, tmp_path):
    shop.score("m", max_contacts="1/7d")
    with pytest.raises(RulescoreError, match="--max-contacts, which the query cannot apply"):
        shop.export("m", output=tmp_path / "offers.sql")
    shop.export("m", output=tmp_path / "offers.sql", scoring="none")
    assert len(shop.sql((tmp_path / "offers.sql").read_text())) == len(shop.scores("m"))


def test_an_outcome_is_the_first_later_purchase_net_of_returns(rs):
    lines = [(key, item, 1, 1, 1.0) for key in "xy" for item in "ab"] + [(key, "a", 40, 1, 1.0) for key in "pqr"]
    lines += [
        ("p", "b", 50, 3, 9.0),
        ("p", "b", 52, -1, -3.0),
        ("p", "b", 55, 1, 3.0),
        ("p", "b", 56, -1, -3.0),
        ("q", "a", 51, 1, 1.0),
    ]
    load_lines(
        rs,
        "customer item time quantity value",
        [(*line[:2], START + timedelta(days=line[2]), *line[3:]) for line in lines],
    )
    rs.mine("shop", model="m", min_count=2, until=START + timedelta(days=2))
    notes = rs.score("m", keep=True, until=START + timedelta(days=45)).notes
    assert "no sale in the last 28 days: 3 offers, such as b" in notes[-1]
    outcomes = rs.sql("select customer, is_tracked, bought_at, net_value from offer_outcomes order by customer")
    assert [tuple(row.values()) for row in outcomes] == [
        ("p", True, START + timedelta(days=50), 6),
        ("q", True, None, None),
        ("r", True, None, None),
    ]
