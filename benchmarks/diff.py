"""`diff` on two arrays of 384 columns, beside the matrix products that it needs."""

import argparse
import time

import torch

import dcorlab
from benchmarks.timing import extra_mebibytes, hardware, seconds
from dcorlab.stats import block_size

WIDTH = 384


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n = parser.parse_args().rows
    print(hardware())
    before = torch.randn(n, WIDTH, generator=torch.Generator().manual_seed(0))
    after = torch.randn(n, WIDTH, generator=torch.Generator().manual_seed(1)).mul_(0.1).add_(before)
    dcorlab.diff(before[:100], after[:100])  # imports

    reports, marks, start = [], [], time.perf_counter()

    def note(done: float) -> None:
        marks.append((done, time.perf_counter() - start))

    memory = extra_mebibytes(lambda: reports.append(dcorlab.diff(before, after, progress=note)))
    took, queries = time.perf_counter() - start, reports[0].summary["queries"]

    # Four searches, the distances within each block of both inputs, and the linear map of every row.
    rows_multiplied = 4 * queries * n + 2 * n * (block_size(n) or n) + n * WIDTH
    out = torch.empty(1024, 8192)
    tile = seconds(lambda: torch.mm(before[:1024], after[:8192].T, out=out), repeats=20)
    products = tile * rows_multiplied / out.numel()
    print(f"n = {n:,}, {queries:,} queries: {took:.1f} s and {memory:.0f} MiB beyond the inputs")
    print(f"its products alone, at the speed of one tile: {products:.1f} s ({took / products:.2f}×)")
    errors = [at * (1 - done) / done / (took - at) for done, at in marks if 0.1 < done < 0.95]
    print(f"time left, over the true time left: {min(errors):.2f} to {max(errors):.2f}")


if __name__ == "__main__":
    main()
