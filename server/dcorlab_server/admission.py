"""Check a spec for all that the server can know, so that a typing error need not wait in the queue."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.catalogue import BUILT_IN
from dcorlab.data.embeddings import align
from dcorlab.data.hub import is_hub_dataset
from dcorlab.data.samples import Samples
from dcorlab.models.names import ModelName, check_model_name
from dcorlab.service.input_schemas import EmbeddingsEntry
from dcorlab.service.store import Store, artifacts, inputs, intake, jobs, uses
from dcorlab.specs.base import COMPONENTS, Spec
from dcorlab.specs.sweep import SpecError, expand
from dcorlab_server.data_checks import blaming, check_data
from dcorlab_server.model_catalogue import ModelCatalogue
from dcorlab_server.open_datasets import OpenDatasets


@dataclass(frozen=True)
class Admission:
    store: Store
    catalogue: ModelCatalogue
    datasets: OpenDatasets

    def admit(self, given: Any) -> tuple[list[Spec], uses.Bindings]:
        """The jobs that `given` asks for, and the inputs that their names stood for. Raises `SpecError`."""
        specs = expand(given)
        if specs[0].internal:
            raise SpecError.at("kind", f"Only other jobs start {specs[0].kind!r} jobs.")
        with self.store.database.read() as connection:
            checked = uses.look_up(connection, specs)
        # A sweep's jobs mostly share their inputs.
        by_inputs = {(*each.dataset_names(), *each.model_names()): each for each in specs}
        files = {names: self._check_names(spec) for names, spec in by_inputs.items()}
        for spec in specs:
            # Only the job itself opens the features that another job left.
            if not any(map(self._is_components, spec.model_names())):
                self._check_data(spec, files[*spec.dataset_names(), *spec.model_names()])
        return specs, checked

    def layers(self, name: str) -> list[str]:
        """Empty for a name that is no model's, or a model that this machine cannot build."""
        if embeddings := inputs.find(self.store, "embeddings", name):
            return EmbeddingsEntry(name=name, **embeddings.details).layers
        if weights := inputs.find(self.store, "weights", name):
            return self.catalogue.layers(weights.details["architecture"])
        try:
            self._check_model(name)
        except InputError:
            return []
        if self._is_components(name):
            return ["embedding"]
        if jobs.is_job_id(name):
            return self.catalogue.layers("", artifacts.find_model(self.store, name))
        return self.catalogue.layers(ModelName.parse(name).base)

    def _check_names(self, spec: Spec) -> list[EmbeddingsEntry]:
        """Returns those of the spec's models that are files of embeddings."""
        for name in spec.dataset_names():
            with blaming(_field_holding(spec, name)):
                self._check_dataset(name)
        found = {name: inputs.find(self.store, "embeddings", name) for name in spec.model_names()}
        for name, embeddings in found.items():
            with blaming(_field_holding(spec, name)):
                if embeddings is None:
                    self._check_model(name)
                elif _needs_images(spec):
                    raise InputError(
                        f"{name!r} is a file of embeddings, and a {spec.kind} job needs a model to run."
                    )
            if embeddings is None and not spec.dataset_names() and not self._is_components(name):
                raise SpecError.at(
                    "dataset", f"{name!r} is a model, so the job needs a dataset to run it on."
                )
        for name in filter(jobs.is_job_id, spec.references()):
            with blaming(_field_holding(spec, name)):
                self._check_model(name)
        return [EmbeddingsEntry(name=entry.name, **entry.details) for entry in found.values() if entry]

    def _check_data(self, spec: Spec, files: list[EmbeddingsEntry], *, renew: bool = False) -> None:
        dataset = next(iter(spec.dataset_names()), None)
        with blaming("dataset"):
            samples = (
                self.datasets.at_hand(dataset, renew=renew)
                if dataset and not is_hub_dataset(dataset)
                else None
            )
        targets = inputs.find(self.store, "embeddings", getattr(spec, "targets", ""))
        try:
            if samples is not None and "image" not in samples.modalities:
                self._refuse_vision(spec, samples)
            check_data(spec, samples, files, has_own_targets=targets is not None)
        except SpecError:
            if renew or samples is None:
                self._name_unpaired_rows(samples, files)
                raise
            self._check_data(spec, files, renew=True)  # the folder may have changed

    def _name_unpaired_rows(self, samples: Samples | None, files: list[EmbeddingsEntry]) -> None:
        """The stored counts show that rows are missing. Only the files can say which."""
        if samples is None and not (files and files[0].has_ids):
            return
        rows = len(samples) if samples is not None else files[0].rows
        if odd := next((file for file in files if file.has_ids and file.rows != rows), None):
            with blaming("models"):
                named = [odd] if samples is not None else [files[0], odd]
                entries = [inputs.get(self.store, "embeddings", file.name) for file in named]
                align([intake.open_embeddings(self.store, entry) for entry in entries], samples)

    def _refuse_vision(self, spec: Spec, samples: Samples) -> None:
        holds = f"{samples.name} holds {' and '.join(samples.modalities)}"
        if _needs_images(spec):
            raise SpecError.at("dataset", f"{holds}, and a {spec.kind} job needs images.")
        architectures = known["architectures"] if (known := self.catalogue.get()) else []
        for name in spec.model_names():
            if inputs.find(self.store, "embeddings", name) or inputs.find(self.store, "weights", name):
                continue
            if ModelName.parse(name).base.partition(".")[0] in architectures:
                raise SpecError.at("models", f"{holds}, and {name!r} is a model of images.")

    def _is_components(self, name: str) -> bool:
        with suppress(InputError):
            return jobs.is_job_id(name) and artifacts.model_key(self.store, name).endswith(COMPONENTS)
        return False

    def _check_dataset(self, name: str) -> None:
        if (
            name not in BUILT_IN
            and not is_hub_dataset(name)
            and inputs.find(self.store, "dataset", name) is None
        ):
            hint = did_you_mean(name, [*BUILT_IN, *inputs.names(self.store, "dataset")])
            if "/" in name:
                hint = " A folder needs a name first: see `dcorlab datasets register`, or POST /datasets."
            raise InputError(f"Unknown dataset {name!r}.{hint}")

    def _check_model(self, name: str) -> None:
        if inputs.find(self.store, "weights", name):
            return
        if jobs.is_job_id(name):
            artifacts.model_key(self.store, name)
        elif known := self.catalogue.get():
            # With the uploads among the names, the nearest one may be the user's own.
            uploads = [*inputs.names(self.store, "weights"), *inputs.names(self.store, "embeddings")]
            check_model_name(name, {**known, "pretrained": [*known["pretrained"], *uploads]})


def _needs_images(spec: Spec) -> bool:
    """Kinds that can work from embeddings alone are those whose dataset is optional."""
    field = type(spec).model_fields.get("dataset")
    return field is not None and field.is_required()


def _field_holding(spec: Spec, name: str) -> str | None:
    inputs_first = sorted(spec, key=lambda field: field[0] not in ("dataset", "model", "models"))
    holding = (
        field for field, value in inputs_first if name in (value if isinstance(value, list) else [value])
    )
    return next(holding, None)
