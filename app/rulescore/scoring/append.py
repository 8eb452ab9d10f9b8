"""Add a scoring's offers to a customer table, file or data frame."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rulescore.db import user_tables
from rulescore.db.guards import check_guard
from rulescore.db.runner import CatalogRunner, Relation, Runner
from rulescore.db.tables.datasets import ForgottenCustomer
from rulescore.db.tables.scorings import OfferSource, ScoredCustomer, ScoringPolicy, StoredOffer, StoredScoring
from rulescore.db.user_tables import UserTable
from rulescore.errors import RulescoreError, UsageError, format_count
from rulescore.files.readers import find_column, is_file
from rulescore.files.writers import check_format, write_rows
from rulescore.options.delivery import Append
from rulescore.results import Result
from rulescore.scoring.customer_files import CustomerFile, write_batches
from rulescore.scoring.customer_tables import Marker, TableCopy, find_own_columns, update_in_place
from rulescore.scoring.offer_columns import Layout, build_layout, check_column_count, check_names, find_ranked_columns
from rulescore.scoring.offer_join import OfferJoin, ScoringTables, Target, match_target
from rulescore.scoring.offer_log import record_delivery


def append(catalog_db: CatalogRunner, options: Append) -> Result:
    catalog_db.lock("scoring", options.scoring, shared=True)
    scoring = catalog_db.catalog.get_by_name(StoredScoring, options.scoring)
    if scoring.output_location:
        return _append_on_spark(catalog_db, scoring, scoring.output_location, options)
    if options.output:
        check_format(options.output)
    if scoring.batch_id and catalog_db.engine.is_read_only:
        raise RulescoreError(
            f'Scoring "{scoring.name}" was scored with --keep, so append has to record its delivery, '
            "and the database is read-only. Run append where it can write to the database."
        )
    table = None if is_file(options.to) else user_tables.get_existing_table(catalog_db, options.source_name)
    if options.in_place and (not table or table.is_view):
        raise UsageError(
            f"--in-place needs a table, and {options.source_name} is none. Use --output or --into.", option="in_place"
        )
    # The join runs on the engine that has the customers, so that their columns keep their types.
    db = catalog_db if table else catalog_db.local
    offers, customers, sources = (
        db.transfer_relation(catalog_db, catalog_db.select_stored_rows(record_type, result_id=scoring.result_id))
        for record_type in (StoredOffer, ScoredCustomer, OfferSource)
    )
    tables = ScoringTables(db, offers, customers, sources, _is_case_ignored(catalog_db, scoring))
    delivery = Delivery(catalog_db, scoring, tables, build_layout(catalog_db, db, scoring, sources, options), options)
    if table:
        _append_to_table(delivery, table)
    else:
        _append_to_file(delivery)
    return delivery.result


@dataclass
class Delivery:
    """The steps that every append shares."""

    catalog_db: CatalogRunner
    scoring: StoredScoring
    tables: ScoringTables
    layout: Layout
    options: Append
    result: Result = field(default_factory=Result)

    def choose_columns(self, names: Collection[str], own_columns: Iterable[str]) -> tuple[str, list[str]]:
        """Return the key column and the columns to copy. `own_columns` are those that this append replaces."""
        options, replaced = self.options, set(own_columns)
        key = find_column(options.key, names, options.source_name)
        if key in replaced:
            raise UsageError(
                f'--key names "{key}", a column of offers. Name the column of customer keys.', option="key"
            )
        typed = [name for text in options.columns for name in ([text] if text in names else text.split(","))]
        chosen = {key, *(find_column(name, names, options.source_name) for name in typed)} if typed else set(names)
        copied_columns = [name for name in names if name in chosen and name not in replaced]
        check_names(copied_columns, self.layout, options.source_name)
        return key, copied_columns

    def match_customers(self, target: Target, is_replacing: bool, stale_columns: list[str] | None = None) -> OfferJoin:
        """Match the keys, and apply --min-match and the guard. `is_replacing` is whether the destination exists."""
        db, scoring, options = self.tables.db, self.scoring, self.options
        db.report_progress("Matching customers")
        join = match_target(self.tables, target, self.layout, stale_columns)
        key_count, matched_count, served_count = db.fetch_row("scoring/append:count_matches", matches=join.matches)
        # Spark stores only the customers who have offers.
        scored_count = scoring.n_served if scoring.output_location else scoring.n_customers
        note = (
            f"{matched_count:,} of {format_count(key_count, 'key')} in {options.source_name} "
            f"matched the {format_count(scored_count, 'scored customer')}."
        )
        if matched_count < options.min_match * min(max(key_count, 1), scored_count):
            raise self._build_match_error(join, note)
        figures = {"customer keys": key_count}
        if not self._has_rationed_offers():
            figures |= {"matched keys": matched_count, "customers with offers": served_count}
        destination = options.into or options.output or options.source_name
        kind = "per-item " if options.per_item else ""
        subject = f'{kind}{options.prefix} data of scoring "{scoring.name}" in {destination}'
        check_guard(self.catalog_db, subject, options, figures, {} if is_replacing or options.guard else None, ("to",))
        self.result.summary |= {"scoring": scoring.name, "keys": key_count, "matched": matched_count}
        self.result.notes.append(note)
        db.report_progress("Writing offers")
        return join

    def prepare_log(self, join: OfferJoin) -> Callable[[], None]:
        """Return a function that records the delivery. It creates no work table, so a transaction can call it."""
        if not self.scoring.batch_id:
            return lambda: None
        matched = join.db.render_subquery(
            "scoring/append:select_matched_customers", customers=self.tables.customers, matches=join.matches
        )
        customers = self.catalog_db.transfer_relation(join.db, matched)
        return lambda: record_delivery(
            self.catalog_db, self.scoring, customers, self.layout.offer_count, self.layout.items
        )

    def write_copy(self, copy: TableCopy, join: OfferJoin, rows: Relation) -> None:
        row_count, notes = copy.write(rows, self.layout, self.prepare_log(join))
        self.result.notes += notes
        self.report_rows(row_count)

    def write_file(self, join: OfferJoin, write: Callable[[], int]) -> None:
        """Call `write`, and commit the delivery once the file is complete."""
        log_delivery = self.prepare_log(join)
        with self.catalog_db.transaction():
            log_delivery()
            row_count = write()
        self.report_rows(row_count)

    def report_rows(self, row_count: int) -> None:
        self.result.summary["rows"] = row_count
        self.result.notes.append(
            f"Wrote {format_count(row_count, 'row')} to {self.options.into or self.options.output}."
        )

    def _has_rationed_offers(self) -> bool:
        """Whether a contact policy or stock applied, which can rightly leave few customers and offers in one run."""
        options = self.scoring.score_options
        return bool(
            options.cooldown
            or options.max_contacts
            or self.catalog_db.fetch_scalar("scoring/append:count_stock_limits", result_id=self.scoring.result_id)
        )

    def _build_match_error(self, join: OfferJoin, note: str) -> RulescoreError:
        unmatched = join.db.fetch_rows(
            "scoring/append:sample_unmatched_keys",
            matches=join.matches,
            kind=join.target.key_kind,
            customers=self.tables.customers,
            forgotten=_transfer_forgotten_digests(self.catalog_db, join.db),
        )
        target_keys, scored_keys = (
            ", ".join(row.key for row in unmatched if row.side == side) or "none" for side in ("target", "scoring")
        )
        return RulescoreError(
            f"Only {note}\nUnmatched in {self.options.source_name}: {target_keys}\n"
            f"Unmatched in the scoring: {scored_keys}\n"
            "Check --key, and whether a spreadsheet stripped leading zeros. If so few is right, lower --min-match.",
            option="min_match",
        )


def _append_in_place(delivery: Delivery, table: UserTable, target: Target, own_columns: Mapping[str, Marker]) -> None:
    catalog_db, layout, options = delivery.catalog_db, delivery.layout, delivery.options
    stale_columns = [name for name in own_columns if name not in layout.names]
    has_every_column = own_columns.keys() >= set(layout.names)
    join = delivery.match_customers(
        target, is_replacing=True, stale_columns=stale_columns if has_every_column else None
    )
    row_count = update_in_place(catalog_db, table, join, own_columns, options, delivery.prepare_log(join))
    delivery.result.summary["updated"] = row_count
    delivery.result.notes.append(f"Updated the offers in {format_count(row_count, 'row')} of {options.to}.")


def _append_to_table(delivery: Delivery, table: UserTable) -> None:
    catalog_db, layout, options = delivery.catalog_db, delivery.layout, delivery.options
    kinds = catalog_db.describe_columns(table.sql)
    own_columns = find_own_columns(catalog_db, table, layout, delivery.scoring, options)
    key, copied_columns = delivery.choose_columns(kinds, own_columns)
    check_column_count(len({*(kinds if options.in_place else copied_columns), *layout.names}))
    target = Target(table.sql, key, kinds[key])
    if options.in_place:
        _append_in_place(delivery, table, target, own_columns)
        return
    if options.into:
        copy = TableCopy(catalog_db, options.into, table, options)
        join = delivery.match_customers(target, copy.table.exists)
        delivery.write_copy(copy, join, join.select_rows(copied_columns))
        return
    output = str(options.output)
    is_replacing = Path(output).expanduser().exists()
    if catalog_db.engine.reads_files:  # The join shares this process's memory, so it runs in batches, as for a file.
        columns = list(dict.fromkeys([key, *copied_columns]))
        rows = catalog_db.materialize_step("scoring/append:select_columns", source=table.sql, columns=columns)
        join = delivery.match_customers(replace(target, rows=rows), is_replacing)
        delivery.write_file(join, partial(write_batches, join.read_batches(copied_columns), output, options.raw))
    else:
        join = delivery.match_customers(target, is_replacing)
        delivery.write_file(
            join, partial(_write_query, catalog_db, join.select_rows(copied_columns), output, options.raw)
        )


def _write_query(db: Runner, rows: Relation, output: str, raw: bool) -> int:
    with db.stream("catalog:select_all", relation=rows) as stream:
        return write_rows(stream, output, raw)


def _append_to_file(delivery: Delivery) -> None:
    catalog_db, options = delivery.catalog_db, delivery.options
    file = CustomerFile(catalog_db.local, options)
    own_columns = [] if options.per_item else find_ranked_columns(file.source.columns, options.prefix)
    key, copied_columns = delivery.choose_columns(file.source.columns, own_columns)
    if options.into:
        check_column_count(len(copied_columns) + len(delivery.layout.columns))
        copy = TableCopy(catalog_db, options.into, None, options)
        join = delivery.match_customers(file.copy_rows(key, copied_columns), copy.table.exists)
        delivery.write_copy(copy, join, catalog_db.transfer_relation(join.db, join.select_rows(copied_columns)))
    elif output := options.output:
        join = delivery.match_customers(file.copy_rows(key, copied_columns), Path(output).expanduser().exists())
        delivery.write_file(join, file.prepare_output(output, join, copied_columns))
    else:
        join = delivery.match_customers(file.copy_rows(key, copied_columns), is_replacing=False)
        delivery.result.table = file.build_table(join, copied_columns)
        delivery.prepare_log(join)()


def _append_on_spark(catalog_db: CatalogRunner, scoring: StoredScoring, location: str, options: Append) -> Result:
    if options.in_place or not isinstance(options.to, str):
        refused = "--in-place" if options.in_place else "A data frame as --to"
        raise UsageError(f"{refused} cannot run on Spark. Name a table, and write --into TABLE or --output DIRECTORY.")
    db, ignores_case = catalog_db.spark, _is_case_ignored(catalog_db, scoring)
    stored = db.engine.quote_parquet_path(location)
    values = {
        "offers": stored,
        "has_reasons": "reason" in db.describe_columns(stored),
        "forgotten": _transfer_forgotten_digests(catalog_db, db)
        if catalog_db.catalog.find_one(ForgottenCustomer)
        else None,
        "ignores_case": ignores_case,
    }
    offers, customers, sources = (
        db.render_subquery("scoring/append:select_spark_rows", table=table, **values)
        for table in ("offers", "customers", "sources")
    )
    tables = ScoringTables(db, offers, customers, sources, ignores_case)
    delivery = Delivery(catalog_db, scoring, tables, build_layout(catalog_db, db, scoring, sources, options), options)
    source = db.engine.quote_source(options.to)
    kinds = db.describe_columns(source)
    key, copied_columns = delivery.choose_columns(kinds, own_columns=())
    join = delivery.match_customers(Target(source, key, kinds[key]), is_replacing=True)
    rows = join.select_rows(copied_columns)
    with db.publishing(db.render("catalog:select_all", relation=rows), options.into, options.output):
        delivery.result.notes.append(f"Wrote {options.into or options.output}.")
    return delivery.result


def _is_case_ignored(catalog_db: CatalogRunner, scoring: StoredScoring) -> bool:
    policy = catalog_db.catalog.find_one(ScoringPolicy, result_id=scoring.result_id)
    return policy is not None and policy.ignores_case


def _transfer_forgotten_digests(catalog_db: CatalogRunner, db: Runner) -> Relation:
    return db.transfer_relation(catalog_db, catalog_db.select_stored_rows(ForgottenCustomer))
