"""Delete customers from the stored datasets. Planning creates the work tables, so that one transaction can delete."""

from collections.abc import Sequence
from dataclasses import dataclass

from rulescore.datasets.contents import select_stored_lines
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.db.tables.datasets import StoredDataset

FORGOTTEN_KEY = "[forgotten]"
"""Replaces a key in a row that has to stay."""


@dataclass(frozen=True)
class Deletion:
    dataset: StoredDataset
    deleted_lines: WorkTable
    new_weights: WorkTable | None
    """In a collapsed dataset, the baskets whose weight changes."""


def plan_deletions(db: CatalogRunner, keys: Relation) -> list[Deletion]:
    """Return a deletion for each dataset that has a customer in the column `customer` of `keys`."""
    deletions = []
    for row in db.fetch_rows("datasets/deletion:find_datasets", keys=keys):
        dataset = db.catalog.get_by_name(StoredDataset, row.name)
        is_collapsed = dataset.load_options.collapse
        lines = select_stored_lines(db, dataset.dataset_id, is_collapsed)
        deleted_lines = db.materialize_step(
            "datasets/deletion:find_deleted_lines", lines=lines, keys=keys, dataset_id=dataset.dataset_id
        )
        new_weights = None
        if is_collapsed:
            kept = db.render_subquery("datasets/deletion:select_kept_lines", lines=lines, deleted_lines=deleted_lines)
            new_weights = db.materialize_step(
                "datasets/deletion:find_new_weights",
                old_lines=select_stored_lines(db, dataset.dataset_id, collapsed=False),
                new_lines=db.render_subquery("datasets/normalization:collapse_lines", lines=kept, only_items=False),
            )
        deletions.append(Deletion(dataset, deleted_lines, new_weights))
    return deletions


def delete_customers(db: CatalogRunner, keys: Relation, deletions: Sequence[Deletion]) -> dict[str, int]:
    """Delete the customers and whatever only they used. Return the number of deleted lines by dataset."""
    line_counts = {}
    for deletion in deletions:
        dataset_id = deletion.dataset.dataset_id
        values = {"dataset_id": dataset_id, "deleted_lines": deletion.deleted_lines}
        line_counts[deletion.dataset.name] = db.execute("datasets/deletion:delete_lines", **values)
        if deletion.new_weights:
            db.execute("datasets/deletion:update_weights", new_weights=deletion.new_weights, **values)
        db.execute("datasets/deletion:delete_unused_keys", **values)
        db.execute("datasets/deletion:delete_customers", keys=keys, dataset_id=dataset_id)
        db.execute("datasets/deletion:update_sizes", dataset_id=dataset_id)
    db.execute("datasets/deletion:delete_returns", keys=keys)
    db.execute("datasets/deletion:delete_identities", keys=keys, placeholder=FORGOTTEN_KEY)
    return line_counts
