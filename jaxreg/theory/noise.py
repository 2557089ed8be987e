"""The covariance of one row's gradient, as a linear function of the error's second moments."""

import functools

import numpy as np

_BLOCK_NUMBERS = 2**20
_MOST_TABULATED_PAIRS = 4_000


class Noise:
    """Maps E[e e'] to the covariance of a (a . e), where a is sqrt(n) times a random row.

    This is where the data's fourth moments enter. Applying it takes one pass over the rows, until
    those passes have cost as much as a table of the moments, which then takes their place.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self.count, self.size = rows.shape
        self._gram = rows.T @ rows
        self._pairs = pairs(self.size)
        self._passes = 0

    def work(self, uses: float) -> float:
        """About how many multiplications `uses` applications take."""
        return min(uses * self._pass_work, self._table_work + 4 * uses * self._pairs**2)

    def expect(self, uses: float) -> None:
        """Tabulate from the start if that will pay over `uses` applications."""
        if self.work(uses) < uses * self._pass_work:
            self._passes += int(uses)

    def __call__(self, moments: np.ndarray) -> np.ndarray:
        """`moments` is symmetric in its last two axes."""
        self._passes += moments.size // self.size**2
        if self.work(self._passes) < self._passes * self._pass_work:
            fourth = unpack(pack(moments) @ self._table)
        else:
            fourth = np.zeros_like(moments)
            for rows in self._blocks(moments.size // self.size):
                squares = np.einsum("...ij,ij->...i", rows @ moments, rows)
                fourth += (rows.T * squares[..., None, :]) @ rows
        return self.count * fourth - self._gram @ moments @ self._gram

    @property
    def _pass_work(self) -> float:
        return 2.0 * self.count * self.size**2

    @property
    def _table_work(self) -> float:
        fits = self._pairs <= _MOST_TABULATED_PAIRS
        return self.count * self._pairs**2 / 2 if fits else np.inf

    @functools.cached_property
    def _table(self) -> np.ndarray:
        first, second, scale = _layout(self.size)
        table = np.zeros((self._pairs, self._pairs))
        for rows in self._blocks(self._pairs):
            columns = np.ascontiguousarray(rows.T)
            products = columns[first] * columns[second]
            table += products @ products.T
        return table * np.outer(scale, scale)

    def _blocks(self, width: int) -> list[np.ndarray]:
        return np.array_split(self.rows, min(self.count, self.count * width // _BLOCK_NUMBERS + 1))


def pairs(size: int) -> int:
    return size * (size + 1) // 2


def pack(matrices: np.ndarray) -> np.ndarray:
    """Symmetric matrices as vectors of their upper triangles, with inner products preserved."""
    first, second, scale = _layout(matrices.shape[-1])
    return matrices[..., first, second] * scale


def unpack(vectors: np.ndarray) -> np.ndarray:
    size = int((2 * vectors.shape[-1]) ** 0.5)
    first, second, scale = _layout(size)
    matrices = np.empty((*vectors.shape[:-1], size, size))
    matrices[..., first, second] = matrices[..., second, first] = vectors / scale
    return matrices


@functools.lru_cache(maxsize=4)
def _layout(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first, second = np.triu_indices(size)
    return first, second, np.where(first == second, 1, 2**0.5)
