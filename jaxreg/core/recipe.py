"""What a run does, split by what is compiled in (`Algorithm`) and what is traced (`Numbers`)."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import optax
from jax import Array

from jaxreg.core.losses import Loss, Squared


class Numbers(NamedTuple):
    """Changing these compiles nothing, and a sweep maps over them."""

    rate: Any  # None under a schedule, or where the optimizer holds its own
    arguments: dict[str, Any]  # the optimizer factory's other numbers
    penalty: Any  # adds sum(penalty * params**2); None for no penalty
    seed: Any
    tol: Any  # negative for none
    patience: Any  # 0 for none
    last_epoch: Any


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """The structure of a run. Each distinct value is compiled once per shape of data."""

    loss: Loss
    optimizer: Any  # an optax transformation, or a factory that takes the rate first
    schedule: Callable[[Array], Array] | None = None
    flags: tuple[tuple[str, Any], ...] = ()  # the factory's arguments that cannot be traced
    batch_size: int | None = None
    shuffle: bool = True
    replace: bool = False
    average: bool = False
    record: bool = False
    window: int = 3  # the epochs without progress after which a run has converged
    anchored: bool = False  # variance-reduced mini-batches, with a self-tuning rate
    relents: bool = False  # the tolerance is automatic, and loosens if the run drags on
    blocked: bool = False  # where per-sample steps are linear, take many to a triangular solve
    small: bool = False  # steps are small and plain enough for `core/fusing.py`
    mapped: bool = False  # many runs go together, under `vmap`

    def build_optimizer(self, numbers: Numbers) -> optax.GradientTransformationExtraArgs:
        optimizer = self.optimizer
        if callable(optimizer):
            rate = numbers.rate if self.schedule is None else self._scheduled_rate
            rates = () if rate is None else (rate,)
            optimizer = optimizer(*rates, **numbers.arguments, **dict(self.flags))
        return optax.with_extra_args_support(optimizer)

    def is_plain(self, numbers: Numbers) -> bool:
        """Whether each step is a constant times the gradient of a squared error."""
        extras = self.schedule or self.flags or numbers.arguments or self.anchored or self.average
        return self.optimizer is optax.sgd and isinstance(self.loss, Squared) and not extras

    def _scheduled_rate(self, count: Array) -> Array:
        assert self.schedule is not None
        # optax counts in int32, which would round the rate of a float64 run to float32.
        return self.schedule(count.astype(int))
