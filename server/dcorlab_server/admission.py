"""Check a spec for all that the server can know, so that a typing error need not wait in the queue."""

from typing import Any

from dcorlab.data.catalogue import BUILT_IN
from dcorlab.errors import InputError, did_you_mean
from dcorlab.nn.model_names import check_model_name
from dcorlab.specs.base import Spec
from dcorlab.specs.sweep import SpecError, expand
from dcorlab.store import Store, artifacts, inputs, jobs
from dcorlab_server.model_catalogue import ModelCatalogue


def admit(given: Any, store: Store, catalogue: ModelCatalogue) -> list[Spec]:
    """The jobs that `given` asks for. Raises `SpecError`."""
    specs = expand(given)
    datasets = {name: spec for spec in specs for name in spec.dataset_names()}
    models = {name: spec for spec in specs for name in spec.model_names()}
    for name, spec in datasets.items():
        if name not in BUILT_IN and name not in (registered := inputs.names(store, "dataset")):
            hint = did_you_mean(name, [*BUILT_IN, *registered])
            if "/" in name:
                hint = " A folder needs a name first: see `dcorlab datasets --help`, or POST /datasets."
            raise SpecError.at(_field_holding(spec, name), f"Unknown dataset {name!r}.{hint}")
    for name, spec in models.items():
        try:
            _check_model(name, store, catalogue)
        except InputError as error:
            raise SpecError.at(_field_holding(spec, name), str(error)) from None
    return specs


def _check_model(name: str, store: Store, catalogue: ModelCatalogue) -> None:
    uploads = [*inputs.names(store, "weights"), *inputs.names(store, "embeddings")]
    if name in uploads:
        return
    if jobs.is_job_id(name):
        artifacts.encoder_key(store, name)
    elif known := catalogue.get():
        # With the uploads among the names, the nearest one may be the user's own.
        check_model_name(name, {**known, "pretrained": [*known["pretrained"], *uploads]})


def _field_holding(spec: Spec, name: str) -> str | None:
    inputs_first = sorted(spec, key=lambda field: field[0] not in ("dataset", "model", "models"))
    holding = (
        field for field, value in inputs_first if name in (value if isinstance(value, list) else [value])
    )
    return next(holding, None)
