"""Declare an option once, for the command line, Python and job files.

A verb's options are a frozen dataclass. Each field's annotation gives its type and its help;
fields before KW_ONLY are the command's arguments.
"""

import dataclasses
import inspect
import json
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date
from numbers import Integral, Number, Real
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin

from rulescore.errors import UsageError, suggest_name
from rulescore.options.types import DatabaseTarget, InputSource, OutputPath


@dataclass(frozen=True)
class Help:
    text: str
    metavar: str | None = None
    """The value's name in --help."""
    minimum: float | None = None
    maximum: float | None = None


@dataclass(frozen=True)
class Option:
    """One declared field."""

    name: str
    kind: Any
    help: Help
    default: object
    is_multiple: bool
    positional: bool

    @property
    def flag(self) -> str:
        return (self.help.metavar or self.name.upper()) if self.positional else format_flag(self.name)

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def description(self) -> str:
        if self.required:
            return self.help.text if self.positional else f"{self.help.text} Required."
        unset = self.default in (None, ()) or self.kind is bool
        return self.help.text if unset else f"{self.help.text} Default: {self.default}."

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def parse_value(self, value: object) -> object:
        """Return the value in the declared type, or say what is wrong with it."""
        if value is None:
            if self.required:
                raise UsageError(f"{self.flag} is required: {self.help.text}")
            return self.default
        try:
            if self.is_multiple:
                return tuple(map(self._parse_scalar, value if isinstance(value, list | tuple | set) else [value]))
            return self._parse_scalar(value)
        except UsageError as error:
            raise UsageError(error.message, option=self.name, value=value) from None

    def _parse_scalar(self, value: object) -> object:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.choices and value not in self.choices:
            raise UsageError(
                f'{self.flag} is one of {", ".join(self.choices)}, not "{value}".'
                + suggest_name(str(value), self.choices)
            )
        if self.kind is bool and not isinstance(value, bool):
            raise UsageError(f"{self.flag} is true or false, not {value!r}.")
        if isinstance(self.kind, type) and issubclass(self.kind, str):
            return self._parse_text(value, self.kind)
        if self.kind is InputSource and isinstance(value, str | Number | bytes):
            return self._parse_text(value, str)
        if self.kind in (int, float):
            return self._parse_number(value)
        return value

    def _parse_text(self, value: object, text_type: type[str]) -> str:
        if isinstance(value, bool) or not isinstance(value, str | Integral | date):
            raise UsageError(f"{self.flag} takes text, not {value!r}.")
        text = str(value)
        if not text:
            raise UsageError(f"{self.flag} cannot be empty.")
        is_path = self.kind in (InputSource, OutputPath, DatabaseTarget)  # A file's name need not be UTF-8.
        if "\0" in text or not (is_path or text.encode(errors="replace").decode() == text):
            raise UsageError(f"{self.flag} contains a NUL or bytes that are not UTF-8. Retype it.")
        try:
            return text_type(text)
        except ValueError, OverflowError:
            raise UsageError(f'{self.flag} takes {self.kind.expected_form}, not "{text}".') from None

    def _parse_number(self, value: object) -> float:
        expected_type, description = (Integral, "a whole number") if self.kind is int else (Real, "a number")
        if isinstance(value, bool) or not isinstance(value, expected_type) or value != value:
            raise UsageError(f"{self.flag} takes {description}, not {value!r}.")
        if not -(2**63) < value < 2**63 and not (self.kind is float and isinstance(value, float)):  # type: ignore[operator]
            raise UsageError(f"{self.flag} takes a number under 2^63.")
        number: float = self.kind(value)
        minimum, maximum = self.help.minimum, self.help.maximum
        if minimum is not None and number < minimum:
            raise UsageError(f"{self.flag} must be at least {minimum:,}, not {number}.")
        if maximum == 1 and 1 < number <= 100:
            raise UsageError(
                f"{self.flag} is a share between 0 and 1. For {number:g}%, type {self.flag} {number / 100:g}"
            )
        if maximum is not None and number > maximum:
            raise UsageError(f"{self.flag} must be at most {maximum:,}, not {number}.")
        return number


@dataclass(frozen=True)
class Options:
    """The options of one verb. The class's docstring is the verb's help."""

    verb: ClassVar[str]
    private_options: ClassVar[tuple[str, ...]] = ()
    """The options that hold customers' keys, which the record of a run must not store."""

    @classmethod
    def from_values(cls, *arguments: object, **named: object) -> Self:
        """Build the options from users' input, with a clear error for a missing or unknown one."""
        options = get_declared_options(cls)
        positional = [option for option in options.values() if option.positional]
        if positional and positional[-1].is_multiple and len(arguments) > len(positional):
            last = len(positional) - 1
            arguments = (*arguments[:last], arguments[last:])
        if len(arguments) > len(positional):
            raise UsageError(f"{cls.verb} takes {len(positional)} by position; give the others by name.")
        for name in named.keys() - options.keys():
            raise UsageError(f'{cls.verb} has no option "{name}".{suggest_name(name, options)}')
        given = {option.name: value for option, value in zip(positional, arguments, strict=False)} | named
        return cls(**{name: given.get(name) for name in options})

    def __post_init__(self) -> None:
        for name, option in get_declared_options(type(self)).items():
            object.__setattr__(self, name, option.parse_value(getattr(self, name)))
        self.validate()

    def validate(self) -> None:
        """Refuse options that contradict each other."""

    @property
    def needs_work_tables(self) -> bool:
        """Whether a verb that usually only reads has to be a recorded run with these options."""
        return False

    def get_given_values(self) -> dict[str, object]:
        """Return the options that differ from their defaults and are not private, ready for JSON."""
        options = get_declared_options(type(self))
        plain = {name: _convert_to_json(getattr(self, name)) for name in options if name not in self.private_options}
        return {name: value for name, value in plain.items() if value != _convert_to_json(options[name].default)}

    def resolve(self) -> dict[str, object]:
        """Return every option that has a value, defaults included, ready for JSON."""
        values = {name: _convert_to_json(getattr(self, name)) for name in get_declared_options(type(self))}
        return {name: value for name, value in values.items() if value is not None}

    def serialize(self) -> str:
        """Return the stored form. It includes defaults, so that a changed default leaves its meaning as it was."""
        return json.dumps(self.resolve())

    @classmethod
    def deserialize(cls, stored: str) -> Self:
        """Read the output of `serialize`, of this class or of a subclass."""
        known = get_declared_options(cls)
        return cls.from_values(**{name: value for name, value in json.loads(stored).items() if name in known})

    def list_inputs(self) -> dict[str, list[str]]:
        """Return the names of the files or tables that each option reads."""
        inputs = {}
        for name, option in get_declared_options(type(self)).items():
            if option.kind is InputSource:
                values = getattr(self, name) if option.is_multiple else [getattr(self, name)]
                inputs[name] = [value for value in values if isinstance(value, str)]
        return inputs

    def list_outputs(self) -> list[OutputPath]:
        return [value for value in vars(self).values() if isinstance(value, OutputPath)]

    def check_exclusive(self, *names: str) -> None:
        both = [format_flag(name) for name in names if name in self.get_given_values()]
        if len(both) > 1:
            raise UsageError(f"{' and '.join(both)} exclude each other. Give one of them.")

    def check_dependency(self, name: str, other: str) -> None:
        if name in self.get_given_values() and other not in self.get_given_values():
            raise UsageError(f"{format_flag(name)} needs {format_flag(other)}.")


@dataclass(frozen=True)
class Listing(Options):
    """The options of every verb that lists rows."""

    _: KW_ONLY
    limit: Annotated[int | None, Help("Return at most this many rows.", "N", minimum=0)] = None
    output: Annotated[OutputPath | None, Help("Write the rows to a .csv, .parquet or .xlsx file.", "FILE")] = None
    raw: Annotated[bool, Help("In CSV, leave text that a spreadsheet would run as a formula as it is.")] = False


def get_declared_options(options: type[Options]) -> frozendict[str, Option]:
    """Return a verb's options by name: arguments first, and those of Listing last."""
    found = []
    for field in dataclasses.fields(options):
        kind, help = get_args(field.type)
        if get_origin(kind) in (Union, UnionType):
            kind = next(member for member in get_args(kind) if member is not NoneType)
        is_multiple = get_origin(kind) is Sequence
        kind = get_args(kind)[0] if is_multiple else kind
        found.append(Option(field.name, kind, help, field.default, is_multiple, not field.kw_only))
    shared = Listing.__annotations__ if issubclass(options, Listing) else {}
    found.sort(key=lambda option: (not option.positional, option.name in shared))
    return frozendict({option.name: option for option in found})


def build_signature(options: type[Options]) -> inspect.Signature:
    """Return the signature that help() shows for a verb's method."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [
        inspect.Parameter(
            option.name,
            this.POSITIONAL_OR_KEYWORD if option.positional else this.KEYWORD_ONLY,
            default=this.empty if option.required else option.default,
        )
        for option in get_declared_options(options).values()
    ]
    return inspect.Signature([this, *parameters])


def format_flag(name: str) -> str:
    """A trailing underscore only keeps a name such as `from_` from being a Python keyword."""
    return "--" + name.rstrip("_").replace("_", "-")


def _convert_to_json(value: object) -> object:
    if isinstance(value, tuple):
        return [_convert_to_json(each) for each in value]
    return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"
