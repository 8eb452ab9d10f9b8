"""The catalog of measures, as sql/measures.toml declares it."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from rulescore.errors import UsageError, suggest_name


@dataclass(frozen=True)
class Measure:
    name: str
    sql: str
    meaning: str
    lower_is_better: bool = False
    two_sided: bool = False
    """Whether it is as high for negative association as for positive association."""
    stated: bool = False
    derived: bool = False
    stored: bool = False


@cache
def load_measures() -> dict[str, Measure]:
    declared = tomllib.loads(files("rulescore.sql").joinpath("measures.toml").read_text("utf-8"))
    return {name: Measure(name, **fields) for name, fields in declared.items()}


def get_measure(name: str) -> Measure:
    """Return the measure `name`, in any letter case and with hyphens or underscores."""
    key = name.lower().replace("-", "_")
    if key not in load_measures():
        raise UsageError(
            f'There is no measure "{name}".{suggest_name(key, load_measures())}\nThe measures are: '
            f"{', '.join(load_measures())}"
        )
    return load_measures()[key]
