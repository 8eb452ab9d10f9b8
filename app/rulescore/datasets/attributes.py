"""Collect customers' attributes, and select the customers whose attributes meet a condition."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rulescore.datasets.keys import KeyMapper
from rulescore.datasets.sources import (
    LIMITS,
    Lines,
    find_optional_column,
    get_column_names,
    open_list,
    select_as_text,
)
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, StatementError, UsageError
from rulescore.files.header import get_placeholder_name
from rulescore.files.readers import list_columns
from rulescore.files.type_inference import format_cell
from rulescore.options.datasets import Load


@dataclass(frozen=True)
class AttributeTable:
    """The content of --attributes."""

    names: Sequence[str]
    rows: WorkTable
    """customer, attribute, item"""


def read_attribute_table(catalog_db: CatalogRunner, db: Runner, options: Load) -> AttributeTable | None:
    """Read the columns of --attributes that --attribute names, or else all but the customer's, onto `db`."""
    if options.attributes is None:
        return None
    source_db, source, source_name = open_list(catalog_db, options.attributes, [])
    kinds = source_db.describe_columns(source)
    customer = find_optional_column(
        kinds, options.customer or options.basket, "customer", "customer_id", options.identities_user
    )
    others = {name: kind for name, kind in kinds.items() if name not in (customer, get_placeholder_name(1))}
    if not customer or not others:
        raise UsageError(
            f'{source_name} needs a column called "{options.customer or "customer"}", and a column per attribute.\n'
            + list_columns(kinds)
        )
    columns = {name: column for name in options.attribute if (column := find_optional_column(others, name))}
    columns = columns or {name: name for name in others}
    values = {f"value_{index}": column for index, column in enumerate(columns.values())}
    rows = select_as_text(source_db, source, {"customer": customer} | values)
    cells = source_db.render_subquery("datasets/attributes:unpivot_table", rows=rows, names=list(columns))
    return AttributeTable(list(columns), db.copy_relation(source_db, cells))


def collect_attributes(
    source: Lines,
    purchases: Relation,
    mapper: KeyMapper,
    table: AttributeTable | None,
    keys: dict[str, Relation],
    stored: Relation | None = None,
    with_history: bool = True,
) -> WorkTable | None:
    """Return rows of dataset_attributes. `keys` has id and key by role, and gains the customers of `table`."""
    db, options = source.db, mapper.options
    if not options.has_attributes:
        return None
    line_attributes = {
        column: name
        for column, name in get_column_names(options).items()
        if column.startswith("attribute_") and not (table and name in table.names)
    }
    for column in line_attributes.keys() - source.columns.keys():
        raise UsageError(
            f'--attribute: neither the purchases nor --attributes have a column "{line_attributes[column]}".'
        )
    customers = None
    if table:
        role = mapper.customer_role
        customers = mapper.map_column(role, table.rows, "customer", existing=keys[role])
        keys[role] = mapper.list_keys(customers, keys[role])
    attributes = db.materialize_step(
        "datasets/attributes:collect_attributes",
        purchases=purchases,
        line_attributes=line_attributes,
        has_times="bought_at" in source.columns,
        with_history=with_history,
        table=table and table.rows,
        customers=customers,
        stored=stored if line_attributes else None,
    )
    for invalid in db.fetch_rows(
        "datasets/attributes:find_invalid_attribute",
        attributes=attributes,
        items=keys.get("item"),
        maximum_length=LIMITS["key_length"],
    ):
        problem = f"is longer than {LIMITS['key_length']} characters" if invalid.is_too_long else "is also a product"
        raise RulescoreError(
            f"The attribute {format_cell(invalid.item)} {problem}. Rename its column, or leave it out."
        )
    return attributes


def add_attribute_items(
    db: Runner, products: Relation, attributes: Relation | None
) -> tuple[Relation, Relation | None]:
    """Return all items, and the rows of dataset_attributes in `attributes` with an item_id."""
    if not attributes:
        return products, None
    items = db.render_subquery("datasets/attributes:add_attribute_items", items=products, attributes=attributes)
    return items, db.render_subquery("datasets/attributes:number_attributes", items=items, attributes=attributes)


def select_attributes(db: Runner, history: Relation | None, time: datetime | None = None) -> Sql | None:
    """Return the customer_id and item_id of the attributes that hold now, or that held just before `time`."""
    if not history:
        return None
    return db.render_subquery("datasets/attributes:select_values", history=history, time=time)


def is_attribute_condition(db: Runner, names: Sequence[str], condition: str) -> bool:
    """Whether `condition` is valid SQL on text columns with these names."""
    aliases = _list_aliases(names, condition)
    try:
        db.fetch_rows("datasets/attributes:check_condition", aliases=aliases, condition=Sql(condition))
    except StatementError:
        return False
    return True


def select_segment(
    db: Runner, names: Sequence[str], condition: str, customers: Relation, items: Relation, attributes: Relation
) -> WorkTable:
    """Return the customer_id of each customer whose attributes meet `condition`."""
    try:
        segment = db.materialize_step(
            "datasets/attributes:select_segment",
            aliases=_list_aliases(names, condition),
            condition=Sql(condition),
            customer_column="#customer_id",
            customers=customers,
            items=items,
            attributes=attributes,
        )
    except StatementError as error:
        raise UsageError(
            f"--where is not a condition on the attributes, which are text: {str(error).splitlines()[0]}\n"
            f"The attributes are: {', '.join(names)}",
            option="where",
        ) from None
    if not segment.row_count:
        raise RulescoreError("No customer's attributes meet --where. Their values are case-sensitive.", option="where")
    return segment


def _list_aliases(names: Sequence[str], condition: str) -> list[tuple[str, str]]:
    """Pair each name with its column's name. PostgreSQL lowers an identifier unless it is quoted."""
    return [(name, name if f'"{name}"' in condition else name.lower()) for name in names]
