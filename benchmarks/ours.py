"""rulescore as an implementation. Its time runs from loaded tables to the stored result."""

import importlib
import subprocess
import sys
from typing import Any

import rulescore
from benchmarks.measure import Clock


def run_verb(
    clock: Clock, settings: dict[str, Any], name: str, argument: Any, options: dict[str, Any]
) -> dict[str, Any]:
    """Like the peers', its imports are not timed."""
    rs = rulescore.connect(**settings)
    importlib.import_module("rulescore.scoring.score"), importlib.import_module("rulescore.mining.mine")
    rs.list()
    with clock():
        return getattr(rs, name)(argument, **options).summary


def run_commands(clock: Clock, *lines: list[str]) -> None:
    with clock():
        for arguments in lines:
            done = subprocess.run([sys.executable, "-m", "rulescore", *arguments], capture_output=True, text=True)
            assert not done.returncode, done.stderr
