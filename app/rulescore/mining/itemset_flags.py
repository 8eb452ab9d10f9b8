"""Compute the closed, maximal and generator flags that mining left null, with another pass over the baskets."""

import math
from dataclasses import replace

from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.errors import RulescoreError
from rulescore.mining.apriori import ItemsetSearch
from rulescore.mining.baskets import Baskets
from rulescore.mining.mined_baskets import get_mining_options, reopen_baskets
from rulescore.mining.models import Model
from rulescore.mining.support_counting import count_itemsets


def fill_flags(db: CatalogRunner, model: Model) -> int:
    """Store every null flag of `model`, and return the number of itemsets that had one."""
    metadata, options = model.metadata, get_mining_options(model.metadata)
    db.lock("flagging of model", metadata.model)
    problem = f'Model "{metadata.model}" has itemsets whose flags are unknown'
    if metadata.min_count is None or metadata.rank_by == "rule_weight":
        raise RulescoreError(f"{problem}, because it was not mined here. Mine the dataset to get them.")
    baskets = reopen_baskets(db, metadata, problem)
    items = db.transfer_table(baskets.items)
    changed_items = db.fetch_rows(
        "mining/itemset_flags:find_changed_item", model=model, items=items, strata=baskets.strata
    )
    if changed_items or baskets.basket_count != metadata.n_baskets:
        raise RulescoreError(
            f'{problem}, and dataset "{options.dataset}" has changed since it was mined. Mine it again.'
        )
    min_weight = (not options.top_k and baskets.get_min_weight(options)) or metadata.min_count * baskets.unit_weight
    db.report_progress("Counting the itemsets' neighbours")
    members = db.materialize_step("mining/itemset_flags:list_unflagged_members", model=model, items=items)
    tiered_items = db.materialize_step("mining/itemset_flags:assign_tiers", items=items, members=members)
    pairs = db.transfer_table(_find_frequent_pairs(baskets, tiered_items, min_weight))
    neighbours = db.materialize_step("mining/itemset_flags:list_neighbours", members=members, items=items, pairs=pairs)
    neighbour_members = db.render_subquery(
        "mining/itemset_flags:list_neighbour_members", neighbours=neighbours, members=members
    )
    flags = db.materialize_step(
        "mining/itemset_flags:compute_flags",
        neighbours=neighbours,
        counts=count_itemsets(db, baskets, neighbour_members),
        total_weight=baskets.weight,
        min_weight=min_weight,
    )
    db.execute("mining/itemset_flags:store_flags", flags=flags, version_id=metadata.version_id)
    return flags.row_count


def _find_frequent_pairs(baskets: Baskets, tiered_items: WorkTable, min_weight: int) -> WorkTable:
    db = baskets.items.db
    searched_baskets = replace(baskets, items=db.transfer_table(tiered_items))
    found = ItemsetSearch(searched_baskets, min_weight, max_len=2, limit=math.inf, has_tiers=True).find_itemsets()
    return db.materialize_step("mining/itemset_flags:list_frequent_pairs", found=found)
