"""A failure names its own cause, and error control misses nothing that the output resolves."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import discmech as dm
from discmech._run import recorder

from support.examples import assert_close


def free(**options):
    return dm.System(1, lambda q, v: v @ v / 2, **options)


@pytest.mark.parametrize("method", ["dop853", "projected-rk45"])
def test_error_control_does_not_step_over_a_bump(method):
    system = dm.System(1, lambda q, v: v @ v / 2 - 100 * np.maximum(0.25 - (q[0] - 7) ** 2, 0) ** 2)
    assert_close(dm.integrate(dm.Problem(system, q0=[0], v0=[1], t_end=10), method, h=0.1).v[-1], -1, 1e-6)


@pytest.mark.parametrize("size", [1.0, 1e-12])
@pytest.mark.parametrize("t0", [0.0, 1e4])
def test_dop853_feels_a_pulse_of_any_size_from_rest(size, t0):
    system = free(forces=lambda q, v, t: [np.where((t > t0 + 5) & (t < t0 + 5.5), size, 0)])
    run = dm.integrate(dm.Problem(system, q0=[0], t0=t0, t_end=t0 + 7), "dop853", h=0.25)
    assert_close(np.hstack([run.q[-1], run.v[-1]]) / size, [0.875, 0.5], 1e-8 if t0 else 1e-10)


def test_dop853_keeps_its_digits_as_a_motion_dies_away():
    system = free(forces=lambda q, v: -2 * q - 2 * v)
    run = dm.integrate(dm.Problem(system, q0=[1], v0=[-1], t_end=60), "dop853", h=2)
    assert_close(run.q[:, 0] * np.exp(run.t), np.cos(run.t), 1e-10)


def test_dop853_passes_the_reversals_of_dry_friction():
    system = free(forces=lambda q, v: -q - 0.1 * np.sign(v))
    run = dm.integrate(dm.Problem(system, q0=[1], t_end=3 * np.pi), "dop853", h=0.5)
    assert_close(run.q[-1], -0.4, 1e-10)


def test_dop853_comes_to_rest_under_a_load():
    system = dm.System(1, lambda q, v: v @ v / 2 - 5 * (q[0] - 0.981) ** 2 - 9.81 * q[0], forces=lambda q, v: -3 * v)
    assert_close(dm.integrate(dm.Problem(system, q0=[1], t_end=60), "dop853", h=1).q[-1], 0, 1e-14)


def test_in_dop853_a_far_coordinate_does_not_hide_a_small_one():
    system = dm.System(2, lambda q, v: v @ v / 2 + np.cos(q[1]))
    run = dm.integrate(dm.Problem(system, q0=[4e8, 2], v0=[1, 0], t_end=20), "dop853", h=5)
    alone = solve_ivp(lambda t, y: [y[1], -np.sin(y[0])], (0, 20), [2, 0], "DOP853", rtol=1e-13, atol=1e-14)
    assert_close(run.q[-1, 1], alone.y[0, -1], 1e-9)


@pytest.mark.parametrize(
    ("L", "p", "v"),
    [
        (lambda q, v: -np.sqrt(1 - v @ v), 50, 50 / np.sqrt(2501)),
        (lambda q, v: -np.sqrt(1 - v @ v), -1e4, -1e4 / np.sqrt(1 + 1e8)),
        (lambda q, v: np.cosh(v[0]), 1e9, np.arcsinh(1e9)),
    ],
)
def test_a_momentum_far_from_rest_finds_its_velocity(L, p, v):
    problem = dm.Problem(dm.System(1, L), q0=[0], p0=[p], t_end=1)
    assert_close(problem.v0, v, 1e-14)
    assert_close(dm.integrate(problem, h=0.1).q[-1], v, 1e-13)


def test_a_momentum_that_no_velocity_has_is_refused():
    with pytest.raises(dm.ModelError, match="No velocity was found"):
        dm.Problem(dm.System(1, lambda q, v: np.sqrt(1 + v @ v)), q0=[0], p0=[2], t_end=1)


@pytest.mark.parametrize("method", ["euler", "rk4", "verlet"])
def test_an_overflow_is_called_that(method):
    problem = dm.Problem(dm.System(2, lambda q, v: v @ v / 2 - 1e4 * q @ q), q0=[1, 2], t_end=1000)
    with pytest.raises(dm.StepError, match=r"the motion has blown up.*Reduce h"):
        dm.integrate(problem, method, h=0.1)


def test_a_nearly_singular_mass_is_not_blamed_on_constraints():
    system = dm.System(2, lambda q, v, e: ((v[0] + v[1]) ** 2 + e * v[1] ** 2) / 2 - q[0] ** 2, parameters={"e": 0})
    for e in (1e-11, 1e-13, 1e-17):
        with pytest.raises(dm.ModelError, match="mass matrix") as caught:
            dm.integrate(dm.Problem(system, q0=[1, 0], t_end=1, parameters={"e": e}), h=0.1)
        assert "constraint" not in str(caught.value)


@pytest.mark.parametrize("method", ["del", "energy-momentum"])
def test_a_far_body_turns_as_a_near_one_does(method):
    def attitudes(x):
        body = dm.Body("a", 2, [1, 2, 2.5], [x, 0, 0], angular_velocity=[1, 2, 3])
        return dm.integrate(dm.Mechanism([body], gravity=[0, 0, 0]).problem(t_end=5), method, h=0.05).q[:, 3:]

    assert_close(attitudes(4e8), attitudes(0), 1e-11)


def test_a_name_does_not_change_the_advice():
    def message(name):
        rod = dm.Term(lambda q, t: q[0] @ q[0] - (1 - t), [[0]], name=name)
        system = dm.System((1, 2), lambda q, v: v[0] @ v[0], constraints=[rod])
        with pytest.raises(dm.StepError) as caught:
            dm.integrate(dm.Problem(system, q0=[1, 0], v0=[-0.5, 0], t_end=2), h=0.3)
        return str(caught.value)

    assert message("not finite rod") == message("rod").replace("'rod'", "'not finite rod'")
    assert "constraints can be met" in message("rod")


@pytest.mark.parametrize("observe", [{}, {"gap": lambda q, v: math.sqrt(0.5 - q[0])}], ids=["outputs", "observer"])
def test_the_iterations_of_a_failed_run_do_not_depend_on_the_speed_of_the_machine(observe, monkeypatch):
    problem = dm.Problem(dm.System(1, lambda q, v: v @ v / 2 + np.sqrt(1 - q[0])), q0=[0], v0=[3], t_end=1)

    def stats(seconds):
        monkeypatch.setattr(recorder, "_CHUNK_SECONDS", seconds)
        with pytest.raises(dm.ModelError if observe else dm.StepError) as caught:
            dm.integrate(problem, h=0.01, observe=observe)
        return caught.value.trajectory.stats

    slow, fast = stats(0), stats(100)
    assert (slow.steps, slow.newton_iterations) == (fast.steps, fast.newton_iterations)
