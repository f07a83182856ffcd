"""Estimates and tests as text and, in notebooks, as tables."""

from collections.abc import Callable
from html import escape

import numpy as np
from torch import Tensor


def cells(write: Callable[..., str], *parts: Tensor) -> np.ndarray:
    """A string for each entry, from that entry of every part."""
    return np.vectorize(write, otypes=[object])(*(part.detach().cpu().numpy() for part in parts))


def copies_note(copies: int) -> str:
    return f", with {copies} copies grouped" if copies else ""


def as_text(name: str, entries: np.ndarray, note: str) -> str:
    body = np.array2string(entries, separator=", ", formatter={"all": str}, threshold=36, prefix=f"{name}(")
    return f"{name}({body}; {note})"


def as_html(entries: np.ndarray, note: str) -> str:
    import pandas as pd

    if entries.ndim == 0:
        body = f"<p><b>{escape(entries.item())}</b></p>"
    else:
        frame = pd.DataFrame(entries.reshape(len(entries), -1 if entries.size else 0))
        body = frame.to_html(max_rows=30, max_cols=12, header=entries.ndim > 1, border=0)
    return f"<div>{body}<p><small>{escape(note)}</small></p></div>"
