"""Browsers' sign-ins. A row holds a digest, so neither a backup nor an earlier token lets anyone in."""

import hashlib
import hmac
import secrets

from sqlalchemy import delete, insert, select

from dcorlab.service.store import Store
from dcorlab.service.store.database import Now
from dcorlab.service.store.tables import sessions


def begin(store: Store) -> str:
    """The new session's secret, for the browser to hold."""
    secret = secrets.token_urlsafe(32)
    new = {"digest": _digest(store, secret), "expires_at": Now() + store.settings.session_seconds}
    with store.database.write() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires_at < Now()))
        connection.execute(insert(sessions).values(new))
    return secret


def is_open(store: Store, secret: str) -> bool:
    query = select(sessions).where(sessions.c.digest == _digest(store, secret), sessions.c.expires_at > Now())
    with store.database.read() as connection:
        return connection.execute(query).first() is not None


def end(store: Store, secret: str) -> None:
    with store.database.write() as connection:
        connection.execute(delete(sessions).where(sessions.c.digest == _digest(store, secret)))


def _digest(store: Store, secret: str) -> str:
    assert store.settings.token is not None
    token = store.settings.token.get_secret_value()
    return hmac.new(token.encode(), secret.encode(), hashlib.sha256).hexdigest()
