"""A user's function as a map between float64 vectors, which can estimate its own rounding noise."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.gradcheck import rounding
from jaxreg.gradcheck.compiling import compile_for
from jaxreg.gradcheck.interpreter import attained_roundoff, equations, evaluate
from jaxreg.gradcheck.point import Point, flatten

SAMPLES = 16
# Disturbances are scaled to this many roundoffs of the arithmetic that carries them: enough to
# register, and too little to cross a kink.
HEADROOM = 16
LARGE_ARRAY = 20_000


class Opaque:
    """A function that can only be called: NumPy code, or JAX with Python branches on values.

    Attributes:
        unit: The roundoff of the arithmetic in which it runs.
        may_not_end: Whether it may hold a loop that ends only for suitable inputs.
    """

    def __init__(self, function: Callable[[Any], Any], point: Point) -> None:
        self.function, self.point = function, point
        self.unit = float(point.units.max())
        self.may_not_end = True
        self._growth = 1.0

    def as_written(self, flat: np.ndarray) -> np.ndarray:
        """The result in the user's own precision."""
        return flatten(jax.tree.leaves(self.function(self.point.tree(flat))))

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        """The result, as precisely as it can be had."""
        return self.as_written(flat)

    def along(self, flat: np.ndarray, direction: np.ndarray) -> tuple[float, float]:
        """The first output, and its forward-mode slope without custom rules (NaN if unknown)."""
        return self(flat)[0], np.nan

    def noise(self, flat: np.ndarray, floor: float) -> np.ndarray:
        """The typical rounding error of each output, with a roundoff of at least ``floor``."""
        rng = np.random.default_rng(0)
        unit = max(self.unit, floor)
        # At this distance roundings are independent, and curvature is still below them.
        distance = unit**0.6
        shifts, steps = distance * self.point.scale * rng.uniform(-1, 1, (2, SAMPLES, flat.size))
        ahead, middle, behind = (
            np.array([self(x) for x in flat + shifts + side * steps]) for side in (1, 0, -1)
        )
        # Half of all second differences of rounded values are exactly zero, so a median fails.
        roughness = np.quantile(abs(ahead - 2 * middle + behind), 0.9, axis=0) / 2
        centre = self(flat)
        sensitivity = np.median(abs(ahead - behind), axis=0) * unit / distance
        # Cancellation, as in 1 - sigmoid(40), can freeze an output that varies elsewhere.
        frozen = sensitivity == 0
        if frozen.any():
            frozen &= self(flat / 16) != centre
        absorbed = frozen * unit * np.fmax.reduce(abs(centre))
        return np.nan_to_num(roughness + sensitivity + absorbed, posinf=0)

    def presummed_noise(self, flat: np.ndarray, floor: float) -> np.ndarray:
        """The noise of an equivalent formula that sums over the data first, as a Gram matrix does.

        The error of such a sum is frozen into a constant, where no rerun shows it. It acts as
        an error of the same relative size in theta.
        """
        distance = HEADROOM * self.unit
        shares = np.random.default_rng(0).uniform(-1, 1, (SAMPLES, flat.size))
        changes = np.array([self(x) for x in flat * (1 + distance * shares)]) - self(flat)
        response = np.nan_to_num(np.median(abs(changes), axis=0), posinf=0) / distance
        return response * floor * self._growth

    def reach(self, flat: np.ndarray, floor: float, gain: float) -> np.ndarray:
        """How far ``gain`` times the rounding errors can move each output, across kinks too."""
        return np.fmax.reduce(abs(self._deviations(flat, floor, gain)), axis=0)

    def _deviations(self, flat: np.ndarray, floor: float, gain: float) -> np.ndarray:
        rng = np.random.default_rng(0)
        spread = gain * np.maximum(self.point.units, floor) * flat
        points = (flat + spread * rng.uniform(-1, 1, flat.size) for _ in range(SAMPLES))
        samples = [self._disturbed(x, rounding.draw(rng, gain, floor)) for x in points]
        return np.array(samples) - self(flat)

    def _disturbed(self, flat: np.ndarray, pattern: rounding.Rounding) -> np.ndarray:
        return self(flat)


class Traced(Opaque):
    """A function whose every operation is known, and is rerun in float64.

    It is traced under the caller's settings, because x64 changes what a function means: the
    dtypes of its loop carries, and the random numbers that it draws.
    """

    def __init__(self, function: Callable[[Any], Any], point: Point) -> None:
        super().__init__(function, point)
        closed = jax.make_jaxpr(lambda *leaves: function(point.structure.unflatten(leaves)))(
            *point.leaves
        )
        self._jaxpr = closed.jaxpr
        self._consts = [jax.device_put(const) for const in closed.consts]
        self.unit = attained_roundoff(closed)
        self.may_not_end = any(eqn.primitive.name == "while" for eqn in equations(closed))
        self._growth = rounding.largest_growth(equations(closed))
        sizes = (getattr(var.aval, "size", 0) for eqn in equations(closed) for var in eqn.outvars)
        self._large = max(sizes, default=0) > LARGE_ARRAY
        self._no_errors = rounding.draw(np.random.default_rng(0), gain=0, floor=0)

    def as_written(self, flat: np.ndarray) -> np.ndarray:
        def run(consts: list[Any], leaves: list[Any]) -> list[Any]:
            return jax.core.eval_jaxpr(self._jaxpr, consts, *leaves)

        pairs = zip(self.point.split(flat), self.point.leaves, strict=True)
        args = self._consts, [part.astype(leaf.dtype) for part, leaf in pairs]
        return flatten(compile_for(run, *args, optimise=self._large)(*args))

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        return self._disturbed(flat, self._no_errors)

    def along(self, flat: np.ndarray, direction: np.ndarray) -> tuple[float, float]:
        value, slope = self._value_and_slope(flat, direction)
        return value, slope

    def noise(self, flat: np.ndarray, floor: float) -> np.ndarray:
        gain = HEADROOM * min(1.0, self.unit / floor)
        deviations = self._deviations(flat, floor, gain) / gain
        finite = np.isfinite(deviations)  # a disturbance may leave the function's domain
        length = np.hypot.reduce(np.where(finite, deviations, 0), axis=0)
        return length / np.sqrt(np.maximum(1, finite.sum(axis=0)))

    def gradient_without_rules(self, flat: np.ndarray) -> np.ndarray | None:
        """Reverse mode on the first output with custom rules ignored, if that is possible."""

        def gradient(consts: list[Any], flat: Any) -> Any:
            return jax.grad(lambda x: self._run(consts, x)[0])(flat)

        try:
            return self._compile(gradient, flat)(flat)
        except (ValueError, TypeError, NotImplementedError):
            return None

    def _disturbed(self, flat: np.ndarray, pattern: rounding.Rounding) -> np.ndarray:
        return self._run_disturbed(flat, pattern)

    def _run(self, consts: list[Any], flat: Any, pattern: rounding.Rounding | None = None) -> Any:
        results = evaluate(self._jaxpr, self.point.split(flat), pattern, consts)
        return jnp.concatenate([jnp.ravel(result) for result in results], dtype=np.float64)

    @functools.cached_property
    def _run_disturbed(self) -> Callable[..., np.ndarray]:
        return self._compile(self._run, self.point.flat, self._no_errors)

    @functools.cached_property
    def _value_and_slope(self) -> Callable[..., np.ndarray]:
        def both(consts: list[Any], flat: Any, direction: Any) -> Any:
            return jnp.stack(jax.jvp(lambda x: self._run(consts, x)[0], (flat,), (direction,)))

        def value_only(consts: list[Any], flat: Any, direction: Any) -> Any:
            return jnp.stack([self._run(consts, flat)[0], np.nan])

        try:
            return self._compile(both, self.point.flat, self.point.flat)
        except (ValueError, TypeError, NotImplementedError):  # a step has no derivative of its own
            return self._compile(value_only, self.point.flat, self.point.flat)

    def _compile(self, function: Callable[..., Any], *example: Any) -> Callable[..., np.ndarray]:
        with jax.enable_x64(True):
            compiled = compile_for(function, self._consts, *example, optimise=self._large)

        def run(*args: Any) -> np.ndarray:
            with jax.enable_x64(True):
                return np.asarray(compiled(self._consts, *args))

        return run


def program(function: Callable[[Any], Any], point: Point) -> Opaque:
    """Trace ``function`` if it can be traced."""
    try:
        return Traced(function, point)
    except Exception:  # NumPy code fails on tracers in many ways; a true fault recurs when called
        return Opaque(function, point)
