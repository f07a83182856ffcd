import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from dcorlab.base.errors import InputError
from dcorlab.service.store.migrate import migrate
from dcorlab.service.store.tables import metadata
from tests.live import clean_environment

# All the imports come first, so that the processes reach the database together.
MIGRATE_ON_CUE = """
from dcorlab.service.processes import open_store, read_settings
import dcorlab.service.store.migrate
print(flush=True)
input()
store = open_store(read_settings())
"""


def test_the_migrations_build_the_tables_that_the_code_uses(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_several_processes_migrate_at_once(database_url, tmp_path):
    env = clean_environment(DCORLAB_HOME=tmp_path, DCORLAB_DATABASE_URL=database_url or "")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    starters = [subprocess.Popen([sys.executable, "-c", MIGRATE_ON_CUE], env=env, **pipes) for _ in range(4)]
    for starter in starters:
        starter.stdout.readline()
    for starter in starters:
        starter.stdin.write(b"\n")
        starter.stdin.flush()
    assert [(starter.communicate()[1], starter.returncode) for starter in starters] == [(b"", 0)] * 4


def test_a_database_from_a_newer_version_is_refused_and_left_alone(store):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match=r"newer dcorlab.*Upgrade"):
        migrate(store.database)
    with store.database.read() as connection:
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == "9999"
