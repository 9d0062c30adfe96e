"""Plots and tables that can go into a paper as they are."""

from functools import cache
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb

import discmech as dm
from discmech._visual.plotting import method_styles
from discmech._visual.tables import Number, Table

kepler = cache(dm.models.kepler)


@cache
def comparison():
    return dm.compare(kepler(), ["del", "semi-implicit-euler", "energy-momentum", "rk4"], h=0.01, t_end=1)


def least_difference(colours):
    return min(np.linalg.norm(np.subtract(to_rgb(a), to_rgb(b))) for a, b in combinations(colours, 2))


def test_own_methods_do_not_look_like_the_others():
    styles = method_styles(["variational", "3/8 rule", "del", "galerkin4"])
    assert least_difference(style["color"] for style in styles.values()) > 0.3
    assert styles["del"] == method_styles(["del"])["del"]


def test_the_runs_of_a_sweep_differ_in_colour_and_have_a_legend_only_if_it_tells_them_apart():
    run = comparison().runs["del"]
    unnamed, named = plt.subplots(2)[1]
    for k in range(12):
        run.plot(ax=unnamed)
        run.plot(ax=named, label=f"k = {k}")
    assert least_difference(line.get_color() for line in named.lines) > 0.25
    assert unnamed.get_legend() is None
    assert len(named.get_legend().get_texts()) == 12


def test_legends_leave_room_for_the_panels_of_a_small_figure():
    figure, axes = plt.subplots(1, 2, figsize=(7, 2.6), layout="constrained")
    comparison().plot("energy", ax=axes[0])
    dm.convergence(kepler(), list(comparison().runs), h=[0.02, 0.01], t_end=0.1).plot(ax=axes[1])
    figure.canvas.draw()
    for ax in axes:
        assert ax.get_position().width > 0.35
        assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


def test_the_guide_of_a_method_that_declares_no_order():
    rectangle = dm.methods.Variational(lambda L, q0, q1, h: h * L(q1, (q1 - q0) / h))
    study = dm.convergence(dm.models.henon_heiles(), rectangle, h=[0.04, 0.02, 0.01], t_end=1)
    study.orders["variational"]["q"] = 0.99
    ax = study.plot()
    ax.figure.canvas.draw()
    (label,) = ax.texts
    assert label.get_text() == "$h^{1}$"
    assert ax.get_window_extent().x0 < label.get_window_extent().x0


def studies(methods):
    yield dm.compare(kepler(), methods, h=0.01, t_end=1)
    yield dm.convergence(kepler(), methods, h=[0.02, 0.01], t_end=0.2)
    yield dm.work_precision(kepler(), methods, h=[0.02, 0.01], t_end=0.2)
    yield dm.linear_stability(methods, h=[0.5, 1])


def method_lines(study, **style):
    ax = np.ravel(study.plot(**style))[0]
    return [line for line in ax.lines if not line.get_label().startswith("_")]


def test_no_method_is_drawn_larger_and_styles_reach_the_lines():
    for study in studies(["del", "verlet", "rk4"]):
        lines = method_lines(study)
        assert len({(line.get_linewidth(), line.get_markersize()) for line in lines}) == 1
        lines = method_lines(study, lw=3, c={"rk4": "red"}, marker="")
        assert [(line.get_linewidth(), line.get_marker()) for line in lines] == [(3, "")] * 3
        assert [line.get_color() == "red" for line in lines] == [False, False, True]
        with pytest.raises(dm.ModelError, match="Did you mean 'rk4'"):
            study.plot(color={"rk": "red"})


def test_methods_that_coincide_all_show():
    study = dm.compare(kepler(), ["verlet", "rattle", "shake", "rk4"], h=0.01, t_end=1)
    lines = method_lines(study, marker="")
    assert [line.get_linestyle() for line in lines] == ["-", "--", "--", "-"]
    canvas = lines[0].figure.canvas
    lines[0].axes.get_legend().remove()
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3] / 255
    for line in lines:
        assert (np.abs(pixels - to_rgb(line.get_color())).max(axis=2) < 0.1).sum() > 50
    assert (
        len({style["marker"] for style in method_styles(["del", "gauss4", "rattle", "implicit-midpoint"]).values()})
        == 4
    )


def test_round_off_does_not_fill_a_panel():
    low, high = dm.compare(kepler(), "del", h=0.01, t_end=1).plot("momentum").get_ylim()
    assert high / low > 99


def test_a_pdf_has_no_type_3_fonts(tmp_path):
    comparison().plot("energy", path=tmp_path / "a.pdf")
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()


def test_a_run_without_states_says_so():
    with pytest.raises(dm.ModelError, match="save_states=False"):
        comparison().runs["del"].plot("q")


def test_numbers_in_latex():
    row = [Number(0), Number(1, ".0e"), Number(-2, ".2f"), Number(3e-4, ".1e"), Number(np.nan)]
    assert r"$0$ & $1$ & $-2.00$ & $3.0 \times 10^{-4}$ & - \\" in Table("", "abcde", [row]).latex()


def test_a_runs_plot_saves_as_a_studys_does(tmp_path):
    dm.integrate(dm.models.kepler(), h=0.1, t_end=1).plot(path=tmp_path / "energy.pdf")
    assert (tmp_path / "energy.pdf").read_bytes().startswith(b"%PDF")


def test_a_phase_portrait_and_single_entries():
    run = dm.integrate(dm.models.figure_eight(), h=0.1, t_end=1, observe={"r": lambda q, v: q[0] - q[1]})
    ax = run.plot("p[2, 0]", x="q[2][0]")
    assert np.array_equal(ax.lines[0].get_xydata(), np.column_stack([run.q[:, 2, 0], run.p[:, 2, 0]]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("q[2][0]", "p[2, 0]")
    assert [line.get_label() for line in run.plot("q[-1]", x="energy").lines] == ["q[2][0]", "q[2][1]"]
    assert np.array_equal(run.plot("r[1]", x="r[0]").lines[0].get_xydata(), run.observed["r"])


@pytest.mark.parametrize(
    ("message", "quantity", "x"),
    [
        (r"no q\[2\], since 'q' has the shape \(2,\)", "q[2]", "t"),
        ("has the shape", "energy[0]", "t"),
        (r"one number at each time, such as 'q\[0\]'", "p[0]", "q"),
        ("Did you mean 'energy'", "p", "enrgy[0]"),
        ("is a name", "p", 0),
        ("is a name", [], "t"),
        (r"no q\[2:\]", "q[2:]", "t"),
        ("Unknown quantity", "q[::0]", "t"),
    ],
)
def test_a_wrong_entry(message, quantity, x):
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(kepler(), h=0.1, t_end=0.2).plot(quantity, x=x)


def test_a_method_looks_the_same_in_every_plot_of_a_figure():
    left, right = plt.subplots(1, 2)[1]
    first = method_styles(["tao", "avf", "del", "energy-momentum", "rk4"], left)
    second = method_styles(["tao", "avf", "del"], right)
    assert second == {name: first[name] for name in second} != method_styles(second)
    third = method_styles(["tao", "avf", "rattle", "euler"], right)
    assert least_difference(style["color"] for style in third.values()) > 0.3
