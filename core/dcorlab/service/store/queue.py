"""Celery, which carries job ids to workers and nothing else. The job's row is the truth."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from filelock import FileLock
from kombu.transport import redis as redis_transport
from kombu.transport import sqlalchemy as sql_transport
from kombu.transport import virtual

from dcorlab.base.errors import InputError
from dcorlab.service.store.settings import Settings

TASK = "dcorlab.run"


class SqlTransport(sql_transport.Transport):
    # kombu would hand the option of this name to SQLAlchemy. The default adds a second to each job's start.
    polling_interval = 0.2


class _ForgivingQoS(redis_transport.QoS):
    def ack(self, delivery_tag: Any) -> None:
        # kombu frees the prefetch slot only if Redis hears of it, and the worker has just the one slot.
        try:
            super().ack(delivery_tag)
        finally:
            virtual.QoS.ack(self, delivery_tag)


class _RedisChannel(redis_transport.Channel):
    QoS = _ForgivingQoS


class RedisTransport(redis_transport.Transport):
    Channel = _RedisChannel


class Queue:
    def __init__(self, settings: Settings) -> None:
        self._lock = FileLock(settings.home / "broker.lock")
        self._embedded = settings.broker_url is None
        self._declared: set[str] = set()
        if settings.broker_url is None:
            url = f"sqlite:///{settings.home / 'broker.db'}"
            options: dict[str, object] = {"connect_args": {"timeout": 30}}
        else:
            url = settings.broker_url.get_secret_value()
            if not url.startswith(("redis://", "rediss://")):
                raise InputError("DCORLAB_BROKER_URL must look like redis://HOST:6379/0.")
            if url.startswith("rediss://"):
                url = _checking_certificate(url)
            # Without timeouts a frozen Redis holds every caller for as long as it stays frozen.
            options = {
                "socket_timeout": 3,
                "socket_connect_timeout": 3,
                "socket_keepalive": True,
                "visibility_timeout": settings.visibility_timeout_seconds,
            }
        self.celery = Celery("dcorlab", set_as_current=False)
        self.celery.conf.update(
            broker_transport=f"{__name__}:{'SqlTransport' if self._embedded else 'RedisTransport'}",
            broker_read_url=url,
            broker_write_url=url,
            broker_transport_options=options,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            task_ignore_result=True,
            # Together, these keep a busy worker from holding a message that a free one could take.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_enable_remote_control=False,
        )

    def declare(self, queues: Iterable[str]) -> None:
        """Create the embedded broker's tables and queues, which fails if two processes try at once."""
        if self._embedded and (new := set(queues) - self._declared):
            with self._lock, self.celery.connection_for_write() as connection:
                for name in new:
                    self.celery.amqp.queues[name](connection.default_channel).declare()
            self._declared |= new

    def drop_delivered(self) -> None:
        """The embedded broker only marks the messages that it has delivered."""
        if self._embedded:
            with self._lock, self.celery.connection_for_write() as connection:
                channel = connection.default_channel
                channel.session.query(channel.message_cls).filter_by(visible=False).delete()
                channel.session.commit()

    def publish(self, messages: list[tuple[str, str]]) -> None:
        """Send each `(job id, queue)`. Raises within seconds if the broker is down or frozen."""
        self.declare(queue for _, queue in messages)
        with self.celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for job_id, queue in messages:
                self.celery.send_task(TASK, [job_id], queue=queue, connection=connection, retry=False)

    def is_reachable(self) -> bool:
        try:
            self.declare(["analysis.any"])
            with self.celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
                return connection.default_channel is not None
        except Exception:  # each transport raises its own
            return False


def _checking_certificate(url: str) -> str:
    """Left to itself, kombu accepts any certificate. The URL's own options prevail."""
    address, _, query = url.partition("?")
    options = {"ssl_cert_reqs": "required", **dict(parse_qsl(query))}
    options.setdefault("ssl_check_hostname", str("required" in options["ssl_cert_reqs"].lower()))
    return f"{address}?{urlencode(options)}"
