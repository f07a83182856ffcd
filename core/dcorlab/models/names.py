"""Which model names are valid. Run as a module, it prints them as JSON for torch-free programs."""

import json
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Self, TypedDict

from dcorlab.base.errors import InputError, did_you_mean

RANDOM_SUFFIX = ":random"
_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/[A-Za-z0-9][\w.-]{0,95}", re.ASCII)
_REVISION = re.compile(r"\w[\w./-]{0,199}", re.ASCII)
# What transformers, sentence-transformers and peft each save.
_MODEL_FILES = ("config.json", "modules.json", "adapter_config.json")

# Models that the hub's own pages and papers call by a name without an owner.
SHORT_NAMES = {
    name: f"{owner}/{name}"
    for owner, names in {
        "google-bert": "bert-base-uncased bert-base-cased bert-large-uncased bert-base-multilingual-cased",
        "distilbert": "distilbert-base-uncased distilbert-base-cased distilgpt2 distilroberta-base "
        "distilbert-base-uncased-finetuned-sst-2-english",
        "FacebookAI": "roberta-base roberta-large xlm-roberta-base xlm-roberta-large",
        "openai-community": "gpt2 gpt2-medium gpt2-large gpt2-xl",
        "google-t5": "t5-small t5-base t5-large",
    }.items()
    for name in names.split()
} | {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "bert": "google-bert/bert-base-uncased"}


class Catalogue(TypedDict):
    pretrained: list[str]  # names with weights to download, with and without their tag
    architectures: list[str]  # names that can be built untrained


@dataclass(frozen=True)
class ModelName:
    """The parts of `NAME@REVISION?prompt=query` and `NAME:random`."""

    base: str  # a timm name or a Hugging Face id
    revision: str = ""
    prompt: str = ""
    is_untrained: bool = False

    @classmethod
    def parse(cls, name: str) -> Self:
        rest, untrained = re.subn(f"{RANDOM_SUFFIX}(?=$|[@?])", "", name)
        rest, asks, option = rest.partition("?")
        base, pins, revision = rest.partition("@")
        if asks and not re.fullmatch(r"prompt=[^&]+", option):
            raise InputError(f"{name!r}: a model takes one option, as in 'NAME?prompt=query'.")
        if pins and (not _REVISION.fullmatch(revision) or ".." in revision):
            raise InputError(f"{name!r}: a branch, a tag or a commit must follow the '@'.")
        return cls(SHORT_NAMES.get(base, base), revision, option.removeprefix("prompt="), bool(untrained))

    @property
    def pinned(self) -> str:
        return f"{self.base}@{self.revision}" if self.revision else self.base


def model_folder(name: str) -> tuple[Path, str] | None:
    """The folder of a saved Hugging Face model that `name` is, and the `?prompt=` that follows it, if any."""
    before, mark, prompt = name.partition("?prompt=")
    for path, option in ((name, ""), (before, mark + prompt)):
        folder = Path(path).expanduser()
        if path and any((folder / file).is_file() for file in _MODEL_FILES):
            return folder, option
    return None


def is_hub_id(name: str) -> bool:
    """Whether `name` has the form of a Hugging Face id, `owner/model`."""
    return bool(_HUB_ID.fullmatch(name)) and ".." not in name


@cache
def catalogue() -> Catalogue:
    # Imported by name, so that the checks below are free of torch when they are given a catalogue.
    timm = import_module("timm")
    import_module("dcorlab.nn.small_nets")  # it registers its models with timm, as any plug-in does
    tagged = timm.list_pretrained()
    # An untagged name means its first tag, which need not have weights.
    untagged = filter(timm.is_model_pretrained, timm.list_models())
    return {"pretrained": sorted({*tagged, *untagged}), "architectures": timm.list_models()}


def check_architecture(name: str, known: Catalogue | None = None) -> None:
    """Refuse all but timm's own names. timm itself would also take paths and hub addresses."""
    known = known or catalogue()
    if name not in known["architectures"] and name not in known["pretrained"]:
        raise InputError(f"Unknown architecture {name!r}.{did_you_mean(name, known['architectures'])}")


def check_pretrained(name: str, known: Catalogue | None = None) -> None:
    known = known or catalogue()
    if name in known["pretrained"]:
        return
    if name in known["architectures"]:
        tagged = [other for other in known["pretrained"] if other.startswith(f"{name}.")]
        choice = f"Use {tagged[0]!r}" if tagged else "Train it, upload weights"
        raise InputError(
            f"{name!r} has no pretrained weights. {choice}, or ask for '{name}{RANDOM_SUFFIX}', untrained."
        )
    raise InputError(f"Unknown model {name!r}.{did_you_mean(name, [*known['pretrained'], *SHORT_NAMES])}")


def check_model_name(name: str, known: Catalogue | None = None) -> None:
    """Refuse a name that is neither timm's nor shaped like a Hugging Face id."""
    parts = ModelName.parse(name)
    if not is_hub_id(parts.base):
        (check_architecture if parts.is_untrained else check_pretrained)(parts.base, known)


if __name__ == "__main__":
    print(json.dumps(catalogue()))
