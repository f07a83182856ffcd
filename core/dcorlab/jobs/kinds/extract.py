"""The `extract` job, and how the job that it is a part of takes up its features."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from dcorlab.analysis.failures import noting_failure
from dcorlab.base.atomic import replacing
from dcorlab.base.progress import steps
from dcorlab.features.representers import Unusable
from dcorlab.features.sources import ModelFeatures
from dcorlab.jobs.context import JobContext
from dcorlab.models.pooling import Pooling
from dcorlab.results import Report
from dcorlab.specs.base import Spec
from dcorlab.specs.extract import ExtractSpec
from dcorlab.specs.kinds import KINDS, parse_spec

_STORED = "stored"  # the folder of a part's artifacts that holds its entries of the feature store


class Needs(NamedTuple):
    """The features that a job will ask for."""

    models: Sequence[ModelFeatures]  # on the samples that it will draw
    layers: Sequence[Sequence[str]]  # of each model
    pooling: Pooling


def run(spec: ExtractSpec, context: JobContext) -> Report:
    """Fill the feature store, and leave its entries as artifacts for a job on another machine."""
    whole = parse_spec(spec.job)
    needs: Needs = resolve_name(f"{KINDS[whole.kind].runner.partition(':')[0]}:needs")(whole, context)
    failed: dict[str, str] = {}
    running = steps(context.stage("Running the models", 0.01, 1.0), [1] * len(spec.only))
    for place, progress in zip(spec.only, running, strict=True):
        model, readings = needs.models[place], [(layer, needs.pooling) for layer in needs.layers[place]]
        with noting_failure(model, failed):
            if not model.source.is_file:
                model.read_poolings(readings, progress)
                for file in model.source.stored_files(model.samples, readings):
                    shutil.copyfile(file, context.artifact(f"{_STORED}/{file.name}"))
    return Report(results={}, summary={"failed": failed})


def take_parts(spec: Spec, context: JobContext, models: Sequence[ModelFeatures]) -> list[ModelFeatures]:
    """Put what the parts extracted in this machine's store. A model not to try here says why when read."""
    store, models = context.feature_store.folder, list(models)
    for part, outcome in zip(spec.parts(), context.host.find_parts(), strict=False):
        if isinstance(outcome, Path):
            for file in (outcome / _STORED).glob("*"):
                if not (store / file.name).exists():
                    with replacing(store / file.name) as copy:
                        shutil.copyfile(file, copy)
        elif "memory" in outcome and isinstance(part, ExtractSpec):  # it would end this process too
            cause = (
                f"One of {', '.join(models[at].name for at in part.only)} stopped their extraction. {outcome}"
            )
            for place in part.only:
                models[place] = replace(models[place], source=Unusable(models[place].name, cause))
    return models
