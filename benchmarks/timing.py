"""Timing and memory measurement that the benchmarks share. Run each as `python -m benchmarks.NAME`."""

import threading
import time
from collections.abc import Callable

import psutil
import torch


def seconds(work: Callable[[], object], repeats: int = 3, warm_up: bool = True) -> float:
    """The best wall time of `repeats` calls, including any GPU work that they queue."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        _wait_for_gpu()
        start = time.perf_counter()
        work()
        _wait_for_gpu()
        times.append(time.perf_counter() - start)
    return min(times)


def extra_mebibytes(work: Callable[[], object]) -> float:
    """How far resident memory rises during one call, sampled every 2 ms.

    Call it before other large work: memory that the allocator has kept would hide some of the rise.
    """
    process = psutil.Process()
    peak = before = process.memory_info().rss
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return (peak - before) / 2**20


def hardware() -> str:
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"torch {torch.__version__}, {torch.get_num_threads()} CPU threads, {gpu}"


def _wait_for_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
