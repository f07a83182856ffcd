"""The `extract` job, and how the job that it is a part of takes up its features."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import Inputs, Model
from dcorlab.models.layouts import Pooling
from dcorlab.results import Report
from dcorlab.service.failures import explain, is_full_disk, name_fault
from dcorlab.specs.base import Spec
from dcorlab.specs.extract import ExtractSpec
from dcorlab.specs.kinds import KINDS, parse_spec

_log = logging.getLogger(__name__)

_STORED = "stored"  # the folder of a part's artifacts that holds its entries of the feature store


class Needs(NamedTuple):
    """The features that a job will ask for."""

    inputs: Inputs
    layers: Sequence[Sequence[str]]  # of each model
    pooling: Pooling


def run(spec: ExtractSpec, context: JobContext) -> Report:
    """Fill the feature store, and leave its entries as artifacts for a job on another machine."""
    whole = parse_spec(spec.job)
    needs: Needs = resolve_name(f"{KINDS[whole.kind].runner.partition(':')[0]}:needs")(whole, context)
    inputs = replace(needs.inputs, models=[needs.inputs.models[place] for place in spec.only])
    failed: dict[str, str] = {}
    for (model, progress), place in zip(inputs.each_model(0.02, 1.0), spec.only, strict=True):
        with noting_failure(model, failed):
            if not model.is_file:
                inputs.read(model, [(layer, needs.pooling) for layer in needs.layers[place]], progress)
                for file in inputs.stored_files(model, needs.layers[place], needs.pooling):
                    shutil.copyfile(file, context.artifact(f"{_STORED}/{file.name}"))
    return Report(results={}, summary={"failed": failed})


def take_parts(spec: Spec, inputs: Inputs) -> dict[str, str]:
    """Put what the parts extracted in this machine's store. Returns the models not to try here, with why."""
    host = inputs.context.host
    store = host.cache_dir / "features"
    failed: dict[str, str] = {}
    for part, outcome in zip(spec.parts(), host.find_parts(), strict=False):
        if isinstance(outcome, Path):
            for file in (outcome / _STORED).glob("*"):
                if not (store / file.name).exists():
                    with replacing(store / file.name) as copy:
                        shutil.copyfile(file, copy)
        elif "memory" in outcome and isinstance(part, ExtractSpec):  # it would end this process too
            names = [inputs.models[place].name for place in part.only]
            failed |= dict.fromkeys(names, f"One of {', '.join(names)} stopped their extraction. {outcome}")
    return failed


@contextmanager
def noting_failure(model: Model, failed: dict[str, str]) -> Iterator[None]:
    """Go on without a model that fails, and free it either way."""
    try:
        yield
    except Exception as error:  # a model's own code may raise anything
        if is_full_disk(error):
            raise
        _log.warning("%s failed: %s", model.name, error, exc_info=not isinstance(error, InputError))
        failed[model.name] = explain(error) or name_fault(error)
    finally:
        model.release()
