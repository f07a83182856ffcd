"""docker-compose.yml's own commands and health checks, run as plain processes."""

import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import yaml

from dcorlab.client import Client
from dcorlab.data.limits import Limits
from tests.live import PATIENCE, Command, clean_environment
from tests.service import stand_in
from tests.service.backends import Redis, free_port

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_the_images_last_stage_has_the_compiler_that_torch_compile_calls():
    last_stage = (ROOT / "Dockerfile").read_text().rsplit("\nFROM ", 1)[1]
    assert any("g++" in line.split() for line in last_stage.splitlines() if "apt-get install" in line)


@pytest.mark.parametrize("name", ["server", "worker", "gpu-worker"])
def test_every_limit_and_the_hub_token_reach_the_containers(name):
    limits = {f"DCORLAB_MAX_{limit.upper()}" for limit in Limits.model_fields}
    assert {"HF_TOKEN", "DCORLAB_JOB_MEMORY", *limits} <= set(SERVICES[name]["environment"])


@pytest.mark.slow
def test_the_server_and_the_worker_of_the_compose_file_run_a_job(postgres, tmp_path):
    port = free_port()
    local = {"0.0.0.0": "127.0.0.1", "8000": str(port), "/data": str(tmp_path)}

    def on_this_machine(words):
        for theirs, ours in local.items():
            words = [word.replace(theirs, ours) for word in words]
        return words

    with closing(Redis()) as redis, ExitStack() as stack:
        values = {
            "DCORLAB_DATABASE_URL": postgres.new_database(),
            "DCORLAB_BROKER_URL": redis.url,
            "DCORLAB_ARTIFACTS_URL": tmp_path / "artifacts",
            "DCORLAB_TOKEN": "token-for-tests",
        }

        def environment(name):
            given = {
                variable: values[variable]
                for variable, value in SERVICES[name]["environment"].items()
                if value
            }
            return given | stand_in.environment(tmp_path / name) | {"DCORLAB_HOME": tmp_path / name}

        def is_healthy(name):
            _, program, *arguments = on_this_machine(SERVICES[name]["healthcheck"]["test"])
            command = [sys.executable, *(["-m", "dcorlab.cli"] if program == "dcorlab" else []), *arguments]
            env = clean_environment(**environment(name), no_proxy="127.0.0.1")
            return subprocess.run(command, env=env, capture_output=True).returncode == 0

        assert not is_healthy("server")
        assert not is_healthy("worker")
        started = {}
        for name in ("server", "worker"):
            _, *arguments = on_this_machine(SERVICES[name]["command"])
            started[name] = Command(*arguments, home=tmp_path / name, env=environment(name))
            stack.callback(started[name].stop)

        client = Client(started["server"].wait_for_url(), values["DCORLAB_TOKEN"])
        job = client.wait(client.submit(stand_in.spec()), timeout=PATIENCE)
        assert client.results(job)["note"].text == "attempt 1"
        assert is_healthy("server")
        assert is_healthy("worker")
