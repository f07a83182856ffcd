"""`python -m dcorlab_worker`: take jobs from the queue, one at a time."""

import argparse
import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Sequence

from dcorlab.service.gpus import choose_cards
from dcorlab.service.processes import open_store, service, watch_parent
from dcorlab.service.store import routing
from dcorlab.service.store.queue import TASK, Queue
from dcorlab_worker.presence import Presence
from dcorlab_worker.scratch import remove_abandoned
from dcorlab_worker.supervisor import Supervisor

log = logging.getLogger("dcorlab_worker")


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
        cards = choose_cards(options.gpus)
        store, queue = open_store(settings), Queue(settings)
        remove_abandoned(settings)
        queues = routing.queues_served([options.only] if options.only else routing.WORK, len(cards))
        queue.declare(queues)
        worker_id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        supervisor = Supervisor(
            store, worker_id, [card.uuid for card in cards] if cards or options.gpus else None
        )
        presence = Presence(store, worker_id, queues, cards, supervisor)

    # Celery has a thread of its own because its own way to stop waits for the task, which may take days.
    consumer = threading.Thread(target=_consume, args=(queue, queues, supervisor), name="celery", daemon=True)
    consumer.start()
    presence.start()
    log.info("Worker %s is ready on %s.", worker_id, ", ".join(card.gpu.name for card in cards) or "the CPU")
    while not stop and consumer.is_alive():
        time.sleep(0.2)
    supervisor.stop(timeout=10)
    presence.withdraw()
    os._exit(0 if stop else 1)  # Celery's exit handlers would wait for its thread


def _consume(queue: Queue, queues: Sequence[str], supervisor: Supervisor) -> None:
    @queue.celery.task(name=TASK)
    def run_job(job_id: str) -> None:
        supervisor.run(job_id)

    # `solo`, since the daemonic children of a prefork pool may start no data loaders.
    queue.celery.WorkController(
        pool_cls="solo",
        concurrency=1,
        queues=queues,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    ).start()


if __name__ == "__main__":
    main()
