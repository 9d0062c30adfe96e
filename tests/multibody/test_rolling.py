"""Rolling bodies, knife edges and speed couplers move as closed forms and plain equations say, at each order."""

import pickle
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech.constraints import Constraint, KnifeEdge, Prescribed, Rolling, SpeedCoupler, Velocity

from support.rolling import rolled, towed

X, Y, Z = np.eye(3)
TURN = Rotation.from_rotvec(0.2 * Z).as_matrix()
STONE = np.diag([4, 1, 0.25]), TURN @ np.diag([0.25, 0.85, 1]) @ TURN.T, [1, 0, 0, 0]
#: For each model, a body and its centre at t = 4.
ENDS = {
    "chaplygin_sleigh": ("sleigh", [-4.2235991471, -0.3048352002, 0]),
    "rolling_disk": ("disk", [-2.5374877610, -2.3762241651, 0.9539651248]),
    "ball_on_turntable": ("ball", [1.75 * np.cos(8 / 7) - 0.75, 1.75 * np.sin(8 / 7), 0.5]),
    "rattleback": ("stone", rolled(*STONE, [0.05, 0.05, -1], [0, 4])[0][-1]),
}


@cache
def model(name):
    return getattr(dm.models, name)()


def order(problem, method, h, body, end, t_end=4.0):
    runs = (dm.integrate(problem, method, h=x, t_end=t_end, save_every=20) for x in (h, h / 2))
    coarse, fine = (run.body(body).position[-1] - end for run in runs)
    return np.log2(np.linalg.norm(coarse) / np.linalg.norm(fine))


@pytest.mark.parametrize(
    ("name", "method", "h"),
    [
        *((name, method, 0.02) for name in ENDS for method in ("del", "rattle", "galerkin4")),
        *((name, "energy-momentum", 0.02) for name in ("chaplygin_sleigh", "rolling_disk")),
        *((name, "joint-rk4", 0.01) for name in ("rolling_disk", "ball_on_turntable")),
        *(("rolling_disk", method, 0.05) for method in ("galerkin6", "composition4")),
        ("rolling_disk", "rk4", 0.01),
        ("rolling_disk", "sequential-impulse", 1e-4),
        ("ball_on_turntable", "sequential-impulse", 0.01),
        ("chaplygin_sleigh", "joint-semi-implicit-euler", 0.002),
    ],
)
def test_each_method_has_its_order(name, method, h):
    method = dm.methods.Composition("del", order=4) if method == "composition4" else dm.methods.get(method)
    assert order(model(name), method, h, *ENDS[name]) == pytest.approx(method.order, abs=0.15)


def test_the_rattleback_reverses():
    def reversals(problem):
        run = dm.integrate(problem, "galerkin4", h=0.01, t_end=50)
        spin = run.body("stone").angular_velocity[:, 2]
        k = np.flatnonzero(spin[:-1] * spin[1:] < 0)
        return run.t[k] - 0.01 * spin[k] / (spin[k + 1] - spin[k])

    assert reversals(model("rattleback")) == pytest.approx([8.93107, 28.15624, 47.13022], abs=2e-4)
    assert reversals(dm.models.rattleback(spin=1))[0] == pytest.approx(25.72471, abs=2e-4)


@pytest.fixture(scope="module")
def steady_table():
    return turntable(velocity=[0.3, 0.5, 0], angular_velocity=[1, 0.6, 0])[0]


@pytest.mark.parametrize("rate", [1.0, -2.5])
def test_the_ball_circles_at_two_sevenths_of_the_tables_rate(steady_table, rate):
    run = dm.integrate(steady_table.problem(t_end=22, parameters={"rate": rate}, project=True), "galerkin4", h=0.02)
    velocity = run.body("ball").velocity[:, :2] @ [1, 1j]
    assert velocity == pytest.approx(velocity[0] * np.exp(2j / 7 * rate * run.t), abs=1e-6)
    assert np.ptp(run.energy - run.work["drive"]) < 1e-7 * np.ptp(run.energy)
    assert list(run.work) == ["drive"]


def turntable(angle=lambda t, rate: rate * t, **ball):
    """The catalogue's, with any drive. The ball's velocities are those given, so by default it has none."""
    mechanism = dm.Mechanism(
        [dm.Body("table", 3.0, [1, 1, 2], [0, 0, -0.1]), dm.Body("ball", 1.0, [0.1, 0.1, 0.1], [1, 0, 0.5], **ball)],
        [dm.joints.Revolute("ground", "table", at=[0, 0, 0], axis=Z, name="spindle")],
        constraints=[Prescribed("spindle", angle, name="drive"), Rolling("ball", radius=0.5, on="table", name="grip")],
        parameters={"rate": 1.0},
    )
    return mechanism, mechanism.problem(t_end=4)


def test_a_table_of_varying_speed_and_its_reactions():
    _, problem = turntable(lambda t: t + (1 - np.cos(t)) / 2, velocity=[0, 0.5, 0], angular_velocity=[1, 0, 0.5])
    run = dm.integrate(problem, "galerkin4", h=0.01)
    ball, grip, on_table = run.body("ball"), run.reaction("grip"), run.reaction("grip", "table")
    assert ball.position[-1, :2] == pytest.approx([-0.2726955779, 1.6094830743], abs=2e-9)
    # Its acceleration is 2/7 of the rate of the table's velocity under it.
    push = (
        2
        / 7
        * np.cross(Z, (1 + np.sin(run.t)[:, None] / 2) * ball.velocity + np.cos(run.t)[:, None] / 2 * ball.position)
    )
    assert grip[:, :3] == pytest.approx(push + 9.81 * Z, abs=1e-10)
    assert grip[:, 3:] == pytest.approx(np.cross(-0.5 * Z, push), abs=1e-10)
    assert on_table[:, :3] == pytest.approx(-grip[:, :3], abs=1e-10)
    assert on_table[:, 5] + run.reaction("drive")[:, 5] == pytest.approx(np.cos(run.t), abs=1e-10)


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e3])
def test_a_tilted_ellipsoid_whose_mass_is_off_centre(scale):
    R, radii, offset = Rotation.from_rotvec([0.2, -0.3, 0.7]), np.array([0.9, 0.7, 0.4]), np.array([0.05, -0.1, 0.08])
    inertia, quaternion, spin = np.diag([0.3, 0.45, 0.6]), np.roll(R.as_quat(), 1), np.array([0.4, -0.2, 1.5])
    times, up = np.linspace(0, 1, 5), R.inv().apply(Z)
    centres, _, forces = rolled(np.diag(radii**2), inertia, quaternion, spin, times, mass=2.5, offset=offset)
    arm = offset - radii**2 * up / np.linalg.norm(radii * up)
    motion = {"velocity": scale * R.apply(np.cross(arm, spin)), "angular_velocity": R.apply(spin)}
    egg = dm.Body("egg", 2.5, scale**2 * inertia, scale * centres[0], quaternion=quaternion, **motion)
    floor = Rolling("egg", radius=scale * radii, at=scale * (centres[0] + R.apply(offset)), name="floor")
    problem = dm.Mechanism([egg], constraints=[floor], gravity=-9.81 * scale * Z).problem(t_end=1)
    run = dm.integrate(problem, "galerkin4", h=0.002, save_every=125)
    assert run.body("egg").position / scale == pytest.approx(centres, abs=1e-9)
    assert run.reaction("floor")[:, :3] / scale == pytest.approx(forces, abs=1e-7)


@pytest.fixture(scope="module")
def own_disk():
    def arm(disk):
        axis = disk.rotation[:, 1]
        down = axis[2] * axis - Z
        return down / np.linalg.norm(down)

    start = dm.integrate(model("rolling_disk"), h=0.01, t_end=0.01).body("disk")
    disk = dm.Body("disk", 1.0, [0.25, 0.5, 0.25], **{key: x[0] for key, x in vars(start).items()})
    rows = Velocity(lambda x: x.velocity + np.cross(x.angular_velocity, arm(x)), bodies="disk", name="rows")
    height = Constraint(lambda x: (x.position + arm(x))[2], bodies="disk", name="height")
    return dm.Mechanism([disk], constraints=[rows, height]).problem(t_end=4)


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum", "rk4", "joint-rk4"])
def test_three_rows_beside_a_height_are_the_same_contact(own_disk, method):
    own, built_in = own_disk, model("rolling_disk")
    assert order(own, method, 0.01, *ENDS["rolling_disk"]) == pytest.approx(dm.methods.get(method).order, abs=0.15)
    run, expected = dm.integrate(own, method, h=0.001, t_end=1), dm.integrate(built_in, h=0.001, t_end=1)
    assert run.reaction("rows") + run.reaction("height") == pytest.approx(expected.reaction("floor"), abs=1e-3)


@cache
def cart():
    """The wheels' sideways rows repeat each other, and their heights repeat the planar joint."""
    sides = {"left": 0.3 * Y + 0.1 * Z, "right": -0.3 * Y + 0.1 * Z}
    return dm.Mechanism(
        [dm.Body("cart", 4.0, [0.2, 0.3, 0.4], 0.1 * Z)]
        + [dm.Body(side, 0.5, [0.002, 0.003, 0.002], at) for side, at in sides.items()],
        [dm.joints.Planar("ground", "cart", at=0.1 * Z, axis=Z, name="floor")]
        + [dm.joints.Revolute("cart", side, at=at, axis=Y, name=side) for side, at in sides.items()],
        constraints=[Rolling(side, radius=0.1, axis=Y) for side in sides],
    )


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum", "rk4", "joint-rk4"])
def test_two_wheels_on_one_axle_drive_round_a_circle(method):
    problem = cart().problem(t_end=8, joint_velocities={"left": 2.0, "right": 8.0})
    end = [0.5 * np.sin(8), 0.5 - 0.5 * np.cos(8), 0.1]
    h = 0.00125 if method == "rk4" else 0.01  # its error of fifth order is the larger one above h = 0.005
    assert order(problem, method, h, "cart", end, 8) == pytest.approx(dm.methods.get(method).order, abs=0.15)
    assert cart().joint_space().mobility(np.zeros(5)) == 2


def test_energy_momentum_takes_long_steps_where_holonomic_rows_repeat():
    run = dm.integrate(cart().problem(t_end=8, joint_velocities={"left": 2.0, "right": 8.0}), "energy-momentum", h=0.1)
    assert max(np.ptp(run.energy), run.constraint_error.max()) < 1e-13


@pytest.fixture(scope="module")
def flat_four_bar():
    places = {"a": X / 2, "b": 2 * X, "c": 2.5 * X, "rotor": -X}
    hinges = [("ground", "a", 0), ("a", "b", 1), ("b", "c", 3), ("ground", "c", 2), ("ground", "rotor", -1)]
    return dm.Mechanism(
        [dm.Body(name, 1.0 + k, [0.2, 0.3, 0.4], at) for k, (name, at) in enumerate(places.items())],
        [dm.joints.Revolute(a, b, at=x * X, axis=Z, name=f"{a}-{b}") for a, b, x in hinges],
        constraints=[SpeedCoupler("ground-a", "ground-rotor", ratio=2)],
        gravity=[0, 0, 0],
    )


@pytest.mark.parametrize("speed", [4.0, 1e-4])
def test_energy_momentum_keeps_a_row_that_repeats_only_while_a_four_bar_is_flat(flat_four_bar, speed):
    problem = flat_four_bar.problem(t_end=0.5, joint_velocities={"ground-a": speed, "ground-c": speed})
    run = dm.integrate(problem, "energy-momentum", h=0.02)
    assert max(np.ptp(run.energy), run.constraint_error.max()) < 1e-12


def test_a_ball_on_a_free_plank_keeps_the_momenta_and_the_energy():
    plank = dm.Body("plank", 3.0, [0.5, 0.8, 1.2], angular_velocity=[0.3, -0.2, 0.5])
    ball = dm.Body("ball", 1.0, [0.02, 0.03, 0.04], [0.4, 0.1, 0.3], velocity=[0.2, -0.5, 0])
    mechanism = dm.Mechanism([plank, ball], constraints=[Rolling("ball", radius=0.2, on="plank")], gravity=[0, 0, 0])
    problem = mechanism.problem(t_end=5, project=True)
    exact, variational = (dm.integrate(problem, method, h=0.02) for method in ("energy-momentum", "del"))
    assert np.ptp(exact.energy) < 1e-13
    for run in (exact, variational):
        assert np.abs(run.momentum["linear"] - [0.2, -0.5, 0]).max() < 1e-13
    assert np.ptp(variational.momentum["angular"], axis=0).max() < 1e-12
    # The constraints turn with the plank, so energy-momentum keeps this one only to its order.
    finer = dm.integrate(problem, "energy-momentum", h=0.01)
    assert np.ptp(finer.momentum["angular"], axis=0).max() < np.ptp(exact.momentum["angular"], axis=0).max() / 4 < 1e-9


def test_a_knife_edge_on_a_moving_deck_is_the_sleigh_seen_from_a_train():
    sleigh = dm.Body("sleigh", 1.0, [0.1, 0.2, 0.25])
    mechanism = dm.Mechanism(
        [dm.Body("deck", 5.0, [1, 1, 1], -Z), sleigh],
        [
            dm.joints.Prismatic("ground", "deck", at=-Z, axis=Y, name="rail"),
            dm.joints.Planar("deck", "sleigh", at=[0, 0, 0], axis=Z, name="ice"),
        ],
        constraints=[Prescribed("rail", lambda t: 3 * t), KnifeEdge("sleigh", at=-0.5 * X, axis=Y, on="deck")],
    )
    run = dm.integrate(mechanism.problem(t_end=4, joint_velocities={"ice": [-1, 0.5, 1]}), h=0.002)
    assert run.joint("ice").position[-1] == pytest.approx([-4.2235991471, -0.3048352002, 3.5061406940], abs=1e-5)


def test_the_trailers_follow_kanes_equations():
    problem = dm.models.trailers(4)
    run = dm.integrate(problem, "galerkin4", h=0.01, t_end=3)
    assert run.q[-1].reshape(4, 7)[:, :2] == pytest.approx(towed(problem, 4, 3), abs=1e-9)
    assert run.joint("hitch1").reaction[:, 2:] == pytest.approx(0, abs=1e-12)


def rotors(*constraints):
    bodies = [dm.Body("a", 1.0, [1, 1, 0.5]), dm.Body("b", 1.0, [2, 2, 3.0], X)]
    joints = [dm.joints.Revolute("ground", x.name, at=x.position, axis=Z, name=x.name) for x in bodies]
    return dm.Mechanism(bodies, joints, constraints=constraints, parameters={"k": 0.5})


@pytest.mark.parametrize("method", ["galerkin4", "joint-rk4"])
def test_a_variable_transmission_keeps_the_energy_and_leaves_the_angles_free(method):
    mechanism = rotors(SpeedCoupler("a", "b", ratio=lambda t, k: k * t, name="belt"))
    problem = mechanism.problem(t_end=2, joint_positions={"b": 7.0}, joint_velocities={"a": 2.0})
    run = dm.integrate(problem, method, h=0.01)
    root = np.sqrt(1 + 1.5 * run.t**2)
    assert run.joint("a").velocity == pytest.approx(2 / root, abs=1e-8)
    assert run.joint("b").position == pytest.approx(7 + (root - 1) / 1.5, abs=1e-8)
    assert run.reaction("belt", "b")[:, 5] == pytest.approx(3 / root**3, abs=1e-8)
    assert not run.work


@pytest.fixture(scope="module")
def driven_rotor():
    return rotors(Velocity(lambda b: b.velocity - 1 - b.position / 2, joints="b", name="drive")).problem(t_end=1)


@pytest.mark.parametrize(
    ("method", "error"),
    [
        ("galerkin4", 1e-10),
        ("rattle", 1e-5),
        ("energy-momentum", 1e-12),
        ("joint-rk4", 1e-10),
        ("sequential-impulse", 1e-2),
    ],
)
def test_a_constraint_that_asks_for_motion_does_work(driven_rotor, method, error):
    run = dm.integrate(driven_rotor, method, h=0.002)
    assert run.joint("b").velocity[-1] == pytest.approx(np.exp(0.5), abs=max(error, 1e-5))
    assert run.work["drive"] == pytest.approx(run.energy - run.energy[0], abs=error)


def ball(*constraints, **motion):
    return dm.Mechanism([dm.Body("ball", 2.0, [0.008] * 3, 0.1 * Z, **motion)], constraints=constraints)


def test_a_start_that_slips_is_refused_by_name_or_gripped():
    skidding = ball(Rolling("ball", radius=0.1, name="floor"), velocity=7 * X)
    with pytest.raises(dm.ModelError, match=r"the constraint 'floor', which slips at 7.*project=True"):
        skidding.problem(t_end=1)
    assert skidding.problem(t_end=1, project=True).v0[:3] == pytest.approx(5 * X, abs=1e-14)
    with pytest.raises(dm.ModelError, match="they violate the constraint 'belt'"):
        rotors(SpeedCoupler("a", "b", ratio=2, name="belt")).problem(t_end=1, joint_velocities={"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        (lambda: Velocity(lambda x: x.velocity @ x.velocity, bodies="ball", name="speed"), "'speed' is not affine"),
        (lambda: Velocity(lambda x: x.position[0], bodies="ball"), "does not depend on the velocity"),
        (lambda: Rolling("ball", radius=0.1, axis=Z), "lies flat"),
        (lambda: Rolling("ball", radius=[0.1, 0.2]), "a positive number, or three"),
        (lambda: Rolling("ball", radius=[0.1, 0.2, 0.3], axis=Y), "an axis and one radius"),
        (lambda: KnifeEdge("ball", axis=Y, on="ball"), "needs two bodies"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(constraint, cause):
    with pytest.raises(dm.ModelError, match=cause):
        ball(constraint()).problem(t_end=1)


def test_a_saved_run_keeps_its_reactions_and_is_resumed(tmp_path):
    problem = model("rolling_disk")
    whole = dm.integrate(problem, h=1 / 64, t_end=2)
    dm.integrate(problem, h=1 / 64, t_end=1).save(tmp_path / "run.npz")
    first = dm.load(tmp_path / "run.npz")
    rest = dm.integrate(pickle.loads(pickle.dumps(problem)), h=1 / 64, t_end=2, resume=first)
    assert np.array_equal(first.reaction("floor"), whole.reaction("floor")[:65])
    assert np.array_equal(rest.reaction("floor")[-1], whole.reaction("floor")[-1])


@pytest.mark.parametrize("method", ["sequential-impulse", "joint-rk4"])
def test_a_baseline_warns_when_the_disk_leaves_its_constraint(method):
    with pytest.warns(dm.ModelWarning) as caught:
        dm.integrate(model("rolling_disk"), method, h=0.1, t_end=20)
    assert any("the constraint 'floor'" in str(warning.message) for warning in caught)


def test_a_constraints_reaction_is_plotted_as_a_joints_is():
    run = dm.integrate(model("rolling_disk"), h=0.02, t_end=0.1)
    force, torque = run.plot("floor.reaction").figure.axes
    assert (force.get_ylabel(), torque.get_ylabel()) == ("force (N)", "torque (N m)")
    assert np.array_equal(np.transpose([x.get_ydata() for x in (*force.lines, *torque.lines)]), run.reaction("floor"))
    assert np.array_equal(run.plot("floor.force[2]").lines[0].get_ydata(), run.reaction("floor")[:, 2])


def test_a_start_that_names_a_floating_root_is_told_to_add_its_joint():
    mechanism, tipped = ball(Rolling("ball", radius=0.1)), {"ground-ball": [0, 0, 0, 0, 0.9, 0]}
    with pytest.raises(dm.ModelError, match=r"add dm.joints.Free\('ground', 'ball'\)"):
        mechanism.problem(t_end=1, joint_positions=tipped)
    problem = mechanism.replace(joints=[dm.joints.Free("ground", "ball")]).problem(t_end=1, joint_positions=tipped)
    assert problem.q0[3:] == pytest.approx([np.cos(0.45), 0, np.sin(0.45), 0])
