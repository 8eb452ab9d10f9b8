"""Reading out a campaign whose effect is known."""

import math
import random
import statistics

import pyarrow as pa
import pytest

from rulescore.errors import RulescoreError
from tests.support.helpers import get_column, load_lines
from tests.support.stores import get_day

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

COLUMNS = "customer item time value"
BEFORE = [
    *((f"both{number}", item, get_day(0), 1.0) for number in range(10) for item in "ab"),
    *((f"c{number}", "a", get_day(5), 1.0) for number in range(300)),
    ("unserved", "z", get_day(5), 1.0),
]


def test_the_arms_are_compared_on_the_offers_that_each_got_or_would_have_got(rs):
    load_lines(rs, COLUMNS, BEFORE)
    rs.mine("shop", model="m", min_count=2, min_confidence=0)
    rs.score("m", control=0.3, keep=True)
    with pytest.raises(RulescoreError, match="no purchases after 2024-01-06"):
        rs.evaluate(scoring="m")
    arms = {"treatment": [], "control": []}
    for row in rs.sql("select customer, arm from scores order by customer"):
        arms[row["arm"]].append(row["customer"])
    treated, control = arms["treatment"], arms["control"]
    after = [
        *((customer, "b", get_day(10), 4.0) for customer in treated[:100] + control[:9]),
        *((customer, "z", get_day(20), 2.5) for customer in treated[90:120] + control[:30]),
        *((customer, "b", get_day(10), 4.0) for customer in ("unserved", "newcomer")),
    ]
    load_lines(rs, COLUMNS, BEFORE + after)

    result = rs.evaluate(scoring="m")
    offer, anything, _, value = result
    assert (offer["treatment_customers"], offer["control_customers"]) == (len(treated), len(control))
    assert (offer["treatment"], offer["control"]) == pytest.approx((100 / len(treated), 9 / len(control)), abs=1e-6)
    assert 0.2 < offer["difference_low"] < offer["difference"] < offer["difference_high"] < 0.55
    assert (anything["treatment"], anything["control"]) == pytest.approx(
        (120 / len(treated), 30 / len(control)), abs=1e-6
    )
    spent = [[sum(line[3] for line in after if line[0] == each) for each in arm] for arm in (treated, control)]
    half_width = 1.959964 * math.sqrt(sum(statistics.variance(arm) / len(arm) for arm in spent))
    high = statistics.fmean(spent[0]) - statistics.fmean(spent[1]) + half_width
    assert value["difference_high"] == pytest.approx(high, abs=1e-5)
    assert "raised" in result.notes[1]

    late, early = rs.evaluate(scoring="m", cutoff=get_day(15)), rs.evaluate(scoring="m", until=get_day(15))
    assert "no clear effect" in late.notes[1]
    assert list(early)[1]["treatment"] == offer["treatment"]

    (kept,) = rs.sql("select distinct run_id from offer_history")
    rs.score("m")
    assert list(rs.evaluate(scoring="m", run=kept["run_id"], cutoff=get_day(6))) == list(result)
    with pytest.raises(RulescoreError, match=f"The latest that did: {kept['run_id']}"):
        rs.evaluate(scoring="m", run=999)

    uncontrolled = rs.evaluate(scoring="m", cutoff=get_day(6))
    assert uncontrolled.summary["difference"] is None
    assert "--control 0.1" in uncontrolled.notes[1]
    assert "cannot show its effect" in uncontrolled.notes[2]


def test_returns_are_netted_per_customer_and_item(rs):
    before = [(*line, 1) for line in BEFORE[:24]]
    after = [
        ("c0", "b", get_day(10), 8.0, 2),
        ("c0", "b", get_day(11), -8.0, -2),
        ("c1", "b", get_day(10), 8.0, 2),
        ("c1", "b", get_day(11), -4.0, -1),
        ("c2", "a", get_day(11), -1.0, -1),  # Of a purchase from before the campaign.
        ("c2", "z", get_day(12), 2.0, 1),
    ]
    load_lines(rs, f"{COLUMNS} quantity", before + after)
    rs.mine("shop", model="m", until=get_day(6), min_count=2, min_confidence=0)
    rs.score("m", until=get_day(6))
    assert get_column(rs.evaluate(scoring="m"), "treatment") == [1 / 4, 2 / 4, 4 / 4, 6 / 4]


def test_a_purchase_of_a_member_is_a_hit_for_its_group(rs):
    hierarchy = pa.table({"item": ["a", "b", "b2", "z"], "aisle": ["A", "B", "B", "Z"]})
    after = [
        ("c0", "b", get_day(9), 1.0),
        ("c0", "b2", get_day(9), 3.0),
        ("c1", "b2", get_day(9), 4.0),
        ("c2", "z", get_day(9), 4.0),
    ]
    load_lines(rs, COLUMNS, BEFORE[:24] + after, hierarchy=hierarchy)
    rs.mine("shop", model="m", until=get_day(6), level="aisle", min_count=2, min_confidence=0)
    rs.score("m", until=get_day(6))
    assert get_column(rs.evaluate(scoring="m"), "treatment") == [2 / 4, 3 / 4, 8 / 4, 12 / 4]


def test_batches_are_pooled_by_customer_and_broken_down(rs):
    """Half of the customers buy b in every week, so three batches say no more about that share than one does."""
    draw, customers = random.Random(1), [f"c{number}" for number in range(200)]
    lines = [(f"all{number}", item, get_day(0), 1.0) for number in range(10) for item in "abc"[: 2 + (number < 5)]]
    lines += [(customer, "a", get_day(0), 1.0) for customer in customers]
    loyal = set(draw.sample(customers, 100))
    lines += [(customer, "b", get_day(11 + 7 * week), 2.0) for customer in sorted(loyal) for week in range(3)]
    load_lines(rs, COLUMNS, [*lines, ("c0", "c", get_day(19), 5.0)])
    rs.mine("shop", model="m", until=get_day(1), min_count=2, min_confidence=0)
    filters = {"offerable": pa.table({"item": ["b", "c"]}), "include_owned": True}
    filters["suppress"] = pa.table({"customer": [f"all{number}" for number in range(10)]})
    for week in range(3):
        rs.score("m", until=get_day(10 + 7 * week), keep=True, batch_id=f"w{week}", control=0.3, **filters)
    treated = set(get_column(rs.sql("select customer from scores where arm = 'treatment'"), "customer"))
    loyal_share = len(loyal & treated) / len(treated)

    def select_hit_rows(result):
        return [row for row in result if row["outcome"] == "bought an offered item"]

    single = select_hit_rows(rs.evaluate(scoring="m", batch_id="w0", horizon="7d"))[0]
    pooled, never_bought = select_hit_rows(rs.evaluate(scoring="m", batch_id="all", group_by="item"))
    assert (pooled.pop("item"), never_bought["item"]) == ("b", "c")
    assert single["treatment"] == pytest.approx(loyal_share, abs=1e-6)
    assert pooled == single

    by_batch = rs.evaluate(scoring="m", group_by="batch")
    values = [row for row in by_batch if row["outcome"] == "value of offered items"]
    extra = 5 / len(treated) * ("c0" in treated)
    assert get_column(values, "batch") == ["w0", "w1", "w2"]
    assert get_column(values, "treatment") == pytest.approx(
        [2 * loyal_share + extra * (week == 1) for week in range(3)], abs=1e-6
    )
    assert get_column(select_hit_rows(rs.evaluate(scoring="m", batch_id=["w0", "w2"], group_by="rank")), "rank") == [
        1,
        2,
    ]
    assert get_column(select_hit_rows(rs.evaluate(scoring="m", group_by="source")), "source") == ["rule"]
    for options, message in [
        ({"batch_id": "w9"}, "The latest are: w2, w1, w0"),
        ({"batch_id": "all", "cutoff": get_day(9)}, "one batch"),
    ]:
        with pytest.raises(RulescoreError, match=message):
            rs.evaluate(scoring="m", **options)


def test_only_delivered_ranks_count(rs):
    lines = [(f"all{number}", item, get_day(0), 1.0) for number in range(10) for item in "abc"[: 2 + (number < 5)]]
    lines += [(f"c{number}", item, get_day(when), 1.0) for number in range(20) for item, when in (("a", 0), ("c", 9))]
    load_lines(rs, COLUMNS, lines)
    rs.mine("shop", model="m", until=get_day(1), min_count=2, min_confidence=0)
    rs.score("m", until=get_day(1), top=2, keep=True)
    assert rs.evaluate(scoring="m").summary["treatment"] == 20 / 25
    rs.append("m", to=pa.table({"id": [f"c{number}" for number in range(20)]}), key="id", top=1)
    assert rs.evaluate(scoring="m").summary["treatment"] == 0
