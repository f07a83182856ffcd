"""Fields of the kinds that measure features against the labels."""

from typing import Annotated

from pydantic import Field

from dcorlab.specs.base import Name, Reference

LabelName = Annotated[Name | None, Field(description="The label column; by default the first.")]
TargetsName = Annotated[
    Reference,
    Field(
        description="What stands for a label: `minilm` or `bert` (the class name through that text encoder), "
        "another Hugging Face text encoder, `onehot`, or a file of embeddings with a row per class or sample."
    ),
]
Semi = Annotated[
    bool, Field(description="Semi-partial: remove the other model from X only, and not from the targets.")
]
