"""`jaxreg compare`."""

import jaxreg
from jaxreg.cli import report, values
from jaxreg.cli.job import Job
from jaxreg.cli.report import counted, number, say
from jaxreg.errors import DivergenceError, InputError


def run(job: Job, names: str, trials: int, seeds: int, as_json: bool) -> None:
    optimizers = {name: values.optimizer(name) for name in values.names([names])}
    if not optimizers:
        raise InputError("--optimizers is empty. Name some, as in sgd,adam.")
    if not 1 <= seeds <= 1000:
        raise InputError(f"--seeds {seeds} is not usable. Give a count from 1 to 1,000.")
    source = job.read({"learning_rate": 1.0})
    result = jaxreg.compare(
        source, None, optimizers, trials=trials, seeds=range(seeds), **job.options
    )

    entries = result.to_frame().set_index("optimizer").to_dict("index")
    any_finished = any(entry["status"] != "diverged" for entry in entries.values())
    if not as_json:
        report.print_reading(job.table)
        rows = [
            [
                name,
                number(e["learning_rate"], 3),
                e["status"],
                number(e["gap"], 3),
                f"{e['passes']:,.0f}",
            ]
            for name, e in entries.items()
        ]
        report.print_table(["optimizer", "best rate", "status", "final gap", "passes"], rows)
        say(
            f"\nGaps are to the lowest possible loss, {number(result.optimum)}. Each optimizer "
            f"tried {trials} rates on {counted(seeds, 'seed')}."
        )
    if any_finished:
        job.write(lambda: jaxreg.plot.comparison(result).figure)
    if as_json:
        fields = {"optimum": result.optimum, "optimizers": entries}
        report.print_json(fields | report.reading_fields(job.table))
    if not any_finished:
        raise DivergenceError("Every optimizer diverged. Try --precondition standardize.")
