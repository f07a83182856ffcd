"""What the REST API says of datasets, embeddings and weights."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from dcorlab.specs.base import Name, Reference


class FolderRegistration(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name
    path: Reference = Field(description="A folder on the server: absolute, or relative to a data root.")


class DatasetEntry(BaseModel):
    name: str
    source: Literal["built-in", "folder", "upload"]
    description: str = Field(description="For a registered folder, its path.")
    images: int | None = Field(
        None, description="When last read; null for a built-in set that was not opened."
    )


class LabelCounts(BaseModel):
    classes: dict[str, int]
    unlabelled: int


class Dataset(DatasetEntry):
    """A set that has yet to be downloaded has only its name, source and description."""

    layout: str | None = None
    splits: dict[str, int] = Field(default_factory=dict, description="Images in `train` and in `held_out`.")
    split_source: str | None = None
    labels: dict[str, LabelCounts] = Field(default_factory=dict, description="The first is the default.")
    unreadable: int = Field(0, description="Images that were left out; `warnings` names them.")
    warnings: list[str] = Field(default_factory=list)
    fingerprint: str | None = Field(None, description="Changes with the images, their labels or the split.")


class Sample(BaseModel):
    id: str
    labels: dict[str, str | None]
    held_out: bool


class EmbeddingsEntry(BaseModel):
    name: str
    rows: int
    dimensions: int
    has_ids: bool
    label_columns: list[str]
    size: int = Field(description="In bytes.")
    warnings: list[str]


class WeightsEntry(BaseModel):
    name: str
    architecture: str
    parameters: int = Field(description="Numbers in the file, buffers included.")
    size: int = Field(description="In bytes.")
