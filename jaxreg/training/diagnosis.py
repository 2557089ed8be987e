"""The last word on a run: whether it diverged or fell short, and what would work instead."""

import functools
import math
from collections.abc import Callable, Hashable

import jax.numpy as jnp
import numpy as np
import optax

from jaxreg.core.losses import Squared
from jaxreg.core.monitor import STATUSES, Monitor
from jaxreg.core.recipe import Numbers
from jaxreg.core.steps import objective_on
from jaxreg.data.basis import whiten
from jaxreg.errors import DivergenceError
from jaxreg.result import Fit
from jaxreg.theory import mean_square, stability
from jaxreg.theory.epochs import Batches
from jaxreg.theory.mean_square import MeanSquare
from jaxreg.theory.noise import Noise
from jaxreg.training import recipes
from jaxreg.training.options import Options
from jaxreg.training.plan import Plan
from jaxreg.training.probes import HeavyBall, as_heavy_ball, ignores_gradient_size

# The mean-square limit takes about 80 n p^2 multiplications. This keeps it to seconds.
_MOST_ROW_PRODUCTS = 1e9
_MOST_CACHED_NUMBERS = 2**26
_BEYOND_ANY_PLATEAU = 1e4
_MOST_COLUMNS_SOLVED = 4096


class Diagnosis:
    """Judges the runs of one plan. Runs with the same penalty share their limits."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._curvatures: dict[Hashable, float] = {}
        self._optima: dict[float, float] = {}
        self._noises: dict[bytes, tuple[np.ndarray, Noise]] = {}
        self._theories: dict[tuple[bytes, float], MeanSquare] = {}

    def status(self, options: Options, numbers: Numbers, monitor: Monitor) -> str:
        """The loop's verdict, overruled where theory knows better.

        The losses alone miss an unstable direction that is still small, and mistake a passing
        rise for growth.
        """
        status = STATUSES[monitor.status]
        stopped_short = status == "diverged" and monitor.epoch < numbers.last_epoch
        if status == "converged" and self._has_stalled(options, numbers, monitor):
            status = "finished"
        is_squared = isinstance(self._plan.algorithm.loss, Squared)
        if stopped_short or not (is_squared and options.names_step):
            return status
        stable = self._is_stable(numbers, monitor) if np.isfinite(monitor.loss) else False
        if stable is None or monitor.epoch == 0:
            return status
        return "diverged" if not stable else "finished" if status == "diverged" else status

    def error(self, numbers: Numbers, monitor: Monitor, fit: Fit) -> DivergenceError:
        plan = self._plan
        if not np.isfinite(fit.losses[0]):
            return DivergenceError(
                f"The loss is {fit.losses[0]} at epoch 0, before any step. Check that it is finite "
                "at the start, or rescale the data.",
                fit,
            )
        ball = as_heavy_ball(plan.algorithm, numbers, plan.basis.size)
        rate = self._working_rate(numbers, monitor, ball)
        lowest = int(np.nanargmin(fit.losses))
        story = (
            f"the loss went from {fit.losses[lowest]:.3g} at epoch {lowest} to {fit.losses[-1]:.3g}"
        )
        if lowest == fit.epochs:
            story = "the loss is still falling, but one direction grows with every step"
        limit = ""
        if ball and plan.algorithm.batch_size is None and isinstance(plan.algorithm.loss, Squared):
            value = stability.batch_limit(self._curvature(numbers), ball.momentum)
            limit = f" These columns are stable only below a rate of {value:.4g}."
        elif ball and (theory := self._theory(numbers, ball)) and not theory.is_stable(ball.rate):
            limit = (
                f" With batch_size={plan.algorithm.batch_size}, these rows are stable in mean "
                f"square only below a rate of {theory.limit:.4g}."
            )
        return DivergenceError(
            f"Training diverged by epoch {fit.epochs}: {story}.{limit} Try learning_rate={rate:g}, "
            "or name no learning rate or optimizer and jaxreg will pick the step.",
            fit,
            rate,
        )

    def _is_stable(self, numbers: Numbers, monitor: Monitor) -> bool | None:
        """None where theory has nothing to say."""
        plan, batch_size = self._plan, self._plan.algorithm.batch_size
        if batch_size and monitor.loss <= max(monitor.reference, 10 * monitor.lowest_loss):
            return None  # not blown up, and a lucky or shuffled run may do well past the limit
        ball = as_heavy_ball(plan.algorithm, numbers, plan.basis.size)
        if ball is None:
            return False if self._ends_past_the_limit(numbers, monitor) else None
        if batch_size is None:
            return any(
                ball.rate < stability.batch_limit(self._curvature(numbers, measure), ball.momentum)
                for measure in (stability.curvature_bound, stability.largest_curvature)
            )
        theory = self._theory(numbers, ball)
        if theory is None:
            return None
        if not theory.is_stable(ball.rate):
            return False
        if theory.is_exact or monitor.loss < _BEYOND_ANY_PLATEAU * monitor.reference:
            return True
        # The limit is then an estimate: momentum, for one, can resonate with a fixed order.
        nearness = (1 - ball.rate / theory.limit) * (1 - ball.momentum) ** 2
        return True if nearness * monitor.loss < _BEYOND_ANY_PLATEAU * monitor.reference else None

    def _theory(self, numbers: Numbers, ball: HeavyBall) -> MeanSquare | None:
        """The mean-square theory of a mini-batch run, where it holds and the size allows."""
        plan, rows, size = self._plan, self._plan.source.shape[0], self._plan.basis.size
        if not (plan.holds_samples and isinstance(plan.algorithm.loss, Squared)):
            return None
        quadratic = plan.quadratic(numbers)
        modes = size if quadratic.ridge.any() else min(rows, size)
        if max(rows, size) * modes**2 > _MOST_ROW_PRODUCTS:
            return None
        penalty = quadratic.ridge.tobytes()
        if penalty not in self._noises:
            if (
                len(self._noises) * max(rows * modes, min(modes, 90) ** 4 // 4)
                > _MOST_CACHED_NUMBERS
            ):
                self._noises, self._theories = {}, {}
            self._noises[penalty] = mean_square.diagonalized(quadratic)
        curvatures, noise = self._noises[penalty]
        if len(curvatures) and (penalty, ball.momentum) not in self._theories:
            batches = Batches(rows, plan.algorithm.batch_size or rows, plan.algorithm.replace)
            self._theories[penalty, ball.momentum] = MeanSquare(
                curvatures, noise, batches, ball.momentum
            )
        return self._theories.get((penalty, ball.momentum))

    def _ends_past_the_limit(self, numbers: Numbers, monitor: Monitor) -> bool:
        """For batch descent with Nesterov's momentum or a schedule."""
        algorithm = self._plan.algorithm
        if algorithm.optimizer is not optax.sgd or algorithm.batch_size:
            return False
        rate, momentum = numbers.rate, float(numbers.arguments.get("momentum", 0))
        if algorithm.schedule:
            if monitor.loss <= monitor.reference:
                return False  # some schedules take a few steps past the limit on purpose
            rate = algorithm.schedule(monitor.epoch - 1)
        lookahead = 1 + 2 * momentum * bool(dict(algorithm.flags).get("nesterov"))
        return rate * lookahead > stability.batch_limit(self._curvature(numbers), momentum)

    def _has_stalled(self, options: Options, numbers: Numbers, monitor: Monitor) -> bool:
        """A loss can stop falling far above its lowest: unwhitened, or under too small a step."""
        source, is_squared = self._plan.source, isinstance(options.row_loss, Squared)
        is_exact = is_squared and options.preconditioner == "whiten" and not options.names_step
        too_large = source.known_summary is None and min(source.shape) > _MOST_COLUMNS_SOLVED
        if is_exact or too_large or options.patience:
            return False
        if options.l2 not in self._optima:
            self._optima[options.l2] = self._loss_at_least_squares(options, numbers)
        lowest, reference = self._optima[options.l2], float(monitor.reference)
        slack = max(options.tol or 0, np.finfo(self._plan.layout.dtype).eps) ** 0.5
        if is_squared and not options.names_step:
            return monitor.loss > lowest * (1 + 100 * slack) + slack**2 * reference
        # A run may settle on a plateau of its own noise, which is no stall.
        plateau = max(min(abs(lowest), (reference - lowest) / 2), abs(lowest) / 20)
        return monitor.loss > lowest + plateau + max(slack**2, 1e-6) * reference

    def _loss_at_least_squares(self, options: Options, numbers: Numbers) -> float:
        """The optimum under squared error, and a bound on it under any other loss."""
        plan, summary = self._plan, self._plan.source.summary
        scale = recipes.curvature_of(options.row_loss) / 2
        basis = plan.basis
        if options.preconditioner != "whiten":
            basis = whiten(summary, options.intercept, options.l2 / scale)
        design, target = basis.summary_rows(summary)
        params = target @ design
        if isinstance(options.row_loss, Squared):
            error = np.sum((design @ params - target) ** 2)
            return float(scale * error + basis.penalty(options.l2) @ params**2)
        params = plan.basis.params(basis.theta(params), summary, plan.ridge)
        objective = objective_on(plan.loop.data, plan.algorithm, numbers)
        return float(objective(jnp.asarray(params, plan.layout.dtype)))

    def _working_rate(self, numbers: Numbers, monitor: Monitor, ball: HeavyBall | None) -> float:
        plan, curvature = self._plan, self._curvature(numbers)
        rate = stability.batch_limit(curvature) / 2
        if plan.algorithm.batch_size:
            row_curvature = self._row_curvature + plan.quadratic(numbers).ridge.max()
            momentum = ball.momentum if ball else 0.0
            rate = stability.safe_rate(
                curvature, row_curvature, plan.algorithm.batch_size, momentum
            )
            if ball and (theory := self._theory(numbers, ball)):
                rate = min(rate, theory.limit / 2)  # which allows for a short last batch
        if ball is None:
            if ignores_gradient_size(plan.algorithm, numbers, plan.basis.size):
                # A step this long in every parameter changes the loss by about its own size.
                rate = (monitor.reference / curvature / plan.basis.size) ** 0.5
            rate /= 10
        tried = ball.rate if ball else numbers.rate
        rate = rate if tried is None or rate < tried else float(tried) / 10
        unit = 10.0 ** (math.floor(math.log10(rate)) - 1)
        return float(f"{rate // unit * unit:.2g}")

    def _curvature(
        self, numbers: Numbers, measure: Callable[..., float] = stability.largest_curvature
    ) -> float:
        key = (measure, numbers.penalty is not None and numbers.penalty.tobytes())
        if key not in self._curvatures:
            self._curvatures[key] = measure(self._plan.quadratic(numbers))
        return self._curvatures[key]

    @functools.cached_property
    def _row_curvature(self) -> float:
        square = self._plan.loop.data.largest_square()  # type: ignore[attr-defined]
        return recipes.curvature_of(self._plan.algorithm.loss) * float(square)
