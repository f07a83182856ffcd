import pytest

from tests.gpu.simulated import simulated_gpu
from tests.training.conftest import disentangle, drawn_folder, robustness, small_folder, small_spec  # noqa: F401


@pytest.fixture
def gpu():
    with simulated_gpu() as mode:
        yield mode
