"""Closed loops, their assembly, and the published benchmarks."""

from functools import cache

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech import joints

from support.examples import assert_close, slopes, spread
from support.loops import ANDREWS, X, Y, Z, andrews_error, four_bar, parallelogram, rocker_angle

plain_four_bar, double_four_bar, bricard = map(cache, (four_bar, dm.models.double_four_bar, dm.models.bricard))


@pytest.fixture(scope="module")
def cranked():
    mechanisms = plain_four_bar(), four_bar(Rotation.from_rotvec([0.4, -1.3, 2.1]))
    return [mechanism.problem(t_end=3, joint_velocities={"A": 15}) for mechanism in mechanisms]


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum"])
def test_a_four_bar_keeps_its_branch_through_full_turns_at_any_attitude(cranked, method):
    flat, turned = (dm.integrate(problem, method, h=1e-3, save_every=10) for problem in cranked)
    crank = flat.joint("A").position
    assert crank[-1] > 6 * np.pi
    assert_close(-flat.joint("D").position, rocker_angle(crank), 3e-14)  # three ulps of the crank's angle
    assert_close(turned.joint("A").position, crank, 1e-10)
    assert max(flat.constraint_error.max(), turned.constraint_error.max()) < 2e-15
    assert np.isfinite(turned.joint("D").reaction).all()


def test_redundant_multipliers_have_least_norm():
    problem = four_bar(Rotation.from_rotvec([1, 2, 3])).problem(t_end=0.2)
    run = dm.integrate(problem, h=0.01)
    state = problem.system.at(run.q[-1], run.v[-1])
    G = state.constraint_jacobian
    assert len(G) - np.linalg.matrix_rank(G) == 3
    assert_close(run.multipliers[-1], np.linalg.lstsq(G.T, G.T @ state.multipliers, rcond=1e-10)[0], 1e-12)


@pytest.mark.parametrize("angle", [0.3, -2.5, 20.0])
def test_assembly_follows_the_branch(angle):
    run = dm.integrate(plain_four_bar().problem(t_end=0, joint_positions={"A": angle}, joint_velocities={"A": 2}), h=1)
    assert_close([run.joint("A").position[0], -run.joint("D").position[0]], [angle, rocker_angle(angle)], 1e-14)
    rate = (rocker_angle(angle + 1e-5) - rocker_angle(angle - 1e-5)) / 1e-5
    assert_close([run.joint("A").velocity[0], -run.joint("D").velocity[0]], [2, rate], 1e-9)
    assert run.constraint_error[0] < 1e-15


@pytest.mark.parametrize(
    "start",
    [
        {"joint_positions": {"D": 3.0}},
        {"joint_positions": {"A": 0.3, "B": 0.3}},
        {"joint_velocities": {"A": 1, "B": 1}},
    ],
)
def test_assembly_names_the_joint_that_cannot_close(start):
    with pytest.raises(dm.ModelError, match="joint 'D' cannot close"):
        plain_four_bar().problem(t_end=1, **start)


def test_assembly_leaves_the_rest_of_a_floating_mechanism_alone():
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
    bodies = [dm.Body(f"b{k}", 1, [1, 1, 1], (corners[k] + corners[k - 1]) / 2, velocity=Z) for k in range(4)]
    hinges = [joints.Revolute(f"b{k}", f"b{(k + 1) % 4}", at=corners[k], axis=Z, name=f"j{k}") for k in range(4)]
    tail = joints.Revolute("b2", "tail", at=2 * X, axis=Y, name="tail")
    mechanism = dm.Mechanism([*bodies, dm.Body("tail", 1, [1, 1, 1], 3 * X, velocity=Z)], [*hinges, tail])
    run = dm.integrate(mechanism.problem(t_end=0, joint_positions={"j1": 0.7}, joint_velocities={"j0": 1}), h=1)
    assert_close([run.joint(f"j{k}").position[0] for k in range(4)], [-0.7, 0.7, -0.7, 0.7], 2e-15)
    assert_close([run.joint("tail").position[0], run.joint("tail").velocity[0]], 0, 2e-15)
    assert_close([run.q[0, :7], run.v[0, :7]], [[0, 0.5, 0, 1, 0, 0, 0], [0, 0, 1, 0, 0, 0, 0]], 2e-15)


@pytest.mark.parametrize("tilt", [1e-10, 1e-8, 1e-6])
def test_a_misaligned_closing_axis_is_named(tilt):
    with pytest.raises((dm.StepError, dm.ModelError), match="joint 'D'"):
        dm.integrate(four_bar(tilt=tilt).problem(t_end=1), h=1e-3)


@pytest.mark.parametrize(
    ("n", "method"), [(2, "del"), (2, "shake"), (2, "energy-momentum"), (2, "rk4"), (1, "del"), (7, "del")]
)
def test_four_bars_cross_every_flat_position(n, method):
    run = dm.integrate(double_four_bar(n), method, h=1e-3, save_every=10)
    angle = parallelogram(n)(run.t)[0]
    assert n != 2 or np.count_nonzero(np.diff(np.sign(np.cos(angle)))) == 10
    for k in (0, n):
        tip = 2 * (run.body(f"crank{k}").position - k * X)
        assert_close(tip[:, :2], np.column_stack([np.sin(angle), np.cos(angle)]), 1e-4)


def test_an_explicit_step_that_lands_beside_a_flat_position_is_reported():
    motion = parallelogram(2)
    flat = brentq(lambda t: motion(t)[0] - np.pi / 2, 0.1, 1.5)
    near, clear = ((flat - miss / motion(flat)[1]) / 100 for miss in (1e-5, 1e-3))
    assert not dm.integrate(double_four_bar(2), "rk4", h=clear, t_end=1.5).warnings
    with pytest.warns(dm.ModelWarning, match="away from"):
        dm.integrate(double_four_bar(2), "rk4", h=near, t_end=1.5)


def test_flat_positions_are_crossed_at_many_step_sizes():
    problem, angle = double_four_bar(2), parallelogram(2)(10)[0]
    for h in np.geomspace(5e-4, 2e-2, 40):
        run = dm.integrate(problem, h=h, save_every=10**9)
        assert abs(run.joint("pivot2").position[-1] + angle) < 30 * h**2


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        # Result 109 of the IFToMM benchmark library, and the curve that MBSbenchmarksInOpenSim shows for A04.
        (
            0.1,
            {
                0.6: [0.68698428, -0.96451479, -0.26402362],
                1.4: [-0.1689202, -0.87410924, -0.4857291],
                10: [0.99973101, -0.99999996, -0.00026895],
            },
        ),
        (0.0, {0.2: [0.961273, -0.999279, -0.0379769], 10: [0.999265, -1.0, -0.00073512]}),
    ],
)
def test_bricards_mechanism(width, expected):
    run = dm.integrate(bricard(width), h=1e-3)
    assert np.isfinite(run.multipliers).all()
    rod = run.body("rod1")
    joint = rod.position + Rotation.from_quat(rod.quaternion, scalar_first=True).apply(-Y / 2)
    assert_close([joint[round(t / 1e-3)] for t in expected], list(expected.values()), 2e-5)


@cache
def bricards_run(method):
    h = 0.01 if method == "dop853" else 1e-3
    return dm.integrate(bricard(), method, h=h, t_end=1, save_every=round(0.5 / h))


@pytest.mark.parametrize("method", ["euler", "semi-implicit-euler", "shake", "dop853"])
def test_methods_that_leave_the_constraints_still_run_bricards_mechanism(method):
    run, exact = bricards_run(method), bricards_run("rk4")
    tolerance = {1: 1e-2, 2: 2e-6, 8: 1e-10}[dm.methods.get(method).order]
    assert_close(run.q, exact.q, tolerance)
    assert_close(run.joint("joint0").reaction, exact.joint("joint0").reaction, 50 * tolerance)


def test_andrews_squeezer_converges_to_the_published_angles():
    problem = dm.models.andrews()
    runs = [dm.integrate(problem, h=h, save_every=1000) for h in (1e-5, 5e-6, 2.5e-6)]
    assert_close(slopes([andrews_error(run) for run in runs]), 2, 0.01)
    assert_close(runs[-1].work["motor"], 0.033 * runs[-1].joint("beta").position, 1e-6)
    assert_close(runs[-1].energy - runs[-1].work["motor"], 1.43783295753 + 0.033 * ANDREWS["beta"][0], 3e-6)


def test_the_heavy_top_converges_to_the_published_attitude():
    published = [0.12295, -0.49108, 0.35043, -0.78799]  # at t = 2, from Exudyn's verification data
    problem = dm.models.heavy_top()
    errors = [
        abs(dm.integrate(problem, h=h, save_every=10**9).q[-1, 3:] - published).max() for h in (4e-4, 2e-4, 1e-4, 2e-6)
    ]
    assert_close(slopes(errors[:3]), 2, 0.05)
    assert errors[3] < 5e-6


def test_four_particles():
    problem = dm.models.four_particles()
    run = dm.integrate(problem, "energy-momentum", h=0.01)
    assert_close(run.energy, 2 / 1.7, 3e-14)
    assert_close(np.hstack([run.momentum["linear"], run.momentum["angular"]]) - [0, 0, 2, 2, -2, 0], 0, 1e-14)
    # pydykit's stored midpoint solution at t = 0.09, which differs from the true motion by 4e-5.
    stored = [0.996788434646765, 0.9973060464641418, 0.10561384018267499]
    assert_close(run.body("particle3").position[9], stored, 5e-5)
    assert spread(run.constraint_error) < 1e-15


def test_a_loop_restarts_from_all_its_joint_values():
    run = dm.integrate(plain_four_bar().problem(t_end=0, joint_positions={"A": 0.5}), h=1)
    again = plain_four_bar().problem(t_end=0, joint_positions={name: run.joint(name).position[0] for name in "ABCD"})
    assert_close(again.q0, run.q[0], 1e-14)


def test_a_tilted_loop_far_from_the_origin():
    def swing(offset):
        return dm.integrate(four_bar(Rotation.from_rotvec([0.3, 0.2, 0.5]), offset=offset).problem(t_end=0.5), h=1e-3)

    near, far = swing(0), swing(1e3)
    assert_close(far.joint("A").position, near.joint("A").position, 1e-11)
    assert_close(far.joint("D").reaction, near.joint("D").reaction, 1e-8)


@pytest.fixture(scope="module")
def driven():
    drive = dm.constraints.Prescribed("A", lambda t: np.pi * t)
    return four_bar(lengths=(2, 1, 2, 1), constraints=[drive]).problem(t_end=2)


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum"])
def test_a_driven_parallelogram_lands_exactly_on_flat(driven, method):
    for steps in range(50, 80):  # whether one landing succeeds can be luck
        run = dm.integrate(driven, method, h=0.5 / steps)
        assert_close(-run.joint("D").position, np.pi * run.t, 1e-6)
