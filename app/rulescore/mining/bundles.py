"""Exclude the baskets that contain a bundle: a large set of items that recurs as a whole."""

from dataclasses import dataclass

from rulescore.errors import format_count
from rulescore.mining.baskets import Baskets, restrict_baskets

MIN_BUNDLE_SIZE = 20
MIN_OVERLAP = 0.8
"""The minimum share of a bundle's items in each of its baskets."""
MAX_EXCLUDED_SHARE = 0.25
"""If bundles are in a larger share of the baskets, they are the data and not an anomaly."""


@dataclass(frozen=True)
class BundleExclusion:
    baskets: Baskets
    """The baskets that contain no bundle."""
    min_count: int
    note: str


def exclude_bundles(baskets: Baskets, min_count: int) -> BundleExclusion | None:
    """Exclude the bundles that occur in at least `min_count` baskets. Return None if there are none."""
    if baskets.totals.max_basket_size < MIN_BUNDLE_SIZE:
        return None
    db = baskets.db
    values = {"baskets": baskets, "items": db.transfer_table(baskets.items)}
    values["bundle_baskets"] = bundle_baskets = db.materialize_step(
        "mining/bundles:find_bundle_baskets",
        min_weight=min_count * baskets.unit_weight,
        min_size=MIN_BUNDLE_SIZE,
        min_overlap=MIN_OVERLAP,
        **values,
    )
    if not bundle_baskets.row_count:
        return None
    remaining = restrict_baskets(baskets, db.materialize_step("mining/bundles:select_other_headers", **values))
    excluded_count = baskets.basket_count - remaining.basket_count
    if excluded_count > MAX_EXCLUDED_SHARE * baskets.basket_count:
        return None
    largest = db.fetch_row("mining/bundles:describe_largest_bundle", **values)
    note = (
        f"Left out {format_count(excluded_count, 'basket')} with a recurring bundle of up to "
        f'{largest.bundle_size:,} items, such as "{largest.item}", whose subsets would have displaced the other rules. '
        "With --min-count or --min-support, all baskets are mined."
    )
    return BundleExclusion(remaining, min_count, note)
