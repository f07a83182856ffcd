"""The user's datasets, embeddings and weights."""

from collections.abc import Callable, Sequence
from functools import partial

import streamlit as st

from dcorlab.results import Bars, Cell, Picture, Table, markup
from dcorlab.results.wording import size
from dcorlab.service.input_schemas import Dataset
from dcorlab_dashboard import api, elements, navigation, views

_MOST_CHARTED_CLASSES = 24


def show() -> None:
    elements.html(markup.heading("Data and models", 1))
    screens = {"Datasets": _datasets, "Embeddings": _embeddings, "Weights": _weights}
    for tab, screen in zip(
        st.tabs(list(screens), key="tab", bind="query-params"), screens.values(), strict=True
    ):
        if tab.open:
            with tab:
                screen()


def _datasets() -> None:
    upload, register = st.columns(2)
    with upload:
        added = _upload(
            "datasets", "Upload a zip or tar", "Class folders, a flat folder, or images with a label table."
        )
    with register, elements.refusals_shown():
        elements.html(
            markup.heading("Or register a folder", 3), markup.note("It must lie under a --data-root.")
        )
        with st.form("register", clear_on_submit=False):
            path = st.text_input("Folder on the server", required=True).strip()
            name = st.text_input("Dataset name", placeholder="The folder's own name").strip()
            if st.form_submit_button("Register"):
                with st.spinner("Reading the images"):
                    added = (
                        api.client().register_dataset(name or path.rstrip("/").rpartition("/")[2], path).name
                    )
    if added:
        st.session_state["dataset"] = added

    names = [dataset.name for dataset in api.client().datasets()]
    name = st.selectbox(
        "Dataset", names, index=names.index("shapes4"), key="dataset", bind="query-params", width=320
    )
    with st.spinner("Reading the images"):
        dataset = api.client().dataset(name)
    _dataset(dataset)


def _dataset(dataset: Dataset) -> None:
    splits = {split.replace("_", " "): count for split, count in dataset.splits.items()}
    about = {"images": dataset.images, **splits, "split": dataset.split_source, "layout": dataset.layout}
    elements.html(
        markup.heading(dataset.name, 2),
        markup.note(dataset.description),
        markup.facts({name: value for name, value in about.items() if value is not None}),
    )
    for warning in dataset.warnings:
        elements.notice(warning, "warning")
    with st.container(horizontal=True):
        if st.button("Compare models on it", icon=":material/arrow_forward:"):
            models = api.kinds()["compare"].example["models"]
            navigation.edit({"kind": "compare", "dataset": dataset.name, "models": models})
        if st.button("Train on it", icon=":material/arrow_forward:"):
            navigation.edit({**api.kinds()["train"].example, "dataset": dataset.name})
        if dataset.source != "built-in":
            _delete(api.client().delete_dataset, [dataset.name])
    if dataset.images is None:
        elements.notice("The first job that uses this set downloads it.")
        return

    column = class_name = None
    if dataset.labels:
        with st.container(horizontal=True):
            column = st.selectbox(
                "Label column", list(dataset.labels), key="column", bind="query-params", width=220
            )
            classes = list(dataset.labels[column].classes)
            class_name = st.selectbox(
                "Class", classes, index=None, placeholder="Any", key="class", bind="query-params", width=220
            )
    samples = api.client().dataset_samples(dataset.name, column=column, label=class_name)
    pictures = [Picture(path=sample.id, caption=sample.labels.get(column or "") or "") for sample in samples]
    source = partial(api.thumbnail_url, dataset.name)
    elements.html(
        f'<div class="thumbnails">{"".join(markup.figure(picture, source) for picture in pictures)}</div>'
    )
    if column:
        counts = dataset.labels[column]
        table = Table(
            title="Images per class",
            caption="Training and held-out images together, without the unlabelled ones.",
            method={"unlabelled": counts.unlabelled},
            columns=["class", "images"],
            rows=[[name, count] for name, count in counts.classes.items()],
            bars=Bars(label="class", value="images")
            if len(counts.classes) <= _MOST_CHARTED_CLASSES
            else None,
        )
        views.show("classes", table)


def _embeddings() -> None:
    formats = ".npy, .npz, safetensors, Parquet or CSV, one row per sample. Use its name in place of a model."
    _upload("embeddings", "Upload embeddings", formats)
    files = api.client().embeddings()
    rows: list[list[Cell]] = [
        [file.name, file.rows, file.dimensions, file.has_ids, ", ".join(file.label_columns), size(file.size)]
        for file in files
    ]
    _files(["Name", "Rows", "Dimensions", "Has ids", "Labels", "Size"], rows, api.client().delete_embeddings)
    for warning in (warning for file in files for warning in file.warnings):
        elements.notice(warning, "warning")


def _weights() -> None:
    _upload(
        "weights",
        "Upload weights",
        "A safetensors state dict of a timm architecture. Use its name as a model.",
    )
    files = api.client().weights()
    rows: list[list[Cell]] = [
        [file.name, file.architecture, file.parameters, size(file.size)] for file in files
    ]
    _files(["Name", "Architecture", "Parameters", "Size"], rows, api.client().delete_weights)


def _upload(collection: str, title: str, formats: str) -> str | None:
    elements.html(markup.heading(title, 3), markup.note(formats))
    return elements.upload(collection)


def _files(columns: list[str], rows: list[list[Cell]], delete: Callable[[str], None]) -> None:
    if rows:
        elements.html(markup.table(Table(title="Files", columns=columns, rows=rows)))
        _delete(delete, [str(row[0]) for row in rows])
    else:
        elements.notice("Nothing uploaded yet.")


def _delete(delete: Callable[[str], None], names: Sequence[str]) -> None:
    with st.popover("Delete", icon=":material/delete:"):
        name = st.selectbox("What to delete", names)
        st.text("An upload's files go for good. A registered folder's files stay.")
        if st.button("Delete for good", type="primary"):
            delete(name)
            st.rerun()
