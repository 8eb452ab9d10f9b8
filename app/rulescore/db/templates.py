"""Render the steps in sql/. Every value becomes a quoted literal unless it is marked as Sql."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from types import SimpleNamespace
from typing import Any, Self

import jinja2

from rulescore.db.engine import Engine
from rulescore.db.steps import create_loader
from rulescore.errors import UsageError
from rulescore.measures import load_measures


class Sql(str):
    """SQL code, which a template inserts unquoted. Never wrap users' data in it."""


class Literal(str):
    """A quoted value. The `name` filter quotes the same text as an identifier."""

    raw: str


class _BytecodeCache(jinja2.FileSystemBytecodeCache):
    """Compiled steps, in the user's private temporary directory. Compiling would dominate a short command."""

    @classmethod
    def create_if_possible(cls) -> Self | None:
        with suppress(OSError, RuntimeError):
            return cls(pattern="rulescore-%s.cache")
        return None

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def render(engine: Engine, step: str, values: Mapping[str, object]) -> Sql:
    """Render a step, or the engine's override of it."""
    template = _create_environment(type(engine), engine.schema).get_template(step)
    return Sql(template.render({name: bind(engine, value) for name, value in values.items()}).strip())


def bind(engine: Engine, value: Any) -> object:
    """Convert a value, recursively, into a form that is safe to insert into SQL."""
    match value:
        case None | bool() | int() | Sql():
            return value
        case _ if hasattr(value, "__sql__"):
            return value.__sql__()
        case str():
            if "\0" in value or (not value.isascii() and any("\ud800" <= each <= "\udfff" for each in value)):
                raise UsageError(f"{value!a} contains a NUL or bytes that are not UTF-8. Retype it.")
            literal = Literal(engine.quote_text(value))
            literal.raw = value
            return literal
        case float():
            return Sql(f"cast('{value!r}' as {engine.float_type})")
        case Decimal():
            return Sql(f"{value:f}")
        case datetime():
            return Sql(f"timestamp '{value.isoformat(' ')}'")
        case date():
            return Sql(f"date '{value.isoformat()}'")
        case Mapping():
            return {key: bind(engine, each) for key, each in value.items()}
        case list() | tuple() | range():
            return [bind(engine, each) for each in value]
    fields = dataclasses.fields(value)
    return SimpleNamespace(**{each.name: bind(engine, getattr(value, each.name)) for each in fields if each.repr})


@cache
def _create_environment(engine: type[Engine], schema: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=create_loader(engine.name),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: "null" if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_BytecodeCache.create_if_possible(),
    )
    environment.filters["name"] = lambda literal: engine.quote_name(literal.raw)
    environment.globals |= {"engine": engine, "schema": schema}
    environment.globals["measures"] = list(load_measures().values())
    environment.globals["meanings"] = {name: each.meaning for name, each in load_measures().items()}
    for macros in ("portable", engine.name):
        module = environment.get_template(f"engines/{macros}.sql").module
        environment.globals.update({name: each for name, each in vars(module).items() if name[0] != "_"})
    return environment
