"""Invariances and gradients."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcorlab import stats
from tests.stats import oracle

cases = st.builds(oracle.dependent, n=st.integers(12, 60), d=st.integers(1, 8), seed=st.integers(0, 999))
measures = st.sampled_from(list(oracle.MEASURES))

LOSSES = {
    "classical": lambda x, y, z, **how: stats.distance_correlation(x, y, **how),
    "classical squared": lambda x, y, z, **how: stats.distance_correlation_sq(x, y, unbiased=False, **how),
    "unbiased": lambda x, y, z, **how: stats.distance_correlation_sq(x, y, **how),
    "covariance": lambda x, y, z, **how: stats.distance_covariance(x, y, **how),
    "unbiased covariance": lambda x, y, z, **how: stats.distance_covariance_sq(x, y, **how),
    "partial": stats.partial_distance_correlation,
    "semi-partial": partial(stats.partial_distance_correlation, semi=True),
    "partial covariance": stats.partial_distance_covariance,
    "matrix": lambda x, y, z, **how: stats.similarity_matrix([x, y], [z, x], **how),
    "linear CKA": lambda x, y, z, **how: stats.similarity_matrix([x], [y], "cka_linear", **how),
    "RBF CKA": lambda x, y, z, **how: stats.similarity_matrix([x], [y], "cka_rbf", **how),
    "dimensions": lambda x, y, z, **how: stats.dimension_dependence(torch.cat([x, y], dim=1), **how),
    "one dominant dimension": lambda x, y, z, **how: stats.dimension_dependence(
        torch.cat([x, 30 * y[:, :1]], dim=1), **how
    ),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def leaves(samples):
    return [torch.as_tensor(sample).clone().requires_grad_() for sample in samples]


def gradients(value, inputs):
    return torch.autograd.grad(value.sum(), inputs, materialize_grads=True)


@given(cases, measures)
def test_symmetry(case, measure):
    x, y, z = case
    forward, backward = (
        stats.similarity_matrix([x, y], [z], measure),
        stats.similarity_matrix([z], [x, y], measure),
    )
    torch.testing.assert_close(forward, backward.T, atol=1e-12, rtol=0)


@given(cases, measures, st.floats(-1e3, 1e3), st.integers(-100, 100))
def test_rotation_shift_scale_and_row_order_change_nothing(case, measure, shift, exponent):
    x, y, _ = case
    random = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(random.normal(size=(x.shape[1],) * 2))
    order = random.permutation(len(x))
    moved = (x @ rotation + shift) * 10.0**exponent
    found = stats.similarity_matrix([moved[order]], [y[order]], measure)
    torch.testing.assert_close(found, stats.similarity_matrix([x], [y], measure), atol=1e-9, rtol=0)


@given(cases, st.integers(3, 70), st.sampled_from(list(LOSSES)))
def test_any_tile_size_gives_the_same_value_and_gradient(case, tile, name):
    inputs = leaves(case)
    whole, tiled = LOSSES[name](*inputs), LOSSES[name](*inputs, tile=tile)
    torch.testing.assert_close(tiled, whole, atol=1e-10, rtol=0)
    torch.testing.assert_close(gradients(tiled, inputs), gradients(whole, inputs), atol=1e-8, rtol=0)


def test_a_tile_of_one_entry():
    x, y, _ = oracle.dependent(7)
    assert stats.distance_correlation_sq(x, y, tile=1).item() == pytest.approx(oracle.dcor_sq(x, y))


@each_loss
def test_gradcheck(loss):
    assert torch.autograd.gradcheck(partial(loss, tile=5), leaves(oracle.dependent(8, d=2)), fast_mode=True)


@each_loss
def test_a_second_derivative_raises(loss):
    x, y, z = map(torch.tensor, oracle.dependent(12))
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.functional.hvp(lambda x: (loss(x, y, z) + x.pow(3).sum()).sum(), x, z)
    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.func.jvp(lambda x: loss(x, y, z), (x,), (z,))


@each_loss
def test_repeated_rows_give_the_gradient_of_float64(loss):
    case = [np.vstack([sample, sample[:9]]) for sample in oracle.dependent(30, d=6, dtype=np.float32)]
    narrow, wide = leaves(case), leaves(sample.astype(np.float64) for sample in case)
    for found, expected in zip(gradients(loss(*narrow), narrow), gradients(loss(*wide), wide), strict=True):
        torch.testing.assert_close(found.double(), expected, atol=1e-5, rtol=1e-3)


@each_loss
def test_a_collapsed_batch_has_a_finite_gradient(loss):
    _, y, z = oracle.dependent(12, dtype=np.float32)
    inputs = leaves([torch.full((12, 3), 0.1), y, z])
    assert all(gradient.isfinite().all() for gradient in gradients(loss(*inputs), inputs))


@each_loss
def test_autocast_changes_neither_value_nor_gradient(loss):
    inputs = leaves(oracle.dependent(40, d=16, dtype=np.float32))
    expected = loss(*inputs)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        found = loss(*inputs)
        found_gradients = gradients(found, inputs)
    assert torch.equal(found, expected)
    torch.testing.assert_close(found_gradients, gradients(expected, inputs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_input_is_computed_in_float32(dtype):
    x, y, _ = inputs = leaves(torch.tensor(sample).to(dtype) for sample in oracle.dependent(50, d=16))
    value = stats.distance_correlation_sq(x, y)
    assert value.item() == pytest.approx(oracle.dcor_sq(x.detach().float(), y.detach().float()), abs=1e-6)
    assert all(gradient.isfinite().all() for gradient in gradients(value, inputs))


def test_the_inputs_are_left_as_they_were():
    case = oracle.dependent(20)
    copies = [sample.copy() for sample in case]
    for loss in LOSSES.values():
        loss(*map(torch.from_numpy, case))
    assert all(np.array_equal(sample, copy) for sample, copy in zip(case, copies, strict=True))
