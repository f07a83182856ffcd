"""A neighbour gallery among a job's artifacts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from dcorlab.analysis import neighbors
from dcorlab.data.samples import LabelColumn
from dcorlab.jobs.context import JobContext
from dcorlab.results import Neighbors


def neighbor_gallery(
    context: JobContext,
    dataset: str | None,
    ids: Sequence[str],
    labels: Mapping[str, LabelColumn],
    held_out: np.ndarray,
    embeddings: Mapping[str, Tensor],
    **options: Any,
) -> Neighbors:
    gallery, files = neighbors.neighbor_gallery(
        embeddings, ids, labels, held_out, ~held_out, dataset=dataset, **options
    )
    context.artifact(gallery.index).write_bytes(files[gallery.index])
    return gallery
