"""Finite differences over a sweep of steps, each with an estimate of its own error."""

from typing import NamedTuple

import numpy as np

from jaxreg.gradcheck.program import Opaque

RATIO = 4.0  # between neighbouring steps
SAFETY = 4.0  # on the estimate of the error
MAX_STEPS = 40
MAX_COORDINATES = 32  # with more components, differences are taken along random directions


class Sweep(NamedTuple):
    """The slope of f along one direction."""

    direction: np.ndarray
    steps: np.ndarray  # from large to small
    rises: np.ndarray  # f(theta + step * direction) - f(theta)
    step: float  # the one that gave the best estimate
    slope: float
    error: float  # a bound on the error of the slope; infinite if no step was usable
    forward: float  # the slope in forward mode, with custom rules ignored


class Differences:
    """Takes differences of ``f``, whose values carry an error of about ``noise``."""

    def __init__(self, f: Opaque, noise: float) -> None:
        self.f, self.noise, self.point = f, noise, f.point

    def coordinate(self, index: int) -> Sweep:
        """Sweep one component. It may vary on the scale of its value or on a scale of 1."""
        scale = self.point.scale[index]
        direction = np.zeros(self.point.size)
        direction[index] = 1
        return self._sweep(direction, max(scale, 1), min(scale, 1))

    def probe(self, seed: int) -> Sweep:
        """Sweep a random direction in which every component has a fair share."""
        rng = np.random.default_rng(seed)
        size = self.point.size
        lengths = self.point.scale
        if size > MAX_COORDINATES:  # probes are then the only test of a component near zero
            leaves = [leaf.ravel() for leaf in self.point.split(lengths) if leaf.size]
            lengths = np.concatenate([np.maximum(leaf, np.median(leaf)) for leaf in leaves])
        shares = rng.choice([-1, 1], size) * rng.uniform(0.5, 1, size)
        direction = shares * lengths
        return self._sweep(direction, max(1, 1 / abs(direction).max()), 1)

    def locate(self, gradient: np.ndarray, probe: Sweep) -> int:
        """Bisect a probe that contradicts ``gradient`` down to one component that does."""

        def discrepancy(indices: np.ndarray) -> float:
            step = np.zeros(self.point.size)
            step[indices] = probe.step * probe.direction[indices]
            ahead, behind = self._values(step, np.array([1, -1]))
            return abs((ahead - behind) / 2 - gradient[indices] @ step[indices])

        suspects = np.arange(self.point.size)
        while suspects.size > 1:
            suspects = max(np.array_split(suspects, 2), key=discrepancy)
        return int(suspects[0])

    def taylor_order(self, probe: Sweep, slope: float, tolerance: float) -> float | None:
        """The power of the step at which f's linear model fails: 2 if right, 1 if wrong."""
        remainders = abs(probe.rises - probe.steps * slope)
        clear = remainders > SAFETY * (SAFETY * self.noise + probe.steps * tolerance)
        pairs = np.flatnonzero(clear[:-1] & clear[1:] & np.isfinite(remainders[:-1]))
        if pairs.size == 0:
            return None
        last = pairs[-1]
        return float(np.log(remainders[last] / remainders[last + 1]) / np.log(RATIO))

    def _values(self, direction: np.ndarray, steps: np.ndarray) -> np.ndarray:
        flat = self.point.flat
        return np.array([self.f.along(flat + step * direction, direction)[0] for step in steps])

    def _sweep(self, direction: np.ndarray, longest: float, shortest: float) -> Sweep:
        if self.f.may_not_end:  # stay close: no component changes its sign
            used = direction != 0
            longest = np.min(self.point.scale[used] / abs(direction[used])) / RATIO
            shortest = min(shortest, longest * RATIO)
        top, bottom = np.log([longest, shortest * self.f.unit**0.7]) / np.log(RATIO)
        steps = RATIO ** np.arange(np.floor(top) - 1, bottom, -1)[:MAX_STEPS]
        value, forward = self.f.along(self.point.flat, direction)
        ahead, behind = self._values(direction, steps), self._values(direction, -steps)
        central = (ahead - behind) / (2 * steps)
        # Richardson's extrapolation cancels the error in step ** 2.
        slopes, inner = central[1:] + np.diff(central) / (RATIO**2 - 1), steps[1:]
        change = abs(np.diff(slopes))
        slopes, inner = slopes[:-1], inner[:-1]
        # Whatever unevenness a small step met is also there, unseen, inside every larger one.
        unevenness = np.fmax.accumulate((change * inner)[::-1])[::-1]
        rounding = self.noise + self.f.unit * (abs(ahead) + abs(behind))[1:-1]
        errors = SAFETY * (unevenness + rounding) / inner
        errors[~np.isfinite(errors + change)] = np.inf
        best = np.argmin(errors)
        return Sweep(
            direction, steps, ahead - value, inner[best], slopes[best], errors[best], forward
        )
