"""The recursive algorithms, against published values, each other, and the equations in maximal coordinates."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joint_space import five_link_energy
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech import joints
from discmech.methods import InJointSpace

from support.examples import assert_close, slopes, spread
from support.linkage import four_bar

seeds = st.integers(0, 2**32)


def random_body(name, random):
    turn = Rotation.random(random_state=random).as_matrix()
    inertia = turn @ np.diag(random.uniform(0.2, 0.4, 3)) @ turn.T
    return dm.Body(name, random.uniform(0.5, 3), inertia, random.normal(size=3), quaternion=random.normal(size=4))


def random_joint(kind, ends, random):
    place = {"at": random.normal(size=3), "axis": random.normal(size=3), "name": f"to {max(ends, key=len)}"}
    if kind is joints.Screw:
        place["pitch"] = 0.7
    if kind is joints.Universal:
        place["axes"] = Rotation.random(random_state=random).as_matrix()[:2]
    if kind in (joints.Universal, joints.Spherical, joints.Free, joints.Weld):
        del place["axis"]
    return kind(*ends, **place)


SIMPLE = [joints.Revolute, joints.Prismatic, joints.Spherical, joints.Weld]
EVERY = [*SIMPLE, joints.Cylindrical, joints.Screw, joints.Universal, joints.Planar, joints.Free]


def random_tree(seed, kinds=SIMPLE, *, floating=False, backwards=(), gravity=(0.3, -0.2, -9.81)):
    """A branched tree with one joint of each of the kinds. Longer names are further from the root."""
    random = np.random.default_rng(seed)
    names = ["b" * (k + 7) for k in range(len(kinds) + 1)]
    links = [] if floating else [random_joint(joints.Revolute, ("ground", names[0]), random)]
    for k, kind in enumerate(kinds):
        ends = names[random.integers(k + 1)], names[k + 1]
        links.append(random_joint(kind, ends[::-1] if k in backwards else ends, random))
    return dm.Mechanism([random_body(name, random) for name in names], links, gravity=gravity)


@cache
def everything():
    return random_tree(1, [*EVERY, joints.Spherical, joints.Planar], backwards=(9, 10))


@cache
def floating(gravity=(0.3, -0.2, -9.81)):
    return random_tree(2, floating=True, gravity=gravity)


def states(tree, seed, count=3):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 4, tree.size))


def by_name(tree, values):
    return {name: values[part] for name, part in tree.slices.items()}


def zigzag(n=6, angle=75):
    links = [dm.Body(f"link{k}", 1, [1 / 12] * 3, [k + 0.5, 0, 0]) for k in range(n)]
    hinges = [
        joints.Revolute(f"link{k - 1}" if k else "ground", f"link{k}", at=[k, 0, 0], axis=[0, 0, 1]) for k in range(n)
    ]
    return dm.Mechanism(links, hinges, gravity=[0, 0, 0]).joint_space(), np.radians(angle) * (-1.0) ** np.arange(n)


def test_featherstones_zigzag():
    tree, q = zigzag()
    exact = [126.493676, 97.466324, 69.976228, 43.799848, 21.937181, 6.164686]
    assert_close(tree.inverse_dynamics(q, 0, 1), exact, 1e-6)
    for algorithm in ("aba", "crba"):
        a = tree.forward_dynamics(q, 0, [126, 97.5, 70.0, 43.8, 21.9, 6.16], algorithm=algorithm)
        assert_close(a, [0.659159, 1.365380, 1.380780, 0.589351, 0.905662, 1.070458], 1e-6)
    assert_close(np.linalg.cond(tree.mass_matrix(q)), 725.39, 0.005)
    for n, condition in [(6, 5685), (10, 43523), (20, 670341)]:
        assert_close(np.linalg.cond(zigzag(n)[0].mass_matrix(0)), condition, 1)


@given(seeds)
def test_the_three_algorithms_agree(seed):
    tree = everything().joint_space()
    q, v, a = states(tree, seed)
    tau, H = tree.inverse_dynamics(q, v, a), tree.mass_matrix(q)
    for algorithm in ("aba", "crba"):
        assert_close(tree.forward_dynamics(q, v, tau, algorithm=algorithm), a, 1e-11)
    by_units = tree.inverse_dynamics(q[:, None], 0, np.eye(tree.size)) - tree.inverse_dynamics(q[:, None], 0, 0)
    assert_close(H, by_units, 1e-12)
    L, d = tree.mass_factors(q)
    assert_close(np.einsum("bki,bk,bkj->bij", L, d, L), H, 1e-12)
    apart = H == 0
    for part in tree.slices.values():
        apart[:, part, part] = False
    assert not L[apart].any() and apart.mean() > 0.3


@given(seeds)
def test_kinetic_energy_and_jacobians_are_those_of_the_bodies(seed):
    mechanism = everything()
    tree = mechanism.joint_space()
    q, v = states(tree, seed, 2)[:, 0]
    problem = mechanism.problem(t_end=1, joint_positions=by_name(tree, q), joint_velocities=by_name(tree, v))
    assert_close(tree.state(problem), [q, v], 1e-12)
    poses, rates = problem.q0.reshape(-1, 7), problem.v0.reshape(-1, 7)
    found = tree.forward_kinematics(q)
    found[:, 3:] *= np.sign(found[:, 3:4] * poses[:, 3:4])
    assert_close(found, poses, 1e-13)
    assert_close(v @ tree.mass_matrix(q) @ v, problem.v0 @ problem.system.at(problem.q0, problem.v0).p, 1e-10)
    assert_close([tree.jacobian(q, name)[:3] @ v for name in tree.body_names], rates[:, :3], 1e-12)


def test_the_jacobian_of_a_point_and_the_angular_velocity():
    tree, body, at = zigzag(3)[0], "link1", [2, 0, 0]
    a, b = 0.3, 1.0
    expected = np.zeros((6, 3))
    expected[:2, :2] = [[-np.sin(a) - np.sin(a + b), -np.sin(a + b)], [np.cos(a) + np.cos(a + b), np.cos(a + b)]]
    expected[5, :2] = 1
    assert_close(tree.jacobian([a, b, 2], body, at=at), expected, 1e-15)


@given(seeds, st.sets(st.integers(0, 10)))
def test_hybrid_dynamics_lies_between_forward_and_inverse(seed, chosen):
    tree = everything().joint_space()
    q, v, a = states(tree, seed)
    tau = tree.inverse_dynamics(q, v, a)
    for prescribed in ([], tree.joint_names, [tree.joint_names[k] for k in chosen]):
        known = np.zeros(tree.size, dtype=bool)
        for name in prescribed:
            known[tree.slices[name]] = True
        found = tree.hybrid_dynamics(q, v, np.where(known, a, 7), np.where(known, 7, tau), prescribed=prescribed)
        assert_close(found, [a, tau], 1e-11)


@given(seeds)
def test_a_floating_tree(seed):
    mechanism = floating()
    tree, weightless = mechanism.joint_space(), floating((0, 0, 0)).joint_space()
    assert tree.joint_names[0] == "ground-bbbbbbb" and tree.slices["ground-bbbbbbb"] == slice(0, 6)
    q, v, tau = states(tree, seed)
    gained = tree.forward_dynamics(q, v, tau) - weightless.forward_dynamics(q, v, tau)
    assert_close(gained - np.append(mechanism.gravity, np.zeros(tree.size - 3)), 0, 1e-12)
    momenta = [body.mass * tree.jacobian(q, body.name)[:, :3] for body in mechanism.bodies]
    assert_close(tree.mass_matrix(q)[:, :3], sum(momenta), 1e-13)

    # The operational inertia gives the force that a body's acceleration takes, with every joint left free.
    J, force = weightless.jacobian(q, "b" * 9), tau[:, :6, None]
    a = weightless.forward_dynamics(q, 0, (J.swapaxes(1, 2) @ force)[..., 0])
    assert_close(tree.operational_inertia(q, "b" * 9) @ J @ a[..., None], force, 1e-12)


def test_featherstones_cylinder_in_a_slotted_box():
    bodies = [dm.Body("box", 3, [0.5] * 3), dm.Body("slide", 0), dm.Body("cylinder", 2, [0.2] * 3)]
    links = [
        joints.Prismatic("box", "slide", at=[0, 0, 0], axis=[0, 1, 0]),
        joints.Revolute("slide", "cylinder", at=[0, 0, 0], axis=[1, 0, 0]),
    ]
    found = dm.Mechanism(bodies, links).joint_space().operational_inertia(0, "box")
    assert_close(found, np.diag([5, 3, 5, 0.5, 0.7, 0.7]), 1e-13)


@given(seeds)
def test_mass_on_a_joint_may_belong_to_either_side(seed):
    random = np.random.default_rng(seed)
    arm, hand, at = random_body("arm", random), random_body("hand", random), random.normal(size=3)
    links = [random_joint(joints.Revolute, ("ground", "arm"), random), joints.Spherical("arm", "hand", at=at)]
    bodies = [arm, hand, dm.Body("point", 1.5, position=at)]
    trees = [dm.Mechanism(bodies, [*links, joints.Weld(side, "point")]).joint_space() for side in ("arm", "hand")]
    q, v, tau = states(trees[0], seed)
    assert_close(trees[0].forward_dynamics(q, v, tau), trees[1].forward_dynamics(q, v, tau), 1e-12)


def test_rounding_does_not_grow_with_the_distance_from_the_origin():
    tree, q = zigzag()
    links = [dm.Body(f"link{k}", 1, [1 / 12] * 3, [1e6 + k + 0.5, 0, 0]) for k in range(6)]
    ends = [(f"link{k - 1}" if k else "ground", f"link{k}") for k in range(6)]
    hinges = [joints.Revolute(*ends[k], at=[1e6 + k, 0, 0], axis=[0, 0, 1]) for k in range(6)]
    far = dm.Mechanism(links, hinges, gravity=[0, 0, 0]).joint_space()
    assert_close(far.forward_dynamics(q, 1, 2), tree.forward_dynamics(q, 1, 2), 1e-13)


def test_a_longer_tree_compiles_nothing_new():
    from discmech._compile.backend import native

    short = zigzag(3)[0]
    short.inverse_dynamics(0, 0, short.forward_dynamics(0, 0, 0))
    before = native.work.kernels
    tree, q = zigzag(1500)
    tau = tree.inverse_dynamics(q, 0.1, 1.0)
    assert_close(tree.inverse_dynamics(q, 0.1, tree.forward_dynamics(q, 0.1, tau)), tau, 1e-13 * abs(tau).max())
    assert native.work.kernels == before


def test_a_planar_loop_has_rank_two_and_the_same_acceleration_three_ways():
    tree = four_bar().joint_space()
    problem = four_bar().problem(t_end=1, joint_positions={"A": 0.4}, joint_velocities={"A": 2.0})
    q, v = tree.state(problem)
    K, H, tau = tree.constraint_jacobian(q), tree.mass_matrix(q), np.array([0.3, -1, 2])
    assert (tree.joint_names, K.shape, tree.rank(q), tree.mobility(q)) == (("A", "B", "C"), (5, 3), 2, 1)
    assert_close([tree.constraints(q), K @ v], 0, 1e-14)
    drift = (tree.constraint_jacobian(q + 1e-5 * v) - tree.constraint_jacobian(q - 1e-5 * v)) @ v / 2e-5
    whole = np.block([[H, K.T], [K, np.zeros((5, 5))]])
    dense = np.linalg.lstsq(whole, np.append(tau - tree.inverse_dynamics(q, v, 0), -drift), rcond=1e-12)[0][:3]
    for algorithm in ("aba", "crba"):
        assert_close(tree.forward_dynamics(q, v, tau, algorithm=algorithm), dense, 1e-8)
    # The crank's end can only move along its circle, so all of the energy is in one number.
    twist = tree.jacobian(q, "crank") @ v
    assert_close(twist @ tree.operational_inertia(q, "crank") @ twist, v @ H @ v, 1e-12)


def test_bricards_linkage_is_overconstrained_and_moves():
    problem = dm.models.bricard()
    runs = [dm.integrate(problem, method, h=2e-3, t_end=1.0, save_every=100) for method in ("joint-rk4", "rk4")]
    assert_close(runs[0].q, runs[1].q, 1e-9)


def test_gears_reduce_the_mass_matrix_as_featherstone_says():
    rotors = [dm.Body(name, 1, [1, 1, moment]) for name, moment in (("a", 2.0), ("b", 0.3))]
    shafts = [joints.Revolute("ground", name, at=[0, 0, 0], axis=[0, 0, 1], name=name) for name in "ab"]
    tree = dm.Mechanism(rotors, shafts, constraints=[dm.constraints.Gear("a", "b", ratio=-4)]).joint_space()
    assert_close(tree.forward_dynamics([5, -20], [1, -4], [1, 0]), np.array([1, -4]) / (2 + 16 * 0.3), 1e-15)
    assert_close(tree.constraints([[5, -20], [0, 9]]), [[0], [9]], 1e-14)
    driven = dm.Mechanism(rotors, shafts, constraints=[dm.constraints.Prescribed("b", np.sin)]).joint_space()
    assert_close(driven.forward_dynamics(0, 0, 1, t=[0.5, 1])[:, 1], -np.sin([0.5, 1]), 1e-15)


def test_motions_without_inertia():
    rod = dm.Body("rod", 1, [0, 1 / 12, 1 / 12], [0.5, 0, 0])
    links = [
        joints.Spherical("ground", "rod", at=[0, 0, 0]),
        joints.Revolute("rod", "tip", at=[1, 0, 0], axis=[0, 1, 0]),
    ]
    tree = dm.Mechanism([rod, dm.Body("tip", 0, position=[1, 0, 0])], links).joint_space()
    assert_close(tree.forward_dynamics(0, 0, 0)[:3], [0, 1.5 * 9.81, 0], 1e-8)
    with pytest.raises(dm.ModelError, match="singular: an effort acts on joint 'rod-tip'"):
        tree.forward_dynamics(0, 0, [0, 0, 0, 1])
    particles = dm.models.four_particles()
    runs = [dm.integrate(particles, method, h=1e-3, t_end=0.3, save_every=100) for method in ("joint-rk4", "rk4")]
    assert_close(runs[0].q, runs[1].q, 1e-9)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"each of the 6 joint coordinates, but its shape is \(5,\)", lambda tree: tree.mass_matrix(np.zeros(5))),
        (r"v must be finite", lambda tree: tree.inverse_dynamics(0, np.full(6, np.nan), 0)),
        ("leading axes do not match", lambda tree: tree.forward_dynamics(np.zeros((2, 6)), np.zeros((3, 6)), 0)),
        ("Did you mean 'link1'", lambda tree: tree.jacobian(0, "Link1")),
        ("Unknown joint 'knee'", lambda tree: tree.hybrid_dynamics(0, 0, 0, 0, prescribed="knee")),
        ("Unknown algorithm", lambda tree: tree.forward_dynamics(0, 0, 0, algorithm="fast")),
        ("another mechanism", lambda tree: tree.state(four_bar().problem(t_end=1))),
        ("every body is welded", lambda _: dm.Mechanism([dm.Body("b", 1)], [joints.Weld("ground", "b")]).joint_space()),
        ("needs a dm.Mechanism", lambda _: dm.integrate(dm.models.kepler(), "joint-rk4", h=0.1)),
        ("the base is one of", lambda _: InJointSpace("dop853")),
        ("baumgarte must be positive", lambda _: InJointSpace("rk4", baumgarte=0)),
    ],
)
def test_bad_arguments(message, call):
    with pytest.raises(dm.ModelError, match=message):
        call(zigzag()[0])


def test_every_joint_moves_as_in_maximal_coordinates():
    mechanism = everything()
    tree = mechanism.joint_space()
    q, v = states(tree, 0, 2)[:, 0]
    problem = mechanism.problem(t_end=0.5, joint_positions=by_name(tree, q), joint_velocities=by_name(tree, v))
    ours, theirs = (dm.integrate(problem, method, h=1e-3, save_every=100) for method in ("joint-rk4", "rk4"))
    assert_close([ours.q, ours.v], [theirs.q, theirs.v], 1e-8)
    assert ours.constraint_error.max() < 1e-14
    assert_close(tree.forward_kinematics(tree.state(ours)[0])[..., :3], ours.q.reshape(6, -1, 7)[..., :3], 1e-13)
    free = next(joint.name for joint in mechanism.joints if isinstance(joint, joints.Free))
    assert not ours.joint(free).reaction.any()


def test_forces_and_driven_joints_do_their_work_in_joint_space():
    mechanism = four_bar().replace(
        forces=[
            dm.forces.JointDamper("D", damping=0.3),
            dm.forces.Spring("ground", "coupler", stiffness=20, length=0.3),
        ],
        constraints=[dm.constraints.Prescribed("A", lambda t: 3 * t * t)],
    )
    ours, theirs = (dm.integrate(mechanism.problem(t_end=1.5), m, h=1e-3, save_every=500) for m in ("joint-rk4", "rk4"))
    assert_close(ours.joint("A").position, 3 * ours.t**2, 1e-10)
    assert_close(list(ours.work.values()), list(theirs.work.values()), 1e-6)
    assert spread(ours.energy - sum(ours.work.values())) < 1e-6 < spread(ours.energy)


def test_a_floating_body_keeps_its_quaternions_side_and_resumes():
    problem = floating().problem(t_end=1.0, joint_velocities={"to " + "b" * 10: [9, 14, 3]})
    problem = problem.replace(
        q0=problem.q0 * np.tile([1, 1, 1, -1, -1, -1, -1], 5), v0=problem.v0 * np.tile([1, 1, 1, -1, -1, -1, -1], 5)
    )
    run = dm.integrate(problem, "joint-rk4", h=1e-3, save_every=500)
    assert_close(run.q, dm.integrate(problem, "rk4", h=1e-3, save_every=500).q, 1e-7)
    half = dm.integrate(problem, "joint-rk4", h=1e-3, t_end=0.5)
    assert np.array_equal(dm.integrate(problem, "joint-rk4", h=1e-3, resume=half).q[-1], run.q[-1])
    assert_close(floating().joint_space().state(run)[1][0], floating().joint_space().state(problem)[1], 1e-13)


def test_baumgarte_bounds_the_drift_of_a_loop():
    problem = four_bar().problem(t_end=8, joint_velocities={"A": 6.0})
    free, held = (
        dm.integrate(problem, InJointSpace("rk4", baumgarte=time), h=5e-3).constraint_error for time in (None, 0.05)
    )
    assert free[-200:].max() > 5 * free[:200].max() and held[-200:].max() < 2 * held[:400].max()
    assert held[-200:].max() < free[-200:].max() / 20


def test_baumgarte_holds_backwards_too():
    problem = four_bar().problem(t_end=-3, joint_velocities={"A": 6.0})
    assert dm.integrate(problem, InJointSpace("rk4", baumgarte=0.05), h=5e-3).constraint_error.max() < 1e-5


def test_semi_implicit_euler_has_order_one_and_blows_up_cleanly():
    problem = four_bar().problem(t_end=0.5, joint_velocities={"A": 3.0})
    exact = dm.integrate(problem, "joint-rk4", h=1e-3).q[-1]
    errors = [abs(dm.integrate(problem, "joint-semi-implicit-euler", h=h).q[-1] - exact).max() for h in (2e-3, 1e-3)]
    assert_close(slopes(errors), 1, 0.02)
    with pytest.raises(dm.StepError, match="not finite") as caught:
        dm.integrate(dm.models.chain(5, "revolute"), "joint-semi-implicit-euler", h=0.2)
    assert np.isfinite(caught.value.trajectory.q).all()


def test_stepiens_pendulum_blows_up_in_joint_space_alone():
    # Another implementation gave 3.6 at 25 s, and over 1000 at 28.6 s.
    t, ratio = five_link_energy("joint-semi-implicit-euler")
    assert_close([ratio[1500], t[np.argmax(ratio > 1000)]], [3.6, 28.6], 0.05)
    assert_close(five_link_energy("del")[1], 1, 0.01)
