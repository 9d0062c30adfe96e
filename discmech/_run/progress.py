"""What a long run, or a long compilation, shows meanwhile."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from .._compile import clock
from .._errors import printable


class _Listening(threading.local):
    report: Callable[[float], None] | None = None


_listening = _Listening()


def listener() -> Callable[[float], None]:
    """Whoever is to hear what share of this thread's work is done."""
    return _listening.report or (lambda share: None)


@contextmanager
def reporting_to(report: Callable[[float], None]) -> Iterator[None]:
    """Meanwhile, this thread's runs show no bar of their own, and `report` their share done instead."""
    before, _listening.report = _listening.report, report
    try:
        with clock.Timed("", False):
            yield
    finally:
        _listening.report = before


def _shown(wanted: bool | None) -> bool:
    return not _listening.report and (clock.on_terminal() if wanted is None else wanted)


def waiting(label: str, wanted: bool | None) -> clock.Timed:
    """Show the time that passes in work of an unknown length, once that is long."""
    return clock.Timed(label, False if _listening.report else wanted, at_once=True)


class _Unseen:
    """Stands in for a bar, and passes the share that is done to any listener. What compiles meanwhile shows nothing."""

    def __init__(self, total: int) -> None:
        self._total, self._silence = max(total, 1), clock.Timed("", False)

    def __enter__(self) -> Callable[[int], None]:
        self._silence.__enter__()
        outer = _listening.report
        return lambda done: outer(done / self._total) if outer else None

    def __exit__(self, *error: object) -> None:
        self._silence.__exit__()


def progress_bar(label: str, total: int, wanted: bool | None) -> AbstractContextManager[Callable[[int], None]]:
    """Gives a function to report the steps done. By default, only a long run on a terminal shows it."""
    return _bar(label, total, wanted) if _shown(wanted) else _Unseen(total)


@contextmanager
def _bar(label: str, total: int, wanted: bool | None) -> Iterator[Callable[[int], None]]:
    due = time.perf_counter() + (0.0 if wanted else clock.PATIENCE)
    bar = None

    def report(done: int) -> None:
        nonlocal bar
        if time.perf_counter() < due:
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress, TextColumn

            columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
            bar = Progress(*columns, console=Console(stderr=True), transient=not wanted, redirect_stdout=False)
            bar.add_task(printable(label), total=total)
            bar.start()
        bar.update(bar.task_ids[0], completed=done)

    try:
        with clock.Timed(label, False):  # what compiles meanwhile must not draw over the bar
            yield report
    finally:
        if bar is not None:
            bar.stop()


@contextmanager
def status_line(wanted: bool | None) -> Iterator[Callable[[str], None]]:
    """Gives a function to say how far work of an unknown length has come. Off a terminal, each text gets a line."""
    due = time.perf_counter() + (0.0 if wanted else clock.PATIENCE)
    if not _shown(wanted):
        yield lambda text: None
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    live = Live(console=console, auto_refresh=False, transient=not wanted, redirect_stdout=False)

    def report(text: str) -> None:
        if not console.is_terminal:
            console.print(text)
        elif time.perf_counter() >= due:
            live.update(text, refresh=True)

    with clock.Timed("", False), live if console.is_terminal else nullcontext():
        yield report
