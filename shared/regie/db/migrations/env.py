"""Alembic's entry point. It runs in the transaction that `schema.py` has opened."""

from alembic import context

from regie.db.schema import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
