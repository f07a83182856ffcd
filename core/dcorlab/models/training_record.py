"""Which samples an exported model was trained on, so that no analysis takes them for held-out ones."""

import base64
import hashlib
from pathlib import Path

from safetensors import SafetensorError, safe_open

from dcorlab.data.samples import Samples

METADATA_KEY = "trained_on"
_DIGEST_BYTES = 9  # whole base64 characters
_DIGEST_CHARACTERS = 12


def training_record(seen: Samples, earlier: str | None = None) -> str:
    """Text for the file's metadata. `earlier` is the record of the weights that training began from."""
    return "".join(sorted({*_digests(seen), *_split(earlier or "")}))


def metadata_of(weights: Path) -> dict[str, str]:
    """Empty for all that is no safetensors file. Loading it will say what is wrong."""
    try:
        with safe_open(weights, "np") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError):
        return {}


def seen_among(samples: Samples, record: str) -> frozenset[str]:
    """The ids of the `samples` that `record` holds. Files are known by their content, under any name."""
    seen = _split(record)
    return frozenset(
        name for name, digest in zip(samples.ids, _digests(samples), strict=True) if digest in seen
    )


def _digests(samples: Samples) -> list[str]:
    assert samples.source
    versions = [samples.source.version(position) for position in samples.positions.tolist()]
    if len(set(versions)) == 1:  # a downloaded set has one version for all of its samples
        versions = [version + name for version, name in zip(versions, samples.ids, strict=True)]
    hashes = (hashlib.blake2s(ascii(version).encode(), digest_size=_DIGEST_BYTES) for version in versions)
    return [base64.b64encode(each.digest()).decode() for each in hashes]


def _split(record: str) -> set[str]:
    return {record[at : at + _DIGEST_CHARACTERS] for at in range(0, len(record), _DIGEST_CHARACTERS)}
