"""Run the migrations on the connection, and in the transaction, that rulescore hands over."""

from alembic import context
from alembic.ddl.impl import DefaultImpl

from rulescore.db.tables import METADATA


class DuckDBImpl(DefaultImpl):
    """Defining this class teaches Alembic the dialect's name."""

    __dialect__ = "duckdb"
    transactional_ddl = True


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=METADATA,
    version_table_schema=context.config.attributes["schema"],
)
context.run_migrations()
