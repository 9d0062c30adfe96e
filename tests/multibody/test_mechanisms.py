"""Joints and mechanisms, against closed forms and conservation laws."""

from functools import cache

import numpy as np
import pytest
from _newton_system import NewtonSystem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech import forces, joints
from discmech._compile.backend import native
from discmech.testing import mechanisms, problems

from support.draws import draws
from support.examples import CONSTRAINED, assert_close, slopes, spread

X, Y, Z = np.eye(3)
NONE = (0, 0, 0)
KINDS = {
    "spherical": lambda ends, at, a, b: joints.Spherical(*ends, at=at),
    "revolute": lambda ends, at, a, b: joints.Revolute(*ends, at=at, axis=a),
    "prismatic": lambda ends, at, a, b: joints.Prismatic(*ends, at=at, axis=a),
    "universal": lambda ends, at, a, b: joints.Universal(*ends, at=at, axes=(a, np.cross(a, b))),
    "cylindrical": lambda ends, at, a, b: joints.Cylindrical(*ends, at=at, axis=a),
    "planar": lambda ends, at, a, b: joints.Planar(*ends, at=at, axis=a),
    "screw": lambda ends, at, a, b: joints.Screw(*ends, at=at, axis=a, pitch=1.5),
    "weld": lambda ends, at, a, b: joints.Weld(*ends),
    "distance": lambda ends, at, a, b: joints.Distance(*ends, at=(at, at + a)),
}
FREEDOMS = dict(zip(KINDS, [3, 1, 1, 2, 2, 3, 1, 0, 5], strict=True))


def random_body(name, random, moving=True):
    spread_out = random.normal(size=(3, 5)) / 4
    second = spread_out @ spread_out.T
    motion = dict(zip(["velocity", "angular_velocity"], moving * random.normal(size=(2, 3)), strict=True))
    inertia = np.trace(second) * np.eye(3) - second
    return dm.Body(
        name, random.uniform(0.3, 3), inertia, random.normal(size=3), quaternion=random.normal(size=4), **motion
    )


def momentum_error(run):
    both = np.hstack([run.momentum["linear"], run.momentum["angular"]])
    return spread(both) / np.abs(both[0]).max()


@settings(max_examples=draws(10))
@given(
    problems(mechanisms(max_bodies=5, max_loops=2, floating=True)),
    st.sampled_from(["del", "rattle", "energy-momentum"]),
)
def test_floating_mechanisms_keep_momentum_and_their_joints(problem, method):
    run = dm.integrate(problem, method, h=0.005)
    assert momentum_error(run) < 1e-13
    assert run.constraint_error.max() < 1e-14
    assert spread(run.energy) < (1e-13 if method == "energy-momentum" else 1e-2) * run.energy[0]


spacecraft = cache(dm.models.spacecraft)


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum"])
def test_a_long_run_keeps_the_same_bounds(method):
    run = dm.integrate(spacecraft(), method, h=2e-3, t_end=200, save_every=500)
    assert run.stats.steps == 100_000
    assert momentum_error(run) < 1e-13
    assert run.constraint_error.max() < 2e-14
    assert spread(run.energy) < (1e-13 if method == "energy-momentum" else 1e-3) * run.energy[0]


@settings(max_examples=draws(8))
@given(problems(mechanisms(max_bodies=16, max_loops=4)))
def test_the_tree_solve_equals_a_dense_solve(problem):
    system = NewtonSystem(problem, 1e-3, 2)
    matrix, n = system.matrix.toarray(), problem.q0.size
    # A right side that has a solution, in case a rod is redundant.
    b = matrix @ np.random.default_rng(0).normal(size=len(matrix))
    assert_close(system.solve(b)[:n], np.linalg.solve(matrix, b)[:n], 2e-11)


def test_a_tree_fills_nothing_and_a_ladder_only_along_its_loops():
    def tiles(problem):
        system = NewtonSystem(problem, 1e-3, 1)
        return system.stored_tiles, system.tiles

    # Algorithm 5.1 inverts each body with its unit-length constraint and its joint, which joins those two.
    stored, own = tiles(dm.models.tree(63))
    assert stored == own + 2 * 63
    small, medium, large = (tiles(dm.models.double_four_bar(n))[0] for n in (20, 40, 60))
    assert large - medium == medium - small == 20 * 53


def test_springs_between_neighbours_and_hubs_keep_the_solve_linear():
    def stored(n):
        bodies = [dm.Body(f"b{k}", 1, [1, 1, 1], [k, 1, 0]) for k in range(n)]
        parents = [f"b{k - 1 if k % 2 else 0}" for k in range(n)]
        hinges = [joints.Spherical(parents[k], f"b{k}", at=[k, 0, 0]) for k in range(1, n)]
        springs = [forces.Spring(parents[k], f"b{k}", stiffness=1.0) for k in range(1, n)]
        return NewtonSystem(dm.Mechanism(bodies, hinges, forces=springs).problem(t_end=1), 1e-3, 1).stored_tiles

    assert stored(90) - stored(60) == stored(60) - stored(30) <= 30 * 15


def test_kernels_and_iterations_do_not_grow_with_a_chain():
    dm.integrate(dm.models.chain(5), h=1e-3, t_end=0.01)
    before = native.work.kernels
    for problem in (dm.models.chain(20), dm.models.chain(100, "revolute")):
        run = dm.integrate(problem, h=1e-3, t_end=2, save_every=100)
        assert run.stats.newton_iterations < 3 * run.stats.steps
        assert len(problem.q0) > 140 or native.work.kernels == before


@pytest.mark.parametrize("kind", KINDS)
def test_each_joint(kind):
    """Its freedoms, its coordinates and rates, and its reaction against Newton's and Euler's laws."""
    random = np.random.default_rng(3)
    child, at = random_body("b", random, moving=False), random.normal(size=3)
    mechanism = dm.Mechanism(
        [random_body("a", random, moving=False), child],
        [joints.Spherical("ground", "a", at=X), KINDS[kind](["a", "b"], at, *random.normal(size=(2, 3)))],
    )
    size = FREEDOMS[kind] % 5
    x, rate = (random.uniform(-1, 1, size) * (1 if kind == "spherical" else 5) for _ in range(2))
    start = {"joint_positions": {"a-b": x}, "joint_velocities": {"a-b": rate}} if size else {}
    problem = mechanism.problem(t_end=0.1, **start)
    G = problem.system.at(problem.q0, problem.v0).constraint_jacobian
    assert 14 - np.linalg.matrix_rank(G) == 14 - len(G) == 3 + FREEDOMS[kind]

    run = dm.integrate(problem, "rk4", h=1e-4)
    joint, body = run.joint("a-b"), run.body("b")
    assert_close(np.ravel(joint.position[0]), x, 5e-15)
    assert_close(np.ravel(joint.velocity[0]), rate, 5e-14)

    def derivative(values):
        return np.gradient(values, run.t, axis=0, edge_order=2)

    if kind != "spherical":
        assert_close(derivative(joint.position), joint.velocity, 1e-5)
    R, R0 = (Rotation.from_quat(q, scalar_first=True).as_matrix() for q in (body.quaternion, child.quaternion))
    spin = (R @ child.inertia @ R.transpose(0, 2, 1) @ body.angular_velocity[:, :, None])[:, :, 0]
    force, torque = joint.reaction[:, :3], joint.reaction[:, 3:]
    point = {"weld": child.position, "distance": mechanism._parts.origins[1, 1]}.get(kind, at)
    assert_close(force, child.mass * (derivative(body.velocity) + 9.81 * Z), 2e-6 * abs(force).max())
    assert_close(
        torque + np.cross(R @ R0.T @ (point - child.position), force), derivative(spin), 2e-6 * abs(force).max()
    )


def test_joint_coordinates_move_the_child_as_stated():
    def pose(joint, x):
        problem = dm.Mechanism([dm.Body("b", 1, [1, 1, 1], X)], [joint]).problem(t_end=1, joint_positions={"j": x})
        return problem.q0[:3]

    place = {"parent": "ground", "child": "b", "at": NONE, "name": "j"}
    assert_close(pose(joints.Revolute(axis=2 * Z, **place), np.pi / 2), Y, 1e-15)
    assert_close(pose(joints.Revolute("b", "ground", at=NONE, axis=Z, name="j"), np.pi / 2), -Y, 1e-15)
    assert_close(pose(joints.Prismatic(axis=-Y, **place), 2), X - 2 * Y, 1e-15)
    assert_close(pose(joints.Cylindrical(axis=Z, **place), [np.pi, 3]), 3 * Z - X, 1e-15)
    assert_close(pose(joints.Planar(axis=Z, **place), [1, 2, np.pi / 2]), X + 3 * Y, 1e-15)
    assert_close(pose(joints.Screw(axis=Z, pitch=0.4, **place), 5 * np.pi), Z - X, 1e-15)
    assert_close(pose(joints.Spherical(**place), np.pi / 2 * Y), -Z, 1e-15)
    assert_close(pose(joints.Universal(axes=(X, Z), **place), [np.pi / 2, np.pi / 2]), Z, 1e-15)


@cache
def compound_pendulum():
    arm = dm.Body("arm", mass=2.0, inertia=[0.02, 0.1, 0.1], position=[0.5, 0, 0])
    return dm.Mechanism([arm], [joints.Revolute("ground", "arm", at=NONE, axis=Y, name="hinge")])


@pytest.fixture(scope="module")
def whirled():
    """Its angle and rate at t = 1."""
    return solve_ivp(lambda t, y: [y[1], 9.81 / 0.6 * np.cos(y[0])], (0, 1), [7, 12], rtol=1e-12, atol=1e-12).y[:, -1]


@pytest.mark.parametrize("method", CONSTRAINED)
def test_every_method_reports_a_whirling_pendulum_in_the_same_coordinates(whirled, method):
    problem = compound_pendulum().problem(t_end=1, joint_positions={"hinge": 7}, joint_velocities={"hinge": 12})
    order = dm.methods.get(method).order
    run = dm.integrate(problem, method, h=1e-3 if order > 1 else 1e-6, save_every=10**9)
    tolerance = {1: 1e-3, 2: 4e-4, 4: 3e-8, 8: 1e-10}[order]
    assert_close([run.joint("hinge").position[-1], run.joint("hinge").velocity[-1]], whirled, tolerance)
    angle, rate = whirled
    assert_close(
        run.q[-1], [np.cos(angle) / 2, 0, -np.sin(angle) / 2, np.cos(angle / 2), 0, np.sin(angle / 2), 0], tolerance
    )
    assert_close(run.body("arm").angular_velocity[-1], rate * Y, tolerance)
    assert_close(run.momentum["angular"][-1], 0.6 * rate * Y, tolerance)


def test_verlet_runs_free_bodies_only():
    body = dm.Body("b", 2, [1, 2, 2.5], velocity=X, angular_velocity=[0.1, 3, 0])
    run = dm.integrate(dm.Mechanism([body]).problem(t_end=1), "verlet", h=0.01)
    assert_close(run.body("b").position, np.outer(run.t, X) - np.outer(9.81 / 2 * run.t**2, Z), 3e-15)
    with pytest.raises(dm.ModelError, match="joints"):
        dm.integrate(compound_pendulum().problem(t_end=1), "verlet", h=0.01)


def test_a_hanging_body_is_held_by_its_weight():
    run = dm.integrate(compound_pendulum().problem(t_end=1, joint_positions={"hinge": np.pi / 2}), h=0.01)
    assert_close(run.joint("hinge").reaction - [0, 0, 2 * 9.81, 0, 0, 0], 0, 2e-14)


@pytest.mark.parametrize("method", ["del", "rattle", "dop853"])
def test_a_mechanism_saves_and_resumes(method, tmp_path):
    problem = compound_pendulum().problem(t_end=2, joint_velocities={"hinge": 20})
    whole = dm.integrate(problem, method, h=0.01)
    dm.integrate(problem, method, h=0.01, t_end=1).save(tmp_path / "run.npz")
    first = dm.load(tmp_path / "run.npz")
    rest = dm.integrate(problem, method, h=0.01, resume=first)
    for name in ("position", "velocity", "reaction"):
        parts = getattr(first.joint("hinge"), name), getattr(rest.joint("hinge"), name)[1:]
        assert np.array_equal(np.concatenate(parts), getattr(whole.joint("hinge"), name))
    assert np.array_equal(rest.q, whole.q[100:])


@pytest.mark.parametrize("method", ["del", "rattle"])
def test_a_million_steps_of_spin_from_either_sign(method):
    def spin(sign):
        body = dm.Body("b", 1, [1, 2, 2.5], quaternion=sign * np.array([1, 2, 3, 4]), angular_velocity=[3, 1, 2])
        return dm.integrate(dm.Mechanism([body], gravity=NONE).problem(t_end=1e3), method, h=1e-3, save_every=10_000)

    plus, minus = spin(1), spin(-1)
    assert_close(np.linalg.norm(plus.q[:, 3:], axis=1), 1, 5e-16)
    assert np.array_equal(plus.q[:, 3:], -minus.q[:, 3:])


AXIS = np.array([2, -3, 6]) / 7


@pytest.fixture(scope="module")
def ball_and_hinge():
    kinds = joints.Spherical("ground", "b", at=NONE), joints.Revolute("ground", "b", at=NONE, axis=AXIS)
    return [dm.Mechanism([dm.Body("b", 1, [1, 2, 2])], [joint]) for joint in kinds]


@pytest.mark.parametrize("angle", [0, 1e-9, 1.0, 3.0, np.pi])
def test_joint_angles_are_finite_at_awkward_rotations(ball_and_hinge, angle):
    for mechanism, x in zip(ball_and_hinge, (angle * AXIS, angle), strict=True):
        found = (
            dm.integrate(mechanism.problem(t_end=0.01, joint_positions={"ground-b": x}), h=0.01)
            .joint("ground-b")
            .position[-1]
        )
        assert min(abs(found - x).max(), abs(found + x).max() if angle == np.pi else 1) < 1e-15 * max(angle, 0.1)


def conical(bob, links, extra=()):
    """The largest error of a bob that should go round a level circle of radius 0.6, on a string of length 1."""
    rate = np.sqrt(9.81 / 0.8)
    at = np.array([0.6, 0, -0.8])
    body = dm.Body("bob", 2.0, bob, at, velocity=np.cross(rate * Z, at), angular_velocity=rate * Z)
    return dm.Mechanism([body, *extra], links).problem(t_end=2.0, project=True), rate


@cache
def point_mass_on(string):
    ball, link = joints.Spherical("ground", "bob", at=NONE), [dm.Body("link", 0.0)]
    links, extra = {
        "rod": ([joints.Distance("ground", "bob")], []),
        "ball": ([ball], []),
        "massless link": (
            [joints.Revolute("ground", "link", at=NONE, axis=Z), joints.Revolute("link", "bob", at=NONE, axis=Y)],
            link,
        ),
        "massless leaf": ([ball, joints.Revolute("bob", "link", at=X, axis=Y)], link),
    }[string]
    return conical(NONE, links, extra)


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum", "rk4"])
@pytest.mark.parametrize("string", ["rod", "ball", "massless link", "massless leaf"])
def test_a_point_mass_and_massless_links(method, string):
    problem, rate = point_mass_on(string)
    run = dm.integrate(problem, method, h=1e-3, save_every=100)
    circle = np.column_stack([0.6 * np.cos(rate * run.t), 0.6 * np.sin(rate * run.t), -0.8 + 0 * run.t])
    assert_close(run.body("bob").position, circle, 1e-5)
    assert_close(run.joint(next(iter(problem.system._bound.model.mechanism.joints))).reaction[:, 2], 2 * 9.81, 1e-3)


@cache
def two_rods(axial):
    rods = [dm.Body("a", 1, [axial, 1 / 12, 1 / 12], X / 2), dm.Body("b", 2, [1 / 6, axial, 1 / 6], X + Y / 2)]
    balls = [joints.Spherical("ground", "a", at=NONE), joints.Spherical("a", "b", at=X)]
    return dm.Mechanism(rods, balls).problem(t_end=2)


@pytest.fixture(scope="module")
def thick_rods():
    return dm.integrate(two_rods(1e-3), "dop853", h=0.2)


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum", "rk4"])
def test_thin_rods_on_ball_joints_move_as_the_limit_of_thick_ones(thick_rods, method):
    run = dm.integrate(two_rods(0), method, h=5e-4, save_every=400)
    assert_close(run.body("b").position, thick_rods.body("b").position, 1e-4)


def test_long_runs_with_a_spin_that_nothing_determines():
    problem, _ = point_mass_on("ball")
    for method in ("del", "rattle", "energy-momentum"):
        run = dm.integrate(problem, method, h=1e-3, t_end=50, save_every=50)
        assert spread(run.momentum["angular"][:, 2]) < 1e-11
        assert np.linalg.norm(run.body("bob").angular_velocity, axis=1).max() < 2.2


def test_extreme_scales_and_offsets():
    @cache
    def swing(length=1.0, ratio=1.0, offset=0.0):
        masses, origin = (1.0, ratio), offset * np.ones(3)
        bodies = [
            dm.Body(f"b{k}", m, m * length**2 * np.array([0.02, 0.1, 0.1]), origin + (k + 0.5) * length * X)
            for k, m in enumerate(masses)
        ]
        hinges = [
            joints.Revolute(a, f"b{k}", at=origin + k * length * X, axis=Y) for k, a in enumerate(["ground", "b0"])
        ]
        run = dm.integrate(dm.Mechanism(bodies, hinges, gravity=-9.81 * length * Z).problem(t_end=0.3), h=1e-3)
        assert run.stats.newton_iterations < 5 * 300
        return run.joint("b0-b1").position

    for length in (1e-9, 1e9):
        assert_close(swing(length=length), swing(), 1e-13)
    assert_close(swing(offset=1e6), swing(), 1e-8)
    assert_close(swing(ratio=1e-9), swing(ratio=1e-8), 1e-7)


def test_a_users_rule_and_stepper_run_on_a_mechanism():
    problem = compound_pendulum().problem(t_end=0.5)
    rule = dm.methods.Variational(lambda L, q0, q1, h: h * L(q0, (q1 - q0) / h))
    exact = dm.integrate(problem, "dop853", h=0.5).q[-1]
    assert_close(slopes([abs(dm.integrate(problem, rule, h=h).q[-1] - exact).max() for h in (2e-3, 1e-3)]), 1, 0.05)
    still = dm.integrate(problem, dm.methods.Stepper(lambda system, t, q, p, h: (q, p)), h=0.1)
    assert not still.joint("hinge").position.any()


BODY = dm.Body("a", 1, [1, 1, 1])
BAD = {
    "mass of body 'x' must be finite": lambda: dm.Body("x", np.nan),
    "mass of body 'x' must not be negative": lambda: dm.Body("x", -1),
    "inertia of body 'x' must have no negative": lambda: dm.Body("x", 1, [1, -1, 1]),
    "inertia of body 'x' must be symmetric": lambda: dm.Body("x", 1, np.triu(np.ones((3, 3)))),
    "three principal moments": lambda: dm.Body("x", 1, [1, 1]),
    "quaternion of body 'x' must not be zero": lambda: dm.Body("x", 1, quaternion=[0, 0, 0, 0]),
    "'ground' is taken": lambda: dm.Body("ground", 1),
    "axis of joint 'j' must not be zero": lambda: joints.Revolute("a", "b", at=NONE, axis=NONE, name="j"),
    "must be perpendicular": lambda: joints.Universal("a", "b", at=NONE, axes=(X, X + Y)),
    "pitch.*must not be zero": lambda: joints.Screw("a", "b", at=NONE, axis=X, pitch=0),
    "are both 'a'": lambda: joints.Weld("a", "a"),
    "at least one body": lambda: dm.Mechanism([]),
    "Two bodies have the name 'a'": lambda: dm.Mechanism([BODY, BODY]),
    "Two joints have the name 'j'": lambda: dm.Mechanism([BODY], [joints.Weld("ground", "a", name="j")] * 2),
    "Unknown body 'grund'. Did you mean 'ground'": lambda: dm.Mechanism([BODY], [joints.Weld("grund", "a")]),
    "coincide": lambda: dm.Mechanism([BODY], [joints.Distance("ground", "a")]),
    "list of dm.joints": lambda: dm.Mechanism([BODY], ["hinge"]),
    r"gravity must have shape \(3,\)": lambda: dm.Mechanism([BODY], gravity=9.81),
    "Did you mean 'hinge'": lambda: compound_pendulum().problem(t_end=1, joint_positions={"hing": 1}),
    r"joint_velocities\['hinge'\] must have shape": lambda: compound_pendulum().problem(
        t_end=1, joint_velocities={"hinge": [1, 2]}
    ),
    "velocities violate joint 'ground-b'": lambda: dm.Mechanism(
        [dm.Body("b", 1, velocity=X)], [joints.Weld("ground", "b")]
    ).problem(t_end=1),
    "rotation of body 'p'": lambda: dm.integrate(
        dm.Mechanism([dm.Body("p", 1)], forces=[forces.Wrench("p", torque=X)]).problem(t_end=1), h=0.1
    ),
    "Unknown joint 'ball'": lambda: dm.models.chain(2, joint="ball"),
    "Only the run of a Mechanism": lambda: dm.integrate(dm.models.rigid_body(), h=0.1, t_end=0).body("a"),
    "save_states=False": lambda: dm.integrate(compound_pendulum().problem(t_end=0), h=1, save_states=False).joint(
        "hinge"
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(message):
    with pytest.raises(dm.ModelError, match=message):
        BAD[message]()
