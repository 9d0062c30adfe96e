"""Dry friction and compliant stops in joints, beside closed forms."""

import pickle
from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech.forces import Actuator, JointFriction, JointLimit, JointSpring
from discmech.methods import SequentialImpulse

from support.examples import assert_close, slopes, spread

INERTIA = 0.1


def wheel(*forces, limits=None, **options):
    hinge = dm.joints.Revolute("ground", "wheel", at=[0, 0, 0], axis=[0, 0.6, 0.8], limits=limits, name="axle")
    return dm.Mechanism([dm.Body("wheel", 2.0, [INERTIA] * 3)], [hinge], forces=forces, **options)


@cache
def braked():
    """Its load is a share of its friction."""
    friction = JointFriction("axle", effort=lambda t, f: f, name="brake")
    return wheel(friction, Actuator("axle", lambda t, f, share: share * f), parameters={"f": 1.0, "share": 0.3})


def coasting(**parameters):
    return braked().problem(t_end=0.5, joint_velocities={"axle": 2.037}, parameters=parameters)


@pytest.mark.parametrize("method", ["sequential-impulse", SequentialImpulse(reduced=False)])
def test_impulses_slow_a_joint_evenly_and_then_hold_it(method):
    run = dm.integrate(coasting(), method, h=1e-3)
    assert_close(run.joint("axle").velocity, np.maximum(2.037 - 0.7 / INERTIA * run.t, 0), 1e-12)
    assert spread(run.joint("axle").position[300:]) < 1e-14
    assert spread(run.energy - sum(run.work.values())) < 1e-13
    assert run.work["brake"][-1] < -INERTIA * 2.037**2 / 2


def test_a_joint_breaks_away_just_above_its_friction():
    for share, speed in ((0.999, 0.0), (-1.001, -0.001 / INERTIA)):
        run = dm.integrate(braked().problem(t_end=1.0, parameters={"share": share}), "sequential-impulse", h=0.01)
        assert_close(run.joint("axle").velocity[-1], speed, 1e-13)


@pytest.mark.parametrize("method", ["del", "joint-del", "joint-rk4"])
def test_a_smooth_method_slides_alike_and_then_creeps(method):
    run = dm.integrate(coasting(), method, h=1e-3)
    velocity = run.joint("axle").velocity
    assert_close(velocity[:250], 2.037 - 0.7 / INERTIA * run.t[:250], 2e-6)
    assert_close(velocity[-1], 0.01 * np.arctanh(0.3), 1e-12)
    assert spread(run.energy - sum(run.work.values())) < 1e-7


@pytest.mark.parametrize(("method", "tolerance"), [("sequential-impulse", 1e-4), ("del", 1e-4)])
def test_an_oscillator_loses_the_same_amplitude_in_each_swing(method, tolerance):
    """Each half period takes 2 friction/stiffness off it, until the spring is too weak to move it."""
    oscillator = wheel(JointSpring("axle", stiffness=10.0), JointFriction("axle", effort=1.0, threshold=1e-3))
    run = dm.integrate(oscillator.problem(t_end=0.96, joint_positions={"axle": 0.65}), method, h=2e-4)
    turns = np.interp(np.pi / 10 * np.arange(4), run.t, run.joint("axle").position)
    assert_close(turns, [0.65, -0.45, 0.25, -0.05], tolerance)


def test_one_joint_of_an_arm_sticks_while_the_other_slips():
    """The stuck elbow makes one pendulum of two bodies, and the reaction there does not count the friction."""
    bodies = [dm.Body("upper", 2.0, [0.1] * 3, [0.5, 0, 0]), dm.Body("lower", 0.7, [0.05] * 3, [1.3, 0, 0])]
    shoulder = dm.joints.Revolute("ground", "upper", at=[0, 0, 0], axis=[0, 1, 0], name="shoulder")
    elbow = dm.joints.Revolute("upper", "lower", at=[1, 0, 0], axis=[0, 1, 0], name="elbow")
    frictions = [JointFriction("shoulder", effort=3.0), JointFriction("elbow", effort=20.0)]
    arm = dm.Mechanism(bodies, [shoulder, elbow], forces=frictions)
    run = dm.integrate(arm.problem(t_end=0.01), "sequential-impulse", h=1e-3)
    rate = (9.81 * (2.0 * 0.5 + 0.7 * 1.3) - 3.0) / (0.15 + 2.0 * 0.5**2 + 0.7 * 1.3**2)
    assert_close(run.joint("elbow").position, 0, 1e-13)
    assert_close(run.joint("shoulder").velocity, rate * run.t, 1e-7)
    assert_close(run.joint("elbow").reaction[1, 2], 0.7 * (9.81 - 1.3 * rate), 1e-3)


def test_each_coordinate_has_its_own_friction():
    joint = dm.joints.Cylindrical("ground", "wheel", at=[0, 0, 0], axis=[1, 0, 0], name="axle")
    sleeve = wheel().replace(joints=[joint], forces=[JointFriction("axle", effort=[0.1, 8.0])])
    run = dm.integrate(sleeve.problem(t_end=0.5, joint_velocities={"axle": [2, -1]}), "sequential-impulse", h=0.01)
    assert_close(run.joint("axle").velocity[-1], [2 - 0.1 / INERTIA * 0.5, 0], 1e-13)


@pytest.mark.parametrize(("method", "f", "every"), [("joint-rk4", 10, 1), ("joint-rk4", 100, 50), ("del", 1e4, 1)])
def test_friction_that_is_too_stiff_for_the_step_is_named(method, f, every):
    with pytest.warns(dm.ModelWarning, match=rf"Joints chatter .*'axle'.* by about {int(f / 2):,}\."):
        dm.integrate(coasting(f=f), method, h=1e-3, save_every=every)


def test_a_fast_swing_that_is_seldom_saved_is_no_chatter():
    oscillator = wheel(JointSpring("axle", stiffness=10.0), JointFriction("axle", effort=0.01))
    assert not dm.integrate(oscillator.problem(t_end=9, joint_positions={"axle": 1}), h=2e-3, save_every=300).warnings


def test_a_run_with_friction_resumes_and_pickles():
    whole = dm.integrate(coasting(), "sequential-impulse", h=0.01)
    problem = pickle.loads(pickle.dumps(coasting()))
    half = dm.integrate(problem, "sequential-impulse", h=0.01, t_end=0.2)
    rest = dm.integrate(problem, "sequential-impulse", h=0.01, resume=half)
    assert np.array_equal(rest.q[-1], whole.q[-1])
    assert rest.work["brake"][-1] == whole.work["brake"][-1]


@cache
def stopped():
    stop = JointLimit("axle", stiffness=1000.0, name="stop")
    return wheel(stop, limits=(-0.1, 0.2)).problem(t_end=0.25, joint_velocities={"axle": 2.0})


def between_stops(t):
    """It swings for half a period at 100 rad/s in the upper stop, and then comes back."""
    inside = np.clip(t - 0.1, 0, np.pi / 100)
    return 2 * np.minimum(t, 0.1) + 0.02 * np.sin(100 * inside) - 2 * np.maximum(t - 0.1 - np.pi / 100, 0)


@pytest.mark.parametrize(
    ("method", "tolerance"), [("del", 2e-5), ("joint-del", 2e-5), ("joint-rk4", 2e-6), ("sequential-impulse", 1e-4)]
)
def test_a_stop_is_a_spring_beyond_the_limit_under_every_method(method, tolerance):
    run = dm.integrate(stopped(), method, h=1e-4)
    assert_close(run.joint("axle").position, between_stops(run.t), tolerance)


def test_energy_momentum_keeps_the_energy_in_both_stops():
    run = dm.integrate(stopped(), "energy-momentum", h=5e-3, t_end=1.0)
    assert run.joint("axle").position.min() < -0.11
    assert spread(run.energy) < 1e-13


def test_a_damped_stop_never_pulls_and_bears_a_load():
    stop = JointLimit("axle", stiffness=1000.0, damping=30.0, lower=-0.1, name="stop")
    problem = wheel(stop, Actuator("axle", -2.0, name="load")).problem(t_end=2.0)
    run = dm.integrate(problem, "joint-rk4", h=2e-4)
    push = INERTIA * np.diff(run.joint("axle").velocity) / 2e-4 + 2.0
    assert push.min() > -1e-10
    assert_close(run.joint("axle").position[-1], -0.1 - 2.0 / 1000, 1e-12)
    assert_close(run.work["stop"][-1], -(2.0 * 0.102 - 1000 * 0.002**2 / 2), 1e-5)


def test_a_moving_stop_and_its_damper_both_count_as_its_work():
    stop = JointLimit("axle", stiffness=1000.0, damping=2.0, lower=lambda t: t - 0.1, name="stop")
    problem = wheel(stop).problem(t_end=0.2)
    runs = [dm.integrate(problem, "del", h=h) for h in (1e-3, 2.5e-4)]
    errors = [spread(run.energy - run.work["stop"]) for run in runs]
    assert runs[1].work["stop"][-1] > 0.1
    assert errors[1] < 2e-5
    assert slopes(errors) > 3


@pytest.mark.parametrize("method", ["del", "joint-rk4"])
def test_a_stop_that_is_too_stiff_for_the_step_is_named(method):
    stop = JointLimit("axle", upper=0.103, stiffness=1e6, damping=0.01, name="end")
    problem = wheel(stop).problem(t_end=0.2, joint_velocities={"axle": 1.0})
    assert abs(dm.integrate(problem, method, h=5e-5).joint("axle").velocity[-1] + 1) < 0.01
    with pytest.warns(dm.ModelWarning, match=r"risen by .* too long for a stop: 'end'"):
        assert dm.integrate(problem, method, h=2e-3).joint("axle").velocity[-1] < -1.4


def test_a_stop_of_its_own_leaves_the_joints_limit_in_force():
    soft = wheel(JointLimit("axle", stiffness=10.0, upper=0.1), limits=(-1, 0.2))
    problem = soft.problem(t_end=0.2, joint_velocities={"axle": 3.0})
    assert_close(dm.integrate(problem, "sequential-impulse", h=1e-3).joint("axle").position.max(), 0.2, 1e-12)
    with pytest.warns(dm.ModelWarning, match="passed their limits"):
        dm.integrate(problem, "joint-rk4", h=1e-3)


@pytest.mark.parametrize(
    ("message", "force"),
    [
        ("effort must not be negative", lambda: JointFriction("axle", effort=-1)),
        ("threshold must be positive", lambda: JointFriction("axle", effort=1, threshold=0)),
        ("its effort has shape", lambda: JointFriction("axle", effort=[1, 2])),
        ("stiffness must not be negative", lambda: JointLimit("axle", stiffness=-1)),
        ("no limits to stop at", lambda: JointLimit("axle", stiffness=1)),
        ("lower must not be above upper", lambda: JointLimit("axle", stiffness=1, lower=1, upper=0)),
        ("Unknown joint 'axel'", lambda: JointLimit("axel", stiffness=1)),
    ],
)
def test_bad_input_is_refused(message, force):
    with pytest.raises(dm.ModelError, match=message):
        wheel(force())


@pytest.mark.parametrize(
    ("message", "force"),
    [
        ("effort must not be negative", JointFriction("axle", effort=lambda t, x: x, name="it")),
        ("stiffness must not be negative", JointLimit("axle", stiffness=lambda t, x: x, name="it")),
        ("damping must not be negative", JointLimit("axle", stiffness=1, damping=lambda t, x: x, name="it")),
        ("lower must not be above upper", JointLimit("axle", stiffness=1, upper=lambda t, x: x - 1, name="it")),
    ],
)
def test_a_bad_value_of_a_function_is_refused(message, force):
    problem = wheel(force, limits=(-1, 1), parameters={"x": 0.0}).problem(t_end=1)
    with pytest.raises(dm.ModelError, match=f"'it': {message}, but at t = 0 it is out by 0.25"):
        problem.replace(parameters={"x": -0.25})


def test_a_function_that_leaves_its_range_in_the_run_is_named():
    problem = wheel(JointFriction("axle", effort=lambda t: 0.5 - t, name="brake")).problem(t_end=1)
    assert not dm.integrate(problem, "joint-rk4", h=0.1, t_end=0.4).warnings
    with pytest.warns(dm.ModelWarning, match=r"out of its range.*'brake' \(effort must not be negative"):
        dm.integrate(problem, "joint-rk4", h=0.1)


def test_a_function_that_only_rounding_takes_out_of_its_range_is_sound():
    fading = JointFriction("axle", effort=lambda t: 0.3 - 0.1 * t)
    released = JointFriction("axle", effort=lambda t, grip: grip, name="released")
    brakes = wheel(fading, released, auxiliary={"grip": dm.Auxiliary(lambda grip: -1e4 * grip, 1.0)})
    run = dm.integrate(brakes.problem(t0=2.9, t_end=3), "galerkin4", h=0.001)
    assert 0.3 - 0.1 * run.t[-1] < 0 and run.auxiliary["grip"].min() < 0 and not run.warnings
    assert brakes.problem(t0=3, t_end=2).t0 == 3
