"""Datasets on the Hugging Face Hub, named as `hf://owner/name[/subset][@revision]`."""

import re
from pathlib import Path

from dcorlab.base.errors import InputError
from dcorlab.data._wording import quoted
from dcorlab.data.archives import made_once
from dcorlab.data.limits import current_limits

_PREFIX = "hf://"
_REFERENCE = re.compile(
    r"hf://(?:datasets/)?(\w[\w.-]*/\w[\w.-]*)(?:/(\w[\w.-]*))?(?:@(\w[\w./-]*))?", re.ASCII
)


def is_hub_dataset(reference: str) -> bool:
    return reference.startswith(_PREFIX)


def hub_folder(reference: str, cache_dir: Path) -> Path:
    """The dataset as `save_to_disk` writes it. One that is named by its commit is fetched only once."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise InputError(f"{quoted(reference)} must have the form hf://owner/name[/subset][@revision].")
    repository, subset, revision = match.groups()
    home = cache_dir / "datasets" / "hub" / "--".join([*repository.split("/"), subset or ""])
    if re.fullmatch(r"[0-9a-f]{40}", revision or "") and (home / revision).exists():
        return home / revision
    if Path(repository).exists():
        raise InputError(f"The folder {repository!r} here would be read in place of {reference}.")
    import datasets

    try:
        builder = datasets.load_dataset_builder(repository, subset, revision=revision)
        current_limits().check("unpacked_bytes", builder.info.dataset_size or 0, reference)

        def save(draft: Path) -> None:
            builder.download_and_prepare()
            builder.as_dataset().save_to_disk(draft)

        return made_once(home / builder.hash, save)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the library passes on the errors of the network and of every format
        raise InputError(f"Cannot fetch {reference}: {str(error.__cause__ or error)[:500]}") from error


def pinned(reference: str, folder: Path) -> str:
    """`reference` at the commit that `hub_folder` put in `folder`."""
    return f"{reference.partition('@')[0]}@{folder.name}"
