"""Options of diff and rollback."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from rulescore.measures import get_measure
from rulescore.options.base import Help, Listing, Options
from rulescore.options.shared import ModelName


@dataclass(frozen=True)
class Diff(Listing):
    """List the rules that came, went or moved between two versions of a model."""

    verb = "diff"
    model: ModelName
    _: KW_ONLY
    old: Annotated[int | None, Help("The version to compare with. Default: the one before --new.", "N", minimum=1)] = (
        None
    )
    new: Annotated[int | None, Help("The version to compare. Default: the current one.", "N", minimum=1)] = None
    measure: Annotated[str, Help("The measure in which rules move.", "MEASURE")] = "confidence"
    min_change: Annotated[
        float, Help("A rule has moved if its measure changed by this much; 0 for any change.", "F", minimum=0)
    ] = 0.01
    only: Annotated[Literal["came", "went", "moved"] | None, Help("List one kind of change.")] = None
    versions: Annotated[bool, Help("List the kept versions instead.")] = False

    def validate(self) -> None:
        get_measure(self.measure)
        for name in ("old", "new", "only"):
            self.check_exclusive("versions", name)


@dataclass(frozen=True)
class Rollback(Options):
    """Make another kept version of a model the current one."""

    verb = "rollback"
    model: ModelName
    _: KW_ONLY
    version: Annotated[int | None, Help("The version to go to. Default: the one before.", "N", minimum=1)] = None
