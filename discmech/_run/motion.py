"""One run's workspace, moved along its time grid."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._checks import Array
from .._compile.backend import loops
from .._compile.backend.executable import Executable
from .._compile.ir.failures import Failure
from .._compile.ir.memory import Packing
from .._compile.passes.lanes import suits_lanes
from .._compile.passes.tuning import TieredExecutable
from .._dynamics.bound_model import BoundModel
from .._methods.roles import Restart
from .._methods.scheme import DISCRETE_STATES, Scheme
from .._problem.triggers import Moment
from .._results.grid import Grid, Times, VariableGrid
from .._results.records import Key
from .marcher import Marcher
from .outputs import Outputs
from .rows import NO_TIMES, Rows, before, within_room

#: The most numbers that one call of `advance` returns.
_TABLE_SIZE = 2**18
#: So many operations take a few milliseconds.
_QUICK = 10**7

#: What stopped a march if anything did, and whether that came after its last step, which must then be undone.
Marched = tuple[BaseException | None, bool]


class Snapshot(NamedTuple):
    k: int
    carried: Mapping[str, Array]


class Motion:
    """A scheme's state at the index `k` of a grid."""

    def __init__(self, scheme: Scheme, outputs: Outputs, system: BoundModel, grid: Grid) -> None:
        self.scheme, self.outputs, self.system = scheme, outputs, system
        self.prepare, self.step, self._control, self._packing = scheme.cache.memo(Motion, lambda: _link(scheme))
        self._marching = self.step
        # Events, samples and routines take time that no count of operations shows.
        self._counted = type(self) is Motion and scheme.cache.memo(suits_lanes, lambda: suits_lanes(scheme.step))
        #: The topics of the monitors that do not apply.
        self.exempt: frozenset[str] = frozenset()
        self.w = scheme.layout.workspace(system.shared)
        self.grid: Times = VariableGrid(grid, scheme.control.present.of(self.w)) if scheme.control else grid
        self._table = np.empty((max(1, _TABLE_SIZE // len(outputs.columns)), len(outputs.columns)))
        self._earlier: Snapshot | None = None
        self._go_to(0)
        self._python_step = scheme.python_step(self.w, system)
        self.prepare(self.w)

    @cached_property
    def carried(self) -> dict[str, Array]:
        """The arrays that are the whole state, by name."""
        return {name: field.of(self.w) for name, field in self.scheme.carried.items()}

    def snapshot(self) -> Snapshot:
        return Snapshot(self.k, self._packing.copy(self.w))

    def restore(self, snapshot: Snapshot) -> None:
        for name, values in snapshot.carried.items():
            self.carried[name][:] = values
        self._go_to(snapshot.k)

    def _go_to(self, k: int) -> None:
        self.k: int = k
        self.w[self.scheme.t.start], self.w[self.scheme.h.start] = self.grid.time(k), self.grid.h

    def present(self) -> BoundModel:
        """The system with the discrete states as they are now, and the auxiliary states as last observed."""
        discrete_states = self.carried.get(DISCRETE_STATES, self.system.discrete_states).copy()
        discrete_states[self.system.model.auxiliary.among_discrete_states] = self.scheme.layout.z.of(self.w)
        return self.system.with_discrete_states(discrete_states)

    def restart(self, moment: Moment) -> None:
        """Go on from another state at the present time. The work done so far stays, as it was last observed."""
        scheme, system = self.scheme, self._initialised(moment)
        fresh = scheme.layout.workspace(system.shared)
        work = (field.of(self.w) for field in scheme.reported_work.values())
        lasting: dict[str, Array] = {}
        for name, role in scheme.roles.items():
            match role.restart:
                case Restart.KEPT:
                    lasting[name] = self.carried[name]
                case Restart.WORK:
                    lasting[name] = next(work)
                case Restart.DISCRETE_STATES:
                    lasting[name] = system.discrete_states
        for name, values in lasting.items():
            scheme.carried[name].of(fresh)[:] = values
        for w in (self.w, fresh):
            scheme.t.of(w)[:], scheme.h.of(w)[:] = moment.t, self.grid.h
        self.prepare(fresh)
        scheme.restart(fresh, self.w, system, moment.q, moment.fibre)
        for name, field in scheme.carried.items():
            self.carried[name][:] = lasting.get(name, field.of(fresh))
        if isinstance(grid := self.grid, VariableGrid):
            # The new state may call for a shorter step than what is left of this one.
            end = moment.t + float(scheme.next_h.of(fresh)[0])
            if (grid.time(self.k + 1) - end) / grid.h > 0:
                grid.end_step_at(end)
                scheme.resize(self.w, grid.h)

    def _initialised(self, moment: Moment) -> BoundModel:
        """Its system, in which whatever has been moved starts afresh. A contact would take the jump for a motion."""
        system, earlier = moment.system, self.scheme.dynamics.q.of(self.w).reshape(moment.q.shape)
        moved = ~np.isclose(moment.q, earlier, rtol=1e-12, atol=1e-14)
        if not moved.any():
            return system
        discrete_states, primed = (
            system.discrete_states.copy(),
            system.initialised(moment.q, moment.v, moment.t).discrete_states,
        )
        for term in system.model.initialisers:
            assert term.taps is not None
            taps = term.taps[moved[term.on].any(axis=(1, 2))]
            discrete_states[taps] = primed[taps]
        return system.with_discrete_states(discrete_states)

    def rejoin(self) -> None:
        """Return to whole steps after a short one, whose higher differences are too rough to guess from."""
        self.scheme.resize(self.w, self.grid.h)
        for name, role in self.scheme.roles.items():
            if role.guess and role.h_power > 1:
                self.carried[name] *= 0

    # A motion with events or a controller has more to do in these five.

    def set_out(self) -> None:
        """Complete a state that the scheme has just started."""

    def resume(self, snapshot: Snapshot) -> None:
        self.restore(snapshot)

    def attend(self) -> Exception | None:
        """Do what is due at the present time, and return what that raised."""
        return None

    def notes(self) -> dict[str, Any]:
        """What a trajectory needs to make sense of its arrays, as JSON data."""
        model = self.system.model
        notes: dict[str, Any] = {"work": list(model.work)} if model.work else {}
        if model.names:
            notes["names"] = list(model.names)
        if record := model.mechanism:
            notes |= {**record.description, **({"contacts": record.contacts} if record.contacts else {})}
        return notes

    def logged(self) -> dict[Key, Array]:
        return {}

    def warnings(self) -> list[str]:
        """What is to be said of the run, once its last row has been found."""
        return self.outputs.warnings(self.w, self.exempt)

    def row(self) -> Array:
        """The outputs of the present state, as a table of one row."""
        self.outputs.execute(self.w)
        return self.w[self.outputs.columns][None]

    @property
    def compiled(self) -> bool:
        return self._python_step is None

    @property
    def first_chunk(self) -> int:
        """How many steps are sure to be quick, before any has been timed."""
        known = self._counted and self.compiled and not self._control
        return max(1, _QUICK // (1 + self.step.executed)) if known else 1

    def tune(self) -> None:
        """Make the steps now as fast as those of a long run become."""
        self._marching.tune()

    def take(self, h: float) -> None:
        """One step of any size, which leaves the grid until `restore`."""
        t = self.scheme.t.of(self.w)[0]
        self.scheme.resize(self.w, h)
        if self._python_step:
            self._python_step(t, h)
        else:
            self.step.count(1)
            self.step(self.w)
        self.scheme.t.of(self.w)[:] = t + h

    def go(self, length: float) -> None:
        """Cover a whole step or a part of one."""
        for step in self.scheme.last_steps(length, self.grid.h):
            self.take(step)

    def row_at(self, t: float) -> Array:
        """The outputs at the time t, at which an earlier call left the run."""
        ahead = 0.0 if t == self.grid.time(self.k) else self.grid.reach(t)[1]
        return self.row_ahead(ahead) if ahead else self.row()

    def row_ahead(self, h: float) -> Array:
        """The outputs a short step further on. The state stays on the grid, so a resumed run does too."""
        earlier = self.snapshot()
        try:
            self.go(h)
            return self.row()
        finally:
            self.restore(earlier)

    def rows_within(self, times: Array) -> Array:
        """The outputs at times inside the step that `row_ahead` last entered."""
        return self._aside(times)

    def _aside(self, times: Array) -> Array:
        """The outputs at later times, by side steps from the workspace's own. They leave no trace in it."""
        table, kept = np.empty((len(times), len(self.outputs.columns))), self.w.copy()
        if self.compiled:
            self._marcher.aside(self.grid.t0, times, table)
            return table
        clock, size = self.scheme.t.of(self.w), self.scheme.h.of(self.w)
        h, chained = size[0], self.scheme.interpolates and not self.system.model.switched
        try:
            for row, t in zip(table, times.tolist(), strict=True):
                if not chained:
                    self.w[:] = kept
                if abs(left := t - clock[0]) > self.grid.round_off(t):
                    for step in self.scheme.last_steps(left, h):
                        self.take(step)
                row[:] = self.row()
        finally:
            self.w[:] = kept
        return table

    @cached_property
    def _marcher(self) -> Marcher:
        return Marcher(self.scheme, self.step, self._control, self.outputs, self.w)

    def advance(
        self, last: int, every: int, until: float | None = None, times: Array = NO_TIMES
    ) -> tuple[Array, Array, BaseException | None]:
        """Step towards the index `last`, as far as the table has room, and no further than the time `until`.

        Saves at the multiples of `every`, or else at the `times`. Returns the saved times and rows, and what stopped
        the steps if anything did. A state whose outputs fail counts as not reached.
        """
        first, grid, table = self.snapshot(), self.grid, self._table
        last = min(last, (first.k // every + len(table)) * every)
        if len(times):
            until, times = within_room(times, len(table), grid, first.k, until)
            table = table if len(times) <= len(table) else np.empty((len(times), table.shape[1]))
        rows = Rows(table[: len(times) + last // every - first.k // every], every, times)
        failure, overshot = self._march(last, until, rows)
        if self.k > first.k:
            self._earlier = first
            if (trials := self.scheme.trials) is not None:
                self._marching.count(int(self.w[trials.start]) * (self.k - first.k))
        if overshot:
            self.retreat()
        return rows.t[: rows.filled], rows.table[: rows.filled], failure

    def retreat(self) -> None:
        """Undo the last step, by executing the steps before it again."""
        if self._earlier and self._earlier.k < self.k:
            last, iterations = self.k - 1, self.w[self.scheme.iterations.start]
            self.restore(self._earlier)
            self._march(last, None, Rows(self._table[:0]))
            self.w[self.scheme.iterations.start] = iterations  # those steps have been counted

    def _tick(self) -> None:
        """Count a whole step that was taken from Python."""
        if self._control:
            self.scheme.t.of(self.w)[:], self.scheme.h.of(self.w)[:] = self.grid.time(self.k + 1), self.grid.h
            self._control(self.w)
        self.restore(Snapshot(self.k + 1, {}))

    def _has_step(self, last: int, until: float | None) -> bool:
        return self.k < last and (until is None or self.k < self.grid.reach(until)[0])

    def _python_march_step(self, t: float, h: float) -> None:
        assert self._python_step
        self._python_step(t, h)

    def _march(self, last: int, until: float | None, rows: Rows) -> Marched:
        if self._python_step:
            return self._march_in_python(last, until, rows)
        if self._control or len(rows.times):
            self.k, failure, overshot = self._marcher.march(self._marching, self.grid, self.k, last, until, rows)
            return failure, overshot
        execute, grid, every, first = self.outputs.execute, self.grid, rows.every, self.k // rows.every
        self._marching.count(last - self.k)
        execute.count(last // every - first)
        self.k, count, stepping, observing = loops.march(
            self._marching.code, execute.code, self.w, self.scheme.t.start, (grid.t0, grid.h),
            (self.k, last, every), self.outputs.columns, rows.table[rows.filled :],
        )  # fmt: skip
        saved = np.arange((first + 1) * every, (first + count) * every + 1, every, dtype=float)
        rows.t[rows.filled : rows.filled + count] = grid.t0 + saved * grid.h
        rows.filled += count
        if stepping or observing:
            return (self._marching if stepping else execute).failure(stepping or observing, self.w), not stepping
        return None, False

    def _march_in_python(self, last: int, until: float | None, rows: Rows) -> Marched:
        grid = self.grid
        while self._has_step(last, until):
            earlier, filled = self.snapshot(), rows.filled
            try:
                if len(rows.times) and len(inside := before(rows.pending, grid, grid.time(self.k + 1))):
                    rows.add(inside, self._aside(inside))
                self._python_march_step(grid.time(self.k), grid.h)
                self._tick()
                if len(due := rows.due(grid, self.k)):
                    rows.add(due, self.row())
            except (Failure, KeyboardInterrupt) as failure:
                self.restore(earlier)
                rows.filled = filled
                return failure, False
        return None, False


def _link(scheme: Scheme) -> tuple[Executable, TieredExecutable, TieredExecutable | None, Packing]:
    step, control = TieredExecutable(scheme.step), scheme.control and TieredExecutable(scheme.control.program)
    # A march of no steps loads the loop, so that its time counts as compilation.
    loops.march(step.code, step.code, np.zeros(1), 0, (0.0, 1.0), (0, 0, 1), np.zeros(0, np.int64), np.zeros((1, 1)))
    return Executable(scheme.prepare, unoptimised=True), step, control, Packing(scheme.carried)
