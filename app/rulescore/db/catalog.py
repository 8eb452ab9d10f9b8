"""Small reads and writes of stored tables as typed records, filtered by equality on their columns."""

from dataclasses import asdict

import sqlalchemy as sa

from rulescore.db.engine import Database
from rulescore.db.tables.datasets import StoredDataset
from rulescore.db.tables.models import StoredModel
from rulescore.db.tables.record import Record
from rulescore.db.tables.runs import Counter
from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import RulescoreError, suggest_name

NAMED_RECORDS = frozendict(
    {StoredDataset: ("dataset", "load"), StoredModel: ("model", "mine"), StoredScoring: ("scoring", "score")}
)
"""The term for each record type that users address by name, and the command that creates one."""


class Catalog:
    def __init__(self, engine: Database) -> None:
        self._engine = engine
        self._unstored_counts: dict[str, int] = {}

    def find_all[R: Record](self, record_type: type[R], /, **where: object) -> list[R]:
        # A user's integer may exceed its column's type, to which SQLAlchemy would cast it.
        where |= {name: sa.literal(value, sa.BigInteger()) for name, value in where.items() if type(value) is int}
        with self._engine.transaction() as connection:
            rows = connection.execute(sa.select(record_type.table).filter_by(**where))
            return [record_type(**row._asdict()) for row in rows]

    def find_one[R: Record](self, record_type: type[R], /, **where: object) -> R | None:
        return next(iter(self.find_all(record_type, **where)), None)

    def get_by_name[R: (StoredDataset, StoredModel, StoredScoring)](self, record_type: type[R], name: str) -> R:
        """Return the dataset, model or scoring called `name`, or raise an error that lists the existing names."""
        if record := self.find_one(record_type, name=name):
            return record
        term, command = NAMED_RECORDS[record_type]
        names = sorted(record.name for record in self.find_all(record_type))
        hint = f"The {term}s are: {', '.join(names)}" if names else f"Create one with: rulescore {command}"
        raise RulescoreError(f'There is no {term} "{name}".{suggest_name(name, names)}\n{hint}')

    def insert(self, *records: Record) -> None:
        """Insert records of one type."""
        if records:
            self._execute(sa.insert(records[0].table).values([asdict(record) for record in records]))

    def update(self, record_type: type[Record], where: dict[str, object], /, **values: object) -> None:
        self._execute(sa.update(record_type.table).filter_by(**where).values(values))

    def delete(self, record_type: type[Record], /, **where: object) -> None:
        self._execute(sa.delete(record_type.table).filter_by(**where))

    def reserve_ids(self, counter: str, count: int = 1) -> int:
        """Reserve `count` consecutive unused ids, and return the first. Call it outside a transaction."""
        if self._engine.is_read_only:  # The ids never reach a stored table, so they need only be unique in this run.
            offset = self._unstored_counts.get(counter, 0)
            self._unstored_counts[counter] = offset + count
            return self.find_all(Counter, name=counter)[0].last_id + offset + 1
        last_id = Counter.table.c.last_id
        advance = sa.update(Counter.table).filter_by(name=counter).values(last_id=last_id + count)
        with self._engine.transaction() as connection:
            return int(connection.execute(advance.returning(last_id)).all()[0].last_id) - count + 1

    def _execute(self, statement: sa.Executable) -> None:
        with self._engine.transaction() as connection:
            connection.execute(statement)
