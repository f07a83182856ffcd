"""Find this machine's GPUs without torch, which would take memory on each of them."""

import csv
import os
import subprocess
from dataclasses import dataclass

from dcorlab.base.errors import InputError
from dcorlab.service.schemas import Gpu


@dataclass(frozen=True)
class Card:
    index: str
    uuid: str
    gpu: Gpu


def installed_cards() -> list[Card]:
    query = [
        "nvidia-smi",
        "--query-gpu=index,uuid,name,memory.total,memory.used",
        "--format=csv,noheader,nounits",
    ]
    try:
        table = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [
        Card(index, uuid, Gpu(name=name, memory_total=_bytes(total), memory_used=_bytes(used)))
        for index, uuid, name, total, used in csv.reader(table.splitlines(), skipinitialspace=True)
    ]


def visible_cards() -> list[Card]:
    """The cards that `CUDA_VISIBLE_DEVICES` leaves to us, by nvidia-smi's numbers or by UUID."""
    cards = installed_cards()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return cards
    names = visible.replace(",", " ").split()
    return [card for name in names for card in cards if card.index == name or card.uuid.startswith(name)]


def choose_cards(choice: str | None) -> list[Card]:
    """The cards named by `--gpus`: numbers such as `0,1`, `all` or `none`. By default, the first."""
    if choice == "none":
        return []
    cards = visible_cards()
    if choice in (None, "all"):
        return cards if choice else cards[:1]
    by_index = {card.index: card for card in cards}
    wanted = dict.fromkeys(choice.replace(",", " ").split())
    if missing := [index for index in wanted if index not in by_index]:
        raise InputError(
            f"There is no GPU {missing[0]!r} here. nvidia-smi shows: {', '.join(by_index) or 'none'}."
        )
    return [by_index[index] for index in wanted]


def _bytes(mebibytes: str) -> int:
    # Cards that share the machine's memory report "[N/A]".
    return int(mebibytes) * 2**20 if mebibytes.isdigit() else 0
