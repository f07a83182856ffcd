"""The server's background duties: announce queued jobs, and take back those of silent workers."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dcorlab.service.store import Store, attempts, outbox
from dcorlab.service.store.database import reason
from dcorlab.service.store.queue import Queue

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.5
_TIDY_SECONDS = 5


class Reconciler:
    def __init__(self, store: Store, queue: Queue) -> None:
        self._store, self._queue = store, queue
        self._stopping = threading.Event()
        self._submitted = threading.Event()
        self._last_round = self._watching_since = float("-inf")
        self.leases_expired = 0

    def wake(self) -> None:
        """Announce a new job without delay. Requests never talk to the broker, so it cannot hold them up."""
        self._submitted.set()

    @contextmanager
    def running(self) -> Iterator[None]:
        duties = {
            "announce jobs": (self.publish, self._submitted, _INTERVAL_SECONDS),
            "check leases": (self.expire_leases, self._stopping, _INTERVAL_SECONDS),
            "tidy the broker": (self._queue.drop_delivered, self._stopping, _TIDY_SECONDS),
        }
        for name, duty in duties.items():
            threading.Thread(target=self._repeat, args=(name, *duty), name=name, daemon=True).start()
        yield
        self._stopping.set()

    def publish(self) -> None:
        self._submitted.clear()
        if due := outbox.due(self._store):
            self._queue.publish([(job.id, job.queue) for job in due])
            outbox.mark_published(self._store, due)
        if len(due) == outbox.BATCH:
            self.wake()

    def expire_leases(self) -> None:
        now, lease = self._store.database.now(), self._store.settings.lease_seconds
        # After a start, a laptop's sleep, a clock jump or a database outage, no worker has had the
        # chance to renew its lease. Each gets one whole lease to do so.
        if abs(now - self._last_round) > lease / 2:
            self._watching_since = now
        self._last_round = now
        if now - self._watching_since > lease:
            for job_id in attempts.expire_leases(self._store):
                self.leases_expired += 1
                log.warning("The worker of job %s stopped answering.", job_id)

    def _repeat(self, name: str, duty: Callable[[], None], alarm: threading.Event, seconds: float) -> None:
        failing = False
        while not self._stopping.is_set():
            try:
                duty()
            except Exception as error:  # whatever the database or the broker raised, the duty goes on
                if not failing:
                    log.warning("Cannot %s for now: %s", name, reason(error))
                failing = True
                self._stopping.wait(seconds)
            else:
                failing = False
                alarm.wait(seconds)
