"""A fixture for modules whose tests call many verbs, all from one thread.

Opening and closing the DuckDB file takes about half of such a test's time.
"""

from contextlib import ExitStack
from pathlib import Path

import pytest

from rulescore.db.duckdb_instance import open_file_instance
from rulescore.db.engine import Access
from rulescore.options.database import Settings


@pytest.fixture
def shared_duckdb_instance(request):
    """Keep `duckdb_database` open for writing, as a job does. Verbs then ignore their threads and memory settings."""
    uses_duckdb = "engine" in request.fixturenames and request.getfixturevalue("engine") == "duckdb"
    with ExitStack() as stack:
        if uses_duckdb or "duckdb_database" in request.fixturenames:
            path = request.getfixturevalue("duckdb_database")
            stack.enter_context(open_file_instance(Path(path), Settings(db=path), Access.WRITE))
        yield
