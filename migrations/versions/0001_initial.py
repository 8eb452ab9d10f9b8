"""Create the stored tables, from the files in 0001_initial/.

On DuckDB, bulk tables have no key or index, which would make replacing their rows fifty times slower.
No table has a foreign key, since DuckDB cannot delete a child and its parent in one transaction.
"""

from pathlib import Path

from alembic import context, op
from jinja2 import Template

revision = "0001"
down_revision = None


def upgrade() -> None:
    connection = op.get_bind()
    postgres = connection.dialect.name == "postgresql"
    for path in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        # Keys compare and sort by their bytes, which is DuckDB's default.
        sql = Template(path.read_text("utf-8")).render(
            postgres=postgres, key='text collate "C"' if postgres else "text"
        )
        sql = sql.replace("rulescore.", f"{context.config.attributes['schema']}.")
        connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
