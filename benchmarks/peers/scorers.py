"""Peers that score. Each gets the rules ready ranked, and the customers in memory, before its clock starts.

Rules are Parquet with precedence, lhs and rhs; an answer is a frame of basket and item.
"""

import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measure import Clock

HERE = Path(__file__).parent
CUSTOMERS_AT_A_TIME = 2_000


def read(rules: str, lines: str, last: int) -> tuple[pl.DataFrame, pl.DataFrame, pl.Series]:
    """The rules and the customers up to `last`, with items as small integers, and the items' names."""
    ranked, bought = pl.read_parquet(rules), pl.scan_parquet(lines).filter(pl.col("basket") <= last).collect()
    names = pl.concat([bought["item"], ranked["rhs"], ranked["lhs"].explode()]).unique().sort()
    code = pl.element().cast(pl.Enum(names)).to_physical().cast(pl.Int32)
    ranked = ranked.with_columns(pl.col("lhs").list.eval(code), rhs=pl.concat_list("rhs").list.eval(code).list.first())
    item = pl.col("item").cast(pl.Enum(names)).to_physical().cast(pl.Int32)
    return ranked, bought.select(pl.col("basket").cast(pl.Int32), item), names


def scipy(clock: Clock, rules: str, lines: str, last: int, top: int | None) -> pl.DataFrame:
    """Customers × distinct left sides as a sparse product, then Polars for the best rules and the top N."""
    from scipy.sparse import csr_matrix

    ranked, bought, names = read(rules, lines, last)
    with clock():
        sides = ranked.select("lhs").unique().with_row_index("side").with_columns(pl.col("side").cast(pl.Int32))
        by_side = ranked.join(sides, on="lhs").select("side", "precedence", item="rhs").lazy()
        sizes, parts = sides["lhs"].list.len().to_numpy().astype(np.int8), sides.explode("lhs")
        needs = csr_matrix((np.ones(len(parts), np.int8), (parts["lhs"], parts["side"])), (len(names), len(sides)))
        holds = csr_matrix((np.ones(len(bought), np.int8), (bought["basket"], bought["item"])), (last + 1, len(names)))
        offers = []
        for first in range(0, last + 1, CUSTOMERS_AT_A_TIME):
            batch = holds[first : first + CUSTOMERS_AT_A_TIME]
            held, owned = batch @ needs, batch.tocoo()
            whole = np.flatnonzero(held.data == sizes[held.indices])
            customers = (np.searchsorted(held.indptr, whole, "right") - 1 + first).astype(np.int32)
            best = (
                pl.LazyFrame({"basket": customers, "side": held.indices[whole]})
                .join(by_side, on="side")
                .group_by("basket", "item")
                .agg(pl.col("precedence").min())
                .join(pl.LazyFrame({"basket": owned.row + first, "item": owned.col}), ["basket", "item"], "anti")
                .sort("precedence")
            )
            offers.append((best.group_by("basket").head(top) if top else best).collect())
    return pl.concat(offers).select("basket", item=pl.lit(names).gather(pl.col("item")))


def counting_join(clock: Clock, rules: str, lines: str, last: int, database: str | None) -> pl.DataFrame:
    """The usual SQL, on DuckDB or on the given PostgreSQL."""
    ranked, bought, names = read(rules, lines, last)
    tables = {
        "peer_lines": bought,
        "peer_rules": ranked.select("precedence", "rhs", size=pl.col("lhs").list.len().cast(pl.Int32)),
        "peer_rule_items": ranked.select("precedence", item="lhs").explode("item"),
    }
    connection = connect_with_tables(tables, database)
    with clock():
        connection.execute((HERE / "counting_join.sql").read_text())
    offers = connection.execute("select basket, item from peer_offers").fetchall()
    return pl.DataFrame([(basket, names[item]) for basket, item in offers], ["basket", "item"], orient="row")


def connect_with_tables(tables: dict[str, pl.DataFrame], database: str | None) -> Any:
    """A connection that has these tables of integers, and on PostgreSQL the settings that rulescore gives itself."""
    if not database:
        import duckdb

        connection = duckdb.connect().execute("set enable_progress_bar = false")
        for name, table in tables.items():
            connection.from_arrow(table.to_arrow()).create(name)
        return connection
    import psycopg

    connection = psycopg.connect(database, autocommit=True)
    connection.execute("set work_mem = '128MB'; set jit = off; set client_connection_check_interval = 500")
    connection.execute("drop schema if exists peer cascade; create schema peer; set search_path = peer")
    for name, table in tables.items():
        connection.execute(f"create unlogged table {name} ({' integer, '.join(table.columns)} integer)")
        with connection.cursor().copy(f"copy {name} from stdin (format csv, header)") as copy:
            copy.write(table.write_csv())
        connection.execute(f"analyze {name}")
    return connection


def arules(clock: Clock, rules: str, lines: str, last: int) -> int:
    """is.subset finds the matching rules and no more. Returns their number."""
    with tempfile.TemporaryDirectory() as directory:
        ranked, bought, _ = read(rules, lines, last)
        ranked.select("precedence", item="lhs").explode("item").write_csv(f"{directory}/rule_items.csv")
        bought.write_csv(f"{directory}/lines.csv")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["Rscript", HERE / "is_subset.R"], cwd=directory, text=True, **pipes) as r:
            r.stdout.readline()
            with clock():
                print("go", file=r.stdin, flush=True)
                return int(r.stdout.readline())


def count_matches(rules: str, lines: str, last: int) -> int:
    """What arules should find."""
    from scipy.sparse import csr_matrix

    ranked, bought, names = read(rules, lines, last)
    sizes, parts = ranked["lhs"].list.len().to_numpy(), ranked.with_row_index("rule").explode("lhs")
    needs = csr_matrix((np.ones(len(parts), np.int8), (parts["lhs"], parts["rule"])), (len(names), len(ranked)))
    holds = csr_matrix((np.ones(len(bought), np.int8), (bought["basket"], bought["item"])), (last + 1, len(names)))
    products = (holds[first : first + 200] @ needs for first in range(0, last + 1, 200))
    return sum(int((held.data == sizes[held.indices]).sum()) for held in products)


def rusket(clock: Clock, baskets: str, min_count: int, max_len: int, lines: str, last: int) -> None:
    """recommend_for_cart ranks its own rules by lift, so its offers are others."""
    from rusket import FPGrowth

    mined = pl.read_parquet(baskets)
    support = (min_count - 0.5) / mined["basket"].n_unique()
    model = FPGrowth.from_transactions(mined.to_pandas(), "basket", "item", min_support=support, max_len=max_len)
    carts = pl.scan_parquet(lines).filter(pl.col("basket") <= last).group_by("basket").agg("item").collect()["item"]
    model.recommend_for_cart(carts[0].to_list())
    with clock():
        for cart in carts.to_list():
            model.recommend_for_cart(cart)


def sum_with_scipy(
    clock: Clock, rules: pl.DataFrame, items: pl.DataFrame, lines: str, top: int, is_dense: bool
) -> pl.DataFrame:
    """Customers × pair weights as a sparse product, plus the base weights, then argpartition for the top N."""
    from scipy.sparse import csr_matrix

    names = pl.Enum(items["item"])
    bought = (
        pl.read_parquet(lines).select("basket", pl.col("item").cast(names, strict=False).to_physical()).drop_nulls()
    )
    left, right = (rules[side].cast(names).to_physical() for side in ("lhs", "rhs"))
    customers = bought["basket"].unique().sort().to_numpy()
    rows = np.searchsorted(customers, bought["basket"].to_numpy())
    with clock():
        base = items["base_weight"].fill_null(0).to_numpy()
        weights = csr_matrix((rules["rule_weight"], (left, right)), (len(items), len(items)))
        histories = csr_matrix((np.ones(len(bought)), (rows, bought["item"])), (len(customers), len(items)))
        best_sellers = np.argsort(-base)

        def choose_from_dense(batch: csr_matrix, sums: csr_matrix) -> np.ndarray:
            scores = sums.toarray()
            scores += base
            scores[batch.nonzero()] = -1
            return np.argpartition(scores, -top, axis=1)[:, -top:].copy()

        def choose_from_sparse(batch: csr_matrix, sums: csr_matrix) -> np.ndarray:
            """Only matched items, and as many best sellers as a customer could need, are candidates."""
            reach = np.minimum(np.diff(batch.indptr) + top, len(base))
            fillers = np.concatenate([best_sellers[:count] for count in reach])
            filled = csr_matrix((np.full(len(fillers), 1e-300), fillers, np.r_[0, reach.cumsum()]), sums.shape)
            sums = sums + filled - batch * 1e300
            scores = sums.data + base[sums.indices]
            rows = pairwise(sums.indptr)
            return np.array([sums.indices[a + np.argpartition(scores[a:b], -top)[-top:]] for a, b in rows])

        choose_top = choose_from_dense if is_dense else choose_from_sparse
        offers = []
        for first in range(0, len(customers), 500):
            batch = histories[first : first + 500]
            offers.append(choose_top(batch, batch @ weights))
    chosen = items["item"].gather(np.concatenate(offers).ravel())
    return pl.DataFrame({"basket": np.repeat(customers, top).astype(np.int32), "item": chosen})
