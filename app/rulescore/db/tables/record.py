"""Declare a stored table once, as a frozen dataclass from which its SQLAlchemy Table is derived."""

from dataclasses import Field, dataclass, fields
from datetime import datetime
from decimal import Decimal
from types import NoneType
from typing import ClassVar, Union, dataclass_transform, get_args, get_origin

import sqlalchemy as sa

METADATA = sa.MetaData()
"""The tables have no schema here. Each connection maps them to its workspace's schema."""

type Key = str
"""Text that compares and sorts by its bytes."""
type BigInt = int

COLUMN_TYPES: dict[object, sa.types.TypeEngine] = {  # type: ignore[type-arg]
    str: sa.Text(),
    Key: sa.Text().with_variant(sa.Text(collation="C"), "postgresql"),
    int: sa.Integer(),
    BigInt: sa.BigInteger(),
    float: sa.Double(),
    bool: sa.Boolean(),
    datetime: sa.DateTime(),
    Decimal: sa.Numeric(18, 4),
    list[int]: sa.ARRAY(sa.Integer()),
}


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """One row of a stored table. A field is a column, and is nullable if its type includes None."""

    table: ClassVar[sa.Table]
    __dataclass_fields__: ClassVar[dict[str, Field[object]]]

    def __init_subclass__(cls, table: str, primary_key: str | None = None) -> None:
        dataclass(frozen=True, kw_only=True)(cls)
        columns = [_declare_column(field.name, field.type, field.name == primary_key) for field in fields(cls)]
        cls.table = sa.Table(table, METADATA, *columns)


def _declare_column(name: str, annotation: object, is_primary_key: bool) -> sa.Column[object]:
    members = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    column_type = COLUMN_TYPES[members[0]]
    return sa.Column(name, column_type, nullable=NoneType in members, primary_key=is_primary_key, autoincrement=False)
