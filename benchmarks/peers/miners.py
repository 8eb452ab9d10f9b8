"""Peers that mine. An answer is the number of rules, or of itemsets, and the sum of their counts."""

import tempfile

import polars as pl

from benchmarks.measure import Clock
from benchmarks.peers.scorers import connect_with_tables
from benchmarks.workloads import Mining


def read_baskets(lines: str) -> tuple[list[list[int]], pl.Series]:
    bought = pl.read_parquet(lines)
    names = bought["item"].unique()
    coded = bought.select("basket", pl.col("item").cast(pl.Enum(names)).to_physical())
    return coded.group_by("basket").agg("item")["item"].to_list(), names


def call_pyfim(baskets: list[list[int]], mining: Mining) -> list[tuple[int, tuple[int, ...], int, int, int]]:
    import fim

    # Without an empty basket it leaves out items that are in every basket. Mode "o" thresholds the whole rule.
    baskets.append([])
    limits = {"supp": -mining.min_count, "conf": mining.min_confidence * 100, "zmin": 2, "zmax": mining.max_len}
    return fim.arules(baskets, report="abh", mode="o", **limits)


def pyfim(clock: Clock, lines: str, mining: Mining) -> tuple[int, int]:
    """Borgelt's C, from Parquet to rules in Parquet."""
    import gc

    import pyarrow as pa
    import pyarrow.parquet as pq

    gc.disable()  # Millions of small lists would set the collector off again and again.
    with tempfile.TemporaryDirectory() as directory, clock():
        baskets, names = read_baskets(lines)
        rules, names = call_pyfim(baskets, mining), names.to_arrow()
        rhs, lhs, *counts = ([rule[field] for rule in rules] for field in range(5))
        sides = pa.array(lhs, pa.list_(pa.int32()))
        sides = pa.ListArray.from_arrays(sides.offsets, pa.DictionaryArray.from_arrays(sides.values, names))
        columns = [sides, pa.DictionaryArray.from_arrays(pa.array(rhs, pa.int32()), names), *counts]
        pq.write_table(pa.table(columns, ["lhs", "rhs", "n_both", "n_lhs", "n_rhs"]), f"{directory}/rules.parquet")
    return len(rules), sum(counts[0])


def pyfim_call(clock: Clock, lines: str, mining: Mining) -> tuple[int, int]:
    """The call alone, from Python lists to Python tuples."""
    import gc

    gc.disable()
    baskets, _ = read_baskets(lines)
    with clock():
        rules = call_pyfim(baskets, mining)
    return len(rules), sum(rule[2] for rule in rules)


def mlxtend(clock: Clock, lines: str, mining: Mining) -> tuple[int, int]:
    """FP-growth on a one-hot frame of the frequent items: itemsets only, with no rules."""
    import pandas as pd
    from mlxtend.frequent_patterns import fpgrowth
    from scipy.sparse import csr_matrix

    bought = pl.read_parquet(lines).with_columns(pl.col("basket").rank("dense") - 1)
    basket_count = bought["basket"].n_unique()
    with clock():
        kept = bought.filter(pl.len().over("item") >= mining.min_count).with_columns(pl.col("item").rank("dense") - 1)
        cells = ([1] * len(kept), (kept["basket"], kept["item"]))
        matrix = csr_matrix(cells, (basket_count, kept["item"].max() + 1), dtype=bool)
        frame = pd.DataFrame(matrix.toarray())
        found = fpgrowth(frame, (mining.min_count - 0.5) / basket_count, max_len=mining.max_len)
    return len(found), int((found["support"] * basket_count).round().sum())


def self_joins(clock: Clock, lines: str, mining: Mining, database: str) -> tuple[int, int]:
    """Plain Apriori in SQL: each level joins the baskets of the last one's itemsets to their later items.

    It finds itemsets only, with no rules.
    """
    bought = pl.read_parquet(lines).with_columns(pl.col("item").rank("dense"))
    connection = connect_with_tables({"lines": bought}, database)
    n_itemsets = total = 0
    with clock():
        connection.execute(f"""
            create unlogged table frequent as
            select item, row_number() over (order by count(*), item)::integer as id, count(*) as n
            from lines group by item having count(*) >= {mining.min_count};
            create unlogged table level_1 as select basket, id, id as item from lines join frequent using (item);
            analyze level_1""")
        for size in range(1, mining.max_len + 1):
            found, counts = connection.execute("select count(*), sum(n) from frequent").fetchone()
            n_itemsets, total = n_itemsets + found, total + int(counts or 0)
            if not found or size == mining.max_len:
                break
            longer = f"""select last.basket, last.id as parent, next.item from level_{size} as last
                join level_1 as next on next.basket = last.basket and next.item > last.item"""
            connection.execute(f"""
                drop table frequent;
                create unlogged table frequent as
                select parent, item, row_number() over ()::integer as id, count(*) as n
                from ({longer}) as longer group by parent, item having count(*) >= {mining.min_count};
                analyze frequent""")
            if size + 1 < mining.max_len:
                connection.execute(f"""
                    create unlogged table level_{size + 1} as
                    select basket, id, item from ({longer}) as longer join frequent using (parent, item);
                    analyze level_{size + 1}""")
    return n_itemsets, total
