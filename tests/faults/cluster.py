"""A server and workers as separate processes, for a test to kill and freeze."""

import signal
from contextlib import suppress

import psutil

from dcorlab.client import ApiError, Client
from dcorlab.service.store import Store
from dcorlab.service.store.settings import Settings
from tests.live import PATIENCE, Command, is_running, wait_until
from tests.service import stand_in
from tests.service.backends import PASSWORD, free_port

LEASE_SECONDS = 5


class Cluster:
    """On SQLite and the embedded broker, or else on the PostgreSQL and Redis given."""

    def __init__(self, home, postgres=None, redis=None):
        self.home, self.postgres, self.redis = home, postgres, redis
        settings = {"lease_seconds": LEASE_SECONDS, "visibility_timeout_seconds": 1}
        settings["job_memory"] = stand_in.JOB_MEMORY
        if postgres:
            settings |= {"database_url": postgres.new_database(), "broker_url": redis.url}
            settings["artifacts_url"] = str(home / "shared")
        self.store = Store(Settings(home=home, **settings))
        self._env = stand_in.environment(home) | {
            f"DCORLAB_{name.upper()}": v for name, v in settings.items()
        }
        self._port = free_port()
        self.client = Client(f"http://127.0.0.1:{self._port}", timeout=PATIENCE)
        self._commands, self.workers, self.server = [], [], None

    def start_server(self):
        self.server = self._start("serve", f"--port={self._port}", "--no-dashboard")
        return self.server

    def start_worker(self, *options):
        self.workers.append(self._start("worker", "--gpus=none", *options))
        return self.workers[-1]

    def restore(self):
        """Undo whatever the last test did. A first start has the server and the worker migrate at once."""
        self.workers = [worker for worker in self.workers if is_running(worker.process)]
        for spare in self.workers[1:]:
            spare.stop()
        del self.workers[1:]
        if not (self.server and is_running(self.server.process)):
            self.start_server()
        if not self.workers:
            self.start_worker()
        self.server.wait_for_url()
        self.workers[0].wait_for("is ready")
        for job in self.client.jobs(state=["queued", "running"]).jobs:
            self.client.cancel(job)
        wait_until(lambda: not self.workers[0].process.children(), "an idle worker")

    def close(self):
        for command in reversed(self._commands):
            command.stop()
        self.store.database.engine.dispose()

    def check_output(self):
        assert not any(PASSWORD in command.output for command in self._commands)

    def is_ready(self):
        with suppress(ApiError):
            return self.client.health().ready

    def submit_held(self, *tags, **fields):
        """A job that has come to a halt beyond its checkpoint, with points that a resume must discard."""
        job = self.client.submit(stand_in.spec("hold", *tags, **fields))
        self.wait_held(job, attempt=1)
        return job

    def wait_held(self, job, attempt):
        held = f"Step {stand_in.HOLDS_AT} of attempt {attempt}"
        wait_until(lambda: self.client.job(job).message == held, held)

    def let_go(self, job, attempt="all"):
        stand_in.gate(self.home, job.id, attempt).touch()

    def job_processes(self):
        """The first worker's job: its own process, then any that it started."""
        return self.workers[0].process.children(recursive=True)

    def freeze(self, processes):
        # Between transactions. One that froze inside would hold SQLite's only write lock until it woke.
        with self.store.database.write():
            for process in processes:
                process.send_signal(signal.SIGSTOP)
            wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))

    def finish(self, job, attempts):
        """Let the job go on, and check that it ends once, whole, and with nothing done twice."""
        self.let_go(job)
        job = self.client.wait(job, timeout=PATIENCE)
        assert (job.state, job.attempt, job.error) == ("succeeded", attempts, None)
        resumed_after = stand_in.LAST_CHECKPOINT if attempts > 1 else 0
        assert (job.summary["attempt"], job.summary["resumed_after"]) == (attempts, resumed_after)
        assert self.client.results(job)["note"].text == f"attempt {attempts}"
        assert [line.text for line in self.client.logs(job)].count("Succeeded.") == 1

        steps = list(range(1, stand_in.STEPS + 1))
        expected = {
            "loss": steps,
            "attempt 1": steps[:resumed_after],
            f"attempt {attempts}": steps[resumed_after:],
        }
        curves = self.client.metrics(job).curves
        assert {name: curve.steps for name, curve in curves.items()} == expected
        assert curves["loss"].values == [1 / step for step in steps]
        only_results = [f"{attempts}/artifacts/results.json"]
        wait_until(lambda: list(self.store.files.sizes(f"jobs/{job.id}")) == only_results, "the clean-up")
        return job

    def _start(self, *arguments):
        self._commands.append(Command(*arguments, home=self.home, env=self._env))
        return self._commands[-1]


def wait_gone(processes):
    wait_until(lambda: not any(map(is_running, processes)), "the processes to end", timeout=60)
