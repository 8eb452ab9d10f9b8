"""The stored tables of the current storage format. Importing this package registers them all in METADATA."""

from rulescore.db.tables import datasets, models, runs, scorings
from rulescore.db.tables.record import METADATA

__all__ = ["METADATA", "datasets", "models", "runs", "scorings"]
