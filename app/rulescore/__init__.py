"""Mine association rules and score every customer, inside DuckDB or PostgreSQL."""

from rulescore.errors import BusyError, RulescoreError, UsageError
from rulescore.results import Result
from rulescore.workspace import Workspace, connect

__all__ = ["BusyError", "Result", "RulescoreError", "UsageError", "Workspace", "connect"]
