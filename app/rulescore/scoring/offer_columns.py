"""Name the columns that append writes, and recognize those of an earlier append."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rulescore.datasets.key_matching import match_keys, select_typed_keys
from rulescore.db.runner import CatalogRunner, Relation, Runner
from rulescore.db.tables.models import StoredItem, StoredVersion
from rulescore.db.tables.scorings import StoredScoring
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError
from rulescore.options.delivery import MAX_OFFER_COUNT, Append
from rulescore.options.scoring import DEFAULT_TOP
from rulescore.scoring.ranking import predicts_probability

SOURCE_FIELDS = ("item", "label", "confidence", "lift", "because", "source")
"""The fields that every release has written for each rank."""
OFFER_FIELDS = (*SOURCE_FIELDS, "reason", "probability")
CUSTOMER_FIELDS = ("arm", "batch_id")
FLOAT_FIELDS = ("confidence", "lift", "probability")
MAX_NAME_BYTES = 63
"""PostgreSQL truncates longer column names."""
MAX_COLUMN_COUNT = 1600
"""PostgreSQL's limit for a table."""


@dataclass(frozen=True)
class Column:
    name: str
    field: Sql
    type: Sql
    offer_index: int
    """The offer's rank, or its item's position in `Layout.items` from 1. It is 0 for CUSTOMER_FIELDS."""


@dataclass(frozen=True)
class Layout:
    """The columns that one append writes."""

    columns: list[Column]
    offer_count: int
    items: list[str]
    """Under --per-item, the item of each column."""
    is_tuned: bool
    with_arm: bool
    batch_id: str | None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def build_layout(
    catalog_db: CatalogRunner, db: Runner, scoring: StoredScoring, sources: Relation, options: Append
) -> Layout:
    """`sources` is the scoring's offer_sources, on `db`."""
    version = catalog_db.catalog.find_one(StoredVersion, version_id=scoring.version_id)
    is_tuned = version is not None and predicts_probability(version, scoring.score_options)
    if options.per_item:
        items = _choose_items(catalog_db, db, scoring, sources, options)
        offer_count, field = len(items), "probability" if is_tuned else "confidence"
        columns = [
            _build_column(f"{options.prefix}_{name}", field, offer_index)
            for offer_index, name in enumerate(items.values(), 1)
        ]
    else:
        items = {}
        offer_count = options.top or min(scoring.score_options.top or DEFAULT_TOP, MAX_OFFER_COUNT)
        columns = [
            _build_column(_format_name(options.prefix, rank, field), field, rank)
            for rank in range(1, offer_count + 1)
            for field in OFFER_FIELDS
            if is_tuned or field != "probability"
        ]
    if options.with_arm:
        columns += [_build_column(f"{options.prefix}_{field}", field, 0) for field in CUSTOMER_FIELDS]
    return Layout(columns, offer_count, list(items), is_tuned, options.with_arm, scoring.batch_id)


def find_ranked_columns(names: Collection[str], prefix: str) -> list[str]:
    """Return those of `names` that an append with `prefix` wrote, which is certain where a rank has all its fields."""
    pattern = re.compile(rf"{re.escape(prefix)}_([0-9]+)_because")
    ranks = [int(match[1]) for name in names if (match := pattern.fullmatch(name))]
    ranks = [rank for rank in ranks if all(_format_name(prefix, rank, field) in names for field in SOURCE_FIELDS)]
    written = {_format_name(prefix, rank, field) for rank in ranks for field in OFFER_FIELDS}
    if ranks and {f"{prefix}_{field}" for field in CUSTOMER_FIELDS} <= set(names):
        written |= {f"{prefix}_{field}" for field in CUSTOMER_FIELDS}
    return [name for name in names if name in written]


def check_names(other_columns: Iterable[str], layout: Layout, source_name: str) -> None:
    """Raise if a column of `layout` has an invalid name, or that of one of `other_columns`."""
    conflicts = {
        name.casefold(): f'{source_name} has a column "{name}" that append did not write with this --prefix'
        for name in other_columns
    }
    for name in layout.names:
        if len(name.encode()) > MAX_NAME_BYTES:
            raise RulescoreError(
                f'The column name "{name}" is longer than {MAX_NAME_BYTES} bytes. Use a shorter --prefix, or --top.',
                option="prefix",
            )
        if conflict := conflicts.get(name.casefold()):
            raise RulescoreError(f"{conflict}. Choose other names with --prefix or --rhs.", option="prefix")
        conflicts[name.casefold()] = f'Two columns would be named "{name}", apart from letter case'


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise RulescoreError(
            f"The result would have {column_count:,} columns, and the limit for a table is {MAX_COLUMN_COUNT:,}. "
            "Choose fewer with --columns or --top."
        )


def _choose_items(
    catalog_db: CatalogRunner, db: Runner, scoring: StoredScoring, sources: Relation, options: Append
) -> dict[str, str]:
    """Map the stored key of each item that gets a column to the name in that column. Typed items keep their text."""
    items: dict[str, str] = {}
    if typed := options.rhs or scoring.score_options.rhs:
        model_items = catalog_db.select_stored_rows(StoredItem, version_id=scoring.version_id)
        matches = match_keys(catalog_db, select_typed_keys(catalog_db, typed), model_items, "item")
        for match in sorted(
            catalog_db.fetch_rows("catalog:select_all", relation=matches), key=lambda row: row.position
        ):
            # An item of --rhs keeps its column while the model lacks it. A group of score --rhs has its members'.
            if match.stored_key or options.rhs:
                items.setdefault(match.stored_key or match.typed, match.typed)
    if not options.rhs:
        for row in db.fetch_rows("scoring/append:list_offered_items", sources=sources, limit=MAX_OFFER_COUNT + 1):
            items.setdefault(row.item, row.item)
    if not 0 < len(items) <= MAX_OFFER_COUNT:
        raise RulescoreError(
            f"--per-item writes 1 to {MAX_OFFER_COUNT} columns. Choose their items with --rhs.", option="per_item"
        )
    return items


def _format_name(prefix: str, rank: int, field: str) -> str:
    return f"{prefix}_{rank}" if field == "item" else f"{prefix}_{rank}_{field}"


def _build_column(name: str, field: str, offer_index: int) -> Column:
    return Column(name, Sql(field), Sql("float8" if field in FLOAT_FIELDS else "text"), offer_index)
