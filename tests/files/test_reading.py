"""Files as people save them. DuckDB reads them for both engines, so most of these run on it alone."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
from datetime import datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import rulescore
from rulescore.db.connecting import open_runner
from rulescore.db.runner import RunContext
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError
from rulescore.files.readers import open_source, read_table
from rulescore.files.type_inference import convert_times
from rulescore.options.database import Settings
from rulescore.options.files import FileOptions
from tests.support.loaded import get_notes, get_stored_lines, write_file

ROWS = [["id", "name"], ["007", "Café Müller"], ["12345678901234567890", "NA"], ["3", 'a, "b"; c|d']]
CLEAN = [tuple(row) for row in ROWS[1:]]


@pytest.fixture
def db(duckdb_database):
    with open_runner(Settings.from_values(db=duckdb_database), RunContext(), False, None) as home:
        home.engine.start_run(0)
        yield home


@pytest.fixture
def rs(duckdb_database):
    return rulescore.connect(duckdb_database)


def format_csv(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def build_zip(**members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def build_workbook(**sheets):
    packed = io.BytesIO()
    with xlsxwriter.Workbook(packed) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return packed.getvalue()


def build_ods(rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    table = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<office:spreadsheet><table:table table:name="S">{table}</table:table></office:spreadsheet>',
    }
    return build_zip(**members)


def fetch_rows(db, table):
    return [tuple(row) for row in db.fetch_rows("catalog:select_all", relation=table)]


def test_every_way_of_saving_a_table_gives_the_same_rows(db, tmp_path):
    forms = {
        **{f"separated by {each}": format_csv(delimiter=each) for each in ",;\t|"},
        **{encoding: format_csv().encode(encoding) for encoding in ("utf-8-sig", "cp1252", "utf-16")},
        "quoted": format_csv(quoting=csv.QUOTE_ALL),
        "crlf": format_csv(lineterminator="\r\n"),
        "cr": format_csv(lineterminator="\r"),
        "mixed line ends": "Sales\r\n" + format_csv(),
        "title": "Sales, March\n\n" + format_csv(delimiter=";"),
        "padded title": "Sales,\n,\n" + format_csv(),
        "stated separator": "sep=;\n" + format_csv(delimiter=";"),
        "empty rows": format_csv().replace("NA\n", "NA\n\n  \n,\n"),
        "trailing separator": format_csv([[*row, ""] for row in ROWS]),
        "gzip": gzip.compress(format_csv().encode("cp1252")),
        "gzipped json": gzip.compress(json.dumps([dict(zip(ROWS[0], row, strict=True)) for row in CLEAN]).encode()),
        "gzipped ods": gzip.compress(build_ods(ROWS)),
        "zip": build_zip(sales=format_csv()),
        "xlsx": build_workbook(Notes=[["Read me"]], Sales=[["Title"], [], *ROWS]),
        "ods": build_ods(ROWS),
        "json lines": "\n".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) for row in CLEAN),
    }
    for number, (form, content) in enumerate(forms.items()):
        table = read_table(db, write_file(tmp_path, content, f"[{number}] sales"), expect=["ID"])
        assert (list(db.describe_columns(table)), fetch_rows(db, table)) == (ROWS[0], CLEAN), form
        if form != "xlsx":
            assert fetch_rows(db, read_table(db, write_file(tmp_path, content))) == CLEAN, form


def test_what_changes_late_in_a_long_file_is_still_read(db, tmp_path):
    start = "id,name\n" + "".join(f"{number},some plain name\n" for number in range(120_000))
    table = read_table(db, write_file(tmp_path, (start + "C7,Café\r\n  \nC8,x\n").encode("cp1252")))
    assert fetch_rows(db, Sql(f"(from {table.name} offset 120000)")) == [("C7", "Café"), ("C8", "x")]
    for late_line in ("C7,x\r\n", "C7,x\r", 'C7,  "x"\n', "\ufeffid,name\nC7,x\n", "C7,x\x1a\n"):
        table = read_table(db, write_file(tmp_path, gzip.compress(f"{start}{late_line}C8,y\n".encode(), 1)))
        assert fetch_rows(db, Sql(f"(from {table.name} offset 120000)")) == [("C7", "x"), ("C8", "y")], late_line
    packed = gzip.compress(start.encode(), 1)
    altered = gzip.compress(start.encode(), 0).replace(b"119999,some", b"119998,some")
    for corrupt in (packed[:-4], packed[:-8], packed[:-1000], altered):
        with pytest.raises(RulescoreError, match="truncated or corrupt"):
            read_table(db, write_file(tmp_path, corrupt))


def test_clean_utf8_is_read_in_place_and_its_errors_name_the_line(db, tmp_path):
    text = '\ufeffid,name\r\n1,"Café, large"\r\n\r\n2,x\r\n'
    for compress in (bytes, gzip.compress):
        path = write_file(tmp_path, compress(text.encode()))
        source = open_source(db, path, FileOptions())
        assert str(source.text.path) == path
        assert fetch_rows(db, source.copy_rows()) == [("1", "Café, large"), ("2", "x")]
        assert source.locate_row(1).endswith("line 4")
        with pytest.raises(RulescoreError, match="line 5 has 1 field"):
            read_table(db, write_file(tmp_path, compress(f"{text}3\r\n".encode())))


def test_a_file_that_cannot_be_read_is_named_with_the_cause(db, tmp_path):
    for content, message in {
        'a,b\n"x\ny",1\n\n1,2,3\n': "line 5 has 3 fields where the header has 2",
        "a,b\r\n1,2\r\n\r\n3\r\n4,5\r\n": "line 4 has 1 field",
        'a,b\n1,2\n"3,4\n5,6\n': "line 3 has a quote that is not closed",
        "a,b\n1,2\n3," + "x" * 2_100_000 + "\n": "line 3 is longer than the limit",
        "x" * 2_100_000: "line 1 is longer than the limit",
        "\n\n": "is empty",
        '{"a": 1}\n{"a": \n': "Malformed JSON",
        b"PAR1 and no more": "Cannot read",
        b"PK\x03\x04 and no more": "Cannot extract",
        build_zip(a="x", b="y"): "contains 2 files",
        build_workbook(May=[["a"]], June=[["a"]]): "May, June. Choose one with --sheet",
        "a,b\n1,2\n".encode("utf-16-le"): "UTF-16 without a byte-order mark",
        b"a,b\n\x81\x8d\x90,1\n": "--encoding",
    }.items():
        with pytest.raises(RulescoreError, match=message) as caught:
            read_table(db, write_file(tmp_path, content), expect=["a"])
        assert "sales.csv" in str(caught.value)
    with pytest.raises(RulescoreError, match=r'Did you mean "sales\.csv"'):
        read_table(db, str(tmp_path / "sale.csv"))
    assert fetch_rows(
        db, read_table(db, write_file(tmp_path, build_workbook(May=[["a"], [1]], June=[["a"], [2]])), "june")
    ) == [(2,)]


cells = st.text("ab é,;|\t\"'\n\\#", max_size=5).map(lambda text: f"x{text}x") | st.sampled_from(['"', "1,5", "NULL"])


@settings(max_examples=30)
@given(
    rows=st.integers(1, 3).flatmap(lambda n: st.lists(st.lists(cells, min_size=n, max_size=n), min_size=1, max_size=5)),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "Sales\n\n", '"Two\nlines"\n']),
)
def test_whatever_python_writes_as_csv_is_read_back(db, tmp_path, rows, separator, line_end, title):
    names = ["k", "l", "m"][: len(rows[0])]
    quoting = csv.QUOTE_ALL if len(names) == 1 else csv.QUOTE_MINIMAL
    text = title + format_csv([names, *rows], delimiter=separator, lineterminator=line_end, quoting=quoting)
    source = open_source(db, write_file(tmp_path, text), FileOptions(quote="double"), names)
    assert fetch_rows(db, source.copy_rows()) == [tuple(row) for row in rows]


@settings(max_examples=30)
@given(
    baskets=st.lists(
        st.lists(cells.filter(lambda cell: "\n" not in cell), min_size=1, max_size=4), min_size=1, max_size=4
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_basket_lines_are_split_as_python_splits_them(db, tmp_path, baskets, separator):
    path = write_file(tmp_path, format_csv(baskets, delimiter=separator))
    table = open_source(db, path, FileOptions(separator=separator), baskets=True).copy_rows()
    assert [items for (items,) in fetch_rows(db, table)] == baskets


@settings(max_examples=50)
@given(st.lists(st.sampled_from([*(bytes([each]) for each in b'a1,;"\n\r \t\0\xe9\xff{[:'), b"\xff\xfe", b"a,b\n"])))
def test_any_bytes_give_rows_or_a_message_that_names_the_file(db, tmp_path, pieces):
    path = write_file(tmp_path, b"".join(pieces))
    for baskets in (False, True):
        try:
            source = open_source(db, path, FileOptions(), baskets=baskets)
            outcome = source.locate_row(max(source.copy_rows().row_count - 1, 0))
        except RulescoreError as error:
            outcome = str(error)
        assert path in outcome


@settings(max_examples=15)
@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(
        ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:00", "%b %d, %Y %H:%M", "%Y-%m-%d %I:%M:00 %p"]
    ),
)
def test_times_are_read_in_the_order_that_fits_the_whole_column(db, times, pattern):
    times = [each.replace(second=0, microsecond=0) for each in (*times, datetime(2025, 1, 31, 12, 5))]
    table = read_table(db, pa.table({"t": [each.strftime(pattern) for each in times]}))
    assert sorted(each for (each,) in fetch_rows(db, convert_times(db, table, "t", "log"))) == sorted(times)


def test_unclear_times_need_a_format(db):
    def read(text, date_format=None):
        return fetch_rows(db, convert_times(db, read_table(db, {"t": [text]}), "t", "log", date_format))[0][0]

    day = datetime(2024, 2, 1)
    assert read("01/02/2024", "day-first") == read("02/01/2024", "month-first") == read("20240201") == day
    assert read("45323", "excel") == read(1706745600, "unix") == read("24-02-01", "%y-%m-%d") == day
    assert read("2024-02-01T02:00:00+02:00") == read("2024-01-31T23:00:00.5Z") + timedelta(seconds=3599.5) == day
    for text in ("01/02/2024", "24-02-01", "45323", "2024-02-30", "2024-02-01 25:00", "infinity"):
        with pytest.raises(RulescoreError, match="--date-format"):
            read(text)
    for wrong in ("%Q", "DD/MM"):
        with pytest.raises(RulescoreError, match="--date-format is one of"):
            read("1", wrong)


def test_numbers_are_read_with_the_mark_that_fits_the_whole_column(rs, tmp_path):
    def values(*cells, **options):
        path = write_file(tmp_path, "b;i;v\n" + "".join(f"{n};x;{cell}\n" for n, cell in enumerate(cells)))
        rs.load(path, name="shop", basket="b", item="i", value="v", **options)
        return [value and float(value) for _, value in get_stored_lines(rs, "customer value")]

    assert values("1.234,5", "2,50 €", "1\xa0000", "n/a", "1.000") == [1234.5, 2.5, 1000, None, 1000]
    assert values("$1,234.5", "2.5e1", "1,000") == [1234.5, 25, 1000]
    assert values("1,234", decimal="comma") == [1.234]
    with pytest.raises(RulescoreError, match="--decimal point or --decimal comma"):
        values("1,234", "7")
    with pytest.raises(RulescoreError, match='line 4: "about 3" in column "v" is not a number'):
        values("1", "2", "about 3")


def test_basket_files_of_every_kind_give_the_same_baskets(rs, tmp_path):
    expected = [("1", "1"), ("1", "2"), ("2", "3"), ("3", "1"), ("3", "3")]
    for source in [
        write_file(tmp_path, "1,2,\n\n3,,\n 1 ,3,3\n", "a.csv"),
        write_file(tmp_path, gzip.compress(b"1  2 \r\n3 \r\n1\t3 \r\n"), "a.dat.gz"),
        write_file(tmp_path, "@CONVERTED_FROM_TEXT\n# a remark, too\n1 -1 2 -1 -2\n3 -1 -2\n1 3 -1 -2\n", "a.txt"),
        write_file(tmp_path, 'Item 1;Item 2\n"1";2\n3;\n1;3\n', "b.csv"),
        write_file(tmp_path, '["1", "2"]\n[3]\n[1, 3]\n', "a.jsonl"),
        write_file(tmp_path, build_workbook(Baskets=[[1, 2], [], [3], [1, 3]]), "a.xlsx"),
        pl.DataFrame({"id": [7, 8, 9], "items": [[1, 2], [3], [1, 3]]}),
        pd.DataFrame([[1, 2], [3, None], [1, 3]]),
    ]:
        rs.load(source, name="shop", layout="baskets")
        assert get_stored_lines(rs) == expected, source
    titled = write_file(tmp_path, "Sales, March\n\n1 2\n3\n1 3\n", "a.dat")
    with pytest.raises(RulescoreError, match="looks like a title"):
        rs.load(titled, name="shop", layout="baskets")
    assert rs.load(titled, name="shop", layout="baskets", skip=0).summary["baskets"] == 4
    rs.load(titled, name="shop", layout="baskets", skip=1)
    assert get_stored_lines(rs) == expected
    with pytest.raises(RulescoreError, match="line 3: a quote is not closed"):
        rs.load(write_file(tmp_path, 'a,b\n\nc,"d\n'), name="shop", layout="baskets")


def test_one_hot_tables_of_every_kind_give_the_same_baskets(rs, tmp_path):
    frame = pd.DataFrame({"a": [True, False, True], "b c": [2.0, float("nan"), 0], 3: [0, 1, 0]})
    for source in [
        write_file(tmp_path, ",a,b c,3\n0,1,TRUE,\n1,0,no,x\n2,yes,?,0.0\n"),
        frame,
        frame.astype(pd.SparseDtype(float, 0)),
    ]:
        rs.load(source, name="shop", layout="onehot")
        assert get_stored_lines(rs) == [("1", "a"), ("1", "b c"), ("2", "3"), ("3", "a")], source
    numbered = write_file(tmp_path, "id,a,b\n11,1,0\n12,0,0\n13,1,1\n")
    with pytest.raises(RulescoreError, match=r'column "id" .* --basket'):
        rs.load(numbered, name="shop", layout="onehot")
    assert "1 line: no item" in get_notes(rs.load(numbered, name="shop", layout="onehot", basket="id"))
    assert get_stored_lines(rs) == [("11", "a"), ("13", "a"), ("13", "b")]
    with pytest.raises(RulescoreError, match="line 5: this row holds the totals"):
        rs.load(
            write_file(tmp_path, "r,a,b\nx,1,0\ny,1,1\nz,1,0\nTotal,3,1\n"), name="shop", layout="onehot", basket="r"
        )
    with pytest.raises(RulescoreError, match='line 3: "maybe" in column "b"'):
        rs.load(write_file(tmp_path, "a,b\n1,0\n1,maybe\n"), name="shop", layout="onehot")


def test_frames_and_files_of_any_column_order_load_together(rs, tmp_path):
    pyarrow.parquet.write_table(pa.table({"I": ["p"], "C": [Decimal("5.00")]}), tmp_path / "a.parquet")
    sources = [
        pd.DataFrame({"c": [17850.0, float("nan")], "i": pd.Categorical(["None", "lost"])}),
        pd.DataFrame({"i": [1, "null"]}, index=pd.Index([10**19 + 1, 10**20], name="c")),
        pl.DataFrame({"c": [4], "i": ["q"]}, schema_overrides={"i": pl.Categorical}).lazy(),
        tmp_path / "a.parquet",
        write_file(tmp_path, "x;i;c\n;r;006\n", "b1.csv").replace("b1", "b*"),
    ]
    assert "1 line: no customer" in get_notes(rs.load(sources, name="shop", customer="c", item="i"))
    assert set(get_stored_lines(rs)) == {
        *[("17850", "None"), (str(10**19 + 1), "1"), (str(10**20), "null")],
        *[("4", "q"), ("5", "p"), ("006", "r")],
    }


def test_where_gives_each_column_of_a_text_file_the_type_it_needs(rs, tmp_path):
    path = write_file(
        tmp_path,
        "No;Item;Unit Price;Cost;Day;Zip;Size\n51;a;1,5;10;13/01/2025;01234;1\n"
        "52;b;10;9;01/02/2025;1234;n/a\n63;c;2;2;02/01/2025;99;big\n",
    )
    for where, items in {
        "\"unit price\" = 2 and no not like 'C%'": "c",
        "No like '5%' -- the first shop": "ab",
        "No <> 'C51' and No > '6'": "c",
        '"Unit Price" > Cost': "b",
        "Day >= '2025-01-13'": "ab",
        "Zip = '01234'": "a",
        "Zip < 100": "c",
        "Size <> 'big'": "ab",
    }.items():
        rs.load(path, name="shop", basket="no", item="item", where=where)
        assert "".join(item for (item,) in get_stored_lines(rs, "item")) == items, where
    for where, message in {"Size > 0": 'line 4: "big"', "Costs > 0": "Its columns are", "Cost >": "not a SQL"}.items():
        with pytest.raises(RulescoreError, match=message):
            rs.load(path, name="shop", basket="no", item="item", where=where)


def test_another_encoding_can_be_named(rs, tmp_path):
    path = write_file(tmp_path, "b,i\n1,хлеб\n".encode("cp1251"))
    assert re.search("as Windows-1252.*--encoding", get_notes(rs.load(path, name="shop", basket="b", item="i")))
    rs.load(path, name="shop", basket="b", item="i", encoding="cp1251")
    assert get_stored_lines(rs) == [("1", "хлеб")]


def test_a_piped_csv_loads_without_the_heavy_libraries(duckdb_database):
    program = (
        "import sys, rulescore\n"
        "loaded = rulescore.connect(sys.argv[1]).load('/dev/stdin', name='s', basket='b', item='i', time='t')\n"
        "print(loaded.summary['lines'], {'pyarrow', 'pandas', 'charset_normalizer'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, duckdb_database]
    done = subprocess.run(command, input="b,i,t\n1,a,2025-01-01\n", capture_output=True, text=True, check=True)
    assert done.stdout == "1 set()\n"
