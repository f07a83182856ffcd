import numpy as np
import pytest

from tests.training.conftest import disentangle, drawn_folder, robustness, small_folder, small_spec  # noqa: F401


@pytest.fixture
def embeddings(tmp_path):
    """Save arrays as NAME.npy, and give their paths."""

    def save(**arrays):
        for name, values in arrays.items():
            np.save(tmp_path / f"{name}.npy", values)
        return [str(tmp_path / f"{name}.npy") for name in arrays]

    return save
