"""Weka's ARFF, dense or sparse. Python reads the header, and DuckDB the data."""

import re
from dataclasses import dataclass

from rulescore.db.runner import Runner
from rulescore.errors import RulescoreError
from rulescore.files.header import make_unique_names
from rulescore.files.source import LineSource
from rulescore.files.text import TextFile

QUOTED = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'
ATTRIBUTE = re.compile(rf"\s*@attribute\s+({QUOTED}|[^\s{{]+)\s*(?:{{\s*({QUOTED}|[^,}}]*))?", re.IGNORECASE)
"""A name, and the first value of a nominal attribute."""
IGNORED_LINE = r"^\s*(%|$)"


@dataclass(frozen=True)
class Attribute:
    name: str
    default: str
    """The value that a sparse row omits."""


def is_arff(head: str) -> bool:
    return bool(re.match(r"(?:\s*+%[^\n]*+)*+\s*@relation\s", head, re.IGNORECASE))


class Arff(LineSource):
    def __init__(self, db: Runner, text: TextFile) -> None:
        data_marker = re.search(r"(?im)^\s*@data\s*?$", text.head)
        lines = text.head[: data_marker.end()].split("\n") if data_marker else []
        declarations = [match for line in lines if (match := ATTRIBUTE.match(line))]
        if not declarations:
            raise RulescoreError(f"{text.name} starts as ARFF, but has no @attribute lines followed by @data.")
        names = make_unique_names(_unquote(match[1]) for match in declarations)
        self.columns = dict.fromkeys(names, "text")
        self.nominal_columns = frozenset(name for name, match in zip(names, declarations, strict=True) if match[2])
        defaults = (_unquote(match[2] or "0") for match in declarations)
        attributes = list(map(Attribute, names, defaults, strict=True))
        super().__init__(
            db,
            text,
            "files/readers:read_arff",
            len(lines),
            ignored_line=IGNORED_LINE,
            attributes=attributes,
            quoted=QUOTED,
        )


def _unquote(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if re.fullmatch(QUOTED, token) else token.strip()
