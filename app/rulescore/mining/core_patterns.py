"""List an itemset's core patterns: the subsets of whose baskets at least --tau contain the whole itemset."""

from rulescore.datasets.key_matching import find_items
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.errors import RulescoreError, format_count
from rulescore.listing import list_rows
from rulescore.mining.mined_baskets import get_mining_options, reopen_baskets
from rulescore.mining.models import Model, open_model
from rulescore.mining.support_counting import count_itemsets
from rulescore.options.patterns import Core
from rulescore.results import Result


def list_core_patterns(db: CatalogRunner, options: Core) -> Result:
    model = open_model(db, options.model, options.version)
    item_ids = find_items(db, model.items, options.items, "ITEM", f'model "{options.model}"')
    item_bits = db.materialize_step("mining/core_patterns:assign_item_bits", items=model.items, item_ids=item_ids)
    subset_count = full_mask = 2**item_bits.row_count - 1
    subset_members = db.render_subquery(
        "mining/core_patterns:list_subset_members", item_bits=item_bits, full_mask=full_mask
    )
    counts = db.materialize_step("mining/core_patterns:find_stored_counts", model=model, item_bits=item_bits)
    notes = []
    if counts.row_count < subset_count:
        counts = _count_subsets(db, model, subset_members)
        dataset = get_mining_options(model.metadata).dataset
        notes.append(f'The model lacks some of the subsets, so all were counted in dataset "{dataset}" as it is now.')
    core_patterns = db.materialize_step(
        "mining/core_patterns:find_core_patterns",
        counts=counts,
        subset_members=subset_members,
        full_mask=full_mask,
        tau=options.tau,
    )
    if not core_patterns.row_count:
        raise RulescoreError("No basket contains all of these items, so they have no core patterns. Name fewer.")
    robustness = db.fetch_scalar("mining/core_patterns:get_robustness", core_patterns=core_patterns)
    result = list_rows(db, "mining/core_patterns:list_core_patterns", options, core_patterns=core_patterns)
    result.summary |= {"core_patterns": core_patterns.row_count, "robustness": robustness, "tau": options.tau}
    result.notes += [
        f"{format_count(core_patterns.row_count, 'core pattern')} among {format_count(subset_count, 'subset')}. "
        f"The itemset is ({robustness}, {options.tau:g})-robust: its shortest core pattern lacks {robustness} of its "
        "items.",
        *notes,
    ]
    return result


def _count_subsets(db: CatalogRunner, model: Model, subset_members: Relation) -> WorkTable:
    db.report_progress("Counting subsets")
    baskets = reopen_baskets(db, model.metadata, f'Model "{model.metadata.model}" lacks the counts of some subsets')
    members = db.render_subquery(
        "mining/core_patterns:resolve_subset_members",
        subset_members=subset_members,
        items=db.transfer_table(baskets.items),
    )
    counts = count_itemsets(db, baskets, members)
    return db.materialize_step("mining/core_patterns:decode_counts", counts=counts, strata=baskets.strata)
