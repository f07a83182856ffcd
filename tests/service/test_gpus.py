"""Finding and sharing out GPUs, against a script that answers as nvidia-smi does."""

import os

import pytest

from dcorlab.base.errors import InputError
from dcorlab.service.gpus import choose_cards
from tests.live import PATIENCE, live_service, wait_until
from tests.service import stand_in


@pytest.fixture(autouse=True)
def two_gpus(tmp_path, monkeypatch):
    script = tmp_path / "nvidia-smi"
    script.write_text(
        "#!/bin/sh\necho '0, GPU-aaa, Card A, 81559, 4'\necho '1, GPU-bbb, Card B, [N/A], [N/A]'\n"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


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
