"""A minimal SQLAlchemy dialect that runs Core and Alembic on DuckDB 2. It reflects nothing."""

from typing import Any

import duckdb
from sqlalchemy import Connection, text
from sqlalchemy.dialects import registry
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.engine.interfaces import DBAPIModule


class Cursor:
    """A cursor inside its connection's transaction; DuckDB's own cursor() opens another connection."""

    rowcount = -1

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def close(self) -> None:
        pass


class DriverConnection:
    """A DB-API connection whose commit and rollback do nothing outside a transaction."""

    def __init__(self, native: duckdb.DuckDBPyConnection) -> None:
        self.native = native
        self._in_transaction = False

    def cursor(self) -> Cursor:
        return Cursor(self.native)

    def begin(self) -> None:
        self.native.begin()
        self._in_transaction = True

    def commit(self) -> None:
        if self._in_transaction:
            self._in_transaction = False
            self.native.commit()

    def rollback(self) -> None:
        if self._in_transaction:
            self._in_transaction = False
            self.native.rollback()

    def close(self) -> None:
        self.native.close()


class DuckDBDialect(DefaultDialect):
    name = "duckdb"
    driver = "rulescore"
    default_paramstyle = "qmark"
    supports_statement_cache = True
    supports_native_boolean = True
    supports_native_decimal = True
    supports_multivalues_insert = True
    supports_sane_rowcount = False
    supports_sane_multi_rowcount = False
    postfetch_lastrowid = False
    update_returning = True

    @classmethod
    def import_dbapi(cls) -> DBAPIModule:
        return duckdb  # type: ignore[return-value]

    def do_begin(self, dbapi_connection: Any) -> None:
        dbapi_connection.begin()

    def has_table(self, connection: Connection, table_name: str, schema: str | None = None, **_: object) -> bool:
        found = text(
            "select 1 from duckdb_tables() where database_name = current_database()"
            " and schema_name = coalesce(:schema, current_schema()) and table_name = :table"
        )
        return bool(connection.execute(found, {"schema": schema, "table": table_name}).all())


registry.register("duckdb.rulescore", __name__, DuckDBDialect.__name__)
