"""A scheme around another starts by a program, which can be differentiated."""

import numpy as np
import pytest

import discmech as dm
from discmech._problem.problem import initial_state
from discmech._run.starting import begin
from discmech.methods import Composition

from support.examples import assert_close
from support.tangents import tangent

METHODS = ["rattle", Composition("del", order=4), Composition("rattle", weights=[0.3, 0.7])]


def started(method):
    problem = dm.models.chain(2)
    motion = begin(problem, dm.methods.get(method), 0.01, 1.0, None, states=True)[0]
    q, v = initial_state(problem)
    return motion, q, v + np.random.default_rng(0).normal(size=v.shape)


def state(scheme, w):
    return np.concatenate([field.of(w) for field in scheme.carried.values()])


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_the_program_gives_the_start_and_its_derivative_by_the_velocity(method):
    motion, q, v = started(method)
    scheme, w = motion.scheme, motion.w.copy()
    scheme.dynamics.q.fill(w, q)
    scheme.dynamics.v.fill(w, v)
    values, changes = tangent(scheme.initialise, w, {scheme.dynamics.v: v}, scheme.carried.values())

    def start(v):
        scheme.start(motion.w, motion.system, q, v)
        return state(scheme, motion.w)

    assert_close(values, start(v), 1e-14)
    assert_close(changes, start(2 * v) - start(v), 1e-13)  # a start is affine in v
    assert np.abs(changes).max() > 0.1
