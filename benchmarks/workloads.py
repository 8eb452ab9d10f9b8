"""The data: Parquet files of basket and item, from a directory of real data or generated to resemble it."""

from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

duckdb.execute("set enable_progress_bar = false")


@dataclass(frozen=True)
class Mining:
    data: str
    min_count: int
    max_len: int = 99
    min_confidence: float = 0.1


@dataclass(frozen=True)
class Scoring:
    rules: Mining
    customers: str


SCORINGS = {
    "short": Scoring(Mining("retail", 18, 5), "retail×12"),
    "long": Scoring(Mining("invoices", 37, 4), "histories×25"),
    "light": Scoring(Mining("T10I4D100K", 500, 4), "T10I4D100K×10"),
    "grocer": Scoring(Mining("retail", 60, 2), "households×8"),
    "many": Scoring(Mining("retail", 7, 5), "retail×12"),
}
SYNTHETIC_SHAPES = {
    "groceries": (9_835, 169, 4.4, 0.7),
    "retail": (88_162, 16_470, 10, 0.9),
    "T10I4D100K": (100_000, 870, 10, 0.3),
    "invoices": (18_536, 3_665, 21, 0.6),
    "histories": (4_339, 3_665, 61, 0.6),
}
"""Baskets, items, mean length and skew of the generated sparse data."""
DENSE_SYNTHETIC_SHAPES = {"chess": (3_196, 37, 0.6), "mushroom": (8_124, 23, 0.35)}
ONLINE_RETAIL = {"invoices": "InvoiceNo", "histories": "CustomerID"}


def generate(basket_count: int, item_count: int, length: float, skew: float, seed: int = 0) -> pa.Table:
    """Baskets of single items drawn by a power law, and of groups of items that go together."""
    draw = np.random.default_rng(seed)
    weights = 1 / np.arange(1, item_count + 1) ** skew
    singles = np.repeat(np.arange(basket_count), draw.geometric(min(1, 1.5 / length), basket_count))
    groups = draw.integers(item_count, size=(max(item_count // 8, 1), 4))
    buyers = draw.integers(basket_count, size=int(basket_count * length / 8))
    bought = groups[(len(groups) * draw.random(len(buyers)) ** 2).astype(int)]
    kept = draw.random(bought.shape) < 0.7
    baskets = np.concatenate([singles, np.repeat(buyers, 4)[kept.ravel()]])
    items = np.concatenate([draw.choice(item_count, len(singles), p=weights / weights.sum()), bought[kept]])
    return pa.table({"basket": baskets, "item": items})


def generate_dense(basket_count: int, attribute_count: int, minimum_share: float) -> pa.Table:
    """Every basket has one of two values for each attribute."""
    draw = np.random.default_rng(0)
    rare = draw.random((basket_count, attribute_count)) > np.linspace(minimum_share, 0.97, attribute_count)
    items = (2 * np.arange(attribute_count) + rare).ravel()
    return pa.table({"basket": np.repeat(np.arange(basket_count), attribute_count), "item": items})


class Data:
    def __init__(self, real: Path | None, scratch: Path, scale: int = 1) -> None:
        """`scale` multiplies every number of copies."""
        self.real, self.scratch, self.scale = real, scratch, scale

    def get_path(self, name: str) -> str:
        """`retail×12` is twelve copies under new ids, each line dropped one time in ten so that they differ."""
        path = self.scratch / f"{name}.parquet"
        if not path.exists():
            base, _, copies = name.partition("×")
            if copies:
                duckdb.execute(
                    f"""copy (
                        select copy * (max(basket) over () + 1) + basket as basket, item
                        from read_parquet($1), range($2) as copies (copy)
                        where hash(basket, item, copy) % 10 > 0
                        order by basket
                    ) to '{path}'""",
                    [self.get_path(base), int(copies) * self.scale],
                )
            else:
                self.write(name, self._lines(base))
        return str(path)

    def write(self, name: str, lines: pa.Table) -> None:
        distinct = "select distinct dense_rank() over (order by basket) as basket, item::text as item from lines"
        pq.write_table(duckdb.sql(f"{distinct} order by all").to_arrow_table(), self.scratch / f"{name}.parquet")

    def _lines(self, name: str) -> pa.Table:
        if name == "households":
            lines = pq.read_table(self.get_path("retail"))  # noqa: F841
            return duckdb.sql("select basket // 3 as basket, item from lines").to_arrow_table()
        if not self.real:
            return (
                generate(*SYNTHETIC_SHAPES[name])
                if name in SYNTHETIC_SHAPES
                else generate_dense(*DENSE_SYNTHETIC_SHAPES[name])
            )
        if name in ONLINE_RETAIL:
            query = f"""select {ONLINE_RETAIL[name]} as basket, StockCode as item
                from read_csv($1, all_varchar = true) where CustomerID is not null and InvoiceNo not like 'C%'"""
            return duckdb.sql(query, params=[str(self.real / "online_retail.csv.gz")]).to_arrow_table()
        file, separator = ("groceries.csv", ",") if name == "groceries" else (f"{name}.dat.gz", " ")
        query = """select basket, trim(unnest(string_split(trim(line), $2))) as item
            from (select row_number() over () as basket, line
                  from read_csv($1, columns = {'line': 'text'}, delim = '|', header = false))"""
        return duckdb.sql(query, params=[str(self.real / file), separator]).to_arrow_table()
