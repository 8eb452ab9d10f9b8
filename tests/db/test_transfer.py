"""Rows keep their exact values between PostgreSQL and Arrow."""

import math
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from rulescore import RulescoreError
from rulescore.db import postgres_arrow
from rulescore.db.connecting import open_database
from rulescore.options.database import Settings

TEXTS = ["\ufeffa", "", None, "NULL", '"', "a,b", "x\r\ny", "\\.", "\\N", " {é} ", "NaN", "a,"]
COLUMNS = {
    "text": TEXTS,
    "bool": [True, False, None],
    "int8": [2**63 - 1, -(2**63), None],
    "float8": [0.1 + 0.2, 5e-324, 1.2345678901234567e300, math.inf, -math.inf, None],
    "numeric(30, 10)": [Decimal("12345678901234567890.0123456789"), None],
    "numeric": [Decimal("12345678901234567890123.5"), Decimal("-0.000001"), None],
    "date": [date(1, 1, 1), date(9999, 12, 31), None],
    "timestamp": [datetime(2025, 1, 2, 3, 4, 5, 678901), None],
    "timestamptz": [datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC), None],
    "int4[]": [[1, None, 3], [], None],
    "text[]": [TEXTS, [], None, [""], ["a"]],
    "timestamp[]": [[datetime(2025, 1, 2, 3, 4, 5)], None],
}


@pytest.fixture
def postgres(postgres_database):
    with closing(open_database(Settings(db=postgres_database))) as engine:
        yield engine


def read_table(engine, query):
    with engine.stream(query) as rows:
        return rows.read_all()


def test_every_type_survives_a_round_trip(postgres):
    for index, (column_type, values) in enumerate(COLUMNS.items()):
        postgres.execute(f"create table source_{index} (value {column_type})")
        with postgres.transaction():
            postgres.driver.cursor().executemany(f"insert into source_{index} values (%s)", [[each] for each in values])
        table = read_table(postgres, f"select * from source_{index}")
        assert table["value"].to_pylist() == values
        with postgres.run_user_sql(f"select 1; select * from source_{index}") as rows:
            assert rows.read_all() == table
        assert postgres.ingest(f"copy_{index}", table.to_reader(2)) == len(values)
        assert read_table(postgres, f"select * from copy_{index}") == table


def test_a_numeric_that_no_decimal_fits_stays_text(postgres):
    table = read_table(postgres, "select 1e40 + 1 as long, cast('NaN' as numeric) as nan, sum(1::int8) as total")
    assert table.to_pylist() == [{"long": str(10**40 + 1), "nan": "NaN", "total": Decimal(1)}]
    assert len(read_table(postgres, "select 1.5 as value where false")) == 0


@pytest.mark.parametrize("value", ["timestamp 'infinity'", "array[[1], [2]]", "cast('NaN' as numeric(5, 2))"])
def test_a_value_that_arrow_cannot_hold_names_its_column(postgres, value):
    with (
        closing(open_database(Settings(db=":memory:"))) as duckdb,
        pytest.raises(RulescoreError, match=r'^Column "odd"'),
        postgres.stream(f"select {value} as odd") as rows,
    ):
        duckdb.ingest("copied", rows)
    assert postgres.fetch("select 1")[0][0] == 1


def test_a_stream_is_chunked_and_may_be_abandoned_or_fail(postgres, monkeypatch):
    monkeypatch.setattr(postgres_arrow, "CHUNK_BYTES", 1000)
    query = "select n from generate_series(1, 50000) as n"
    table = read_table(postgres, query)
    assert table["n"].num_chunks > 1
    assert table["n"].combine_chunks() == pa.array(range(1, 50001), pa.int32())
    with postgres.stream(query) as rows:
        rows.read_next_batch()
    with pytest.raises(ZeroDivisionError), postgres.stream(query) as rows:
        raise ZeroDivisionError(rows.read_next_batch())
    with pytest.raises(RulescoreError, match="division by zero"):
        read_table(postgres, "select 1 / (50000 - n) from generate_series(1, 50000) as n")
    assert postgres.fetch("select 1")[0][0] == 1


def test_an_infinite_time_in_a_result_names_its_column(rs):
    with pytest.raises(RulescoreError, match='Column "valid_until"'):
        list(rs.sql("select timestamp 'infinity' as valid_until"))
