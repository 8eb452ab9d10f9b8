"""Every test that takes `rs` or `database` runs once on DuckDB and once on PostgreSQL."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import make_url

import rulescore
from tests.support.databases import create_database
from tests.support.postgres_server import PostgresServer, find_binaries

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("RULESCORE_TEST_EXAMPLES", 5)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell ignores SIGINT in a background job, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.support.instances", "tests.support.spark_fixtures"]


@pytest.fixture(scope="session")
def postgres_url():
    """A server on which the tests may create databases."""
    if url := os.environ.get("RULESCORE_TEST_POSTGRES"):
        yield url
        return
    if not find_binaries():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "PostgreSQL is not tested. Install it (apt install postgresql, brew install postgresql), "
            "or set RULESCORE_TEST_POSTGRES to the URL of a role that may create databases."
        )
    with PostgresServer() as server:
        yield server.url


@pytest.fixture(scope="session")
def postgres_template(postgres_url):
    with create_database(postgres_url) as url:
        rulescore.connect(url).upgrade()
        yield make_url(url).database


@pytest.fixture(scope="session")
def duckdb_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "rules.duckdb"
    rulescore.connect(path).upgrade()
    return path


@pytest.fixture
def postgres_database(postgres_url, postgres_template):
    with create_database(postgres_url, postgres_template) as url:
        yield url


@pytest.fixture
def duckdb_database(duckdb_template, tmp_path):
    return str(shutil.copy(duckdb_template, tmp_path))


@pytest.fixture(params=["duckdb", "postgres"])
def engine(request):
    return request.param


@pytest.fixture
def database(engine, request):
    """The path or URL of a database that is set up and holds nothing."""
    return request.getfixturevalue(f"{engine}_database")


@pytest.fixture
def untouched_database(engine, request, tmp_path):
    """The path or URL of a database that rulescore has never opened."""
    if engine == "duckdb":
        yield str(tmp_path / "untouched.duckdb")
    else:
        with create_database(request.getfixturevalue("postgres_url")) as url:
            yield url


@pytest.fixture
def rs(database):
    return rulescore.connect(database)


@pytest.fixture
def cli(database, tmp_path):
    """Run the command line in its own process, and insist on an exit code and no traceback."""

    def run(*arguments, code=0):
        command = [sys.executable, "-m", "rulescore", "--db", database, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return done

    return run
