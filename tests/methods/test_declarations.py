"""Every method does what it declares, on a system and on a mechanism, and the manual says the same."""

from functools import cache
from pathlib import Path

import all_methods
import numpy as np
import pytest

import discmech as dm
from discmech import testing
from discmech._methods.registry import METHODS
from discmech._methods.splitting.method import Splitting
from discmech._studies.inputs import method_table
from discmech.methods import Composition, Galerkin, InJointSpace, Projected, SequentialImpulse, Stepper, Variational

from support.driven import driven
from support.examples import assert_close, double_pendulum, kepler, slopes, spread
from support.loops import andrews_error

COMPOSED = [Composition("rattle", order=order) for order in (4, 6, 8, 10)]
EVERY = [*METHODS.values(), *COMPOSED]


gimbal = cache(all_methods.pendulum)


@cache
def to_converge(kind, *, constrained, speed):
    """A problem, and a reference run with a row at every time that the studies compare."""
    if kind == "system":
        problem = (double_pendulum() if constrained else kepler()).replace(t_end=1.6)
    elif constrained:
        problem = gimbal()
    else:
        problem = dm.Mechanism([dm.Body("b", 2.0, [1, 2, 2.5], angular_velocity=[1, 2, 3])]).problem(t_end=1.6)
    problem = problem if speed == 1 else problem.replace(v0=problem.v0 * speed)
    return problem, dm.integrate(problem, Composition("del", order=8), h=2e-3)


@pytest.mark.parametrize("method", [m for m in EVERY if m.preserves], ids=lambda m: m.name)
def test_every_declared_property(method):
    problem = double_pendulum() if "constraints" in method.preserves else kepler()
    problem = gimbal() if isinstance(method, InJointSpace) else problem
    for claim in sorted(method.preserves):
        getattr(testing, f"assert_{claim}")(problem, method, h=1e-3)


@pytest.mark.parametrize(
    "method", [METHODS["del"], METHODS["energy-momentum"], METHODS["galerkin4"], COMPOSED[0]], ids=str
)
def test_the_exact_properties_on_a_mechanism(method):
    for claim in sorted(method.preserves - {"energy_bounded"}):
        getattr(testing, f"assert_{claim}")(gimbal(), method, h=1e-3)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        pytest.param(kind, method, id=f"{kind}-{method.name}")
        for kind in ("system", "mechanism")
        for method in EVERY
        if method.name != "dop853"
        and not isinstance(method, Splitting if kind == "mechanism" else InJointSpace | SequentialImpulse)
    ],
)
def test_every_declared_order(method, kind):
    constrained = not (method.name == "verlet" or isinstance(method, Splitting))
    speed = 2.5 if (kind, method.order) == ("system", 10) else 1
    problem, reference = to_converge(kind, constrained=constrained, speed=speed)
    quantities = ["q", "p", "multipliers"] if constrained else ["q", "p"]
    if method.name == "projected-rk45":
        method = Projected(accuracy=1.0)  # so that each h is one step
    # At a high order, few steps lie between where the leading error term takes over and round-off.
    counts = {
        1: [800, 1600, 3200],
        2: [80, 160, 320],
        4: [40, 80, 160],
        5: [320, 400, 500],
        6: [32, 50, 80],
        8: [40, 50, 64],
        10: [20, 25, 32],
    }
    if kind == "mechanism":
        counts[8] = [25, 32, 40]
    elif method.order == 10:
        counts[10] = [84, 94, 106]
    h, tolerance = 1.6 / np.array(counts[method.order]), 0.3 if method.order <= 6 else 0.6
    testing.assert_order(problem, method, h=h, quantities=quantities, tolerance=tolerance, reference=reference)


@pytest.mark.parametrize(
    "method", [Galerkin(2), Galerkin(3), Galerkin(4), Composition("del", order=4), *COMPOSED[1:3]], ids=str
)
def test_forces_and_moving_constraints_keep_a_high_order(method):
    problem, (q, v) = driven()
    counts = {4: (20, 40), 6: (10, 20), 8: (7, 14)}[method.order]
    errors = [
        abs(np.hstack([run.q[-1] - q, run.v[-1] - v])).max()
        for run in (dm.integrate(problem, method, h=1 / n) for n in counts)
    ]
    assert_close(slopes(errors), method.order, 0.3 if method.order <= 6 else 0.6)


def test_degree_one_is_del_and_degree_five_has_order_ten():
    assert_close(dm.integrate(kepler(), Galerkin(1), h=0.05).q, dm.integrate(kepler(), "del", h=0.05).q, 1e-13)
    problem = dm.models.kepler(0.3).replace(t_end=2 * np.pi)
    errors = [abs(dm.integrate(problem, Galerkin(5), h=2 * np.pi / n).q[-1] - problem.q0).max() for n in (12, 24)]
    assert_close(slopes(errors), 10, 0.6)


def test_galerkin_leaves_a_thin_rods_spin_alone():
    def tip(axial):
        rod = dm.Body("rod", 1, [axial, 1 / 12, 1 / 12], [0.5, 0, 0])
        mechanism = dm.Mechanism([rod], [dm.joints.Spherical("ground", "rod", at=[0, 0, 0], name="ball")])
        problem = mechanism.problem(t_end=1, joint_velocities={"ball": [0, 0, 2]})
        return dm.integrate(problem, "galerkin4", h=0.01).body("rod").position

    assert_close(tip(0), tip(0.01), 1e-6)


def test_andrews_published_angles_to_eight_digits():
    assert (
        andrews_error(dm.integrate(dm.models.andrews(), Composition("del", order=8), h=2.5e-5, save_every=10**6)) < 1e-8
    )


def test_the_outer_solar_system_to_seven_digits():
    # Jupiter, Pluto and the Sun after 500,000 days, from a public test driver for these data.
    published = [
        [7.766584086800482, 0.2531065754551048, -0.09410571402013185],
        [31.78592511375764, 38.63618958160644, 3.192794169732889],
        [3.084118473380683, -1.227726356581642, -0.6162537634647217],
    ]
    run = dm.integrate(dm.models.outer_solar_system(), Composition("verlet", order=8), h=50, save_every=10**6)
    np.testing.assert_allclose(run.q[-1, [0, 4, 5]], published, rtol=1e-8)
    assert_close(run.energy, -3.215453183208e-8, 1e-20)


def test_the_figure_of_eight_closes():
    problem = dm.models.figure_eight()
    run = dm.integrate(problem, "galerkin8", h=problem.t_end / 200)
    assert_close([run.q[-1], run.v[-1]], [problem.q0, problem.v0], 1e-12)
    assert_close(run.energy[0], -1.28714199563185, 1e-14)


def test_the_other_classical_models():
    assert_close(dm.integrate(dm.models.henon_heiles(0.1), "galerkin6", h=0.05).energy, 0.1, 1e-11)
    run = dm.integrate(dm.models.charge_in_magnetic_field(), "galerkin6", h=0.05)
    assert_close(np.linalg.norm(run.q[:, :2] - [1.5, 0], axis=1), 0.5, 1e-12)
    # The stiff springs trade their energy, whose sum stays near 1.
    run = dm.integrate(dm.models.fermi_pasta_ulam(), "verlet", h=1e-3, save_every=100)
    stiff = (np.diff(run.v[..., 0])[:, ::2] ** 2 + 2500 * np.diff(run.q[..., 0])[:, ::2] ** 2) / 4
    assert_close(stiff.sum(axis=1), 1, 0.1)
    assert stiff[0, 2] == 0 and stiff[:, 2].max() > 0.8


@pytest.mark.parametrize("method", ["galerkin8", Composition("verlet", order=8)], ids=str)
def test_a_million_steps_of_order_eight_stay_at_round_off(method):
    run = dm.integrate(kepler(), method, h=5e-3, t_end=5e3, save_every=1000, save_states=False)
    assert spread(run.energy) < 3e-14


def test_a_composition_resumes_and_fails_cleanly():
    method = Composition("del", order=4)
    whole, first = (dm.integrate(double_pendulum(), method, h=0.05, t_end=t) for t in (2, 1.01))
    assert np.array_equal(dm.integrate(double_pendulum(), method, h=0.05, t_end=2, resume=first).q[1:], whole.q[21:])
    wall = dm.Problem(dm.System(1, lambda q, v: v @ v - 1e-9 * np.sqrt(q[0])), q0=[0.57], v0=[-1], t_end=1)
    with pytest.raises(dm.StepError) as caught:
        dm.integrate(wall, method, h=0.1, save_every=100)
    assert_close([caught.value.time, caught.value.trajectory.q[-1, 0]], [0.5, 0.07], 1e-9)


def test_own_weights_and_own_methods_compose():
    def leapfrog(system, t, q, p, h):
        p = p + h / 2 * system.at(q, 0 * q).dL_dq
        q = q + h * p / 2.5
        return q, p + h / 2 * system.at(q, 0 * q).dL_dq

    assert_close(
        dm.integrate(kepler(), Composition("rk4", weights=[0.5, 0.5]), h=0.02).q[-1],
        dm.integrate(kepler(), "rk4", h=0.01).q[-1],
        1e-9,
    )
    mine = Variational(lambda L, a, b, h: h / 2 * (L(a, (b - a) / h) + L(b, (b - a) / h)))
    runs = [
        dm.integrate(kepler(), Composition(base, order=6), h=0.1, t_end=1).q
        for base in ("verlet", mine, Stepper(leapfrog))
    ]
    assert_close(runs[1:], [runs[0]] * 2, 1e-13)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("order of 4, 6, 8 or 10", lambda: Composition("del", order=5)),
        ("'rk4' is not", lambda: Composition("rk4", order=6)),
        ("sum to 1", lambda: Composition("del", weights=[0.5, 0.6])),
        ("no step from", lambda: Composition("shake", order=4)),
        (
            "does not raise its order",
            lambda: dm.integrate(double_pendulum(), Composition("energy-momentum", order=4), h=1),
        ),
        ("degree must be a positive", lambda: Galerkin(0)),
    ],
)
def test_bad_methods(message, make):
    with pytest.raises(dm.ModelError, match=message):
        make()


def test_the_manuals_table_is_the_declarations():
    assert method_table().markdown() in (Path(__file__).parents[2] / "docs/methods.md").read_text("utf-8")
