"""Let a request to terminate interrupt a run as Ctrl-C does, so that the run can be saved first."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

#: The requests to terminate. SIGBREAK is Ctrl-Break, the only one that Windows lets a process act on.
_REQUESTS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def _handling(numbers: list[int], react: Callable[[], None]) -> Iterator[None]:
    """React to the first of these signals to come, and deliver it again on leaving."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            react()

    in_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    previous = {number: signal.signal(number, handle) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            with suppress(OSError):  # after a hang-up there may be no terminal
                sys.stdout.flush()
            signal.raise_signal(received[0])


@contextmanager
def terminating_gently() -> Iterator[None]:
    """Meanwhile a request to terminate raises `KeyboardInterrupt`, and on leaving it ends the process as usual.

    One that the program ignores, as under nohup, or handles itself, is left alone.
    """

    def interrupt() -> None:
        raise KeyboardInterrupt

    with _handling([number for number in _REQUESTS if signal.getsignal(number) == signal.SIG_DFL], interrupt):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Meanwhile a request to terminate waits."""
    with _handling([number for number in _REQUESTS if signal.getsignal(number) is not None], lambda: None):
        yield


@contextmanager
def noting_ctrl_c() -> Iterator[threading.Event]:
    """Meanwhile Ctrl-C only sets the event, for work that has to be asked to stop. On leaving it acts as usual."""
    pressed = threading.Event()
    with _handling([signal.SIGINT] if callable(signal.getsignal(signal.SIGINT)) else [], pressed.set):
        yield pressed
