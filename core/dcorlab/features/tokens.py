"""`pooling: tokens`: a seeded sample of the texts' tokens, the same for every model, as the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.data.samples import Samples
from dcorlab.features.reader import in_order
from dcorlab.features.representers import Network, Representer
from dcorlab.features.sets import FeatureSet
from dcorlab.models.modules import Reading

MAX_TOKEN_ROWS = 20_000  # where no number is asked for
_TEXTS_AT_ONCE = 256
_PLACES = 2**32  # more than any text has tokens


@dataclass(frozen=True)
class Tokens:
    rows: np.ndarray  # [m] each token's text, ascending
    positions: np.ndarray  # [m] its place among that text's own tokens, from 0
    total: int  # how many the texts have

    @property
    def facts(self) -> dict[str, str]:
        drawn = (
            f"{len(self.rows):,} of {self.total:,}" if len(self.rows) < self.total else f"all {self.total:,}"
        )
        return {"tokens": f"{drawn}, from {len(set(self.rows.tolist())):,} texts; each is a row"}


class _Tokenized(NamedTuple):
    """The texts' own tokens as one model reads them, without those that mark a start or an end."""

    keys: np.ndarray  # text × _PLACES + place among its own tokens; ascending
    ids: np.ndarray
    ranks: np.ndarray  # place among all that the model reads; -1 for a causal model's first


@dataclass(eq=False)
class TokenFeatures(Representer):
    """A network whose row i is token i. It knows its texts, so it ignores the samples that it is given."""

    name: str
    network: Network
    texts: Samples
    chosen: Tensor  # [texts, k], as a `Batch` has them
    rows: np.ndarray

    @property
    def blocks(self) -> list[str]:
        return self.network.blocks

    @property
    def fingerprint(self) -> str:
        return self.network.fingerprint

    @property
    def commits(self) -> dict[str, str]:
        return self.network.commits

    def check_layers(self, layers: Sequence[str]) -> None:
        self.network.check_layers(layers)

    def read(
        self, samples: Samples, readings: Sequence[Reading], progress: Progress | None = None
    ) -> FeatureSet:
        """A token is one position, so every pooling gives the same."""
        keys: dict[Reading, Reading] = {each: (each[0], "tokens") for each in readings}
        found = self.network.read(self.texts, list(dict.fromkeys(keys.values())), progress, self.chosen)
        return _rows_of(found, keys, self.rows)

    def stream(
        self, samples: Samples, readings: Sequence[Reading], batches: Sequence[Tensor]
    ) -> Iterator[FeatureSet]:
        found = self.read(samples, readings)
        return (_rows_of(found, {each: each for each in readings}, batch.numpy()) for batch in batches)

    def select(self, rows: np.ndarray) -> "TokenFeatures":
        return replace(self, rows=self.rows[rows])

    def release(self) -> None:
        self.network.release()


def by_token(
    models: Sequence[Representer], texts: Samples, count: int | None, seed: int
) -> tuple[Tokens, list[Representer]]:
    """At most `count` tokens, drawn evenly from all those of `texts`, and the models with those as rows."""
    networks = [_text_network(model) for model in models]
    count, random = count or MAX_TOKEN_ROWS, np.random.default_rng(seed)
    text_rows = np.sort(random.permutation(len(texts))[:count])
    texts = texts.select(text_rows)
    # The first model comes last, since it then stays in memory to be read.
    each = [_tokenize(network, texts) for network in networks[::-1]][::-1]
    # Models may cut long texts at different places.
    shared = reduce(np.intersect1d, [one.keys for one in each])
    places = [np.searchsorted(one.keys, shared) for one in each]
    for network, one, at in zip(networks, each, places, strict=True):
        if len(differing := shared[one.ids[at] != each[0].ids[places[0]]]):
            raise InputError(
                f"'pooling: tokens' needs models that share a tokenizer and a prompt, but {networks[0].name} "
                f"and {network.name} split {texts.text(differing[0] // _PLACES)[:80]!r} differently. "
                "Use 'pooling: mean'."
            )
    usable = np.flatnonzero(
        np.all([one.ranks[at] >= 0 for one, at in zip(each, places, strict=True)], axis=0)
    )
    drawn = np.sort(random.permutation(usable)[:count])
    rows, positions = np.divmod(shared[drawn], _PLACES)

    with_tokens, first, row = np.unique(rows, return_index=True, return_inverse=True)
    column = np.arange(len(rows)) - first[row]
    features: list[Representer] = []
    for network, one, at in zip(networks, each, places, strict=True):
        chosen = np.full((len(with_tokens), column.max(initial=0) + 1), -1)
        chosen[row, column] = one.ranks[at[drawn]]
        own_texts, all_rows = texts.select(with_tokens), np.arange(len(rows))
        features.append(TokenFeatures(network.name, network, own_texts, torch.from_numpy(chosen), all_rows))
    return Tokens(text_rows[rows], positions, len(usable)), features


def _text_network(model: Representer) -> Network:
    model.check_layers([])  # one that could not be opened says why
    if not isinstance(model, Network) or "text" not in model.bench.modalities or model.modality != "text":
        raise InputError(f"'pooling: tokens' is for models that read text, and {model.name} reads none.")
    return model


def _tokenize(network: Network, texts: Samples) -> _Tokenized:
    store, key = network.bench.store, (*network.store_source(texts), "tokenized")
    if (table := store.get(*key)) is None:
        backbone = network.load()
        preparer: Any = backbone.preparer
        parts, tokenizer = [], preparer.tokenizer
        known = [getattr(tokenizer, f"{mark}_token_id", None) for mark in ("bos", "eos", "cls", "sep")]
        marks = torch.tensor([mark for mark in [*known, *getattr(preparer, "start", ())] if mark is not None])
        for rows in in_order(len(texts), _TEXTS_AT_ONCE):
            batch = preparer.prepare(texts, rows)
            if batch.mask is None:
                raise InputError(f"{network.name} gives no vector for each token. Use another 'pooling'.")
            ids, ranks = batch.kwargs["input_ids"], batch.mask.cumsum(dim=1) - 1
            ranks = ranks.where(ranks > 0, -1) if backbone.causal_layers else ranks
            is_own = batch.mask & ~torch.isin(ids, marks)
            keys = torch.tensor(rows)[:, None] * _PLACES + is_own.cumsum(dim=1) - 1
            parts.append(torch.stack([keys[is_own], ids[is_own], ranks[is_own]]))
        store.put(table := torch.cat(parts, dim=1), *key)
    return _Tokenized(*table.numpy())


def _rows_of(found: FeatureSet, keys: dict[Reading, Reading], rows: np.ndarray) -> FeatureSet:
    some = {key: (found[own][rows], found.notes[own]) for key, own in keys.items()}
    return FeatureSet(found.name, some, found.loading)
