"""Resolve a scoring's lists and limits against a model, and apply them to its items."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from rulescore.datasets.key_matching import match_keys, select_typed_keys, suggest_item
from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.db.tables.datasets import DatasetGroup
from rulescore.db.tables.models import StoredItem
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, suggest_name
from rulescore.mining.models import Model
from rulescore.options.scoring import ScoringOptions
from rulescore.scoring.lists import KeyList, check_other_columns, read_list


@dataclass(frozen=True)
class LevelLimit:
    """--max-per-group for one level. `column` holds an item's group at that level."""

    level: int
    count: int
    column: Sql
    option: str


@dataclass(frozen=True)
class OfferFilters:
    """What lists and --never-because come to, on the catalog database."""

    rows: Relation | None = None
    """The columns of scoring_filters."""
    has_allowlist: bool = False
    ignores_case: bool = False
    denies_customers: bool = False
    allows_pairs: bool = False
    has_stock: bool = False
    has_values: bool = False
    digest: int = 0
    """A hash of the rows that concern every customer."""
    lists: Sequence[tuple[KeyList, WorkTable]] = field(default=(), repr=False)
    """Each list that was read, with its resolved rows."""


class ItemNames:
    """The names under which options and lists can address a model's items: keys, groups, attributes and aliases."""

    def __init__(self, db: CatalogRunner, model: Model, dataset: Dataset | None) -> None:
        self.db, self.model, self.dataset = db, model, dataset
        self.groups = db.select_stored_rows(DatasetGroup, dataset_id=dataset.dataset_id if dataset else 0)
        self.leaves = db.render_subquery("scoring/offer_filters:list_item_leaves", model=model)

    @cached_property
    def names(self) -> WorkTable:
        return self.db.materialize_step(
            "scoring/offer_filters:list_item_names",
            model=self.model,
            groups=self.groups,
            leaves=self.leaves,
            aliases=self.dataset and self.dataset.aliases,
        )

    def list_attribute_names(self) -> Sequence[str]:
        """Return the dataset's attributes if the model cannot know them, because another tool mined it."""
        reader = self.dataset.reader if self.dataset else None
        return reader.list_attribute_names() if reader and self.model.metadata.command == "import" else ()

    def build_unknown_error(self, option: str, typed: str) -> RulescoreError:
        hint = suggest_item(self.db, self.model.items, typed)
        return RulescoreError(f'{option}: there is no item "{typed}" in the model.{hint}', option=option, value=typed)


def read_filters(db: CatalogRunner, item_names: ItemNames, dataset: Dataset, options: ScoringOptions) -> OfferFilters:
    """Read the lists, and resolve them and --never-because."""
    load_options = dataset.record.load_options
    sources = [("--offerable", options.offerable)] if options.offerable is not None else []
    sources += [("--suppress", source) for source in options.suppress]
    lists = []
    for option, source in sources:
        key_list = read_list(db, source, option, load_options)
        if "item" not in key_list.roles:
            check_other_columns(db, key_list, item_names.names, "name")
        rows = db.materialize_step(
            "scoring/offer_filters:resolve_allowlist"
            if option == "--offerable"
            else "scoring/offer_filters:resolve_denylist",
            rows=key_list.rows,
            names=item_names.names,
            leaves=item_names.leaves,
            kind="suppress",
            identities=dataset.identities,
            has_customers="customer" in key_list.roles,
            ignores_case=load_options.ignore_case,
        )
        lists.append((key_list, rows))
    resolved = [rows for _, rows in lists] + _resolve_never_because(db, item_names, options.never_because)
    if not resolved:
        return OfferFilters(ignores_case=load_options.ignore_case)
    union = db.render_subquery("catalog:union_all", relations=resolved)
    rows = db.materialize_step("scoring/offer_filters:select_filters", resolved=union)
    return replace(describe_filters(db, rows, options.offerable is not None, load_options.ignore_case), lists=lists)


def describe_filters(db: CatalogRunner, rows: Relation, has_allowlist: bool, ignores_case: bool) -> OfferFilters:
    found = db.fetch_row("scoring/offer_filters:describe_filters", filters=rows)
    return OfferFilters(rows, has_allowlist, ignores_case, *found)


def apply_listed_values(db: CatalogRunner, model: Model, filters: OfferFilters) -> Model:
    """Return the model with the values of --offerable in place of the historical ones."""
    if not filters.has_values:
        return model
    columns = [Sql(column.name) for column in StoredItem.table.columns]
    items = db.materialize_step(
        "scoring/offer_filters:override_values", items=model.items, filters=filters.rows, columns=columns
    )
    return replace(model, items=items)


def resolve_group_limits(db: CatalogRunner, item_names: ItemNames, options: ScoringOptions) -> list[LevelLimit]:
    """Return the limits from the finest level up."""
    if not options.max_per_group:
        return []
    rows = db.fetch_rows("mining/hierarchy:list_levels", groups=item_names.groups)
    if not rows:
        raise RulescoreError("--max-per-group needs a hierarchy. Load the dataset with --hierarchy.")
    levels = {name.casefold(): row.level for row in rows for name in (str(row.level), row.level_name)}
    limits = {}
    for limit in sorted(options.max_per_group, key=lambda limit: -limit.max_count):
        if (level := levels.get(limit.level.casefold())) is None:
            names = [row.level_name for row in rows]
            raise RulescoreError(
                f'--max-per-group: the hierarchy has no level "{limit.level}".{suggest_name(limit.level, names)}\n'
                f"Its levels are: {', '.join(names)}"
            )
        limits[level] = LevelLimit(level, limit.max_count, Sql(f"group_{level}"), limit)
    return [limits[level] for level in sorted(limits)]


def filter_items(
    db: CatalogRunner,
    item_names: ItemNames,
    items: Relation,
    options: ScoringOptions,
    filters: OfferFilters,
    group_limits: Sequence[LevelLimit],
) -> WorkTable:
    """Return `items` with cause, is_private, max_offers and a column per group limit."""
    return db.materialize_step(
        "scoring/offer_filters:explain_item_filters",
        items=items,
        leaves=item_names.leaves,
        groups=item_names.groups,
        filters=filters.rows,
        has_allowlist=filters.has_allowlist,
        attribute_names=item_names.list_attribute_names(),
        rhs_ids=_find_rhs_ids(db, item_names, options.rhs) if options.rhs else None,
        ranks_by_value=options.ranks_by_value,
        group_limits=group_limits,
    )


def list_offerable_items(db: CatalogRunner, model: Model, dataset: Dataset, options: ScoringOptions) -> WorkTable:
    """Return the model's items that the lists and --rhs allow for some customer."""
    item_names = ItemNames(db, model, dataset)
    items = filter_items(db, item_names, model.items, options, read_filters(db, item_names, dataset, options), ())
    return db.materialize_step("scoring/offer_filters:select_offerable_items", items=items)


def _resolve_never_because(db: CatalogRunner, item_names: ItemNames, typed: Sequence[str]) -> list[WorkTable]:
    """A misspelt name is an error, since it would show a reason that was meant to stay private."""
    if not typed:
        return []
    rows = db.render_subquery("scoring/offer_filters:select_typed_items", keys=select_typed_keys(db, typed))
    resolved = db.materialize_step(
        "scoring/offer_filters:resolve_denylist",
        rows=rows,
        names=item_names.names,
        leaves=item_names.leaves,
        kind="never_because",
        identities=None,
    )
    matches = db.render_subquery("scoring/lists:match_list_rows", resolved=resolved, digests=None)
    for row in db.fetch_rows("scoring/lists:sample_unmatched_rows", matches=matches):
        raise item_names.build_unknown_error("--never-because", row.key)
    return [resolved]


def _find_rhs_ids(db: CatalogRunner, item_names: ItemNames, typed: Sequence[str]) -> list[int]:
    model = item_names.model
    matches = match_keys(db, select_typed_keys(db, typed), model.items, "item")
    rows = db.fetch_rows("scoring/offer_filters:find_rhs_items", matches=matches, model=model, names=item_names.names)
    found = {row.typed for row in rows if row.item_id is not None}
    for name in typed:
        if name not in found:
            raise item_names.build_unknown_error("--rhs", name)
    return [row.item_id for row in rows if row.item_id is not None]
