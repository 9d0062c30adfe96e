"""A traced controller, as programs on a scheme's workspace."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import Failure, NotFinite
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, If, Program, Stop
from ..._compile.ir.schedule import Schedule
from ..._compile.passes.tuning import TieredExecutable
from ..._compile.tracing.graph import is_finite, rounded
from ..._compile.tracing.symbol import Untraceable
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._methods.scheme import Scheme
from ..._problem.control import Controller
from ..._results.grid import Grid
from .sample import Law
from .sampler import sensors_of, steps_in_period
from .traced import TracedLaw, traced_law


class LawNotFinite(NotFinite):
    """A compiled law gave efforts or memory that are not finite."""


class Sampling:
    """`sample` applies the law to the state at the scheme's time, and holds the result. If it stops, nothing is held.

    The workspace must have the law's `constants`, and in `grid` the run's t0, its h, and the steps in a period.
    `sampled` is the index of the step at whose end the last sample was taken.
    """

    def __init__(self, law: TracedLaw, scheme: Scheme) -> None:
        memory, assign, sensors = scheme.memory, scheme.memory.assign, sensors_of(scheme)
        self._scheme = scheme
        self.constants, self.grid, self.sampled = memory.field(len(law.constants)), memory.field(1, 3), memory.field()
        self.due, self._end, self._earlier = memory.field(), memory.field(), memory.field()
        result, bad, schedule = memory.field(law.size), memory.field(), Schedule(memory)
        constants = schedule.read(self.constants) if self.constants.size else ca.SX(0, 1)
        apply = schedule.assign(result, law.expression(memory.scattered(sensors.slots[None]).x, constants))
        try:
            schedule.finish()
        except Untraceable as error:
            raise ModelError(f"The controller's law is too long to compile: {error}. Leave out traced=True.") from None
        self.sample: Program = [
            sensors.program(law.read),
            apply,
            [Clear(bad), assign(add={bad: 1 - is_finite(result.x)})],
            Stop(bad, lambda w: LawNotFinite("the result of the controller's law")),
            [assign({memory.scattered(sensors.held[:, None]): result.x}), assign({self.sampled: self._index})],
        ]

    @property
    def _index(self) -> ca.SX:
        """Of the scheme's time. A grid's h is far above the rounding errors of its times, so this is exact."""
        t0, h, _ = ca.vertsplit(self.grid.x)
        return ca.floor((self._scheme.t.x - t0) / h + 0.5)

    def around(self, step: Program, before_sampled_step: Program = ()) -> Program:
        """A whole step from the scheme's time, and then the sample if one is `due` at its end."""
        assign, t, (t0, h, period) = self._scheme.memory.assign, self._scheme.t, ca.vertsplit(self.grid.x)
        k = self._index + 1
        return [
            assign({self.due: k == period * ca.floor(k / period), self._end: t0 + rounded(k * h)}),
            If(self.due, before_sampled_step) if before_sampled_step else [],
            step,
            If(self.due, [Copy(self._earlier, t), Copy(t, self._end), self.sample, Copy(t, self._earlier)]),
        ]

    @cached_property
    def execute(self) -> Executable:
        return Executable(self.sample, unoptimised=True)


class SampledStep:
    """`execute` is a whole step with its sample. If that stops, `undo` puts back the fields that it has `changed`."""

    def __init__(self, sampling: Sampling, step: Program, changed: Sequence[View]) -> None:
        kept = {field: field.memory.like(field) for field in changed}
        self.program = sampling.around(step, [Copy(copy, field) for field, copy in kept.items()])
        self.execute = TieredExecutable(self.program)
        self.undo = Executable(If(sampling.due, [Copy(field, copy) for field, copy in kept.items()]))


class CompiledSampler:
    """As `Sampler`, by the `programs` of a traced law. It adds fields, so it must come before the workspace."""

    def __init__(self, controller: Controller, scheme: Scheme, system: BoundModel) -> None:
        self._controller, self._scheme, self._model = controller, scheme, system.model
        self.law = law = traced_law(controller, system.model)
        self.programs = scheme.cache.memo((Sampling, law.form), lambda: Sampling(law, scheme))

    def set_up(self, w: Array, grid: Grid) -> None:
        """Fill in the constants of a new workspace."""
        programs, period = self.programs, steps_in_period(self._controller, abs(grid.h))
        programs.constants.of(w)[:], programs.grid.of(w)[:] = self.law.constants, (grid.t0, grid.h, period)
        programs.sampled.of(w)[:] = -1

    def __call__(self, w: Array) -> None:
        try:
            self.programs.execute(w)
        except LawNotFinite as failure:
            raise self._error(w, failure) from None

    @np.errstate(all="ignore")
    def _error(self, w: Array, failure: Failure) -> Exception:
        """What the law says of these numbers when it runs in Python, or else that the compiled one failed."""
        readings = w[sensors_of(self._scheme).slots]
        try:
            Law(self._controller, self._model)(readings.copy())
        except Exception as error:
            return error
        return ModelError(f"At t = {readings[0]:.9g}, {failure}, as compiled. Try it without traced=True.")
