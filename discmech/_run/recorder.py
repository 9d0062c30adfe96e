"""One run under way: its motion, the rows saved so far, and the trajectory that they make."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from .._checks import Array
from .._compile.ir.failures import Failure
from .._errors import ModelError, StepError
from .._problem.problem import Problem, model_of
from .._results.checkpoint import Checkpoint
from .._results.grid import VariableGrid
from .._results.trajectory import Stats, Trajectory
from .complaints import complaint, stopped_at_once
from .events.event_step import Halt
from .invariants import diagnosis
from .motion import Motion
from .rows import NEVER, NO_TIMES, Rows, before, up_to
from .settings import Settings, Span, Stopwatch

#: Compiled code ignores Ctrl-C, so it returns to Python about this often.
_CHUNK_SECONDS = 0.05


class Recorder:
    """Saves the rows of a motion that sets out at the time `t`, from the state that `origin` describes.

    `said` holds the warnings that setting it up gave.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        motion: Motion,
        origin: Checkpoint,
        t: float,
        said: Sequence[str],
        stopwatch: Stopwatch,
    ) -> None:
        self._problem, self._settings, self._motion, self._origin = problem, settings, motion, origin
        self._said, self._stopwatch, self._every = said, stopwatch, settings.every
        self.span = Span(motion.grid, motion.k, t, settings.end(problem), settings)
        self._store = settings.store(problem, motion.outputs, self.span.rows)
        self._trouble = motion.attend()
        try:
            self._store.append(np.array([t]), motion.row_at(t))
        except Failure as failure:
            raise ModelError(f"At the initial state, {failure}.") from None
        motion.w[motion.scheme.iterations.start] = 0

    def complete(self, report: Callable[[int], None]) -> Trajectory:
        """Go to the end, or to an event that stops the run. `report` is told how much is done, between chunks."""
        motion, store, span = self._motion, self._store, self.span
        if self._trouble:
            raise self._trouble
        try:
            self._advance(report)
            while span.ends_apart and not self._arrive():
                self._advance(report)
        except Halt as halt:
            store.conclude(halt.t, motion.row_at(halt.t))
            return self._trajectory(halt.t, halt.name)
        return self._trajectory(span.end)

    def so_far(self) -> Trajectory | None:
        """The run up to its present state, which leaves it as it is. None if that state's outputs fail."""
        filled = self._store.filled
        try:
            return self._trajectory() if self._save_present() else None
        finally:
            self._store.filled = filled

    def cut_short(self) -> Trajectory:
        """The run, once something has ended it early. If the last state's outputs fail, it ends a step sooner."""
        for _ in range(2):
            if self._save_present():
                break
            self._motion.retreat()
        return self._trajectory()

    def error(self, failure: Failure, run: Trajectory) -> StepError:
        q, v, _ = self._store.ends(model_of(self._problem).blocks)[-1]
        method, h, t = self._settings.method, self._settings.h, float(run.t[-1])
        return StepError(complaint(self._problem, method, h, t, np.array([q, v]), failure), t, run)

    def _advance(self, report: Callable[[int], None]) -> None:
        """Take the whole steps in chunks. An interrupted chunk is undone, so state and store always agree."""
        motion, store, span = self._motion, self._store, self.span
        chunk, longest, until = (
            min(motion.first_chunk, self._settings.save_every),
            NEVER,
            span.end if span.variable else None,
        )
        while motion.k < span.last:
            earlier, filled, started = motion.snapshot(), store.filled, time.perf_counter()
            iterations = motion.w[motion.scheme.iterations.start]
            try:
                last = min(span.last, motion.k + chunk) if until is None else motion.k + chunk
                times, table, failure = motion.advance(last, self._every, until, self._pending())
                if span.variable:
                    store.reserve(len(times) + 2)  # the last state needs a row too
                    span.update()
                store.append(times, table)
            except BaseException as error:
                motion.restore(earlier)
                store.filled, motion.w[motion.scheme.iterations.start] = filled, iterations
                if isinstance(error, ModelError) and chunk > 1:
                    # An observer failed somewhere in the chunk. Shorter chunks close in on the place.
                    chunk = longest = chunk // 2
                    continue
                raise
            if failure:
                raise failure
            done, seconds = motion.k - earlier.k, max(time.perf_counter() - started, 1e-9)
            chunk = max(1, min(longest, 16 * done, int(done * _CHUNK_SECONDS / seconds)))
            report(span.done(motion.k))

    def _arrive(self) -> bool:
        """Save what is left after the whole steps. False if an event has made one more whole step of a part of it."""
        motion, store, span, k = self._motion, self._store, self.span, self._motion.k
        try:
            row = motion.row_ahead(span.remainder) if span.remainder else motion.row()
        except Halt as halt:
            self._save_within(halt.t)
            raise
        if motion.k == k:
            self._save_within(span.end)
            store.append(np.array([span.end]), row)
            return True
        self._save_within(motion.grid.time(motion.k))
        due = Rows(row, self._every, self._pending()).due(motion.grid, motion.k)
        store.reserve(len(due) + 2)
        store.append(np.array(due), row.repeat(len(due), axis=0))
        span.update()
        return False

    def _pending(self) -> Array:
        """The times of `save_at` that have no row yet."""
        return self.span.save_at.inner[self._store.filled - 1 :] if self.span.save_at else NO_TIMES

    def _save_within(self, end: float) -> None:
        if self.span.save_at and len(times := before(self._pending(), self._motion.grid, end)):
            if self.span.variable:
                self._store.reserve(len(times) + 2)
            self._store.append(times, self._motion.rows_within(times))

    def _save_present(self) -> bool:
        """Whether the present state is the last row now."""
        motion, store, t = self._motion, self._store, self._motion.grid.time(self._motion.k)
        if self.span.save_at:  # the state may have been taken back past some rows
            store.filled = 1 + len(up_to(store["", "t"][1:], motion.grid, t))
            if store.filled > 1 and abs(store["", "t"][-1] - t) <= motion.grid.round_off(t):
                return True
        if motion.k % self._every == 0 or motion.k == self.span.first:
            return True
        with suppress(Failure, ModelError):
            store.append(np.array([t]), motion.row())
            return True
        return False

    def _trajectory(self, end: float | None = None, stopped_by: str | None = None) -> Trajectory:
        """A run that has no `end` is unfinished."""
        motion, problem, method, grid = self._motion, self._problem, self._settings.method, self._motion.grid
        h = grid.shortest if isinstance(grid, VariableGrid) else self._settings.h
        arrays, notes = self._store.arrays() | motion.logged(), motion.notes()
        found = diagnosis(problem, method, h, self._store, motion.warnings())
        if end is None:
            notes["unfinished"] = {"t_end": self.span.end, "save_every": self._settings.save_every}
        else:
            arrays["", "t"][-1] = end
            found += stopped_at_once(problem, stopped_by, (end - grid.t0) / h) if stopped_by else []
        notes |= {"stopped_by": stopped_by, "warnings": [*self._said, *found]}
        if self.span.save_at:
            arrays, notes["save_at"] = self.span.save_at.select(
                arrays, stopped=bool(stopped_by), finished=end is not None
            )
        iterations = int(motion.w[motion.scheme.iterations.start])
        stats = Stats(self.span.steps(motion.k, end), iterations, *self._stopwatch.read())
        return Trajectory(method.name, arrays, stats, self._origin.at(*motion.snapshot()), notes)
