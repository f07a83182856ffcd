"""The memory that a table of text takes, as a multiple of its size, beside pandas."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.timing import extra_mebibytes, hardware
from dcorlab.data.folders import read_folder

ROWS = 200_000
WORDS = "rain fell on the old harbour while two ferries waited and a gull stole bread from a café".split()  # noqa: SIM905
PANDAS: dict[str, Callable[[Path], object]] = {
    ".csv": pd.read_csv,
    ".parquet": pd.read_parquet,
    ".jsonl": lambda path: pd.read_json(path, lines=True),
    ".json": pd.read_json,
}


def table(rows: int, words: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    texts = [
        " ".join(row) for row in np.array(WORDS, object)[random.integers(len(WORDS), size=(rows, words))]
    ]
    return pd.DataFrame({"id": np.arange(rows), "text": texts, "label": random.choice(["good", "bad"], rows)})


def save(frame: pd.DataFrame, path: Path) -> None:
    if path.suffix in (".json", ".jsonl"):
        frame.to_json(path, orient="records", lines=path.suffix == ".jsonl", force_ascii=False)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)


def peak(path: Path, with_pandas: bool) -> float:
    """In a new process, whose allocator has kept nothing, once a small file has loaded the libraries."""
    read = PANDAS[path.suffix] if with_pandas else read_folder
    read(path.with_stem("small"))
    return extra_mebibytes(lambda: read(path))


def main() -> None:
    print(f"{hardware()}; {ROWS:,} rows of id, text and label")
    print(f"{'':22}{'size':>10}{'dcorlab':>10}{'pandas':>10}")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.timing", "dcorlab.data.folders", "pandas"])
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for words, suffixes in (20, PANDAS), (6, [".csv"]):
            frame = table(ROWS, words)
            for suffix in suffixes:
                save(frame, path := Path(scratch, f"large{suffix}"))
                save(frame[:100], path.with_stem("small"))
                if suffix != ".parquet":  # which is compressed, and is set beside the CSV before it
                    size = path.stat().st_size / 2**20
                ours, theirs = (
                    pool.submit(peak, path, with_pandas).result() / size for with_pandas in (False, True)
                )
                print(f"{f'{words} words, {suffix}':22}{size:6.0f} MiB{ours:9.1f}x{theirs:9.1f}x")


if __name__ == "__main__":
    main()
