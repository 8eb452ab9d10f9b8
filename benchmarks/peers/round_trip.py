"""The script that rulescore replaces: copy columns out of PostgreSQL, compute, and copy the result back.

Its imports are not timed, although those of rulescore's commands are.
"""

import gc
import io

import numpy as np
import polars as pl
import psycopg
from scipy.sparse import csr_matrix

from benchmarks.measure import Clock
from benchmarks.peers.miners import call_pyfim
from benchmarks.workloads import Mining

BATCH_SIZE = 2_000


def mine(clock: Clock, database: str, mining: Mining) -> None:
    """Mine the table sales with pyfim, into the table peer_rules."""
    gc.disable()
    with clock(), psycopg.connect(database) as connection:
        lines = copy_out(connection, "select basket, item from sales")
        names = lines["item"].unique()
        coded = lines.select("basket", encode(pl.col("item"), names))
        rules = call_pyfim(coded.group_by("basket").agg("item")["item"].to_list(), mining)
        keys = names.cast(pl.String).to_list()
        rows = [(";".join(keys[item] for item in lhs), keys[rhs], *counts) for rhs, lhs, *counts in rules]
        frame = pl.DataFrame(rows, ["lhs", "rhs", "n_both", "n_lhs", "n_rhs"], orient="row")
        copy_in(connection, "peer_rules", "lhs text, rhs text, n_both bigint, n_lhs bigint, n_rhs bigint", frame)


def score(clock: Clock, database: str, rules_path: str, top: int) -> None:
    """Score the table sales with SciPy and Polars, into the table peer_offers. The rules are ready ranked."""
    rules = pl.read_parquet(rules_path)
    with clock(), psycopg.connect(database) as connection:
        lines = copy_out(connection, "select customer, item from sales")
        customers, items = lines["customer"].unique(), lines["item"].unique()
        left_sides = rules.select("lhs").unique().with_row_index("side")
        by_side = (
            rules.join(left_sides, on="lhs").select("side", "precedence", item=encode(pl.col("rhs"), items)).lazy()
        )
        sizes = left_sides["lhs"].list.len().to_numpy()
        members = left_sides.explode("lhs").select(encode(pl.col("lhs"), items), "side")
        requirements = build_matrix(members, (len(items), len(left_sides)))
        pairs = lines.select(encode(pl.col("customer"), customers), encode(pl.col("item"), items))
        histories = build_matrix(pairs, (len(customers), len(items)))
        batches = []
        for first in range(0, len(customers), BATCH_SIZE):
            batch = histories[first : first + BATCH_SIZE]
            overlaps, owned = batch @ requirements, batch.tocoo()
            matches = np.flatnonzero(overlaps.data == sizes[overlaps.indices])
            rows = (np.searchsorted(overlaps.indptr, matches, "right") - 1 + first).astype(np.int32)
            candidates = (
                pl.LazyFrame({"customer": rows, "side": overlaps.indices[matches].astype(np.uint32)})
                .join(by_side, on="side")
                .group_by("customer", "item")
                .agg(pl.col("precedence").min())
                .join(pl.LazyFrame({"customer": owned.row + first, "item": owned.col}), ["customer", "item"], "anti")
            )
            batches.append(candidates.sort("precedence").group_by("customer").head(top).collect())
        offers = pl.concat(batches).select(
            customer=pl.lit(customers).gather(pl.col("customer")),
            rank=pl.col("precedence").rank("ordinal").over("customer"),
            item=pl.lit(items).gather(pl.col("item")),
        )
        copy_in(connection, "peer_offers", "customer text, rank integer, item text", offers)


def encode(keys: pl.Expr, distinct_keys: pl.Series) -> pl.Expr:
    """Replace each key with its index in `distinct_keys`."""
    indexes = pl.int_range(len(distinct_keys), dtype=pl.Int32, eager=True)
    return keys.cast(distinct_keys.dtype).replace_strict(distinct_keys, indexes)


def build_matrix(cells: pl.DataFrame, shape: tuple[int, int]) -> csr_matrix:
    """Return a matrix with a 1 at each row and column in `cells`, which may repeat."""
    return csr_matrix((np.ones(len(cells), bool), cells.to_numpy().T), shape).astype(np.int8)


def copy_out(connection: psycopg.Connection, query: str) -> pl.DataFrame:
    buffer = io.BytesIO()
    with connection.cursor().copy(f"copy ({query}) to stdout (format csv, header)") as copy:
        buffer.writelines(copy)
    return pl.read_csv(buffer.getvalue(), infer_schema_length=10_000)


def copy_in(connection: psycopg.Connection, table: str, columns: str, rows: pl.DataFrame) -> None:
    connection.execute(f"drop table if exists {table}; create table {table} ({columns})")
    with connection.cursor().copy(f"copy {table} from stdin (format csv)") as copy:
        copy.write(rows.write_csv(include_header=False))
