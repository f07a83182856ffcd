"""The `dependence` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class DependenceSpec(Spec):
    kind: Literal["dependence"] = "dependence"
