"""Transactions on SQLite or PostgreSQL, and the database's clock."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Double, Engine, Table, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from dcorlab.base.errors import InputError
from dcorlab.base.failures import is_full_disk
from dcorlab.service.store.errors import FilesUnavailableError
from dcorlab.service.store.settings import Settings

log = logging.getLogger(__name__)
T = TypeVar("T")

# What a database that is down, restarting, locked or full raises, and an object store that is down.
UNAVAILABLE = (OperationalError, InterfaceError, InternalError, PoolTimeoutError, FilesUnavailableError)

# A process that freezes inside a transaction must not keep its job's row locked. Set in each transaction,
# since PgBouncer refuses it as a parameter of the connection. A user's own setting prevails.
_LIMIT_IDLING = (
    "SELECT set_config('idle_in_transaction_session_timeout', '20s', true) "
    "WHERE current_setting('idle_in_transaction_session_timeout') = '0'"
)


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(url) if self.is_sqlite else _postgresql_engine(url)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits on leaving. Keep it short: SQLite has one writer at a time."""
        with self.engine.begin() as connection:
            if self.is_sqlite:
                # A plain BEGIN takes the lock late, and then fails without waiting for it.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(_LIMIT_IDLING)
            yield connection

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def now(self) -> float:
        with self.read() as connection:
            return connection.execute(select(Now())).scalar_one()


def patiently(action: Callable[[], T], give_up: Callable[[], bool] = lambda: False) -> T:
    """Repeat `action` until the database or the file store is back.

    A commit that seemed to fail may have got through.
    """
    while True:
        try:
            return action()
        except UNAVAILABLE as error:
            if give_up() or is_full_disk(error):
                raise
            log.warning("Waiting for the store: %s", reason(error))
            time.sleep(1)


def reason(error: BaseException) -> str:
    """The driver's own first line, without the statement and its parameters."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home / "dcorlab.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database:
        return url
    raise InputError(
        "DCORLAB_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
    )


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 30}, pool_size=10, max_overflow=40)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # `Database.write` begins transactions, not the driver
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgresql_engine(url: URL) -> Engine:
    url = url.set(query={"connect_timeout": "5", **url.query})
    # A prepared statement belongs to one connection, and behind PgBouncer each transaction may get another.
    unprepared = {"prepare_threshold": None}
    return create_engine(url, connect_args=unprepared, pool_pre_ping=True, pool_size=10, max_overflow=10)
