"""Buttons that change something.

Each one's key holds the ids of what it acts on. A click that arrives after the page has changed then finds
no button, in place of another object's.
"""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import streamlit as st

from dcorlab.client import ApiError
from dcorlab.results import markup
from dcorlab.service.schemas import Job
from dcorlab_dashboard import api, drafts, elements, navigation

_MOST_NAMED = 12
_STOPPED = ("failed", "cancelled")


def run(spec: Mapping[str, Any], asked_by: str | None = None, **query: str) -> NoReturn:
    """Submit a spec and open its page. The same spec from the same visit, or `asked_by`, makes one job."""
    asked_by = asked_by or st.session_state.setdefault("visit", uuid.uuid4().hex)
    job = api.client().submit(spec, idempotency_key=_digest(asked_by, api.client().validate(spec)))
    if job.group:
        navigation.go("runs", group=job.group)
    navigation.go("job", id=job.id, **query)


def open_forms(specs: Mapping[str, Mapping[str, Any]], about: str) -> None:
    """A button for each spec, by its text, that opens its form filled in."""
    for text, spec in specs.items():
        if st.button(text, _digest(text, about), icon=":material/arrow_forward:"):
            navigation.edit(spec)


def buttons(jobs: Sequence[Job]) -> None:
    """Only the actions that some of `jobs` allow."""
    client = api.client()
    _apply("Cancel", ":material/stop:", client.cancel, [job for job in jobs if not job.done], jobs)
    stopped = [job for job in jobs if job.state in _STOPPED]
    _apply("Resume", ":material/play_arrow:", _resume, stopped, stopped)
    if len(jobs) == 1 and st.button("Clone and edit", f"clone-{jobs[0].id}", icon=":material/content_copy:"):
        navigation.edit(drafts.overrides(api.kinds()[jobs[0].kind], jobs[0].spec))
    # Newest first, since a job can only use the models of older ones.
    ended = sorted((job for job in jobs if job.done), key=lambda job: job.created_at, reverse=True)
    if ended and delete(client.delete, {job.id: job.title for job in ended}):
        st.rerun()


def delete(remove: Callable[..., None], titles: Mapping[str, str], text: str = "Delete") -> bool:
    """Offer to delete the things that `titles` names by id. Returns whether they have just gone."""
    key = _digest(remove.__name__, sorted(titles))
    refusal = f"refusal-{key}"
    with st.popover(text, icon=":material/delete:", key=f"delete-{key}"):
        listed = [*titles.values()][:_MOST_NAMED]
        listed += [f"and {len(titles) - _MOST_NAMED} more"] * (len(titles) > _MOST_NAMED)
        elements.html(markup.note("Delete this?" if len(titles) == 1 else f"Delete these {len(titles)}?"))
        st.text("\n".join(listed))
        if st.button("Move to the trash", f"confirm-{key}", type="primary"):
            if not (refused := _remove(remove, list(titles), force=False)):
                return True
            st.session_state[refusal] = refused
        if refused := st.session_state.get(refusal, []):
            show_refusals(refused)
            if all(error.dependants for error in refused) and st.button("Delete anyway", f"force-{key}"):
                st.session_state[refusal] = _remove(remove, list(titles), force=True)
                return not st.session_state[refusal]
    return False


def show_refusals(refusals: Sequence[ApiError]) -> None:
    """Why nothing was deleted, with links to the jobs that need it."""
    elements.notice("\n".join(["Nothing was deleted.", *map(str, refusals)]), "error")
    dependants = {job.id: job.title for error in refusals for job in error.dependants}
    elements.html(
        *(f"<p>{navigation.link(title, 'job', id=job_id)}</p>" for job_id, title in dependants.items())
    )


def restore(deleted_id: str, text: str = "Restore", name: str | None = None) -> None:
    if st.button(text, f"restore-{deleted_id}", icon=":material/restore_from_trash:"):
        with _refused_only_if(lambda: _is_in_trash(deleted_id)):
            api.client().restore(deleted_id, name)
        api.forget_inputs()
        st.rerun()


def purge(deleted_id: str) -> None:
    if st.button("Delete for good", f"purge-{deleted_id}", type="primary"):
        try:
            with _refused_only_if(lambda: _is_in_trash(deleted_id)):
                api.client().purge(deleted_id)
        except ApiError as error:
            show_refusals([error])
        else:
            st.rerun()


def _resume(job: Job) -> None:
    with _refused_only_if(lambda: api.client().job(job).state in _STOPPED):
        api.client().resume(job)


@contextmanager
def _refused_only_if(is_still_to_do: Callable[[], bool]) -> Iterator[None]:
    """Streamlit runs two quick clicks side by side, and the service refuses the one that comes second."""
    try:
        yield
    except ApiError:
        if is_still_to_do():
            raise


def _is_in_trash(deleted_id: str) -> bool:
    return any(entry.id == deleted_id for entry in api.client().deleted())


def _remove(remove: Callable[..., None], ids: list[str], force: bool) -> list[ApiError]:
    """All or none. Returns the refusals, of which what has gone already is not one."""
    removed, refusals = [], []
    for each in ids:
        try:
            remove(each, force=force)
            removed.append(each)
        except ApiError as error:
            refusals += [error] * (error.status != 404)
    for job_id in removed if refusals else ():  # only jobs go several at a time, and they keep their ids
        api.client().restore(job_id)
    api.forget_inputs()
    return refusals


def _apply(
    text: str, icon: str, action: Callable[[Job], Any], jobs: Sequence[Job], seen: Sequence[Job]
) -> None:
    if jobs and st.button(text, _digest(text, [job.id for job in seen]), icon=icon):
        refusals = []
        for job in jobs:
            try:
                action(job)
            except ApiError as error:
                refusals.append(str(error))
        if not refusals:
            st.rerun()
        st.toast(elements.literal(" ".join(refusals)), duration="long")


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]
