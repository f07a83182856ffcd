"""Which jobs use which uploads and trained models, so that deleting one strands no job."""

from unicodedata import normalize

from sqlalchemy import Connection, select

from dcorlab.service.schemas import Dependant
from dcorlab.service.store.errors import ConflictError, InUseError
from dcorlab.service.store.parts import SHOWN_STATE
from dcorlab.service.store.tables import deleted_inputs, inputs, jobs, uses
from dcorlab.specs.base import Spec

_MOST_LISTED = 100
_MOST_NAMED = 5


def role_of(type: str) -> str:
    """Datasets have names of their own. Embeddings, weights and jobs share those of models."""
    return "dataset" if type == "dataset" else "model"


def rows_of(job_id: str, spec: Spec) -> list[dict[str, str]]:
    return [
        {"job_id": job_id, "role": role, "name": name}
        for role, names in (("dataset", spec.dataset_names()), ("model", spec.references()))
        for name in {normalize("NFC", name) for name in names}
    ]


def refuse_if_needed(connection: Connection, type: str, name: str) -> None:
    """Raise `InUseError` if a job that is yet to run, is running or could be resumed uses `name`."""
    query = (
        select(jobs.c.id, jobs.c.kind, jobs.c.spec, SHOWN_STATE.label("state"))
        .join(uses)
        .where(uses.c.role == role_of(type), uses.c.name == name)
        .where(jobs.c.state != "succeeded", jobs.c.deleted_at.is_(None))
    )
    rows = connection.execute(query.order_by(jobs.c.number).limit(_MOST_LISTED)).all()
    if not rows:
        return
    dependants = [Dependant(**row._asdict(), name=row.spec["name"]) for row in rows]
    named = ", ".join(job.id for job in dependants[:_MOST_NAMED]) + " and others" * (len(rows) > _MOST_NAMED)
    need = f"Job {named} needs" if len(rows) == 1 else f"Jobs {named} need"
    raise InUseError(
        f"{need} {name!r} in order to finish or resume. Wait, delete what needs it, or force the deletion.",
        dependants,
    )


def refuse_if_deleted(connection: Connection, job_ids: list[str], since: float) -> None:
    """Refuse to queue jobs one of whose inputs was deleted after `since`, and is not back."""
    ours = select(uses.c.name).where(uses.c.job_id.in_(job_ids))
    used = set(map(tuple, connection.execute(ours.add_columns(uses.c.role))))
    # The locks make a deletion that is under way finish first, or else wait and see these jobs.
    present = select(inputs.c.name, inputs.c.type).where(inputs.c.name.in_(ours)).with_for_update(read=True)
    used -= {(name, role_of(type)) for name, type in connection.execute(present)}
    trained = select(jobs.c.id, jobs.c.deleted_at).where(jobs.c.id.in_(ours)).with_for_update(read=True)
    gone = [job_id for job_id, deleted_at in connection.execute(trained) if deleted_at]
    deleted = select(deleted_inputs.c.name, deleted_inputs.c.type).where(deleted_inputs.c.deleted_at > since)
    gone += [name for name, type in connection.execute(deleted) if (name, role_of(type)) in used]
    if gone:
        raise ConflictError(f"The job needs {gone[0]!r}, which was deleted. Restore that first.")
