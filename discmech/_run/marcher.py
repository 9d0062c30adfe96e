"""A scheme's programs, handed to the compiled loops that take side steps and variable steps."""

from __future__ import annotations

import math

import numpy as np

from .._checks import Array, Indices
from .._compile.backend import side_steps
from .._compile.backend.executable import Executable
from .._compile.backend.side_steps import Plan
from .._compile.ir.failures import Failure
from .._compile.lock import compiling
from .._compile.passes.tuning import TieredExecutable
from .._methods.scheme import Scheme
from .._results.grid import Times
from .outputs import Outputs
from .rows import NO_TIMES, Rows

NO_PROGRAM: Indices = np.zeros((0, 4), dtype=np.int64)


def plan_of(scheme: Scheme, codes: list[Indices], columns: Indices, t0: float, width: int = 1) -> Plan:
    """`codes` resize, step and observe."""
    resize, step, observe = codes
    slots = scheme.t.start, scheme.h.start, scheme.next_h.start
    return Plan(resize, step, observe, columns, width, *slots, float(scheme.finest), float(t0))


class Marcher:
    """Works on the workspace `w`. `step` is the scheme's own, and `control` chooses the next one's size."""

    def __init__(
        self, scheme: Scheme, step: TieredExecutable, control: TieredExecutable | None, outputs: Outputs, w: Array
    ) -> None:
        self._scheme, self._step, self._control, self._outputs, self._w = scheme, step, control, outputs, w
        self._spares = np.empty((2, len(w)))
        if not (side_steps.march.signatures and side_steps.side_steps.signatures):  # type: ignore[attr-defined]
            with compiling():  # calls that do nothing load the loops
                plan, table = self._plan(0.0), np.zeros((0, 0))
                side_steps.march(step.code, NO_PROGRAM, plan, w.copy(), table, 1.0, (0, 0, 1), 0.0, w, table, w)
                side_steps.side_steps(plan, w, w, 0.0, 1.0, NO_TIMES, table)

    def _plan(self, t0: float) -> Plan:
        codes = [self._scheme.resizer.code, self._step.code, self._outputs.execute.code]
        return plan_of(self._scheme, codes, self._outputs.columns, t0)

    def _failure(self, step: Executable, culprit: int, status: int) -> Failure:
        observe, spare = self._outputs.execute, self._spares[1]
        executable = [step, self._control, observe, self._step, observe][culprit]
        assert executable
        return executable.failure(status, spare if culprit >= side_steps.SIDE_STEP else self._w)

    def march(
        self, step: TieredExecutable, grid: Times, first: int, last: int, until: float | None, rows: Rows
    ) -> tuple[int, Failure | None, bool]:
        """Returns the index reached, what stopped the march if anything did, and whether that followed a step."""
        control, filled = self._control, rows.filled
        k, count, culprit, status = side_steps.march(
            step.code, control.code if control else NO_PROGRAM, self._plan(grid.t0), self._w, self._spares, grid.h,
            (first, last, rows.every), grid.h * math.inf if until is None else until,
            rows.pending, rows.table[filled:], rows.t[filled:],
        )  # fmt: skip
        rows.filled += count
        for executable in filter(None, (step, control)):
            executable.count(k - first)
        self._step.count(count if len(rows.times) else 0)
        self._outputs.execute.count(count)
        if not status:
            return k, None, False
        return k, self._failure(step, culprit, status), culprit != side_steps.STEP

    def aside(self, t0: float, times: Array, table: Array) -> None:
        """Fill the table by side steps from the workspace's time."""
        t, h = (field.of(self._w)[0] for field in (self._scheme.t, self._scheme.h))
        for executable in (self._step, self._outputs.execute):
            executable.count(len(times))
        culprit, status = side_steps.side_steps(self._plan(t0), self._w, self._spares[1], t, h, times, table)
        if status:
            raise self._failure(self._step, culprit, status)
