"""Open a dataset by name: a user's folder, archive or table, one on the Hub, or a built-in set."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.archives import unpack_once
from dcorlab.data.built_in._downloaded import open_downloaded
from dcorlab.data.files import version_of
from dcorlab.data.folders import read_folder
from dcorlab.data.hub import hub_folder, is_hub_dataset, pinned
from dcorlab.data.limits import current_limits
from dcorlab.data.samples import Samples
from dcorlab.data.tables import TABLE_SUFFIXES
from dcorlab.specs.reading import NO_OPTIONS, ReadOptions, split_options

BUILT_IN = {
    "shapes4": "Drawn images with independent shape, texture, colour and count; small enough for a CPU.",
    "shapes4-large": "More and larger drawn images, with more values of each factor.",
    "cifar10": "CIFAR-10 (Krizhevsky 2009): 60,000 images of 32 px in 10 classes. Downloads on first use.",
    "cifar100": "CIFAR-100 (Krizhevsky 2009): 60,000 images of 32 px in 100 classes. Downloads on first use.",
    "imagenette": "Imagenette (fast.ai): 10 easy ImageNet classes at 320 px. Downloads on first use.",
}


def open_dataset(
    name: str,
    folder: Path | None,
    cache_dir: Path,
    on_progress: Callable[[float], None] | None = None,
    options: ReadOptions = NO_OPTIONS,
) -> Samples:
    """The samples in `folder`, which may be an archive or a table, or else the set called `name`."""
    if folder is None and is_hub_dataset(name):
        folder = hub_folder(reference := split_options(name)[0], cache_dir)
        samples = read_folder(folder, name, cache_dir, on_progress=on_progress, options=options)
        return samples.noting(source=pinned(reference, folder))
    if folder is not None and folder.is_file() and folder.suffix.lower() not in TABLE_SUFFIXES:
        folder = _unpacked(folder, cache_dir)
    if folder is not None:
        return read_folder(folder, name, cache_dir, on_progress=on_progress, options=options)
    images = open_built_in(name, cache_dir)
    if images is None:
        # By name, as the table of kinds does: the server shares this module, and torchvision imports torch.
        resolve_name("dcorlab.data.built_in._download:download")(name, cache_dir)
        images = open_built_in(name, cache_dir)
    if images is None:
        raise InputError(f"{name} was downloaded, but is no longer whole in {cache_dir}. Try again.")
    return images


def open_built_in(name: str, cache_dir: Path) -> Samples | None:
    """A built-in set, or None if it has yet to be downloaded."""
    if name not in BUILT_IN:
        raise InputError(
            f"Unknown dataset {name!r}: it is no folder or built-in set.{did_you_mean(name, BUILT_IN)}"
        )
    if name.startswith("shapes4"):
        from dcorlab.data.images.shapes4 import shapes4

        return shapes4(name)
    return open_downloaded(name, cache_dir)


def _unpacked(archive: Path, cache_dir: Path) -> Path:
    return unpack_once(lambda _: archive, cache_dir / "unpacked" / version_of([archive]), current_limits())
