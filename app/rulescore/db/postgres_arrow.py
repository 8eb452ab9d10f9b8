"""Convert between PostgreSQL's text format and Arrow, a column at a time. A type that Arrow lacks stays text."""

import io
import select
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import repeat, takewhile
from operator import itemgetter
from tempfile import TemporaryFile

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg.pq import ExecStatus

from rulescore.db.cancellation import SIGNAL_POLL
from rulescore.db.engine import BATCH_ROWS
from rulescore.errors import RulescoreError

ARROW_TYPES = frozendict(
    bool=pa.bool_(),
    int2=pa.int16(),
    int4=pa.int32(),
    int8=pa.int64(),
    float4=pa.float32(),
    float8=pa.float64(),
    date=pa.date32(),
    timestamp=pa.timestamp("us"),
    timestamptz=pa.timestamp("us", "UTC"),
    text=pa.string(),
)
MAX_DECIMAL_DIGITS = 38
CHUNK_BYTES = 4 << 20
ARRAY_ELEMENT = r'(?s)("(?:[^"\\]|\\.)*"|[^,]+),'


def read_copy(
    connection: psycopg.Connection[tuple[object, ...]], columns: Sequence[psycopg.Column]
) -> Generator[pa.RecordBatch]:
    """Yield the rows of the connection's running COPY TO STDOUT in CSV: numbers parsed, the rest as text."""
    types = {str(index): _get_wire_type(column) for index, column in enumerate(columns)}
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    conversion = pyarrow.csv.ConvertOptions(
        column_types=types, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    for chunk in _receive_chunks(connection):
        reading = pyarrow.csv.ReadOptions(column_names=list(types), skip_rows=1, block_size=len(chunk) + 1)
        yield from pyarrow.csv.read_csv(pa.py_buffer(chunk), reading, parsing, conversion).to_batches()


def read_result(result: psycopg.pq.abc.PGresult) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a statement that COPY cannot wrap, as text."""
    for start in range(0, result.ntuples, BATCH_ROWS):
        rows = range(start, min(start + BATCH_ROWS, result.ntuples))
        cells = (map(result.get_value, rows, repeat(index)) for index in range(result.nfields))
        arrays = [pa.array(list(values), pa.string()) for values in cells]
        yield pa.record_batch(arrays, names=list(map(str, range(result.nfields))))


def convert_batches(batches: Iterable[pa.RecordBatch], columns: Sequence[psycopg.Column]) -> pa.RecordBatchReader:
    """Give the batches of `read_copy` or `read_result` their columns' names and types."""
    types = [_get_arrow_type(column) for column in columns]
    if any(each is None for each in types):
        batches, types = _fit_decimals(batches, types)
    schema = pa.schema(zip((column.name for column in columns), types, strict=True))
    converted = (
        pa.record_batch(list(map(_convert_column, batch.columns, schema, strict=True)), schema) for batch in batches
    )
    return pa.RecordBatchReader.from_batches(schema, converted)


def get_postgres_type(arrow_type: pa.DataType, column: str) -> str:
    if pa.types.is_decimal(arrow_type):
        return f"numeric({arrow_type.precision}, {arrow_type.scale})"
    if pa.types.is_unsigned_integer(arrow_type):
        return "numeric(20, 0)"
    if pa.types.is_timestamp(arrow_type):
        return "timestamptz" if arrow_type.tz else "timestamp"
    if _is_list(arrow_type) and not pa.types.is_nested(arrow_type.value_type):
        return f"{get_postgres_type(arrow_type.value_type, column)}[]"
    if pa.types.is_nested(arrow_type) or pa.types.is_binary(arrow_type):
        raise RulescoreError(f'Column "{column}" has the type {arrow_type}, which cannot be copied. Leave it out.')
    names = {arrow: name for name, arrow in ARROW_TYPES.items()} | {pa.int8(): "int2"}
    return names.get(arrow_type, "text")


def encode_csv(rows: pa.RecordBatchReader) -> Iterator[bytes]:
    """Yield the input of COPY FROM STDIN. Arrow quotes all text and leaves NULL bare, as COPY expects."""
    for batch in rows:
        arrays = [_format_arrays(array) if _is_list(array.type) else array for array in batch.columns]
        buffer = io.BytesIO()
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pa.record_batch(arrays, names=batch.schema.names), buffer, options)
        yield buffer.getvalue()


def format_column(values: pa.ChunkedArray) -> str:
    """Return a whole column as the literal of an array of text."""
    array = values.combine_chunks()
    texts = _format_arrays(array) if _is_list(array.type) else array.cast(pa.string())
    return str(_format_arrays(pa.ListArray.from_arrays([0, len(texts)], texts))[0].as_py())


def _receive_chunks(connection: psycopg.Connection[tuple[object, ...]]) -> Iterator[bytearray]:
    """Yield whole CSV rows after an empty first line, without which Arrow would drop a value's leading BOM.

    libpq returns one row per call. Chained built-in iterators make those calls without running bytecode.
    """
    pgconn, chunk = connection.pgconn, bytearray(b"\n")
    while True:
        chunk += b"".join(takewhile(bool, map(itemgetter(1), map(pgconn.get_copy_data, repeat(1)))))
        result = pgconn.get_result()
        if not result or result.status != ExecStatus.COPY_OUT:
            break
        if len(chunk) >= CHUNK_BYTES:
            yield chunk
            chunk = bytearray(b"\n")
        select.select([pgconn.socket], [], [], SIGNAL_POLL)
        pgconn.consume_input()
    while pgconn.get_result():
        pass
    if result and result.status != ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(result)
    if len(chunk) > 1:
        yield chunk


def _get_arrow_type(column: psycopg.Column) -> pa.DataType | None:
    """Return None for a numeric whose declaration does not fit an Arrow decimal."""
    info = psycopg.postgres.types.get(column.type_code)
    is_array = info is not None and column.type_code == info.array_oid
    if info and info.name in ARROW_TYPES:
        return pa.list_(ARROW_TYPES[info.name]) if is_array else ARROW_TYPES[info.name]
    if not info or info.name != "numeric":
        return pa.string()
    if column.precision and 0 <= (column.scale or 0) <= column.precision <= MAX_DECIMAL_DIGITS:
        decimal = pa.decimal128(column.precision, column.scale or 0)
        return pa.list_(decimal) if is_array else decimal
    return pa.list_(pa.string()) if is_array else None


def _get_wire_type(column: psycopg.Column) -> pa.DataType:
    arrow_type = _get_arrow_type(column)
    is_number = arrow_type is not None and (pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type))
    return arrow_type if is_number else pa.string()


def _fit_decimals(
    batches: Iterable[pa.RecordBatch], types: list[pa.DataType | None]
) -> tuple[Iterator[pa.RecordBatch], list[pa.DataType]]:
    """Replace each None in `types` with a decimal that fits all values, or else with text.

    The batches wait in an anonymous temporary file until the last value has been seen.
    """
    digits = {index: [0, 0] for index, arrow_type in enumerate(types) if arrow_type is None}  # Whole, fractional.

    def spool_batches() -> Iterator[pa.RecordBatch]:
        with TemporaryFile() as spool:
            layouts = []
            for batch in batches:
                for index, maxima in digits.items():
                    whole = pc.replace_substring_regex(batch.column(index), r"^-|\..*", "")
                    fraction = pc.replace_substring_regex(batch.column(index), r"^[^.]*\.?", "")
                    lengths = (pc.max(pc.binary_length(part)).as_py() or 0 for part in (whole, fraction))
                    maxima[:] = map(max, maxima, lengths, strict=True)
                    if pc.any(pc.ascii_is_alpha(whole)).as_py():  # NaN or Infinity.
                        maxima[0] = MAX_DECIMAL_DIGITS + 1
                layouts.append((spool.write(batch.serialize()), batch.schema))
            spool.seek(0)
            yield None  # Every batch has been measured.
            for size, schema in layouts:
                yield pa.ipc.read_record_batch(pa.py_buffer(spool.read(size)), schema)

    spooled = spool_batches()
    next(spooled)
    fitted = {
        index: pa.decimal128(MAX_DECIMAL_DIGITS, scale) if whole + scale <= MAX_DECIMAL_DIGITS else pa.string()
        for index, (whole, scale) in digits.items()
    }
    return spooled, [fitted.get(index, arrow_type) for index, arrow_type in enumerate(types)]


def _convert_column(values: pa.Array, field: pa.Field) -> pa.Array:
    if pa.types.is_list(field.type):
        return _parse_arrays(values, field)
    if pa.types.is_boolean(field.type):
        return pc.equal(values, "t")
    try:
        return values.cast(field.type)
    except pa.ArrowInvalid as error:
        raise RulescoreError(
            f'Column "{field.name}" has a value outside the range of {field.type}, such as infinity or NaN. '
            f"Cast the column to text in a view, or leave it out. ({error})"
        ) from None


def _parse_arrays(literals: pa.Array, field: pa.Field) -> pa.Array:
    """Parse literals such as {1,NULL,"a b"}."""
    if pc.any(pc.starts_with(literals, "[")).as_py() or pc.any(pc.starts_with(literals, "{{")).as_py():
        raise RulescoreError(
            f'Column "{field.name}" has an array with several dimensions or explicit bounds. '
            "Cast the column to text in a view, or leave it out."
        )
    contents = pc.binary_slice(literals.cast(pa.binary()), 1, -1).cast(pa.string())
    has_quotes = pc.any(pc.match_substring(contents, '"')).as_py()
    if has_quotes:  # No PostgreSQL text contains NUL, so it can replace the commas outside quotes.
        terminated = pc.binary_join_element_wise(contents, "", ",")
        contents = pc.utf8_rtrim(pc.replace_substring_regex(terminated, ARRAY_ELEMENT, "\\1\0"), "\0,")
    is_empty = pc.fill_null(pc.equal(contents, ""), False)
    lists = pc.split_pattern(pc.if_else(is_empty, None, contents), "\0" if has_quotes else ",")
    elements = pc.if_else(pc.equal(lists.values, "NULL"), None, lists.values)
    if has_quotes:
        elements = pc.replace_substring_regex(elements, r'(?s)\\(.)|"', r"\1")
    elements = _convert_column(elements, field.with_type(field.type.value_type))
    return pa.ListArray.from_arrays(lists.offsets, elements, mask=literals.is_null())


def _format_arrays(lists: pa.Array) -> pa.Array:
    lists = pa.concat_arrays([lists.cast(pa.list_(pa.string()))])  # A slice's offsets cannot be combined with a mask.
    escaped = pc.replace_substring_regex(lists.values, r'["\\]', r"\\\0")
    elements = pc.fill_null(pc.binary_join_element_wise('"', escaped, '"', ""), "NULL")
    joined = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, elements, mask=lists.is_null()), ",")
    return pc.binary_join_element_wise("{", joined, "}", "")


def _is_list(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type))
