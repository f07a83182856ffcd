"""Tell the database that this worker is alive, and what it has."""

import os
import shutil
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from dcorlab.service.gpus import DriverError, installed_cards
from dcorlab.service.schemas import Machine
from dcorlab.service.store import Store, workers
from dcorlab.service.store.database import UNAVAILABLE
from dcorlab_worker.equipment import Equipment
from dcorlab_worker.supervisor import Supervisor

_GPU_QUERY_SECONDS = 10


class Presence:
    def __init__(
        self,
        store: Store,
        worker_id: str,
        queues: Sequence[str],
        equipment: Equipment,
        supervisor: Supervisor,
    ) -> None:
        self._store, self._id, self._queues, self._supervisor = store, worker_id, queues, supervisor
        self._cards, self._cards_read_at = equipment.cards, time.monotonic()
        self._equipment = equipment
        self._changed = threading.Event()
        self._leaving = False
        self._thread = threading.Thread(target=self._keep_announcing, name="presence", daemon=True)
        supervisor.on_change = self._changed.set

    def start(self) -> None:
        self._thread.start()

    def withdraw(self) -> None:
        self._leaving = True
        self._changed.set()
        self._thread.join(timeout=3)

    def _keep_announcing(self) -> None:
        while not self._leaving:
            with suppress(OSError, *UNAVAILABLE):
                workers.announce(
                    self._store, self._id, self._queues, self._machine(), self._supervisor.job_id
                )
            if self._changed.wait(min(3.0, self._store.settings.lease_seconds / 4)):
                self._changed.clear()
        with suppress(*UNAVAILABLE):
            workers.withdraw(self._store, self._id)

    def _machine(self) -> Machine:
        if self._cards and time.monotonic() - self._cards_read_at > _GPU_QUERY_SECONDS:
            with suppress(DriverError):
                current = {card.uuid: card for card in installed_cards()}
                self._cards = [current.get(card.uuid, card) for card in self._cards]
            self._cards_read_at = time.monotonic()
        memory = psutil.virtual_memory()
        return Machine(
            host=socket.gethostname(),
            pid=os.getpid(),
            gpus=[card.gpu for card in self._cards],
            memory_total=memory.total,
            memory_used=memory.total - memory.available,
            disk_free=shutil.disk_usage(self._store.settings.home).free,
            memory_limit=self._equipment.memory_limit,
            gpu_problem=self._equipment.gpu_problem,
        )
