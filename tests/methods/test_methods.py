"""Each method's order and definition, and methods of a user's own."""

from contextlib import nullcontext

import numpy as np
import pytest

import discmech as dm
from discmech.methods import Stepper, Variational

from support.driven import driven
from support.examples import (
    ALL,
    CONSTRAINED,
    IMPLICIT,
    assert_close,
    double_pendulum,
    kepler,
    pendulum,
    rigid_body,
    slopes,
    spread,
)

FIXED_STEP = [name for name in CONSTRAINED if name != "dop853"]


def simpson(L, q0, middle, q1, h):
    rates = (4 * middle - 3 * q0 - q1) / h, (q1 - q0) / h, (3 * q1 + q0 - 4 * middle) / h
    return h / 6 * (L(q0, rates[0]) + 4 * L(middle, rates[1]) + L(q1, rates[2]))


@pytest.mark.parametrize("method", [*FIXED_STEP, Variational(simpson, nodes=[0.5], order=4)], ids=str)
def test_order_when_everything_depends_on_time(method):
    problem, (q, v) = driven()
    order = dm.methods.get(method).order
    runs = [dm.integrate(problem, method, h={1: 0.002, 2: 0.01, 4: 0.02}[order] / k) for k in (1, 2, 4)]
    assert_close(slopes([np.linalg.norm(run.q[-1] - q) for run in runs]), order, 0.15)
    assert_close(slopes([np.linalg.norm(run.v[-1] - v) for run in runs]), order, 0.15)


@pytest.mark.parametrize("method", FIXED_STEP)
def test_order_of_momenta_and_multipliers(method):
    problem = double_pendulum().replace(t_end=1.0)
    exact, order = dm.integrate(problem, "dop853", h=0.1), dm.methods.get(method).order
    runs = [dm.integrate(problem, method, h=0.01 / k, save_every=10 * k) for k in (1, 2, 4)]
    for name in ("q", "p", "multipliers"):
        assert_close(slopes([abs(getattr(run, name) - getattr(exact, name)).max() for run in runs]), order, 0.15)


def test_dop853_reaches_the_position_of_a_taylor_method():
    exact = [-0.4634090609, -2.1829677367, -3.3196240604, -1.7614484527, -4.0479592035, -5.2784248585]
    coarse, fine = (dm.integrate(double_pendulum(), "dop853", h=h) for h in (15, 0.5))
    assert_close(coarse.q[-1], exact, 1e-9)
    assert np.array_equal(coarse.q, fine.q[::30])
    loose = dm.integrate(double_pendulum(), dm.methods.Dop853(rtol=1e-6, atol=1e-6), h=15)
    assert 1e-6 < abs(loose.q[-1] - exact).max() < 1e-2


@pytest.mark.parametrize("method", ALL)
def test_nothing_assumes_unit_mass(method):
    run = dm.integrate(dm.Problem(dm.System(1, lambda q, v: 5 * v[0] ** 2), q0=[0], v0=[0.1], t_end=1), method, h=0.1)
    assert_close([run.q[-1], run.p[-1]], [[0.1], [1.0]], 3e-16)


def test_one_step_of_each_explicit_method():
    q, v, h = np.array([0.4, 0]), np.array([0, 2.0]), 0.01
    a = lambda q: -q / np.linalg.norm(q) ** 3
    drift = q + h * v + h**2 / 2 * a(q)
    for method, expected in {
        "euler": (q + h * v, v + h * a(q)),
        "semi-implicit-euler": (q + h * (v + h * a(q)), v + h * a(q)),
        "verlet": (drift, v + h / 2 * (a(q) + a(drift))),
    }.items():
        run = dm.integrate(kepler(), method, h=h, t_end=h)
        assert_close([run.q[1], run.v[1]], expected, 5e-16)


def test_shake_has_rattles_positions_and_central_differences():
    shake, rattle = (dm.integrate(double_pendulum(), method, h=0.05, t_end=3) for method in ("shake", "rattle"))
    assert np.array_equal(shake.q, rattle.q)
    assert_close(shake.v[1:-1], (shake.q[2:] - shake.q[:-2]) / 0.1, 5e-14)
    assert_close(shake.v[0], double_pendulum().v0, 1e-14)
    assert abs(np.sum(shake.q[:, :3] * shake.v[:, :3], axis=1)).max() > 1e-2
    assert abs(np.sum(rattle.q[:, :3] * rattle.v[:, :3], axis=1)).max() < 2e-14


@pytest.mark.parametrize("method", ["del", "rattle"])
def test_a_potential_written_as_a_force_gives_the_same_motion(method):
    system = dm.System(2, lambda q, v: 1.25 * v @ v, forces=lambda q, v: -2.5 * q / np.linalg.norm(q) ** 3)
    forced, conservative = (
        dm.integrate(p, method, h=0.02, t_end=2) for p in (kepler().replace(system=system), kepler())
    )
    assert_close(forced.q, conservative.q, 1e-14)


@pytest.mark.parametrize("method", IMPLICIT)
def test_quadratic_drag_starts_from_rest(method):
    system = dm.System(2, lambda q, v: v @ v - 2 * q[1], forces=lambda q, v: -2 * v * np.linalg.norm(v))
    run = dm.integrate(dm.Problem(system, q0=[0, 0], t_end=2), method, h=1e-3)
    assert_close(run.v[:, 1], -np.tanh(run.t), 3e-7)


@pytest.mark.parametrize("contact", [lambda x: np.maximum(-x, 0) ** 2.5, lambda x: np.where(x < 0, x**2, 0)])
def test_a_ball_bounces_on_a_one_sided_potential(contact):
    problem = dm.Problem(dm.System(1, lambda q, v: v @ v - 20 * q[0] - 1e4 * contact(q[0])), q0=[1], t_end=3)
    assert spread(dm.integrate(problem, "del", h=1e-4).energy) < 1e-3
    assert spread(dm.integrate(problem, "energy-momentum", h=1e-3).energy) < 2e-13


@pytest.mark.parametrize("method", ["del", "rattle", "energy-momentum"])
def test_a_charge_gyrates_symmetrically_but_not_reversibly(method):
    system = dm.System(2, lambda q, v: 1.5 * v @ v + 3 * (q[0] * v[1] - q[1] * v[0]))
    problem = dm.Problem(system, q0=[1, 0], v0=[0, 1], t_end=1.0)
    run = dm.integrate(problem, method, h=1e-3)
    assert_close(np.linalg.norm(run.q - [1.5, 0], axis=1), 0.5, 1e-6)
    back = dm.integrate(problem.replace(q0=run.q[-1], v0=run.v[-1], t0=1.0, t_end=0.0), method, h=1e-3)
    assert_close(back.q[-1], [1, 0], 1e-15)
    assert np.linalg.norm(dm.integrate(problem.replace(q0=run.q[-1], v0=-run.v[-1]), method, h=1e-3).q[-1] - [1, 0]) > 1


@pytest.mark.parametrize("method", ["del", "verlet", "rk4"])
def test_energy_over_a_thousand_orbits(method):
    error = abs(dm.integrate(kepler(), method, h=0.02, t_end=2000 * np.pi, save_states=False).energy + 1.25)
    growth = error[-len(error) // 10 :].max() / error[: len(error) // 10].max()
    assert growth > 8 if method == "rk4" else growth < 1.001


@pytest.mark.parametrize("method", ["del", "energy-momentum"])
@pytest.mark.parametrize("mass", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("length", [1e-9, 1.0, 1e9])
def test_newton_stops_soon_at_any_scale(method, mass, length):
    scale = {"m": mass, "length": length, "g": 9.81 * length}
    problem = pendulum(q0=[length, 0, 0], v0=[0, length, 0], parameters=scale)
    for h in 10.0 ** -np.arange(1, 9):
        run = dm.integrate(problem, method, h=h, t_end=200 * h)
        assert run.stats.newton_iterations <= 200 * (8 if h > 0.05 else 4.5)
        assert run.constraint_error.max() <= 1e-15 * length**2
        assert spread(run.momentum["Lz"]) <= 1e-14 * mass * length**2


def test_a_pendulum_swings_by_a_hair_about_the_origin():
    system = dm.System(2, lambda q, v: v @ v / 2 - q[1], constraints=lambda q: q[0] ** 2 + (q[1] - 1) ** 2 - 1)
    run = dm.integrate(dm.Problem(system, q0=[0, 0], v0=[1e-6, 0], t_end=10), h=1e-3)
    assert_close(run.q[:, 0] * 1e6, np.sin(run.t), 1e-6)


def test_long_steps_stay_on_the_near_side():
    run = dm.integrate(pendulum(v0=[0, 9.5, 0], parameters={"g": 0.0}), h=0.1, t_end=10)
    assert_close(np.diff(np.unwrap(np.arctan2(run.q[:, 1], run.q[:, 0]))), np.arcsin(0.95), 1e-13)


def test_energy_momentum_is_exact_near_a_relative_equilibrium():
    run = dm.integrate(kepler().replace(q0=[1, 0], v0=[1e-9, 1], t_end=100), "energy-momentum", h=0.05)
    assert max(spread(run.energy), spread(run.momentum["L"])) < 1e-14


def test_energy_momentum_warns_of_a_term_that_loses_momentum():
    terms = [
        dm.Term(lambda q, v: v[0] @ v[0], [[0], [1], [2]]),
        dm.Term(lambda q, v, k: -k * (q[0] @ np.cross(q[1], q[2])) ** 2, [[0, 1, 2]], name="volume"),
    ]
    system = dm.System((3, 3), terms, symmetries={"Lz": lambda q: np.cross([0, 0, 1], q)}, parameters={"k": 1})
    problem = dm.Problem(system, q0=np.eye(3), v0=np.arange(9).reshape(3, 3) % 4 / 4, t_end=2)
    assert not dm.integrate(problem.replace(parameters={"k": 0}), "energy-momentum", h=0.1).warnings
    with pytest.warns(UserWarning, match="not the momentum 'Lz', because of Lagrangian term 'volume'"):
        run = dm.integrate(problem, "energy-momentum", h=0.1)
    assert spread(run.energy) < 1e-14 < 1e-7 < spread(run.momentum["Lz"])


def test_energy_momentum_merges_kinetic_terms_that_overlap():
    own = dm.Term(lambda q, v, m: m * v[0, 0] ** 2 + np.cos(q[0, 0]), [[0], [1], [2]], parameters={"m": [3, 2, 1]})
    shared = dm.Term(lambda q, v: v[0, 0] * v[1, 0] * np.cos(q[0, 0] - q[1, 0]), [[0, 1], [1, 2]])
    problem = dm.Problem(dm.System((3, 1), [own, shared]), q0=[1, 2, 0], t_end=3)
    run = dm.integrate(problem, "energy-momentum", h=0.01)
    assert spread(run.energy) < 5e-15
    assert_close(run.q, dm.integrate(problem, "dop853", h=0.01).q, 2e-5)


def test_a_users_midpoint_rule_is_del():
    mine = Variational(lambda L, q0, q1, h: h * L(0.5 * q0 + 0.5 * q1, q1 / h - q0 / h), name="mine")
    run = dm.integrate(rigid_body(), mine, h=0.01, t_end=1)
    assert run.method == "mine"
    assert_close(run.q, dm.integrate(rigid_body(), "del", h=0.01, t_end=1).q, 1e-15)


def test_the_rectangle_rule_is_symplectic_euler():
    mine = Variational(lambda L, q0, q1, h: h * L(q0, (q1 - q0) / h))
    assert_close(dm.integrate(kepler(), mine, h=0.01).q, dm.integrate(kepler(), "semi-implicit-euler", h=0.01).q, 1e-13)


def two_springs(as_terms):
    L = lambda q, v: v[0, 0] ** 2 + 2 * v[1, 0] ** 2 - q[0, 0] ** 4 - q[1, 0] ** 2
    terms = [
        dm.Term(lambda q, v: v[0, 0] ** 2 - q[0, 0] ** 4, [[0]]),
        dm.Term(lambda q, v: 2 * v[0, 0] ** 2 - q[0, 0] ** 2, [[1]]),
    ]
    forces = lambda q, v, t: np.sin(t) - 0.1 * v
    system = dm.System((2, 1), terms if as_terms else L, forces=[dm.Term(forces, [[0], [1]])] if as_terms else forces)
    return dm.Problem(system, q0=[1, 0.5], v0=[0, 1], t_end=1)


@pytest.mark.parametrize(
    "rule",
    [
        lambda L, a, b, h: h * L((a + b) / 2, (b - a) / h) * (1 + h**2 * L(a, (b - a) / h)),
        lambda L, a, b, h: h * L((a + b) / 2, (b - a) / h) + h * np.sum((b - a) ** 2),
        lambda L, a, b, h: h * L((a + b) / 2 + h * (b - a)[::-1], (b - a) / h),
    ],
)
def test_a_rule_that_is_not_a_quadrature_gets_the_whole_lagrangian(rule):
    terms, whole = (dm.integrate(two_springs(form), Variational(rule), h=0.01).q for form in (True, False))
    assert_close(terms, whole, 1e-15)
    assert 1e-6 < abs(terms - dm.integrate(two_springs(True), "del", h=0.01).q).max() < 1e-3


def test_a_rule_may_treat_each_coordinate_in_its_own_way():
    rule = lambda L, a, b, h: h * L(np.vstack([a[0], (a[1] + b[1]) / 2]), (b - a) / h)
    problem = two_springs(True).replace(system=dm.System((2, 1), lambda q, v: np.sum(v**2 - q**4)))
    run = dm.integrate(problem, Variational(rule), h=0.01)
    assert_close(run.q[:, 0], dm.integrate(problem, "semi-implicit-euler", h=0.01).q[:, 0], 1e-15)
    assert_close(run.q[:, 1], dm.integrate(problem, "del", h=0.01).q[:, 1], 1e-15)


def test_stages_on_a_quaternion_have_order_four():
    exact = dm.integrate(rigid_body(), "dop853", h=1, t_end=1).q[-1]
    method = Variational(simpson, nodes=[0.5])
    runs = [dm.integrate(rigid_body(), method, h=h, t_end=1) for h in (0.1, 0.05, 0.025)]
    assert_close(slopes([abs(run.q[-1] - exact).max() for run in runs]), 4, 0.1)
    assert spread(runs[0].momentum["Lz"]) < 2e-14


def test_a_stepper_is_run_as_written():
    def leapfrog(system, t, q, p, h):
        p += h / 2 * system.at(q, 0 * q, t).dL_dq
        q += h * np.linalg.solve(system.at(q, 0 * q, t).mass_matrix, p)
        return q, p + h / 2 * system.at(q, 0 * q, t + h).dL_dq

    mine, verlet = (dm.integrate(kepler(), m, h=0.03, t_end=1, save_every=7) for m in (Stepper(leapfrog), "verlet"))
    for name in ("t", "q", "v", "p", "energy"):
        assert_close(getattr(mine, name), getattr(verlet, name), 1e-14)


def test_a_steppers_drift_is_reported_and_a_singular_mass_is_no_obstacle():
    run = dm.integrate(pendulum(), Stepper(lambda system, t, q, p, h: (q, p + h * q)), h=0.5)
    assert_close(run.p[-1], [1, 1.7, 0], 1e-15)
    run = dm.integrate(rigid_body(), Stepper(lambda system, t, q, p, h: (q, 2 * p)), h=1, t_end=1)
    assert_close(run.v[-1], 2 * rigid_body().v0, 1e-14)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda system, t, q, p, h: (q, p * (np.nan if t > 0.25 else 1)), r"p\[0\] is nan"),
        (lambda system, t, q, p, h: q if t > 0.25 else (q, p), r"must return \(q, p\)"),
        (lambda system, t, q, p, h: (q, p / int(t < 0.25) if t < 0.25 else 1 / 0), "ZeroDivisionError"),
    ],
)
def test_a_stepper_that_fails_keeps_the_run(step, cause):
    with pytest.raises(dm.StepError, match=cause) as caught:
        dm.integrate(kepler(), Stepper(step), h=0.1)
    assert len(caught.value.trajectory.t) == 4


REFUSED = {
    "'verlet' cannot keep constraints": (pendulum, "verlet"),
    "constant or can be inverted": (rigid_body, "energy-momentum"),
    "quadratic in v": (
        lambda: kepler().replace(system=dm.System(2, lambda q, v: np.cosh(v).sum())),
        "energy-momentum",
    ),
    "Did you mean 'rattle'": (pendulum, "ratle"),
    "Wrap a discrete Lagrangian": (pendulum, simpson),
    r"approach h L\(q, v\)": (pendulum, Variational(lambda L, a, b, h: L(a, (b - a) / h))),
    "for a short step": (pendulum, Variational(lambda L, a, b, h: h * L(a, b - a))),
    "where L was": (pendulum, Variational(lambda L, a, b, h: h * L(a, (b - a) / h) ** 2)),
    "stage1": (pendulum, Variational(lambda L, a, b, h: h * L(a, (b - a) / h), nodes=[0.5])),
    "does not determine its stages": (
        pendulum,
        Variational(lambda L, a, m, b, h: h * L(m, (b - a) / h), nodes=[0.5]),
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_method_that_does_not_apply_says_why(message):
    problem, method = REFUSED[message]
    with pytest.raises(dm.ModelError, match=message):
        dm.integrate(problem(), method, h=0.01)


def test_a_heavy_body_far_away_hides_nothing():
    system = dm.System(3, lambda q, v: 6e24 * v[0] ** 2 + v[1:] @ v[1:], constraints=lambda q: q[1:] @ q[1:] - 1)
    problem = dm.Problem(system, q0=[6.4e6, 1, 0], v0=[1, 0, 3], t_end=5)
    assert dm.integrate(problem, h=0.1).constraint_error.max() < 1e-9
    with pytest.raises(dm.StepError):
        dm.integrate(problem.replace(v0=[1, 0, 15]), h=0.1)


@pytest.mark.parametrize("method", ["del", "energy-momentum"])
def test_every_step_of_a_stiff_hertz_contact_is_solved(method):
    system = dm.System(1, lambda q, v: v @ v / 2 - q[0] - np.where(q[0] < 0, 1e3 * (-q[0]) ** 1.5, 0))
    # The steps are too long for the contact, so 'del' gains energy at its bounces.
    with pytest.warns(dm.ModelWarning, match="conserves energy") if method == "del" else nullcontext():
        runs = [dm.integrate(dm.Problem(system, q0=[x], t_end=50), method, h=0.01) for x in np.linspace(0.5, 1.5, 20)]
    for run in runs:
        assert run.q.min() > -0.1
        assert method == "del" or spread(run.energy) < 1e-13


@pytest.mark.parametrize("method", ["shake", "energy-momentum"])
def test_a_last_step_of_almost_nothing_changes_almost_nothing(method):
    whole, longer = (dm.integrate(double_pendulum(), method, h=0.01, t_end=t) for t in (1, 1 + 1e-14))
    assert len(longer.t) == len(whole.t) + 1
    assert_close(longer.energy[-1], whole.energy[-1], 1e-4 if method == "shake" else 1e-12)
    assert_close(longer.v[-1], whole.v[-1], 2e-3 if method == "shake" else 1e-9)


def test_a_rule_is_checked_at_rest_and_at_any_time_scale():
    system = dm.System(1, lambda q, v, k: (v @ v - k * q @ q) / 2, parameters={"k": 1e10})
    problem = dm.Problem(system, q0=[1], t_end=1e-4)
    exact = lambda L, a, b, h: 1e5 * ((a @ a + b @ b) * np.cos(1e5 * h) - 2 * a @ b) / (2 * np.sin(1e5 * h))
    run = dm.integrate(problem, Variational(exact), h=1e-5)
    assert_close(run.q[:, 0], np.cos(1e5 * run.t), 1e-14)
    with pytest.raises(dm.ModelError, match="must approach"):
        dm.integrate(problem, Variational(lambda L, a, b, h: (b - a) @ (b - a) / h - h * 5e9 * a @ a), h=1e-6)


def test_dop853_follows_tiny_motions_and_gives_up_on_dry_friction(monkeypatch):
    monkeypatch.setattr("discmech._methods.runge_kutta.dop853._WATCH", 200)
    run = dm.integrate(dm.Problem(dm.System(1, lambda q, v: v @ v - q @ q), q0=[1e-15], t_end=30), "dop853", h=1)
    assert_close(1e15 * run.q[:, 0], np.cos(run.t), 3e-11)
    sliding = dm.System(1, lambda q, v: v @ v / 2, forces=lambda q, v: -np.sign(v))
    with pytest.raises(dm.StepError, match="stuck at t = 1") as caught:
        dm.integrate(dm.Problem(sliding, q0=[0], v0=[1], t_end=2), "dop853", h=0.3)
    assert len(caught.value.trajectory.t) == 4
