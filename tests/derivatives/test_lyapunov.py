"""Lyapunov exponents against closed forms, other programs' values, and the Jacobian of a whole run."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest

import discmech as dm

from support.examples import assert_close
from support.stability import BAT, FALL, KICK, PD, PD_MATRIX, ROTOR, SCALED, UNITS, G, bead, rods

LINEAR = dm.System(
    1, lambda q, v, k: (v @ v - k * q @ q) / 2, forces=lambda q, v, c: -c * v, parameters={"k": 2.0, "c": 3.0}
)


@cache
def chaotic_star():
    return dm.models.henon_heiles().replace(q0=[0, -0.25], v0=[np.sqrt(17 / 96), 0], t_end=1e5)


def midpoint_rates(rates, h):
    return np.log(np.abs((1 + h * np.array(rates) / 2) / (1 - h * np.array(rates) / 2))) / h


def test_a_linear_system_has_the_rates_of_its_steps():
    found = dm.lyapunov(dm.Problem(LINEAR, q0=[0], t_end=240), h=0.1, count=None, transient=40)
    assert_close(found.exponents, midpoint_rates([-1, -2], 0.1), 1e-12)
    assert_close(found.errors, 0, 1e-11)
    assert found.t[-1] == 240 and found.history.shape == found.states.shape == (200, 2)


def test_a_run_backwards_has_the_opposite_exponents():
    found = dm.lyapunov(dm.Problem(LINEAR, q0=[0], t0=30, t_end=-70), h=0.1, count=2, transient=40)
    assert_close(found.exponents, -midpoint_rates([-2, -1], 0.1), 1e-12)


def test_growth_that_would_overflow_is_taken_in_parts():
    saddle = dm.Problem(LINEAR, q0=[0], t_end=1.4e4, parameters={"k": -100, "c": 0})
    assert_close(dm.lyapunov(saddle, h=0.1, transient=5).exponents, midpoint_rates([10], 0.1), 1e-11)


def test_henon_heiles():
    # Eight nearby starts under heyoka give 0.045, with a spread of 0.006.
    found = dm.lyapunov(chaotic_star(), h=0.05, count=4)
    assert abs(found.exponents[0] - 0.045) < 0.018 and 0.001 < found.errors[0] < 0.01
    assert_close(found.exponents[1:3], 0, 3e-4)
    # Directions may part by 1e10 between two factorisations, which then errs by 2e-6, in a time of 1e5.
    assert abs(found.exponents.sum()) < 2e-10
    regular = chaotic_star().replace(q0=[0, 0.1], v0=dm.models.henon_heiles().v0)
    assert 0 < dm.lyapunov(regular, h=0.1).exponents[0] < 1.3e-4


def test_the_double_pendulum_as_a_mechanism():
    # In its angles, heyoka gives 1.34 with a spread of 0.03 over twice this time.
    found = dm.lyapunov(rods().problem(t_end=1000, joint_positions={"a": 2}), "joint-del", h=0.004, count=None)
    assert_close(found.exponents, [1.34, 0, 0, -1.34], 0.12)
    assert_close(found.exponents + found.exponents[::-1], 0, 0.005)


def test_a_driven_run_is_one_run_and_its_exponents_sum_to_its_determinant():
    system = dm.System(
        1,
        lambda q, v: v @ v / 2 + np.cos(q[0]),
        forces=lambda q, v, t, z: np.cos(0.7 * t) - z * v,
        auxiliary={"z": dm.Auxiliary(lambda q, v, z: v[0] ** 2 / 9 - z, initial=0.3)},
    )
    problem = dm.Problem(system, q0=[1], t0=3, t_end=13)
    found, (X, J) = dm.lyapunov(problem, h=0.01, count=3), dm.flow(problem, h=0.01, save_every=5).jacobian()
    assert_close(found.states, X[1:], 1e-12)
    assert_close(found.history.sum(axis=1) * (found.t - 3), np.linalg.slogdet(J["x0"][1:])[1], 1e-10)


@pytest.mark.parametrize("method", ["del", "rk4"])
def test_constraints_leave_no_exponents_of_their_own(method):
    upright = dm.Problem(bead(), q0=[0, 1], t_end=30, parameters={"c": 1})
    found = dm.lyapunov(upright, method, h=0.005, count=None, transient=5)
    assert_close(found.exponents, -0.5 + np.array([1, -1]) * np.sqrt(0.25 + G), 2e-4)


def test_a_velocity_constraint_takes_one_dimension():
    found = dm.lyapunov(dm.models.chaplygin_sleigh().replace(t_end=100), h=0.02, count=None, transient=20)
    # It runs off at √1.5 m/s, and any turning dies away at m a v / (I + m a²).
    assert_close(found.exponents, [0, 0, 0, 0, -np.sqrt(1.5)], 0.07)


@pytest.mark.parametrize("units", UNITS)
def test_units_do_not_matter(units):
    w = units["w"]
    found = dm.lyapunov(dm.Problem(SCALED, q0=[0], t_end=100 / w, parameters=units), h=0.05 / w, count=2)
    assert_close(found.exponents / w, 0, 5e-3)


def test_impacts_count_even_where_they_fall_on_the_end_of_a_step():
    found = dm.lyapunov(dm.Problem(FALL, q0=[1], t_end=60, events=[BAT]), h=0.125, count=2, transient=40)
    assert_close(found.exponents, [0, np.log(0.5) / 2], 1e-5)


@pytest.mark.parametrize("h", [0.25, 0.3])
def test_events_at_set_times_occur_once_each(h):
    listed = dm.Event(times=np.arange(1, 31), handler=KICK.handler)
    for event in (KICK, listed):
        found = dm.lyapunov(dm.Problem(ROTOR, q0=[0], t_end=30, events=[event]), h=h, transient=12)
        assert_close(found.exponents, np.arccosh(6), 1e-10)


def test_a_sampled_controller_keeps_its_times():
    found = dm.lyapunov(dm.Problem(ROTOR, q0=[1], t_end=47.75, controller=PD), h=0.025, count=2)
    assert_close(found.exponents.sum(), np.log(np.linalg.det(PD_MATRIX)) / 0.1, 1e-12)
    assert_close(found.t[-1], 47.7, 1e-13)


def test_a_direction_that_is_lost_is_told():
    plastic = dm.Event(BAT.function, direction=-1, handler=lambda q, v: (q, 0 * v + 1.7))
    problem = dm.Problem(FALL, q0=[0.9], t_end=3, events=[plastic])
    with pytest.warns(dm.ModelWarning, match="exponent 2 and any after it may be far lower") as caught:
        dm.lyapunov(problem, h=0.06, count=2)
    assert len(caught) == 1


def test_energy_that_drifts_is_told():
    with pytest.warns(dm.ModelWarning, match=r"under 'rk4' it went from 0\.125 to 0\.0"):
        dm.lyapunov(chaotic_star().replace(t_end=2000), "rk4", h=0.5)


def test_the_result_can_be_shown_and_pickled(tmp_path):
    found = dm.lyapunov(dm.Problem(LINEAR, q0=[0], t_end=50), h=0.01, count=2, transient=30)
    found = pickle.loads(pickle.dumps(found))
    ax = found.plot(path=tmp_path / "exponents.png", lw=3)
    assert np.array_equal([line.get_ydata() for line in ax.lines], found.history.T) and ax.lines[0].get_lw() == 3
    plt.close(ax.figure)
    assert list(found.to_dataframe()) == ["t", "exponent 1", "exponent 2"]
    found.to_csv(tmp_path / "history.csv")
    assert np.array_equal(np.loadtxt(tmp_path / "history.csv", delimiter=",", skiprows=1), found.to_dataframe())
    assert repr(found).startswith("<Lyapunov: 'del' over a time of 20, -1 ± ")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"count": 3}, "count is 3, but the phase space has 2 dimensions"),
        ({}, {"count": 0}, "count must be a positive whole number"),
        ({}, {"transient": 10}, "transient must be from 0 to less than"),
        ({}, {"h": 2}, "at least 10 steps, but there is room for 5"),
        ({}, {"h": 1e-13}, "the limit is 1e"),
        ({}, {"method": "dop853"}, "chooses its own steps"),
        ({"t_end": 0}, {}, "needs a span of time"),
        ({"events": [dm.Event(times=[5], stop=True, name="end")]}, {}, "'end' stops the run at t = 5"),
        ({"controller": dm.Controller(PD.law, period=0.1, memory={"sum": 0}, traced=True)}, {}, "'sum' as a dm.Aux"),
    ],
)
def test_what_is_refused(changes, options, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.lyapunov(dm.Problem(LINEAR, q0=[1], t_end=10).replace(**changes), **{"h": 0.1} | options)


def test_a_contact_that_sticks_is_refused():
    with pytest.raises(dm.ModelError, match="friction of the contact 'floor'"):
        dm.lyapunov(dm.models.tumbling_box(), h=1e-3)
