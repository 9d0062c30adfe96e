"""Recognise the problem that a run was made from. The problem itself is not saved."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._checks import Array
from .._model.model import TracedTerm
from .._problem.problem import Problem, initial_state, model_of
from .._problem.system import bound
from . import expressions


def agree(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-11, atol=0, equal_nan=True)


def alike(a: Any, b: Any) -> bool:
    """Whether two notes differ by no more than another processor's rounding, which may also leave a trace of a zero."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(alike(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return a == b or (len(a) == len(b) and all(map(alike, a, b)))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-11, abs_tol=1e-13)
    return bool(a == b)


@dataclass(frozen=True)
class Fingerprint:
    """`signature` is the system's functions at the `probe` (q, then v) and its parameters, and `guards` the events'.

    Unlike a hash of their code, those do not change with the version of a library. `expressions` tells apart functions
    that agree there, and `start` is a digest of the initial data. The first release's files have neither.
    """

    probe: Array
    signature: Array
    guards: Array
    expressions: Mapping[str, Any] | None
    start: Sequence[float] | None


class Source:
    """A problem's functions and numbers. It does not hold the model, whose machine code may so be freed."""

    def __init__(self, problem: Problem, guards: Sequence[TracedTerm]) -> None:
        system, model = bound(problem.system), model_of(problem)
        self._terms, self._guards = model.equations, guards
        # The initial values of auxiliary states are initial data, so the probe has values of its own.
        probed = {name: 0.3 + 0.1 * np.sin(entries) for name, entries in model.auxiliary.places.items()}
        self._parameters, self._shared, self._z = system.parameters, system.with_auxiliary(probed).shared, system.z
        self._state, self._t0 = initial_state(problem), problem.t0
        self._taken: Fingerprint | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        # Before Python 3.12 a cached_property holds a lock of its own, which could deadlock with the compiler's.
        self._taken = self._taken or self._take()
        return self._taken

    def _take(self) -> Fingerprint:
        # A state close to the first, at which no term vanishes by design.
        state = np.stack(self._state)
        probe = state + 0.01 * (np.abs(state).max() or 1.0) * np.random.default_rng(0).uniform(0.1, 1.0, state.shape)
        record = expressions.record(self._parameters, [*self._terms, *self._guards])
        guards = self._digest(self._guards, probe, self._t0)
        return Fingerprint(probe, self._signature(probe, self._t0), guards, record, self._start().tolist())

    def has_system(self, saved: Fingerprint, t0: float) -> bool:
        alike = saved.probe.shape[1:] == self._state[0].shape
        return alike and agree(self._signature(saved.probe, t0), saved.signature)

    def has_guards(self, saved: Fingerprint, t0: float) -> bool:
        return agree(self._digest(self._guards, saved.probe, t0), saved.guards)

    def has_start(self, saved: Fingerprint) -> bool:
        start = self._start()
        return saved.start is None or bool((np.abs(start - saved.start) <= 1e-9 * np.abs(start[[0, 3, 4, 3, 4]])).all())

    def require_expressions(self, saved: Fingerprint) -> Mapping[str, Any]:
        """Refuse or warn of expressions that are not the saved ones, and give the record of these."""
        return expressions.require_same(self._parameters, [*self._terms, *self._guards], saved.expressions)

    def taking_over(self, saved: Fingerprint, t0: float) -> Fingerprint:
        """That of a run which began as the saved one, and has gone on with these functions."""
        record = expressions.record(self._parameters, [*self._terms, *self._guards])
        return replace(saved, guards=self._digest(self._guards, saved.probe, t0), expressions=record)

    def _signature(self, probe: Array, t0: float) -> Array:
        values = (self._parameters[name].ravel() for name in sorted(self._parameters))
        return np.concatenate([self._digest(self._terms, probe, t0), *values])

    def _digest(self, terms: Sequence[TracedTerm], probe: Array, t0: float) -> Array:
        """A weighted sum of each term's values, and one of its own parameters, since a contact may be open there."""
        values = [term.evaluate(probe[0], probe[1], t0 + 0.37, self._shared).ravel() for term in terms]
        values += [np.log1p(np.abs(term.own)).ravel() for term in terms]
        return np.array(list(map(_weighted_sum, values)))

    def _start(self) -> Array:
        """The initial time, and for q0 with z₀ and for v0 a weighted sum and the size of its terms."""
        q, v = np.append(self._state[0], self._z), self._state[1].ravel()
        return np.array([self._t0, *map(_weighted_sum, (q, v, abs(q), abs(v)))])


def _weighted_sum(x: Array) -> float:
    return float(x @ (2 + np.sin(np.arange(len(x)))))
