"""What a dataset stores for --append: its options, and the digests of its files."""

import glob
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.datasets import DatasetSample, StoredDataset
from rulescore.errors import RulescoreError, UsageError
from rulescore.files.readers import make_file_absolute, open_source, resolve_file
from rulescore.files.source import Source
from rulescore.files.text import BLOCK, open_decompressed
from rulescore.options.base import format_flag
from rulescore.options.datasets import ROLES, SIDE_INPUTS, Load
from rulescore.options.types import InputSource
lazy from rulescore.files.frames import compute_digest, convert_to_arrow

FIXED_OPTIONS = (*ROLES, "layout", "where", "ignore_case", "collapse", "attribute", "guests")
"""These decide what a line means. The others say how to read a file, and may change with it."""
SINGLE_LOAD_OPTIONS = ("append", "guard", "max_age", "hierarchy", "hierarchy_item", "hierarchy_level")


@dataclass(frozen=True)
class NewFile:
    source: Source
    digest: str
    path: str | None


def inherit_options(db: CatalogRunner, dataset: StoredDataset, options: Load) -> Load:
    """Complete the options of an --append with those of the earlier loads."""
    if dataset.storage_type != "stored":
        raise RulescoreError(
            f'Dataset "{dataset.name}" is read in place, so it takes no --append. Add the lines to its table.'
        )
    if db.catalog.find_one(DatasetSample, dataset_id=dataset.dataset_id):
        raise RulescoreError(f'Dataset "{dataset.name}" is a sample. Append to its population, and sample again.')
    stored = dataset.load_options
    given = {name: getattr(options, name) for name in options.get_given_values()}
    inherited = {name: value for name, value in stored.get_given_values().items() if name not in SINGLE_LOAD_OPTIONS}
    for name in SIDE_INPUTS:
        if name not in given and str(inherited.get(name)).startswith("<"):
            raise UsageError(f'Dataset "{dataset.name}" took {format_flag(name)} from a data frame. Give it again.')
    merged = Load.from_values(**inherited | given)
    for name in FIXED_OPTIONS:
        old, new = getattr(stored, name), getattr(merged, name)
        if old != new and not (name in ROLES and str(old).casefold() == str(new).casefold()):
            flag, shown = format_flag(name.replace("guests", "guest")), " ".join(old) if isinstance(old, tuple) else old
            loaded_with = f"without {flag}" if not old else f"with {flag}" if old is True else f'with {flag} "{shown}"'
            raise UsageError(
                f'Dataset "{dataset.name}" was loaded {loaded_with}, and --append cannot change that. '
                f"Leave {flag} out, or load all the files again without --append."
            )
    merged.check_dependency("identities", "customer")
    return merged


def serialize_options(options: Load, date_order: str | None = None) -> str:
    """Make paths absolute. Later files inherit the order of day and month, which one day's file rarely shows."""
    paths = {name: make_file_absolute(getattr(options, name)) for name in (*SIDE_INPUTS, "hierarchy")}
    files = [make_file_absolute(file) for file in options.files]
    return replace(options, files=files, date_format=options.date_format or date_order, **paths).serialize()  # type: ignore[arg-type]


def open_new_files(
    db: CatalogRunner, options: Load, loaded_digests: Collection[str]
) -> tuple[list[NewFile], list[str]]:
    """Open the files whose content is new, and return the names of the others."""
    new_files: dict[str, NewFile] = {}
    skipped_names = []
    for given in (match for pattern in options.files for match in _expand_pattern(pattern)):
        path = given if isinstance(given, str) else None
        source_name = path or "the data frame"
        source = resolve_file(db.local, path) if path else convert_to_arrow(given)
        digest = _digest_file(source, source_name, options) if isinstance(source, Path) else compute_digest(source)
        if digest in loaded_digests or digest in new_files:
            skipped_names.append(source_name)
            continue
        db.report_progress(f"Reading {source_name}")
        expected_columns = list(options.columns.values())
        opened = open_source(db.local, source, options, expected_columns, options.layout == "baskets", source_name)
        new_files[digest] = NewFile(opened, digest, path)
    return list(new_files.values()), skipped_names


def _expand_pattern(source: InputSource) -> Sequence[InputSource]:
    """Job files and Python have no shell to expand orders/*.csv."""
    if not isinstance(source, str) or "*" not in source or Path(source).exists():
        return [source]
    return sorted(glob.glob(str(Path(source).expanduser()))) or [source]  # noqa: PTH207


def _digest_file(path: Path, source_name: str, options: Load) -> str:
    digest = hashlib.sha256()
    # Only numbered baskets would count twice if the same text were compressed again, and decompressing takes time.
    with path.open("rb") if options.layout == "lines" else open_decompressed(path, source_name) as stream:
        while block := stream.read(BLOCK):
            digest.update(block)
    digest.update((options.sheet or "").casefold().encode())
    return digest.hexdigest()
