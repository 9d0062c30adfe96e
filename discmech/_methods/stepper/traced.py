"""A user's step, called once on symbols and compiled."""

from __future__ import annotations

import math
from typing import Any

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.program import Copy
from ..._compile.tracing.symbol import SX, Branch, symbols
from ..._compile.tracing.trace import call, capital
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.model import Model
from . import symbolic
from .agreement import Agreement, compiled_step
from .recording import Recording, shaped
from .scheme import Step, StepperScheme, pair

_MOST_COORDINATES = 50_000
#: A sample counts if a change of the state by the first share moves it by less than the second.
_NUDGE, _STEADY = 1e-14, 1e-12
_LOOPS = " To repeat until convergence, use dm.methods.fixed_point, in place of `while` or `break`."


class Traced(StepperScheme):
    def __init__(self, model: Model, step: Step, name: str) -> None:
        if (size := math.prod(model.shape)) > _MOST_COORDINATES:
            raise ModelError(
                f"A traced step takes at most {_MOST_COORDINATES:,} coordinates, and the system has {size:,}. "
                "Leave out traced=True, or write the method as a Splitting, a RungeKutta or a Variational."
            )
        super().__init__(model)
        memory, assign, layout = self.memory, self.memory.assign, self.layout
        q, p, h = self.q, self.p, self.h.x
        q1, p1, total = layout.coordinates(), layout.coordinates(), memory.field()
        recording = Recording(memory)

        def on_symbols(system: Any, *state: Any) -> list[SX]:
            for label, field, x in zip("qp", (q1, p1), pair(step(system, *state)), strict=True):
                recording.assign(field, shaped(f"the {label} that it returns", x, model.shape))
            recording.schedule.finish()
            return []

        shapes = {self.t: (), q: model.shape, p: model.shape, self.h: ()}
        state = [symbols(recording.schedule.read(field), shape) for field, shape in shapes.items()]
        try:
            with recording.active():
                call(on_symbols, name, [symbolic.System(self, recording), *state], {})
        except ModelError as error:
            reason = str(error) if error.__cause__ else f"{capital(name)} cannot be traced: {str(error).rstrip('.')}."
            reason += _LOOPS * isinstance(error.__cause__, Branch)
            raise ModelError(f"{reason} Without traced=True, it runs as plain Python.") from error.__cause__

        finite = self.require_finite(total, recording.program, "the step function's result")
        self.step = [self.update, recording.program, assign(add={total: ca.sum1(q1.x + p1.x)}), finite]
        if self.work:
            drafts = {term: memory.like(field) for term, field in self.work.items()}
            mean, end = layout.coordinates(), memory.field()
            self.step += [
                [Copy(drafts[term], field) for term, field in self.work.items()],
                [assign({mean: (q1.x - q.x) / h}), assign({end: self.t.x + h})],
                [self.add_half_work(drafts, x) for x in (self.observe, self.observer(q1, p1, mean, end))],
                [Copy(field, drafts[term]) for term, field in self.work.items()],
            ]
        self.step.append(assign({self.guess: (q1.x - q.x) / h, q: q1.x, p: p1.x}))
        self.after_step = lambda term, f: term.at(f, q[term.on].x, self.guess[term.on].x, self.t.x)
        self._agreement = Agreement(step, name, lambda: Traced(model, step, name))
        self.settings = self._samples()

    def _samples(self) -> list[float]:
        """What a few trial steps give, by which a resumed run knows its method.

        One that fails gives NaN. So does one that amplifies rounding errors, since another processor's would differ.
        """
        model, random = self.layout.model, np.random.default_rng(0)
        w = self.layout.workspace(np.full(model.shared + model.discrete_states, 0.7))
        Executable(self.prepare, unoptimised=True)(w)
        self.t.of(w)[:], self._regular.of(w)[:] = 0.37, 1
        samples: list[float] = []
        nudges = 1 + _NUDGE * np.random.default_rng(1).normal(size=(3, 2, self.q.of(w).size))
        for size, h in ((1, 0.1), (-1, 1e-3), (30, 0.01)):
            self.h.of(w)[:] = h
            state, weights = random.uniform(0.1, 1, (2, 2, self.q.of(w).size))
            with np.errstate(all="ignore"):
                first, *others = (
                    (weights * compiled_step(self, w, size * state * nudge)).mean(axis=1) for nudge in (1, *nudges)
                )
                steady = (np.abs(np.array(others) - first) <= _STEADY * np.abs(first)).all(axis=0)
            samples += np.where(steady, first, np.nan).tolist()
        return samples

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        super().start(w, system, q, v)
        if w.ndim == 1:  # one member of an ensemble has started alone
            self._agreement.require(self, w, system)
