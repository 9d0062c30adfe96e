"""A flow as a function from a vector of inputs to a vector of outputs, with its tangent and its adjoint."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np

from .._checks import Array
from .._compile.ir.failures import Failure
from .._compile.ir.memory import slots_of
from .._compile.lock import compiling
from .._compile.passes.differentiation.nodes import NoDerivative
from .._compile.passes.differentiation.roots import Singular
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError, StepError
from .._methods.method import Method
from .._model.layout import PeakReader
from .._problem.control import Controller, controlled
from .._problem.events import named
from .._problem.problem import Problem, altered, guards_of, initial_state, started_at
from .._problem.system import as_system, bound
from .._results.records import unpack
from .._results.trajectory import Trajectory
from .._run.complaints import complaint
from .._run.control.compiled import CompiledSampler
from .._run.control.sample import Sample
from .._run.driver import integrate
from .._run.starting import begin
from .._warnings import warn
from .closing_hinges import uncounted_turns
from .linked import Stopped
from .masses import own_copy
from .programs import STEP, FlowPrograms
from .refusals import USE, refuse_scheme
from .sweeps import Evaluation
from .switches import jumping_forces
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

        scheme, pairs = motion.scheme, zip(named(problem.events), guards_of(problem), strict=False)
        events = {name: (event, guard) for (name, event), guard in pairs if event.handler}
        with compiling():
            sampler = problem.controller and CompiledSampler(problem.controller, scheme, own)
            sample = sampler.programs.sample if sampler else []
            self.programs = programs = scheme.cache.memo(
                (
                    FlowPrograms,
                    tuple(events.items()),
                    sampler and sampler.programs,
                    len(scheme.native.layout.monitored),
                ),
                lambda: FlowPrograms(model, scheme, events, sample, held=bool(period)),
            )
            self._base = programs.workspace(motion.w, q)
            if sampler:
                sampler.set_up(self._base, grid)
            self.linked = programs.linked(self._base)
            self._jumping_forces = model.memo(jumping_forces, lambda: jumping_forces(model, system.parameter_vector))
        self.x0 = programs.coordinates.of_state(system, q, fibre, problem.t0)
        self._eventful = any(event.handler or event.stop for event in problem.events)
        self._timetable = Timetable(programs, span)

    def over(self, problem: Problem, span: Span) -> Engine:
        """The same steps over another span. If the problem has events, it must have that span too."""
        other = copy.copy(self)
        other._problem, other._span, other._timetable = problem, span, Timetable(self.programs, span)
        return other

    def _at_start(self, inputs: Array) -> Evaluation:
        timetable = Timetable(self.programs, Span(self._span.grid, self._span.grid.t0, 1, None))
        return Evaluation(self.linked, self._base, timetable, inputs)

    def first_tangents(self, inputs: Array, seeds: Array) -> Array:
        """Those of the first saved state alone."""
        with self._explaining():
            return self._at_start(inputs).sweep(seeds, backwards=False)

    def evaluate(
        self, inputs: Array, use: Callable[[Evaluation, slice], T], *, differentiated: bool
    ) -> tuple[Array, list[T]]:
        """The outputs, and what `use` makes of each group of members. It must evaluate them, or sweep."""
        outputs, results, said = [], [], set(self._motion.exempt)
        doubts = dict.fromkeys(self._jumping_forces if differentiated else ())
        size = 1 if self._eventful else _GROUP
        width = 1 if self._eventful else self.linked.width("record", self._timetable.counts, len(inputs))
        for first in range(0, len(inputs), size):
            members = slice(first, min(first + size, len(inputs)))
            with self._explaining(first if len(inputs) > 1 else None):
                run = self._same_run(inputs[first]) if self._eventful else None
                timetable = Timetable(self.programs, self._span, self._occurrences(run)) if run else self._timetable
                evaluation = Evaluation(self.linked, self._base, timetable, inputs[members], width)
                results.append(use(evaluation, members))
            outputs.append(evaluation.outputs)
            if run:
                self._require_agreement(evaluation, run)
            else:
                self._warn(evaluation, said)
            doubts |= dict.fromkeys(self._doubts(evaluation) if differentiated else ())
        for message in (*uncounted_turns(self.programs.uncounted, inputs[:, : len(self.x0)] - self.x0), *doubts):
            warn(message)
        return np.concatenate(outputs), results

    def sweep(self, evaluation: Evaluation, seeds: Array, *, backwards: bool) -> Array:
        with self._explaining():
            return evaluation.sweep(seeds, backwards=backwards)

    @contextmanager
    def _explaining(self, first: int | None = None) -> Iterator[None]:
        """`first` is the number of the first member, if the work is on a group of a batch."""
        name, h = self._method.name, abs(self._span.grid.h)
        try:
            yield
        except Stopped as stop:
            failure, t = stop.failure, stop.t
            if isinstance(failure, NoDerivative):
                loops = " An explicit method has none on redundant constraints, or on loops in joint space."
                raise ModelError(
                    f"At t = {t:.9g}, {name!r} has no derivative on this model: {failure}."
                    f"{loops * bool(self.model.all_constraints and not isinstance(failure, Singular))} {USE}"
                ) from None
            which = "" if first is None else f"For member {first + stop.member} of the batch: "
            if stop.program < STEP:
                raise ModelError(f"{which}No run can start from x0, since {failure}.") from None
            raise StepError(which + complaint(self._problem, self._method, h, t, np.zeros(1), failure), t) from None

    def _observed(self, state: Array) -> Array:
        """A workspace with that state, and its outputs as far as they exist."""
        w = self._base.copy()
        w[self.linked.state] = state
        with suppress(Failure):
            self._motion.outputs.execute(w)
        return w

    def _warn(self, evaluation: Evaluation, said: set[str]) -> None:
        """Say what the monitors have seen, of the members that took any of them furthest. Each topic is `said` once."""
        layout = self._motion.scheme.native.layout
        if not layout.monitors.keys() - said:
            return
        seen = evaluation.ends(slots_of(layout.monitored))
        for w in map(self._observed, evaluation.ends(self.linked.state, np.union1d(seen.argmax(axis=0), [0]))):
            for topic in layout.monitors.keys() - said if self._motion.outputs.warnings(w, said) else ():
                for message in self._motion.outputs.warnings(w, layout.monitors.keys() - {topic}):
                    said.add(topic)
                    warn(message)

    def _doubts(self, evaluation: Evaluation) -> list[str]:
        """What the monitors have against the derivatives of any member."""
        monitors = self._motion.scheme.native.layout.monitors.values()
        if not (readers := [x for x in monitors if isinstance(x, PeakReader) and x.monitor.of_derivatives]):
            return []
        w, slots = self._base.copy(), slots_of([peak for reader in readers for peak in reader.peaks])
        w[slots] = evaluation.ends(slots).max(axis=0)
        return [message for reader in readers if (message := reader.of_derivatives(w))]

    def problem_at(self, inputs: Array) -> Problem:
        """The problem that has those inputs."""
        problem, programs, scheme = self._problem, self.programs, self.programs.scheme
        system, t0 = bound(problem.system), problem.t0
        shapes = {name: value.shape for name, value in system.parameters.items()}
        system = system.with_parameters(unpack(inputs[programs.coordinates.size : programs.first_effort], shapes))
        start = self._at_start(inputs[None])
        start.evaluate()
        w = self._observed(start.ends(self.linked.state)[0])
        discrete_states = scheme.layout.discrete_states.of(w)[: len(system.discrete_states)]
        discrete_states[system.model.auxiliary.among_discrete_states] = scheme.layout.z.of(w)
        q, fibre = scheme.dynamics.q.of(w), scheme.dynamics.fibre.of(w)
        problem = started_at(altered(problem, system=as_system(system)), q, fibre, t0, discrete_states)
        if not (period := self._period):
            return problem
        shape = self._motion.system.model.readouts["control", "efforts"].shape
        efforts = inputs[programs.first_effort :].reshape(-1, *shape)

        def held(now: Sample) -> Array:
            return np.asarray(efforts[min(round(abs(now.t - t0) / period), len(efforts) - 1)])

        return altered(problem, controller=Controller(held, period=period) if len(efforts) else None)

    def _same_run(self, inputs: Array) -> Trajectory:
        """By `integrate`, which locates the events."""
        h, every = abs(self._span.grid.h), self._span.steps + 1
        run = integrate(self.problem_at(inputs), self._method, h=h, save_every=every, progress=False)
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
                "handler may keep a memory, read a global that has changed, or with project=True move q off the "
                "constraints. Or else the motion is so sensitive that rounding errors decide it, and the span must "
                "be shorter."
            )
