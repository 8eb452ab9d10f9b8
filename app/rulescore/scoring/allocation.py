"""Apply the limits across customers: the stock of --offerable, and --audience."""

from dataclasses import replace

from rulescore.db.runner import Relation, WorkTable
from rulescore.scoring.offers import ScoringPlan
from rulescore.scoring.task import ScoringTask

FIRST_DEPTH_FACTOR = 3
DEPTH_GROWTH = 9
"""Candidates are first computed to a multiple of the list's length, and then deeper for the lists that stay short."""


def allocate_offers(task: ScoringTask, plan: ScoringPlan, result_id: int, audience: int | None = None) -> WorkTable:
    """Return everyone's offers in a work table with the columns of stored_offers."""
    has_stock = task.filters.has_stock
    if not (has_stock or audience):
        return plan.materialize_offers(result_id)
    db, allocator = plan.histories.db, Allocator(task, plan, result_id)
    offers = allocator.allocate_stock(plan) if has_stock else plan.materialize_offers(result_id)
    if not audience:
        return offers
    customers = db.materialize_step(
        "scoring/allocation:choose_audience", candidates=allocator.describe_candidates(offers), audience=audience
    )
    if has_stock:  # The stock that went to other customers is free again.
        return allocator.allocate_stock(replace(plan, customers=customers, is_subset=True))
    return db.materialize_step("scoring/allocation:select_offers", offers=offers, customers=customers)


class Allocator:
    def __init__(self, task: ScoringTask, plan: ScoringPlan, result_id: int) -> None:
        self.db, self._result_id = plan.histories.db, result_id
        self._values = {
            "top": plan.top,
            "group_limits": plan.group_limits,
            "items": plan.ranking.items,
            "sources": plan.ranking.sources,
            "measure": plan.ranking.measure,
            "customer_order": self.db.materialize_step(
                "scoring/allocation:order_customers",
                customers=plan.customers,
                seed=task.seed,
                control_threshold=task.control_threshold,
            ),
        }

    def describe_candidates(self, offers: Relation, depth: int | None = None) -> Relation:
        return self.db.render_subquery(
            "scoring/allocation:describe_candidates", offers=offers, depth=depth, **self._values
        )

    def allocate_stock(self, plan: ScoringPlan) -> WorkTable:
        """Run deferred acceptance. Each round reads `top` more ranks, which keeps the rows that it sorts few."""
        db, top = self.db, plan.top or 0
        depth, max_rank = top * FIRST_DEPTH_FACTOR, top
        candidates = db.copy_relation(db, self._compute_candidates(plan, depth))
        taken: WorkTable | None = None
        cutoffs = settled = None
        while True:
            previous = taken
            values = {"candidates": candidates, "previous": previous, "settled": settled, "max_rank": max_rank}
            taken = self._materialize_step("scoring/allocation:select_taken", cutoffs=cutoffs, **values)
            db.drop_tables(*filter(None, [previous]))
            cutoffs = self._materialize_step("scoring/allocation:find_cutoffs", taken=taken, cutoffs=cutoffs)
            lists = self._materialize_step("scoring/allocation:check_lists", taken=taken, cutoffs=cutoffs)
            settled = db.render_subquery("scoring/allocation:select_settled_customers", lists=lists, top=top)
            if db.fetch_scalar("scoring/allocation:count_rejections", lists=lists):
                max_rank += top
            elif max_rank < depth:
                max_rank = depth
            else:
                short = db.materialize_step(
                    "scoring/allocation:find_short_lists", candidates=candidates, settled=settled
                )
                if not short.row_count:
                    return db.materialize_step("scoring/allocation:select_offers", offers=taken, customers=None)
                depth, max_rank, shallow = depth * DEPTH_GROWTH, depth + top, candidates
                deeper = self._compute_candidates(replace(plan, customers=short, is_subset=True), depth)
                candidates = db.materialize_step(
                    "scoring/allocation:replace_candidates", candidates=shallow, customers=short, deeper=deeper
                )
                db.drop_tables(shallow)

    def _compute_candidates(self, plan: ScoringPlan, depth: int) -> Relation:
        """A `depth` of 0 is unlimited."""
        offers = replace(plan, top=depth or None, group_limits=()).materialize_offers(self._result_id)
        return self.describe_candidates(offers, depth)

    def _materialize_step(self, step: str, **values: object) -> WorkTable:
        return self.db.materialize_step(step, **self._values, **values)
