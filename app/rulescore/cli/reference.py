"""Print docs/commands.md from the verbs' declared options."""

from rulescore.options.base import Option, Options, get_declared_options
from rulescore.options.commands import COMMANDS
from rulescore.options.database import Settings

INTRODUCTION = """\
# Commands

`make commands` writes this page from the code.

`rulescore [SETTINGS] COMMAND [OPTIONS]`. Python and job files take the same options under the same names:
`--min-count 5` is `min_count=5`, a flag is `True`, and a repeated option is a list.
Python spells `import` as `import_`.

Every command takes `--format table|csv|json`. Rows go to stdout; progress and notes go to stderr.
Only `table` shortens a result, and says so. A time `T` is a date, or a span such as `90d`, `12w` or `36h`.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | Failed, and changed nothing |
| 2 | Wrong usage |
| 75 | The database is busy; try again |
| 130 | Cancelled |
"""


def render_reference() -> str:
    sections = [INTRODUCTION, f"## Settings\n\nBefore or after the command.\n\n{_format_table(Settings)}"]
    sections += [
        f"## {options.verb}\n\n{options.__doc__}\n\n{_format_table(options)}".strip() + "\n"
        for options in COMMANDS.values()
    ]
    return "\n".join(sections)


def _format_table(options: type[Options]) -> str:
    rows = [
        f"| `{_format_usage(option)}` | {option.description} |\n" for option in get_declared_options(options).values()
    ]
    return "".join(["| Option | Meaning |\n|---|---|\n", *rows]) if rows else ""


def _format_usage(option: Option) -> str:
    value = "" if option.positional or option.kind is bool else "\\|".join(option.choices) or option.help.metavar
    return f"{option.flag} {value or ''}".strip() + "..." * option.is_multiple


if __name__ == "__main__":
    print(render_reference(), end="")
