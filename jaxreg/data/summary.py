"""A few rows that have the same squared error as the whole data set, at every theta.

They are the triangular factor R of sqrt(w) [1, X, y]: since R'R is that matrix's Gram matrix,
|R v| = |sqrt(w) [1, X, y] v| for every v.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from jaxreg.data.arrays import LARGEST_VALUE, BadValue, Chunk
from jaxreg.data.blocks import FEW_COLUMNS, fold
from jaxreg.data.threads import without_waking_blas

_QR_IS_CHEAP = 2**22  # rows x width**2
# A Gram matrix squares the condition number. These bounds keep its error near 1e-10.
_SMALLEST_SAFE_SINGULAR_VALUE = 3e-3
_SMALLEST_SAFE_ERROR = 1e-6
_GRAM_SLAB = 4096


class Summary(NamedTuple):
    """The factor of sqrt(w) ([1, X, y] - shift). Shifting keeps the digits that an offset hides."""

    factor: np.ndarray  # (at most d + 2, d + 2), upper triangular
    shift: np.ndarray  # (d + 2,), 0 for the ones
    rows: int

    @property
    def total_weight(self) -> float:
        return float(self.factor[0, 0] ** 2)

    @property
    def means(self) -> np.ndarray:
        """The means of X's columns, then of y."""
        return self.shift[1:] + self.factor[0, 1:] / self.factor[0, 0]

    def shifted(self, shift: Any) -> np.ndarray:
        """The factor of sqrt(w) ([1, X, y] - shift). Only the first row holds offsets."""
        factor = self.factor.copy()
        factor[0] += factor[0, 0] * (self.shift - shift)
        return factor

    def widened(self, features: int) -> "Summary":
        """With columns of zeros added to X, up to `features`."""
        positions = [-1] * (features + 2 - len(self.shift))
        factor = np.insert(self.factor, positions, 0, axis=1)
        return Summary(factor, np.insert(self.shift, positions, 0), self.rows)

    def selected(self, features: np.ndarray) -> "Summary":
        columns = np.r_[0, features + 1, -1]
        return Summary(triangle(self.factor[:, columns]), self.shift[columns], self.rows)


def merge(summaries: Sequence[Summary]) -> Summary:
    """The summary of all the rows behind `summaries`: stack the factors, and factor again."""
    if len(summaries) == 1:
        return summaries[0]
    shift = max(summaries, key=operator.attrgetter("total_weight")).shift
    factor = triangle(np.vstack([summary.shifted(shift) for summary in summaries]))
    return Summary(factor, shift, sum(summary.rows for summary in summaries))


def summarise(chunk: Chunk) -> Summary:
    """Raises `BadValue` where a value is not finite, or too large to square."""
    shift = _typical_row(chunk)
    width = len(shift)
    factor = None
    if chunk.size > width and chunk.size * width**2 > _QR_IS_CHEAP:
        factor = _factor_from_gram(chunk, shift)
    if factor is None:
        factor = fold(_qr, lambda a, b: triangle(np.vstack([a, b])), chunk, shift, by_columns=True)
    if not max(factor.max(), -factor.min(), abs(shift).max()) <= LARGEST_VALUE * 1e10:
        raise BadValue
    return Summary(factor, shift, chunk.size)


def triangle(matrix: Any) -> Any:
    """The R of `matrix`'s QR factorisation."""
    xp, rows = matrix.__array_namespace__(), len(matrix)
    if matrix.shape[1] <= 2 * rows:
        return xp.linalg.qr(matrix, mode="r")
    q, r = xp.linalg.qr(matrix[:, :rows])  # the leading square fixes Q, and a product does the rest
    return xp.hstack([r, q.T @ matrix[:, rows:]])


def smallest_singular_value(upper: np.ndarray, scales: np.ndarray) -> float:
    """An estimate, by inverse iteration, for the triangular matrix `upper / scales`."""
    if not np.diagonal(upper).all():
        return 0.0
    vector = np.random.default_rng(0).normal(size=len(upper))
    upper = np.asfortranarray(upper) if not upper.flags.c_contiguous else upper
    with np.errstate(all="ignore"):
        for _ in range(3):
            vector /= np.linalg.norm(vector)
            vector = scales * _solve(upper, _solve(upper, scales * vector, trans="T"))
        return float(np.nan_to_num(np.linalg.norm(vector) ** -0.5))


def _typical_row(chunk: Chunk) -> np.ndarray:
    """Medians of a sample. Being values of the data, they shift a constant column to exactly 0."""
    rows: Any = slice(None, None, -(-chunk.size // 31))
    if chunk.weights is not None and chunk.weights.any():
        counted = (chunk.weights > 0).nonzero()[0]
        rows = counted[:: -(-len(counted) // 31)]
    sample = np.column_stack([np.asarray(array[rows], np.float64) for array in chunk[:2]])
    return np.append(0.0, np.sort(sample, axis=0)[len(sample) // 2])


def _factor_from_gram(chunk: Chunk, shift: np.ndarray) -> np.ndarray | None:
    """The factor by Cholesky, several times faster than by QR, or None where that is unsafe."""
    gram = fold(_gram, operator.iadd if isinstance(chunk.X, np.ndarray) else np.add, chunk, shift)
    squares = np.diagonal(gram)
    if not np.isfinite(squares).all():
        raise BadValue
    tiny = squares < 1e-250
    if tiny[0] or (tiny.any() and fold(_peaks, np.maximum, chunk, shift)[tiny].any()):
        return None  # underflow, where a constant column would be exactly zero

    live = np.flatnonzero(~tiny[:-1])
    block = np.ix_(live, live) if tiny[:-1].any() else np.s_[:-1, :-1]
    with without_waking_blas(len(live)):
        lower, failed = scipy.linalg.lapack.dpotrf(gram[block].T, lower=True)
    upper, lengths = lower.T, np.sqrt(squares[live])
    if failed or smallest_singular_value(upper, lengths) < _SMALLEST_SAFE_SINGULAR_VALUE:
        return None

    projection = _solve(upper, gram[live, -1], trans="T")
    theta = _solve(upper, projection)
    error = squares[-1] - projection @ projection
    if error < _SMALLEST_SAFE_ERROR * (squares[-1] + np.sum((lengths * theta) ** 2)):
        # In a near-perfect fit that difference cancels, so measure the residuals themselves.
        combination = np.zeros(len(shift))
        combination[live], combination[-1] = theta, -1
        error = fold(_sum_of_squares, np.add, chunk, shift, combination)

    factor = np.zeros(gram.shape)
    factor[block], factor[live, -1], factor[-1, -1] = upper, projection, np.sqrt(error)
    return factor


def _solve(upper: np.ndarray, vector: np.ndarray, trans: str = "N") -> np.ndarray:
    return scipy.linalg.solve_triangular(upper, vector, trans=trans, check_finite=False)


def _weighted(table: Any, weights: Any) -> Any:
    return table if weights is None else table * weights[:, None] ** 0.5


def _gram(table: Any, weights: Any) -> Any:
    table = _weighted(table, weights)
    if isinstance(table, np.ndarray) and table.shape[1] <= FEW_COLUMNS:
        return np.vecdot(table.T[:, None], table.T)  # BLAS's matrix kernels need more columns
    if isinstance(table, np.ndarray) or table.shape[1] > _GRAM_SLAB // 8:
        return table.T @ table
    # One narrow product would occupy a handful of a GPU's cores; a batch of them fills it.
    padded = table.__array_namespace__().pad(table, ((0, -len(table) % _GRAM_SLAB), (0, 0)))
    slabs = padded.reshape(-1, _GRAM_SLAB, table.shape[1])
    return (slabs.mT @ slabs).sum(axis=0)


def _qr(table: Any, weights: Any) -> Any:
    return triangle(_weighted(table, weights))


def _peaks(table: Any, weights: Any) -> Any:
    return abs(_weighted(table, weights)).max(axis=0)


def _sum_of_squares(table: Any, weights: Any, combination: Any) -> Any:
    values = table @ combination
    return values @ (values if weights is None else weights * values)
