"""How the service answers while a job trains on every core: `python -m benchmarks.service_latency`."""

import subprocess
import sys
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory

from benchmarks.service_load import report, timed
from dcorlab.client import Client
from dcorlab.service.schemas import Job
from tests.live import is_running, live_service, wait_until

SPEC = {"kind": "train", "preset": "shapes4-adversarial", "epochs": 1000}


def time_requests(client: Client, job: Job) -> None:
    requests: dict[str, Callable[[], object]] = {
        "GET /health": client.health,
        "GET /jobs": client.jobs,
        "GET /jobs/{id}": lambda: client.job(job),
        "GET /jobs/{id}/metrics": lambda: client.metrics(job),
        "POST /jobs": lambda: client.submit(SPEC),
    }
    for label, request in requests.items():
        seconds = []
        for _ in range(100):
            seconds.append(timed(request))
            time.sleep(0.01)
        report(label, seconds)
    for queued in client.jobs(state="queued", limit=500).jobs:
        client.delete(queued)


def main() -> None:
    command = [sys.executable, "-m", "dcorlab.cli", "--help"]
    report("dcorlab --help", [timed(lambda: subprocess.run(command, capture_output=True)) for _ in range(10)])

    with TemporaryDirectory() as home, live_service(home) as service:
        client = service.client
        job = client.submit(SPEC)
        wait_until(lambda: any(curve.steps[-1] > 0 for curve in client.metrics(job).curves.values()))
        time_requests(client, job)
        assert client.job(job).state == "running"

        family = service.command.process.children(recursive=True)
        processes = [each for each in family if "dcorlab_worker.child" in each.cmdline()]
        assert processes
        started = time.perf_counter()
        client.cancel(job)
        wait_until(lambda: not any(map(is_running, processes)))
        print(f"Cancel, until the job's process is gone: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
