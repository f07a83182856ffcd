"""The dashboard's one way to the service, and what it remembers of the answers."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import streamlit as st
from pydantic import BaseModel

from dcorlab.client import ApiError, Client, naming
from dcorlab.client.connection import segment
from dcorlab.client.report import named_results
from dcorlab.results import NeighborIndex, PairDistances, Result
from dcorlab.service.input_schemas import Dataset
from dcorlab.service.schemas import Job, KindInfo


@cache
def client() -> Client:
    return Client()


def public_url() -> str:
    """The service's address as the user's browser knows it."""
    address = urlsplit(st.context.url or client().url)
    return f"{address.scheme}://{address.netloc}"


@cache
def kinds() -> dict[str, KindInfo]:
    return {kind.name: kind for kind in client().kinds()}


def fits_a_model(job: Job) -> bool:
    """Whether the job draws curves while it runs, and leaves weights."""
    return kinds()[job.kind].trains or job.kind == "components"


@cache
def needs_sign_in() -> bool:
    return client().health().sign_in


@st.cache_resource(ttl=3600, show_spinner=False)
def timm_models() -> list[str]:
    """The pretrained ones first."""
    models = client().models()
    return [*models.pretrained, *(f"{name}:random" for name in models.architectures)]


@st.cache_resource(ttl=5, show_spinner=False)
def model_names() -> dict[str, str]:
    return naming.of_trained_models(client())


@st.cache_resource(ttl=600, max_entries=256, show_spinner="Listing the layers")
def layers(model: str) -> list[str]:
    """Empty if the service cannot tell."""
    with suppress(ApiError):
        return client().layers(model)
    return []


@st.cache_resource(ttl=60, max_entries=16, show_spinner=False)
def dataset(name: Any) -> Dataset | None:
    """What forms know of a draft's dataset. None if it names no one dataset that can be read."""
    with suppress(ApiError):
        return client().dataset(name) if isinstance(name, str) else None
    return None


@st.cache_resource(ttl=60, max_entries=64, show_spinner=False)
def accepts(spec: dict[str, Any]) -> bool:
    """False, for instance, for a question about a dataset that is gone."""
    with suppress(ApiError):
        return bool(client().validate(spec))
    return False


def existing_jobs(ids: Iterable[str]) -> list[Job]:
    jobs = []
    for job_id in ids:
        try:
            jobs.append(client().job(job_id))
        except ApiError as error:
            if error.status != 404:
                raise
    return jobs


def forget_inputs() -> None:
    """After a change to what a name stands for."""
    for remembered in (model_names, layers, dataset, accepts):
        remembered.clear()


def results(job: Job) -> dict[str, Result]:
    return _results(job.id, job.model_names)


def neighbor_index(job: Job, path: str) -> NeighborIndex:
    return _parsed(NeighborIndex, job.id, path, job.model_names)


def pair_distances(job: Job, path: str) -> PairDistances:
    return _parsed(PairDistances, job.id, path, job.model_names)


# A job that has succeeded never runs again, so its files can be kept until a model of its is renamed.
@st.cache_resource(max_entries=16, show_spinner=False)
def _results(job_id: str, named: dict[str, str]) -> dict[str, Result]:
    return named_results(client(), job_id)


@st.cache_resource(max_entries=8, show_spinner=False)
def _parsed(_form: type[BaseModel], job_id: str, path: str, named: dict[str, str]) -> Any:
    return _form.model_validate_json(naming.in_json(client().artifact(job_id, path), named))


# The browser fetches these itself: the API shares the dashboard's origin and login cookie.
def artifact_url(job_id: str, path: str) -> str:
    return f"/api/v1/jobs/{job_id}/artifacts/{quote(path)}"


def sample_url(owner: Dataset | Job, modality: str, sample: str) -> str:
    """A job gives the samples that it read, whatever its dataset's name stands for by now."""
    path = f"jobs/{owner.id}" if isinstance(owner, Job) else f"datasets/{segment(owner.name)}"
    route = "sound" if modality == "sound" else "thumbnail"
    return f"/api/v1/{path}/{route}?{urlencode({'id': sample})}"
