"""`measure_redundancy`'s time, and how true its progress is.

    python -m benchmarks.redundancy 2000x512 100000x768 [--on-disk]

The time left is judged each time that progress is reported between a tenth and nine tenths.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import hardware
from dcorlab import measure_redundancy


def embedding(n: int, d: int) -> np.ndarray:
    """Like a network's: 64 factors and noise, through a ReLU."""
    random = np.random.default_rng(0)
    values = random.standard_normal((n, 64), "f4") @ random.standard_normal((64, d), "f4") / 8
    return np.maximum(values + random.standard_normal((n, d), "f4") / 2, 0)


def measure(z: np.ndarray) -> str:
    reports, began = [(time.perf_counter(), 0.0)], time.process_time()
    measure_redundancy(z, progress=lambda done: reports.append((time.perf_counter(), done)))
    times, shares = np.array([*reports, (time.perf_counter(), 1.0)]).T
    times -= times[0]
    judged = (shares >= 0.1) & (shares <= 0.9)
    ratios = times[judged] * (1 / shares[judged] - 1) / (times[-1] - times[judged])
    return (
        f"{times[-1]:.1f} s ({time.process_time() - began:.1f} s of CPU); "
        f"longest silence {np.diff(times).max():.1f} s; "
        f"the time left was {ratios.min():.2f} to {ratios.max():.2f} times the true one"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", metavar="ROWSxDIMENSIONS")
    parser.add_argument("--on-disk", action="store_true", help="Read a memory map.")
    arguments = parser.parse_args()
    print(hardware())
    measure_redundancy(embedding(50, 4))
    for size in arguments.sizes:
        z = embedding(*map(int, size.split("x")))
        with TemporaryDirectory() as folder:
            if arguments.on_disk:
                np.save(Path(folder, "z.npy"), z)
                z = np.load(Path(folder, "z.npy"), mmap_mode="r")
            print(f"{size}: {measure(z)}", flush=True)


if __name__ == "__main__":
    main()
