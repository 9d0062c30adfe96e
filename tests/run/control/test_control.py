"""Sampled controllers."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import discmech as dm

PERIOD, G = 0.02, 9.81
COMPOSED = dm.methods.Composition("rattle", order=4)
MASS = dm.System(1, lambda q, v: 1.5 * v @ v - q[0] ** 4)


def pid(position, velocity, memory):
    error = np.array([1.0, -0.5]) - position
    memory["sum"] += PERIOD * error
    memory["calls"] += 1
    return np.array([30, 8]) * error - np.array([3, 0.5]) * velocity + 5 * memory["sum"]


def law(state):
    return pid(state.joint_positions, state.joint_velocities, state.memory)


def controller(function=law, period=PERIOD):
    return dm.Controller(function, period=period, memory={"sum": [0, 0], "calls": 0})


@pytest.fixture(scope="module")
def arm():
    bodies = [dm.Body("upper", 2, [0.1] * 3, [0, 0, -0.5]), dm.Body("lower", 0.7, [0.05] * 3, [0, 0, -1.4])]
    joints = [
        dm.joints.Revolute("ground", "upper", at=[0, 0, 0], axis=[0, 1, 0], name="shoulder"),
        dm.joints.Revolute("upper", "lower", at=[0, 0, -1], axis=[0, 1, 0], name="elbow"),
    ]
    return dm.Mechanism(bodies, joints).problem(t_end=0.6, controller=controller())


@pytest.fixture(scope="module")
def exact():
    """The same arm from the textbook's equations in its two angles."""

    def rates(t, y, torques):
        a, b, da, db = y
        lower, coupling = 0.05 + 0.7 * 0.4**2, 0.7 * 0.4
        cross = lower + coupling * np.cos(b)
        M = [[0.1 + 2 * 0.5**2 + 0.7 + 2 * cross - lower, cross], [cross, lower]]
        weight = G * (np.array([1.7 * np.sin(a), 0]) + coupling * np.sin(a + b))
        coriolis = coupling * np.sin(b) * np.array([-db * (2 * da + db), da**2])
        return [da, db, *np.linalg.solve(M, torques - weight - coriolis)]

    y, memory = np.zeros(4), {"sum": np.zeros(2), "calls": 0}
    for _ in range(30):
        y = solve_ivp(rates, (0, PERIOD), y, "DOP853", args=[pid(y[:2], y[2:], memory)], rtol=1e-13, atol=1e-13).y[
            :, -1
        ]
    return y[:2]


def angles(run):
    return np.column_stack([run.joint(name).position for name in ("shoulder", "elbow")])


@pytest.mark.parametrize(
    ("method", "order"), [("del", 2), (COMPOSED, 4), ("joint-rk4", 4)], ids=["del", "composed", "joints"]
)
def test_a_controlled_arm_converges_and_balances_its_energy(arm, exact, method, order):
    runs = [dm.integrate(arm, method, h=PERIOD / n) for n in (4, 8)]
    errors = [np.abs(angles(run)[-1] - exact).max() for run in runs]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)
    run = runs[1]
    work = np.cumsum((run.control.efforts[:-1] * np.diff(angles(run), axis=0)).sum(axis=1))
    assert np.abs(run.work["controller"][1:] - work).max() < 1e-4 ** (order / 2) * work.max()
    assert np.ptp(run.energy - run.work["controller"]) < 1e-4 ** (order / 2) * work.max()


def test_dop853_does_not_step_past_a_sample(arm, exact):
    assert np.abs(angles(dm.integrate(arm, "dop853", h=PERIOD))[-1] - exact).max() < 1e-11


def test_the_law_sees_the_runs_own_state_once_in_each_period(arm):
    seen = []

    def watching(state):
        assert state.joint_names == ("shoulder", "elbow")
        seen.append([state.t, state.joint("elbow").position, state.joint("elbow").velocity])
        seen[-1] += [*state.body("lower").position, *state.body("lower").angular_velocity]
        return dict(zip(state.joint_names, law(state), strict=True))

    run = dm.integrate(arm.replace(controller=controller(watching)), h=0.005)
    elbow, lower = run.joint("elbow"), run.body("lower")
    shown = np.column_stack([run.t, elbow.position, elbow.velocity, lower.position, lower.angular_velocity])
    assert np.array_equal(seen, shown[::4])
    assert np.array_equal(run.control.memory["calls"], 1 + np.arange(121) // 4)
    assert np.array_equal(run.control.efforts, np.repeat(run.control.efforts[::4], 4, axis=0)[:121])
    assert np.array_equal(dm.integrate(arm, h=0.005, save_every=7).q[:-1], run.q[::7])


@pytest.mark.parametrize("method", ["del", COMPOSED, "dop853"], ids=["del", "composed", "dop853"])
def test_memory_and_held_efforts_survive_a_file(arm, method, tmp_path):
    problem = arm.replace(events=dm.Event(every=0.07, handler=lambda q, v: (q, v / 2)), t_end=0.3)
    whole = dm.integrate(problem, method, h=0.005)
    dm.integrate(problem, method, h=0.005, t_end=0.1333).save(tmp_path / "run.npz")
    rest = dm.integrate(problem, method, h=0.005, resume=dm.load(tmp_path / "run.npz"))
    for part in (lambda run: run.q, lambda run: run.control.memory["sum"], lambda run: run.work["controller"]):
        assert np.array_equal(part(rest)[1:], part(whole)[27:])
    with pytest.raises(dm.ModelError, match="another controller"):
        dm.integrate(problem.replace(controller=controller(period=0.01)), method, h=0.005, resume=rest)


@pytest.mark.parametrize("when", [0, 0.2])
def test_the_laws_exception_arrives_with_a_run_that_can_go_on(arm, when):
    def failing(state):
        efforts = law(state)
        if state.t >= when:
            raise KeyError("sensor")
        return efforts

    with pytest.raises(KeyError, match="sensor") as caught:
        dm.integrate(arm.replace(controller=controller(failing)), h=0.005, save_every=3)
    assert caught.value.trajectory.t[-1] == when
    rest = dm.integrate(arm, h=0.005, resume=caught.value.trajectory)
    assert np.array_equal(rest.q[-1], dm.integrate(arm, h=0.005).q[-1])


def midpoint_step(system, t, q, p, h):
    half = system.at(q + h / 2 * p / 3, p / 3, t + h / 2)
    kick = h * (half.dL_dq + half.forces)
    return q + h * (p + kick / 2) / 3, p + kick


@pytest.mark.parametrize("method", ["energy-momentum", dm.methods.Stepper(midpoint_step)], ids=["exact", "by hand"])
def test_a_system_takes_a_generalized_force(method, tmp_path):
    hold = dm.Controller(lambda state: 4 - 6 * state.v, period=0.05)
    run = dm.integrate(dm.Problem(MASS, q0=[0], t_end=20, controller=hold), method, h=0.025)
    assert run.q[-1, 0] == pytest.approx(1, abs=1e-7)
    assert np.ptp(run.energy - run.work["controller"]) < (1e-14 if method == "energy-momentum" else 1e-3)
    run.to_csv(tmp_path / "run.csv")
    assert "control.efforts[0],work.controller" in (tmp_path / "run.csv").read_text()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: controller(period=0.012), r"whole multiple of h = 0\.005.*h = 0\.004\."),
        (lambda: controller(period=0.001), "whole multiple"),
        (lambda: controller(lambda state: [1, 2, 3]), r"t = 0,.*must have shape \(2,\)"),
        (lambda: controller(lambda state: None), "must hold real numbers"),
        (lambda: controller(lambda state: {"elbo": 1}), "Did you mean 'elbow'"),
        (lambda: controller(lambda state: {"elbow": np.inf}), "must be finite"),
        (lambda: controller(lambda state: state.memory.update(other=1) or {}), "the controller declares"),
        (lambda: controller(lambda q, v: v), "takes"),
        (lambda: law, "must be a dm.Controller"),
    ],
)
def test_bad_controllers_are_refused(arm, given, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(arm.replace(controller=given()), h=0.005)


def test_studies_honour_a_controller_or_say_that_they_cannot(arm):
    study = dm.compare(arm, "del", h=0.0025)
    assert 0 < study.errors["del"]["energy"].max() < 1e-3 < np.ptp(study.runs["del"].energy)
    for refused in (lambda: dm.audit(arm, h=0.01), lambda: dm.equilibrium(arm)):
        with pytest.raises(dm.ModelError, match="cannot honour a controller"):
            refused()
