"""A temporary PostgreSQL server, standby or PgBouncer on a Unix socket, from installed binaries."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
lazy import pytest

lazy from tests.support.nightly import wait_until

NO_DURABILITY = "-c fsync=off -c synchronous_commit=off -c full_page_writes=off"


def find_binaries():
    """Return the directory of initdb: on the PATH, or else Debian's newest."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in installed), key=lambda path: float(path.parent.name), default=None)


def require_program(name):
    """Return the program's path. Without it, the test is skipped, or fails in CI."""
    path = shutil.which(name) or shutil.which(name, path=os.pathsep.join(["/usr/sbin", str(find_binaries())]))
    return path or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs the program {name}.")


class PostgresServer:
    """With `primary`, a standby of that server."""

    def __init__(self, options=NO_DURABILITY, parent=None, primary=None):
        self.directory = Path(tempfile.mkdtemp(prefix="rulescore-pg-", dir=parent))
        self.options, self.primary = options, primary
        self.url = f"postgresql://postgres@/postgres?host={self.directory}"
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None

    def __enter__(self):
        self.change_owner(self.directory)
        if self.primary:
            options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
            self._run_program("pg_basebackup", "--dbname", self.primary.url, *options)
        else:
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            self._run_program("initdb", *options)
        self.start()
        return self

    def __exit__(self, *_):
        if self.is_running:
            self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-k {self.directory} -c listen_addresses='' {self.options}"
        self._run_program("pg_ctl", "start", "--wait", "--log", self.directory / "log", "-o", options)

    def stop(self):
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    @property
    def is_running(self):
        return (self.directory / "data/postmaster.pid").exists()

    def change_owner(self, directory):
        if self.user:
            shutil.chown(directory, self.user)
        return directory

    def execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as admin:
            admin.execute(statement)

    @contextmanager
    def limit_file_size(self, size):
        """Keep new sessions from writing past `size` bytes in any file. It works on Linux."""
        pid = (self.directory / "data/postmaster.pid").read_text().split()[0]
        subprocess.run(["prlimit", "--pid", pid, f"--fsize={size}:"], check=True, user=self.user)
        yield
        # A server that cannot write its log exits, as it does on a full disk.
        with suppress(subprocess.CalledProcessError):
            self.stop()
        self.start()

    def _run_program(self, program, *arguments):
        command = [find_binaries() / program, "-D", self.directory / "data", *arguments]
        subprocess.run(command, check=True, capture_output=True, user=self.user, cwd=self.directory)


@contextmanager
def run_pgbouncer(server, database):
    """Yield the URL of a pool of `database` for each pool mode."""
    modes, directory = ("session", "transaction"), server.directory
    pools = "".join(f"{mode} = host={directory} dbname={database} user=postgres pool_mode={mode}\n" for mode in modes)
    config = directory / "pgbouncer.ini"
    config.write_text(f"[databases]\n{pools}[pgbouncer]\nunix_socket_dir = {directory}\nauth_type = any\n")
    with subprocess.Popen([require_program("pgbouncer"), "--quiet", config], user=server.user) as process:
        try:
            wait_until((directory / ".s.PGSQL.6432").exists)
            yield {mode: f"postgresql://postgres@/{mode}?host={directory}&port=6432" for mode in modes}
        finally:
            process.terminate()
