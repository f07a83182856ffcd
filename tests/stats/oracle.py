"""The papers' definitions in plain float64, with whole n×n matrices."""

from itertools import product

import numpy as np
from scipy.spatial.distance import pdist, squareform


def distances(x):
    x = np.asarray(x, dtype=np.float64)
    return squareform(pdist(x.reshape(len(x), -1)))


def u_centred(a):
    n = len(a)
    centred = a - a.sum(0) / (n - 2) - a.sum(1)[:, None] / (n - 2) + a.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(centred, 0)
    return centred


def double_centred(a):
    return a - a.mean(0) - a.mean(1)[:, None] + a.mean()


def cosine(a, b):
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def dcor_sq(x, y, unbiased=True):
    centre = u_centred if unbiased else double_centred
    return cosine(centre(distances(x)), centre(distances(y)))


def partial(x, y, z, semi=False):
    """By projection, not by the three-correlation formula that the library uses."""
    a, b, c = (u_centred(distances(sample)) for sample in (x, y, z))
    a, b_without_c = (m - (m * c).sum() / (c * c).sum() * c for m in (a, b))
    return cosine(a, b if semi else b_without_c)


def hsic(first, second):
    """Song et al. 2012, equation 5."""
    n = len(first)
    first, second = (kernel - np.diag(np.diag(kernel)) for kernel in (first, second))
    mixed = first @ second
    total = np.trace(mixed) + first.sum() * second.sum() / ((n - 1) * (n - 2)) - 2 * mixed.sum() / (n - 2)
    return total / (n * (n - 3))


def cka(x, y, kernel):
    first, second = kernel(np.asarray(x, dtype=np.float64)), kernel(np.asarray(y, dtype=np.float64))
    return hsic(first, second) / np.sqrt(hsic(first, first) * hsic(second, second))


def linear_kernel(x):
    return x @ x.T


def rbf_kernel(x):
    return np.exp(-(distances(x) ** 2) / (2 * np.median(pdist(x)) ** 2))


def mutual_knn(x, y, k=10):
    of_x, of_y = (np.argsort(distances(sample), axis=1)[:, 1 : k + 1] for sample in (x, y))
    return np.mean([len(set(first) & set(second)) / k for first, second in zip(of_x, of_y, strict=True)])


def each_dimension(z):
    z = np.asarray(z)
    return np.array([dcor_sq(z[:, column], np.delete(z, column, axis=1)) for column in range(z.shape[1])])


MEASURES = {
    "dcor": dcor_sq,
    "cka_linear": lambda x, y: cka(x, y, linear_kernel),
    "cka_rbf": lambda x, y: cka(x, y, rbf_kernel),
    "mutual_knn": mutual_knn,
}


def dependent(n, d=3, seed=0, dtype=np.float64):
    """Three samples that all depend on each other, not only linearly."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, d))
    y = np.hstack([x, x[:, :1] ** 2]) + random.normal(size=(n, d + 1))
    z = np.tanh(x + y[:, :d]) + 0.5 * random.normal(size=(n, d))
    return x.astype(dtype), y.astype(dtype), z.astype(dtype)


def over_draws(statistic, groups, *samples):
    """The mean of a statistic over every way to draw one row from each group."""
    members = [np.flatnonzero(np.asarray(groups) == group) for group in dict.fromkeys(groups)]
    return np.mean([statistic(*(s[list(rows)] for s in samples)) for rows in product(*members)], axis=0)


def grouped_correlations(groups, samples, entries=distances, centre=u_centred):
    def covariances(*drawn):
        centred = np.array([centre(entries(sample)).ravel() for sample in drawn])
        return centred @ centred.T

    v = over_draws(covariances, groups, *samples)
    return v / np.sqrt(np.outer(v.diagonal(), v.diagonal()))


def grouped_mutual_knn(groups, x, y, k):
    same = np.asarray(groups)[:, None] == np.asarray(groups)
    of_x, of_y = (np.argsort(np.where(same, np.inf, distances(s)), axis=1)[:, :k] for s in (x, y))
    shares = [len(set(first) & set(second)) / k for first, second in zip(of_x, of_y, strict=True)]
    return np.average(shares, weights=1 / same.sum(axis=1))
