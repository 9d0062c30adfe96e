"""One run's workspace, moved along its time grid."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._checks import Array
from .._compile import loops
from .._compile.program import Executable, Failure
from .._methods.scheme import Scheme
from .._model.system import System
from .grid import Grid
from .outputs import Outputs

#: The most numbers that one call of `advance` returns.
_TABLE_SIZE = 2**18


@dataclass(frozen=True)
class Snapshot:
    k: int
    carried: Mapping[str, Array]


class Motion:
    """A scheme's state at the index `k` of a grid."""

    def __init__(self, scheme: Scheme, outputs: Outputs, system: System, grid: Grid) -> None:
        self.scheme, self.outputs, self.grid = scheme, outputs, grid
        prepare, self._step = scheme.cache.memo(Motion, lambda: _link(scheme))
        self.w = scheme.layout.workspace(system._shared)
        self._python_step = scheme.python_step(self.w, system)
        self._table = np.empty((max(1, _TABLE_SIZE // len(outputs.columns)), len(outputs.columns)))
        self._earlier: Snapshot | None = None
        self.restore(Snapshot(0, {}))
        prepare(self.w)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.k, {name: field.of(self.w).copy() for name, field in self.scheme.carried.items()})

    def restore(self, snapshot: Snapshot) -> None:
        self.k: int = snapshot.k
        for name, values in snapshot.carried.items():
            self.scheme.carried[name].of(self.w)[:] = values
        self.scheme.t.of(self.w)[:], self.scheme.h.of(self.w)[:] = self.grid.time(self.k), self.grid.h

    def row(self) -> Array:
        """The outputs of the present state, as a table of one row."""
        self.outputs.play(self.w)
        return self.w[self.outputs.columns][None]

    @property
    def compiled(self) -> bool:
        return self._python_step is None

    def take(self, h: float) -> None:
        """One step of any size, which leaves the grid until `restore`."""
        t = self.scheme.t.of(self.w)[0]
        self.scheme.resize(self.w, h)
        if self._python_step:
            self._python_step(t, h)
        else:
            self._step(self.w)
        self.scheme.t.of(self.w)[:] = t + h

    def row_ahead(self, h: float) -> Array:
        """The outputs a short step further on. The state stays on the grid, so a resumed run does too."""
        before = self.snapshot()
        try:
            for step in self.scheme.last_steps(h, self.grid.h):
                self.take(step)
            return self.row()
        finally:
            self.restore(before)

    def advance(self, last: int, every: int) -> tuple[Array, Array, Failure | KeyboardInterrupt | None]:
        """Step towards the index `last`, as far as the table has room, saving at the multiples of `every`.

        Returns the saved times and rows, and what stopped the steps if anything did. A state whose outputs
        fail counts as not reached.
        """
        first = self.snapshot()
        last = min(last, (first.k // every + len(self._table)) * every)
        rows, failure, overshot = self._march(last, every)
        if self.k > first.k:
            self._earlier = first
        if overshot:
            self.retreat()
        saved = (first.k // every + 1 + np.arange(rows)) * every
        return self.grid.t0 + saved * self.grid.h, self._table[:rows], failure

    def retreat(self) -> None:
        """Undo the last step, by playing the steps before it again."""
        if self._earlier and self._earlier.k < self.k:
            last = self.k - 1
            self.restore(self._earlier)
            self._march(last, last + 1)

    def _march(self, last: int, every: int) -> tuple[int, Failure | KeyboardInterrupt | None, bool]:
        if self._python_step is None:
            play = self.outputs.play
            self.k, rows, stepping, observing = loops.march(
                self._step.code, play.code, self.w, self.scheme.t.start, (self.grid.t0, self.grid.h),
                (self.k, last, every), self.outputs.columns, self._table,
            )  # fmt: skip
            if stepping or observing:
                return (
                    rows,
                    (self._step if stepping else play).failure(stepping or observing, self.w),
                    not stepping,
                )
            return rows, None, False
        rows = 0
        while self.k < last:
            before = self.snapshot()
            try:
                self._python_step(self.grid.time(self.k), self.grid.h)
                self.restore(Snapshot(self.k + 1, {}))
                if self.k % every == 0:
                    self._table[rows] = self.row()
                    rows += 1
            except (Failure, KeyboardInterrupt) as failure:
                self.restore(before)
                return rows, failure, False
        return rows, None, False


def _link(scheme: Scheme) -> tuple[Executable, Executable]:
    step = Executable(scheme.step)
    # A march of no steps loads the loop, so that its time counts as compilation.
    loops.march(step.code, step.code, np.zeros(1), 0, (0.0, 1.0), (0, 0, 1), np.zeros(0, np.int64), np.zeros((1, 1)))
    return Executable(scheme.prepare), step
