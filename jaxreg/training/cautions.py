"""The warnings that come with a result."""

import warnings

import numpy as np

from jaxreg.core.monitor import CONVERGED, Monitor
from jaxreg.core.recipe import Numbers
from jaxreg.data.basis import Basis
from jaxreg.data.source import Source
from jaxreg.errors import ConvergenceWarning, RankWarning
from jaxreg.result import Fit

_NAMES_SHOWN = 12


def warn_of_rank(basis: Basis, source: Source, stacklevel: int) -> None:
    def listed(columns: np.ndarray) -> str:
        shown = columns[:_NAMES_SHOWN]
        names = [repr(source.names[j]) if source.names else f"x{j + 1} (X[:, {j}])" for j in shown]
        more = f" and {len(columns) - len(shown):,} more" if len(columns) > len(shown) else ""
        return ", ".join(names) + more

    findings = []
    if len(basis.constant):
        findings.append(f"Constant columns get the coefficient 0: {listed(basis.constant)}.")
    if len(basis.dependent):
        findings.append(
            f"These columns are linearly dependent: {listed(basis.dependent)}. The data does not "
            "fix their coefficients, so they are the minimum-norm ones. To choose, drop a column "
            "or set l2."
        )
    if findings:
        warnings.warn(" ".join(findings), RankWarning, stacklevel=stacklevel + 1)


def warn_if_short(fit: Fit, numbers: Numbers, monitor: Monitor, stacklevel: int) -> None:
    if fit.status == "finished" and monitor.status == CONVERGED:
        message = (
            f"The loss all but stopped falling at epoch {fit.epochs:,}, well above its lowest. "
            "Change the learning rate, give a number of epochs, or leave learning_rate, optimizer "
            "and precondition out and jaxreg will reach the optimum."
        )
    elif fit.status == "finished" and numbers.tol >= 0:
        message = (
            f"The loss had not settled at its lowest after {fit.epochs:,} epochs (tol="
            f"{float(numbers.tol):g}). Allow more epochs, or leave learning_rate, optimizer and "
            "precondition out and jaxreg will reach the optimum."
        )
    elif fit.loss > (10 if fit.options.get("batch_size") else 2) * monitor.reference:
        message = (
            f"The loss ended at {fit.loss:.3g}, far above the {fit.losses[0]:.3g} that it began "
            "with. Lower the learning rate, or allow more epochs."
        )
    else:
        return
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)
