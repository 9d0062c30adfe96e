"""In joint coordinates: rules that are no weighted sums, velocity constraints and auxiliary states."""

import pickle
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import discmech as dm
from discmech import forces, joints
from discmech.methods import Composition, InJointSpace, Variational

from support import auxiliary
from support.arm import arm, arm_in_coordinates, coordinates
from support.examples import assert_close, assert_same_run, slopes, spread
from support.loops import four_bar

X, Y, Z = np.eye(3)


def with_gradients(L, q0, q1, h):
    middle, v = (q0 + q1) / 2, (q1 - q0) / h
    slow = L["slow", "gravity"].dq(middle, 0 * v)
    return h * L(middle, v) + h**3 / 24 * (np.sum(slow**2 / [3, 2, 1]) + L.dv(middle, v) @ v)


def nonlinear(L, q0, q1, h):
    v = (q1 - q0) / h
    return 50 * h * np.log((np.exp(L(q0, v) / 50) + np.exp(L(q1, v) / 50)) / 2)


def midpoint(L, q0, q1, h):
    return h * L((q0 + q1) / 2, (q1 - q0) / h)


def uneven(F, q0, q1, h):
    f, share = h * F((q0 + q1) / 2, (q1 - q0) / h), np.array([0.2, 0.5, 0.9])
    return share * f, (1 - share) * f


def disguised(L, q0, q1, h):
    return h * np.sinh(np.arcsinh(L((q0 + q1) / 2, (q1 - q0) / h)))


#: It is the midpoint rule, but no tracing shows that.
DISGUISED = InJointSpace(Variational(disguised, name="disguised", order=2))


@pytest.mark.parametrize(
    "base",
    [Variational(with_gradients), Variational(nonlinear), Variational(midpoint, forces=uneven)],
    ids=["gradients", "nonlinear", "forces"],
)
def test_they_equal_a_plain_system_in_the_same_coordinates(base):
    run, plain = dm.integrate(arm(), InJointSpace(base), h=0.02), dm.integrate(arm_in_coordinates(), base, h=0.02)
    assert_close(coordinates(run), [plain.q, plain.v], 1e-13)
    assert_close(run.energy, plain.energy, 5e-13)


@cache
def floating():
    """A free body, with another on a sprung ball joint whose child is nearer to the root."""
    bodies = [
        dm.Body("a", lambda m: m, [0.1, 0.2, 0.25], velocity=[0.3, -0.2, 0.1], angular_velocity=[1, 5, -2]),
        dm.Body("b", 0.7, [0.05, 0.03, 0.06], [0.8, 0.1, 0]),
    ]
    ball = joints.Spherical("b", "a", at=[0.5, 0, 0.1], name="ball")
    loads = [forces.JointSpring("ball", stiffness=3.0), forces.Damper("a", "b", damping=0.5, name="dashpot")]
    return dm.Mechanism(bodies, [ball], forces=loads, gravity=[0, 0, 0], parameters={"m": 2.0})


def tumbling(**options):
    return floating().problem(t_end=1.0, joint_velocities={"ball": [2.0, -1.0, 3.0]}, project=True, **options)


@cache
def looped():
    """Three rows of its closing hinge are rounding errors in these coordinates, and its crank turns right round."""
    return four_bar(Rotation.from_rotvec([0.3, -0.8, 0.5])).problem(t_end=1.0, joint_velocities={"A": 8.0})


@pytest.mark.parametrize("problem", [tumbling, looped, arm])
def test_a_disguised_midpoint_rule_equals_joint_del(problem):
    run, same = (dm.integrate(problem(), method, h=0.005) for method in (DISGUISED, "joint-del"))
    assert_close(run.q, same.q, 1e-13)
    assert_close(run.v, same.v, 2e-12)
    assert run.work.keys() == same.work.keys()
    for name, work in same.work.items():
        assert_close(run.work[name], work, 1e-13)


def test_momentum_is_exact():
    run = dm.integrate(tumbling(), DISGUISED, h=0.02)
    for momentum in run.momentum.values():
        assert np.linalg.norm(momentum[0]) > 0.5
        assert spread(momentum) < 1e-13


@cache
def disk():
    return dm.models.rolling_disk().replace(t_end=1.0)


@cache
def driven():
    """A direct-current motor on the crank of a loop."""
    motor = forces.Force(lambda crank, current: 1.5 * current, joints="A", name="motor")
    current = dm.Auxiliary(lambda crank, current: (6 - current - 1.5 * crank.velocity) / 0.05, joints="A")
    return four_bar().replace(forces=[motor], auxiliary={"current": current}).problem(t_end=1.0)


def test_a_disk_rolls_as_in_maximal_coordinates():
    coarse, fine = (dm.integrate(disk(), "del", h=h).q[-1] for h in (1e-3, 5e-4))
    runs = [dm.integrate(disk(), "joint-del", h=h) for h in (0.01, 0.005)]
    assert_close(slopes([abs(run.q[-1] - (4 * fine - coarse) / 3).max() for run in runs]), 2, 0.01)
    assert runs[0].constraint_error.max() < 1e-14


def test_a_motors_current_and_work_are_those_in_maximal_coordinates():
    def last(method, h):
        run = dm.integrate(driven(), method, h=h)
        return np.array([run.auxiliary["current"][-1], run.work["motor"][-1], run.joint("A").position[-1]])

    exact = (4 * last("del", 2.5e-4) - last("del", 5e-4)) / 3
    assert_close(np.log2((last("joint-del", 0.004) - exact) / (last("joint-del", 0.002) - exact)), 2, 0.01)


@pytest.mark.parametrize("method", ["joint-galerkin4", Composition("joint-del", order=4)])
def test_an_auxiliary_state_keeps_a_higher_order(method):
    runs = [dm.integrate(auxiliary.arm(), method, h=h) for h in (0.02, 0.01)]
    assert_close(slopes([abs(auxiliary.arm_state(run) - auxiliary.arm_exactly()(1.0)).max() for run in runs]), 4, 0.1)


@pytest.mark.parametrize(("problem", "method"), [(tumbling, DISGUISED), (disk, "joint-del"), (driven, "joint-del")])
def test_saving_less_and_resuming_change_no_bit(problem, method, tmp_path):
    whole = dm.integrate(problem(), method, h=0.005)
    dm.integrate(problem(), method, h=0.005, t_end=0.4, save_every=7).save(tmp_path / "run.npz")
    rest = dm.integrate(problem(), method, h=0.005, resume=dm.load(tmp_path / "run.npz"), save_every=11)
    for key, rows in whole._arrays.items():
        assert rest._arrays[key][-1].tobytes() == rows[-1].tobytes(), key


def test_an_event_restarts_the_motion_and_keeps_the_work():
    stop = dm.Event(lambda a: a.position[0] - 0.1, bodies="a", handler=lambda q, v: (q, -v / 2), name="stop")
    run, same = (dm.integrate(tumbling(events=[stop]), method, h=0.01) for method in (DISGUISED, "joint-del"))
    assert len(run.events["stop"].t) == 1
    assert_close(run.events["stop"].t, same.events["stop"].t, 1e-13)
    assert_close(run.q, same.q, 1e-13)
    assert_close(run.work["dashpot"], same.work["dashpot"], 1e-13)


def test_an_ensemble_and_a_pickle_have_the_bits_of_single_runs():
    problems = [auxiliary.arm(lag, auxiliary={"a": lag}) for lag in np.linspace(0.1, 1, 9)]
    runs = dm.ensemble(problems, "joint-del", h=0.05)
    assert_same_run(runs[7], dm.integrate(pickle.loads(pickle.dumps(problems[7])), "joint-del", h=0.05))


def test_the_monitors_of_the_mechanism_and_of_its_states_warn():
    hinge = joints.Revolute("ground", "rod", at=0 * X, axis=Y, limits=(-0.1, 0.1), name="hinge")
    states = {"z": dm.Auxiliary(lambda z: 30 * z, 1.0)}
    problem = dm.Mechanism([dm.Body("rod", 1.0, [0.1] * 3, X)], [hinge], auxiliary=states).problem(t_end=0.5)
    with pytest.warns(dm.ModelWarning, match="'hinge' reached"), pytest.warns(dm.ModelWarning, match="'z' grows"):
        dm.integrate(problem, "joint-del", h=0.05, save_every=10)


def test_a_composition_warns_of_damping_in_its_backward_steps():
    rod, hinge = dm.Body("rod", 1.0, [0.1] * 3, X), joints.Revolute("ground", "rod", at=0 * X, axis=Y, name="hinge")
    mechanism = dm.Mechanism([rod], [hinge], forces=[forces.JointDamper("hinge", damping=200.0, name="bearing")])
    for base in ("del", "joint-del", DISGUISED):
        # The middle substep goes back by 0.66 h, and the rate is 200 / 1.1.
        with pytest.warns(dm.ModelWarning, match=r"1\.2 times too long for that of .*'bearing'"):
            dm.integrate(mechanism.problem(t_end=0.02), Composition(base, order=4), h=0.01)


def test_the_modified_energy_is_constant():
    problem = dm.models.chain(2).replace(t_end=1.0)
    found = dm.modified_energy(problem, "joint-del", h=0.005)
    assert np.ptp(found.values) < 1e-12 < 1e-5 < np.ptp(found.energy)


def test_a_flow_has_the_derivatives_of_joint_del():
    found, same = (dm.flow(tumbling().replace(t_end=0.1), x, h=0.02).jacobian()[1] for x in (DISGUISED, "joint-del"))
    assert_close(found["x0"], same["x0"], 1e-12)
    assert_close(found["parameters"]["m"], same["parameters"]["m"], 1e-12)
    assert abs(found["parameters"]["m"]).max() > 0.1


def test_a_step_that_is_too_long_takes_no_root_that_is_turns_away():
    with pytest.raises(dm.StepError, match="whole turns away") as caught:
        dm.integrate(dm.models.chain(5, "revolute"), DISGUISED, h=0.1, t_end=20)
    assert spread(caught.value.trajectory.energy) < 20


def test_a_wrong_rule_is_refused():
    halved = Variational(lambda L, q0, q1, h: disguised(L, q0, q1, h) / 2)
    with pytest.raises(dm.ModelError, match="where L was"):
        dm.integrate(arm(), InJointSpace(halved), h=0.01)


def test_a_spin_without_inertia_is_refused():
    rod = dm.Body("rod", 1.0, [0, 0.1, 0.1], X)
    problem = dm.Mechanism([rod], [joints.Spherical("ground", "rod", at=0 * X, name="ball")]).problem(t_end=1.0)
    with pytest.raises(dm.ModelError, match="A motion of joint 'ball' has no inertia"):
        dm.integrate(problem, DISGUISED, h=0.01)


def test_a_large_mechanism_is_refused_with_what_to_use():
    with pytest.raises(dm.ModelError, match=r"no weighted sum.* is 28 joint coordinates.* has 32\. Use .*'joint-del'"):
        dm.integrate(dm.models.chain(8), DISGUISED, h=0.01)
    with pytest.raises(dm.ModelError, match=r"With velocity constraints.* is 9 joint .* Use 'galerkin6' itself"):
        dm.integrate(dm.models.trailers(), "joint-galerkin6", h=0.01)
