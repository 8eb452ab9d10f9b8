"""Write a model as one SELECT that scores a table of customers and items, under the policy of its scorings."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from rulescore.datasets.contents import LOCAL_TIME_AHEAD
from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.db.tables.datasets import StoredDataset
from rulescore.db.tables.scorings import ScoringFilter, ScoringPolicy, StoredScoring
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, UsageError
from rulescore.files.writers import replace_file
from rulescore.mining.models import Model
from rulescore.options.base import format_flag
from rulescore.options.exchange import Export
from rulescore.options.scoring import KEPT_FILTERS, NO_FILTER, ScoringOptions
from rulescore.options.types import TimeBound
from rulescore.scoring.offer_filters import ItemNames, OfferFilters, describe_filters
from rulescore.scoring.ranking import rank_sources
from rulescore.scoring.repeats import get_repeat_coefficients, score_repeats

MAX_RULES = 250_000
"""A statement with more takes longer to parse than `score` takes to run."""
UNSUPPORTED_FILTERS = ("cooldown", "max_contacts", "max_per_group")
SHA256_LITERAL_LENGTH = 66


def write_query(
    db: CatalogRunner, model: Model, rules: WorkTable, scoring_options: ScoringOptions, options: Export
) -> int:
    """Write the file, and return how many rules it holds. `rules` are those that --where and --limit chose."""
    dataset = _choose_dataset(db, model, options)
    policies = _get_policies(db, options)
    filters = _merge_filters(db, policies)
    chosen = db.render_subquery("exchange/query_export:select_rules", model=model, chosen=rules)
    ranking = rank_sources(db, ItemNames(db, model, None), scoring_options, filters, chosen)
    if ranking.rule_count > MAX_RULES:
        raise RulescoreError(
            f"A .sql file holds {MAX_RULES:,} rules at most, and there are {ranking.rule_count:,}. "
            "Choose some with --where or --limit."
        )
    if scoring_options.fallback == "popular" and model.metadata.command == "import" and not ranking.best_seller_count:
        raise RulescoreError("This model knows no best sellers. Import it with --recount, or use --fallback none.")
    if not (dataset or options.time):
        _refuse_time_options(model, scoring_options, options, ranking.has_repeats)
    lists: defaultdict[str, list[Sql]] = defaultdict(list)
    for row in db.fetch_rows("exchange/query_export:list_rows", ranking=ranking, model=model, filters=filters):
        lists[row.list].append(Sql(row.cells))
    repeats = None
    if "repeat" in lists and (coefficients := get_repeat_coefficients(model)):
        repeats = score_repeats(db, coefficients, Sql("purchases"), Sql("items"), Sql("(select bought_at from newest)"))
    query = db.render(
        "exchange/query_export:score_table",
        lists=lists,
        ranking=ranking,
        filters=filters,
        policies=policies,
        has_sha256_digests=any(len(digest) == SHA256_LITERAL_LENGTH for digest in lists.get("forgotten", ())),
        repeats=repeats,
        top=scoring_options.offer_count,
        include_owned=scoring_options.include_owned,
        since=_convert_bound(scoring_options.since),
        owned_since=_convert_bound(scoring_options.owned_within),
        max_hours_ahead=LOCAL_TIME_AHEAD // timedelta(hours=1),
        dataset=dataset,
        table=Sql(options.table),
        customer=options.customer,
        item=options.item,
        time=options.time,
    )
    with replace_file(options.output) as temporary:
        temporary.write_text(query + "\n", encoding="utf-8", newline="\n")
    return ranking.rule_count


def _choose_dataset(db: CatalogRunner, model: Model, options: Export) -> str | None:
    """Return the loaded dataset that the query reads, or None if --table names the user's own table."""
    if options.table.lower() not in ("customer_items", f"{db.engine.schema}.customer_items"):
        return None
    stored = [dataset.name for dataset in db.catalog.find_all(StoredDataset, storage_type="stored")]
    name = model.metadata.dataset or (stored[0] if len(stored) == 1 else None)
    if name not in stored:
        raise UsageError(
            f'Model "{options.model}" has no loaded dataset of its own for the query to read. '
            "Name a table of purchases with --table, --customer and --item."
        )
    return name


def _get_policies(db: CatalogRunner, options: Export) -> list[ScoringPolicy]:
    """Return the policy of --scoring, or by default of every scoring of the model."""
    if options.scoring:
        names = [] if options.scoring == NO_FILTER else [options.scoring]
    else:
        names = [row.name for row in db.fetch_rows("exchange/query_export:list_scorings", model=options.model)]
    policies = []
    for name in names:
        scoring = db.catalog.get_by_name(StoredScoring, name)
        policy = db.catalog.find_one(ScoringPolicy, result_id=scoring.result_id)
        given = scoring.score_options.get_given_values()
        # A scoring of storage format 0001 has no stored policy, so the query can apply none of its filters.
        refused = [
            format_flag(each)
            for each in (UNSUPPORTED_FILTERS if policy else (*KEPT_FILTERS, "control"))
            if each in given
        ]
        if policy and _merge_filters(db, [policy]).has_stock:
            refused.append("max_offers in --offerable")
        if refused:
            raise RulescoreError(
                f'Scoring "{name}" uses {" and ".join(refused)}, which the query cannot apply. Read the view scores '
                f"instead, name another --scoring, or export without any filter with --scoring {NO_FILTER}."
            )
        policies += [policy] if policy else []
    if sum(policy.has_allowlist for policy in policies) > 1:
        raise RulescoreError(f"Several scorings have an --offerable list. Name one with --scoring: {', '.join(names)}")
    return policies


def _merge_filters(db: CatalogRunner, policies: Sequence[ScoringPolicy]) -> OfferFilters:
    if not policies:
        return OfferFilters()
    relations = [db.select_stored_rows(ScoringFilter, result_id=policy.result_id) for policy in policies]
    allowing = [policy for policy in policies if policy.has_allowlist]
    rows = db.render_subquery("catalog:union_all", relations=relations)
    return describe_filters(db, rows, bool(allowing), any(policy.ignores_case for policy in allowing))


def _refuse_time_options(model: Model, scoring_options: ScoringOptions, options: Export, has_repeats: bool) -> None:
    if _convert_bound(scoring_options.since) is not None:
        hint = " The model sets it; --since ever turns it off." if model.metadata.since and not options.since else ""
        raise UsageError(f"--since {scoring_options.since} needs the table's time column: name it with --time.{hint}")
    if _convert_bound(scoring_options.owned_within) is not None or (has_repeats and model.metadata.horizon_days):
        option = "--owned-within" if scoring_options.owned_within else "--include-owned with a tuned model"
        raise UsageError(f"{option} needs the table's time column: name it with --time.")


def _convert_bound(bound: TimeBound | None) -> datetime | int | None:
    """Return a date, or a span in seconds, which the query counts back from its table's newest purchase."""
    value = bound.value if bound else None
    return int(value.total_seconds()) if isinstance(value, timedelta) else value
