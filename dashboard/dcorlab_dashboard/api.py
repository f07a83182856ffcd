"""The dashboard's one way to the service, and what it remembers of the answers."""

from functools import cache
from urllib.parse import quote, urlencode

import streamlit as st

from dcorlab.client import Client
from dcorlab.client.connection import segment
from dcorlab.results import NeighborIndex, PairDistances, Result
from dcorlab.service.schemas import Job, KindInfo


@cache
def client() -> Client:
    return Client()


@cache
def kinds() -> dict[str, KindInfo]:
    return {kind.name: kind for kind in client().kinds()}


def model_choices() -> dict[str, str]:
    """Every model that a spec may name, with its label: the user's own first."""
    models = client().models()
    return {
        **{job.id: f"{job.name or job.kind} (job {job.id})" for job in models.trained},
        **{file.name: f"{file.name} (weights)" for file in client().weights()},
        **{file.name: f"{file.name} (embeddings)" for file in client().embeddings()},
        **{name: name for name in models.pretrained},
        **{f"{name}:random": f"{name}:random" for name in models.architectures},
    }


# A job that has succeeded never runs again, so its files can be kept by id.
@st.cache_resource(max_entries=16, show_spinner=False)
def results(job_id: str) -> dict[str, Result]:
    return client().results(job_id)


@st.cache_resource(max_entries=4, show_spinner=False)
def pair_distances(job_id: str, path: str) -> PairDistances:
    return PairDistances.model_validate_json(client().artifact(job_id, path))


@st.cache_resource(max_entries=4, show_spinner=False)
def neighbor_index(job_id: str, path: str) -> NeighborIndex:
    return NeighborIndex.model_validate_json(client().artifact(job_id, path))


# The browser fetches these itself: the API shares the dashboard's origin and login cookie.
def artifact_url(job: Job, path: str) -> str:
    return f"/api/v1/jobs/{job.id}/artifacts/{quote(path)}"


def thumbnail_url(dataset: str, sample: str) -> str:
    return f"/api/v1/datasets/{segment(dataset)}/thumbnail?{urlencode({'id': sample})}"
