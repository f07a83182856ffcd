import subprocess
import sys

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, Table, text

from dcorlab.base.errors import InputError
from dcorlab.service.store import Store, jobs
from dcorlab.service.store.migrate import migrate
from dcorlab.service.store.settings import Settings
from dcorlab.service.store.tables import metadata
from dcorlab.specs.sweep import expand
from tests.live import clean_environment

PERCEPTUAL = {"kind": "disentangle", "preset": "shapes4-disentangle", "dataset": "faces"}
PERCEPTUAL |= {"model": "m", "perceptual_model": "p"}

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


@pytest.mark.slow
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


def test_the_first_schema_gains_what_its_jobs_use_and_how_a_sweep_varies(database_url, tmp_path):
    store = Store(Settings(home=tmp_path, database_url=database_url))
    sweep = {"kind": "information", "dataset": "pets", "models": ["a", "b"], "targets": "t", "seeds": [1, 2]}
    given = [*expand({**sweep, "other_targets": ["o"]}), *expand(PERCEPTUAL)]
    with store.database.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "dcorlab.service.store:migrations")
        command.upgrade(config, "0001")
        old = Table("jobs", MetaData(), autoload_with=connection)
        blank = dict.fromkeys(("attempt", "crashes", "publishes", "progress", "created_at"), 0)
        blank |= dict.fromkeys(("search_text", "queue", "message"), "") | {"has_encoder": False}
        for number, spec in enumerate(given):
            own = {"id": f"j{number}", "kind": spec.kind, "group": "g" if number < 2 else None}
            own |= {"spec": spec.model_dump(mode="json"), "state": "queued"}
            connection.execute(old.insert().values(blank | own))
    migrate(store.database)

    with store.database.read() as connection:
        used = set(map(tuple, connection.execute(text("SELECT job_id, role, name FROM uses"))))
    by_sweep = {("dataset", "pets"), *(("model", name) for name in "abto")}
    expected = {(job, *use) for job in ("j0", "j1") for use in by_sweep}
    assert used == expected | {("j2", "dataset", "faces"), ("j2", "model", "m"), ("j2", "model", "p")}
    assert [jobs.get(store, f"j{number}").variant for number in range(3)] == [{"seed": 1}, {"seed": 2}, {}]
    store.database.engine.dispose()
