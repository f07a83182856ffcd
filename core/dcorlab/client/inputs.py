"""Datasets, embeddings and weights."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from dcorlab.client.connection import Connection, segment
from dcorlab.service.input_schemas import Dataset, DatasetEntry, EmbeddingsEntry, Sample, WeightsEntry
from dcorlab.specs.reading import ReadOptions

Options = ReadOptions | Mapping[str, Any] | None
File = str | os.PathLike[str] | IO[bytes]
UploadProgress = Callable[[int, int], None]  # bytes sent, bytes in all


class InputMethods(Connection):
    def datasets(self) -> list[DatasetEntry]:
        return [DatasetEntry.model_validate(entry) for entry in self._request("GET", "/datasets").json()]

    def dataset(self, name: str) -> Dataset:
        """Counts, splits, label columns and warnings, as the files are now."""
        return Dataset.model_validate(self._request("GET", f"/datasets/{segment(name)}", patient=True).json())

    def dataset_samples(
        self, name: str, count: int = 24, seed: int = 0, column: str | None = None, label: str | None = None
    ) -> list[Sample]:
        """A seeded sample, balanced over the classes of `column`, or of its class `label` alone."""
        params = {"count": count, "seed": seed, "column": column, "label": label}
        response = self._request("GET", f"/datasets/{segment(name)}/samples", params=params)
        return [Sample.model_validate(sample) for sample in response.json()]

    def thumbnail(self, name: str, sample_id: str, size: int = 160) -> bytes:
        """A JPEG whose longer side is `size`."""
        params = {"id": sample_id, "size": size}
        return self._request("GET", f"/datasets/{segment(name)}/thumbnail", params=params).content

    def sample_text(self, name: str, sample_id: str) -> str:
        return self._request("GET", f"/datasets/{segment(name)}/text", params={"id": sample_id}).text

    def sample_sound(self, name: str, sample_id: str) -> bytes:
        """A mono WAV."""
        return self._request("GET", f"/datasets/{segment(name)}/sound", params={"id": sample_id}).content

    def register_dataset(self, name: str, path: str | os.PathLike[str], options: Options = None) -> Dataset:
        """Name a folder or a table under one of the server's data roots, or `hf://OWNER/NAME`."""
        body = {"name": name, "path": os.fspath(path), "options": _given(options)}
        return Dataset.model_validate(self._request("POST", "/datasets", json=body, patient=True).json())

    def upload_dataset(
        self,
        name: str,
        file: File,
        on_progress: UploadProgress | None = None,
        filename: str | None = None,
        options: Options = None,
    ) -> Dataset:
        """Send a zip or tar archive or a table of texts, and return once it is ready to use."""
        params = {"filename": filename or _file_name(file, name), **_given(options)}
        return Dataset.model_validate(self._upload(f"/datasets/{segment(name)}", file, params, on_progress))

    def reread_dataset(self, name: str, options: Options) -> Dataset:
        """Replace the reading options. If the files cannot be read with them, the earlier ones stay."""
        return Dataset.model_validate(self._reread(f"/datasets/{segment(name)}", options))

    def delete_dataset(self, name: str, *, force: bool = False) -> None:
        """`force` deletes it even if jobs need it. A registered folder's files are never touched."""
        self._request("DELETE", f"/datasets/{segment(name)}", params={"force": force})

    def embeddings(self) -> list[EmbeddingsEntry]:
        return [EmbeddingsEntry.model_validate(entry) for entry in self._request("GET", "/embeddings").json()]

    def upload_embeddings(
        self,
        name: str,
        file: File,
        filename: str | None = None,
        on_progress: UploadProgress | None = None,
        options: Options = None,
    ) -> EmbeddingsEntry:
        """The suffix of `filename`, or else of the file's own name, gives the format.

        The server loads no pickles, so a `.pt` file is read here, with `weights_only`, and sent as `.npz`.
        """
        from dcorlab.data.embeddings import without_pickles

        with TemporaryDirectory() as scratch:
            if isinstance(file, str | os.PathLike):
                file = without_pickles(given := Path(file).expanduser(), Path(scratch))
                filename = filename if file == given else None
            params = {"filename": filename or _file_name(file, name), **_given(options)}
            entry = self._upload(f"/embeddings/{segment(name)}", file, params, on_progress)
        return EmbeddingsEntry.model_validate(entry)

    def reread_embeddings(self, name: str, options: Options) -> EmbeddingsEntry:
        """Replace the reading options. If the file cannot be read with them, the earlier ones stay."""
        return EmbeddingsEntry.model_validate(self._reread(f"/embeddings/{segment(name)}", options))

    def delete_embeddings(self, name: str, *, force: bool = False) -> None:
        self._request("DELETE", f"/embeddings/{segment(name)}", params={"force": force})

    def weights(self) -> list[WeightsEntry]:
        return [WeightsEntry.model_validate(entry) for entry in self._request("GET", "/weights").json()]

    def upload_weights(
        self, name: str, file: File, architecture: str, on_progress: UploadProgress | None = None
    ) -> WeightsEntry:
        """Send a safetensors state dict for the timm model `architecture`."""
        params = {"architecture": architecture}
        return WeightsEntry.model_validate(
            self._upload(f"/weights/{segment(name)}", file, params, on_progress)
        )

    def delete_weights(self, name: str, *, force: bool = False) -> None:
        self._request("DELETE", f"/weights/{segment(name)}", params={"force": force})

    def limits(self) -> dict[str, int]:
        return self._request("GET", "/limits").json()

    def _reread(self, path: str, options: Options) -> Any:
        return self._request("PATCH", path, json={"options": _given(options)}, patient=True).json()

    def _upload(
        self, path: str, file: File, params: dict[str, Any], on_progress: UploadProgress | None
    ) -> Any:
        with (
            Path(file).expanduser().open("rb")
            if isinstance(file, str | os.PathLike)
            else nullcontext(file) as source
        ):
            size = source.seek(0, os.SEEK_END)
            source.seek(0)
            # Asked first, since a refusal reaches us only after the last byte is sent.
            self._request("PUT", path, params={**params, "check_size": size})
            headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
            content = _blocks(source, size, on_progress)
            return self._request(
                "PUT", path, params=params, content=content, headers=headers, patient=True
            ).json()


def _given(options: Options) -> dict[str, Any]:
    return (
        options.model_dump(exclude_defaults=True) if isinstance(options, ReadOptions) else dict(options or {})
    )


def _file_name(file: File, default: str) -> str:
    return Path(file if isinstance(file, str | os.PathLike) else str(getattr(file, "name", default))).name


def _blocks(source: IO[bytes], size: int, on_progress: UploadProgress | None) -> Iterator[bytes]:
    sent = 0
    while block := source.read(2**20):
        yield block
        sent += len(block)
        if on_progress:
            on_progress(sent, size)
