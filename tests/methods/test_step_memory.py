"""A step that remembers its last call is right, or the run says that it is not."""

from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech._studies.audit.examination import examine
from discmech.methods import Stepper

from support.examples import assert_close

kepler = cache(dm.models.kepler)


def force(q):
    return -q / np.linalg.norm(q) ** 3


def adams_bashforth(**options):
    """It takes Euler's step unless the call begins where the last one ended."""
    last = {}

    def step(system, t, q, p, h):
        now = np.stack([p, force(q)])
        before = last["slope"] if last and np.array_equal(last["q"], q) else now
        q, p = np.stack([q, p]) + h * (1.5 * now - 0.5 * before)
        last.update(q=q, slope=now)
        return q, p

    return Stepper(step, **options)


def cached_verlet():
    """Its memory only saves work."""
    last = {}

    def step(system, t, q, p, h):
        p = p + h / 2 * (last["force"] if last and np.array_equal(last["q"], q) else force(q))
        last.update(q=q + h * p, force=force(q + h * p))
        return last["q"], p + h / 2 * last["force"]

    return Stepper(step)


@pytest.mark.parametrize("cause", ["save_at", "event"])
def test_side_steps_that_spoil_a_memory_are_reported(cause):
    events = [dm.Event(lambda q, v: q[1] - 0.3, name="line")] * (cause == "event")
    problem = kepler().replace(t_end=0.5, events=events)
    options = {"h": 0.01, "save_at": [0.123, 0.5] if cause == "save_at" else None}
    with pytest.warns(dm.ModelWarning, match="has a memory or is random"):
        dm.integrate(problem, adams_bashforth(), **options)
    assert_close(*(dm.integrate(problem, x, **options).q for x in (cached_verlet(), "verlet")), 1e-13)


def test_a_memory_without_side_steps_is_no_fault():
    assert not dm.integrate(kepler(), adams_bashforth(), h=0.01, t_end=0.505, save_every=7).warnings


def test_a_step_with_a_memory_is_not_traced():
    with pytest.raises(dm.ModelError, match="remembers an earlier call"):
        dm.integrate(kepler(), adams_bashforth(traced=True), h=0.01, t_end=0.1)


def test_the_audit_does_not_judge_such_a_step():
    found = examine(kepler().replace(t_end=0.1), adams_bashforth(), 0.01, None, ["symmetric"])["symmetric"]
    assert found.holds is None
    assert "memory" in found.note
