"""The user's datasets, beside their embeddings and weights."""

from functools import partial
from typing import Any

import streamlit as st

from dcorlab.results import Bars, Picture, Table, export, markup
from dcorlab.service.input_schemas import Dataset
from dcorlab_dashboard import actions, api, choices, elements, reading, views
from dcorlab_dashboard.screens import files

_MOST_CHARTED_CLASSES = 24


def show() -> None:
    elements.html(markup.heading("Data and models", 1))
    screens = {"Datasets": _datasets, "Embeddings": files.embeddings, "Weights": files.weights}
    with elements.tabs(list(screens)) as tab:
        screens[tab]()


def _datasets() -> None:
    upload, register = st.columns(2)
    with upload:
        formats = (
            "A zip or tar of pictures, sounds or texts; a table of sentences (CSV, TSV, JSON, Parquet); "
            "or a Hugging Face dataset's Parquet, Arrow or WebDataset file."
        )
        added = reading.upload("datasets", "Upload a dataset", formats)
    with register, elements.refusals_shown():
        added = _register() or added
    if added:
        st.session_state["dataset"] = added

    client = api.client()
    sources = {entry.name: entry.source for entry in client.datasets()}
    names = list(sources)
    name = st.selectbox(
        "Dataset", names, index=names.index("shapes4"), key="dataset", bind="query-params", width=320
    )
    elements.html(markup.heading(name, 2))
    dataset = None
    # A folder that has moved cannot be read, and must still be deletable.
    with elements.refusals_shown(), st.spinner("Reading the samples"):
        dataset = client.dataset(name)
    with st.container(horizontal=True):
        if dataset:
            _questions(dataset)
        if sources[name] != "built-in" and actions.delete(client.delete_dataset, {name: name}):
            st.rerun()
    if dataset:
        _dataset(dataset)


def _register() -> str | None:
    elements.html(
        markup.heading("Or register a folder", 3),
        markup.note("A folder under a --data-root, or a Hugging Face dataset: `hf://owner/name`."),
    )
    with st.form("register", clear_on_submit=False):
        path = st.text_input("Folder on the server", required=True).strip()
        name = st.text_input("Dataset name", placeholder="The folder's own name").strip()
        with st.expander("Reading options"):
            options = reading.fields("datasets", {})
        if not st.form_submit_button("Register"):
            return None
        with st.spinner("Reading the samples"):
            name = name or path.rstrip("/").rpartition("/")[2]
            api.forget_inputs()
            return api.client().register_dataset(name, path, options=options).name


def _questions(dataset: Dataset) -> None:
    models = choices.suggested_models(dataset.modalities[:1])
    embedder = next((model for model in models if model.startswith("sentence-transformers/")), models[0])
    specs: dict[str, dict[str, Any]] = {
        "Compare models on it": {"kind": "compare", "models": models[:2]},
        "Find independent components": {"kind": "components", "models": [embedder]},
    }
    if "image" in dataset.modalities:
        specs["Train on it"] = {**api.kinds()["train"].example, "kind": "train"}
    actions.open_forms({text: spec | {"dataset": dataset.name} for text, spec in specs.items()}, dataset.name)


def _dataset(dataset: Dataset) -> None:
    noun = {"image": "images", "text": "texts", "sound": "sounds"}[dataset.modalities[0]]
    splits = {split.replace("_", " "): count for split, count in dataset.splits.items()}
    counts = {noun: dataset.images, **splits} if dataset.images is not None else {}
    elements.html(markup.note(dataset.description), markup.facts(counts))
    if dataset.images is None:
        elements.notice("The first job that uses this set downloads it.")
        return
    reading.what_was_read(dataset.facts, dataset.warnings)
    if dataset.source != "built-in":
        reading.read_again("datasets", dataset.name, dataset.options, api.client().reread_dataset)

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
    _samples(dataset, column, class_name)
    if column:
        labelled = dataset.labels[column]
        table = Table(
            title=f"{noun.capitalize()} per class",
            caption="Training and held-out samples together, without the unlabelled ones.",
            method={"unlabelled": labelled.unlabelled},
            columns=["class", noun],
            rows=[[name, count] for name, count in labelled.classes.items()],
            bars=Bars(label="class", value=noun) if len(labelled.classes) <= _MOST_CHARTED_CLASSES else None,
        )
        views.show("classes", table, dataset.name)


def _samples(dataset: Dataset, column: str | None, class_name: str | None) -> None:
    modality = min(
        dataset.modalities, key=["image", "sound", "text"].index
    )  # text may be only their captions
    source = partial(api.sample_url, dataset, modality)
    pictures = [
        Picture(path=sample.id, text=sample.text, caption=sample.labels.get(column or "") or "")
        for sample in api.client().dataset_samples(dataset.name, column=column, label=class_name)
    ]
    figures = "".join(markup.figure(picture, source, modality=modality) for picture in pictures)
    elements.galleries(
        f'<div class="thumbnails">{figures}</div>', "samples", export.file_name(dataset.name, "", "")
    )
