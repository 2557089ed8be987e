"""The commands and their help. Their work is imported late, so that help never waits for JAX."""

from typing import Annotated

import typer

from jaxreg.cli.command import Command, command, importing
from jaxreg.cli.flags import (
    Columns,
    Features,
    Files,
    Form,
    History,
    Json,
    Objective,
    Plot,
    Step,
    Training,
    flag,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  jaxreg {line}" for line in lines)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("jaxreg", version("jaxreg"))
        raise typer.Exit


@app.callback(
    epilog=_examples(
        "demo",
        "fit houses.csv --target price --save model.json",
        "predict model.json new.csv --output predictions.csv",
    )
)
def jaxreg(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Linear regression by gradient descent, on JAX.

    Exit status: 0 done, 1 diverged or check failed, 2 bad input.
    """


@app.command(cls=Command, epilog=_examples("demo", "demo --plot rates.svg"))
@command
def demo(plot: Plot = None) -> None:
    """Descend at a rate too low, about right and too high.

    With matplotlib installed, the figure goes to jaxreg-demo.png unless that file exists.
    """
    with importing():
        from jaxreg.cli import demo

    demo.run(plot)


@app.command(
    cls=Command,
    epilog=_examples(
        "fit houses.csv",
        "fit houses.csv --target price --features area,district --save model.json",
        "fit houses.csv --loss huber:20000 --plot fit.png",
        "fit 2023.csv 2024.csv --optimizer adam --lr 0.01 --batch-size 64 --epochs 50",
    ),
)
@command
def fit(
    files: Files,
    *,
    save: Annotated[str | None, flag("MODEL", "Save the model, for jaxreg predict.")] = None,
    plot: Plot = None,
    json: Json = False,
    columns: Columns,
    form: Form,
    objective: Objective,
    step: Step,
    training: Training,
    history: History,
) -> None:
    """Fit a linear model to a table.

    With no options it reaches the least-squares answer. Files are streamed, so they may be larger
    than memory.
    """
    with importing():
        from jaxreg.cli import fit, job

    with job.Job(
        files, columns, form, [objective, step, training, history], save=save, plot=plot
    ) as work:
        fit.run(work, json)


@app.command(
    cls=Command,
    epilog=_examples("predict model.json new.csv", "predict model.json new.csv -o predictions.csv"),
)
@command
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model.")],
    files: Files,
    *,
    output: Annotated[
        str | None, flag("FILE", "Write here, not to standard output.", "--output", "-o")
    ] = None,
    features: Features = None,
    form: Form,
) -> None:
    """Add a saved model's predictions to a table.

    Writes the table's columns and then `prediction`, as CSV. Columns are matched by name; if the
    names differ from the model's, list them in its order with --features.
    """
    with importing():
        from jaxreg.cli import predict

    predict.run(model, files, output, features, form)


@app.command(
    cls=Command,
    epilog=_examples(
        "sweep houses.csv --epochs 200",
        "sweep houses.csv --precondition standardize --grid lr=0.001..1:10 --grid momentum=0,0.9",
        "sweep train.csv --validation test.csv --grid l2=1e-4..10:11 --save best.json",
    ),
)
@command
def sweep(
    files: Files,
    *,
    grid: Annotated[
        list[str] | None,
        flag(
            "NAME=VALUES",
            "An option to vary: A,B,C, or whole numbers A..B, or N log-spaced numbers A..B:N. "
            "Repeat for more. Default: rates around the stability limit.",
        ),
    ] = None,
    save: Annotated[str | None, flag("MODEL", "Save the best run's model.")] = None,
    plot: Plot = None,
    json: Json = False,
    columns: Columns,
    form: Form,
    objective: Objective,
    step: Step,
    training: Training,
) -> None:
    """Try every combination of some options, and name the best."""
    with importing():
        from jaxreg.cli import job, sweep

    with job.Job(files, columns, form, [objective, step, training], save=save, plot=plot) as work:
        sweep.run(work, grid or [], json)


@app.command(
    cls=Command,
    epilog=_examples(
        "compare houses.csv --precondition standardize --plot gaps.png",
        "compare houses.csv --optimizers sgd,sgd:momentum=0.9,adam --batch-size 32 --epochs 40",
    ),
)
@command
def compare(
    files: Files,
    *,
    optimizers: Annotated[
        str, flag("A,B", "optax names, with any arguments. Default: sgd,adam,lbfgs.")
    ] = "sgd,adam,lbfgs",
    trials: Annotated[int, flag("N", "Rates to try for each. Default: 24.")] = 24,
    seeds: Annotated[int, flag("N", "Seeds to run each rate on. Default: 3.")] = 3,
    plot: Plot = None,
    json: Json = False,
    columns: Columns,
    form: Form,
    objective: Objective,
    training: Training,
) -> None:
    """Compare optimizers, each tuned with the same effort."""
    with importing():
        from jaxreg.cli import compare, job

    with job.Job(files, columns, form, [objective, training], plot=plot) as work:
        compare.run(work, optimizers, trials, seeds, json)


@app.command(
    cls=Command, epilog=_examples("check houses.csv", "check houses.csv --loss huber:20000 --l2 1")
)
@command
def check(
    files: Files, *, json: Json = False, columns: Columns, form: Form, objective: Objective
) -> None:
    """Check the gradient three ways on a table's rows.

    Compares the closed form, jax.grad and finite differences at zeros, at a random point and at
    the optimum.
    """
    with importing():
        from jaxreg.cli import check, job

    with job.Job(files, columns, form, [objective]) as work:
        check.run(work, json)
