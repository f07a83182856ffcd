"""One sample as a picture, a sound or a text: of a dataset by its name, or of the one that a job read."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import PlainTextResponse

from dcorlab.data.previews import thumbnail_of, wav_of
from dcorlab_server.dependencies import DatasetsDep
from dcorlab_server.open_datasets import NamedEntry


def _by_name(name: str, datasets: DatasetsDep) -> NamedEntry:
    return name, datasets.find(name)


def _of_job(job_id: str, datasets: DatasetsDep) -> NamedEntry:
    return datasets.read_by(job_id)


def _router(prefix: str, tag: str, find: Callable[..., NamedEntry], cache_control: str) -> APIRouter:
    router = APIRouter(prefix=prefix, tags=[tag])
    headers = {"Cache-Control": cache_control}

    @router.get("/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    def get_thumbnail(
        source: Annotated[NamedEntry, Depends(find)],
        id: str,
        datasets: DatasetsDep,
        size: Annotated[int, Query(ge=16, le=1024)] = 160,
    ) -> Response:
        """The sample `id` as a JPEG whose longer side is `size`."""
        with datasets.decoding(*source, id) as (samples, position):
            return Response(thumbnail_of(samples, position, size), headers=headers, media_type="image/jpeg")

    @router.get("/sound", response_class=Response, responses={200: {"content": {"audio/wav": {}}}})
    def get_sound(source: Annotated[NamedEntry, Depends(find)], id: str, datasets: DatasetsDep) -> Response:
        """The sample `id` as a mono WAV."""
        with datasets.decoding(*source, id) as (samples, position):
            return Response(wav_of(samples, position), headers=headers, media_type="audio/wav")

    @router.get("/text", response_class=PlainTextResponse)
    def get_text(source: Annotated[NamedEntry, Depends(find)], id: str, datasets: DatasetsDep) -> str:
        """The whole sentence or caption of the sample `id`."""
        samples, position = datasets.locate(*source, id)
        return samples.text(position)

    return router


# A name may pass to another dataset at any moment, so a browser must not keep what it got by name.
of_datasets = _router("/datasets/{name}", "datasets", _by_name, "no-cache")
of_jobs = _router("/jobs/{job_id}", "jobs", _of_job, "private, max-age=60")
