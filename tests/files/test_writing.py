"""Rows leave as CSV, Parquet or xlsx with their meaning intact."""

import csv
import os
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from rulescore.errors import RulescoreError
from rulescore.files.source import CsvDialect
from rulescore.files.writers import write_rows


def read_cells(path):
    return list(openpyxl.load_workbook(path).active.iter_rows())


def test_a_workbook_keeps_values_that_spreadsheets_would_spoil(tmp_path):
    pairs = [
        (["a", "b,c"], '["a", "b,c"]'),
        (Decimal("12.3400"), 12.34),
        (Decimal("12345678901234567890"), "12345678901234567890"),
        (2**63 - 1, "9223372036854775807"),
        (123456789012, 123456789012),
        (float("inf"), "inf"),
        ("007", "007"),
        ("=1+1", "=1+1"),
        ("{=1+1}", "{=1+1}"),
        ("<r><t>a</r>", "<r><t>a</r>"),
        (date(2025, 3, 1), datetime(2025, 3, 1)),
        (date(1800, 3, 1), "1800-03-01"),
        (None, None),
        (True, True),
    ]
    table = pa.table({"long": ["x" * 40_000]} | {f"={n}": [given] for n, (given, _) in enumerate(pairs)})
    assert write_rows(table.to_reader(), str(tmp_path / "a.xlsx")) == 1
    header, (long, *row) = read_cells(tmp_path / "a.xlsx")
    assert [cell.value for cell in row] == [expected for _, expected in pairs]
    assert len(long.value) == 32_767
    assert "cut" in long.value
    assert not [cell for cell in (*header, *row) if cell.data_type == "f"]


def test_an_empty_result_keeps_its_header(tmp_path):
    empty = pa.table({"item": pa.array([], pa.string())})
    for name in ("a.csv", "a.parquet", "a.xlsx"):
        assert write_rows(empty.to_reader(), str(tmp_path / name)) == 0
    assert (tmp_path / "a.csv").read_text() == "item\n"
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet").column_names == ["item"]
    assert [[cell.value for cell in row] for row in read_cells(tmp_path / "a.xlsx")] == [["item"]]


def test_csv_guards_formulas_and_keeps_columns_of_the_same_name(tmp_path):
    table = pa.table([["=1", "-2"], pa.array(["@x", "y"]).dictionary_encode()], names=["a", "a"])
    path = tmp_path / "a.csv"
    write_rows(table.to_reader(), str(path))
    assert list(csv.reader(path.read_text().splitlines())) == [["a", "a_2"], ["'=1", "'@x"], ["-2", "y"]]
    write_rows(table.to_reader(), str(path), raw=True)
    assert path.read_text().splitlines()[1] == "=1,@x"


def test_a_failed_write_leaves_the_old_file_and_a_good_one_its_permissions(tmp_path):
    table = pa.table({"a": [1]})

    def failing():
        yield from table.to_batches()
        raise RulescoreError("The source broke.")

    for path in (tmp_path / "a.csv", tmp_path / "a.xlsx"):
        path.write_text("old")
        path.chmod(0o600)
        with pytest.raises(RulescoreError, match="The source broke"):
            write_rows(pa.RecordBatchReader.from_batches(table.schema, failing()), str(path))
        assert path.read_text() == "old"
        write_rows(table.to_reader(), str(path))
        assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(RulescoreError, match="there is no directory"):
        write_rows(table.to_reader(), str(tmp_path / "missing" / "a.csv"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.xlsx"]


def test_the_temporary_file_of_a_killed_process_is_removed_once_it_is_old(rs, tmp_path):
    old, fresh, other = (tmp_path / f".{name}.part" for name in ("a.csv.0123abcd", "a.csv.4567abcd", "b.csv.0123abcd"))
    for temporary_file in (old, fresh, other):
        temporary_file.touch()
    for temporary_file in (old, other):
        os.utime(temporary_file, (0, 0))
    rs.sql("select 1 as one", output=tmp_path / "a.csv")
    assert set(tmp_path.glob(".*.part")) == {fresh, other}


def test_csv_guards_every_text_column_but_not_phone_numbers(tmp_path):
    unchanged = ["+44 20 7946 0000", "+1 (555) 010-9999", "-3,50", "-1e-5", "-5%", "-", "'=1"]
    formulas = ["=1+1", "+1+A1", "-2+3", "@SUM(1)", "\t=1", "+cmd|' /C calc'!A0"]
    path = tmp_path / "a.csv"
    write_rows(pa.table({"=name": unchanged + formulas}).to_reader(), str(path))
    cells = [cell for (cell,) in csv.reader(path.read_text().splitlines())]
    assert cells == ["'=name", *unchanged, *(f"'{formula}" for formula in formulas)]


def test_csv_keeps_a_given_dialect(tmp_path):
    table = pa.table({"name": ["a.b"], "share": [0.5]})
    write_rows(table.to_reader(), str(tmp_path / "a.csv"), dialect=CsvDialect(";", True, True))
    assert (tmp_path / "a.csv").read_text() == "\ufeffname;share\na.b;0,5\n"
    write_rows(table.to_reader(), str(tmp_path / "a.tsv"))
    assert (tmp_path / "a.tsv").read_text() == "name\tshare\na.b\t0.5\n"


def test_long_decimals_keep_every_digit_in_every_format(tmp_path):
    numbers = [Decimal("1." + "0" * 30 + "1"), Decimal("1234567890" * 5 + ".25")]
    table = pa.table({str(index): [number] for index, number in enumerate(numbers)})
    for name in ("a.csv", "a.parquet", "a.xlsx"):
        write_rows(table.to_reader(), str(tmp_path / name))
    assert (tmp_path / "a.csv").read_text().splitlines()[1].split(",") == list(map(str, numbers))
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pylist() == [{"0": numbers[0], "1": str(numbers[1])}]
    assert [cell.value for cell in read_cells(tmp_path / "a.xlsx")[1]] == list(map(str, numbers))


def test_a_workbook_may_need_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    write_rows(pa.table({"a": range(100)}).to_reader(), str(tmp_path / "a.xlsx"))
    assert b"PK\x06\x06" in (tmp_path / "a.xlsx").read_bytes()
    assert len(read_cells(tmp_path / "a.xlsx")) == 101
