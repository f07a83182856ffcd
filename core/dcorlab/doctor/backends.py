"""The database, broker and file store that are configured. No service need be running."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from uuid import uuid4

from dcorlab.base.errors import InputError
from dcorlab.doctor.check import Check, attempt

if TYPE_CHECKING:
    from dcorlab.service.store.settings import Settings

_PACKAGES = ("pydantic_settings", "sqlalchemy", "celery", "fsspec")
_URLS = ("DCORLAB_DATABASE_URL", "DCORLAB_BROKER_URL", "DCORLAB_ARTIFACTS_URL")


def checks(home: Path | None) -> Iterator[Check]:
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        configured = any(map(os.environ.get, _URLS))
        yield Check("service", "failed" if configured else "absent", f"{', '.join(missing)} not installed")
        return
    from dcorlab.service.processes import read_settings

    try:
        settings = read_settings()
    except InputError as error:
        yield Check("settings", "failed", str(error))
        return
    settings.home = home.expanduser().resolve() if home else settings.home
    for name, check in {
        "home": _home,
        "database": _database,
        "broker": _broker,
        "file store": _files,
    }.items():
        found = attempt(name, partial(check, settings))
        yield replace(found, detail=settings.redact(found.detail))


def _home(settings: "Settings") -> str:
    settings.home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=settings.home):
        return f"{settings.home}, {shutil.disk_usage(settings.home).free / 2**30:.0f} GiB free"


def _database(settings: "Settings") -> str:
    from sqlalchemy import inspect

    from dcorlab.service.store.database import Database

    database = Database(settings)
    if database.is_sqlite and not (file := Path(str(database.engine.url.database))).exists():
        with TemporaryDirectory(dir=file.parent):
            return f"SQLite; {file} is made at the first start"
    with database.read() as connection:
        tables = inspect(connection).get_table_names()
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
    database.engine.dispose()
    return f"{'SQLite' if database.is_sqlite else 'PostgreSQL'} {version}, {len(tables)} tables"


def _broker(settings: "Settings") -> str:
    from dcorlab.service.store.queue import Queue

    with Queue(settings).celery.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        if settings.broker_url is None:
            return "embedded"
        return f"Redis {connection.default_channel.client.info('server')['redis_version']}"


def _files(settings: "Settings") -> str:
    from dcorlab.service.store.files import Files

    files, key = Files(settings), f"doctor-{uuid4().hex}"
    with TemporaryDirectory() as folder:
        (probe := Path(folder, "probe")).write_text(key)
        files.take(probe, key)
    try:
        with files.open(key) as stored:
            if stored.read() != key.encode():
                raise InputError("A file came back changed.")
    finally:
        files.delete(key)
    return f"{'a folder' if files.is_local else 'remote'}; wrote, read and removed a file"
