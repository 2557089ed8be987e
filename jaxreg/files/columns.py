"""Chooses the target, the weights and the features among a table's columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxreg.errors import InputError
from jaxreg.files.cells import is_missing
from jaxreg.files.source import Source
from jaxreg.files.survey import Survey, survey
from jaxreg.schema import find_columns, listing, quoted

_ENOUGH_ROWS = 1000
_REASONS = {
    "empty": "empty",
    "date": "dates or times",
    "tick": "one label and gaps (give the gaps a label to use it)",
    "text": "free text, with too many different values for a category",
}


@dataclass(frozen=True)
class Request:
    """The columns that the user named, in the user's spelling."""

    target: str | None
    features: tuple[str, ...] | None
    weights: str | None
    categorical: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """The role of each column, by its name in the first file."""

    target: str
    weights: str | None
    features: list[str]
    categories: dict[str, Survey]
    left_out: dict[str, str]

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.features if name not in self.categories]

    @property
    def outputs(self) -> list[str]:
        return [self.target] if self.weights is None else [self.target, self.weights]


def choose_columns(sources: Callable[[], Iterable[Source]], request: Request) -> Plan:
    """Give each column its role, by the request and by what the first rows hold."""
    first = next(iter(sources()))
    names, file = first.names, first.file.name

    def find(wanted: Iterable[str | None]) -> list[int]:
        return find_columns([name for name in wanted if name is not None], names, file)

    weights, asked, labels = map(
        find, ([request.weights], request.features or (), request.categorical)
    )
    target = find([request.target])
    named = [position for position, name in enumerate(first.header) if name]
    surveys = _survey(sources, {*target, *weights, *(asked or named)} | {*named[-1:]})
    filled = [at for at in named if surveys[at].kind != "empty" and at not in weights]
    if not (target := target or filled[-1:]):
        raise InputError(f"{file} has no column of values to predict. Check what it holds.")

    left_out = {}
    features = asked
    if request.features is None:
        for position in sorted({*range(len(names))} - {*target, *weights}):
            if position in labels:
                features.append(position)
            elif not first.header[position]:
                if surveys[position].kind != "empty":
                    left_out[names[position]] = "an unnamed " + ("column" if position else "index")
            elif reason := _REASONS.get(surveys[position].kind):
                left_out[names[position]] = reason
            else:
                features.append(position)
    find(names[position] for position in (*features, *target, *weights))  # Refuses twins.
    _check_roles(first, surveys, target[0], weights, features, labels)
    if not features:
        raise no_features(file, names[target[0]], left_out)
    categories = [at for at in features if at in labels or surveys[at].kind != "number"]
    return Plan(
        target=names[target[0]],
        weights=names[weights[0]] if weights else None,
        features=[names[position] for position in features],
        categories={names[position]: surveys[position] for position in categories},
        left_out=left_out,
    )


def same_columns(first: Source, other: Source) -> dict[int, int]:
    """Where each of the first file's named columns lies in the other file."""
    if other.names == first.names:
        return {position: position for position in range(len(first.names))}
    named = [position for position, name in enumerate(first.header) if name]
    found = find_columns([first.names[at] for at in named], other.names, other.file.name)
    return dict(zip(named, found, strict=True))


def _survey(sources: Callable[[], Iterable[Source]], needed: set[int]) -> list[Survey]:
    """Judge the first rows, of several files if they are short. Read on where they show little."""
    files = iter(sources())
    first = next(files)
    samples, surveys = list(first.sample.columns), list(first.surveys)
    rows = len(first.sample.lines)
    while rows < _ENOUGH_ROWS and (other := next(files, None)):
        for here, there in same_columns(first, other).items():
            samples[here] = np.concatenate([samples[here], other.sample.columns[there]])
        rows += len(other.sample.lines)
        surveys = []
    if rows == 0:
        raise InputError(f"{first.file.name} has a header but no rows of data. Check the export.")
    surveys = surveys or [survey(cells, first.options.na) for cells in samples]

    def undecided() -> list[int]:
        return [position for position in needed if surveys[position].kind in ("empty", "tick")]

    for source in sources() if undecided() else ():
        places = same_columns(first, source)
        for block in source.blocks((), [places[at] for at in undecided() if at in places]):
            for here in places.keys() & undecided():
                cells = block.columns[places[here]]
                if surveys[here].kind == "tick":  # A second label makes it a category.
                    cells = np.concatenate([samples[here], cells])
                samples[here] = pd.unique(cells)
                surveys[here] = survey(cells, first.options.na)
            if not undecided():
                return surveys
    return surveys


def _check_roles(
    source: Source,
    surveys: Sequence[Survey],
    target: int,
    weights: list[int],
    features: list[int],
    labels: list[int],
) -> None:
    seen = set()
    for position in (target, *weights, *features):
        name, kind = quoted(source.names[position]), surveys[position].kind
        if position in seen:
            raise InputError(
                f"Column {name} is used twice among the target, the weights and the features. "
                "Give it one role; the target is the last column unless --target names another."
            )
        seen.add(position)
        if kind == "empty":
            raise InputError(f"Column {name} of {source.file.name} has no values. Choose another.")
        option = "target" if position == target else "weights" if position in weights else None
        if option and position in labels:
            raise InputError(f"The {option}, {name}, must be numbers. Drop it from --categorical.")
        if option and kind != "number":
            shown = [cell for cell in source.sample.columns[position] if not is_missing(cell)][:2]
            raise InputError(
                f"The {option} must be numbers, but column {name} of {source.file.name} holds "
                f"{'dates' if kind == 'date' else 'text'} ({listing(shown)}). Remove any units "
                f"from its cells, or choose another with --{option}."
            )
        if kind == "date" and position not in labels:
            raise InputError(
                f"Column {name} holds dates or times. Turn them into numbers, such as days since "
                "the start, or pass the column to --categorical."
            )


def no_features(file: str, target: str, left_out: dict[str, str]) -> InputError:
    reasons = "".join(f" Left out {quoted(name)}: {why}." for name, why in [*left_out.items()][:5])
    return InputError(
        f"{file} has no column from which to predict {quoted(target)}.{reasons} "
        "Name columns with --features, or pass --delimiter if they were not told apart."
    )
