"""Every flag that commands share, declared once. Their values are checked by the library.

A field has the name of the library's keyword, and None means that the flag was not given.
"""

import dataclasses
from typing import Annotated, Any

import typer


def flag(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE", help="CSV, text, xlsx or Parquet; - is standard input."),
]
Json = Annotated[bool, flag(None, "Print one JSON object and nothing else.", "--json")]
Plot = Annotated[str | None, flag("IMAGE", "Save a figure: .png, .svg, .pdf and others.")]
Features = Annotated[list[str] | None, flag("A,B", "The columns to predict from.")]

Text = str | None
Real = float | None
Whole = int | None
Switch = bool | None


class Group:
    """Flags that a command takes as one argument, and that its help lists under a title."""

    title: str

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclasses.dataclass
class Columns(Group):
    title = "Columns"
    target: Annotated[Text, flag("COL", "The column to predict. Default: the last.")] = None
    features: Features = None
    weights: Annotated[Text, flag("COL", "A column of row weights, which act as counts.")] = None
    categorical: Annotated[
        list[str] | None, flag("A,B", "Columns that are categories, whatever they hold.")
    ] = None


@dataclasses.dataclass
class Form(Group):
    title = "The file's form, detected unless given"
    na: Annotated[
        list[str] | None, flag("TEXT", "Another way to write a missing cell. Repeat for more.")
    ] = None
    encoding: Annotated[Text, flag("CODEC", "Such as utf-8 or cp1250.")] = None
    delimiter: Annotated[Text, flag("CHAR", "One character, tab or space.")] = None
    decimal: Annotated[Text, flag("MARK", "A point or a comma.")] = None
    header: Annotated[Whole, flag("LINE", "The header's line, from 1, or 0 for none.")] = None
    sheet: Annotated[Text, flag("NAME", "A workbook's sheet, by name or number.")] = None


@dataclasses.dataclass
class Objective(Group):
    title = "What to minimise"
    loss: Annotated[Text, flag("NAME", "mse (the default), half_mse or huber:DELTA.")] = None
    l2: Annotated[Real, flag("X", "Add X times the sum of the squared coefficients.")] = None


@dataclasses.dataclass
class Step(Group):
    title = "Step and stopping, automatic unless given"
    learning_rate: Annotated[
        Real, flag("X", "Descend at this rate on the unscaled columns.", "--learning-rate", "--lr")
    ] = None
    optimizer: Annotated[
        Text, flag("NAME", "An optax name, with any arguments: adam or adam:b1=0.8.")
    ] = None
    momentum: Annotated[Real, flag("X", "The optimizer's momentum, from 0 to below 1.")] = None
    seed: Annotated[Whole, flag("N", "For shuffling and a random start. Default: 0.")] = None
    tol: Annotated[Real, flag("X", "Stop once the loss falls by less than this share.")] = None
    validation: Annotated[Text, flag("FILE", "Held-out rows with the same columns.")] = None
    patience: Annotated[Whole, flag("N", "Stop after N epochs with no held-out gain.")] = None


@dataclasses.dataclass
class Training(Group):
    title = "Training"
    epochs: Annotated[Whole, flag("N", "Passes over the rows.")] = None
    batch_size: Annotated[Whole, flag("N", "Rows per step. Default: all.")] = None
    shuffle: Annotated[Switch, flag(None, "Reorder the rows each epoch. Default: on.")] = None
    replace: Annotated[Switch, flag(None, "Draw rows with replacement.", "--replace")] = None
    init: Annotated[Text, flag("START", "zeros (the default), random, or 0,1.5,...")] = None
    intercept: Annotated[Switch, flag(None, "Fit an intercept. Default: on.")] = None
    precondition: Annotated[Text, flag("HOW", "none, standardize or whiten.")] = None
    average: Annotated[Switch, flag(None, "Return the mean of the iterates.", "--average")] = None
    dtype: Annotated[Text, flag("TYPE", "float64 (the default) or float32.")] = None
    devices: Annotated[Text, flag("N", "Devices to spread the work over, or all.")] = None
    progress: Annotated[Switch, flag(None, "Show a bar on a terminal. Default: on.")] = None


@dataclasses.dataclass
class History(Group):
    title = "Long runs"
    checkpoint: Annotated[
        Text, flag("FILE", "Save the run as it goes, and continue it if FILE exists.")
    ] = None
    resume: Annotated[Text, flag("MODEL", "Start from a saved model's coefficients.")] = None
    record: Annotated[
        Switch, flag(None, "Keep each epoch's coefficients in the saved model.", "--record")
    ] = None
