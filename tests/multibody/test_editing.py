"""Read and change a mechanism's parts by name, and start it from arrays."""

import pickle
from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech import joints

from support import robots
from support.examples import assert_close
from support.linkage import four_bar

AT, AXIS = [0.1, 0.2, 0.3], [0, 0.6, 0.8]
EACH = [
    joints.Revolute("a", "b", at=AT, axis=AXIS, limits=(-1, 2, 3, 4), armature=0.1),
    joints.Prismatic("a", "b", at=AT, axis=AXIS),
    joints.Cylindrical("a", "b", at=AT, axis=AXIS),
    joints.Planar("a", "b", at=AT, axis=AXIS),
    joints.Screw("a", "b", at=AT, axis=AXIS, pitch=0.7),
    joints.Universal("a", "b", at=AT, axes=[[1, 0, 0], AXIS]),
    joints.Spherical("a", "b", at=AT),
    joints.Free("a", "b"),
    joints.Weld("a", "b", at=AT),
    joints.Distance("a", "b", at=[AT, AXIS]),
    joints.Custom("a", "b", at=AT, transform=lambda q: ([q[0], q[1], 0], [1, 0, 0, 0]), size=2),
]
ur5 = cache(lambda: robots.load("ur5_robot.urdf"))


def public(part):
    return {name: repr(getattr(part, name)) for name in dir(part) if name[0] != "_" and name not in ("replace", "rod")}


@pytest.mark.parametrize("joint", EACH, ids=lambda joint: type(joint).__name__)
def test_a_joints_replace_changes_only_what_it_names(joint):
    new = joint.replace(name="new", child="c")
    assert type(new) is type(joint)
    assert public(new) == public(joint) | {"name": "'new'", "child": "'c'"}


def test_a_joint_gives_its_point_and_unit_axis():
    hinge = EACH[0].replace(axis=[0, 0, -2], at=[1, 2, 3])
    assert (hinge.at.tolist(), hinge.axis.tolist(), hinge.limits.upper) == ([1, 2, 3], [0, 0, -1], 2)
    assert_close(EACH[5].axes, [[1, 0, 0], AXIS], 1e-15)
    with pytest.raises(ValueError, match="read-only"):
        hinge.axis[0] = 1


def test_a_robots_joints_are_where_pinocchio_has_them():
    pin = pytest.importorskip("pinocchio")
    model = pin.buildModelFromUrdf(str(robots.PATHS["ur_description/urdf/ur5_robot.urdf"]))
    data = model.createData()
    J = pin.computeJointJacobians(model, data, pin.neutral(model))
    for k, name in enumerate(list(model.names)[1:]):
        assert_close(ur5().joint(name).at, data.oMi[k + 1].translation, 1e-15)
        assert_close(ur5().joint(name).axis, J[3:, k], 1e-15)


def test_a_payload_and_an_armature_change_the_mass_matrix_as_they_should():
    robot, q = ur5(), np.linspace(0.3, -0.4, 6)
    hand, elbow = robot.body("wrist_3_link"), robot.joint("elbow_joint")
    loaded = robot.replace(
        bodies={hand.name: hand.replace(mass=hand.mass + 2)}, joints={elbow.name: elbow.replace(armature=0.3)}
    )
    J = robot.joint_space().jacobian(q, hand.name)[:3]
    change = loaded.joint_space().mass_matrix(q) - robot.joint_space().mass_matrix(q)
    assert_close(change, 2 * J.T @ J + np.diag([0, 0, 0.3, 0, 0, 0]), 1e-14)
    assert robot.body(hand.name) is hand


def test_none_takes_a_part_out_and_default_names_count():
    forces = [dm.forces.JointDamper("A", damping=1), dm.forces.JointSpring("A", stiffness=1, name="spring")]
    opened = four_bar().replace(forces=forces).replace(joints={"D": None}, forces={"JointDamper A": None})
    assert [joint.name for joint in opened.joints] == list("ABC")
    assert opened.forces == (forces[1],)


def test_a_links_centre_of_mass_moves_within_it():
    link = robots.load("go1.urdf").body("trunk")
    moved = link.replace(position=link.position + np.array([0.01, 0, 0.02]))
    for body in (link, moved):
        assert_close(body.position + body._origin, 0, 1e-17)
        assert_close(body.position + body.shapes[0].position, 0, 1e-17)
        assert_close(body.position + body._visuals[0]["position"], 0, 1e-17)
    crate = dm.Body("crate", 1, shapes=[dm.shapes.Box([1, 1, 1])]).replace(position=[0, 0, 2])
    assert not crate.shapes[0].position.any()


def test_a_link_keeps_an_inertia_that_is_not_physical():
    head = robots.load("icub.urdf").body("head")
    assert np.array_equal(head.replace(mass=2).inertia, head.inertia)


@pytest.mark.parametrize("radius", [0.0, 0.05])
def test_a_rod_has_the_inertia_of_a_cylinder_about_its_end(radius):
    start, end = np.array([1.0, 2, 0.5]), np.array([1.4, 1.2, 1.3])
    rod = dm.Body.rod("rod", lambda m: m, start, end, radius=radius)
    pivot = joints.Spherical("ground", "rod", at=start)
    H = dm.Mechanism([rod], [pivot], parameters={"m": 3.0}).joint_space().mass_matrix(0)
    along = np.outer(end - start, end - start) / 1.2**2
    assert_close(H, 3 * (1.2**2 / 3 + radius**2 / 4) * (np.eye(3) - along) + 3 * radius**2 / 2 * along, 1e-14)
    assert [shape.size.tolist() for shape in rod.shapes] == [pytest.approx([radius, 1.2])] * bool(radius)
    assert_close(np.trace(dm.Body.rod("rod", 3, start, end).inertia), 3 * 1.2**2 / 6, 1e-15)


@cache
def adrift():
    """A floating tree with a hinge given backwards and a ball joint, and a body on its own."""
    bodies = [dm.Body(name, 1 + k, [0.1, 0.2, 0.25], [k, 0.1 * k, 0]) for k, name in enumerate("abcd")]
    links = [joints.Revolute("b", "a", at=AT, axis=AXIS, name="hinge"), joints.Spherical("b", "c", at=[1.5, 0, 0])]
    return dm.Mechanism(bodies, links)


def test_a_whole_state_comes_back_from_its_problem():
    tree = adrift().joint_space()
    q, v = np.random.default_rng(0).uniform(-1, 1, (2, tree.size))
    q[tree.slices["hinge"]] = 20.0
    problem = adrift().problem(t_end=1, joint_positions=q, joint_velocities=v)
    assert_close(tree.state(pickle.loads(pickle.dumps(problem))), [q, v], 1e-14)


def test_arrays_and_dicts_give_the_same_start_and_may_be_mixed():
    q, v = np.random.default_rng(1).uniform(-4, 4, (2, 6))
    named = [dict(zip(ur5().joint_space().joint_names, x, strict=True)) for x in (q, v)]
    expected = ur5().problem(t_end=1, joint_positions=named[0], joint_velocities=named[1])
    for positions, velocities in ((q, v), (list(q), named[1]), (named[0], v)):
        problem = ur5().problem(t_end=1, joint_positions=positions, joint_velocities=velocities)
        assert_close([problem.q0, problem.v0], [expected.q0, expected.v0], 1e-13)


def test_arrays_must_close_a_loop_unless_they_are_projected():
    tree = four_bar().joint_space()
    closed = four_bar().problem(t_end=1, joint_positions={"A": 1.0}, joint_velocities={"A": 2.0})
    q, v = tree.state(closed)
    again = four_bar().problem(t_end=1, joint_positions=q, joint_velocities=v)
    assert_close([again.q0, again.v0], [closed.q0, closed.v0], 1e-13)
    for what, state in (("positions", (q + 1e-4, v)), ("velocities", (q, v + 1e-4))):
        start = {"t_end": 1, "joint_positions": state[0], "joint_velocities": state[1]}
        with pytest.raises(dm.ModelError, match=f"joint_{what} violate joint 'D'.*project=True"):
            four_bar().problem(**start)
        near = tree.state(four_bar().problem(**start, project=True))
        assert_close(near, [q, v], 2e-3)
        assert_close(tree.constraint_jacobian(near[0]) @ near[1], 0, 1e-13)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("Unknown body 'crnak'.*'crank'", lambda: four_bar().body("crnak")),
        ("Unknown joint 0", lambda: four_bar().joint(0)),
        ("Unknown joint 'E'", lambda: four_bar().replace(joints={"E": None})),
        ("Unknown argument 'axis'", lambda: EACH[6].replace(axis=AXIS)),
        ("Unknown argument 'weight'", lambda: four_bar().body("crank").replace(weight=1)),
        ("mass of body 'crank' must not be negative", lambda: four_bar().body("crank").replace(mass=-1)),
        ("coincide", lambda: dm.Body.rod("rod", 1, AT, AT)),
        ("radius of body 'rod' must not be negative", lambda: dm.Body.rod("rod", 1, AT, AXIS, radius=-1)),
        (r"the 3 coordinates.*'A'.*shape is \(4,\)", lambda: four_bar().problem(t_end=1, joint_positions=[0] * 4)),
        ("must be finite", lambda: four_bar().problem(t_end=1, joint_velocities=[0, np.nan, 0])),
        ("Both mechanisms have a body 'crank'.*prefix", lambda: four_bar() + four_bar()),
        ("differ in their gravity", lambda: four_bar() + dm.Mechanism([dm.Body("a", 1)], gravity=[0, 0, 0])),
    ],
)
def test_bad_input_is_refused(message, call):
    with pytest.raises(dm.ModelError, match=message):
        call()


def test_setting_an_attribute_of_a_mechanisms_joint_says_that_it_does_nothing():
    hinge = joints.Revolute("ground", "a", at=AT, axis=AXIS, name="hinge")
    hinge.limits = None
    mechanism = dm.Mechanism([dm.Body("a", 1.0)], [hinge])
    for name in ("limits", "damping"):
        with pytest.warns(dm.ModelWarning, match=f"Setting the {name} of joint 'hinge' does not change"):
            setattr(mechanism.joint("hinge"), name, None)


def test_a_floor_that_two_mechanisms_share_counts_once():
    def on(name, **plane):
        return dm.Mechanism([dm.Body(name, 1.0)], ground=[dm.shapes.Plane(**plane)])

    first = on("a", normal=AXIS)
    assert len((first + on("b", normal=[0, 3, 4], position=[2, 4, -3])).ground) == 1
    assert len((first + on("b", normal=AXIS, position=[0, 0, 1e-6])).ground) == 2
    assert len((first + on("b")).ground) == 2
    with pytest.raises(dm.ModelError, match="differ in its friction"):
        first + on("b", normal=AXIS, friction=0.5)
