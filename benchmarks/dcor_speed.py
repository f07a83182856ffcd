"""Speed and memory of the statistics, beside their peers: `python -m benchmarks.dcor_speed [ROW ...]`."""

import argparse
import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.timing import extra_mebibytes, hardware, seconds
from dcorlab import stats


def layers(count: int, n: int, d: int, device: str = "cpu") -> list[Tensor]:
    """Non-negative float32 features that share half their variance."""
    random = torch.Generator(device).manual_seed(0)
    draw = partial(torch.randn, n, d, generator=random, device=device)
    shared = draw()
    return [draw().add_(shared).relu_() for _ in range(count)]


def hyppo_statistic(x: Tensor, y: Tensor) -> float:
    from hyppo.independence import Dcorr

    return Dcorr().statistic(x.double().numpy(), y.double().numpy())  # it does not compile for float32


def cpu_memory() -> str:
    x, y = layers(2, 50_000, 64)
    rise = extra_mebibytes(lambda: stats.distance_correlation_sq(x, y))
    return f"one pair, n=50,000, d=64: {rise:.0f} MiB beyond the inputs"


def cpu_pair() -> str:
    x, y = layers(2, 5000, 512)
    ours, peer = (
        seconds(lambda: stats.distance_correlation_sq(x, y), 5),
        seconds(lambda: hyppo_statistic(x, y), 2),
    )
    gap = abs(stats.distance_correlation_sq(x, y).item() - hyppo_statistic(x, y))
    return f"one pair, n=5,000, d=512: {ours:.2f} s; hyppo {peer:.2f} s; {peer / ours:.1f}×; {gap:.0e} apart"


def cpu_heatmap(timed_pairs: int = 3) -> str:
    """hyppo's time is that of a few pairs, scaled to all 144: each pair is the same work."""
    xs, ys = _halves(layers(24, 5000, 512))
    ours = seconds(lambda: stats.similarity_matrix(xs, ys), 2)
    with_intervals = seconds(lambda: stats.estimate_similarity(xs, ys).interval(), 2, warm_up=False)
    hyppo_statistic(xs[0][:50], ys[0][:50])  # compiles its loops
    pairs = list(itertools.islice(itertools.product(xs, ys), timed_pairs))
    peer = seconds(lambda: [hyppo_statistic(x, y) for x, y in pairs], 1, warm_up=False) * 144 / timed_pairs
    return (
        f"12×12 layers, n=5,000, d=512: {ours:.2f} s; hyppo {peer:.0f} s (from {timed_pairs} pairs); "
        f"{peer / ours:.0f}×; with intervals {with_intervals:.2f} s, {with_intervals / ours:.1f}× the time"
    )


def cpu_dimensions() -> str:
    return _dimensions(1024, 128, "cpu")


def gpu_heatmap() -> str:
    xs, ys = _halves(layers(24, 50_000, 2048, "cuda"))
    ours = seconds(lambda: stats.similarity_matrix(xs, ys))
    with_intervals = seconds(lambda: stats.estimate_similarity(xs, ys).interval())
    found = stats.similarity_matrix(xs, ys)
    exact = stats.similarity_matrix([x.double() for x in xs], [y.double() for y in ys])
    return (
        f"12×12 layers, n=50,000, d=2,048: {ours:.2f} s, within {(found - exact).abs().max():.0e} of "
        f"float64; with intervals {with_intervals:.2f} s, {with_intervals / ours:.1f}× the time"
    )


def gpu_pair() -> str:
    x, y = layers(2, 1_000_000, 512, "cuda")
    return f"one pair, n=1,000,000, d=512: {seconds(lambda: stats.distance_correlation_sq(x, y), 1):.1f} s"


def gpu_dimensions() -> str:
    return _dimensions(10_240, 512, "cuda")


def _dimensions(n: int, d: int, device: str) -> str:
    (z,) = layers(1, n, d, device)

    def loop(statistic: Callable[[Tensor, Tensor], Tensor]) -> float:
        statistic(z[:, :1], z[:, 1:])
        rests = (torch.cat([z[:, :c], z[:, c + 1 :]], dim=1) for c in range(d))
        return seconds(
            lambda: [statistic(z[:, c, None], rest) for c, rest in enumerate(rests)], 1, warm_up=False
        )

    ours = seconds(lambda: stats.dimension_dependence(z))
    plain, swept = loop(_with_whole_matrices), loop(stats.distance_correlation_sq)
    return (
        f"dimension_dependence, n={n:,}, d={d}: {ours:.3f} s; a plain torch loop {plain:.2f} s, "
        f"{plain / ours:.0f}×; a loop over our own pair statistic {swept:.2f} s, {swept / ours:.0f}×"
    )


def _with_whole_matrices(x: Tensor, y: Tensor) -> Tensor:
    def u_centred(sample: Tensor) -> Tensor:
        n, distances = len(sample), torch.cdist(sample, sample)
        offsets = (distances.sum(dim=1) - distances.sum() / (2 * (n - 1))) / (n - 2)
        return distances.sub_(offsets).sub_(offsets[:, None]).fill_diagonal_(0).flatten()

    a, b = u_centred(x), u_centred(y)
    return a @ b / (a @ a * (b @ b)).sqrt()


def _halves(samples: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    return samples[: len(samples) // 2], samples[len(samples) // 2 :]


# Memory comes first, before the allocator has anything to reuse.
ROWS = {
    row.__name__: row
    for row in (cpu_memory, cpu_pair, cpu_heatmap, cpu_dimensions, gpu_heatmap, gpu_pair, gpu_dimensions)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; default: all")
    chosen = parser.parse_args().rows or list(ROWS)
    if unknown := set(chosen) - set(ROWS):
        parser.error(f"no row called {unknown.pop()}")
    print(hardware())
    for name in (name for name in ROWS if name in chosen):
        runnable = name.startswith("cpu") or torch.cuda.is_available()
        print(f"{name}: {ROWS[name]() if runnable else 'not measured: no GPU'}", flush=True)
