"""Submit, find and control jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic_core import from_json

from dcorlab.base.errors import InputError
from dcorlab.service.schemas import Job, JobEdit, JobPage, Validation
from dcorlab.service.store import jobs, trash
from dcorlab.specs.kinds import OFFERED
from dcorlab_server.dependencies import AdmissionDep, Force, ReconcilerDep, StoreDep

router = APIRouter(tags=["jobs"])


async def _spec_as_written(request: Request) -> Any:
    # Not a typed body: a sweep has lists where the schemas have values, and `curl -d` sends no JSON type.
    try:
        return from_json(await request.body())
    except ValueError as error:
        raise InputError(f"The body is not valid JSON: {error}.") from None


SpecBody = Annotated[Any, Depends(_spec_as_written)]
_SPEC_BODY = {
    "requestBody": {
        "required": True,
        "description": "A spec. A list in place of a single value, or `seeds`, makes a sweep.",
        "content": {
            "application/json": {
                "schema": {
                    "anyOf": [
                        {"$ref": f"#/components/schemas/{kind.spec.__name__}"} for kind in OFFERED.values()
                    ]
                },
                "examples": {
                    name: {"value": {"kind": name, **kind.example}} for name, kind in OFFERED.items()
                },
            }
        },
    }
}


@router.post("/jobs", status_code=202, openapi_extra=_SPEC_BODY)
def submit_job(
    spec: SpecBody,
    response: Response,
    store: StoreDep,
    admission: AdmissionDep,
    reconciler: ReconcilerDep,
    idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
) -> Job:
    """Queue a job, or a sweep's jobs, and answer with the first. Repeating a key repeats the answer."""
    specs, checked = admission.admit(spec)
    job = jobs.submit(store, specs, idempotency_key or None, checked)
    reconciler.wake()
    response.headers["Location"] = f"/api/v1/jobs/{job.id}"
    return job


@router.post("/jobs/validate", openapi_extra=_SPEC_BODY)
def validate_spec(spec: SpecBody, admission: AdmissionDep) -> Validation:
    """Check a spec as a submission would, and queue nothing."""
    return Validation(specs=[each.model_dump(mode="json") for each in admission.admit(spec)[0]])


@router.get("/jobs")
def list_jobs(wanted: Annotated[jobs.JobFilter, Query()], store: StoreDep) -> JobPage:
    return jobs.search(store, wanted)


@router.get("/tags")
def list_tags(store: StoreDep) -> list[str]:
    return jobs.all_tags(store)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, store: StoreDep) -> Job:
    return jobs.get(store, job_id)


@router.patch("/jobs/{job_id}")
def edit_job(job_id: str, changes: JobEdit, store: StoreDep) -> Job:
    return jobs.edit(store, job_id, changes)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, store: StoreDep) -> Job:
    return jobs.cancel(store, job_id)


@router.post("/jobs/{job_id}/resume")
def resume_job(job_id: str, store: StoreDep, reconciler: ReconcilerDep) -> Job:
    """Queue a failed or cancelled job again, from its last checkpoint."""
    job = jobs.resume(store, job_id)
    reconciler.wake()
    return job


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(job_id: str, store: StoreDep, force: Force = False) -> None:
    """Delete a job that is not running. It can be restored until it is pruned."""
    trash.delete_job(store, job_id, force=force)
