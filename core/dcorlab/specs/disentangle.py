"""The `disentangle` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class DisentangleSpec(Spec):
    kind: Literal["disentangle"] = "disentangle"
