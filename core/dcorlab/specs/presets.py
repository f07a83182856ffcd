"""Named settings to start a spec from."""

from collections.abc import Mapping
from typing import Any

GPU_HOURS, GPU_DAYS = "hours on a GPU", "days on several GPUs"


class Preset(dict[str, Any]):
    """The fields that a preset sets, with what a user should know before choosing it."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        description: str,
        time: str,
        *,
        needs_gpu: bool = False,
        needs_own_data: bool = False,
    ) -> None:
        super().__init__(settings)
        self.description = description
        self.time = time
        self.needs_gpu = needs_gpu
        self.needs_own_data = needs_own_data
