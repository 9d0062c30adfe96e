"""Traced controllers, against the same laws in plain Python."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech._compile import lock
from discmech._run.control.compiled import CompiledSampler

from support import robots
from support.examples import assert_same_run, outcome

H, PERIOD = 0.005, 0.015
COMPOSED = dm.methods.Composition("rattle", order=4)
DUFFING = dm.System(
    2, lambda q, v: (3 * v[0] ** 2 + v[1] ** 2) / 2 - q[0] ** 4 - (q[0] - q[1]) ** 2, parameters={"gain": 6.0}
)


def pid(state):
    error = np.stack([np.sin(3 * state.t), 0.5]) - state.q
    state.memory["sum"] += PERIOD * error
    state.memory["calls"] += 1
    return np.clip(state.parameters["gain"] * error - state.v + 2.5 * state.memory["sum"], -5, 5)


def controlled(law=pid, *, traced=True, system=DUFFING, **options):
    controller = dm.Controller(law, period=PERIOD, memory={"sum": [0, 0.1], "calls": 0}, traced=traced)
    return dm.Problem(system, q0=[0.3, -0.2], **{"t0": 0.7, "t_end": 1.1013} | options, controller=controller)


def untraced(problem):
    given = problem.controller
    return problem.replace(controller=dm.Controller(given.law, period=given.period, memory=given.memory))


def assert_agrees(problem, method="del", **options):
    run, plain = (dm.integrate(x, method, **{"h": H} | options) for x in (problem, untraced(problem)))
    assert np.array_equal(run.t, plain.t)
    assert np.ptp(run.control.efforts) > 0.1
    assert np.abs(run.q - plain.q).max() < 1e-14
    # An implicit step's velocity has the rounding errors of its position, divided by h.
    for part in (lambda x: x.v, lambda x: x.control.efforts, lambda x: x.work["controller"]):
        assert np.abs(part(run) - part(plain)).max() < 1e-14 / H
    for name, values in plain.control.memory.items():
        assert np.abs(run.control.memory[name] - values).max() < 1e-14
    return run, plain


def leapfrog(system, t, q, p, h):
    middle = q + h / 2 * p / [3, 1]
    at = system.at(middle, p / [3, 1], t + h / 2)
    p = p + h * (at.dL_dq + at.forces)
    return middle + h / 2 * p / [3, 1], p


METHODS = ["del", "verlet", "energy-momentum", "galerkin4", "rk4", "radau5", "generalized-alpha", "yoshida4", "dop853"]


@pytest.mark.parametrize("method", [*METHODS, COMPOSED, dm.methods.Stepper(leapfrog, traced=True)], ids=str)
def test_it_gives_the_motion_of_the_plain_law(method):
    run, _ = assert_agrees(controlled(), method)
    assert np.array_equal(run.control.memory["calls"][:-1], 1 + np.arange(81) // 3)


@pytest.mark.parametrize(
    "options", [{"t_end": 0.3013}, {"save_every": 7}, {"save_at": [0.7, 0.713, 0.715, 0.716, 1.0, 1.1007]}], ids=str
)
def test_so_it_does_backwards_and_between_steps(options):
    assert_agrees(controlled(), **options)


def test_a_law_of_the_time_sees_the_bits_of_the_grid():
    problem = controlled(lambda state: np.stack([state.t, 0.0]), t0=1e6 + 0.1, t_end=1e6 + 0.5)
    run = dm.integrate(problem, h=H)
    assert np.array_equal(run.control.efforts[:-1:3, 0], run.t[:-1:3])


def test_the_run_returns_to_python_for_no_sample_but_the_first(monkeypatch):
    calls, sample = [], CompiledSampler.__call__
    monkeypatch.setattr(CompiledSampler, "__call__", lambda self, w: calls.append(sample(self, w)))
    assert dm.integrate(controlled(t_end=10), h=H).control.memory["calls"][-1] == 621
    assert len(calls) == 1


def test_it_reads_momenta_and_auxiliary_states():
    system = dm.System(2, hamiltonian=lambda q, p: p @ p / 4 + q[0] ** 4 + q[1] ** 2)
    assert_agrees(controlled(lambda state: -state.p - state.q * state.v, system=system))
    lag = {"z": dm.Auxiliary(lambda q, v, z: 4 * (q - z), initial=[1.0, 0.0])}
    system = dm.System(2, lambda q, v: v @ v / 2 - q[0] ** 4, auxiliary=lag)
    assert_agrees(controlled(lambda state: -3 * state.auxiliary["z"], system=system))


@cache
def arm():
    bodies = [dm.Body("upper", 2, [0.1] * 3, [0, 0, -0.5]), dm.Body("lower", 0.7, [0.05] * 3, [0, 0, -1.4])]
    joints = [
        dm.joints.Revolute("ground", "upper", at=[0, 0, 0], axis=[0, 1, 0], name="shoulder"),
        dm.joints.Revolute("upper", "lower", at=[0, 0, -1], axis=[0, 1, 0], name="elbow"),
    ]
    return dm.Mechanism(bodies, joints)


def reach(state):
    lower, elbow = state.body("lower"), state.joint("elbow")
    return {"shoulder": 20 * (lower.position[0] + 0.5) - 2 * lower.angular_velocity[1], "elbow": 1 - elbow.velocity}


@pytest.mark.parametrize("method", ["del", "energy-momentum", "joint-del", "joint-rk4", "sequential-impulse"])
def test_it_drives_a_mechanism(method):
    assert_agrees(arm().problem(t_end=0.3, controller=dm.Controller(reach, period=PERIOD, traced=True)), method)


EVENTS = [
    dm.Event(lambda q, v: q[1] + 0.1, direction=1, handler=lambda q, v: (q, -v), name="wall"),
    dm.Event(lambda q, v: v[1], name="turn"),
    dm.Event(every=4 * PERIOD, handler=lambda q, v: (q, v * 0.9), name="brake"),
]


@pytest.mark.parametrize("events", [EVENTS, EVENTS[2:]], ids=["crossings", "set times"])
def test_it_takes_its_turn_among_events(events):
    run, plain = assert_agrees(controlled(events=events, t_end=1.5))
    for name, found in plain.events.items():
        assert len(found) and run.events[name].t == pytest.approx(found.t, abs=1e-13)


@pytest.mark.parametrize("events", [(), EVENTS], ids=["alone", "with events"])
def test_it_resumes_from_a_file_with_or_without_tracing(events, tmp_path):
    problem = controlled(events=events, t_end=1.3)
    whole = dm.integrate(problem, h=H)
    dm.integrate(problem, h=H, t_end=0.8333).save(tmp_path / "run.npz")
    rest, plain = (dm.integrate(x, h=H, resume=dm.load(tmp_path / "run.npz")) for x in (problem, untraced(problem)))
    assert np.array_equal(rest.q[1:], whole.q[27:])
    assert np.array_equal(rest.control.memory["sum"][1:], whole.control.memory["sum"][27:])
    assert np.abs(plain.q - rest.q).max() < 1e-14


def test_a_pickled_problem_runs_alike():
    problem = controlled(lambda state: -2 * state.v + 1)
    assert_same_run(dm.integrate(pickle.loads(pickle.dumps(problem)), h=H), dm.integrate(problem, h=H))


def test_each_run_reads_outside_values_anew_and_compiles_nothing_for_them():
    gains = {"damping": 1.5}
    problem = controlled(lambda state: 0.7 - gains["damping"] * state.v)
    first = dm.integrate(problem, h=H)
    gains["damping"], compiled = 4.5, lock.work.kernels
    second = dm.integrate(problem, h=H)
    assert lock.work.kernels == compiled
    assert np.abs(second.q - dm.integrate(untraced(problem), h=H).q).max() < 1e-14 < np.abs(second.q - first.q).max()


def failing(state):
    return pid(state) + np.sqrt(0.9 - state.t)


@pytest.mark.parametrize("events", [(), EVENTS[1]], ids=["alone", "with an event"])
def test_efforts_that_are_not_finite_end_a_run_that_can_go_on(events):
    with pytest.raises(dm.ModelError, match=r"At t = 0\.91, .* efforts must be finite") as caught:
        dm.integrate(controlled(failing, events=events), h=H, save_every=4)
    with np.errstate(invalid="ignore"), pytest.raises(dm.ModelError) as plain:
        dm.integrate(controlled(failing, traced=False, events=events), h=H, save_every=4)
    runs = caught.value.trajectory, plain.value.trajectory
    assert np.array_equal(runs[0].t, runs[1].t)
    assert runs[0].stats.newton_iterations == runs[1].stats.newton_iterations
    ends = [dm.integrate(controlled(events=events), h=H, resume=run) for run in runs]
    assert ends[0].control.memory["calls"][-1] == 27
    assert np.abs(ends[0].q - ends[1].q).max() < 1e-14


def remembering():
    last = [np.zeros(2)]

    def law(state):
        last[0] = last[0] + state.q
        return last[0]

    return law


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (lambda state: state.v if state.t > 1 else state.q, r"test_traced_control.*np\.where.*Without traced=True"),
        (lambda state: state.q + np.random.default_rng().normal(), "different results for the same state"),
        (remembering(), "state.memory"),
        (lambda state: state.q * (1 + isinstance(state.t, float)), "does not give on symbols what it gives on numbers"),
        (lambda state: state.q[0], r"must have shape \(2,\)"),
        (lambda state: None, "must hold real numbers"),
        (lambda state: state.memory.update(sum=1) or state.q, "memory 'sum' must have shape"),
        (lambda state: state.memory.update(other=1) or state.q, "the controller declares"),
        (lambda state: state.joint("knee"), "Unknown joint 'knee'"),
    ],
)
def test_a_law_that_cannot_be_compiled_is_refused(law, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(controlled(law), h=H)


def test_traced_is_true_or_false():
    with pytest.raises(dm.ModelError, match="True or False"):
        dm.Controller(pid, period=1, traced="yes")


def in_lanes(problems, method="del", **options):
    with ThreadPoolExecutor(1) as executor:
        runs = dm.ensemble(problems, method, h=H, executor=executor, **options)
    for problem, run in zip(problems, runs, strict=True):
        if not isinstance(run, dm.StepError):
            assert_same_run(run, outcome(problem, method, h=H, **options))
    return runs


@pytest.mark.parametrize("options", [{}, {"save_at": [0.713, 0.715, 0.716, 1.1007]}], ids=str)
def test_members_with_other_gains_share_lanes(alone, options):
    problems = [
        controlled(lambda state, k=k: pid(state) - (0.35 + k) * state.v).replace(parameters={"gain": 2 + k})
        for k in range(5)
    ]
    runs = in_lanes(problems, **options)
    assert not alone
    rest = dm.integrate(problems[3], h=H, t_end=1.2, resume=runs[3])
    assert rest.t[0] == 1.1013
    assert np.array_equal(rest.q[[0, -1]], dm.integrate(problems[3], h=H, t_end=1.2, save_at=[1.1013, 1.2]).q)


def test_so_do_mechanisms(alone):
    controller = dm.Controller(reach, period=PERIOD, traced=True)
    in_lanes([arm().problem(t_end=0.1, joint_positions={"elbow": k / 4}, controller=controller) for k in range(4)])
    assert not alone


def test_a_member_whose_law_fails_harms_no_other(alone):
    problem = controlled(lambda state: pid(state) + np.sqrt(state.parameters["gain"] - state.t))
    runs = in_lanes([problem.replace(parameters={"gain": gain}) for gain in (2, 0.9, 3, 0.1, 4)])
    assert sorted(alone) == [1, 3]
    assert "At t = 0.91," in str(runs[1])
    assert "At t = 0.7," in str(runs[3])


def test_go1_stands_under_a_pd_law():
    """At rest, its efforts are those that the recursive algorithms give for the forces at its feet."""
    with pytest.warns(dm.ModelWarning, match="its own joint 'floating_base'"):
        go1, legs = robots.load("go1.urdf", floating_base=True), ("FR", "FL", "RR", "RL")
    stance = {f"{leg}_{joint}_joint": x for leg in legs for joint, x in (("hip", 0), ("thigh", 0.8), ("calf", -1.6))}
    feet = {body.name: body.position for body in go1.bodies if body.name.endswith("foot")}
    ground = {"stiffness": 2e4, "damping": 200, "friction": 0.8}
    contacts = [dm.forces.PointContact(foot, points=at, name=foot, **ground) for foot, at in feet.items()]
    floor = dm.shapes.Plane(position=[0, 0, -2 * 0.213 * np.cos(0.8)])
    go1 = go1.replace(forces=contacts, ground=[floor])

    def pd(state):
        return {
            name: 80 * (x - state.joint(name).position) - 4 * state.joint(name).velocity for name, x in stance.items()
        }

    controller = dm.Controller(pd, period=0.002, traced=True)
    run = dm.integrate(
        go1.problem(t_end=4, joint_positions=stance, controller=controller), "joint-del", h=1e-3, save_every=400
    )
    trunk, tree = run.body("trunk"), go1.joint_space()
    assert -0.02 < trunk.position[-1, 2] - trunk.position[0, 2] < 0
    assert np.abs(trunk.velocity[-1]).max() < 1e-4
    q = tree.state(run)[0][-1]
    support = sum(run.contact(foot).force[-1, 0] @ tree.jacobian(q, foot)[:3] for foot in feet)
    assert np.abs(tree.inverse_dynamics(q, 0, 0) - support - run.control.efforts[-1]).max() < 1e-3
