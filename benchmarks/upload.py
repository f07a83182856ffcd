"""From an archive to a ready dataset through a real server, beside Python's own unpacking.

python -m benchmarks.upload ARCHIVE
"""

import re
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dcorlab.client import Client
from tests.live import live_service

BROWSER_CONNECTIONS = 6


def answer_times(client: Client, stop: threading.Event) -> list[float]:
    times = []
    while not stop.wait(0.1):
        start = time.perf_counter()
        client.jobs()
        times.append(time.perf_counter() - start)
    return times


def thumbnail_seconds(client: Client, dataset: str) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(BROWSER_CONNECTIONS) as threads:
        list(
            threads.map(lambda sample: client.thumbnail(dataset, sample.id), client.dataset_samples(dataset))
        )
    return time.perf_counter() - start


def peak_mebibytes(pid: int) -> float:
    """The kernel's own high-water mark, which no sampling can miss. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def measure(archive: Path, home: Path) -> dict[str, float]:
    with live_service(home) as service, ThreadPoolExecutor(1) as thread:
        client, stop = service.client, threading.Event()
        client.models()  # the server lists timm's names once, when it first starts
        waits = thread.submit(answer_times, client, stop)
        start = time.perf_counter()
        try:
            dataset = client.upload_dataset("benchmark", archive)
        finally:
            ready = time.perf_counter() - start
            stop.set()
        family = service.command.process.children(recursive=True)
        server = next(process for process in family if "dcorlab_server" in process.cmdline())
        return {
            "images": dataset.images or 0,
            "seconds until ready": ready,
            "GET /jobs meanwhile, median ms": 1000 * float(np.median(waits.result())),
            "GET /jobs meanwhile, slowest ms": 1000 * max(waits.result()),
            "seconds for 24 thumbnails": thumbnail_seconds(client, "benchmark"),
            "seconds for 24 of shapes4-large": thumbnail_seconds(client, "shapes4-large"),
            "the server's peak MiB": peak_mebibytes(server.pid),
        }


def main(archive: Path) -> None:
    with TemporaryDirectory() as scratch:
        figures = measure(archive, Path(scratch, "home"))
        start = time.perf_counter()
        shutil.unpack_archive(archive, Path(scratch, "plain"))
        figures["seconds for shutil.unpack_archive"] = time.perf_counter() - start
    for name, value in figures.items():
        print(f"{name:36}{value:12,.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
