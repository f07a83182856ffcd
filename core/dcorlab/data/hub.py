"""Datasets on the Hugging Face Hub, named as `hf://owner/name[/subset][@revision]`.

`datasets` opens whatever path or address a repository's card or rows name, so both are checked first.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dcorlab.base.errors import InputError
from dcorlab.data._wording import quoted
from dcorlab.data.archives import made_once
from dcorlab.data.limits import current_limits

_PREFIX = "hf://"
_REFERENCE = re.compile(
    r"hf://(?:datasets/)?(\w[\w.-]*/\w[\w.-]*)(?:/(\w[\w.-]*))?(?:@(\w[\w./-]*))?", re.ASCII
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_LEAVES_THE_REPOSITORY = re.compile(r"^[/~]|[:\\]|(^|/)\.\.(/|$)")


def is_hub_dataset(reference: str) -> bool:
    return reference.startswith(_PREFIX)


def hub_folder(reference: str, cache_dir: Path) -> Path:
    """The dataset as `save_to_disk` writes it. One that is named by its commit is fetched only once."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise InputError(f"{quoted(reference)} must have the form hf://owner/name[/subset][@revision].")
    repository, subset, revision = match.groups()
    home = cache_dir / "datasets" / "hub" / "--".join([*repository.split("/"), subset or ""])
    if _COMMIT.fullmatch(revision or "") and (home / revision).exists():
        return home / revision
    if Path(repository).exists():
        raise InputError(f"The folder {repository!r} here would be read in place of {reference}.")
    from huggingface_hub import HfApi

    try:
        commit = HfApi().dataset_info(repository, revision=revision).sha or ""
        if not _COMMIT.fullmatch(commit):
            raise ValueError("the Hub names no commit")
        return made_once(home / commit, lambda draft: _fetch(repository, subset, commit, draft))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the library passes on the errors of the network and of every format
        raise InputError(f"Cannot fetch {reference}: {str(error.__cause__ or error)[:500]}") from error


def pinned(reference: str, folder: Path) -> str:
    """`reference` at the commit that `hub_folder` put in `folder`."""
    return f"{reference.partition('@')[0]}@{folder.name}"


def _fetch(repository: str, subset: str | None, commit: str, draft: Path) -> None:
    import datasets
    from datasets.table import embed_table_storage
    from huggingface_hub.constants import HF_HUB_CACHE

    if outside := next(filter(_LEAVES_THE_REPOSITORY.search, _files_in_card(repository, commit)), None):
        raise InputError(
            f"The card of {repository} names {quoted(outside)}, which is outside the repository."
        )
    scratch = draft.with_name("prepared")
    builder = datasets.load_dataset_builder(repository, subset, revision=commit, cache_dir=str(scratch))
    current_limits().check("unpacked_bytes", builder.info.dataset_size or 0, repository)
    builder.download_and_prepare()
    splits = builder.as_dataset()
    own = [Path(HF_HUB_CACHE, f"datasets--{repository.replace('/', '--')}"), scratch]
    for name, split in splits.items():
        paths = [path for column in split.data.table.columns for path in _paths_without_bytes(column)]
        for path in paths:
            if not _is_own_file(path, own):
                raise InputError(
                    f"A row of {repository} names {quoted(path)}, which is outside the repository."
                )
        if paths:  # save_to_disk alone would leave out those in a zip
            splits[name] = split.with_format("arrow").map(embed_table_storage, batched=True).with_format()
    splits.save_to_disk(draft)


def _files_in_card(repository: str, commit: str) -> Iterator[str]:
    """The patterns and folders of all its subsets."""
    import yaml
    from huggingface_hub import DatasetCard, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for name in "README.md", ".huggingface.yaml":
        with suppress(EntryNotFoundError):
            file = Path(hf_hub_download(repository, name, repo_type="dataset", revision=commit))
            card = DatasetCard.load(file).data if name == "README.md" else yaml.safe_load(file.read_bytes())
            for subset in (card.get("configs") if card is not None else None) or ():
                yield from _strings([subset.get("data_files"), subset.get("data_dir")])


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _paths_without_bytes(column: Any) -> Iterator[str]:
    """Of the pictures, sounds and other files in an Arrow column, however deep they lie."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_struct(column.type):
        fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        if fields.keys() >= {"bytes", "path"}:
            yield from fields["path"].filter(fields["bytes"].is_null()).drop_null().to_pylist()
        for field in fields.values():
            yield from _paths_without_bytes(field)
    elif pa.types.is_nested(column.type) and pa.types.is_nested(column.type.field(0).type):
        yield from _paths_without_bytes(pc.list_flatten(column))


def _is_own_file(path: str, folders: Sequence[Path]) -> bool:
    """A downloaded file, or an entry of a downloaded zip, which `datasets` calls `zip://ENTRY::FILE`."""
    file = re.sub(r"^zip://[^:]*::", "", path)
    is_inside = any(Path(os.path.normpath(file)).is_relative_to(folder.absolute()) for folder in folders)
    return is_inside and "::" not in file
