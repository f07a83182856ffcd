"""`python -m dcorlab_worker`: take jobs from the queue, one at a time."""

import argparse
import logging
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence

from dcorlab.service.processes import module_command, open_store, service, watch_parent
from dcorlab.service.store import Store, outbox, routing, scratch
from dcorlab.service.store.database import reason
from dcorlab.service.store.queue import TASK, Queue
from dcorlab_worker.equipment import examine
from dcorlab_worker.presence import Presence
from dcorlab_worker.supervisor import Supervisor

log = logging.getLogger("dcorlab_worker")

_REEXAMINE_SECONDS = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", help="numbers such as 0,1, or all, or none; by default the first GPU")
    parser.add_argument("--only", choices=routing.WORK)
    parser.add_argument("--stop-with-parent", action="store_true", help="stop when standard input closes")
    options = parser.parse_args()

    # A list, not an Event: a signal handler must take no lock that the interrupted code may hold.
    stop: list[object] = []
    if options.stop_with_parent:
        watch_parent(lambda: stop.append("parent"))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop.append(received))

    with service("worker") as settings:
        equipment = examine(options.gpus, settings)
        store, queue = open_store(settings), Queue(settings)
        scratch.remove_abandoned_attempts(settings)
        work = [options.only] if options.only else routing.WORK
        queues = routing.queues_served(work, len(equipment.cards)) if equipment.takes_jobs else []
        queue.declare(queues)
        worker_id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        supervisor = Supervisor(store, worker_id, equipment)
        presence = Presence(store, worker_id, queues, equipment, supervisor)

    presence.start()
    if equipment.gpu_problem:
        outcome = "runs jobs on the CPU" if queues else "takes no jobs"
        log.error("Worker %s cannot use its GPU, and %s. %s", worker_id, outcome, equipment.gpu_problem)
    if queues:
        # Threads, because Celery's own way to stop waits for the task, which may take days.
        _keep_running("hear from the broker", _consumer(queue, queues, supervisor))
        _keep_running("look for jobs", lambda: _poll(store, queues, supervisor))
        device = ", ".join(card.gpu.name for card in equipment.cards) or "the CPU"
        log.info("Worker %s is ready on %s.", worker_id, device)
    examined_at = time.monotonic()
    while not stop:
        time.sleep(0.2)
        if not queues and time.monotonic() - examined_at > _REEXAMINE_SECONDS:
            if examine(options.gpus, settings).takes_jobs:
                presence.withdraw()
                os.execv(sys.executable, module_command("dcorlab_worker", *sys.argv[1:]))
            examined_at = time.monotonic()
    supervisor.stop(timeout=10)
    presence.withdraw()
    os._exit(0)  # Celery's exit handlers would wait for its thread


def _keep_running(name: str, duty: Callable[[], None]) -> None:
    def repeat() -> None:
        while True:
            try:
                duty()
            except (Exception, SystemExit) as error:  # whatever the broker or the database raised
                log.warning("Cannot %s for now: %s", name, reason(error))
            time.sleep(2)

    threading.Thread(target=repeat, name=name, daemon=True).start()


def _consumer(queue: Queue, queues: Sequence[str], supervisor: Supervisor) -> Callable[[], None]:
    @queue.celery.task(name=TASK)
    def run_job(job_id: str) -> None:
        supervisor.run(job_id)

    # `solo`, since the daemonic children of a prefork pool may start no data loaders.
    return lambda: queue.celery.WorkController(
        pool_cls="solo",
        concurrency=1,
        queues=queues,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    ).start()


def _poll(store: Store, queues: Sequence[str], supervisor: Supervisor) -> None:
    """Start the jobs whose messages do not come. Messages only make a start quicker."""
    patience = min(3.0, store.settings.lease_seconds / 10)
    while True:
        time.sleep(patience)
        if supervisor.idle_seconds >= patience:
            while (job_id := outbox.oldest_ready(store, queues)) and supervisor.run(job_id, wait=False):
                pass


if __name__ == "__main__":
    main()
