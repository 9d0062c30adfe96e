"""Single steps of a method from one state, of any size and in either direction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ..._checks import EPSILON, Array
from ..._compile.ir.failures import Failure
from ..._compile.ir.memory import slots_of
from ..._compile.passes.differentiation.nodes import NoDerivative
from ..._derivatives.sequences import Differentiated
from ..._dynamics.equations import dynamics_of
from ..._errors import ModelError
from ..._methods.method import Method
from ..._problem import initial
from ..._problem.problem import Problem, initial_state, left_alone, memo_of, model_of, started_at
from ..._problem.system import bound
from ..._run.motion import Motion
from ..._run.starting import begin
from ..._warnings import recording

#: Central differences of order 4: the offsets and their weights.
_STENCIL = ((1, 2 / 3), (-1, -2 / 3), (2, -1 / 12), (-2, 1 / 12))
#: The local error, as a share of the step, at which probing stops.
_LARGE = 1e-3

#: Steps that double, each with its local error.
Ladder = Sequence[tuple[float, float]]


class Probe:
    """A row is the outputs of one state. Every measurement starts afresh from the problem's initial state."""

    def __init__(self, problem: Problem, method: Method) -> None:
        self.problem, self.method = left_alone(problem) if problem.events or problem.controller else problem, method
        self._motion = motion = self._begin(self.problem, 1.0)
        self.compiled = motion.compiled and motion.scheme.differentiable
        motion.row()
        system, weight = bound(problem.system), motion.scheme.dynamics.metric.weight.of(motion.w)
        if system.model.hamiltonian:  # whose outputs need no metric
            weight = dynamics_of(system.model).weights(system.shared, *initial_state(problem), problem.t0).ravel()
        self._root_weight = np.sqrt(weight)

    def _begin(self, problem: Problem, h: float) -> Motion:
        with recording(quiet=True):
            return begin(problem, self.method, abs(h), problem.t0 + h, None, states=False)[0]

    def part(self, rows: Array, name: str, group: str = "") -> Array:
        return rows[..., self._motion.outputs.places[group, name][0]]

    def momenta(self, rows: Array) -> Array:
        parts = [self.part(rows, name, "momentum") for name in model_of(self.problem).symmetries]
        return np.hstack([rows[:, :0], *parts])

    def rows(self, *steps: float | None, start: Problem | None = None) -> Array:
        """The first row, and one after each step. A step of None reverses the momenta."""
        motion = self._begin(start or self.problem, steps[0] or 1.0)
        rows = [motion.row()]
        for h in steps:
            if h is None:
                motion.scheme.reverse(motion.w)
            else:
                motion.take(h)
            rows.append(motion.row())
        return np.vstack(rows)

    def is_repeatable(self, h: float) -> bool:
        """Whether a step depends on its state alone, and not on the steps that were taken before it."""
        with suppress(Failure):
            self.rows(h)
            rows = self.rows(h, h)[:2]
            if not self.gap(rows, self.rows(h)[1], self.problem.t0 + h, h) < 1e-12:
                return False
            return self._motion.compiled or self._repeats_second_step(h)
        return True

    def _repeats_second_step(self, h: float) -> bool:
        """A memory may serve only a call that begins where the last one ended."""
        motion = self._begin(self.problem, h)
        rows = [motion.row()]
        motion.take(h)
        rows.append(motion.row())
        between = motion.w.copy()
        for _ in range(2):
            motion.w[:] = between
            motion.take(h)
            rows.append(motion.row())
        return self.gap(np.vstack(rows), rows[2][0], self.problem.t0 + 2 * h, h) < 1e-12

    def _phase(self, row: Array, t: float, h: float) -> Array:
        """The state as one vector of weighted lengths, without the slip across the constraints."""
        system = bound(self.problem.system)
        q, v, p = (system.blocks(name, self.part(row, name)) for name in "qvp")
        if system.model.all_constraints:
            with suppress(ValueError):
                v = initial.project_momentum(system, q, v, t, p, exact=False)
                p = system.at(q.ravel(), v.ravel(), t).p
        return np.concatenate([q.ravel() * self._root_weight, h * p.ravel() / self._root_weight])

    @np.errstate(all="ignore")
    def gap(self, rows: Array, other: Array, t: float, h: float) -> float:
        """How far the last of the rows is from another row, both at the time t, as a share of the first step."""
        t0 = self.problem.t0
        first, second = self._phase(rows[0], t0, h), self._phase(rows[1], t0 + h, h)
        last = second if len(rows) == 2 and t == t0 + h else self._phase(rows[-1], t, h)
        distance = np.linalg.norm(last - self._phase(other, t, h))
        noise = 30 * EPSILON * np.linalg.norm(first)
        return float(max(distance - noise, 0) / (np.linalg.norm(second - first) or 1.0))

    def local_errors(self, h: float, longest: float) -> Iterator[tuple[float, float]]:
        """For h, 2h, 4h and so on, while they can be solved: the gap between one step and two of half the size."""
        while True:
            try:
                error = self.gap(self.rows(h), self.rows(h / 2, h / 2)[-1], self.problem.t0 + h, h)
            except (Failure, ModelError):
                return
            if not np.isfinite(error):
                return
            yield h, error
            h *= 2
            if h > longest:
                return

    def tangents(self, h: float, steps: int, seed: int, reach: float = 3e-3) -> Array:
        """The derivative of the rows before and after the steps, along a random direction on the constraints.

        It is exact if the probe is `compiled` afterwards, and else by differences over that share of a step. The
        direction itself comes from differences, but a short step beforehand puts it back on the constraints.
        """
        moved = np.diff(self.part(self.rows(h), "q"), axis=0) * self._root_weight
        length = np.sqrt(np.mean(moved**2)) or 1e-3 * self._root_weight.mean()
        # The given state may lie on a branch, such as x == 0, where the derivative is not that of its neighbours.
        centre = self._displaced(self.problem, h, 1e-3 * length, seed=2**32)
        neighbours = [(self._displaced(centre, h, k * reach * length, seed), weight) for k, weight in _STENCIL]
        sizes = [h / 16] + [h] * steps
        if self.compiled:
            try:
                return self._differentiated(centre, neighbours, sizes)
            except NoDerivative:
                self.compiled = False
        total: Array = np.sum([weight * self.rows(*sizes, start=start) for start, weight in neighbours], axis=0)
        return total[1:]

    def _differentiated(self, centre: Problem, neighbours: list[tuple[Problem, float]], sizes: list[float]) -> Array:
        h = sizes[-1]
        motion = self._begin(centre, h)
        scheme, w = motion.scheme, motion.w
        state = slots_of(scheme.carried.values())
        seed = sum(weight * (self._begin(start, h).w[state] - w[state]) for start, weight in neighbours)
        programs, clocks = (
            [[scheme.resizing, scheme.step], motion.outputs.program],
            [scheme.t.start, scheme.next_h.start],
        )
        differentiated = scheme.cache.memo(
            (Differentiated, len(w)), lambda: Differentiated(programs, w, state, motion.outputs.columns, clocks)
        )
        times = centre.t0 + np.cumsum([0.0, *sizes])
        numbers = np.column_stack([times.repeat(2)[1:-1], np.repeat(sizes, 2)])
        return differentiated.tangents(w, np.asarray(seed), [0, 1] * len(sizes), numbers)[1][1::2]

    def aside(self, h: float) -> Problem:
        """A state in general position, where no coordinate is much further from this one's than a step goes."""
        moved = np.abs(np.diff(self.part(self.rows(h), "q"), axis=0)).max()
        return self._displaced(self.problem, h, 0.3 * moved * self._root_weight.min(), seed=2**32)

    def _displaced(self, problem: Problem, h: float, length: float, seed: int) -> Problem:
        """The state moved along the constraints, by that weighted length in a random direction of (q, h v)."""
        system, (q, v), t = bound(problem.system), initial_state(problem), problem.t0
        direction = np.random.default_rng(seed).normal(size=(2, q.size)) / self._root_weight
        dq, dv = length * direction.reshape(2, *q.shape)
        mass = self._root_weight.reshape(q.shape) ** 2 if system.model.hamiltonian else 1
        q, v = q + dq, v + mass * dv / h  # v stands for a Hamiltonian's p
        if system.model.all_constraints:
            q = initial.project_position(system, q, t)
            v = initial.project_momentum(system, q, v, t, system.at(q.ravel(), v.ravel(), t).p, exact=False)
        return started_at(problem, q, v, t)


def steps_by_error(probe: Probe, h: float, longest: float) -> Ladder:
    """The steps h, 2h, 4h and so on with their local errors, up to the first whose error is large."""
    # A user's step may read what has changed since, so only those of built-in methods are kept.
    known = {} if probe.method._user_defined else memo_of(probe.problem, probe.method)
    if (key := (steps_by_error, h, longest)) not in known:
        ladder = []
        for step, error in probe.local_errors(h, longest):
            ladder.append((step, error))
            if error > _LARGE:
                break
        known[key] = ladder
    found: Ladder = known[key]
    return found
