"""Connect to a PostgreSQL server, refuse one that is unsafe to use, and translate its errors."""

import re
from contextlib import suppress
from urllib.parse import unquote

import psycopg
import sqlalchemy as sa

from rulescore.errors import BusyError, RulescoreError, StatementError, TransientError, UsageError
from rulescore.redaction import redact_text

MIN_VERSION = 14
POOLER_PROBE_COUNT = 5
CLIENT_DEFAULTS = frozendict(
    application_name="rulescore",
    connect_timeout="10",
    client_encoding="utf8",
    keepalives_idle="60",
    keepalives_interval="10",
    keepalives_count="6",
)

type Connection = psycopg.Connection[tuple[object, ...]]


class Server:
    def __init__(self, url: str) -> None:
        url = re.sub(r"^\w+(\+\w+)?://", "postgresql://", url)
        self._conninfo = psycopg.conninfo.make_conninfo("", **(CLIENT_DEFAULTS | _parse_url(url)))
        passwords = (each for pair in re.findall(r"://[^:@/]*:([^@]+)@|password=([^&]+)", url) for each in pair if each)
        self._secrets = {form: "***" for password in passwords for form in (password, unquote(password))}
        self._is_checked = False
        self.sqlalchemy_engine = sa.create_engine("postgresql+psycopg://", creator=self._connect, poolclass=sa.NullPool)

    def translate_error(self, error: psycopg.Error, schema: str) -> RulescoreError:
        message = redact_text(error.diag.message_primary or str(error), self._secrets)
        if "would be affected by row-level security" in message:
            return RulescoreError(
                f"Row-level security may hide rows from this role, so the results could be incomplete ({message}). "
                "Give the role BYPASSRLS, or read a view that the table's owner has created."
            )
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return StatementError(f"{message}. {_describe_missing_grant(message, schema)}")
        message = " ".join(filter(None, [message, error.diag.message_hint]))
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return BusyError(f"PostgreSQL is busy: {message}. Try again later, or raise --wait.")
        if isinstance(error, psycopg.errors.DiskFull) or re.search("Disk quota exceeded|File too large", message):
            return TransientError(f"The database's disk is full. Free some space and run again. ({message})")
        if (error.sqlstate or "08")[:2] in ("08", "40", "53", "57") and isinstance(error, psycopg.OperationalError):
            return TransientError(f"PostgreSQL failed: {message}")
        return StatementError(message)

    def _connect(self) -> Connection:
        connection = psycopg.connect(self._conninfo, prepare_threshold=None)
        if not self._is_checked:
            try:
                self._check_server(connection)
            except BaseException:
                connection.close()
                raise
            self._is_checked = True
        return connection

    def _check_server(self, connection: Connection) -> None:
        """Change no setting here: through a pooler, it could reach other clients."""
        if (version := connection.info.server_version // 10_000) < MIN_VERSION:
            raise RulescoreError(f"The server is PostgreSQL {version}. rulescore needs {MIN_VERSION} or later.")
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise RulescoreError(f"The database's encoding is {encoding}. Use one created with ENCODING 'UTF8'.")
        backend_pid = _get_backend_pid(connection)
        connection.rollback()
        # A pooler announces a process id of its own.
        if backend_pid != connection.info.backend_pid and self._is_session_shared(connection, backend_pid):
            raise RulescoreError(
                "This connection goes through a pooler in transaction mode, which would pass rulescore's locks and "
                "settings to other clients. Connect directly, or through a pool with pool_mode = session."
            )

    def _is_session_shared(self, connection: Connection, backend_pid: object) -> bool:
        """Whether, between transactions, the session goes to another client or `connection` gets another session."""
        with psycopg.connect(self._conninfo, prepare_threshold=None) as other:
            for _ in range(POOLER_PROBE_COUNT):
                if _get_backend_pid(other) == backend_pid or _get_backend_pid(connection) != backend_pid:
                    return True
                other.rollback()
                connection.rollback()
        return False


def _get_backend_pid(connection: Connection) -> object:
    """Begin a transaction, and return the id of the server process that has it."""
    return connection.execute("select pg_catalog.pg_backend_pid()").fetchall()[0][0]


def _parse_url(url: str) -> dict[str, str]:
    """With a bare "@" or "/" in the password, libpq takes part of it for the host and shows it in errors."""
    with suppress(psycopg.Error, UnicodeError):
        parameters = {name: str(value) for name, value in psycopg.conninfo.conninfo_to_dict(url).items()}
        is_misparsed = (
            re.match(r"\w+://[^?]*[@/][^?]*@", url)
            or re.search(r"@[^/]*$", parameters.get("host", "")[1:])
            or not re.fullmatch(r"[0-9,]*", parameters.get("port", ""))
            or "@" in url.partition("@")[2].partition("=")[0]
        )
        if not is_misparsed:
            return parameters
    raise UsageError(
        "The PostgreSQL URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
        "with any @ / ? % or space in the password percent-encoded.",
        option="db",
    )


def _describe_missing_grant(message: str, schema: str) -> str:
    if "for database" in message:
        return f"Have an administrator run: create schema {schema} authorization THIS_ROLE"
    return (
        f"A role that runs jobs has to own the schema {schema}, and needs SELECT on its source. "
        "One that reads needs USAGE on that schema and SELECT on all its tables."
    )
