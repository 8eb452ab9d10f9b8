"""Print results: rows to stdout, progress and notes to stderr."""

import json
import math
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import click
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from rulescore.results import Result, convert_column, format_cell
lazy from rulescore.files.writers import write_rows

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@contextmanager
def display_progress(visible: bool) -> Iterator[Callable[[str, float | None], None]]:
    """Yield the workspace's `on_progress` callback."""
    if not visible:
        yield lambda activity, share: None
        return
    columns = [SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()]
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Working", total=None)
        yield lambda activity, share: bar.update(
            task, description=activity if share is None else f"{activity} {share:.0%}"
        )


def print_result(result: Result, format: str = "table", max_rows: int | None = None, raw: bool = False) -> None:
    notes = list(result.notes)
    if format == "json":
        _print_json(result)
    elif format == "csv":
        _print_csv(result, raw)
    elif result.text:
        click.echo(_replace_control_characters(result.text))
    elif result.table is not None:
        _print_table(result, max_rows)
        if max_rows and len(result) > max_rows:
            notes.append(f"These are the first {max_rows} rows. For more, use --limit N, --format csv or --output.")
    for note in notes:
        click.echo(_replace_control_characters(note), err=True)


def _print_json(result: Result) -> None:
    def encode_row(row: dict[str, object]) -> str:
        # JSON has no infinity.
        row = {
            name: str(each) if isinstance(each, float) and not math.isfinite(each) else each
            for name, each in row.items()
        }
        return json.dumps(row, ensure_ascii=False, default=_convert_to_json)

    if result.table is None:
        print(encode_row(result.summary))
        return
    sys.stdout.write("[")
    for number, row in enumerate(result):
        sys.stdout.write(("," if number else "") + "\n" + encode_row(row))
    sys.stdout.write("\n]\n")


def _convert_to_json(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _print_csv(result: Result, raw: bool) -> None:
    table = result.to_arrow()
    if not table.num_columns:
        return
    with TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        write_rows(table.to_reader(), str(path), raw)
        with path.open("rb") as rows:
            shutil.copyfileobj(rows, sys.stdout.buffer)
    sys.stdout.flush()


def _print_table(result: Result, max_rows: int | None) -> None:
    table = result.to_arrow().slice(0, max_rows)
    lines: list[list[str]] = [[] for _ in range(len(table) + 2)]
    for name, column in zip(table.column_names, table.columns, strict=True):
        if result.brief and name not in result.brief:
            continue
        values = convert_column(column, name)
        cells = [name, *(_replace_control_characters(format_cell(value)) for value in values)]
        width = max(map(cell_len, cells))
        is_numeric = any(isinstance(value, int | float | Decimal) and not isinstance(value, bool) for value in values)
        cells.insert(1, "-" * width)
        for line, cell in zip(lines, cells, strict=True):
            padding = " " * (width - cell_len(cell))
            line.append(padding + cell if is_numeric else cell + padding)
    click.echo("\n".join("  ".join(line).rstrip() for line in lines))


def _replace_control_characters(text: str) -> str:
    """Users' text must not control the terminal."""
    return CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)
