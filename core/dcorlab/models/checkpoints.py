"""The files of a Hugging Face model. The libraries get only folders, so they ask the hub for nothing."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from safetensors import safe_open

from dcorlab.base.errors import InputError
from dcorlab.models.downloads import downloading, http_status
from dcorlab.models.names import ModelName, is_hub_id

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_WEIGHTS, _SHARDS = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.tiktoken", "*.jinja")
_NEVER_READ = (".pt", ".pth", ".ckpt", ".onnx", ".h5", ".msgpack", ".ot", ".gguf")
_EXPORTS = ("onnx/*", "openvino/*", "coreml/*")


@dataclass(frozen=True)
class Checkpoint:
    """A folder that `save_pretrained` wrote, or one commit on the hub. Its weights are fetched last."""

    name: str  # the path, or `OWNER/MODEL[@REVISION]`
    folder: Path
    commit: str = ""  # if it is from the hub
    base: "Checkpoint | None" = None  # of an adapter that comes without its model's weights

    @classmethod
    def open(cls, source: str | Path) -> Self:
        """A folder is given as a `Path`. Text is an id on the hub, and never reads a folder."""
        if isinstance(source, Path):
            own = cls(str(source), source.resolve())
        else:
            if Path(source).exists():
                raise InputError(
                    f"{source!r} is a path here, but neither a training run, weights nor embeddings."
                )
            own = cls._from_hub(source)
            own._check_recipe_is_whole()
        if not own.is_adapter or (not own.commit and weight_files(own.folder)):
            return own
        return cls(own.name, own.folder, own.commit, own._open_base())

    @classmethod
    def _from_hub(cls, name: str) -> Self:
        parts = ModelName.parse(name)
        if not is_hub_id(parts.base):
            raise InputError(f"{name!r} is no Hugging Face id, which has the form 'owner/model'.")
        folder = _fetch(parts.pinned, parts.revision or "main", _SMALL_FILES)
        return cls(parts.pinned, folder, folder.name)

    @property
    def is_adapter(self) -> bool:
        return (self.folder / "adapter_config.json").is_file()

    @property
    def steps(self) -> list[dict[str, Any]]:
        """Those of a sentence-transformers model, each with its `type` and `path`."""
        with downloading(f"modules.json of {self.name}"):
            return [{key: step[key] for key in ("type", "path")} for step in self.read("modules.json") or []]

    @property
    def commits(self) -> dict[str, str]:
        return {each.name: each.commit for each in (self, self.base) if each and each.commit}

    @property
    def folders(self) -> dict[str, str]:
        """The digest of each folder that is not from the hub."""
        local = [each.folder for each in (self, self.base) if each and not each.commit]
        return {str(folder): digest_of(folder) for folder in local}

    @property
    def facts(self) -> dict[str, str]:
        if not self.is_adapter:
            return {}
        base = self.base.name if self.base else "the weights beside it"
        return {"adapter": f"{self.read('adapter_config.json').get('peft_type')}, applied to {base}"}

    def holding(self, *files: str) -> Path:
        """An adapter's own folder if it has one of `files`, and else its base model's."""
        is_here = any((self.folder / file).is_file() for file in files)
        return self.base.folder if self.base and not is_here else self.folder

    def read(self, file: str) -> Any:
        """The contents of a JSON file; None if there is none."""
        with downloading(f"{file} of {self.name}"):
            return json.loads((self.folder / file).read_bytes()) if (self.folder / file).is_file() else None

    @contextmanager
    def with_weights(self) -> Iterator[Path]:
        """A folder with the whole model but its adapter, which transformers would apply unchecked."""
        base = self.base or self
        for each in {self, base}:
            each._fetch_weights()
        if not self.is_adapter:
            yield self.folder
            return
        files = [*base.folder.glob("config.json"), *base.folder.glob(_SHARDS), *weight_files(base.folder)]
        with TemporaryDirectory() as links:
            for name, file in {file.name: file for file in [*files, *self.folder.iterdir()]}.items():
                if not name.startswith("adapter_"):
                    Path(links, name).symlink_to(file)
            yield Path(links)

    def _fetch_weights(self) -> None:
        if self.commit:
            shards = (self.read(_SHARDS) or {}).get("weight_map", {}).values()
            own = [ADAPTER_WEIGHTS] if self.is_adapter else [_WEIGHTS, *set(shards)]
            routes = (self.read("router_config.json") or {}).get("types", ())
            parts = [*(step["path"] for step in self.steps), *routes]
            _fetch(self.name, self.commit, [*own, *(f"{part}/*.safetensors" for part in parts if part)])

    def _open_base(self) -> "Checkpoint":
        settings = self.read("adapter_config.json")
        name, revision = settings.get("base_model_name_or_path") or "", settings.get("revision")
        if name and not self.commit and Path(name).is_dir():
            base = Checkpoint(name, Path(name).resolve())
        elif is_hub_id(ModelName.parse(name).base):
            base = self._from_hub(f"{name}@{revision}" if revision else name)
        else:
            raise InputError(
                f"{self.name} is an adapter of {name!r}, which is not here. Correct "
                "'base_model_name_or_path' in its adapter_config.json."
            )
        if base.is_adapter:
            raise InputError(f"{self.name} is an adapter of {name}, itself an adapter. Merge that one first.")
        return base

    def _check_recipe_is_whole(self) -> None:
        """Out of the hub's reach, a snapshot holds only the files that some program happened to fetch."""
        from huggingface_hub import hf_hub_download

        if not self.steps and self.name.startswith("sentence-transformers/"):
            needed = "modules.json"
        elif any(step["type"].endswith(".Transformer") and not step["path"] for step in self.steps):
            needed = "sentence_bert_config.json"
        else:
            return
        with downloading(f"the recipe of {self.name}"):
            try:
                hf_hub_download(self.name.partition("@")[0], needed, revision=self.commit)
            except OSError as error:
                if http_status(error) != 404:
                    raise


def changes_input(adapter: Any) -> bool:
    """Whether peft's configuration is of a method that adds to a model's input, and not to its layers."""
    return bool(adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None))


def weight_files(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file() or not (folder / _SHARDS).is_file():
        return list(folder.glob(_WEIGHTS))
    shards = json.loads((folder / _SHARDS).read_bytes())["weight_map"].values()
    return [folder / shard for shard in sorted(set(shards))]


def tensor_shapes(files: Sequence[Path]) -> dict[str, list[int]]:
    """From the files' headers alone."""
    shapes: dict[str, list[int]] = {}
    for file in files:
        with safe_open(file, "pt") as tensors:
            shapes |= {key: tensors.get_slice(key).get_shape() for key in tensors.keys()}  # noqa: SIM118
    return shapes


def digest_of(path: Path) -> str:
    """Of a file's content, or of every file in a folder and its subfolders that a model may be made of."""
    if not path.is_dir():
        return _file_digest(path, path.stat().st_size, path.stat().st_ctime_ns) if path.is_file() else ""
    files = []
    for parent, folders, names in os.walk(path, followlinks=True):
        folders[:] = [folder for folder in folders if not folder.startswith((".", "checkpoint-"))]
        files += [
            Path(parent, name) for name in names if not (name.startswith(".") or name.endswith(_NEVER_READ))
        ]
    listing = [(file.relative_to(path).as_posix(), digest_of(file)) for file in sorted(files)]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


@lru_cache(maxsize=1024)
def _file_digest(file: Path, size: int, changed: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _fetch(name: str, revision: str, files: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download

    with downloading(f"{name} from the Hugging Face hub"):
        return Path(
            snapshot_download(
                name.partition("@")[0],
                revision=revision,
                allow_patterns=list(files),
                ignore_patterns=list(_EXPORTS),
            )
        )
