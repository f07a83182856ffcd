"""Prometheus metrics."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dcorlab.service.store import Store, jobs, workers
from dcorlab_server.reconciler import Reconciler


def create_registry(store: Store, reconciler: Reconciler) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_StoreCollector(store, reconciler))
    return registry


class _StoreCollector(Collector):
    def __init__(self, store: Store, reconciler: Reconciler) -> None:
        self._store, self._reconciler = store, reconciler

    def collect(self) -> Iterator[Metric]:
        by_state = GaugeMetricFamily("dcorlab_jobs", "Jobs in each state.", labels=["state"])
        for state, count in jobs.count_by_state(self._store).items():
            by_state.add_metric([state], count)
        yield by_state

        known = workers.describe(self._store)
        statuses = ["silent" if not each.alive else "busy" if each.job_id else "idle" for each in known]
        by_status = GaugeMetricFamily("dcorlab_workers", "Workers in each status.", labels=["status"])
        for status in ("idle", "busy", "silent"):
            by_status.add_metric([status], statuses.count(status))
        yield by_status

        free = GaugeMetricFamily(
            "dcorlab_disk_free_bytes", "Free space in a worker's home.", labels=["worker"]
        )
        for worker in known:
            if worker.alive:
                free.add_metric([worker.id], worker.disk_free)
        yield free

        expired = self._reconciler.leases_expired
        yield CounterMetricFamily("dcorlab_leases_expired", "Jobs taken back from silent workers.", expired)


class RequestTimer:
    """Times the API's routes up to the start of their answer."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "dcorlab_request_seconds", "Time to answer a request.", ["route", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start" and "endpoint" in scope:
                route = getattr(scope["endpoint"], "__name__", "other")
                self._seconds.labels(route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, timed if scope.get("path", "").startswith("/api/") else send)
