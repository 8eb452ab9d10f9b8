"""Store the rules of a file or data frame as a model."""

from dataclasses import asdict, dataclass, replace
from fractions import Fraction

from rulescore.datasets.relations import open_dataset
from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.errors import RulescoreError, format_count
from rulescore.exchange.parsing import ParsedRules, parse_rules
from rulescore.exchange.pmml_reader import is_pmml, read_pmml
from rulescore.exchange.settings import VERSION_SETTINGS, ModelSettings
from rulescore.exchange.tables import RuleTable, read_rule_table
from rulescore.files.frames import FRAME_NAME
from rulescore.files.readers import extract_file, resolve_file
from rulescore.measures import get_measure
from rulescore.mining.baskets import Baskets, Strata, select_baskets
from rulescore.mining.models import Draft, Model, finish_model
from rulescore.mining.support_counting import count_itemsets
from rulescore.mining.versions import publish_model
from rulescore.options.exchange import Import
from rulescore.options.mining import Mining
from rulescore.results import Result


@dataclass(frozen=True)
class NumberedRules:
    """The rules with ids in place of names, on the catalog database."""

    items: WorkTable
    itemsets: WorkTable
    itemset_items: WorkTable
    rules: WorkTable
    members: WorkTable | None


def import_rules(db: CatalogRunner, options: Import) -> Result:
    dataset = open_dataset(db, options.recount) if options.recount else None
    db.report_progress("Reading rules")
    source = _read_source(db, options)
    baskets = None
    if dataset:
        if source.members:
            raise _build_recount_error(source.name, "groups of items")
        baskets = select_baskets(db, dataset, Mining(by=options.by, include_anonymous=options.include_anonymous))
        source = replace(source, items=db.local.transfer_table(baskets.items))
    parsed = parse_rules(db.local, source, options)
    settings, notes = _resolve_settings(parsed.settings, source, options)
    strata = baskets.strata if baskets else _restore_strata(source.name, settings)
    numbered = _number_rules(db, source, parsed, None if baskets else strata, is_recount=bool(baskets))
    fields = {name: getattr(settings, name) for name in VERSION_SETTINGS}
    basket_count = None if settings.n_baskets is None else int(settings.n_baskets)
    if dataset and baskets:
        db.report_progress("Counting rules")
        numbered, basket_count = _recount_rules(db, numbered, baskets), baskets.basket_count
        notes += _check_overlap(db, numbered, dataset.name)
        fields["dataset"] = dataset.sample.population if dataset.sample else dataset.name
    stated = db.render_subquery("exchange/rule_import:select_stated", rules=numbered.rules, basket_count=basket_count)
    draft = Draft(
        items=db.render_subquery("exchange/rule_import:select_items", items=numbered.items),
        itemsets=numbered.itemsets,
        itemset_items=numbered.itemset_items,
        rules=numbered.rules,
        members=numbered.members,
        stated=None if baskets else stated,
    )
    model = finish_model(db, draft, strata, n_baskets=basket_count, **fields)
    notes += _check_ranking(db, model, source.name)
    model = replace(model, input_figures=baskets.input_figures) if baskets else model
    version, rule_count = publish_model(db, model, options.model, options), model.metadata.n_rules
    origin = f", counted in {format_count(baskets.basket_count, options.by)}" if baskets else ""
    headline = f'Model "{options.model}", version {version}: imported {format_count(rule_count, "rule")}{origin}.'
    summary = {"model": options.model, "version": version, "rules": rule_count, **asdict(parsed.changes)}
    return Result(summary=summary, notes=[headline, *parsed.notes, *notes])


def _read_source(db: CatalogRunner, options: Import) -> RuleTable:
    if not isinstance(options.file, str):
        return read_rule_table(db.local, options.file, FRAME_NAME, options)
    path = extract_file(db.local, resolve_file(db.local, options.file), options.file)
    return (read_pmml if is_pmml(path, options.file) else read_rule_table)(db.local, path, options.file, options)


def _build_recount_error(source_name: str, content: str) -> RulescoreError:
    return RulescoreError(f"{source_name} has {content}, which cannot be recounted. Omit --recount.", option="recount")


def _resolve_settings(settings: ModelSettings, source: RuleTable, options: Import) -> tuple[ModelSettings, list[str]]:
    """Remove the settings of a tuned model whose weights are not imported, and say so."""
    if options.recount and settings.sequence_window:
        raise _build_recount_error(source.name, "sequential rules")
    if options.recount and settings.rank_by == "rule_weight":
        note = (
            "--recount replaces the weights of a tuned model, so this one ranks by confidence. Run tune for new ones."
        )
        return replace(settings.remove_fit(), rank_by=None, combine=None), [note]
    if source.items and not options.recount:
        return settings, []
    note = "A table has no base weights or coefficients, so scores are sums of rule_weight, and not probabilities."
    return settings.remove_fit(), [note] * (settings.rank_by == "rule_weight")


def _restore_strata(source_name: str, settings: ModelSettings) -> Strata | None:
    """Return the weights of a model that was mined on a sample."""
    target_count, rest_weight = settings.n_baskets_target, settings.rest_weight
    if target_count is None and rest_weight is None:
        return None
    if target_count is None or settings.n_baskets is None or not 0.001 <= (rest_weight or 0) <= 1e9:
        raise RulescoreError(
            f"{source_name} was mined on a sample, so it needs n_baskets, n_baskets_target and a rest_weight above 0. "
            "Export it again, or add --recount."
        )
    rate = Fraction(rest_weight or 0).limit_denominator(1000)
    return Strata(settings.target or "", rate.denominator, rate.numerator, int(target_count) + 1, int(target_count))


def _number_rules(
    db: CatalogRunner, source: RuleTable, parsed: ParsedRules, strata: Strata | None, is_recount: bool
) -> NumberedRules:
    values: dict[str, object] = {"rules": parsed.rules, "strata": strata}

    def materialize(step: str) -> WorkTable:
        return db.transfer_table(db.local.materialize_step(step, members=source.members, **values))

    values["sides"] = db.local.materialize_step("exchange/rule_import:number_sides", **values)
    items = values["items"] = db.local.materialize_step(
        "exchange/rule_import:list_items",
        known_items=source.items,
        is_recount=is_recount,
        target=(strata and strata.target) or None,
        attribute_names=parsed.settings.attribute_names,
        **values,
    )
    return NumberedRules(
        items=db.transfer_table(items),
        members=materialize("exchange/rule_import:number_members") if source.members else None,
        itemsets=materialize("exchange/rule_import:select_itemsets"),
        itemset_items=materialize("exchange/rule_import:list_itemset_items"),
        rules=materialize("exchange/rule_import:number_rules"),
    )


def _recount_rules(db: CatalogRunner, numbered: NumberedRules, baskets: Baskets) -> NumberedRules:
    """Replace the file's counts with the dataset's."""
    values: dict[str, object] = {"items": numbered.items, "itemset_items": numbered.itemset_items}
    values["total"] = baskets.weight
    values["rules"] = db.materialize_step("exchange/rule_import:list_rule_keys", rules=numbered.rules)
    requested = db.materialize_step("exchange/rule_import:list_itemsets_to_count", **values)
    values["counts"] = count_itemsets(db, baskets, requested)
    sides = db.render_subquery("exchange/rule_import:recount_sides", sides=numbered.itemsets, **values)
    itemsets = db.materialize_step("exchange/rule_import:select_itemsets", sides=sides)
    rules = db.materialize_step("exchange/rule_import:recount_rules", sides=itemsets, strata=baskets.strata, **values)
    return replace(numbered, itemsets=itemsets, rules=rules)


def _check_overlap(db: CatalogRunner, numbered: NumberedRules, dataset_name: str) -> list[str]:
    overlap = db.fetch_row(
        "exchange/rule_import:measure_overlap",
        items=numbered.items,
        itemset_items=numbered.itemset_items,
        rules=numbered.rules,
    )
    notes = []
    if overlap.unknown_count:
        note = (
            f'Dataset "{dataset_name}" lacks {overlap.unknown_count:,} '
            f'of the rules\' items, such as "{overlap.example}".'
        )
        if overlap.unknown_count == overlap.item_count:
            raise RulescoreError(f"{note} That is all of them: load it with the --item column that the rules use.")
        notes.append(note)
    if overlap.unmatched_count:
        notes.append(
            f"No basket holds the left side of {format_count(overlap.unmatched_count, 'rule')}, which will rank last."
        )
    return notes


def _check_ranking(db: CatalogRunner, model: Model, source_name: str) -> list[str]:
    """Raise if the file ranks by a measure that none of its rules has, and return a note if only some lack it."""
    name, rule_count = model.metadata.rank_by, model.metadata.n_rules
    if not name:
        return []
    missing_count = db.fetch_scalar(
        "exchange/rule_import:count_unranked", rules=model.select_measured_rules(db), measure=get_measure(name)
    )
    if missing_count and missing_count == rule_count:
        raise RulescoreError(
            f"{source_name} ranks by {name}, but none of its rules has a value for it. "
            "Add that column, delete the column rank_by, or add --recount."
        )
    return [f"{format_count(missing_count, 'rule')} without a value for {name} will rank last."] * bool(missing_count)
