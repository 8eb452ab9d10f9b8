"""Write offers to users' tables. Only the tables and columns that append created are changed."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from rulescore.db import user_tables
from rulescore.db.runner import CatalogRunner, Relation
from rulescore.db.tables.scorings import StoredScoring
from rulescore.db.templates import Sql
from rulescore.db.user_tables import UserTable
from rulescore.errors import BusyError, RulescoreError, format_count
from rulescore.options.delivery import Append
from rulescore.scoring.offer_columns import Layout, find_ranked_columns
from rulescore.scoring.offer_join import OfferJoin

LOCK_TIMEOUT_MILLISECONDS = 200
"""Other sessions queue behind a statement that waits for a lock, so it waits only this long."""
RETRY_DELAY_SECONDS = 0.5
COPY_REMARK = ", which replaces this whole table"
MARKER = re.compile(
    rf"An offer, written by rulescore append(?P<copy>{COPY_REMARK})?\."
    r"(?: Options:(?P<per_item> --per-item)? --prefix (?P<prefix>.+))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Marker:
    """The comment by which append recognizes a column that it wrote."""

    is_copy: bool
    """Whether --into created the column's table."""
    per_item: bool
    prefix: str | None
    """None in a comment of release 0.1.0."""

    @classmethod
    def parse(cls, comment: str | None) -> Self | None:
        match = MARKER.fullmatch(comment or "")
        return cls(bool(match["copy"]), bool(match["per_item"]), match["prefix"]) if match else None

    def format_comment(self) -> str:
        options = f"{' --per-item' * self.per_item} --prefix {self.prefix}"
        return f"An offer, written by rulescore append{COPY_REMARK * self.is_copy}. Options:{options}"


def find_own_columns(
    db: CatalogRunner, table: UserTable, layout: Layout, scoring: StoredScoring, options: Append
) -> dict[str, Marker]:
    """Return the columns of `table` that an append with the same --prefix and --per-item wrote."""
    markers = _read_markers(db, table)
    unattributed = [name for name, marker in markers.items() if marker.prefix is None]
    inferred = set(layout.names)
    if unattributed and options.per_item:
        values = {"version_id": scoring.version_id, "prefix": options.prefix, "names": unattributed}
        inferred |= {row.name for row in db.fetch_rows("scoring/customer_tables:find_item_columns", **values)}
    elif unattributed:
        inferred |= set(find_ranked_columns(unattributed, options.prefix))
    return {
        name: marker
        for name, marker in markers.items()
        if (marker.prefix, marker.per_item) == (options.prefix, options.per_item)
        or (marker.prefix is None and name in inferred)
    }


def update_in_place(
    db: CatalogRunner,
    table: UserTable,
    join: OfferJoin,
    own_columns: Mapping[str, Marker],
    options: Append,
    log_delivery: Callable[[], None],
) -> int:
    """Write the offers of `join` to the rows whose offers change, and return their count."""
    layout, changes = join.layout, join.materialize_changes()
    new_types = {column.name: column.type for column in layout.columns if column.name not in own_columns}
    marker = Marker(False, options.per_item, options.prefix)
    markers = dict.fromkeys(new_types, marker)
    markers |= {name: replace(marker, is_copy=old.is_copy) for name, old in own_columns.items() if old.prefix is None}

    def add_columns() -> None:
        _alter_columns(db, table, new_types, {}, [])
        _write_markers(db, table, markers)

    def update_rows() -> int:
        stale_names = [name for name in own_columns if name not in layout.names]
        values = {"table": table, "key": join.target.key, "names": layout.names, "stale_names": stale_names}
        row_count = db.execute("scoring/customer_tables:update_offers", changes=changes, **values)
        row_count += db.execute("scoring/customer_tables:clear_keyless_rows", **values)
        log_delivery()
        return row_count

    if markers:  # In its own transaction, since ALTER TABLE blocks readers until it commits.
        _commit_with_retries(db, table, add_columns)
    return _commit_with_retries(db, table, update_rows)


class TableCopy:
    """The table of --into. It is altered and refilled, never recreated, so grants, policies and views survive."""

    def __init__(self, db: CatalogRunner, name: str, source: UserTable | None, options: Append) -> None:
        self._db, self._source, self._options = db, source, options
        self.table = user_tables.resolve_table(db, name)
        if self.table == source:
            raise RulescoreError(
                f"--into names the customer table itself. To add columns to {name}, use --in-place.", option="into"
            )
        self._markers = _read_markers(db, self.table) if self.table.exists else {}
        if self.table.exists and not any(marker.is_copy for marker in self._markers.values()):
            raise RulescoreError(
                f"{name} exists, and append did not write it. Drop it, or choose another --into.", option="into"
            )

    def write(self, rows: Relation, layout: Layout, log_delivery: Callable[[], None]) -> tuple[int, list[str]]:
        """Replace the table's rows with `rows`. Return the row count and notes."""
        db, table = self._db, self.table
        empty_table = db.materialize_step("scoring/customer_tables:select_no_rows", rows=rows)
        types = _read_types(db, empty_table.name)
        marker = Marker(True, self._options.per_item, self._options.prefix)
        markers = {name: marker for name in layout.names if self._markers.get(name) != marker}
        markers |= {name: marker for name, old in self._markers.items() if old.prefix is None}
        is_unsecured = not table.exists or any(old.prefix is None for old in self._markers.values())

        def replace_rows() -> tuple[int, list[str]]:
            if not table.exists:
                db.execute("scoring/customer_tables:create_table", table=table, rows=empty_table)
            old_types = _read_types(db, table.sql)
            notes = []
            if is_unsecured and db.engine.is_multi_user:
                notes += self._secure_table([name for name in types if name not in layout.names])
            withheld = self._find_withheld_columns([name for name in types if name not in (*old_types, *layout.names)])
            notes += withheld.values()
            names = [name for name in types if name not in withheld]
            _alter_columns(
                db,
                table,
                added={name: types[name] for name in names if name not in old_types},
                retyped={name: types[name] for name in names if old_types.get(name, types[name]) != types[name]},
                # An offer column that is not written stays, empty, since views on the table may select it.
                dropped=[name for name in old_types if name not in types and name not in self._markers],
            )
            _write_markers(db, table, markers)
            if table.exists:
                db.execute("scoring/customer_tables:delete_rows", table=table)
            row_count = db.insert_step(table.sql, "scoring/append:select_columns", source=rows, columns=names)
            log_delivery()
            return row_count, notes

        return _commit_with_retries(db, table, replace_rows)

    def _secure_table(self, copied_columns: list[str]) -> list[str]:
        """Give the table a replica identity, and revoke default privileges from roles that cannot read the source."""
        self._db.execute("scoring/customer_tables:set_replica_identity", table=self.table)
        roles = self._list_wider_readers(copied_columns, only_defaults=True)
        if not roles:
            return []
        self._db.execute("scoring/customer_tables:revoke_privileges", table=self.table, roles=roles)
        return [
            f"Revoked the default privileges of {', '.join(roles)} on {self._options.into}, since they may not be "
            f"able to read {self._options.source_name}. To allow it, run GRANT SELECT on {self._options.into}."
        ]

    def _find_withheld_columns(self, new_columns: list[str]) -> dict[str, str]:
        """Return a note for each new customer column that existing grants would disclose, unless --columns chose it."""
        if self._options.columns or not self._db.engine.is_multi_user:
            return {}
        return {
            name: f'Left out the new column "{name}", since {format_count(len(roles), "role")} ({", ".join(roles)}) '
            f"can read {self._options.into} and not that column of {self._options.source_name}. "
            "To copy it, list it in --columns."
            for name in new_columns
            if (roles := self._list_wider_readers([name], only_defaults=False))
        }

    def _list_wider_readers(self, columns: list[str], only_defaults: bool) -> list[Sql]:
        rows = self._db.fetch_rows(
            "scoring/customer_tables:list_wider_readers",
            table=str(self.table.sql),
            source=self._source and str(self._source.sql),
            columns=columns,
            only_defaults=only_defaults,
        )
        return [Sql(row.quoted_role) for row in rows]


def _commit_with_retries[T](db: CatalogRunner, table: UserTable, write: Callable[[], T]) -> T:
    """Call `write` in a transaction. While a lock is unavailable, roll back and retry for up to --wait seconds."""
    deadline = None
    while True:
        try:
            with db.transaction():
                if db.engine.is_multi_user:
                    db.execute("scoring/customer_tables:set_lock_timeout", milliseconds=LOCK_TIMEOUT_MILLISECONDS)
                return write()
        except BusyError:
            deadline = deadline or time.monotonic() + db.engine.settings.wait
            if time.monotonic() >= deadline:
                raise BusyError(f"Another session has locked {table.sql}. Try again later, or raise --wait.") from None
            time.sleep(RETRY_DELAY_SECONDS)


def _read_markers(db: CatalogRunner, table: UserTable) -> dict[str, Marker]:
    rows = db.fetch_rows("scoring/customer_tables:list_column_comments", table=table)
    return {row.column_name: marker for row in rows if (marker := Marker.parse(row.comment))}


def _write_markers(db: CatalogRunner, table: UserTable, markers: Mapping[str, Marker]) -> None:
    if markers:
        comments = [(name, marker.format_comment()) for name, marker in markers.items()]
        db.execute("scoring/customer_tables:comment_columns", table=table, comments=comments)


def _read_types(db: CatalogRunner, table_name: Sql) -> dict[str, Sql]:
    rows = db.fetch_rows("scoring/customer_tables:list_column_types", table=table_name, name=str(table_name))
    return {row.column_name: Sql(row.column_type) for row in rows}


def _alter_columns(
    db: CatalogRunner, table: UserTable, added: Mapping[str, Sql], retyped: Mapping[str, Sql], dropped: list[str]
) -> None:
    if added or retyped or dropped:
        values = {"added": list(added.items()), "retyped": list(retyped.items()), "dropped": dropped}
        db.execute("scoring/customer_tables:alter_columns", table=table, **values)
