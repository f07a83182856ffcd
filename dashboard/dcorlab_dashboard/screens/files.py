"""The user's embeddings and weights."""

from collections.abc import Sequence

import streamlit as st

from dcorlab.results import Cell, Table, markup
from dcorlab.results.wording import size
from dcorlab_dashboard import actions, api, elements, navigation, reading


def embeddings() -> None:
    client = api.client()
    formats = (
        ".npy, .npz, safetensors, Parquet, CSV, .txt or .vec, with a row for each sample. Use its name in "
        "place of a model. Send a .pt file with `dcorlab embeddings upload`."
    )
    added = reading.upload("embeddings", "Upload embeddings", formats)
    files = {file.name: file for file in client.embeddings()}
    rows: list[list[Cell]] = [
        [file.name, file.rows, file.dimensions, file.has_ids, ", ".join(file.label_columns), size(file.size)]
        for file in files.values()
    ]
    if name := _choose(
        ["Name", "Rows", "Dimensions", "Has ids", "Labels", "Size"], rows, "embeddings", added
    ):
        with st.container(horizontal=True):
            kinds = {"How redundant is it?": "dependence", "Find independent components": "components"}
            actions.open_forms({text: {"kind": kind, "models": [name]} for text, kind in kinds.items()}, name)
        reading.what_was_read(files[name].facts, files[name].warnings)
        reading.read_again("embeddings", name, files[name].options, client.reread_embeddings)
        if actions.delete(client.delete_embeddings, {name: name}):
            st.rerun()


def weights() -> None:
    client = api.client()
    formats = "A safetensors state dict of a timm architecture. Use its name as a model."
    added = reading.upload("weights", "Upload weights", formats)
    rows: list[list[Cell]] = [
        [file.name, file.architecture, file.parameters, size(file.size)] for file in client.weights()
    ]
    name = _choose(["Name", "Architecture", "Parameters", "Size"], rows, "weights", added)
    if name and actions.delete(client.delete_weights, {name: name}):
        st.rerun()
    if trained := api.model_names():
        items = "".join(f"<li>{navigation.link(name, 'job', id=job)}</li>" for job, name in trained.items())
        about = markup.note("Weights, on a model's page, saves its file.")
        elements.html(markup.heading("Trained here", 3), about, f"<ul>{items}</ul>")


def _choose(columns: list[str], rows: Sequence[list[Cell]], key: str, added: str | None) -> str | None:
    """List the files, and let the user pick one. Once that has gone, none takes its place."""
    if not rows:
        elements.notice("Nothing uploaded yet.")
        return None
    elements.html(markup.table(Table(title="Files", columns=columns, rows=list(rows))))
    if added:
        st.session_state[key] = added
    names, hint = [str(row[0]) for row in rows], "Choose one to inspect or delete"
    return st.selectbox("File", names, index=None, placeholder=hint, key=key, bind="query-params", width=320)
