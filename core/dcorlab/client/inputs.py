"""Datasets, embeddings and weights."""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import httpx

from dcorlab.client.connection import Connection, segment
from dcorlab.service.input_schemas import Dataset, DatasetEntry, EmbeddingsEntry, Sample, WeightsEntry

File = str | os.PathLike[str] | IO[bytes]
UploadProgress = Callable[[int, int], None]  # bytes sent, bytes in all

# The server answers once it has read the images, however many there are.
_PATIENT = httpx.Timeout(60, read=None)


class InputMethods(Connection):
    def datasets(self) -> list[DatasetEntry]:
        return [DatasetEntry.model_validate(entry) for entry in self._request("GET", "/datasets").json()]

    def dataset(self, name: str) -> Dataset:
        """Counts, splits, label columns and warnings, as the files are now."""
        return Dataset.model_validate(
            self._request("GET", f"/datasets/{segment(name)}", timeout=_PATIENT).json()
        )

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

    def register_dataset(self, name: str, path: str | os.PathLike[str]) -> Dataset:
        """Name a folder under one of the server's data roots. Nothing is copied."""
        body = {"name": name, "path": os.fspath(path)}
        return Dataset.model_validate(self._request("POST", "/datasets", json=body, timeout=_PATIENT).json())

    def upload_dataset(self, name: str, file: File, on_progress: UploadProgress | None = None) -> Dataset:
        """Send a zip or tar archive, and return once it is ready to use."""
        return Dataset.model_validate(self._upload(f"/datasets/{segment(name)}", file, {}, on_progress))

    def delete_dataset(self, name: str, *, force: bool = False) -> None:
        """`force` deletes it even if jobs need it. A registered folder's files are never touched."""
        self._request("DELETE", f"/datasets/{segment(name)}", params={"force": force})

    def embeddings(self) -> list[EmbeddingsEntry]:
        return [EmbeddingsEntry.model_validate(entry) for entry in self._request("GET", "/embeddings").json()]

    def upload_embeddings(
        self, name: str, file: File, filename: str | None = None, on_progress: UploadProgress | None = None
    ) -> EmbeddingsEntry:
        """The suffix of `filename`, or else of the file's own name, gives the format."""
        own_name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", name)
        params = {"filename": filename or Path(str(own_name)).name}
        return EmbeddingsEntry.model_validate(
            self._upload(f"/embeddings/{segment(name)}", file, params, on_progress)
        )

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

    def _upload(
        self, path: str, file: File, params: dict[str, str], on_progress: UploadProgress | None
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
                "PUT", path, params=params, content=content, headers=headers, timeout=_PATIENT
            ).json()


def _blocks(source: IO[bytes], size: int, on_progress: UploadProgress | None) -> Iterator[bytes]:
    sent = 0
    while block := source.read(2**20):
        yield block
        sent += len(block)
        if on_progress:
            on_progress(sent, size)
