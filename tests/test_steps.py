"""The steps that sql/ defines are exactly those that the code executes."""

import re
from pathlib import Path

from rulescore.db.steps import STEP_HEADING, read_stage

ROOT = Path(__file__).parents[1]
STEP_ID = re.compile(r"""["']([a-z_]+(?:/[a-z_]+)?):([a-z_]{4,})["']""")
STAGES = [path.relative_to(ROOT / "sql").with_suffix("").as_posix() for path in ROOT.glob("sql/**/*.sql")]


def list_defined_steps():
    """Views are installed by their stage, so each of their steps is executed without being named."""
    stages = [stage for stage in STAGES if not stage.startswith("views/")]
    return {(stage, heading.split()[0]) for stage in stages for heading in read_stage(stage)}


def list_named_steps():
    paths = [*ROOT.glob("app/**/*.py"), *ROOT.glob("sql/**/*.sql")]
    return {step for path in paths for step in STEP_ID.findall(path.read_text("utf-8"))}


def test_every_step_is_executed_by_some_code():
    assert list_defined_steps() - list_named_steps() == set()


def test_every_step_that_the_code_names_is_defined():
    assert list_named_steps() - list_defined_steps() == set()


def test_no_stage_defines_a_step_twice():
    for stage in STAGES:
        headings = STEP_HEADING.findall((ROOT / f"sql/{stage}.sql").read_text("utf-8"))
        assert len(headings) == len(set(headings)), stage
