"""Each library call gives on the simulated GPU what it gives on the CPU."""

import pytest
import torch
from torch import nn

import dcorlab
from dcorlab import stats
from dcorlab.analysis.probe import linear_probe
from dcorlab.doctor import compute
from dcorlab.specs.measures import MEASURES
from tests.gpu.simulated import simulated_gpu

N = 48
LABELS, GROUPS = torch.arange(N) % 3, torch.arange(N) // 2


def gradient(loss, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(loss(x).sum(), x)[0]


def seeded(make):
    torch.manual_seed(0)
    return make()


def network(x):
    return seeded(lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU())).to(x.device).eval()


def game(x):
    return seeded(lambda: dcorlab.DependenceGame(6)).to(x.device)


def pictures(x):
    return x.repeat(1, 8).view(N, 3, 4, 4)


def on(x, codes):
    return codes.to(x.device)


CALLS = {
    **{name: lambda x, y, name=name: stats.similarity_matrix([x, y], measure=name, k=3) for name in MEASURES},
    **{
        f"{name}, shuffled groups": lambda x, y, name=name: stats.shuffled_similarity(
            [x], [y], name, k=3, groups=GROUPS
        )
        for name in MEASURES
    },
    "classical": lambda x, y: stats.distance_correlation(x, y, tile=16),
    "classes": lambda x, y: stats.distance_correlation_sq(x, list("abc") * (N // 3)),
    "an array beside a tensor": lambda x, y: stats.distance_correlation_sq(x, y.cpu().numpy()),
    "cosine": lambda x, y: stats.distance_correlation_sq(x, y, metric="cosine"),
    "precomputed": lambda x, y: stats.distance_correlation_sq(
        torch.cdist(x, x), y, metric=["precomputed", "euclidean"]
    ),
    "long lines": lambda x, y: stats.estimate_correlation(
        torch.cat([x, y]).flatten(), torch.cat([y, x]).flatten()
    ).interval(),
    "gradient": lambda x, y: gradient(lambda x: stats.distance_correlation_sq(x, y, tile=16), x),
    "grouped gradient": lambda x, y: gradient(
        lambda x: stats.distance_correlation_sq(x, y, groups=on(x, GROUPS)), x
    ),
    "partial": lambda x, y: stats.estimate_correlation(x, y, x * y).interval(),
    "blocks": lambda x, y: stats.estimate_similarity([x, y], block=12).interval(),
    "grouped blocks": lambda x, y: stats.estimate_similarity(
        [x], [y], groups=on(x, GROUPS), block=12
    ).interval(),
    "neighbours' interval": lambda x, y: stats.estimate_similarity([x], [y], "mutual_knn", k=3).interval(),
    "copies": lambda x, y: stats.estimate_correlation(x.repeat(2, 1), y.repeat(2, 1)).interval(),
    "shares": lambda x, y: stats.correlation_shares([x], y, groups=GROUPS),
    "dimensions": lambda x, y: gradient(stats.dimension_dependence, x),
    "dimensions in blocks": lambda x, y: stats.estimate_dimension_dependence(x, block=12).interval(),
    "test": lambda x, y: stats.independence_test(x, y, permutations=19).p_value,
    "conditional test": lambda x, y: stats.independence_test(x, y, given=x[:, 0]).p_value,
    "test of a map": lambda x, y: stats.similarity_test([x], [y], permutations=19).p_value,
    "probe": lambda x, y: stats.probe_score(x, on(x, LABELS), nonlinear=False),
    "loss": lambda x, y: gradient(lambda x: dcorlab.DCorLoss()(x, y), x),
    "whitened loss": lambda x, y: gradient(lambda x: dcorlab.DCorLoss(whiten=True)(x, on(x, LABELS)), x),
    "adversarial loss": lambda x, y: gradient(lambda x: game(x).encoder_loss(x).loss, x),
    "health": lambda x, y: dcorlab.embedding_health(x),
    "components": lambda x, y: dcorlab.IndependentComponents(2, random_state=0, max_epochs=1).fit_transform(
        x.cpu().repeat(3, 1)
    ),
    "extraction": lambda x, y: dict(
        dcorlab.extract_features(network(x), pictures(x).cpu().split(16), ["2"], "mean")
    ),
    "comparison": lambda x, y: dcorlab.compare_features({"a": x, "b": x * y}, y, groups=on(x, GROUPS)),
    "partial comparison": lambda x, y: dcorlab.compare_features(x, y, given=on(x, LABELS)),
    "information": lambda x, y: dcorlab.measure_information(x, y, on(x, LABELS)),
    "information on quantities": lambda x, y: dcorlab.measure_information(
        x, y, x[:, :2], statistic_batch_size=16
    ),
    "redundancy": lambda x, y: dcorlab.measure_redundancy(x, groups=on(x, GROUPS), hidden=1),
    "wide redundancy": lambda x, y: dcorlab.measure_redundancy(x.T),
    "neighbours": lambda x, y: dcorlab.find_neighbors(x, on(x, LABELS), k=3),
    "diff": lambda x, y: dcorlab.diff(x, y, labels=on(x, LABELS), slices={"half": GROUPS < 12}, k=3),
}


def samples():
    x, noise = torch.randn(2, N, 6, generator=torch.Generator().manual_seed(0))
    return x + LABELS[:, None], x + noise


def numbers(found):
    """Everything in a result that is a number, as one list."""
    if isinstance(found, dcorlab.Report):
        return numbers(found.summary)
    if isinstance(found, dict | list | tuple):
        return [
            number
            for each in (found.values() if isinstance(found, dict) else found)
            for number in numbers(each)
        ]
    if hasattr(found, "tolist"):
        return numbers(found.tolist())
    return [found] if isinstance(found, int | float) else []


@pytest.mark.filterwarnings("ignore::dcorlab.stats.RepeatedRowsWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("call", CALLS)
def test_the_gpu_gives_the_cpus_numbers(call):
    expected = numbers(CALLS[call](*samples()))
    with simulated_gpu():
        found = numbers(CALLS[call](*(each.cuda() for each in samples())))
    assert expected and found == pytest.approx(expected, abs=1e-3)


def test_the_doctors_checks_run_on_a_gpu(gpu):
    for path in compute.checked_paths(torch.device("cuda", 0)):
        if path.default:  # the others are Triton kernels
            assert (path.run().cpu().double() - path.oracle()).abs().max() <= path.tolerance, path.name


def test_a_linear_probe_waits_only_to_see_whether_it_is_done(gpu):
    x, labels = samples()[0].cuda(), LABELS.cuda()
    assert linear_probe(x, labels, 3).weight.is_cuda and gpu.waits.total() <= 10


def test_a_training_step_never_waits(gpu):
    x, y = (each.cuda() for each in samples())
    networks = game(x.requires_grad_())
    (networks(x) + networks.encoder_loss(x).loss + dcorlab.DCorLoss()(x, y)).backward()
    assert x.grad.is_cuda and not gpu.waits


@pytest.mark.parametrize("measure", ["dcor", "cka_linear", "mutual_knn"])
def test_the_waits_of_a_map_do_not_grow_with_the_rows(gpu, measure):
    def waits(n):
        gpu.waits.clear()
        x, y = torch.randn(2, n, 6, generator=torch.Generator().manual_seed(0)).cuda()
        stats.similarity_matrix([x], [y], measure, k=3, tile=16)
        return gpu.waits.total()

    assert waits(128) <= waits(32) <= 30
