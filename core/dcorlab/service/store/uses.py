"""What each name in a job's spec stood for when the job was submitted, and so what must not be deleted."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from sqlalchemy import Connection, Row, select

from dcorlab.service import titles
from dcorlab.service.schemas import Dependant
from dcorlab.service.store.errors import ConflictError, InUseError
from dcorlab.service.store.parts import SHOWN_STATE
from dcorlab.service.store.tables import inputs, jobs, uses
from dcorlab.specs.base import Spec

_MOST_LISTED = 100
_MOST_NAMED = 5


class Binding(NamedTuple):
    """With neither, the name is no upload's or job's: it is a built-in set's, a hub model's or a column's."""

    input_id: str | None = None  # of an input, or of the job that trained a model
    options: dict[str, Any] | None = None


Bindings = dict[tuple[str, str], Binding]  # by role and name


def role_of(type: str) -> str:
    """Datasets have names of their own. Embeddings, weights and jobs share those of models."""
    return "dataset" if type == "dataset" else "model"


def look_up(connection: Connection, specs: Iterable[Spec]) -> Bindings:
    """What the specs' names stand for now.

    In a transaction, the locks make a deletion that is under way finish first, or else wait for its end.
    """
    wanted = {use for spec in specs for use in _names_in(spec)}
    names = {name for _, name in wanted}
    present = select(inputs).where(inputs.c.name.in_(names)).with_for_update(read=True)
    found = {
        (role_of(row.type), row.name): Binding(row.id, row.details.get("options", {}))
        for row in connection.execute(present)
    }
    trained = select(jobs.c.id, jobs.c.deleted_at).where(jobs.c.id.in_(names)).with_for_update(read=True)
    for job_id, deleted_at in connection.execute(trained).all():
        found["model", job_id] = Binding(None if deleted_at else job_id)
    return {use: found.get(use, Binding()) for use in wanted}


def record(connection: Connection, specs: Mapping[str, Spec], checked: Bindings | None) -> None:
    """Bind new jobs, by id, to the inputs that were `checked`; by default, to those that are there now."""
    present = look_up(connection, specs.values())
    for (role, name), binding in (checked or {}).items():
        if binding.input_id != present[role, name].input_id:
            raise ConflictError(
                f"{name!r} was deleted or replaced while the job was checked. Submit it again."
            )
    rows = [
        {"job_id": job_id, "role": role, "name": name, **(checked or present)[role, name]._asdict()}
        for job_id, spec in specs.items()
        for role, name in _names_in(spec)
    ]
    if rows:
        connection.execute(uses.insert(), rows)


def binding_of(connection: Connection, job_id: str, type: str, name: str) -> Binding:
    """A part has its parent's."""
    parent = connection.scalar(select(jobs.c.parent).where(jobs.c.id == job_id))
    use = (uses.c.role == role_of(type)) & (uses.c.name == normalize("NFC", name))
    query = select(uses.c.input_id, uses.c.options).where(uses.c.job_id == (parent or job_id), use)
    return Binding(*connection.execute(query).first() or ())


def dependants(connection: Connection, input_id: str, limit: int | None = None) -> list[Dependant]:
    """The jobs that use the input or trained model, and are yet to run, are running or could be resumed."""
    query = (
        select(jobs.c.id, jobs.c.kind, jobs.c.spec, jobs.c.variant, SHOWN_STATE.label("state"))
        .join(uses)
        .where(uses.c.input_id == input_id, jobs.c.state != "succeeded", jobs.c.deleted_at.is_(None))
    )
    rows = connection.execute(query.order_by(jobs.c.number).limit(limit)).all()
    titled = job_titles(connection, rows)
    return [Dependant(**row._asdict(), name=row.spec["name"], title=titled[row.id]) for row in rows]


def refuse_if_needed(connection: Connection, input_id: str, name: str) -> None:
    if not (needing := dependants(connection, input_id, _MOST_LISTED)):
        return
    first, others = needing[:_MOST_NAMED], " and others" * (len(needing) > _MOST_NAMED)
    need = (
        f"Job {first[0].id} needs"
        if len(first) == 1
        else f"Jobs {', '.join(job.id for job in first)}{others} need"
    )
    raise InUseError(
        f"{need} {name!r} in order to finish or resume ({'; '.join(job.title for job in first)}). "
        "Wait, delete what needs it, or force the deletion.",
        needing,
    )


def refuse_if_deleted(connection: Connection, job_id: str) -> None:
    """Refuse to queue a job again while one of its inputs is deleted. This locks as `look_up` does."""
    bound = select(uses.c.input_id).where(uses.c.job_id == job_id, uses.c.input_id.is_not(None))
    present: set[str] = set()
    for query in (
        select(inputs.c.id).where(inputs.c.id.in_(bound)),
        select(jobs.c.id).where(jobs.c.id.in_(bound), jobs.c.deleted_at.is_(None)),
    ):
        present.update(connection.scalars(query.with_for_update(read=True)))
    for input_id, name in connection.execute(bound.add_columns(uses.c.name)).all():
        if input_id not in present:
            raise deleted_error(model_names(connection, [job_id])[job_id].get(name, name))


def deleted_error(name: str) -> ConflictError:
    return ConflictError(
        f"The job needs {name!r}, which was deleted. Restore that and resume the job, or submit a new one."
    )


def model_names(connection: Connection, job_ids: Sequence[str]) -> dict[str, dict[str, str]]:
    """For each job, a name for each trained model that it reads, by the id of the job that trained it."""
    query = (
        select(uses.c.job_id, jobs.c.id, jobs.c.spec, jobs.c.variant)
        .select_from(uses.join(jobs, jobs.c.id == uses.c.input_id))
        .where(uses.c.job_id.in_(job_ids))
    )
    rows = connection.execute(query).all()
    titled = model_titles(connection, rows)
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        found[row.job_id][row.id] = titled[row.id]
    return {job_id: titles.distinct(found[job_id]) for job_id in job_ids}


def model_titles(connection: Connection, rows: Sequence[Row]) -> dict[str, str]:
    """The name of the model that each job trained, by the job's id."""
    named = model_names(connection, [row.id for row in rows]) if rows else {}
    return {row.id: titles.model_title(row.spec, row.variant or {}, named[row.id]) for row in rows}


def job_titles(connection: Connection, rows: Sequence[Row]) -> dict[str, str]:
    named = model_names(connection, [row.id for row in rows])
    return {row.id: titles.job_title(row.spec, row.variant or {}, named[row.id]) for row in rows}


def _names_in(spec: Spec) -> set[tuple[str, str]]:
    roles = (("dataset", spec.dataset_names()), ("model", spec.references()))
    return {(role, normalize("NFC", name)) for role, names in roles for name in names}
