"""The options and commands that a dataset on Spark supports."""

from dataclasses import replace
from pathlib import Path

from rulescore.errors import UsageError
from rulescore.options.base import format_flag
from rulescore.options.datasets import FILE_ONLY_OPTIONS, Load
lazy from rulescore.db.spark import is_path, make_absolute

SPARK_COMMANDS = ("mine", "itemsets", "score")
"""The commands that can read a dataset on Spark."""
STORED_ONLY_OPTIONS = (*FILE_ONLY_OPTIONS, "collapse")


def convert_to_spark_source(options: Load) -> Load:
    """Treat a Parquet file or directory as the table that it is to Spark."""
    if refused := [format_flag(name) for name in STORED_ONLY_OPTIONS if name in options.get_given_values()]:
        raise UsageError(f"{' and '.join(refused)} cannot run on Spark. Load without --spark instead.")
    if not options.files:
        return (
            replace(options, table=make_absolute(options.table))
            if options.table and is_path(options.table)
            else options
        )
    path, *others = options.files
    if others or not isinstance(path, str) or (Path(path).is_file() and Path(path).suffix.lower() != ".parquet"):
        raise UsageError(
            "Spark reads one Parquet file or directory, or a --table or --query of its catalogue. "
            "Convert the source, or load it without --spark."
        )
    return replace(options, files=(), table=make_absolute(path))


def refuse_other_commands(command: str, dataset: str) -> None:
    if command not in SPARK_COMMANDS:
        raise UsageError(
            f'{command} cannot run on Spark, where dataset "{dataset}" is. '
            "Load the purchases, or some customers' worth, without --spark."
        )
