"""A run that meets a limit says so, once, and a sound run says nothing."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import discmech as dm
from discmech._model.jumps import may_jump

from support.examples import assert_close, assert_same_run, kepler, pendulum


def warned(match, problem, *arguments, **options):
    with pytest.warns(dm.ModelWarning, match=match) as caught:
        run = dm.integrate(problem, *arguments, **options)
    assert [(str(x.message), x.filename) for x in caught] == [(text, __file__) for text in run.warnings]
    assert len(caught) == 1
    return run


def in_potential(V, **start):
    system = dm.System(2, lambda q, v: 1.3 * v[0] ** 2 / 2 + 0.6 * v[1] ** 2 / 2 - V(q))
    return dm.Problem(system, **{"q0": [0.1, 0.2], "v0": [3, 0], "t_end": 1} | start)


def step(q):
    return np.where(q[0] > 1, 10, 0) + np.cos(q[0] * q[1])


def cut_off(q, shifted):
    r = np.linalg.norm(q + 0.9)
    return np.where(r < 2.5, 4 * (r**-12 - r**-6) - shifted * 4 * (2.5**-12 - 2.5**-6), 0)


@pytest.mark.parametrize(
    "method", ["del", "verlet", "galerkin4", "rk4", "dop853", "projected-rk45", dm.methods.Composition("del", order=4)]
)
def test_a_jump_in_the_potential_is_reported_once_it_is_crossed(method):
    problem = in_potential(step)
    assert not dm.integrate(problem, method, h=0.01, t_end=0.25).warnings
    warned(r"Near t = 0\.[23]\d* the run crossed a jump of 10 in the Lagrangian", problem, method, h=0.01)


@pytest.mark.parametrize(
    ("V", "size"),
    [
        (lambda q: np.where(abs(q[0] - 1) < 0.1, 2, 0), "2"),  # both ends of the run are outside it
        (lambda q: np.where((q[0] > 1) & (abs(q[1] - 0.2) < 1e-6), 3, 0), "3"),
        (lambda q: cut_off(q, shifted=False), "0.0163"),
        (lambda q: 0.1 * (q[0] % 1), "0.1"),
        (lambda q: 0.1 * np.fmod(q[0], 1), "0.1"),
        (lambda q: np.sign(q[0] - 3.09), "2"),  # in the last step
        (lambda q: 0.01 * np.arctan2(q[0] - 1, q[1] - 1), "0.0628"),
    ],
)
def test_every_kind_of_jump_is_found_whatever_is_saved(V, size):
    warned(f"a jump of {size} in", in_potential(V), "verlet", h=0.01, save_every=10**6, save_states=False)


@pytest.mark.parametrize(
    "V",
    [
        lambda q: np.maximum(q[0] - 1, 0) ** 1.5,
        lambda q: np.where(q[0] > 1, (q[0] - 1) ** 2, 0),
        lambda q: np.sign(q[0] - 1) * (q[0] - 1),
        lambda q: (q[0] - np.rint(q[0])) ** 2,
        lambda q: ((q[0] + 1) % 2 - 1) ** 2,
        lambda q: np.cos(np.arctan2(q[0] - 1, q[1] - 1)),
        lambda q: cut_off(q, shifted=True),
        lambda q: dm.spline(np.arange(9) / 2, np.sin(np.arange(9)))(q[0]),
    ],
)
def test_a_continuous_potential_with_switches_is_not_even_followed(V):
    assert not may_jump(in_potential(V).system._bound.model.lagrangian[0])


@pytest.mark.parametrize("method", ["galerkin8", "dop853"])
def test_a_small_jump_on_a_steep_curve_is_reported(method):
    problem = in_potential(lambda q: 50 * q[0] ** 2 + np.where(q[0] > 0.3, 1e-3, 0) + abs(q[0]), q0=[1, 0], v0=[0, 0])
    warned("a jump of 0.001 in", problem, method, h=0.1)


def test_a_step_of_ones_own_may_refract_or_wrap():
    def refracting(system, t, q, p, h):
        slower = np.sqrt(p**2 - 0.6) if q[0] <= 1 < q[0] + h * p[0] else p
        return q + h * p, slower

    def wrapping(system, t, q, p, h):
        p = p - h / 2 * np.sin(q)
        q = (q + h * p) % (2 * np.pi)
        return q, p - h / 2 * np.sin(q)

    ledge = dm.Problem(dm.System(1, lambda q, v: v @ v / 2 - np.where(q[0] > 1, 0.3, 0)), q0=[0], v0=[1], t_end=2)
    assert not dm.integrate(ledge, dm.methods.Stepper(refracting), h=0.07).warnings
    swing = dm.Problem(dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0])), q0=[-1], t_end=1)
    assert not dm.integrate(swing, dm.methods.Composition(dm.methods.Stepper(wrapping), order=4), h=0.1).warnings


def test_a_jump_in_the_mass_is_reported():
    system = dm.System(1, lambda q, v: np.where(q[0] > 1, 3, 1) * v @ v / 2)
    warned("a jump of 4 in", dm.Problem(system, q0=[0.005], v0=[2], t_end=1), "rk4", h=0.01)


def test_a_jump_of_no_height_or_with_a_handler_is_sound():
    system = dm.System(1, lambda q, v, a: v @ v / 2 - abs(q[0] - 1) - np.where(q[0] > 1, a, 0), parameters={"a": 0.0})
    assert not dm.integrate(dm.Problem(system, q0=[0], v0=[3], t_end=1), "verlet", h=0.01).warnings
    refraction = dm.Event(lambda q, v: q[0] - 1, handler=lambda q, v, a: (q, np.sqrt(v**2 - 2 * a)))
    problem = dm.Problem(system, q0=[0], v0=[3], t_end=1, events=[refraction], parameters={"a": 2})
    assert not dm.integrate(problem, "verlet", h=0.01).warnings


def test_a_jump_is_found_in_one_instance_of_a_term_and_in_a_mechanism():
    wall = dm.Term(lambda q, v: v[0] @ v[0] - np.where(q[0, 0] > 1, 4, 0), [[0], [1], [2]], name="wall")
    problem = dm.Problem(dm.System((3, 1), [wall]), q0=[0, 0, 0], v0=[0, 0, 2], t_end=1)
    warned(r"jump of 4 in Lagrangian term 'wall' \(instance 2", problem, h=0.01)
    ledge = dm.forces.Potential(lambda hinge: np.where(hinge.position > 0.2, 1, 0), joints="hinge", name="ledge")
    for method in ("rattle", "joint-rk4"):
        warned("jump of 1 in the force 'ledge'", arm(forces=[ledge]), method, h=0.01)


def arm(limits=None, **options):
    body = dm.Body("arm", 1.0, [0.02, 0.1, 0.1], [0.5, 0, 0])
    hinge = dm.joints.Revolute("ground", "arm", at=[0, 0, 0], axis=[0, 1, 0], limits=limits, name="hinge")
    return dm.Mechanism([body], [hinge], **options).problem(t_end=0.5)


def test_watching_changes_no_bit():
    assert_same_run(warned("'hinge' reached", arm((-1, 0.3)), h=0.01), dm.integrate(arm(), h=0.01))


def near_the_pole():
    system = dm.System(2, lambda q, v: (v[0] ** 2 + np.sin(q[0]) ** 2 * v[1] ** 2) / 2 + np.cos(q[0]))
    return dm.Problem(system, q0=[0.8, 0.5], v0=[0, 0.001], t_end=20)


@pytest.mark.parametrize("options", [{}, {"save_every": 10**6, "save_states": False}])
def test_lost_energy_is_reported(options):
    run = warned("'galerkin4' should keep its error bounded", near_the_pole(), "galerkin4", h=1 / 60, **options)
    assert np.ptp(run.energy) > 1


def test_an_unstable_step_loses_the_energy_and_a_baseline_claims_nothing():
    problem = in_potential(lambda q: q @ q / 2, t_end=50)
    warned("was lost by t", problem, "verlet", h=1.6)
    assert np.ptp(dm.integrate(problem, "euler", h=0.5).energy) > 1e3


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_a_bounded_error_is_no_loss_even_between_two_rows_at_rest(scale):
    problem = dm.Problem(dm.System(1, lambda q, v: v @ v / 2 - q @ q / 2 + 7 * scale**2), q0=[scale], t_end=2 * np.pi)
    for h in (0.01, 0.7):
        assert not dm.integrate(problem, "verlet", h=h, save_every=10**6).warnings


def test_energy_is_not_judged_at_rest_or_where_it_is_zero_by_cancellation():
    assert not dm.integrate(pendulum(q0=[0, 0, -1], v0=[0, 0, 0]), h=0.1).warnings
    light = dm.System(2, lambda q, v: (v[1] ** 2 - (1 + np.exp(-(q[1] ** 2))) * v[0] ** 2) / 2)
    run = dm.integrate(dm.Problem(light, q0=[0, -7], v0=[1, 1], t_end=14), h=0.1)
    assert np.ptp(run.energy) > 1e-5 and not run.warnings


def test_energy_is_judged_once_the_forces_are_turned_off():
    system = dm.System(2, lambda q, v: v @ v / 2 + (q @ q) ** -0.5, forces=lambda q, v, c: -c * v, parameters={"c": 0})
    warned("was lost", dm.Problem(system, q0=[1, 0], v0=[0, 0.1], t_end=3), "verlet", h=0.01)
    decaying = dm.Problem(system, q0=[1, 0], v0=[0, 1], t_end=3, parameters={"c": 0.3})
    assert not dm.integrate(decaying, "verlet", h=0.001).warnings


def test_energy_is_not_judged_by_rounding_or_by_a_first_step():
    left = dm.methods.Variational(lambda L, q0, q1, h: h * L(q1, (q1 - q0) / h))
    system = dm.System(2, lambda q, v: v @ v - (q[0] - q[1]) ** 4)
    assert not dm.integrate(dm.Problem(system, q0=[1e8, 1e8 + 1], t_end=1e-4), left, h=1e-5).warnings
    assert not dm.integrate(dm.Problem(system, q0=[0, 1], t_end=0.01), left, h=0.01).warnings


@pytest.mark.parametrize("method", ["del", "rattle", "rk4"])
def test_a_touch_of_spheres_that_the_step_does_not_resolve_is_reported(method):
    ball = dm.Body("ball", 1, [1e-3] * 3, [0, 0, 0.0503], velocity=[0, 0, -1], shapes=[dm.shapes.Sphere(0.05)])
    steel = dm.forces.HertzContact("ball", modulus=200e9, dissipation=0.08, name="steel")
    push = dm.forces.Wrench("ball", force=[2000, 0, 0])
    mechanism = dm.Mechanism([ball], forces=[steel], ground=[dm.shapes.Plane()])
    warned("too long for a touch of 'steel'", mechanism.problem(t_end=0.005), method, h=1e-3)
    assert not dm.integrate(mechanism.replace(forces=[steel, push]).problem(t_end=0.005), method, h=1e-5).warnings


def turning(V, **options):
    system = dm.System(2, lambda q, v: v @ v / 2 - V(q), symmetries={"L": lambda q: [-q[1], q[0]]}, **options)
    return dm.Problem(system, q0=[1, 0], v0=[0, 1], t_end=5)


@pytest.mark.parametrize("method", ["del", "rk4"])
def test_a_false_symmetry_is_reported(method):
    warned("symmetry 'L' is false.*changes the Lagrangian", turning(lambda q: q[1]), method, h=0.01, save_states=False)
    ellipse = turning(lambda q: 0, constraints=lambda q: q[0] ** 2 + 2 * q[1] ** 2 - 1)
    warned("symmetry 'L' is false.*changes constraint 0", ellipse, method, h=0.01)


def test_a_symmetry_that_fails_only_on_the_way_is_reported():
    warned("'L' is false", turning(lambda q: 50 * np.maximum(q[1] - 2, 0) ** 2), h=0.01)


def test_a_true_symmetry_is_not_blamed_for_a_method_or_a_force():
    for problem, method in ((kepler(), "euler"), (pendulum(), "euler"), (dm.models.rigid_body(), "euler")):
        run = dm.integrate(problem, method, h=0.01, t_end=1)
        assert max(map(np.ptp, run.momentum.values())) > 1e-4 and not run.warnings
    assert not dm.integrate(turning(lambda q: (q @ q) ** 2, forces=lambda q, v: -v), h=0.01).warnings


@pytest.mark.parametrize("start", [[1, 0], [np.cos(1), np.sin(1)], [0.7071068, 0.7071068]])
@pytest.mark.parametrize("method", ["del", "rk4"])
def test_a_squared_constraint_is_refused(start, method):
    system = dm.System(2, lambda q, v: v @ v / 2 - q[1], constraints=lambda q: (q @ q - 1) ** 2)
    with pytest.raises(dm.ModelError, match=r"gradient of constraint 0 vanishes.*changes sign"):
        dm.integrate(dm.Problem(system, q0=start, t_end=1, project=True), method, h=0.01)


def test_a_start_where_branches_cross_warns_and_a_flat_row_that_is_implied_does_not():
    def problem(constraints):
        system = dm.System(3, lambda q, v: v @ v / 2, constraints=constraints)
        return dm.Problem(system, q0=[0, 0, 0], v0=[0, 0, 1], t_end=1)

    warned("any of its branches", problem(lambda q: q[0] * q[2]), h=0.1)
    run = dm.integrate(problem(lambda q: [q[0], q[1], q[0] * q[1], 0 * q[2]]), h=0.1)
    assert_close(run.q[-1], [0, 0, 1], 1e-15)


@pytest.mark.parametrize("method", ["rk4", "dop853"])
def test_a_drive_with_a_kink_is_lost_by_accelerations_alone(method):
    problem = arm(constraints=[dm.constraints.Prescribed("hinge", lambda t: np.minimum(t, 0.2), name="drive")])
    warned("away from the constraint 'drive'.*kink", problem, method, h=0.01)
    assert_close(dm.integrate(problem, h=0.01).joint("hinge").position[-1], 0.2, 1e-14)


def test_drift_is_reported_only_once_it_is_gross():
    assert dm.integrate(pendulum(), "euler", h=0.01).constraint_error[-1] > 0.01
    for x in (0, 100):
        system = dm.System(
            2, lambda q, v: v @ v / 2 - 9.81 * q[1], constraints=lambda q, x=x: np.hypot(q[0] - x, q[1]) - 1
        )
        warned("does not enforce constraints", dm.Problem(system, q0=[x + 1, 0], t_end=10), "euler", h=0.01)
    driven = dm.System(1, lambda q, v: v @ v, constraints=lambda q, t: q[0] - np.sin(t))
    assert not dm.integrate(dm.Problem(driven, q0=[0], v0=[1], t_end=2 * np.pi), "rk4", h=0.1).warnings


def test_units_that_are_far_too_large_are_reported():
    problem = dm.Problem(dm.System(1, lambda q, v: v @ v - q @ q), q0=[1e-10], t_end=10)
    warned("Give dm.methods.Projected units", problem, "projected-rk45", h=1)
    for method, h in ((dm.methods.Projected(units=1e-10), 1), ("projected-rk45", 0.01)):
        assert_close(dm.integrate(problem, method, h=h).q[-1] * 1e10, np.cos(10), 1e-8)


def test_units_are_not_blamed_for_noise_at_rest():
    system = dm.System(1, lambda q, v: v @ v / 2 - 50 * (q[0] - 0.0981) ** 2 - 9.81 * q[0])
    run = dm.integrate(dm.Problem(system, q0=[0], t_end=30), "projected-rk45", h=0.5)
    assert run.q.any() and not run.warnings


def test_one_long_function_is_pointed_to_terms_before_it_compiles():
    wave = dm.System(1000, lambda q, v: v @ v / 2 - np.sum((np.roll(q, 1) - q) ** 2) / 2)
    with pytest.raises(dm.ModelWarning, match=r"one function of 1,000 coordinates.*dm\.Term"):
        dm.integrate(dm.Problem(wave, q0=np.sin(np.arange(1000)), t_end=1), h=0.1)


def test_warnings_are_saved_and_one_that_is_raised_holds_the_run(tmp_path):
    with pytest.raises(dm.ModelWarning) as caught:
        dm.integrate(in_potential(step), "verlet", h=0.01)
    caught.value.trajectory.save(tmp_path / "run.npz")
    run = dm.load(tmp_path / "run.npz")
    assert run.t[-1] == 1 and run.warnings == (str(caught.value),)


@pytest.mark.parametrize("count", [2, 400], ids=["alone", "in lanes"])
def test_an_ensemble_warns_once_and_each_member_as_it_would_alone(count):
    problem = in_potential(step, t_end=100.005)
    problems = [problem.replace(q0=[0.1, 0], v0=[(-1) ** (k + 1), 0]) for k in range(count)]
    with pytest.warns(dm.ModelWarning, match=rf"{count // 2} of the {count} runs.*problems\[1\]") as caught:
        runs = dm.ensemble(problems, "verlet", h=0.01, save_every=5000, executor=ThreadPoolExecutor(1))
    assert len(caught) == 1
    with warnings.catch_warnings(action="ignore"):
        alone = [dm.integrate(problem, "verlet", h=0.01, save_every=5000).warnings for problem in problems[:2]]
    assert [run.warnings for run in runs] == alone * (count // 2)


@pytest.mark.parametrize("given", ["lagrangian", "hamiltonian"])
def test_a_system_that_rests_on_its_constraint_has_not_drifted(given):
    functions = {"lagrangian": lambda q, v: 0.65 * v @ v - 9.81 * q[1], "hamiltonian": lambda q, p: p @ p + 9.81 * q[1]}
    bowl = dm.System(2, constraints=lambda q: [0.7 * q[1] - q[0] ** 2], **{given: functions[given]})
    for method in ("euler", "rk4", "dop853"):
        run = dm.integrate(dm.Problem(bowl, q0=[0, 0], t_end=1), method, h=0.01)
        assert np.abs(run.q).max() < 1e-25
        assert not run.warnings
