"""Requests generated from the OpenAPI document, valid and invalid, never get a 500."""

import subprocess
import sys

import pytest

from dcorlab.service.store import attempts
from tests.service.stand_in import spec

OPTIONS = [
    "--checks=not_a_server_error",
    "--phases=examples,fuzzing",
    "--max-examples=20",
    "--seed=0",
    "--suppress-health-check=all",
    "--request-timeout=60",
    "--generation-database=none",
]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(store, serve, tmp_path):
    with serve(store) as client:
        job = client.submit(spec("tag"))
        attempts.claim(store, job.id, "worker").report(points={("loss", step): 1.0 for step in range(50)})
        # A real id takes the requests past the 404. A made-up model would be looked for on the hub.
        (tmp_path / "schemathesis.toml").write_text(
            f'[parameters]\n"path.job_id" = "{job.id}"\n"query.model" = "none"\n'
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.url}/openapi.json", *OPTIONS]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout)
    assert run.returncode == 0, run.stderr
    assert " passed" in run.stdout
