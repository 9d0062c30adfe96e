"""`lyapunov`: the mean rates at which small changes of a motion grow.

Some changes of the state are carried along the run by its exact derivative. Before they can fall onto one line, they
are factored as Q R and replaced by Q. The exponents are the sums of log |Rᵢᵢ|, divided by the time.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _checks, _reprs
from .._checks import EPSILON, Array
from .._errors import ModelError
from .._methods.method import Method
from .._problem.problem import Problem, initial_state
from .._problem.system import bound
from .._results.files import write_csv
from .._run.invariants import exchanged_energy
from .._run.progress import progress_bar, reporting_to
from .._run.settings import Settings
from .._visual.frames import data_frame
from .._warnings import recording, warn
from .propagator import Propagator, is_conservative, require_whole_state

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

#: The rows of a history, and the parts of the run whose scatter gives the errors.
_ROWS, _PARTS = 200, 10
#: By what factor the directions may grow apart between two factorisations: the aim, and the limit.
_AIM, _LIMIT = math.log(1e6), math.log(1e10)
#: A direction that one step leaves below this share of the longest is lost in rounding.
_LOST = 100 * EPSILON
#: The steps that show how the sizes of a state's entries compare.
_PILOT = 16
_MOST_STEPS = 10**12


class Lyapunov:
    """`exponents` fall from the largest, and are per unit of time. `errors` has the standard error of each.

    At each of the times `t`, `history` has a row of the estimates so far, and `states` has a flow's state.
    """

    def __init__(self, method: str, start: float, t: Array, growth: Array, states: Array) -> None:
        self._method, self._elapsed, self.t, self.states = method, np.abs(t - start), t, states
        growth = growth[:, np.argsort(-growth[-1])]
        self.history: Array = growth / self._elapsed[:, None]
        self.exponents: Array = self.history[-1]
        ends = np.unique((np.arange(1, _PARTS + 1) * len(t) - 1) // _PARTS)
        rates = np.diff(growth[ends], axis=0, prepend=0) / np.diff(self._elapsed[ends], prepend=0)[:, None]
        self.errors: Array = rates.std(axis=0, ddof=1) / np.sqrt(len(rates))

    def to_dataframe(self) -> DataFrame:
        """A pandas data frame of the history, with the columns "t", "exponent 1" and so on."""
        return data_frame(self._columns())

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the history to `path`, with the columns of `to_dataframe`. Numbers read back exactly."""
        write_csv(path, self._columns())

    def _columns(self) -> list[tuple[str, Array]]:
        return [("t", self.t), *((f"exponent {k}", x) for k, x in enumerate(self.history.T, 1))]

    def plot(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None, **style: Any) -> Axes:
        """Draw how the estimates settle, and return the axes.

        `ax` gives axes to draw on, and `path` saves the figure as PNG, PDF or SVG. `style` goes to Matplotlib's `plot`.
        """
        from .._visual.legends import entries_of, legend_beside
        from .._visual.plotting import line_style, new_axes, plain, save_figure

        ax = ax or new_axes()[0]
        for k, values in enumerate(self.history.T, 1):
            own: dict[str, Any] = {"label": f"$\\lambda_{{{k}}}$ = {values[-1]:.3g}, {plain(self._method)}"}
            ax.plot(self._elapsed, values, **own | line_style(style))
        ax.set(xlabel="time averaged over", ylabel="Lyapunov exponent", xscale="log")
        ax.grid(True, color="#e6e6e6")
        legend_beside(ax, entries_of(ax))
        save_figure(ax, path)
        return ax

    def __repr__(self) -> str:
        values = _reprs.few(f"{x:.4g} ± {error:.1g}" for x, error in zip(self.exponents, self.errors, strict=True))
        return _reprs.line("Lyapunov", f"{self._method!r} over a time of {self._elapsed[-1]:g}", values)


def lyapunov(
    problem: Problem,
    method: str | Method = "del",
    *,
    h: float,
    count: int | None = 1,
    transient: float = 0.0,
    progress: bool | None = None,
) -> Lyapunov:
    """The `count` largest Lyapunov exponents of a run in steps of size `h`, over the whole steps that fit its span.

    `count=None` gives one for each dimension of the phase space that the constraints leave. The averages begin after
    the time `transient`, in which the motion may settle on its attractor. `problem`, `method` and `progress` are as for
    `integrate`.

    Returns a `Lyapunov`, whose `exponents` are per unit of time.
    """
    require_whole_state(problem, "lyapunov")
    settings = Settings.checked(method, h, None, 1, True, None)
    count = None if count is None else _checks.count("count", count)
    span, transient = abs(problem.t_end - problem.t0), _checks.number("transient", transient)
    if not 0 <= transient < span:
        raise ModelError(f"transient must be from 0 to less than the problem's span, {span:g}, but it is {transient}.")
    if span / settings.h > _MOST_STEPS:
        raise ModelError(f"h = {h:g} takes {span / h:.3g} steps, and the limit is {_MOST_STEPS:.0e}. Raise h.")
    propagator = Propagator(problem, settings.method, math.copysign(settings.h, problem.t_end - problem.t0))
    grid, stride = propagator.grid, propagator.stride
    first, last = round(transient / settings.h / stride), grid.reach(problem.t_end)[0] // stride
    if last - first < _PARTS:
        raise ModelError(
            f"Lyapunov exponents are averages over at least {_PARTS} {'periods' if stride > 1 else 'steps'}, but "
            f"there is room for {max(last - first, 0)}. Lengthen the problem's span."
        )
    marks = stride * np.unique(np.linspace(first, last, _ROWS + 1).round().astype(int))

    with progress_bar("lyapunov", last * stride, progress) as report, reporting_to(lambda share: None):
        frame = _Frame(propagator, count, min(_PILOT, last) * stride, int(marks[1] - marks[0]), report)
        frame.advance(int(marks[0]))
        start = frame.k
        rows = [(frame.advance(end), frame.k, frame.x) for end in marks.tolist() if end > frame.k]
    growth, ends, states = map(np.array, zip(*rows, strict=True))
    result = Lyapunov(settings.method.name, grid.time(start), grid.t0 + ends * grid.h, growth.cumsum(axis=0), states)
    for message in frame.warnings.values():
        warn(message)
    if is_conservative(problem):
        _check_energy(problem, propagator, result)
    return result


class _Frame:
    """The state `x` at the step `k`, and changes of it, orthonormal in units that suit the motion."""

    def __init__(
        self, propagator: Propagator, count: int | None, pilot: int, longest: int, report: Callable[[int], None]
    ) -> None:
        self._propagator, self._report, self.x = propagator, report, propagator.x0
        self.k, self._length = 0, min(float(longest), 1e4)
        #: What growth of all directions together counts for. It need only stay finite, unless a second run has to
        #: locate events, and then rounding errors must not part the two.
        self._weight = 1.0 if propagator.eventful else 0.1
        #: Each by its wording, so that one cause is told once whatever its numbers.
        self.warnings: dict[str, str] = {}
        directions = propagator.basis(self.x, count)
        if (found := directions.shape[1]) < (count or 1):
            raise ModelError(
                f"count is {count}, but the phase space has {_reprs.counted(found, 'dimension')}. None gives them all."
                if found
                else "The constraints leave this problem no freedom, so it has no exponents."
            )
        # An axis might lie in a subspace that the motion never leaves, until rounding errors take it out.
        directions = directions @ np.linalg.qr(np.random.default_rng(0).normal(size=(found, found)))[0]
        with recording(quiet=True):
            response = self._carry(directions, pilot)[2]
        self._scale = np.abs(response).max(axis=1, keepdims=True).clip(min=1)
        self._Q = np.linalg.qr(directions / self._scale)[0]

    def _carry(self, directions: Array, steps: int) -> tuple[int, Array, Array]:
        """The steps taken, then the state and the directions after them. They never end just at an impact."""
        try:
            states, tangents = self._propagator(self.x, directions, self.k, steps)
        except ModelError:
            states, tangents = self._propagator(self.x, directions, self.k, steps := steps + self._propagator.stride)
        return steps, states[-1], tangents[-1]

    def advance(self, end: int) -> Array:
        """Go on to that step, and give the logarithm of each direction's growth on the way."""
        growth, stride = np.zeros(self._Q.shape[1]), self._propagator.stride
        while self.k < end:
            left = (end - self.k) // stride
            steps = stride * math.ceil(left / math.ceil(left / max(self._length // stride, 1)))
            try:
                with recording(quiet=True) as messages:
                    taken, x, tangents = self._carry(self._scale * self._Q, steps)
            except ModelError:  # there may have been too much growth
                if steps == stride:
                    raise
                self._length = steps / 2
                continue
            Q, R = np.linalg.qr(tangents / self._scale)
            longest = max(np.abs(R).max(), 1e-280)
            lengths = np.abs(R.diagonal()).clip(min=_LOST * longest)
            spread = max(math.log(longest / lengths.min()), abs(math.log(longest)) * self._weight)
            self._length = min(steps * _AIM / max(spread, 1e-9), 4 * max(self._length, steps), _MOST_STEPS)
            if spread > _LIMIT and steps > stride:
                self._length = min(self._length, steps / 2)
                continue
            if (lost := np.abs(R.diagonal()) < lengths).any():
                messages.append(
                    f"At t = {self._propagator.grid.time(self.k):.6g}, one step shrinks a direction to less than "
                    f"rounding errors, as a plastic impact does. So exponent {lost.argmax() + 1} and any after it "
                    "may be far lower than they are given. Lower count, or for a stiff model h."
                )
            for message in messages:
                self.warnings.setdefault(re.sub(r"-?\d[\d.e+-]*", "", message), message)
            self.x, self._Q, self.k, growth = x, Q, self.k + taken, growth + np.log(lengths)
            self._report(self.k)
        return growth


def _check_energy(problem: Problem, propagator: Propagator, result: Lyapunov) -> None:
    """Exponents depend on the energy, and a run that is long enough for them gives it time to drift."""
    system, energies, usual = bound(problem.system), [], []
    for x in (propagator.x0, *result.states[:: -math.ceil(len(result.t) / _PARTS)]):
        q, fibre = initial_state(propagator.problem_at(x))
        energies.append(system.at(q.ravel(), fibre.ravel(), problem.t0).energy)
        usual.append(exchanged_energy(system, q, fibre, problem.t0, abs(propagator.grid.h)))
    furthest = max(energies, key=lambda energy: abs(energy - energies[0]))
    if abs(furthest - energies[0]) > 0.1 * np.mean(usual) + 1e-10 * abs(energies[0]):
        warn(
            f"The model conserves energy, but under {result._method!r} it went from {energies[0]:.4g} to "
            f"{furthest:.4g}. So the exponents may be those of another motion. Reduce h, or use a symplectic method."
        )
