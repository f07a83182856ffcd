"""Deleted jobs and uploads, which can be restored until they are pruned."""

from typing import Annotated

from fastapi import APIRouter, Query

from dcorlab.service.schemas import Deleted
from dcorlab.service.store import trash
from dcorlab_server.dependencies import CatalogueDep, Force, StoreDep
from dcorlab_server.routes.model_files import check_against_timm

router = APIRouter(prefix="/deleted", tags=["deleted"])


@router.get("")
def list_deleted(store: StoreDep) -> list[Deleted]:
    """The latest first."""
    return trash.listing(store)


@router.post("/{deleted_id}/restore")
def restore(
    deleted_id: str,
    store: StoreDep,
    catalogue: CatalogueDep,
    name: Annotated[str | None, Query(description="For an upload whose name has been used again.")] = None,
) -> Deleted:
    """A job that was queued comes back cancelled."""
    if name:
        check_against_timm(catalogue, name)
    return trash.restore(store, deleted_id, name)


@router.delete("/{deleted_id}", status_code=204)
def purge(deleted_id: str, store: StoreDep, force: Force = False) -> None:
    """Remove it for good, with its files. `force` cancels the jobs that need it."""
    trash.purge(store, deleted_id, force=force)
