"""The values of an exported file that describe the whole model."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from rulescore.errors import RulescoreError, UsageError
from rulescore.measures import get_measure
from rulescore.options.scoring import ScoringOptions
from rulescore.options.types import Duration
from rulescore.scoring.ranking import STORED_OPTIONS
from rulescore.scoring.repeats import RepeatCoefficients

TUNED_NUMBERS = ("horizon_days", "intercept", "score_coefficient", "history_coefficient")
TUNED_SETTINGS = (*TUNED_NUMBERS, "repeat_coefficients")
"""They apply only together with the items' weights, which a table of rules lacks."""
VERSION_SETTINGS = (*STORED_OPTIONS, "sequence_window", *TUNED_SETTINGS)
"""Those that are columns of stored_versions."""
NUMBER_SETTINGS = ("n_baskets", "n_baskets_target", "rest_weight", *TUNED_NUMBERS)


@dataclass(frozen=True)
class ModelSettings:
    """A table repeats each in a column, and PMML has each in an Extension of the model."""

    n_baskets: float | None = None
    n_baskets_target: float | None = None
    rank_by: str | None = None
    combine: str | None = None
    fallback: str | None = None
    since: str | None = None
    target: str | None = None
    """With rest_weight and n_baskets_target, it describes the sample that the model was mined on."""
    rest_weight: float | None = None
    sequence_window: str | None = None
    attributes: str | None = None
    """In a table, a JSON array of the attributes' names. PMML marks each item instead."""
    horizon_days: float | None = None
    intercept: float | None = None
    score_coefficient: float | None = None
    history_coefficient: float | None = None
    repeat_coefficients: str | None = None

    @classmethod
    def parse(cls, values: Mapping[str, Any], source_name: str) -> Self:
        """Validate the values that a file states."""
        settings = cls(**values)
        try:
            ScoringOptions(**{name: values[name] for name in STORED_OPTIONS})
        except UsageError as error:
            raise RulescoreError(f"{source_name} sets an option of score wrongly. {error}") from None
        for name, value in settings.list_values().items():
            try:
                _validate_setting(name, value)
            except ValueError, TypeError, OverflowError:
                raise RulescoreError(f'"{value}" is not a valid {name}.', value=value, location=source_name) from None
        if len({values[name] is None for name in ("intercept", "score_coefficient", "history_coefficient")}) > 1:
            raise RulescoreError(f"{source_name} has only some of a tuned model's coefficients. Export it again.")
        return replace(settings, rank_by=settings.rank_by and get_measure(settings.rank_by).name)

    @property
    def attribute_names(self) -> list[str]:
        return list(json.loads(self.attributes or "[]"))

    def list_values(self) -> dict[str, str | float]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def remove_fit(self) -> Self:
        return replace(self, **dict.fromkeys(TUNED_SETTINGS))


SETTINGS = tuple(field.name for field in fields(ModelSettings))


def _validate_setting(name: str, value: Any) -> None:
    match name:
        case "sequence_window":
            is_valid = bool(Duration(value))
        case "attributes":
            is_valid = isinstance(names := json.loads(value), list) and all(isinstance(each, str) for each in names)
        case "repeat_coefficients":
            coefficients = RepeatCoefficients(**json.loads(value))
            is_valid = all(map(math.isfinite, asdict(coefficients).values())) and coefficients.half_life_days > 0
        case _:
            is_valid = name not in NUMBER_SETTINGS or math.isfinite(value)
    if not is_valid:
        raise ValueError(name)
