"""The `information` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class InformationSpec(Spec):
    kind: Literal["information"] = "information"
