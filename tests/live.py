"""Real dcorlab processes on free loopback ports, for tests and benchmarks."""

import os
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dcorlab.client import Client
from dcorlab_server.model_catalogue import catalogue_file

# Generous, since tests share their cores. Nothing waits this long unless it is about to fail.
PATIENCE = 180

_model_names = []


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """The first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.1)
    return value


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def clean_environment(**settings):
    """This process's environment without the developer's own DCORLAB_ settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("DCORLAB_")}
    return kept | {name: str(value) for name, value in settings.items()}


class Command:
    """`dcorlab ARGUMENTS` in the background, with its output in a file under `home`."""

    def __init__(self, *arguments, home, env=None):
        Path(home).mkdir(parents=True, exist_ok=True)
        self._log = Path(home) / f"{arguments[0]}-{uuid.uuid4().hex[:6]}.out"
        with self._log.open("wb") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "dcorlab.cli", *map(str, arguments), "--home", str(home)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=clean_environment(**(env or {})),
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        def found():
            exited = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not exited, f"The command exited with:\n{self.output}"
            return match

        return wait_until(found, pattern)

    def wait_for_url(self):
        return self.wait_for(r"(?:running|serving) at (\S+)\n")[1]

    def stop(self):
        """As Ctrl-C does, and then by force."""
        if self.process.poll() is not None:
            return
        family = [self.process, *self.process.children(recursive=True)]
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGINT)
        with suppress(psutil.TimeoutExpired):
            self.process.wait(30)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@dataclass
class Service:
    url: str
    client: Client
    home: Path
    command: Command

    def started(self, module):
        """Its processes that run `python -m module`."""
        return [each for each in self.command.process.children(recursive=True) if module in each.cmdline()]


@contextmanager
def live_service(home, *, data_roots=(), token=None, env=None, dashboard=True):
    """`dcorlab up`, until the block ends."""
    names = catalogue_file(Path(home) / "cache")
    is_new = not names.exists()
    if is_new and _model_names:  # spares each later service an import of torch
        names.parent.mkdir(parents=True, exist_ok=True)
        names.write_bytes(_model_names[0])
    options = [f"--data-root={root}" for root in data_roots] + ([] if dashboard else ["--no-dashboard"])
    env = {**(env or {}), **({"DCORLAB_TOKEN": token} if token else {})}
    command = Command("up", "--port=0", *options, home=home, env=env)
    try:
        url = command.wait_for_url()
        with Client(url, token, timeout=PATIENCE) as client:
            yield Service(url, client, Path(home), command)
    finally:
        if is_new and names.exists() and not _model_names:
            _model_names.append(names.read_bytes())
        command.stop()
