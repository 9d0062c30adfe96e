"""The `discmech` command."""

import io
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

import discmech as dm
from discmech._cli import scripts
from discmech._cli.commands import main

from support.examples import assert_close
from support.urdf import ARM

FALLING = """
import numpy as np
import discmech as dm
problem = dm.Problem(dm.System(1, lambda q, v, g: v @ v / 2 - g * np.sqrt(q[0]), parameters={"g": 1}), q0=[1], t_end=9)
"""
MINE = """
import discmech as dm
print("loaded")
left = dm.methods.Variational(lambda L, a, b, h: h * L(a, (b - a) / h), name="Left rule")
centred = dm.methods.Variational(lambda L, a, b, h: h * L((a + b) / 2, (b - a) / h), name="centred")

def problem(speed, start=(1, 0)):
    return dm.Problem(dm.models.kepler().system, q0=start, v0=[0, 1 / (1 / speed)], t_end=1)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "falling.py").write_text(FALLING)
    (tmp_path / "broken.py").write_text("import discmech\n\nproblem = 1 / 0\n")
    (tmp_path / "empty.py").write_text("")
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "one.py").write_text(MINE + "del left")

    def call(line, **words):
        scripts.definitions.cache_clear()
        monkeypatch.setattr(sys, "argv", ["discmech", *(word.format(**words) for word in line.split())])
        with pytest.raises(SystemExit) as stop:
            main()
        plt.close("all")
        return stop.value.code, *capsys.readouterr()

    return call


def test_compare_with_no_options_in_a_process_of_its_own(tmp_path):
    line = [sys.executable, "-m", "discmech", "compare", "double-spherical-pendulum"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [row.split()[0] for row in done.stdout.splitlines()[3:7]] == ["del", "rattle", "energy-momentum", "rk4"]
    assert "failed" not in done.stdout
    assert (tmp_path / "double-spherical-pendulum-compare.png").stat().st_size > 10_000


def test_list_shows_every_model_and_method(command):
    status, out, _ = command("list")
    assert not status
    assert all(name.replace("_", "-") in out for name in (*dm.models.__all__, "galerkin8"))
    assert "n=10 joint=spherical" in out


def test_run_writes_what_is_asked_whatever_the_spelling(command, tmp_path):
    status, out, _ = command(
        "run Heavy_Top -m Energy_Momentum --h 1e-3 --t-end 0.01 -o a.npz -o a.csv -o a.svg -o a.gif"
    )
    assert not status
    assert dm.load("a.npz").stats.steps == 10
    assert out.count("Wrote") == len(list(tmp_path.glob("a.*"))) == 4


def test_a_file_is_a_model_and_a_failed_run_is_still_saved(command):
    status, _, err = command("run falling.py --set g=4 --h 0.01 -o kept.npz")
    assert status == 1
    assert err.startswith("Error: 'del' with h = 0.01 could not go on")
    assert dm.load("kept.npz").energy[0] == 4


def test_resuming_a_finished_run_changes_nothing(command):
    assert not command("run kepler -m verlet --h 0.01 --t-end 100 --save-every 7 --checkpoint a.npz")[0]
    before = dm.load("a.npz")
    assert not command("run kepler --resume a.npz --checkpoint a.npz")[0]
    assert (dm.load("a.npz").q == before.q).all()


def test_converge_and_audit(command, tmp_path):
    status, out, _ = command("converge kepler -m del,RK4 -o table.tex")
    assert not status
    assert [round(float(row.split()[2])) for row in out.splitlines() if " order " in row] == [2, 4]
    assert (tmp_path / "table.tex").exists()
    assert "symplectic      -         no" in command("audit kepler -m rk4")[1]


def test_the_arguments_of_a_catalogue_model(command):
    assert not command("run chain --arg n=2 --arg joint=revolute --h 0.01 --t-end 0.05 -o a.npz")[0]
    assert (dm.load("a.npz").q == dm.integrate(dm.models.chain(2, "revolute"), h=0.01, t_end=0.05).q).all()


def test_a_file_with_a_function_and_methods_runs_once(command, tmp_path):
    line = "converge mine.py --arg speed=1.1 --arg start=0.9,0.1 -m mine.py:left,mine.py:centred -m rk4 --h 0.01"
    status, out, _ = command(f"{line} -o a.html")
    assert (status, out.count("loaded")) == (0, 1)
    assert [round(float(row.split()[-3])) for row in out.splitlines() if "  order " in row] == [1, 2, 4]
    assert "<td>Left rule</td>" in (tmp_path / "a.html").read_text("utf-8")


def test_a_name_that_the_output_cannot_encode_is_spelt_out(command, tmp_path, monkeypatch):
    (tmp_path / "greek.py").write_text(MINE.replace("Left rule", "θ Störmer"), "utf-8")
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert not command("run kepler -m greek.py:left --h 0.01 --t-end 0.1")[0]
    assert r"\u03b8 Störmer with h = 0.01" in pipe.buffer.getvalue().decode("cp1252")


def test_a_file_by_its_whole_path_which_on_windows_has_a_colon_too(command, tmp_path):
    path = tmp_path / "mine.py"
    line = "run {path} --arg speed=1 -m adaptive-{path}:centred --t-end 0.1 -o a.npz"
    assert not command(line, path=path)[0]
    assert dm.load("a.npz").method == "adaptive-centred"


def test_a_run_by_a_method_from_a_file_resumes(command):
    assert not command("run kepler -m one.py --h 0.01 --t-end 1 -o a.npz")[0]
    assert "give the file of that method" in command("run kepler --resume a.npz")[2]
    assert not command("run kepler -m one.py --resume a.npz --t-end 2 -o a.npz")[0]
    assert dm.load("a.npz").method == "centred"
    assert_close(dm.load("a.npz").q, dm.integrate(dm.models.kepler(), h=0.01, t_end=2).q, 1e-12)


def test_compare_leaves_out_what_does_not_apply(command):
    status, out, _ = command("compare rigid-body")
    assert not status
    assert "energy-momentum" not in out


def test_a_degenerate_lagrangian_is_compared_under_methods_that_step_it(command):
    status, out, _ = command("compare point-vortices -o table.csv")
    assert not status
    assert {"del", "galerkin4", "rk4"} <= set(out.split())
    assert "failed" not in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run keplr", "Did you mean 'kepler'"),
        ("run kepler -m ratle", "Did you mean 'rattle'"),
        ("run missing.py", "no file missing.py"),
        ("run broken.py", "broken.py, line 3: ZeroDivisionError"),
        ("run empty.py", "must define `problem`"),
        ("run kepler --h -1", "h must be positive"),
        ("run kepler --set mu", "name=value"),
        ("run kepler --set mu=big", "takes numbers"),
        ("run kepler -o a.doc", "cannot write a.doc"),
        ("run kepler -o nowhere/a.npz", "folder that exists"),
        ("compare rigid-body -m verlet", "Every method failed"),
        ("run chain --arg m=3", "unexpected keyword argument 'm'. It takes n=10 joint=spherical"),
        ("run chain --arg n=two", "n must be a positive whole number"),
        ("run kepler --set eccentricity=0.1", "give --arg eccentricity=0.1"),
        ("run falling.py --arg g=1", "It takes no arguments"),
        ("run mine.py", "missing a required argument: 'speed'"),
        ("run mine.py --arg speed=0", "mine.py, line 8: ZeroDivisionError"),
        ("run kepler -m missing.py", "no file missing.py"),
        ("run kepler -m empty.py", "defines no method"),
        ("run kepler -m mine.py", "Choose one, as in mine.py:left"),
        ("run kepler -m mine.py:lft", "Did you mean 'left'"),
        ("audit kepler -m del,rk4", "one method"),
    ],
)
def test_an_error_is_one_line(command, line, message):
    status, _, err = command(line)
    assert status == 1
    assert message in err
    assert len(err.splitlines()) == 1


@pytest.mark.filterwarnings("default")
def test_a_urdf_is_a_model(command, tmp_path):
    (tmp_path / "arm.URDF").write_text(ARM.replace('"2.5"', '"9"'), "utf-8")
    status, _, text = command("run arm.URDF --method joint-rk4 --h 0.01 -o run.npz")
    assert status == 0 and "triangle inequality: 'arm'" in text and "UserWarning" not in text
    assert dm.load(tmp_path / "run.npz").joint("arm").position.max() > 1


def test_a_film_without_particles_is_refused_with_advice_for_the_command_line(command):
    status, _, error = command("run rigid-body --h 0.01 --t-end 0.1 -o body.html")
    assert status == 1
    assert "From the command line, write a plot of q as .png" in error
