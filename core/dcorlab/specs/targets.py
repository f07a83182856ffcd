"""Fields of the kinds that measure features against the labels."""

from typing import Annotated

from pydantic import Field

from dcorlab.specs.base import Name, Reference

LabelName = Annotated[
    Name | None, Field(description="The label column. It must be named if several could be meant.")
]
TargetsName = Annotated[
    Reference,
    Field(
        description="The vector that stands for each class: `minilm` or `bert` (its name through that text "
        "encoder), another Hugging Face text encoder, `onehot`, or a file of embeddings with a row for each "
        "class or sample. With `minilm`, classes that are only numbered are one-hot."
    ),
]
Semi = Annotated[
    bool,
    Field(
        description="In partial dCor², remove the other model from this one only, and not from the targets."
    ),
]
