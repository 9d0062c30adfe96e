"""Steps that are written for one stage, against the same steps written out for all their stages."""

from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech._methods.variational.analysis import Analysis
from discmech._solve.staged.newton import StagedNewton
from discmech.methods import Galerkin, Variational

from support.driven import driven
from support.examples import assert_close, double_pendulum


def written_out(monkeypatch):
    monkeypatch.setattr(Analysis, "stagewise", lambda self: None)


def exact_jacobian_alone(monkeypatch):
    def skipped(self, allowed):
        return self.failed.memory.assign({self.failed: 1, self.iterations: 0})

    monkeypatch.setattr(StagedNewton, "_quasi_newton_by_stage", skipped)


def is_stagewise(problem, method):
    return isinstance(method._scheme(problem.system._bound.model).newton, StagedNewton)


@cache
def beads():
    """Charged beads in a row, with masses that vary, stiff springs and a drag, of which two are held by a rod."""
    each, pairs = np.arange(4)[:, None], [[0, 1], [1, 2], [2, 3]]
    terms = [
        dm.Term(lambda q, v, m: m * (2 + np.sin(q[0, 0])) * (v[0] @ v[0]) / 2, each, parameters={"m": [1, 2, 3, 5]}),
        dm.Term(lambda q, v: q[0, 0] * v[0, 1] - 3 * q[0, 1], each),
        dm.Term(lambda q, v, k: -k * (np.linalg.norm(q[1] - q[0]) - 1) ** 2, pairs),
    ]
    rod = dm.Term(lambda q: [(q[1] - q[0]) @ (q[1] - q[0]) - 9], [[0, 3]])
    drag = dm.Term(lambda q, v: -0.3 * v * (v[0] @ v[0]), each)
    system = dm.System((4, 2), terms, constraints=rod, forces=drag, parameters={"k": 400})
    return dm.Problem(system, q0=[[0, 0], [1, 0.3], [2, -0.2], [3, 0]], v0=[[0, 1], [0, 0], [1, 0], [0, -1]], t_end=1)


def kinked(q, v):
    """Its mass is constant, and yet its momentum is not linear in the velocity."""
    return v @ v / 2 + abs(v[0]) + np.cos(q[0])


def spring_pendulum(k):
    system = dm.System(2, lambda q, v: v @ v / 2 - 9.81 * q[1] - k / 2 * (np.linalg.norm(q) - 1) ** 2)
    return dm.Problem(system, q0=[1, 0], t_end=1)


@pytest.mark.parametrize(
    ("problem", "degree", "h"),
    [
        (beads, 2, 0.04),
        (lambda: driven()[0], 3, 0.1),
        (lambda: spring_pendulum(1e5), 4, 0.02),
        (lambda: dm.models.chain(2), 2, 0.05),
        (lambda: dm.Problem(dm.System(1, kinked), q0=[0], v0=[3], t_end=1), 3, 0.1),
    ],
)
def test_the_steps_are_the_same_and_the_jacobian_is_exact(problem, degree, h, monkeypatch):
    problem, options = problem(), {"h": h, "t_end": 1}
    quick = dm.integrate(problem, Galerkin(degree), **options)
    exact_jacobian_alone(monkeypatch)
    exact = dm.integrate(problem, Galerkin(degree), **options)
    written_out(monkeypatch)
    plain = dm.integrate(problem, Galerkin(degree), **options)
    for run in (quick, exact):
        assert_close(run.q, plain.q, 1e-12)
        assert_close(run.v, plain.v, 1e-10)
    # A Jacobian with a wrong entry would still lead to the root, but not as fast.
    assert abs(exact.stats.newton_iterations - plain.stats.newton_iterations) <= 2 < quick.stats.newton_iterations
    # Either can go on from where the other stopped.
    ours, theirs = (run._checkpoint.carried for run in (quick, plain))
    assert list(ours) == list(theirs)
    assert_close(*(np.concatenate(list(carried.values())) for carried in (ours, theirs)), 1e-10)


def test_good_guesses_leave_few_iterations(monkeypatch):
    def iterations():
        stats = dm.integrate(double_pendulum(), Galerkin(4), h=0.055, save_every=10**6).stats
        return stats.newton_iterations / stats.steps

    assert iterations() < 6.7
    exact_jacobian_alone(monkeypatch)
    assert iterations() < 4.2


def test_what_the_iteration_leaves_does_not_add_up():
    # If it stopped as soon as it passed the test, they would drift by 1e-13 and by 6e-14.
    run = dm.integrate(dm.models.rigid_body(), "galerkin8", h=0.004, t_end=2000, save_every=10**5)
    assert_close(run.energy / run.energy[0], 1, 1.5e-14)
    assert_close(run.momentum["Lz"] / run.momentum["Lz"][0], 1, 1.5e-14)


def test_a_rotor_that_has_turned_for_long_loosens_nothing():
    def top(q, v):
        spin = v[2] + v[1] * np.cos(q[0])
        return 0.65 * (v[0] ** 2 + (np.sin(q[0]) * v[1]) ** 2) + 0.35 * spin**2 - 2 * np.cos(q[0])

    system = dm.System(3, top)
    near, far = (
        dm.integrate(dm.Problem(system, q0=[0.8, 0, angle], v0=[0, 0.3, 6], t_end=600), "galerkin8", h=0.03)
        for angle in (0, 1e6)
    )
    assert_close(far.q[:, 0], near.q[:, 0], 1e-12)


def test_far_from_the_origin_a_stalled_iteration_does_not_spoil_newtons_guess():
    system = dm.System(
        2,
        lambda q, v: v @ v / 2 - 9.81 * q[1],
        constraints=lambda q, x: (q[0] - x) ** 2 + q[1] ** 2 - 1,
        parameters={"x": 0},
    )
    near, far = (
        dm.integrate(dm.Problem(system, q0=[x + 1, 0], parameters={"x": x}, t_end=8), "galerkin4", h=0.4)
        for x in (0, 1e10)
    )
    assert_close(far.q[:, 1], near.q[:, 1], 1e-3)


@pytest.mark.parametrize("degree", [6, 12])
def test_rounding_the_coefficients_leaves_the_mass_as_it_is(degree):
    free = dm.Problem(dm.System(1, lambda q, v: 0.65 * v @ v), q0=[0], v0=[1], t_end=1)
    assert abs(dm.integrate(free, Galerkin(degree), h=1 / 32).q[-1, 0] - 1) < 4e-15


def test_a_users_rule_takes_the_same_route_if_its_coefficients_are_constant():
    def halves(L, q0, middle, q1, h, share=lambda h: 0.5):
        a, b = share(h), 1 - share(h)
        return h * (
            a * L((q0 + middle) / 2, (middle - q0) / (a * h)) + b * L((middle + q1) / 2, (q1 - middle) / (b * h))
        )

    problem = spring_pendulum(50)
    method = Variational(lambda L, q0, middle, q1, h: halves(L, q0, middle, q1, h), nodes=[0.5])
    assert is_stagewise(problem, method)
    assert_close(dm.integrate(problem, method, h=0.02).q, dm.integrate(problem, "del", h=0.01).q[::2], 1e-13)
    fitted = Variational(
        lambda L, q0, middle, q1, h: halves(L, q0, middle, q1, h, lambda h: 0.5 + 1e-20 * h), nodes=[0.5]
    )
    assert not is_stagewise(problem, fitted)


@pytest.mark.parametrize(
    ("system", "v0", "message"),
    [
        (
            lambda: dm.System(2, lambda q, v: v @ v / 2, constraints=lambda q, t: [q @ q - 1 + 3 * t]),
            [-1.5, 0],
            "constr",
        ),
        (
            lambda: dm.System(2, lambda q, v: v @ v / 2, forces=lambda q, v: np.sqrt(q + 0.1)),
            [-9, 0],
            "force.*not finite",
        ),
    ],
)
def test_a_failure_names_the_term_at_fault(system, v0, message):
    with pytest.raises(dm.StepError, match=message):
        dm.integrate(dm.Problem(system(), q0=[1, 0], v0=v0, t_end=1), "galerkin4", h=0.1)
