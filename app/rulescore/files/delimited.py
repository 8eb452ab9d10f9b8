"""CSV and its relatives. Python detects the dialect and the header from the first lines, and DuckDB reads the file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from rulescore.db.engine import Row
from rulescore.db.runner import Runner, WorkTable
from rulescore.errors import RulescoreError, format_count
from rulescore.files.header import SEARCHED_ROW_COUNT, Header, find_header, number_columns
from rulescore.files.source import CsvDialect, TextSource
from rulescore.files.text import TextFile
from rulescore.options.files import FileOptions, Quoting

SEPARATORS = ",;\t|"
MAX_COLUMN_COUNT = 10_000
COMPARED_COLUMN_COUNT = 3
"""A row repeats the header if this many leading cells do. Comparing all would read every column."""
QUOTE_ADVICE = 'Inside a quoted field, write a quote as "". If quotes are plain text, give load --quote none.'
JOINED_LINES = (
    "has a quote that joins it to the next lines, though each looks like a row. Remove the quote, "
    "or give load --quote none. If the field does span lines, give load --quote double, or use xlsx."
)
ORANGE_TYPE = re.compile(r"[dcst]?|discrete|continuous|string|text|time|basket|\S+( \S+)+")
ORANGE_FLAG = re.compile(r"([cmiw]|class|meta|ignore|weight|-dc \S+|\S+=\S+| )*")


def find_declared_separator(head: str) -> str | None:
    """Return the separator that a first line such as sep=; declares for Excel."""
    declaration = re.match(r'"?sep=(.)"?[\r\n]', head, re.IGNORECASE)
    return declaration[1] if declaration else None


def parse_records(
    lines: Iterable[str], separator: str, quote: Quoting | None = None, is_strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    reader = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=separator != " ",
        quoting=csv.QUOTE_NONE if quote == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if quote == "backslash" else None,
        strict=is_strict,
    )
    line_number = 1
    for cells in reader:
        yield line_number, cells
        line_number = reader.line_num + 1


def detect_quoting(head: str, separator: str) -> Quoting:
    """Return the first convention under which `head` is well-formed. Only tab-separated files may have none."""
    if '"' not in head:
        return "double"
    candidates: list[Quoting] = ["double", "backslash"] if '\\"' in head else ["double"]
    for quote in candidates:
        with suppress(csv.Error):
            list(parse_records(io.StringIO(head, newline=""), separator, quote, is_strict=True))
            return quote
    has_quoted_field = re.search(r'(?m)(^|\t) *"([^"\t\n]|"")*" *(\t|\r?$)', head)
    return "none" if separator == "\t" and not has_quoted_field else "double"


class Delimited(TextSource):
    dialect: CsvDialect

    def __init__(self, db: Runner, text: TextFile, options: FileOptions, expected_names: Sequence[str]) -> None:
        separators = options.separator_character or find_declared_separator(text.head) or SEPARATORS
        headers = {each: header for each in separators if (header := _read_header(text, each, options, expected_names))}
        if not headers:
            raise RulescoreError(f"{text.name} is empty.")
        separator, self._header = max(
            headers.items(),
            key=lambda pair: (pair[1].match_count, len(pair[1].names) > 1, pair[1].consistency, -pair[1].index),
        )
        names = self._header.names
        if len(names) > MAX_COLUMN_COUNT:
            raise RulescoreError(f"{text.name} has more than the limit of {MAX_COLUMN_COUNT:,} columns.")
        has_decimal_comma = separator != "," and bool(
            re.search(r'(?m)(^|[;\t|])"?-?[\d.]+,\d+"?([;\t|\r]|$)', text.head)
        )
        self.dialect = CsvDialect(separator, has_decimal_comma, has_byte_order_mark=not text.is_plain_utf8)
        self.columns = dict.fromkeys(names, "text")
        self._quote = options.quote or detect_quoting(text.head, separator)
        self._may_join_lines = not options.quote and self._quote != "none" and text.may_have_multiline_fields
        leading_names = names[:COMPARED_COLUMN_COUNT]
        self._repeated_names = leading_names if any(map(str.isalpha, "".join(leading_names))) else []
        self._rejects = f"rejects_{next(db.context.table_numbers)}"
        relation = db.render_subquery(
            "files/readers:read_csv",
            names=names,
            separator=separator,
            quote=self._quote,
            skip=self._header.index + 1,
            repeated_names=self._repeated_names,
            rejects=self._rejects,
            **text.scan_values,
        )
        super().__init__(db, text, relation)
        self.nominal_columns = self._header.nominal_names

    def locate_row(self, row_index: int) -> str:
        return f"{self.name}, line {self._find_line_number(row_index):,}"

    def _find_line_number(self, row_index: int) -> int:
        """DuckDB counts records, which may span lines. It skips blank lines, except in a file of one column."""
        with self.text.open_lines() as lines:
            records = islice(parse_records(lines, self.dialect.separator, self._quote), self._header.index + 1, None)
            line_numbers = (
                line_number
                for line_number, cells in records
                if max(len(cells), 1) >= len(self.columns)
                and not (self._repeated_names and cells[: len(self._repeated_names)] == self._repeated_names)
            )
            return next(islice(line_numbers, row_index, None), row_index)

    def copy_step(self, step: str, target: WorkTable | None = None, /, **values: object) -> WorkTable:
        """Also raise if the scan rejected a line, or if a stray quote joined several."""
        table = super().copy_step(step, target, **values)
        for reject in self.db.fetch_rows("files/readers:find_rejected_line", rejects=self._rejects):
            raise self.text.build_line_error(
                self.text.find_line_number(reject.byte_offset), self._describe_reject(reject)
            )
        if self._may_join_lines:
            self._may_join_lines = False
            values = {"source": self.relation, "names": list(self.columns), "separator": self.dialect.separator}
            for row in self.db.fetch_rows("files/readers:find_joined_lines", **values):
                raise self.text.build_line_error(self._find_line_number(row.row_index), JOINED_LINES, option="quote")
        return table

    def _describe_reject(self, reject: Row) -> str:
        if reject.error_type in ("UNQUOTED VALUE", "LINE SIZE OVER MAXIMUM"):
            return f"has a quote that is not closed at the end of its field. {QUOTE_ADVICE}"
        if "\n" in reject.line:
            return f"has a quote that joins it to the next lines, with the wrong field count. {QUOTE_ADVICE}"
        _, cells = next(parse_records([reject.line], self.dialect.separator, self._quote))
        return (
            f"has {format_count(len(cells), 'field')} where the header has {len(self.columns)}. "
            f"Correct the line, and quote any field that contains {self.dialect.separator!r}."
        )


def _read_header(text: TextFile, separator: str, options: FileOptions, expected_names: Sequence[str]) -> Header | None:
    records = parse_records(io.StringIO(text.head, newline=""), separator, options.quote)
    rows = [cells for _, cells in islice(records, SEARCHED_ROW_COUNT + (options.skip or 0))]
    if find_declared_separator(text.head):
        rows[0] = []
    if options.no_header:
        return number_columns(rows, options.skip or int(rows[:1] == [[]]))
    header = find_header(rows, expected_names)
    is_orange = re.search(r"\.tab\b", text.name, re.IGNORECASE) and len(rows) > 2
    if is_orange and all(map(ORANGE_TYPE.fullmatch, rows[1])) and all(map(ORANGE_FLAG.fullmatch, rows[2])):
        # Orange's .tab has two more header rows, with each column's type and flags.
        header = find_header(rows[:1] + rows[3:], ())
        types = zip(rows[0], rows[1], strict=False)
        nominal_names = frozenset(name for name, kind in types if kind in ("d", "discrete") or " " in kind)
        return header and replace(header, index=2, nominal_names=nominal_names)
    return header
