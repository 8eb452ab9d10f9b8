"""Options of load."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, format_flag
from rulescore.options.files import FileOptions, wrap_basket_lists
from rulescore.options.shared import Guard
from rulescore.options.types import Duration, InputSource, SqlText

ROLES = ("item", "basket", "customer", "time", "label", "quantity", "value", "weight")
"""What a column of the source can be to a dataset."""
SIDE_INPUTS = ("identities", "attributes", "item_aliases")
"""The files or tables that each append, and each run on a live source, reads again."""
FILE_ONLY_OPTIONS = (
    "append",
    "layout",
    "sheet",
    "separator",
    "quote",
    "no_header",
    "item_separator",
    "encoding",
    "skip",
)
UNUSED_OPTIONS = frozendict(
    lines=(),
    baskets=(*ROLES, "where", "attribute", "item_separator", "no_header"),
    onehot=("item", "label", "quantity", "value", "where", "item_separator"),
)
"""By layout."""
MaxAge = Annotated[
    Duration | None,
    Help("Fail, and keep the old result, if the newest purchase is older than this, such as 2d.", "SPAN"),
]


@dataclass(frozen=True)
class Load(FileOptions):
    """Load purchases as a named dataset, or name a table to read in place."""

    verb = "load"
    files: Annotated[Sequence[InputSource], Help("Files to read; in Python, also data frames.", "FILE")] = ()
    _: KW_ONLY
    name: Annotated[str, Help("The dataset's name.", "DATASET")]
    table: Annotated[str | None, Help("Read this table in place, afresh at each run.", "TABLE")] = None
    query: Annotated[SqlText | None, Help("Read this query in place, afresh at each run.", "SQL")] = None
    layout: Annotated[
        Literal["lines", "baskets", "onehot"],
        Help("A row per purchased item, a basket per line, or a column per item."),
    ] = "lines"
    item: Annotated[str | None, Help("The column that names the item.", "COL")] = None
    basket: Annotated[str | None, Help("The column that names the basket. Default: a customer's day.", "COL")] = None
    customer: Annotated[str | None, Help("The column that names the customer. Default: each basket is one.", "COL")] = (
        None
    )
    time: Annotated[str | None, Help("The column that holds the time of purchase.", "COL")] = None
    label: Annotated[str | None, Help("The column that describes the item.", "COL")] = None
    quantity: Annotated[
        str | None, Help("The column that counts pieces. Under zero is a return, and zero cancels a line.", "COL")
    ] = None
    value: Annotated[str | None, Help("The column that holds what a line is worth.", "COL")] = None
    weight: Annotated[
        str | None, Help("The column that says how many identical baskets this one stands for.", "COL")
    ] = None
    where: Annotated[SqlText | None, Help("Keep only the lines that meet this condition.", "SQL")] = None
    append: Annotated[bool, Help("Add to the dataset, with the options that it was loaded with.")] = False

    ignore_case: Annotated[bool, Help("Merge keys that differ only by letter case, under the commonest spelling.")] = (
        False
    )
    collapse: Annotated[bool, Help("Count identical baskets as one with a weight, so that mining reads less.")] = False
    hierarchy: Annotated[InputSource | None, Help("A file or table that puts items into groups.", "FILE_OR_TABLE")] = (
        None
    )
    hierarchy_item: Annotated[
        str | None, Help("The hierarchy's item column. Default: as --item, or the first.", "COL")
    ] = None
    hierarchy_level: Annotated[
        Sequence[str], Help("A column of groups, from the item's own upwards. Default: all the others.", "COL")
    ] = ()
    identities: Annotated[
        InputSource | None, Help("A file or table that names the user behind a cookie.", "FILE_OR_TABLE")
    ] = None
    identities_cookie: Annotated[str | None, Help("Its cookie column. Default: cookie, or as --customer.", "COL")] = (
        None
    )
    identities_user: Annotated[str | None, Help("Its user column. Default: user, or the other of two.", "COL")] = None
    guest: Annotated[
        Sequence[str],
        Help("A customer key that stands for no customer, such as 0; or none if there is no such key.", "KEY"),
    ] = ()
    attribute: Annotated[Sequence[str], Help("A column with a fact about the customer, such as a country.", "COL")] = ()
    attributes: Annotated[
        InputSource | None, Help("A file or table with a row of such facts per customer.", "FILE_OR_TABLE")
    ] = None
    item_aliases: Annotated[
        InputSource | None, Help("A file or table that names the successor of each replaced item.", "FILE_OR_TABLE")
    ] = None
    guard: Guard = None
    max_age: MaxAge = None

    def __post_init__(self) -> None:
        if baskets := wrap_basket_lists(self.files):
            object.__setattr__(self, "files", [baskets])
            object.__setattr__(self, "layout", "baskets")
        super().__post_init__()

    @property
    def guests(self) -> Sequence[str]:
        return tuple(key for key in self.guest if key != "none")

    @property
    def has_attributes(self) -> bool:
        return bool(self.attribute) or self.attributes is not None

    @property
    def columns(self) -> dict[str, str]:
        """The column named for each role."""
        return {role: name for role in ROLES if (name := getattr(self, role))}

    def validate(self) -> None:
        given = self.get_given_values()
        self.check_exclusive("table", "query")
        if bool(self.files) == bool(self.table or self.query):
            raise UsageError("Give files to load, or else --table or --query.")
        for name in FILE_ONLY_OPTIONS:
            if name in given and not self.files:
                raise UsageError(
                    f"{format_flag(name)} is for files. A table or query is read in place, afresh at each run."
                )
        for name in UNUSED_OPTIONS[self.layout]:
            if name in given:
                raise UsageError(f"--layout {self.layout} takes no {format_flag(name)}.")
        if self.skip and self.layout != "baskets" and not (self.append or self.no_header):
            raise UsageError(
                "--skip needs --layout baskets or --no-header. In other files, the header is found below any title."
            )
        for name in ("hierarchy_item", "hierarchy_level"):
            self.check_dependency(name, "hierarchy")
        for name in ("identities_cookie", "identities_user"):
            self.check_dependency(name, "identities")
        if not self.append:
            self.check_dependency("identities", "customer")
            self.check_dependency("guest", "customer")
            self.check_dependency("max_age", "time")
        if len({name.casefold() for name in self.attribute}) < len(self.attribute):
            raise UsageError("--attribute names the same column twice.", option="attribute")
        super().validate()
