"""Establishes the true gradient from reverse mode, forward mode and finite differences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.gradcheck.diagnosis import TOLERANCE, common_factor
from jaxreg.gradcheck.differences import MAX_COORDINATES, Differences, Sweep
from jaxreg.gradcheck.point import Point
from jaxreg.gradcheck.program import Opaque, Traced, program

PROBES = 3
MAX_FORWARD = 2_000  # forward mode makes one pass for each component
MAX_REPAIRS = 200  # components that may be replaced one at a time by finite differences
MAX_BISECTIONS = 4

DIFFERENCES = "finite differences"
WITHOUT_RULES = "autodiff without custom rules"


class Reference(NamedTuple):
    """The gradient that the given one is compared with."""

    gradient: np.ndarray
    noise: np.ndarray
    source: str


def autodiff(f: Callable[[Any], Any], point: Point) -> tuple[Opaque, str] | None:
    """JAX's own value and gradient as one program, and the name of the mode that gave it."""

    def forward(theta: Any) -> Any:
        return f(theta), jax.jacfwd(f)(theta)

    modes: dict[str, Callable[[Any], Any]] = {"reverse mode": jax.value_and_grad(f)}
    if point.size <= MAX_FORWARD:
        modes["forward mode"] = forward  # for while loops, which have no reverse mode
    for name, function in modes.items():
        candidate = program(function, point)
        try:
            if not isinstance(candidate, Traced):
                candidate(point.flat)
        except (ValueError, TypeError, NotImplementedError):
            continue
        return candidate, name
    return None


def projected(vector: np.ndarray, sweep: Sweep) -> float:
    used = sweep.direction != 0  # a NaN in another component must not spread
    return float(vector[used] @ sweep.direction[used])


def projected_noise(noise: np.ndarray, sweep: Sweep) -> float:
    """Errors of different components add like a random walk along a random direction."""
    return float(np.hypot.reduce(abs(noise * sweep.direction)))


def settle(
    candidate: Reference, differences: Differences, sweeps: list[Sweep], isolated: bool
) -> Reference:
    """Keep ``candidate`` unless finite differences contradict it, and replace it if they do.

    ``isolated`` says that autodiff gives another answer at the point than all around it, as
    ``where(x == 0, ...)`` makes it do. Forward mode shares that fault, so it has no vote then.
    """

    def contradicts(sweep: Sweep, reference: Reference) -> bool:
        slope = projected(reference.gradient, sweep)
        tolerance = TOLERANCE * projected_noise(reference.noise, sweep)
        if not isolated and abs(slope - sweep.forward) <= tolerance:
            return False  # two exact methods outvote differences, which miss very fine detail
        return bool(np.isfinite(sweep.error)) and not (
            abs(slope - sweep.slope) <= tolerance + sweep.error
        )

    def objections(reference: Reference) -> list[Sweep]:
        return [sweep for sweep in sweeps if contradicts(sweep, reference)]

    if not objections(candidate):
        return candidate
    point, f = differences.point, differences.f
    if point.size <= MAX_COORDINATES:
        return _measured(candidate, dict(enumerate(sweeps)))

    plain = f.gradient_without_rules(point.flat) if isinstance(f, Traced) else None
    if plain is not None and np.isfinite(plain).all():
        replacement = Reference(plain, candidate.noise + point.units * abs(plain), WITHOUT_RULES)
        if not objections(replacement):
            return replacement
    if point.size <= MAX_REPAIRS:
        return _measured(candidate, {i: differences.coordinate(i) for i in range(point.size)})

    slopes, errors = np.array([_best_slope(sweep) for sweep in sweeps]).T
    claimed = np.array([projected(candidate.gradient, sweep) for sweep in sweeps])
    noise = np.array([projected_noise(candidate.noise, sweep) for sweep in sweeps])
    if factor := common_factor(claimed, slopes, noise + errors / TOLERANCE):
        uncertainty = np.min(errors / abs(slopes)) * abs(candidate.gradient)
        noise = (candidate.noise + uncertainty / TOLERANCE) / abs(factor)
        return Reference(candidate.gradient / factor, noise, DIFFERENCES)

    broken = np.flatnonzero(~np.isfinite(candidate.gradient))[:MAX_REPAIRS]
    repaired = _measured(candidate, {int(i): differences.coordinate(i) for i in broken})
    for _ in range(MAX_BISECTIONS):
        if remaining := objections(repaired):
            index = differences.locate(repaired.gradient, remaining[0])
            repaired = _measured(repaired, {index: differences.coordinate(index)})
    if objections(repaired):
        # More is wrong than could be found, so only the measured components are known.
        unchanged = repaired.gradient == candidate.gradient
        return repaired._replace(gradient=np.where(unchanged, np.nan, repaired.gradient))
    return repaired


def _best_slope(sweep: Sweep) -> tuple[float, float]:
    """A slope and its error: forward mode's, where differences confirm it."""
    if not np.isfinite(sweep.error):
        return np.nan, 0.0
    confirmed = abs(sweep.forward - sweep.slope) <= sweep.error
    return sweep.forward if confirmed else sweep.slope, sweep.error


def _measured(reference: Reference, sweeps: dict[int, Sweep]) -> Reference:
    """Replace components of ``reference`` with the slopes measured along them."""
    gradient, noise = reference.gradient.copy(), reference.noise.copy()
    for index, sweep in sweeps.items():
        gradient[index], error = _best_slope(sweep)
        noise[index] += error / TOLERANCE
    return Reference(gradient, noise, DIFFERENCES)
