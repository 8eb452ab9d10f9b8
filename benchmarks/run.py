"""Run the benchmarks, and print their tables as Markdown."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    alone,
    compare_live,
    compare_mining,
    compare_scoring,
    compare_spark,
    compare_sums,
    every_verb,
    sweeps,
)
from benchmarks.bench import Bench
from benchmarks.workloads import Data

SUITES = {
    "scoring": compare_scoring.compare,
    "live": compare_live.compare,
    "sums": compare_sums.compare,
    "mining": compare_mining.compare,
    "mining-postgres": compare_mining.compare_on_postgres,
    "scoring-postgres": compare_scoring.compare_on_postgres,
    "look-ups": alone.time_lookups,
    "incremental": alone.time_incremental,
    "start-up": alone.time_start_up,
    "scale": alone.time_scale,
    "large-load": alone.time_large_load,
    "guest": alone.time_guest,
    "memory": alone.measure_memory,
    "sweeps": sweeps.sweep,
    "verbs": every_verb.time_verbs,
    "spark": compare_spark.compare,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A directory of the real data sets. Default: generate stand-ins.")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES, help="Run only these suites.")
    parser.add_argument("--repeats", type=int, default=3, help="Trials behind each median.")
    parser.add_argument("--scale", type=int, default=1, help="Multiply the copies of the data in each workload.")
    arguments = parser.parse_args()
    with ExitStack() as resources:
        scratch = Path(resources.enter_context(TemporaryDirectory(prefix="rulescore-bench-")))
        bench = Bench(Data(arguments.data, scratch, arguments.scale), arguments.repeats, resources)
        for name in arguments.only:
            SUITES[name](bench)


if __name__ == "__main__":
    main()
