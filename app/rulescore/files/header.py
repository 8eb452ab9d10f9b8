"""Find the header among the first rows of a file or sheet, below any title."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

SEARCHED_ROW_COUNT = 100


@dataclass(frozen=True)
class Header:
    index: int
    """The index of the last row above the data. It is -1 if the data starts in the first row."""
    names: list[str]
    match_count: int
    """How many of the expected names it has."""
    consistency: float
    """The share of the rows below that have its field count."""
    nominal_names: frozenset[str] = frozenset()


def find_header(rows: Sequence[Sequence[str]], expected_names: Sequence[str]) -> Header | None:
    """Return the first row with the most expected names, or else the first that is as wide as the data."""
    filled = {index: [cell.strip() for cell in row] for index, row in enumerate(rows) if _measure_width(row)}
    if not filled:
        return None
    expected = {name.strip().casefold() for name in expected_names}
    match_counts = {index: len(expected & {cell.casefold() for cell in row}) for index, row in filled.items()}
    width = Counter(map(_measure_width, filled.values())).most_common(1)[0][0]

    def is_wide(row: Sequence[str]) -> bool:
        return _measure_width(row) >= width and 2 * sum(map(bool, row)) > min(width, 2 * width - 2) - (not row[0])

    index = max(filled, key=lambda index: (match_counts[index], is_wide(filled[index])))
    table = [row for other_index, row in filled.items() if other_index >= index]
    names = make_unique_names(filled[index][: max(map(_measure_width, table))])
    return Header(index, names, match_counts[index], _measure_consistency(table))


def number_columns(rows: Sequence[Sequence[str]], skip: int) -> Header | None:
    """Return the names 1, 2, … for a table without a header, which starts after `skip` rows."""
    table = [row for row in rows[skip:] if _measure_width(row)]
    if not table:
        return None
    return Header(skip - 1, [str(index + 1) for index in range(len(table[0]))], 0, _measure_consistency(table))


def get_placeholder_name(position: int) -> str:
    return f"column_{position}"


def make_unique_names(cells: Iterable[str]) -> list[str]:
    """Name the unnamed columns, and number those that repeat a name in any letter case, which SQL ignores."""
    names: dict[str, str] = {}
    for position, cell in enumerate(cells, 1):
        name = cell.replace("\0", "").strip() or get_placeholder_name(position)
        while name.lower() in names:
            name += f"_{position}"
        names[name.lower()] = name
    return list(names.values())


def _measure_width(row: Sequence[str]) -> int:
    return max((position for position, cell in enumerate(row, 1) if cell.strip()), default=0)


def _measure_consistency(table: Sequence[Sequence[str]]) -> float:
    return sum(len(row) == len(table[0]) for row in table) / len(table)
