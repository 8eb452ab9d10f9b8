"""Convert a job file's values into those of options: substitute environment variables, and resolve paths."""

import glob
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from rulescore.errors import RulescoreError, UsageError, suggest_name
from rulescore.files.readers import is_file
from rulescore.options.base import Option, Options
from rulescore.options.datasets import Load
from rulescore.options.types import DatabaseTarget, InputSource, OutputPath, Secret, SparkTarget

VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\})?")
SECRET_NAMES = re.compile("PASS|PWD.|.PWD|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
BOOLEANS = frozendict({"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False})


class UnsetVariableError(UsageError):
    """The file names a variable that the environment lacks."""


@dataclass
class ValueParser:
    directory: Path
    """The job file's directory, where relative paths start."""
    secrets: dict[str, str] = field(default_factory=dict)
    """Maps each secret value from the environment to its placeholder, ${NAME}."""

    def parse_value(self, option: Option, value: object) -> object:
        if option.is_multiple and isinstance(value, list):
            return option.parse_value([self._parse_scalar(option, each) for each in value])
        return option.parse_value(self._parse_scalar(option, value))

    def _parse_scalar(self, option: Option, value: object) -> object:
        if not isinstance(value, str):
            if option.kind in (InputSource, SparkTarget):  # Only Python can pass a data frame or a session.
                raise UsageError(f"{option.name} takes text, not {value!r}.")
            return value
        text = VARIABLE.sub(lambda match: self._substitute_variable(option, match), value)
        if option.kind in (bool, int, float):
            return _convert_text(text.strip(), option.kind)
        return str(self.directory / os.path.expanduser(text)) if self._is_path(option, text) else text  # noqa: PTH111

    def _substitute_variable(self, option: Option, match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if match[0] == "$${":
            return "${"
        if not name:
            raise UsageError("Write a variable as ${NAME} or ${NAME:-default}, and a plain ${ as $${.")
        value = os.environ.get(name)
        if not value and default is None:
            hint = suggest_name(name, os.environ.keys() - {name})
            raise UnsetVariableError(
                f"The environment variable {name} is empty or not set.{hint} "
                f"Set it, or give a default: ${{{name}:-default}}"
            )
        if value and (SECRET_NAMES.search(name) or _is_secret(option)):
            self.secrets[value] = f"${{{name}}}"
        return value or default

    def _is_path(self, option: Option, text: str) -> bool:
        if not text or "\0" in text:
            return False
        if option.kind is DatabaseTarget:
            return DatabaseTarget(text).path is not None
        if "://" in text:
            return False
        if option.kind is InputSource:
            return "*" in text or is_file(text) or os.path.isfile(self.directory / text)  # noqa: PTH113
        return option.kind is OutputPath


def expand_file_patterns(step: Options) -> Options:
    """Replace each * pattern in the `files` of a load with the files that match it now."""
    if not isinstance(step, Load) or not step.files:
        return step
    files: list[str] = []
    for file in step.list_inputs()["files"]:
        is_pattern = "*" in file and "://" not in file
        matches = sorted(glob.glob(glob.escape(file).replace("[*]", "*"))) if is_pattern else [file]  # noqa: PTH207
        if not matches:
            raise RulescoreError(f"No file matches {file}.", option="files", value=file)
        files += matches
    return replace(step, files=files)


def _is_secret(option: Option) -> bool:
    is_secret_type = isinstance(option.kind, type) and issubclass(option.kind, Secret)
    return is_secret_type or option.kind is SparkTarget


def _convert_text(text: str, kind: type) -> object:
    """Text that is no valid `kind` stays text, which the option then refuses."""
    try:
        return BOOLEANS[text.lower()] if kind is bool else kind(text)
    except KeyError, ValueError:
        return text
