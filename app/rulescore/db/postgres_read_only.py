"""Work tables for a PostgreSQL session that cannot create any, as on a standby.

The client holds their rows, and sends them as common table expressions with each statement that names them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import pyarrow as pa

from rulescore.db import postgres_arrow
from rulescore.db.postgres import Postgres

TABLE_NAME = re.compile(r"\bclient_table_\w+")


@dataclass
class ClientTable:
    columns: dict[str, str]
    """The expression that converts each column from text, by its name. The text is `values_0`, `values_1`, ..."""
    chunks: list[list[str]] = field(default_factory=list)
    """For each batch of rows, one array literal per column."""


class ReadOnlyPostgres(Postgres):
    is_read_only = True

    @cached_property
    def _tables(self) -> dict[str, ClientTable]:
        return {}

    def open_connection(self) -> Self:
        sibling = super().open_connection()
        sibling._tables = self._tables
        return sibling

    def start_run(self, run_id: int) -> None:
        """A read-only run is not recorded."""

    def clear_run(self, run_id: int) -> None:
        self._tables.clear()

    def get_work_table_name(self, run_id: int, name: str) -> str:
        return f"client_table_{name}"

    def create(self, table: str, sql: str, sorted_by: str | None = None) -> int:
        columns = self._describe_query(sql)
        probes = ", ".join(
            f"format_type({column.type_code}, -1), pg_collation_for(cast(probe.{self.quote_name(column.name)} as text))"
            for column in columns
        )
        described = self.fetch(f"select {probes} from (select) as one left join (\n{sql}\n) as probe on false")[0]
        self._declare_table(table, [column.name for column in columns], described[::2], described[1::2])
        return self.append(table, sql)

    def append(self, table: str, sql: str) -> int:
        if table not in self._tables:
            return super().append(table, sql)
        given = {column.name for column in self._describe_query(sql)}
        values = (self.quote_name(name) if name in given else "null" for name in self._tables[table].columns)
        arrays = ", ".join(f"coalesce(cast(array_agg(cast({value} as text)) as text), '{{}}')" for value in values)
        row_count, *literals = self.fetch(f"select count(*), {arrays} from (\n{sql}\n) as appended")[0]
        self._tables[table].chunks.append(literals)
        return int(row_count)

    def ingest(self, table: str, rows: pa.RecordBatchReader) -> int:
        data = rows.read_all()
        types = [postgres_arrow.get_postgres_type(column.type, column.name) for column in data.schema]
        self._declare_table(table, data.column_names, types, ['"default"'] * len(types))
        self._tables[table].chunks.append(list(map(postgres_arrow.format_column, data.columns)))
        return len(data)

    def drop(self, table: str) -> None:
        self._tables.pop(table, None)

    def _declare_table(self, table: str, names: Sequence[str], types: Sequence[str], collations: Sequence[str]) -> None:
        expressions = (
            f"cast(values_{index} as {column_type})" + ("" if collation == '"default"' else f" collate {collation}")
            for index, (column_type, collation) in enumerate(zip(types, collations, strict=True))
        )
        self._tables[table] = ClientTable(dict(zip(names, expressions, strict=True)))

    def _bind_tables(self, sql: str, with_rows: bool = True) -> str:
        names = sorted(self._tables.keys() & set(TABLE_NAME.findall(sql)))
        definitions = ",\n".join(f"{name} as materialized ({self._select_rows(name, with_rows)})" for name in names)
        return f"with {definitions}\nselect * from (\n{sql}\n) as bound" if names else sql

    def _select_rows(self, name: str, with_rows: bool) -> str:
        table = self._tables[name]
        columns = ", ".join(f"{value} as {self.quote_name(column)}" for column, value in table.columns.items())
        aliases = ", ".join(f"values_{index}" for index in range(len(table.columns)))
        selects = []
        for chunk in table.chunks if with_rows else [["{}"] * len(table.columns)]:
            arrays = ", ".join(f"cast({self.quote_text(literal)} as text[])" for literal in chunk)
            selects.append(f"select {columns} from unnest({arrays}) as chunk ({aliases})")
        return " union all ".join(selects)
