"""What can be asked for: job kinds and models."""

from functools import cache

from fastapi import APIRouter

from dcorlab.service.schemas import KindInfo, Models
from dcorlab.service.store import artifacts
from dcorlab.specs.base import Reference
from dcorlab.specs.kinds import OFFERED
from dcorlab_server.dependencies import AdmissionDep, CatalogueDep, StoreDep

router = APIRouter(tags=["catalogues"])


@router.get("/kinds")
def list_kinds() -> list[KindInfo]:
    return _kinds()


@router.get("/models")
def list_models(store: StoreDep, catalogue: CatalogueDep) -> Models:
    """Names that a spec can use as a model, besides Hugging Face ids and uploads."""
    known = catalogue.get() or {"pretrained": [], "architectures": []}
    return Models(
        pretrained=[name for name in known["pretrained"] if "." in name],
        architectures=known["architectures"],
        trained=artifacts.trained_models(store),
    )


@router.get("/models/layers")
def list_layers(model: Reference, admission: AdmissionDep) -> list[str]:
    """A model's blocks and its `embedding`; empty if the server cannot tell. The first call takes seconds."""
    return admission.layers(model)


@cache
def _kinds() -> list[KindInfo]:
    return [
        KindInfo(
            name=name,
            question=kind.question,
            description=kind.description,
            trains=kind.trains,
            example={"kind": name, **kind.example},
            json_schema=kind.spec.model_json_schema(),
            main_fields=list(kind.spec.main_fields),
            presets=getattr(kind.spec, "presets", {}),
        )
        for name, kind in OFFERED.items()
    ]
