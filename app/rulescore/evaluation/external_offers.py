"""Read the ranked offers of another system, for evaluate --offers."""

from dataclasses import dataclass

from rulescore.datasets.key_matching import match_keys
from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, format_count
from rulescore.evaluation.popularity import ItemLevel
from rulescore.evaluation.splits import TestSet
from rulescore.files.readers import is_file, list_columns
from rulescore.options.types import InputSource
from rulescore.scoring.lists import ListColumn, find_role_column, open_list_source


@dataclass(frozen=True)
class ExternalOffers:
    name: str
    offers: WorkTable
    """customer_id, rank, item; on the dataset's engine."""
    note: str


def read_external_offers(
    db: CatalogRunner, source: InputSource, dataset: Dataset, level: ItemLevel, test_set: TestSet, top: int
) -> ExternalOffers:
    """Order each customer's offers by rank, or else by descending score, or else as the file lists them."""
    reader, relation, name = open_list_source(db, source)
    kinds, load_options = reader.describe_columns(relation), dataset.record.load_options
    customer, item, rank, score = (
        find_role_column(kinds, role, dataset_name, name)
        for role, dataset_name in (
            ("customer", load_options.customer or load_options.basket),
            ("item", load_options.item),
            ("rank", None),
            ("score", None),
        )
    )
    if not (customer and item and (rank or score or is_file(source))):
        expected = '"customer" and "item"' if is_file(source) else '"customer", "item", and "rank" or "score"'
        raise RulescoreError(f"--offers needs the columns {expected} in {name}.\n{list_columns(kinds)}")
    offers = reader.materialize_step(
        "evaluation/metrics:select_external_offers",
        source=relation,
        customer=ListColumn(customer, kinds[customer]),
        item=ListColumn(item, kinds[item]),
        order=rank or score,
    )
    for (cell,) in reader.fetch_rows("evaluation/metrics:find_invalid_position", offers=offers):
        raise RulescoreError(f'"{cell}" in column "{rank or score}" of {name} is not a number such as 2 or 0.35.')

    engine, offers = dataset.db, dataset.db.transfer_table(offers)
    matches, counts = {}, []
    for role, stored in (("customer", dataset.customers), ("item", level.items)):
        keys = engine.render_subquery("evaluation/metrics:list_external_keys", offers=offers, column=Sql(role))
        matches[role] = engine.materialize_step("catalog:select_all", relation=match_keys(engine, keys, stored, role))
        found = engine.fetch_row("evaluation/metrics:count_matched_keys", matches=matches[role])
        if not found.match_count:
            example = f', such as "{found.unmatched}",' if found.unmatched else ""
            raise RulescoreError(f'--offers: no {role} of {name}{example} is in dataset "{dataset.name}".')
        counts.append(f"{found.match_count:,} of {format_count(found.key_count, role)}")
    ranked = engine.materialize_step(
        "evaluation/metrics:rank_external_offers",
        offers=offers,
        customers=test_set.dataset.customers,
        customer_matches=matches["customer"],
        item_matches=matches["item"],
        is_score=bool(score and not rank),
        top=top,
    )
    return ExternalOffers(name, ranked, f"--offers {name}: matched {' and '.join(counts)}.")
