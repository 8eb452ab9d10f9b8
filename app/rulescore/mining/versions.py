"""Publish a model as a new version, expire old versions, roll back, and drop a model."""

import json
from dataclasses import replace

from rulescore.db.guards import check_guard
from rulescore.db.runner import CatalogRunner
from rulescore.db.runs import get_utc_time
from rulescore.db.tables.models import RulePrecedence, StoredModel, StoredVersion
from rulescore.db.tables.record import Record
from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import BusyError, RulescoreError, format_count
from rulescore.mining.models import RECORD_TYPES, Model, open_model
from rulescore.mining.precedence import store_rule_precedences
from rulescore.options.base import Listing, Options, get_declared_options
from rulescore.options.versions import Rollback
from rulescore.results import Result

KEPT_VERSION_COUNT = 5
VERSION_TABLES: tuple[type[Record], ...] = (StoredVersion, RulePrecedence, *RECORD_TYPES.values())


def publish_model(db: CatalogRunner, model: Model, name: str, options: Options) -> int:
    """Make the model the current version of `name`, in one transaction, and return its number.

    Raise if `model.input_figures` or the rule count fail the guard.
    A run publishes one model at most, since the version takes the run's id.
    """
    db.lock("model", name)
    db.report_progress(f"Storing {name}")
    old = db.catalog.find_one(StoredModel, name=name)
    previous = {"rules": open_model(db, name).metadata.n_rules} if old else None
    figures = dict(model.input_figures)
    if model.metadata.n_rules or options.verb != "tune":  # A tuned model that offers a baseline has no rules.
        figures["rules"] = model.metadata.n_rules
    check_guard(db, f'model "{name}"', options, figures, previous, ("max_age", *get_declared_options(Listing)))
    version: int = old.last_version + 1 if old else 1
    metadata = replace(
        model.metadata,
        model=name,
        version=version,
        command=options.verb,
        options=json.dumps(options.get_given_values()),
        resolved_options=options.serialize(),
        created_at=get_utc_time(),
    )
    older = [
        row for row in db.catalog.find_all(StoredVersion, model=name) if row.version <= version - KEPT_VERSION_COUNT
    ]
    # After a rollback, the previous current version may be old. It is kept as the target of another rollback.
    expired = [row.version_id for row in older if old and row.version_id != old.version_id and _is_unused(db, row)]
    with db.engine.force_join_order(), db.transaction():
        for relation_name, table in RECORD_TYPES.items():
            db.insert_step(table, "catalog:select_all", relation=getattr(model, relation_name))
        metadata = replace(metadata, score_scale=store_rule_precedences(db, model))
        db.catalog.insert(metadata)
        current = {"version_id": metadata.version_id, "last_version": version}
        if old:
            db.catalog.update(StoredModel, {"name": name}, **current)
        else:
            db.catalog.insert(StoredModel(name=name, version_id=metadata.version_id, last_version=version))
        for version_id in expired:
            _delete_version(db, version_id)
    db.engine.vacuum_tables([record_type.table.name for record_type in VERSION_TABLES])
    return version


def rollback(db: CatalogRunner, options: Rollback) -> Result:
    name = options.model
    db.lock("model", name)
    current = open_model(db, name).metadata.version
    target = open_model(db, name, options.version or get_previous_version(db, name, current)).metadata
    db.catalog.update(StoredModel, {"name": name}, version_id=target.version_id)
    notes = [f'Model "{name}" is at version {target.version}, with {format_count(target.n_rules, "rule")}.']
    other_versions = {row.version_id: row.version for row in db.catalog.find_all(StoredVersion, model=name)}
    del other_versions[target.version_id]
    notes += [
        f'Scoring "{scoring.name}" keeps the offers of version {other_versions[scoring.version_id]} '
        "until it is scored again."
        for scoring in db.catalog.find_all(StoredScoring)
        if scoring.version_id in other_versions
    ]
    summary = {"model": name, "version": target.version, "previous": current, "rules": target.n_rules}
    return Result(summary=summary, notes=notes)


def get_previous_version(db: CatalogRunner, name: str, version: int) -> int:
    kept: list[int] = sorted(row.version for row in db.catalog.find_all(StoredVersion, model=name))
    if version == kept[0]:
        raise RulescoreError(
            f'Model "{name}" has no version before {version}. The kept versions are: {", ".join(map(str, kept))}'
        )
    return kept[kept.index(version) - 1]


def drop_model(db: CatalogRunner, name: str) -> None:
    db.lock("model", name)
    db.catalog.get_by_name(StoredModel, name)
    version_ids = [row.version_id for row in db.catalog.find_all(StoredVersion, model=name)]
    for version_id in version_ids:
        db.lock("model version", str(version_id))
    for scoring in db.catalog.find_all(StoredScoring):
        if scoring.version_id in version_ids:
            raise RulescoreError(
                f'Scoring "{scoring.name}" uses model "{name}". Drop it first: rulescore drop scoring {scoring.name}'
            )
    with db.transaction():
        db.catalog.delete(StoredModel, name=name)
        for version_id in version_ids:
            _delete_version(db, version_id)


def _is_unused(db: CatalogRunner, version: StoredVersion) -> bool:
    """Whether no scoring uses a version. If so, none can start to until this run ends."""
    if db.catalog.find_one(StoredScoring, version_id=version.version_id):
        return False  # Return before the lock, which a running scoring of this version holds.
    try:
        db.lock("model version", str(version.version_id))
    except BusyError:
        return False
    return not db.catalog.find_one(StoredScoring, version_id=version.version_id)


def _delete_version(db: CatalogRunner, version_id: int) -> None:
    for table in VERSION_TABLES:
        db.catalog.delete(table, version_id=version_id)
