"""The warnings that joint coordinates have cost a variational method its accuracy."""

import re
from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech import forces, joints
from discmech._problem.problem import model_of
from discmech.methods import Composition, InJointSpace, Variational

from support.examples import assert_close

X, Y, Z = np.eye(3)
INERTIA = [0.1, 0.2, 0.25]


def estimate(caught):
    return float(re.search(r"off by about (\S+) rad", str(caught[0].message))[1])


def flying(speed, count=2):
    spin = np.array([0.3, 1, 0.5])
    bodies = [
        dm.Body(name, mass, INERTIA, x, velocity=speed * Y + np.cross(spin, x), angular_velocity=spin)
        for name, mass, x in [("bus", 2, 0 * X), ("panel", 1, X + 0.2 * Y)]
    ]
    hinge = joints.Revolute("bus", "panel", at=X / 2, axis=Z, name="hinge")
    return dm.Mechanism(bodies[:count], [hinge][: count - 1], gravity=0 * X).problem(t_end=10)


def test_a_fast_base_warns_of_about_the_error_that_it_makes():
    exact = dm.integrate(flying(0), "joint-del", h=1e-3, save_every=10).joint("hinge").position
    with pytest.warns(dm.ModelWarning, match="speed of a base, and that of body 'bus'") as caught:
        run = dm.integrate(flying(1000), "joint-del", h=0.01)
    assert 0.5 < estimate(caught) / np.abs(run.joint("hinge").position - exact).max() < 2
    assert_close(dm.integrate(flying(1000), "joint-del", h=1e-3, save_every=10).joint("hinge").position, exact, 1e-3)


def test_a_fast_base_warns_under_a_rule_that_is_no_weighted_sum():
    rule = Variational(lambda L, q0, q1, h: h * L((q0 + q1) / 2, (q1 - q0) / h) + h**3 * np.sin(q0[-1] + q1[-1]))
    with pytest.warns(dm.ModelWarning, match="speed of a base, and that of body 'bus'"):
        dm.integrate(flying(1000), InJointSpace(rule), h=0.01, t_end=3)


def test_a_lone_body_may_fly_at_any_speed():
    slow, fast = (dm.integrate(flying(speed, 1), "joint-del", h=0.01).body("bus").quaternion for speed in (0, 1e3))
    assert_close(fast, slow, 1e-9)


@cache
def gimbals():
    bodies = [dm.Body("outer", 0), dm.Body("inner", 0), dm.Body("rotor", 1, INERTIA)]
    ends = [("ground", "outer", X), ("outer", "inner", Y), ("inner", "rotor", Z)]
    return dm.Mechanism(bodies, [joints.Revolute(a, b, at=0 * X, axis=axis, name=b) for a, b, axis in ends])


def error_in_gimbals(miss):
    problem = gimbals().problem(t_end=1.2, joint_velocities={"outer": miss, "inner": 2})
    run, exact = (dm.integrate(problem, method, h=h) for method, h in [("joint-del", 0.01), ("del", 1e-4)])
    return np.abs(run.body("rotor").rotation[-1] - exact.body("rotor").rotation[-1]).max()


@pytest.mark.parametrize("miss", [1e-4, 1e-3, 0.03])
def test_a_step_over_gimbal_lock_warns_of_about_the_error_that_it_makes(miss):
    with pytest.warns(dm.ModelWarning, match="little inertia resists joint 'outer'") as caught:
        error = error_in_gimbals(miss)
    assert 0.25 < estimate(caught) / error < 4


@pytest.mark.parametrize("miss", [0, 0.3])
def test_a_motion_straight_through_gimbal_lock_or_well_past_it_is_sound(miss):
    assert error_in_gimbals(miss) < 2e-3


def test_a_momentum_that_the_coordinates_hide_is_not_declared():
    problem = gimbals().problem(t_end=0.1, joint_velocities={"outer": 1, "inner": 0.5, "rotor": 2})
    assert np.ptp(dm.integrate(problem, "joint-del", h=0.01).momentum["angular"], axis=0).max() > 1e-8
    for method in (InJointSpace("del"), Composition("joint-del", order=4)):
        assert method.preserves - method._preserved(model_of(problem)) == {"momentum"}
        assert method._preserved(model_of(flying(0))) == method.preserves


def wheel(force, speed):
    axle = joints.Revolute("ground", "wheel", at=0 * X, axis=Z, name="axle")
    mechanism = dm.Mechanism([dm.Body("wheel", 1, [1, 1, 2])], [axle], forces=[force])
    run = dm.integrate(mechanism.problem(t_end=1, joint_velocities={"axle": speed}), "joint-del", h=0.01)
    return run.joint("axle").position[-1] / speed


def test_an_angle_that_is_read_with_a_body_must_turn_by_less_than_pi_in_a_step():
    spring = forces.Potential(
        lambda body, axle: axle.position**2 + body.position[2] ** 2, bodies="wheel", joints="axle"
    )
    assert_close(wheel(spring, 300), np.sin(1), 1e-5)
    with pytest.warns(dm.ModelWarning, match="out by whole turns: 'axle' by 5 rad. Reduce h. Joint space counts"):
        wheel(spring, 500)


def test_a_rate_that_is_read_with_a_body_may_be_as_high_as_it_likes():
    brake = forces.Force(
        lambda body, axle: ((-body.velocity, 0 * X), -2 * axle.velocity), bodies="wheel", joints="axle"
    )
    assert_close(wheel(brake, 500), 1 - np.exp(-1), 1e-5)
