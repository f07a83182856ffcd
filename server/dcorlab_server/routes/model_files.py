"""Uploads that stand for a model in a spec: embeddings and weights."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from dcorlab.data.embeddings import SUFFIXES, check_suffix
from dcorlab.models.names import RANDOM_SUFFIX, check_architecture
from dcorlab.service.input_schemas import EmbeddingsEntry, Rereading, WeightsEntry
from dcorlab.service.store import inputs, intake, trash
from dcorlab.service.store.errors import ConflictError
from dcorlab_server.dependencies import CatalogueDep, Force, StoreDep
from dcorlab_server.model_catalogue import ModelCatalogue
from dcorlab_server.uploads import UPLOAD, UPLOAD_WITH_OPTIONS, CheckSize, Options, check_upload, received

router = APIRouter(tags=["embeddings and weights"])

Filename = Annotated[
    str | None,
    Query(description=f"Its suffix gives the format: {', '.join(SUFFIXES)}. The default is `name`."),
]


@router.get("/embeddings")
def list_embeddings(store: StoreDep) -> list[EmbeddingsEntry]:
    return [EmbeddingsEntry(name=entry.name, **entry.details) for entry in inputs.every(store, "embeddings")]


@router.put("/embeddings/{name}", response_model=EmbeddingsEntry, **UPLOAD_WITH_OPTIONS)
async def upload_embeddings(
    name: str,
    request: Request,
    store: StoreDep,
    catalogue: CatalogueDep,
    options: Options,
    filename: Filename = None,
    check_size: CheckSize = None,
) -> Any:
    """The body is the file, with one row per sample."""
    suffix = check_suffix(filename or name)
    await check_upload(request, store, "embeddings", name, check_size)
    await run_in_threadpool(check_against_timm, catalogue, name)
    if check_size is not None:
        return Response(status_code=204)
    async with received(request, store, f"embeddings{suffix}") as file:
        return await run_in_threadpool(intake.add_embeddings, store, name, file, options)


@router.patch("/embeddings/{name}")
def reread_embeddings(name: str, change: Rereading, store: StoreDep) -> EmbeddingsEntry:
    """Read the file with other options. If that is refused, the earlier ones stay."""
    return intake.reread_embeddings(store, name, change.options)


@router.delete("/embeddings/{name}", status_code=204)
def delete_embeddings(name: str, store: StoreDep, force: Force = False) -> None:
    trash.delete_input(store, "embeddings", name, force=force)


@router.get("/weights")
def list_weights(store: StoreDep) -> list[WeightsEntry]:
    return [WeightsEntry(name=entry.name, **entry.details) for entry in inputs.every(store, "weights")]


@router.put("/weights/{name}", response_model=WeightsEntry, **UPLOAD)
async def upload_weights(
    name: str,
    architecture: Annotated[str, Query(min_length=1, max_length=200, description="A timm name.")],
    request: Request,
    store: StoreDep,
    catalogue: CatalogueDep,
    check_size: CheckSize = None,
) -> Any:
    """The body is a state dict as safetensors."""
    await check_upload(request, store, "weights", name, check_size)
    await run_in_threadpool(check_against_timm, catalogue, name, architecture)
    if check_size is not None:
        return Response(status_code=204)
    async with received(request, store, "weights.safetensors") as file:
        return await run_in_threadpool(intake.add_weights, store, name, file, architecture)


@router.delete("/weights/{name}", status_code=204)
def delete_weights(name: str, store: StoreDep, force: Force = False) -> None:
    trash.delete_input(store, "weights", name, force=force)


def check_against_timm(catalogue: ModelCatalogue, name: str, architecture: str | None = None) -> None:
    if not (known := catalogue.get()):
        return
    # An upload called resnet18 would change what everyone else's specs mean.
    if name.removesuffix(RANDOM_SUFFIX) in (*known["pretrained"], *known["architectures"]):
        raise ConflictError(f"{name!r} is the name of a timm model. Choose another, such as 'my-{name}'.")
    if architecture:
        check_architecture(architecture, known)
