"""The `finetune` job."""

from typing import Literal

from dcorlab.specs.base import Spec


class FinetuneSpec(Spec):
    kind: Literal["finetune"] = "finetune"
