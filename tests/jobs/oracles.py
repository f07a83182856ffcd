"""The statistics as the papers write them: float64, with whole n×n matrices."""

import numpy as np
from scipy.spatial.distance import pdist, squareform


def u_centred(x):
    a, n = squareform(pdist(np.asarray(x, dtype=np.float64))), len(x)
    centred = a - a.sum(0) / (n - 2) - a.sum(1)[:, None] / (n - 2) + a.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(centred, 0)
    return centred


def cosine(a, b):
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def without(a, c):
    return a - (a * c).sum() / (c * c).sum() * c


def information_table(x, y, targets, semi=False):
    a, b, t = u_centred(x), u_centred(y), u_centred(targets)
    return {
        "x": cosine(a, t),
        "y": cosine(b, t),
        "x_given_y": cosine(without(a, b), t if semi else without(t, b)),
        "y_given_x": cosine(without(b, a), t if semi else without(t, a)),
    }
