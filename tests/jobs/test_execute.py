import subprocess
import sys

import numpy as np
import pytest
import torch

from dcorlab.base.errors import InputError


@pytest.fixture
def spec(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(ord(name)).normal(size=(12, 3)))
    return {"kind": "compare", "models": [str(tmp_path / f"{name}.npy") for name in "ab"]}


def test_comparing_files_imports_no_library_of_models(spec, tmp_path):
    script = (
        f"import sys, dcorlab; dcorlab.run({spec!r}, cache={str(tmp_path)!r});"
        "print({'timm', 'transformers', 'torchvision', 'torch._dynamo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_job_meant_for_a_gpu_does_not_run_on_the_cpu_unasked(spec, run_job, monkeypatch):
    def old_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setenv("DCORLAB_NEEDS_GPU", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(InputError, match="driver on your system is too old"):
        run_job(spec)
    assert run_job({**spec, "device": "cpu"}).summary["n"] == 12
