"""One model's features, and how they were read."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from dcorlab.features._passes import AnyReading
from dcorlab.features.reader import Reader


@dataclass(frozen=True)
class Notes:
    """How one layer was read, in words. The store keeps them with its features."""

    pooling: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # each follows the model's name


class FeatureSet(dict[Any, Tensor]):
    """[n, d] tensors by layer, or by (layer, pooling). `facts` and `warnings` say how they were read."""

    def __init__(
        self, name: str, found: Mapping[Any, tuple[Tensor, Notes]], ids: Sequence[str] | None = None
    ) -> None:
        super().__init__({key: values for key, (values, _) in found.items()})
        self.name, self.ids = name, ids
        self.notes = {key: notes for key, (_, notes) in found.items()}

    @property
    def facts(self) -> dict[str, str]:
        facts = {fact: text for notes in self.notes.values() for fact, text in notes.facts.items()}
        layers = defaultdict(list)
        for key, notes in self.notes.items():
            layers[notes.pooling].append(key if isinstance(key, str) else key[0])
        each = [f"{how} ({names[0]}{f' to {names[-1]}' * (len(names) > 1)})" for how, names in layers.items()]
        return facts | {"pooling": "; ".join(each if len(layers) > 1 else layers)}

    @property
    def warnings(self) -> list[str]:
        return list({f"{self.name} {text}": 0 for notes in self.notes.values() for text in notes.warnings})

    def __reduce__(self) -> Any:
        # `torch.load` refuses classes that it does not know.
        return OrderedDict, (), None, None, iter(self.items())


def notes_of(reader: Reader, reading: AnyReading, count: int) -> Notes:
    """After `reader` has read `count` samples."""
    facts = {}
    if reader.shapes:
        largest = " × ".join(f"{side:,}" for side in max(reader.shapes)) or "1"
        unit = " tokens" if reader.reads_tokens else " values" * (len(max(reader.shapes)) == 1)
        facts["input size"] = f"{'up to ' * (len(reader.shapes) > 1 or reader.saw_padding)}{largest}{unit}"
    facts["embedding"] = reader.passes.embedding_is
    own = str(reader.dtype or "float32").removeprefix("torch.")
    facts["precision"] = own if reader.precision == "float32" else reader.precision
    changes = defaultdict(list)
    for (fact, change), changed in sorted(reader.changes.items()):
        changes[fact].append(f"{changed:,} of {count:,} samples {change}")
    warnings = [f"reads only the start of some samples: {text}." for text in changes.get("truncation", ())]
    return Notes(
        reader.passes.how[reading],
        facts | {fact: "; ".join(texts) for fact, texts in changes.items()},
        warnings,
    )
