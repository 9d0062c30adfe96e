"""A motion with events or a controller. It marches in compiled code from one that needs Python to the next."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._checks import Array
from ..._compile.ir.failures import Failure
from ..._dynamics.bound_model import BoundModel
from ..._methods.scheme import Scheme
from ..._problem.control import Controller
from ..._problem.triggers import Trigger
from ..._results.grid import Grid
from ..._results.records import Key
from ..control.compiled import CompiledSampler, SampledStep
from ..control.sampler import Sampler, steps_in_period
from ..motion import Marched, Motion, Snapshot
from ..outputs import Outputs
from ..rows import Rows, before, earliest
from .event_step import EventStep, Halt, Outset
from .guards import Detector, detector
from .log import Log


def _sampled_step(sampler: CompiledSampler, scheme: Scheme, detecting: Detector | None) -> SampledStep:
    changed = [*scheme.carried.values(), scheme.iterations, *scheme.native.layout.monitored]
    changed += [field for pair in detecting.memories for field in pair] if detecting else []
    return scheme.cache.memo(
        (sampler.programs, detecting, len(changed)),
        lambda: SampledStep(sampler.programs, detecting.program if detecting else scheme.step, changed),
    )


class EventfulMotion(Motion):
    """The state stays on the grid. With events, a run that ends between its times keeps that state as the `tip`.

    To go on from there it takes the whole step again, and passes in silence the events that it has `seen`.
    """

    def __init__(
        self,
        scheme: Scheme,
        outputs: Outputs,
        system: BoundModel,
        grid: Grid,
        triggers: Sequence[Trigger],
        controller: Controller | None,
    ) -> None:
        # These add fields, so they come before the workspace.
        self._period = steps_in_period(controller, abs(grid.h)) if controller else sys.maxsize
        self.sampler = controller and (CompiledSampler if controller.traced else Sampler)(controller, scheme, system)
        self._detector = detector(scheme, triggers) if triggers else None
        self._detecting = bool(self._detector and self._detector.values.size)
        #: The whole step, if it takes its own samples.
        self.sampled_step: SampledStep | None = None
        if isinstance(self.sampler, CompiledSampler):
            self.sampled_step = _sampled_step(self.sampler, scheme, self._detector if self._detecting else None)
        super().__init__(scheme, outputs, system, grid)
        self._triggers, self._controller = triggers, controller
        self._log = Log(system.model.shape, momenta=system.model.hamiltonian)
        self._event_step = self._detector and EventStep(self, self._detector, triggers, self._log)
        self._own = [*self.carried.values(), scheme.t.of(self.w), scheme.h.of(self.w)]
        self._sampled, self._seen = np.full(1, -1.0), np.zeros(1)
        if isinstance(self.sampler, CompiledSampler):
            self.sampler.set_up(self.w, grid)
            self._sampled = self.sampler.programs.sampled.of(self.w)
        self._tip = np.full(sum(field.size for field in self._own), np.nan)
        self.carried |= {"sampled": self._sampled, "seen": self._seen, "tip": self._tip, "logged": self._log.count}
        #: The index up to which the detector has followed the motion, step by step.
        self._followed = -1
        #: Of the step that was last taken from Python.
        self._legs: Sequence[Outset] = ()
        if self._detector and self._event_step:
            self.carried |= self._event_step.carried
            self._marching = self._detector.step if self._detecting else self.step
        if not self.compiled:
            self.sampled_step = None
        elif self.sampled_step:
            self._marching = self.sampled_step.execute

    @property
    def has_events(self) -> bool:
        return bool(self._triggers)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.k, {name: values.copy() for name, values in self.carried.items()})

    def notes(self) -> dict[str, Any]:
        notes = super().notes()
        if self._triggers:
            notes["events"] = [
                {"name": x.name, "direction": x.direction, "times": list(x.times), "every": x.every}
                | {"handler": bool(x.handler), "stop": x.stops}
                for x in self._triggers
            ]
        if self._controller:
            memory = {name: list(value.shape) for name, value in self._controller.memory.items()}
            notes["controller"] = {"period": self._controller.period, "memory": memory}
        return notes

    def logged(self) -> dict[Key, Array]:
        return self._log.arrays() if self._triggers else {}

    def warnings(self) -> list[str]:
        return [*super().warnings(), *(self._event_step.warnings() if self._event_step else ())]

    def set_out(self) -> None:
        if self._event_step:
            self._event_step.set_out()

    def resume(self, snapshot: Snapshot) -> None:
        super().resume(snapshot)
        self._log.count[:] = 0

    def overlaps(self) -> bool:
        """Whether any barrier is past zero in the present state."""
        return bool(self._event_step and self._detecting and self._event_step.overlaps())

    def attend(self) -> Exception | None:
        if self.sampler and self.k % self._period == 0 and self._sampled[0] < self.k:
            try:
                self.scheme.t.of(self.w)[:] = self.grid.time(self.k)
                self.sampler(self.w)
            except Exception as error:
                return error
            self._sampled[:] = self.k
        return None

    def row_at(self, t: float) -> Array:
        if not self._triggers:
            return super().row_at(t)
        if np.isnan(self._tip[-1]):
            return self.row()
        earlier, ends = self.snapshot(), np.cumsum([field.size for field in self._own])
        try:
            for field, values in zip(self._own, np.split(self._tip, ends), strict=False):
                field[:] = values
            return self.row()
        finally:
            self.restore(earlier)

    def row_ahead(self, h: float) -> Array:
        if not self._triggers:
            self._legs = [Outset(self.grid.time(self.k), self.grid.h, self.snapshot().carried)]
            return super().row_ahead(h)
        if halt := self._pass(abs(h)):
            raise halt
        return self.row_at(self.grid.time(self.k) + h)

    def _python_march_step(self, t: float, h: float) -> None:
        if not self._detector or not self._detecting:
            return super()._python_march_step(t, h)
        tallies = self.w[self._detector.tallies]
        try:
            super()._python_march_step(t, h)
            self.scheme.t.of(self.w)[:] = t
            self._detector.check(self.w)
        except Failure:
            self.w[self._detector.tallies] = tallies
            raise

    def _pass(self, length: float) -> Halt | None:
        """Go that far into the next step, through its events. If anything fails, the state is as it was."""
        earlier, met, halt, self._followed = self.snapshot(), 0, None, -1
        tallies = self.w[self._detector.tallies] if self._detector else None
        try:
            if self._event_step:
                length, met, halt = self._event_step.run(length, int(self._seen[0]))
                self._legs = self._event_step.legs
            else:
                self._legs = [Outset(self.grid.time(self.k), self.grid.h, earlier.carried)]
                self.go(math.copysign(length, self.grid.h))
            if whole := length == abs(self.grid.h):
                self._tick()
        except BaseException:
            self.restore(earlier)
            if self._detector:
                self.w[self._detector.tallies] = tallies
            raise
        if whole:
            self._seen[:], self._tip[:], self._followed = 0, np.nan, self.k
        else:
            ending = {"tip": np.concatenate(self._own), "logged": self._log.count.copy()}
            self.restore(Snapshot(self.k, {**earlier.carried, **ending, "seen": np.maximum(self._seen, met)}))
        return halt

    def rows_within(self, times: Array) -> Array:
        """Each side step sets out from the last handler before it, so that none is called again."""
        scheme, kept, tables = self.scheme, self.w.copy(), []
        try:
            for number, leg in reversed(list(enumerate(self._legs))):
                count = len(before(times, self.grid, leg.t)) if number else 0
                if count < len(times):
                    for name, field in scheme.carried.items():
                        field.of(self.w)[:] = leg.carried[name]
                    scheme.t.of(self.w)[:], scheme.h.of(self.w)[:] = leg.t, leg.h
                    tables.append(self._aside(times[count:]))
                times = times[:count]
        finally:
            self.w[:] = kept
        return np.vstack(tables[::-1])

    def _march(self, last: int, until: float | None, rows: Rows) -> Marched:
        while self._has_step(last, until):
            first, filled, busy = self.k, rows.filled, self._next_busy_step()
            # The step that ends at a sample in Python is taken apart, since its row must wait for the new efforts.
            sample = math.inf if self.sampled_step else (self.k // self._period + 1) * self._period
            pause = int(min(last, busy, sample - 1))
            if self.k < pause:
                trouble, overshot = self._march_quietly(pause, self._quiet_until(until), rows)
                if not trouble and self.k > first:
                    continue
                if trouble and (overshot or not isinstance(trouble, Failure)):
                    return trouble, overshot
                first, filled = self.k, rows.filled
            trouble, overshot = self._one_step(rows, quiet=pause <= self.k < busy)
            if overshot or self.k == first:
                return trouble, overshot
            trouble = self.attend() or trouble
            if len(due := rows.due(self.grid, self.k)):
                try:
                    rows.add(due, self.row())
                except Failure as failure:
                    rows.filled = filled
                    return failure, True
            if trouble:
                return trouble, False
        return None, False

    def _next_busy_step(self) -> float:
        """The first step that is known to need Python: one that a run ended in, or one with a set time."""
        if not np.isnan(self._tip[-1]):
            return self.k
        return self._event_step.schedule.next_step() if self._event_step else math.inf

    def _quiet_until(self, until: float | None) -> float | None:
        """Variable steps have no index for a set time, and so stop short of the time itself."""
        if not self._control or not self._event_step or (t := self._event_step.schedule.next_time()) is None:
            return until
        return earliest(self.grid, until, t - math.copysign(3 * self.grid.round_off(t), self.grid.h))

    def _march_quietly(self, last: int, until: float | None, rows: Rows) -> Marched:
        """A crossing ends this march as a failed step does."""
        if self._detector and self._followed != self.k:
            self._detector.expect(self.w)
        trouble, overshot = super()._march(last, until, rows)
        self._followed = self.k if self.compiled or not trouble else -1
        if trouble and not overshot and self.compiled:
            if self.sampled_step:
                self.sampled_step.undo(self.w)
            if self._detector and self._detecting:
                self._detector.undo(self.w)
            self.restore(Snapshot(self.k, {}))
        return trouble, overshot

    def _one_step(self, rows: Rows, *, quiet: bool) -> Marched:
        """Take a step, and save only what lies inside it. If it may be `quiet`, try the fast way first."""
        grid, first = self.grid, self.k
        if quiet:
            times = before(rows.pending, grid, grid.time(first + 1))
            inside = Rows(np.empty((len(times), rows.table.shape[1])), times=times)
            trouble, overshot = self._march_quietly(first + 1, None, inside)
            if overshot or not isinstance(trouble, Failure):
                rows.add(times[: inside.filled], inside.table[: inside.filled])
                return trouble, overshot
        try:
            halt = self._pass(abs(grid.h))
            if len(times := before(rows.pending, grid, halt.t if halt else grid.time(self.k))):
                rows.add(times, self.rows_within(times))
        except Exception as error:
            return error, self.k > first
        return halt, False
