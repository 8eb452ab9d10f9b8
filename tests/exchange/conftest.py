import pytest

import rulescore


@pytest.fixture
def memory_workspace():
    """DuckDB reads and writes files whichever engine stores the model, so tests of formats need only one."""
    with rulescore.connect(":memory:") as workspace:
        yield workspace
