"""Fields and validation that every job kind shares. Specs are flat, so forms and sweeps need no nesting."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from dcorlab.base.errors import InputError, did_you_mean

_ONE_LINE = r"^[^\x00-\x1f]*$"
Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=_ONE_LINE)]
_REFERS = StringConstraints(min_length=1, max_length=1000, pattern=_ONE_LINE)
# A name that may be an upload's or a job's. The service keeps what such a field names from being deleted.
Reference = Annotated[str, _REFERS]

# The artifacts that let a job's id, or its folder, stand for a model: a network, or else its features.
ENCODER = "encoder.safetensors"
COMPONENTS = "features/components/embedding.npz"

DISENTANGLER = "disentangler.safetensors"


class FieldError(BaseModel):
    field: str | None = Field(description="None where no one field is at fault.")
    message: str


class Spec(BaseModel):
    """A job's whole input. By convention `dataset` names its data, and `model` or `models` its models."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # The few fields that a form shows before "advanced".
    main_fields: ClassVar[tuple[str, ...]] = ()
    # A kind that only other jobs ask for, through `parts`.
    internal: ClassVar[bool] = False

    kind: str
    name: Name | None = Field(None, description="A name to find the job by.")
    tags: list[Name] = Field(default_factory=list, max_length=20, description="Tags to filter jobs by.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds sampling, initial weights and data order.")
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="`auto` uses a GPU if the worker has one; `gpu` waits for such a worker."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        for field in given if isinstance(given, Mapping) else ():
            if field not in cls.model_fields:
                raise InputError(f"Unknown field {field!r}.{did_you_mean(str(field), cls.model_fields)}")
        return given

    def dataset_names(self) -> list[str]:
        """The datasets that the job reads, for checking before it is queued."""
        dataset = getattr(self, "dataset", None)
        return [dataset] if dataset else []

    def model_names(self) -> list[str]:
        """The models and embeddings that the job reads, for checking before it is queued."""
        model = getattr(self, "model", None)
        return [*([model] if model else []), *(getattr(self, "models", None) or [])]

    def references(self) -> set[str]:
        """All that may name uploaded embeddings, weights or a job: the models, the targets and the like."""
        found: set[str] = set()
        for name, field in type(self).model_fields.items():
            if name not in ("dataset", "ids") and _refers([field.annotation, *field.metadata]):
                value = getattr(self, name)
                found.update(filter(None, value if isinstance(value, list) else [value]))
        return found

    def parts(self) -> list["Spec"]:
        """Work that the service spreads over its workers first. `Host.find_parts` gives the outcomes."""
        return []


def _refers(annotations: Iterable[Any]) -> bool:
    return any(each == _REFERS or _refers(get_args(each)) for each in annotations)


class PresetSpec(Spec):
    """A spec whose `preset` supplies every field that the user leaves out."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    preset: Name | None = Field(None, description="Named settings to start from; any field overrides them.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        preset = given.get("preset") if isinstance(given, Mapping) else None
        if not isinstance(preset, str):
            return given
        if preset not in cls.presets:
            raise InputError(f"Unknown preset {preset!r}.{did_you_mean(preset, cls.presets)}")
        return {**cls.presets[preset], **given}
