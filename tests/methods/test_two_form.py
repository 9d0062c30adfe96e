"""An explicit step over a singular two-form is reported."""

from functools import cache

import casadi as ca
import numpy as np
import pytest

import discmech as dm
from discmech._methods.degenerate.two_form import pfaffian


@cache
def fold():
    """x x' = -1, so x = √(x₀² - 2t) ends at t = x₀²/2."""
    return dm.System(2, lambda q, v: q[0] ** 2 / 2 * v[1] - q[1])


def test_the_pfaffian_of_a_congruent_form_is_the_determinant():
    for n in (2, 4, 6, 8):
        B = np.random.default_rng(n).normal(size=(n, n))
        K = B @ np.kron(np.eye(n // 2), [[0, 1], [-1, 0]]) @ B.T
        assert float(pfaffian(ca.SX(K))) == pytest.approx(np.linalg.det(B), rel=1e-11)


@pytest.mark.parametrize("method", ["euler", "rk4"])
def test_a_step_over_the_fold_is_reported_with_its_time(method):
    sound = dm.integrate(dm.Problem(fold(), q0=[1, 0], t_end=0.4), method, h=0.007)
    assert sound.q[-1, 0] == pytest.approx(0.2**0.5, rel=0.02)
    with pytest.warns(dm.ModelWarning, match=r"step from t = 0\.(49|5[01]).*two-form"):
        dm.integrate(dm.Problem(fold(), q0=[1, 0], t_end=1), method, h=0.007, save_every=1000)


def test_the_last_step_counts_and_so_do_members_of_an_ensemble():
    problems = [dm.Problem(fold(), q0=[x, 0], t_end=0.1) for x in (1, 0.3, -1, -0.3)]
    with pytest.warns(dm.ModelWarning, match="two-form"):
        runs = dm.ensemble(problems, "euler", h=0.1)
    assert [len(run.warnings) for run in runs] == [0, 1, 0, 1]


def test_a_handler_may_carry_the_state_across():
    mirror = dm.Event(every=0.1, handler=lambda q, v: (-q, v))
    assert not dm.integrate(dm.Problem(fold(), q0=[1, 0], t_end=0.25, events=[mirror]), "euler", h=0.01).warnings


def test_terms_are_summed_and_each_uncoupled_part_is_judged_alone():
    """The form of each block is x - 1, and that of the coupled pair is singular where (x₂ - 1)(x₃ - 1) = 1/4."""
    blocks = np.arange(4)[:, None]
    terms = [
        dm.Term(lambda q, v: q[0, 0] ** 2 / 2 * v[0, 1] - q[0, 1], blocks),
        dm.Term(lambda q, v: -q[0, 0] * v[0, 1], blocks),
        dm.Term(lambda q, v: (q[0, 0] * v[1, 1] + q[1, 0] * v[0, 1]) / 2, [[2, 3]]),
    ]
    system = dm.System((4, 2), terms)

    def run(x):
        return dm.integrate(dm.Problem(system, q0=np.c_[x, np.zeros(4)], t_end=0.1), "euler", h=0.1)

    assert not run([3, -1, 3, 4]).warnings
    for x in ([1.3, 1.3, 3, 4], [3, -1, 1.55, 1.55]):
        with pytest.warns(dm.ModelWarning, match="two-form"):
            run(x)
