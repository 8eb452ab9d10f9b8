"""Look for cliffs, where less work takes more time, on shapes of data that nothing was tuned to."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import rulescore
from benchmarks.bench import Bench
from benchmarks.workloads import generate

SUPPORTS = (0.01, 0.002, 0.0005)
LENGTHS = (2, 3)
TOPS = (1, 5, 50)


def _add_lines(lines: pa.Table, baskets: np.ndarray, items: np.ndarray) -> pa.Table:
    return pa.concat_tables([lines, pa.table({"basket": baskets, "item": items})])


def _convert_to_text_keys(lines: pa.Table) -> pa.Table:
    prefix = "6f1c2a9e-5b7d-4c1e-9a3f-"
    return pa.table(
        {name: pc.binary_join_element_wise(prefix, lines[name].cast("str"), "") for name in lines.column_names}
    )


SHAPES: dict[str, Callable[[], pa.Table]] = {
    "ordinary": lambda: generate(200_000, 5_000, 10, 0.7, seed=1),
    "30 items": lambda: generate(200_000, 30, 10, 0.5, seed=2),
    "100,000 items": lambda: generate(200_000, 100_000, 10, 0.7, seed=3),
    "long histories": lambda: generate(10_000, 50_000, 100, 0.3, seed=4),
    "one giant basket": lambda: _add_lines(SHAPES["ordinary"](), np.full(5_000, -1), np.arange(5_000)),
    "one item everywhere": lambda: _add_lines(SHAPES["ordinary"](), np.arange(200_000), np.full(200_000, -1)),
    "text keys": lambda: _convert_to_text_keys(SHAPES["ordinary"]()),
}


def measure_seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def sweep(bench: Bench) -> None:
    columns = ["Shape", "Lines", "load", *(f"mine {each:.2%}" for each in SUPPORTS), "Rules"]
    bench.print_heading(
        "Sweeps on DuckDB, in seconds",
        [*columns, *(f"`--max-len {each}`" for each in LENGTHS), *(f"top {each}" for each in TOPS)],
    )
    for name, make in SHAPES.items():
        rs, lines = rulescore.connect(bench.data.scratch / f"sweep {name}.duckdb"), make()
        rs.list()
        loading = measure_seconds(partial(rs.load, lines, name="d", item="item", basket="basket"))
        mine = partial(rs.mine, "d", min_confidence=0.05)
        supports = SUPPORTS if name != "long histories" else [each * 4 for each in SUPPORTS]
        by_support = [measure_seconds(partial(mine, model="m", min_support=each)) for each in supports]
        by_length = [
            measure_seconds(partial(mine, model="n", min_support=supports[-1], max_len=each)) for each in LENGTHS
        ]
        by_top = [measure_seconds(partial(rs.score, "m", name=str(each), top=each)) for each in TOPS]
        size = {row["name"]: f"{row['size']:,}" for row in rs.list()}
        bench.print_row(name, size["d"], loading, *by_support, size["m"], *by_length, *by_top)
