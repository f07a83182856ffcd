"""The `gradcam` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class GradcamSpec(Spec):
    kind: Literal["gradcam"] = "gradcam"
