"""`dcorlab datasets`, `embeddings`, `weights` and `deleted`."""

import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcorlab.cli.options import AsJson, Force, Url, connect

if TYPE_CHECKING:
    from pydantic import BaseModel

    from dcorlab.service.input_schemas import Dataset
    from dcorlab.specs.reading import ReadOptions

datasets = typer.Typer(help="Register, upload and inspect datasets.", no_args_is_help=True)
embeddings = typer.Typer(help="Upload embeddings, to use in place of a model.", no_args_is_help=True)
weights = typer.Typer(help="Upload weights for a timm architecture.", no_args_is_help=True)
deleted = typer.Typer(
    help="The trash: restore deleted jobs and uploads, or remove them for good.", no_args_is_help=True
)

DeletedId = Annotated[str, typer.Argument(metavar="ID", help="From `dcorlab deleted list`.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="As `list` shows it.")]
NewName = Annotated[str | None, typer.Option(help="What specs call it.", show_default="the file's name")]
File = Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)]
Read = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="OPTION=VALUE",
        help="How to read the files, such as id=file or table=labels.csv. Repeatable.",
    ),
]


@datasets.command("list")
def list_datasets(url: Url = None, as_json: AsJson = False) -> None:
    """List the built-in, registered and uploaded datasets."""
    _print_list(connect(url).datasets(), ["name", "source", "images", "description"], as_json)


@datasets.command("show")
def show_dataset(name: Name, url: Url = None, as_json: AsJson = False) -> None:
    """Show a dataset's counts, split, label columns and warnings."""
    _print_dataset(connect(url).dataset(name), as_json)


@datasets.command("register")
def register_dataset(
    source: Annotated[
        str, typer.Argument(metavar="PATH", help="Under one of the server's data roots, or hf://OWNER/NAME.")
    ],
    name: NewName = None,
    read: Read = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Name a folder or a table that the server reads in place, or a dataset on the Hugging Face Hub."""
    if (path := Path(source)).exists():  # or else the server finds it
        source, default = str(path.resolve()), _name_of(path)
    else:
        default = Path(source.partition("@")[0]).name if source.startswith("hf://") else path.name
    _print_dataset(connect(url).register_dataset(name or default, source, _options(read)), as_json)


@datasets.command("upload")
def upload_dataset(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", exists=True, help="A zip, a tar, a table (Parquet too) or a folder."),
    ],
    name: NewName = None,
    read: Read = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Send pictures, texts or sounds to the server."""
    with TemporaryDirectory() as scratch, _sending() as on_progress:
        archive = _pack(file, Path(scratch, "folder.tar")) if file.is_dir() else file
        dataset = connect(url).upload_dataset(
            name or _name_of(file), archive, on_progress, options=_options(read)
        )
    _print_dataset(dataset, as_json)


@datasets.command("reread")
def reread_dataset(name: Name, read: Read = None, url: Url = None, as_json: AsJson = False) -> None:
    """Read a dataset with other options, or with none."""
    _print_dataset(connect(url).reread_dataset(name, _options(read)), as_json)


@datasets.command("delete")
def delete_dataset(name: Name, force: Force = False, url: Url = None) -> None:
    """Move a dataset to the trash. A registered folder's files are never touched."""
    connect(url).delete_dataset(name, force=force)


@embeddings.command("list")
def list_embeddings(url: Url = None, as_json: AsJson = False) -> None:
    """List the uploaded embeddings."""
    _print_list(
        connect(url).embeddings(), ["name", "rows", "dimensions", "has_ids", "label_columns"], as_json
    )


@embeddings.command("upload")
def upload_embeddings(
    file: File, name: NewName = None, read: Read = None, url: Url = None, as_json: AsJson = False
) -> None:
    """Send one row per sample: .npy, .npz, .safetensors, .pt, .parquet, .csv, .tsv, .txt or .vec."""
    with _sending() as on_progress:
        entry = connect(url).upload_embeddings(
            name or _name_of(file), file, None, on_progress, _options(read)
        )
    _print_entry(entry, as_json)


@embeddings.command("reread")
def reread_embeddings(name: Name, read: Read = None, url: Url = None, as_json: AsJson = False) -> None:
    """Read uploaded embeddings with other options, or with none."""
    _print_entry(connect(url).reread_embeddings(name, _options(read)), as_json)


@embeddings.command("delete")
def delete_embeddings(name: Name, force: Force = False, url: Url = None) -> None:
    """Move uploaded embeddings to the trash."""
    connect(url).delete_embeddings(name, force=force)


@weights.command("list")
def list_weights(url: Url = None, as_json: AsJson = False) -> None:
    """List the uploaded weights."""
    _print_list(connect(url).weights(), ["name", "architecture", "parameters"], as_json)


@weights.command("upload")
def upload_weights(
    file: File,
    architecture: Annotated[str, typer.Option(help="The timm model that they are for, such as resnet50.")],
    name: NewName = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Send a state dict saved as safetensors."""
    with _sending() as on_progress:
        entry = connect(url).upload_weights(name or _name_of(file), file, architecture, on_progress)
    _print_entry(entry, as_json)


@weights.command("delete")
def delete_weights(name: Name, force: Force = False, url: Url = None) -> None:
    """Move uploaded weights to the trash."""
    connect(url).delete_weights(name, force=force)


@deleted.command("list")
def list_deleted(url: Url = None, as_json: AsJson = False) -> None:
    """List what can be restored, the latest first."""
    _print_list(connect(url).deleted(), ["id", "type", "title", "deleted_at"], as_json)


@deleted.command()
def restore(
    deleted_id: DeletedId,
    name: Annotated[str | None, typer.Option(help="For an upload whose name has been used again.")] = None,
    url: Url = None,
) -> None:
    """Bring back a job or an upload."""
    entry = connect(url).restore(deleted_id, name)
    print(entry.type, entry.id if entry.type == "job" else entry.name, "restored")


@deleted.command()
def purge(deleted_id: DeletedId, force: Force = False, url: Url = None) -> None:
    """Remove a deleted job or upload for good. With --force, the jobs that need it are cancelled."""
    connect(url).purge(deleted_id, force=force)


def _options(read: list[str] | None) -> "ReadOptions":
    from dcorlab.specs.reading import ReadOptions

    return ReadOptions.from_pairs(each.partition("=")[::2] for each in read or ())


def _name_of(file: Path) -> str:
    return file.resolve().name if file.is_dir() else re.sub(r"(\.tar)?\.\w+$", "", file.name)


def _pack(folder: Path, archive: Path) -> Path:
    from dcorlab.data.files import list_files
    from dcorlab.data.limits import current_limits

    with tarfile.open(archive, "w", dereference=True) as tar:
        for file in list_files(folder, current_limits()):
            tar.add(folder / file, file)
    return archive


@contextmanager
def _sending() -> Iterator[Callable[[int, int], None]]:
    from dcorlab.cli.display import progress_bar

    with progress_bar() as update:
        yield lambda sent, size: update(sent / size, "Sending" if sent < size else "The server is reading it")


def _print_list(entries: Sequence["BaseModel"], columns: list[str], as_json: bool) -> None:
    from dcorlab.cli.display import print_json, print_table

    if as_json:
        print_json(entries)
    else:
        print_table(columns, [[getattr(entry, column) for column in columns] for entry in entries])


def _print_entry(entry: "BaseModel", as_json: bool, **shown: Any) -> None:
    from dcorlab.cli.display import notes, print_fields, print_json

    if as_json:
        print_json(entry)
        return
    fields = entry.model_dump(exclude_none=True) | shown
    for warning in fields.pop("warnings", ()):
        notes.print(f"Warning: {warning}")
    print_fields(fields)


def _print_dataset(dataset: "Dataset", as_json: bool) -> None:
    labels = {
        title: f"{len(counts.classes):,} classes, {counts.unlabelled:,} unlabelled"
        for title, counts in dataset.labels.items()
    }
    _print_entry(dataset, as_json, labels=labels)
