"""DCorLoss against the float64 formulas, and in the conditions of other people's training loops."""

import numpy as np
import pytest
import torch

from dcorlab import stats
from dcorlab.nn.dcor_loss import DCorLoss
from tests.stats import oracle


def classes(z):
    return (z.flatten(1)[:, 0] > 0).long() * 5 + (z.flatten(1)[:, -1] > 0)


def pairs(x):
    return torch.arange(x.shape[0], device=x.device) * 2 // 5 * 7


CALLS = {
    "classical": lambda x, y, z: DCorLoss()(x, y),
    "unbiased": lambda x, y, z: DCorLoss(unbiased=True)(x, y),
    "given": lambda x, y, z: DCorLoss()(x, y, given=z),
    "classical groups": lambda x, y, z: DCorLoss()(x, y, groups=pairs(x)),
    "given groups": lambda x, y, z: DCorLoss()(x, y, given=z, groups=pairs(x)),
}
EXACT = {
    "classical": lambda x, y, z: stats.distance_correlation_sq(x, y, unbiased=False),
    "unbiased": lambda x, y, z: stats.distance_correlation_sq(x, y),
    "given": stats.partial_distance_correlation,
    "classical groups": lambda x, y, z: stats.distance_correlation_sq(x, y, False, groups=pairs(x)),
    "given groups": lambda x, y, z: stats.partial_distance_correlation(x, y, z, groups=pairs(x)),
}
COMPILED = CALLS | {"whitened classes": lambda x, y, z: DCorLoss(unbiased=True, whiten=True)(x, classes(z))}
each_call = pytest.mark.parametrize("name", CALLS)


def batches(n, d=5, dtype=torch.float32):
    return [torch.tensor(sample).to(dtype).requires_grad_() for sample in oracle.dependent(n, d)]


def with_gradients(call, inputs):
    value = call(*inputs)
    return value, *torch.autograd.grad(value, inputs, materialize_grads=True)


def test_values_match_the_papers_formulas():
    x, y, z = oracle.dependent(40)
    assert DCorLoss()(x, y).item() == pytest.approx(oracle.dcor_sq(x, y, unbiased=False))
    assert DCorLoss(unbiased=True)(x, y).item() == pytest.approx(oracle.dcor_sq(x, y))
    assert DCorLoss()(x, y, given=z).item() == pytest.approx(oracle.partial(x, y, z))
    names = list("aabbbcdde")
    expected = oracle.grouped_correlations(names, [x[:9], y[:9]])[0, 1]
    assert DCorLoss(unbiased=True)(x[:9], y[:9], groups=names).item() == pytest.approx(expected)


@each_call
@pytest.mark.parametrize(("d", "scale", "shift"), [(1, 1, 0), (64, 1e-20, 0), (8, 1e20, 1e22)])
def test_float32_gives_the_float64_value_and_gradient_with_repeated_rows(name, d, scale, shift):
    x, y, z = (sample.detach()[torch.arange(100) % 90] for sample in batches(90, d))
    inputs = [sample.requires_grad_() for sample in (x * scale + shift, y, z)]
    exact = with_gradients(EXACT[name], [sample.detach().double().requires_grad_() for sample in inputs])
    for found, expected in zip(with_gradients(CALLS[name], inputs), exact, strict=True):
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=2e-4 * expected.abs().max().item())


@each_call
def test_second_derivatives_are_right(name):
    assert torch.autograd.gradgradcheck(CALLS[name], batches(12, 3, torch.float64), fast_mode=True)
    x, y, z = batches(12, 4, torch.float64)
    (gradient,) = torch.autograd.grad(CALLS[name](x, y, z), x, create_graph=True)
    torch.testing.assert_close(gradient, with_gradients(EXACT[name], [x, y, z])[1])


@pytest.mark.parametrize(("name", "n"), [("classical", 0), ("classical", 1), ("unbiased", 3), ("given", 2)])
def test_a_last_batch_that_is_too_small_gives_zero_with_a_graph(name, n):
    assert not any(part.any() for part in with_gradients(CALLS[name], batches(n)))


def test_too_few_groups_collapsed_and_equidistant_batches_give_zero():
    x, y, _ = batches(9)
    loss = DCorLoss(unbiased=True)
    for call in (
        lambda x: loss(x, y, groups=pairs(x) % 3),
        lambda x: loss(x * 0 + 0.1, y),
        lambda x: loss(x, torch.eye(9)),
        lambda x: loss(x, y, given=x),
    ):
        assert not any(part.any() for part in with_gradients(call, [x]))


@each_call
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("where", [0, 1])
def test_a_non_finite_input_lets_the_scaler_skip_the_step(name, bad, where):
    weight = torch.nn.Parameter(torch.ones(5))
    optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler("cpu")
    samples = [sample.detach() for sample in batches(20)]
    samples[where][3, 1] = bad
    loss = CALLS[name](samples[0] * weight, *samples[1:])
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    assert not loss.isfinite() and not weight.grad.isfinite().all() and (weight == 1).all()


@each_call
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_half_inputs_are_computed_in_float32(name, dtype):
    inputs = batches(30, 16, dtype)
    expected = with_gradients(CALLS[name], [sample.detach().float().requires_grad_() for sample in inputs])
    with torch.autocast("cpu", dtype=dtype):
        loss = CALLS[name](*inputs)
    loss.backward()
    assert torch.equal(loss, expected[0]) and torch.equal(inputs[0].grad, expected[1].to(dtype))


@pytest.mark.parametrize("name", COMPILED)
def test_it_never_reads_a_value(name):
    inputs = [torch.empty(20, 2, 4, device="meta", requires_grad=True) for _ in range(3)]
    assert with_gradients(COMPILED[name], inputs)[1].shape == (20, 2, 4)


def compiles(name, backend, sizes):
    torch.compiler.reset()
    compiled = torch.compile(COMPILED[name], fullgraph=True, backend=backend)
    for n in sizes:
        inputs = batches(n, 3)
        torch.testing.assert_close(with_gradients(compiled, inputs), with_gradients(COMPILED[name], inputs))
    return compiled


def test_it_compiles_into_one_graph_whose_second_derivative_raises():
    compiled = compiles("classical", "aot_eager", [20])
    x, y, z = batches(20, 3)
    with pytest.raises(RuntimeError, match=r"double backward|create_graph"):
        torch.autograd.functional.hvp(lambda x: compiled(x, y, z), x, z)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend", "sizes"),
    [
        ("unbiased", "inductor", [20]),
        ("given", "inductor", [20]),
        ("given", "aot_eager", [20, 13, 1]),
        ("given groups", "inductor", [20]),
        ("whitened classes", "inductor", [20]),
        ("whitened classes", "aot_eager", [20, 13, 5]),
    ],
)
def test_it_compiles_in_its_other_forms(name, backend, sizes):
    compiles(name, backend, sizes)


@pytest.mark.parametrize("unbiased", [False, True])
def test_integers_are_classes_wherever_they_stand(unbiased):
    x, y, z = batches(40, dtype=torch.float64)
    codes, loss = classes(z), DCorLoss(unbiased)
    one_hot = torch.eye(7, dtype=torch.float64)[codes]
    expected = oracle.dcor_sq(x.detach().numpy(), one_hot.numpy(), unbiased=unbiased)
    for form in codes, 2**40 - codes, codes.byte(), codes.numpy(), codes.tolist(), one_hot.long():
        assert (loss(x, form).item(), loss(form, x).item()) == pytest.approx((expected, expected))
    assert loss(codes, 9 - codes).item() == pytest.approx(1)
    for call in (
        lambda x, labels: loss(x, labels),
        lambda x, labels: loss(x, y, given=labels),
        lambda x, labels: loss(x, labels, groups=pairs(x)),
    ):
        found, expected = (with_gradients(lambda x: call(x, each), [x]) for each in (codes, one_hot))  # noqa: B023
        torch.testing.assert_close(found, expected)
    with pytest.raises(ValueError, match=r"float\(\)"):
        loss(x, torch.zeros(40, 3, 4, 4, dtype=torch.uint8))


def test_whitening_is_that_of_numpy_and_shows_a_shrunken_direction():
    x = np.random.default_rng(0).normal(size=(120, 4))
    attribute = x[:, 0] > 0
    hidden = (x * [0.02, 1, 1, 1]) @ np.linalg.qr(x[:4])[0]
    white = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[0]
    found = DCorLoss(unbiased=True, whiten=True)(hidden, attribute).item()
    assert found == pytest.approx(oracle.dcor_sq(white, attribute * 1.0), rel=0.01)
    assert found > 0.2 > 0.02 > DCorLoss(unbiased=True)(hidden, attribute)


@pytest.mark.parametrize("n", [2, 16, 32, 33])
def test_whitening_survives_narrow_batches_and_dead_or_copied_columns(n):
    codes = torch.arange(n) % 2
    x = torch.randn(n, 32, generator=torch.Generator().manual_seed(0)) + 3 * codes[:, None]
    x[:, 0], x[:, 1] = 0.1, x[:, 2]
    loss = DCorLoss(unbiased=True, whiten=True)
    value, gradient = with_gradients(lambda x: loss(x, codes), [x.requires_grad_()])
    assert gradient.isfinite().all() and (n < 4 or (value > 0.05 and gradient.any()))
    assert loss(x * 0, codes) == 0 and (n < 4 or loss(x / 0, codes).isnan())


@pytest.mark.parametrize("name", ["classical", "given", "whitened classes"])
def test_a_second_derivative_under_the_eager_backend_is_exact(name):
    x, y, z = batches(12, 4, torch.float64)
    found, expected = (
        torch.autograd.functional.hvp(lambda x: call(x, y, z), x, z)[1]  # noqa: B023
        for call in (torch.compile(COMPILED[name], fullgraph=True, backend="eager"), COMPILED[name])
    )
    torch.testing.assert_close(found, expected)


def test_unpaired_rows_are_refused():
    with pytest.raises(ValueError, match="x has 5 rows but given has 4"):
        DCorLoss()(torch.ones(5), torch.ones(5), given=torch.ones(4))
