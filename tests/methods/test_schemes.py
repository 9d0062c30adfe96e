"""The contract of a scheme: its compiled start, the roles of its fields, and steps made of kicks and drifts."""

from functools import cache

import numpy as np
import pytest

import discmech as dm
from discmech._problem.system import bound
from discmech._run.starting import begin
from discmech.methods import Composition

from support.examples import assert_close
from support.tangents import tangent

MASSES = np.array([1.3, 0.4])


@cache
def quartic():
    system = dm.System(2, lambda q, v, m: m * (MASSES @ v**2) / 2 - (q @ q) ** 2 - q[0] * q[1], parameters={"m": 1.0})
    return dm.Problem(system, q0=[1.0, 0.2], v0=[0.3, -0.7], t_end=1)


def started(problem, method, h):
    return begin(problem, dm.methods.get(method), h, 1.0, None, states=True)[0]


def test_a_start_can_be_differentiated_by_a_mass():
    motion = started(quartic(), "del", 0.01)
    scheme, w = motion.scheme, motion.w
    scheme.dynamics.q.fill(w, quartic().q0)
    scheme.dynamics.v.fill(w, quartic().v0)
    assert_close(tangent(scheme.initialise, w, {scheme.layout.shared: 1}, [scheme.p])[1], MASSES * quartic().v0, 1e-15)


def test_the_first_momentum_has_the_bits_of_the_systems_own():
    problem = dm.models.chain(2)
    q, v = np.random.default_rng(0).normal(size=(2, 2, 7))
    motion = started(problem, "del", 0.01)
    motion.scheme.start(motion.w, bound(problem.system), q, v)
    assert np.array_equal(motion.carried["p"], problem.system.at(q.ravel(), v.ravel()).p)


@pytest.mark.parametrize("method", ["del", "verlet", "energy-momentum", "rk4", Composition("del", order=4)], ids=str)
def test_a_reversed_and_resized_start_is_the_start_with_the_opposite_velocity_and_that_step(method):
    motion = started(quartic(), method, 0.01)
    motion.scheme.reverse(motion.w)
    motion.scheme.resize(motion.w, 0.04)
    expected = started(quartic().replace(v0=-quartic().v0), method, 0.04)
    for name, values in expected.carried.items():
        assert_close(motion.carried[name], values, 1e-15)


def test_a_compositions_guesses_keep_the_order_that_saved_runs_have():
    names = list(started(quartic(), Composition("del", weights=[0.4, 0.6]), 0.01).carried)
    guesses = ["smooth", *(f"history_{k}" for k in range(5))]
    assert names[-12:] == [f"{name}_{stage}" for stage in range(2) for name in guesses]


def test_kicks_and_drifts_in_another_order_follow_their_formula():
    q, v, h = quartic().q0, quartic().v0, 0.05
    for _ in range(20):
        q = q + h / 2 * v
        v = v - h * (4 * (q @ q) * q + q[::-1]) / MASSES
        q = q + h / 2 * v
    run = dm.integrate(quartic(), dm.methods.Splitting([0.5, 0.5], [1]), h=h)
    assert_close([run.q[-1], run.v[-1]], [q, v], 1e-14)
