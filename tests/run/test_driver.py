"""The time grid, saving, failures, interruption and resuming."""

import math
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import discmech as dm
from discmech._compile import clock

from support.examples import ALL, CONSTRAINED, assert_close, double_pendulum, kepler, pendulum

ARRAYS = ("t", "q", "v", "p", "multipliers", "energy", "constraint_error")


def assert_same_bits(a, rows, b, other_rows=slice(None)):
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(a, name)[rows], getattr(b, name)[other_rows], err_msg=name)


@pytest.mark.parametrize(
    ("t0", "t_end", "h", "steps"),
    [
        (0, 0.3, 0.1, 3),
        (0, 1, 0.1, 10),
        (0, 0.05, 0.05 / 11, 11),
        (1e6, 1e6 + 0.3, 0.1, 3),
        (1, 0.3, 0.1, 7),
        (2, 2, 0.1, 0),
    ],
)
def test_a_step_that_divides_the_span_leaves_no_remainder(t0, t_end, h, steps):
    run = dm.integrate(pendulum(t0=t0, t_end=t_end), h=h)
    assert (run.stats.steps, len(run.t), run.t[0], run.t[-1]) == (steps, steps + 1, t0, t_end)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_last_step_is_shorter(method, sign):
    problem = kepler().replace(q0=[2, 0], v0=[0, 0.6], t_end=sign)
    run = dm.integrate(problem, method, h=0.3)
    assert_close(sign * run.t, [0, 0.3, 0.6, 0.9, 1], 2e-16)
    assert run.stats.steps == 4
    last = dm.integrate(problem.replace(q0=run.q[3], v0=run.v[3], t_end=sign * 0.1), method, h=0.1)
    # Between its own steps, which are long here, dop853 interpolates without error control.
    assert_close(run.q[-1], last.q[-1], 5e-11 if method == "dop853" else 1e-15)


@pytest.mark.parametrize("method", CONSTRAINED)
def test_output_changes_no_bit(method):
    options = {"h": 0.01, "t_end": 1.005}
    every = dm.integrate(double_pendulum(), method, **options)
    sparse = dm.integrate(double_pendulum(), method, save_every=7, observe={"x": lambda q, v: q[0]}, **options)
    rows = [*range(0, 101, 7), 101]
    assert_same_bits(every, rows, sparse)
    assert sparse.stats.newton_iterations == every.stats.newton_iterations or method == "shake"
    bare = dm.integrate(double_pendulum(), method, save_every=7, save_states=False, **options)
    assert bare.q is bare.v is bare.p is bare.multipliers is None
    assert np.array_equal([bare.energy, bare.momentum["Lz"]], [sparse.energy, sparse.momentum["Lz"]])


def test_observed_functions_may_be_traceable_or_not():
    observe = {
        "traced": lambda q, v, g, t: g * np.outer(q, v) + t,
        "plain": lambda q, v, t: math.sin(q[0]) * t,
    }
    run = dm.integrate(pendulum(), h=0.1, observe=observe)
    assert_close(run.observed["traced"], 9.81 * run.q[:, :, None] * run.v[:, None] + run.t[:, None, None], 1e-14)
    assert_close(run.observed["plain"], np.sin(run.q[:, 0]) * run.t, 2e-16)
    bare = dm.integrate(pendulum(), h=0.1, observe=observe, save_states=False)
    assert np.array_equal(bare.observed["plain"], run.observed["plain"])


def test_an_observer_with_a_memory_is_called_every_time():
    random = np.random.default_rng(0)
    run = dm.integrate(pendulum(), h=0.1, observe={"noisy": lambda q, v: q[0] + random.normal()})
    assert np.std(run.observed["noisy"] - run.q[:, 0]) > 0.3


def test_an_observer_that_raises_loses_nothing():
    with pytest.raises(dm.ModelError, match="'root' raised ValueError") as caught:
        dm.integrate(pendulum(), h=0.01, observe={"root": lambda q, v: math.sqrt(q[0])})
    run = caught.value.trajectory
    assert len(run.t) == np.argmax(dm.integrate(pendulum(), h=0.01).q[:, 0] < 0)
    assert_same_bits(dm.integrate(pendulum(), h=0.01), slice(len(run.t)), run)


@pytest.mark.parametrize("method", ["del", "rattle", "shake"])
def test_two_positions_start_the_same_motion(method):
    run = dm.integrate(pendulum(), method, h=0.01)
    again = dm.integrate(pendulum(v0=None), method, h=0.01, q1=run.q[1])
    assert_close(again.q, run.q, 3e-14)
    assert_close(again.v, run.v, 1e-13)


@pytest.mark.parametrize("method", CONSTRAINED)
@pytest.mark.parametrize("pause", [0.4, 0.437])
def test_a_saved_run_resumes_bit_for_bit(method, pause, tmp_path):
    whole = dm.integrate(double_pendulum(), method, h=0.01, t_end=1.0)
    first = dm.integrate(double_pendulum(), method, h=0.01, t_end=pause, save_every=9)
    first.save(tmp_path / "run.npz")
    rebuilt = dm.models.double_spherical_pendulum() if method == "del" else double_pendulum()
    rest = dm.integrate(rebuilt, method, h=0.01, t_end=1.0, resume=dm.load(tmp_path / "run.npz"))
    assert_same_bits(first, [-1], rest, [0])
    assert_same_bits(whole, slice(int(pause * 100) + 1, None), rest, slice(1, None))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "rattle"}, "used 'del' with h = 0.1"),
        ({"h": 0.05}, "used 'del' with h = 0.1"),
        ({"t_end": 0.5}, "past t_end"),
        ({"q1": [1, 0, 0]}, "cannot go with resume"),
        ({"resume": "run.npz"}, "must be a trajectory"),
        ({"problem": pendulum(parameters={"g": 9.8})}, "other parameter values"),
        (
            {"method": dm.methods.Variational(lambda L, a, b, h: h * L(a, (b - a) / h), name="del")},
            "another method",
        ),
        ({"problem": kepler()}, "another system"),
    ],
)
def test_resuming_something_else_is_refused(changes, message):
    arguments = {"problem": pendulum(), "h": 0.1, "t_end": 2, "resume": dm.integrate(pendulum(), h=0.1)}
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(**arguments | changes)


@pytest.mark.parametrize("every", [1, 5])
def test_a_step_longer_than_the_rod_fails_and_keeps_the_run(every):
    system = dm.System(2, lambda q, v: v @ v / 2, constraints=lambda q: q @ q - 1, forces=lambda q, v: [-q[1], q[0]])
    problem = dm.Problem(system, q0=[1, 0], v0=[0, 8.02], t_end=5)
    with pytest.raises(dm.StepError, match=r"t = 2\b.*constraint.*Reduce h") as caught:
        dm.integrate(problem, h=0.1, save_every=every)
    run = caught.value.trajectory
    assert run.t[-1] == caught.value.time
    assert_same_bits(dm.integrate(problem, h=0.1, save_every=every, t_end=run.t[-1]), slice(None), run)


@pytest.fixture(
    scope="module", params=[np.sqrt, np.log, lambda x: np.where(x > 0, 0, np.inf)], ids=["sqrt", "log", "wall"]
)
def well(request):
    terms = [
        dm.Term(lambda q, v: v[0, 0] ** 2, [[0], [1]]),
        dm.Term(lambda q, v: -1e-9 * request.param(q[0, 0]), [[0], [1]], name="well"),
    ]
    return dm.Problem(dm.System((2, 1), terms), q0=[1, 0.523], v0=[0, -1], t_end=1)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("every", [1, 1000])
def test_a_potential_that_stops_being_finite_is_named(well, method, every):
    with pytest.raises(dm.StepError, match=r"'well' \(instance 1, on block 1\) is not finite|step shrank") as caught:
        dm.integrate(well, method, h=0.01, save_every=every)
    run = caught.value.trajectory
    assert_close([run.t[-1], caught.value.time], 0.52, 1e-15)
    assert all(np.isfinite(getattr(run, name)).all() for name in ARRAYS)


@pytest.mark.parametrize("method", ["del", "dop853"])
def test_ctrl_c_stops_a_run_that_can_then_be_resumed(method):
    dm.integrate(pendulum(), method, h=1e-3)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        dm.integrate(pendulum(t_end=1e5 if method == "del" else 1e3), method, h=1e-3, save_every=10**9)
    run = caught.value.trajectory
    assert run.t[-1] == run.stats.steps * 1e-3 > 0
    options = {"h": 1e-3, "t_end": run.t[-1] + 0.1, "save_every": 10**9}
    rest = dm.integrate(pendulum(), method, resume=run, **options)
    assert_same_bits(dm.integrate(pendulum(), method, **options), [-1], rest, [-1])


def test_threads_share_a_system():
    problems = [pendulum(v0=[0, speed, 0], t_end=50) for speed in range(1, 7)]
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda problem: dm.integrate(problem, h=1e-3, save_every=500), problems))
    for problem, run in zip(problems, runs, strict=True):
        assert_same_bits(dm.integrate(problem, h=1e-3, save_every=500), slice(None), run)


def test_the_progress_bar_shows_on_a_terminal_or_on_request(capsys, monkeypatch):
    monkeypatch.setattr(clock, "PATIENCE", 0.0)
    dm.integrate(pendulum(), h=0.01)
    assert capsys.readouterr().err == ""
    dm.integrate(pendulum(), h=0.01, progress=True)
    assert "100%" in capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    dm.integrate(pendulum(), h=0.01, progress=False)
    assert capsys.readouterr().err == ""
    dm.integrate(pendulum(), h=0.01)
    assert "del" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"h": 0}, "h must be positive"),
        ({"h": -0.1}, "put t_end before t0"),
        ({"h": np.nan}, "h must be finite"),
        ({"h": "0.1"}, "h must hold real numbers"),
        ({"h": 1e-17}, "too small to resolve"),
        ({"h": 1e-12}, "GB.*save_every"),
        ({"save_every": 0}, "save_every must be a positive whole"),
        ({"save_every": 2.5}, "save_every must be a positive whole"),
        ({"observe": [len]}, "observe must be a dict"),
        ({"observe": {"x": lambda q: q}}, r"'x' must take \(q, v\)"),
        ({"q1": [1.1, 0, 0]}, "q1 violates constraint 0"),
        ({"q1": [1, 0, 0], "method": "rk4"}, "two-step schemes"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(pendulum(), **{"h": 0.1} | arguments)


def test_a_start_where_the_model_is_undefined():
    with pytest.raises(dm.ModelError, match="At the initial state, the Lagrangian is not finite"):
        dm.integrate(kepler().replace(q0=[0, 0]), h=0.1)
