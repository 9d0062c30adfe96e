"""What an audit needs to know of a problem's own motion, whatever the method."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from ..._compile.ir.failures import Failure
from ..._errors import ModelError
from ..._methods import registry
from ..._problem.problem import Problem, left_alone, memo_of
from ..conservation import Conservation, at_equilibrium, states_at, telling_states
from .probe import Probe, steps_by_error


class TrueMotion:
    """The states at which to probe a method whose step is h, and what is conserved there."""

    def __init__(self, problem: Problem, h: float, t_end: float) -> None:
        self.problem, self.h, self.t_end = left_alone(problem), h, t_end
        #: The longest step to probe.
        self.longest = 1e4 * max(abs(t_end - problem.t0), h)
        self.resting = at_equilibrium(self.problem)

    def resolving_step(self, state: Problem) -> float:
        """The problem's own time scale there: the step at which `del` has a large local error."""
        ladder = steps_by_error(Probe(state, registry.get("del")), self.h, self.longest)
        return ladder[-1][0] if ladder else self.h

    @cached_property
    def states(self) -> list[Problem]:
        """Later states join the first, which is often special."""
        problem = self.problem
        if self.resting:
            return [problem]
        step = self.resolving_step(problem)
        near = states_at(problem, step / 4, problem.t0 + step * np.array([7, 17]))
        return [problem, *near, *telling_states(problem, max(self.h, min(step / 4, 16 * self.h)), self.t_end)]

    @cached_property
    def conservation(self) -> Conservation:
        return Conservation(self.states)

    @cached_property
    def aside(self) -> list[Problem]:
        """A state beside the motion, which may keep to a line or a plane where a force or a method's error vanishes."""
        with suppress(Failure, ModelError):
            state = self.states[len(self.states) > 1]
            return [Probe(state, registry.get("del")).aside(self.resolving_step(state))]
        return []

    @cached_property
    def around(self) -> Conservation:
        return Conservation([*self.states, *self.aside])


def true_motion(problem: Problem, h: float, t_end: float) -> TrueMotion:
    """The problem keeps the last one, for the next method or the next assertion."""
    known = memo_of(problem, TrueMotion)
    last: TrueMotion | None = known.get("last")
    if last is None or (last.h, last.t_end) != (h, t_end):
        known["last"] = last = TrueMotion(problem, h, t_end)
    return last
