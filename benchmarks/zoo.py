"""A zoo's time and memory: `python -m benchmarks.zoo [workers|memory] [--model NAME] [--samples N]`."""

import json
import os
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from dcorlab.client import Client
from tests.live import PATIENCE, Command


def zoo(count: int, options: Namespace) -> dict[str, Any]:
    """Each copy of an untrained model has weights of its own."""
    models = [options.model] * count
    return {"kind": "compare", "dataset": "shapes4", "models": models, "samples": options.samples}


def watch(client: Client, workers: list[Command], spec: dict[str, Any]) -> str:
    """The job's time, the most memory of any of its processes, and the most workers busy at once."""
    started, peak, busiest = time.perf_counter(), 0, 0
    job = client.submit(spec)
    while not (job := client.job(job)).done:
        with suppress(psutil.NoSuchProcess):
            running = [worker.process.children() for worker in workers]
            peak = max([peak, *(child.memory_info().rss for children in running for child in children)])
            busiest = max(busiest, sum(map(bool, running)))
        time.sleep(0.2)
    assert job.state == "succeeded", job.error
    assert job.summary["models"] == len(spec["models"]), job.summary["failed"]
    return f"{time.perf_counter() - started:.0f} s, {peak / 2**20:.0f} MiB a process, {busiest} workers busy"


def on_two_workers(options: Namespace) -> None:
    with TemporaryDirectory() as home, ExitStack() as stack:

        def start(*arguments: str) -> Command:
            command = Command(*arguments, home=home, env={"OMP_NUM_THREADS": max(1, os.cpu_count() // 2)})
            stack.callback(command.stop)
            return command

        url = start("serve", "--port=0", "--no-dashboard").wait_for_url()
        workers = [start("worker", "--gpus=none") for _ in range(2)]
        for worker in workers:
            worker.wait_for("is ready")
        with Client(url, timeout=PATIENCE) as client:
            print("40 models on two workers:", watch(client, workers, zoo(40, options)), flush=True)
            print("The same and one more:", watch(client, workers, zoo(41, options)), flush=True)


def memory(options: Namespace) -> None:
    for count in (10, 100):
        with TemporaryDirectory() as home:
            (spec := Path(home) / "spec.json").write_text(json.dumps(zoo(count, options)))
            command = [sys.executable, "-m", "dcorlab.cli", "run", spec, "--out", Path(home) / "out"]
            process = subprocess.Popen(
                command, env={**os.environ, "DCORLAB_HOME": home}, stdout=subprocess.DEVNULL
            )
            _, process.returncode, usage = os.wait4(process.pid, 0)
            assert not process.returncode
            seconds = usage.ru_utime + usage.ru_stime
            print(f"{count} models in one process: {seconds:.0f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["workers", "memory"])
    parser.add_argument("--model", default="resnet10t:random")
    parser.add_argument("--samples", type=int, default=12)
    options = parser.parse_args()
    if options.part != "memory":
        on_two_workers(options)
    if options.part != "workers":
        memory(options)
