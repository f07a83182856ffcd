"""Finding and sharing out GPUs, against a script that answers as nvidia-smi does."""

import os
from contextlib import ExitStack

import pytest

from dcorlab.base.errors import InputError
from dcorlab.service.gpus import choose_cards
from dcorlab.service.store.settings import Settings
from dcorlab_worker.equipment import examine
from tests.live import PATIENCE, Command, live_service, wait_until
from tests.service import stand_in

TWO_CARDS = "echo '0, GPU-aaa, Card A, 81559, 4'; echo '1, GPU-bbb, Card B, [N/A], [N/A]'"
DIVIDED = f"""[ "$1" = -L ] || {{ {TWO_CARDS}; exit; }}
echo 'GPU 0: Card A (UUID: GPU-aaa)
  MIG 3g.40gb     Device  0: (UUID: MIG-big)
  MIG 1g.10gb+me  Device  1: (UUID: MIG-small)
GPU 1: Card B (UUID: GPU-bbb)'"""
BROKEN = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11080)."
TORCH = """from unittest.mock import MagicMock
__version__, version, cuda, ones = "2.11.0", MagicMock(cuda="13.0"), MagicMock(), MagicMock()
ones().__matmul__ = MagicMock()
cuda.device_count.return_value = 1
"""


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    def answer(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    answer(TWO_CARDS)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return answer


@pytest.fixture
def stand_in_torch(tmp_path, monkeypatch):
    """For other processes: a torch that computes on one GPU, until `code` says otherwise."""

    def install(code):
        (tmp_path / "torch.py").write_text(TORCH + code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return install


@pytest.mark.parametrize(
    ("visible", "choice", "expected"),
    [
        (None, None, ["GPU-aaa"]),
        (None, "all", ["GPU-aaa", "GPU-bbb"]),
        (None, "1,1", ["GPU-bbb"]),
        (None, "none", []),
        ("1", None, ["GPU-bbb"]),
        ("GPU-bb", "all", ["GPU-bbb"]),
        ("", None, []),
    ],
)
def test_choosing_cards(monkeypatch, visible, choice, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [card.uuid for card in choose_cards(choice)] == expected


def test_a_card_that_is_not_there():
    with pytest.raises(InputError, match=r"no GPU '2' here\. nvidia-smi shows: 0, 1"):
        choose_cards("1,2")


def test_mig_slices_are_gpus(nvidia_smi, monkeypatch):
    nvidia_smi(DIVIDED)
    assert [
        (card.index, card.uuid, card.gpu.name, card.gpu.memory_total >> 30) for card in choose_cards("all")
    ] == [
        ("0:0", "MIG-big", "Card A MIG 3g.40gb", 40),
        ("0:1", "MIG-small", "Card A MIG 1g.10gb+me", 10),
        ("1", "GPU-bbb", "Card B", 0),
    ]
    assert [card.uuid for card in choose_cards("0:1,0")] == ["MIG-small", "MIG-big"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-small")
    assert [card.index for card in choose_cards(None)] == ["0:1"]


@pytest.mark.parametrize(
    ("script", "torch", "choice", "words", "takes_jobs"),
    [
        (TWO_CARDS, "", "1", None, True),
        (TWO_CARDS, "version.cuda = None", "none", None, True),
        (TWO_CARDS, "version.cuda = None", None, "torch 2.11.0 is built without CUDA", True),
        (TWO_CARDS, f"cuda.init.side_effect = RuntimeError({OLD_DRIVER!r})", "0", OLD_DRIVER, False),
        (
            TWO_CARDS,
            "ones.side_effect = RuntimeError('no kernel image\\nmore')",
            "0",
            "no kernel image",
            False,
        ),
        (TWO_CARDS, "import os; os._exit(3)", "0", "crashed on the GPU (status 3)", False),
        (DIVIDED, "", "0:0,0:1", "finds 1 of the 2", False),
        (BROKEN, "", None, "Driver/library version mismatch", True),
        (BROKEN, "", "0", "Driver/library version mismatch", False),
        ("", "", "all", "shows no GPU", True),
    ],
)
def test_a_gpu_that_cannot_be_used_has_its_cause_named(
    nvidia_smi, stand_in_torch, tmp_path, script, torch, choice, words, takes_jobs
):
    nvidia_smi(script)
    stand_in_torch(torch)
    found = examine(choice, Settings(home=tmp_path))
    assert found.takes_jobs == takes_jobs
    if words:
        assert (words in found.gpu_problem, found.cards, found.visible_devices) == (True, [], "")
    else:
        assert (found.gpu_problem, found.visible_devices) == (None, {"1": "GPU-bbb", "none": ""}[choice])


@pytest.mark.slow
def test_workers_and_jobs_say_that_the_driver_is_broken(nvidia_smi, make_store, serve):
    nvidia_smi(BROKEN)
    store = make_store()
    home = store.settings.home
    env = {"DCORLAB_JOB_COMMAND": stand_in.environment(home)["DCORLAB_JOB_COMMAND"]}
    with serve(store) as client, ExitStack() as stack:
        stack.callback(Command("worker", "--gpus=0", home=home, env=env).stop)
        (worker,) = wait_until(client.workers)
        assert (worker.takes, worker.gpus, "version mismatch" in worker.gpu_problem) == ([], [], True)
        job = client.submit(stand_in.spec())
        assert "version mismatch" in job.waiting

        stack.callback(Command("worker", home=home, env=env).stop)
        assert client.wait(job, timeout=PATIENCE).worker != worker.id
        (warning,) = [line.text for line in client.logs(job) if line.level == "warning"]
        assert warning.startswith("This runs on the CPU") and "version mismatch" in warning
        assert "version mismatch" in client.submit(stand_in.spec(device="gpu")).waiting


@pytest.mark.slow
def test_up_starts_a_worker_for_each_gpu_and_each_job_sees_one(tmp_path):
    env = stand_in.environment(tmp_path) | {"CUDA_VISIBLE_DEVICES": "0,1"}
    with live_service(tmp_path, env=env, dashboard=False) as service:
        client = service.client
        jobs = client.group(client.submit(stand_in.spec("hold", device="gpu", seeds=[0, 1])))
        wait_until(lambda: {worker.job_id for worker in client.workers()} == {job.id for job in jobs})
        memory = {worker.device: worker.gpus[0].memory_total for worker in client.workers()}
        assert memory == {"Card A": 81559 * 2**20, "Card B": 0}
        assert "needs 2 GPUs" in client.submit(stand_in.spec(device="gpu", processes=2)).waiting
        for job in jobs:
            stand_in.gate(tmp_path, job.id).touch()
        seen = {client.wait(job, timeout=PATIENCE).provenance["CUDA_VISIBLE_DEVICES"] for job in jobs}
        assert seen == {"GPU-aaa", "GPU-bbb"}
        assert client.job(jobs[0]).provenance["DCORLAB_NEEDS_GPU"] == "1"
