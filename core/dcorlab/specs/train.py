"""The `train` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class TrainSpec(Spec):
    kind: Literal["train"] = "train"
