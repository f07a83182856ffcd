"""Which samples a model was trained on, where a job of ours trained it."""

import json
from pathlib import Path

from dcorlab.data.samples import Samples
from dcorlab.jobs.context import JobContext
from dcorlab.models.training_record import METADATA_KEY, metadata_of, seen_among


def training_samples(name: str, weights: Path, dataset: Samples, context: JobContext) -> frozenset[str]:
    """The ids in `dataset` that the model in a file of weights was trained on, if a job here trained it."""
    metadata = metadata_of(weights)
    if "dcorlab_format" not in metadata or "image" not in dataset.modalities:
        return frozenset()
    # Older files hold no record. Their run's folder names the dataset, whose training part they saw.
    run = weights.with_name("provenance.json")
    if METADATA_KEY in metadata:
        seen = seen_among(dataset, metadata[METADATA_KEY])
    elif run.is_file() and json.loads(run.read_bytes()).get("dataset_fingerprint") == dataset.fingerprint:
        seen = frozenset(dataset.split()[0].ids)
    else:
        context.describe(name, {"trained on": "unknown: the file does not record it"})
        return frozenset()
    context.describe(name, {"trained on": f"{len(seen):,} of the {len(dataset):,} samples"})
    return seen
