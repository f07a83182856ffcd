"""Leave out images that do not decode, once and before any model runs, so that all models see the same."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dcorlab.analysis.cache import TensorCache
from dcorlab.data.imageset import ImageSet
from dcorlab.errors import InputError

_NAMED = 20


def drop_unreadable(images: ImageSet, cache_dir: Path | None = None) -> ImageSet:
    """`images` without those that fail to decode. A warning on the result names them."""
    cache = TensorCache(cache_dir / "features") if cache_dir else None
    readable = cache.get(images.fingerprint, "readable") if cache else None
    # Failures are tried again, since a file may only have been out of reach.
    to_try = range(len(images)) if readable is None else np.flatnonzero(~readable.numpy()).tolist()
    if not to_try:
        return images

    def decodes(index: int) -> bool:
        try:
            images.image(index)
        except (InputError, OSError):
            return False
        return True

    good = np.ones(len(images), dtype=bool)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        good[to_try] = list(pool.map(decodes, to_try))
    if cache:
        cache.put(torch.from_numpy(good), images.fingerprint, "readable")
    if good.all():
        return images
    left_out = [images.ids[index] for index in np.flatnonzero(~good)]
    warning = (
        f"{len(left_out)} unreadable {'image was' if len(left_out) == 1 else 'images were'} left out for "
        f"every model: {', '.join(left_out[:_NAMED])}{', ...' if len(left_out) > _NAMED else '.'}"
    )
    return replace(images.select(np.flatnonzero(good)), warnings=(*images.warnings, warning))
