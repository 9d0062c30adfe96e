"""Show what a compilation is doing, and for how long, once it has taken a second."""

from __future__ import annotations

import sys
import threading
import time

from .._errors import printable

#: Seconds before anything that nobody asked for appears.
PATIENCE = 1.0


def on_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


class Clock:
    """If it is not known to be `wanted`, it shows for the main thread on a terminal. It costs nothing until `wake`."""

    def __init__(self, label: str, wanted: bool | None) -> None:
        self.stage = ""
        self._label, self._wanted, self._started = label, wanted, time.perf_counter()
        self._display: tuple[threading.Thread, threading.Event] | None = None

    def wake(self) -> None:
        if self._wanted is None:
            self._wanted = threading.current_thread() is threading.main_thread() and on_terminal()
        if self._wanted and not self._display:
            ended = threading.Event()
            self._display = threading.Thread(target=self._show, args=[ended], daemon=True), ended
            self._display[0].start()

    def stop(self) -> None:
        if self._display:
            thread, ended = self._display
            ended.set()
            thread.join()

    def _text(self) -> str:
        return f"{printable(self._label)}, {time.perf_counter() - self._started:.0f} s{self.stage and ': '}{self.stage}"

    def _show(self, ended: threading.Event) -> None:
        if ended.wait(self._started + PATIENCE - time.perf_counter()):
            return
        from rich.console import Console
        from rich.text import Text

        console = Console(stderr=True, markup=False, highlight=False)
        if not console.is_terminal:
            return console.print(f"{printable(self._label)} ...")
        with console.status(Text(self._text())) as status:
            while not ended.wait(0.1):
                status.update(Text(self._text()))


class _Current(threading.local):
    clock: Clock | None = None


_current = _Current()


class Timed:
    """A context that gives this thread's work a clock. One that it already has goes on, unless this one is asked for.

    The clock wakes when a stage is reported, or `at_once`. Every run enters two of these, and a generator costs more.
    """

    def __init__(self, label: str, wanted: bool | None, *, at_once: bool = False) -> None:
        self._label, self._wanted, self._at_once = label, wanted, at_once

    def __enter__(self) -> Clock:
        self._outer = outer = _current.clock
        _current.clock = self._clock = outer if outer and not self._wanted else Clock(self._label, self._wanted)
        if self._at_once:
            self._clock.wake()
        return self._clock

    def __exit__(self, *error: object) -> None:
        _current.clock = self._outer
        if self._clock is not self._outer:
            self._clock.stop()


def report(stage: str, share: float | None = None) -> None:
    """Say what is being done, and what share of that is done."""
    if clock := _current.clock:
        clock.stage = stage if share is None else f"{stage}, {share:.0%}"
        clock.wake()
