"""URDF files: real robots beside Pinocchio, and the faults that files have."""

import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import discmech as dm

from support import robots
from support.examples import assert_close, slopes
from support.urdf import ARM, INERTIA

HAS_WHEEL = sys.version_info < (3, 15) and sys.platform != "win32"
if HAS_WHEEL:
    import pinocchio
needs_pinocchio = pytest.mark.skipif(not HAS_WHEEL, reason="Pinocchio has no wheel for Windows, or for Python 3.15")

REFUSED = {
    "ur_description/urdf/ur3.urdf": "the robot has no links",
    "alex_description/urdf/alex_psyonic_hands.urdf": "mimics one that is not defined. Unknown joint '",
}


def pinocchio_matrix(model, q):
    upper = np.triu(pinocchio.crba(model, model.createData(), q))
    return upper + np.triu(upper, 1).T


@needs_pinocchio
@pytest.mark.parametrize("name", robots.PATHS)
def test_a_real_robot_agrees_with_pinocchio(name):
    if name in REFUSED:
        with pytest.raises(dm.ModelError, match=REFUSED[name]):
            robots.load(name)
        return
    model = pinocchio.buildModelFromUrdf(str(robots.PATHS[name]))
    if not model.nv:
        assert robots.load(name, floating_base=True).joint_space().size == 6
        return
    robot, data = robots.load(name), model.createData()
    tree = robot.joint_space()
    order = [model.joints[model.getJointId(joint)].idx_v for joint in tree.joint_names]
    q, v, a = np.random.default_rng(0).uniform(-1, 1, (3, model.nv))
    position = pinocchio.integrate(model, pinocchio.neutral(model), q)
    H, tau = pinocchio_matrix(model, position), pinocchio.rnea(model, data, position, v, a).copy()
    assert_close(tree.mass_matrix(q[order]), H[np.ix_(order, order)], 1e-12)
    assert_close(tree.inverse_dynamics(q[order], v[order], a[order]), tau[order], 1e-12)
    if np.linalg.matrix_rank(H) == model.nv and not robot.constraints:
        # iCub's head is a point mass on three hinges, so its matrix is all but singular, and rounding tau costs more.
        tolerance = np.finfo(float).eps * np.linalg.cond(H) if "icub.urdf" in name else 1e-10
        expected = pinocchio.aba(model, data, position, v, tau)[order]
        assert_close(tree.forward_dynamics(q[order], v[order], tau[order]), expected, tolerance)


@needs_pinocchio
def test_a_floating_humanoid_agrees_with_pinocchio():
    tree = robots.load("talos_reduced.urdf", floating_base=True).joint_space()
    model = pinocchio.buildModelFromUrdf(
        str(robots.PATHS["talos_data/robots/talos_reduced.urdf"]), pinocchio.JointModelFreeFlyer()
    )
    order = [*range(6), *(model.joints[model.getJointId(joint)].idx_v for joint in tree.joint_names[1:])]
    q, v, tau = np.random.default_rng(0).uniform(-1, 1, (3, model.nv))
    # Pinocchio's base has its velocities in its own axes.
    turn, T = Rotation.from_rotvec(q[3:6]), np.eye(model.nv)[order]
    T[:6, :6] = np.kron(np.eye(2), turn.as_matrix())
    position = np.hstack([q[:3], turn.as_quat(), q[6:]])
    expected = pinocchio.aba(model, model.createData(), position, v, tau).copy()
    expected[:3] += np.cross(v[3:6], v[:3])
    assert_close(tree.mass_matrix(q[order]), T @ pinocchio_matrix(model, position) @ T.T, 1e-12)
    assert_close(tree.forward_dynamics(q[order], T @ v, T @ tau), T @ expected, 1e-10)


@pytest.mark.filterwarnings("ignore:Joints passed their limits")
@pytest.mark.parametrize(("name", "floating"), [("ur5_robot.urdf", False), ("talos_reduced.urdf", True)])
def test_del_converges_to_the_joint_space_solution(name, floating):
    robot = robots.load(name, floating_base=floating).replace(forces=[])
    tree, random = robot.joint_space(), np.random.default_rng(1)
    q, v = ({name: random.uniform(-1, 1, part.stop - part.start) for name, part in tree.slices.items()} for _ in "qv")
    problem = robot.problem(t_end=0.4, joint_positions=q, joint_velocities=v)
    exact = dm.integrate(problem, "joint-rk4", h=2e-4, save_every=10**6).q[-1]
    errors = [abs(dm.integrate(problem, h=h, save_every=10**6).q[-1] - exact).max() for h in (4e-3, 2e-3, 1e-3)]
    assert_close(slopes(errors), 2, 0.02)


def test_a_robot_with_rounding_errors_for_inertias_runs():
    problem = robots.load("icub_reduced.urdf").replace(forces=[]).problem(t_end=0.05)
    with pytest.warns(dm.ModelWarning, match="passed their limits"):
        ours, theirs = (dm.integrate(problem, method, h=2e-4).body("l_hand") for method in ("del", "joint-rk4"))
    assert_close(ours.position, theirs.position, 1e-7)


@pytest.fixture
def load(tmp_path):
    def read(text, **options):
        path = tmp_path / "robot.urdf"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return dm.load_urdf(path, **options)

    return read


def added(*tags, text=ARM):
    return text.replace("</robot>", "".join(tags) + "</robot>")


def joint(name, parent, kind, more=""):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{name}"/>{more}</joint>'


def link(name, *inboard):
    return f'<link name="{name}"><inertial><mass value="1"/>{INERTIA}</inertial></link>' + joint(name, *inboard)


@pytest.mark.parametrize(
    "text",
    [
        ARM,
        b"\xef\xbb\xbf" + ARM.encode(),
        ARM.encode("utf-16"),
        ARM.encode("utf-16-be"),
        ARM.encode("cp1252"),
        ARM.replace("utf-8", "ISO-8859-1").encode("latin-1"),
        "\n \n<!-- A licence -->\n" + ARM,
        ARM.replace("\n", "\r\n"),
        ARM.replace("\n", "\r"),
        ARM + "junk <after> the root\x00",
        ARM.replace('"0.5 0 0"', '" 0.5,0,0 "').replace('"0 1 0"', '"0, 3, 0"'),
        ARM.replace('"0.5 0 0"', '"5E-1  0\t\n+.0"'),
        ARM.replace("<robot", "<!DOCTYPE robot><robot"),
        ARM.replace('"base"', '"world"'),
        ARM.replace('"base"', '"ground"'),
        added('<link name="tip"/>', joint("tip", "arm", "fixed", '<axis xyz="0 0 0"/>')),
        added("<gazebo><joint><axis>0 1 0</axis></joint><link><inertial><mass>1</mass></inertial></link></gazebo>"),
        ARM.replace('name="arm">\n  <joint', 'name="arm" version="1.0"><joint'),
        ARM.replace("<limit", '<dynamics K="7000" stiffness="0.0" friction="none"/><hardware/><limit current="3"'),
    ],
    ids=range(19),
)
def test_the_same_arm_however_it_is_written(load, text):
    tree = load(text).joint_space()
    assert tree.joint_names == ("arm",)
    assert_close([tree.mass_matrix(0)[0], tree.inverse_dynamics(0, 0, 0)], [[2.5], [-9.81]], 1e-14)


@pytest.mark.parametrize(("declared", "name"), [("utf-8", "cañón"), ("ISO-8859-2", "łokieć")])
def test_a_name_that_is_not_unicode_is_as_declared_or_else_western(load, declared, name):
    text = ARM.replace("utf-8", declared).replace('"base"', f'"{name}"')
    assert load(text.encode(declared.replace("utf-8", "cp1252"))).bodies[0].name == name


def test_defaults_frames_shapes_and_limits(load):
    robot = load(
        ARM.replace('<origin xyz="0.5 0 0"/>', f'<origin rpy="0 0 {np.pi / 2}"/>').replace('<axis xyz="0 1 0"/>', "")
    )
    arm = robot.bodies[1]
    assert_close(arm.inertia, np.diag([2, 1, 2.5]), 1e-15)
    assert_close(arm.position, [0, 0, 1], 0)
    assert_close(robot.joint_space().jacobian(0, "arm")[3:, 0], [1, 0, 0], 1e-15)
    assert robot.joints[1].limits == (-1, 2, 30, 4)
    [shape] = load(ARM).bodies[1].shapes
    assert (shape.kind, shape.position.tolist()) == ("cylinder", [0, 0, 0.1])
    assert_close(
        load(ARM.replace("revolute", "fixed"), floating_base=True).joint_space().mass_matrix(0)[0, 0], 2, 1e-15
    )


def test_every_type_of_joint(load):
    turned = '<origin rpy="0.3 -0.5 1.1"/>'
    robot = load(
        added(
            link("wheel", "arm", "continuous", '<limit lower="0" upper="1" effort="2" velocity="3"/>'),
            link("slide", "arm", "prismatic", turned),
            link("puck", "base", "planar", turned + '<axis xyz="0 0 1"/>'),
            link("drone", "base", "floating", turned),
        )
    )
    tree, R = robot.joint_space(), Rotation.from_euler("xyz", [0.3, -0.5, 1.1]).as_matrix()
    assert robot.joints[2].limits == (-np.inf, np.inf, 2, 3)
    J = {name: tree.jacobian(0, name)[:, tree.slices[name]] for name in tree.joint_names}
    both = np.kron(np.eye(2), R)
    for name, columns in {"slide": [0], "puck": [0, 1, 5], "drone": range(6)}.items():
        assert_close(J[name], both[:, columns], 1e-15)
    assert (
        load(added(link("drone", "world", "floating"), text=ARM.replace("base", "world")), floating_base=True)
        .joint_space()
        .size
        == 7
    )


@needs_pinocchio
def test_a_quaternion_origin_is_read_as_pinocchio_reads_it(load):
    text = ARM.replace('xyz="0 0 1"', 'quat_xyzw="0.2 -0.4 0.4 0.8"').replace(
        '"arm">\n  <joint', '"arm" version="1.1"><joint'
    )
    model = pinocchio.buildModelFromXML(text)
    expected = pinocchio.computeGeneralizedGravity(model, model.createData(), np.array([0.3]))
    assert abs(expected[0] + 9.81 * np.cos(0.3)) > 1
    assert_close(load(text).joint_space().inverse_dynamics(0.3, 0, 0), expected, 1e-14)


def test_a_mimic_couples_and_damping_damps(load):
    mimic = '<mimic joint="arm" multiplier="-2" offset="0.1"/><dynamics damping="0.7"/>'
    run = dm.integrate(load(added(link("finger", "arm", "revolute", mimic))).problem(t_end=1), h=1e-3)
    finger = run.joint("finger")
    assert_close(finger.position, 0.1 - 2 * run.joint("arm").position, 1e-14)
    assert_close(run.work["finger damping"][-1], -0.7 * np.trapezoid(finger.velocity**2, run.t), 1e-4)
    assert run.work["finger damping"][-1] < -0.5


def test_faulty_links_load_with_one_warning(load):
    links = [link(name, "arm", "revolute") for name in ("empty", "point", "lopsided", "negative")]
    links[0] = links[0].replace('"1"', '"0"')
    links[1] = links[1].replace(INERTIA, "")
    links[2] = links[2].replace('"2.5"', '"9"')
    links[3] = links[3].replace('ixx="1"', 'ixx="-1"')
    with pytest.warns(
        UserWarning, match="no mass.*'empty'.*no inertia: 'point'.*triangle.*'lopsided'.*negative.*'negative'"
    ) as caught:
        robot = load(added(*links))
    assert len(caught) == 1 and robot.bodies[-1].inertia[0, 0] == -1


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (r"line 9: the value of <mass> is '\$\{m\}'. Run xacro", ARM.replace('value="2"', 'value="${m}"')),
        ("Run xacro", ARM.replace('"0 0 1"', '"0 0 $(arg z)"')),
        ("Run xacro", added('<xacro:include filename="leg.xacro"/>')),
        ("Run xacro", ARM.replace('<origin xyz="0 0 1"/>', '<xacro:insert_block name="origin"/>')),
        ("as attributes", ARM.replace('<axis xyz="0 1 0"/>', "<axis>0 1 0</axis>")),
        ("must be a finite number", ARM.replace('value="2"', f'value="{"1" * 10**6}x"')),
        ("must be 3 finite numbers", ARM.replace('"0 0 1"', '"0 1"')),
        ("Write decimals with a point", ARM.replace('"0 0 1"', '"0,5 1"')),
        ("must be a finite number", ARM.replace('value="2"', 'value="nan"')),
        ("mass of link 'arm' is negative", ARM.replace('value="2"', 'value="-2"')),
        ("axis of joint 'arm' is zero", ARM.replace('"0 1 0"', '"0 0 0"')),
        ("Unknown type 'hinge'", ARM.replace("revolute", "hinge")),
        ("Unknown link 'Base'. Did you mean 'base'", ARM.replace('link="base"', 'link="Base"')),
        ("Unknown joint 'thumb'", added(link("finger", "arm", "revolute", '<mimic joint="thumb"/>'))),
        ("cannot mimic", added(link("finger", "arm", "revolute", '<mimic joint="finger"/>'))),
        ("two links have the name 'base'", added('<link name="base"/>')),
        ("no joint connects link 'lost'", added('<link name="lost"/>')),
        ("child of two joints", added('<joint name="j" type="fixed"><parent link="base"/><child link="arm"/></joint>')),
        ("loop of joints", added(link("a", "b", "fixed"), link("b", "a", "fixed"))),
        ("root tag is <robot>, but this is <mujoco>. It is an MJCF file", "<mujoco/>"),
        ("<sdf>. It is an SDF file", "<sdf><model><link><inertial><mass>1</mass></inertial></link></model></sdf>"),
        ("the file is empty", ""),
        ("line 9: this is not XML", ARM[: ARM.index("<mass")]),
        ("XML entities", ARM.replace("<robot", '<!DOCTYPE robot [<!ENTITY m "2">]><robot')),
        ("nested more than 100", added("<a>" * 1000)),
        ("larger than 16 MiB", added(" " * 2**24)),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files(load, message, text):
    with pytest.raises(dm.ModelError, match=f"robot.urdf, .*{message}"):
        load(text)


@pytest.mark.parametrize(
    ("message", "old", "new"),
    [
        ("line 5: the xyz of <axis> is empty", 'xyz="0 1 0"', 'xyz=""'),
        ("line 5: <axis> has 'xzy' in place of 'xyz'", 'xyz="0 1 0"', 'xzy="0 1 0"'),
        ("<axis> has no 'xyz'", 'xyz="0 1 0"', ""),
        ("<axis> has 'xyz' as a tag", 'xyz="0 1 0"/>', "><xyz>0 1 0</xyz></axis>"),
        ("<origin> has the unknown attribute 'pos'", 'xyz="0 0 1"', 'pos="0 0 1"'),
        ("<origin> has 'RPY' in place of 'rpy'", 'xyz="0 0 1"', 'RPY="0 0 1"'),
        ("<joint> has <orgin> in place of <origin>", '<origin xyz="0 0 1"', '<orgin xyz="0 0 1"'),
        ("<joint> has <limits> in place of <limit>", "<limit", "<limits"),
        ("<limit> has 'max' in place of 'upper'", "upper", "max"),
        ("<dynamics> has 'dampng' in place of 'damping'", "<limit", '<dynamics dampng="1"/><limit'),
        ("<joint> has a second <axis>", "<limit", '<axis xyz="0 0 1"/><limit'),
        ("<link> has <intertial> in place of <inertial>", "inertial>", "intertial>"),
        ("<inertial> has no <mass>", '<mass value="2"/>', ""),
        ("<mass> has no 'value'", 'value="2"', 'kg="2"'),
        ("<inertia> has 'Iyy' in place of 'iyy'", "iyy", "Iyy"),
        ("<inertia> has 'izx' in place of 'ixz'", "ixz", "izx"),
        ("<mass> belongs in <inertial>, not in <link>", "<inertial>", '<mass value="3"/><inertial>'),
        ("the spring_stiffness of <dynamics> is not applied", "<limit", '<dynamics spring_stiffness="10"/><limit'),
        ("<loop_joint> is not applied", "</robot>", "<loop_joint/></robot>"),
        ("the URDF version '2.0'", '<robot name="arm"', '<robot version="2.0"'),
    ],
)
def test_a_slip_that_changes_the_dynamics_is_named(load, message, old, new):
    with pytest.warns(dm.ModelWarning) as caught:
        load(ARM.replace(old, new))
    assert any(message in str(warning.message) for warning in caught)


def test_a_free_joint_whose_name_is_taken_says_its_own():
    with pytest.warns(dm.ModelWarning, match="own joint 'floating_base', so use the name 'ground-base'"):
        robot = robots.load("go1.urdf", floating_base=True)
    assert robot.joints[0].name == robot.joint_space().joint_names[0] == "ground-base"


def test_the_link_that_makes_every_step_fail_is_named():
    neck = {f"neck_{turn}": 0.3 for turn in ("pitch", "roll", "yaw")}
    problem = robots.load("icub.urdf").problem(t_end=1, joint_positions=neck)
    with pytest.raises(dm.StepError, match="gives 'head' a negative principal moment") as caught:
        dm.integrate(problem, "joint-rk4", h=1e-3, save_states=False)
    assert "educe h" not in str(caught.value)
    with pytest.raises(dm.ModelError, match=r"At the initial state.*gives 'head' a negative"):
        dm.integrate(problem.replace(q0=robots.load("icub.urdf").problem(t_end=1).q0), "joint-rk4", h=1e-3)
    assert not robots.load("tiago.urdf")._system.model.mechanism.advice  # its faulty links are fixed to a sound one


def test_the_panda_falls_through_its_limits_with_a_warning():
    start = {"panda_joint2": 0.5, "panda_joint4": -1.5, "panda_joint6": 1.5}
    inside = start | {f"panda_finger_joint{k}": 0.02 for k in (1, 2)}
    problem = robots.load("panda.urdf").problem(t_end=1.0, joint_positions=inside)
    assert not dm.integrate(problem, "joint-rk4", h=1e-3, t_end=0.02).warnings
    with pytest.warns(dm.ModelWarning, match="passed their limits") as caught:
        run = dm.integrate(problem, "joint-rk4", h=1e-3)
    assert len(caught) == 1
    assert f"'panda_joint2' reached {run.joint('panda_joint2').position.max():.4g} (limit 1.763)" in run.warnings[0]


def ranged(ends):
    return ARM.replace('lower="-1" upper="2"', ends)


RUBBING = ARM.replace("<limit", '<dynamics damping="0.1" friction="0.7"/><limit')


@pytest.mark.parametrize(
    ("message", "text", "method"),
    [
        (r"without the friction .*'arm' \(0.7\)", RUBBING, "del"),
        (r"without the friction .*'arm' \(0.7\)", RUBBING, "sequential-impulse"),
        ("a range of 0 to 0, which counts as no limit: 'arm'", ranged('lower="0" upper="0"'), "rattle"),
        ("a reversed range, which counts as no limit: 'arm'", ranged('lower="2" upper="-1"'), "joint-rk4"),
        ("only the lower end of a range, which counts as no limit", ranged('lower="0.5"'), "joint-rk4"),
        ("only the upper end of a range, so the other is zero", ranged('upper="2"'), "joint-rk4"),
    ],
    ids=["friction", "impulses", "zero", "reversed", "lower", "upper"],
)
def test_what_is_dropped_is_said_once_the_joint_moves(load, message, text, method):
    robot, start = load(text), {"t_end": 0.1, "joint_positions": {"arm": 0.6}}
    assert not dm.integrate(robot.replace(gravity=[0, 0, 0]).problem(**start), method, h=0.01).warnings
    with pytest.warns(dm.ModelWarning, match=message) as caught:
        dm.integrate(robot.problem(**start), method, h=0.01)
    assert len(caught) == 1


def test_friction_is_not_missed_once_it_is_supplied_or_the_damper_is_gone(load):
    robot = load(RUBBING)
    braked = robot.replace(constraints=[dm.constraints.Motor("arm", 0, effort=0.7)])
    for mechanism, friction in ((braked, 0.7), (robot.replace(forces=[]), 0)):
        run = dm.integrate(mechanism.problem(t_end=0.01), "sequential-impulse", h=0.001)
        assert_close(run.joint("arm").velocity[-1], 0.01 * (9.81 - friction) / 2.5, 1e-4)


def test_a_files_friction_and_limits_become_forces(load):
    robot = load(RUBBING, friction=True, limit_stiffness=1e4, limit_damping=50)
    run = dm.integrate(robot.problem(t_end=3), "sequential-impulse", h=0.001)
    assert list(run.work) == ["arm damping", "arm friction", "arm limit"]
    assert_close(run.joint("arm").velocity[10], 0.01 * (9.81 - 0.7) / 2.5, 1e-4)
    assert 2.001 < run.joint("arm").position.max() < 2.05
    assert [type(force) for force in load(RUBBING).forces] == [dm.forces.JointDamper]


def test_the_panda_lies_on_its_stops_and_says_if_it_starts_within_one():
    panda = robots.load("panda.urdf", limit_stiffness=2e4, limit_damping=100)
    with pytest.warns(dm.ModelWarning, match=r"start at zero.*'panda_joint4' \(-3.072 to -0.0698\)"):
        panda.problem(t_end=1)
    problem = panda.problem(t_end=1.0, joint_positions={"panda_joint2": 0.5, "panda_joint4": -1.5, "panda_joint6": 1.5})
    run = dm.integrate(problem, "joint-rk4", h=1e-4, save_every=10)
    assert 0 < run.joint("panda_joint2").position.max() - panda.joint("panda_joint2").limits.upper < 0.08


@pytest.mark.parametrize(
    ("message", "text", "options"),
    [
        ("line 5.*friction of joint 'arm' is negative", RUBBING.replace("0.7", "-1"), {"friction": True}),
        ("line 5.*much", RUBBING.replace("0.7", "much"), {"friction": True}),
        ("friction is True or False", RUBBING, {"friction": 0.3}),
        ("limit_damping needs a limit_stiffness", ARM, {"limit_damping": 1}),
        ("friction_threshold needs friction=True", RUBBING, {"friction_threshold": 0.1}),
        ("limit_stiffness must not be negative", ARM, {"limit_stiffness": -1}),
        ("prefix must be some text", ARM, {"prefix": 1}),
        ("quaternion must not be zero", ARM, {"quaternion": [0, 0, 0, 0]}),
    ],
    ids=lambda x: "",
)
def test_bad_options_are_refused(load, message, text, options):
    with pytest.raises(dm.ModelError, match=message):
        load(text, **options)


TURN = Rotation.from_rotvec([0.3, -1.0, 0.5])
PLACE = {"position": np.array([1.0, 2, 0.5]), "quaternion": np.roll(TURN.as_quat(), 1), "prefix": "left/"}


@pytest.mark.parametrize(
    ("name", "floating"), [("ur5_robot.urdf", False), ("panda.urdf", False), ("solo12.urdf", True)]
)
def test_two_robots_share_a_scene_and_one_is_the_other_moved(name, floating):
    plain, placed = (robots.load(name, floating_base=floating, **options) for options in ({}, PLACE))
    one, both = plain.joint_space(), (plain + placed).joint_space()
    assert both.joint_names == (*one.joint_names, *(f"left/{joint}" for joint in one.joint_names))
    q = np.random.default_rng(0).uniform(-1, 1, one.size)
    q[: 6 * floating] = 0
    here, there = np.split(both.forward_kinematics(np.tile(q, 2)), 2)
    assert_close(there[:, :3], PLACE["position"] + TURN.apply(here[:, :3]), 1e-14)
    turns = [Rotation.from_quat(np.roll(x[:, 3:], -1, axis=1)) for x in (here, there)]
    assert_close(turns[1].as_matrix(), (TURN * turns[0]).as_matrix(), 1e-14)
    assert [f"left/{x.name}" for x in plain.forces + plain.constraints] == [
        x.name for x in placed.forces + placed.constraints
    ]


def test_the_shapes_of_a_world_link_are_placed_with_its_robot(load):
    table = '<link name="world"><visual><origin xyz="0 0 1"/><geometry><box size="1 1 1"/></geometry></visual></link>'
    robot = load(ARM.replace('<link name="base"/>', table).replace('"base"', '"world"'), **PLACE)
    [visual] = [visual for visual in robot.body("left/arm")._visuals if visual.get("ground")]
    for notes in (visual, robot.ground[0]._notes, *visual["replaces"]):
        assert_close(notes["position"], PLACE["position"] + TURN.apply([0, 0, 1]), 1e-15)
        assert_close(notes["quaternion"], PLACE["quaternion"], 1e-15)


def drum(load, roll, more=""):
    shape = f'<origin rpy="{roll} 0 0"/><geometry><cylinder radius="0.2" length="0.1"/></geometry>'
    text = f'<robot><link name="drum"><inertial><mass value="1"/>{INERTIA}</inertial><collision>{shape}</collision>'
    robot = load(f"{text}{more}</link></robot>", floating_base=True)
    floor = dm.shapes.Plane(position=[0, 0, -0.3], friction=0.5)
    return robot.replace(ground=[floor]).problem(t_end=0.3)


def test_inexact_shapes_are_named_when_they_collide(load):
    assert not dm.integrate(drum(load, np.pi / 2), "sequential-impulse", h=0.005).warnings  # it stands as a wheel
    assert_close(dm.integrate(drum(load, 0), "sequential-impulse", h=0.005).q[-1, 2], -0.25, 2e-5)  # it lies flat
    meshed = drum(load, np.pi / 2, '<collision><geometry><mesh filename="hub.stl"/></geometry></collision>')
    with pytest.warns(dm.ModelWarning, match="Meshes and faulty shapes do not collide.*'drum'"):
        dm.integrate(meshed, "sequential-impulse", h=0.005)


def test_a_chain_of_five_thousand_links(load):
    step = '<origin xyz="0 0 -1"/>'
    text = added(*(link(f"l{k}", f"l{k - 1}" if k else "arm", "continuous", step) for k in reversed(range(5000))))
    tree = load(text).joint_space()
    assert_close(tree.forward_kinematics(0)[tree.body_names.index("l4999"), :3], [0, 0, -4999], 1e-9)
