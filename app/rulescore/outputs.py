"""Refuse an output path that would replace a source, a list, a job file or the database."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.datasets import DatasetFile, StoredDataset
from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import RulescoreError
from rulescore.options.base import Options, format_flag
from rulescore.options.delivery import Append


def check_outputs(db: CatalogRunner, options: Options, intermediate_files: Collection[str] = ()) -> None:
    """`intermediate_files` are outputs that a later step of the same job reads, and so may be replaced."""
    for output in options.list_outputs():
        if output in intermediate_files or not is_same_file(output, output):  # A missing file replaces nothing.
            continue
        for path, role in _list_protected_files(db, options):
            if is_same_file(output, path):
                raise RulescoreError(
                    f"--output {output} would replace {role}. Choose another name, or delete the file first.",
                    option="output",
                    value=output,
                )


def is_same_file(first: str | Path, second: str | Path) -> bool:
    """Whether both paths exist and lead to one file, through any link or letter case."""
    with suppress(OSError, RuntimeError, ValueError):
        return Path(first).expanduser().samefile(Path(second).expanduser())
    return False


def _list_protected_files(db: CatalogRunner, options: Options) -> Iterator[tuple[str | Path, str]]:
    if database := db.engine.settings.target.path:
        yield database, "the database"
    for name, paths in options.list_inputs().items():
        if not (isinstance(options, Append) and name == "to"):  # Its output is that file with more columns.
            yield from ((path, f"the input {format_flag(name)}") for path in paths)
    for dataset in db.catalog.find_all(StoredDataset):
        appended = [each.file for each in db.catalog.find_all(DatasetFile, dataset_id=dataset.dataset_id)]
        for paths in (appended, *dataset.load_options.list_inputs().values()):
            yield from ((path, f'a source of dataset "{dataset.name}"') for path in paths)
    for scoring in db.catalog.find_all(StoredScoring):
        for paths in scoring.score_options.list_inputs().values():
            yield from ((path, f'a list of scoring "{scoring.name}"') for path in paths)
