"""Run one job at a time in a fresh process, and keep its lease while it runs."""

import logging
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from dcorlab.base.errors import InputError
from dcorlab.base.failures import explain, name_fault
from dcorlab.service.processes import module_command
from dcorlab.service.store import Store, artifacts, attempts, scratch
from dcorlab.service.store.attempts import Attempt, FencedError
from dcorlab.service.store.database import UNAVAILABLE, patiently
from dcorlab.service.store.errors import NotDeletedError
from dcorlab_worker import memory
from dcorlab_worker.equipment import Equipment
from dcorlab_worker.verdict import Verdict

log = logging.getLogger(__name__)

# Also how soon a cancel is noticed.
_HEARTBEAT_SECONDS = 1.0
_MEMORY_CHECK_SECONDS = 0.2


class Supervisor:
    def __init__(self, store: Store, worker_id: str, equipment: Equipment) -> None:
        self._store, self._worker_id, self._equipment = store, worker_id, equipment
        self._stopping = threading.Event()
        self._busy = threading.Lock()
        self.job_id: str | None = None  # as users know it: for a part, the parent
        self._ended_at = time.monotonic()
        self.on_change: Callable[[], None] = lambda: None

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self.job_id else time.monotonic() - self._ended_at

    def run(self, job_id: str, *, wait: bool = True) -> bool:
        """Run the job if it is still to be run, and say whether we did. This is the whole Celery task."""
        if not self._busy.acquire(blocking=wait):
            return False
        try:
            attempt = None if self._stopping.is_set() else self._claim(job_id)
            if attempt:
                self._run(attempt)
            return attempt is not None
        finally:
            self._busy.release()

    def stop(self, timeout: float) -> None:
        """Take no more jobs, and put the running one back in the queue."""
        self._stopping.set()
        self._busy.acquire(timeout=timeout)

    def _claim(self, job_id: str) -> Attempt | None:
        return patiently(lambda: attempts.claim(self._store, job_id, self._worker_id), self._stopping.is_set)

    def _run(self, attempt: Attempt) -> None:
        self.job_id = attempt.parent or attempt.job_id
        self.on_change()
        log.info("Job %s, attempt %d: started.", attempt.job_id, attempt.number)
        try:
            patiently(self._supervise(attempt), self._stopping.is_set)
            log.info("Job %s, attempt %d: ended.", attempt.job_id, attempt.number)
        except FencedError:
            log.info("Job %s, attempt %d: cancelled or taken over.", attempt.job_id, attempt.number)
        finally:
            self._ended_at, self.job_id = time.monotonic(), None
            self.on_change()
            with suppress(OSError, NotDeletedError, *UNAVAILABLE):  # `dcorlab prune` makes up for it
                artifacts.remove_leftovers(self._store, attempt.job_id)

    def _supervise(self, attempt: Attempt) -> Callable[[], None]:
        """Run the attempt's process to its end. Returns the transition that records the outcome."""
        settings = self._store.settings
        try:
            processes = patiently(attempt.spec, self._stopping.is_set).get("processes", 1)
            if problem := self._equipment.gpu_problem:
                warning = f"This runs on the CPU, since the worker cannot use its GPU. {problem}"
                patiently(lambda: attempt.report(lines=[("warning", warning)]), self._stopping.is_set)
            scratch.remove_abandoned_attempts(settings)
            with scratch.scratch_folder(settings, f"{attempt.job_id}-{attempt.number}.attempt") as folder:
                # Should the disk fill up, removing this leaves the embedded database room for the failure.
                (folder / "reserve").write_bytes(bytes(2**20))
                status, output = self._run_process(attempt, self._command(attempt, processes, folder))
        except (OSError, InputError) as error:
            message = explain(error) or name_fault(error)
            return lambda: attempt.fail(message)
        if verdict := _read_verdict(output):
            if (failure := verdict.error) is not None:
                return lambda: attempt.fail(failure)
            return lambda: attempt.succeed(verdict.summary)
        if self._stopping.is_set():
            return attempt.release
        return lambda: attempt.crash(_cause_of_death(status, settings.log_file(attempt.job_id)))

    def _command(self, attempt: Attempt, processes: int, folder: Path) -> list[str]:
        custom = self._store.settings.job_command
        command = shlex.split(custom) if custom else module_command("dcorlab_worker.child")
        command += [attempt.job_id, str(attempt.number), str(folder)]
        return command if processes == 1 else module_command("dcorlab_worker.ranks", str(processes), *command)

    def _run_process(self, attempt: Attempt, command: list[str]) -> tuple[int, bytes]:
        environment = {name: value for name, value in os.environ.items() if name != "DCORLAB_TOKEN"}
        if self._equipment.cards:  # they may yet be lost, as when the driver is upgraded
            environment["DCORLAB_NEEDS_GPU"] = "1"
        if (visible := self._equipment.visible_devices) is not None:
            environment["CUDA_VISIBLE_DEVICES"] = visible
        # We hold this pipe's only writing end, so the job and each of its ranks see it close when we die.
        watched, lifeline = os.pipe()
        with open(watched, "rb") as stdin, open(lifeline, "wb") as held:  # noqa: PTH123
            with self._store.settings.log_file(attempt.job_id).open("ab") as stderr:
                process = subprocess.Popen(
                    command,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    env=environment,
                    start_new_session=True,
                )
            memory.volunteer(process.pid)
            try:
                self._heartbeat_until_exit(attempt, process)
            finally:
                held.close()
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # with its data loaders
                output = _last_output(process)
        return process.returncode, output

    def _heartbeat_until_exit(self, attempt: Attempt, process: subprocess.Popen[bytes]) -> None:
        interval = min(_HEARTBEAT_SECONDS, self._store.settings.lease_seconds / 4)
        renewed_at = time.monotonic()
        while not self._stopping.is_set():
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_MEMORY_CHECK_SECONDS)
            if process.poll() is not None:
                return
            memory.check(process.pid, self._equipment.memory_limit)
            if time.monotonic() - renewed_at >= interval:
                renewed_at = time.monotonic()
                # The job goes on through an outage. If it has been taken over meanwhile, the fence says so.
                with suppress(*UNAVAILABLE):
                    attempt.renew_lease()


def _last_output(process: subprocess.Popen[bytes]) -> bytes:
    try:
        return process.communicate(timeout=5)[0]
    except subprocess.TimeoutExpired as stuck:  # a straggler still holds the pipe
        return stuck.output or b""


def _read_verdict(output: bytes) -> Verdict | None:
    """The first failure of any rank, since the others then fail for its sake; or else the success."""
    verdicts = []
    for line in output.splitlines():
        with suppress(ValidationError):
            verdicts.append(Verdict.model_validate_json(line))
    return min(verdicts, key=lambda verdict: verdict.error is None, default=None)


def _cause_of_death(status: int | None, output: Path) -> str:
    if status == -signal.SIGKILL:
        return "The job's process was killed, as happens when memory runs out; if so, lower 'batch_size'."
    if status is not None and status < 0:
        return f"The job's process crashed ({signal.strsignal(-status)})."
    return f"The job's process exited with status {status} and no result; see {output} on the worker."
