"""Submit jobs, follow them and fetch what they found."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from dcorlab.base.folders import output_folder
from dcorlab.client.connection import ApiError, Connection, segment
from dcorlab.results import RESULTS, Result
from dcorlab.results.types import attach_files
from dcorlab.service.schemas import Artifact, Job, JobPage, LogLine, Metrics, State, Validation
from dcorlab.specs.base import Spec

_JSON = {"Content-Type": "application/json"}
_OUTAGE_SECONDS = 120


class JobMethods(Connection):
    """Wherever a method takes `job`, that is a `Job` or its id."""

    def submit(self, spec: Spec | Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Queue a job. A sweep queues several and returns the first; `group` lists them all."""
        headers = {**_JSON, "Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        send = partial(self._request, "POST", "/jobs", content=to_json(spec), headers=headers)
        try:
            response = send()
        except ApiError as error:
            if not error.temporary:
                raise
            response = send()  # the key makes this safe even if only the answer was lost
        return Job.model_validate_json(response.content)

    def validate(self, spec: Spec | Mapping[str, Any]) -> list[dict[str, Any]]:
        """The resolved spec of each job that `submit` would queue. Raises `ApiError` with field `errors`."""
        response = self._request("POST", "/jobs/validate", content=to_json(spec), headers=_JSON)
        return Validation.model_validate_json(response.content).specs

    def job(self, job: Job | str) -> Job:
        return self._job("GET", _path(job))

    def jobs(
        self,
        *,
        search: str | None = None,
        state: State | Sequence[State] | None = None,
        kind: str | Sequence[str] | None = None,
        tag: str | None = None,
        group: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> JobPage:
        """One page of the matching jobs, newest first. Every word of `search` must occur."""
        filters = {"search": search, "state": state, "kind": kind, "tag": tag, "group": group}
        response = self._request("GET", "/jobs", params={**filters, "limit": limit, "offset": offset})
        return JobPage.model_validate_json(response.content)

    def group(self, job: Job | str) -> list[Job]:
        """All the jobs that were submitted with this one, in the sweep's order."""
        job = self.job(job)
        return self.jobs(group=job.group, limit=500).jobs[::-1] if job.group else [job]

    def tags(self) -> list[str]:
        """Every tag in use."""
        return self._request("GET", "/tags").json()

    def wait(
        self, job: Job | str, *, timeout: float | None = None, on_update: Callable[[Job], None] | None = None
    ) -> Job:
        """The job once it has ended, in whichever state. Sits out a restart of the service."""
        started = answered = time.monotonic()
        while timeout is None or time.monotonic() - started <= timeout:
            try:
                job = self.job(job)
            except ApiError as error:
                if not error.temporary or time.monotonic() - answered > _OUTAGE_SECONDS:
                    raise
            else:
                answered = time.monotonic()
                if on_update:
                    on_update(job)
                if job.done:
                    return job
            time.sleep(0.5)
        raise TimeoutError(f"Job {_id(job)} has not ended after {timeout} s.")

    def edit(self, job: Job | str, *, name: str | None = None, tags: Sequence[str] | None = None) -> Job:
        """Change what is given; an empty name removes the name."""
        edit: dict[str, Any] = {} if name is None else {"name": name or None}
        if tags is not None:
            edit["tags"] = tags
        return self._job("PATCH", _path(job), json=edit)

    def cancel(self, job: Job | str) -> Job:
        return self._job("POST", f"{_path(job)}/cancel")

    def resume(self, job: Job | str) -> Job:
        """Queue a failed or cancelled job again, from its last checkpoint."""
        return self._job("POST", f"{_path(job)}/resume")

    def delete(self, job: Job | str, *, force: bool = False) -> None:
        """Delete a job that is not running. `force` does so even if other jobs need its model."""
        self._request("DELETE", _path(job), params={"force": force})

    def results(self, job: Job | str) -> dict[str, Result]:
        results = RESULTS.validate_json(self._request("GET", f"{_path(job)}/results").content)
        attach_files(results, partial(self.artifact, job))
        return results

    def metrics(
        self,
        job: Job | str,
        *,
        names: Sequence[str] | None = None,
        after: int | None = None,
        points: int = 1000,
    ) -> Metrics:
        """Curves beyond the step `after`, each thinned to at most `points`."""
        params = {"name": names, "after": after, "points": points}
        return Metrics.model_validate_json(
            self._request("GET", f"{_path(job)}/metrics", params=params).content
        )

    def logs(self, job: Job | str, *, after: int = 0, limit: int = 1000) -> list[LogLine]:
        """The first `limit` lines beyond the line numbered `after`."""
        response = self._request("GET", f"{_path(job)}/logs", params={"after": after, "limit": limit})
        return [LogLine.model_validate(line) for line in response.json()]

    def artifacts(self, job: Job | str) -> list[Artifact]:
        return [
            Artifact.model_validate(file) for file in self._request("GET", f"{_path(job)}/artifacts").json()
        ]

    def artifact(self, job: Job | str, path: str) -> bytes:
        return self._request("GET", _artifact_path(job, path)).content

    def job_thumbnail(self, job: Job | str, sample_id: str, size: int = 160) -> bytes:
        """As `thumbnail`, from the dataset that the job read, whatever has its name now."""
        return self._request("GET", f"{_path(job)}/thumbnail", params={"id": sample_id, "size": size}).content

    def job_text(self, job: Job | str, sample_id: str) -> str:
        """As `sample_text`, from the dataset that the job read."""
        return self._request("GET", f"{_path(job)}/text", params={"id": sample_id}).text

    def job_sound(self, job: Job | str, sample_id: str) -> bytes:
        """As `sample_sound`, from the dataset that the job read."""
        return self._request("GET", f"{_path(job)}/sound", params={"id": sample_id}).content

    def download(
        self,
        job: Job | str,
        folder: str | PathLike[str],
        paths: Sequence[str] = (),
        on_progress: Callable[[float, str], None] | None = None,
    ) -> list[Path]:
        """Save the artifacts `paths`, or all of them, under `folder`. No file of the user's is overwritten.

        A whole result replaces one that dcorlab wrote there before. `on_progress` takes a share and a path.
        """
        wanted = paths or [artifact.path for artifact in self.artifacts(job)]
        with output_folder(Path(folder).expanduser().resolve()) as out:
            for position, path in enumerate(wanted):
                if not (out.draft / path).resolve().is_relative_to(out.draft):
                    raise ApiError(f"The artifact {path!r} would land outside {folder}.", 422)
                if on_progress:
                    on_progress(position / len(wanted), path)
                self._save(_artifact_path(job, path), out.draft / path)
            return out.replace_result() if not paths and "results.json" in wanted else out.add()

    def _job(self, method: str, path: str, json: Any = None) -> Job:
        return Job.model_validate_json(self._request(method, path, json=json).content)


def _id(job: Job | str) -> str:
    return job if isinstance(job, str) else job.id


def _path(job: Job | str) -> str:
    return f"/jobs/{segment(_id(job))}"


def _artifact_path(job: Job | str, path: str) -> str:
    return f"{_path(job)}/artifacts/{'/'.join(map(segment, path.split('/')))}"
