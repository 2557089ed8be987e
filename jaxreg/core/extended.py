"""The least-squares residual and gradient, with about 90 bits in place of float64's 53.

Each operand is scaled into [-1, 1] and cut into two short integers and a remainder. Products of
the integers, and their sums, are exact in float64, so ordinary matrix products do the work. The
code runs on NumPy and JAX arrays alike.
"""

import operator
from collections.abc import Callable
from typing import Any

Pair = tuple[Any, Any]  # the unevaluated sum of a high and a low part
Slices = tuple[Any, Any, Any]


def two_sum(a: Any, b: Any) -> Pair:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def add(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + a[1] + b[1])


def gradient_and_error(table: Any, weights: Any, high: Any, low: Any) -> Pair:
    """With r = table @ (high + low), the vector table' (w r) followed by r' (w r)."""
    xp = table.__array_namespace__()
    bits = (52 - max(table.shape).bit_length()) // 2  # leaves room for the longest sum
    units = _unit(xp, xp.max(abs(table), axis=0), bits)
    columns = _cut(xp, table / units, bits)

    def times(matrix: Slices, vector: Pair, product: Callable[[Any, Any], Any]) -> Pair:
        unit = _unit(xp, xp.max(abs(vector[0])), bits)
        first, second, rest = _cut(xp, vector[0] / unit, bits)
        rest = rest + vector[1] / unit * 2.0**bits
        step = 2.0**-bits
        middle = product(matrix[0], second) + product(matrix[1], first)
        small = (
            product(matrix[0], rest)
            + product(matrix[1], (second + rest) * step)
            + product(matrix[2], first + (second + rest) * step)
        )
        top, lost = two_sum(product(matrix[0], first), middle * step)
        return two_sum(top * unit, (lost + small * step) * unit)

    weighted = residual = times(columns, (high * units, low * units), operator.matmul)
    if weights is not None:
        unit = _unit(xp, xp.max(weights), bits)
        top, lost = times(_cut(xp, weights / unit, bits), residual, operator.mul)
        weighted = (top * unit, lost * unit)
    top, lost = times(columns, weighted, lambda matrix, vector: vector @ matrix)
    return xp.append(top * units, residual[0] @ weighted[0]), xp.append(lost * units, 0.0)


def _unit(xp: Any, largest: Any, bits: int) -> Any:
    """The power of two of which `largest` is fewer than 2**bits."""
    # By masking the bits: JAX's `ldexp` calls `pow`, which a GPU does not compute exactly.
    power = (largest.view(xp.int64) & (0x7FF << 52)).view(xp.float64)
    return xp.where(power > 0, power, 1.0) * 2.0 ** (1 - bits)


def _cut(xp: Any, values: Any, bits: int) -> Slices:
    """values = first + (second + rest) / 2**bits, where first and second are whole numbers."""
    first = xp.rint(values)
    rest = (values - first) * 2.0**bits
    second = xp.rint(rest)
    return first, second, rest - second
