"""Options of sample and visitors."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Listing, Options
from rulescore.options.shared import DatasetName, Seed
from rulescore.options.types import InputSource, OutputPath


@dataclass(frozen=True)
class Sample(Options):
    """Oversample a rare target, as a new dataset.

    It holds every basket with the target and a seeded share of the rest. Models mined on it report the
    full dataset's support, confidence and lift.
    """

    verb = "sample"
    dataset: DatasetName
    _: KW_ONLY
    target: Annotated[str, Help("The rare item.", "ITEM")]
    name: Annotated[str, Help("The sample's name.", "DATASET")]
    density: Annotated[float, Help("The share of the sample's baskets that hold the target.", "F", maximum=1)] = 0.5
    weights: Annotated[bool, Help("Keep every basket, and reach the density by weights in --output.")] = False
    include_anonymous: Annotated[bool, Help("Count baskets that have no customer towards the density.")] = False
    seed: Seed = 0
    output: Annotated[
        OutputPath | None, Help("Also write the sample, with weights, to a .csv, .parquet or .xlsx file.", "FILE")
    ] = None
    raw: Annotated[bool, Help("In CSV, leave text that a spreadsheet would run as a formula as it is.")] = False

    def validate(self) -> None:
        if not 0 < self.density < 1:
            raise UsageError("--density must be above 0 and below 1. For as many baskets with as without, type 0.5.")
        if self.name == self.dataset:
            raise UsageError("The sample would replace the dataset that it is drawn from. Choose another --name.")


@dataclass(frozen=True)
class Visitors(Listing):
    """Estimate the people behind a log of cookies.

    Registered users show how many cookies one person has, and the others are taken to be like them.
    """

    verb = "visitors"
    log: Annotated[InputSource, Help("The log: a file or table; in Python, also a data frame.", "FILE")]
    _: KW_ONLY
    cookie: Annotated[str, Help("The column that names the cookie.", "COL")] = "cookie"
    time: Annotated[str, Help("The column that holds the time of the visit.", "COL")] = "time"
    user: Annotated[
        str | None, Help("The column that names the registered user, where known. Default: user or user_id.", "COL")
    ] = None
    period: Annotated[
        Literal["day", "week", "month", "quarter", "year"], Help("The period within which a person counts once.")
    ] = "month"
    hash_bits: Annotated[
        int | None, Help("Cookies are hashes of this many bits: correct for collisions.", "N", minimum=1, maximum=256)
    ] = None
    expiry_days: Annotated[
        float | None, Help("Cookies expire after this many days: tell expiry from deleting.", "DAYS", maximum=36_500)
    ] = None
    date_format: Annotated[str | None, Help("How times are written, as for load.", "FORMAT")] = None
    sheet: Annotated[str | None, Help("The sheet to read, in a workbook that has several.", "NAME")] = None

    def validate(self) -> None:
        if self.expiry_days is not None and self.expiry_days <= 0:
            raise UsageError("--expiry-days must be above 0. For cookies that never expire, leave it out.")
