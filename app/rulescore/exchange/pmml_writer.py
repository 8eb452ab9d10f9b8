"""Write a model as PMML 4.4. The database formats the elements, and model.xml is the document around them."""

import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files

import jinja2

from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, format_count
from rulescore.exchange.settings import ModelSettings
from rulescore.files.writers import replace_file
from rulescore.measures import get_measure
from rulescore.mining.models import Model

RANK_BASES = frozendict(
    confidence="confidence", support="support", lift="lift", leverage="leverage", jaccard="affinity"
)
"""The measures that a PMML evaluator can rank by, with their names there."""


def write_pmml(
    db: CatalogRunner, model: Model, rules: WorkTable, statistics: Row, settings: ModelSettings, path: str
) -> list[str]:
    """Write the file, and return notes on what other programs will not read from it."""
    for invalid in db.fetch_rows("exchange/pmml:find_invalid_name", model=model):
        raise RulescoreError(f"XML cannot hold the control character in item {invalid.name!r}. Write .csv or .parquet.")
    measure, metadata = get_measure(settings.rank_by or "confidence").name, model.metadata
    basis = measure if measure in RANK_BASES and statistics.finite_count == rules.row_count else "confidence"
    # arules needs the same attributes on every rule, so lift is one only if every rule has it.
    optional = {basis, *["lift"] * (statistics.lift_count == rules.row_count)} - {"confidence", "support"}
    values: dict[str, object] = {"model": model, "rules": rules}
    values["measure_attributes"] = {name: Sql(RANK_BASES[name]) for name in sorted(optional)}
    values["sides"] = db.materialize_step("exchange/pmml:number_sides", **values)
    item_count, itemset_count = db.fetch_row("exchange/pmml:count_elements", **values)

    def stream_elements(*steps: str, is_negative: bool = False) -> Generator[str]:
        for step in steps:
            with db.stream(step, is_negative=is_negative, **values) as batches:
                yield from ("\n".join(batch.column(0).to_pylist()) for batch in batches)

    attributes = {
        "modelName": re.sub(r"[\0-\x1f\ufffe\uffff]", " ", metadata.model),
        "functionName": "associationRules",
        "numberOfTransactions": metadata.n_baskets or 0,
        "minimumSupport": statistics.min_support,
        "minimumConfidence": statistics.min_confidence,
        "numberOfItems": item_count,
        "numberOfItemsets": itemset_count,
        "numberOfRules": rules.row_count - statistics.negative_count,
    }
    extensions = replace(settings, n_baskets=metadata.n_baskets, n_baskets_target=metadata.n_baskets_target)
    document = files("rulescore.exchange").joinpath("model.xml").read_text("utf-8")
    template = jinja2.Template(document, autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    steps = ("exchange/pmml:format_items", "exchange/pmml:format_itemsets", "exchange/pmml:format_rules")
    with (
        replace_file(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="\n") as file,
        closing(stream_elements(*steps)) as elements,
        closing(stream_elements("exchange/pmml:format_rules", is_negative=True)) as negative_rules,
    ):
        file.writelines(
            template.generate(
                version=version("rulescore"),
                attributes=attributes,
                extensions=extensions.list_values(),
                rank_basis=RANK_BASES[basis],
                elements=elements,
                negative_rules=negative_rules,
            )
        )
    notes = []
    if basis != measure or settings.combine == "sum":
        ranking = f"the sum of {measure}" if settings.combine == "sum" else measure
        notes.append(f"PMML cannot rank by {ranking}, so other programs will offer the rule with the best {basis}.")
    if settings.since:
        notes.append(f"PMML has no time windows, so give other programs only the purchases since {settings.since}.")
    if statistics.negative_count:
        notes.append(f"PMML has no negative rules, so only rulescore will read those {statistics.negative_count:,}.")
    if statistics.member_count:
        notes.append("Only rulescore will read which items count as each group.")
    if statistics.unmeasured_count:
        notes.append(
            f"Other programs will see 0 for the unknown support of {format_count(statistics.unmeasured_count, 'rule')}."
        )
    return notes
