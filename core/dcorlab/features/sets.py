"""One model's features, and how they were read."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from dcorlab.features._passes import AnyReading
from dcorlab.features.reader import Reader


@dataclass(frozen=True)
class ReadingNotes:
    """How one layer was read, in words. The store keeps them with its features."""

    pooling: str = ""
    facts: dict[str, str] = field(default_factory=dict)


class FeatureSet(dict[Any, Tensor]):
    """[n, d] tensors by layer, or by (layer, pooling).

    Attributes:
        name: The model's.
        groups: With `pooling="tokens"`, the sample that each row is from. Otherwise None.
    """

    def __init__(
        self,
        name: str,
        found: Mapping[Any, tuple[Tensor, ReadingNotes]],
        loading: Mapping[str, str] | None = None,
        groups: Tensor | None = None,
    ) -> None:
        super().__init__({key: values for key, (values, _) in found.items()})
        self.name, self.loading, self.groups = name, dict(loading or {}), groups
        self.notes = {key: notes for key, (_, notes) in found.items()}

    @property
    def facts(self) -> dict[str, str]:
        """How the model was loaded and read, in words."""
        facts = self.loading | {
            fact: text for each in self.notes.values() for fact, text in each.facts.items()
        }
        layers = defaultdict(list)
        for key, notes in self.notes.items():
            layers[notes.pooling].append(key if isinstance(key, str) else key[0])
        each = [f"{how} ({names[0]}{f' to {names[-1]}' * (len(names) > 1)})" for how, names in layers.items()]
        return facts | {"pooling": "; ".join(each if len(layers) > 1 else layers)}

    def __reduce__(self) -> Any:
        # `torch.load` refuses classes that it does not know.
        return OrderedDict, (), None, None, iter(self.items())


def notes_of(reader: Reader, reading: AnyReading, count: int) -> ReadingNotes:
    """After `reader` has read `count` samples."""
    facts = {}
    if reader.shapes:
        largest = " × ".join(f"{side:,}" for side in max(reader.shapes)) or "1"
        unit = " tokens" if reader.reads_tokens else " values" * (len(max(reader.shapes)) == 1)
        facts["input size"] = f"{'up to ' * (len(reader.shapes) > 1 or reader.saw_padding)}{largest}{unit}"
    facts["embedding"] = reader.passes.embedding_is
    own = str(reader.dtype or "float32").removeprefix("torch.")
    facts["precision"] = own if reader.precision == "float32" else reader.precision
    facts["precision"] += ", quantized" * reader.is_quantized
    changes = defaultdict(list)
    for (fact, change), changed in sorted(reader.changes.items()):
        changes[fact].append(f"{changed:,} of {count:,} samples {change}")
    return ReadingNotes(
        reader.passes.how[reading], facts | {fact: "; ".join(each) for fact, each in changes.items()}
    )
