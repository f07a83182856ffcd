"""Refuse numbers that plainly are something other than a row of values for each sample."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._wording import counted, quoted
from dcorlab.data.disk_arrays import BLOCK_VALUES, AnyArray, DiskArray, Scratch, blocks_of, rows_of
from dcorlab.data.media import has_media_suffix
from dcorlab.specs.reading import ReadOptions

_A_SAMPLE = re.compile(r"(sample|img|image|subject|patient)[\W_]?\d+", re.IGNORECASE)
_A_DIMENSION = re.compile(r"(e|emb(edding)?|dim(ension)?|feat(ure)?|pc|unit|neuron)[\W_]?\d+", re.IGNORECASE)
_SENTINELS = (-999, -9999, -99999, -999.9, -9999.9, 9999, 99999)
_ROWS_TO_JUDGE_BY = 2000
_ENOUGH_ROWS = 8
_SUMMARY_ROWS = 3  # a mean may be followed by a standard deviation and a count


def check_numbers(
    values: AnyArray,
    stored: AnyArray,
    subject: str,
    names: Sequence[str] | None,
    ids: Sequence[str] | None,
    options: ReadOptions,
    scratch: Scratch,
) -> None:
    """`values` is [n, d], made from the array `stored`. Any value of the option `numbers` vouches for it."""
    sums, lowest, highest = _scan(values, subject, ids, scratch)
    if options.numbers:
        return
    count = min(len(values), _ROWS_TO_JUDGE_BY, max(_ENOUGH_ROWS, BLOCK_VALUES // values.shape[1]))
    rows = rows_of(values, np.linspace(0, len(values) - 1, count).astype(int)).astype(np.float64)
    problems = [_summary_row(values, rows, sums), _unfilled_rows(values, rows)]
    problems.append(_sentinel(values, lowest, highest, names))
    if stored.ndim == 2:
        problems.append(_packed_bits(rows))
    if not (options.header or (names and ids)):
        problems.append(_header_row(rows))
    if not options.values:
        problems.append(_counting_column(rows, len(values), names))
        problems.append(_transposed(rows, stored, names, ids))
    with np.errstate(all="ignore"):
        if problem := next((problem for each in problems for problem in each), None):
            raise InputError(f"In {subject}, {problem}; 'numbers=as_is' takes it all as it stands.")


def _scan(values: AnyArray, subject: str, ids: Sequence[str] | None, scratch: Scratch) -> np.ndarray:
    """Each column's sum, lowest and highest value. NaN and infinity are refused."""
    found, start = np.array([[0], [np.inf], [-np.inf]]).repeat(values.shape[1], axis=1), 0
    unusable, first = 0, 0
    for block in scratch.counting(blocks_of(values), len(values)):
        with np.errstate(all="ignore"):
            found[0] += (sums := block.sum(axis=0))
        found[1:] = np.minimum(found[1], block.min(axis=0)), np.maximum(found[2], block.max(axis=0))
        if not np.isfinite(sums).all() and len(bad := np.flatnonzero(~np.isfinite(block).all(axis=1))):
            unusable, first = unusable + len(bad), first if unusable else start + bad[0]
        start += len(block)
    if unusable:
        row = f"row {first + 1}" + (f" ({quoted(ids[first])})" if ids else "")
        raise InputError(f"{subject} has NaN or infinity in {counted(unusable, 'row')}, first in {row}.")
    return found


def _summary_row(values: AnyArray, rows: np.ndarray, sums: np.ndarray) -> Iterator[str]:
    count = len(values)
    if count < 2 + _SUMMARY_ROWS:
        return
    last = rows_of(values, np.arange(count - _SUMMARY_ROWS, count))[::-1]
    candidates = [(1, rows[0], sums - rows[0], count - 1)]
    candidates += [
        (count - at, row, sums - last[: at + 1].sum(0), count - at - 1) for at, row in enumerate(last)
    ]
    inner = rows[1 : max(4, len(rows) - _SUMMARY_ROWS)]
    # By a standard deviation, one of two equal outliers would pass for the sum of the rest.
    slack = 0.02 * np.quantile(np.abs(inner - np.median(inner, axis=0)), 0.75, axis=0, method="lower")
    is_varied = slack > 0
    for number, row, total, others in candidates:
        row, total, near = row[is_varied], total[is_varied], slack[is_varied]
        wider = near * np.sqrt(others)
        is_sum = np.all(np.abs(row - total) <= wider) and np.sum(np.abs(total) > 10 * wider) > 0
        is_sum &= len(row) > 2 or np.sum(np.abs(total) > 200 * wider) > 0
        # In sparse or discrete data, an ordinary row can lie near the mean.
        is_mean = (
            len(row) > 3 and np.all(np.abs(row - total / others) <= near) and np.mean(row % 1 != 0) > 0.5
        )
        if others > 3 and (is_sum or is_mean):
            yield f"row {number:,} is the {'sum' if is_sum else 'mean'} of the other rows. Remove that row"


def _unfilled_rows(values: AnyArray, rows: np.ndarray) -> Iterator[str]:
    filled = int(rows.any(axis=1).sum())
    is_dense = values.shape[1] > 3 and filled > 0 and rows[:filled].any(axis=1).all()
    is_dense = is_dense and np.mean(rows[:filled] % 1 != 0) > 0.25
    if is_dense and not rows_of(values, np.arange(len(values) - 2, len(values))).any():
        yield "the last rows hold only zeros, as if they were never filled. Remove them"


def _sentinel(
    values: AnyArray, lowest: np.ndarray, highest: np.ndarray, names: Sequence[str] | None
) -> Iterator[str]:
    for code in _SENTINELS:
        stored = values.dtype.type(code)
        if len(columns := np.flatnonzero((lowest if code < 0 else highest) == stored)):
            nearest = np.full(len(columns), -np.inf)  # of the other values, as a share of the code
            for block in blocks_of(values):
                shares = np.where(block[:, columns] == stored, -np.inf, block[:, columns] / code)
                nearest = np.maximum(nearest, shares.max(axis=0))
            for column in columns[np.isfinite(nearest) & (nearest < (0.5 if code < 0 else 0.1))]:
                yield (
                    f"{_column(column, names)} holds {code} far from its other values, which marks missing "
                    "ones. Fill them in or remove their rows"
                )


def _header_row(rows: np.ndarray) -> Iterator[str]:
    """Wavelengths or times: in order where the samples are not, and too regular for that to be chance."""
    first, rest, steps = rows[0], rows[1:], np.diff(rows, axis=1)
    is_ordered = np.all(steps > 0, axis=1) | np.all(steps < 0, axis=1)
    if len(first) < 3 or len(rest) < 4 or not is_ordered[0]:
        return
    is_even = is_ordered & np.all(np.isclose(steps, steps[:, :1], rtol=1e-3, atol=0), axis=1)

    def is_round(numbers: np.ndarray, digits: int) -> np.ndarray:
        return np.isclose(numbers, numbers.round(digits), rtol=2e-7, atol=0)

    is_rounder = any(is_round(first, d).all() and is_round(rest, d).mean() < 0.05 for d in range(4))
    is_apart = np.all(np.abs(first - rest.mean(axis=0)) > 2 * np.ptp(rest, axis=0))
    is_apart &= is_round(first, 3).all()
    is_alone_in_order = len(first) >= 10 and not is_ordered[1:].any()
    is_alone_even = is_even[0] and not is_even[1:].any() and (len(first) > 3 or np.any(first % 1))
    is_alone_even &= len(first) > 7 or not is_round(rest, 1).all()  # coarse values are even by chance
    if is_rounder or is_apart or is_alone_in_order or is_alone_even:
        yield (
            "the first row runs in order like a header of wavelengths or times. Remove it or, in a file of "
            "text, give its line in the reading option 'header'"
        )


def _counting_column(rows: np.ndarray, count: int, names: Sequence[str] | None) -> Iterator[str]:
    """Row numbers in any order, or ids that rise, among fractions. A name would say what they are."""
    is_whole = np.all(rows % 1 == 0, axis=0)
    if len(rows) < _ENOUGH_ROWS or not 0 < is_whole.sum() <= min(3, np.sum(~is_whole)):
        return
    for at in np.flatnonzero(is_whole).tolist():
        column = rows[:, at]
        counts = np.ptp(column) < count or np.all(np.diff(column) > 0)
        if counts and len(set(column)) == len(rows) and (not names or names[at].isdigit()):
            yield f"{_column(at, names)} numbers the rows. Remove it, or name it in the reading option 'id'"


def _packed_bits(rows: np.ndarray) -> Iterator[str]:
    """In packed bytes the bits are alike. In numbers the top two go together, and the last is a coin."""
    shifted = rows + 128 * (rows.min() < 0)
    if rows.shape[1] < 4 or np.any(rows % 1) or not 0 <= shifted.min() < 16 < 239 < shifted.max() < 256:
        return
    bits = np.unpackbits(shifted.astype(np.uint8)[..., None], axis=2).astype(bool)
    is_balanced = np.all(np.abs(bits.mean(axis=(0, 1)) - 0.5) < 0.25)
    is_last_biased = np.mean((2 * bits[..., 7].mean(axis=0) - 1) ** 2) > 0.05 + 3 / len(rows)
    is_top_free = abs(np.mean(bits[..., 0] == bits[..., 1]) - 0.5) < 0.1
    if is_balanced and (is_top_free or is_last_biased) and _neighbour_correlation(rows, axis=0) < 0.2:
        yield "each byte seems to pack eight dimensions. The reading option 'numbers=bits' unpacks them"


def _transposed(
    rows: np.ndarray, stored: AnyArray, names: Sequence[str] | None, ids: Sequence[str] | None
) -> Iterator[str]:
    if names and all(map(_A_DIMENSION.fullmatch, names)):
        return
    names_samples = names and all(has_media_suffix(name) or _A_SAMPLE.fullmatch(name) for name in names)
    if names_samples or (ids and all(map(_A_DIMENSION.fullmatch, ids))):
        yield "the names make the columns samples and the rows dimensions. Save it transposed"
    count, width = len(stored), rows.shape[1]
    if ids or stored.ndim != 2 or not _ENOUGH_ROWS <= count < width or width % 64 == 0:
        return
    # Any one of these signs is ordinary. Pixels and spectra show two, but are smooth along a row.
    has_offsets = rows.mean(axis=1).var() > 5 * rows.mean(axis=0).var()
    is_by_column = isinstance(stored, DiskArray) and stored.is_by_column
    if int(has_offsets) + is_by_column + (count % 64 == 0) > 1 and _neighbour_correlation(rows, axis=1) < 0.5:
        yield (
            f"the {count:,} rows seem to be dimensions, and the {width:,} columns samples. "
            "The reading option 'numbers=transposed' reads it so"
        )


def _neighbour_correlation(rows: np.ndarray, axis: int) -> float:
    """Of each column with the next, about the means along `axis`."""
    centred = rows - rows.mean(axis=axis, keepdims=True)
    return float(np.mean(centred[:, 1:] * centred[:, :-1]) / np.mean(centred**2))


def _column(at: int, names: Sequence[str] | None) -> str:
    return f"the column {quoted(names[at])}" if names else f"column {at + 1}"
