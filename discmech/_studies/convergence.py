"""`convergence`: errors against the step size, and the orders that they show."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Array
from .._errors import unknown
from .._problem.problem import Problem, model_of
from .._visual.frames import data_frame
from .._visual.tables import Cell, Number, Table, Tabulated
from .inputs import Methods
from .reference import Given
from .sampling import QUANTITIES
from .sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

#: How much the last two slopes may differ, at low order and as a share at high order, and count as settled.
_SETTLED, _SETTLED_SHARE = 0.3, 0.1


class Fit(NamedTuple):
    order: float
    #: What to beware of in it.
    note: str
    #: The slopes between neighbouring points, from the coarsest. There are none if the errors are not small.
    slopes: Array


def _fit(h: Array, errors: Array, floor: float, scale: float, declared: int | None) -> Fit:
    """The slope through the three finest points above round-off."""
    usable = errors > floor
    # Rounding errors grow along a run. Tiny errors that have stopped falling are those.
    for k in range(1, len(h)):
        stalled = errors[k] > errors[k - 1] * (h[k] / h[k - 1]) ** 0.5 or errors[k - 1] <= floor
        usable[k:] &= not (stalled and errors[k] < 1e-11 * scale)
    x, y = np.log(h[usable][-3:]), np.log(errors[usable][-3:])
    left_out = np.count_nonzero(~usable & np.isfinite(errors))
    remarks = [f"{left_out} at round-off or below the reference's accuracy, left out"] * bool(left_out)
    order, slopes = float(np.polyfit(x, y, 1)[0]) if len(x) > 1 else np.nan, np.diff(y) / np.diff(x)
    large = len(x) > 1 and y[-1] > np.log(scale / 3 or np.inf)
    if large or order < 0.5:
        remarks.append("the errors are not small and falling, so this is no order; try smaller steps or t_end")
    elif len(x) < 3:
        remarks.append("too few points for an order" if len(x) < 2 else "too few points to tell if it has settled")
    elif not settled(slopes):
        remarks.append(f"the slope has not settled ({slopes[0]:.2f}, then {slopes[1]:.2f})")
    elif declared and slopes.max() < declared - 0.7:
        remarks.append(f"the method declares order {declared}, which it does not reach here")
    return Fit(order, "; ".join(remarks), slopes[:0] if large else slopes)


def settled(slopes: Array) -> bool:
    return bool(np.ptp(slopes) <= max(_SETTLED, _SETTLED_SHARE * slopes[-1]))


class Convergence(Tabulated):
    """By method's name and then by quantity ("q", "p", "multipliers", "energy"):

    `errors` has a value for each of `h[name]`, from the largest step down, which is NaN where the run failed. An error
    is the largest difference from the reference in any entry. `orders` has the observed order, or NaN, and `notes` says
    what to beware of in it, and what the runs warned of. `failures[name][h]` is the message of a failed run.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self.h, self.errors, self.failures = sweep, sweep.h, sweep.errors, sweep.failures
        floors, scales = sweep.reference.floors, sweep.reference.scales
        self._fits = {
            name: {
                x: _fit(self.h[name], errors[x], floors[x], scales[x], sweep.methods[name].order) for x in QUANTITIES
            }
            for name, errors in self.errors.items()
        }
        self.orders = {name: {x: fit.order for x, fit in fits.items()} for name, fits in self._fits.items()}
        self.notes = {
            name: {x: "; ".join(filter(None, [fit.note, *sweep.warned[name]])) for x, fit in fits.items()}
            for name, fits in self._fits.items()
        }
        self._shown = [x for x in QUANTITIES if x != "multipliers" or model_of(sweep.problem).all_constraints]

    def _table(self) -> Table:
        rows: list[list[Cell]] = []
        remarks = []
        for name, errors in self.errors.items():
            for k, h in enumerate(self.h[name]):
                missing = "failed" if h in self.failures.get(name, ()) else "-"
                rows.append([name, Number(h, "g"), *(Number(errors[x][k], missing=missing) for x in self._shown)])
            rows.append([name, "order", *(Number(self.orders[name][x], ".2f") for x in self._shown)])
            notes = {x: fit.note for x, fit in self._fits[name].items()}
            if np.isnan(errors["q"]).all():
                continue
            for note in dict.fromkeys(filter(None, map(notes.get, self._shown))):
                remarks.append(f"{name} in {', '.join(x for x in self._shown if notes[x] == note)}: {note}.")
        title = f"Largest errors up to t = {self._sweep.t_end:g}"
        return Table(title, ["method", "h", *self._shown], rows, [*self._sweep.notes(), *remarks])

    def to_dataframe(self) -> DataFrame:
        """A pandas data frame with a row for each run: its method, h and errors, and then the method's orders."""
        runs = [(name, k) for name, steps in self.h.items() for k in range(len(steps))]
        return data_frame(
            [
                ("method", [name for name, _ in runs]),
                ("h", [self.h[name][k] for name, k in runs]),
                *((x, [self.errors[name][x][k] for name, k in runs]) for x in self._shown),
                *((f"order in {x}", [self.orders[name][x] for name, _ in runs]) for x in self._shown),
            ]
        )

    def plot(
        self, quantity: str = "q", *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None, **style: Any
    ) -> Axes:
        """Draw the errors in a `quantity` against h, with a dotted guide for each order, and return the axes.

        The quantity is "q", "p", "multipliers" or "energy". `ax` gives axes to draw on, and `path` saves the figure as
        PNG, PDF or SVG. `style` goes to Matplotlib's `plot`. A value may be a dict by method's name.
        """
        from .._visual.plotting import save_figure
        from .._visual.study_plots import error_curves, slope_guide

        if quantity not in self._shown:
            raise unknown("quantity", quantity, self._shown)
        curves = {name: (self.h[name], errors[quantity]) for name, errors in self.errors.items()}
        ax = error_curves(ax, curves, "step size h", f"error in {quantity}", style)
        lowest: dict[int, tuple[float, Array, float]] = {}
        for name, (h, errors) in curves.items():
            order = self.orders[name][quantity]
            above = np.flatnonzero(errors > 10 * self._sweep.reference.floors[quantity])[-2:]
            if order >= 0.5 and len(above) == 2:
                slope = self._sweep.methods[name].order
                slope = slope if slope and abs(slope - order) < 1 else round(order)
                guide = errors[above[1]] / h[above[1]] ** slope, h[above[::-1]], errors[above[1]]
                lowest[slope] = min(lowest.get(slope, guide), guide, key=lambda guide: guide[0])
        for slope, (_, h, error) in lowest.items():
            slope_guide(ax, h, error / 4, slope)
        save_figure(ax, path)
        return ax


def convergence(
    problem: Problem,
    methods: Methods,
    *,
    h: ArrayLike | Mapping[str, ArrayLike],
    t_end: float | None = None,
    reference: Given = None,
    executor: Any = None,
) -> Convergence:
    """Run each of the `methods` on the `problem` at each step in `h`, and find its errors and its order.

    `methods` is a name, an object from `dm.methods`, or a list of those. `h` may also be a dict with steps for each
    method's name. `t_end` replaces the problem's.

    `reference` is a run, or a function of t that returns the exact q or (q, v). By default one is computed and checked.
    A run that fails is marked, and the rest go on. An `executor`, as for `ensemble`, shares out the runs.

    Returns a `Convergence`, which prints as a table, and has `errors`, `orders` and `plot`.
    """
    return Convergence(Sweep(problem, methods, h, t_end, reference, executor))
