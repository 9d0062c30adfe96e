"""`compare`: the errors in the invariants and in the position against time, for several methods."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _checks
from .._checks import Array
from .._errors import ModelError, StepError
from .._methods.method import Method
from .._model.terms import Function
from .._problem.problem import Problem, model_of
from .._results.trajectory import Trajectory
from .._run.driver import integrate
from .._run.ensemble.workers import Job, attempt, results
from .._run.rows import NEVER
from .._run.settings import Settings
from .._visual.tables import Cell, Number, Table, Tabulated
from .conservation import Conservation, momenta, telling_states
from .inputs import Methods, by_name, chosen, ending, require_feasible, require_whole_span
from .reference import Given, Reference
from .remarks import of_rates, warned
from .sampling import Sampling, rows_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SAVED_TIMES, _SAVED_STATES, _DRAWN_POINTS = 20_000, 2000, 400
_LABELS = {"energy": "energy error", "momentum": "momentum error", "constraints": "constraint error", "q": "error in q"}


class Comparison(Tabulated):
    """By method's name: its run in `runs`, and in `errors` an array for each quantity that applies.

    "energy" is the change in energy less the reported work, "momentum" the largest change in a momentum that the
    system conserves, and "constraints" the largest |g|. "q" is the largest error in any coordinate, and only with
    a reference do the runs keep their states. An observed quantity has its largest change under its own name. A method
    that failed is in `failures`, with what it ran.
    """

    def __init__(
        self,
        problem: Problem,
        runs: dict[str, Trajectory],
        failures: dict[str, str],
        conservation: Conservation,
        reference: Reference | None,
        notes: Sequence[str],
    ) -> None:
        self.runs, self.failures = runs, failures
        constrained, handled = model_of(problem).all_constraints, any(event.handler for event in problem.events)
        solid = model_of(problem).rigid
        # The equations cannot tell which momenta a handler, a controller or an impact leaves alone.
        judged = runs and not (handled or problem.controller or solid)
        kept = ~np.isnan(conservation.momentum_scales) if judged else np.zeros(0, dtype=bool)
        self.errors: dict[str, dict[str, Array]] = {}
        for name, run in runs.items():
            errors = {"energy": np.abs(run.energy - sum(run.work.values()) - run.energy[0])}
            if kept.any():
                errors["momentum"] = np.abs(momenta(run) - momenta(run)[0])[:, kept].max(axis=1)
            errors |= {"constraints": run.constraint_error} if constrained else {}
            errors |= {"q": reference.global_error(run)} if reference else {}
            for key, values in run.observed.items():
                errors[key] = np.abs(values - values[0]).reshape(len(values), -1).max(axis=1, initial=0)
            self.errors[name] = errors
        self._quantities = list(next(iter(self.errors.values()), {"energy": None}))
        acted_on = conservation.forced or conservation.timed or conservation.driven
        unbalanced = acted_on and not any(run.work for run in runs.values())
        self._notes = ["The system does not conserve energy, so that column is its change, not an error."] * unbalanced
        self._notes += ["The energy column includes whatever the events' handlers add or take."] * handled
        self._notes += ["The energy column includes what rigid contact takes."] * solid
        self._notes += [*(reference.notes() if reference else ()), *notes]
        self._notes += [note for name, run in runs.items() for note in warned(name, {run.h: run.warnings})]

    def _table(self) -> Table:
        rows: list[list[Cell]] = [
            [
                name,
                Number(run.h, "g"),
                Number(run.t[-1], "g"),
                *(Number(_largest(key, error)) for key, error in self.errors[name].items()),
                Number(run.stats.run_seconds, ".3f"),
            ]
            for name, run in self.runs.items()
        ]
        notes = [*self._notes, *(f"{name} failed: {message}" for name, message in self.failures.items())]
        return Table("Largest errors", ["method", "h", "reached t", *self._quantities, "run seconds"], rows, notes)

    def plot(
        self,
        quantity: str | None = None,
        *,
        ax: Axes | Sequence[Axes] | None = None,
        path: str | os.PathLike[str] | None = None,
        **style: Any,
    ) -> Axes | list[Axes]:
        """Draw one `quantity` of the `errors`, or by default each on axes of its own, and return the axes.

        Each point is the largest error in a short stretch of time. `ax` gives axes to draw on, and `path` saves the
        figure as PNG, PDF or SVG. `style` goes to Matplotlib's `plot`. A value may be a dict by method's name.
        """
        from .._visual.legends import legend_above
        from .._visual.plotting import plain, save_figure
        from .._visual.study_plots import draw_curves, panels

        shown, single = panels(self._quantities, quantity, ax)
        for key, panel in shown.items():
            draw_curves(panel, {name: _peaks(run.t, self.errors[name][key]) for name, run in self.runs.items()}, style)
            if any((errors[key] > 0).any() for errors in self.errors.values()):
                panel.set_yscale("log")
                low, high = panel.get_ylim()
                if high < 100 * low:  # or a scatter of round-off would fill the axes
                    panel.set_ylim(math.sqrt(low * high) / 10, math.sqrt(low * high) * 10, auto=None)
            panel.set_ylabel(_LABELS.get(key) or plain(f"change in {key}"))
        axes = list(shown.values())
        axes[-1].set_xlabel("t")
        if self.runs:
            legend_above(axes[0])
        save_figure(axes[0], path)
        return axes[0] if single else axes


def _largest(quantity: str, errors: Array) -> float:
    """The reference may lack a time. Anything else that is not a number must show."""
    return math.nan if len(errors) < 2 else float(np.fmax.reduce(errors) if quantity == "q" else errors.max())


def _peaks(t: Array, errors: Array) -> tuple[Array, Array]:
    """The largest error in each of some stretches, and its time."""
    length, known = math.ceil(len(t) / _DRAWN_POINTS), np.where(np.isnan(errors), 0, errors)
    rows = np.array([k + known[k : k + length].argmax() for k in range(1, len(t), length)], dtype=int)
    rows = rows[known[rows] > 0]
    return t[rows], errors[rows]


def _thinned_run(problem: Problem, method: Method, most: int, options: Mapping[str, Any]) -> Trajectory:
    """A run that saves about the `most` times, unless the options say which."""
    if "save_every" in options or "save_at" in options:
        return integrate(problem, method, **options)
    steps = abs(options["t_end"] - problem.t0) / options["h"]
    if method._adaptive:  # only a run can count its steps
        try:
            steps = integrate(problem, method, **options, save_every=NEVER).stats.steps
        except StepError as error:
            steps = error.trajectory.stats.steps
    return integrate(problem, method, **options, save_every=max(1, math.ceil(min(steps / most, NEVER))))


def _times_of(run: Trajectory, t0: float, t_end: float, every: int | None) -> Array:
    """From t0 to t_end, with the times between at which a reference run has a state."""
    inside = np.unique(run.t[(run.t - t0) * (t_end - run.t) > 0])[:: 1 if t_end > t0 else -1]
    inside = inside[rows_at(np.array([t0, t_end]), inside) < 0]
    every = every or math.ceil((len(inside) + 1) / _SAVED_STATES)
    return np.array([t0, *inside[every - 1 :: every], t_end])


def _steps(h: Any, methods: Mapping[str, Method]) -> dict[Method, float]:
    if not isinstance(h, Mapping):
        return dict.fromkeys(methods.values(), _checks.positive("h", h))
    given = by_name(h, methods)
    for name in methods:
        if name not in given:
            raise ModelError(f"h has no step for {name!r}.")
    return {method: _checks.positive(f"The h of {name!r}", given[name]) for name, method in methods.items()}


def compare(
    problem: Problem,
    methods: Methods,
    *,
    h: float | Mapping[Any, float],
    t_end: float | None = None,
    save_every: int | None = None,
    executor: Any = None,
    reference: Given | bool = None,
    observe: Mapping[str, Function] | None = None,
) -> Comparison:
    """Run each of the `methods` on the `problem` with the step `h`, and measure how far its invariants change.

    `methods` is a name, an object from `dm.methods`, or a list of those. `t_end` replaces the problem's. `h` may be a
    dict by method's name, as it must be to give an adaptive method its rate beside the others' steps.

    `reference` adds the global error in q. It is a run, a function of t that returns the exact q or (q, v), or True to
    compute one as `convergence` does. `observe` names more invariants, as for `integrate`.

    By default at most 20,000 times are saved, or 2,000 with a reference. A run that is the reference sets the times,
    and `save_every` then counts its rows. An `executor`, as for `ensemble`, shares out the runs.

    Returns a `Comparison`, which prints as a table, and has `runs`, `errors` and `plot`.
    """
    t_end, named = ending(problem, t_end), chosen(methods)
    steps = _steps(h, named)
    for method, step in steps.items():
        require_feasible(problem, step, t_end, method)
    every = None if save_every is None else _checks.count("save_every", save_every)
    for name in Settings.checked("del", min(steps.values()), t_end, 1, False, observe).observe.keys() & _LABELS.keys():
        raise ModelError(f"A comparison has its own quantity {name!r}, so give the observed one another name.")
    measured = reference is not None and reference is not False
    options: dict[str, Any] = {"t_end": t_end, "save_states": measured, "observe": observe}

    def truth(times: Array) -> Reference:
        given = None if isinstance(reference, bool) else reference
        sizes = {method: np.array([step]) for method, step in steps.items()}
        return Reference(Sampling(problem, t_end, times), given, named, sizes, only_q=True)

    exact = None
    if measured:
        require_whole_span(problem)
    if isinstance(reference, Trajectory):
        times = _times_of(reference, problem.t0, t_end, every)
        exact, options["save_at"] = truth(times[1:] if rows_at(reference.t, times[:1]) < 0 else times), times
    elif every:
        options["save_every"] = every
    if measured and not exact and reference is not True:
        truth(np.array([t_end]))  # refuses a wrong one before any run

    runs, failures = {}, {}
    most = _SAVED_STATES if measured else _SAVED_TIMES
    jobs = [Job(attempt, _thinned_run, problem, method, most, options | {"h": step}) for method, step in steps.items()]
    for name, outcome in zip(named, results(jobs, executor, "runs"), strict=True):
        if isinstance(outcome, Exception):
            failures[name] = str(outcome)
        if not isinstance(outcome, ModelError):
            runs[name] = outcome.trajectory if isinstance(outcome, StepError) else outcome
    for name, method in named.items() if observe and not runs else ():
        if isinstance(attempt(partial(integrate, h=steps[method], t_end=problem.t0), problem, method), Trajectory):
            raise ModelError(failures[name])  # the method applies, so an observed function is at fault
    if measured and not exact:
        times = np.unique(np.concatenate([[t_end], *(run.t for run in runs.values())]))
        exact = truth(times if t_end > problem.t0 else times[::-1])
    # An adaptive method's h is not a time, so its mean step stands for it.
    lengths = [step for method, step in steps.items() if not method._adaptive]
    lengths += [
        np.ptp(run.t) / run.stats.steps for name, run in runs.items() if named[name]._adaptive and np.ptp(run.t)
    ]
    conservation = Conservation([problem, *(telling_states(problem, min(lengths), t_end) if lengths else ())])
    return Comparison(problem, runs, failures, conservation, exact, of_rates(named))
