"""Options that say how to read a file."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Options, format_flag

Quoting = Literal["double", "backslash", "none"]

SEPARATOR_NAMES = frozendict({"tab": "\t", "\\t": "\t", "space": " "})


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """The properties of a file that the user states. The others are detected."""

    date_format: Annotated[
        str | None,
        Help("How times are written: day-first, month-first, excel, unix, unix-ms or a strptime pattern.", "FORMAT"),
    ] = None
    decimal: Annotated[Literal["point", "comma"] | None, Help("The decimal mark, where 1,234 leaves it open.")] = None
    sheet: Annotated[str | None, Help("The sheet to read. Default: the one that has the columns.", "NAME")] = None
    separator: Annotated[
        str | None, Help("The character between fields, or tab or space. Default: detected.", "CHAR")
    ] = None
    quote: Annotated[
        Quoting | None,
        Help('How a quoted field escapes a quote: "" or \\". With none, quotes are plain text. Default: detected.'),
    ] = None
    no_header: Annotated[bool, Help("The files have no header row. Their columns are named 1, 2 and so on.")] = False
    item_separator: Annotated[
        str | None, Help("The character between several items in one cell, or none if no cell has several.", "CHAR")
    ] = None
    encoding: Annotated[str | None, Help("The files' encoding, if not UTF-8, UTF-16 or Windows-1252.", "NAME")] = None
    skip: Annotated[
        int | None, Help("Skip this many lines at the top of a file without a header.", "N", minimum=0, maximum=10_000)
    ] = None

    @property
    def separator_character(self) -> str | None:
        return SEPARATOR_NAMES.get(self.separator or "", self.separator)

    @property
    def item_separator_character(self) -> str | None:
        name = self.item_separator
        return None if name == "none" else SEPARATOR_NAMES.get(name or "", name)

    def validate(self) -> None:
        for name in ("separator", "item_separator"):
            character = getattr(self, f"{name}_character")
            if character and not re.fullmatch(r'[^"\w\r\n]', character, re.ASCII):
                raise UsageError(
                    f'{format_flag(name)} takes one character, or tab or space, not "{character}".', option=name
                )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError, ValueError:
            raise UsageError(
                f'--encoding takes a name such as cp1251 or shift_jis, not "{self.encoding}".', option="encoding"
            ) from None


def wrap_basket_lists(files: object) -> dict[str, list[list[str]]] | None:
    """Return a Python list of baskets as a table with one column of lists, or None for any other value."""
    collections = (list, tuple, set, frozenset)
    if not (isinstance(files, list | tuple) and files and all(isinstance(basket, collections) for basket in files)):
        return None
    return {"items": [[str(item) for item in basket if item is not None and item == item] for basket in files]}
