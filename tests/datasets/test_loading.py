"""What a load keeps, sets aside and refuses, on both engines."""

import hashlib
import json
from collections import Counter
from datetime import datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulescore
from rulescore.errors import RulescoreError, UsageError
from tests.support.helpers import get_itemsets, load_baskets, load_lines, parse_baskets
from tests.support.loaded import get_notes, get_stored_lines, write_file

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

ROLES = {role: role for role in ("basket", "customer", "item")}


def mine_counts(rs, **options):
    rs.mine("shop", model="m", min_count=1, guard=0, **options)
    return {"".join(items): row["n"] for items, row in get_itemsets(rs).items()}


def get_record(rs):
    return next(iter(rs.sql("select * from rulescore.stored_datasets")))


def test_lines_are_merged_alike_in_partitions(duckdb_database, monkeypatch):
    monkeypatch.setattr("rulescore.datasets.normalization.MIN_PARTITION_LINES", 10)
    lines = [(number // 3, number // 6 if number % 30 > 5 else None, number % 2) for number in range(90)]
    rs = rulescore.connect(duckdb_database)
    load_lines(rs, "basket customer item", lines)
    stored = rs.sql(
        "select basket, customer, item from dataset_lines join dataset_baskets using (basket_id) "
        "join dataset_items using (item_id) left join dataset_customers using (customer_id)"
    )
    expected = {tuple(None if key is None else str(key) for key in line) for line in lines}
    assert Counter(tuple(row.values()) for row in stored) == Counter(expected)
    assert next(iter(rs.sql("select statements from run_steps where step like '%:merge_lines'")))["statements"] > 2


def test_the_report_accounts_for_every_line(rs, tmp_path):
    path = write_file(
        tmp_path,
        "basket,customer,item,n,at\n"
        "1,x,É,1,2025-01-01\n1,,é,1,2025-01-01\n1,x, É ,2,2025-01-01\n1,x,b,-1,2025-01-01\n2,,b,1,2025-01-02\n"
        "3,x,b,1,2025-01-03\n3,NULL,b,1,2025-01-03\n4,y,,1,2025-01-04\n,y,b,1,2025-01-04\n5,y,b,1,\nC6,y,b,1,never\n",
    )
    result = rs.load(path, name="shop", **ROLES, quantity="n", time="at", where="basket is distinct from 'C6'")
    causes = ["left out by --where", "no item", "no basket", "no time", "a repeat"]
    for expected in [
        *(f"Set aside 1 line: {cause}" for cause in causes),
        "Kept 1 return.",
        "Without a customer: 1 basket.",
        "With several customers: 1 basket.",
        '1 item, such as "é" and "É". They stay apart; --ignore-case',
        'One customer is called "NULL"',
    ]:
        assert expected in get_notes(result)
    assert (result.summary["lines"], result.summary["set_aside"]) == (5, 5)
    assert set(get_stored_lines(rs)) == {("x", "É"), ("x", "é"), (None, "b"), ("x", "b"), ("NULL", "b")}


def test_a_bad_line_is_refused_by_number_and_changes_nothing(rs, tmp_path):
    options = {"name": "shop", "basket": "b", "item": "i", "time": "t", "weight": "w", "value": "v"}
    start = "Sales\nb,i,t,w,v\n1,a,2025-01-01,2,1\n\n"
    first = write_file(tmp_path, start, "first.csv")
    rs.load(first, **options)
    for line, problem in {
        "2,a,soon,1,1": '"soon" in column "t" is not a time',
        "2,a,2025-01-01,1.5,1": '"1.5" in column "w" is not a weight',
        "2,a,2025-01-01,0,1": '"0" in column "w" is not a weight',
        "2,a,2025-01-01,,1": 'a blank in column "w" is not a weight',
        "2,a,2025-01-01,1,1e20": "beyond the limit",
        "1,b,2025-01-01,3,1": 'the weight of basket "1" is 3 on one line and 2 on another',
        "2,a\0,2025-01-01,1,1": "NUL",
        f"2,{'x' * 501},2025-01-01,1,1": "limit of 500 characters",
    }.items():
        with pytest.raises(RulescoreError, match=f"sales.csv, line 5: .*(?i:{problem})"):
            rs.load(first, write_file(tmp_path, start + line), **options)
    with pytest.raises(RulescoreError, match="line 2: The weight"):
        rs.load(write_file(tmp_path, "b,i,t,w,v\n1,b,2025-01-01,3,1"), name="shop", append=True)
    assert get_stored_lines(rs, "customer item weight") == [("1", "a", 2)]


def test_the_limits_are_where_they_are_stated(rs):
    longest = "".join(chr(0x20000 + number * 37) for number in range(500))
    load_lines(rs, "customer item", [(longest, longest)])
    assert get_stored_lines(rs) == [(longest, longest)]
    with pytest.raises(RulescoreError, match='100,001 items in basket "1"'):
        rs.load(query="select 1 as b, i from generate_series(0, 100000) as n (i)", name="shop", basket="b", item="i")


def test_append_remembers_options_and_counts_nothing_twice(rs, tmp_path):
    first = write_file(tmp_path, "c,i,t\nx,a,13/01/2025\n", "first.csv")
    rs.load(first, name="shop", customer="c", item="i", time="t", append=True)
    assert "Skipped" in get_notes(rs.load(write_file(tmp_path, "c,i,t\nx,a,13/01/2025\n"), name="shop", append=True))
    assert get_record(rs)["loads"] == 1
    rs.load(write_file(tmp_path, "t;i;c\n2025-01-13;a;x\n01/02/2025;a;x\n"), name="shop", item="I", append=True)
    assert get_stored_lines(rs, "item bought_at") == [("a", datetime(2025, 1, 13)), ("a", datetime(2025, 2, 1))]
    for conflict in ({"item": "c"}, {"ignore_case": True}, {"where": "true"}):
        with pytest.raises(UsageError, match="--append cannot change that"):
            rs.load(first, name="shop", append=True, **conflict)
    with pytest.raises(RulescoreError, match='old dataset "shop" is kept'):
        rs.load(first, name="shop", customer="c", item="i", guard=0.9)
    frame = pa.table({"items": [["d"]]})
    for source in (write_file(tmp_path, "a,b\nc\n"), frame, write_file(tmp_path, "a,b\nc\n", "again.csv"), frame):
        rs.load(source, name="lists", layout="baskets", append=True)
    assert get_stored_lines(rs, name="lists") == [("1", "a"), ("1", "b"), ("2", "c"), ("3", "d")]


purchases = st.lists(
    st.tuples(st.sampled_from("1234"), st.sampled_from([True, True, False]), st.sampled_from("ab")),
    min_size=1,
    max_size=6,
)


@settings(max_examples=8)
@given(purchases, purchases, st.booleans())
def test_appending_and_collapsing_count_as_the_expanded_baskets_do(rs, first, second, collapse):
    owners, weights = {"1": "x", "2": "x", "3": "y", "4": ""}, {"1": 1, "2": 2, "3": 5, "4": 1}
    for lines in (first, second):
        rows = [(basket, owners[basket] * named, item, weights[basket]) for basket, named, item in lines]
        load_lines(rs, "basket customer item weight", rows, collapse=collapse, append=lines is second, guard=0)
    owned = {basket for basket, named, _ in first + second if named and owners[basket]}
    lines = {(basket, owners[basket] if basket in owned else None, item) for basket, _, item in first + second}
    assert get_stored_lines(rs, "basket customer item") == sorted(lines, key=str)
    expected, actual = Counter(), Counter()
    for basket, customer, item in lines:
        expected[item, bool(customer)] += weights[basket]
    for customer, item, weight in get_stored_lines(rs, "customer item weight"):
        actual[item, bool(customer)] += weight
    assert actual == expected
    pairs = [(customer, item) for _, customer, item in lines]
    assert get_record(rs)["customer_repeats"] == (len(set(pairs)) < len(pairs) or any(not c for c, _ in pairs))
    assert not get_record(rs)["basket_repeats"]


def test_collapsing_keeps_counts_and_each_customers_items(rs):
    result = load_baskets(rs, parse_baskets("3×ab 2×a bc"), collapse=True)
    assert "Collapsed 6 baskets into 3." in get_notes(result)
    assert mine_counts(rs) == {"a": 5, "b": 4, "c": 1, "ab": 3, "bc": 1}
    assert len(rs.sql("select * from customer_items")) == 10
    days = [("x", "a", "2025-01-01"), ("y", "a", "2025-01-01"), ("z", "a", "2025-02-01")]
    load_lines(rs, "customer item time", days, collapse=True)
    assert get_stored_lines(rs, "customer weight") == [("x", 2), ("y", 0), ("z", 1)]


def test_ignoring_case_keeps_the_commonest_spelling_through_appends(rs):
    rows = [("x", "éa"), ("X", "Éa"), ("y", "Éa"), ("x", "b")]
    load_lines(rs, "customer item", rows, ignore_case=True, hierarchy={"item": ["ÉA", "c"], "group": ["g", "h"]})
    load_lines(rs, "customer item", [("Y", "ÉA"), ("z", "ÉA"), ("z", "C")], append=True)
    assert get_stored_lines(rs) == [("x", "b"), ("x", "Éa"), ("y", "Éa"), ("z", "C"), ("z", "Éa")]
    assert {row["item"] for row in rs.sql("select item from rulescore.dataset_groups")} == {"Éa", "C"}


def test_identities_join_cookies_but_never_users(rs, tmp_path):
    logins = "user,cookie\nann,c1\nann,c2\nann,shared\nbob,shared\nbob,ann\n,c3\n"
    path = write_file(tmp_path, logins)
    rows = [
        (cookie, item, "2025-01-01") for cookie, item in zip(["c1", "c2", "shared", "ann", "c3"], "abcda", strict=True)
    ]
    assert "kept apart: 1 cookie" in get_notes(load_lines(rs, "customer item time", rows, identities=path))
    assert get_stored_lines(rs) == [("ann", "a"), ("ann", "b"), ("ann", "d"), ("c3", "a"), ("shared", "c")]
    write_file(tmp_path, logins + "cat,c3\ncat,c4\n")
    result = load_lines(rs, "customer item time", [("c4", "e", "2025-01-01"), ("c4", "a", "2025-01-01")], append=True)
    assert get_stored_lines(rs) == [
        ("ann", "a"),
        ("ann", "b"),
        ("ann", "d"),
        ("cat", "a"),
        ("cat", "e"),
        ("shared", "c"),
    ]
    assert (result.summary["customers"], result.summary["baskets"]) == (3, 3)


def test_a_group_is_known_by_its_whole_path(rs, tmp_path):
    def get_groups():
        rows = rs.sql("select item, level, level_name, path from rulescore.dataset_groups order by 1, 2")
        return [tuple(row.values()) for row in rows]

    path = write_file(tmp_path, "sku;kind;aisle\na;other;food\nb;other;drink\nc;;food\n")
    assert "Without a group: 1 item." in get_notes(load_baskets(rs, parse_baskets("abcd"), hierarchy=path))
    expected = [
        *[("a", 1, "kind", "food > other"), ("a", 2, "aisle", "food")],
        *[("b", 1, "kind", "drink > other"), ("b", 2, "aisle", "drink"), ("c", 2, "aisle", "food")],
    ]
    load_baskets(rs, parse_baskets("e"), append=True)
    assert get_groups() == expected
    rs.sql("create table tree as select 'top' as \"Top\", 7.0 as code, 'x' as note")
    load_baskets(rs, [["7"]], hierarchy="tree", hierarchy_item="code", hierarchy_level="top")
    assert get_groups() == [("7", 1, "Top", "top")]
    for content, message in {"i,g\na,x\na,y\n": 'in both "x" and "y"', "i,g\nz,x\n": "none of the dataset's"}.items():
        with pytest.raises(RulescoreError, match=message):
            load_baskets(rs, parse_baskets("a"), hierarchy=write_file(tmp_path, content))


def test_a_forgotten_customer_leaves_no_line_label_or_basket(rs):
    rs.sql(f"insert into rulescore.forgotten_customers values ('{hashlib.sha256(b'17').hexdigest()}')")
    rows = [("1", "17.0", "a", "private"), ("1", "", "b", "private"), ("2", "c1", "a", "private"), ("3", "y", "a", "A")]
    result = load_lines(rs, "basket customer item label", rows, identities={"cookie": ["c1"], "user": [17]})
    assert "3 lines: a forgotten customer" in get_notes(result)
    for part, expected in {"label": "A", "basket": "3", "customer": "y", "item": "a"}.items():
        assert [row[part] for row in rs.sql(f"select {part} from rulescore.dataset_{part}s")] == [expected]


def test_tables_and_queries_with_odd_columns_are_read_afresh(rs, tmp_path):
    rs.sql('create table "Odd %s" ("select" uuid, "a ""b"" {{c}} :d" numeric(9, 2), "Day" text, "N" text, paid float8)')
    add = "insert into \"Odd %s\" values ('00000000-0000-0000-0000-00000000000{}', {}, '{}', '1,5', 'NaN')".format
    rs.sql(add(1, 7, "13/01/2025"))
    columns = {"customer": "select", "item": 'a "b" {{c}} :d', "time": "day", "quantity": "n", "value": "paid"}
    rs.load(query='select * from "Odd %s"; -- all of it\n', name="shop", **columns)
    rs.load(table="odd %s", name="shop", where="\"N\" <> '0'", **columns)
    rs.sql(add(2, 2.5, "01/02/2025"))
    assert mine_counts(rs) == {"7": 1, "2.5": 1}
    assert mine_counts(rs, since="2025-01-20") == {"2.5": 1}
    assert json.loads(get_record(rs)["options"])["table"].endswith('"."Odd %s"')
    with pytest.raises(RulescoreError, match="read in place"):
        rs.load(write_file(tmp_path, "a\n"), name="shop", append=True)
    rs.sql(add(3, 1, "soon"))
    with pytest.raises(RulescoreError, match='"Odd %s": "soon" in column "day"'):
        mine_counts(rs)


def test_a_query_with_a_password_is_never_stored(rs):
    query = "select 1 as b, 'host=db password=hunter22' as i"
    with pytest.raises(UsageError, match="contains a password"):
        rs.load(query=query, name="shop", basket="b", item="i")
    assert "hunter22" not in repr([*rs.sql("select * from stored_datasets"), *rs.runs()])
