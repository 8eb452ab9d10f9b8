"""Select again the baskets that a stored model was mined from."""

from dataclasses import replace

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.datasets import StoredDataset
from rulescore.db.tables.models import StoredVersion
from rulescore.errors import RulescoreError
from rulescore.mining.baskets import Baskets, open_mined_dataset, select_baskets
from rulescore.mining.bundles import exclude_bundles
from rulescore.mining.sequences import select_anchors
from rulescore.options.mining import StoredMining


def get_mining_options(metadata: StoredVersion) -> StoredMining:
    """Return the options of `mine` that select the baskets of a model, whichever command created it."""
    options = StoredMining.deserialize(metadata.resolved_options or "{}")
    by = "customer" if metadata.rank_by == "rule_weight" else options.by
    return replace(options, dataset=options.dataset or metadata.dataset, by=by)


def reopen_baskets(db: CatalogRunner, metadata: StoredVersion, purpose: str) -> Baskets:
    """Return the model's baskets as its dataset has them now. `purpose` starts the message if there is no dataset."""
    options = get_mining_options(metadata)
    if not options.dataset:
        raise RulescoreError(f"{purpose}, and has no dataset to count them in.")
    if not db.catalog.find_one(StoredDataset, name=options.dataset):
        raise RulescoreError(f'{purpose}, and its dataset "{options.dataset}" is gone. Load it again.')
    dataset = open_mined_dataset(db, options.dataset, options, options.until)
    baskets = select_baskets(db, dataset, options, options.until)
    if metadata.bundle_min_count and (exclusion := exclude_bundles(baskets, metadata.bundle_min_count)):
        baskets = exclusion.baskets
    if options.sequence_window:
        baskets = select_anchors(dataset, baskets, options.sequence_window, options.until).anchors
    return baskets
