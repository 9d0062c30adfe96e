"""Exact impacts between solid shapes."""

import pickle
from functools import cache

import numpy as np
import pytest
from scipy.special import ellipk, ellipkinc

import discmech as dm
from discmech import shapes

from support.examples import assert_close, slopes, spread
from support.solids import ball, block, encounter

IMPACT = "rigid impact"
pendulum = cache(dm.models.bouncing_pendulum)


@cache
def dropped(restitution):
    return dm.Mechanism([ball("ball", 3, [0, 0, 1.1], restitution=restitution)], ground=[shapes.Plane()]).problem(
        t_end=2
    )


def test_rebounds_come_at_the_times_and_speeds_of_the_formula():
    impacts = dm.integrate(dropped(0.7), h=0.03).events[IMPACT]
    fall, shares = np.sqrt(2 / 9.81), 0.7 ** np.arange(len(impacts))
    assert len(impacts) == 4
    assert_close(impacts.t, fall * (2 * np.cumsum(shares) - 1), 1e-13)
    assert_close(impacts.v_after[:, 2], 0.7 * 9.81 * fall * shares, 1e-12)


@pytest.mark.parametrize(("method", "h"), [("del", 0.01), ("rattle", 0.01), ("galerkin4", 0.04)])
def test_a_pendulum_returns_from_the_wall_at_the_methods_order(method, h):
    # From level to the bottom, and on to where the bob's centre is 0.3 m past it.
    beyond = np.arcsin(np.sin(np.arcsin(0.3) / 2) / np.sin(np.pi / 4))
    period = 2 * np.sqrt(1.004 / 9.81) * (ellipk(0.5) + ellipkinc(beyond, 0.5))
    steps = period / 2 / (np.round(period / 2 / h) * np.array([1, 2]) + 0.3)
    errors = [abs(dm.integrate(pendulum(), method, h=x, t_end=0.7).events[IMPACT].t[0] - period / 2) for x in steps]
    assert_close(slopes(errors), dm.methods.get(method).order, 0.15)


def test_energy_momentum_keeps_the_energy_through_impacts_under_a_joint():
    run = dm.integrate(pendulum(), "energy-momentum", h=0.01)
    assert len(run.events[IMPACT]) == 15 and spread(run.energy) < 1e-12 and run.constraint_error.max() < 1e-14


@pytest.mark.parametrize("restitution", [1.0, 0.4])
def test_an_impact_between_tumbling_boxes(restitution):
    problem = encounter("box", "box", restitution)
    run = dm.integrate(problem, h=2e-3)
    impact = run.events[IMPACT]
    before, after = problem.system.at(impact.q[0], impact.v[0]), problem.system.at(impact.q[0], impact.v_after[0])
    assert max(map(spread, run.momentum.values())) < 1e-13
    # Carnot's theorem: the loss is (1 - e)/(1 + e) of the energy of the change in velocity.
    jump = problem.system.at(impact.q[0], impact.v_after[0] - impact.v[0]).energy
    assert jump > 0.5
    assert_close(before.energy - after.energy, (1 - restitution) / (1 + restitution) * jump, 1e-14)


def test_newtons_cradle_passes_the_blow_along():
    balls = [
        ball(f"{k}", 1, [0.2 * k - 0.1 * (k == 0), 0, 0], velocity=[k == 0, 0, 0], restitution=1) for k in range(4)
    ]
    run = dm.integrate(dm.Mechanism(balls, gravity=[0, 0, 0]).problem(t_end=0.3), h=0.007)
    assert_close(run.v[-1, ::7], [0, 0, 0, 1], 1e-13)


def test_a_box_that_lands_flat_rebounds_flat_even_at_the_start():
    box = dm.Body("box", 2, [0.1, 0.2, 0.25], [0, 0, 0.5], velocity=[1, 0, -4], shapes=[shapes.Box([3, 2, 1])])
    run = dm.integrate(dm.Mechanism([box], ground=[shapes.Plane(restitution=0.5)]).problem(t_end=0.5), h=0.01)
    assert_close(run.events[IMPACT].t, [0, 4 / 9.81], 1e-12)
    assert_close(run.events[IMPACT].v_after, [[1, 0, 2, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0, 0]], 1e-11)


def test_what_impacts_cannot_do_names_the_method_that_can():
    with pytest.raises(dm.ModelError, match=r"friction between the ground and body 'block'.*'sequential-impulse'"):
        dm.integrate(block().problem(t_end=1), "rattle", h=0.01)
    resting = dropped(0.7).replace(q0=[0, 0, 0.1, 1, 0, 0, 0])
    for problem, time in [(dropped(0.0), 0.45), (dropped(0.7).replace(t_end=5), 2.55), (resting, 0)]:
        with pytest.raises(
            dm.StepError, match=r"ground and body 'ball' stay in contact.*'sequential-impulse'"
        ) as caught:
            dm.integrate(problem, h=0.01)
        assert_close(caught.value.time, time, 1e-12)
        assert caught.value.trajectory.q[:, 2].min() >= 0.1
    with pytest.raises(dm.ModelError, match=r"the ground and body 'ball' overlap by 0\.01"):
        dm.integrate(resting.replace(q0=[0, 0, 0.09, 1, 0, 0, 0]), h=0.01)


@pytest.mark.parametrize("method", ["del", "sequential-impulse"])
def test_ensembles_resumed_runs_and_pickles_keep_the_contacts(method):
    problems = [dropped(0.7).replace(v0=[0, 0, -k / 10, 0, 0, 0, 0], t_end=1) for k in range(9)]
    single = dm.integrate(problems[-1], method, h=0.01)
    assert single.q[:, 2].min() > 0.099
    assert np.array_equal(dm.ensemble(problems, method, h=0.01)[-1].q, single.q)
    half = dm.integrate(pickle.loads(pickle.dumps(problems[-1])), method, h=0.01, t_end=0.5)
    assert np.array_equal(dm.integrate(problems[-1], method, h=0.01, resume=half).q, single.q[50:])


@pytest.fixture(scope="module")
def batted():
    paddle = dm.Body("paddle", 2, [0.1] * 3, [0.5, 0, 0], shapes=[shapes.Box([1, 0.05, 0.1], restitution=0.7)])
    mechanism = dm.Mechanism(
        [paddle, dm.Body("ball", 0.3, [1e-3] * 3, [0.7, 0.4, 0], shapes=[shapes.Sphere(0.05)])],
        [dm.joints.Revolute("ground", "paddle", at=[0, 0, 0], axis=[0, 0, 1], name="hinge")],
        constraints=[dm.constraints.Prescribed("hinge", lambda t: 3 * t, name="drive")],
        gravity=[0, 0, 0],
    )
    return mechanism.problem(t_end=0.2)


@pytest.mark.parametrize(
    ("method", "error"), [("del", 1e-3), ("rattle", 1e-3), ("joint-rk4", 1e-10), ("dop853", 1e-10)]
)
def test_what_a_driven_paddle_gives_in_an_impact_is_its_work(batted, method, error):
    run = dm.integrate(batted, method, h=0.002)
    speed = 1.7 * 3 * np.sqrt(0.7**2 + 0.4**2 - 0.075**2)
    # The work is the ball's momentum times the speed of the paddle where they touch.
    assert len(run.events[IMPACT]) == 1
    assert_close(run.work["drive"][-1], 0.3 * speed * speed / 1.7, error)


def test_a_handler_may_not_put_one_shape_into_another():
    sink = dm.Event(times=0.105, handler=lambda q, v: ([0, 0, 0.05, 1, 0, 0, 0], [0, 0, 30, 0, 0, 0, 0]))
    with pytest.raises(dm.StepError, match=r"ground and body 'ball' overlap by 0\.05\. Make the handlers"):
        dm.integrate(dropped(0.7).replace(events=sink), h=0.01)
