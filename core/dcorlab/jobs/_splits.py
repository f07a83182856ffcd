"""Which samples may count as held out: not part of a group, and none that a model was trained on."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from dcorlab.data.labels.classes import SEEDED_SPLIT, is_usable_split, seeded_split
from dcorlab.data.samples import Samples
from dcorlab.features.representers import Representer
from dcorlab.jobs.context import JobContext
from dcorlab.models.training_record import METADATA_KEY, seen_among

_FEWEST_UNSEEN = 20


def with_groups_together(
    samples: Samples, column: str | None, context: JobContext, label: str | None = None
) -> Samples:
    """Each group of `column` goes to one side of the split. That column stays a label only if named."""
    if column is None:
        return samples
    groups, held_out, source = samples.group_codes(column), samples.held_out, samples.split_source
    key = " ".join(column.lower().split())
    if key in samples.labels and key != (label or "").lower():
        labels = dict(samples.labels)
        samples = replace(
            samples, other_columns={**samples.other_columns, key: labels.pop(key)}, labels=labels
        )
    if (shared := held_out & np.isin(groups, groups[~held_out])).any():
        held_out, source = held_out & ~shared, f"{source}, less the groups that are trained on"
        if samples.split_source == SEEDED_SPLIT or shared.sum() > held_out.sum():
            firsts = samples.select(np.unique(groups, return_index=True)[1])
            held_out = seeded_split(len(firsts), firsts.labels)[groups]
            if not is_usable_split(held_out, {}):
                held_out = seeded_split(len(firsts), {})[groups]
            source = "a seeded fifth of the groups is held out"
        if samples.split_source != SEEDED_SPLIT:
            context.warnings.append(
                f"The split of {samples.name} puts {len(np.unique(groups[shared])):,} groups on both sides, "
                f"so another is used: {source}."
            )
    samples = replace(samples, held_out=held_out, split_source=source)
    context.describe_samples(samples, groups=f"{groups.max() + 1:,}, from {column!r}")
    return samples


def training_samples(name: str, weights: Path, dataset: Samples, context: JobContext) -> frozenset[str]:
    """The ids in `dataset` that the model in a file of weights was trained on, if a job here trained it."""
    try:
        with safe_open(weights, "np") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError):  # loading it will say what is wrong
        return frozenset()
    if "dcorlab_format" not in metadata or "image" not in dataset.modalities:
        return frozenset()
    # Files from 0.1.0 hold no record. Their run's folder names the dataset, whose training part they saw.
    run = weights.with_name("provenance.json")
    if METADATA_KEY in metadata:
        seen = seen_among(dataset, metadata[METADATA_KEY])
    elif run.is_file() and json.loads(run.read_bytes()).get("dataset_fingerprint") == dataset.fingerprint:
        seen = frozenset(dataset.split()[0].ids)
    else:
        context.describe(name, {"trained on": "unknown"})
        context.warnings.append(
            f"{name} does not record which samples it was trained on. If they are among these, its figures "
            "are too hopeful."
        )
        return frozenset()
    context.describe(name, {"trained on": f"{len(seen):,} of the {len(dataset):,} samples"})
    return seen


def without_seen(
    samples: Samples, models: Sequence[Representer], groups: str | None, context: JobContext
) -> Samples:
    """What no model was trained on, nor on another sample of its group, if that is enough."""
    if not (trained := [model for model in models if model.trained_on]):
        return samples
    ids = frozenset().union(*(model.trained_on for model in trained))
    seen = np.array([sample in ids for sample in samples.ids])
    if groups:
        codes = samples.group_codes(groups)
        seen = np.isin(codes, codes[seen])
    who = " or ".join(model.name for model in trained) if len(trained) < 4 else "A model"
    share = f"{who} was trained on {seen.sum():,} of the {len(samples):,} samples"
    if (~seen).sum() < _FEWEST_UNSEEN:
        context.warnings.insert(
            0, f"{share}. Too few others are left, so these figures may not hold for new data."
        )
        return samples
    context.warnings.append(f"{share}, which are left out.")
    return samples.select(np.flatnonzero(~seen))
