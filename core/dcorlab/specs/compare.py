"""The `compare` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class CompareSpec(Spec):
    kind: Literal["compare"] = "compare"
