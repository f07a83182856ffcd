import json
import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest

from dcorlab.cli import main
from dcorlab.service.store import attempts
from dcorlab.specs.files import read_spec
from dcorlab.specs.sweep import expand
from tests.live import clean_environment, live_service, wait_until
from tests.service import stand_in

SERVICE_PACKAGES = ["fastapi", "sqlalchemy", "celery", "streamlit", "httpx", "pydantic_settings", "alembic"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with live_service(home, env=stand_in.environment(home), dashboard=False) as service:
        yield service


@pytest.fixture
def dcorlab(monkeypatch, capfd, tmp_path):
    """Run the command in this process. Returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DCORLAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("COLUMNS", "200")

    def dcorlab(*arguments):
        monkeypatch.setattr(sys, "argv", ["dcorlab", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        sys.stdout.flush()
        out, err = capfd.readouterr()
        code = exit.value.code
        return (1, out, err + code) if isinstance(code, str) else (code or 0, out, err)

    return dcorlab


def without(packages, *arguments, cwd):
    """Run the command where importing any of `packages` fails."""
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({packages})); from dcorlab.cli import main; main()"
    )
    env = clean_environment(DCORLAB_HOME=cwd)
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=cwd, env=env, capture_output=True, text=True
    )


def test_help_imports_nothing_slow(tmp_path):
    run = without([*SERVICE_PACKAGES, "torch", "numpy", "pydantic"], "--help", cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, "")
    assert "submit" in run.stdout


@pytest.mark.slow
def test_run_needs_no_service_package_and_gives_each_job_of_a_sweep_a_folder(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 3))
    np.save(tmp_path / "a.npy", values)
    np.save(tmp_path / "b.npy", 5 * values + 1)
    (tmp_path / "spec.yaml").write_text("kind: compare\nmodels: [a.npy, b.npy]\nseeds: [3, 4]\n")
    run = without([*SERVICE_PACKAGES, "fsspec"], "run", "spec.yaml", "--out=out", "--json", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    index = json.loads(run.stdout)
    assert [(job["folder"], job["error"]) for job in index] == [("001-seed=3", None), ("002-seed=4", None)]
    results = json.loads((tmp_path / "out" / "002-seed=4" / "results.json").read_text())
    assert results["similarity"]["values"] == [[pytest.approx(1)]]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("missing.yaml", None, "Cannot read missing.yaml: No such file"),
        ("spec.yaml", b"kind: [compare", "line 1"),
        ("spec.yaml", b"", "mapping of fields"),
        ("spec.yaml", b"\x89PNG\x00", "not a valid spec file"),
        ("spec.yaml", "\ufeffkind: train\r\npreset: shapes4-baseline\r\nepoch: 1".encode(), "'epochs'?"),
        ("spec.json", '{\n\t"kind": "trian"\n}'.encode("utf-16"), "'train'?"),
    ],
)
def test_a_bad_spec_file_is_named(dcorlab, tmp_path, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, _, message = dcorlab("run", name, "--out=out")
    assert status == 1
    assert words in message
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_submit_follows_a_sweep_and_jobs_manages_it(dcorlab, service, tmp_path, monkeypatch):
    monkeypatch.setenv("DCORLAB_URL", service.url)
    (tmp_path / "sweep.yaml").write_text(
        "kind: train\npreset: shapes4-baseline\nname: '[bold]x[/] :smile:'\nlearning_rate: [1e-3, 2e-3]\n"
    )
    status, out, _ = dcorlab("submit", "sweep.yaml")
    assert status == 0
    assert "succeeded learning_rate=0.002" in out
    second, first = (job["id"] for job in json.loads(dcorlab("jobs", "list", "bold", "--json")[1]))
    assert dcorlab("jobs", "list", "--state=succeeded")[1].count("[bold]x[/] :smile:") == 2
    assert json.loads(dcorlab("jobs", "show", first, "--json")[1])["spec"]["learning_rate"] == 0.001
    assert "summary.resumed_after" in dcorlab("jobs", "show", first)[1]
    assert dcorlab("jobs", "logs", first, "--follow")[1].endswith("Succeeded.\n")
    assert dcorlab("jobs", "download", first)[0] == 0
    assert "attempt 1" in (tmp_path / first / "results.json").read_text()
    assert "cpu" in dcorlab("status")[1]
    assert dcorlab("jobs", "delete", first, second)[0] == 0
    gone = f"Error: There is no job '{first}'. It was deleted, and can be restored."
    assert dcorlab("jobs", "show", first) == (1, "", gone)
    assert first in dcorlab("deleted", "list")[1]
    assert dcorlab("deleted", "restore", first)[0] == dcorlab("deleted", "purge", second)[0] == 0
    assert (dcorlab("jobs", "show", first)[0], dcorlab("deleted", "list", "--json")[1]) == (0, "[]\n")


def test_a_number_with_leading_zeros_is_not_octal(tmp_path):
    (file := tmp_path / "spec.yaml").write_text(
        "{kind: train, preset: shapes4-baseline, epochs: 010, name: 007}"
    )
    (spec,) = expand(read_spec(file))
    assert (spec.epochs, spec.name) == (10, "007")


def test_a_sweep_is_summarised_over_its_seeds(dcorlab, make_store, serve):
    with serve(store := make_store()) as client:
        group = client.group(client.submit(stand_in.spec(seeds=[0, 1, 2])))
        for job, accuracy in zip(group, (0.5, 0.6, 0.7), strict=True):
            attempts.claim(store, job.id, "worker").succeed({"accuracy": accuracy})
        for command in (["sweep", job.id], ["list", f"--group={job.group}"]):
            out = dcorlab("jobs", *command, f"--url={client.url}")[1]
            # 0.6 ± 4.303 × 0.1 / √3
            assert re.search(r"seed=2.*Accuracy +3 +0\.600 \(0\.352 to 0\.848\)", out, re.DOTALL), out


@pytest.mark.slow
def test_submit_exits_1_on_failure_and_can_return_at_once(dcorlab, service, tmp_path, monkeypatch):
    monkeypatch.setenv("DCORLAB_URL", service.url)
    for tag in ("refuse", "hold"):
        (tmp_path / f"{tag}.json").write_text(json.dumps(stand_in.spec(tag)))
    status, out, message = dcorlab("submit", "refuse.json", "--json")
    assert (status, json.loads(out)["state"]) == (1, "failed")
    assert "Did you mean 'layer4'?" in message

    job = dcorlab("submit", "hold.json", "--no-wait")[1].strip()
    wait_until(lambda: service.client.job(job).progress)
    assert f"Job {job} is using this cache" in dcorlab("prune", f"--home={service.home}")[2]
    assert dcorlab("jobs", "cancel", job)[1] == f"{job} cancelled\n"
    assert dcorlab("jobs", "wait", job)[0] == 1
    stand_in.gate(service.home, job).touch()
    assert dcorlab("jobs", "resume", job)[0] == dcorlab("jobs", "wait", job)[0] == 0


def test_prune_removes_whole_unused_entries_and_nothing_else(dcorlab, tmp_path):
    ages = {
        "cache/features/old": 30,
        "cache/features/new": 1,
        "cache/unpacked/old/a.jpg": 30,
        "cache/unpacked/mixed/a.jpg": 30,
        "cache/unpacked/mixed/b.jpg": 1,
        "artifacts/uploads/x/data.zip": 30,
        "artifacts/jobs/j0aaaaaaaaaa/1/artifacts/results.json": 30,
    }
    for path, days in ages.items():
        (file := tmp_path / "home" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(1000))
        os.utime(file, (time.time() - days * 86400,) * 2)

    def gone():
        return {path for path in ages if not (tmp_path / "home" / path).exists()}

    assert dcorlab("prune", "--dry-run")[1].startswith("Would free 2.0 kB")
    assert gone() == set()
    assert dcorlab("prune")[1].startswith("Freed 2.0 kB")
    assert gone() == {"cache/features/old", "cache/unpacked/old/a.jpg"}
    dcorlab("prune", "--older-than=0")
    assert gone() == {path for path in ages if path.startswith("cache/")}
