"""Linear regression by gradient descent, on JAX."""

import importlib
from typing import Any

# Names load on first use, so that `jaxreg --help` does not wait for JAX.
_HOMES = {
    "core.model": ["predict", "mse", "mse_gradient", "mse_hessian"],
    "core.losses": ["huber"],
    "training.descend": ["descend"],
    "training.fit": ["fit"],
    "training.solve": ["solve"],
    "training.sweep": ["sweep"],
    "training.compare": ["compare"],
    "result": ["Fit"],
    "files.models": ["load"],
    "files.table": ["read_table"],
    "gradcheck": ["check_gradient", "assert_gradient"],
    "estimator": ["LinearRegression"],
    "errors": ["InputError", "DivergenceError", "ConvergenceWarning", "RankWarning"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_SUBMODULES = ["theory", "plot"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"jaxreg.{name}")
    if name in _HOME_OF:
        return getattr(importlib.import_module(f"jaxreg.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
