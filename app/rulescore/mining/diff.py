"""Compare two versions of a model."""

from rulescore.db.runner import CatalogRunner
from rulescore.db.templates import Sql
from rulescore.listing import list_rows
from rulescore.measures import get_measure
from rulescore.mining.models import open_model
from rulescore.mining.versions import get_previous_version
from rulescore.options.versions import Diff
from rulescore.results import Result


def diff(db: CatalogRunner, options: Diff) -> Result:
    name = options.model
    new = open_model(db, name, options.new)
    if options.versions:
        result = list_rows(db, "mining/diff:list_versions", options, model=name)
        result.brief = ("version", "is_current", "created_at", "n_rules", "n_baskets", "scorings")
        return result
    old = open_model(db, name, options.old or get_previous_version(db, name, new.metadata.version))
    measure = Sql(get_measure(options.measure).name)
    changes = db.render_subquery(
        "mining/diff:compare_rules",
        models={"old": old, "new": new},
        measured={"old": old.select_measured_rules(db), "new": new.select_measured_rules(db)},
        measure=measure,
        min_change=options.min_change,
    )
    result = list_rows(db, "mining/diff:list_changes", options, changes=changes, measure=measure, only=options.only)
    counts = db.fetch_row("mining/diff:count_changes", changes=changes)
    result.summary |= {"model": name, "old": old.metadata.version, "new": new.metadata.version, **counts._asdict()}
    result.brief = ("change", "lhs", "rhs", "form", f"old_{measure}", f"new_{measure}", "old_n_both", "new_n_both")
    result.notes.append(
        f'Model "{name}", version {old.metadata.version} to {new.metadata.version}: {counts.came:,} came, '
        f"{counts.went:,} went, {counts.moved:,} moved in {measure}, and {counts.stayed:,} stayed."
    )
    return result
