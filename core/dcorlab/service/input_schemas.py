"""What the REST API says of datasets, embeddings and weights."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from dcorlab.specs.base import Name, Reference
from dcorlab.specs.reading import NO_OPTIONS, ReadOptions


class FolderRegistration(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name
    path: Reference = Field(
        description="A folder or a table on the server: absolute, or relative to a data root. Or `hf://OWNER/NAME`."
    )
    options: ReadOptions = NO_OPTIONS


class Rereading(BaseModel):
    model_config = ConfigDict(extra="forbid")

    options: ReadOptions = Field(description="They replace all the earlier ones.")


class DatasetEntry(BaseModel):
    name: str
    source: Literal["built-in", "folder", "upload"]
    description: str = Field(description="For a registered folder, its path or its `hf://` id.")
    images: int | None = Field(
        None, description="The number of samples when last read; null for a built-in set that was not opened."
    )
    modalities: list[Literal["image", "text", "sound"]] = ["image"]
    options: dict[str, Any] = Field({}, description="The reading options that are set.")


class LabelCounts(BaseModel):
    classes: dict[str, int]
    unlabelled: int


class Dataset(DatasetEntry):
    """A set that has yet to be downloaded has only its name, source and description."""

    layout: str | None = None
    splits: dict[str, int] = Field(default_factory=dict, description="Samples in `train` and in `held_out`.")
    split_source: str | None = None
    labels: dict[str, LabelCounts] = Field(default_factory=dict, description="The first is the default.")
    label_columns: list[str] = Field([], description="Columns that a spec's `label` may name, numbers too.")
    group_columns: list[str] = Field([], description="Columns that a spec's `groups` may name.")
    facts: dict[str, str] = Field({}, description="What was read.")
    unreadable: int = Field(0, description="Samples that were left out; `warnings` names them.")
    warnings: list[str] = Field(default_factory=list)
    fingerprint: str | None = Field(None, description="Changes with the samples, their labels or the split.")


class Sample(BaseModel):
    id: str
    labels: dict[str, str | None]
    held_out: bool
    text: str | None = Field(None, description="The start of its sentence or caption.")


class EmbeddingsEntry(BaseModel):
    name: str
    rows: int
    dimensions: int
    has_ids: bool
    label_columns: list[str]
    size: int = Field(description="In bytes.")
    warnings: list[str]
    layers: list[str] = ["embedding"]
    group_columns: list[str] = Field([], description="Columns that a spec's `groups` may name.")
    facts: dict[str, str] = Field({}, description="What was read.")
    options: dict[str, Any] = Field({}, description="The reading options that are set.")


class WeightsEntry(BaseModel):
    name: str
    architecture: str
    parameters: int = Field(description="Numbers in the file, buffers included.")
    size: int = Field(description="In bytes.")
