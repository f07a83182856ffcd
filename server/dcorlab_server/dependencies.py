"""What routes have injected."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request

from dcorlab.service.store import Store
from dcorlab.service.store.disk import DiskGauge
from dcorlab.service.store.queue import Queue
from dcorlab_server.admission import Admission
from dcorlab_server.model_catalogue import ModelCatalogue
from dcorlab_server.open_datasets import OpenDatasets
from dcorlab_server.reconciler import Reconciler


def _from_app(name: str) -> Any:
    async def provide(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(provide)


StoreDep = Annotated[Store, _from_app("store")]
QueueDep = Annotated[Queue, _from_app("queue")]
ReconcilerDep = Annotated[Reconciler, _from_app("reconciler")]
DiskDep = Annotated[DiskGauge, _from_app("disk")]
AdmissionDep = Annotated[Admission, _from_app("admission")]
DatasetsDep = Annotated[OpenDatasets, _from_app("datasets")]
CatalogueDep = Annotated[ModelCatalogue, _from_app("catalogue")]

Force = Annotated[bool, Query(description="Delete it even if jobs need it in order to finish or resume.")]
