"""What `dcorlab up` does: start the server and the workers, restart any that die, and stop them all."""

import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

from filelock import FileLock, Timeout

from dcorlab.base.errors import InputError
from dcorlab.service.gpus import DriverError, visible_cards
from dcorlab.service.processes import module_command, read_settings

# A part that dies this soon after its start has a fault that restarting will not cure.
_SETTLED_SECONDS = 5
_STOP_SECONDS = 20


@dataclass
class _Part:
    module: str
    arguments: list[str]
    process: subprocess.Popen[str] = field(init=False)
    started_at: float = field(init=False)
    early_deaths: int = 0

    def __post_init__(self) -> None:
        self.start()

    def start(self) -> None:
        # In a session of its own, a part gets no Ctrl-C from the terminal. It stops when our pipe closes.
        self.process = subprocess.Popen(
            module_command(self.module, *self.arguments, "--stop-with-parent"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if self.module == "dcorlab_server" else None,
            start_new_session=True,
            text=True,
        )
        self.started_at = time.monotonic()

    def read_output(self, seconds: float) -> str:
        assert self.process.stdout is not None
        return (
            self.process.stdout.readline() if select.select([self.process.stdout], [], [], seconds)[0] else ""
        )

    def restart_if_dead(self) -> None:
        if self.process.poll() is None:
            return
        self.early_deaths = (
            self.early_deaths + 1 if time.monotonic() - self.started_at < _SETTLED_SECONDS else 0
        )
        name = self.module.removeprefix("dcorlab_")
        if self.early_deaths >= 3:
            raise InputError(f"The {name} keeps stopping; its message is above.")
        print(f"The {name} stopped (status {self.process.returncode}). Restarting it.", file=sys.stderr)
        self.start()


def launch(host: str, port: int, *, dashboard: bool, analysis_worker: bool) -> None:
    settings = read_settings()
    settings.home.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(settings.home / "up.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"dcorlab is already running in {settings.home}. Use it, or give another --home."
        ) from None
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, lambda received, _: signals.append(received))

    parts: list[_Part] = []
    with lock:
        try:
            options = [f"--host={host}", *([] if dashboard else ["--no-dashboard"])]
            parts.append(server := _Part("dcorlab_server", [*options, f"--port={port}"]))
            while not (line := server.read_output(0.1)).startswith("dcorlab is serving at "):
                if server.process.poll() is not None:
                    sys.exit(1)  # it has said why
                if signals:
                    return
            url = line.split()[-1]
            server.arguments = [*options, f"--port={url.rpartition(':')[2]}"]
            parts += [_Part("dcorlab_worker", arguments) for arguments in _worker_arguments(analysis_worker)]
            _announce(url, dashboard, str(settings.home))
            while not signals:
                server.read_output(0.2)
                for part in parts:
                    part.restart_if_dead()
        finally:
            _stop(parts)
    with suppress(OSError):  # the terminal may have gone
        print("\ndcorlab has stopped. A job that was running is queued, and resumes at the next start.")


def _worker_arguments(analysis_worker: bool) -> list[list[str]]:
    try:
        others = visible_cards()[1:]
    except DriverError:  # the first worker reports it
        others = []
    # The first takes the first GPU by default, and so runs on the CPU if there is none that works.
    workers = [[], *([f"--gpus={card.index}"] for card in others)]
    return [*workers, ["--gpus=none", "--only=analysis"]] if analysis_worker else workers


def _announce(url: str, dashboard: bool, home: str) -> None:
    lines = [f"  Dashboard  {url}/ui/"] if dashboard else []
    lines += [f"  API        {url}/api/v1  (reference: {url}/docs)", f"  State      {home}"]
    print(f"dcorlab is running at {url}", *lines, "Press Ctrl-C to stop.", sep="\n", flush=True)


def _stop(parts: list[_Part]) -> None:
    for part in parts:
        part.process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for part in parts:
        try:
            part.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            part.process.kill()
