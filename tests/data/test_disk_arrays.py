"""Large files of embeddings stay on disk. Here a block is 64 values, so that small files count as large."""

import os

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from dcorlab.base.errors import InputError
from dcorlab.data.disk_arrays import DiskArray
from dcorlab.data.embeddings import read_embeddings

X = np.random.default_rng(0).normal(size=(90, 6)).astype("f2")
FRAME = pd.DataFrame(X.astype("f4")).add_prefix("e")


def save_batches(path):
    with path.open("wb") as stream:
        for part in np.split(X, [7, 50]):
            np.save(stream, part)


SAVERS = {
    "half.npy": lambda path: np.save(path, X),
    "maps.npy": lambda path: np.save(path, X.reshape(90, 2, 3).astype(">f4")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X.reshape(90, 2, 3))),
    "batches.npy": save_batches,
    "packed.npz": lambda path: np.savez_compressed(path, label=np.arange(90) % 2, x=X),
    "half.safetensors": lambda path: save_file({"label": np.arange(90) % 2, "x": X}, path),
    "columns.parquet": lambda path: FRAME.to_parquet(path, row_group_size=25),
    "lists.parquet": lambda path: pd.DataFrame({"embedding": list(X)}).to_parquet(path),
    "text.csv": lambda path: FRAME.astype(float).to_csv(path),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in "disk_arrays", "embeddings", "embeddings._parquet", "embeddings._csv":
        monkeypatch.setattr(f"dcorlab.data.{module}.BLOCK_VALUES", 64)


@pytest.mark.parametrize("name", SAVERS)
def test_any_rows_are_read_and_only_those_count_against_the_limit(tmp_path, monkeypatch, name):
    monkeypatch.setenv("DCORLAB_MAX_EMBEDDING_VALUES", "200")
    SAVERS[name](tmp_path / name)
    values = read_embeddings(tmp_path / name, scratch_dir=tmp_path).values
    assert (type(values), values.shape, len(values)) == (DiskArray, (90, 6), 90)
    assert os.listdir(tmp_path) == [name]  # noqa: PTH208
    (tmp_path / name).unlink()
    for index in slice(70, None), slice(3, 3), slice(None, None, -4), np.array([89, 0, 4, 4, -2]), [5], 7:
        np.testing.assert_array_equal(values[index], X[index])
        assert values[index].dtype == values.dtype
    with pytest.raises(InputError, match="DCORLAB_MAX_EMBEDDING_VALUES"):
        np.asarray(values)
    with pytest.raises(IndexError):
        values[[90]]


def test_the_fingerprint_is_that_of_the_numbers(tmp_path):
    for name in (names := ["half.npy", "fortran.npy", "lists.parquet"]):
        SAVERS[name](tmp_path / name)
    np.save(tmp_path / "edited.npy", np.where(np.arange(90)[:, None] == 55, X[0], X))
    prints = [read_embeddings(tmp_path / name).fingerprint for name in (*names, "edited.npy")]
    assert prints[0] == prints[1] == prints[2] != prints[3]


def test_a_file_that_is_written_to_is_not_read_as_the_old_one(tmp_path):
    np.save(tmp_path / "a.npy", X)
    values = read_embeddings(tmp_path / "a.npy").values
    np.save(tmp_path / "a.npy", X[:50])
    with pytest.raises(InputError, match="changed"):
        values[60:]


def test_a_fault_in_a_late_block_is_found_at_its_row(tmp_path):
    np.save(tmp_path / "a.npy", np.where(np.isin(np.arange(90), [61, 88])[:, None], np.inf, X))
    with pytest.raises(InputError, match="2 rows, first in row 62"):
        read_embeddings(tmp_path / "a.npy")
    pd.DataFrame({"embedding": [*X[:80], *X[80:, :3]]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="row 81 has 3 numbers"):
        read_embeddings(tmp_path / "a.parquet")
