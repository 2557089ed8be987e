"""Asks XLA's CPU backend to compile a whole loop as one kernel."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dispatching each operation of a small step costs more than its arithmetic.

    XLA gives small loops this same mark by itself, but in JAX 0.10 only if they touch under 1 KB.
    The kernel is single-threaded and cannot sort, scatter or call out, so it is kept for small
    steps of built-in losses and optimizers. A backend that does not know the mark ignores it.
    """

    def marked(*arguments: Any) -> Any:
        result = jax.jit(function)(*arguments)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return marked
