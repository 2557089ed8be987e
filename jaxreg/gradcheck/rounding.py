"""A model of rounding: each inexact operation is disturbed as much as its dtype could disturb it.

The disturbance is a hash of the operands, as true rounding error is. So equal values stay equal,
which the gradient of ``max`` relies on, and no random state is threaded through loops.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxreg.gradcheck.point import roundoff

_DTYPES = (jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64)
# Primitives that only move, compare or choose values.
_EXACT = """abs argmax argmin bitcast_convert_type broadcast_in_dim ceil clamp complex concatenate
    conj copy cummax cummin device_put dynamic_slice dynamic_update_slice floor gather imag max min
    neg nextafter optimization_barrier pad real reduce_max reduce_min reduce_window_max
    reduce_window_min reshape rev round scatter select_n sharding_constraint sign slice sort split
    squeeze stack stop_gradient tile top_k transpose unstack"""
EXACT = frozenset(_EXACT.split())
SUMS = frozenset({"add", "add_any", "sub"})
CORRECTLY_ROUNDED = frozenset({"mul", "div", "sqrt", "square", "convert_element_type"})
# exp, tanh and their like are a few units off in every fast math library.
LIBRARY_ERROR = 3.0
# Shifting the hash's multiplier makes it zero for numbers of up to 12 significant bits. Labels,
# masks and counts are exact in any dtype, and must still pass a test such as ``label == 1``.
_SHORT_NUMBER_SHIFT = 23


class Rounding(NamedTuple):
    """One random pattern of rounding errors."""

    multipliers: Any  # of two independent multiply-shift hashes
    amplitudes: Any  # the largest relative error, for each of _DTYPES


def draw(rng: np.random.Generator, gain: float, floor: float) -> Rounding:
    """Errors of ``gain`` times each dtype's roundoff, or times ``floor`` if that is larger."""
    odd = rng.integers(0, 2**62, 2) | 1
    amplitudes = [np.float64(gain * max(roundoff(dtype), floor)) for dtype in _DTYPES]
    return Rounding(tuple(odd << _SHORT_NUMBER_SHIFT), tuple(amplitudes))


def is_inexact(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.inexact)


def apply_rounded(
    apply: Callable[..., list[Any]], eqn: JaxprEqn, operands: Sequence[Any], rounding: Rounding
) -> list[Any]:
    """Evaluate ``apply(*operands)``, in float64, with the errors that ``eqn``'s dtype allows."""
    name = eqn.primitive.name
    inputs = [x for x in operands if is_inexact(x)]
    outputs: list[Any] = [var.aval for var in eqn.outvars if is_inexact(var.aval)]
    if name in EXACT or not inputs or not outputs:
        return apply(*operands)
    originals: list[Any] = [var.aval for var in eqn.invars if is_inexact(var.aval)]
    unit = max(roundoff(aval.dtype) for aval in originals + outputs)
    amplitude = rounding.amplitudes[int(np.argmin([abs(roundoff(d) - unit) for d in _DTYPES]))]

    def disturb(x: Any, bits: Any, growth: float = 1.0, which: int = 0) -> Any:
        uniform = lax.convert_element_type(lax.mul(bits, rounding.multipliers[which]), np.float64)
        error = lax.mul(uniform, lax.mul(amplitude, np.float64(growth / 2**63)))
        return lax.mul(x, lax.convert_element_type(lax.add(error, np.float64(1)), x.dtype))

    if name in SUMS:
        # Disturbing the terms exposes cancellation, and covers data that was itself rounded.
        bits = lax.sub(*map(_bits, inputs))
        return apply(*(disturb(x, bits, which=i) for i, x in enumerate(operands)))
    terms = _terms_per_output(eqn)
    if terms is None:
        bits = functools.reduce(lax.add, map(_bits, inputs))
        growth = 1.0 if name in CORRECTLY_ROUNDED else LIBRARY_ERROR
        return [disturb(y, bits, growth) for y in apply(*operands)]
    growth = _growth(terms)
    results = apply(*(disturb(x, _bits(x), growth) if is_inexact(x) else x for x in operands))
    return [disturb(y, _bits(y), growth) if is_inexact(y) else y for y in results]


def largest_growth(eqns: Iterable[JaxprEqn]) -> float:
    """How many roundoffs the longest sum among ``eqns`` gathers."""
    sums = (eqn for eqn in eqns if eqn.primitive.name in ("dot_general", "reduce_sum"))
    return _growth(max((_terms_per_output(eqn) or 1 for eqn in sums), default=1))


def _growth(terms: float) -> float:
    """A long sum gathers error like a random walk, whether its terms cancel or not."""
    return max(1.0, math.sqrt(terms) / 2)


def _bits(x: Any) -> Any:
    real = x.real + x.imag if jnp.iscomplexobj(x) else x
    return lax.bitcast_convert_type(real, np.int64)


def _terms_per_output(eqn: JaxprEqn) -> float | None:
    """About how many terms meet in one element of the result; None for an elementwise step."""
    name = eqn.primitive.name
    shapes = [getattr(var.aval, "shape", ()) for var in eqn.invars]
    result = getattr(eqn.outvars[0].aval, "shape", ())
    largest = max(map(math.prod, shapes))
    if name == "dot_general":
        (contracted, _), _ = eqn.params["dimension_numbers"]
        return math.prod(shapes[0][axis] for axis in contracted)
    if name == "conv_general_dilated":
        return math.prod(shapes[1]) / shapes[1][eqn.params["dimension_numbers"].rhs_spec[0]]
    if name.startswith(("reduce", "scatter")):
        return largest / max(1, math.prod(result))
    mixes = name.startswith("cum") or name in ("cholesky", "triangular_solve", "fft")
    broadcasts = all(
        len(shape) in (0, len(result))
        and all(n in (1, m) for n, m in zip(shape, result, strict=False))
        for shape in shapes
    )
    if not mixes and len(eqn.outvars) == 1 and result in shapes and broadcasts:
        return None
    return max(max(shape, default=1) for shape in shapes)
