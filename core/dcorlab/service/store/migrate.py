"""Bring a database to this version's schema, safely when several processes start at once."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import Connection, func, select

import dcorlab
from dcorlab.base.errors import InputError
from dcorlab.service.store.database import Database

_ADVISORY_LOCK = int.from_bytes(b"dcorlab")


def migrate(database: Database) -> None:
    if database.is_sqlite:
        # Switching to WAL fails at once, whatever the timeout, if another process is doing the same.
        with FileLock(f"{database.engine.url.database}.lock"), database.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        _upgrade(connection)


def _upgrade(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise InputError(
            f"The database was written by a newer dcorlab (schema {current}) than this one "
            f"({dcorlab.__version__}, schema {max(known)}). Upgrade dcorlab; the database is unchanged."
        )
    command.upgrade(config, "head")
