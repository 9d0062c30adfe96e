"""Mechanisms at the edge of what their coordinates can tell: many turns, wrapped vectors, drift and great distances."""

import warnings
from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech import joints
from discmech.constraints import Gear, Prescribed
from discmech.methods import InJointSpace, SequentialImpulse

from support.examples import assert_close
from support.loops import four_bar, parallelogram, rocker_angle

X, Y, Z = np.eye(3)


def wheels(*moments, kind=joints.Revolute, spin=0.0, joint=None, **options):
    """Wheels on the joints "j0" and so on, of which the first has that spin."""
    bodies = [
        dm.Body(f"w{k}", 1 + k, moment * np.array([0.6, 0.7, 1]), k * X, angular_velocity=spin * (k == 0) * Z)
        for k, moment in enumerate(moments)
    ]
    given = {"axis": Z} if joint is None else joint
    hinges = [kind("ground", f"w{k}", at=k * X, name=f"j{k}", **given) for k in range(len(moments))]
    return dm.Mechanism(bodies, hinges, gravity=[0, 0, 0], **options)


@cache
def sprung(kind=joints.Revolute):
    turn = {"transform": lambda a: ([0, 0, 0], [np.cos(a / 2), 0, 0, np.sin(a / 2)])}
    joint = turn if kind is joints.Custom else None
    return wheels(1, kind=kind, joint=joint, forces=[dm.forces.JointSpring("j0", stiffness=1)])


@pytest.mark.parametrize(
    ("kind", "method", "tolerance"),
    [
        (joints.Revolute, "joint-rk4", 1e-9),
        (joints.Custom, "joint-rk4", 1e-9),
        (joints.Revolute, "joint-semi-implicit-euler", 1e-4),
        (joints.Revolute, "sequential-impulse", 1e-4),
    ],
)
@pytest.mark.parametrize("speed", [400, -np.pi / 0.008, 5000])
def test_joint_space_counts_turns_at_any_speed(kind, method, tolerance, speed):
    problem = sprung(kind).problem(t_end=1, joint_velocities={"j0": speed})
    run = dm.integrate(problem, method, h=0.008)
    assert_close(run.joint("j0").position / speed, np.sin(run.t), tolerance)
    half = dm.integrate(problem, method, h=0.008, t_end=0.5, save_every=7)
    assert dm.integrate(problem, method, h=0.008, resume=half).joint("j0").position[-1] == run.joint("j0").position[-1]


@pytest.mark.parametrize("angle", [2.8, np.pi])
def test_a_custom_joint_is_not_taken_for_its_half_turn(angle):
    problem = sprung(joints.Custom).problem(t_end=1)
    with pytest.raises(dm.ModelError, match="joint 'j0'"):
        problem.replace(q0=[0, 0, 0, np.cos(angle / 2), 0, 0, np.sin(angle / 2)])


def test_gears_events_and_controllers_see_every_turn():
    seen = []

    def law(state):
        seen.append(state.joint("j1").position)
        return {"j0": 0.0}

    geared = wheels(
        0.5, 2, forces=[dm.forces.JointSpring("j1", stiffness=2.125)], constraints=[Gear("j0", "j1", ratio=-2)]
    )
    events = [dm.Event(lambda joint: joint.position - 200, joints="j0", name="mark")]
    problem = geared.problem(
        t_end=1, joint_velocities={"j0": 400}, events=events, controller=dm.Controller(law, period=0.008)
    )
    run = dm.integrate(problem, "joint-rk4", h=0.008)
    assert_close(run.joint("j0").position / 400, np.sin(run.t), 1e-9)
    assert_close(np.array(seen) / -800, np.sin(run.t), 1e-9)
    assert_close(run.events["mark"].t, [np.pi / 6], 1e-9)


@pytest.mark.parametrize(
    "method", ["rk4", "energy-momentum", dm.methods.Dop853(rtol=1e-4)], ids=["rk4", "energy-momentum", "loose"]
)
@pytest.mark.filterwarnings("ignore:This method does not enforce constraints")
def test_other_methods_warn_when_a_step_turns_a_hinge_too_far(method):
    problem = sprung().problem(t_end=0.2, joint_velocities={"j0": -400})
    assert not dm.integrate(problem, method, h=0.001).warnings
    with pytest.warns(dm.ModelWarning, match="out by whole turns: 'j0'"):
        dm.integrate(problem, method, h=0.008)


@pytest.mark.parametrize("method", ["dop853", "projected-rk45"])
def test_error_control_counts_turns_between_sparse_outputs(method):
    run = dm.integrate(sprung().problem(t_end=0.2, joint_velocities={"j0": 400}), method, h=0.1)
    assert_close(run.joint("j0").position, 400 * np.sin(run.t), 1e-5)


def test_a_hinge_outside_the_tree_warns_when_it_turns_too_far():
    method = SequentialImpulse(reduced=False)
    slow, fast = (sprung().problem(t_end=0.1, joint_velocities={"j0": speed}) for speed in (380, 400))
    run = dm.integrate(slow, method, h=0.008)
    assert_close(run.joint("j0").position / 380, np.sin(run.t), 1e-4)
    with pytest.warns(dm.ModelWarning, match=r"out by whole turns: 'j0' by 3\.2"):
        dm.integrate(fast, method, h=0.008)


@pytest.fixture(scope="module")
def ball():
    return wheels(1, kind=joints.Spherical, joint={}, forces=[dm.forces.JointSpring("j0", stiffness=1, name="coil")])


@pytest.mark.parametrize("method", ["del", "rattle", "joint-rk4"])
def test_a_spring_on_a_ball_joint_warns_when_it_wraps(ball, method):
    run = dm.integrate(ball.problem(t_end=5, joint_velocities={"j0": 2.9 * Z}), method, h=0.01)
    assert_close(run.joint("j0").position[:, 2], 2.9 * np.sin(run.t), 1e-3)
    with pytest.warns(dm.ModelWarning, match="turned through π.*'coil' in joint 'j0'"):
        dm.integrate(ball.problem(t_end=2, joint_velocities={"j0": 3.3 * Z}), method, h=0.01)
    with pytest.warns(dm.ModelWarning, match="joint 'j0' wraps at π, so the force 'coil'"):
        ball.problem(t_end=1, joint_positions={"j0": 4 * Z})


def test_a_spring_on_a_free_joints_displacement_lets_it_spin():
    spring = dm.forces.JointSpring("j0", stiffness=[1, 1, 1, 0, 0, 0])
    free = wheels(1, kind=joints.Free, joint={}, spin=5, forces=[spring])
    assert not dm.integrate(free.problem(t_end=2), h=0.01).warnings


@pytest.fixture(scope="module")
def limited():
    return wheels(1, joint={"axis": Z, "limits": (-4, 7)}, forces=[dm.forces.JointSpring("j0", stiffness=1)])


@pytest.mark.parametrize(
    "method",
    ["del", "shake", "energy-momentum", "galerkin4", "rk4", "dop853", "projected-rk45", "joint-rk4", "composed"],
)
def test_each_family_of_methods_tells_of_a_passed_limit(limited, method):
    method = dm.methods.Composition("del", order=4) if method == "composed" else method
    assert not dm.integrate(limited.problem(t_end=3, joint_velocities={"j0": 6.9}), method, h=0.02).warnings
    with pytest.warns(dm.ModelWarning, match=r"'j0' reached (8|7\.9\d*|8\.0\d*) \(limit 7\)"):
        dm.integrate(limited.problem(t_end=3, joint_velocities={"j0": 8}), method, h=0.02, save_every=1000)


def test_a_loop_keeps_its_branch_in_joint_space_or_says_that_it_may_not_have():
    problem, angle = dm.models.double_four_bar(), parallelogram(2)(4)[0]
    outcomes = set()
    for h in (0.001, 0.002, 0.003, 0.005, 0.007, 0.01):
        with warnings.catch_warnings(action="ignore", category=dm.ModelWarning):
            try:
                run = dm.integrate(problem, "joint-rk4", h=h, t_end=4, save_every=10**6)
                said, error = " ".join(run.warnings), abs(run.joint("pivot2").position[-1] + angle)
            except dm.StepError as failure:
                said, error = str(failure), np.inf
        assert error < 1e-3 or "flat or singular position, where it may have left its branch" in said
        assert error > 1e-6 or not said
        outcomes.add(bool(said))
    assert outcomes == {True, False}
    held = dm.integrate(problem, InJointSpace("rk4", baumgarte=0.1), h=0.002, t_end=4)
    assert_close(held.joint("pivot2").position[-1], -angle, 1e-7)


def test_a_loop_that_has_drifted_is_named():
    problem = four_bar().problem(t_end=2, joint_velocities={"A": 6})
    assert not dm.integrate(problem, "joint-rk4", h=0.005).warnings
    with pytest.warns(dm.ModelWarning, match="error in joint 'D' drifted"):
        run = dm.integrate(problem, "joint-semi-implicit-euler", h=0.002)
    assert run.constraint_error.max() > 0.01


def test_a_drive_that_jumps_is_not_followed_in_silence():
    jumping = wheels(1, constraints=[Prescribed("j0", lambda t: np.where(t > 0.5, 1.0, 0.0), name="step")])
    with pytest.warns(dm.ModelWarning, match="constraint 'step' drifted"):
        dm.integrate(jumping.problem(t_end=1), "joint-rk4", h=0.01)


@pytest.mark.parametrize("t0", [100, 1e7])
def test_a_drive_starts_late_without_making_every_turn(t0):
    drive = [Prescribed("j0", lambda t: 3 * t), Gear("j0", "j1", ratio=-np.sqrt(2), offset=0.3)]
    train = wheels(1, 2, constraints=drive)
    q, v = train.joint_space().state(train.problem(t0=t0, t_end=t0 + 1))
    assert_close(q, [3 * t0, 0.3 - 3 * np.sqrt(2) * t0], 1e-14 * t0)
    assert_close(v, [3, -3 * np.sqrt(2)], 1e-12)
    loop = four_bar(constraints=[Prescribed("A", lambda t: 3 * t)])
    start = dm.integrate(loop.problem(t0=t0, t_end=t0), h=0.01)
    assert_close(start.joint("A").position, 3 * t0, 1e-14 * t0)
    assert_close(-start.joint("D").position, rocker_angle(3 * t0), 1e-7)


def test_a_nonlinear_coupling_is_still_followed():
    cam = dm.constraints.Constraint(lambda a, b: b.position - np.sin(a.position) - a.position / 3, joints=["j0", "j1"])
    pair = wheels(1, 2, constraints=[cam])
    q, _ = pair.joint_space().state(pair.problem(t_end=1, joint_positions={"j0": 20}))
    assert_close(q, [20, np.sin(20) + 20 / 3], 1e-13)


def test_velocities_that_a_constraint_overrules_are_named():
    geared = wheels(1, 2, spin=3, constraints=[Gear("j0", "j1", name="mesh")])
    with pytest.warns(dm.ModelWarning, match="velocities violate the constraint 'mesh', so they were changed"):
        changed = geared.problem(t_end=1)
    assert_close(geared.joint_space().state(changed)[1], [1, 1], 1e-12)
    assert_close(geared.problem(t_end=1, project=True).v0, changed.v0, 1e-12)
    driven = wheels(1, 2, spin=3, constraints=[Prescribed("j1", lambda t: 5 * t)])
    assert_close(driven.joint_space().state(driven.problem(t_end=1))[1], [3, 5], 1e-12)


def test_accelerations_that_leave_out_a_force_say_so():
    with pytest.warns(dm.ModelWarning, match="leave out the mechanism's 'JointSpring j0'"):
        sprung().joint_space().forward_dynamics(1, 0, 0)
    assert sprung().replace(forces=[]).joint_space().forward_dynamics(1, 0, -1) == pytest.approx(-1)


@pytest.mark.parametrize("method", ["del", "rattle", "rk4", "joint-rk4"])
def test_a_free_body_tumbles_alike_far_from_the_origin_and_from_others(method):
    def attitude(x):
        body = dm.Body("probe", 2, [1, 2, 2.5], x * X, angular_velocity=[1, 2, 3])
        pair = dm.Mechanism([body, dm.Body("buoy", 1, [1, 1, 1])], [joints.Free("buoy", "probe")], gravity=[0, 0, 0])
        return dm.integrate(pair.problem(t_end=1), method, h=0.01).body("probe").quaternion

    assert_close(attitude(4e8), attitude(1), 1e-6)


def test_a_loop_assembles_far_from_the_origin():
    problem = four_bar(offset=4e8).problem(t_end=0.1, joint_positions={"A": 0.7}, joint_velocities={"A": 1})
    run = dm.integrate(problem, h=0.01)
    assert_close(-run.joint("D").position, rocker_angle(run.joint("A").position), 1e-5)


def test_a_body_whose_position_is_rounded_coarsely_is_named():
    with pytest.warns(dm.ModelWarning, match=r"'probe' is 1e\+13 from the origin"):
        dm.Mechanism([dm.Body("probe", 2, [1, 2, 2.5], 1e13 * X)]).problem(t_end=1)
    dm.Mechanism([dm.Body("planet", 6e24, [8e37] * 3, 1e13 * X), dm.Body("dust", 1, position=-1e13 * X)]).problem(
        t_end=1
    )
