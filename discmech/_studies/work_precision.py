"""`work_precision`: error against run time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._compile.lock import work
from .._methods.method import Method
from .._problem.problem import Problem
from .._run.driver import integrate
from .._run.ensemble.workers import Job, results
from .._run.starting import begin
from .._visual.tables import Cell, Number, Table, Tabulated
from .._warnings import recording
from .inputs import Methods
from .reference import Given
from .sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A run is timed up to this many times, until this many seconds have gone into it.
_REPEATS, _ENOUGH = 5, 0.5


def _time(problem: Problem, method: Method, h: float, t_end: float) -> tuple[float, float]:
    """The least time of a run, and the time spent compiling."""
    before = work.seconds
    times: list[float] = []
    with recording(quiet=True):  # the sweep has made the same run, and noted its warnings
        begin(problem, method, h, t_end, None, states=True)[0].tune()  # or only the long runs would be
        while len(times) < _REPEATS and sum(times) < _ENOUGH:
            run = integrate(problem, method, h=h, t_end=t_end, save_every=2**60, progress=False)
            times.append(run.stats.run_seconds)
    return min(times), work.seconds - before


class WorkPrecision(Tabulated):
    """By method's name: `errors[name][quantity]` and `seconds` for each of `h`, which are NaN where the run failed.

    A method whose tolerance is swept has them for each of `tolerances[name]`. `compile_seconds` is what this study
    spent compiling it, and `failures[name]` has a failed run's message by its h or its tolerance.
    """

    def __init__(self, sweep: Sweep, executor: Any) -> None:
        self._sweep, self.h, self.tolerances, self.failures = sweep, sweep.h, sweep.tolerances, sweep.failures
        self.errors = sweep.errors
        self.compile_seconds = sweep.compile_seconds
        sound = [
            (name, x) for name, cases in sweep.cases.items() for x in cases if x not in self.failures.get(name, ())
        ]
        jobs = [Job(_time, sweep.problem, *sweep.cases[name][x], sweep.t_end) for name, x in sound]
        times = {}
        for (name, x), (seconds, compiling) in zip(sound, results(jobs, executor, "timings"), strict=True):
            times[name, x] = seconds
            self.compile_seconds[name] += compiling
        self.seconds = {
            name: np.array([times.get((name, x), np.nan) for x in cases]) for name, cases in sweep.cases.items()
        }

    def _table(self) -> Table:
        rows: list[list[Cell]] = [
            [
                name,
                Number(h, "g"),
                *[Number(self.tolerances[name][k] if name in self.tolerances else np.nan, "g")] * bool(self.tolerances),
                Number(self.errors[name]["q"][k], missing="failed"),
                Number(self.seconds[name][k]),
                Number(self.compile_seconds[name], ".2f"),
            ]
            for name, steps in self.h.items()
            for k, h in enumerate(steps)
        ]
        header = ["method", "h", *["tolerance"] * bool(self.tolerances), "error in q", "run seconds", "compile seconds"]
        return Table(f"Error and cost up to t = {self._sweep.t_end:g}", header, rows, self._sweep.notes())

    def plot(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None, **style: Any) -> Axes:
        """Draw the errors in q against the run times, and return the axes.

        `ax` gives axes to draw on, and `path` saves the figure as PNG, PDF or SVG. `style` goes to Matplotlib's `plot`.
        A value may be a dict by method's name.
        """
        from .._visual.plotting import save_figure
        from .._visual.study_plots import error_curves

        curves = {name: (self.seconds[name], errors["q"]) for name, errors in self.errors.items()}
        ax = error_curves(ax, curves, "run time (s)", "error in q", style)
        save_figure(ax, path)
        return ax


def work_precision(
    problem: Problem,
    methods: Methods,
    *,
    h: ArrayLike | Mapping[str, ArrayLike] | None = None,
    t_end: float | None = None,
    reference: Given = None,
    executor: Any = None,
    tolerances: ArrayLike | Mapping[str, ArrayLike] | None = None,
) -> WorkPrecision:
    """Measure each method's error and run time, with compilation apart.

    `problem`, `methods`, `h`, `t_end`, `reference` and `executor` are as for `convergence`.

    An error-controlled method is run at each of the `tolerances`, which may also be a dict by method's name, in place
    of each h. They stand for the `rtol` of `Dop853` and the `accuracy` of `Projected`. `h` may be left out if no method
    needs it.

    Returns a `WorkPrecision`, which prints as a table, and has `errors`, `seconds` and `plot`.
    """
    return WorkPrecision(Sweep(problem, methods, h, t_end, reference, executor, tolerances), executor)
