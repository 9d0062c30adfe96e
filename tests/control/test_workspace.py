"""The workspace controller, and the biped that it balances."""

from types import SimpleNamespace

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech._control import legs

STIFFNESS, DAMPING = np.array([50, 80, 200, 60, 40, 90]), np.array([7, 9, 14, 5, 8, 6])


def path(t):
    return np.stack([0.03 * np.sin(4 * t), 0.02 + 0 * t, 1 - 0.1 * t**2])


def turning(t):
    return np.stack([1 + 0 * t, 0.05 * np.cos(3 * t), 0.2 * t, 0.1 * t**2])


@pytest.fixture(scope="module")
def stander():
    """A lopsided body with a load and a limp arm, on skew legs whose feet are bolted down."""
    random = np.random.default_rng(1)

    def body(name, mass, position):
        return dm.Body(name, mass, mass * random.uniform(0.01, 0.02, 3), position, quaternion=random.normal(size=4))

    bodies = [
        dm.Body("trunk", 20, [1, 0.8, 0.5], [0, 0, 1]),
        body("load", 3, [0.2, 0, 1.2]),
        body("arm", 2, [0, 0.4, 1]),
    ]
    joints = [dm.joints.Weld("trunk", "load"), dm.joints.Revolute("load", "arm", at=[0, 0.2, 1.2], axis=[1, 0.2, 0])]
    places = np.array([[0, 0, 0.9]] * 3 + [[0.25, 0, 0.5]] + [[0, 0, 0.1]] * 2)
    for side, y in (("a", 0.2), ("b", -0.15)):
        names = ["trunk", *(f"{side}{k}" for k in range(6))]
        for k, axis in enumerate(np.eye(3)[[2, 0, 1, 1, 0, 1]]):
            at, ends = places[k] + [0, y, 0] + 0.02 * random.normal(size=3), names[k : k + 2]
            bodies.append(body(ends[1], random.uniform(0.5, 4), at - [0, 0, 0.1]))
            if (side, k) == ("b", 3):
                joints.append(dm.joints.Prismatic(*ends, at=at, axis=[0.1, 0, 1], armature=3.0))
            else:
                joints.append(
                    dm.joints.Revolute(*ends[:: -1 if k == 4 else 1], at=at, axis=axis + 0.1 * random.normal(size=3))
                )
        joints.append(dm.joints.Weld("ground", names[-1]))
    return dm.Mechanism(bodies, joints)


def steering(mechanism, **changes):
    options = {
        "feet": ["a5", "b5"],
        "position": path,
        "quaternion": turning,
        "stiffness": STIFFNESS,
        "damping": DAMPING,
    }
    return dm.WorkspaceController(mechanism, changes.pop("body", "trunk"), **options | changes)


def test_with_fixed_feet_the_errors_follow_their_own_equations(stander):
    """Equations 4.14 and 4.26 of the thesis, which know nothing of the mechanism."""

    def wanted(t):
        return Rotation.from_quat(turning(t), scalar_first=True)

    def rates(t, y):
        position, q, spin = y[:3], y[3:7], y[10:]
        turn = [-q[1:] @ spin / 2, *(q[0] * spin + np.cross(spin, q[1:])) / 2]
        return [*y[7:10], *turn, *(-STIFFNESS * [*position, *q[1:]] - DAMPING * y[7:])]

    error, dt = wanted(0.0).inv(), 1e-6
    spin = (wanted(dt) * wanted(-dt).inv()).as_rotvec() / (2 * dt)
    start = [*([0, 0, 1] - path(0.0)), *error.as_quat(scalar_first=True), -0.12, 0, 0, *-error.apply(spin)]
    y = solve_ivp(rates, (0, 0.4), start, rtol=1e-11, atol=1e-12).y[:, -1]
    exact = [
        *(y[:3] + path(0.4)),
        *(Rotation.from_quat(y[3:7], scalar_first=True) * wanted(0.4)).as_quat(scalar_first=True),
    ]

    coarse, fine = (
        dm.integrate(stander.problem(t_end=0.4, controller=steering(stander, period=h)), h=h).q[-1, :7]
        for h in (1e-3, 5e-4)
    )
    # Holding the efforts costs an error of first order, which extrapolation removes.
    assert np.abs(fine - exact).max() < 2e-4
    assert np.abs(2 * fine - coarse - exact).max() < 2e-6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"feet": ["a5"]}, "closes a loop, or fixes a body"),
        ({"feet": ["a4", "b4"]}, "six moving joints, but it has 5"),
        ({"feet": ["a5", "a5"]}, "different bodies"),
        ({"body": "torso"}, "Unknown body 'torso'"),
        ({"stiffness": [1, 2, 3]}, "one number, six"),
        ({"position": lambda t: [t, t]}, "must return 3 numbers"),
    ],
)
def test_bad_arguments_are_refused(stander, changes, message):
    with pytest.raises(dm.ModelError, match=message):
        steering(stander, **changes)


def test_it_is_refused_on_another_mechanism(stander):
    with pytest.raises(dm.ModelError, match="other bodies, joints or parameters"):
        dm.models.chain(2).replace(controller=steering(stander))


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    """A URDF robot with a floating base, whose one leg is straight as loaded and whose foot is bolted down."""
    inertial = '<inertial><mass value="2"/><inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial>'
    text = "".join(f'<link name="link{k}">{inertial}</link>' for k in range(7))
    for k, axis in enumerate(["0 0 1", "1 0 0", "0 1 0", "0 1 0", "0 1 0", "1 0 0"]):
        text += (
            f'<joint name="joint{k}" type="continuous"><parent link="link{k}"/><child link="link{k + 1}"/>'
            f'<origin xyz="0 0 {-0.4 * (k in (3, 4))}"/><axis xyz="{axis}"/></joint>'
        )
    path = tmp_path_factory.mktemp("urdf") / "leg.urdf"
    path.write_text(f'<robot name="leg">{text}</robot>')
    loaded = dm.load_urdf(path, floating_base=True)
    return loaded.replace(joints=[*loaded.joints, dm.joints.Weld("ground", "link6")])


def test_it_steers_a_floating_base_without_pushing_on_it(robot):
    goal = [0.02, -0.01, -0.1]
    controller = dm.WorkspaceController(robot, "link0", feet=["link6"], position=goal)
    bent = {"joint2": -0.4, "joint3": 0.8, "joint4": -0.4}
    run = dm.integrate(robot.problem(t_end=3, joint_positions=bent, controller=controller), h=2e-3)
    assert run.body("link0").position[-1] == pytest.approx(goal, abs=1e-4)
    assert not run.control.efforts[:, :6].any()


def test_it_refuses_parameters_that_give_other_masses(robot):
    base = robot.bodies[0]
    loaded = dm.Body(base.name, lambda m: m, base.inertia, base.position)
    robot = robot.replace(bodies=[loaded, *robot.bodies[1:]], parameters={"m": 1.0})
    controller = dm.WorkspaceController(robot, "link0", feet=["link6"], position=[0, 0, -0.1])
    problem = robot.problem(t_end=1, controller=controller)
    with pytest.raises(dm.ModelError, match=r"Make it from mechanism\.replace"):
        problem.replace(parameters={"m": 2.0})


def test_a_set_point_reads_parameters_by_their_names(robot):
    bent = {"joint2": -0.4, "joint3": 0.8, "joint4": -0.4}

    def with_parameters(**values):
        return dm.Mechanism(robot.bodies, robot.joints, parameters=values)

    def efforts(**values):
        problem = with_parameters(**values).problem(t_end=0, joint_positions=bent, controller=controller)
        return dm.integrate(problem, "joint-semi-implicit-euler", h=2e-3).control.efforts

    controller = dm.WorkspaceController(
        with_parameters(x=0.02, z=-0.1, unread=1.0), "link0", feet=["link6"], position=lambda t, x, z: [x, 0 * t, z]
    )
    assert np.array_equal(efforts(x=0.02, z=-0.1, unread=1.0), efforts(other=5.0, z=-0.1, x=0.02))
    with pytest.raises(dm.ModelError, match="other bodies, joints or parameters"):
        efforts(x=0.02, y=-0.1, unread=1.0)


def test_a_straight_leg_is_named(robot):
    controller = dm.WorkspaceController(robot, "link0", feet=["link6"], position=[0, 0, -0.1])
    with pytest.raises(dm.ModelError, match="At t = 0, the leg to 'link6' is singular"):
        dm.integrate(robot.problem(t_end=1, controller=controller), h=2e-3)


@pytest.mark.parametrize(("experiment", "height"), [(1, 1.10), (2, 1.14)])
def test_the_biped_reaches_its_set_point(experiment, height):
    run = dm.integrate(dm.models.biped(experiment), h=1e-3)
    torso, force = run.body("torso"), run.control.memory["force"][:, 2]
    assert run.q.shape[1] == 7 * (12 + experiment)
    assert torso.position[:, 2].min() > 1.03
    assert np.linalg.norm(torso.position[-1] - [-0.01, 0, height]) < 1e-4
    lean = Rotation.from_quat(torso.quaternion[-1], scalar_first=True) * Rotation.from_euler("x", 15, degrees=True)
    assert np.degrees(lean.magnitude()) < 0.02
    assert all(run.contact(f"{side} sole").stuck[-1].all() for side in ("left", "right"))
    assert sum(run.contact(f"{side} sole").force[-1, :, 2].sum() for side in ("left", "right")) == pytest.approx(
        74.548 * 9.81, abs=0.5
    )
    assert np.ptp(run.energy - sum(run.work.values())) < 0.01
    if experiment == 1:
        # An independent computation with exact workspace dynamics gives 1,360 N, 152 N m and 584 N.
        assert [force[0], abs(run.control.efforts[0]).max(), force[-1]] == pytest.approx([1360, 152, 584], abs=0.5)
        assert force[-1] == pytest.approx(594, rel=0.05)
    else:
        assert run.t[run.contact("blow").touching.any(axis=1)][0] == pytest.approx(0.08, abs=0.01)
        assert torso.position[:, 0].min() < -0.02


def test_the_feet_stay_fixed_on_a_leg_that_is_nearly_singular():
    random = np.random.default_rng(0)
    U, V = (np.linalg.qr(random.normal(size=(6, 6)))[0] for _ in range(2))
    jacobian = U * np.logspace(0, -6.5, 6) @ V
    links = {k + 1: SimpleNamespace(axis=ca.SX(axis)) for k, axis in enumerate(jacobian.T)}
    links[0] = SimpleNamespace(twist=ca.SX(jacobian @ random.normal(size=6)))
    limbs = SimpleNamespace(root=0, legs=[range(1, 7)], order=range(7), above={k + 1: k for k in range(6)})
    assert abs(ca.DM(legs._twists(limbs, links)[6]).full()).max() < 1e-14


def test_a_random_set_point_is_refused(stander):
    noise = np.random.default_rng(0).normal
    with pytest.raises(dm.ModelError, match="set point's position gives different results"):
        steering(stander, position=lambda t: path(t) + 0.01 * noise())
