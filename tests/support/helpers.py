"""Short ways to load baskets and to read results back."""

import random

import pyarrow as pa
from hypothesis import strategies as st

ITEMS = ["a", "b", "c", "d", "e", "B", "a b", "é", "a,b"]

baskets_of_items = st.lists(st.lists(st.sampled_from(ITEMS), min_size=1, max_size=6), min_size=4, max_size=25)


def parse_baskets(text):
    """'2×ab c' is two baskets of a and b, and one of c."""
    parts = (part.rpartition("×") for part in text.split())
    return [list(items) for times, _, items in parts for _ in range(int(times or 1))]


def generate_baskets(seed, n_baskets, n_items, longest=8):
    """Baskets in which early items are much more common than late ones."""
    draw = random.Random(seed)
    items, weights = [f"i{number}" for number in range(n_items)], [1 / (rank + 1) for rank in range(n_items)]
    return [sorted(set(draw.choices(items, weights, k=draw.randint(1, longest)))) for _ in range(n_baskets)]


def load_baskets(rs, baskets, name="shop", **options):
    """Load lists of items. Each basket is a customer, numbered from 1."""
    lines = [{"basket": number, "item": item} for number, items in enumerate(baskets, 1) for item in items]
    return rs.load(
        pa.Table.from_pylist(lines),
        name=name,
        item="item",
        basket="basket",
        **{"guard": 0, "item_separator": "none"} | options,
    )


def load_lines(rs, columns, rows, name="shop", **options):
    """Load tuples whose columns are named after their roles, such as 'customer item time'."""
    roles = columns.split()
    table = pa.table(dict(zip(roles, zip(*rows, strict=True), strict=True)))
    return rs.load(table, name=name, **{role: role for role in roles}, **{"guard": 0} | options)


def mine_baskets(rs, baskets, model="m", **options):
    """Load baskets as "shop" and mine them, at a count of 1 unless told otherwise."""
    load_baskets(rs, parse_baskets(baskets) if isinstance(baskets, str) else baskets)
    return rs.mine(
        "shop", model=model, **({} if "min_support" in options else {"min_count": 1}) | {"guard": 0} | options
    )


def get_column(result, name):
    return [row[name] for row in result]


def group_values(result, key, value):
    groups = {}
    for row in result:
        groups.setdefault(row[key], []).append(row[value])
    return groups


def get_itemsets(rs, model="m"):
    """Map each itemset, as a sorted tuple, to its row of the itemsets view."""
    items = group_values(rs.sql(f"select * from itemset_items where model = '{model}'"), "itemset_id", "item")
    return {tuple(sorted(items[row["itemset_id"]])): row for row in rs.itemsets(model)}


def get_rules(rs, model="m", form="positive"):
    """Map each rule of a form, as (sorted left side, right side), to its row."""
    items = group_values(rs.sql(f"select * from rule_items where model = '{model}'"), "rule_id", "item")
    rows = [row for row in rs.rules(model) if row["form"] == form]
    return {(tuple(sorted(items.get(row["rule_id"], []))), row["rhs"]): row for row in rows}


def get_offers(rs, scoring="m"):
    """Map each customer to their offers in order, as (item, left side's text)."""
    offers = {}
    for row in rs.scores(scoring):
        offers.setdefault(row["customer"], []).append((row["item"], row["lhs"]))
        assert row["rank"] == len(offers[row["customer"]])
    return offers
