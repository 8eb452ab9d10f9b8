"""Split purchases into what a model may know and what it is tested on, and draw the test customers."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rulescore.datasets.key_matching import match_items
from rulescore.datasets.relations import Dataset, open_dataset
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.errors import RulescoreError
from rulescore.evaluation.popularity import ItemLevel
from rulescore.options.evaluation import Backtesting
from rulescore.options.scoring import ScoringOptions
from rulescore.options.types import TimeBound

FOLD_COUNT = 4
"""Without times, the customers are divided into this many folds, and each split tests one."""
MAX_HORIZON = timedelta(weeks=8)
MICROSECOND = timedelta(microseconds=1)
UNLIMITED = 2**62


@dataclass(frozen=True)
class Split:
    train: Dataset
    """All that may be counted."""
    candidate_lines: Relation
    """Lines that name the customers who can be tested."""
    known_lines: Relation
    """The histories from which they are scored."""
    test_lines: Relation
    cutoff: datetime | None = None
    """None if the dataset has no times."""


@dataclass(frozen=True)
class SampleLimits:
    buyers: int = UNLIMITED
    """Customers with a relevant item."""
    customers: int = UNLIMITED
    cost: int = UNLIMITED
    """Of scoring the customers, as evaluation/splits:draw_test_customers estimates it."""


@dataclass(frozen=True)
class TestSet:
    """A sample of a split's customers. The relations are on the dataset's engine."""

    train: Dataset = field(repr=False)
    dataset: Dataset = field(repr=False)
    """The test customers, with their known lines."""
    outcomes: WorkTable
    """The columns of evaluation/splits:find_outcomes."""

    def select_relevant(self, options: ScoringOptions) -> Relation:
        """Return customer_id, item and bought_at of the purchases that `options` allow as offers."""
        return self.train.db.render_subquery(
            "evaluation/splits:select_relevant",
            outcomes=self.outcomes,
            include_owned=options.include_owned,
            owned_since=self.train.resolve_time(options.owned_within, "--owned-within"),
        )

    def resolve_spans(self, options: ScoringOptions) -> ScoringOptions:
        """Count spans back from the newest training purchase, whether or not its buyer is a test customer."""
        since = self.train.resolve_time(options.since, "--history")
        owned_since = self.train.resolve_time(options.owned_within, "--owned-within")
        owned_within = TimeBound(str(owned_since)) if owned_since else None
        return replace(options, since=TimeBound(str(since or "ever")), owned_within=owned_within)


def allows_repeats(options: ScoringOptions) -> bool:
    """Whether an item that the customer owns can be offered, which --owned-within ever rules out."""
    return options.include_owned or bool(options.owned_within and options.owned_within.value is not None)


def open_population(db: CatalogRunner, name: str, where: str | None = None) -> Dataset:
    dataset = open_dataset(db, name, where=where)
    if dataset.sample:
        raise RulescoreError(
            f'"{name}" is an oversample, so its purchase rates are not those of any store. '
            f'Use "{dataset.sample.population}".'
        )
    return dataset


def cut_dataset(dataset: Dataset, until: TimeBound | None) -> Dataset:
    end = dataset.resolve_time(until, "--until")
    return dataset.cut_before(end) if end else dataset


def find_period(dataset: Dataset) -> tuple[datetime, datetime]:
    """Return the time of the oldest purchase, and the time just after the newest."""
    if not dataset.newest:
        raise RulescoreError(f'Dataset "{dataset.name}" has no purchases by then. Check --until and its times.')
    return dataset.db.fetch_scalar("evaluation/splits:find_oldest", lines=dataset.lines), dataset.newest + MICROSECOND


def choose_horizon(span: timedelta) -> timedelta:
    """Return an eighth of `span`, in whole weeks if possible, so that each weekday counts alike."""
    eighth = max(min(span / 8, MAX_HORIZON), MICROSECOND)
    return next((eighth // unit * unit for unit in (timedelta(weeks=1), timedelta(days=1)) if eighth >= unit), eighth)


def split_by_time(dataset: Dataset, level: ItemLevel, cutoff: datetime, end: datetime, options: Backtesting) -> Split:
    """Train on the purchases before `cutoff`, and test on those from then until `end`."""
    train = dataset.cut_before(cutoff)
    later = dataset.db.render_subquery("evaluation/splits:select_period", lines=dataset.lines, start=cutoff, end=end)
    if dataset.statistics.has_customers:
        return Split(train, train.lines, train.lines, later, cutoff)
    # No basket has both a past and a future, so each later basket is tested on an item that is held out from it.
    return replace(split_by_items(replace(dataset, lines=later), level, None, options), train=train, cutoff=cutoff)


def split_by_items(dataset: Dataset, level: ItemLevel, fold: int | None, options: Backtesting) -> Split:
    """Hold out the items of --rhs, or else a random one, from the customers of `fold`."""
    db, lines = dataset.db, dataset.lines
    customers = db.materialize_step(
        "evaluation/splits:draw_fold",
        customers=dataset.customers,
        lines=lines,
        needs_two_items=not options.rhs,
        fold=fold,
        fold_count=FOLD_COUNT,
        sample=options.sample,
        seed=options.seed,
    )
    drawn = db.materialize_step("evaluation/splits:filter_customers", lines=lines, customers=customers, keep=True)
    held_out = db.materialize_step(
        "evaluation/splits:hold_out_items",
        lines=drawn,
        customers=dataset.customers,
        items=dataset.items,
        rhs_ids=match_items(db, level.items, options.rhs),
        members=level.members,
        seed=options.seed,
    )
    known_lines, test_lines = (
        db.render_subquery("evaluation/splits:filter_pairs", lines=drawn, pairs=held_out, keep=keep)
        for keep in (False, True)
    )
    if options.rhs:  # With the same item held out from all of them, these customers would weaken every rule for it.
        train_lines = db.render_subquery(
            "evaluation/splits:filter_customers", lines=lines, customers=customers, keep=False
        )
    else:
        train_lines = db.render_subquery("evaluation/splits:filter_pairs", lines=lines, pairs=held_out, keep=False)
    return Split(replace(dataset, lines=train_lines), drawn, known_lines, test_lines)


def draw_test_set(
    split: Split,
    level: ItemLevel,
    offerable: Relation | None,
    options: ScoringOptions,
    limits: SampleLimits,
    seed: int,
    include_non_buyers: bool,
) -> TestSet:
    """A purchase rate needs `include_non_buyers`; the ranking metrics need only customers with a relevant item."""
    train, db = split.train, split.train.db
    outcomes = db.materialize_step(
        "evaluation/splits:find_outcomes",
        test_lines=level.roll_up_lines(split.test_lines),
        known_lines=level.roll_up_lines(split.known_lines),
        items=level.items,
        offerable=offerable,
    )
    customers = db.materialize_step(
        "evaluation/splits:draw_test_customers",
        customers=train.customers,
        lines=split.candidate_lines,
        relevant=TestSet(train, train, outcomes).select_relevant(options),
        include_non_buyers=include_non_buyers,
        limits=limits,
        seed=seed,
    )
    lines = db.materialize_step(
        "evaluation/splits:select_test_lines", "customer_id", lines=split.known_lines, customers=customers
    )
    statistics = replace(train.statistics, n_lines=lines.row_count, n_customers=customers.row_count)
    return TestSet(
        train,
        replace(train, lines=lines, customers=customers, statistics=statistics, is_sorted_by_customer=True),
        db.materialize_step("evaluation/splits:filter_customers", lines=outcomes, customers=customers, keep=True),
    )
