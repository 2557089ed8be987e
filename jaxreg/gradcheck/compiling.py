"""Compiles the checker's programs, once for each distinct computation."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax

# For a small function, optimising takes far longer than all the runs of one check.
_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@dataclasses.dataclass(frozen=True)
class _Request:
    digest: bytes
    optimise: bool
    device: Any
    lowered: Any = dataclasses.field(compare=False)


def compile_for(function: Callable[..., Any], *args: Any, optimise: bool) -> Callable[..., Any]:
    """Compile ``function`` for arguments like ``args``.

    ``jax.jit`` caches by the identity of a function, which is new in every check. This caches by
    the lowered text, so the same loss on other data of the same shape compiles once.
    """
    leaves, structure = jax.tree.flatten(args)
    flat = jax.jit(
        lambda *leaves: function(*jax.tree.unflatten(structure, leaves)), keep_unused=True
    )
    lowered = flat.lower(*leaves)
    text = lowered.as_text()
    digest = hashlib.sha256(text.encode()).digest()
    request = _Request(digest, optimise, jax.default_device.value, lowered)
    # The text names neither a callback's Python function nor the values of hoisted constants.
    is_whole = "callback" not in text and "jax.const" not in text
    compiled = (_compile_once if is_whole else _compile)(request)
    return lambda *args: compiled(*jax.tree.leaves(args))


def _compile(request: _Request) -> Any:
    if request.optimise or jax.default_backend() != "cpu":
        return request.lowered.compile()
    try:
        return request.lowered.compile(_UNOPTIMISED)
    except jax.errors.JaxRuntimeError:  # XLA retires its options without notice
        return request.lowered.compile()


_compile_once = functools.lru_cache(maxsize=32)(_compile)
