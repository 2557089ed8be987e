"""Checks derivatives of any scalar JAX function, with no tolerance to set."""

from jaxreg.gradcheck.check import assert_gradient, check_gradient
from jaxreg.gradcheck.hessian import check_hessian
from jaxreg.gradcheck.report import GradientReport, Mismatch

__all__ = ["GradientReport", "Mismatch", "assert_gradient", "check_gradient", "check_hessian"]
