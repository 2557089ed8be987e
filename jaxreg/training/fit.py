"""`fit`: one training run, from the user's rows to a `Fit`."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxreg.core.losses import MSE, Squared
from jaxreg.core.recipe import Numbers
from jaxreg.core.rows import Rows
from jaxreg.data import hosts
from jaxreg.errors import InputError
from jaxreg.progress import progress_bar
from jaxreg.result import Fit, r_squared
from jaxreg.training import driver, resuming
from jaxreg.training.cautions import warn_if_short, warn_of_rank
from jaxreg.training.checkpointing import Checkpointer
from jaxreg.training.diagnosis import Diagnosis
from jaxreg.training.driver import Run
from jaxreg.training.options import Options, parse_options
from jaxreg.training.plan import Plan, make_plan, open_source

MOST_RECORDED_NUMBERS = 2**29

_mean_loss = jax.jit(Rows.mean_loss, static_argnums=1)


def fit(X: Any, y: Any = None, **options: Any) -> Fit:
    """Fit a linear model by gradient descent.

    Name a step, with `learning_rate` or `optimizer`, and you get exactly that algorithm on your
    own columns. Name none and jaxreg picks the preconditioner, the step and the stopping point,
    and reaches the optimum.

    Args:
        X: `(n,)` or `(n, d)` numbers, without a column of ones; or, with no `y`, a table from
            `read_table` or any iterable of `(X, y)` or `(X, y, weights)` chunks.
        y: `(n,)` or `(n, 1)` targets.
        **options: `learning_rate`, `optimizer`, `epochs`, `tol`, `batch_size`, `shuffle`,
            `replace`, `seed`, `init`, `loss`, `l2`, `weights`, `intercept`, `precondition`,
            `average`, `validation`, `patience`, `record`, `resume`, `checkpoint`, `dtype`,
            `devices` and `progress`, as docs/training.md describes them, and arguments of the
            optimizer's factory, such as `momentum`.

    Raises:
        InputError: The data or an option cannot be used.
        DivergenceError: The step is too large. The error holds a rate that works, and the run.

    >>> import jaxreg
    >>> jaxreg.fit([1, 2, 3, 4], [3, 5, 7, 9]).theta.round(9)
    array([1., 2.])
    """
    with jax.enable_x64(True):
        with hosts.together():
            keywords = resuming.with_inherited(options)
            parsed = parse_options(keywords)
            source = open_source(X, y, parsed)
        if parsed.checkpoint is not None:
            source.digest()  # now, so that a stream is hashed in the pass that summarises it
        plan = make_plan(source, parsed)
        if not parsed.l2:
            warn_of_rank(plan.basis, source, stacklevel=2)
        numbers = plan.numbers(parsed, parsed.resume.epochs if parsed.resume else 0)
        run = _train(plan, parsed, numbers)

        diagnosis, monitor = Diagnosis(plan), run.state.monitor
        result = build_fit(plan, keywords, numbers, run, diagnosis.status(parsed, numbers, monitor))
        if result.status == "diverged":
            raise diagnosis.error(numbers, monitor, result)
        warn_if_short(result, numbers, monitor, stacklevel=2)
        return result


def build_fit(
    plan: Plan, keywords: Mapping[str, Any], numbers: Numbers, run: Run, status: str
) -> Fit:
    params, loss = run.state.outcome(numbers)
    history, best = run.joined(), run.state.best
    source, data = plan.source, plan.loop.data
    if isinstance(plan.algorithm.loss, Squared) and numbers.penalty is None:
        error = float(loss) * 2 / plan.algorithm.loss.curvature
    elif isinstance(data, Rows):
        error = float(_mean_loss(data, MSE, params))
    else:
        error = float(data.mean_loss(MSE, params))
    return Fit(
        theta=plan.theta(params),
        loss=loss[()],
        losses=history.loss,
        epochs=int(run.state.monitor.epoch),
        status=status,
        r2=r_squared(error, source.target_variance(plan.basis.intercept), float(history.loss[0])),
        rows=source.shape[0],
        schema=source.schema,
        thetas=history.params,
        validation_losses=history.validation_loss,
        best_epoch=None if best is None else int(best.epoch),
        continuation=resuming.continuation_of(plan, keywords, run),
    )


def _train(plan: Plan, options: Options, numbers: Numbers) -> Run:
    recorded = options.record and (options.epochs or 0) * (plan.basis.features + 1)
    if recorded > MOST_RECORDED_NUMBERS:
        raise InputError(
            f"record=True would keep {8e-9 * recorded:,.0f} GB of thetas. Use fewer epochs, or "
            "record a part of the run with resume."
        )
    checkpointer = None if options.checkpoint is None else Checkpointer(plan, options, numbers)
    run = checkpointer.restore() if checkpointer else None
    if options.resume is not None:
        run = resuming.resumed(plan, options, numbers, options.resume)
    run = run or Run(plan.start(options, numbers), [])

    with progress_bar("Training", options.progress) as show:
        try:
            for run in driver.segments(plan, numbers, run):  # noqa: B020
                show(
                    run.next_epoch / (numbers.last_epoch + 1), f"loss {run.state.monitor.loss:.6g}"
                )
                if checkpointer:
                    checkpointer.save_if_due(run)
        except KeyboardInterrupt:
            if checkpointer:
                checkpointer.save(run)
            raise
    return run
