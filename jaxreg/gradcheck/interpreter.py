"""Evaluates a jaxpr in float64, whatever dtype it was traced in.

Custom derivative rules and ``stop_gradient`` are dropped on the way, so differentiating the
result gives derivatives that owe nothing to them.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jaxreg.gradcheck.point import FLOAT64_ROUNDOFF, roundoff
from jaxreg.gradcheck.rounding import Rounding, apply_rounded, is_inexact

# A finite difference may step to where a loop never ends. The result there is NaN.
MAX_ITERATIONS = 10_000_000
_CALLS = frozenset(
    {"jit", "closed_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call"}
)
# These carry a small jaxpr of their own dtype, so they are built afresh.
_SCATTERS = {
    "scatter-add": lax.scatter_add,
    "scatter-sub": lax.scatter_sub,
    "scatter-mul": lax.scatter_mul,
    "scatter-min": lax.scatter_min,
    "scatter-max": lax.scatter_max,
}


def evaluate(
    jaxpr: Any, args: Sequence[Any], rounding: Rounding | None = None, consts: Any = None
) -> list[Any]:
    """Run an open or closed jaxpr, with a pattern of rounding errors if one is given."""
    consts = getattr(jaxpr, "consts", ()) if consts is None else consts
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    values = dict(zip(variables, map(_widen, [*consts, *args]), strict=True))

    def read(var: Any) -> Any:
        if isinstance(var, Literal):
            aval: Any = var.aval
            return _widen(np.asarray(var.val, aval.dtype))
        return values[var]

    for eqn in jaxpr.eqns:
        operands = [read(var) for var in eqn.invars]
        name = eqn.primitive.name
        if name in _NESTED:
            results = _NESTED[name](eqn, operands, rounding)
        elif rounding is None:
            results = _apply(eqn, *operands)
        else:
            results = apply_rounded(functools.partial(_apply, eqn), eqn, operands, rounding)
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Every equation of a jaxpr, nested ones included."""
    for eqn in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        yield eqn
        for inner in _inner_jaxprs(eqn):
            yield from equations(inner)


def attained_roundoff(jaxpr: Any) -> float:
    """The precision of ``evaluate``: float64's, unless some step cannot be widened."""
    narrow: list[Any] = [
        var.aval
        for eqn in equations(jaxpr)
        if _keeps_dtype(eqn) and any(is_inexact(var.aval) for var in eqn.invars)
        for var in eqn.outvars
        if is_inexact(var.aval)
    ]
    return max((roundoff(aval.dtype) for aval in narrow), default=FLOAT64_ROUNDOFF)


def _inner_jaxprs(eqn: JaxprEqn) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(list(eqn.params.values())) if hasattr(leaf, "eqns")]


def _keeps_dtype(eqn: JaxprEqn) -> bool:
    """Whether the step runs foreign code, or depends on the bits of its dtype."""
    name = eqn.primitive.name
    if name in _NESTED or name in _SCATTERS:
        return False
    foreign = "callback" in name or name in ("ffi_call", "bitcast_convert_type")
    return foreign or bool(_inner_jaxprs(eqn))


def _wide_dtype(dtype: Any) -> Any:
    if not isinstance(dtype, np.dtype) or not jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def _widen(x: Any) -> Any:
    if not is_inexact(x) or x.dtype == _wide_dtype(x.dtype):
        return x
    return x.astype(_wide_dtype(x.dtype))


def _apply(eqn: JaxprEqn, *operands: Any) -> list[Any]:
    primitive, params = eqn.primitive, eqn.params
    if primitive.name == "stop_gradient":
        return list(operands)
    if primitive.name.startswith("debug_"):
        return []  # a print in f would repeat hundreds of times
    if primitive.name in _SCATTERS:
        options = {key: params[key] for key in ("indices_are_sorted", "unique_indices", "mode")}
        scatter: Any = _SCATTERS[primitive.name]
        return [scatter(*operands, params["dimension_numbers"], **options)]
    if _keeps_dtype(eqn):
        avals: list[Any] = [var.aval for var in eqn.invars]
        pairs = zip(operands, avals, strict=True)
        narrowed = [x.astype(aval.dtype) if is_inexact(x) else x for x, aval in pairs]
        results = primitive.bind(*narrowed, **primitive.get_bind_params(params))
    else:
        params = {key: _wide_dtype(value) for key, value in params.items()}
        if "precision" in params:
            params["precision"] = None  # may name an algorithm for a narrower dtype
        results = primitive.bind(*operands, **params)
    return list(map(_widen, results if primitive.multiple_results else [results]))


def _call(eqn: JaxprEqn, operands: list[Any], rounding: Rounding | None) -> list[Any]:
    return evaluate(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], operands, rounding)


def _cond(eqn: JaxprEqn, operands: list[Any], rounding: Rounding | None) -> list[Any]:
    branches = [functools.partial(evaluate, b, rounding=rounding) for b in eqn.params["branches"]]
    if eqn.params.get("branches_platforms"):
        return branches[-1](operands[1:])  # the portable one of several equivalent versions
    return lax.switch(operands[0], branches, operands[1:])


def _while(eqn: JaxprEqn, operands: list[Any], rounding: Rounding | None) -> list[Any]:
    first = eqn.params["cond_nconsts"]
    second = first + eqn.params["body_nconsts"]
    # A loop that runs until its iterates settle would never end if they were disturbed, so a
    # clean copy of the state runs alongside and decides when to stop.
    patterns = [None] if rounding is None else [None, rounding]

    def active(states: list[list[Any]]) -> Any:
        return evaluate(eqn.params["cond_jaxpr"], operands[:first] + states[0])[0]

    def step(states: list[list[Any]]) -> list[list[Any]]:
        mask = active(states)  # has axes under vmap, where lanes finish at different times

        def advance(new: Any, old: Any) -> Any:
            return lax.select(lax.broadcast_in_dim(mask, old.shape, range(mask.ndim)), new, old)

        stepped = [
            evaluate(eqn.params["body_jaxpr"], operands[first:second] + state, pattern)
            for state, pattern in zip(states, patterns, strict=True)
        ]
        return jax.tree.map(advance, stepped, states) if mask.ndim else stepped

    count, states = lax.while_loop(
        lambda loop: (loop[0] < MAX_ITERATIONS) & jnp.any(active(loop[1])),
        lambda loop: (loop[0] + 1, step(loop[1])),
        (0, [operands[second:]] * len(patterns)),
    )
    ended = count < MAX_ITERATIONS
    return [jnp.where(ended, x, np.nan) if is_inexact(x) else x for x in states[-1]]


def _scan(eqn: JaxprEqn, operands: list[Any], rounding: Rounding | None) -> list[Any]:
    body = eqn.params["jaxpr"]

    def count_unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(var.aval.ndim == aval.ndim for var, aval in zip(outer, inner, strict=True))

    # Read from the shapes, because the parameters that say this differ between JAX versions.
    carried = count_unstacked(eqn.outvars, body.out_avals)
    fixed = count_unstacked(eqn.invars, body.in_avals) - carried

    def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = evaluate(body, operands[:fixed] + carry + row, rounding)
        return results[:carried], results[carried:]

    start, rows = operands[fixed : fixed + carried], operands[fixed + carried :]
    carry, stacked = lax.scan(step, start, rows, eqn.params["length"], eqn.params["reverse"])
    return carry + stacked


def _linear_solve(eqn: JaxprEqn, operands: list[Any], rounding: Rounding | None) -> list[Any]:
    lengths = eqn.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    inputs = operands[start : start + lengths.solve] + operands[sum(lengths) :]
    return evaluate(eqn.params["jaxprs"].solve, inputs, rounding)


_NESTED = dict.fromkeys(_CALLS, _call) | {
    "cond": _cond,
    "while": _while,
    "scan": _scan,
    "custom_linear_solve": _linear_solve,
}
