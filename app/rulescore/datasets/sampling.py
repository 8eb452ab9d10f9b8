"""Oversample a rare target. sql/mining/_macros.sql shows how mining corrects for it."""

from dataclasses import dataclass, replace
from fractions import Fraction

from rulescore.datasets.key_matching import find_items
from rulescore.datasets.load import DatasetWrite, build_record, drop_dataset, vacuum_datasets
from rulescore.datasets.relations import Dataset, open_dataset
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.db.tables.datasets import (
    DatasetAlias,
    DatasetAttribute,
    DatasetBasket,
    DatasetCustomer,
    DatasetGroup,
    DatasetIdentity,
    DatasetItem,
    DatasetLabel,
    DatasetLine,
    DatasetSample,
    StoredDataset,
)
from rulescore.db.templates import Sql
from rulescore.db.user_tables import get_existing_table, refuse_wider_readers
from rulescore.errors import RulescoreError, format_count
from rulescore.files.writers import check_format, write_rows
from rulescore.options.population import Sample
from rulescore.results import Result


@dataclass(frozen=True)
class StratumCounts:
    """The baskets with the target, and the rest."""

    target_count: int
    rest_total: int
    rest_at_density: int
    """How many of the rest give --density."""
    rest_kept: int


def sample(db: CatalogRunner, options: Sample) -> Result:
    if options.output:
        check_format(options.output)
    db.lock("dataset", options.name)
    is_replacing = _check_replaceable(db, options.name)
    population = open_dataset(db, options.dataset)
    if population.sample:
        raise RulescoreError(
            f'"{population.name}" is a sample itself. Draw from "{population.sample.population}" instead.'
        )
    load_options = replace(population.record.load_options, name=options.name, collapse=False)
    if load_options.table and population.record.storage_type == "live":
        refuse_wider_readers(db, get_existing_table(db, load_options.table))
    db.report_progress(f"Sampling {population.name}")
    (target_id,) = find_items(
        population.db, population.items, [options.target], "--target", f'dataset "{population.name}"'
    )
    baskets = population.db.materialize_step(
        "datasets/sampling:list_baskets",
        lines=population.lines,
        target_id=target_id,
        include_anonymous=options.include_anonymous,
    )
    strata = _choose_strata(baskets, options)
    drawn = population.db.materialize_step(
        "datasets/sampling:draw_baskets", baskets=baskets, strata=strata, seed=options.seed
    )
    write = _copy_rows(db, population, drawn)
    size = db.fetch_row("datasets/sampling:measure_sample", lines=write.rows[DatasetLine])
    statistics = replace(
        population.statistics,
        has_weights=bool(load_options.weight),
        n_lines=size.n_lines,
        n_baskets=size.n_baskets,
        n_customers=size.n_customers,
        n_items=size.n_items,
    )
    target = db.fetch_scalar("datasets/sampling:get_item", items=write.rows[DatasetItem], item_id=target_id)
    dataset_id, notes = db.context.run_id, _describe_sample(options, target, strata)
    counts = {"rest_total": strata.rest_total, "rest_kept": strata.rest_kept}
    with db.transaction():
        if is_replacing:
            drop_dataset(db, options.name)
        db.catalog.insert(build_record(dataset_id, load_options, load_options.serialize(), statistics))
        db.catalog.insert(
            DatasetSample(
                dataset_id=dataset_id, population=population.name, density=options.density, target=target, **counts
            )
        )
        write.apply(db, dataset_id)
        if options.output:
            # Inside the transaction, so that a file that cannot be written leaves no sample either.
            tables = {table.table.name: rows for table, rows in write.rows.items()}
            values = {"tables": tables, "statistics": statistics, "strata": strata, "target_id": target_id}
            with db.stream("datasets/sampling:list_lines", **values) as lines:
                row_count = write_rows(lines, options.output, raw=options.raw)
            notes.append(f"Wrote {format_count(row_count, 'row')} to {options.output}.")
    vacuum_datasets(db)
    summary = {
        "dataset": options.name,
        "population": population.name,
        "baskets": strata.target_count + strata.rest_kept,
    }
    return Result(summary=summary | {"with_target": strata.target_count, "target": target} | counts, notes=notes)


def _check_replaceable(db: CatalogRunner, name: str) -> bool:
    """Return whether a sample called `name` exists. Raise if that name belongs to loaded purchases."""
    previous = db.catalog.find_one(StoredDataset, name=name)
    if previous and not db.catalog.find_one(DatasetSample, dataset_id=previous.dataset_id):
        raise RulescoreError(
            f'Dataset "{name}" holds loaded purchases. Choose another --name, or first: rulescore drop dataset {name}'
        )
    return previous is not None


def _choose_strata(baskets: WorkTable, options: Sample) -> StratumCounts:
    target_count, rest_count = baskets.db.fetch_row("datasets/sampling:count_strata", baskets=baskets)
    if not target_count:
        raise RulescoreError(f'Only baskets without a customer hold "{options.target}". Add --include-anonymous.')
    density = Fraction(str(options.density))
    rest_at_density = max(1, round(target_count * (1 - density) / density))
    if rest_at_density > rest_count:
        raise RulescoreError(
            f'"{options.target}" is in {target_count / (target_count + rest_count):.1%} of baskets, which is above '
            f"--density {options.density:g} already. Raise --density, or mine the dataset as it is."
        )
    return StratumCounts(target_count, rest_count, rest_at_density, rest_count if options.weights else rest_at_density)


def _copy_rows(db: CatalogRunner, population: Dataset, drawn: WorkTable) -> DatasetWrite:
    """Return the sample's rows of the dataset_ tables. Its keys keep their ids."""
    source_db, write = population.db, DatasetWrite(db)
    source_lines = source_db.materialize_step(
        "datasets/sampling:select_drawn_lines", lines=population.lines, drawn=drawn
    )

    def copy_used(step: str, **values: object) -> WorkTable:
        return db.copy_step(source_db, step, lines=source_lines, **values)

    def select_columns(rows: Relation | None, *columns: str) -> Relation | None:
        return rows and db.render_subquery(
            "datasets/sources:select_columns", rows=rows, columns=list(map(Sql, columns))
        )

    lines, items = db.transfer_table(source_lines), copy_used("datasets/sampling:select_items", items=population.items)
    stored = {"dataset_id": population.dataset_id}
    write.add_rows(DatasetLine, lines)
    write.add_rows(DatasetItem, select_columns(items, "item_id", "item"))
    write.add_rows(DatasetLabel, db.render_subquery("datasets/sampling:select_labels", items=items))
    write.add_rows(DatasetCustomer, copy_used("datasets/sampling:select_customers", customers=population.customers))
    write.add_rows(DatasetBasket, db.render_subquery("datasets/sampling:select_baskets", lines=lines, **stored))
    groups = db.select_stored_rows(DatasetGroup, **stored)
    write.add_rows(DatasetGroup, select_columns(groups, "item", "level", "level_name", "path"))
    write.add_rows(DatasetIdentity, select_columns(population.identities, "cookie", "customer"))
    write.add_rows(DatasetAlias, select_columns(population.aliases, "item", "successor"))
    if population.attribute_history:
        attributes = copy_used(
            "datasets/sampling:select_attributes", attributes=population.attribute_history, items=population.items
        )
        write.add_rows(DatasetAttribute, attributes)
    return write


def _describe_sample(options: Sample, target: str, strata: StratumCounts) -> list[str]:
    if options.weights:
        rest = f"all {strata.rest_total:,} others, which weigh {strata.rest_at_density / strata.rest_total:.4g} each"
    else:
        rest = f"{strata.rest_kept:,} of the {strata.rest_total:,} others"
    population_share = strata.target_count / (strata.target_count + strata.rest_total)
    sample_share = strata.target_count / (strata.target_count + strata.rest_at_density)
    return [
        f'Dataset "{options.name}": {format_count(strata.target_count, "basket")} with {target}, and {rest}.',
        f'The target is in {100 * population_share:.3g}% of the baskets of "{options.dataset}", and in '
        f"{100 * sample_share:.3g}% of the sample. "
        f'Models mined on the sample report the figures of "{options.dataset}".',
    ]
