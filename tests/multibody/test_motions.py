"""The motions of links, points and the centre of mass, against Pinocchio and closed forms."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import discmech as dm

from support import robots

FIXTURES = Path(__file__).parents[1] / "fixtures"
TIP = np.array([0.03, -0.1, 0.2])
FIELDS = ("position", "rotation", "velocity", "angular_velocity", "acceleration", "angular_acceleration")


def peer(name, *, floating=False):
    pin = pytest.importorskip("pinocchio")
    [path] = [str(path) for key, path in robots.PATHS.items() if key.endswith(f"/{name}")]
    model = pin.buildModelFromUrdf(path, *[pin.JointModelFreeFlyer()] * floating)
    return pin, model, model.createData()


def frame_motion(pin, model, data, frame):
    """In the order of `FIELDS`."""
    world, pose = pin.LOCAL_WORLD_ALIGNED, pin.updateFramePlacement(model, data, frame)
    velocity = pin.getFrameVelocity(model, data, frame, world)
    acceleration = pin.getFrameClassicalAcceleration(model, data, frame, world)
    return pose.translation, pose.rotation, velocity.linear, velocity.angular, acceleration.linear, acceleration.angular


def with_tip(pin, model, link):
    """The number of a new frame at `TIP` in the link's."""
    frame = model.frames[model.getFrameId(link, pin.BODY)]
    placement = frame.placement * pin.SE3(np.eye(3), TIP)
    return model.addFrame(pin.Frame("tip", frame.parentJoint, 0, placement, pin.OP_FRAME))


def test_joint_space_agrees_with_pinocchio_on_every_link_of_a_humanoid():
    pin, model, _ = peer("talos_reduced.urdf")
    tip, data = with_tip(pin, model, "arm_left_7_link"), model.createData()
    tree = robots.load("talos_reduced.urdf").joint_space()
    q, v, a = np.random.default_rng(0).uniform(-1, 1, (3, tree.size))
    order = [tree.slices[name].start for name in model.names[1:]]
    pin.forwardKinematics(model, data, q[order], v[order], a[order])
    found = {model.getFrameId(name, pin.BODY): tree.link(q, name, v=v, a=a) for name in tree.body_names}
    found[tip] = tree.link(q, "arm_left_7_link", v=v, a=a, offset=TIP)
    for frame, motion in found.items():
        for field, expected in zip(FIELDS, frame_motion(pin, model, data, frame), strict=True):
            assert getattr(motion, field) == pytest.approx(expected, abs=1e-13)
    J = pin.computeFrameJacobian(model, data, q[order], tip, pin.LOCAL_WORLD_ALIGNED)
    assert tree.jacobian(q, "arm_left_7_link", offset=TIP)[:, order] == pytest.approx(J, abs=1e-14)


def test_so_does_the_centre_of_mass_of_a_floating_one():
    pin, model, data = peer("talos_reduced.urdf", floating=True)
    tree = robots.load("talos_reduced.urdf", floating_base=True).joint_space()
    q, v, a = np.random.default_rng(1).uniform(-1, 1, (3, tree.size))
    order = [tree.slices[name].start for name in model.names[2:]]
    # Pinocchio's base moves in its own axes, with a spatial acceleration.
    base = tree.link(q, "base_link", v=v, a=a)
    velocity, spin, linear, angular = (getattr(base, field) @ base.rotation for field in FIELDS[2:])
    pin.centerOfMass(
        model,
        data,
        np.hstack([base.position, np.roll(base.quaternion, -1), q[order]]),
        np.hstack([velocity, spin, v[order]]),
        np.hstack([linear - np.cross(spin, velocity), angular, a[order]]),
    )
    centre = tree.centre_of_mass(q, v=v, a=a)
    for field, expected in (("position", data.com), ("velocity", data.vcom), ("acceleration", data.acom)):
        assert getattr(centre, field) == pytest.approx(expected[0], abs=1e-14)
    assert tree.centre_of_mass_jacobian(q) @ v == pytest.approx(data.vcom[0], abs=1e-14)


@pytest.fixture(scope="module")
def ur5():
    return robots.load("ur5_robot.urdf")


def swing(ur5, method="del", **options):
    names = ur5.joint_space().joint_names
    q, v = (dict(zip(names, x, strict=True)) for x in np.random.default_rng(2).uniform(-1, 1, (2, 6)))
    problem = ur5.problem(t_end=0.2, joint_positions=q, joint_velocities=v, **options)
    return dm.integrate(problem, method, h=1e-3, save_every=50)


@pytest.mark.parametrize("method", ["del", "joint-rk4"])
def test_a_saved_run_agrees_with_pinocchio_at_its_own_joint_states(ur5, method, tmp_path):
    pin, model, _ = peer("ur5_robot.urdf")
    tip, data = with_tip(pin, model, "wrist_2_link"), model.createData()
    swing(ur5, method).save(tmp_path / "run.npz")
    run = dm.load(tmp_path / "run.npz")
    found = {model.getFrameId(name, pin.BODY): run.link(name) for name in ("forearm_link", "tool0")}
    found[tip] = run.link("wrist_2_link", offset=TIP)
    for row, (q, v) in enumerate(zip(*ur5.joint_space().state(run), strict=True)):
        pin.forwardKinematics(model, data, q, v, pin.aba(model, data, q, v, np.zeros(6)).copy())
        for frame, motion in found.items():
            for field, expected in zip(FIELDS, frame_motion(pin, model, data, frame), strict=True):
                assert getattr(motion, field)[row] == pytest.approx(expected, abs=1e-11)


def test_a_run_and_joint_space_agree_on_points_and_on_the_centre_of_mass(ur5):
    run, tree = swing(ur5), ur5.joint_space()
    q, v = tree.state(run)
    state = {"v": v, "a": tree.forward_dynamics(q, v, 0)}
    point, expected = run.body("wrist_1_link", at=TIP), tree.body(q, "wrist_1_link", at=TIP, **state)
    for field in FIELDS:
        assert getattr(point, field) == pytest.approx(getattr(expected, field), abs=1e-11)
    for field in ("position", "velocity", "acceleration"):
        assert getattr(run.centre_of_mass, field) == pytest.approx(
            getattr(tree.centre_of_mass(q, **state), field), abs=1e-12
        )
    assert tree.body(0, "wrist_1_link", at=TIP).position == pytest.approx(TIP, abs=1e-15)
    J = tree.jacobian(q, "wrist_1_link", at=TIP)
    assert np.einsum("tij,tj->ti", J[:, :3], v) == pytest.approx(point.velocity, abs=1e-12)


@pytest.mark.parametrize("traced", [False, True])
def test_a_controller_sees_them_too(ur5, traced):
    def law(state):
        tip = state.link("wrist_2_link", offset=TIP)
        state.memory["seen"] = np.stack([tip.position, tip.velocity, tip.rotation[:, 2], state.centre_of_mass.velocity])
        return {}

    run = swing(ur5, controller=dm.Controller(law, period=0.05, memory={"seen": np.zeros((4, 3))}, traced=traced))
    tip = run.link("wrist_2_link", offset=TIP)
    expected = np.stack([tip.position, tip.velocity, tip.rotation[:, :, 2], run.centre_of_mass.velocity], axis=1)
    assert run.control.memory["seen"] == pytest.approx(expected, abs=1e-14)
    with pytest.raises(dm.ModelError, match="sees no accelerations"):
        swing(ur5, controller=dm.Controller(lambda state: state.body("tool0").acceleration, period=0.05, traced=traced))


@pytest.mark.parametrize("method", ["del", "energy-momentum"])
def test_a_thrown_body_obeys_newton_and_euler(method):
    moments = np.array([0.1, 0.25, 0.3])
    brick = dm.Body("brick", 2, moments, quaternion=[1, 2, 0, 1], velocity=[1, 0, 3], angular_velocity=[3, 1, -2])
    run = dm.integrate(dm.Mechanism([brick]).problem(t_end=0.2), method, h=0.01)
    body = pickle.loads(pickle.dumps(run.link("brick")))
    spin, rate = (np.einsum("tij,ti->tj", body.rotation, x) for x in (body.angular_velocity, body.angular_acceleration))
    assert np.abs(moments * rate + np.cross(spin, moments * spin)).max() < 1e-13
    assert np.abs(body.acceleration - [0, 0, -9.81]).max() < 1e-13
    assert np.array_equal(run.centre_of_mass.position, body.position)


def test_a_box_at_rest_on_rigid_ground_does_not_accelerate():
    box = dm.Body("box", 5, [0.1, 0.12, 0.15], [0, 0, 0.1], shapes=[dm.shapes.Box([0.4, 0.3, 0.2])])
    problem = dm.Mechanism([box], ground=[dm.shapes.Plane(friction=0.5)]).problem(t_end=0.3)
    run = dm.integrate(problem, "sequential-impulse", h=0.005)
    assert np.abs(run.body("box", at=[0.2, 0, 0]).acceleration[-1]).max() < 1e-9


def test_they_can_be_plotted(ur5):
    run = swing(ur5)
    for name, expected, unit in [
        ("forearm_link.link.position", run.link("forearm_link").position, "m"),
        ("tool0.angular_acceleration", run.body("tool0").angular_acceleration, "rad/s²"),
        ("centre_of_mass.acceleration", run.centre_of_mass.acceleration, "m/s²"),
    ]:
        ax = run.plot(name)
        assert np.array_equal([line.get_ydata() for line in ax.lines], expected.T)
        assert unit in ax.get_ylabel()


def test_a_run_of_the_first_release_says_what_it_lacks():
    run = dm.load(FIXTURES / "format-1" / "mechanism.npz")
    assert run.centre_of_mass.position[0] == pytest.approx([2.05 / 2.7, 0, 0])
    assert run.body("lower").rotation[0] == pytest.approx(np.eye(3))
    for read in (lambda: run.body("lower").acceleration, lambda: run.link("lower"), lambda: run.effort("drive")):
        with pytest.raises(dm.ModelError, match="saved by an earlier version"):
            read()


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda tree: tree.link(0, "tool"), "Did you mean 'tool0'"),
        (lambda tree: tree.link(0, "tool0", offset=[1, 2]), r"offset must have shape \(3,\)"),
        (lambda tree: tree.body(0, "tool0", v=[1, 2]), "last axis of v"),
        (lambda tree: tree.jacobian(0, "tool0", at=TIP, offset=TIP), "either by at"),
    ],
)
def test_bad_arguments_are_refused(ur5, read, message):
    with pytest.raises(dm.ModelError, match=message):
        read(ur5.joint_space())
