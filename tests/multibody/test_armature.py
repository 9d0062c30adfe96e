"""The inertia of a joint's drive, beside Pinocchio and closed forms."""

from functools import cache

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import discmech as dm
from discmech.joints import Free, Prismatic, Revolute
from discmech.methods import SequentialImpulse

from support.examples import assert_close, slopes, spread
from support.linkage import four_bar

BODIES = [
    dm.Body("base", 3.0, [0.3, 0.2, 0.25], [0.1, 0.2, 0]),
    dm.Body("arm", 1.2, [0.02, 0.09, 0.1], [0.7, 0.1, 0.2]),
    dm.Body("hand", 0.4, [0.003, 0.002, 0.004], [1.2, -0.1, 0.1]),
]
POINTS = np.array([[0, 0, 0], [0.4, 0.1, 0.1], [1, 0, 0.2]])
AXES = np.array([[0, 0.6, 0.8], [2 / 3, 2 / 3, 1 / 3], [0.8, 0, -0.6]])
ARMATURE = np.array([0.5, 0.3, 0.9])
NAMES, Q0, V0 = ("waist", "elbow", "slide"), [0.3, -0.5, 0.1], [1.5, -2.0, 0.4]


@cache
def arm(*, floating=False):
    """The elbow is given from its outer body, with the opposite axis, which is the same joint."""
    joints = [
        Revolute("ground", "base", at=POINTS[0], axis=AXES[0], armature=ARMATURE[0], name="waist"),
        Revolute("arm", "base", at=POINTS[1], axis=-AXES[1], armature=ARMATURE[1], name="elbow"),
        Prismatic("arm", "hand", at=POINTS[2], axis=AXES[2], armature=ARMATURE[2], name="slide"),
    ]
    if floating:
        return dm.Mechanism(BODIES, [Free("ground", "base", name="root"), *joints[1:]], gravity=(0, 0, 0))
    return dm.Mechanism(BODIES, joints)


@cache
def swing():
    positions, velocities = (dict(zip(NAMES, x, strict=True)) for x in (Q0, V0))
    return arm().problem(t_end=0.4, joint_positions=positions, joint_velocities=velocities)


@cache
def tumble():
    velocities = {"root": [0.2, 0, -0.1, 1, -2, 1.5], "elbow": 3.0, "slide": -0.5}
    return arm(floating=True).problem(t_end=1.0, joint_velocities=velocities)


@cache
def peer():
    pin = pytest.importorskip("pinocchio")
    model, parent = pin.Model(), 0
    kinds = [pin.JointModelRevoluteUnaligned] * 2 + [pin.JointModelPrismaticUnaligned]
    for body, kind, at, offset, axis in zip(
        BODIES, kinds, POINTS, np.diff(POINTS, axis=0, prepend=0), AXES, strict=True
    ):
        parent = model.addJoint(parent, kind(axis), pin.SE3(np.eye(3), offset), body.name)
        inertia = pin.Inertia(body.mass, body.position - at, np.array(body.inertia))
        model.appendBodyToJoint(parent, inertia, pin.SE3.Identity())
    model.armature = ARMATURE
    return pin, model, model.createData()


@cache
def exact_end():
    pin, model, data = peer()
    rates = lambda t, x: np.append(x[3:], pin.aba(model, data, x[:3], x[3:], np.zeros(3)))
    return solve_ivp(rates, (0, 0.4), Q0 + V0, method="DOP853", rtol=1e-13, atol=1e-13).y[:3, -1]


def test_joint_space_agrees_with_pinocchio():
    (pin, model, data), tree = peer(), arm().joint_space()
    q, v, a = np.random.default_rng(0).normal(size=(3, 3))
    H, tau = np.triu(pin.crba(model, data, q)), pin.rnea(model, data, q, v, a).copy()
    assert_close(np.triu(tree.mass_matrix(q)), H, 1e-14)
    assert_close(tree.inverse_dynamics(q, v, a), tau, 1e-13)
    for algorithm in ("aba", "crba"):
        assert_close(tree.forward_dynamics(q, v, tau, algorithm=algorithm), a, 1e-13)
    assert_close(tree.hybrid_dynamics(q, v, a * [0, 1, 0], tau * [1, 0, 1], prescribed="elbow"), [a, tau], 1e-13)
    L, d = tree.mass_factors(q)
    assert_close(np.triu(L.T * d @ L), H, 1e-14)


@pytest.mark.parametrize(
    ("method", "order"),
    [
        ("del", 2),
        ("rattle", 2),
        ("energy-momentum", 2),
        ("rk4", 4),
        ("implicit-midpoint", 2),
        ("joint-rk4", 4),
        ("joint-del", 2),
        ("sequential-impulse", 1),
        (SequentialImpulse(repair_trees=False), 1),
    ],
)
def test_a_run_converges_to_pinocchios_motion(method, order):
    runs = [dm.integrate(swing(), method, h=h) for h in (0.01, 0.005, 0.0025)]
    errors = [np.abs([run.joint(name).position[-1] for name in NAMES] - exact_end()).max() for run in runs]
    assert_close(slopes(errors), order, 0.15)


def test_the_energy_has_the_rotors():
    run, (pin, model, data) = dm.integrate(swing(), "del", h=0.01), peer()
    q, v = np.array(Q0), np.array(V0)
    assert_close(
        run.energy[0],
        v @ arm().joint_space().mass_matrix(q) @ v / 2 + pin.computePotentialEnergy(model, data, q),
        1e-13,
    )


@pytest.mark.parametrize("method", ["del", "joint-del", "energy-momentum"])
def test_a_floating_mechanism_keeps_its_momentum(method):
    run = dm.integrate(tumble(), method, h=0.02)
    assert max(spread(run.momentum[kind]) for kind in ("linear", "angular")) < 1e-13
    assert spread(run.energy) < (1e-13 if method == "energy-momentum" else 2e-2)


def test_impulses_keep_the_momentum_of_a_cart_with_its_rotor():
    joints = [
        Prismatic("ground", "base", at=POINTS[0], axis=[1, 0, 0], armature=5.0),
        Revolute("base", "arm", at=POINTS[1], axis=[0, 1, 0], armature=0.1),
    ]
    run = dm.integrate(dm.Mechanism(BODIES[:2], joints).problem(t_end=1.0), "sequential-impulse", h=0.005)
    cart, rod = (run.body(name).velocity[:, 0] for name in ("base", "arm"))
    assert np.ptp(cart) > 0.1
    assert_close((3.0 + 5.0) * cart + 1.2 * rod, 0, 1e-13)
    assert_close(run.momentum["linear"][:, 0], 0, 1e-13)


@pytest.mark.parametrize("method", ["del", "joint-rk4"])
def test_a_rotor_alone_resists_an_effort_and_loads_no_bearing(method):
    hinge = Revolute("ground", "shaft", at=[0, 0, 0], axis=AXES[1], armature=0.25, name="hinge")
    rotor = dm.Mechanism([dm.Body("shaft", 0.0)], [hinge], forces=[dm.forces.Actuator("hinge", 2.0)])
    joint = dm.integrate(rotor.problem(t_end=0.1), method, h=1e-3).joint("hinge")
    assert_close(joint.position[-1], 2.0 / 0.25 * 0.1**2 / 2, 1e-8)
    assert_close(joint.reaction, 0, 1e-8)


def test_joint_space_opens_a_loop_at_the_joint_that_has_none():
    def geared(*armatures):
        joints = [joint.replace(armature=x) for joint, x in zip(four_bar().joints, armatures, strict=True)]
        return four_bar().replace(joints=joints).problem(t_end=0.3, joint_velocities={"A": 3.0})

    problem = geared(0.5, 0, 0.2, 0.9)
    ends = [dm.integrate(problem, method, h=1e-3).joint("A").position[-1] for method in ("rk4", "joint-rk4")]
    assert_close(*ends, 1e-8)
    with pytest.raises(dm.ModelError, match=r"must be in the spanning tree, and 'D' is not.*'del'"):
        dm.integrate(geared(0.5, 0.1, 0.2, 0.9), "joint-rk4", h=1e-3)
    with pytest.raises(dm.ModelError, match=r"'waist' is not.*`reduced`"):
        dm.integrate(swing(), SequentialImpulse(reduced=False), h=1e-3)


def test_projected_velocities_keep_the_momentum_along_the_joint():
    wheel = dm.Body("wheel", 2.0, [1, 1, 1], [0, 0, 0], velocity=[1, 0, 0], angular_velocity=[0, 0, 3])
    slider = Prismatic("ground", "wheel", at=[0, 0, 0], axis=[0.6, 0.8, 0], armature=3.0)
    problem = dm.Mechanism([wheel], [slider]).problem(t_end=1.0, project=True)
    assert_close(problem.v0[:3], np.array([0.6, 0.8, 0]) * 0.6, 1e-14)


@pytest.mark.parametrize("armature", [-1.0, np.nan, [1, 2], "much"])
def test_a_bad_armature_is_refused(armature):
    with pytest.raises(dm.ModelError, match="The armature of joint 'j'"):
        Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 0, 1], armature=armature, name="j")
