"""The routes that take linear time: shuffled blocks, sampled queries, and linear CKA from XᵀY."""

import numpy as np
import pytest
import torch
from scipy.stats import chi2

from dcorlab import stats
from dcorlab.base.errors import InputError
from dcorlab.specs.measures import MEASURES
from dcorlab.stats import _kernel_measures, _nearest
from dcorlab.stats._blocks import shuffled_blocks
from dcorlab.stats._groups import Groups
from tests.stats import oracle


def rows_of_blocks(n, block, groups=None):
    return [
        part.rows.numpy() for part in shuffled_blocks(Groups.read(groups, n, torch.device("cpu")), block, 0)
    ]


def pooled(samples, blocks, entries=oracle.distances):
    """Every pair's correlation, from the mean of the blocks' covariances."""
    v = 0
    for rows in blocks:
        centred = np.array([oracle.u_centred(entries(sample[rows])).ravel() for sample in samples])
        v = v + centred @ centred.T / (len(rows) - 3)
    return v / np.sqrt(np.outer(v.diagonal(), v.diagonal()))


class OnDisk:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.most_read = array, array.shape, array.dtype, 0

    def __len__(self):
        return len(self.array)

    def __getitem__(self, rows):
        self.most_read = max(self.most_read, len(found := self.array[rows]))
        return found


def test_covariances_are_averaged_over_the_blocks_before_they_are_divided():
    x, y, z = samples = oracle.dependent(100)
    x[7] *= 40  # its block has another scale
    blocks = rows_of_blocks(100, 30)
    assert sorted(np.concatenate(blocks)) == list(range(100)) and max(map(len, blocks)) <= 30
    r = pooled(samples, blocks)
    partial = (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))
    np.testing.assert_allclose(stats.similarity_matrix(samples, block=30), r)
    assert stats.distance_correlation_sq(x, y, block=30) == pytest.approx(r[0, 1])
    assert stats.correlation_shares([x], y, block=30).sum() == pytest.approx(r[0, 1])
    assert stats.partial_distance_correlation(x, y, z, block=30) == pytest.approx(partial)
    assert stats.estimate_correlation(x, y, z, block=30).value == pytest.approx(partial)
    np.testing.assert_allclose(
        stats.similarity_matrix(samples, measure="cka_linear", block=30),
        pooled(samples, blocks, lambda s: oracle.distances(s) ** 2),
    )
    assert stats.distance_correlation_sq(x, y, block=100) == pytest.approx(oracle.dcor_sq(x, y))


def test_every_block_has_the_bandwidth_of_the_whole_sample():
    x, y, _ = oracle.dependent(60)
    scaled = [sample / np.median(oracle.pdist(sample)) for sample in (x, y)]
    expected = pooled(scaled, rows_of_blocks(60, 20), lambda s: 1 - np.exp(-(oracle.distances(s) ** 2) / 2))
    np.testing.assert_allclose(stats.similarity_matrix([x, y], measure="cka_rbf", block=20), expected)


def test_a_few_samples_leave_out_each_row_and_many_each_block():
    samples = [*oracle.dependent(200), oracle.dependent(200, seed=1)[0]]
    blocks = rows_of_blocks(200, 10)
    by_rows, by_blocks = (stats.estimate_similarity(samples[:count], block=10) for count in (3, 4))
    without_17 = pooled(samples[:3], [rows[rows != 17] for rows in blocks])
    np.testing.assert_allclose(by_rows.left_out[17], without_17)
    np.testing.assert_allclose(by_blocks.left_out[0], pooled(samples, blocks[1:]))
    assert (by_rows.n, by_blocks.n, by_blocks.units) == (200, 20, 200)
    assert by_blocks.partial(0, 1, 2).value == pytest.approx(by_rows.partial(0, 1, 2).value)


@pytest.mark.parametrize("block", [10, 50])
def test_each_dimension_in_blocks(block):
    z = oracle.dependent(200)[1] * [1, 100, 1, 1]  # a column that needs a sweep of its own
    blocks = rows_of_blocks(200, block)
    expected = [pooled([z[:, c], np.delete(z, c, axis=1)], blocks)[0, 1] for c in range(4)]
    np.testing.assert_allclose(stats.dimension_dependence(z, block=block), expected)
    np.testing.assert_allclose(stats.estimate_dimension_dependence(z, block=block).value, expected)


def test_groups_stay_whole_so_that_copies_change_nothing():
    x, y, _ = oracle.dependent(120)
    thrice = np.arange(360) // 3
    found = stats.estimate_correlation(x[thrice], y[thrice], groups=thrice, block=90)
    blocks = [np.unique(thrice[rows]) for rows in rows_of_blocks(360, 90, thrice)]
    assert sum(map(len, blocks)) == found.n == 120
    assert found.value == pytest.approx(pooled([x, y], blocks)[0, 1])
    assert found.left_out[5, ...] == pytest.approx(pooled([x, y], [rows[rows != 5] for rows in blocks])[0, 1])


@pytest.mark.parametrize("groups", [np.arange(40_000) % 50, np.maximum(np.arange(40_000), 30_000)])
def test_large_groups_do_not_make_the_work_quadratic(groups):
    blocks = rows_of_blocks(40_000, 100, groups)
    assert sum(len(rows) ** 2 for rows in blocks) <= 2.5 * 40_000 * 100
    assert set(groups[np.concatenate(blocks)]) == set(groups)


def test_the_blocks_chi_squares_add_up():
    x, y = oracle.dependent(400)[0], oracle.dependent(400, seed=1)[0]
    test = stats.independence_test(x, y, block=50)
    assert test.p_value == pytest.approx(chi2.sf(8 * np.sqrt(50 * 47) * test.statistic + 8, 8))
    assert stats.chi_square_test(stats.estimate_correlation(x, y, block=50)).p_value == pytest.approx(
        test.p_value
    )
    assert stats.independence_test(x, np.abs(x), block=50).p_value < 1e-9


def test_half_precision_on_disk_is_read_a_part_at_a_time():
    x, y, _ = oracle.dependent(6000, dtype=np.float16)
    stored = OnDisk(x), OnDisk(y)
    found = stats.estimate_correlation(*stored, block=500, groups=range(6000))
    assert found.value == pytest.approx(pooled([x, y], rows_of_blocks(6000, 500))[0, 1], abs=1e-6)
    assert stored[0].most_read == 500
    stats.similarity_matrix(stored, measure="cka_linear")
    assert stored[0].most_read < 3000


def test_blocks_have_a_gradient():
    x, y, _ = (torch.tensor(sample, requires_grad=True) for sample in oracle.dependent(20, d=2))
    assert torch.autograd.gradcheck(
        lambda *both: stats.distance_correlation_sq(*both, block=10), (x, y), fast_mode=True
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-6)])
def test_linear_cka_from_the_columns_products(dtype, tolerance, monkeypatch):
    monkeypatch.delattr(_kernel_measures, "over_blocks")
    x, y, _ = (sample + 1000 for sample in oracle.dependent(530, dtype=dtype))
    found = stats.estimate_similarity([x], [y, 0 * y], "cka_linear")
    x, y = x - 1000, y - 1000
    np.testing.assert_allclose(found.value, [[oracle.MEASURES["cka_linear"](x, y), 0]], atol=tolerance)
    assert found.left_out[0, 0, 0] == pytest.approx(
        oracle.MEASURES["cka_linear"](x[1:], y[1:]), abs=tolerance
    )
    assert stats.similarity_matrix([x], [y], "cka_linear") == pytest.approx(
        found.value[0, 0].item(), abs=tolerance
    )


def test_linear_cka_beside_an_outlier():
    x, y, _ = oracle.dependent(530, dtype=np.float32)
    x[3] *= 1e5
    expected = oracle.MEASURES["cka_linear"](x, y)
    assert stats.similarity_matrix([x], [y], "cka_linear") == pytest.approx(expected, abs=1e-4)


def test_sampled_queries_are_searched_among_all_rows(monkeypatch):
    monkeypatch.setattr(_nearest, "_CANDIDATES_AT_ONCE", 64)
    x, y, _ = oracle.dependent(200)
    x[150] *= 30
    queries = Groups(200, torch.device("cpu")).independent_rows(40)
    of_x, of_y = (np.argsort(oracle.distances(sample)[queries], axis=1)[:, 1:11] for sample in (x, y))
    shares = [len(set(first) & set(second)) / 10 for first, second in zip(of_x, of_y, strict=True)]
    found = stats.estimate_similarity([x], [y], "mutual_knn", block=40)
    assert found.value == pytest.approx(np.mean(shares))
    assert found.standard_error == pytest.approx(np.std(shares, ddof=1) * (1 / 40 + 2 / 200) ** 0.5)


@pytest.mark.parametrize("measure", MEASURES)
def test_every_measure_and_its_test_take_a_block(measure):
    x, y, _ = oracle.dependent(200)
    test = stats.similarity_test([x], [y], measure, permutations=19, block=100)
    assert test.statistic == pytest.approx(stats.similarity_matrix([x], [y], measure).item(), abs=0.05)
    assert test.p_value <= 0.05


def test_a_measure_of_all_pairs_draws_its_rows():
    x = OnDisk(np.random.default_rng(0).normal(size=(50_000, 2)))
    assert stats.similarity_matrix([x], measure="svcca", block=512) == pytest.approx(1)
    assert x.most_read == 20_000 and "20,000" in MEASURES["svcca"].describe_shortcut(50_000, 512)


@pytest.mark.parametrize("options", [{"block": 3}, {"block": 10.5}, {"block": 10, "unbiased": False}])
def test_a_block_that_gives_no_value_is_refused(options):
    with pytest.raises(InputError, match="block"):
        stats.distance_correlation_sq(*oracle.dependent(40)[:2], **options)


@pytest.mark.parametrize("block", [None, 50])
@pytest.mark.parametrize("count", [3, 5])
def test_a_list_against_itself_is_exactly_symmetric_as_partial_values_need(count, block):
    samples = [*oracle.dependent(400), *oracle.dependent(400, d=1, seed=1)][-count:]
    value = stats.estimate_similarity(samples, groups=range(400), block=block).value
    assert torch.equal(value, value.T)
