"""Decide on which side of a rule each item may be, and restrict the search accordingly."""

from dataclasses import dataclass, replace

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.db.templates import Sql
from rulescore.mining.baskets import Baskets, recount_items
from rulescore.mining.hierarchy import build_item_mapping, expand_items
from rulescore.options.mining import Mining

CONSTRAINT_OPTIONS = ("rhs", "lhs_only", "lhs_contains")


@dataclass(frozen=True)
class ItemConstraints:
    baskets: Baskets
    roles: WorkTable
    """The rows of mining/constraints:assign_roles."""
    searched_baskets: Baskets
    """The baskets that can contain a requested rule. Its `items` have a tier."""
    is_constrained: bool
    """Whether one of CONSTRAINT_OPTIONS is given. The search then finds only some of the frequent itemsets."""
    has_lhs_only_items: bool


def build_constraints(db: CatalogRunner, dataset: Dataset, baskets: Baskets, options: Mining) -> ItemConstraints:
    model_db, is_sequential = baskets.items.db, bool(options.sequence_window)
    keys: dict[str, list[str]] = {name: [] for name in CONSTRAINT_OPTIONS}
    if is_constrained := any(getattr(options, name) for name in CONSTRAINT_OPTIONS):
        mapping = baskets.mapping or build_item_mapping(db, model_db, dataset, options)
        scope = f'dataset "{dataset.name}"' + (" after --level and --exclude" if baskets.mapping else "")
        for name in keys:
            keys[name] = expand_items(model_db, mapping.items, mapping.memberships, getattr(options, name), name, scope)
    roles = model_db.materialize_step(
        "mining/constraints:assign_roles", items=baskets.items, is_sequential=is_sequential, **keys
    )
    searched_baskets = (
        _select_matching_baskets(baskets, roles, options) if is_constrained else replace(baskets, items=roles)
    )
    return ItemConstraints(baskets, roles, searched_baskets, is_constrained, is_sequential or bool(dataset.attributes))


def _select_matching_baskets(baskets: Baskets, roles: WorkTable, options: Mining) -> Baskets:
    db = baskets.db
    is_needed = {"allows_rhs": options.rhs, "is_required": options.lhs_contains or options.lhs_only}
    lines = db.materialize_step(
        "mining/constraints:select_matching_lines",
        lines=baskets.lines,
        roles=db.transfer_table(roles),
        required_roles=[Sql(role) for role in is_needed if is_needed[role]],
    )
    items = roles.db.materialize_step(
        "mining/constraints:select_searched_items", roles=roles, counts=recount_items(baskets, lines)
    )
    basket_count = db.fetch_scalar("mining/constraints:count_matching_baskets", lines=lines)
    return replace(baskets, lines=lines, items=items, totals=replace(baskets.totals, basket_count=basket_count))
