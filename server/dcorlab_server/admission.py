"""Check a spec for all that the server can know, so that a typing error need not wait in the queue."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.catalogue import BUILT_IN
from dcorlab.models.names import check_model_name
from dcorlab.service.store import Store, artifacts, inputs, jobs
from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import KINDS
from dcorlab.specs.sweep import SpecError, expand
from dcorlab_server.model_catalogue import ModelCatalogue
from dcorlab_server.open_datasets import OpenDatasets

OFFERED = {name: kind for name, kind in KINDS.items() if not kind.spec.internal}

# A larger dataset would keep the request waiting for its index, so its job checks the label.
_QUICKLY_INDEXED_IMAGES = 10_000


@dataclass(frozen=True)
class Admission:
    store: Store
    catalogue: ModelCatalogue
    datasets: OpenDatasets

    def admit(self, given: Any) -> list[Spec]:
        """The jobs that `given` asks for. Raises `SpecError`."""
        specs = expand(given)
        if specs[0].internal:
            raise SpecError.at("kind", f"Only other jobs start {specs[0].kind!r} jobs.")
        # A sweep's jobs mostly share their inputs.
        by_inputs = {(*each.dataset_names(), *each.model_names(), _label(each)): each for each in specs}
        for spec in by_inputs.values():
            self._check(spec)
        return specs

    def _check(self, spec: Spec) -> None:
        for name in spec.dataset_names():
            with _blaming(_field_holding(spec, name)):
                self._check_dataset(name)
        embeddings = [name for name in spec.model_names() if inputs.find(self.store, "embeddings", name)]
        for name in spec.model_names():
            with _blaming(_field_holding(spec, name)):
                if name not in embeddings:
                    self._check_model(name)
                elif _needs_images(spec):
                    raise InputError(
                        f"{name!r} is a file of embeddings, and a {spec.kind} job needs a model to run."
                    )
            if name not in embeddings and not spec.dataset_names():
                raise SpecError.at(
                    "dataset", f"{name!r} is a model, so the job needs a dataset to run it on."
                )
        # Embeddings may bring label columns of their own.
        if (label := _label(spec)) and spec.dataset_names() and not embeddings:
            with _blaming("label"):
                self._check_label(spec.dataset_names()[0], label)

    def _check_dataset(self, name: str) -> None:
        if name not in BUILT_IN and inputs.find(self.store, "dataset", name) is None:
            hint = did_you_mean(name, [*BUILT_IN, *inputs.names(self.store, "dataset")])
            if "/" in name:
                hint = " A folder needs a name first: see `dcorlab datasets register`, or POST /datasets."
            raise InputError(f"Unknown dataset {name!r}.{hint}")

    def _check_model(self, name: str) -> None:
        if inputs.find(self.store, "weights", name):
            return
        if jobs.is_job_id(name):
            artifacts.encoder_key(self.store, name)
        elif known := self.catalogue.get():
            # With the uploads among the names, the nearest one may be the user's own.
            uploads = [*inputs.names(self.store, "weights"), *inputs.names(self.store, "embeddings")]
            check_model_name(name, {**known, "pretrained": [*known["pretrained"], *uploads]})

    def _check_label(self, dataset: str, label: str) -> None:
        entry = self.datasets.find(dataset)
        if entry and entry.details["images"] > _QUICKLY_INDEXED_IMAGES:
            return
        images = self.datasets.images(dataset, entry)
        if images is not None and label not in images.labels:
            images = self.datasets.images(dataset, entry, renew=True)  # the folder may have changed
        if images is not None:
            images.column_name(label)


def _label(spec: Spec) -> str | None:
    return getattr(spec, "label", None)


def _needs_images(spec: Spec) -> bool:
    """Kinds that can work from embeddings alone are those whose dataset is optional."""
    field = type(spec).model_fields.get("dataset")
    return field is not None and field.is_required()


@contextmanager
def _blaming(field: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise SpecError.at(field, str(error)) from None


def _field_holding(spec: Spec, name: str) -> str | None:
    inputs_first = sorted(spec, key=lambda field: field[0] not in ("dataset", "model", "models"))
    holding = (
        field for field, value in inputs_first if name in (value if isinstance(value, list) else [value])
    )
    return next(holding, None)
