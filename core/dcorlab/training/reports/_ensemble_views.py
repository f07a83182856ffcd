"""Views of an ensemble's features."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.data.samples import LabelColumn
from dcorlab.data.splits import balanced_order
from dcorlab.models.class_names import in_words
from dcorlab.results import Curves, Matrix, Series
from dcorlab.stats.moments import pearson

_HEATMAP_SIDE = 64
_PLOTTED_CLASSES, _PLOTTED_POINTS = 10, 600


def correlation_heatmap(features: Mapping[str, Tensor], arm: str, first: str, second: str) -> Matrix:
    pair = [features[name].double() for name in (first, second)]
    kept = [each.var(dim=0).argsort(descending=True)[:_HEATMAP_SIDE] for each in pair]
    both = torch.cat([each[:, dimensions] for each, dimensions in zip(pair, kept, strict=True)], dim=1)
    values = pearson(both)[: len(kept[0]), len(kept[0]) :]
    return Matrix(
        title=f"Correlation between the features{f' ({arm})' if arm else ''}",
        caption=f"Up to {_HEATMAP_SIDE} dimensions of each model, by falling variance. "
        "It sees only linear dependence.",
        rows=[str(index) for index in kept[0].tolist()],
        columns=[str(index) for index in kept[1].tolist()],
        values=values.round(decimals=4).tolist(),
        row_title=first,
        column_title=second,
        value_title="Pearson r",
        value_range=(-1, 1),
        diverging=True,
        method={"estimator": "Pearson", "n": len(both), "mean |r|": values.abs().mean().item()},
        section="Features",
    )


def feature_spaces(by_model: Mapping[str, Tensor], labels: LabelColumn, seed: int) -> Curves:
    codes = labels.codes
    classes = np.unique(codes)[:_PLOTTED_CLASSES]
    order = balanced_order(codes, seed)
    rows = order[np.isin(codes[order], classes)][:_PLOTTED_POINTS]
    series = []
    for name, features in by_model.items():
        points = F.normalize(features[rows].cpu().double())
        axes, lengths, _ = torch.linalg.svd(points - points.mean(dim=0), full_matrices=False)
        plane = F.pad(axes * lengths, (0, 1))[:, :2].round(decimals=4)
        for code in classes:
            x, y = plane[codes[rows] == code].T.tolist()
            series.append(Series(name=in_words(labels.classes[code]), x=x, y=y, panel=name))
    return Curves(
        title="The feature spaces side by side",
        caption="The same images on each model's own first two principal components; axes are not shared.",
        series=series,
        x_title="component 1",
        y_title="component 2",
        style="points",
        method={"features": "unit length", "n": len(rows), "classes": len(classes)},
        section="Features",
    )
