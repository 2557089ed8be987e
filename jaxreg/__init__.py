"""Linear regression by gradient descent, on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxreg.errors import ConvergenceWarning, DivergenceError, InputError, RankWarning

if TYPE_CHECKING:
    from jaxreg import plot, theory
    from jaxreg.core.losses import huber
    from jaxreg.core.model import mse, mse_gradient, mse_hessian, predict
    from jaxreg.estimator import LinearRegression as LinearRegression
    from jaxreg.files.models import load
    from jaxreg.files.table import read_table
    from jaxreg.gradcheck import assert_gradient, check_gradient, check_hessian
    from jaxreg.result import Fit
    from jaxreg.training.compare import compare
    from jaxreg.training.descend import descend
    from jaxreg.training.fit import fit
    from jaxreg.training.solve import solve
    from jaxreg.training.sweep import sweep

__version__ = "0.1.0"

# Without `LinearRegression`, so that a star import does not need scikit-learn.
__all__ = [
    "ConvergenceWarning",
    "DivergenceError",
    "Fit",
    "InputError",
    "RankWarning",
    "assert_gradient",
    "check_gradient",
    "check_hessian",
    "compare",
    "descend",
    "fit",
    "huber",
    "load",
    "mse",
    "mse_gradient",
    "mse_hessian",
    "plot",
    "predict",
    "read_table",
    "solve",
    "sweep",
    "theory",
]

# Names load on first use, so that `jaxreg --help` does not wait for JAX.
_HOMES = {
    **dict.fromkeys(["predict", "mse", "mse_gradient", "mse_hessian"], "core.model"),
    **dict.fromkeys(["check_gradient", "assert_gradient", "check_hessian"], "gradcheck"),
    **{name: f"training.{name}" for name in ["fit", "solve", "descend", "sweep", "compare"]},
    "huber": "core.losses",
    "Fit": "result",
    "load": "files.models",
    "read_table": "files.table",
    "LinearRegression": "estimator",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "theory"):
        return importlib.import_module(f"jaxreg.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxreg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
