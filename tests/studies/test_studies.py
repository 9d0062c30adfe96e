"""Convergence, work-precision, comparisons, the audit, and the helpers for property tests."""

import csv
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import Phase, find, given, settings

import discmech as dm
from discmech import testing
from discmech._studies.audit.probe import Probe
from discmech.methods import Stepper, Variational

from support.examples import assert_close, double_pendulum, kepler, pendulum, rigid_body

STEPS = [0.04, 0.02, 0.01, 0.005]


@cache
def oscillator():
    return dm.Problem(dm.System(1, lambda q, v: 1.5 * v @ v - 6 * q @ q), q0=[1], t_end=2)


def test_errors_equal_those_of_the_closed_form_with_every_kind_of_reference():
    t = np.linspace(0, 2, 11)
    expected = [abs(np.cos(2 / h * np.arctan(h) * t) - np.cos(2 * t)).max() for h in (0.2, 0.1, 0.05)]
    run = dm.integrate(oscillator(), "galerkin8", h=0.01)
    for reference in (None, run, lambda t: [np.cos(2 * t)], lambda t: ([np.cos(2 * t)], [-2 * np.sin(2 * t)])):
        study = dm.convergence(oscillator(), "del", h=[0.05, 0.2, 0.1], reference=reference)
        assert_close(study.errors["del"]["q"], expected, 1e-14)
        assert_close([study.orders["del"][x] for x in "qp"], 2, 0.04)
        assert np.isnan(study.orders["del"]["energy"])
        assert "round-off" in study.notes["del"]["energy"]


def test_steps_that_share_no_grid_and_runs_backwards():
    study = dm.convergence(pendulum(), ["del", "rk4"], h=[0.013, 0.007, 0.0031], t_end=-1)
    assert_close([study.orders[m]["q"] for m in ("del", "rk4")], [2, 4], 0.1)


def test_round_off_is_left_out_and_doubts_are_told():
    study = dm.convergence(kepler(), "galerkin6", h=0.05 / 2.0 ** np.arange(8), t_end=1)
    assert_close(study.orders["galerkin6"]["q"], 6, 0.1)
    assert "left out" in str(study)
    assert "too few" in dm.convergence(kepler(), "del", h=[0.02, 0.01], t_end=1).notes["del"]["q"]
    assert "not settled" in dm.convergence(oscillator(), "euler", h=[1, 0.1, 0.01], t_end=10).notes["euler"]["q"]


def test_a_quaternions_sign_is_no_error():
    def top(sign):
        return dm.Mechanism(
            [dm.Body("b", 1, [1, 2, 2.5], quaternion=[sign, 0, 0, 0], angular_velocity=[1, 2, 3])]
        ).problem(t_end=1)

    body = rigid_body().replace(t_end=1)
    for problem, other in [(top(1), top(-1)), (body, body.replace(q0=-body.q0, v0=-body.v0))]:
        study = dm.convergence(problem, "del", h=STEPS, reference=dm.integrate(other, "rk4", h=1e-3))
        assert_close([study.orders["del"][x] for x in "qp"], 2, 0.02)


def test_a_failure_is_marked_and_the_rest_go_on():
    study = dm.convergence(pendulum(v0=[0, 8, 0]), ["verlet", "del"], h=[0.2, 0.02, 0.01, 0.005])
    assert list(study.failures["del"]) == [0.2]
    assert len(study.failures["verlet"]) == 4
    assert np.isnan(study.errors["del"]["q"][0])
    assert_close(study.orders["del"]["q"], 2, 0.05)
    assert "failed" in str(study).splitlines()[8]
    assert len(study.plot().get_legend().get_texts()) == 2


def test_tables_and_plots_keep_names_as_plain_text(tmp_path):
    name = "=<b>50%_$x^$&\x1b[31m"
    mine = Variational(lambda L, a, b, h: h * L(a, (b - a) / h), name=name)
    study = dm.convergence(pendulum(), ["del", mine], h=STEPS)
    assert "\x1b" not in str(study)
    assert "&lt;b&gt;" in study._repr_html_()
    assert r"=\textless{}b\textgreater{}50\%\_\$x\textasciicircum{}\$\&" in study.to_latex(tmp_path / "a.tex")
    assert r"\times 10^{-" in (tmp_path / "a.tex").read_text()
    study.to_csv(tmp_path / "a.csv")
    with open(tmp_path / "a.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["p"]) for row in rows[:4]] == study.errors["del"]["p"].tolist()
    assert rows[5]["method"].startswith("'=")
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        study.plot("multipliers", path=tmp_path / f"a.{suffix}")
        assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)


def test_a_method_has_one_colour_everywhere():
    mine = Variational(lambda L, a, b, h: h * L(a, (b - a) / h), name="mine")
    for method in ("rk4", mine):
        axes = plt.subplots(4)[1]
        dm.convergence(kepler(), method, h=STEPS, t_end=1).plot(ax=axes[0])
        dm.work_precision(kepler(), method, h=STEPS, t_end=1).plot(ax=axes[1])
        assert dm.compare(kepler(), method, h=0.01).plot("energy", ax=axes[2]) is axes[2]
        dm.integrate(kepler(), method, h=0.01).plot(ax=axes[3])
        assert len({ax.lines[0].get_color() for ax in axes}) == 1


def test_work_precision_has_the_errors_of_convergence_and_compiles_apart():
    problem, steps = dm.models.kepler(0.2), {"del": STEPS, "galerkin4": [0.2, 0.1]}
    study = dm.work_precision(problem, list(steps), h=steps, t_end=2)
    assert np.array_equal(
        study.errors["del"]["q"], dm.convergence(problem, list(steps), h=steps, t_end=2).errors["del"]["q"]
    )
    assert study.compile_seconds["galerkin4"] > 0
    assert (study.seconds["galerkin4"] > 0).all()
    assert len(str(study).splitlines()) == 3 + 6 + 1


def test_compare_counts_only_what_the_system_conserves():
    hinge = dm.joints.Spherical("ground", "b", at=[0, 0, 0], name="ball")
    body = dm.Body("b", 1, [0.1, 0.2, 0.25], [0.5, 0, 0])
    problem = dm.Mechanism([body], [hinge]).problem(t_end=5, joint_velocities={"ball": [1, 0, 2]})
    study = dm.compare(problem, ["del", "rk4", "verlet"], h=0.01)
    assert study.errors["del"]["momentum"].max() < 1e-14 < 1e-8 < study.errors["rk4"]["momentum"].max()
    assert list(study.failures) == ["verlet"]
    assert len(study.plot()) == 3
    damped = dm.Mechanism([body], [hinge], forces=[dm.forces.JointDamper("ball", damping=0.3)])
    errors = dm.compare(damped.problem(t_end=2, joint_velocities={"ball": [1, 0, 2]}), "energy-momentum", h=0.01).errors
    assert list(errors["energy-momentum"]) == ["energy", "constraints"]
    assert errors["energy-momentum"]["energy"].max() < 1e-14


@pytest.mark.parametrize("h", [0.05, 1e-3, 1e-7])
def test_the_audit_finds_against_at_any_step(h):
    rk4, conserving, midpoint = (
        dm.audit(double_pendulum(), m, h=h, t_end=1e-3) for m in ("rk4", "energy-momentum", "del")
    )
    assert rk4.symplectic.holds is conserving.symplectic.holds is midpoint.energy.holds is False
    assert rk4.constraints.holds is rk4.symmetric.holds is rk4.momentum.holds is False
    assert midpoint.symplectic and conserving.energy and not rk4.symplectic
    assert midpoint.symplectic.defect < 1e-14 < midpoint.symplectic.tolerance
    assert dm.audit(oscillator(), "rk4", h=h, t_end=1e-3).symplectic.holds is False


def test_the_audit_sees_rk4_drift_over_a_thousand_orbits():
    long = kepler().replace(t_end=2000 * np.pi)
    assert [dm.audit(long, m, h=0.02).energy_bounded.holds for m in ("del", "verlet", "rk4")] == [True, True, False]


def test_the_audit_says_what_does_not_apply():
    found = dm.audit(dm.models.charge_in_magnetic_field(), "rattle", h=0.01)
    assert (found.symmetric.holds, found.reversible.holds, found.constraints.holds) == (True, False, None)
    assert not found.constraints
    assert "declared property reversible fails" in str(found)
    damped = dm.System(1, lambda q, v: v @ v - q[0] ** 4, forces=lambda q, v, t: np.sin(t) - v)
    found = dm.audit(dm.Problem(damped, q0=[1], t_end=1), h=0.01)
    assert found.symmetric
    assert {getattr(found, x).holds for x in ("symplectic", "reversible", "momentum", "energy", "energy_bounded")} == {
        None
    }
    assert dm.audit(oscillator().replace(q0=[0]), "rk4", h=0.01).energy.holds is None


@pytest.mark.parametrize("symplectic", [True, False])
def test_the_audit_of_a_stepper(symplectic):
    def step(system, t, q, p, h):
        kicked = p + h * system.at(q, 0 * q).dL_dq
        return q + h * (kicked if symplectic else p) / 2.5, kicked

    found = dm.audit(kepler(), Stepper(step), h=1e-3, t_end=1)
    assert (found.symplectic.holds, found.momentum.holds, found.symmetric.holds) == (symplectic, symplectic, False)


@pytest.mark.parametrize("method", ["galerkin4", "energy-momentum", "rk4"])
def test_exact_tangents_equal_differences(method):
    probe = Probe(double_pendulum(), dm.methods.get(method))
    exact = probe.tangents(0.1, 3, seed=0)
    probe.compiled = False
    assert_close(exact, probe.tangents(0.1, 3, seed=0), 1e-8 * abs(exact).max())


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("at least one method", lambda: dm.convergence(kepler(), [], h=STEPS)),
        ("Two of the methods", lambda: dm.compare(kepler(), ["del", "del"], h=0.1)),
        ("Did you mean 'rk4'", lambda: dm.compare(kepler(), ["del", "rk"], h=0.1)),
        ("positive step sizes", lambda: dm.convergence(kepler(), "del", h=[0.1, 0])),
        ("longer than the whole span", lambda: dm.convergence(kepler(), "del", h=[10, 5])),
        ("no step sizes for 'rk4'", lambda: dm.work_precision(kepler(), ["del", "rk4"], h={"del": STEPS})),
        ("t_end is t0", lambda: dm.audit(kepler(), h=0.1, t_end=0)),
        ("same system", lambda: dm.convergence(kepler(), "del", h=STEPS, reference=dm.integrate(pendulum(), h=0.1))),
        (
            "no saved state",
            lambda: dm.convergence(kepler(), "del", h=STEPS, reference=dm.integrate(kepler(), h=0.1, t_end=1)),
        ),
        ("2 or 4 numbers", lambda: dm.convergence(kepler(), "del", h=STEPS, reference=lambda t: [t])),
        ("must end in .png", lambda: dm.compare(kepler(), "del", h=0.1).plot(path="figure.doc")),
    ],
)
def test_bad_input(message, call):
    with pytest.raises(dm.ModelError, match=message):
        call()


def test_assertions_fail_with_their_evidence_and_never_pass_undecided():
    with pytest.raises(AssertionError, match="false that 'rk4' is symplectic: the defect is"):
        testing.assert_symplectic(kepler(), "rk4", h=1e-3)
    with pytest.raises(AssertionError, match="has no constraints"):
        testing.assert_constraints(kepler(), "del", h=0.01)
    with pytest.raises(AssertionError, match=r"order 2\.0\d in q, not 4"):
        testing.assert_order(pendulum(), "del", h=STEPS, order=4)


def test_a_counterexample_shrinks_to_the_plainest_model():
    def loses_energy(problem):
        return np.ptp(dm.integrate(problem, "del", h=0.05).energy) > 1e-9

    problem = find(testing.problems(), loses_energy, settings=settings(phases=[Phase.generate, Phase.shrink]))
    assert problem.system.dim == (3, 3)
    assert problem.system.parameters["masses"].tolist() == [1, 1.5, 2]
    assert problem.system.at(problem.q0, problem.v0).constraints.size == 0


@given(testing.problems(pendulum().system) | testing.problems(double_pendulum()))
def test_states_are_drawn_for_any_model(problem):
    state = problem.system.at(problem.q0, problem.v0)
    assert abs(state.constraints).max() < 2e-14
    assert abs(state.constraint_jacobian @ problem.v0).max() < 5e-14 < abs(problem.v0).max()


def swing(q0, constant=0.0):
    return dm.Problem(dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0]) + constant), q0=[q0], t_end=10)


def test_the_audit_is_not_fooled_by_free_flight():
    ball = dm.Problem(
        dm.System(1, lambda q, v: v @ v / 2 - 9.81 * q[0] - 1e3 * np.maximum(-q[0], 0) ** 3), q0=[1], t_end=10
    )
    rk4, midpoint, verlet = (dm.audit(ball, method, h=1e-3) for method in ("rk4", "del", "verlet"))
    assert rk4.symplectic.holds is rk4.symmetric.holds is rk4.reversible.holds is midpoint.energy.holds is False
    assert midpoint.symplectic and midpoint.symmetric and verlet.symplectic
    assert False not in (midpoint.energy_bounded.holds, verlet.energy_bounded.holds)


def test_the_audit_of_a_stepper_from_rest_at_a_short_step():
    def leapfrog(system, t, q, p, h):
        p = p + h / 2 * system.at(q, 0 * q).dL_dq
        return q + h * p, p + h / 2 * system.at(q + h * p, 0 * q).dL_dq

    testing.assert_symplectic(swing(1), Stepper(leapfrog), h=1e-6)


@pytest.mark.parametrize("method", ["del", "rk4", "dop853"])
def test_an_equilibrium_decides_nothing(method):
    found = dm.audit(swing(2 * np.pi), method, h=0.01)
    assert found.symplectic.holds is found.energy.holds is found.energy_bounded.holds is None
    assert "equilibrium" in found.symmetric.note


def test_a_constant_in_the_potential_proves_nothing():
    assert dm.audit(swing(0.01), "del", h=0.01).energy.holds is False
    for problem in (swing(1e-5), swing(1, constant=1e10)):
        found = dm.audit(problem, "rk4", h=0.01)
        assert not found.energy and not found.energy_bounded
    assert dm.audit(swing(1 + 3200 * np.pi), "energy-momentum", h=0.01).energy.holds is not False


def test_an_exact_method_has_every_property():
    free = dm.Problem(dm.System(1, lambda q, v: v @ v, symmetries={"P": lambda q: [1]}), q0=[0], v0=[1], t_end=1)
    found = dm.audit(free, "rk4", h=0.01)
    assert found.symplectic and found.momentum and found.energy


def test_a_wall_that_is_met_late_is_not_a_methods_error():
    system = dm.System(
        2,
        lambda q, v: v @ v / 2 - 50 * q[1] ** 2 - 100 * np.maximum(q[0] - 20, 0) ** 4,
        symmetries={"Px": lambda q: [1, 0]},
    )
    problem = dm.Problem(system, q0=[0, 1], v0=[1, 0], t_end=30)
    assert "momentum" not in dm.compare(problem, "del", h=0.01).errors["del"]
    assert dm.audit(problem, "del", h=0.01).energy.holds is False


def test_a_wrong_reference_is_refused_and_chaos_is_flagged():
    with pytest.raises(dm.ModelError, match="initial state"):
        dm.convergence(swing(1), "del", h=STEPS, reference=dm.integrate(swing(1.1), "rk4", h=0.01))
    assert "no order" in dm.convergence(double_pendulum(), "del", h=STEPS[:3], t_end=200).notes["del"]["q"]
