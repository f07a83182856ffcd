"""The first screen: each question, with an example that runs in one click."""

import streamlit as st

from dcorlab.results import markup
from dcorlab_dashboard import actions, api, elements, navigation


def show() -> None:
    elements.html(
        markup.heading("dcorlab", 1),
        markup.note(
            "Compare what models have learned, see what changed between two, and remove redundancy from "
            "embeddings. Pick a question. Its example runs on shapes4, a built-in set of drawn pictures."
        ),
    )
    grid = st.grid(3, border=True, min_column_width=260)
    for kind in api.kinds().values():
        with grid.container(key=f"card-{kind.name}", height="stretch", vertical_alignment="distribute"):
            elements.html(markup.heading(kind.question, 3), markup.note(kind.description))
            with st.container(horizontal=True, vertical_alignment="center"):
                if st.button("Run the example", key=f"example-{kind.name}"):
                    actions.run(kind.example)
                st.html(navigation.link("Ask your own", kind.name), width="content")
