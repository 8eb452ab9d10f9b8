"""Options of the report command."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from rulescore.errors import UsageError
from rulescore.options.base import Help, Options
from rulescore.options.shared import ModelName, Version
from rulescore.options.types import OutputPath


@dataclass(frozen=True)
class Report(Options):
    """Write a model as one self-contained HTML page."""

    verb = "report"
    model: ModelName
    _: KW_ONLY
    output: Annotated[OutputPath, Help("The .html file to write.", "FILE")]
    scoring: Annotated[
        str | None, Help("Also describe this scoring. Default: the one named like the model.", "SCORING")
    ] = None
    version: Version = None

    def validate(self) -> None:
        if not self.output.lower().endswith((".html", ".htm")):
            raise UsageError(f"--output {self.output} is not an HTML file name. End it with .html.")


@dataclass(frozen=True, kw_only=True)
class ModelScope(Options):
    """The stored options that determine what a model counted, whichever command created it."""

    by: Annotated[str, Help("The unit of the counts: basket or customer.")] = "basket"
    since: Annotated[str | None, Help("The lower bound of the purchase times.")] = None
    until: Annotated[str | None, Help("The upper bound of the purchase times.")] = None
    where: Annotated[str | None, Help("The condition that selected a segment.")] = None
