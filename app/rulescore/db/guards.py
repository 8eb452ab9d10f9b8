"""Refuse to replace a result when a run's input or output is far smaller than in recent successful runs."""

import hashlib
import json
from collections.abc import Collection, Mapping

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.runs import RunFigure
from rulescore.errors import RulescoreError
from rulescore.options.base import Options

DEFAULT_GUARD = 0.5
RECENT_RUN_COUNT = 7


def check_guard(
    db: CatalogRunner,
    subject: str,
    options: Options,
    figures: Mapping[str, int],
    previous: Mapping[str, int] | None,
    ignored_options: Collection[str] = (),
) -> None:
    """Raise if a figure is under --guard times its maximum in recent runs, and otherwise record the figures.

    `subject` names the result, such as 'model "offers"', and `figures` maps units such as "lines" to counts.
    `previous` has the figures stored with the result that this run replaces, and is None if there is no such result.
    Without --guard, only runs with the same options count, apart from `ignored_options`.
    """
    guard: float | None = getattr(options, "guard", None)
    compared = {name: value for name, value in options.resolve().items() if name not in ("guard", *ignored_options)}
    signature = hashlib.sha256(json.dumps(compared, sort_keys=True).encode()).hexdigest()
    if previous is not None:
        recent = db.fetch_rows(
            "catalog:find_recent_figures", subject=subject, signature=signature, count=RECENT_RUN_COUNT
        )
        # A result from storage format 0001 has no figures to compare options with. Jobs guarded it regardless.
        is_unrecorded = db.context.job and not db.catalog.find_one(RunFigure, subject=subject)
        expected = (dict(previous) if guard or is_unrecorded else {}) | {row.unit: row.figure for row in recent}
        minimum_share = DEFAULT_GUARD if guard is None else guard
        for unit, figure in figures.items():
            if figure < minimum_share * expected.get(unit, 0):
                raise RulescoreError(
                    f"This run has {figure:,} {unit} where a recent one had {expected[unit]:,}, so the old {subject} "
                    "is kept. Check the source data. "
                    "If the drop is right, run again with --guard 0 (guard = 0 in a job).",
                    option="guard",
                )
    if db.engine.is_read_only:
        return
    run_id, is_baseline = db.context.run_id, guard == 0 or previous is None
    db.execute("catalog:delete_old_figures", subject=subject, run_id=run_id, count=RECENT_RUN_COUNT)
    db.catalog.insert(
        *(
            RunFigure(
                run_id=run_id, subject=subject, signature=signature, unit=unit, figure=figure, is_baseline=is_baseline
            )
            for unit, figure in figures.items()
        )
    )
