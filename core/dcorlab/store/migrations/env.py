"""Alembic's entry point. `dcorlab.store.migrate` supplies a connection that already holds the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
