"""Grad-CAM maps as gallery pictures, and the table of how far they can be trusted."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from dcorlab.analysis.gradcam import Map, map_correlation
from dcorlab.analysis.overlays import enlarged, heat_overlay, picture_bytes, signed_overlay
from dcorlab.results import Cell, Picture, Table

_SAME_MAP = 1e-4  # of the peak; any less is rounding


@dataclass
class MapPainter:
    """Draws pictures into `files`, for a report, and remembers each column's maps."""

    min_stability: float = 0.5
    columns: dict[str, list[Map]] = field(default_factory=lambda: defaultdict(list))
    files: dict[str, bytes] = field(default_factory=dict)

    def plain(self, pixels: Tensor, caption: str) -> Picture:
        return Picture(path=self._plain_file(pixels), caption=caption)

    def heat(self, column: str, pixels: Tensor, found: Map, caption: str = "") -> Picture:
        self.columns[column].append(found)
        if found.empty_because:
            caption = f"All zero: {found.empty_because}."
        elif found.stability is not None:
            caption = f"{'unstable' if self.is_unstable(found) else 'stability'} {found.stability:.2f}"
        is_marked = bool(found.empty_because) or self.is_unstable(found)
        return self._overlaid(pixels, heat_overlay(pixels, found.scaled), caption, is_marked)

    def difference(self, pixels: Tensor, partial: Map, plain: Map) -> Picture:
        """Each map is scaled to a peak of 1, and their difference to the full range of colours."""
        change = partial.scaled - plain.scaled
        largest = change.abs().max().item()
        caption = f"up to {largest:.0%} of the peak; r = {map_correlation(partial.values, plain.values):.2f}"
        is_marked = any(found.empty_because or self.is_unstable(found) for found in (partial, plain))
        return self._overlaid(
            pixels, signed_overlay(pixels, change / max(largest, _SAME_MAP)), caption, is_marked
        )

    def is_unstable(self, found: Map) -> bool:
        return found.stability is not None and found.stability < self.min_stability

    @property
    def warnings(self) -> list[str]:
        """One for each cause of an all-zero map."""
        causes = [found.empty_because for maps in self.columns.values() for found in maps]
        return [
            f"{count} of the {len(causes)} maps {'is' if count == 1 else 'are'} all zero: {cause}."
            for cause, count in Counter(filter(None, causes)).items()
        ]

    def reliability(self, method: dict[str, Cell], section: str) -> Table:
        rows: list[list[Cell]] = []
        for column, maps in self.columns.items():
            if stabilities := [found.stability for found in maps if found.stability is not None]:
                counts = sum(map(self.is_unstable, maps)), sum(bool(found.empty_because) for found in maps)
                rows.append([column, *np.quantile(stabilities, [0.5, 0.25, 0.75]), *counts, len(maps)])
        return Table(
            title="Stability of the maps",
            caption="The correlation between an image's maps from two disjoint references. "
            f"Below {self.min_stability} a map is marked; more reference images steady it.",
            method=method,
            section=section,
            columns=["map", "median", "lower quartile", "upper quartile", "unstable", "all zero", "images"],
            rows=rows,
        )

    def _plain_file(self, pixels: Tensor) -> str:
        """Named by its content, so that every map of one picture shares it."""
        path = f"maps/plain-{hashlib.sha256(pixels.cpu().float().numpy().tobytes()).hexdigest()[:16]}.jpg"
        if path not in self.files:
            self.files[path] = picture_bytes(enlarged(pixels))
        return path

    def _overlaid(self, pixels: Tensor, overlay: Tensor, caption: str, is_marked: bool) -> Picture:
        plain, path = self._plain_file(pixels), f"maps/{len(self.files):04d}.jpg"
        self.files[path] = picture_bytes(overlay)
        return Picture(path=path, caption=caption, plain=plain, mark="warning" if is_marked else None)
