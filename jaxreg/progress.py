"""A progress bar on standard error, shown only on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(title: str, wanted: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `show(fraction, note="")`. Work that ends before it reports a part shows no bar."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield lambda fraction, note="": None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=1, note="")

    def show(fraction: float, note: str = "") -> None:
        bar.update(task, completed=float(fraction), note=note)
        if fraction < 1:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
