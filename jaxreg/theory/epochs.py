"""The second moments of mini-batch descent, carried exactly from one epoch to the next."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.theory.batch import transitions
from jaxreg.theory.noise import Noise, pack, pairs, unpack

_MOST_DENSE_PAIRS = 2_600
_PYTHON_OVERHEAD = 4e5  # of one step, in multiplications


class Batches(NamedTuple):
    """An epoch: `rows` draws, cut into batches of `size` and a last one of what remains."""

    rows: int
    size: int
    replace: bool

    @property
    def whole(self) -> int:
        return self.rows // self.size

    @property
    def rest(self) -> int:
        return self.rows % self.size

    def share(self, size: int) -> float:
        """The variance of a mean over `size` rows, relative to that of one row."""
        return 1 / size if self.replace else (self.rows - size) / (size * max(self.rows - 1, 1))


@dataclasses.dataclass(frozen=True, eq=False)
class Dynamics:
    """Advances E[s s'], where s is the error in each mode and, with momentum, its last move.

    With `has_residuals`, the noise's last column holds the rows' errors at the optimum. Its mode
    is the constant 1, which turns the affine recursion into a linear one.
    """

    curvatures: np.ndarray
    noise: Noise
    batches: Batches
    momentum: float
    has_residuals: bool = False

    @property
    def width(self) -> int:
        return self.noise.size * (2 if self.momentum else 1)

    def work(self, epochs: int) -> float:
        """About how many multiplications so many epochs take."""
        return min(self._stepping_work(epochs), self._squaring_work(epochs))

    def epoch_map(self, rate: float, epochs: int) -> Callable[[np.ndarray], np.ndarray]:
        """One epoch on packed moments, in the form that is cheapest to apply `epochs` times."""
        step, batches = self._step(rate), self.batches
        if self._squaring_work(epochs) < self._stepping_work(epochs):
            units = unpack(np.eye(pairs(self.width)))
            matrix = np.linalg.matrix_power(pack(step(units, batches.size)), batches.whole)
            if batches.rest:
                matrix = pack(step(unpack(matrix), batches.rest))
            return lambda packed: packed @ matrix

        self.noise.expect(epochs * batches.whole)

        def epoch(packed: np.ndarray) -> np.ndarray:
            moments = unpack(packed)
            for _ in range(batches.whole):
                moments = step(moments, batches.size)
            return pack(step(moments, batches.rest) if batches.rest else moments)

        return epoch

    def gap_curve(self, errors: np.ndarray, rate: float, epochs: int) -> np.ndarray:
        """The expected loss above the optimum after each epoch."""
        state, curvatures = (np.zeros(self.width) for _ in range(2))
        state[: self.noise.size], curvatures[: len(errors)] = np.r_[errors, 1], self.curvatures
        packed, to_gap = pack(np.outer(state, state)), pack(np.diag(curvatures / 2))
        epoch, gaps = self.epoch_map(rate, epochs), np.empty(epochs + 1)
        gaps[0] = packed @ to_gap
        for k in range(1, epochs + 1):
            packed = epoch(packed)
            gaps[k] = packed @ to_gap
        return gaps

    def _step(self, rate: float) -> Callable[[np.ndarray, int], np.ndarray]:
        size, copies = self.noise.size, self.width // self.noise.size
        moving = np.arange(size) < size - self.has_residuals
        blocks = transitions(np.r_[self.curvatures, [0] * self.has_residuals], rate, self.momentum)
        mean_step = np.block(
            [[np.diag(blocks[:, i, j]) for j in range(copies)] for i in range(copies)]
        )
        kick = rate**2 * np.outer(moving, moving)

        def step(moments: np.ndarray, rows: int) -> np.ndarray:
            added = self.batches.share(rows) * kick * self.noise(moments[..., :size, :size])
            # The same noise enters the error and the move.
            return mean_step @ moments @ mean_step.T + np.tile(added, (copies, copies))

        return step

    def _stepping_work(self, epochs: int) -> float:
        steps = epochs * (self.batches.whole + bool(self.batches.rest))
        return self.noise.work(steps) + steps * (4.0 * self.width**3 + _PYTHON_OVERHEAD)

    def _squaring_work(self, epochs: int) -> float:
        size = pairs(self.width)
        if size > _MOST_DENSE_PAIRS:
            return math.inf
        products = 1.5 * math.log2(self.batches.whole) * size**3
        building = self.noise.work(2 * size) + 100.0 * size * self.width**2
        return building + products + epochs * (4.0 * size**2 + _PYTHON_OVERHEAD / 20)
