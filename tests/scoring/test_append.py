"""append writes each customer's offers, and changes nothing else."""

import csv
import uuid
import zipfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import rulescore
from rulescore import RulescoreError, UsageError
from rulescore.scoring import offer_join
from tests.support.helpers import generate_baskets, get_column, load_lines, mine_baskets

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

FIELDS = ("item", "label", "confidence", "lift", "because", "source", "reason")


def score_customers(rs, first, second, third, **options):
    """The first customer is offered b, the second a and b, and the third nothing."""
    mine_baskets(rs, "3×ab a 2×abc")
    load_lines(rs, "customer item", [(first, "a"), (first, "c"), (second, "c"), (third, "z")], "people")
    rs.score("m", customers="people", **{"top": 2, "guard": 0} | options)


def read_offers(rs, table, order="id"):
    return [(row["offer_1"], row["offer_2"]) for row in rs.sql(f"select * from {table} order by {order}")]


def test_every_row_survives_once_with_its_offers_or_nulls(rs):
    score_customers(rs, "1", "2", "3")
    rs.sql("create table crm (row_no integer, id integer, name text)")
    rs.sql("insert into crm values (1, 1, 'x'), (2, 2, 'y'), (3, 2, 'y'), (4, 3, 'z'), (5, 9, 'w'), (6, null, 'v')")
    result = rs.append("m", to="CRM", key="ID", into="mailing")
    assert result.summary == {"scoring": "m", "keys": 4, "matched": 3, "rows": 6}
    assert read_offers(rs, "mailing", "row_no") == [("b", None), ("a", "b"), ("a", "b"), *[(None, None)] * 3]
    first = next(iter(rs.sql("select * from mailing where row_no = 1")))
    assert list(first)[:9] == ["row_no", "id", "name", "offer_1"] + [
        f"offer_1_{field}" for field in ("label", "confidence", "lift", "because", "source")
    ]
    assert (first["offer_1_confidence"], first["offer_1_because"], first["offer_1_source"]) == (1, "c", "rule")


def test_in_place_writes_only_changed_rows_of_its_own_columns(rs):
    score_customers(rs, "1", "2", "3")
    rs.sql('create table "My Crm" (row_no integer primary key, id bigint, offer_note text)')
    rs.sql("""insert into "My Crm" values (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c'), (4, 2, 'd'), (5, 1, 'e')""")

    def append_in_place(**options):
        """Return the counts of updated rows, and of keys whose offers were joined."""
        updated_count = rs.append("m", to="my crm", key="id", in_place=True, **options).summary["updated"]
        steps = """select "rows" from run_steps where step like '%select_changed_matches'
            and run_id = (select max(run_id) from runs)"""
        return updated_count, *get_column(rs.sql(steps), "rows")

    assert append_in_place() == (4,)
    assert append_in_place(prefix="offer_2025") == (4,)
    assert append_in_place() == (0, 0)
    expected = list(rs.sql('select * from "My Crm" order by row_no'))
    fields = ("", "_label", "_confidence", "_lift", "_because", "_source", "_reason")
    swap = ", ".join(f"offer_1{field} = offer_2{field}, offer_2{field} = offer_1{field}" for field in fields)
    rs.sql(f"""update "My Crm" set {swap} where id = 2; update "My Crm" set offer_2_lift = 9 where row_no = 5""")
    assert append_in_place() == (3, 2)
    assert list(rs.sql('select * from "My Crm" order by row_no')) == expected

    rs.sql('update "My Crm" set id = null where row_no = 5')
    score_customers(rs, "3", "2", "1")
    append_in_place(top=1)
    assert read_offers(rs, '"My Crm"', "row_no") == [(None, None), ("a", None), ("b", None), ("a", None), (None, None)]
    rows = rs.sql('select * from "My Crm" order by row_no')
    assert get_column(rows, "offer_note") == list("abcde")
    assert get_column(rows, "offer_2025_2") == [None, "b", None, "b", None]


def test_per_item_empties_the_column_of_an_item_that_is_no_longer_offered(rs):
    score_customers(rs, "1", "2", "3")
    rs.sql("create table crm as select 1 as id union all select 2")
    for options in ({}, {"per_item": True}, {"per_item": True, "prefix": "offer_2025"}):
        rs.append("m", to="crm", key="id", in_place=True, **options)
    for column in ("offer_a", "offer_2025_a"):  # As release 0.1.0 marked them.
        rs.sql(f"comment on column crm.{column} is 'An offer, written by rulescore append.'")
    rs.score("m", customers="people", rhs="b")
    rs.append("m", to="crm", key="id", in_place=True, per_item=True)
    (row,) = rs.sql("select offer_a, offer_b, offer_2025_a, offer_1 from crm where id = 2")
    assert list(row.values()) == [None, 1, 1, "a"]


def test_what_append_did_not_write_is_never_replaced(rs):
    score_customers(rs, "1", "2", "3")
    rs.sql("create table crm as select 1 as id")
    rs.sql("create table foreign_table as select 1 as id, 'mine' as offer_1")
    with pytest.raises(RulescoreError, match="--prefix"):
        rs.append("m", to="foreign_table", key="id", in_place=True)
    with pytest.raises(RulescoreError, match="append did not write it"):
        rs.append("m", to="crm", key="id", into="foreign_table")
    with pytest.raises(RulescoreError, match="--in-place"):
        rs.append("m", to="crm", key="id", into="crm")
    assert list(rs.sql("select * from foreign_table")) == [{"id": 1, "offer_1": "mine"}]


def test_into_alters_and_refills_its_table_under_the_views_on_it(rs):
    score_customers(rs, "1", "2", "3")
    rs.sql("create table crm as select 1 as id, 'a@x.org' as email, 5 as zip")
    rs.append("m", to="crm", key="id", into="mailing")
    rs.sql("create view to_send as select id, offer_1, offer_2 from mailing")
    rs.sql("alter table crm add column spend decimal(30, 10)")
    rs.sql("alter table crm alter column zip type text")
    rs.sql("insert into crm values (2, 'b@x.org', 'N1', 12345678901234567890.0123456789)")
    rs.append("m", to="crm", key="id", into="mailing", top=1, columns="ZIP,spend")
    assert read_offers(rs, "to_send") == [("b", None), ("a", None)]
    (row,) = rs.sql("select * from mailing where id = 2")
    copied = {name: value for name, value in row.items() if not name.startswith("offer")}
    assert copied == {"id": 2, "zip": "N1", "spend": Decimal("12345678901234567890.0123456789")}


def test_a_drop_in_matched_keys_or_offers_keeps_the_old_result(rs):
    score_customers(rs, "1", "2", "3")
    rs.sql("create table crm as select 1 as id union all select 2 union all select 3")
    rs.append("m", to="crm", key="id", into="mailing")
    rs.sql("update crm set id = id + 10 where id < 3")
    with pytest.raises(RulescoreError, match="Only 1 of 3 keys"):
        rs.append("m", to="crm", key="id", into="mailing")
    rs.sql("delete from crm where id > 10")
    with pytest.raises(RulescoreError, match=r"1 customer keys where a recent one had 3.*--guard 0"):
        rs.append("m", to="crm", key="id", into="mailing")
    rs.sql("insert into crm values (1), (2)")
    rs.score("m", customers="people", min_score=2, guard=0)
    with pytest.raises(RulescoreError, match="0 customers with offers where a recent one had 2"):
        rs.append("m", to="crm", key="id", into="mailing")
    assert read_offers(rs, "mailing") == [("b", None), ("a", "b"), (None, None)]
    rs.append("m", to="crm", key="id", into="mailing", guard=0)
    assert read_offers(rs, "mailing") == [(None, None)] * 3


def test_keys_match_across_types_and_formats(rs):
    ids = [str(uuid.UUID(int=number * 7**40)) for number in (1, 2)]
    mine_baskets(rs, "3×ab a 2×abc")
    customers = [("17850.0", "17851.0"), ("1", "2"), tuple(map(str.upper, ids))]
    lines = [line for first, second in customers for line in ((first, "a"), (first, "c"), (second, "c"))]
    load_lines(rs, "customer item", lines, "people")
    rs.score("m", customers="people", top=2)
    for kind, keys in (("integer", [17850, 17851]), ("float8", [1, 2]), ("text", ["1.0", " 2 "]), ("uuid", ids)):
        rs.sql(f"create table crm_{kind} as select 1 as row_no, cast('{keys[0]}' as {kind}) as id")
        rs.sql(f"insert into crm_{kind} values (2, '{keys[1]}')")
        assert rs.append("m", to=f"crm_{kind}", key="id", into=f"mailing_{kind}").summary["matched"] == 2
        assert read_offers(rs, f"mailing_{kind}", "row_no") == [("b", None), ("a", "b")]


def test_letter_case_is_ignored_only_where_the_dataset_ignores_it(rs):
    mine_baskets(rs, "3×ab a")
    for ignore_case, expected in ((False, [None, "b"]), (True, ["b", "b"])):
        load_lines(rs, "customer item", [("Zoë", "a")], "people", ignore_case=ignore_case)
        rs.score("m", customers="people")
        assert get_column(rs.append("m", to=pa.table({"id": ["ZOË", "Zoë"]}), key="id"), "offer_1") == expected


def test_stripped_leading_zeros_fail_with_keys_from_both_sides(rs):
    score_customers(rs, "007", "008", "009")
    rs.sql("create table crm as select 7 as id union all select 8 union all select 5")
    rs.forget("5", allow_unknown=True)
    with pytest.raises(RulescoreError, match=r"(?s)Only 0 of 3 keys.*crm: 7, 8\n.*scoring: 007, 008, 009"):
        rs.append("m", to="crm", key="id", into="mailing")
    assert rs.append("m", to="crm", key="id", into="mailing", min_match=0).summary["rows"] == 3


def test_a_file_keeps_its_order_and_its_cells(rs, tmp_path):
    score_customers(rs, "007", "2", "3")
    (tmp_path / "crm.csv").write_text("id,rowid\n3,+44 1\n2,0123\n007,NA\n")
    rs.append("m", to=tmp_path / "crm.csv", key="id", output=tmp_path / "out.csv", top=1)
    rows = [row[:3] for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert rows == [["id", "rowid", "offer_1"], ["3", "+44 1", ""], ["2", "0123", "a"], ["007", "NA", "b"]]
    rs.append("m", to=tmp_path / "crm.csv", key="id", into="mailing")
    assert read_offers(rs, "mailing") == [("b", None), ("a", "b"), (None, None)]
    with pytest.raises(UsageError, match="--in-place needs a table"):
        rs.append("m", to=tmp_path / "crm.csv", key="id", in_place=True)


def test_per_item_writes_a_column_of_confidence_for_each_right_side(rs):
    score_customers(rs, "1", "2", "3", top=None, all=True, rhs=["a", "b"])
    joined = rs.append("m", to=pd.DataFrame({"id": [1, 2, 3]}), key="id", per_item=True)
    assert list(joined) == [
        {"id": 1, "offer_a": None, "offer_b": 1},
        {"id": 2, "offer_a": 1, "offer_b": 1},
        {"id": 3, "offer_a": None, "offer_b": None},
    ]


def test_a_csv_file_keeps_its_dialect_and_permissions_and_can_be_rewritten(rs, tmp_path):
    mine_baskets(rs, "3×ab a")
    rs.score("m")
    path, output = tmp_path / "crm.csv", tmp_path / "out.csv"
    path.write_text("id;spend;note\n4;-3,50;=1+1\n1;2,25;+44 20 7946 0000\n")
    path.chmod(0o600)
    rs.append("m", to=path, key="id", output=output, top=2)
    assert output.stat().st_mode & 0o777 == 0o600
    rs.append("m", to=output, key="id", output=output, top=1)
    assert output.read_text().splitlines() == [
        "id;spend;note;offer_1;" + ";".join(f"offer_1_{field}" for field in FIELDS[1:]),
        "4;-3,50;'=1+1;b;;0,75;1,0;a;rule;bought a",
        "1;2,25;+44 20 7946 0000;;;;;;;",
    ]
    with pytest.raises(UsageError, match="would delete the other columns"):
        rs.append("m", to=path, key="id", output=path, columns="note")
    with pytest.raises(UsageError, match="a column of offers"):
        rs.append("m", to=output, key="offer_1", output=output)


def test_a_workbook_keeps_its_other_sheets_cell_types_and_formulas(duckdb_database, tmp_path):
    rs, path = rulescore.connect(duckdb_database), tmp_path / "crm.xlsx"
    load_lines(rs, "customer item label", [(1, "a", "A"), (2, "a", "A"), (2, "b", "=<b>\x01"), (3, "b", "=<b>\x01")])
    rs.mine("shop", model="m", min_count=1, max_customer_share=1)
    rs.score("m", top=2)
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        workbook.add_worksheet("Notes").write("A1", "unrelated")
        sheet = workbook.add_worksheet("People")
        sheet.write("B1", "Customers")
        sheet.write_row("B3", ["id", "since", "mixed", "double"])
        sheet.write_row("B4", [3, datetime(2020, 1, 2), "007"])
        sheet.write_row("B6", [1, datetime(2021, 3, 4), 1.5])
        sheet.write_formula("E4", "=B4*2", None, 6)
        sheet.write_blank("G6", None, workbook.add_format({"bold": True}))

    def read_parts():
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist() if name != "xl/worksheets/sheet2.xml"}

    def read_cells(**options):
        return list(openpyxl.load_workbook(path, **options)["People"].values)

    parts, cells = read_parts(), read_cells()
    for top in (2, 1):
        assert rs.append("m", to=path, key="id", output=path, top=top).summary["rows"] == 3
    assert read_parts() == parts
    assert [row[:5] for row in read_cells()] == [row[:5] for row in cells]
    header, first, empty, second = (row[4:] for row in read_cells(data_only=True)[2:])
    assert (len(header), header[1], header[8]) == (15, "offer_1", "offer_2")
    assert first[:8] == (6, "a", "A", 0.5, 0.75, "b", "rule", "bought b (=<b>_x0001_)")
    assert (set(empty), second[1:3]) == ({None}, ("b", "=<b>_x0001_"))
    rs.append("m", to=path, key="id", output=tmp_path / "copy.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "copy.xlsx").active.values)[1][1:3] == (3, datetime(2020, 1, 2))


def test_the_types_of_the_customer_columns_are_kept(rs, tmp_path):
    score_customers(rs, "1", "2", "3")
    frame = pa.table(
        {
            "id": pa.array([2, None], pa.uint8()),
            "tier": pa.array(["gold", None]).dictionary_encode(),
            "seen": pa.array([1, None], pa.timestamp("ns", "Asia/Tokyo")),
            "scores": [[[1.5]], None],
        }
    )
    assert rs.append("m", to=frame, key="id").to_arrow().select(frame.column_names).equals(frame)
    expected = {
        "id": 1,
        "spend": Decimal("123456789012345678901234567.891"),
        "large": 2**63 - 1,
        "seen": datetime(2020, 1, 2, 3, 4, 5, 6, UTC),
        "tags": ["a,b", None],
        "is_active": True,
    }
    rs.sql(
        f"""create table crm as select 1 as id, {expected["spend"]} as spend, {expected["large"]} as large,
        timestamptz '{expected["seen"]}' as seen, array['a,b', null] as tags, true as is_active"""
    )
    rs.append("m", to="crm", key="id", output=tmp_path / "crm.parquet")
    assert pq.read_table(tmp_path / "crm.parquet", columns=list(expected)).to_pylist() == [expected]
    rs.append("m", to=tmp_path / "crm.parquet", key="id", into="mailing")
    assert list(rs.sql(f"select {', '.join(expected)} from mailing")) == [expected]


def test_a_tuned_scoring_gives_every_field_of_the_view_scores(rs, monkeypatch):
    monkeypatch.setattr(offer_join, "PARTITION_CUSTOMER_COUNT", 20)
    monkeypatch.setattr(offer_join, "BATCH_CELL_COUNT", 1)
    monkeypatch.setattr(offer_join, "MIN_BATCH_ROW_COUNT", 30)
    lines = [
        (index * 7 % 60, item, f"The {item}", datetime(2025, 1, 1) + timedelta(days=index // 3))
        for index, basket in enumerate(generate_baskets(5, 400, 15, longest=4))
        for item in basket
    ]
    load_lines(rs, "customer item label time", lines)
    rs.tune("shop", model="m")
    rs.score("m", top=3, include_owned=True, control=0.3, keep=True, batch_id="monday")
    scores = [row | {"because": row["lhs"]} for row in rs.scores("m")]
    assert "repeat" in {row["source"] for row in scores}
    fields, keys = (*FIELDS, "probability"), [str(key) for key in range(69, -1, -1)]
    names = {(rank, field): f"offer_{rank}_{field}".removesuffix("_item") for rank in (1, 2, 3) for field in fields}
    expected = {key: dict.fromkeys([*names.values(), "offer_arm", "offer_batch_id"]) | {"id": key} for key in keys}
    for row in scores:
        expected[row["customer"]] |= {"offer_arm": row["arm"], "offer_batch_id": "monday"}
        if row["arm"] == "treatment":
            expected[row["customer"]] |= {names[row["rank"], field]: row[field] for field in fields}

    assert list(rs.append("m", to=pa.table({"id": keys}), key="id", with_arm=True)) == list(expected.values())
    statement_counts = {row["step"]: row["statements"] for row in rs.sql("select * from run_steps order by run_id")}
    assert min(statement_counts["scoring/append:pivot_offers"], statement_counts["catalog:select_all"]) > 2
    rs.sql(f"create table crm as select unnest(array{keys}) as id")
    for _ in range(2):
        rs.append("m", to="crm", key="id", in_place=True, with_arm=True)
    assert {row["id"]: row for row in rs.sql("select * from crm")} == expected
    per_item = {(row["customer"], f"p_{row['item']}"): row["probability"] for row in scores if row["arm"] != "control"}
    for _ in range(2):
        rs.append("m", to="crm", key="id", in_place=True, per_item=True, prefix="p")
    cells = {(row["id"], name): cell for row in rs.sql("select * from crm") for name, cell in row.items() if cell}
    assert {key: cell for key, cell in cells.items() if key[1].startswith("p_")} == per_item
    assert get_column(rs.sql("""select "rows" from run_steps where step like '%changed_matches'"""), "rows") == [0, 0]


def test_many_ranks_complete_in_little_memory_and_too_many_columns_are_refused(duckdb_template, tmp_path):
    rs = rulescore.connect(duckdb_template.copy_into(tmp_path), memory="200MB")
    mine_baskets(rs, generate_baskets(3, 3000, 60), max_len=2, min_confidence=0)
    rs.score("m", top=30, rhs=[f"i{index}" for index in range(40)])
    rs.sql("create table crm as select * from range(3001) as ids (id)")
    rs.append("m", to="crm", key="id", output=tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet", columns=["id", "offer_30"]).drop_null().to_pylist()
    expected = rs.sql("select cast(customer as integer) as id, item as offer_30 from scores where rank = 30 order by 1")
    assert sorted(written, key=lambda row: row["id"]) == list(expected) != []
    wide = pa.table({"id": [1]} | {f"column_{index}": [0] for index in range(1500)})
    with pytest.raises(RulescoreError, match="1,711 columns, and the limit for a table is 1,600"):
        rs.append("m", to=wide, key="id", into="mailing")
