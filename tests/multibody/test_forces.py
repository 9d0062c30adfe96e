"""Forces and constraints of mechanisms. E1 to E4 follow the examples in the Simbody Advanced Programming Guide."""

import itertools

import numpy as np
import pytest

import discmech as dm
from discmech import constraints, forces, joints

from support.examples import assert_close, slopes, spread

X, Y, Z = np.eye(3)
NONE = (0, 0, 0)
METHODS = ["del", "rattle", "energy-momentum", "rk4", "dop853"]


def repulsion(a, b, k):
    return k / np.linalg.norm(a.position - b.position)


def test_e1_a_repelled_mass():
    push = forces.Potential(repulsion, bodies=["ground", "m"])
    mechanism = dm.Mechanism([dm.Body("m", 1, position=X)], forces=[push], gravity=NONE, parameters={"k": 1})
    arrival = 1 + np.arcsinh(1) / np.sqrt(2)
    run = dm.integrate(mechanism.problem(t_end=arrival), h=1e-3)
    assert_close(
        [arrival, run.body("m").position[-1, 0], run.body("m").velocity[-1, 0], run.energy[-1]],
        [1.623225, 2, 1, 1],
        5e-7,
    )
    stronger = dm.integrate(mechanism.problem(t_end=0, parameters={"k": 3}), h=1e-3)
    assert (stronger.energy[0], stronger.stats.compile_seconds) == (3, 0)


@pytest.mark.parametrize("ground", [[], ["ground"]])
def test_e1_what_repulsion_conserves(ground):
    bodies = [dm.Body(f"m{k}", 1 + k, position=np.eye(3)[k], velocity=np.eye(3)[k - 1]) for k in range(3)]
    pairs = itertools.combinations([*ground, "m0", "m1", "m2"], 2)
    pushes = [forces.Potential(repulsion, bodies=pair, parameters={"k": 1}) for pair in pairs]
    run = dm.integrate(dm.Mechanism(bodies, forces=pushes, gravity=NONE).problem(t_end=3), "energy-momentum", h=0.01)
    assert max(spread(run.energy), spread(run.momentum["angular"])) < 2e-14
    assert spread(run.momentum["linear"]) > 0.1 if ground else spread(run.momentum["linear"]) < 2e-14


def test_e2_a_users_distance_constraint_is_the_rod():
    def run(velocity, **parts):
        bob = dm.Body("bob", 3, position=-2 * Z, velocity=velocity)
        return dm.integrate(dm.Mechanism([bob], **parts).problem(t_end=1), h=0.01)

    squared = [constraints.Constraint(lambda b: (b.position @ b.position - 4) / 2, bodies="bob")]
    plain = [constraints.Constraint(lambda b: np.linalg.norm(b.position) - 2, bodies="bob")]
    rod, first, second = (
        run(X + Y, **parts)
        for parts in ({"joints": [joints.Distance("ground", "bob")]}, {"constraints": squared}, {"constraints": plain})
    )
    assert_close([first.q, second.q], [rod.q, rod.q], 1e-14)
    assert_close(second.multipliers[:, -1], 2 * first.multipliers[:, -1], 1e-13)
    assert_close(2 * run(NONE, constraints=squared).multipliers[:, -1], 3 * 9.81, 1e-13)


def rotors(**parts):
    bodies = [dm.Body("a", 1, [1.5, 1.5, 2]), dm.Body("b", 1, [2, 2, 3], X)]
    hinges = [joints.Revolute("ground", body.name, at=body.position, axis=Z, name=body.name) for body in bodies]
    return dm.Mechanism(bodies, hinges, **parts)


@pytest.fixture(scope="module")
def coupled_rotors():
    couplings = [
        constraints.Constraint(lambda a, b: a.position - b.position, joints=["a", "b"]),
        constraints.Gear("a", "b"),
        constraints.Gear("a", "b", ratio=-0.7, offset=4),
    ]
    motor = forces.Actuator("a", 10.0, name="motor")
    return [rotors(forces=[motor], constraints=[coupling]).problem(t_end=4) for coupling in couplings]


@pytest.mark.parametrize("method", METHODS)
def test_e3_coupled_and_geared_rotors(coupled_rotors, method):
    h = 0.02 if method == "dop853" else 1e-3
    custom, plain, geared = (dm.integrate(problem, method, h=h, save_every=round(1 / h)) for problem in coupled_rotors)
    assert_close(custom.q, plain.q, 1e-11)
    assert_close(custom.joint("b").position, 10 / (2 + 3) * custom.t**2 / 2, 2e-4)
    assert_close(geared.joint("a").velocity, 10 / (2 + 3 * 0.49) * geared.t, 5e-4)
    assert_close(geared.joint("b").position, 4 - 0.7 * geared.joint("a").position, 1e-8)


@pytest.fixture(scope="module")
def driven_rotor():
    drive = constraints.Prescribed("b", lambda t: 5 * np.sin(2 * t), name="drive")
    return rotors(constraints=[drive]).problem(t0=0.5, t_end=3)


@pytest.mark.parametrize("method", [*METHODS, "shake"])
def test_e4_a_driven_rotor_needs_the_torque_and_the_work_of_its_motion(driven_rotor, method):
    h = 0.01 if method == "dop853" else 5e-4
    run = dm.integrate(driven_rotor, method, h=h, save_every=round(0.05 / h))
    assert_close(run.joint("b").position, 5 * np.sin(2 * run.t), 1e-9)
    assert_close(-run.multipliers[:, -1], -3 * 5 * 4 * np.sin(2 * run.t), 3e-9)
    assert_close(run.work["drive"], 150 * (np.cos(2 * run.t) ** 2 - np.cos(1) ** 2), 4e-3)
    assert_close(run.work["drive"], run.energy - run.energy[0], 2e-3)


def links(loads):
    bodies = [dm.Body(f"b{k}", 1 + k, [0.1, 0.2, 0.25], (k + 0.5) * X, velocity=Y) for k in range(3)]
    hinges = [
        joints.Revolute("b0", "b1", at=X, axis=Y + Z, name="hinge"),
        joints.Spherical("b1", "b2", at=2 * X, name="ball"),
    ]
    return dm.Mechanism(bodies, hinges, forces=loads, gravity=NONE)


INTERNAL = [
    forces.Actuator("hinge", lambda t: 2 * np.cos(3 * t), name="motor"),
    forces.Actuator("ball", [0.1, 0.2, -0.3], name="wrist"),
    forces.JointDamper("ball", damping=0.2),
    forces.JointSpring("hinge", stiffness=1.5, rest=0.5),
    forces.Damper("b0", "b2", damping=0.7, at=(Z / 2, 3 * X + Y / 2)),
    forces.Spring("b0", "b2", stiffness=4, length=2, at=(Y / 2, 3 * X)),
]


@pytest.fixture(scope="module")
def isolated():
    return links(INTERNAL).problem(t_end=3)


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum"])
def test_internal_forces_leave_momentum_alone(isolated, method):
    run = dm.integrate(isolated, method, h=0.01)
    assert max(spread(J) for J in run.momentum.values()) < 1e-13
    assert spread(run.energy) > 0.3


@pytest.fixture(scope="module")
def pushed():
    outside = [
        forces.Wrench("b0", force=lambda t: [0, np.sin(t), 1], at=Y, name="push"),
        forces.Wrench("b1", torque=X / 4, follows=True, name="twist"),
    ]
    return links(INTERNAL + outside).problem(t_end=1)


@pytest.mark.parametrize("method", ["del", "shake", "energy-momentum", "semi-implicit-euler", "rk4"])
def test_the_energy_balance_closes_at_the_methods_order(pushed, method):
    runs = [dm.integrate(pushed, method, h=h, save_states=False) for h in (0.01, 0.005)]
    assert list(runs[0].work) == ["motor", "wrist", "JointDamper ball", "Damper b0-b2", "push", "twist"]
    assert (np.diff(runs[0].work["JointDamper ball"]) <= 0).all()
    errors = [spread(run.energy - sum(run.work.values())) for run in runs]
    if method == "energy-momentum":
        assert max(errors) < 1e-13
    else:
        assert_close(slopes(errors), dm.methods.get(method).order, 0.25)


@pytest.mark.parametrize("method", ["del", "dop853", dm.methods.Stepper(lambda system, t, q, p, h: (q, p))], ids=str)
def test_a_potential_that_changes_in_time_does_work(method):
    heating = forces.Potential(lambda b, t: t**2 + 0 * b.position[0], bodies="a", name="heating")
    run = dm.integrate(rotors(forces=[heating]).problem(t_end=1), method, h=0.1)
    assert_close(run.work["heating"], run.t**2, 5e-15)


@pytest.mark.parametrize("method", ["del", "energy-momentum"])
def test_a_spring_in_a_ball_joint_keeps_its_energy(method):
    ball = joints.Spherical("ground", "b", at=NONE, name="ball")
    mechanism = dm.Mechanism(
        [dm.Body("b", 1, [0.1, 0.2, 0.25], X / 3)],
        [ball],
        forces=[forces.JointSpring("ball", stiffness=5)],
        gravity=NONE,
    )
    run = dm.integrate(
        mechanism.problem(t_end=500, joint_positions={"ball": [0.9, -0.6, 1.2]}), method, h=0.01, save_every=7
    )
    error = abs(run.energy - 2.5 * (0.81 + 0.36 + 1.44))
    assert error.max() < (5e-3 if method == "del" else 1e-12)
    assert method != "del" or error[-700:].max() < 1.3 * error[:700].max()
    from_zero = dm.integrate(mechanism.problem(t_end=1, joint_velocities={"ball": Z}), method, h=1e-3)
    rate = np.sqrt(5 / (0.25 + 1 / 9))
    assert_close(from_zero.joint("ball").position, np.outer(np.sin(rate * from_zero.t) / rate, Z), 2e-6)


def test_a_hinge_spring_winds_through_many_turns():
    loads = [forces.JointSpring("a", stiffness=2), forces.JointDamper("a", damping=0.4)]
    run = dm.integrate(rotors(forces=loads).problem(t_end=10, joint_positions={"a": 20}), h=2e-4, save_every=500)
    rate = np.sqrt(0.99)
    assert_close(
        run.joint("a").position,
        20 * np.exp(-run.t / 10) * (np.cos(rate * run.t) + np.sin(rate * run.t) / (10 * rate)),
        1e-4,
    )


def test_a_spring_and_damper_of_no_length():
    loads = [forces.Spring("ground", "m", stiffness=2), forces.Damper("ground", "m", damping=0.4)]
    run = dm.integrate(dm.Mechanism([dm.Body("m", 2, velocity=Y)], forces=loads, gravity=NONE).problem(t_end=5), h=1e-3)
    assert_close(
        run.body("m").position[:, 1], np.exp(-run.t / 10) * np.sin(np.sqrt(0.99) * run.t) / np.sqrt(0.99), 3e-7
    )


def test_a_users_force_and_a_wrench_that_follows_its_body():
    def thruster(body, thrust):
        force = thrust * body.vector(Y)
        return force, np.cross(body.point(X) - body.position, force)

    def run(load):
        body = dm.Body("b", 2, [3, 3, 3], quaternion=[1, 2, 3, 4])
        return dm.integrate(dm.Mechanism([body], forces=[load], gravity=NONE).problem(t_end=2), "rk4", h=0.002)

    mine, built_in = (
        run(forces.Force(thruster, bodies="b", parameters={"thrust": 6})),
        run(forces.Wrench("b", force=6 * Y, at=X, follows=True)),
    )
    assert_close(mine.q, built_in.q, 1e-14)
    assert_close(mine.body("b").angular_velocity, np.outer(2 * mine.t, Z), 1e-10)


BAD = {
    "Unknown joint 'c'": forces.Actuator("c", 1),
    "Unknown body 'c'": forces.Spring("a", "c", stiffness=1),
    "cannot depend on velocities": forces.Potential(lambda a: a.velocity @ a.velocity, bodies="a"),
    "must return one number": forces.Potential(lambda a: a.position, bodies="a"),
    "6 numbers, not 3": forces.Force(lambda a: a.position, bodies="a"),
    r"must take \(body, joint\)": forces.Force(lambda a: 0, bodies="a", joints="a"),
    "coordinates number 1": forces.JointDamper("a", damping=[1, 2]),
    "three components": forces.Wrench("a", force=lambda t: [t, t]),
    "Only the ground": forces.Wrench("ground", force=X),
    "list of dm.forces": constraints.Gear("a", "b"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(message):
    with pytest.raises(dm.ModelError, match=message):
        rotors(forces=[BAD[message]])


def test_a_ball_joint_is_driven_past_half_a_turn_by_a_signal_with_a_parameter():
    drive = constraints.Prescribed("ball", lambda t, rate: [0, 0, rate * t])
    ball = joints.Spherical("ground", "b", at=NONE, name="ball")
    mechanism = dm.Mechanism([dm.Body("b", 1, [1, 2, 2], X)], [ball], constraints=[drive], parameters={"rate": 1})
    run = dm.integrate(mechanism.problem(t_end=4, parameters={"rate": 2}), h=0.01)
    assert_close(run.body("b").position[:, :2].T, [np.cos(2 * run.t), np.sin(2 * run.t)], 5e-15)


@pytest.mark.parametrize("load", [forces.JointSpring("m", stiffness=2), forces.JointDamper("m", damping=2)])
def test_a_spring_or_damper_on_a_motion_without_inertia_is_refused(load):
    sliders = [joints.Prismatic(a, b, at=NONE, axis=X, name=b) for a, b in (("ground", "node"), ("node", "m"))]
    mechanism = dm.Mechanism([dm.Body("node", 0), dm.Body("m", 1, position=X)], sliders, forces=[load])
    with pytest.raises(dm.ModelError, match=r"position of body 'node'.*no inertia"):
        dm.integrate(mechanism.problem(t_end=1), h=0.01)


def test_springs_and_dampers_take_the_mechanisms_parameters():
    def run(k, c, length, /, **parameters):
        elements = [
            dm.forces.Spring("ground", "arm", stiffness=k, length=length, at=[[0, 0, 1], [1, 0, 0]]),
            dm.forces.Damper("ground", "arm", damping=c, at=[[0, 0, 1], [1, 0, 0]]),
            dm.forces.JointSpring("hinge", stiffness=k, rest=length),
            dm.forces.JointDamper("hinge", damping=c),
        ]
        body = dm.Body("arm", 2.0, [0.02, 0.1, 0.1], [0.5, 0, 0])
        hinge = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], name="hinge")
        mechanism = dm.Mechanism([body], [hinge], forces=elements, parameters=dict.fromkeys(parameters, 1.0))
        return dm.integrate(mechanism.problem(t_end=1, parameters=parameters), h=0.01).q

    swept = run(lambda t, stiffness: stiffness, lambda t, c: c, lambda t, c: 2 * c, stiffness=20.0, c=0.4)
    assert_close(swept, run(20.0, 0.4, 0.8), 1e-14)
