"""Find this machine's GPUs without torch, which would take memory on each of them."""

import csv
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from dcorlab.base.errors import InputError
from dcorlab.service.processes import module_command
from dcorlab.service.schemas import Gpu

_CARD = re.compile(r"^GPU (\d+):", re.MULTILINE)
_SLICE = re.compile(r"MIG (\S+)\s+Device\s+(\d+): \(UUID: ([^)]+)\)")


class DriverError(InputError):
    """nvidia-smi is installed, and does not work."""


@dataclass(frozen=True)
class Card:
    """A GPU, or a MIG slice of one, whose index is then `GPU:SLICE`."""

    index: str
    uuid: str
    gpu: Gpu

    def is_called(self, name: str) -> bool:
        """A divided GPU's number means its first slice."""
        return self.index in (name, f"{name}:0") or self.uuid.startswith(name)


def installed_cards() -> list[Card]:
    table = _nvidia_smi(
        "--query-gpu=index,uuid,name,memory.total,memory.used", "--format=csv,noheader,nounits"
    )
    _, *listing = _CARD.split(_nvidia_smi("-L"))
    slices = dict(zip(listing[::2], map(_SLICE.findall, listing[1::2]), strict=True))
    rows = csv.reader(table.splitlines(), skipinitialspace=True)
    cards = []
    # Warnings come on the same stream as the table.
    for index, uuid, name, total, used in (row for row in rows if len(row) == 5):
        cards += [
            Card(f"{index}:{number}", own, _slice(name, profile))
            for profile, number, own in slices.get(index, [])
        ] or [Card(index, uuid, Gpu(name=name, memory_total=_bytes(total), memory_used=_bytes(used)))]
    return cards


def driver_version() -> str:
    """Empty if nvidia-smi is not installed."""
    return _nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader").strip().rpartition("\n")[2]


def visible_cards() -> list[Card]:
    """The cards that `CUDA_VISIBLE_DEVICES` leaves to us, by nvidia-smi's numbers or by UUID."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return installed_cards()
    names = [name for name in visible.replace(",", " ").split() if name != "-1"]
    cards = installed_cards() if names else []
    return [card for name in names for card in cards if card.is_called(name)]


def choose_cards(choice: str | None) -> list[Card]:
    """The cards named by `--gpus`: numbers such as `0,1`, `all` or `none`. By default, the first."""
    if choice == "none":
        return []
    cards = visible_cards()
    if choice in (None, "all"):
        return cards if choice else cards[:1]
    chosen = {}
    for name in choice.replace(",", " ").split():
        if (card := next((card for card in cards if card.is_called(name)), None)) is None:
            shown = ", ".join(card.index for card in cards) or "none"
            raise InputError(f"There is no GPU {name!r} here. nvidia-smi shows: {shown}.")
        chosen[card.uuid] = card
    return list(chosen.values())


def gpu_problem(cards: Sequence[Card]) -> str | None:
    """Why torch cannot compute on all of `cards`; None if it can. A process of its own tries them."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(card.uuid for card in cards)}
    command = module_command("dcorlab.service.torch_probe", str(len(cards)))
    try:
        run = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, timeout=300
        )
    except subprocess.TimeoutExpired:
        return "torch did not finish a small sum on the GPU in five minutes."
    if run.returncode == 0:
        return None
    return (
        run.stdout.strip()
        or f"torch crashed on the GPU (status {run.returncode}). {run.stderr[-300:]}".strip()
    )


def _nvidia_smi(*arguments: str) -> str:
    try:
        run = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        return ""
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DriverError(f"nvidia-smi does not answer: {error}") from None
    if run.returncode and arguments != ("-L",):
        raise DriverError(f"nvidia-smi fails: {' '.join((run.stdout + run.stderr).split())[:500]}")
    return run.stdout


def _slice(card: str, profile: str) -> Gpu:
    # nvidia-smi has no query for a slice's memory. Its profile, such as 3g.40gb, gives the nominal size.
    size = re.search(r"(\d+)gb", profile)
    return Gpu(name=f"{card} MIG {profile}", memory_total=int(size[1]) * 2**30 if size else 0, memory_used=0)


def _bytes(mebibytes: str) -> int:
    # Cards that share the machine's memory report "[N/A]".
    return int(mebibytes) * 2**20 if mebibytes.isdigit() else 0
