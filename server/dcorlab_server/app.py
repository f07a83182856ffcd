"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema

import dcorlab
from dcorlab.service.schemas import Problem
from dcorlab.service.store import Store
from dcorlab.service.store.disk import DiskGauge
from dcorlab.service.store.queue import Queue
from dcorlab.specs.kinds import OFFERED
from dcorlab_server import monitoring
from dcorlab_server.access import AccessControl
from dcorlab_server.admission import Admission
from dcorlab_server.model_catalogue import ModelCatalogue
from dcorlab_server.open_datasets import OpenDatasets
from dcorlab_server.problems import handle_errors
from dcorlab_server.reconciler import Reconciler
from dcorlab_server.routes import (
    catalogues,
    datasets,
    deleted,
    jobs,
    login,
    model_files,
    operations,
    outputs,
    previews,
)

if TYPE_CHECKING:
    import streamlit

_ROUTERS = [
    jobs.router,
    outputs.router,
    catalogues.router,
    datasets.router,
    previews.of_datasets,
    previews.of_jobs,
    model_files.router,
    deleted.router,
    operations.router,
]


def create_app(store: Store, dashboard: "streamlit.App | None" = None) -> FastAPI:
    """The API over a migrated store, with `dashboard` at /ui."""
    queue = Queue(store.settings)
    reconciler = Reconciler(store, queue)
    registry = monitoring.create_registry(store, reconciler)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with dashboard.lifespan()(app) if dashboard else nullcontext():
            with reconciler.running():
                yield

    app = _Api(title="dcorlab", version=dcorlab.__version__, lifespan=lifespan, redoc_url=None)
    app.state.store, app.state.queue, app.state.reconciler = store, queue, reconciler
    app.state.catalogue = ModelCatalogue(store.settings.cache_dir)
    app.state.datasets = OpenDatasets(store)
    app.state.admission = Admission(store, app.state.catalogue, app.state.datasets)
    app.state.disk = DiskGauge(store)
    handle_errors(app)
    app.add_middleware(monitoring.RequestTimer, registry=registry)
    app.add_middleware(AccessControl, store=store)

    for router in _ROUTERS:
        app.include_router(router, prefix="/api/v1", responses={"4XX": {"model": Problem}})
    app.include_router(login.router)
    if dashboard:
        app.mount("/ui", dashboard)

    @app.get("/", include_in_schema=False)
    @app.get("/ui", include_in_schema=False)  # Starlette's own redirect would drop a proxy's https
    async def front_door() -> Response:
        return RedirectResponse("/ui/" if dashboard else "/docs")

    @app.get("/metrics", include_in_schema=False)
    def prometheus_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds what no route's signature shows: the specs, and the token."""
        document = super().openapi()
        components = document["components"]
        if "securitySchemes" not in components:
            specs: Any = [(kind.spec, "validation") for kind in OFFERED.values()]
            schemas = models_json_schema(specs, ref_template="#/components/schemas/{model}")[1]["$defs"]
            for kind in OFFERED.values():
                schemas[kind.spec.__name__]["required"] = ["kind"]  # a preset may supply any other field
            components["schemas"].update(schemas)
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}, {}]
        return document
