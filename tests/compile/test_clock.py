"""What a long compilation shows."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import discmech as dm
from discmech._compile import clock
from discmech._compile.backend import native
from discmech._compile.lock import compiling
from discmech._run.progress import progress_bar, reporting_to, waiting


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Gives what has been shown."""
    monkeypatch.setattr(clock, "on_terminal", lambda: True)
    monkeypatch.setattr(clock, "PATIENCE", 0.0)
    for name, value in {"TERM": "xterm", "FORCE_COLOR": "1", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    return lambda: capsys.readouterr().err


def displays():
    """The clocks' own threads. Rich starts another, which it leaves to end by itself."""
    return sum(thread.name.endswith("(_show)") for thread in threading.enumerate())


def is_shown():
    before = displays()
    with compiling():
        clock.report("working", 0.5)
        return displays() > before


def test_any_call_that_compiles_shows_its_stage(terminal, monkeypatch):
    shown, deadline, build = [], time.monotonic() + 60, native._object_file

    def slowly(*given):
        while "s: making machine code, 0%" not in "".join(shown) and time.monotonic() < deadline:
            time.sleep(0.05)
            shown.append(terminal())
        return build(*given)

    monkeypatch.setenv("DISCMECH_CACHE", "off")
    monkeypatch.setattr(native, "_object_file", slowly)
    monkeypatch.setattr(native, "_compiled", {})
    assert dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0])).at([0.0], [0.0]).acceleration == 0
    assert "compiling, " in "".join(shown)
    assert "s: making machine code, 0%" in "".join(shown)


def test_a_quick_compilation_shows_nothing(terminal, monkeypatch):
    monkeypatch.setattr(clock, "PATIENCE", 60.0)
    assert is_shown()
    assert terminal() == ""


def test_it_is_silent_on_request_in_workers_under_a_bar_and_in_a_pipe(terminal, monkeypatch):
    for context in (waiting("", False), reporting_to(print), progress_bar("", 1, None)):
        with context:
            assert not is_shown()
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(is_shown).result()
    monkeypatch.setattr(clock, "on_terminal", lambda: False)
    assert not is_shown()
    assert terminal() == ""


def test_an_error_ends_the_display(terminal):
    before = displays()
    with pytest.raises(KeyboardInterrupt), compiling():
        clock.report("working")
        raise KeyboardInterrupt
    assert displays() <= before
    assert is_shown()
