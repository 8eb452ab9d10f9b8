"""A scoring keeps its filters from one run to the next, so that a run without them mails no opt-out."""

from dataclasses import replace

from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import RulescoreError
from rulescore.files.readers import make_file_absolute
from rulescore.options.base import format_flag
from rulescore.options.scoring import KEPT_FILTERS, NO_FILTER, Score

LIST_OPTIONS = ("offerable", "suppress")


def inherit_filters(options: Score, old: StoredScoring | None) -> tuple[Score, list[str]]:
    """Return the options with the filters of `old` that they do not give, and the names of those filters."""
    given, stored = options.get_given_values(), old.score_options.get_given_values() if old else {}
    inherited = [name for name in KEPT_FILTERS if name in stored and name not in given]
    changes: dict[str, object] = {name: stored[name] for name in inherited}
    for name in set(inherited) & set(LIST_OPTIONS):
        if any(str(source).startswith("<") for source in _as_list(stored[name])):
            raise RulescoreError(
                f'Scoring "{options.scoring_name}" took its {format_flag(name)} list from a data frame, which cannot '
                f"be read again. Give the list again, or remove the filter with {format_flag(name)} {NO_FILTER}."
            )
        changes.setdefault("min_match", given.get("min_match", stored.get("min_match")))
    for name in given.keys() & KEPT_FILTERS:
        values = [
            value for value in _as_list(getattr(options, name)) if not (isinstance(value, str) and value == NO_FILTER)
        ]
        if name in LIST_OPTIONS:
            values = [make_file_absolute(value) for value in values]
        changes[name] = values if isinstance(getattr(options, name), tuple) else next(iter(values), None)
    return replace(options, **changes), inherited  # type: ignore[arg-type]


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]
