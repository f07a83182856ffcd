"""The `extract` job: a few models of a job that has many."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dcorlab.specs.analysis import MAX_MODELS, AnalysisSpec
from dcorlab.specs.base import Spec

_FEWEST_MODELS = 4


class ExtractSpec(Spec):
    internal: ClassVar[bool] = True

    kind: Literal["extract"] = "extract"
    job: dict[str, Any] = Field(
        description="The whole job's spec, so that the part draws the same samples and random weights."
    )
    only: list[Annotated[int, Field(ge=0, lt=MAX_MODELS)]] = Field(
        min_length=1, description="The places in its `models` of those to run."
    )


def extraction_parts(spec: AnalysisSpec) -> list[Spec]:
    """For `Spec.parts`. The kind's module needs a function `needs`, which says what to extract."""
    places = list(range(len(spec.models)))
    if not spec.dataset or len(places) < _FEWEST_MODELS:
        return []
    size = min(max(2, len(places) // 8), 8)  # each part pays for starting a process
    job = spec.model_dump(mode="json")
    return [
        ExtractSpec(job=job, only=places[start : start + size], seed=spec.seed, device=spec.device)
        for start in places[::size]
    ]
