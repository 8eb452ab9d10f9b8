"""Add tuned models, returns, attributes, guards and the offer log, and store resolved options.

The statements are in 0002_campaigns/, one file per area.
"""

import json
import tomllib
from pathlib import Path

import sqlalchemy as sa
from alembic import context, op
from jinja2 import Template

revision = "0002"
down_revision = "0001"

DIRECTORY = Path(__file__).with_suffix("")


def upgrade() -> None:
    connection, schema = op.get_bind(), context.config.attributes["schema"]
    postgres = connection.dialect.name == "postgresql"
    for path in sorted(DIRECTORY.glob("*.sql")):
        key = 'text collate "C"' if postgres else "text"
        sql = Template(path.read_text("utf-8")).render(postgres=postgres, schema=schema, key=key)
        connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
    _resolve_options(connection, schema)


def _resolve_options(connection: sa.Connection, schema: str) -> None:
    """Format 0001 stored only the options that differed from the defaults of release 0.1.0. Add those defaults."""
    defaults = tomllib.loads((DIRECTORY / "defaults.toml").read_text("utf-8"))
    for table, key, command, column in (
        ("stored_datasets", "dataset_id", "'load'", "options"),
        ("stored_versions", "version_id", "command", "resolved_options"),
        ("stored_scorings", "result_id", "'score'", "options"),
    ):
        update = sa.text(f"update {schema}.{table} set {column} = :options where {key} = :id")
        for row_id, verb, options in connection.execute(
            sa.text(f"select {key}, {command}, options from {schema}.{table}")
        ).all():
            connection.execute(update, {"id": row_id, "options": json.dumps(defaults[verb] | json.loads(options))})
