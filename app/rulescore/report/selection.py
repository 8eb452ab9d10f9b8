"""Select the rules that the page embeds. Its size is bounded by the limits below, whatever the model's size."""

from dataclasses import dataclass

lazy import pyarrow

from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.measures import get_measure
from rulescore.mining.models import Model

MAX_POSITIVE_RULES = 30_000
MAX_NEGATIVE_RULES = 1_000
OVERALL_RULES_PER_DEPTH = 100
"""How many of the overall best rules by each measure are added with each further rule per item."""
MAX_HIGHLIGHTS = frozendict(together=6, seldom=3)
MAX_GRAPH_NODES = 36
MAX_NEIGHBOR_RANK = 3
HISTOGRAM_GRID = frozendict(cells_per_decade=30, cells_per_unit=40)
"""The resolution of the omitted rules' histogram: cells per factor 10 of support, and per 1 of confidence."""


@dataclass(frozen=True)
class RuleSelection:
    """Each table has the columns of its step in sql/report.sql."""

    rules: pyarrow.Table
    items: pyarrow.Table
    edges: pyarrow.Table
    omitted_cells: pyarrow.Table
    highlights: dict[str, list[int]]
    """The ids of the highlighted rules, by kind."""
    kind_counts: dict[str, int]
    """The number of rules in the model, by kind."""
    complete_depth: int | None
    """Every item's best `complete_depth` positive rules on each side are selected. None if all positive rules are."""


def select_rules(db: CatalogRunner, model: Model) -> RuleSelection:
    limits = {"max_positive_rules": MAX_POSITIVE_RULES, "max_negative_rules": MAX_NEGATIVE_RULES}
    rules = db.materialize_step(
        "report:classify_rules", rules=model.select_measured_rules(db), tie_breaker=get_measure("confidence")
    )
    rule_items = db.materialize_step("report:list_rule_items", rules=rules, model=model)
    depths = db.materialize_step(
        "report:compute_depths", rules=rules, rule_items=rule_items, rules_per_depth=OVERALL_RULES_PER_DEPTH, **limits
    )
    selected = db.materialize_step("report:select_rules", rules=rules, depths=depths, **limits)
    selected_items = db.materialize_step("report:list_rule_items", rules=selected, model=model)

    def fetch_table(step: str, /, **values: object) -> pyarrow.Table:
        with db.stream(step, selected=selected, selected_items=selected_items, **values) as reader:
            return reader.read_all()

    return RuleSelection(
        complete_depth=db.fetch_scalar("report:get_complete_depth", rules=rules, depths=depths, selected=selected),
        kind_counts={row.kind: row.rule_count for row in db.fetch_rows("report:count_kinds", rules=rules)},
        rules=fetch_table("report:list_rules"),
        items=fetch_table("report:list_items", rule_items=rule_items, model=model),
        highlights={kind: _find_highlights(db, selected, selected_items, kind) for kind in MAX_HIGHLIGHTS},
        edges=fetch_table("report:list_graph_edges", max_nodes=MAX_GRAPH_NODES, max_neighbor_rank=MAX_NEIGHBOR_RANK),
        omitted_cells=fetch_table("report:count_omitted_rules", rules=rules, grid=HISTOGRAM_GRID),
    )


def _find_highlights(db: CatalogRunner, selected: WorkTable, selected_items: WorkTable, kind: str) -> list[int]:
    """Greedily choose strong rules of `kind` that are about different items, and return their ids."""
    rule_ids: list[int] = []
    for _ in range(MAX_HIGHLIGHTS[kind]):
        rows = db.fetch_rows(
            "report:find_highlight", selected=selected, selected_items=selected_items, kind=kind, rule_ids=rule_ids
        )
        if not rows:
            break
        rule_ids.append(rows[0].rule_id)
    return rule_ids
