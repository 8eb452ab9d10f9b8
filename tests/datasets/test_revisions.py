"""Sums, returns, corrections, aliases, guests and guards of load."""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from rulescore.datasets.relations import open_dataset
from rulescore.db.runs import get_utc_time
from rulescore.errors import RulescoreError, UsageError
from tests.support.dataset_reading import fetch_all, open_run
from tests.support.helpers import load_lines
from tests.support.loaded import get_notes, get_stored_lines, write_file

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

HEADER = "basket,customer,item,quantity,value\n"
ROLES = {role: role for role in HEADER.strip().split(",")}


def get_rows(rs, query):
    return sorted((tuple(row.values()) for row in rs.sql(query)), key=str)


def get_returns(rs):
    return get_rows(rs, "select customer, item, quantity, value from dataset_returns")


def test_lines_add_up_within_a_file_and_a_later_file_replaces_them(rs, tmp_path):
    first = "1,x,a,1,3\n1,x,a,1,5\n1,x,b,1,1000\n2,y,b,1,7\n2,y,c,1,2\nC1,x,a,-1,-3\nC2,x,b,-1,-9\n"
    second = (
        "1,x,a,1,3\n1,x,a,1,5\n1,x,b,1,10\n2,y,b,0,0\n2,y,c,0,0\n3,z,c,0,0\nC1,x,a,-1,-3\nC2,x,b,0,0\nC3,w,d,-2,-4\n"
    )
    files = [write_file(tmp_path, HEADER + lines, f"{index}.csv") for index, lines in enumerate((first, second))]
    rs.load(files[0], name="shop", **ROLES)
    assert ("x", "a", 2, 8) in get_stored_lines(rs, "customer item quantity value")
    appended = rs.load(files[1], name="shop", append=True)
    assert [appended.summary[key] for key in ("added", "corrected", "cancelled", "returns")] == [0, 1, 2, 2]
    expected_returns = [("w", "d", 2, 4), ("x", "a", 1, 3)]
    assert get_returns(rs) == expected_returns
    rs.drop("dataset", "shop")
    assert get_returns(rs) == []
    together = rs.load(*files, name="shop", **ROLES)
    for result in (appended, together):
        assert [result.summary[unit] for unit in ("lines", "baskets", "customers", "items")] == [2, 1, 1, 2]
    assert get_stored_lines(rs, "customer item quantity value") == [("x", "a", 2, 8), ("x", "b", 1, 10)]
    assert get_returns(rs) == expected_returns


def test_returns_are_netted_per_customer_and_item_across_appends(rs):
    columns = "basket customer item quantity"
    load_lines(rs, columns, [("C1", "x", "a", -1), ("1", "y", "a", 2), ("C2", "y", "a", -1)], ignore_case=True)
    load_lines(rs, columns, [("2", "X", "A", 1), ("2", "X", "b", 1), ("C3", "y", "b", -1)], append=True)
    assert get_rows(rs, "select customer, item, kind from customer_purchases") == [
        ("X", "a", "returned"),
        ("X", "b", "purchase"),
        ("y", "a", "purchase"),
        ("y", "b", "returned"),
    ]
    assert rs.mine("shop", model="m", min_count=1).summary["baskets"] == 2


def test_a_whole_number_with_zero_decimals_is_the_same_key(rs):
    load_lines(rs, "basket customer item", [("7", "5.0", "101"), ("7.0", "5", "101.0"), ("8", "05", "1.5")])
    result = load_lines(rs, "basket customer item", [("7.00", "5.0", "101.0"), ("9", "5", "101.00")], append=True)
    assert result.summary["added"] == 1
    assert get_stored_lines(rs, "basket customer item") == [("7", "5", "101"), ("8", "05", "1.5"), ("9", "5", "101")]


def test_lines_inherit_the_customer_and_time_of_their_order(rs, tmp_path):
    path = write_file(tmp_path, "order,email,at,item\n1,x,2025-01-31,a\n1,,,b\n2,,2025-02-01,\n2,,,c\n3,y,,d\n")
    result = rs.load(path, name="shop", basket="order", customer="email", time="at", item="item")
    rs.load(write_file(tmp_path, "order,email,at,item\n1,,,e\n2,z,,f\n"), name="shop", append=True)
    january, february = datetime(2025, 1, 31), datetime(2025, 2, 1)
    expected = [*(("x", item, january) for item in "abe"), *(("z", item, february) for item in "cf")]
    assert get_stored_lines(rs, "customer item bought_at") == expected
    assert "Set aside 1 line: no time." in get_notes(result)


def test_a_placeholder_customer_with_most_baskets_needs_guest(rs):
    rows = [(basket, customer, "a") for basket, customer in enumerate([0, 0, 0, 1, 2])]
    rs.sql(f"create table sales as select * from (values {str(rows)[1:-1]}) as lines (basket, customer, item)")
    live = {"table": "sales", "name": "live", "basket": "basket", "customer": "customer", "item": "item"}
    with pytest.raises(RulescoreError, match=r'Customer "0" has 3 baskets.*--guest 0'):
        rs.load(**live)
    with pytest.raises(RulescoreError, match="--guest 0"):
        load_lines(rs, "basket customer item", rows)
    assert "Without a customer: 3 baskets" in get_notes(rs.load(**live, guest=0))
    assert rs.mine("live", model="m", min_count=1).summary["baskets"] == 2
    assert load_lines(rs, "basket customer item", rows[2:]).summary["customers"] == 3
    with pytest.raises(UsageError, match="--append cannot change"):
        load_lines(rs, "basket customer item", rows, append=True, guest=0)
    assert load_lines(rs, "basket customer item", rows, append=True, guest="none").summary["baskets"] == 5


def test_a_successor_inherits_the_purchases_of_its_aliases(rs, database, tmp_path):
    columns, aliases = "basket customer item label quantity", write_file(tmp_path, "successor,item\nb,a\n", "old.csv")
    rows = [(1, "x", "a", "Old", 1), (1, "x", "b", "New", 2), (2, "y", "a", "Old", 1), (3, "y", "a", "Old", -1)]
    load_lines(rs, columns, rows, item_aliases=aliases)
    assert get_stored_lines(rs, "customer item quantity") == [("x", "b", 3), ("y", "b", 1)]
    assert get_rows(rs, "select label from dataset_labels") == [("New",)]
    write_file(tmp_path, "item,successor\na,b\nb,c\nc,c\n", "old.csv")
    assert load_lines(rs, columns, [(4, "z", "a", "Old", 1)], append=True).summary["items"] == 1
    assert get_stored_lines(rs) == [("x", "c"), ("y", "c"), ("z", "c")]
    assert ("y", "c", "returned") in get_rows(rs, "select customer, item, kind from customer_purchases")
    rs.load(query="select 1 as basket, 'a' as item", name="live", basket="basket", item="item", item_aliases=aliases)
    with open_run(database) as db:
        assert [row.item for row in fetch_all(db, open_dataset(db, "live").items)] == ["c"]
        for name in ("shop", "live"):
            pairs = {(row.item, row.successor) for row in fetch_all(db, open_dataset(db, name).aliases)}
            assert pairs == {("a", "c"), ("b", "c")}
    for successors, message in ((["b", "a"], "cycle"), (["b", "c"], "several successors")):
        frame = pa.table({"item": ["a", "b" if message == "cycle" else "a"], "successor": successors})
        with pytest.raises(RulescoreError, match=message):
            load_lines(rs, columns, rows, item_aliases=frame)


def test_a_forgotten_customer_does_not_return_under_another_spelling(rs):
    load_lines(rs, "customer item", [("Ann@X.org", "a"), ("bob", "a")], ignore_case=True)
    rs.forget("Ann@X.org")
    result = load_lines(rs, "customer item", [("aNN@x.ORG", "b"), ("bob", "b")], append=True)
    assert "1 line: a forgotten customer" in get_notes(result)
    assert get_stored_lines(rs) == [("bob", "a"), ("bob", "b")]


def test_a_feed_that_shrank_or_stopped_changes_nothing(rs, tmp_path):
    def load_feed(name, customers, age=timedelta(), **options):
        lines = "".join(f"{index},{customer},a,{get_utc_time() - age}\n" for index, customer in enumerate(customers))
        path = write_file(tmp_path, f"basket,customer,item,time\n{lines}", name)
        return rs.load(path, name="shop", **{role: role for role in ("basket", "customer", "item", "time")}, **options)

    load_feed("orders-2025-01-31.csv", "abcdefgh", max_age="2d")
    load_feed("orders-2025-02-01.csv", "abcde")
    for customers, figures in (("abc", "3 lines where a recent one had 8"), ("aaaabbbb", "2 customers")):
        with pytest.raises(RulescoreError, match=f"{figures}.*--guard 0"):
            load_feed("orders-2025-02-02.csv", customers)
    with pytest.raises(RulescoreError, match="older than --max-age 2d"):
        load_feed("orders-2025-02-02.csv", "abcdefgh", timedelta(days=3), max_age="2d")
    assert len(get_stored_lines(rs)) == 5
    load_feed("trial.csv", "a", timedelta(days=3))
    with pytest.raises(RulescoreError, match="older than --max-age 2d"):
        rs.load(str(tmp_path / "trial.csv"), name="shop", append=True, max_age="2d")
