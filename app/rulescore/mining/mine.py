"""Mine a dataset. The stages run in this order, each from the file of its name in sql/mining/:

baskets, hierarchy, sequences, constraints, apriori, bundles, lattice, rules, customer_counts, significance,
itemset_flags, models.
"""

from dataclasses import dataclass, replace

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.errors import format_count
from rulescore.mining.baskets import Baskets, open_mined_dataset, select_baskets
from rulescore.mining.bundles import BundleExclusion, exclude_bundles
from rulescore.mining.constraints import ItemConstraints, build_constraints
from rulescore.mining.lattice import Lattice, build_lattice
from rulescore.mining.models import Draft, Model, finish_model
from rulescore.mining.rules import RuleGenerator
from rulescore.mining.sequences import add_followers, remove_followers, select_anchors
from rulescore.mining.significance import check_sample_bias
from rulescore.mining.thresholds import ThresholdSearch, find_frequent_itemsets, select_top_rules
from rulescore.mining.versions import publish_model
from rulescore.options.mining import Mine, Mining
from rulescore.options.types import TimeBound
from rulescore.results import Result


@dataclass(frozen=True)
class Search:
    baskets: Baskets
    """The baskets that the model's counts refer to. Those of `constraints` also have followers, if any."""
    constraints: ItemConstraints
    result: ThresholdSearch


def mine(db: CatalogRunner, options: Mine) -> Result:
    dataset = open_mined_dataset(db, options.dataset, options, options.until)
    dataset.check_age(options.max_age)
    model = build_model(db, dataset, options, options.until)
    return _build_result(model, publish_model(db, model, options.model, options), options)


def build_model(db: CatalogRunner, dataset: Dataset, options: Mining, until: TimeBound | None = None) -> Model:
    """Mine a model without storing it."""
    db.report_progress("Counting items")
    all_baskets = select_baskets(db, dataset, options, until)

    def search_baskets(baskets: Baskets) -> Search:
        extended = baskets
        if options.sequence_window:
            sequences = select_anchors(dataset, baskets, options.sequence_window, until)
            baskets, extended = sequences.anchors, add_followers(sequences)
        constraints = build_constraints(db, dataset, extended, options)
        check_sample_bias(constraints, options)
        return Search(baskets, constraints, find_frequent_itemsets(constraints, options))

    search = search_baskets(all_baskets)
    bundles: BundleExclusion | None = None
    # Bundles are excluded only if that lowers the automatic minimum count.
    while (count := search.result.overflow_count) and (exclusion := exclude_bundles(all_baskets, count)):
        if bundles and bundles.baskets.basket_count == exclusion.baskets.basket_count:
            break
        retry = search_baskets(exclusion.baskets)
        if (retry.result.overflow_count or 0) * 1.5 > count:
            break
        search, bundles = retry, exclusion

    baskets, constraints = search.baskets, search.constraints
    lattice = build_lattice(constraints, search.result.found)
    generator = RuleGenerator(constraints, lattice, options)
    rules = generator.generate_rules()
    if options.top_k:
        rules = select_top_rules(constraints, lattice, rules, options.top_k)
    if options.sequence_window:
        lattice, rules = remove_followers(baskets, lattice, rules)
    model = finish_model(
        db,
        _build_draft(db, baskets, lattice, rules, options),
        baskets.strata,
        dataset=dataset.sample.population if dataset.sample else dataset.name,
        n_baskets=baskets.basket_count,
        min_count=baskets.convert_to_count(lattice.min_weight),
        cut_at_length=options.max_len if lattice.is_truncated else None,
        bundle_min_count=bundles and bundles.min_count,
        sequence_window=options.sequence_window,
        since=options.sequence_window,
    )
    notes = [bundles.note, *generator.notes] if bundles else generator.notes
    if baskets.mapping and (ungrouped_count := baskets.mapping.ungrouped_count):
        notes.append(f"Left out {format_count(ungrouped_count, 'item')} with no group at this level.")
    return replace(
        model,
        notes=tuple(notes),
        input_figures=all_baskets.input_figures,
        single_customer_rule_count=generator.dominated_count,
    )


def _build_draft(db: CatalogRunner, baskets: Baskets, lattice: Lattice, rules: WorkTable, options: Mining) -> Draft:
    """Return the result of mining, on the catalog database."""
    model_db = rules.db
    itemsets = model_db.materialize_step("mining/itemset_flags:flag_itemsets", lattice=lattice, max_len=options.max_len)
    itemset_items = db.transfer_relation(
        model_db, model_db.render_subquery("mining/lattice:select_members", lattice=lattice)
    )
    members = None
    if baskets.mapping and baskets.mapping.has_groups:
        members = db.copy_step(
            model_db, "mining/hierarchy:list_group_members", members=baskets.mapping.members, items=baskets.items
        )
    items = db.transfer_table(baskets.items)
    return Draft(items, db.transfer_table(itemsets), itemset_items, db.transfer_table(rules), members)


def _build_result(model: Model, version: int, options: Mine) -> Result:
    metadata = model.metadata
    rule_count, min_count = metadata.n_rules, metadata.min_count
    notes = [
        f'Model "{options.model}", version {version}: '
        f"{format_count(rule_count, 'sequential rule' if options.sequence_window else 'rule')} and "
        f"{format_count(metadata.n_itemsets, 'itemset')} from {format_count(metadata.n_baskets or 0, options.by)}."
    ]
    if options.top_k and rule_count < options.top_k:
        notes.append(f"That is all there are, even at --min-count {min_count}.")
    elif options.top_k:
        notes.append(f"The least frequent of them needs --min-count {min_count}.")
    elif not (options.min_support or options.min_count):
        notes.append(f"No support was given, so it used --min-count {min_count}.")
    notes += model.notes
    if metadata.cut_at_length:
        notes.append(f"--max-len {options.max_len} cut the search short; raise it to look for longer rules.")
    if not rule_count:
        criteria = "frequent, confident and significant" if options.max_p else "frequent and confident"
        thresholds = ", --min-lift" if options.min_lift else ""
        notes.append(f"No rule is {criteria} enough. Lower the support{thresholds} or --min-confidence.")
    summary = {
        "model": options.model,
        "version": version,
        "rules": rule_count,
        "itemsets": metadata.n_itemsets,
        "baskets": metadata.n_baskets,
        "min_count": min_count,
        "cut": bool(metadata.cut_at_length),
        "single_customer_rules": model.single_customer_rule_count,
    }
    return Result(summary=summary, notes=notes)
