"""Names that a user chose are shown, and never obeyed, by a spreadsheet, LaTeX, a browser, Matplotlib or a terminal."""

import csv
import re
import sys
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest

import discmech as dm
from discmech._cli.commands import main
from discmech._visual.text import for_csv, for_latex

NAME = '=1;=2,"<b>[/red]:smile:$\\frac$_%&#{--\x1b[2J\r\n\u202e\udc80'
SHOWN = r'=1;=2,"<b>[/red]:smile:$\frac$_%&#{--\x1b[2J\r\n\u202e\udc80'
#: Windows allows neither < nor ESC in the name of a file, but it does allow the control character for ESC [.
STEM, STEM_SHOWN = ("&b\x9b2J", r"&b\x9b2J") if sys.platform == "win32" else ("<b>\x1b[2J", r"<b>\x1b[2J")


@cache
def method():
    return dm.methods.Variational(lambda L, a, b, h: h * L((a + b) / 2, (b - a) / h), name=NAME, order=2)


@cache
def oscillator():
    system = dm.System(2, lambda q, v: v @ v - q @ q, symmetries={NAME: lambda q: [-q[1], q[0]]})
    return dm.Problem(system, q0=[1, 0], v0=[0, 0.5], t_end=0.4)


@cache
def system_run():
    observe = {NAME: lambda q, v: q[0], "_x": lambda q, v: q[1], "a": lambda q, v: q, "a[0]": lambda q, v: v[0]}
    return dm.integrate(oscillator(), method(), h=0.1, observe=observe)


@cache
def mechanism_run():
    body = dm.Body(NAME, 1, [1, 1, 1], [1, 0, 1])
    hinge = dm.joints.Revolute("ground", NAME, at=[0, 0, 1], axis=[0, 1, 0], name=NAME)
    forces = [
        dm.forces.JointDamper(NAME, damping=1, name=NAME + "damper"),
        dm.forces.PointContact(NAME, "ground", points=[[1, 0, 1]], stiffness=1, damping=1, name=NAME + "contact"),
    ]
    problem = dm.Mechanism([body], [hinge], forces=forces, ground=[dm.shapes.Plane()]).problem(
        t_end=0.02,
        events=[dm.Event(times=[0.01], name=NAME)],
        controller=dm.Controller(lambda state: [0.0], period=0.01, memory={NAME: 0.0}),
    )
    return dm.integrate(problem, h=0.01)


@cache
def study(kind):
    return kind(oscillator(), method(), h=0.1 if kind in (dm.compare, dm.audit) else [0.1, 0.05])


def cells(path):
    """As a spreadsheet reads them where a comma divides cells, and where a semicolon does."""
    for delimiter in ",;":
        with open(path, newline="", encoding="utf-8") as file:
            yield from (cell for row in csv.reader(file, delimiter=delimiter) for cell in row)


def assert_inert(path):
    found = list(cells(path))
    assert any("<b>" in cell for cell in found)
    assert all(cell.replace("\n", "").isprintable() for cell in found)
    assert not [cell for cell in found if re.match(r"\s*([=+@]|-[^\d])", cell)]


def labels(ax):
    """The texts as they are drawn, which fails on any that is taken for bad mathematics."""
    ax.figure.canvas.draw()
    texts = [ax.yaxis.label, *(ax.get_legend().get_texts() if ax.get_legend() else ())]
    return [text.get_text().replace(r"\$", "$").strip() for text in texts]


@pytest.mark.parametrize("text", ["=A1", "+A1", "-A1", "@A1", "  =A1", '"=A1'])
def test_no_cell_starts_a_formula(text):
    assert for_csv(text) == f"'{text}"
    assert for_csv(f"x;{text}") == f"x;'{text}"


@pytest.mark.parametrize("run", [system_run, mechanism_run])
def test_the_csv_of_a_run(run, tmp_path):
    run().to_csv(tmp_path / "a.csv")
    assert_inert(tmp_path / "a.csv")
    assert len((tmp_path / "a.csv").read_text(encoding="utf-8").splitlines()) == 1 + len(run().t)


def test_columns_with_one_heading_are_both_written(tmp_path):
    system_run().to_csv(tmp_path / "a.csv")
    with open(tmp_path / "a.csv", newline="", encoding="utf-8") as file:
        header, first, *_ = csv.reader(file)
    assert [float(x) for name, x in zip(header, first, strict=True) if name == "observed.a[0]"] == [1, 0]


def test_a_saved_run_keeps_the_names_themselves(tmp_path):
    mechanism_run().save(tmp_path / "a.npz")
    run = dm.load(tmp_path / "a.npz")
    assert list(run.events) == list(run.control.memory) == [NAME]
    assert run.body(NAME).position.shape == (3, 3)


def test_the_plots_of_a_run():
    assert labels(system_run().plot(NAME)) == [SHOWN]
    assert {SHOWN, "_x"} < set(labels(system_run().plot("observed")))
    assert labels(mechanism_run().plot(NAME + ".position")) == [SHOWN + ".position (rad)"]
    assert f"{SHOWN} x" in labels(mechanism_run().plot("joints.reaction"))
    assert f"{SHOWN} z" in labels(mechanism_run().plot(f"body.{NAME}.position"))
    assert SHOWN + "damper" in labels(mechanism_run().plot("work"))


def test_the_reprs_and_the_data_frame_of_a_run():
    for run in (system_run(), mechanism_run()):
        assert repr(run).isprintable()
        assert "&lt;b&gt;" in run._repr_html_()
        assert "<b>" not in run._repr_html_()
    assert f"joint.{NAME}.position" in mechanism_run().to_dataframe()
    assert system_run().to_dataframe()["observed.a[0]"].iloc[0].tolist() == [1, 0]


def test_labels_are_escaped_for_latex_when_it_sets_them():
    with plt.rc_context({"text.usetex": True}):
        assert system_run().plot("_x").get_ylabel() == r"\_x"


def test_an_animation_and_its_path(tmp_path):
    film = mechanism_run().animate(tmp_path / f"{STEM}.gif")
    assert repr(film).isprintable()
    assert "<b>" not in film._repr_html_()
    assert "&b" not in film._repr_html_()


@pytest.mark.parametrize("kind", [dm.compare, dm.convergence, dm.work_precision])
def test_the_tables_and_plots_of_a_study(kind, tmp_path):
    found = study(kind)
    assert SHOWN in str(found)
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    assert f"\n{for_latex(NAME)} & " in found.to_latex(tmp_path / "a.tex")
    found.to_csv(tmp_path / "a.csv")
    assert_inert(tmp_path / "a.csv")
    assert SHOWN in labels(np.ravel(found.plot())[0])


def test_the_title_of_an_audit():
    found = study(dm.audit)
    assert SHOWN in str(found)
    assert "<b>" not in found._repr_html_()
    assert found.to_latex().startswith(f"% Audit of {SHOWN} with")


def test_latex_gets_no_commands_or_ligatures():
    assert for_latex("\\input{a} 5% b--c!`") == r"\textbackslash{}input\{a\} 5\% b-{}-c!\textasciigrave{}"


def test_the_progress_bar(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    dm.integrate(oscillator(), method(), h=0.1, progress=True)
    assert SHOWN in capsys.readouterr().err


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: system_run().plot("other"),
        lambda: mechanism_run().body("other"),
        lambda: mechanism_run().joint("other"),
        lambda: mechanism_run().contact("other"),
        lambda: dm.Body(NAME, -1),
        lambda: dm.Mechanism([dm.Body(NAME, 1)] * 2),
        lambda: dm.System(1, lambda q, v: v @ v, symmetries={NAME: lambda q: [1, 2, 3]}),
        lambda: dm.System(1, lambda q, v: v @ v, parameters={NAME: np.nan}),
        lambda: dm.integrate(oscillator(), dm.methods.Stepper(lambda *_: float(NAME), name=NAME), h=0.1),
    ],
)
def test_errors(mistake):
    with pytest.raises((dm.ModelError, dm.StepError)) as caught:
        mistake()
    assert str(caught.value).isprintable()
    assert r"\x1b[2J" in str(caught.value)


def test_the_name_of_a_damaged_file(tmp_path):
    path = tmp_path / f"{STEM}.npz"
    path.write_text("no archive")
    with pytest.raises(dm.ModelError, match=re.escape(f"{STEM_SHOWN}.npz is damaged")):
        dm.load(path)


def test_the_warning_about_a_momentum():
    triple = dm.Term(lambda q, v: np.cross(q[0], q[1]) @ q[2], [[0, 1, 2]], name=NAME)
    each = [[0], [1], [2]]
    turning = {NAME: dm.Term(lambda q: np.cross([0, 0, 1], q), each)}
    system = dm.System((3, 3), [dm.Term(lambda q, v: v[0] @ v[0], each), triple], symmetries=turning)
    with pytest.warns(UserWarning, match=r"\\x1b\[2J") as caught:
        dm.integrate(dm.Problem(system, q0=np.eye(3), t_end=0.1), "energy-momentum", h=0.1)
    assert all(str(warning.message).isprintable() for warning in caught)


def test_the_warning_about_a_robot(tmp_path):
    path = tmp_path / f"{STEM}.urdf"
    inertial = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="9"/></inertial>'
    path.write_text(f'<robot name="r"><link name="a&#155;2J&#10;">{inertial}</link></robot>')
    with pytest.warns(UserWarning, match=rf"{re.escape(STEM_SHOWN)}.*a\\x9b2J") as caught:
        dm.load_urdf(path, floating_base=True)
    assert str(caught[0].message).isprintable()


def test_the_command_line(capsys, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["discmech", "run", "kepler", "-o", "[red]:smile:\x1b[2J.txt"])
    with pytest.raises(SystemExit):
        main()
    assert r"[red]:smile:\x1b[2J.txt" in capsys.readouterr().err
