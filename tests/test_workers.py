import shutil
import subprocess
import sys
from pathlib import Path

ONLY_THE_FIRST_WORKER_SURVIVES = """
import os, time

if os.environ["PYTEST_XDIST_WORKER"] != "gw0":
    time.sleep(1)
    os._exit(1)

def test_never_runs():
    assert False
"""


def test_a_worker_that_dies_while_it_collects_fails_the_run(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_dies.py").write_text(ONLY_THE_FIRST_WORKER_SURVIVES)
    command = [sys.executable, "-m", "pytest", "-n", "2", "--dist", "loadfile", "--max-worker-restart", "0"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert run.returncode == 1
    assert "a test worker died" in run.stdout
