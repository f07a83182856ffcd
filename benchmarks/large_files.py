"""Opening a million embeddings, and reading some or all of them, beside each format's own loader."""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save_file

from benchmarks.timing import extra_mebibytes, hardware, seconds
from dcorlab.data.embeddings import align, read_embeddings

WIDTH = 384
BLOCK_ROWS = 512
LOADERS: dict[str, Callable[[Path], object]] = {
    "float32.npy": np.load,
    "float16.safetensors": load_file,
    "with-ids.parquet": pq.read_table,
}


def write(folder: Path, rows: int) -> None:
    values = np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32)
    np.save(folder / "float32.npy", values)
    save_file({"embeddings": values.astype(np.float16)}, folder / "float16.safetensors")
    columns = {"id": [f"doc{row}" for row in range(rows)], "label": np.arange(rows) % 10}
    table = pa.table(columns | {"embedding": pa.FixedSizeListArray.from_arrays(values.ravel(), WIDTH)})
    pq.write_table(table, folder / "with-ids.parquet", use_dictionary=False)


def measure(path: Path) -> list[float]:
    opened, times = [], []

    def open_and_draw() -> None:
        file = read_embeddings(path, scratch_dir=path.parent)
        assert file.fingerprint
        order = np.random.default_rng(0).permutation(align([file]).pairs[0][1])
        opened.append((file.values, order, file.values[order[:2000]]))

    def read_blocks() -> None:
        values, order, _ = opened[0]
        for start in range(0, len(order), BLOCK_ROWS):
            values[order[start : start + BLOCK_ROWS]]

    def timed(work: Callable[[], object]) -> float:
        return extra_mebibytes(lambda: times.append(seconds(work, repeats=1, warm_up=False)))

    sizes = [timed(work) for work in (open_and_draw, read_blocks, lambda: LOADERS[path.name](path))]
    return [figure for pair in zip(times, sizes, strict=True) for figure in pair]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    print(f"{hardware()}; {rows:,} x {WIDTH}")
    print(f"{'':22}{'open, pair, 2,000 rows':>24}{'all, in shuffled blocks':>25}{'its own loader':>24}")
    with TemporaryDirectory() as scratch:
        write(Path(scratch), rows)
        for name in LOADERS:
            figures = iter(measure(Path(scratch, name)))
            print(
                f"{name:22}",
                *(f"{time:11.1f} s{size:7,.0f} MiB" for time, size in zip(figures, figures, strict=True)),
            )


if __name__ == "__main__":
    main()
