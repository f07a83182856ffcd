"""Run a model over a dataset's samples: all at once, with the store's help, or batch by batch."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.data.images.pixels import default_workers
from dcorlab.data.samples import Samples
from dcorlab.features._passes import Found
from dcorlab.features.reader import Reader, check_widths
from dcorlab.features.sets import FeatureSet, notes_of
from dcorlab.features.store import FeatureStore
from dcorlab.models.batches import Batch
from dcorlab.models.modules import Backbone, Reading
from dcorlab.models.preprocessing import Preparer
from dcorlab.specs.analysis import Precision

_log = logging.getLogger(__name__)

MAX_FEATURE_BYTES = 16 * 2**30
_KEPT_ON_A_GPU = 2**30  # features up to this size wait there, so that no batch waits for a copy


def dataset_features(
    backbone: Backbone,
    samples: Samples,
    readings: Sequence[Reading],
    *,
    batch_size: int = 32,
    cache: FeatureStore | None = None,
    progress: Progress | None = None,
    precision: Precision = "float32",
    fingerprint: str = "",
    chosen: Tensor | None = None,
) -> FeatureSet:
    """[n, d] features on the CPU for each layer and pooling. Those not in `cache` take one pass together.

    The samples may be pictures, text or sound, as the model needs. `fingerprint` is the model's, if known.
    With `chosen` tokens, as a `Batch` has them, the rows are those tokens.
    """
    backbone.check_layers([layer for layer, _ in readings])
    modality = backbone.preparer.modality
    content = samples.content_fingerprint(modality) if cache or modality != "image" else ""
    source = store_source(fingerprint or backbone.fingerprint(), content, precision, chosen) if cache else ()
    found = cache.find(source, readings) if cache else {}
    if missing := [reading for reading in readings if reading not in found]:
        _log.info("Running %s over %d samples", backbone.name, len(samples))
        rows = torch.arange(len(samples))
        if modality == "text":  # sentences of like length need little padding
            lengths = torch.tensor([len(samples.text(row)) for row in range(len(samples))])
            rows = lengths.argsort(descending=True, stable=True)
        with progress_bar(f"Running {backbone.name}", progress) as progress:
            (fresh,) = stream_features(
                backbone, samples, missing, [rows], batch_size, precision, progress, chosen
            )
        back = rows.repeat_interleave(_row_counts(rows, chosen)).argsort(stable=True)
        for reading, notes in fresh.notes.items():
            values = fresh.pop(reading).cpu()
            found[reading] = values[back] if modality == "text" else values, notes
            if cache:
                cache.keep(source, reading, *found[reading])
    if progress:
        progress(1.0)
    return FeatureSet(backbone.name, {reading: found[reading] for reading in readings}, backbone.facts)


def store_source(model: str, content: str, precision: str, chosen: Tensor | None = None) -> tuple[str, ...]:
    """All that decides a reading's features, from the fingerprints of the model and of the samples."""
    tokens = [] if chosen is None else [hashlib.sha256(chosen.numpy().tobytes()).hexdigest()]
    return model, content, precision, *tokens


def stream_features(
    backbone: Backbone,
    samples: Samples,
    readings: Sequence[Reading],
    batches: Sequence[Tensor],
    batch_size: int,
    precision: Precision = "float32",
    progress: Progress | None = None,
    chosen: Tensor | None = None,
) -> Iterator[FeatureSet]:
    """The features of each batch of rows in turn, from forward passes of at most `batch_size`."""
    if chosen is None and any(pooling == "tokens" for _, pooling in readings):
        raise InputError("'pooling: tokens' makes each token a row, and these rows must be whole samples.")
    inputs = prepared(
        backbone, samples, [part.tolist() for batch in batches for part in batch.split(batch_size)]
    )
    done, total = 0, sum(map(len, batches))
    with Reader(backbone, readings, precision) as reader:
        for batch in batches:
            features: Found = {}
            filled = 0
            for rows in batch.split(batch_size):
                counts, part = _row_counts(rows, chosen), next(inputs)
                found = reader.read(
                    part if chosen is None else replace(part, chosen=chosen[rows, : counts.max()])
                )
                features = features or _allocate(found, int(_row_counts(batch, chosen).sum()), backbone.name)
                check_widths(found, features, backbone.name)
                for reading, values in found.items():
                    features[reading][filled : filled + len(values)] = values
                filled, done = filled + int(counts.sum()), done + len(rows)
                if progress:
                    progress(done / total)
            for reading in features:
                _check_finite(features[reading], reading[0], backbone.name)
            yield FeatureSet(
                backbone.name,
                {each: (features.pop(each), notes_of(reader, each, done)) for each in list(features)},
                backbone.facts,
            )


def _row_counts(rows: Tensor, chosen: Tensor | None) -> Tensor:
    return torch.ones_like(rows) if chosen is None else (chosen[rows] >= 0).sum(dim=1)


def prepared(backbone: Backbone, samples: Samples, batches: Sequence[Sequence[int]]) -> Iterator[Batch]:
    """The model's inputs for each list of rows. The next ones are decoded while the caller works."""
    preparer = backbone.preparer
    if backbone.device.type == "cuda" and preparer.modality != "text" and len(batches) > 4:
        # Threads share the interpreter's lock, and would not keep up with a GPU.
        loader: DataLoader = DataLoader(
            batches,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=partial(_prepare_or_fail, preparer, samples),
            num_workers=min(default_workers(backbone.device), len(batches)),
            pin_memory=True,
            generator=torch.Generator(),  # or starting the loader would draw from the job's generator
        )
        for batch in loader:
            if isinstance(batch, InputError):
                raise batch
            yield batch
        return
    # A tokenizer cannot be shared.
    threads = 1 if preparer.modality == "text" else min(torch.get_num_threads(), 8)
    with ThreadPoolExecutor(threads) as pool:
        waiting = (pool.submit(preparer.prepare, samples, rows) for rows in batches)
        ahead = deque(islice(waiting, threads))
        while ahead:
            ahead.extend(islice(waiting, 1))
            yield ahead.popleft().result()


def input_batches(backbone: Backbone, images: Samples, batches: Sequence[Sequence[int]]) -> Iterator[Tensor]:
    """[n, 3, height, width] inputs for each list of rows."""
    for batch in prepared(backbone, images, list(batches)):
        if not batch.args:
            raise InputError(
                f"{backbone.name} does not read whole pictures, so it gives no maps or gradients."
            )
        yield batch.args[0]


def _prepare_or_fail(preparer: Preparer, samples: Samples, rows: Sequence[int]) -> Batch | InputError:
    try:
        return preparer.prepare(samples, rows)
    except InputError as error:
        return error  # raised in a loader process, its message would gain a traceback


def _allocate(batch: Found, count: int, owner: str) -> Found:
    size = count * sum(values.shape[1] * values.element_size() for values in batch.values())
    if size > MAX_FEATURE_BYTES:
        raise InputError(
            f"These features of {owner} would take {size / 2**30:.0f} GiB; the limit is "
            f"{MAX_FEATURE_BYTES // 2**30} GiB. Lower 'samples', name fewer layers, or pool them."
        )
    device = None if size <= _KEPT_ON_A_GPU else "cpu"
    return {
        reading: values.new_empty(count, values.shape[1], device=device) for reading, values in batch.items()
    }


def _check_finite(values: Tensor, layer: str, owner: str) -> None:
    if not torch.stack(torch.aminmax(values)).isfinite().all():
        raise InputError(
            f"Layer {layer!r} of {owner} gives NaN or infinite values. Its weights may be damaged, "
            "or it may need a higher 'precision'."
        )


def shuffled_batches(count: int, batch_size: int, seed: int, min_rows: int = 5) -> list[Tensor]:
    """Seeded batches of indices. A last batch too small for an interval joins the one before."""
    batches = list(torch.randperm(count, generator=torch.Generator().manual_seed(seed)).split(batch_size))
    if len(batches) > 1 and len(batches[-1]) < min_rows:
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches
