"""The `neighbors` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class NeighborsSpec(Spec):
    kind: Literal["neighbors"] = "neighbors"
