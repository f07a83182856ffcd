"""The `robustness` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class RobustnessSpec(Spec):
    kind: Literal["robustness"] = "robustness"
