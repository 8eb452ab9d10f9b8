"""Random options, valid or not, end in a result or in an error for users, never in a traceback.

RULESCORE_TEST_CALLS sets the calls per command, and RULESCORE_TEST_SEED the seed.
"""

import csv
import math
import os
import random
import signal
import threading
import traceback
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from rulescore import RulescoreError
from rulescore.errors import StatementError
from rulescore.options.base import get_declared_options
from rulescore.options.commands import COMMANDS
from rulescore.options.types import InputSource, OutputPath
from tests.support.stores import generate_store

CALL_COUNT = int(os.environ.get("RULESCORE_TEST_CALLS", 2))
SEED = os.environ.get("RULESCORE_TEST_SEED", "0")
TIMEOUT_SECONDS = 30
LOAD = {"files": "lines.csv", "item": "item", "basket": "basket", "customer": "customer", "time": "time"}
VALID_OPTIONS = {
    "load": LOAD | {"name": "other"},
    "mine": {"dataset": "shop", "model": "other", "max_len": 2},
    "score": {"model": "m", "name": "other"},
    "append": {"scoring": "m", "to": "people.csv", "key": "customer", "output": "out.csv"},
    "explain": {"scoring": "m", "customer": "c1"},
    "evaluate": {"dataset": "shop"},
    "tune": {"dataset": "shop", "model": "other"},
    "colossal": {"dataset": "shop", "model": "other", "min_count": 5},
    "sample": {"dataset": "shop", "target": "i1", "name": "other"},
    "visitors": {"log": "lines.csv", "cookie": "basket", "time": "time"},
    "import": {"file": "rules.csv", "model": "other"},
    "export": {"model": "m", "output": "out.csv"},
    "report": {"model": "m", "output": "out.html"},
    "drop": {"kind": "history", "name": "m"},
    "sql": {"query": "select 1"},
}
ODD_TEXTS = ["missing", " ", "'", '"', "%s", "{{ 1 }}", "é\n", "\udcff", "-1", "a=b", "x" * 300, "\\", "[", "*", "."]
TEXTS = {
    "COL": ["item", "basket", "customer", "time"],
    "ITEM": ["i1", "i2", "g0"],
    "T": ["7d", "0d", "99999w", "ever", "2024-02-01", "0001-01-01", "9999-12-31", "2024-02-01T00:00+23:59"],
    "SPAN": ["7d", "0h", "99999w"],
    "MODEL": ["m"],
    "SCORING": ["m"],
    "DATASET": ["shop"],
    "CUSTOMER": ["c2"],
    "LEVEL": ["family", "item"],
    "MEASURE": ["lift", "p_value", "expected_value"],
    "SQL": ["true", "false", "null", "1 / 0 > 1", "1; select 2", "true -- comment"],
    "TABLE": ["mailing", "a.b", "a.b.c"],
    "FORMAT": ["%Y", "%"],
    "CHAR": [",", "tab", "ab"],
}
NUMBERS = {int: [0, 1, 2, 3, -1, 2**31, 2**63 - 1, 10**30], float: [0, 1e-300, 0.01, 0.5, 1, -1, 1e300, math.inf]}
FILES = ["lines.csv", "people.csv", "groups.csv", "rules.csv", "empty.csv", "binary.csv", "missing.csv", "none"]
OUTPUTS = [f"out.{suffix}" for suffix in ("csv", "parquet", "xlsx", "pmml", "sql", "html")] + ["missing/out.csv"]
WRONG_TYPES = [True, 1.5, 7, b"x", {"a": 1}, [[]], [None], object(), pa.table({})]


def generate_value(generator, option):
    if generator.random() < 0.05:
        return generator.choice(WRONG_TYPES)
    if option.kind is bool or option.kind in NUMBERS or option.choices:
        return generator.choice(option.choices or NUMBERS.get(option.kind, [True]))
    plausible = {InputSource: FILES, OutputPath: OUTPUTS}.get(option.kind) or TEXTS.get(option.help.metavar)
    return generator.choice(plausible if plausible and generator.random() < 0.7 else ODD_TEXTS)


@contextmanager
def interrupt_after(seconds):
    timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def create_workspace(rs):
    with Path("lines.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("customer", "basket", "item", "time"), *generate_store(1, 40, 5, 120, 2, 4)])
    Path("people.csv").write_text("customer\n" + "".join(f"c{number}\n" for number in range(0, 40, 2)))
    Path("groups.csv").write_text("item,family\n" + "".join(f"i{number},g{number // 2}\n" for number in range(8)))
    Path("rules.csv").write_text("lhs,rhs,confidence\ni1,i2,0.5\n")
    Path("empty.csv").touch()
    Path("binary.csv").write_bytes(bytes(range(256)))
    rs.load(name="shop", hierarchy="groups.csv", **LOAD)
    for min_count in (5, 4):
        rs.mine("shop", model="m", min_count=min_count, max_len=2)
    rs.score("m", keep=True, control=0.3)


def test_random_options_raise_only_errors_for_users(rs, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_workspace(rs)
    failures = []
    for verb in [verb for verb in COMMANDS if verb not in ("demo", "upgrade")]:
        generator, declared = random.Random(f"{SEED} {engine} {verb}"), get_declared_options(COMMANDS[verb])
        required = {name: TEXTS.get(each.help.metavar, ["m"])[0] for name, each in declared.items() if each.required}
        for _ in range(CALL_COUNT):
            names = generator.sample(list(declared), min(len(declared), generator.choice([1, 1, 2, 3])))
            changes = {name: generate_value(generator, declared[name]) for name in names}
            options = required | VALID_OPTIONS.get(verb, {}) | changes
            try:
                with interrupt_after(TIMEOUT_SECONDS):
                    rs.perform(COMMANDS[verb].from_values(**options))
            except StatementError as error:
                if not any(declared[name].help.metavar in ("SQL", "QUERY", "TABLE") for name in names):
                    failures.append(f"{verb} {changes!a:.200}: {str(error)[:150]!a}")
            except RulescoreError:
                pass
            except (Exception, KeyboardInterrupt) as error:
                frame = [each for each in traceback.extract_tb(error.__traceback__) if "rulescore" in each.filename]
                location = f"{Path(frame[-1].filename).name}:{frame[-1].lineno}"
                failures.append(f"{verb} {changes!a:.200}: {error!a:.150} at {location}")
    assert not failures, "\n".join(failures)
