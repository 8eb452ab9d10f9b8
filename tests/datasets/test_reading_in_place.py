"""Live and stored datasets give the oracle's rows, and a live source is read selectively, from one snapshot."""

from collections import Counter
from datetime import datetime, timedelta

import psycopg
import pytest

import rulescore
from rulescore.datasets import live
from rulescore.datasets.contents import Projection
from rulescore.datasets.histories import HistoryRequest
from rulescore.datasets.history_reading import read_histories
from rulescore.datasets.relations import open_dataset
from rulescore.errors import RulescoreError
from tests.support.dataset_reading import (
    KEY_FORMATS,
    ROLES,
    START,
    Line,
    build_frame,
    complete_lines,
    compute_histories,
    create_source,
    fetch_all,
    fetch_histories,
    generate_lines,
    insert_lines,
    open_run,
)
from tests.support.helpers import get_itemsets, get_offers

MIDDLE = START + timedelta(days=20)
REQUESTS = [
    {},
    {"trigger_since": MIDDLE, "owned_since": MIDDLE - timedelta(days=8)},
    {"include_owned": True, "with_purchases": True},
]
SOURCES = [
    ("duckdb", "bigint", False),
    ("duckdb", "text", True),
    ("postgres", "uuid", False),
    ("postgres", "bigint", True),
]


def list_items(key_type):
    return {str(KEY_FORMATS[key_type](number)) for number in (1, 2, 3, 4, 7)} | {"country=FR"}


def get_settings(engine, key_type):
    """On PostgreSQL, the source with UUID keys is read into the compute engine."""
    return {"compute_engine": "duckdb"} if engine == "postgres" and key_type != "bigint" else {}


@pytest.mark.parametrize(("engine", "key_type", "is_messy"), SOURCES)
def test_live_and_stored_datasets_give_the_oracles_rows(rs, database, engine, key_type, is_messy):
    lines, items = generate_lines(1, key_type, is_messy), list_items(key_type)
    create_source(rs, lines, key_type)
    options = ROLES | {"attribute": ["country"] * is_messy}
    summaries = [rs.load(table="sales", name="live", **options), rs.load(build_frame(lines), name="stored", **options)]
    purchases, returns = complete_lines(lines)
    for summary in (result.summary for result in summaries):
        assert summary["baskets"] == len({line.basket for line in purchases})
        assert summary["customers"] == len({line.customer for line in purchases} - {None})
        assert (summary["items"], summary["returns"]) == (6, len(returns))
    values = Counter()
    for line in purchases:
        values[line.customer, line.item, line.time] += line.value
    with open_run(database, **get_settings(engine, key_type)) as db:
        for name in ("live", "stored"):
            for request, until in zip([*REQUESTS, {}], [None, None, MIDDLE, MIDDLE], strict=True):
                dataset = open_dataset(db, name)
                dataset = dataset.cut_before(until) if until else dataset
                expected = compute_histories(lines, items, until or datetime.max, is_messy, **request)
                assert fetch_histories(dataset, items, **request)[0] == expected, (name, request)
                assert dataset.newest == max(line.time for line in purchases if line.time < (until or datetime.max))
            sales = sorted((line.time, line.item) for line in purchases if line.time < MIDDLE)
            last_sales = read_histories(dataset, HistoryRequest(None)).last_sales
            assert dict(map(tuple, fetch_all(dataset.db, last_sales))) == {item: time for time, item in sales}
            customer = min(expected)
            single = fetch_histories(open_dataset(db, name), items, customer=f" {customer}", with_purchases=True)[0]
            assert single == {
                customer: compute_histories(lines, items, has_attributes=is_messy, with_purchases=True)[customer]
            }
            dataset = open_dataset(db, name)
            keys = {row.item_id: row.item for row in fetch_all(dataset.db, dataset.items)}
            customers = {row.customer_id: row.customer for row in fetch_all(dataset.db, dataset.customers)}
            assert values == {
                (customers.get(row.customer_id), keys[row.item_id], row.bought_at): row.value
                for row in fetch_all(dataset.db, dataset.lines)
            }
            assert -sum(line.value for line in returns) == sum(
                row.value for row in fetch_all(dataset.db, dataset.returns)
            )
            assert fetch_histories(dataset.cut_before(MIDDLE), items)[0] == expected
            assert (dataset.db is not db) == bool(get_settings(engine, key_type))


@pytest.mark.parametrize(("engine", "key_type", "is_messy"), [("duckdb", "bigint", False), *SOURCES[2:]])
def test_fingerprints_find_every_changed_customer_and_no_untouched_one(rs, database, engine, key_type, is_messy):
    lines, items, format_key = generate_lines(2, key_type, is_messy), list_items(key_type), KEY_FORMATS[key_type]
    create_source(rs, lines, key_type)
    rs.load(table="sales", name="live", **ROLES)
    with open_run(database) as db:
        before = [fetch_histories(open_dataset(db, "live"), items, **request) for request in REQUESTS]
    deleted_baskets = {line.basket for line in lines if line.customer == format_key(1)}
    deleted = ", ".join(f"'{basket}'" for basket in deleted_baskets - {None})
    rs.sql(f"delete from sales where basket in ({deleted}) or customer = '{format_key(1)}'")
    late_lines = [Line(*map(format_key, (90, 2, 7)), START, 1, 5, None)] * 2
    added = [*late_lines, Line(*map(format_key, (91, 9, 6)), MIDDLE, 1, 5, None)]
    added += [Line(*map(format_key, (92, 3, 7)), MIDDLE, -1, -5, None)] * is_messy
    insert_lines(rs, added)
    lines = [line for line in lines if line.basket not in deleted_baskets] + added
    with open_run(database, **get_settings(engine, key_type)) as db:
        for request, (histories, fingerprints, _) in zip(REQUESTS, before, strict=True):
            dataset = open_dataset(db, "live")
            changed, _, stale = fetch_histories(dataset, items, fingerprints, **request)
            kept = {customer: history for customer, history in histories.items() if customer not in stale}
            assert kept | changed == compute_histories(lines, items, **request)
            assert {str(format_key(1))} <= stale <= {str(format_key(number)) for number in (1, 2, 3)}
            assert dataset.figures["customers"] == len(kept | changed)
            assert changed.keys() == stale - {str(format_key(1))} | {str(format_key(9))}


def test_a_projection_reads_only_the_needed_columns(postgres_database):
    rs, lines = rulescore.connect(postgres_database), generate_lines(3, "bigint", False)
    create_source(rs, lines, "bigint")
    rs.load(table="sales", name="live", **ROLES)
    rs.load(build_frame(lines), name="stored", **ROLES)
    baskets_only = Projection(customers=False, customer_keys=False, times=False, values=False)
    with open_run(postgres_database, compute_engine="duckdb") as db:
        dataset = open_dataset(db, "live", baskets_only)
        assert not any("sales" in statement for statement in db.context.statements)
        assert len(fetch_all(dataset.db, dataset.lines)) == len({(line.basket, line.item) for line in lines})
        assert db.context.steps["datasets/keys:map_keys"].statements == 1
        assert dataset.figures == {"lines": len(lines), "baskets": 25}
        fetch_histories(open_dataset(db, "live"), {"1"})
        fetch_histories(open_dataset(db, "stored"), {"1"})
        streamed = [statement for statement in db.context.statements if statement.startswith("-- catalog:select_all")]
        for columns in ("item, basket", "item, customer", "customer_id, item_id, bought_at"):
            assert any(f"select {columns} from" in statement for statement in streamed)
        assert not rs.sql("select 1 from pg_tables where tablename like 'work%'")


@pytest.mark.parametrize("key_type", ["bigint", "uuid"])
def test_one_customer_is_read_through_the_sources_index(postgres_database, key_type):
    rs = rulescore.connect(postgres_database)
    rs.sql(
        "create table sales as select n / 4 as basket, n % 7 as item, cast(lpad(cast(n / 8 as text), 32, '0') "
        f"as {key_type}) as customer from generate_series(8, 20000) as n"
    )
    rs.sql("create index on sales (customer); analyze sales")
    rs.load(table="sales", name="live", basket="basket", customer="customer", item="item")
    customer = "12" if key_type == "bigint" else "00000000-0000-0000-0000-000000000012"
    with open_run(postgres_database) as db, db.transaction() as connection:
        db.execute("datasets/live:begin_snapshot")
        scan_counts = "select seq_scan, idx_scan from pg_stat_xact_user_tables where relname = 'sales'"
        histories = fetch_histories(open_dataset(db, "live"), {"0", "1"}, customer=customer)[0]
        assert histories == {customer: ({"0": (True, True), "1": (True, True)}, [])}
        sequential_scans, index_scans = connection.exec_driver_sql(scan_counts).one()
        assert sequential_scans == 0 < index_scans


def test_a_write_between_two_scans_is_not_seen(postgres_database):
    rs, lines = rulescore.connect(postgres_database), generate_lines(4, "text", False)
    create_source(rs, lines, "text")
    rs.load(table="sales", name="live", **ROLES)

    def delete_during_read(statement):
        if statement.startswith("-- datasets/histories:group_lines"):
            with psycopg.connect(postgres_database) as connection:
                connection.execute("delete from sales")

    with open_run(postgres_database) as db:
        db.context.on_sql = delete_during_read
        histories = fetch_histories(open_dataset(db, "live"), list_items("text"))[0]
    assert histories == compute_histories(lines, list_items("text"))
    assert not rs.sql("select * from sales")


def test_the_newest_purchase_is_found_below_newer_lines_that_are_not_purchases(rs, database, monkeypatch):
    monkeypatch.setattr(live, "NEWEST_LINE_COUNT", 2)
    times = [START, MIDDLE, MIDDLE, MIDDLE, datetime(2999, 1, 1)]
    create_source(rs, [Line(1, 1, 1, time, -1 if time == MIDDLE else 1, 1, None) for time in times], "bigint")
    rs.load(query="select * from sales", name="live", **ROLES)
    with open_run(database) as db:
        assert open_dataset(db, "live").newest == START
        assert "datasets/live:count_items" in db.context.steps


def test_a_change_of_the_commonest_spelling_does_not_offer_an_owned_item(rs, database):
    rs.sql(
        "create table sales as select * from (values ('x', 'Tea'), ('x', 'jam'), ('y', 'jam')) as v (customer, item)"
    )
    rs.load(table="sales", name="shop", customer="customer", item="item", ignore_case=True)
    rs.mine("shop", model="m", min_count=1)
    rs.sql("insert into sales values ('y', 'TEA'), ('z', 'TEA')")
    rs.score("m")
    assert get_offers(rs) == {"z": [("jam", "Tea")]}
    with open_run(database) as db:
        histories = fetch_histories(open_dataset(db, "shop"), {"Tea"}, with_purchases=True)[0]
    assert histories["z"] == ({"Tea": (True, True)}, [("Tea", None)])


def test_special_values_give_the_right_result_or_name_their_column(rs, engine):
    rs.sql("""create table sales (basket float8, item text, tags integer[], "When" timestamptz, paid float8)""")
    rs.sql("insert into sales values (1, 'a', array[1], '2025-01-01', 'NaN'), ('NaN', 'b', null, '2025-01-01', 1)")
    options = {"table": "sales", "name": "shop", "basket": "basket", "item": "item", "time": "when", "value": "paid"}
    assert rs.load(**options).summary["set_aside"] == 1
    with pytest.raises(RulescoreError, match='column "tags" has the type'):
        rs.load(**options | {"item": "tags"})
    for column, value in (("paid", "Infinity"), ("when", "infinity"), ("when", "-infinity")):
        rs.sql("""update sales set paid = 1, "When" = '2025-01-01'""")
        rs.sql(f"""update sales set "{column.replace("w", "W")}" = '{value}' where item = 'a'""")
        with pytest.raises(RulescoreError, match=f'in column "{column}"'):
            rs.mine("shop", model="m", min_count=1)


def test_no_result_depends_on_the_servers_output_settings(postgres_database):
    rs = rulescore.connect(postgres_database)
    rs.sql("create table sales (day date, item float8, at timestamptz)")
    rs.sql(
        "insert into sales select '2025-02-01', 1234567890123456 + n, '2025-02-01 23:30+00' "
        "from generate_series(0, 1) as n"
    )
    with psycopg.connect(postgres_database, autocommit=True) as connection:
        for setting in ("extra_float_digits = 0", "datestyle = 'German, DMY'", "timezone = 'Asia/Tokyo'"):
            connection.execute(f"alter database {connection.info.dbname} set {setting}")
    for compute_engine in (None, "duckdb"):
        rs = rulescore.connect(postgres_database, compute_engine=compute_engine)
        rs.load(table="sales", name="shop", customer="day", item="item", time="at")
        rs.mine("shop", model="m", min_count=1, until="2025-02-02")
        assert ("1234567890123456", "1234567890123457") in get_itemsets(rs)
        with open_run(postgres_database, compute_engine=compute_engine) as db:
            assert list(fetch_histories(open_dataset(db, "shop"), {"1"})[0]) == ["2025-02-01"]
