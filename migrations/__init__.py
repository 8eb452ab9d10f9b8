"""The Alembic history, shared by DuckDB and PostgreSQL."""
