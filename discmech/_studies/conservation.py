"""What a problem's true motion conserves, so that a method is not blamed for the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from .._checks import Array
from .._dynamics.formulation import formulation_of
from .._dynamics.state import State, fibre_rate
from .._errors import ModelError, StepError
from .._methods.scheme import DISCRETE_STATES
from .._model.model import Derivation, TracedTerm, at_rest, rate
from .._problem.problem import Problem, initial_state, left_alone, model_of, started_at
from .._problem.system import bound
from .._results.trajectory import Trajectory
from .._run.driver import integrate
from .._warnings import recording


def momenta(run: Trajectory) -> Array:
    """Every component of every momentum, side by side."""
    return np.column_stack([np.zeros((len(run.t), 0)), *run.momentum.values()])


def first_state(problem: Problem) -> State:
    return bound(problem.system).at(problem.q0, initial_state(problem)[1].ravel(), problem.t0)


def states_at(problem: Problem, h: float, times: Iterable[float]) -> Iterator[Problem]:
    """The problem from its state at each of the times, as far as `del` gets. They satisfy the constraints."""
    problem = left_alone(problem)
    for end in times:
        try:
            with recording(quiet=True):
                run = integrate(problem, "del", h=h, t_end=end, save_every=2**60)
        except StepError:
            return
        fibre = run.p if model_of(problem).hamiltonian else run.v
        discrete_states = run._checkpoint.carried.get(DISCRETE_STATES)
        if discrete_states is not None:
            z = {name: values[-1] for name, values in run.auxiliary.items()}
            discrete_states = model_of(problem).auxiliary.with_values(discrete_states, z)
        problem = started_at(problem, run.q[-1], fibre[-1], end, discrete_states)
        yield problem


def most_steps(problem: Problem) -> int:
    """A length of run that takes some seconds."""
    return max(4000, 20_000_000 // problem.q0.size)


def telling_states(problem: Problem, h: float, t_end: float) -> list[Problem]:
    """Where the energy and each momentum change fastest, which may be at a wall that the motion meets only late."""
    if model_of(problem).rigid:
        return []
    problem = left_alone(problem)
    steps = min(abs(t_end - problem.t0) / h, most_steps(problem) / 4)
    end = problem.t0 + math.copysign(steps * h, t_end - problem.t0)
    try:
        with recording(quiet=True):
            every = 1 + int(steps // 20_000)
            run = integrate(problem, "del", h=h, t_end=end, save_every=every, save_states=False)
    except StepError as error:
        run = error.trajectory
    if len(run.t) < 2:
        return []
    rows = np.abs(np.diff(np.column_stack([run.energy, momenta(run)]), axis=0)).argmax(axis=0)
    return list(states_at(problem, h, run.t[np.unique(1 + rows)]))


def at_equilibrium(problem: Problem) -> bool:
    """Whether it is at rest, with an acceleration that rounding the position could explain."""
    if problem.v0.any() or Conservation([problem]).timed or model_of(problem).forces_read_auxiliary:
        return False
    system, nudge = bound(problem.system), 1e-6 * (np.abs(problem.q0).max() or 1.0)
    a, fibre = fibre_rate(first_state(problem)), initial_state(problem)[1].ravel()
    nearby = problem.q0 + nudge * np.random.default_rng(0).normal(size=problem.q0.shape)
    with suppress(ModelError):
        return bool(abs(a).max() <= 1e-6 * abs(fibre_rate(system.at(nearby, fibre, problem.t0)) - a).max())
    return not a.any()


class Conservation:
    """Judged from the continuous equations, at some states of one problem."""

    def __init__(self, states: Sequence[Problem]) -> None:
        self._states, self._model = states, model_of(states[0])

    @staticmethod
    def _values(state: Problem, term: TracedTerm, derivation: Derivation | None = None) -> Array:
        q, fibre = initial_state(state)
        v = fibre if term.of_momentum else state.v0.reshape(q.shape)
        return term.evaluate(q, v, state.t0, bound(state.system).shared, derivation)

    @cached_property
    def forced(self) -> bool:
        acting = (self._values(state, term).any() for state in self._states for term in self._model.forces)
        return self._model.forces_read_auxiliary or any(acting)

    @cached_property
    def driven(self) -> bool:
        """Whether a velocity constraint A v + b = 0 has a b at any of the states, as on a moving floor."""
        terms = self._model.velocity_constraints
        return any(self._values(state, term, at_rest).any() for state in self._states for term in terms)

    @property
    def timed(self) -> bool:
        """Whether anything depends on the time."""
        return self._model.reads_time

    @cached_property
    def energy_scale(self) -> float:
        """The size of the numbers that the energy is made from."""
        energy = formulation_of(self._model).energy_of
        parts = [(term, derivation) for term in self._model.lagrangian for derivation in (None, energy)]

        def size(state: Problem) -> float:
            rounding = np.abs(state.q0 * first_state(state).dL_dq).sum()
            return float(rounding + sum(np.abs(self._values(state, *part)).sum() for part in parts))

        return max(map(size, self._states)) or 1.0

    @cached_property
    def energy_share(self) -> float:
        """How much of `energy_scale` is in play. A large constant in the potential hides errors in the rest."""
        kinetic = (abs(np.vdot(state.v0, first_state(state).p)) for state in self._states)
        return float(max(kinetic) / self.energy_scale)

    @cached_property
    def _largest(self) -> Array:
        """The results of `_noether`, at their largest over the states."""
        found = []
        for state in self._states:
            with suppress(ModelError):
                found.append(self._noether(state))
        largest: Array = np.max(found, axis=0)
        return largest

    @cached_property
    def momentum_scales(self) -> Array:
        """For each column of `momenta`, the size of the numbers that it is made from, or NaN if it is not conserved."""
        rates, loads, sizes = self._largest
        scales: Array = np.where(rates <= 1e-9 * loads, np.where(sizes > 0, sizes, 1.0), np.nan)
        return scales

    def _noether(self, state: Problem) -> Array:
        """|dJ/dt| for J = p·ξ, and the sizes of the terms in it and in J."""
        model, at = self._model, first_state(state)
        force, load, first = (at.dL_dq + at.forces).ravel(), (abs(at.dL_dq) + abs(at.forces)).ravel(), 0
        for term in model.all_constraints:
            multipliers = at.multipliers[first : first + term.width * len(term.on)].reshape(-1, term.width, 1)
            reactions = multipliers * self._values(state, term, term.normals).reshape(len(term.on), term.width, -1)
            np.add.at(force, term.coordinates(model.size), -reactions.sum(axis=1))
            np.add.at(load, term.coordinates(model.size), abs(reactions).sum(axis=1))
            first += multipliers.size
        columns = [np.zeros((3, 0))]
        for name, traced_terms in model.symmetries.items():
            total = np.zeros((3, model.generators(name)))
            for term in traced_terms:
                index = term.coordinates(model.size)[:, None]
                xi, change = (
                    self._values(state, term, r).reshape(len(index), total.shape[1], -1) for r in (None, rate)
                )
                p = at.p.ravel()[index]
                terms = [force[index] * xi + p * change, load[index] * abs(xi) + abs(p * change), abs(p * xi)]
                total += np.sum(terms, axis=(1, 3))
            # One scale for all of a symmetry's components, since the terms of one alone can all vanish.
            total[1:] = total[1:].max(axis=1, keepdims=True)
            columns.append(abs(total))
        return np.hstack(columns)

    def momentum_error(self, values: Array, span: float) -> Array | None:
        """The largest relative change of a conserved momentum at each time, or None if there is none.

        What a faintly broken symmetry could change in that span of time does not count.
        """
        kept = ~np.isnan(self.momentum_scales)
        change = np.maximum(np.abs(values - values[0]) - 10 * span * self._largest[0], 0)
        return (change / self.momentum_scales)[:, kept].max(axis=1) if kept.any() else None
