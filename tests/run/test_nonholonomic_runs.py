"""Systems with velocity constraints: their checks, what a run reports of them, and the features around a run."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import discmech as dm
from discmech import methods, testing

from support.examples import assert_close
from support.nonholonomic import CASES, ball_in_a_pipe, particle, skate, sleigh, trailers, turntable


def free(constraints):
    return dm.System(2, lambda q, v: v @ v / 2, velocity_constraints=constraints)


@pytest.mark.parametrize(
    "row",
    [lambda v: v @ v - 1, lambda v: abs(v[0]), lambda v: v[0] + np.sign(v[1]), lambda v: v[0] * (v[1] > 100)],
)
def test_a_row_that_is_not_affine_is_refused(row):
    with pytest.raises(dm.ModelError, match="Velocity constraint 1 is not affine in the velocity"):
        free(lambda q, v: [v[0], row(v)])


def test_other_misuses_are_refused():
    with pytest.raises(dm.ModelError, match="does not depend on the velocity"):
        free(lambda q, v: [q[0]])
    with pytest.raises(dm.ModelError, match="Hamiltonian system cannot take velocity constraints"):
        dm.System(2, hamiltonian=lambda q, p: p @ p / 2, velocity_constraints=lambda q, v: [v[0]])
    for call in (
        dm.equilibrium,
        dm.normal_modes,
        lambda problem: dm.modified_energy(problem, "del", h=0.1),
        lambda problem: dm.integrate(problem, "del", h=0.1, q1=[0.1, 0.05, 0]),
    ):
        with pytest.raises(dm.ModelError, match="cannot take velocity constraints, such as"):
            call(particle())


def test_initial_data_that_slips_is_refused_or_projected():
    with pytest.raises(
        dm.ModelError, match=r"v0 violates velocity constraint 0: it slips, with A v \+ b = 0.5.*project"
    ):
        sleigh().replace(v0=[0, 1, 1])
    with pytest.raises(dm.ModelError, match="p0 gives a velocity that violates velocity constraint 0"):
        dm.Problem(sleigh().system, q0=[0, 0, 0], p0=[0, 1, 0], t_end=1)
    with pytest.raises(dm.ModelError, match=r"'wheel' \(instance 1, on blocks \[1, 2\], row 0\): it slips"):
        trailers(2).replace(q0=[[0, 0], [-1, 0], [-2, 0]], v0=[[0, 0], [0, 0], [0, 1]], project=False)
    # The impulse is along (0, 1, -1/2), on the masses (1, 1, 1/4).
    assert_close(sleigh().replace(v0=[0, 1, 1], project=True).v0, [0, 0.75, 1.5], 1e-15)


def test_projecting_a_position_does_not_heed_them():
    problem = skate().replace(q0=[0, 0, 0.6, 1.8], project=True)
    assert_close(problem.q0[:2] + problem.q0[2:], [0.6, 1.8], 1e-15)
    assert_close(ball_in_a_pipe().replace(q0=[0.9, 1.2, 0, 2, 0, 0, 0], project=True).q0[:4], [0.6, 0.8, 0, 1], 1e-12)


def test_rows_that_contradict_each_other_are_refused():
    with pytest.raises(dm.ModelError, match="No velocity on the constraints"):
        dm.Problem(free(lambda q, v: [v[0], v[0] - 1]), q0=[0, 0], t_end=1, project=True)
    problem = dm.Problem(free(lambda q, v, t: [v[0], v[0] - t**3]), q0=[0, 0], v0=[0, 1], t_end=1)
    for method in ("del", "rk4", "energy-momentum"):
        with pytest.raises(dm.StepError):
            dm.integrate(problem, method, h=0.1)


def test_the_continuous_equations():
    state = particle().system.at([0, 2, 0], [3, 5, 7])
    mu = -3 * 5 / (1 + 2**2)
    assert_close(state.velocity_constraints, [1], 0)
    assert_close(state.velocity_constraint_jacobian, [[-2, 0, 1]], 0)
    assert_close(state.multipliers, [mu], 1e-15)
    assert_close(state.acceleration, [2 * mu, 0, -mu], 1e-15)


def test_the_constraint_error_counts_the_slip():
    run = dm.integrate(sleigh(), "euler", h=0.01)
    slips = [sleigh().system.at(q, v).velocity_constraints[0] for q, v in zip(run.q, run.v, strict=True)]
    assert run.constraint_error[-1] > 1e-4
    assert_close(run.constraint_error, np.abs(slips), 1e-15)


def test_an_explicit_method_warns_when_it_misses_a_jump_in_a_belt():
    problem = dm.Problem(free(lambda q, v, t: [v[0] - 1 - (t > 0.5)]), q0=[0, 0], v0=[1, 0], t_end=1)
    assert_close(dm.integrate(problem, "del", h=0.1).q[-1], [1.5, 0], 1e-15)
    with pytest.warns(dm.ModelWarning, match="does not enforce constraints, and ended 1 away"):
        dm.integrate(problem, "rk4", h=0.1)


def test_lost_energy_is_warned_of_unless_a_constraint_does_work():
    """The step is too long for the wall."""
    system = dm.System(3, lambda q, v: v @ v / 2 - q[1] ** 12, velocity_constraints=lambda q, v: [v[2] - q[1] * v[0]])
    problem = dm.Problem(system, q0=[0, 0, 0], v0=[0.1, 1, 0], t_end=20)
    with pytest.warns(dm.ModelWarning, match="lets it drift under velocity constraints"):
        dm.integrate(problem, "del", h=0.5)
    assert np.ptp(dm.integrate(problem, "energy-momentum", h=0.5).energy) < 1e-13
    assert np.ptp(dm.integrate(turntable(), "energy-momentum", h=0.1, t_end=12).energy) > 0.1


@pytest.mark.parametrize("method", ["del", "energy-momentum", methods.Composition("del", order=4)], ids=str)
def test_resuming_and_pickling_keep_the_bits(method, tmp_path):
    whole = dm.integrate(ball_in_a_pipe(), method, h=0.125)
    dm.integrate(ball_in_a_pipe(), method, h=0.125, t_end=1.5).save(tmp_path / "run.npz")
    rest = dm.integrate(
        pickle.loads(pickle.dumps(ball_in_a_pipe())), method, h=0.125, resume=dm.load(tmp_path / "run.npz")
    )
    assert np.array_equal(rest.q[-1], whole.q[-1])
    assert np.array_equal(rest.v[-1], whole.v[-1])


def test_a_run_with_other_velocity_constraints_is_not_resumed():
    first, second = (
        dm.Problem(free(lambda q, v, k=k: [v[0] - k * q[1] * v[1]]), q0=[0, 0], v0=[0, 1], t_end=2) for k in (1, 2)
    )
    with pytest.raises(dm.ModelError, match="another system"):
        dm.integrate(second, "del", h=0.1, resume=dm.integrate(first, "del", h=0.1, t_end=1))


@pytest.mark.parametrize("method", ["del", "energy-momentum"])
def test_members_of_an_ensemble_choose_their_own_rows(method):
    starts = [[np.cos(angle), np.sin(angle), 0, 1, 0, 0, 0] for angle in np.linspace(0, 1.5, 9)]
    problems = [ball_in_a_pipe().replace(q0=q0, t_end=2, project=True) for q0 in starts]
    for problem, run in zip(problems, dm.ensemble(problems, method, h=0.05), strict=True):
        assert np.array_equal(run.q, dm.integrate(problem, method, h=0.05).q)


def test_an_event_is_located_and_its_handler_must_not_slip():
    def at_the_wall(handler, **options):
        event = dm.Event(lambda q, v: q[1] - 1.03, direction=1, handler=handler, **options)
        return dm.integrate(particle().replace(events=[event], t_end=4.12), "galerkin4", h=0.05)

    assert_close(at_the_wall(lambda q, v: (q, -v)).q[-1], 0, 1e-9)
    with pytest.raises(dm.ModelError, match="v violates velocity constraint 0: it slips"):
        at_the_wall(lambda q, v: (q, v * [1, -1, 0]))
    assert at_the_wall(lambda q, v: (q, v * [1, -1, 0]), project=True).constraint_error.max() < 1e-15


def test_side_steps_and_adaptive_steps():
    times = np.array([0.333, 2.0001, 3.9])
    run = dm.integrate(ball_in_a_pipe(), "galerkin4", h=0.05, save_at=times)
    assert_close(run.q[:, 0], np.cos(2 * times), 1e-5)
    run = dm.integrate(skate(), methods.Adaptive("galerkin4"), h=0.05)
    assert_close(run.q[-1], CASES["skate"][1], 1e-7)


def test_the_default_scale_sees_a_blade_turn():
    """Nothing else in this model has a frequency. The skate goes round a circle of radius 1/8."""
    system = dm.System(
        3, lambda q, v: v @ v / 2, velocity_constraints=lambda q, v: [v[1] * np.cos(q[2]) - v[0] * np.sin(q[2])]
    )
    run = dm.integrate(dm.Problem(system, q0=[0, 0, 0], v0=[1, 0, 8], t_end=5), methods.Adaptive("galerkin4"), h=0.1)
    assert_close(run.q[-1], [np.sin(40) / 8, (1 - np.cos(40)) / 8, 40], 1e-7)


def test_the_default_scale_sees_a_belt_whose_speed_varies_in_place_and_refuses_one_that_varies_in_time():
    method = methods.Adaptive("galerkin4")
    run = dm.integrate(dm.Problem(free(lambda q, v: [v[0] + 5 * q[0]]), q0=[1, 0], v0=[-5, 0], t_end=1), method, h=0.1)
    assert_close(run.q[-1, 0], np.exp(-5), 1e-7)
    with pytest.raises(dm.ModelError, match=r"how fast .*velocity constraint.* varies with t"):
        dm.integrate(dm.Problem(free(lambda q, v, t: [v[0] - np.sin(9 * t)]), q0=[0, 0], t_end=1), method, h=0.1)


def test_the_audit_finds_what_is_declared():
    report = dm.audit(skate(), "del", h=0.05)
    assert report._declared == {"symmetric", "reversible", "constraints"}
    assert all([report.symmetric, report.reversible, report.constraints])
    assert (report.symplectic.holds, report.energy.holds, report.energy_bounded.holds) == (False, False, None)
    report = dm.audit(skate(), "energy-momentum", h=0.05)
    assert report._declared == {"symmetric", "reversible", "constraints", "energy", "energy_bounded"}
    assert all(getattr(report, name) for name in report._declared)
    with pytest.raises(AssertionError, match="false that 'rk4' keeps the constraints"):
        testing.assert_constraints(sleigh(), "rk4", h=0.05)


def test_the_audit_does_not_blame_a_method_for_a_moving_floor():
    system = dm.System(
        2, lambda q, v: (v @ v - q @ q) / 2, velocity_constraints=lambda q, v: [v[0] - q[1] * (1 + v[1])]
    )
    report = dm.audit(dm.Problem(system, q0=[0, 0], v0=[0, 0.5], t_end=1), "energy-momentum", h=0.05)
    assert (report.reversible.holds, report.energy.holds, report.symmetric.holds) == (None, None, True)


@settings(max_examples=3)
@given(testing.problems(testing.systems(nonholonomic=True)))
def test_drawn_systems(problem):
    assert len(problem.system.at(problem.q0, problem.v0).velocity_constraints) == 1
    testing.assert_momentum(problem, "del", h=0.02)
    testing.assert_constraints(problem, "del", h=0.02)
