"""Read a table or query in place: only the needed columns, from one snapshot."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from rulescore.datasets.attributes import AttributeTable, add_attribute_items, read_attribute_table
from rulescore.datasets.contents import Contents, Projection, Reader, find_newest, get_latest_time
from rulescore.datasets.keys import KeyMapper
from rulescore.datasets.normalization import MAXIMUM_BASKET_SIZE, Normalized, NumberedLines, normalize
from rulescore.datasets.sources import (
    KEY_ROLES,
    LIMITS,
    NUMBER_ROLES,
    Lines,
    Pick,
    SourceKind,
    parse_columns,
    pick_roles,
    refuse_invalid_line,
    require_roles,
)
from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner, Relation, Runner, SparkRunner, WorkTable
from rulescore.db.templates import Sql
from rulescore.db.user_tables import get_existing_table
from rulescore.errors import StatementError, UsageError
from rulescore.files.type_inference import Rows
from rulescore.options.datasets import Load

NEWEST_LINE_COUNT = 1000
NESTED_TYPES = re.compile(r".*\]|(array|struct|map|union)\W.*")
WIDE_INTEGER_TYPES = ("ubigint", "hugeint", "uhugeint")


@dataclass(frozen=True)
class TypedKey:
    """A key in canonical form, and the column types that can hold it."""

    text: str
    is_integer: bool
    is_uuid: bool


@dataclass(frozen=True)
class Scan:
    """A live source within its snapshot."""

    lines: Lines
    item_counts: WorkTable
    """The result of live:count_items."""
    totals: Row
    """The result of live:measure_items."""


class LiveReader(Reader):
    """A base table is scanned where it is. A view or query may be costly or volatile, so it is copied once."""

    def __init__(
        self, catalog_db: CatalogRunner, db: Runner, options: Load, projection: Projection, where: str | None = None
    ) -> None:
        super().__init__(catalog_db, db, options, projection)
        self._source_db: Runner = db if isinstance(db, SparkRunner) else catalog_db
        self._source_name = options.table or "The query"
        self._conditions = [condition for condition in (options.where, where) if condition]
        self.figures: dict[str, int] = {}
        self.newest_times: dict[datetime | None, datetime | None] = {}
        """What the reads so far have found, by the `until` of find_newest."""

    @cached_property
    def mapper(self) -> KeyMapper:
        with self.keep_tables():
            return KeyMapper(self.catalog_db, self.db, self.options)

    @cached_property
    def attribute_table(self) -> AttributeTable | None:
        with self.keep_tables():
            return read_attribute_table(self.catalog_db, self.db, self.options)

    def read(
        self, projection: Projection, customer: str | None = None, model_items: Relation | None = None
    ) -> Contents:
        db, mapper = self.db, self.mapper
        with self.scan(projection, customer) as scan:
            source = scan.lines
            has_returns = projection.returns and "quantity" in source.columns
            has_keys = projection.customer_keys or has_returns or self.options.has_attributes
            # Without a basket column, basket ids are computed from small customer ids.
            roles = [
                role
                for role in ("basket", "customer")
                if has_keys
                or source.columns.get(role) != "integer"
                or mapper.changes_keys(role)
                or "basket" not in source.columns
            ]
            mappings = {"item": self.map_items(scan, model_items)} | mapper.map_source(source, roles)
            normalized = normalize(
                source, mapper, mappings, self.attribute_table, is_sorted=has_keys, with_returns=has_returns
            )
        products = normalized.list_keys("item", "item")
        items, attributes = add_attribute_items(
            db,
            db.render_subquery("datasets/relations:select_items", items=products, labels=normalized.labels),
            normalized.attributes,
        )
        if has_keys:
            customers = normalized.list_keys(mapper.customer_role, "customer")
        else:
            customers = db.materialize_step("datasets/live:select_no_customers")
        returns = normalized.returns and db.render_subquery(
            "datasets/relations:number_returns", returns=normalized.returns, customers=customers, items=products
        )
        statistics = replace(normalized.statistics, n_items=products.row_count, n_customers=customers.row_count)
        self.figures = {"lines": normalized.causes.get(None, 0 if normalized.causes else scan.totals.line_count)}
        self.figures |= {"baskets": statistics.n_baskets} if projection.baskets else {}
        self.figures |= {"customers": statistics.n_customers} if projection.customer_keys else {}
        lines = normalized.revision.lines
        if customer is None and self.options.time:
            self.newest_times[None] = scan.totals.newest if source.is_clean else find_newest(db, lines)
        return Contents(lines, items, customers, statistics, returns, attributes)

    def measure(self) -> Normalized:
        """Check and count the source for load, from one line per basket. Repeated lines count separately."""
        db, mapper = self.db, self.mapper
        with self.scan(Projection(labels=False)) as scan:
            source, items = scan.lines, self.map_items(scan)
            mappings = {"item": items}
            if source.columns.keys() & {"basket", "bought_at"}:
                summary = db.materialize_step(
                    "datasets/live:summarize_baskets",
                    lines=source.table,
                    columns=source.columns,
                    items=items,
                    is_clean=source.is_clean,
                )
                if db.fetch_scalar("datasets/live:measure_summary", summary=summary) <= MAXIMUM_BASKET_SIZE:
                    columns = {name: source.columns.get(name, "integer") for name in db.describe_columns(summary)}
                    source, mappings = replace(source, table=summary, columns=columns), {}
            mappings |= mapper.map_customers(source)
            normalized = normalize(source, mapper, mappings, self.attribute_table, is_sorted=False, with_returns=False)
        causes = normalized.causes or {None: scan.totals.line_count}
        statistics = replace(
            normalized.statistics,
            n_lines=causes.get(None, 0),
            n_items=db.fetch_scalar("datasets/live:count_sold_items", counts=scan.item_counts, items=items),
            n_customers=normalized.list_keys(mapper.customer_role, "customer").row_count,
        )
        if source.is_clean:
            self.newest_times[None] = scan.totals.newest
        return replace(
            normalized,
            revision=replace(normalized.revision, added_count=statistics.n_lines),
            keys={**normalized.keys, "item": mapper.list_keys(items)},
            statistics=statistics,
            causes=causes,
        )

    def map_items(self, scan: Scan, model_items: Relation | None = None) -> WorkTable:
        existing = model_items and self.db.materialize_step(
            "datasets/live:number_requested_items", requested=model_items
        )
        return self.mapper.map_keys("item", scan.item_counts, scan.lines.columns["item"], existing)

    def find_newest(self, until: datetime | None) -> datetime | None:
        if until not in self.newest_times:
            self.newest_times[until] = self._search_newest(until)
        return self.newest_times[until]

    def get_figures(self) -> dict[str, int]:
        if not self.figures:
            _ = self.contents
        return self.figures

    def list_attribute_names(self) -> Sequence[str]:
        table = self.attribute_table
        return list(dict.fromkeys([*self.options.attribute, *(table.names if table else ())]))

    @contextmanager
    def scan(
        self, projection: Projection, customer: str | None = None, until: datetime | None = None
    ) -> Iterator[Scan]:
        """Count the source's items, and yield the columns that `projection` needs of this source, on `self.db`."""
        db, has_removed_keys = self.db, bool(self.mapper.forgotten or self.options.guests)
        _ = self.attribute_table  # Side files are read before the snapshot's transaction begins.
        self.catalog_db.report_progress(f"Reading {self.options.name}")
        with ExitStack() as snapshot:
            with self._explain_errors():
                if self._source_db is self.catalog_db:
                    snapshot.enter_context(self.catalog_db.transaction())
                    self.catalog_db.execute("datasets/live:begin_snapshot")
                lines = self._open_source(projection, customer)
                values = {
                    "lines": lines.table,
                    "columns": lines.columns,
                    "limits": LIMITS,
                    "now": get_latest_time(until),
                }
                counts = db.copy_step(lines.db, "datasets/live:count_items", **values)
            totals = db.fetch_row("datasets/live:measure_items", counts=counts, kind=lines.columns["item"])
            if totals.invalid_count:
                refuse_invalid_line(Rows(lines.db, lines.table, self._source_name), lines.columns, self.options)
            is_irregular = totals.incomplete_count or totals.nonpositive_count or totals.blank_item_count
            lines = replace(lines, is_clean=not (is_irregular or has_removed_keys))
            lines = self._drop_unused_columns(lines, projection, totals)
            if lines.db is not db:
                lines = replace(lines, db=db, table=db.copy_relation(lines.db, lines.select_columns()))
            if isinstance(lines.table, WorkTable):
                snapshot.close()
            yield Scan(lines, counts, totals)

    def _drop_unused_columns(self, lines: Lines, projection: Projection, totals: Row) -> Lines:
        """A column that is not asked for still matters if it makes a line something other than a purchase."""
        columns, options = dict(lines.columns), self.options
        if not totals.nonpositive_count:
            columns.pop("quantity", None)
        if not totals.incomplete_count and not options.guests and "weight" not in columns:
            needs_customers = projection.customers or projection.customer_keys or options.has_attributes
            if options.basket and options.customer and not projection.baskets:
                del columns["basket"]
            elif options.basket and lines.is_clean and not needs_customers:
                columns.pop("customer", None)
            defines_baskets = projection.baskets and not options.basket
            if lines.is_clean and not (projection.times or defines_baskets or options.attribute):
                columns.pop("bought_at", None)
        return replace(lines, columns=columns)

    def _open_source(self, projection: Projection, customer: str | None = None) -> Lines:
        """Return the source's lines, as a subquery where they can be read again and otherwise as a copy."""
        db = self._source_db
        source, is_base_table = self._resolve_source()
        omitted = ["label"] * (not projection.labels) + ["value", "weight"] * (not projection.values)
        picks, kinds = self._pick_columns(source, omitted)
        where = Sql("\n) and (\n".join(self._conditions)) if self._conditions else None
        table: Relation = db.render_subquery("datasets/sources:pick_columns", source=source, columns=picks, where=where)
        needs_parsing = any(kinds.get(column) == "text" for column in ("bought_at", *NUMBER_ROLES))
        if (needs_parsing and db is not self.db) or (not is_base_table and (needs_parsing or customer is None)):
            db, table, is_base_table = self.db, self.db.copy_relation(db, table), True
        if needs_parsing:
            table = parse_columns(self.catalog_db, Rows(db, table, self._source_name), self.options)[0].relation
            kinds |= {column: "float" for column in NUMBER_ROLES if column in kinds}
            kinds |= {"bought_at": "time"} if "bought_at" in kinds else {}
        lines = Lines(db, table, kinds)
        if customer is not None and (customer_lines := self._select_customer_lines(lines, customer)):
            return replace(lines, db=self.db, table=self.db.copy_relation(db, customer_lines))
        return lines if is_base_table else replace(lines, db=self.db, table=self.db.copy_relation(db, table))

    def _resolve_source(self) -> tuple[Sql, bool]:
        """Return the source, and whether it is a base table of the catalog database."""
        db, options = self._source_db, self.options
        if not options.table:
            query = re.sub(r";(\s|;|--[^\n']*(\n|$))*\Z", "", options.query or "")
            return Sql(f"(\n{query}\n)"), False
        if isinstance(db, SparkRunner):
            return db.engine.quote_source(options.table), False
        table = get_existing_table(db, options.table)
        return table.sql, not table.is_view

    def _pick_columns(self, source: Sql, omitted: Sequence[str]) -> tuple[list[Pick], dict[str, SourceKind]]:
        """Keep integer and UUID keys in their own types."""
        db = self._source_db
        source_kinds = db.describe_columns(source)
        require_roles(self.options, source_kinds, self._source_name)
        (candidates,) = pick_roles(self.options, [(self._source_name, source_kinds)])
        candidates = [pick for pick in candidates if pick.alias not in omitted]
        type_names = db.fetch_row(
            "datasets/live:get_type_names", source=source, names=[pick.name for pick in candidates]
        )
        picks, kinds = [], dict[str, SourceKind]()
        for pick, type_name in zip(candidates, type_names, strict=True):
            if NESTED_TYPES.fullmatch(type_name):
                raise UsageError(
                    f'column "{pick.name}" has the type {type_name}, and each line needs a single value. '
                    "Unnest it with --query.",
                    location=self._source_name,
                )
            is_uuid = type_name == "uuid" and pick.alias in KEY_ROLES
            # A stream between engines keeps only 64-bit integers exactly as they print.
            is_inexact = type_name in WIDE_INTEGER_TYPES or (pick.kind != "integer" and db is not self.db)
            target_kind = None if is_uuid else pick.to or ("text" if is_inexact else None)
            picks.append(replace(pick, to=target_kind))
            kinds[pick.alias] = "uuid" if is_uuid else target_kind or pick.kind
        return picks, kinds

    def _select_customer_lines(self, lines: Lines, customer: str) -> Sql | None:
        """Return a superset of a customer's lines, unless their history depends on other lines of the source."""
        db, column = lines.db, lines.customer_column
        key, *guests = keys = [self._parse_key(text) for text in (customer, *self.options.guests)]
        is_searchable = lines.columns[column] in ("text", "integer", "uuid") and all(
            each.text.isascii() for each in keys
        )
        if not is_searchable or self.options.ignore_case or self.options.identities is not None:
            return None
        values = {"lines": lines.table, "columns": lines.columns}
        customer_lines = db.render_subquery(
            "datasets/live:select_customer_lines", customer_column=Sql(column), key=key, **values
        )
        inherits = {"basket", "customer"} <= lines.columns.keys() and db.fetch_scalar(
            "datasets/live:has_incomplete_lines", customer_lines=customer_lines, guests=guests, **values
        )
        return None if inherits else customer_lines

    def _parse_key(self, typed_key: str) -> TypedKey:
        text = self.catalog_db.fetch_scalar("datasets/live:canonicalize_key", key=typed_key) or ""
        is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text)
        return TypedKey(text, bool(re.fullmatch(r"-?[0-9]{1,19}", text)), bool(is_uuid))

    def _search_newest(self, until: datetime | None) -> datetime | None:
        """Normalize only the newest lines, and all of them if none of those is a purchase."""
        db = self.db
        if not (self.has_contents and self.projection.times):
            with self._explain_errors():
                lines = self._open_source(Projection(labels=False, values=False))
                values = {"lines": lines.table, "now": get_latest_time(until), "line_count": NEWEST_LINE_COUNT}
                table = db.copy_step(lines.db, "datasets/live:select_newest_lines", **values)
            db.drop_tables(lines.table)
            source = Lines(db, table, lines.columns)
            newest = find_newest(db, NumberedLines(source, self.mapper, self.mapper.map_source(source)).select_lines())
            if newest or table.row_count < NEWEST_LINE_COUNT:
                return newest
        contents = self.contents if self.projection.times else self.read(Projection(labels=False, values=False))
        return find_newest(db, contents.lines, until)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except StatementError as error:
            condition = " with this --where" * bool(self._conditions)
            raise StatementError(f"{self._source_name} cannot be read{condition}: {error}") from None
