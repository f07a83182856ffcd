"""What the service's processes have in common."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pydantic import ValidationError

from dcorlab.base.errors import InputError

if TYPE_CHECKING:
    from dcorlab.service.store import Store
    from dcorlab.service.store.settings import Settings


def module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps the user's own files in the working directory from shadowing our imports.
    return [sys.executable, "-P", "-m", module, *arguments]


def watch_parent(on_gone: Callable[[], object]) -> None:
    """Call `on_gone` when the pipe on standard input closes, which it does however its holder dies."""

    def watch() -> None:
        # Not `sys.stdin.read()`, whose lock would hang forked data loaders.
        while os.read(0, 1):
            pass
        on_gone()

    threading.Thread(target=watch, name="parent-watcher", daemon=True).start()


def read_settings() -> "Settings":
    from dcorlab.service.store.settings import Settings

    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"DCORLAB_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None


def open_store(settings: "Settings") -> "Store":
    """The store, with its schema up to date."""
    from dcorlab.service.store import Store
    from dcorlab.service.store.database import UNAVAILABLE, reason
    from dcorlab.service.store.migrate import migrate

    store = Store(settings)
    try:
        migrate(store.database)
    except UNAVAILABLE as error:
        raise InputError(f"Cannot open the database: {settings.redact(reason(error))}") from None
    return store


@contextmanager
def service(name: str) -> Iterator["Settings"]:
    """Run a service: log without secrets, and exit with a plain message on a mistake in the set-up."""
    try:
        settings = read_settings()
        handler = logging.StreamHandler()
        handler.setFormatter(_Redacting(name, settings.redact))
        logging.basicConfig(level=logging.WARNING, handlers=[handler])
        for package in ("dcorlab", "dcorlab_server", "dcorlab_worker"):
            logging.getLogger(package).setLevel(logging.INFO)
        yield settings
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")


class _Redacting(logging.Formatter):
    def __init__(self, name: str, redact: Callable[[str], str]) -> None:
        super().__init__(f"%(asctime)s {name} %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        # Celery attaches a traceback to each warning about a broker that is merely away.
        if record.levelno < logging.ERROR:
            record.exc_info = None
        return self._redact(super().format(record))
