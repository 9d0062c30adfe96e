"""Compiling is done by one thread at a time, and each thread counts what it has spent."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .clock import Timed


class _Work(threading.local):
    """What this thread has compiled so far."""

    seconds = 0.0
    kernels = 0
    depth = 0


work = _Work()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child would wait for ever on a lock that some other thread of its parent held.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def locked() -> Iterator[None]:
    """Keep other threads out: CasADi's symbols are not thread-safe."""
    with _lock:
        yield


@contextmanager
def compiling() -> Iterator[None]:
    """As `locked`, and count and show the time as compilation. That includes the wait for another thread's."""
    started = time.perf_counter()
    with Timed("compiling", None) as clock, _lock:
        work.depth += 1
        try:
            yield
        finally:
            work.depth -= 1
            if not work.depth:
                work.seconds += time.perf_counter() - started
                clock.stage = ""
