"""What a job has produced: results, curves, its log and files."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from dcorlab.results import Result
from dcorlab.service.schemas import Artifact, LogLine, Metrics
from dcorlab.service.store import Store, artifacts, jobs, records
from dcorlab.service.store.errors import ConflictError
from dcorlab_server.dependencies import StoreDep

router = APIRouter(prefix="/jobs/{job_id}", tags=["jobs"])

# A browser may show these. It only ever downloads the rest, so no artifact can run a script on our origin.
_SHOWN = {".png": "image/png", ".jpg": "image/jpeg", ".webp": "image/webp", ".json": "application/json"}
_SHOWN |= {".wav": "audio/wav", ".flac": "audio/flac"}
_BIG = 2**62


@router.get("/results", response_model=dict[str, Result])
def get_results(job_id: str, store: StoreDep) -> Response:
    """Name to result, in reading order: the contents of `results.json`."""
    if (state := jobs.get(store, job_id).state) != "succeeded":
        raise ConflictError(f"Job {job_id} has no results: its state is {state}.")
    return get_artifact(job_id, "results.json", store)


@router.get("/metrics")
def get_metrics(
    job_id: str,
    store: StoreDep,
    name: Annotated[list[str] | None, Query(description="Curves to return; by default, all.")] = None,
    after: Annotated[int, Query(ge=-1, le=_BIG, description="Only the steps beyond this one.")] = -1,
    points: Annotated[int, Query(ge=2, le=100_000, description="The most points per curve.")] = 1000,
) -> Metrics:
    """A longer curve is thinned to evenly spaced steps, and keeps its first and last point."""
    return records.read_metrics(store, job_id, name or [], after, points)


@router.get("/logs")
def get_logs(
    job_id: str,
    store: StoreDep,
    after: Annotated[int, Query(ge=0, le=_BIG, description="The `number` of the last line read.")] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> list[LogLine]:
    return records.read_logs(store, job_id, after, limit)


@router.get("/artifacts")
def list_artifacts(job_id: str, store: StoreDep) -> list[Artifact]:
    """The files of a job that has succeeded; until then, its checkpoints."""
    return artifacts.list_artifacts(store, job_id)


@router.get("/artifacts/{path:path}", response_class=Response)
def get_artifact(
    job_id: str,
    path: str,
    store: StoreDep,
    filename: Annotated[str | None, Query(max_length=255, description="What a browser saves it as.")] = None,
) -> Response:
    key, size = artifacts.find_artifact(store, job_id, path)
    file = PurePosixPath(path)
    disposition = "inline" if file.suffix in _SHOWN else "attachment"
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f"{disposition}; filename*=UTF-8''{quote(filename or file.name, safe='')}",
        "Cache-Control": "no-store" if path.startswith("checkpoints/") else "private, max-age=86400",
    }
    media_type = _SHOWN.get(file.suffix, "application/octet-stream")
    return StreamingResponse(_chunks(store, key), headers=headers, media_type=media_type)


def _chunks(store: Store, key: str) -> Iterator[bytes]:
    with store.files.open(key) as file:
        while chunk := file.read(2**20):
            yield chunk
