import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.helpers import generate_baskets, mine_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

line = st.tuples(st.integers(1, 12), st.sampled_from([f"i{number}" for number in range(8)]), st.integers(1, 28))
nights = st.lists(st.tuples(st.lists(line, max_size=5), st.integers(1, 12)), min_size=2, max_size=3)
options = st.sampled_from(
    [{}, {"since": "10d"}, {"owned_within": "7d", "top": 2}, {"combine": "sum", "fallback": "popular", "control": 0.5}]
)


@pytest.fixture
def live(rs):
    """A model, and a table of purchases that is read in place."""
    mine_baskets(rs, generate_baskets(8, 200, 8), min_count=3)
    rs.sql("create table sales (customer integer, item text, day date)")
    append_lines(rs, [(1, "i0", 1), (2, "i1", 2), (3, "i2", 3)])
    rs.load(table="sales", name="live", item="item", customer="customer", time="day")
    return rs


def append_lines(rs, lines):
    for customer, item, day in lines:
        rs.sql(f"insert into sales values ({customer}, '{item}', date '2026-01-{day:02}')")


def count_rescored(rs, **options):
    """Score incrementally, check the result against a full scoring, and return how many were rescored."""
    incremental = rs.score("m", customers="live", incremental=True, **options).summary
    full = rs.score("m", customers="live", name="full", **options).summary
    assert rs.scores("m").to_arrow().drop(["scoring"]) == rs.scores("full").to_arrow().drop(["scoring"])
    assert (incremental["offers"], incremental["customers"]) == (full["offers"], full["customers"])
    return incremental["rescored"]


@settings(max_examples=settings().max_examples // 2)
@given(nights, options)
def test_incremental_always_equals_full(live, nights, options):
    for lines, leaver in nights:
        live.sql(f"delete from sales where customer = {leaver} and day < date '2026-01-20'")
        append_lines(live, [*lines, (99, "i0", 5)])
        assert count_rescored(live, **options) <= 13


def test_only_changed_customers_are_rescored_until_something_else_changes(live):
    assert [count_rescored(live), count_rescored(live)] == [3, 0]
    append_lines(live, [(2, "i5", 1), (4, "i1", 4)])
    assert count_rescored(live) == 2
    assert count_rescored(live, top=2) == 4
    for expected, items in [(4, ["i0", "i1"]), (0, ["i1", "i0"]), (4, ["i0", "i2"])]:
        assert count_rescored(live, top=2, offerable=pa.table({"item": items})) == expected
    live.mine("shop", model="m", min_count=9)
    assert count_rescored(live, top=2, offerable=pa.table({"item": items})) == 4


def test_purchases_that_age_out_of_the_window_count_as_a_change(live):
    assert count_rescored(live, since="5d") == 3
    append_lines(live, [(4, "i2", 7)])
    assert count_rescored(live, since="5d") == 2  # The new customer, and the one whose purchase left the window.
