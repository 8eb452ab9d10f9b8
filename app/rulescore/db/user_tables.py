"""Users' own tables, by the names that users type."""

import re
import unicodedata
from dataclasses import dataclass

from rulescore.db.engine import Row
from rulescore.db.runner import Runner
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, UsageError, suggest_name

QUOTED_NAME = r'"(?:[^"]|"")+"'
NAME = rf"{QUOTED_NAME}|[^.]+"


@dataclass(frozen=True)
class UserTable:
    schema: str | None
    name: str
    sql: Sql
    exists: bool
    is_view: bool = False


def resolve_table(db: Runner, typed: str) -> UserTable:
    """Parse TABLE or SCHEMA.TABLE, and find it in any letter case. Double quotes keep a dot inside a name."""
    if not re.fullmatch(rf"(?:(?:{NAME})\.)?(?:{NAME})", typed):
        raise UsageError(f'"{typed}" is no table name. Write TABLE or SCHEMA.TABLE, and quote a name with a dot.')
    *schemas, name = [
        part[1:-1].replace('""', '"') if re.fullmatch(QUOTED_NAME, part) else part for part in re.findall(NAME, typed)
    ]
    schema = schemas[0] if schemas else None
    matches = [table for table in _list_tables(db, schema) if _fold_name(table.table_name) == _fold_name(name)]
    exact = [table for table in matches if table.table_name == name and schema in (None, table.table_schema)]
    match exact or matches:
        case []:
            return _build_table(db, schema, name, exists=False)
        case [table]:
            return _build_table(db, table.table_schema, table.table_name, exists=True, is_view=table.is_view)
    names = " and ".join(sorted(f'"{table.table_schema}"."{table.table_name}"' for table in matches))
    raise RulescoreError(f"{typed} matches {names}. Type the name in its exact letter case.")


def get_existing_table(db: Runner, typed: str) -> UserTable:
    table = resolve_table(db, typed)
    if not table.exists:
        names = [row.table_name for row in _list_tables(db, table.schema)]
        raise RulescoreError(f'There is no table "{typed}" that this role can read.{suggest_name(table.name, names)}')
    return table


def refuse_wider_readers(db: Runner, source: UserTable) -> None:
    """Raise if storing purchases of `source` would show them to a role that cannot read `source`."""
    if db.engine.is_multi_user and (rows := db.fetch_rows("catalog:list_wider_readers", source=str(source.sql))):
        schema = db.engine.schema
        raise RulescoreError(
            f"This would store a copy of {source.sql} where roles that cannot read it could read the copy: "
            f"{', '.join(row.rolname for row in rows)}. Revoke their SELECT on {schema}.dataset_lines, "
            f"{schema}.customer_items and {schema}.customer_purchases, or use another --schema."
        )


def _list_tables(db: Runner, schema: str | None) -> list[Row]:
    """Names are compared here, since PostgreSQL's lower() depends on the database's locale."""
    tables = db.fetch_rows("catalog:list_user_tables")
    if schema is None:
        return [table for table in tables if table.is_visible]
    return [table for table in tables if _fold_name(table.table_schema) == _fold_name(schema)]


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _build_table(db: Runner, schema: str | None, name: str, exists: bool, is_view: bool = False) -> UserTable:
    sql = Sql(".".join(db.engine.quote_name(part) for part in (schema, name) if part))
    return UserTable(schema, name, sql, exists, is_view)
