"""How the service is doing."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

import dcorlab
from dcorlab.service.schemas import DiskUse, Health, Worker
from dcorlab.service.store import workers
from dcorlab.service.store.database import UNAVAILABLE
from dcorlab_server.dependencies import DiskDep, QueueDep, StoreDep

router = APIRouter(tags=["operations"])


@router.get("/health", response_model=Health, responses={503: {"model": Health}})
def get_health(store: StoreDep, queue: QueueDep) -> Response:
    """200 when the database and the broker both answer. Needs no token."""
    try:
        database = store.database.now() > 0
    except UNAVAILABLE:
        database = False
    broker = queue.is_reachable()
    health = Health(
        ready=database and broker,
        database=database,
        broker=broker,
        sign_in=store.settings.token is not None,
        version=dcorlab.__version__,
    )
    if health.ready:
        return JSONResponse(health.model_dump())
    detail = f"The {'broker' if database else 'database'} cannot be reached."
    return JSONResponse({**health.model_dump(), "detail": detail}, 503)


@router.get("/workers")
def list_workers(store: StoreDep) -> list[Worker]:
    return workers.describe(store)


@router.get("/disk")
def get_disk_use(disk: DiskDep) -> DiskUse:
    return disk.read()
