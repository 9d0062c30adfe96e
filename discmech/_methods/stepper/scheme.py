"""The state of a user's step, and the scheme that calls that step from Python."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ... import _checks
from ..._checks import EPSILON, Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import Failure
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, If, Program
from ..._compile.tracing.unfused import unfused
from ..._dynamics.bound_model import BoundModel
from ..._dynamics.equations import Dynamics
from ..._dynamics.formulation import add_vector
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.model import Model
from ..._problem.system import System, as_system
from ..roles import EVEN, ODD
from ..scheme import PythonStep, Scheme

Step = Callable[[System, float, Array, Array, float], tuple[Any, Any]]

#: The share of a step that counts as no difference between two results, and the share of a state that is rounding.
CLOSE, NUDGE = 1e-8, 1000 * EPSILON
_REMEMBERS = (
    "The step function gives different results for the same arguments, so it has a memory or is random. It is also "
    "called for steps that are discarded, as for save_at and events, and those have changed the motion. Use "
    "save_every, or make what it remembers further coordinates of the system."
)


class StepperScheme(Scheme):
    """Reports p as it is given, unless the mass is singular: then only its projection has a velocity."""

    starts_many = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.q = self.carry("q", self.layout.coordinates(), EVEN)
        self.p, self.guess = (self.carry(name, self.layout.coordinates(), ODD) for name in ("p", "guess"))
        self._regular, self._singular = (
            self.carry(name, self.memory.field(), EVEN) for name in ("regular", "singular")
        )
        dynamics = self.dynamics
        #: The equations without the constraints.
        self.free = Dynamics(self.layout, free_of=dynamics) if model.constraints else dynamics
        # The first p is to have the bits of `System.at`.
        momenta = {term: unfused(p) for term, p in dynamics.formulation.momentum().items()}
        self.initialise = [
            [Copy(self.q, dynamics.q), Copy(dynamics.t, self.t), dynamics.update, Copy(self.guess, dynamics.v)],
            [Clear(self.p), add_vector(self.p, momenta), self.memory.assign({self._regular: 1 - self._singular.x})],
        ]
        self.update = self.layout.update(self.q)
        self.observe = self.observer(self.q, self.p, self.guess, self.t)

    def observer(self, q: View, p: View, guess: View, t: View) -> Program:
        """Puts that state into `dynamics`. The `guess` is near its velocity."""
        dynamics = self.dynamics
        return [
            [Copy(dynamics.q, q), Copy(dynamics.v, guess), Copy(dynamics.t, t), dynamics.update],
            If(self._regular, self.free.project(p).checked),
            If(self._singular, dynamics.project(p).checked),
        ]

    def add_half_work(self, totals: dict[BoundTerm, View], observe: Program) -> Program:
        """Adds one end's share of a step's work, by the trapezoidal rule."""
        if not totals:
            return []
        dynamics, assign = self.dynamics, self.memory.assign
        shares = [assign(add={total: self.h.x / 2 * dynamics.power(term)}) for term, total in totals.items()]
        return [observe, dynamics.on_constraints(dynamics.accelerate().checked), shares]

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        self._singular.of(w)[:] = self.free.is_singular(system.shared, q, v, self.t.of(w)[0], constraints=False)
        super().start(w, system, q, v)


def pair(result: Any) -> tuple[Any, Any]:
    stacked = isinstance(result, np.ndarray) and result.ndim > 1  # as `fixed_point` returns them
    if not (stacked or isinstance(result, tuple | list)) or len(result) != 2:
        raise ModelError(f"it must return (q, p), not {result!r:.60}")
    return result[0], result[1]


def call_plainly(step: Step, system: BoundModel, t: float, q: Array, p: Array, h: float) -> tuple[Array, Array]:
    """The new q and p, flat and finite, or a `Failure`."""
    shape = system.model.shape
    try:
        result = step(as_system(system), t, q.reshape(shape).copy(), p.reshape(shape).copy(), h)
    except Failure:
        raise
    except Exception as error:
        raise Failure(f"the step function raised {type(error).__name__}: {error}".rstrip(".")) from error
    try:
        q1, p1 = (_checks.array(name, x, shape).ravel() for name, x in zip("qp", pair(result), strict=True))
    except ModelError as error:
        raise Failure(f"the step function's result is unusable: {error}".rstrip(".")) from None
    return q1, p1


class _Calls:
    """Calls a step, and finds whether it remembers earlier calls, if the run ever goes back to a state.

    A side step is followed by another call from the same state. Before that, the side step is repeated. The first time,
    it went on from the call before it. This time it does not, so a step with a memory gives another result.
    """

    def __init__(self, step: Step) -> None:
        self._step, self._repeats_left, self.remembers = step, 3, False
        #: The last call's t, [q, p] and h, its result, and whether it began where the one before it had ended.
        self._last: tuple[float, Array, float, Array, bool] | None = None

    def __call__(self, system: BoundModel, t: float, q: Array, p: Array, h: float) -> tuple[Array, Array]:
        if not self._repeats_left:
            return call_plainly(self._step, system, t, q, p, h)
        state, goes_on = np.array([q, p]), False
        if self._last:
            t0, start, h0, end, went_on = self._last
            goes_on = np.array_equal(state, end)
            if went_on and t == t0 and np.array_equal(state, start):
                self._repeats_left -= 1
                with suppress(Failure):
                    gaps = np.abs(call_plainly(self._step, system, t0, q, p, h0) - end).max(axis=1)
                    slack = (CLOSE * np.abs(end - start) + NUDGE * np.abs(end)).max(axis=1)
                    self.remembers |= bool((gaps > slack).any())
        result = call_plainly(self._step, system, t, q, p, h)
        self._last = t, state, h, np.array(result), goes_on
        return result


class Untraced(StepperScheme):
    def __init__(self, model: Model, step: Step) -> None:
        super().__init__(model)
        self._step = step
        add_work = self.add_half_work(self.work, self.observe)
        self._before, self._after = Executable([self.update, add_work]), Executable(add_work)
        self._remembers = remembers = self.memory.field()
        self.layout.monitors["memory"] = lambda w: _REMEMBERS if remembers.of(w)[0] else None

    def python_step(self, w: Array, system: BoundModel) -> PythonStep:
        q, p, states = self.q.of(w), self.p.of(w), self.layout.discrete_states.of(w)
        calls = _Calls(self._step)

        def step(t: float, h: float) -> None:
            self.t.of(w)[:], self.h.of(w)[:] = t, h
            self._before(w)
            present = system.with_discrete_states(states.copy()) if states.size else system
            q1, p1 = calls(present, t, q, p, h)
            self._remembers.of(w)[:] = calls.remembers
            self.guess.of(w)[:] = (q1 - q) / h
            q[:], p[:], self.t.of(w)[:] = q1, p1, t + h
            self._after(w)

        return step
