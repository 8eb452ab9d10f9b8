"""Score customers, and publish the result atomically."""

import hashlib
import json
import re
from datetime import datetime

from rulescore.datasets.relations import Dataset, open_dataset
from rulescore.db.runner import CatalogRunner, IdRange, Relation, Runner
from rulescore.db.tables.datasets import StoredDataset
from rulescore.db.tables.scorings import ScoredCustomer, StoredOffer, StoredScoring
from rulescore.errors import UsageError
from rulescore.mining.models import Model, open_model
from rulescore.options.base import format_flag
from rulescore.options.scoring import KEPT_FILTERS, Score, ScoringOptions
from rulescore.results import Result
from rulescore.scoring.allocation import allocate_offers
from rulescore.scoring.customer_filters import resolve_contact_policy
from rulescore.scoring.incremental import score_changes
from rulescore.scoring.kept_filters import inherit_filters
from rulescore.scoring.offer_log import choose_batch_id
from rulescore.scoring.offers import build_plan
from rulescore.scoring.publishing import RESULT_TABLES, Publication, get_customer_values
from rulescore.scoring.ranking import apply_model_defaults
from rulescore.scoring.scorings import delete_result
from rulescore.scoring.task import ScoringInputs, ScoringTask, gather_inputs, read_customers
lazy from rulescore.files.writers import check_format

OPTIONS_OUTSIDE_SIGNATURE = frozenset(
    {
        "name",
        "customers",
        "version",
        "incremental",
        "keep",
        "batch_id",
        "guard",
        "max_age",
        "min_match",
        "until",
        "output",
        "into",
    }
) | (set(KEPT_FILTERS) - {"max_per_group"})
"""Options that do not decide offers, or whose effect shows in a digest or a fingerprint."""
UNSUPPORTED_ON_SPARK = ("audience", "control", "keep", "cooldown", "max_contacts", "incremental")


def score(db: CatalogRunner, options: Score) -> Result:
    name = options.scoring_name
    db.lock("scoring", name)
    model = open_model(db, options.model, options.version)
    db.lock("model version", str(model.metadata.version_id), shared=True)
    model = open_model(db, options.model, model.metadata.version)  # It may have been dropped before the lock.
    old = db.catalog.find_one(StoredScoring, name=name)
    options, inherited = inherit_filters(apply_model_defaults(options, model), old)
    dataset, as_of = _open_customers(db, model, options)
    batch_id = choose_batch_id(db, options)
    inputs = gather_inputs(db, model, dataset, options, resolve_contact_policy(options, batch_id, as_of))
    publication = Publication(db, options, old, _compute_signature(db, inputs), batch_id, as_of)
    if inherited:
        kept = ", ".join(map(format_flag, inherited))
        publication.notes.append(f"Kept from the last run: {kept}. To remove a filter, give it as none.")
    if dataset.db.engine.is_distributed:
        return _score_on_spark(db, read_customers(inputs), publication)
    # Under an audience or stock, one customer's offers depend on everyone else's.
    is_independent = not (options.audience or inputs.filters.has_stock)
    if options.incremental and is_independent and old and old.signature == publication.signature:
        result = score_changes(db, inputs, publication, old)
    else:
        result = _score_everyone(db, read_customers(inputs), publication)
    db.engine.vacuum_tables([record_type.table.name for record_type in RESULT_TABLES])
    return result


def compute_offers(db: CatalogRunner, model: Model, dataset: Dataset, options: ScoringOptions) -> Relation:
    """Score without storing. Return customer_id, rank, item, score, rule_id, source and probability on dataset.db."""
    task = read_customers(gather_inputs(db, model, dataset, apply_model_defaults(options, model)))
    plan = build_plan(task)
    offers = allocate_offers(task, plan, result_id=0)
    return offers.db.render_subquery(
        "scoring/offers:name_offers", offers=offers, sources=plan.ranking.sources, items=plan.ranking.items
    )


def _open_customers(db: CatalogRunner, model: Model, options: Score) -> tuple[Dataset, datetime | None]:
    """Return the dataset to score, and the time that --until cuts it at."""
    name = options.customers or model.metadata.dataset
    if not name:
        raise UsageError(f'Model "{options.model}" has no dataset of its own. Name one with --customers.')
    if db.catalog.get_by_name(StoredDataset, name).storage_type == "spark":
        if refused := [format_flag(option) for option in UNSUPPORTED_ON_SPARK if option in options.get_given_values()]:
            raise UsageError(f"{' and '.join(refused)} cannot run on Spark. Score a dataset in the database instead.")
    elif options.into:
        raise UsageError("--into names a table on Spark. Here the offers are in the view scores; see also append.")
    elif options.output:
        check_format(options.output)
    dataset = open_dataset(db, name)
    as_of = dataset.resolve_time(options.until, "--until")
    return dataset.cut_before(as_of) if as_of else dataset, as_of


def _compute_signature(db: CatalogRunner, inputs: ScoringInputs) -> str:
    """Hash everything that decides the offers and is the same for all customers."""
    ranking, filters = inputs.ranking, inputs.filters
    components = [
        ranking.model.metadata.version_id,
        {name: value for name, value in inputs.options.resolve().items() if name not in OPTIONS_OUTSIDE_SIGNATURE},
        db.fetch_scalar("scoring/ranking:digest_items", items=ranking.items, group_limits=ranking.group_limits),
        [filters.digest, filters.denies_customers or filters.allows_pairs or bool(inputs.contacts)],
        # A repeat purchase's probability changes with the time since the last one.
        str(inputs.dataset.newest) if ranking.has_repeats else None,
        inputs.dataset.db.engine.is_distributed,
    ]
    return hashlib.sha256(json.dumps(components).encode()).hexdigest()


def _score_everyone(db: CatalogRunner, task: ScoringTask, publication: Publication) -> Result:
    """Write the offers beside the old ones, where no view shows them until they are published."""
    result_id, audience = db.context.run_id, publication.options.audience
    publication.check_inputs(task, task.histories.customer_keys)
    plan = build_plan(task)
    values = get_customer_values(task, result_id)

    def insert_customers(worker: Runner, batch: IdRange) -> int:
        return worker.insert_step(ScoredCustomer, "scoring/publishing:describe_customers", batch=batch, **values)

    if task.histories.db is db and not (audience or task.filters.has_stock):
        plan.write_offers(StoredOffer, result_id, insert_customers)
        offers: Relation = db.select_stored_rows(StoredOffer, result_id=result_id)
    else:
        offers = allocate_offers(task, plan, result_id, audience)
        customers = offers.db.materialize_step("scoring/publishing:describe_customers", batch=None, **values)
        db.insert_table(StoredOffer, offers)
        db.insert_table(ScoredCustomer, customers)
    counts = task.histories.db.materialize_step("scoring/publishing:count_offers", offers=offers)
    sources = publication.describe_sources(task, result_id, db.transfer_table(counts))
    totals = publication.check_outputs(db, task, sources, plan.customer_count, plan.customer_count)
    with db.transaction():
        if publication.old:
            delete_result(db, publication.old.result_id)
        return publication.publish(task, result_id, sources, totals)


def _score_on_spark(db: CatalogRunner, task: ScoringTask, publication: Publication) -> Result:
    """Run the same plan as one statement. The offers stay on the cluster, and the database records where."""
    if task.filters.has_stock:
        raise UsageError("max_offers in --offerable cannot run on Spark. Score a dataset in the database instead.")
    options, spark, name = publication.options, db.spark, publication.options.scoring_name
    publication.check_inputs(task, task.histories.customer_keys)
    plan = build_plan(task)
    rows = spark.render(
        "scoring/publishing:select_spark_offers",
        scoring=name,
        model=options.model,
        version=task.ranking.model.metadata.version,
        offers=plan.select_offers(),
        customers=task.customers,
        sources=spark.transfer_table(publication.describe_sources(task, 0, None)),
        is_tuned=task.ranking.is_tuned,
        has_repeats=task.ranking.has_repeats,
    )
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '_', name)}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    directory = options.output or (None if options.into else f"{spark.engine.warehouse}/rulescore_offers/{stem}")
    db.report_progress("Scoring")
    with spark.publishing(rows, options.into, directory) as (offers, location):
        counts = spark.render_subquery("scoring/publishing:count_spark_offers", offers=offers)
        totals = publication.check_outputs(spark, task, counts, plan.customer_count, plan.customer_count)
    with db.transaction():
        if publication.old:
            delete_result(db, publication.old.result_id)
        result = publication.record(task, db.context.run_id, totals, location)
    result.notes.append(f"The offers are in {options.into or location}.")
    return result
