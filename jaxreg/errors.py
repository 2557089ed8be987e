"""The errors and warnings that jaxreg raises."""

from typing import Any


class InputError(ValueError):
    """Data, an option or a file cannot be used. The message names the cause and the remedy."""


class DivergenceError(ArithmeticError):
    """The loss grew without bound.

    Attributes:
        fit: The run up to the epoch at which it was stopped.
        learning_rate: A rate at which the same call is stable, or None if none is known.
    """

    def __init__(self, message: str, fit: Any = None, learning_rate: float | None = None) -> None:
        super().__init__(message)
        self.fit = fit
        self.learning_rate = learning_rate


class ConvergenceWarning(UserWarning):
    """A tolerance, given or automatic, was not met within the budget of epochs."""


class RankWarning(UserWarning):
    """Some columns are constant or depend on others, so the data does not fix their values."""
