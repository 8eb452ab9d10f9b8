"""Load, replace, append to and drop datasets."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from rulescore.datasets.appending import NewFile, inherit_options, open_new_files, serialize_options
from rulescore.datasets.attributes import read_attribute_table
from rulescore.datasets.contents import DatasetStatistics, Projection, find_newest
from rulescore.datasets.hierarchy import fit_groups, read_hierarchy
from rulescore.datasets.keys import KeyMapper, has_rows
from rulescore.datasets.layouts import read_file_lines
from rulescore.datasets.live import LiveReader
from rulescore.datasets.load_report import build_report, describe_dataset, refuse_doubtful_load
from rulescore.datasets.normalization import Normalized, detect_repeats, normalize
from rulescore.datasets.on_spark import convert_to_spark_source
from rulescore.datasets.relations import check_age, open_dataset
from rulescore.datasets.revisions import StoredRows
from rulescore.db.guards import check_guard
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.runs import get_utc_time
from rulescore.db.tables.datasets import (
    DatasetAlias,
    DatasetAttribute,
    DatasetBasket,
    DatasetCustomer,
    DatasetFile,
    DatasetGroup,
    DatasetIdentity,
    DatasetItem,
    DatasetLabel,
    DatasetLine,
    DatasetReturn,
    DatasetSample,
    DatasetWeight,
    StoredDataset,
)
from rulescore.db.tables.record import Record
from rulescore.db.templates import Sql
from rulescore.db.user_tables import get_existing_table
from rulescore.errors import UsageError
from rulescore.options.base import format_flag
from rulescore.options.datasets import SIDE_INPUTS, Load
from rulescore.redaction import contains_password
from rulescore.results import Result

DATASET_TABLES: Sequence[type[Record]] = (
    DatasetLine,
    DatasetReturn,
    DatasetAttribute,
    DatasetItem,
    DatasetLabel,
    DatasetCustomer,
    DatasetBasket,
    DatasetGroup,
    DatasetIdentity,
    DatasetAlias,
    DatasetFile,
    DatasetSample,
    DatasetWeight,
)


@dataclass
class DatasetWrite:
    """The rows that one load writes, as relations on `db` without a dataset_id."""

    db: Runner
    rows: dict[type[Record], Relation] = field(default_factory=dict)
    replaced_tables: set[type[Record]] = field(default_factory=set)
    """On an append, the tables whose `rows` are those of the whole dataset."""

    def add_rows(self, table: type[Record], rows: Relation | None, is_whole: bool = False) -> None:
        if rows:
            self.rows[table] = rows
        if is_whole:
            self.replaced_tables.add(table)

    def apply(self, catalog_db: CatalogRunner, dataset_id: int) -> None:
        for table in self.replaced_tables:
            catalog_db.catalog.delete(table, dataset_id=dataset_id)
        for table, rows in self.rows.items():
            query = self.db.render_subquery("datasets/load:add_dataset_id", dataset_id=dataset_id, rows=rows)
            catalog_db.insert_table(table, WorkTable(query, self.db))


def load(db: CatalogRunner, options: Load) -> Result:
    if contains_password(f"{options.query} {options.where}"):
        raise UsageError(
            "A dataset stores its --query and --where, and this one contains a password. "
            "Keep that in the database's own store, such as a user mapping or a secret, and leave it out here."
        )
    db.lock("dataset", options.name)
    db.lock("table", "forgotten_customers", shared=True)
    db.report_progress(f"Loading {options.name}")
    previous = db.catalog.find_one(StoredDataset, name=options.name)
    if db.engine.settings.spark:
        return _load_live(db, db.spark, convert_to_spark_source(options), previous)
    if options.table:
        options = replace(options, table=str(get_existing_table(db, options.table).sql))
    if not options.files:
        return _load_live(db, db, options, previous)
    return _load_files(db, inherit_options(db, previous, options) if previous and options.append else options, previous)


def drop_dataset(db: CatalogRunner, name: str) -> None:
    db.lock("dataset", name)
    dataset = db.catalog.get_by_name(StoredDataset, name)
    with db.transaction():
        db.catalog.delete(StoredDataset, name=name)
        for table in DATASET_TABLES:
            db.catalog.delete(table, dataset_id=dataset.dataset_id)


def build_record(
    dataset_id: int, options: Load, serialized_options: str, statistics: DatasetStatistics, storage_type: str = "stored"
) -> StoredDataset:
    return StoredDataset(
        dataset_id=dataset_id,
        name=options.name,
        options=serialized_options,
        storage_type=storage_type,
        loads=1,
        loaded_at=get_utc_time(),
        **asdict(statistics),
    )


def vacuum_datasets(db: CatalogRunner) -> None:
    db.engine.vacuum_tables([table.table.name for table in DATASET_TABLES])


def _load_live(catalog_db: CatalogRunner, db: Runner, options: Load, previous: StoredDataset | None) -> Result:
    for name in SIDE_INPUTS:
        if not isinstance(getattr(options, name), str | None):
            raise UsageError(
                f"A table is read again at each run, so {format_flag(name)} must be a file or a table too."
            )
    groups = read_hierarchy(catalog_db, options) if options.hierarchy is not None else None
    reader = LiveReader(catalog_db, db, options, Projection())
    normalized = reader.measure()
    statistics = normalized.statistics
    refuse_doubtful_load(options, normalized, statistics, 0)
    if options.max_age:
        check_age(options.name, statistics.has_times, reader.find_newest(None), options.max_age)
    _check_guard(catalog_db, options, statistics, previous)
    result = build_report(options, normalized, statistics, reader.mapper, 0)
    write = DatasetWrite(catalog_db)
    if groups:
        write.add_rows(DatasetGroup, _fit_groups(catalog_db, groups, normalized, statistics, options, result))
    storage_type = "spark" if db.engine.is_distributed else "live"
    with catalog_db.transaction():
        if previous:
            drop_dataset(catalog_db, options.name)
        catalog_db.catalog.insert(
            build_record(catalog_db.context.run_id, options, serialize_options(options), statistics, storage_type)
        )
        write.apply(catalog_db, catalog_db.context.run_id)
    if previous and previous.storage_type == "stored":
        vacuum_datasets(catalog_db)
    return result


def _load_files(catalog_db: CatalogRunner, options: Load, previous: StoredDataset | None) -> Result:
    appended = previous if options.append else None
    groups = read_hierarchy(catalog_db, options) if options.hierarchy is not None else None
    loaded_files = catalog_db.catalog.find_all(DatasetFile, dataset_id=appended.dataset_id) if appended else []
    files, skipped_names = open_new_files(catalog_db, options, {file.digest for file in loaded_files})
    notes = [f"Skipped {name}: the dataset already has its content." for name in skipped_names]
    if appended and not files:
        open_dataset(catalog_db, options.name).check_age(options.max_age)
        result = describe_dataset(options.name, DatasetStatistics.from_record(appended))
        result.notes += [*notes, "No file is new, so nothing was changed."]
        return result
    sources = [file.source for file in files]
    lines, row_counts = read_file_lines(
        catalog_db, sources, options, first_number=1 + sum(file.n_rows for file in loaded_files)
    )
    notes += [note for source in sources for note in source.notes]
    if len(files) > 1 and lines.columns.keys() & {"quantity", "value"}:
        lines = replace(lines, file_starts=list(accumulate(row_counts[:-1], initial=0)))
    filtered_count = (
        sum(row_counts) - lines.table.row_count if options.where and isinstance(lines.table, WorkTable) else 0
    )
    if appended and lines.db is not catalog_db:  # A first load is normalized where its files were read.
        lines = replace(lines, db=catalog_db, table=catalog_db.copy_relation(lines.db, lines.select_columns()))
    catalog_db.report_progress(f"Loading {options.name}")
    mapper = KeyMapper(catalog_db, lines.db, options)
    attribute_table = read_attribute_table(catalog_db, lines.db, options)
    stored = StoredRows(catalog_db, appended.dataset_id, mapper, lines.columns) if appended else None
    mappings = mapper.map_source(lines, existing=stored.keys if stored else {})
    normalized = normalize(lines, mapper, mappings, attribute_table, stored)
    write, statistics = _prepare_write(normalized, mapper, appended)
    refuse_doubtful_load(options, normalized, statistics, filtered_count)
    if options.max_age:
        newest = find_newest(lines.db, normalized.revision.all_lines)
        check_age(options.name, statistics.has_times, newest, options.max_age)
    if not appended:
        _check_guard(catalog_db, options, statistics, previous)
    result = build_report(options, normalized, statistics, mapper, filtered_count)
    if options.collapse:
        result.notes.append(_collapse_lines(write, normalized))
    group_write = DatasetWrite(catalog_db)
    if groups := groups or (_copy_stored_groups(catalog_db, appended) if appended else None):
        group_write.add_rows(
            DatasetGroup, _fit_groups(catalog_db, groups, normalized, statistics, options, result), True
        )
    dataset_id, revision = appended.dataset_id if appended else catalog_db.context.run_id, normalized.revision
    record = build_record(dataset_id, options, serialize_options(options, lines.date_order), statistics)
    if appended and not revision.is_rewrite:
        record = replace(record, loads=appended.loads + bool(revision.added_count or revision.corrected_count))
    with catalog_db.transaction():
        if previous and not appended:
            drop_dataset(catalog_db, options.name)
        catalog_db.catalog.delete(StoredDataset, name=options.name)
        catalog_db.catalog.insert(record)
        catalog_db.catalog.insert(
            *(_build_file_record(dataset_id, *file) for file in zip(files, row_counts, strict=True))
        )
        if revision.superseded:
            catalog_db.execute(
                "datasets/load:delete_superseded_lines",
                dataset_id=dataset_id,
                superseded=revision.superseded,
                has_times=statistics.has_times,
            )
        write.apply(catalog_db, dataset_id)
        group_write.apply(catalog_db, dataset_id)
    vacuum_datasets(catalog_db)
    result.notes += notes
    return result


def _prepare_write(
    normalized: Normalized, mapper: KeyMapper, appended: StoredDataset | None
) -> tuple[DatasetWrite, DatasetStatistics]:
    db, options, revision = normalized.db, mapper.options, normalized.revision
    write = DatasetWrite(db)

    def add_keys(table: type[Record], role: str, stored_as: str, is_whole: bool = False) -> int:
        stored_keys = None
        if appended and not is_whole:
            stored_keys = db.render_subquery(
                "datasets/revisions:select_stored_keys", role=Sql(stored_as), dataset_id=appended.dataset_id
            )
        rows = normalized.list_keys(role, stored_as, stored_keys)
        write.add_rows(table, rows, is_whole)
        return rows.row_count

    write.add_rows(DatasetLine, revision.lines, revision.is_rewrite)
    write.add_rows(DatasetLabel, normalized.labels)
    write.add_rows(DatasetReturn, normalized.returns, is_whole=True)
    write.add_rows(DatasetAttribute, normalized.attributes, is_whole=True)
    add_keys(DatasetItem, "item", "item")
    if options.customer and "basket" in normalized.columns:
        add_keys(DatasetBasket, "basket", "basket")
    can_lose_customers = revision.is_rewrite or bool(revision.cancelled_count) or options.has_attributes
    customer_count = add_keys(DatasetCustomer, mapper.customer_role, "customer", can_lose_customers)
    if appended and not can_lose_customers:
        customer_count += appended.n_customers
    if mapper.aliases:
        columns = [Sql("item"), Sql("successor")]
        aliases = db.render_subquery("datasets/sources:select_columns", rows=mapper.aliases, columns=columns)
        write.add_rows(DatasetAlias, aliases, is_whole=True)
    if links := mapper.list_storable_links(appended.dataset_id if appended else None):
        write.add_rows(DatasetIdentity, links, is_whole=True)
    statistics = replace(
        normalized.statistics,
        has_weights=bool(options.weight or options.collapse),
        n_customers=customer_count,
        n_items=db.fetch_scalar("datasets/load:count_items", lines=revision.all_lines),
    )
    return write, detect_repeats(normalized, statistics)


def _collapse_lines(write: DatasetWrite, normalized: Normalized) -> str:
    """Replace the lines in `write` with collapsed ones, and return the note for the report."""
    db, lines = normalized.db, normalized.revision.all_lines
    only_items = not normalized.columns.keys() & {"bought_at", "value"}
    collapsed = db.materialize_step("datasets/normalization:collapse_lines", lines=lines, only_items=only_items)
    write.add_rows(DatasetLine, collapsed, is_whole=True)
    write.add_rows(
        DatasetWeight, db.materialize_step("datasets/normalization:list_weights", lines=lines), is_whole=True
    )
    basket_count = db.fetch_scalar("datasets/load:count_weighted_baskets", lines=collapsed)
    return f"Collapsed {normalized.statistics.n_baskets:,} baskets into {basket_count:,}."


def _check_guard(
    db: CatalogRunner, options: Load, statistics: DatasetStatistics, previous: StoredDataset | None
) -> None:
    """File names that differ only in digits, as dated exports do, count as the same option."""
    patterns = {re.sub(r"[0-9]+", "0", file) if isinstance(file, str) else "<frame>" for file in options.files}
    check_guard(
        db,
        f'dataset "{options.name}"',
        replace(options, files=sorted(patterns)),
        statistics.figures,
        DatasetStatistics.from_record(previous).figures if previous else None,
        ignored_options=("append", "max_age", *SIDE_INPUTS, "hierarchy"),
    )


def _fit_groups(
    catalog_db: CatalogRunner,
    groups: WorkTable,
    normalized: Normalized,
    statistics: DatasetStatistics,
    options: Load,
    result: Result,
) -> WorkTable:
    items = catalog_db.transfer_relation(normalized.db, normalized.keys["item"])
    fitted, note = fit_groups(catalog_db, groups, items, statistics.n_items, options)
    result.notes.append(note)
    return fitted


def _copy_stored_groups(db: CatalogRunner, dataset: StoredDataset) -> WorkTable | None:
    """Under --ignore-case, an item that is new to the dataset may have another spelling in its hierarchy."""
    groups = db.select_stored_rows(DatasetGroup, dataset_id=dataset.dataset_id)
    return db.copy_relation(db, groups) if dataset.load_options.ignore_case and has_rows(db, groups) else None


def _build_file_record(dataset_id: int, file: NewFile, row_count: int) -> DatasetFile:
    name = str(Path(file.path).expanduser().absolute()) if file.path else "the data frame"
    return DatasetFile(
        dataset_id=dataset_id, digest=file.digest, file=name.encode(errors="replace").decode(), n_rows=row_count
    )
