"""One face for arrays, tables and iterables of chunks, which reads them as seldom as it can."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxreg.data import hosts
from jaxreg.data.arrays import BadValue, Chunk, as_chunk, column_names, require_finite_rows
from jaxreg.data.blocks import on_each_device
from jaxreg.data.streams import concatenate, gathered, owned
from jaxreg.data.summary import Summary, merge, summarise
from jaxreg.errors import InputError
from jaxreg.schema import Schema, listing

MOST_SUMMARY_NUMBERS = 2**30  # 8 GB: 32,000 columns of a tall table


class Source:
    """This process's rows. Passing one `Source` to several calls reuses its summary."""

    def __init__(self, X: Any, y: Any = None, weights: Any = None) -> None:
        self.whole: Chunk | None = None
        self.stream: Any = None
        self.schema: Schema | None = None
        self.known_summary: Summary | None = None
        self.devices: Sequence[Any] | None = None  # this process's share of `devices=`
        self._hashes: list[Any] | None = None
        self._local_rows = 0
        if isinstance(X, Summary):
            self.known_summary = X
        elif y is None and _is_stream(X):
            if weights is not None:
                raise InputError("Give a stream's weights in its chunks, as (X, y, weights).")
            self.stream = X
        else:
            self.whole = as_chunk(X, y, weights)
            self._learn_names(X)
            _require_rows(*self.whole.X.shape)
            if self.whole.weights is not None and not hosts.several():
                _require_weight(float(self.whole.weights.sum()))

    @property
    def names(self) -> tuple[str, ...] | None:
        return None if self.schema is None else self.schema.feature_names

    @property
    def shape(self) -> tuple[int, int]:
        """The rows of all processes, and the features."""
        if self._is_local_array:
            return self.whole.X.shape  # type: ignore[union-attr]
        return self.summary.rows, len(self.summary.shift) - 2

    @property
    def repeatable(self) -> bool:
        return self.whole is not None or not isinstance(self.stream, Iterator | None)

    @property
    def summary(self) -> Summary:
        """The summary of all processes' rows, from one pass."""
        if self.known_summary is None:
            with hosts.together():
                local = self._summarise()
            self.known_summary = merge(self._from_every_process(local))
            _require_weight(self.known_summary.total_weight)
        return self.known_summary

    @property
    def mean_weight(self) -> float:
        if self.whole is not None and self._is_local_array:
            return 1.0 if self.whole.weights is None else float(self.whole.weights.mean())
        return self.summary.total_weight / self.summary.rows

    def target_variance(self, centred: bool) -> float:
        """The mean squared error of the best constant or, if not `centred`, of zero."""
        if self.known_summary is None and self.whole is not None and self._is_local_array:
            y, weights = self.whole.y.astype(np.float64, copy=False), self.whole.weights
            xp = y.__array_namespace__()
            if centred:
                y = y - y[0]  # so that a constant target gives exactly 0
                y = y - xp.average(y, weights=weights)
            return float(y @ y / len(y) if weights is None else xp.average(y**2, weights=weights))
        factor = self.summary.factor[1:] if centred else self.summary.shifted(0)
        return float(np.sum(factor[:, -1] ** 2) / self.summary.total_weight)

    def chunks(self) -> Iterator[Chunk]:
        """Read this process's rows again, after `summary` has checked them."""
        if self.whole is not None:
            yield self.whole
            return
        self.require_repeatable()
        rows = 0
        for chunk in gathered(self._checked(self.stream)):
            rows += chunk.size
            yield chunk
        if rows != self._local_rows:
            raise InputError(
                f"The data gave {self._local_rows} rows on the first pass and {rows} on the next. "
                "It must give the same rows each time that it is iterated."
            )

    def load(self) -> Chunk:
        return (
            self.whole if self.whole is not None else concatenate(list(map(owned, self.chunks())))
        )

    def require_repeatable(self) -> None:
        if not self.repeatable:
            raise InputError(
                "These options need a second pass over the rows, but a generator or an iterator "
                "can be read only once. Pass a list of chunks or an object whose __iter__ starts "
                "afresh, or fit with all rows per step under squared error, which takes one pass."
            )

    def digest(self) -> str:
        """A hash of every process's values, however they are cut into chunks."""
        if self._hashes is None:
            self._hashes = [hashlib.sha256() for _ in Chunk._fields]
            if self.whole is None and self.known_summary is None:
                self.summary  # noqa: B018 - the one pass hashes as it goes
            else:
                for chunk in self.chunks():
                    self._hash(chunk)
        local = "".join(part.hexdigest() for part in self._hashes)
        return hashlib.sha256("".join(hosts.exchange_json(local)).encode()).hexdigest()

    @contextlib.contextmanager
    def naming_bad_values(self, chunk: Chunk, first_row: int = 0) -> Iterator[None]:
        try:
            yield
        except BadValue:
            require_finite_rows(chunk, self.names, first_row)
            raise InputError("The values are too large for this dtype. Rescale them.") from None

    @property
    def _is_local_array(self) -> bool:
        return self.whole is not None and not hosts.several()

    def _summarise(self) -> Summary:
        # A table's scan takes one pass, because its chunks widen as new categories appear.
        is_table = hasattr(self.stream, "scan")
        chunks: Iterable[Chunk] = [self.whole] if self.whole is not None else []
        if self.stream is not None:
            raw = self.stream.scan() if is_table else self.stream
            chunks = gathered(self._checked(raw, may_widen=is_table))
        total = None
        for chunk in chunks:
            rows, features = (total.rows if total else 0) + chunk.size, chunk.X.shape[1]
            _require_room(rows, features)
            with self.naming_bad_values(chunk, rows - chunk.size):
                parts = on_each_device(summarise, chunk, self.devices)
            total = merge([total.widened(features), *parts] if total else parts)
            if self._hashes is not None and self.whole is None:
                self._hash(chunk)
        if total is None:
            raise InputError("The data has no rows. If it is a generator, it was already used up.")
        if is_table:
            self.schema, total = self.stream.schema, total.selected(self.stream.layout)
        self._local_rows = total.rows
        _require_rows(total.rows, len(total.shift) - 2)
        return total

    def _checked(self, raw: Iterable[Any], may_widen: bool = False) -> Iterator[Chunk]:
        first = None
        for number, item in enumerate(raw):
            if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
                raise InputError(
                    f"y is missing, and item {number} of X is not a chunk. Call with (X, y), or "
                    "with an iterable of (X, y) or (X, y, weights) chunks."
                )
            try:
                chunk = as_chunk(*item)
            except InputError as error:
                raise InputError(f"In chunk {number}: {error}") from None
            if not chunk.size:
                continue
            form = (chunk.X.shape[1], column_names(item[0]), chunk.weights is not None)
            if first is None:
                first = form
                self._learn_names(item[0])
            if form != first and not may_widen:
                raise InputError(
                    f"Chunk {number} has {_describe(*form)}, but the first had "
                    f"{_describe(*first)}. Give every chunk the same columns in the same order."
                )
            yield chunk

    def _learn_names(self, X: Any) -> None:
        if names := column_names(X):
            self.schema = Schema.numeric(names)

    def _hash(self, chunk: Chunk) -> None:
        rows = max(1, 2**20 // chunk.X.shape[1])
        for start in range(0, chunk.size, rows):
            block = chunk.take(slice(start, start + rows))
            for part, array in zip(self._hashes or (), block, strict=True):
                if array is not None:
                    part.update(np.ascontiguousarray(array, np.float64))

    def _from_every_process(self, local: Summary) -> list[Summary]:
        if not hosts.several():
            return [local]
        columns = {"columns": self.names or len(local.shift) - 2}
        hosts.require_same("columns, and rows of every category", lambda: columns)
        packed = np.vstack([local.factor, local.shift, np.full_like(local.shift, local.rows)])
        return [Summary(p[:-2], p[-2], int(p[-1, 0])) for p in hosts.exchange(packed)]


def as_source(X: Any, y: Any = None, weights: Any = None) -> Source:
    return X if isinstance(X, Source) else Source(X, y, weights)


def _is_stream(X: Any) -> bool:
    if isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise InputError(f"X is a path. To fit a file, pass jaxreg.read_table({str(X)!r}).")
    return isinstance(X, Iterable) and not hasattr(X, "shape")


def _describe(columns: int, names: Sequence[str] | None, weighted: bool) -> str:
    named = f" ({listing(names)})" if names else ""
    return f"{columns} columns{named} and {'' if weighted else 'no '}weights"


def _require_rows(rows: int, features: int) -> None:
    if not (rows and features):
        raise InputError(
            f"X is empty: {rows} rows and {features} columns. Give at least one of each."
        )


def _require_weight(total: float) -> None:
    if not total > 0:
        raise InputError("Every weight is 0. Give at least one row a positive weight.")


def _require_room(rows: int, features: int) -> None:
    if min(rows, features) * features > MOST_SUMMARY_NUMBERS:
        raise InputError(
            f"{rows:,} rows of {features:,} columns are too many to factor. Use fewer columns, or "
            "name a learning_rate or an optimizer, which needs no factor."
        )
