"""Copies among a user's pictures, which would let a training be scored on what it has seen."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from dcorlab.analysis.paired import with_copies_as_groups
from dcorlab.data.samples import Samples
from dcorlab.jobs.context import JobContext

_THUMBNAIL = (16, 16)


def without_leaks(images: Samples, context: JobContext) -> Samples:
    """Copies become groups, and no held-out image has one among the training images."""

    def thumbnail(index: int) -> np.ndarray:
        if index % 256 == 0:
            context.stage(f"Looking for copies: {index / len(images):.0%}", 0, 0)
        return np.asarray(images.image(index).resize(_THUMBNAIL, Image.Resampling.BOX)).ravel()

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        thumbnails = torch.from_numpy(np.stack(list(pool.map(thumbnail, range(len(images))))))
    grouped = with_copies_as_groups(images, thumbnails)
    if (groups := grouped.groups) is None:
        return images
    leaked = images.held_out & np.isin(groups, groups[~images.held_out])
    if 2 * leaked.sum() > images.held_out.sum():
        return grouped
    # The training images stay as they are, so that figures compare with other work on the same split.
    kept = replace(images, groups=groups, notes=grouped.notes).select(np.flatnonzero(~leaked))
    return kept.noting(copies=f"held-out images left out for repeating a training image: {leaked.sum():,}")
