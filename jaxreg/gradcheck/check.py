"""The public checks: validates their input, and looks nearby when the point itself tells little."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.errors import InputError
from jaxreg.gradcheck.point import Point, flatten
from jaxreg.gradcheck.report import GradientReport
from jaxreg.gradcheck.verdict import Doubt, judge

Function = Callable[[Any], Any]
NEARBY = 1e-2  # relative to each component
_SWAMPED = (
    "Rounding noise is larger than the gradient, at theta and nearby, so a wrong one would pass "
    "too. Check in float64, inside `with jax.enable_x64(True):`."
)


def check_gradient(f: Function, grad: Function | None, theta: Any) -> GradientReport:
    """Say whether ``grad(theta)`` is the gradient of ``f`` at ``theta``, and name the bug if not.

    Errors are measured against the rounding noise of each component, so there is no tolerance to
    set, whatever the dtype and the scale.

    Args:
        f: A JAX function from ``theta`` to a real scalar.
        grad: A function, in JAX or NumPy, that returns a gradient shaped like ``theta``. None
            checks ``jax.grad(f)``, and so the custom derivative rules inside ``f``.
        theta: An array, a number or a pytree of them.

    Raises:
        InputError: If ``f`` is not a scalar JAX function or ``theta`` is not real.

    Example:
        >>> report = check_gradient(lambda x: jnp.sum(x**2), lambda x: x, jnp.array([1.0, 3.0]))
        >>> report.kind, round(report.factor, 6)
        ('factor', 0.5)
    """
    if not callable(f) or not (grad is None or callable(grad)):
        raise InputError(
            "f and grad must be functions of theta, and grad may be None. To check an array g "
            "that is already computed, pass grad=lambda theta: g."
        )
    point = Point(theta)
    # A GPU would otherwise multiply float32 matrices with 10 bits, an error as large as many bugs.
    with jax.default_matmul_precision("highest"), np.errstate(all="ignore"):
        _require_scalar(f, point)
        report, doubt = judge(f, grad, point)
        if doubt is None:
            return report
        step = NEARBY * point.scale * np.random.default_rng(0).uniform(0.5, 1, point.size)
        other = Point(point.tree(point.flat + step))
        nearby, nearby_doubt = judge(f, grad, other)
        if doubt is nearby_doubt is Doubt.SWAMPED:
            return GradientReport("undecided", _SWAMPED)
        if report.ok and nearby.wrong and _varies(grad, point, other):
            note = "That is at a point nearby. At theta the gradient is zero, which hides the bug."
            return nearby.with_note(note)
    return _weigh(report, doubt, nearby)


def assert_gradient(f: Function, grad: Function | None, theta: Any) -> None:
    """Raise AssertionError with the report of `check_gradient`, unless the gradient is right.

    An undecided check raises too: a test that passed on it would have tested nothing.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    report = check_gradient(f, grad, theta)
    if not report.ok:
        raise AssertionError(str(report))


def _require_scalar(f: Function, point: Point) -> None:
    """Refuse an ``f`` that is not a JAX function with one real value."""
    theta = point.structure.unflatten(point.leaves)
    try:
        value = jax.eval_shape(lambda theta: f(theta), theta)
    except jax.errors.TracerArrayConversionError as error:
        raise InputError(
            "f passes theta to NumPy. Write f with jax.numpy; only grad may be plain NumPy."
        ) from error
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # Python branches on values
        value = jax.tree.map(jnp.asarray, f(jax.device_put(theta)))
    if getattr(value, "shape", None) != () or not jnp.issubdtype(value.dtype, jnp.floating):
        found = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", value)
        raise InputError(
            f"f must return one real floating-point number, but it returned {found}. "
            "Sum its output, or pick one element."
        )


def _varies(grad: Function | None, point: Point, other: Point) -> bool:
    """False for a stored array, which claims to be the gradient only at ``point``."""
    if grad is None:
        return True
    here, there = (flatten(jax.tree.leaves(grad(at.tree(at.flat)))) for at in (point, other))
    return not np.array_equal(here, there)


def _weigh(report: GradientReport, doubt: Doubt, nearby: GradientReport) -> GradientReport:
    """Combine a doubtful verdict with the one at a point nearby."""
    if nearby.kind == "undecided":
        return report
    if doubt is Doubt.NEAR_KINK:
        if not nearby.ok:
            return report
        message = "theta is within rounding of a kink of f, which explains the disagreement."
        report = GradientReport("undecided", message)
    if nearby.ok:
        return report.with_note("At a point nearby the gradient is right.")
    return report.with_note(f"At a point nearby the gradient is wrong: {nearby.message}")
