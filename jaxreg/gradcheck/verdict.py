"""Judges a gradient at one point."""

import enum
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.errors import InputError
from jaxreg.gradcheck import reference as references
from jaxreg.gradcheck.diagnosis import TOLERANCE, Diagnosis, diagnose, in_noise_units
from jaxreg.gradcheck.differences import MAX_COORDINATES, Differences, Sweep
from jaxreg.gradcheck.kinks import Surroundings, survey
from jaxreg.gradcheck.point import FLOAT64_ROUNDOFF, Point, flatten, roundoff
from jaxreg.gradcheck.program import Opaque, Traced, program
from jaxreg.gradcheck.reference import DIFFERENCES, Reference, projected, projected_noise
from jaxreg.gradcheck.report import GradientReport, Mismatch

MAX_LISTED = 10
# However unstable a gradient's formula, it is allowed no more than this many times the tolerance,
# or an error in the last three quarters of the digits of its largest component.
MAX_INSTABILITY = 1_000

Function = Callable[[Any], Any]


class Doubt(enum.Enum):
    """Why a second point is worth a look."""

    KINK = enum.auto()
    NEAR_KINK = enum.auto()
    STATIONARY = enum.auto()
    SWAMPED = enum.auto()  # the gradient is plain in float64, but below this dtype's noise


def judge(f: Function, grad: Function | None, point: Point) -> tuple[GradientReport, Doubt | None]:
    """Compare ``grad``, or JAX's own gradient if it is None, with the true gradient of ``f``."""
    if not np.isfinite(point.flat).all():
        return _undecided(f"{_names(~np.isfinite(point.flat), point)} is not finite."), None
    floor = float(point.units.min())
    if grad is not None:
        result = grad(point.tree(point.flat))
        if fault := point.shape_fault(result):
            return GradientReport("shape", fault), None
        parts = [np.asarray(part) for part in point.structure.flatten_up_to(result)]
        given = flatten(parts)
        floats = [part.dtype for part in parts if jnp.issubdtype(part.dtype, jnp.floating)]
        floor = max(floor, min(map(roundoff, floats), default=0))

    # Each of these programs returns f's value first, and then a gradient.
    automatic, source = _value_and_gradient(f, grad, point)
    if grad is None:
        given = automatic.as_written(point.flat)[1:]
    outputs, plain = automatic(point.flat), program(f, point)
    value = outputs[0] if np.isfinite(given).all() else plain.as_written(point.flat)[0]
    if not np.isfinite(value):
        return _undecided(f"f(theta) is {value}, so it has no gradient there."), None
    around = survey(automatic, floor)
    if reason := _why_not_smooth(around, point):
        return _undecided(reason), Doubt.KINK

    noise = automatic.noise(point.flat, floor)
    differences = Differences(plain, noise[0] * min(1.0, plain.unit / floor))
    if point.size <= MAX_COORDINATES:
        sweeps, probe = list(map(differences.coordinate, range(point.size))), differences.probe(0)
    else:
        sweeps = list(map(differences.probe, range(references.PROBES)))
        probe = sweeps[0]
    last_digit = np.maximum(point.units, floor) * np.nan_to_num(abs(outputs[1:]), posinf=0)
    first = Reference(outputs[1:], noise[1:] + last_digit + point.tiny, source)
    # Around a removable singularity the formula cancels, so only its noise shows another branch.
    isolated = around.isolated.any() or (around.noise[1:] > MAX_INSTABILITY * first.noise).any()
    truth = references.settle(first, differences, sweeps, bool(isolated))

    errors = in_noise_units(given, truth.gradient, truth.noise)
    if errors.max() > TOLERANCE and _could_be_rounding(given, truth, floor):
        if grad is None:
            truth = _allow_for(outputs[1:], 0 * truth.noise, given, truth)
        else:
            own = program(lambda theta: point.structure.flatten_up_to(grad(theta)), point)
            precise = own(point.flat) if isinstance(own, Traced) else given
            presummed = automatic.presummed_noise(point.flat, floor)[1:]
            own_noise = np.hypot(own.noise(point.flat, floor), presummed)
            truth = _allow_for(precise, own_noise, given, truth)
        errors = in_noise_units(given, truth.gradient, truth.noise)

    wrong, unknown = errors > TOLERANCE, ~np.isfinite(truth.gradient)
    overflows = abs(truth.gradient) * point.tiny > 4  # a dtype's largest number is 4 / tiny
    if overflows.any() or (unknown.any() and not wrong.any()):
        names = _names(unknown | overflows, point)
        return _undecided(f"No method gives a finite, reliable slope along {names}."), None

    doubt = None
    if wrong.any():
        diagnosis = diagnose(given, truth.gradient, truth.noise, point)
        reach = automatic.reach(point.flat, floor, TOLERANCE)[1:]
        crosses_kink = reach > 5 * TOLERANCE * truth.noise
        if np.all((crosses_kink & (abs(given - truth.gradient) < 2 * reach))[wrong]):
            doubt = Doubt.NEAR_KINK
    elif np.all(abs(truth.gradient) <= TOLERANCE * truth.noise):
        message = (
            "The gradient is right, but within rounding it is zero here, which hides a wrong sign "
            "or factor."
        )
        float64_noise = truth.noise * FLOAT64_ROUNDOFF / floor
        swamped = np.any(abs(truth.gradient) > MAX_INSTABILITY * TOLERANCE * float64_noise)
        diagnosis, doubt = Diagnosis("ok", message), Doubt.SWAMPED if swamped else Doubt.STATIONARY
    else:
        diagnosis = Diagnosis("ok", "The gradient is right to within rounding.")

    worst = np.argsort(-errors, kind="stable")[: min(MAX_LISTED, wrong.sum())]
    slope_tolerance = TOLERANCE * projected_noise(truth.noise, probe)
    report = GradientReport(
        *diagnosis,
        wrong=int(wrong.sum()),
        mismatches=tuple(
            Mismatch(int(i), point.name(i), *map(float, (given[i], truth.gradient[i], errors[i])))
            for i in worst
        ),
        error=float(errors.max()),
        reference=truth.source,
        comparisons=_comparisons(given, first, truth.noise, sweeps),
        taylor_order=differences.taylor_order(probe, projected(given, probe), slope_tolerance),
    )
    if truth.source != source and source != DIFFERENCES:
        report = report.with_note(
            f"JAX's {source} disagrees with finite differences of f: look at its custom derivative "
            "rules, at stop_gradient, and at both branches of each where."
        )
    return report, doubt


def _value_and_gradient(f: Function, grad: Function | None, point: Point) -> tuple[Opaque, str]:
    """A first guess at the truth: JAX's gradient, or else the given one, for differences to try."""
    if automatic := references.autodiff(f, point):
        return automatic
    if grad is None:
        raise InputError(
            "JAX cannot differentiate f, so grad=None leaves nothing to check. Pass a gradient, "
            "or call jax.grad(f)(theta) to see the cause."
        )
    both = program(lambda theta: (f(theta), point.structure.flatten_up_to(grad(theta))), point)
    return both, DIFFERENCES


def _why_not_smooth(around: Surroundings, point: Point) -> str | None:
    if around.undefined[0]:
        return "theta is on the edge of f's domain: f is not finite right next to it."
    if around.jumps[0] or around.isolated[0]:
        return "f jumps at theta, so it has no gradient there."
    if around.jumps.any():
        names = _names(around.jumps[1:], point)
        return (
            f"f has a kink at theta, or turns too sharply to follow: its slope along {names} jumps."
        )
    return None


def _could_be_rounding(given: np.ndarray, truth: Reference, unit: float) -> bool:
    largest = np.fmax.reduce(abs(truth.gradient))
    limit = np.maximum(MAX_INSTABILITY * TOLERANCE * truth.noise, unit**0.25 * largest)
    return bool(np.all(abs(given - truth.gradient) <= limit))


def _allow_for(
    precise: np.ndarray, own_noise: np.ndarray, given: np.ndarray, truth: Reference
) -> Reference:
    """Widen the noise by that of the given gradient, whose formula may round more than JAX's.

    ``precise`` is that formula in float64. Where it is right, the rest of the error is rounding.
    """
    noise = np.hypot(truth.noise, own_noise)
    if in_noise_units(precise, truth.gradient, noise).max() <= TOLERANCE:
        noise = np.maximum(noise, abs(given - precise))
    return truth._replace(noise=noise)


def _comparisons(
    given: np.ndarray, first: Reference, noise: np.ndarray, sweeps: list[Sweep]
) -> dict[str, float]:
    """The largest error against each method that gave an answer."""
    claimed = np.array([projected(given, sweep) for sweep in sweeps])
    along = np.array([projected_noise(noise, sweep) for sweep in sweeps])
    forward, slopes, errors = np.array([(s.forward, s.slope, s.error) for s in sweeps]).T
    methods = {first.source: (given, first.gradient, noise)}
    methods.setdefault("forward mode", (claimed, forward, along))
    methods[DIFFERENCES] = claimed, slopes, along + errors / TOLERANCE
    return {
        name: float(in_noise_units(*method).max())
        for name, method in methods.items()
        if np.isfinite(method[1]).any()
    }


def _undecided(reason: str) -> GradientReport:
    return GradientReport("undecided", reason)


def _names(flags: np.ndarray, point: Point) -> str:
    indices = np.flatnonzero(flags)
    more = f" and {indices.size - 3} more" if indices.size > 3 else ""
    return ", ".join(map(point.name, indices[:3])) + more
