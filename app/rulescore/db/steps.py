"""Load the steps of sql/. A step is addressed as STAGE:NAME, such as mining/apriori:count_pairs.

In a stage's file, `-- name: NAME` starts a step, and `-- name: NAME (ENGINE)` one engine's override of it.
The macros and imports above the first step apply to all of them.
"""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import jinja2

STEP_HEADING = re.compile(r"^-- name: (\w+(?: \(\w+\))?)\n", re.MULTILINE)
REFERENCE = re.compile(r"{%-? (?:include|from|import) '([\w/.:]+)'")
LEADING_COMMENTS = re.compile(r"\A(?:--.*\n)+")


@cache
def read_stage(stage: str) -> frozendict[str, str]:
    """Return the template source of each step of sql/STAGE.sql by its heading, in the file's order."""
    preamble, *sections = STEP_HEADING.split(_read_file(f"{stage}.sql"))
    preamble = LEADING_COMMENTS.sub("", preamble).strip()
    steps = zip(sections[::2], sections[1::2], strict=True)
    return frozendict({heading: f"{preamble}\n{body.strip()}".lstrip() for heading, body in steps})


def list_steps(stage: str) -> list[str]:
    """Return the ids of a stage's steps, in execution order."""
    return list(dict.fromkeys(f"{stage}:{heading.split()[0]}" for heading in read_stage(stage)))


def read_sources(names: Iterable[str]) -> dict[str, str]:
    """Return the source of steps, with their overrides and every step or macro file that they refer to."""
    sources: dict[str, str] = {}
    pending = list(names)
    for name in pending:
        if name not in sources:
            stage, _, step = name.partition(":")
            variants = [body for key, body in read_stage(stage).items() if key.split()[0] == step] if step else []
            sources[name] = "".join(variants) or _read_file(name)
            pending += REFERENCE.findall(sources[name])
    return sources


def create_loader(engine_name: str) -> jinja2.BaseLoader:
    """Return a loader that resolves a step to the engine's override, and any other name to a file of macros."""

    def load_template(name: str) -> tuple[str, str, None]:
        stage, _, step = name.partition(":")
        if not step:
            return _read_file(name), name, None
        steps = read_stage(stage)
        heading = f"{step} ({engine_name})" if f"{step} ({engine_name})" in steps else step
        return steps[heading], f"{stage}:{heading}", None

    return jinja2.FunctionLoader(load_template)


def _read_file(path: str) -> str:
    return files("rulescore.sql").joinpath(path).read_text("utf-8")
