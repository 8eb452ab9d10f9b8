"""Text with a basket on each line: CSV of any width, SPMF, Orange's .basket, or JSON arrays."""

import re
from collections.abc import Sequence

from rulescore.db.runner import Runner
from rulescore.files.delimited import SEPARATORS, detect_quoting, find_declared_separator, parse_records
from rulescore.files.source import CsvDialect, LineSource
from rulescore.files.text import TextFile
from rulescore.options.files import FileOptions

SAMPLE_LENGTH = 200_000
NUMBERED_HEADING = re.compile(r"(item|product)[ _]?\d+", re.IGNORECASE)
SPMF_COMMENT = r"(?:[#%] |[#%]$|@[A-Z_]+(?:=|$))"
SPMF_UTILITIES = re.compile(r"[\d ]+:-?[\d.]+:[-\d. ]+")
"""Items, their total value and each one's value."""


class BasketLines(LineSource):
    """One row per line that is not blank: items, and item_values if the file has them."""

    def __init__(self, db: Runner, text: TextFile, options: FileOptions) -> None:
        declared_separator = find_declared_separator(text.head)
        skip = options.skip or int(bool(declared_separator))
        lines = re.split(r"\r?\n", text.head[:SAMPLE_LENGTH])[skip:] or [""]
        samples = [line for line in lines if line.strip() and not re.match(SPMF_COMMENT, line)]
        self.has_values = bool(samples and SPMF_UTILITIES.fullmatch(samples[0]))
        is_orange = bool(re.search(r"\.(basket|bsk)\b", text.name, re.IGNORECASE))
        separator = (
            options.separator_character or declared_separator or _detect_separator(samples, text.name, is_orange)
        )
        self.dialect = CsvDialect(separator)
        self.columns = {"items": "other"}
        super().__init__(
            db,
            text,
            "files/readers:read_baskets",
            skip + _has_numbered_header(lines, separator),
            ignored_line=r"^(?:[ \t]*$" + (f"|{SPMF_COMMENT})" if separator == " " else ")"),
            separator=separator,
            separator_pattern=f"\\x{{{ord(separator):x}}}",
            quote=options.quote or detect_quoting(text.head, separator),
            has_arrays=bool(re.match(r"""\s*\[\s*(["']|[\d, ]*\]\s*$)""", lines[0])),
            has_values=self.has_values,
            has_quantities=is_orange,
        )
        has_labels = separator == " " and "@ITEM=" in text.head
        self.labels = LineSource(db, text, "files/readers:read_item_labels", 0).copy_rows() if has_labels else None
        """item, label"""


def _has_numbered_header(lines: Sequence[str], separator: str) -> bool:
    """Return whether the first line only numbers the columns: Item 1, Item 2, … or pandas' 0, 1, …"""
    _, cells = next(parse_records(lines[:1], separator))
    if ",".join(cells).lstrip(",") == ",".join(map(str, range(len(cells) - (cells[:1] == [""])))):
        return len(cells) > 1 and any(map(str.isalpha, "".join(lines[1:2])))
    numbers = [re.sub(r"\D", "", cell) for cell in cells if NUMBERED_HEADING.fullmatch(cell.strip())]
    is_sequence = len(cells) > 1 and numbers == [str(index + 1) for index in range(len(cells))]
    return is_sequence and not any(map(NUMBERED_HEADING.search, lines[1:]))


def _detect_separator(lines: Sequence[str], name: str, is_orange: bool) -> str:
    """Return the separator that most lines have outside quotes. Without any, it is a space, except in a CSV file."""
    unquoted = [re.sub(r'"[^"]*"', "x", line).strip() for line in lines]
    if not is_orange and all(re.fullmatch(r"[-\d \t]*(:[-\d:. ]+)?", line) for line in unquoted):
        return " "
    line_counts = {separator: sum(separator in line for line in unquoted) for separator in reversed(SEPARATORS)}
    if any(line_counts.values()):
        return max(line_counts, key=line_counts.__getitem__)
    return "," if is_orange or re.search(r"\.[ct]sv\b", name, re.IGNORECASE) else " "
