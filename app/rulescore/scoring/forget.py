"""Remove customers from everything that is stored, and keep them out of later runs."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rulescore.datasets.deletion import FORGOTTEN_KEY, delete_customers, plan_deletions
from rulescore.datasets.key_matching import select_typed_keys
from rulescore.datasets.relations import open_dataset
from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.db.tables.datasets import (
    DatasetAttribute,
    DatasetBasket,
    DatasetCustomer,
    DatasetFile,
    DatasetIdentity,
    DatasetLine,
    DatasetReturn,
    ForgottenCustomer,
    StoredDataset,
)
from rulescore.db.tables.runs import StoredRun
from rulescore.db.tables.scorings import LoggedOffer, ScoredCustomer, StoredOffer, StoredScoring
from rulescore.errors import RulescoreError, UsageError, format_count
from rulescore.files.readers import find_column
from rulescore.options.datasets import Load
from rulescore.options.delivery import Append, Forget
from rulescore.options.population import Sample
from rulescore.options.scoring import Score
from rulescore.results import Result
from rulescore.scoring.lists import find_role_column, open_list_source

CHANGED_TABLES = (
    *(DatasetLine, DatasetCustomer, DatasetBasket, DatasetReturn, DatasetAttribute, DatasetIdentity),
    *(StoredOffer, ScoredCustomer, LoggedOffer, StoredRun),
)
EXPORTING_COMMANDS = frozendict({options.verb: options for options in (Score, Append, Sample)})
"""The recorded commands whose output contains customer keys."""
NAME_OPTIONS = ("name", "dataset", "model", "scoring")
"""Options of a run that name a stored object, and so are never redacted."""
MAX_LISTED_NAMES = 10


def forget(db: CatalogRunner, options: Forget) -> Result:
    _lock_workspace(db)
    db.report_progress("Forgetting")
    datasets = db.catalog.find_all(StoredDataset)
    requested = _read_request(db, options, [dataset.load_options for dataset in datasets])
    forgotten_keys, stored_keys = _resolve_keys(db, requested, datasets, options)
    key_tables = {"requested": requested, "forgotten_keys": forgotten_keys, "stored_keys": stored_keys}
    key_forms = [row.key for row in db.fetch_rows("scoring/forget:list_key_forms", **key_tables)]
    remaining_copies = _list_remaining_copies(db, datasets, key_forms)
    deletions = plan_deletions(db, stored_keys)
    scored = db.materialize_step("scoring/forget:find_scored_customers", stored_keys=stored_keys)
    with db.transaction():
        db.insert_step(ForgottenCustomer, "scoring/forget:select_new_digests", forgotten_keys=forgotten_keys)
        line_counts = delete_customers(db, stored_keys, deletions)
        offer_counts = _delete_offers(db, scored)
        logged_count = db.execute("scoring/forget:delete_logged_offers", stored_keys=stored_keys)
        run_count = _redact_runs(db, key_forms)
    db.engine.vacuum_tables([record_type.table.name for record_type in CHANGED_TABLES])
    removed = [f'{format_count(count, "line")} from dataset "{name}"' for name, count in line_counts.items()]
    removed += [f'{format_count(count, "offer")} from scoring "{name}"' for name, count in offer_counts.items()]
    removed += [f"{format_count(logged_count, 'offer')} from offer_history"] * bool(logged_count)
    removed += [f"keys from the record of {format_count(run_count, 'run')}"] * bool(run_count)
    notes = [
        f"{format_count(requested.row_count, 'key')} matched {format_count(stored_keys.row_count, 'stored key')}.",
        *(f"Removed {each}." for each in removed),
        "Every later load and run excludes these customers, in tables that are read in place too.",
        "forget cannot delete from:",
        *(f"  - {copy}" for copy in remaining_copies),
    ]
    summary = {"datasets": len(line_counts), "lines": sum(line_counts.values()), "scorings": len(offer_counts)}
    return Result(summary=summary | {"offers": sum(offer_counts.values()), "kept_offers": logged_count}, notes=notes)


def _lock_workspace(db: CatalogRunner) -> None:
    """Wait for every run that may have read a customer. Those runs can add names, so repeat until none is new."""
    locked: list[tuple[str, str]] | None = None
    while (resources := _list_lockable_resources(db)) != locked:
        for kind, name in resources:
            db.lock(kind, name)
        locked = resources


def _list_lockable_resources(db: CatalogRunner) -> list[tuple[str, str]]:
    """Return them in the order in which score and load lock them. The last blocks the load of a new dataset."""
    return [
        *sorted(("scoring", scoring.name) for scoring in db.catalog.find_all(StoredScoring)),
        *sorted(("dataset", dataset.name) for dataset in db.catalog.find_all(StoredDataset)),
        ("table", "forgotten_customers"),
    ]


def _read_request(db: CatalogRunner, options: Forget, loads: Sequence[Load]) -> WorkTable:
    requests: dict[str, Relation] = {"customer": select_typed_keys(db, options.customer)} if options.customer else {}
    if options.from_ is not None:
        names = [options.key] if options.key else [load.customer for load in loads if load.customer]
        reader, source, source_name = open_list_source(db, options.from_, [*names, "customer"])
        kinds = reader.describe_columns(source)
        if options.key:
            column = find_column(options.key, kinds, source_name)
        else:
            candidates = {find_role_column(kinds, "customer", name, source_name) or "" for name in names or [""]} - {""}
            if len(candidates) != 1:
                # The columns are not listed, since the first key of a file without a header would be stored.
                raise RulescoreError(
                    f'{source_name} needs exactly one column of keys. Name it "customer" in the header, or give --key.',
                    option="key",
                )
            column = candidates.pop()
        keys = reader.materialize_step(
            "scoring/forget:select_listed_keys", source=source, column=column, kind=kinds[column]
        )
        requests["from"] = db.transfer_table(keys)
    requested = db.materialize_step("scoring/forget:list_requested_keys", requests=requests)
    if blank := db.fetch_rows("scoring/forget:find_blank_keys", requested=requested):
        raise UsageError(f"A key is blank: {_locate_keys(blank)}.", option="customer")
    return requested


def _resolve_keys(
    db: CatalogRunner, requested: WorkTable, datasets: Sequence[StoredDataset], options: Forget
) -> tuple[WorkTable, WorkTable]:
    """Return the folded keys to forget, and their stored forms. Raise for an ambiguous or unknown key."""
    identities: list[Relation] = [db.select_stored_rows(DatasetIdentity)]
    for dataset in datasets:
        if dataset.storage_type == "live" and dataset.load_options.identities:
            identities += filter(None, [open_dataset(db, dataset.name).identities])
    links = db.materialize_step("scoring/forget:list_links", identities=identities)
    values = {"requested": requested, "links": links, "placeholder": FORGOTTEN_KEY}
    if ambiguous := db.fetch_rows("scoring/forget:find_ambiguous_keys", **values):
        raise RulescoreError(
            f"Nothing was removed, because several users share a requested cookie: {_locate_keys(ambiguous)}. "
            "Also give the key of the user who asked."
        )
    forgotten_keys = db.materialize_step("scoring/forget:list_forgotten_keys", **values)
    stored_keys = db.materialize_step(
        "scoring/forget:list_stored_keys", forgotten_keys=forgotten_keys, identities=identities
    )
    if not options.allow_unknown and (
        unknown := db.fetch_rows(
            "scoring/forget:find_unknown_keys",
            requested=requested,
            stored_keys=stored_keys,
            forgotten=db.select_stored_rows(ForgottenCustomer),
        )
    ):
        raise RulescoreError(
            f"Nothing was removed, because no stored customer matches {len(unknown):,} of "
            f"{format_count(requested.row_count, 'key')}: {_locate_keys(unknown)}. Check the spelling. "
            "For a customer who is not loaded or scored yet, give --allow-unknown.",
            option="allow_unknown",
        )
    return forgotten_keys, stored_keys


def _locate_keys(keys: Sequence[Row]) -> str:
    """Identify keys by position, since a run's error is stored."""
    return _join_names(
        [f"data row {row.position:,} of --from" if row.origin == "from" else f"argument {row.position}" for row in keys]
    )


def _delete_offers(db: CatalogRunner, scored: WorkTable) -> dict[str, int]:
    """Delete the customers in `scored`, and return the number of deleted offers by scoring."""
    counts = db.fetch_rows("scoring/forget:count_scored_customers", scored=scored)
    db.execute("scoring/forget:delete_scored_customers", scored=scored)
    for deleted in counts:
        scoring = db.catalog.get_by_name(StoredScoring, deleted.name)
        db.catalog.update(
            StoredScoring,
            {"name": scoring.name},
            n_customers=scoring.n_customers - deleted.customer_count,
            n_served=scoring.n_served - deleted.served_count,
            n_offers=scoring.n_offers - deleted.offer_count,
        )
    return {deleted.name: deleted.offer_count for deleted in counts}


def _compile_key_pattern(key_forms: Iterable[str], texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for the keys that occur in `texts`, as whole words, with any zeros around a number."""
    corpus = "\n".join(set(texts)).lower()
    keys = sorted((key for key in key_forms if key.lower() in corpus), key=len, reverse=True)
    alternatives = "|".join(rf"0*{key}(?:[.,]0+)?" if key.isdecimal() else re.escape(key) for key in keys)
    return re.compile(rf"(?<![^\W_])(?:{alternatives or '(?!)'})(?![^\W_])", re.IGNORECASE)


def _redact_runs(db: CatalogRunner, key_forms: Sequence[str]) -> int:
    """Replace the keys in every run's options and error, and return the number of changed runs."""
    # Raw JSON, since the options of a failed run or of another release may not deserialize.
    runs = [(run, json.loads(run.options)) for run in db.catalog.find_all(StoredRun)]
    values = (value for run, options in runs for value in (run.error, *options.values()))
    texts = (str(text) for value in values for text in (value if isinstance(value, list) else [value]))
    pattern = _compile_key_pattern(key_forms, texts)

    def redact_value(value: object) -> object:
        if isinstance(value, list):
            return list(map(redact_value, value))
        return pattern.sub(FORGOTTEN_KEY, value) if isinstance(value, str) else value

    changed_count = 0
    for run, options in runs:
        redacted = {name: value if name in NAME_OPTIONS else redact_value(value) for name, value in options.items()}
        if redacted != options or redact_value(run.error) != run.error:
            serialized = json.dumps(redacted, ensure_ascii=False)
            db.catalog.update(StoredRun, {"run_id": run.run_id}, options=serialized, error=redact_value(run.error))
            changed_count += 1
    return changed_count


def _list_remaining_copies(db: CatalogRunner, datasets: Sequence[StoredDataset], key_forms: Sequence[str]) -> list[str]:
    """Describe where the customers' data can remain."""
    exports = []
    for command, stored in {(run.command, run.options) for run in db.catalog.find_all(StoredRun, status="done")}:
        if command in EXPORTING_COMMANDS:
            with suppress(UsageError):  # An earlier forget may have redacted a value.
                exports.append(EXPORTING_COMMANDS[command].deserialize(stored))
    loads = {dataset.name: dataset.load_options for dataset in datasets}
    sources: list[object] = [row.file for row in db.catalog.find_all(DatasetFile) if row.file != "the data frame"]
    sources += [source for load in loads.values() for source in (load.table, load.identities, load.attributes)]
    tables = [each.to if each.in_place else each.into for each in exports if isinstance(each, Append)]
    copies = [
        f"the files and tables that datasets are read from{_list_examples(sources)}",
        f"exported files{_list_examples(path for each in exports for path in each.list_outputs())}",
        f"tables that append wrote{_list_examples(tables)}",
        "the counts in models, which name nobody, and include these purchases until you mine again",
    ]
    if locations := _list_examples(scoring.output_location for scoring in db.catalog.find_all(StoredScoring)):
        copies.append(f"offers written to Spark{locations}, until you score again")
    conditions = {name: f"{load.where or ''} {load.query or ''}" for name, load in loads.items()}
    pattern = _compile_key_pattern(key_forms, conditions.values())
    if names := _list_examples(name for name, condition in conditions.items() if pattern.search(condition)):
        copies.append(f"a --where or --query that contains a key, in datasets{names}")
    rewrite = "VACUUM FULL" if db.engine.is_multi_user else "COPY FROM DATABASE into a new file"
    return [*copies, f"backups, logs, and deleted bytes until the database is rewritten ({rewrite})"]


def _list_examples(names: Iterable[object]) -> str:
    """Return the names in parentheses. A data frame is recorded as its type in angle brackets, and is omitted."""
    known = sorted({name for name in names if isinstance(name, str) and not name.startswith("<")})
    return f" ({_join_names(known)})" if known else ""


def _join_names(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_LISTED_NAMES]) + ", …" * (len(names) > MAX_LISTED_NAMES)
