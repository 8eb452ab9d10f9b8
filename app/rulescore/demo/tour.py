"""Run the whole job on the generated store, and describe the result."""

import csv
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from rulescore.db.steps import read_stage
from rulescore.demo.store import generate_files
from rulescore.errors import RulescoreError
from rulescore.options.base import Options
from rulescore.options.database import Query
from rulescore.options.datasets import Load
from rulescore.options.delivery import Append
from rulescore.options.evaluation import Tune
from rulescore.options.mining import Mine
from rulescore.options.scoring import Explain, Score
from rulescore.results import Result

ORDERS_FILE = "rulescore-demo-orders.csv"
"""The name by which a later demo recognizes the dataset as its own."""
OUTPUT_FILE = "with_offers.csv"
COLUMNS = frozendict(
    item="product", basket="order_id", customer="customer_id", time="ordered_at", quantity="quantity", value="price"
)


def run_demo(perform: Callable[[Options], Result]) -> Result:
    if list(perform(_build_query("demo:find_conflicts"))):
        raise RulescoreError(
            'This database has a dataset "shop", or a model or scoring "tuned" or "offers", that the demo would '
            "replace. Give it a database of its own: rulescore --db demo.duckdb demo"
        )
    with TemporaryDirectory() as directory:
        notes = _write_files(Path(directory))
        loaded = perform(Load.from_values(Path(directory, ORDERS_FILE), name="shop", **COLUMNS))
        tuned = perform(Tune("shop", model="tuned"))
        scored = perform(Score("tuned", top=3))
        lines = [loaded.notes[0], *tuned.notes, scored.notes[0]]
        if not Path(OUTPUT_FILE).exists():
            customers = Path(directory, "customers.csv")
            lines.append(
                perform(Append.from_values("tuned", to=customers, key="customer_id", output=OUTPUT_FILE)).notes[-1]
            )
    customer = next(iter(perform(_build_query("demo:pick_customer"))))["customer"]
    mined = perform(Mine("shop", model="offers", min_support=0.002, min_confidence=0.2, max_len=3))
    perform(Score("offers", top=3))
    rules = [
        f"  {rule['lhs']} → {rule['rhs']}".ljust(44) + f"confidence {rule['confidence']:.0%}, lift {rule['lift']:.1f}"
        for rule in perform(_build_query("demo:pick_rules"))
    ]
    paragraphs = [
        "\n".join(lines),
        perform(Explain("tuned", customer)).text or "",
        "\n".join([f"mine finds the textbook rules. {mined.notes[0]}", *rules]),
        "Try next:\n"
        f"  rulescore explain tuned {customer} --item beer\n"
        "  rulescore report tuned --output offers.html\n"
        "  rulescore rules offers --sort lift\n"
        "  rulescore sql \"select * from recommend('tuned', array['pasta', 'basil'], 3)\"",
    ]
    return Result(summary=scored.summary, notes=notes, text="\n\n".join(paragraphs))


def _build_query(step: str) -> Query:
    stage, _, name = step.partition(":")
    return Query(read_stage(stage)[name])


def _write_files(directory: Path) -> list[str]:
    """Write the store's files to `directory`, and copy them to the working directory where that replaces nothing."""
    notes = []
    for name, rows in generate_files().items():
        path = directory / (ORDERS_FILE if name == "orders.csv" else name)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
        if not Path(name).exists():
            shutil.copy(path, name)
        elif Path(name).read_bytes() != path.read_bytes():
            notes.append(f"{name} is not the demo's, and was left as it is.")
    return notes
