"""Render the page from the templates, scripts and style sheet in page/."""

import gzip
import json
import math
import shlex
from base64 import b64encode
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256
from importlib.resources import files

import jinja2
lazy import pyarrow

from rulescore.db.tables.models import StoredVersion
from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import format_count
from rulescore.evaluation.backtest import Backtest
from rulescore.evaluation.campaign import CampaignResult
from rulescore.options.report import ModelScope
from rulescore.options.types import Duration
from rulescore.report.offers import OfferSummary
from rulescore.report.selection import HISTOGRAM_GRID, RuleSelection

SCRIPTS = (
    *("dom.js", "data.js", "format.js", "router.js", "wording.js", "search.js", "csv.js", "rule_list.js"),
    *("details.js", "scatter.js", "layout.js", "graph.js", "views.js", "main.js"),
)
"""Concatenated in this order into one JavaScript module, since a single file cannot import others."""
SIGNIFICANT_DIGITS = 6


@dataclass(frozen=True)
class ScoringSection:
    scoring: StoredScoring
    version: int
    """The version of the model that the scoring used."""
    offers: OfferSummary
    campaign: CampaignResult | None


def render_page(
    model: StoredVersion, selection: RuleSelection, scoring_section: ScoringSection | None, backtest: Backtest | None
) -> str:
    scope = ModelScope.deserialize(model.resolved_options or "{}")
    is_tuned = model.rank_by == "rule_weight"
    wording: dict[str, object] = {
        "unit": "customer" if is_tuned or scope.by == "customer" else "basket",
        "is_sampled": model.target_id is not None,
        "sequence_window": model.sequence_window
        and _format_days(Duration(model.sequence_window).length / timedelta(days=1)),
    }
    script = "\n".join(map(_read_asset, SCRIPTS))
    template = _create_environment().get_template("report.html")
    return template.render(
        wording,
        model=model,
        is_tuned=is_tuned,
        scope=scope,
        selection=selection,
        listed_item_keys=set(selection.items["item"].to_pylist()),
        scoring_section=scoring_section,
        backtest=backtest,
        encoded_data=_encode_data(selection, wording),
        style=_read_asset("report.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "count": format_count,
        "days": _format_days,
        "number": "{:,}".format,
        "percent": _format_percent,
        "shell_quote": shlex.quote,
    }
    return environment


def _read_asset(name: str) -> str:
    return files("rulescore.report").joinpath("page", name).read_text("utf-8")


def _format_percent(share: float) -> str:
    """Format `share` with one decimal, or two significant digits below 1%. Only 0 and 1 give 0% and 100%."""
    share = round(share, 9)  # An interval's bound can differ from 0 or 1 by a rounding error.
    if share in (0, 1):
        return f"{share:.0%}"
    decimals = max(1, -1 - math.floor(math.log10(share)))
    return f"{min(share, 0.999):.{decimals}%}"


def _format_days(days: float) -> str:
    """Format a duration in days, or in hours if it is short and not a whole number of days."""
    hours = round(24 * days)
    return format_count(hours, "hour") if hours % 24 and days < 7 else format_count(round(days), "day")


def _encode_data(selection: RuleSelection, wording: dict[str, object]) -> str:
    """Return the input of page/data.js. Tables are stored by column, which compresses better than by row."""
    data = wording | {
        "rules": _encode_columns(selection.rules),
        "items": _encode_columns(selection.items),
        "edges": _encode_columns(selection.edges),
        "omitted_cells": _encode_columns(selection.omitted_cells),
        "grid": dict(HISTOGRAM_GRID),
        "highlights": selection.highlights,
        "kind_counts": selection.kind_counts,
    }
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def _encode_columns(table: pyarrow.Table) -> dict[str, list[object]]:
    return {name: list(map(_encode_value, values)) for name, values in table.to_pydict().items()}


def _encode_value(value: object) -> object:
    """Round a float to SIGNIFICANT_DIGITS, but keep its integer part. JSON has no infinity, so that becomes text."""
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return "Infinity" if value > 0 else None
    if value.is_integer() or abs(value) >= 10**SIGNIFICANT_DIGITS:
        return round(value)
    rounded = float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return value if rounded == 1 else rounded  # A confidence below 1 must not read as "always".
