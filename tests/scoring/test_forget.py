"""A forgotten customer is gone from every table, and stays out of later runs."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow as pa
import pytest

import rulescore
from rulescore.errors import BusyError, RulescoreError, UsageError
from tests.support import oracle
from tests.support.helpers import get_column, get_itemsets, get_offers, load_lines, parse_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

PURCHASES = {"17850.0": ["ab", "as"], "178500": ["a"], "bob": ["abc", "ab"], "cy": ["bc"]}
LINES = [
    (customer, f"{customer} #{number}", item)
    for customer, baskets in PURCHASES.items()
    for number, basket in enumerate(baskets)
    for item in basket
]


def read_stored_tables(rs):
    tables = (
        "select table_name from information_schema.tables where table_schema = 'rulescore' and table_type <> 'VIEW'"
    )
    return {name: list(rs.sql(f"select * from rulescore.{name}")) for name in get_column(rs.sql(tables), "table_name")}


def list_stored_texts(rs, tables=None):
    rows = (row for rows in (tables or read_stored_tables(rs)).values() for row in rows)
    return [cell.lower() for row in rows for cell in row.values() if isinstance(cell, str)]


def list_customers(rs):
    return set(get_column(rs.sql("select customer from dataset_customers"), "customer"))


def get_sizes(rs, name):
    counts = "n_lines, n_baskets, n_customers, n_items"
    return list(rs.sql(f"select {counts} from stored_datasets where name = '{name}'"))


def test_no_trace_of_the_key_is_left_and_everyone_else_is_untouched(rs, tmp_path):
    load_lines(rs, "customer basket item", [line for line in LINES if line[0] != "178500"], where="customer <> ''")
    rs.sample("shop", target="s", name="some", density=0.25)
    rs.mine("shop", model="m", min_count=1)
    rs.score("m", keep=True, include_owned=True, output=tmp_path / "offers.csv")
    with pytest.raises(RulescoreError, match="17850"):
        rs.score("m", rhs="no_0017850")
    others = get_offers(rs)
    deleted_count = len(others.pop("17850.0"))

    result = rs.forget(17850)
    assert result.summary == {
        "datasets": 2,
        "lines": result.summary["lines"],
        "scorings": 1,
        "offers": deleted_count,
        "kept_offers": deleted_count,
    }
    assert all(words in "\n".join(result.notes) for words in ("offers.csv", "append", "models", "rewritten"))
    stored = read_stored_tables(rs)
    assert not [text for text in list_stored_texts(rs, stored) if "17850" in text and len(text) not in (32, 64)]
    assert get_offers(rs) == others
    (scoring,) = stored["stored_scorings"]
    offer_count = sum(map(len, others.values()))
    assert (scoring["n_customers"], scoring["n_served"], scoring["n_offers"]) == (2, 2, offer_count)
    assert len(stored["stored_offers"]) == len(stored["offer_log"]) == offer_count

    again = load_lines(rs, "customer basket item", [line for line in LINES if line[0] != "178500"], name="again")
    assert "forgotten customer" in " ".join(again.notes)
    assert get_sizes(rs, "shop") == get_sizes(rs, "again")
    assert rs.forget("17850.00").summary["lines"] == 0


def test_every_normalized_form_of_many_keys_is_deleted(rs):
    others = [("017850", "bob #0", "d"), ("bob", "x", "a"), ("Zoë", "y", "a"), ("ZOË", "z", "c")]
    load_lines(rs, "customer basket item", [*LINES, *others])
    assert rs.forget(" 17850 ", "zOË").summary["lines"] == 7
    assert list_customers(rs) == {"178500", "bob", "cy"}
    rs.mine("shop", model="m", min_count=1)
    expected = oracle.itemsets(parse_baskets("a abc ab bc a"))
    assert {items: row["n"] for items, row in get_itemsets(rs).items()} == expected
    assert get_sizes(rs, "shop") == [{"n_lines": 9, "n_baskets": 5, "n_customers": 3, "n_items": 3}]
    for keys in ([" "], ["17850\0"], ["17850\udcff"], []):
        with pytest.raises(UsageError) as error:
            rs.forget(*keys)
        assert "17850" not in str(error.value)


def test_an_unknown_key_in_a_list_aborts_the_request_and_is_not_stored(rs, tmp_path):
    load_lines(rs, "customer basket item", LINES)
    path = tmp_path / "requests.csv"
    path.write_text("received,Customer ID\nMonday,BOB\nTuesday,\nFriday,zed\n")
    with pytest.raises(RulescoreError, match=r"2 of 4 keys: argument 2, data row 3 of --from\..*--allow-unknown"):
        rs.forget("cy", "zed2", from_=path)
    path.write_text("zed\nbob\n")
    with pytest.raises(RulescoreError, match="--key"):
        rs.forget(from_=path)
    assert len(list_customers(rs)) == 4
    assert not [text for text in list_stored_texts(rs) if "zed" in text]
    rs.sql("create table requests as select 17850 as who union all select 5")
    assert rs.forget("cy", from_="requests", key="who", allow_unknown=True).summary["lines"] == 6
    load_lines(rs, "customer basket item", [*LINES, ("005", "x", "a")])
    assert list_customers(rs) == {"178500", "bob"}


def test_a_cookie_stands_for_its_user_and_returns_and_attributes_are_deleted(rs):
    links = [("k_ann1", "ann"), ("k_ann2", "ann"), ("tablet", "ann"), ("tablet", "bob"), ("k_bob", "bob")]
    identities = pa.table({"cookie": [link[0] for link in links], "customer": [link[1] for link in links]})
    lines = [("k_ann1", "a", 2), ("ann", "a", -1), ("k_bob", "b", 1), ("tablet", "c", 1), ("dee", "a", -1)]
    attributes = pa.table({"customer": ["ann", "bob", "eve"], "age": ["30s", "40s", "50s"]})
    load_lines(rs, "customer item quantity", lines, identities=identities, attributes=attributes)
    with pytest.raises(RulescoreError, match="several users share a requested cookie: argument 1"):
        rs.forget("tablet")
    assert rs.forget("K_ANN1", "dee", "eve").summary["lines"] == 1
    assert not [text for text in list_stored_texts(rs) if text in ("ann", "k_ann1", "k_ann2", "dee", "eve", "age=30s")]
    assert list_customers(rs) == {"bob", "tablet"}
    rs.forget("tablet")
    assert list_customers(rs) == {"bob"}
    load_lines(rs, "customer item", [("k_ann2", "a"), ("k_bob", "a")])
    assert list_customers(rs) == {"k_bob"}


def test_a_table_read_in_place_keeps_its_rows_and_later_runs_skip_them(rs):
    rs.sql("create table sales (customer float8, item text)")
    rs.sql("insert into sales values (17850, 'a'), (2, 'a'), (2, 'b'), (3, 'a')")
    rs.load(table="sales", name="shop", customer="customer", item="item")
    rs.mine("shop", model="m", min_count=1)
    rs.score("m")
    assert '"sales")' in "".join(rs.forget("17850").notes)
    rs.score("m", incremental=True)
    assert list(get_offers(rs)) == ["3"]
    assert rs.mine("shop", model="m", min_count=1).summary["baskets"] == 2
    assert len(rs.sql("select * from sales")) == 4


def test_a_collapsed_dataset_keeps_the_weight_of_those_who_remain(rs):
    purchases = {"ann": ["ab", "ab", "c"], "bob": ["ab", "ac"], "cy": ["ab", "ac", "c"], "dee": ["ac", "abc"]}
    weights = {"ann": 1, "bob": 2, "cy": 3, "dee": 4}
    lines = [
        (customer, f"{customer}{index}", item)
        for customer, baskets in purchases.items()
        for index, basket in enumerate(baskets)
        for item in basket
    ]
    load_lines(rs, "customer basket item weight", [(*line, weights[line[0]]) for line in lines], collapse=True)
    rs.sample("shop", target="b", name="all", density=0.6, weights=True)
    for customer in ("ann", "bob"):
        rs.forget(customer)
        del purchases[customer]
        expected = oracle.itemsets([basket for key, baskets in purchases.items() for basket in baskets * weights[key]])
        for dataset in ("shop", "all"):
            rs.mine(dataset, model="m", min_count=1)
            assert {items: row["n"] for items, row in get_itemsets(rs).items()} == expected


def test_forget_waits_for_a_run_that_has_read_the_customer(postgres_database):
    rs = rulescore.connect(postgres_database, wait=0)
    load_lines(rs, "customer basket item", LINES)
    rs.mine("shop", model="m", min_count=1)
    is_reading, may_continue = threading.Event(), threading.Event()

    def pause_run(activity, share):
        if share is not None:
            is_reading.set()
            may_continue.wait(60)

    scorer = rulescore.Workspace(rs._settings, on_progress=pause_run)
    scoring = threading.Thread(target=scorer.score, args=["m"])
    scoring.start()
    assert is_reading.wait(60)
    with pytest.raises(BusyError):
        rs.forget("cy")
    assert not len(rs.sql("select * from forgotten_customers"))
    threading.Timer(0.5, may_continue.set).start()
    assert rulescore.connect(postgres_database, wait=60).forget("cy").summary["scorings"] == 1
    scoring.join()
    assert "cy" not in get_offers(rs)


def test_a_run_that_starts_during_forget_does_not_store_the_customer(postgres_database):
    rs = rulescore.connect(postgres_database, wait=60)
    load_lines(rs, "customer basket item", LINES)
    rs.mine("shop", model="m", min_count=1)
    waiting_runs = "select from pg_locks where locktype = 'advisory' and not granted"
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres_database, autocommit=True) as observer:
        runs = []

        def start_runs(activity, share):
            runs.append(pool.submit(rs.score, "m", name="new"))
            runs.append(pool.submit(load_lines, rs, "customer basket item", LINES, "new"))
            while observer.execute(waiting_runs).rowcount < 2 and not any(run.done() for run in runs):
                time.sleep(0.05)

        rulescore.Workspace(rs._settings, on_progress=start_runs).forget("cy")
        assert [run.result().summary["customers"] for run in runs] == [3, 3]
    assert "cy" not in list_stored_texts(rs)


def test_a_cookie_of_a_table_read_in_place_stands_for_its_user(rs):
    rs.sql("create table sales as select 'k1' as customer, 'a' as item union all values ('ann', 'b'), ('bob', 'a')")
    rs.sql("create table logins as select 'k1' as cookie, 'ann' as customer")
    options = {"table": "sales", "name": "shop", "customer": "customer", "item": "item", "identities": "logins"}
    assert rs.load(**options).summary["customers"] == 2
    rs.forget("k1")
    assert rs.load(**options, guard=0).summary["customers"] == 1
