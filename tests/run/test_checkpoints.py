"""No work is lost to a signal, and a run resumes only on its own model."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import discmech as dm
from discmech._compile import clock
from discmech._results import expressions
from discmech._run import autosave, driver

from support.disks import forbidden_disk
from support.examples import assert_close, pendulum

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and named pipes")
#: Says when its run is under way. Its checkpoints come at once, in place of once a minute.
MODEL = """
import pathlib
import discmech as dm
from discmech._run import autosave
autosave._INTERVAL = 0.0
def tell(q, v):
    pathlib.Path("running").touch()
    return q, v
system = dm.System(1, lambda q, v: v @ v - q[0] ** 4)
problem = dm.Problem(system, q0=[1], t_end=1e9, events=[dm.Event(times=[1.0], handler=tell)])
"""
#: Only a console can send Ctrl-Break, and the tests may have none. Its default action is to exit with the status 3.
CTRL_BREAK = """
import os, signal, threading, time
def press():
    while not os.path.exists("running"):
        time.sleep(0.02)
    signal.raise_signal(signal.SIGBREAK)
threading.Thread(target=press, daemon=True).start()
"""
OPTIONS = ["-m", "verlet", "--h", "0.01", "--save-every", "100000"]


def python(folder, *arguments):
    (folder / "model.py").write_text(MODEL)
    environment = os.environ | {"PYTHONPATH": str(Path(dm.__file__).parents[1])}
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment)


def stop_once(process, ready, number=None):
    """By that signal, or else by killing it."""
    try:
        while not ready():
            assert process.poll() is None
            time.sleep(0.02)
        if number:
            process.send_signal(number)
            assert process.wait(60) == -number
    finally:
        process.kill()
        process.wait()


def uninterrupted_run(t_end):
    """That of `MODEL`, whose handler restarts the method."""
    pause = dm.Event(times=[1.0], handler=lambda q, v: (q, v))
    problem = dm.Problem(dm.System(1, lambda q, v: v @ v - q[0] ** 4), q0=[1], t_end=t_end, events=[pause])
    return dm.integrate(problem, "verlet", h=0.01, save_every=100_000)


def assert_same_rows(found, expected):
    assert found._arrays.keys() == expected._arrays.keys()
    assert all(np.array_equal(found._arrays[key], rows) for key, rows in expected._arrays.items())
    assert found.stats.steps == expected.stats.steps


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_the_command_writes_its_output_before_it_is_terminated(name, tmp_path):
    if signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        pytest.skip("this process was told to ignore that signal, and so is its child")
    process = python(tmp_path, "-m", "discmech", "run", "model.py", *OPTIONS, "-o", "run.npz")
    stop_once(process, (tmp_path / "running").exists, getattr(signal, name))
    run = dm.load(tmp_path / "run.npz")
    assert_same_rows(run, uninterrupted_run(run.t[-1]))


def test_a_script_saves_its_checkpoint_before_it_is_terminated(tmp_path):
    call = "dm.integrate(problem, 'verlet', h=0.01, save_every=100000, checkpoint='run.npz')"
    script = f"from model import *; autosave._INTERVAL = 1e9; {call}"
    if sys.platform == "win32":
        assert python(tmp_path, "-c", CTRL_BREAK + script).wait(100) == 3
    else:
        stop_once(python(tmp_path, "-c", script), (tmp_path / "running").exists, signal.SIGTERM)
    assert dm.load(tmp_path / "run.npz").t[-1] > 0


def test_the_command_resumes_from_the_checkpoint_of_a_killed_run(tmp_path):
    path, command = tmp_path / "run.npz", ["-m", "discmech", "run", "model.py", "--checkpoint", "run.npz"]
    process = python(tmp_path, *command, *OPTIONS)
    stop_once(process, lambda: path.exists() and dm.load(path).t[-1] > 2000)
    end = np.ceil(dm.load(path).t[-1]) + 2500
    assert python(tmp_path, *command, "--resume", "run.npz", "--t-end", str(end), "-o", "all.npz").wait(100) == 0
    whole = uninterrupted_run(end)
    for saved in (path, tmp_path / "all.npz"):
        assert_same_rows(dm.load(saved), whole)


def test_checkpoints_change_no_bit_and_each_one_resumes(tmp_path, monkeypatch):
    problem = pendulum(t_end=3.005, events=[dm.Event(lambda q, v: q[0], name="side")])
    options, path, saved = {"h": 0.01, "save_every": 7}, tmp_path / "run.npz", []
    whole, save = dm.integrate(problem, **options), dm.Trajectory.save
    with monkeypatch.context() as patch:
        patch.setattr(autosave.Autosave, "due", True)
        patch.setattr(dm.Trajectory, "save", lambda run, path: (save(run, path), saved.append(dm.load(path))))
        assert_same_rows(dm.integrate(problem, checkpoint=path, **options), whole)
    assert len(saved) > 2
    for earlier in saved:
        rest = dm.integrate(problem, resume=earlier, checkpoint=path, **options)
        assert rest.t[0] == earlier.t[-1]
        assert_same_rows(dm.load(path), whole)


def test_a_failed_run_is_in_its_checkpoint(tmp_path):
    problem = dm.Problem(dm.System(1, lambda q, v: v @ v / 2 - np.sqrt(q[0])), q0=[1], t_end=9)
    with pytest.raises(dm.StepError) as caught:
        dm.integrate(problem, h=0.01, checkpoint=tmp_path / "run.npz")
    assert_same_rows(dm.load(tmp_path / "run.npz"), caught.value.trajectory)


def test_a_checkpoint_that_cannot_serve_is_refused_at_once(tmp_path):
    for path, message in ((tmp_path, "something else"), (tmp_path / "no" / "a.npz", "cannot be written"), (1, "path")):
        with pytest.raises(dm.ModelError, match=message):
            dm.integrate(pendulum(), h=0.1, checkpoint=path)
    problem = pendulum()
    with pytest.raises(dm.ModelError, match="cannot be written: Permission denied"), forbidden_disk():
        dm.integrate(problem, h=0.1, checkpoint=tmp_path / "run.npz")
    first = dm.integrate(pendulum(), h=0.1, checkpoint=tmp_path / "run.npz")
    with pytest.raises(dm.ModelError, match="another observe or save_states"):
        dm.integrate(pendulum(), h=0.1, t_end=2, resume=first, save_states=False, checkpoint=tmp_path / "run.npz")
    assert_same_rows(dm.load(tmp_path / "run.npz"), first)


def test_a_checkpoint_that_fails_later_does_not_end_the_run(tmp_path):
    folder = tmp_path / "gone"
    folder.mkdir()
    vanish = dm.Event(times=[0.5], handler=lambda q, v: folder.rmdir() or (q, v))
    with pytest.warns(dm.ModelWarning, match="could not be written"):
        assert dm.integrate(pendulum(events=[vanish]), h=0.1, checkpoint=folder / "run.npz").t[-1] == 1


@posix
def test_a_named_pipe_is_written_to(tmp_path):
    pipe, run, received = tmp_path / "pipe", dm.integrate(pendulum(), h=0.1), []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    run.to_csv(pipe)
    reader.join(30)
    assert pipe.is_fifo() and len(received[0].splitlines()) == 12


def with_wall(wall, **options):
    system = dm.System(1, lambda q, v, a, b: a * v @ v - b * wall(q[0]), **{"parameters": {"a": 1, "b": 2}} | options)
    return dm.Problem(system, q0=[0], v0=[1], t_end=2)


def wall(stiffness):
    return lambda x: stiffness * np.maximum(x - 5, 0) ** 2


def test_resuming_refuses_a_wall_that_has_changed_before_it_is_reached(tmp_path):
    dm.integrate(with_wall(wall(1000)), h=0.1, t_end=1).save(tmp_path / "run.npz")
    saved = dm.load(tmp_path / "run.npz")
    assert_close(dm.integrate(with_wall(wall(1000), parameters={"b": 2, "a": 1}), h=0.1, resume=saved).q[-1], 2, 1e-14)
    with pytest.raises(dm.ModelError, match="the Lagrangian has changed"):
        dm.integrate(with_wall(wall(1)), h=0.1, resume=saved)


def test_resuming_warns_of_other_initial_data_but_not_in_an_ensemble():
    problems = [pendulum(v0=[0, k / 100, 0], t_end=30) for k in range(200)]
    runs = dm.ensemble(problems, h=0.01, save_every=10**6)
    rest = dm.integrate(problems[37], h=0.01, t_end=31, resume=runs[37])
    with pytest.warns(dm.ModelWarning, match="other initial data"):
        dm.integrate(problems[38], h=0.01, t_end=32, resume=rest)


def test_resuming_warns_of_an_expression_that_only_may_have_changed(monkeypatch):
    def bump(height):
        return lambda x: height * np.maximum(1e-6 - (x - 7) ** 2, 0)

    saved = dm.integrate(with_wall(bump(2)), h=0.1, t_end=1)
    with pytest.warns(dm.ModelWarning, match="the Lagrangian was another expression"):
        dm.integrate(with_wall(bump(3)), h=0.1, resume=saved)
    # Another release may trace the same function in another way, so only its values count.
    saved = pickle.loads(pickle.dumps(dm.integrate(with_wall(wall(4)), h=0.1, t_end=1)))
    monkeypatch.setattr(expressions, "package_digest", lambda: "a later one")
    dm.integrate(with_wall(lambda x: np.maximum(2 * x - 10, 0) ** 2), h=0.1, resume=saved)
    with pytest.warns(dm.ModelWarning, match="another expression"):
        dm.integrate(with_wall(wall(1)), h=0.1, resume=saved)


def test_a_long_compilation_is_shown(monkeypatch, capsys):
    begin = driver.begin
    monkeypatch.setattr(clock, "PATIENCE", 0.0)
    monkeypatch.setattr(driver, "begin", lambda *given, **options: time.sleep(0.5) or begin(*given, **options))
    dm.integrate(pendulum(), h=0.1, progress=True)
    assert "compiling del" in capsys.readouterr().err
