"""Plan and execute the statement that chooses offers, one batch of customers at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from rulescore.datasets.histories import Histories
from rulescore.db.runner import IdRange, Relation, Runner, WorkTable
from rulescore.db.tables.scorings import StoredOffer
from rulescore.db.templates import Sql
from rulescore.scoring.offer_filters import LevelLimit
from rulescore.scoring.ranking import Ranking
from rulescore.scoring.repeats import get_repeat_coefficients, score_repeats
from rulescore.scoring.task import ScoringTask
from rulescore.scoring.trie import Trie, build_trie

BATCH_LINES = 400_000
"""Small enough for a batch's hash tables to fit the processor's cache."""
BATCH_MATCHES = 2_000_000
SHORTLIST_MATCHES = 800_000
SHORTLISTED_BATCH_LINES = 1_000_000
BATCH_SET_BYTES = 64 * 2**20
FIRST_PARTITION_SIZE = 2_000
PARTITION_GROWTH = 4
FIRST_MARGIN = 24
MARGIN_GROWTH = 8
MAX_HEAP_SIZE = 100
PROBE_LINES = 4_000
MIN_PARTITION_SHARE = 0.12
"""A partition of the rules is kept if it fills the lists of customers with this share of all lines."""


@dataclass(frozen=True)
class ScoringPlan:
    """The variables of scoring/offers:choose_offers. Its relations are on the engine of `histories`."""

    trie: Trie
    ranking: Ranking
    histories: Histories
    customers: Relation
    is_subset: bool
    """Whether `histories` also has the lines of other customers."""
    top: int | None
    group_limits: Sequence[LevelLimit]
    min_total: float | None
    blocks_owned: bool
    customer_filters: WorkTable | None
    blocked_pairs: bool
    allows_pairs: bool
    repeats: WorkTable | None
    customer_count: int = 0
    uses_heap: bool = field(init=False)
    """Whether a top-N aggregate selects each customer's candidates, instead of a sort."""
    batches: Sequence[IdRange] = field(default=(), repr=False)
    shortlist_batches: Sequence[IdRange] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        fits_heap = self.top is not None and self.top <= MAX_HEAP_SIZE and not self.group_limits
        object.__setattr__(self, "uses_heap", fits_heap and self.histories.db.engine.has_top_n_aggregate)

    def select_offers(self, batch: IdRange | None = None) -> Sql:
        """Return the query for a batch's offers, or for everyone's."""
        return self.histories.db.render_subquery("scoring/offers:choose_offers", plan=self, result_id=0, batch=batch)

    def write_offers(
        self,
        target: Sql | type[StoredOffer],
        result_id: int,
        on_batch: Callable[[Runner, IdRange], object] | None = None,
    ) -> int:
        """Insert everyone's offers into a table, and return how many there are."""
        shortlists = self._build_shortlists() if self.shortlist_batches else None

        def score_batch(worker: Runner, batch: IdRange) -> int:
            if on_batch:
                on_batch(worker, batch)
            return worker.insert_step(
                target,
                "scoring/offers:choose_offers",
                plan=self,
                result_id=result_id,
                batch=batch,
                shortlists=shortlists,
            )

        return self.histories.db.execute_batches("Scoring", self.batches, score_batch)

    def materialize_offers(self, result_id: int = 0) -> WorkTable:
        """Return everyone's offers in a work table with the columns of stored_offers."""
        offers = self.histories.db.materialize_step("scoring/offers:create_offer_table")
        offers.row_count = self.write_offers(offers.name, result_id)
        return offers

    def _build_shortlists(self) -> WorkTable:
        """Sum the pair rules in batches so small that planning the whole statement for each would dominate."""
        db = self.histories.db
        leaf_arrays = db.materialize_step("scoring/trie:collect_pair_leaves", leaves=self.trie.partitions[0].leaves)
        shortlists = db.materialize_step("scoring/offers:create_shortlist_table")

        def sum_batch(worker: Runner, batch: IdRange) -> int:
            return worker.insert_step(
                shortlists.name, "scoring/offers:choose_offers", plan=self, batch=batch, leaf_arrays=leaf_arrays
            )

        db.execute_batches("Summing rules", self.shortlist_batches, sum_batch)
        return shortlists


def build_plan(task: ScoringTask) -> ScoringPlan:
    histories, options, filters = task.histories, task.options, task.customer_filters
    db, top = histories.db, options.offer_count
    db.report_progress("Compiling rules")
    ranking = task.ranking if db.engine.is_distributed else task.ranking.transfer_to(db)
    can_truncate = not (
        ranking.veto_count or ranking.is_tuned or ranking.group_limits or filters.rows or task.filters.has_stock
    )
    is_subset = task.customers is not histories.customers
    customers = task.customers if is_subset else histories.customer_keys
    with ranking.sources.db.engine.force_join_order():
        trie = build_trie(ranking, histories, options, can_truncate and not ranking.has_groups)
        span = db.fetch_row("scoring/offers:measure_customers", customers=customers)
        plan = ScoringPlan(
            trie=trie,
            ranking=ranking,
            histories=histories,
            customers=customers,
            is_subset=is_subset,
            top=top,
            group_limits=ranking.group_limits,
            min_total=options.min_score if ranking.is_summed else None,
            blocks_owned=not task.request.include_owned,
            customer_filters=filters.rows,
            blocked_pairs=filters.blocks_pairs,
            allows_pairs=filters.allows_pairs,
            repeats=_list_repeats(task, ranking, trie) if ranking.has_repeats else None,
            customer_count=span.customer_count,
        )
        lines_per_customer = max(histories.line_count, 1) / max(span.customer_count, 1)
        cuts = []
        is_large = trie.rule_count > 2 * FIRST_PARTITION_SIZE and histories.line_count > 5 * PROBE_LINES
        if top and is_large and not ranking.is_summed and not db.engine.is_distributed:
            middle = (span.first + span.last) // 2
            cuts = _probe_cuts(plan, IdRange(middle, middle + int(PROBE_LINES / lines_per_customer)))
        if top:
            # A partition of the best sellers holds a list, and a margin for those that the customer owns.
            limit = (trie.source_count - trie.rule_count) // 2
            margins = _list_growing_sizes(FIRST_MARGIN + top // 4, MARGIN_GROWTH, limit)
            cuts += [trie.rule_count, *(trie.rule_count + top + margin for margin in margins)]
        plan = replace(plan, trie=trie.partition(cuts))
    if db.engine.is_distributed:
        return plan
    return _split_customers(plan, IdRange(span.first, span.last), lines_per_customer)


def _list_repeats(task: ScoringTask, ranking: Ranking, trie: Trie) -> WorkTable:
    db, dataset = task.histories.db, task.dataset
    coefficients = get_repeat_coefficients(ranking.model)
    assert coefficients
    repeats = score_repeats(
        db,
        coefficients,
        lines=db.render_subquery(
            "scoring/offers:select_repeat_lines", purchases=task.histories.purchases, item_map=trie.item_map
        ),
        items=db.render_subquery("scoring/offers:select_repeat_items", indexed_items=trie.indexed_items),
        as_of=dataset.newest,
    )
    return db.materialize_step(
        "scoring/offers:list_repeat_candidates",
        "customer_id",
        repeats=repeats,
        indexed_items=trie.indexed_items,
        sources=db.transfer_table(ranking.sources),
        ranking=ranking,
        group_limits=ranking.group_limits,
        as_of=dataset.newest,
        owned_since=dataset.resolve_time(task.options.owned_within, "--owned-within"),
    )


def _probe_cuts(plan: ScoringPlan, batch: IdRange) -> list[int]:
    """Score a few customers, and cut the precedences wherever enough of them have a full list."""
    cuts = _list_growing_sizes(FIRST_PARTITION_SIZE, PARTITION_GROWTH, plan.trie.rule_count // 2)
    offers = replace(plan, trie=plan.trie.partition([plan.trie.rule_count])).select_offers(batch)
    shares = plan.histories.db.fetch_row(
        "scoring/offers:probe_partitions",
        offers=offers,
        lines=plan.histories.lines,
        batch=batch,
        top=plan.top,
        cuts=cuts,
    )
    chosen, finished_share = [], 0.0
    for cut, share in zip(cuts, shares, strict=True):
        if (share or 0) - finished_share >= MIN_PARTITION_SHARE:
            chosen.append(cut)
            finished_share = share or 0
    return chosen


def _split_customers(plan: ScoringPlan, span: IdRange, lines_per_customer: float) -> ScoringPlan:
    """Return the plan with its batches."""
    db, trie, line_count = plan.histories.db, plan.trie, plan.histories.line_count
    lines_per_worker = max(PROBE_LINES, line_count // db.engine.worker_count + 1)

    def split_by_cost(step: str, budget: int, block_size: int, **values: object) -> list[IdRange]:
        costs = db.render_subquery(step, lines=plan.histories.lines, block_size=block_size, **values)
        starts = [block.first * block_size for block in db.split_into_ranges(costs, budget)]
        starts = [start for start in starts[1:] if span.first < start <= span.last]
        return [IdRange(start, following - 1) for start, following in pairwise([span.first, *starts, span.last + 1])]

    def split_by_lines(budget: int, set_bytes: float = 0) -> list[IdRange]:
        block_size = max(1, int(min(budget / lines_per_customer, BATCH_SET_BYTES / (set_bytes + 1))) // 32)
        minimum = int(block_size * set_bytes / BATCH_SET_BYTES * budget)
        return split_by_cost("scoring/offers:weigh_customers", budget, block_size, minimum=minimum)

    def split_by_matches(budget: int) -> list[IdRange]:
        block_size = max(1, int(PROBE_LINES / lines_per_customer) // 8)
        values = {"item_map": trie.item_map, "leaves": trie.partitions[0].leaves}
        return split_by_cost("scoring/offers:weigh_matches", budget, block_size, **values)

    if not trie.is_pairwise:
        # Every batch builds the trie's hash tables again, so a large or partitioned trie needs large batches.
        min_budget = min(BATCH_LINES * min(len(trie.partitions), 2), max(BATCH_LINES, lines_per_worker))
        budget, set_bytes = max(min_budget, min(trie.leaves.row_count, lines_per_worker)), trie.bit_count / 8
        if line_count <= budget and (span.last - span.first) * set_bytes <= BATCH_SET_BYTES:
            budget = lines_per_worker
        return replace(plan, batches=split_by_lines(budget, set_bytes))
    if db.engine.is_vectorized and plan.top and trie.rule_count:
        shortlist_batches = split_by_matches(SHORTLIST_MATCHES)
        if len(shortlist_batches) > 1:
            batches = split_by_lines(min(SHORTLISTED_BATCH_LINES, lines_per_worker))
            return replace(plan, batches=batches, shortlist_batches=shortlist_batches)
    batches = max(split_by_matches(BATCH_MATCHES), split_by_lines(min(BATCH_LINES, lines_per_worker)), key=len)
    return replace(plan, batches=batches)


def _list_growing_sizes(size: int, growth: int, limit: int) -> list[int]:
    return [size * growth**power for power in range(10) if size * growth**power <= limit]
