"""Exact stability limits and loss curves of gradient descent on least squares.

Everything here assumes squared error, a constant rate and classical momentum, on your own columns.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxreg.theory.predictions import (
        best_learning_rate,
        best_momentum,
        condition_number,
        convergence_rate,
        loss_curve,
        max_learning_rate,
        noise_floor,
        spectrum,
    )

__all__ = [
    "best_learning_rate",
    "best_momentum",
    "condition_number",
    "convergence_rate",
    "loss_curve",
    "max_learning_rate",
    "noise_floor",
    "spectrum",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because every fit imports this package for `stability` alone.
    if name in __all__:
        return getattr(importlib.import_module("jaxreg.theory.predictions"), name)
    raise AttributeError(f"module 'jaxreg.theory' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
