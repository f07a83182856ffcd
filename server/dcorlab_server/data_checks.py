"""Whether a spec fits its data: labels, groups, row counts and the batch size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Samples
from dcorlab.service.input_schemas import EmbeddingsEntry
from dcorlab.specs.base import Spec
from dcorlab.specs.disentangle import DisentangleSpec
from dcorlab.specs.sweep import SpecError
from dcorlab.specs.training import TrainingSpec


@contextmanager
def blaming(field: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise SpecError.at(field, str(error)) from None


def check_data(
    spec: Spec, samples: Samples | None, files: Sequence[EmbeddingsEntry], *, has_own_targets: bool
) -> None:
    """`samples` is None if the job has no dataset, or none that is at hand. `files` are its embeddings."""
    _check_rows(samples, files)
    if samples is not None and not files:  # files may bring any column
        _check_columns(spec, samples)
    all_is_known = samples is not None or not spec.dataset_names()
    has_own_labels = samples is not None and (samples.labels or samples.quantities or samples.unsettled)
    is_labelled = has_own_labels or any(file.label_columns for file in files)
    if all_is_known and not is_labelled and _needs_labels(spec, has_own_targets):
        field, name = ("dataset", samples.name) if samples is not None else ("models", files[0].name)
        advice = "Use class folders or add a label table" if samples is not None else "Add a label column"
        raise SpecError.at(field, f"{name} has no labels, and this {spec.kind} job needs them. {advice}.")
    if samples is not None and not files and _needs_labels(spec, has_own_targets) and hasattr(spec, "label"):
        with blaming("label"):
            samples.column_name()
    # A robustness job that is given its models trains none.
    if isinstance(spec, TrainingSpec) and not (spec.kind == "robustness" and getattr(spec, "models", None)):
        _check_batch(spec, samples)


def _check_rows(samples: Samples | None, files: Sequence[EmbeddingsEntry]) -> None:
    if not files:
        return
    name, rows = (samples.name, len(samples)) if samples is not None else (files[0].name, files[0].rows)
    # A file with ids may also have rows for the samples that cannot be read.
    spare = len(samples.unreadable) if samples is not None else 0
    for file in files:
        if not rows <= file.rows <= rows + spare * file.has_ids:
            raise SpecError.at(
                "models",
                f"{file.name} has {file.rows:,} rows, but {name} has {rows:,}. Each sample needs one.",
            )


def _check_columns(spec: Spec, samples: Samples) -> None:
    for field in ("label", "attributes"):
        given = getattr(spec, field, None) or []
        for name in given if isinstance(given, list) else [given]:
            with blaming(field):
                samples.column_name(name)
    if groups := getattr(spec, "groups", None):
        with blaming("groups"):
            samples.group_codes(groups)


def _needs_labels(spec: Spec, has_own_targets: bool) -> bool:
    if getattr(spec, "label", None):  # which may name a column of numbers in a file of embeddings
        return False
    if isinstance(spec, DisentangleSpec):
        return not spec.zero_shot
    if spec.kind == "information":
        return not has_own_targets
    return spec.kind in ("gradcam", "finetune", "robustness") or getattr(spec, "task", "") == "classification"


def _check_batch(spec: TrainingSpec, samples: Samples | None) -> None:
    available = int((~samples.held_out).sum()) if samples is not None else None
    count = min(filter(None, (available, spec.samples)), default=spec.batch_size)
    if count < spec.batch_size:
        source = f"{spec.dataset} has" if count == available else "'samples' leaves"
        raise SpecError.at(
            "batch_size",
            f"{source} {count:,} training images, fewer than one batch of {spec.batch_size:,}. "
            "Lower 'batch_size'.",
        )
