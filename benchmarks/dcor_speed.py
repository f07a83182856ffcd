"""The statistics beside their peers: `python -m benchmarks.dcor_speed [ROW ...] [--device cuda]`.

On a GPU, set DCORLAB_FUSED=1 to time the fused kernels.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import extra_mebibytes, hardware, seconds
from dcorlab import stats
from dcorlab.nn.dcor_loss import DCorLoss

Statistic = Callable[[Tensor, Tensor], Tensor]


def layers(count: int, n: int, d: int, device: str = "cpu") -> list[Tensor]:
    """Non-negative float32 features that share half their variance."""
    random = torch.Generator(device).manual_seed(0)
    draw = partial(torch.randn, n, d, generator=random, device=device)
    shared = draw()
    return [draw().add_(shared).relu_() for _ in range(count)]


def memory(device: str) -> str:
    x, y = layers(2, 50_000, 64, device)
    plain, grouped = (
        _mebibytes(partial(stats.distance_correlation_sq, x, y, groups=groups), device)
        for groups in (None, np.arange(50_000) // 5)
    )
    return (
        f"one pair, n=50,000, d=64: {plain:.0f} MiB beyond the inputs; then in groups of 5, {grouped:.0f} MiB"
    )


def loss(device: str) -> str:
    lines = []
    for n, repeats in ((4096, 2), (256, 50)):
        x, y = (sample.requires_grad_() for sample in layers(2, n, 512, device))
        steps = [lambda f=f, x=x, y=y: f(x, y).backward() for f in (DCorLoss(), _plain_loss)]
        held = "{:.0f} MiB against {:.0f}".format(*(_mebibytes(step, device) for step in steps))
        ours, peer = (1000 * seconds(step, repeats) for step in steps)
        lines.append(f"n={n:,}: {ours:.1f} ms, plain cdist code {peer:.1f} ms" + f", {held}" * (n > 256))
    return f"DCorLoss, forward and backward, d=512: {'; '.join(lines)}"


def pair(device: str) -> str:
    if device != "cpu":
        x, y = layers(2, 1_000_000, 512, device)
        ours = seconds(lambda: stats.distance_correlation_sq(x, y), 1)
        return f"one pair, n=1,000,000, d=512: {ours:.2f} s; Gram products alone {2 * _gram_seconds(x):.2f} s"
    x, y = layers(2, 5000, 512)
    ours, peer = seconds(lambda: stats.distance_correlation_sq(x, y), 5), seconds(lambda: _hyppo(x, y), 2)
    gap = abs(stats.distance_correlation_sq(x, y).item() - _hyppo(x, y))
    return f"one pair, n=5,000, d=512: {ours:.2f} s; hyppo {peer:.2f} s; {peer / ours:.1f}×; {gap:.0e} apart"


def heatmap(device: str) -> str:
    n, d = (5000, 512) if device == "cpu" else (50_000, 2048)
    both = layers(24, n, d, device)
    xs, ys = both[:12], both[12:]
    ours = seconds(lambda: stats.similarity_matrix(xs, ys), 2)
    with_intervals = seconds(lambda: stats.estimate_similarity(xs, ys).interval(), 1, device != "cpu")
    if device == "cpu":  # each pair is the same work for hyppo
        _hyppo(xs[0][:50], ys[0][:50])  # compiles its loops
        pairs = list(itertools.islice(itertools.product(xs, ys), 3))
        peer = seconds(lambda: [_hyppo(x, y) for x, y in pairs], 1, warm_up=False) * 144 / 3
        beside = f"hyppo {peer:.0f} s (from 3 pairs), {peer / ours:.0f}×"
    else:
        exact = stats.similarity_matrix([x.double() for x in xs], [y.double() for y in ys])
        gap = (stats.similarity_matrix(xs, ys) - exact).abs().max()
        beside = f"Gram products alone {24 * _gram_seconds(xs[0]):.2f} s; within {gap:.0e} of float64"
    return f"12×12 layers, n={n:,}, d={d:,}: {ours:.2f} s; {beside}; with intervals {with_intervals:.2f} s"


def cka_map(device: str) -> str:
    from cka import cka_from_features

    both = layers(24, 5000, 512, device)
    xs, ys, found = both[:12], both[12:], []
    ours = seconds(lambda: found.append(stats.similarity_matrix(xs, ys, "cka_linear")), 2, device != "cpu")
    peer = seconds(lambda: found.append(cka_from_features(xs, ys)), 2, device != "cpu")
    gap = (found[0] - found[-1]).abs().max()
    return (
        f"12×12 linear CKA, n=5,000, d=512: {ours:.2f} s; pytorch-cka {peer:.2f} s; "
        f"{peer / ours:.1f}×; {gap:.0e} apart"
    )


def linear_cka(device: str) -> str:
    x, y = layers(2, 40_000, 512, device)
    ours = seconds(lambda: stats.similarity_matrix([x], [y], "cka_linear"))
    products = seconds(lambda: (x.T @ x, x.T @ y, y.T @ y))
    with_interval = seconds(
        lambda: stats.estimate_similarity([x], [y], "cka_linear", groups=range(len(x))), 2
    )
    return (
        f"linear CKA, n=40,000, d=512: {ours:.2f} s, {ours / products:.1f}× its three products' "
        f"{products:.2f} s; with its interval {with_interval:.2f} s"
    )


def dimensions(device: str) -> str:
    n, d = (1024, 128) if device == "cpu" else (10_240, 512)
    (z,) = layers(1, n, d, device)

    def loop(statistic: Statistic) -> float:
        statistic(z[:, :1], z[:, 1:])
        rests = (torch.cat([z[:, :c], z[:, c + 1 :]], dim=1) for c in range(d))
        return seconds(lambda: [statistic(z[:, c, None], rest) for c, rest in enumerate(rests)], 1, False)

    ours = seconds(lambda: stats.dimension_dependence(z))
    plain, swept = loop(_with_whole_matrices), loop(stats.distance_correlation_sq)
    return (
        f"dimension_dependence, n={n:,}, d={d}: {ours:.3f} s; a plain torch loop {plain:.2f} s, "
        f"{plain / ours:.0f}×; a loop over our own pair statistic {swept:.2f} s, {swept / ours:.0f}×"
    )


def groups(device: str) -> str:
    n = 8000 if device == "cpu" else 100_000
    random = np.random.default_rng(0)
    layouts = {
        "twos": np.arange(n) // 2,
        "mixed sizes": random.integers(n // 3, size=n),
        "8 groups": np.arange(n) % 8,
    }
    lines = []
    for d in (16, 512):
        work = partial(stats.distance_correlation_sq, *layers(2, n, d, device))
        plain = seconds(work)
        ratios = (f"{name} {seconds(partial(work, groups=g), 2) / plain:.2f}×" for name, g in layouts.items())
        lines.append(f"d={d}: {plain:.2f} s without groups, {', '.join(ratios)}")
    return f"one pair, n={n:,}: {'; '.join(lines)}"


def columns(device: str) -> str:
    """It runs on the CPU, wherever the columns are."""
    import dcor

    peer = (
        partial(dcor.u_distance_correlation_sqr, method="mergesort"),
        partial(dcor.u_distance_correlation_sqr, method="avl"),
    )
    lines = []
    for name, (x, y) in (("n=50,000", _columns(50_000)), ("with ties", _columns(50_000).round(1))):
        ours = seconds(partial(stats.distance_correlation_sq, x, y), 5)
        theirs = min(seconds(partial(method, x, y), 5) for method in peer)
        gap = abs(stats.distance_correlation_sq(x, y).item() - peer[1](x, y))
        lines.append(
            f"{name}: {1000 * ours:.0f} ms, dcor's quicker method {1000 * theirs:.0f} ms, {gap:.0e} apart"
        )
    return f"one column against one: {'; '.join(lines)}"


def long_columns(device: str) -> str:
    x, y = _columns(5_000_000)
    ours = seconds(lambda: stats.distance_correlation_sq(x, y), 1, warm_up=False)
    with_interval = seconds(lambda: stats.estimate_correlation(x, y).interval(), 1, warm_up=False)
    return f"one column against one, n=5,000,000: {ours:.1f} s; with its interval {with_interval:.1f} s"


def permutations(device: str) -> str:
    lines = []
    for d in (128, 512):
        both = layers(24, 1000, d, device)
        plain = seconds(partial(stats.similarity_matrix, both[:8], both[8:]))
        tested = seconds(partial(stats.similarity_test, both[:8], both[8:], permutations=999), 2, False)
        lines.append(f"d={d}: {tested:.2f} s, {tested / plain:.1f}× the map's {plain:.3f} s")
    return f"999 permutations of an 8×16 map, n=1,000: {'; '.join(lines)}"


def _columns(n: int) -> np.ndarray:
    x, noise = np.random.default_rng(0).normal(size=(2, n))
    return np.stack([x, x**2 + noise])


def _hyppo(x: Tensor, y: Tensor) -> float:
    from hyppo.independence import Dcorr

    return Dcorr().statistic(x.double().numpy(), y.double().numpy())  # it does not compile for float32


def _plain_loss(x: Tensor, y: Tensor) -> Tensor:
    a, b = (
        m - m.mean(0) - m.mean(1, keepdim=True) + m.mean() for m in (torch.cdist(x, x), torch.cdist(y, y))
    )
    return (a * b).mean() / ((a * a).mean() * (b * b).mean()).sqrt()


def _with_whole_matrices(x: Tensor, y: Tensor) -> Tensor:
    def u_centred(sample: Tensor) -> Tensor:
        n, distances = len(sample), torch.cdist(sample, sample)
        offsets = (distances.sum(dim=1) - distances.sum() / (2 * (n - 1))) / (n - 2)
        return distances.sub_(offsets).sub_(offsets[:, None]).fill_diagonal_(0).flatten()

    a, b = u_centred(x), u_centred(y)
    return a @ b / (a @ a * (b @ b)).sqrt()


def _gram_seconds(x: Tensor) -> float:
    """torch's float16 product of one large tile, scaled to the upper triangle."""
    tile = x[:16384].half()
    return seconds(lambda: tile @ tile.T, 5) * (len(x) / len(tile)) ** 2 / 2


def _mebibytes(work: Callable[[], object], device: str) -> float:
    if device == "cpu":
        return extra_mebibytes(work)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


# Memory comes first, before the allocator has anything to reuse.
ROWS = {
    row.__name__: row
    for row in (
        memory,
        loss,
        pair,
        heatmap,
        cka_map,
        linear_cka,
        dimensions,
        groups,
        columns,
        long_columns,
        permutations,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row called {unknown.pop()}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    print(hardware())
    for name in (name for name in ROWS if name in (arguments.rows or ROWS)):
        print(f"{name}: {ROWS[name](arguments.device)}", flush=True)
    for notice in stats.kernel_notices():
        print(notice)
