"""Fields and validation that every job kind shares. Specs are flat, so forms and sweeps need no nesting."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from dcorlab.base.errors import InputError, did_you_mean

_ONE_LINE = r"^[^\x00-\x1f]*$"
Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=_ONE_LINE)]
Reference = Annotated[str, StringConstraints(min_length=1, max_length=1000, pattern=_ONE_LINE)]


class FieldError(BaseModel):
    field: str | None = Field(description="None where no one field is at fault.")
    message: str


class Spec(BaseModel):
    """A job's whole input. By convention `dataset` names its data, and `model` or `models` its models."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # The few fields that a form shows before "advanced".
    main_fields: ClassVar[tuple[str, ...]] = ()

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
