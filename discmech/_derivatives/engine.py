"""A flow as a function from a vector of inputs to a vector of outputs, with its tangent and its adjoint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from .._checks import Array
from .._compile.ir.memory import slots_of
from .._compile.lock import compiling
from .._compile.passes.differentiation.nodes import NoDerivative
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError, StepError
from .._methods.method import Method
from .._problem.control import Controller, controlled
from .._problem.problem import Problem, altered, guards_of, initial_state, started_at
from .._problem.system import as_system, bound
from .._results.trajectory import Trajectory
from .._run.complaints import complaint
from .._run.control.compiled import CompiledSampler
from .._run.driver import integrate
from .._run.starting import begin
from .._warnings import warn
from .linked import LaneStopped, Stopped
from .masses import own_copy
from .programs import START, FlowPrograms
from .refusals import USE, refuse_scheme
from .sweeps import Evaluation
from .timetable import Occurrence, Span, Timetable

T = TypeVar("T")
#: The members of a batch go through the programs in groups of this many, whose tapes stay in the cache.
_GROUP = 256
#: The share of its size by which a run with events may end apart from the one that located them.
_APART = 1e-6


class Engine:
    """The inputs are a state, the parameters and the efforts of each period. The outputs are the saved states.

    Arrays of either have a row for each member of a batch. With a `period`, efforts are held for that long.
    """

    def __init__(self, problem: Problem, method: Method, span: Span, period: float | None) -> None:
        self._problem, self._method, self._span, self._period = problem, method, span, period
        system, (q, fibre), grid = bound(problem.system), initial_state(problem), span.grid
        self.model, model = system.model, own_copy(system.model)
        own = BoundModel(model, system.parameters, system.discrete_states)
        controller = problem.controller or (Controller(np.zeros_like, period=period) if period else None)
        own = controlled(own, controller) if controller else own
        plain = altered(problem, system=as_system(own), events=(), controller=None)
        self._motion = motion = begin(plain, method, abs(grid.h), span.t_end, None, states=False)[0]
        refuse_scheme(problem, method, motion)

        scheme, names = motion.scheme, [event.name or f"event {k}" for k, event in enumerate(problem.events)]
        pairs = zip(problem.events, guards_of(problem), strict=False)
        events = {name: pair for name, pair in zip(names, pairs, strict=True) if pair[0].handler}
        with compiling():
            sampler = problem.controller and CompiledSampler(problem.controller, scheme, own)
            sample = sampler.programs.sample if sampler else []
            self.programs = programs = scheme.cache.memo(
                (FlowPrograms, tuple(events.items()), sampler and sampler.programs),
                lambda: FlowPrograms(model, scheme, events, sample, held=bool(period)),
            )
            self._base = programs.workspace(motion.w, q)
            if sampler:
                sampler.set_up(self._base, grid)
            self.linked = programs.linked(self._base)
        self.x0 = programs.coordinates.of_state(system, q, fibre, problem.t0)
        self._eventful = any(event.handler or event.stop for event in problem.events)
        self._timetable = Timetable(programs, span)

    def start(self, inputs: Array, seeds: Array) -> Array:
        """The tangents of the first saved state alone."""
        timetable = Timetable(self.programs, Span(self._span.grid, self._span.grid.t0, 1, None))
        with self._explaining(inputs, 0):
            return Evaluation(self.linked, self._base, timetable, inputs, 1).sweep(seeds, backwards=False)

    def evaluate(self, inputs: Array, use: Callable[[Evaluation, slice], T]) -> tuple[Array, list[T]]:
        """The outputs, and what `use` makes of each group of members. It must evaluate them, or sweep."""
        outputs, results, size = [], [], 1 if self._eventful else _GROUP
        width = 1 if self._eventful else self.linked.width("members", self._timetable.counts, len(inputs))
        for first in range(0, len(inputs), size):
            members = slice(first, first + size)
            with self._explaining(inputs, first):
                run = self._locate_events(inputs[first]) if self._eventful else None
                timetable = Timetable(self.programs, self._span, self._occurrences(run)) if run else self._timetable
                arguments = self.linked, self._base, timetable, inputs[members]
                try:
                    results.append(
                        use(evaluation := Evaluation(*arguments, width, self.programs.stretch.start), members)
                    )
                except LaneStopped:
                    results.append(use(evaluation := Evaluation(*arguments, 1, self.programs.stretch.start), members))
            outputs.append(evaluation.outputs)
            self._require_agreement(evaluation, run) if run else self._warn(evaluation)
        return np.concatenate(outputs), results

    def sweep(self, evaluation: Evaluation, seeds: Array, *, backwards: bool) -> Array:
        with self._explaining(None, 0):
            return evaluation.sweep(seeds, backwards=backwards)

    @contextmanager
    def _explaining(self, inputs: Array | None, first: int) -> Iterator[None]:
        name, h = self._method.name, abs(self._span.grid.h)
        try:
            yield
        except Stopped as stop:
            failure, t = stop.failure, stop.t
            if isinstance(failure, NoDerivative):
                raise ModelError(
                    f"At t = {t:.9g}, {name!r} has no derivative on this model: {failure}. {USE}"
                ) from None
            which = f"For member {first + stop.member} of the batch: " * (inputs is not None and len(inputs) > 1)
            if stop.program == START:
                raise ModelError(f"{which}No run can start from x0, since {failure}.") from None
            raise StepError(which + complaint(self._problem, self._method, h, t, np.zeros(1), failure), t) from None

    def _warn(self, evaluation: Evaluation) -> None:
        """Say what the monitors have seen, of the members that took any of them furthest."""
        motion, layout = self._motion, self._motion.scheme.native.layout
        if not layout.monitors:
            return
        seen = evaluation.ends(slots_of(layout.monitored))
        for state in evaluation.ends(self.linked.state, np.union1d(seen.argmax(axis=0), [0])):
            w = self._base.copy()
            w[self.linked.state] = state
            motion.outputs.execute(w)
            for message in motion.outputs.warnings(w, motion.exempt):
                warn(message)

    def _locate_events(self, inputs: Array) -> Trajectory:
        """The same run by `integrate`."""
        problem, programs, span, scheme = self._problem, self.programs, self._span, self.programs.scheme
        start = Evaluation(
            self.linked, self._base, Timetable(programs, Span(span.grid, span.grid.t0, 1, None)), inputs[None], 1
        )
        start.evaluate()
        w = self._base.copy()
        w[self.linked.state] = start.ends(self.linked.state)[0]
        self._motion.outputs.execute(w)
        system, size = bound(problem.system), programs.coordinates.size
        values = np.split(inputs[size : programs.first_effort], np.cumsum([x.size for x in system.parameters.values()]))
        system = system.with_parameters(
            {name: x.reshape(old.shape) for (name, old), x in zip(system.parameters.items(), values, strict=False)}
        )
        discrete_states = scheme.layout.discrete_states.of(w)[: len(system.discrete_states)].copy()
        discrete_states[system.model.auxiliary.among_discrete_states] = scheme.layout.z.of(w)
        state = (field.of(w).copy() for field in (scheme.dynamics.q, scheme.dynamics.fibre))
        problem = started_at(
            altered(problem, system=as_system(system)), next(state), next(state), problem.t0, discrete_states
        )
        if period := self._period:
            shape = self._motion.system.model.readouts["control", "efforts"].shape
            efforts, t0 = inputs[programs.first_effort :].reshape(-1, *shape), problem.t0
            held = Controller(
                lambda now: efforts[min(round(abs(now.t - t0) / period), len(efforts) - 1)], period=period
            )
            problem = altered(problem, controller=held)
        run = integrate(problem, self._method, h=abs(span.grid.h), save_every=span.steps + 1, progress=False)
        if run.stopped_by:
            raise ModelError(
                f"The event {run.stopped_by!r} stops the run at t = {run.t[-1]:.9g}, and a flow needs the whole span. "
                "End the problem sooner, or take stop=True from the event."
            )
        return run

    def _occurrences(self, run: Trajectory) -> Sequence[Occurrence]:
        found = [
            Occurrence(t, k) for k, jump in enumerate(self.programs.jumps) for t in run.events[jump.name].t.tolist()
        ]
        return sorted(found, key=lambda x: (x.t * np.sign(self._span.grid.h), x.number))

    def _require_agreement(self, evaluation: Evaluation, run: Trajectory) -> None:
        end = self.programs.coordinates.at_end_of(run)
        gap = np.abs(evaluation.outputs[0, -len(end) :] - end).max()
        if not gap <= _APART * np.abs(evaluation.outputs).max():
            raise ModelError(
                f"With its handlers compiled, the run ends {gap:.2g} away from the one that located its events. A "
                "handler may keep a memory, or with project=True move q off the constraints. Or else the motion is "
                "so sensitive that rounding errors decide it, and the span must be shorter."
            )
