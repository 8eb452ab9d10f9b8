"""Files as web shops, spreadsheets and other mining tools export them. DuckDB reads them for both engines."""

import bz2
import lzma
from compression import zstd
from datetime import datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

import rulescore
from rulescore.db.connecting import open_runner
from rulescore.db.runner import RunContext
from rulescore.errors import RulescoreError
from rulescore.files.readers import open_source, read_table
from rulescore.files.source import CsvDialect
from rulescore.files.type_inference import Rows, parse_numbers, parse_times, resolve_numbers, resolve_times
from rulescore.options.database import Settings
from rulescore.options.files import FileOptions
from tests.support.loaded import get_notes, get_stored_lines, write_file

PURCHASES = [("1", "milk"), ("1", "tea"), ("2", "tea"), ("3", "milk")]


@pytest.fixture
def db(duckdb_database):
    with open_runner(Settings.from_values(db=duckdb_database, memory="500MB"), RunContext(), False, None) as runner:
        runner.engine.start_run(0)
        yield runner


@pytest.fixture
def rs(duckdb_database):
    return rulescore.connect(duckdb_database)


@pytest.fixture
def read_rows(db, tmp_path):
    def read(content, name="sales.csv", **options):
        table = open_source(db, write_file(tmp_path, content, name), FileOptions(**options), ["customer"]).copy_rows()
        return [tuple(row) for row in db.fetch_rows("catalog:select_all", relation=table)]

    return read


@pytest.fixture
def load_lines(rs, tmp_path):
    def load(content, file_name="sales.csv", **options):
        source = write_file(tmp_path, content, file_name) if isinstance(content, str) else content
        roles = {} if "layout" in options else {"customer": "customer", "item": "item"}
        load.result = rs.load(source, name="shop", guard=0, **roles | options)
        return get_stored_lines(rs)

    return load


def test_stray_quotes_never_join_rows(read_rows):
    stray = 'customer\tnote\n\n1\t"stop mailing\n2\tby phone\n3\tpan 12"\n'
    for text in (stray, stray.replace("\t", ","), stray.replace("\n", "\r\n"), 'customer\n\n"1\n2\n3"\n'):
        with pytest.raises(RulescoreError, match=r"line 3 has a quote that joins .* --quote none"):
            read_rows(text)
    with pytest.raises(RulescoreError, match=r"line 2 has a quote that joins .* --quote none"):
        read_rows('customer,a,b\n1,"x,y\n2,x,y"\n')
    assert read_rows(stray, quote="none") == [("1", '"stop mailing'), ("2", "by phone"), ("3", 'pan 12"')]
    assert len(read_rows(stray, quote="double")) == 1
    assert read_rows('customer,address,age\n1,"High St\nLeeds, UK",7\n') == [("1", "High St\nLeeds, UK", "7")]


def test_other_quoting_conventions_are_detected(read_rows):
    assert read_rows('customer\titem\n1\t"Best" tea\n2\t"open\n') == [("1", '"Best" tea'), ("2", '"open')]
    assert read_rows('customer,item\n1,"a \\"big\\", red"\n2,"12\\""\n') == [("1", 'a "big", red'), ("2", '12"')]
    assert read_rows('customer,item\n1,"C:\\"\n') == [("1", "C:\\")]
    assert read_rows('customer,item\n1,  "milk, 2%"\n') == [("1", "milk, 2%")]


def test_concatenated_and_compressed_files_give_their_rows(db, read_rows, tmp_path):
    export = "\ufeffcustomer,item\r\n1,tea\r\n"
    for compress in (bytes, bz2.compress, lzma.compress, zstd.compress):
        assert read_rows(compress(f"{export}{export}\x1a".encode())) == [("1", "tea")] * 2
    source = open_source(db, write_file(tmp_path, "a;b\n1;2,5\n \na;b\n3;4\n"), FileOptions())
    assert source.locate_row(1).endswith("line 5")
    assert source.dialect == CsvDialect(";", has_decimal_comma=True)
    assert read_rows("Opt-outs of March\ncustomer\n7\n") == [("7",)]


def test_a_file_without_a_header_needs_no_header(load_lines):
    text = "1,tea\n1,milk\n2,tea\n3,milk\n"
    with pytest.raises(RulescoreError, match="--no-header"):
        load_lines(text)
    assert load_lines(text, no_header=True, customer=1, item=2) == PURCHASES


def test_cells_with_several_items_are_split_or_refused(load_lines):
    joined = 'customer,item\n1,"tea,milk"\n2,tea\n3,milk\n'
    counted = 'customer,item\n1,"1x tea, 2x milk"\n2,1x tea\n3,12x milk\n'
    for text in (joined, counted):
        with pytest.raises(RulescoreError, match='--item-separator ","'):
            load_lines(text)
        assert load_lines(text, item_separator=",") == PURCHASES
    assert load_lines(counted.replace(", ", " + "), item_separator="+") == PURCHASES
    assert load_lines(joined, item_separator="none")[0] == ("1", "tea,milk")
    assert load_lines('customer,item\n1,"tea, green"\n1,tea\n2,"milk, 2%"\n')[2] == ("2", "milk, 2%")
    assert load_lines(joined + "4,jam\n", item_separator=",", where="customer < 4") == PURCHASES
    assert "1 line: left out" in get_notes(load_lines.result)
    assert load_lines("""customer,item\n1,"['tea', 'milk']"\n2,"[""tea""]"\n3,"('milk',)"\n4,[]\n""") == PURCHASES
    frame = pl.DataFrame({"customer": [1, 2], "item": [["a,b", "it's"], [" x"]], "price": [1, 2]})
    assert sorted(load_lines(frame)) == [("1", "a,b"), ("1", "it's"), ("2", "x")]
    with pytest.raises(RulescoreError, match="--value fits none"):
        load_lines(frame, value="price")
    with pytest.raises(RulescoreError, match="contains JSON objects"):
        load_lines('customer,item\n1,"[{""sku"": ""tea""}]"\n')


def test_fields_of_a_basket_that_are_not_items_are_skipped(load_lines):
    for text, note in {
        "1,tea,milk\n2,tea\n3,milk\n": "a row number",
        "2,tea,milk\n1,tea\n1,milk\n": "an item count",
        ",0,1\n0,tea,milk\n1,tea,nan\n2,milk,nan\n": "padding",
    }.items():
        assert load_lines(text, layout="baskets") == PURCHASES
        assert note in get_notes(load_lines.result)
    assert len(load_lines("1 2\n2 3\n3 1\n", layout="baskets")) == 6
    assert ("2", "nan") in load_lines("tea,milk,nan\ntea,nan\n", layout="baskets")


def test_a_python_list_of_baskets_loads(rs):
    rs.load([["tea", "milk"], ("tea",), {"milk"}], name="shop")
    assert get_stored_lines(rs) == PURCHASES


def test_spmf_labels_and_utilities_are_kept(rs, load_lines):
    load_lines("@CONVERTED_FROM_TEXT\n@ITEM=1=tea\n@ITEM=2=a=b\n1 2:9:2 7\n1:3:3\n", "a.txt", layout="baskets")
    assert get_stored_lines(rs, "item value") == [("1", 2), ("1", 3), ("2", 7)]
    rs.mine("shop", model="m", min_count=1)
    rules = rs.sql("select rhs, label, expected_value / confidence from rules order by rhs").table.to_pylist()
    assert [tuple(rule.values()) for rule in rules] == [("1", "tea", 2.5), ("2", "a=b", 7)]
    with pytest.raises(RulescoreError, match="line 2: the items and their values differ"):
        load_lines("1:3:3\n1 2:9:9\n", "a.txt", layout="baskets")


def test_weka_and_orange_files_load(load_lines):
    header = "% Sales\n@RELATION shop\n@attribute 'tea' {f, t}\n@ATTRIBUTE milk numeric\n\n@data\n"
    assert load_lines(header + "t,1\n% a comment\n't', ?\nf,2 % two\n", "a.arff", layout="onehot") == PURCHASES
    assert load_lines(header + "{0 t, 1 1}\n{0 t}\n{1 1}\n", "a.arff", layout="onehot") == PURCHASES
    with pytest.raises(RulescoreError, match="1 values for 2 attributes"):
        load_lines(header + "t\n", "a.arff", layout="onehot")
    nominal = "@relation r\n@attribute 'a b' {t}\n@attribute total {low,'high, very'}\n@data\n{0 t}\n?,'high, very'\n"
    assert load_lines(nominal, "a.arff", layout="onehot") == [
        ("1", "a b"),
        ("1", "total=low"),
        ("2", "total=high, very"),
    ]
    assert load_lines("tea\tmilk\nd\tc\nclass\t\n1\t1\n1\t?\n0\t1\n", "a.tab", layout="onehot") == PURCHASES
    assert load_lines("tea=2, milk\ntea, jam=0\nmilk=1.5\n", "a.basket", layout="baskets") == PURCHASES


def test_a_workbook_keeps_its_numbers_and_fills_merged_cells(rs, load_lines, tmp_path):
    path = tmp_path / "orders.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet, hidden = workbook.add_worksheet(), workbook.add_worksheet()
        for each in (sheet, hidden):
            each.write_row(0, 0, ["customer", "item", "price", "mixed"])
        hidden.hide()
        sheet.merge_range("A2:A3", 1)
        for row, cells in enumerate([[1, "milk", 1.234, 1.234], [None, "tea", 2, "2,5"], [2, "tea", 3, "1.000"]], 1):
            sheet.write_row(row, 0, cells)
    text = write_file(tmp_path, "customer;item;price\n3;milk;1.000,5\n")
    assert load_lines([path, text], value="price", decimal="comma") == PURCHASES
    assert [float(value) for _, value in get_stored_lines(rs, "item value")] == [1.234, 1000.5, 2, 3]
    load_lines(path, value="mixed", where="customer like '_'")
    assert [float(value) for _, value in get_stored_lines(rs, "item value")] == [1.234, 1000, 2.5]


def parse_cells(db, cells, parse, settle):
    rows = Rows(db, read_table(db, {"cell": cells}), "file")
    mapping = dict(map(tuple, db.fetch_rows("catalog:select_all", relation=settle(parse(rows)))))
    return [mapping[cell] for cell in cells]


def test_currencies_and_accounting_negatives_are_numbers(db):
    def parse(*cells):
        return parse_cells(
            db,
            cells,
            lambda rows: parse_numbers(db, rows, "cell"),
            lambda parsed: resolve_numbers(parsed, "", None, True),
        )

    assert parse("(1.20)", "($1,000.5)", "CHF 3.50", "2.5-", "-US$4") == [-1.2, -1000.5, 3.5, -2.5, -4]
    assert parse("R$ 3,50", "4,5 zł", "1.000 EUR") == [3.5, 4.5, 1000]
    with pytest.raises(RulescoreError, match="is not a number"):
        parse("(-1)")


def test_zone_abbreviations_are_converted_or_refused(db):
    def parse(*cells, pattern=None):
        return parse_cells(
            db,
            cells,
            lambda rows: parse_times(db, rows, "cell", pattern),
            lambda parsed: resolve_times(parsed, "", pattern)[0],
        )

    times = parse("4 Sept 2025", "September 4th, 2025", "2025-09-03 17:00:00 PDT", "2025-09-04 02:00 GMT+02:00")
    assert times == [datetime(2025, 9, 4)] * 4
    cells = [
        f"2025-06-01 {time}" for time in ("12:00 BST", "11:00 UTC", "13:00 Europe/Berlin", "05:00 CST", "06:00 CDT")
    ]
    assert parse(*cells, pattern="%Y-%m-%d %H:%M %Z") == [datetime(2025, 6, 1, 11)] * 5
    for zone in ("IST", "CST"):
        with pytest.raises(RulescoreError, match="names several zones"):
            parse(f"2025-06-01 12:00 {zone}", pattern="%Y-%m-%d %H:%M %Z")


def test_long_decimals_of_a_parquet_file_keep_their_digits(db, tmp_path):
    number = Decimal("1234567890" * 4 + ".5")
    pyarrow.parquet.write_table(pa.table({"a": [number]}), tmp_path / "a.parquet")
    assert db.fetch_scalar("catalog:select_all", relation=read_table(db, str(tmp_path / "a.parquet"))) == str(number)


def test_wide_files_complete_or_are_refused_within_the_memory_limit(db, tmp_path):
    header = ",".join(f"c{index}" for index in range(5000))
    rows = "".join("\n" + "0," * index + "1," + "0," * (4998 - index) + "1" for index in range(0, 4999, 50))
    path = write_file(tmp_path, header + rows)
    with pytest.raises(RulescoreError, match="5,000 columns, and the limit under --memory 500MB is 500"):
        read_table(db, path)
    with rulescore.connect(":memory:", memory="500MB") as rs:
        rs.load(path, name="shop", layout="onehot")
        expected = {(str(row + 1), item) for row in range(100) for item in (f"c{50 * row}", "c4999")}
        assert set(get_stored_lines(rs)) == expected
        with pytest.raises(RulescoreError, match="levels, and the limit is 20"):
            rs.load(path, name="shop", layout="onehot", hierarchy={f"c{index}": ["x"] for index in range(200)})
