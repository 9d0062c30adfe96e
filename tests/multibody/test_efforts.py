"""The efforts of constraints in their joints, against closed forms and the recursive algorithms."""

import numpy as np
import pytest

import discmech as dm

from support.sweep import four_bar

G = 9.81


def angle(t):
    return 0.4 * np.sin(3 * t)


def wheels(*constraints, **options):
    """Two wheels on the ground's hinges "a" and "b". The second is off balance."""
    bodies = [dm.Body("small", 1, [0.2, 0.3, 0.2]), dm.Body("large", 2, [0.5, 0.7, 0.5], [1.25, 0, 0])]
    joints = [
        dm.joints.Revolute("ground", "small", at=[0, 0, 0], axis=[0, 1, 0], name="a"),
        dm.joints.Revolute("ground", "large", at=[1, 0, 0], axis=[0, 1, 0], name="b"),
    ]
    return dm.Mechanism(bodies, joints, constraints=constraints, **options)


def load_on_large(b, acceleration):
    return (0.7 + 2 * 0.25**2) * acceleration - 2 * G * 0.25 * np.cos(b)


@pytest.fixture(scope="module")
def geared():
    drive = dm.constraints.Prescribed("a", angle, name="drive")
    return wheels(drive, dm.constraints.Gear("a", "b", ratio=-0.5, name="mesh"))


@pytest.mark.parametrize("method", ["del", "joint-rk4"])
def test_a_drive_and_a_gear_give_the_torques_that_the_motion_needs(geared, method, tmp_path):
    dm.integrate(geared.problem(t_end=0.5), method, h=1e-3, save_every=50).save(tmp_path / "run.npz")
    run = dm.load(tmp_path / "run.npz")
    acceleration = -9 * angle(run.t)
    on_large = load_on_large(run.joint("b").position, -0.5 * acceleration)
    assert run.effort("mesh", "b") == pytest.approx(on_large, abs=1e-12)
    assert run.effort("mesh") == pytest.approx(0.5 * on_large, abs=1e-12)
    assert run.effort("drive") == pytest.approx(0.3 * acceleration - 0.5 * on_large, abs=1e-12)
    assert run.reaction("drive")[:, 4] == pytest.approx(run.effort("drive"), abs=1e-12)
    assert np.array_equal(run.plot("drive.effort").lines[0].get_ydata(), run.effort("drive"))


def test_so_they_do_in_joint_space(geared):
    t, tree = np.linspace(0, 1, 5), geared.joint_space()
    q, v = (np.outer(x, [1, -0.5]) for x in (angle(t), 1.2 * np.cos(3 * t)))
    on_large = load_on_large(q[:, 1], 4.5 * angle(t)) - 0.8
    assert tree.effort(q, v, [0.1, 0.8], "mesh", "b", t=t) == pytest.approx(on_large, abs=1e-13)
    expected = -2.7 * angle(t[2]) - 0.1 - 0.5 * on_large[2]
    assert tree.effort(q[2], v[2], [0.1, 0.8], "drive", t=t[2]) == pytest.approx(expected, abs=1e-13)


def test_the_drive_of_a_redundant_loop_supplies_its_power():
    loop = four_bar(1)
    loop = loop.replace(constraints=[dm.constraints.Prescribed("A", lambda t: 2 * t, name="crank")])
    run, tree = dm.integrate(loop.problem(t_end=0.2), h=0.01), loop.joint_space()
    power = 0
    for body in loop.bodies:
        motion = run.body(body.name)
        power += body.mass * (motion.velocity * (motion.acceleration - loop.gravity)).sum(axis=1)
        power += body.inertia[2, 2] * motion.angular_velocity[:, 2] * motion.angular_acceleration[:, 2]
    assert 2 * run.effort("crank") == pytest.approx(power, abs=1e-11)
    assert tree.effort(*tree.state(run), 0, "crank", t=run.t) == pytest.approx(power / 2, abs=1e-11)


def test_drives_of_ball_and_free_joints_give_the_inverse_dynamics():
    bodies = [dm.Body("a", 2, [0.1, 0.2, 0.25], [0.3, 0, 0.1]), dm.Body("b", 1, [0.05, 0.02, 0.06], [0.8, 0.2, 0])]
    joints = [
        dm.joints.Free("ground", "a", at=[0, 0, 0], name="free"),
        dm.joints.Spherical("a", "b", at=[0.6, 0, 0], name="ball"),
    ]
    paths = {
        "free": lambda t: np.arange(1, 7) / 9 * (1 + t),
        "ball": lambda t: np.stack([0.7 + t, np.cos(2 * t), t**2]),
    }
    drives = [dm.constraints.Prescribed(joint, path, name=joint) for joint, path in paths.items()]
    mechanism = dm.Mechanism(bodies, joints, constraints=drives)
    run, tree = dm.integrate(mechanism.problem(t_end=0.1), h=0.02), mechanism.joint_space()
    q, v = tree.state(run)
    expected = tree.inverse_dynamics(q, v, tree.forward_dynamics(q, v, 0, t=run.t))
    assert np.hstack([run.effort("free"), run.effort("ball")]) == pytest.approx(expected, abs=1e-11)


def test_a_constraint_of_a_body_and_a_joint_has_only_the_joints_share_as_its_effort():
    cam = dm.constraints.Constraint(
        lambda large, a: large.position[2] - 0.1 * a.position, bodies="large", joints="a", name="cam"
    )
    run = dm.integrate(wheels(cam).problem(t_end=0.2), h=0.01)
    assert run.effort("cam") == pytest.approx(0.3 * run.body("small").angular_acceleration[:, 1], abs=1e-12)
    assert run.effort("cam") == pytest.approx(-0.1 * run.reaction("cam")[:, 2], abs=1e-12)


def test_a_constraint_on_velocities_has_an_effort_too():
    belt = dm.constraints.Velocity(
        lambda a, b: b.velocity - (2 + np.sin(a.position)) * a.velocity, joints=["a", "b"], name="belt"
    )
    run = dm.integrate(wheels(belt).problem(t_end=0.2), h=0.01)
    small, large = (run.body(name).angular_acceleration[:, 1] for name in ("small", "large"))
    assert run.effort("belt", "a") == pytest.approx(0.3 * small, abs=1e-12)
    assert run.effort("belt", "b") == pytest.approx(load_on_large(run.joint("b").position, large), abs=1e-12)


def test_a_motor_gives_what_its_joint_needs_up_to_its_limit():
    weak, strong = (dm.constraints.Motor(joint, 2, effort=x, name=joint) for joint, x in (("a", 0.6), ("b", 500)))
    problem = wheels(strong, weak).problem(t_end=0.1)
    run = dm.integrate(problem, "sequential-impulse", h=0.01)
    assert run.effort("a")[1:] == pytest.approx(0.6, abs=1e-14)
    finer = dm.integrate(problem, "sequential-impulse", h=0.001)
    errors = [abs(x.effort("b")[-1] - load_on_large(x.joint("b").position[-2], 0)) for x in (run, finer)]
    assert errors[1] < 1e-3
    assert errors[0] / errors[1] == pytest.approx(10, rel=0.01)  # the method's order
    assert np.array_equal(run.plot("a.effort").lines[0].get_ydata(), run.effort("a"))
    rest = dm.integrate(problem, "sequential-impulse", h=0.01, t_end=0.2, resume=run)
    assert rest.effort("b")[0] == run.effort("b")[-1]


def test_what_has_no_effort_is_refused(geared):
    run = dm.integrate(geared.problem(t_end=0.01), h=0.01)
    level = wheels(dm.constraints.Constraint(lambda large: large.position[2], bodies="large", name="level"))
    for read, message in [
        (lambda: run.effort("drives"), "Did you mean 'drive'"),
        (lambda: run.effort("drive", "b"), "acts in 'a', and not in 'b'"),
        (lambda: level.joint_space().effort(0, 0, 0, "level"), "names no joint"),
        (lambda: wheels().joint_space().effort(0, 0, 0, "drive"), "Unknown constraint"),
    ]:
        with pytest.raises(dm.ModelError, match=message):
            read()
