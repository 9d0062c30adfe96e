"""Ensembles, against the single runs that they must equal."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech._compile.passes import lanes

from support.examples import assert_same_run, double_pendulum, kepler, outcome, pendulum, rigid_body

ONE_THREAD = ThreadPoolExecutor(1)
pytestmark = pytest.mark.usefixtures("alone")


def check(problems, method="del", **options):
    runs = dm.ensemble(problems, method, executor=ONE_THREAD, **options)
    assert len(runs) == len(problems)
    for problem, run in zip(problems, runs, strict=True):
        assert_same_run(run, outcome(problem, method, **options))
    return runs


def pendulums(n=11):
    first = double_pendulum()
    return [first.replace(v0=first.v0 * k / 6, parameters={"m2": 1 + k, "g": 12 - k}, t_end=0.83) for k in range(n)]


@pytest.mark.parametrize(
    "method",
    ["del", "shake", "energy-momentum", "galerkin4", "rk4", "projected-rk45", dm.methods.Composition("del", order=4)],
    ids=str,
)
def test_each_member_has_the_bits_of_its_single_run(method, alone):
    runs = check(pendulums(), method, h=0.02, save_every=4)
    assert not alone
    if method == "del":  # neighbours disagreed on when to stop
        assert len({run.stats.newton_iterations for run in runs}) > 5


@pytest.mark.parametrize("width", [2, 4])
def test_so_do_the_narrower_vectors_of_other_processors(width, monkeypatch, alone):
    monkeypatch.setattr(lanes, "widest", lambda: width)
    check(pendulums(5), dm.methods.Variational(lambda L, a, b, h: h * L((a + b) / 2, (b - a) / h)), h=0.02)
    assert not alone


def test_kernels_that_would_overflow_the_stack_stay_out_of_lanes(monkeypatch, alone):
    monkeypatch.setattr(lanes, "_STACK", 100)
    monkeypatch.setattr(lanes.Lanes, "executable", None)
    system = dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0]))
    problems = [dm.Problem(system, q0=[k], t_end=0.1) for k in range(4)]
    check(problems, "verlet", h=0.05)
    assert len(alone) == 4
    flow = dm.flow(problems[0], "verlet", h=0.05)
    assert np.array_equal(flow([[1, 0], [2, 0]])[1], flow([2, 0]))


@pytest.mark.parametrize("method", ["del", "verlet", "energy-momentum"])
def test_time_and_library_functions_reach_every_lane(method, alone):
    def lagrangian(q, v, t, drive):
        return v @ v / 2 + np.cos(q[0]) - np.sin(q[0]) * np.hypot(1, q[1]) + drive * q[1] * np.exp(-t)

    system = dm.System(2, lagrangian, parameters={"drive": 0.0})
    problems = [dm.Problem(system, q0=[k, 0.3], t0=1.7, t_end=0.2, parameters={"drive": k}) for k in range(5)]
    check(problems, method, h=0.07)
    assert not alone


@pytest.mark.parametrize("method", ["del", "rattle"])
def test_mechanisms_share_lanes_too(method, alone):
    arm = dm.Mechanism(
        [dm.Body("arm", 1.3, [0.02, 0.1, 0.11], [0.5, 0, 0])],
        [dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], name="hinge")],
    )
    runs = check([arm.problem(t_end=1.0, joint_velocities={"hinge": 5.0 * k}) for k in range(4)], method, h=0.01)
    assert not alone
    assert runs[3].joint("hinge").position[-1] > 4 * np.pi


def test_members_that_must_start_one_by_one_still_step_together(alone):
    # A thin rod's spin has no inertia.
    body = rigid_body()
    inertias = [[1, 2, 3], [2, 2, 0], [2, 2, 1], [1, 1, 0]]
    check([body.replace(parameters={"inertia": inertia}, t_end=0.2) for inertia in inertias], h=0.01)
    assert not alone


def test_the_options_of_integrate_apply_to_every_member(alone):
    observe = {"height": lambda q, v, g: g * q[2], "untraced": lambda q, v: float(max(v))}
    runs = check(pendulums(), h=0.02, t_end=0.4, save_every=3, save_states=False, observe=observe)
    assert not alone
    assert runs[0].q is None
    check(pendulums(3), h=0.02, t_end=0.0)
    check(pendulums(3), h=0.02, t_end=1e-6)


def test_a_member_can_be_saved_and_resumed(tmp_path):
    problems = pendulums(4)
    dm.ensemble(problems, h=0.02, t_end=0.41, executor=ONE_THREAD)[2].save(tmp_path / "run.npz")
    rest = dm.integrate(problems[2], h=0.02, resume=dm.load(tmp_path / "run.npz"))
    assert np.array_equal(rest.q[-1], dm.integrate(problems[2], h=0.02).q[-1])
    with pytest.raises(dm.ModelError, match="other parameter values"):
        dm.integrate(problems[0], h=0.02, resume=dm.load(tmp_path / "run.npz"))


@cache
def cliff():
    return dm.System(1, lambda q, v: v @ v / 2 + np.sqrt(1 - q[0]))


@pytest.mark.parametrize("method", ["del", "verlet"])
def test_a_member_that_fails_harms_no_other(method, alone):
    speeds = [0.1, 3.0, 0.2, -1.0, 9.0, 0.3]
    runs = check([dm.Problem(cliff(), q0=[0], v0=[speed], t_end=1.0) for speed in speeds], method, h=0.01)
    assert alone == [k for k, run in enumerate(runs) if isinstance(run, dm.StepError)] == [1, 4]
    assert "not finite" in str(runs[1])
    assert len(runs[1].trajectory.t) > 10


def test_a_member_that_cannot_start_is_a_failure_too(alone):
    runs = dm.ensemble([dm.Problem(cliff(), q0=[q], t_end=0.1) for q in (2, 0, -1, 3, -2)], h=0.01, executor=ONE_THREAD)
    assert alone == [0, 3]
    assert (type(runs[0]), runs[0].time, runs[0].trajectory) == (dm.StepError, 0.0, None)
    assert "At the initial state" in str(runs[0])
    assert runs[4].t[-1] == 0.1


def test_a_member_whose_python_raises_keeps_its_run_so_far():
    def handler(q, v):
        return (q, v) if v[1] < 1.5 else {}["missing"]

    events = [dm.Event(times=[0.05], handler=handler)]
    slow, fast = dm.ensemble([pendulum(v0=[0, speed, 0], events=events) for speed in (1, 2)], h=0.01)
    assert slow.t[-1] == 1
    assert "KeyError: 'missing'" in str(fast)
    assert 0.03 < fast.trajectory.t[-1] <= 0.05


def test_models_that_were_built_apart_compile_once(alone):
    problems = [dm.models.kepler(eccentricity) for eccentricity in (0.1, 0.3, 0.5, 0.7)]
    nearly = dm.Problem(dm.System(2, lambda q, v: v @ v / 2 + 1.1 / np.linalg.norm(q)), q0=[1, 0], v0=[0, 1], t_end=9)
    check([*problems, nearly], h=0.01, t_end=1.0)
    assert alone == [4]


def test_any_mixture_runs_on_the_default_threads(alone):
    controller = dm.Controller(lambda state: -0.3 * state.v, period=0.02)
    problems = [
        *pendulums(16),
        kepler(),
        pendulum(events=[dm.Event(lambda q, v: q[2] + 0.5, stop=True)]),
        pendulum(controller=controller),
        *(pendulum(t_end=end) for end in (0.1, -0.2, 0.3)),
    ][::-1]
    for problem, run in zip(problems, dm.ensemble(iter(problems), h=0.01), strict=True):
        assert_same_run(run, dm.integrate(problem, h=0.01))
    assert dm.ensemble([], h=0.01) == []


def test_methods_that_cannot_use_lanes_still_run(alone):
    check([pendulum(v0=[0, k, 0], t_end=0.1) for k in range(3)], "dop853", h=0.05)
    assert alone == [0, 1, 2]


def test_a_small_ensemble_compiles_nothing_for_lanes(monkeypatch, alone):
    monkeypatch.undo()
    monkeypatch.setattr(lanes.Lanes, "executable", None)
    check([pendulum(v0=[0, k, 0], t_end=0.1) for k in range(4)], "semi-implicit-euler", h=0.01)


def test_ctrl_c_stops_the_workers_and_keeps_what_is_finished(monkeypatch):
    monkeypatch.undo()
    pendulum_run = dm.integrate(pendulum(), h=0.01)
    started = threading.Event()

    def interrupt(q, v):
        if not started.is_set():
            started.set()
            threading.Timer(0.3, _thread.interrupt_main).start()
        return q, v

    endless = pendulum(t_end=1e9, events=[dm.Event(times=[0.02], handler=interrupt)])
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt) as stop:
        dm.ensemble([pendulum(), endless, pendulum(t_end=2)], h=0.01, save_every=10**9, executor=pool)
    first, *others = stop.value.runs
    assert np.array_equal(first.q[-1], pendulum_run.q[-1])
    assert others == [None, None]


def test_progress_is_one_bar_for_all(capsys):
    dm.ensemble(pendulums(), h=0.02, progress=True)
    shown = capsys.readouterr().err
    assert "11 runs of del" in shown
    assert shown.count("100%") == 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (lambda: {"problems": pendulum()}, "needs a list of dm.Problem"),
        (lambda: {"problems": [pendulum(), None]}, r"problems\[1\] is None"),
        (lambda: {"h": -1}, "h must be positive"),
        (lambda: {"h": 1e-30}, "too small to resolve"),
        (lambda: {"method": "dell"}, "Did you mean 'del'"),
        (lambda: {"method": "verlet"}, "cannot keep constraints"),
        (lambda: {"executor": 4}, "executor must be"),
        (lambda: {"executor": ThreadPoolExecutor}, "executor must be"),
        (lambda: {"observe": {"x": lambda q: q}}, r"must take \(q, v\)"),
        (lambda: {"problems": [pendulum()] * 10**5, "h": 1e-6}, "Raise save_every"),
    ],
)
def test_bad_arguments_are_raised(arguments, complaint):
    with pytest.raises(dm.ModelError, match=complaint):
        dm.ensemble(**{"problems": [pendulum()] * 8, "h": 0.01} | arguments())
