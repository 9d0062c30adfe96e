"""Runs that execute the same programs on other numbers, side by side in vector lanes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._checks import Array
from ..._compile.backend import loops, side_steps
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import Failure
from ..._compile.ir.memory import Call
from ..._compile.ir.program import Batch, Clear, Copy, If, Program, Stop, While, flat
from ..._compile.lock import compiling
from ..._compile.passes.lanes import Lanes, fits_stack, suits_lanes
from ..._compile.passes.tuning import Debt, as_batch
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._methods.scheme import Scheme
from ..._model.model import Memo
from ..._problem.control import Controller, controlled
from ..._problem.problem import Problem, initial_state, model_of
from ..._problem.system import bound
from ..._results.checkpoint import Checkpoint
from ..._results.fingerprint import Source
from ..._results.trajectory import Stats, Trajectory
from ..._warnings import recording
from ..control.compiled import CompiledSampler
from ..events.motion import EventfulMotion
from ..invariants import diagnosis
from ..marcher import NO_PROGRAM, plan_of
from ..motion import Motion
from ..outputs import Outputs
from ..rows import NEVER, NO_TIMES, up_to
from ..settings import Settings, Span, Stopwatch
from ..starting import begin
from ..store import Store

#: Fewer members than this are as quick one by one.
FEWEST = 3
#: The most numbers in the workspaces of all the members, and in the rows that wait to be stored.
_LARGEST, _TABLE_SIZE = 2**25, 2**21
#: Counts of operations: that take as long as setting up a run alone, and that pass between reports.
_SETTING_UP, _CHUNK = 3_000_000, 200_000_000


def _begin(problem: Problem, settings: Settings) -> tuple[Motion, Checkpoint]:
    return begin(problem, settings.method, settings.h, settings.end(problem), None, states=settings.save_states)


def _system(problem: Problem) -> BoundModel:
    return controlled(bound(problem.system), problem.controller) if problem.controller else bound(problem.system)


def _listing(program: Program) -> Iterator[Hashable]:
    """Equal for programs that do the same arithmetic on the same slots."""
    for instruction in flat(program):
        match instruction:
            case Call() | Batch() | Clear() | Copy():
                batch = as_batch(instruction)
                yield tuple(kernel.name for kernel in batch.kernels), tuple(batch.counts), tuple(batch.offsets)
            case If(flag, body) | While(flag, body):
                yield type(instruction).__name__, flag.start, tuple(_listing(body))
            case Stop(flag):
                yield "Stop", flag.start
            case _:
                yield id(instruction)


def _whole_step(motion: Motion) -> Program | None:
    """The program that takes it from one time of its grid to the next, unless that needs Python."""
    if not motion.compiled or motion.scheme.control:
        return None
    if not isinstance(motion, EventfulMotion):
        return motion.scheme.step
    return motion.sampled_step.program if motion.sampled_step and not motion.has_events else None


def _sampler(motion: Motion) -> CompiledSampler | None:
    sampler = motion.sampler if isinstance(motion, EventfulMotion) else None
    return sampler if isinstance(sampler, CompiledSampler) else None


def _form(motion: Motion) -> list[Any]:
    """All that a batch does with a member's workspace."""
    scheme, outputs = motion.scheme, motion.outputs
    fields = {"t": scheme.t, "h": scheme.h, "iterations": scheme.iterations}, scheme.carried
    slots = [[(name, field.start, field.size) for name, field in named.items()] for named in fields]
    return [*_listing(_whole_step(motion) or ()), None, *_listing(outputs.program), outputs.columns.tolist(), slots]


@dataclass(frozen=True)
class _Reader:
    """What makes a trajectory of a column. The members of one model share it."""

    outputs: Outputs
    origin: Checkpoint
    notes: dict[str, Any]
    #: A workspace of that model, for what its monitors need beyond the slots of the programs.
    w: Array


class _Wide:
    """A whole step and the outputs for lanes, which compile only once there is enough work to repay that."""

    def __init__(self, motion: Motion, step: Program) -> None:
        self._programs, self._cache = (step, motion.outputs.program), Memo()
        self.possible = suits_lanes(self._programs) and fits_stack(self._programs)
        self.lanes, self.debt = Lanes(motion.scheme.memory), Debt.of_compiling(self._programs)
        self._executables: list[Executable] = []

    def codes(self) -> list[Any]:
        if not self._executables:
            with compiling():
                self._executables = self._executables or [self.lanes.executable(x) for x in self._programs]
        return [executable.code for executable in self._executables]

    def side_codes(self, scheme: Scheme) -> list[Any]:
        """What a side step executes: the resizing, the scheme's own step, which takes no sample, and the outputs."""
        step, observe = self.codes()
        if scheme.step is not self._programs[0]:
            step = self._cache.memo("step", lambda: self.lanes.executable(scheme.step)).code
        return [self._cache.memo("resizing", lambda: self.lanes.executable(scheme.resizing)).code, step, observe]


def run_batch(
    problems: Sequence[Problem], settings: Settings, crowd: int, report: Callable[[float], None]
) -> list[Trajectory | None]:
    """Run problems that share their times and should share their programs, and are some of a `crowd` that do.

    A member that lanes cannot serve gets None. So does one that fails: alone, it meets the same fault and explains it.
    """
    stopwatch = Stopwatch()
    nothing: list[Trajectory | None] = [None] * len(problems)
    with recording(quiet=True) as said:
        pilot = _pilot(problems, settings) if min(crowd, len(problems)) >= FEWEST else None
    if not pilot or said:  # what was said of the pilot's start may not hold for the others'
        return nothing
    motion, origin = pilot
    step = _whole_step(motion)
    if step is None or len(motion.w) * len(problems) > _LARGEST:
        return nothing
    wide = motion.scheme.cache.memo((_Wide, motion.outputs, id(step)), lambda: _Wide(motion, step))
    group = _Group(problems, settings, motion, origin)
    if not wide.possible or not wide.debt.pay(len(problems) * group.cost, ahead=crowd * group.cost):
        return nothing
    group.run(wide, report)
    return list(group.results(*(seconds / len(problems) for seconds in stopwatch.read())))


def _pilot(problems: Sequence[Problem], settings: Settings) -> tuple[Motion, Checkpoint] | None:
    """One member set up as usual, which builds all that they share."""
    for problem in problems[:FEWEST]:
        with suppress(ModelError):
            return _begin(problem, settings)
    return None


class _Group:
    """The members' workspaces are the columns of `_w`. Those that are `_well` have met no fault so far."""

    def __init__(self, problems: Sequence[Problem], settings: Settings, pilot: Motion, origin: Checkpoint) -> None:
        self._problems, self._settings, self._pilot = problems, settings, pilot
        self._readers = [_Reader(pilot.outputs, origin, pilot.notes(), pilot.w)] * len(problems)
        self._one_model = all(model_of(problem) is pilot.system.model for problem in problems)
        self._scheme, self._outputs, self._grid = pilot.scheme, pilot.outputs, pilot.grid
        self._every, self._sampler = settings.every, _sampler(pilot)
        self._span = Span(self._grid, 0, self._grid.t0, settings.end(problems[0]), settings)
        #: The times of `save_at` that have no row yet.
        self._pending = self._span.save_at.inner if self._span.save_at else NO_TIMES
        self._per_step = pilot.step.executed + self._outputs.execute.executed // self._every
        #: About how many operations one member would take alone, of those that lanes save.
        self.cost = _SETTING_UP * self._one_model + self._span.last * self._per_step
        self.cost += len(self._pending) * (pilot.step.executed + self._outputs.execute.executed)
        self._well = np.zeros(len(problems), dtype=bool)
        self._stores: dict[int, Store] = {}
        self._waiting: list[tuple[Array, Array]] = []

    def run(self, wide: _Wide, report: Callable[[float], None]) -> None:
        scheme = self._scheme
        wide.codes()  # which adds fields
        #: The programs use no slot from here on. Those that follow mean something else in each model.
        self._common = wide.lanes.alive.start
        w = np.zeros((scheme.memory.size, len(self._problems)))
        self._start(w)
        if self._sampler:
            self._well &= self._sampler.programs.execute.attempt(w) == 0
        self._open_stores()
        self._observe(w, self._grid.t0)
        scheme.iterations.of(w)[:] = 0
        packs = wide.lanes.packed(w, self._well)
        (self._march_aside if len(self._pending) else self._march)(wide, packs, report)
        w = np.ascontiguousarray(wide.lanes.unpacked(packs)[:, : len(self._problems)])
        fields = scheme.carried | ({"sampled": self._sampler.programs.sampled} if self._sampler else {})
        self._carried = {
            name: fields[name].of(w).T.copy() if name in fields else np.tile(values, (len(self._problems), 1))
            for name, values in self._pilot.carried.items()
        }
        if self._span.ends_apart:
            for h in scheme.last_steps(self._span.remainder, self._grid.h) if self._span.remainder else ():
                with np.errstate(all="ignore"):  # the dead hold rubbish
                    scheme.resize(w, h)
                self._well &= self._pilot.step.attempt(w) == 0
                scheme.t.of(w)[:] += h
            self._observe(w, self._span.end)
        self._flush()
        self._iterations, self._w = scheme.iterations.of(w)[0], w

    def _start(self, w: Array) -> None:
        if self._scheme.starts_many and self._one_model:
            with suppress(ModelError, Failure):
                self._start_regular(w)
        form = None if self._one_model else _form(self._pilot)
        for k in np.flatnonzero(~self._well).tolist():
            with suppress(ModelError), recording(quiet=True) as said:
                motion, origin = _begin(self._problems[k], self._settings)
                same = motion.outputs is self._outputs and _whole_step(motion) is _whole_step(self._pilot)
                if not said and (same or (form and _form(motion) == form)):
                    w[: len(motion.w), k], self._well[k] = motion.w[: len(w)], True
                    self._readers[k] = _Reader(motion.outputs, origin, motion.notes(), motion.w)

    def _start_regular(self, columns: Array) -> None:
        """Start at once all those whose equations are solvable, and as redundant as the pilot's."""
        scheme, pilot, t = self._scheme, self._pilot, self._grid.t0
        dynamics, model, system = scheme.dynamics, scheme.layout.model, pilot.system
        shared = np.array([_system(problem).shared for problem in self._problems]).T
        states = np.array([initial_state(problem) for problem in self._problems])
        q, v = np.moveaxis(states.reshape(-1, 2, model.blocks, model.size), 0, -1)
        redundant = dynamics.redundant.of(pilot.w)[0]
        alike = dynamics.is_singular(shared, q, v, t, constraints=True) == redundant
        regular = dynamics.are_regular(shared, q, v, t) & alike
        if not regular.any() or scheme is not self._settings.method._scheme(model):
            return
        system, q, v = system.for_members(shared[:, regular]), q[..., regular], v[..., regular]
        w = scheme.layout.workspace(system.shared)
        scheme.t.of(w)[:], scheme.h.of(w)[:] = self._grid.time(0), self._grid.h
        pilot.prepare(w)
        dynamics.redundant.of(w)[:] = redundant
        if self._sampler:
            self._set_up_laws(
                self._sampler, w, [self._problems[k].controller for k in np.flatnonzero(regular).tolist()]
            )
        with recording(quiet=True) as said:
            scheme.validate(system, q, v, t)
            scheme.start(w, system, q, v)
        columns[:, regular], self._well[regular] = w[: len(columns)], not said

    def _set_up_laws(self, pilot: CompiledSampler, w: Array, controllers: Sequence[Controller | None]) -> None:
        scheme, system = self._scheme, self._pilot.system
        samplers = {x: CompiledSampler(x, scheme, system) for x in dict.fromkeys(controllers) if x}
        for column, controller in zip(w.T, controllers, strict=True):
            if not controller or samplers[controller].programs is not pilot.programs:
                raise ModelError("The members' laws differ.")
            samplers[controller].set_up(column, self._readers[0].origin.grid)

    def _open_stores(self) -> None:
        traces: dict[str, Any] = {}
        for k in np.flatnonzero(self._well).tolist():
            try:
                self._stores[k] = self._settings.store(
                    self._problems[k], self._readers[k].outputs, self._span.rows, traces
                )
            except ModelError:
                self._well[k] = False

    def _observe(self, w: Array, t: float) -> None:
        self._well &= self._outputs.execute.attempt(w) == 0
        self._waiting.append((np.array([t]), w[self._outputs.columns].T[:, None]))

    def _march(self, wide: _Wide, packs: Array, report: Callable[[float], None]) -> None:
        grid, every, columns, n = self._grid, self._every, self._outputs.columns, len(self._problems)
        lanes, (step, observe) = wide.lanes, wide.codes()
        room = max(1, _TABLE_SIZE // (n * len(columns)))
        k, chunk = 0, max(1, _CHUNK // (len(packs) * self._per_step))
        while k < self._span.last and self._well.any():
            last = min(self._span.last, k + chunk, (k // every + room) * every)
            saved = every * np.arange(k // every + 1, last // every + 1)
            table = np.empty((len(packs) * lanes.width, len(saved), len(columns)))
            clock, steps = self._scheme.t.start, (k, last, every)
            loops.march_in_lanes(step, observe, packs, lanes.width, clock, (grid.t0, grid.h), steps, columns, table)
            self._well &= lanes.living(packs)[:n] != 0
            self._waiting.append((grid.t0 + saved * grid.h, table[:n]))
            if sum(len(times) for times, _ in self._waiting) >= room:
                self._flush()
            k = last
            report(k / self._span.last)

    def _march_aside(self, wide: _Wide, packs: Array, report: Callable[[float], None]) -> None:
        """As `_march`, with rows at the times of `save_at`. Each row says too whether its side step was sound."""
        grid, span, lanes, n = self._grid, self._span, wide.lanes, len(self._problems)
        slots = np.append(self._outputs.columns, lanes.alive.start)
        columns = (lanes.width * slots + np.arange(lanes.width)[:, None]).ravel()
        plan = plan_of(self._scheme, wide.side_codes(self._scheme), columns, grid.t0, lanes.width)
        room, spares = max(1, _TABLE_SIZE // (n * len(slots))), np.empty((2, packs.shape[1]))
        k, chunk = 0, max(1, _CHUNK // (len(packs) * self._per_step))
        while (k < span.last or len(self._pending)) and self._well.any():
            last = min(span.last, k + chunk)
            if len(self._pending) > room:
                last = min(last, max(k + 1, grid.reach(self._pending[room])[0]))
            times = up_to(self._pending, grid, grid.time(last)) if k < last else self._pending[:room]
            table = np.empty((len(packs), len(times), len(columns)))
            for w, rows in zip(packs, table, strict=True):
                if k < last:
                    steps, until = (k, last, NEVER), grid.time(last)
                    side_steps.march(
                        wide.codes()[0], NO_PROGRAM, plan, w, spares, grid.h, steps, until, times, rows, times.copy()
                    )
                else:
                    side_steps.side_steps(plan, w, spares[1], grid.time(k), grid.h, times, rows)
            pages = np.concatenate(table.reshape(len(packs), len(times), lanes.width, len(slots)).swapaxes(1, 2))[:n]
            self._well &= (lanes.living(packs)[:n] != 0) & pages[:, :, -1].all(axis=1)
            self._waiting.append((times, pages[:, :, :-1]))
            self._flush()
            k, self._pending = last, self._pending[len(times) :]
            report(k / max(span.last, 1))

    def _flush(self) -> None:
        if not self._waiting:
            return
        times, table = np.hstack([t for t, _ in self._waiting]), np.hstack([rows for _, rows in self._waiting])
        self._waiting.clear()
        for k in np.flatnonzero(self._well).tolist():
            try:
                self._stores[k].append(times, table[k])
            except ModelError:
                self._well[k] = False

    def results(self, compile_seconds: float, run_seconds: float) -> Iterator[Trajectory | None]:
        steps, name = self._span.steps(self._span.last, self._span.end), self._settings.method.name
        for k, (problem, reader) in enumerate(zip(self._problems, self._readers, strict=True)):
            if not self._well[k]:
                yield None
                continue
            arrays = self._stores[k].arrays()
            arrays["", "t"][-1] = self._span.end
            carried = {name: states[k] for name, states in self._carried.items()}
            checkpoint = replace(
                reader.origin, step=self._span.last, carried=carried, problem=Source(problem, guards=())
            )
            stats = Stats(steps, int(self._iterations[k]), compile_seconds, run_seconds)
            notes = reader.notes | {"stopped_by": None, "warnings": self._warnings(k)}
            if self._span.save_at:
                arrays, notes["save_at"] = self._span.save_at.select(arrays, stopped=False, finished=True)
            yield Trajectory(name, arrays, stats, checkpoint, notes)

    def _warnings(self, k: int) -> list[str]:
        reader = self._readers[k]
        w = np.concatenate([self._w[: self._common, k], reader.w[self._common :]])
        monitored = reader.outputs.warnings(w, self._pilot.exempt)
        return diagnosis(self._problems[k], self._settings.method, self._settings.h, self._stores[k], monitored)
