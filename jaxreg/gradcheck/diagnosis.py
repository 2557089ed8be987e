"""Names the kind of bug from the pattern of a gradient's errors."""

from typing import NamedTuple

import numpy as np

from jaxreg.gradcheck.point import Point
from jaxreg.gradcheck.report import Kind

# In units of rounding noise. experiments/gradient_checkers.py shows the gap that it sits in.
TOLERANCE = 10.0


class Diagnosis(NamedTuple):
    kind: Kind
    message: str
    factor: float | None = None


def in_noise_units(given: np.ndarray, expected: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each component's error: infinite if it is not a number, 0 if the truth is unknown."""
    errors = np.nan_to_num(abs(given - expected) / noise, nan=np.inf, posinf=np.inf)
    return np.where(np.isfinite(expected), errors, 0)


def common_factor(given: np.ndarray, expected: np.ndarray, noise: np.ndarray) -> float | None:
    """The c for which ``given`` is c times ``expected`` within noise, if there is one."""
    x, y = expected / noise, given / noise
    if not abs(x).max() > TOLERANCE:
        return None
    weights = x / abs(x).max()
    for factor in (-1.0, float(weights @ y / (weights @ x))):
        # The given formula has noise of its own, so a factor that explains a glaring error may
        # leave a little more than the tolerance.
        slack = np.clip(abs(factor - 1) * abs(x).max() / (100 * TOLERANCE), 1, 5)
        if factor != 0 and np.all(abs(y - factor * x) <= slack * TOLERANCE * max(1, abs(factor))):
            return factor
    return None


def diagnose(given: np.ndarray, expected: np.ndarray, noise: np.ndarray, point: Point) -> Diagnosis:
    """Explain a gradient that is wrong in at least one component."""
    wrong = np.flatnonzero(in_noise_units(given, expected, noise) > TOLERANCE)
    factor = common_factor(given, expected, noise)
    if factor == -1:
        return Diagnosis("sign", "The gradient has the wrong sign.", factor)
    if factor is not None:
        message = f"The gradient is {_describe(factor)} times the true one."
        return Diagnosis("factor", message, factor)

    # A noisy component can be half of a swap without being visibly wrong itself.
    for suspects in (wrong, np.arange(point.size)):
        holders = suspects[np.argsort(given[suspects])]
        owners = suspects[np.argsort(expected[suspects])]
        if np.all(abs(given[holders] - expected[owners]) <= TOLERANCE * noise[owners]):
            first = np.flatnonzero(holders == wrong[0])[0]
            holder, owner = point.name(holders[first]), point.name(owners[first])
            message = f"The values are right but misplaced: {holder} holds that of {owner}."
            return Diagnosis("swap", message)

    least = "" if np.isfinite(expected).all() else "At least "
    verb = "is" if wrong.size == 1 else "are"
    message = f"{least}{wrong.size} of {point.size} components {verb} wrong."
    factor = common_factor(given[wrong], expected[wrong], noise[wrong])
    if not np.isfinite(given[wrong]).all():
        message += " The gradient is not finite where the true one is."
    elif not given[wrong].any():
        message += " The gradient is zero there: a term may be missing."
    elif factor is not None and wrong.size > 1:
        message += f" Each is {_describe(factor)} times its true value."
    return Diagnosis("components", message)


def _describe(factor: float) -> str:
    """Enough digits to tell the factor from 1."""
    digits = 4 - np.log10(np.clip(abs(factor - 1), 1e-13, 1))
    return f"{factor:.{int(digits)}g}"
