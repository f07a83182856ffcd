"""The `neighbors` job."""

from typing import Annotated, Literal

from pydantic import Field

from dcorlab.specs.analysis import AnalysisSpec, Pooling
from dcorlab.specs.base import Name

_MAX_K = 500


class NeighborsSpec(AnalysisSpec):
    main_fields = ("dataset", "models", "samples", "k")

    kind: Literal["neighbors"] = "neighbors"
    k: int = Field(20, ge=1, le=_MAX_K, description="Neighbours that vote in the headline accuracy.")
    other_k: list[Annotated[int, Field(ge=1, le=_MAX_K)]] = Field(
        [1, 5, 50], max_length=16, description="Further values of k to report."
    )
    temperature: float = Field(
        0.07, ge=0.005, le=1000, description="A neighbour's vote weighs exp(cosine similarity / temperature)."
    )
    queries: Literal["held_out", "all"] = Field(
        "held_out",
        description="`held_out` classifies the held-out samples by the training ones; "
        "`all` classifies each sample by all the others.",
    )
    label: Name | None = Field(None, description="The label column that `samples` is balanced over.")
    pooling: Pooling = Field(
        "auto",
        description="How the last layer's positions (pixels, tokens or moments of sound) become one vector; "
        "`auto` is the model's own embedding.",
    )
