"""Read a stored dataset back with its keys."""

LINES = """
    select lines.*, items.item, customers.customer, baskets.basket
    from rulescore.dataset_lines as lines
    join rulescore.stored_datasets as datasets using (dataset_id)
    join rulescore.dataset_items as items using (dataset_id, item_id)
    left join rulescore.dataset_customers as customers using (dataset_id, customer_id)
    left join rulescore.dataset_baskets as baskets using (dataset_id, basket_id)
    where datasets.name = '{}'
"""


def get_stored_lines(rs, columns="customer item", name="shop"):
    """The dataset's lines as sorted tuples."""
    return sorted((tuple(row[each] for each in columns.split()) for row in rs.sql(LINES.format(name))), key=str)


def write_file(directory, content, name="sales.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def get_notes(result):
    return "\n".join(result.notes)
