import json
import os

import pytest
import torch
from typer.testing import CliRunner

from dcorlab.cli import app
from dcorlab.doctor import backends, compute
from dcorlab.stats._fast_paths import FastPath
from tests.service.backends import Postgres, Redis, free_port


@pytest.fixture(autouse=True)
def own_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("DCORLAB_")]:
        monkeypatch.delenv(name)


def doctor(home):
    done = CliRunner().invoke(app, ["doctor", "--json", f"--home={home}"])
    return done.exit_code, {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def test_a_working_machine_passes_and_keeps_no_file(tmp_path):
    status, checks = doctor(tmp_path)
    assert status == 0, checks
    assert torch.__version__ in checks["torch"]["detail"]
    timed = [check for name, check in checks.items() if name.startswith("cpu: ")]
    assert len(timed) >= 5
    assert all(check["seconds"] > 0 and check["error"] < 1e-4 for check in timed)
    assert not list((tmp_path / "artifacts").iterdir())
    assert not (tmp_path / "dcorlab.db").exists()


def test_a_path_that_is_wrong_or_raises_fails_alone(tmp_path, monkeypatch):
    def one():
        return torch.ones(1)

    paths = {
        "nan": lambda: one() * torch.nan,
        "off": lambda: one() + 0.01,
        "raises": lambda: 1 / 0,
        "right": one,
    }
    monkeypatch.setattr(
        compute, "fast_paths", lambda device: [FastPath(n, run, one, 1e-5, True) for n, run in paths.items()]
    )
    status, checks = doctor(tmp_path)
    assert status == 1
    assert [checks[f"cpu: {name}"]["status"] for name in paths] == ["failed", "failed", "failed", "ok"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that has no GPU")
def test_a_gpu_that_torch_cannot_use_is_a_failure(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\ncase "$1" in *driver*) echo 470.1;; *) echo "0, GPU-1, H100, 80000, 0";; esac'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(compute, "fast_paths", lambda device: [])
    status, checks = doctor(tmp_path)
    assert (status, checks["gpu"]["status"], checks["driver"]["detail"]) == (1, "failed", "NVIDIA 470.1")
    assert "CUDA" in checks["gpu"]["detail"]


def test_stores_that_are_away_fail_without_showing_a_password(tmp_path, monkeypatch):
    monkeypatch.setenv("DCORLAB_DATABASE_URL", f"postgresql://lab:hunter2@127.0.0.1:{free_port()}/lab")
    monkeypatch.setenv("DCORLAB_BROKER_URL", f"redis://:hunter2@127.0.0.1:{free_port()}/0")
    (tmp_path / "file").touch()
    monkeypatch.setenv("DCORLAB_ARTIFACTS_URL", str(tmp_path / "file" / "folder"))
    checks = list(backends.checks(tmp_path))
    assert [check.name for check in checks if check.status == "failed"] == [
        "database",
        "broker",
        "file store",
    ]
    assert "hunter2" not in repr(checks)


@pytest.mark.slow
def test_a_real_postgresql_and_redis_pass(tmp_path, monkeypatch, request):
    request.addfinalizer((postgres := Postgres()).close)
    request.addfinalizer((redis := Redis()).close)
    monkeypatch.setenv("DCORLAB_DATABASE_URL", postgres.new_database())
    monkeypatch.setenv("DCORLAB_BROKER_URL", redis.url)
    checks = {check.name: check for check in backends.checks(tmp_path)}
    assert {check.status for check in checks.values()} == {"ok"}
    assert (checks["database"].detail.split()[0], checks["broker"].detail.split()[0]) == (
        "PostgreSQL",
        "Redis",
    )
