"""A run tells when its steps lose the contact of a wheel that lies flat, and not when they follow a low one."""

from functools import cache

import numpy as np
import pytest

import discmech as dm


@cache
def coin(lean, spin, precession=0.0):
    """Its spin is about its axis, and its precession about its steepest diameter."""
    axis, up = np.array([[0, np.cos(lean), np.sin(lean)], [0, -np.sin(lean), np.cos(lean)]])
    w, turn = spin * axis + precession * up, [np.cos(lean / 2), np.sin(lean / 2), 0, 0]
    motion = {"velocity": np.cross(w, 0.1 * up), "angular_velocity": w}
    body = dm.Body("coin", 1, [0.0025, 0.005, 0.0025], 0.1 * up, quaternion=turn, **motion)
    return dm.Mechanism([body], constraints=[dm.constraints.Rolling("coin", radius=0.1, axis=axis)]).problem(t_end=0.5)


@pytest.mark.parametrize(("spin", "method", "h"), [(0, "energy-momentum", 0.01), (0.3, "del", 0.001)])
def test_a_run_past_a_flat_wheel_warns_though_it_saves_no_state_there(spin, method, h):
    with pytest.warns(dm.ModelWarning):  # the energy may be lost too
        run = dm.integrate(coin(0.3, spin), method, h=h, save_every=round(0.5 / h))
    assert "fell flat or nearly so" in run.warnings[0] and "'coin'" in run.warnings[0]


def test_a_step_that_fails_on_a_flat_wheel_names_it():
    with pytest.raises(dm.StepError, match="about to lie flat: 'coin'"):
        dm.integrate(coin(0.3, 0), "del", h=0.01)


def test_steps_that_follow_a_near_fall_are_silent():
    height = dm.integrate(coin(0.3, 0.3), "del", h=1e-4).body("coin").position[:, 2]
    assert height.min() < 0.003 and height[-1] > 0.08


def test_eulers_disk_precesses_in_silence():
    """At the tilt α its centre rests if it turns about its steepest diameter at √(4g sin α / r)."""
    problem = coin(np.pi / 2 - 0.05, 0, np.sqrt(4 * 9.81 * np.sin(0.05) / 0.1))
    assert np.ptp(dm.integrate(problem, "del", h=1e-3).body("coin").position, axis=0).max() < 2e-5
