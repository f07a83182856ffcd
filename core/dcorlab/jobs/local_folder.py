"""A job in the user's output folder. An earlier result stays whole until the new one takes its place."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from dcorlab.base.errors import InputError
from dcorlab.base.folders import CHECKPOINTS, OutputFolder, read_object, result_files
from dcorlab.data.files import is_litter
from dcorlab.jobs.local_host import METRICS, LocalHost, path_of
from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import parse_spec
from dcorlab.specs.training import FREE_TO_CHANGE


class FolderHost(LocalHost):
    """Artifacts wait in the folder's draft. Only a job that trains writes into the folder on the way."""

    def __init__(
        self, folder: OutputFolder, spec: Spec, cache_dir: Path, on_progress: Callable[[float, str], None]
    ) -> None:
        super().__init__(folder.draft, cache_dir, on_progress)
        self._folder, self._spec = folder, spec
        self._provenance: Mapping[str, Any] = {}
        self._is_training = False
        earlier = result_files(folder.path)
        self._kept = {name for name in earlier if name.startswith(f"{CHECKPOINTS}/")}
        folder.check_new_result(self._kept)
        # What the checkpoints were trained from. Users edit spec.json, so the provenance comes first.
        self._resumed = read_object(folder.path / "provenance.json") if self._kept else {}
        if self._kept:
            self._kept |= {METRICS} & set(earlier)
            self._refuse_another_spec(self._resumed.get("spec") or read_object(folder.path / "spec.json"))

    def report_provenance(self, provenance: Mapping[str, Any]) -> None:
        for kind in ("model_fingerprints", "file_fingerprints"):
            for name, fingerprint in provenance.get(kind, {}).items():
                if kind == "model_fingerprints" and self._has_several_seeds(name):
                    continue
                if self._resumed.get(kind, {}).get(name, fingerprint) != fingerprint:
                    raise InputError(
                        f"{name} has changed since the checkpoints in {self._folder.path} were trained from "
                        "it. Choose another folder."
                    )
        self._provenance = provenance
        if self._is_training:
            self._record_inputs()

    def finish(self) -> None:
        (self.output_dir / "spec.json").write_bytes(to_json(self._spec, indent=2))
        self._folder.replace_result(self._kept)

    def _existing(self, name: str) -> Path | None:
        return self._folder.path / name if name in self._kept else None

    def _writable(self, name: str) -> Path:
        if not self._is_training:
            self._folder.remove_result([*self._kept, "spec.json", "provenance.json"])
            self._record_inputs()
            self._is_training = True
        self._kept.add(name)
        return self._folder.claim(name)

    def _record_inputs(self) -> None:
        provenance = {**self._resumed, **self._provenance, "spec": self._spec}
        for name, content in (("spec.json", self._spec), ("provenance.json", provenance)):
            self._folder.claim(name).write_bytes(to_json(content, indent=2))

    def _has_several_seeds(self, model: str) -> bool:
        """One fingerprint cannot then stand for the name. The checkpoint itself holds each copy's."""
        return self._spec.kind in ("robustness", "disentangle") or self._spec.model_names().count(model) > 1

    def _refuse_another_spec(self, recorded: dict[str, Any]) -> None:
        earlier = parse_spec(recorded).model_dump() if recorded else {}
        for name, value in self._spec.model_dump().items():
            if name not in FREE_TO_CHANGE and earlier.get(name) != value:
                raise InputError(
                    f"{self._folder.path} holds checkpoints of a run with another {name!r}. "
                    "Choose another folder."
                )


def refuse_overlap(folder: Path, spec: Spec) -> None:
    """A run must not write among its samples, or replace the files that it reads."""
    out = folder.resolve()
    for name in spec.dataset_names():
        dataset = path_of(name).resolve()
        if out.is_relative_to(dataset) and not any(map(is_litter, out.relative_to(dataset).parts)):
            raise InputError(
                f"The output folder {folder} is inside the dataset {name}, so its files would be read as "
                "samples. Choose a folder outside it."
            )
    replaced = {out / name for name in result_files(folder)}
    for name in spec.references():
        paths = {path_of(each).resolve() for each in (name, name.partition("=")[2]) if each}
        if paths & replaced or (replaced and out in paths):
            raise InputError(
                f"The job reads {name}, and would replace it in {folder}. Choose another folder."
            )
