import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dcorlab.data.splits import draw, seeded_group_split, seeded_split

CODES = st.lists(st.integers(0, 40), min_size=4, max_size=300).map(np.array)


@given(CODES)
def test_a_fifth_of_each_class_is_held_out_but_never_its_only_sample(codes):
    sizes = np.bincount(codes)
    expected = [min(size - 1, max(1, round(size / 5))) if size else 0 for size in sizes.tolist()]
    found = np.bincount(codes[seeded_split(codes)], minlength=len(sizes))
    assert found.tolist() == expected if any(expected) else found.sum() == max(1, round(len(codes) / 5))


@given(CODES, st.integers(1, 300), st.integers(0, 9))
def test_a_draw_gives_that_many_different_rows_in_order(codes, count, seed):
    rows = draw(codes, count, seed)
    assert len(rows) == min(count, len(codes)) and (np.diff(rows) > 0).all()


@given(CODES)
def test_no_group_is_on_both_sides(groups):
    held_out = seeded_group_split(groups % 3, groups)
    assert held_out.any() and set(groups[held_out]).isdisjoint(groups[~held_out])
