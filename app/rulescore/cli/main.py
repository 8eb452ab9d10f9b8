"""Build the command line from the verbs' declared options."""

import atexit
import gc
import io
import os
import signal
import sys
from dataclasses import replace

import click

from rulescore.cli.help import GroupedCommand, RootCommand
from rulescore.errors import RulescoreError
from rulescore.options.base import Listing, Option, Options, get_declared_options
from rulescore.options.commands import COMMANDS
from rulescore.options.database import Settings
from rulescore.workspace import Workspace
lazy from rulescore.cli.output import display_progress, print_result

TABLE_ROWS = 20
INTERRUPTED = 130


def build_parameter(option: Option, hidden: bool = False) -> click.Parameter:
    kind = click.Choice(option.choices) if option.choices else option.kind if option.kind in (int, float) else str
    if option.positional:
        required = option.required and not hidden
        metavar = option.flag + "..." * option.is_multiple
        return click.Argument(
            [option.name],
            type=kind,
            nargs=-1 if option.is_multiple else 1,
            required=required,
            metavar=metavar if required else f"[{metavar}]",
        )
    return click.Option(
        [option.flag, option.name],
        help=option.help.text if option.required else option.description,
        hidden=hidden,
        required=option.required,
        multiple=option.is_multiple,
        metavar=option.help.metavar,
        **({"is_flag": True, "default": None} if option.kind is bool else {"type": kind}),
    )


def build_command(options: type[Options]) -> click.Command:
    """Settings such as --db are accepted after the command too."""
    own = get_declared_options(options)
    settings = [option for name, option in get_declared_options(Settings).items() if name not in own]

    @click.pass_context
    def invoke_command(context: click.Context, /, format: str, **values: object) -> None:
        late = {option.name: values.pop(option.name) for option in settings}
        early = context.find_root().params
        chosen = early | {name: value for name, value in late.items() if value is not None}
        perform_command(Settings.from_values(**chosen), options.from_values(**values), format)

    format = click.Option(
        ["--format"],
        type=click.Choice(["table", "csv", "json"]),
        default="table",
        help="How to print the result.",
    )
    arguments = "\n".join(f"{each.flag}: {each.help.text}" for each in own.values() if each.positional)
    return GroupedCommand(
        options.verb,
        callback=invoke_command,
        params=[
            *map(build_parameter, own.values()),
            format,
            *(build_parameter(option, hidden=True) for option in settings),
        ],
        help=f"{options.__doc__}\n\n\b\n{arguments}" if arguments else options.__doc__,
        short_help=(options.__doc__ or "").partition("\n")[0],
    )


def perform_command(settings: Settings, options: Options, format: str) -> None:
    max_rows = None
    if isinstance(options, Listing) and format == "table" and options.limit is None and not options.output:
        max_rows, options = TABLE_ROWS, replace(options, limit=TABLE_ROWS + 1)
    with display_progress(visible=sys.stderr.isatty() and not settings.show_sql) as on_progress:
        result = Workspace(settings, on_progress=on_progress).perform(options)
    print_result(result, format, max_rows, raw=getattr(options, "raw", False))
    if result.error:
        sys.exit(result.error.exit_code)


def build_root_command() -> click.Group:
    group = RootCommand(
        "rulescore",
        help=Settings.__doc__,
        params=[build_parameter(option) for option in get_declared_options(Settings).values()],
        commands=[build_command(options) for options in COMMANDS.values()],
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    return click.version_option(package_name="rulescore")(group)


def main(arguments: list[str] | None = None) -> None:
    # SIGTERM acts like Ctrl-C: cancel the statement, and clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Repeated garbage collection of the imported libraries, also at exit, slows a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected output is UTF-8 in any locale, since a legacy code page has no "→".
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        sys.exit(build_root_command().main(arguments, "rulescore", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except RulescoreError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Cancelled.", err=True)
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
