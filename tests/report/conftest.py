import os

import pytest

import rulescore
from tests.support.browser import find_chromium, launch_browser


@pytest.fixture
def duckdb_workspace(duckdb_database):
    """For tests of the page's scripts, which do not depend on the engine."""
    return rulescore.connect(duckdb_database)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH (apt install chromium).")
    with launch_browser() as browser:
        yield browser
