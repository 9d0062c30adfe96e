"""`linear_stability`: how much a method amplifies a harmonic oscillation in a step, and how fast it turns it."""

from __future__ import annotations

import cmath
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._checks import EPSILON, Array
from .._errors import ModelError, StepError
from .._methods.method import Method
from .._problem.system import System
from .._run.ensemble.workers import Job, results
from .._visual.tables import Cell, Number, Table, Tabulated
from .amplification import Oscillator, oscillator_for, unwrapped
from .inputs import Methods, chosen, step_sizes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHORTEST, _LONGEST, _MOST_STEPS = 1e-4, 1e4, 1000
#: A scan begins where every method still follows the motion, looks this far for a limit, and has this many points in
#: a decade.
_FIRST, _LAST, _DENSITY = 0.05, 100, 40
_LABELS = {"spectral_radius": "spectral radius", "phase_error": "|phase error|"}


class _Point(NamedTuple):
    h: float
    radius: float
    #: The size of the principal root, and its angle with whole turns counted.
    size: float
    angle: float
    turns: bool

    @property
    def growth(self) -> float:
        """By how many times its rounding error the radius exceeds 1."""
        return (self.radius - 1) / (1e-11 + 100 * EPSILON * self.h**2)


class _Scan:
    """Follows the principal root, which stands for exp(ih), from small steps up."""

    def __init__(self, method: Method, steps: Array, oscillator: Oscillator | None) -> None:
        self._method, self._points = method, [_Point(0.0, 1.0, 1.0, 0.0, turns=True)]
        self.failure = ""
        first, last = min(_FIRST, steps[0]), max(_LAST, steps[-1])
        grid = np.geomspace(first, last, 1 + math.ceil(_DENSITY * math.log10(last / first)))
        grid = np.union1d(steps, grid[np.abs(np.log(grid[:, None] / steps)).min(axis=1) > 1e-3])
        try:
            if method._error_controlled or method._adaptive:
                raise ModelError("it chooses its own steps, so it has no one step of size h to measure.")
            self._oscillator = oscillator or oscillator_for(method)
            for h in grid.tolist():
                if h > steps[-1] and any(point.growth > 1 for point in self.points):
                    break
                self._add(h)
        except (ModelError, StepError) as error:
            self.failure = str(error)

    @property
    def points(self) -> list[_Point]:
        return self._points[1:]

    def _measure(self, h: float) -> _Point:
        """The root is the one that continues the last points."""
        before, last = [self._points[0], *self._points][-2:]
        slope = (last.angle - before.angle) / (last.h - before.h) if last.h else 1.0
        expected = last.angle + (slope * (h - last.h) if last.turns else 0)
        roots = self._oscillator.roots(self._method, h)
        root, turns = roots.nearest(cmath.rect(last.size, expected))
        return _Point(h, roots.radius, abs(root), unwrapped(root, expected), turns)

    def _add(self, h: float) -> None:
        last, new = self._points[-1], self._measure(h)
        # Two roots meet where the angle is a multiple of π, and may leave the unit circle over a very short stretch.
        low, high = last, new
        while low.turns and high.turns and low.angle // math.pi != high.angle // math.pi and high.h - low.h > 1e-7 * h:
            middle = self._measure((low.h + high.h) / 2)
            same = middle.turns and middle.angle // math.pi == low.angle // math.pi
            low, high = (middle, high) if same else (low, middle)
        self._points += [high, new] if high is not new and high.growth > 1 else [new]

    def stability_limit(self) -> float:
        points = self.points
        k = next((k for k, point in enumerate(points) if point.growth > 1), None)
        if k is None:
            return math.nan if self.failure else math.inf
        if k == 0 or points[k].growth < 100:  # it rises slowly out of round-off, so it was there all along
            return 0.0
        stable, unstable = points[k - 1].h, points[k].h
        with suppress(ModelError, StepError):
            while unstable - stable > 1e-10 * stable:
                h = (stable + unstable) / 2
                stable, unstable = (stable, h) if self._measure(h).growth > 1 else (h, unstable)
        return float(f"{stable:.9g}")


def _scan(method: Method, steps: Array, oscillator: Oscillator | None) -> tuple[list[_Point], float, str]:
    scan = _Scan(method, steps, oscillator)
    return scan.points, scan.stability_limit(), scan.failure


class LinearStability(Tabulated):
    """By method's name, with a value for each ωh in `h`, from the smallest up:

    `spectral_radius` is the factor by which the most amplified mode grows in a step. `phase_error` is θ/ωh - 1, where
    a step turns the oscillation by θ, or NaN where the method does not oscillate. `stability_limit` is the first ωh
    at which the radius exceeds 1, or infinity if none does up to 100, or to the largest in `h`. Past a failure,
    whose message is in `failures`, the values are NaN.
    """

    def __init__(self, h: Array, scans: dict[str, tuple[list[_Point], float, str]]) -> None:
        self.h = h
        self.stability_limit = {name: limit for name, (_, limit, _) in scans.items()}
        self.failures = {name: failure for name, (_, _, failure) in scans.items() if failure}
        self._curves = {
            name: {
                "spectral_radius": {x.h: x.radius for x in points},
                "phase_error": {x.h: x.angle / x.h - 1 if x.turns else math.nan for x in points},
            }
            for name, (points, _, _) in scans.items()
        }
        self.spectral_radius, self.phase_error = (
            {name: np.array([curves[x].get(step, np.nan) for step in h]) for name, curves in self._curves.items()}
            for x in _LABELS
        )

    def _table(self) -> Table:
        rows: list[list[Cell]] = [
            [name, Number(h, "g"), Number(radius, ".6g", "failed"), Number(phase), Number(limit, ".6g")]
            for name, limit in self.stability_limit.items()
            for h, radius, phase in zip(self.h, self.spectral_radius[name], self.phase_error[name], strict=True)
        ]
        header = ["method", "omega h", "spectral radius", "phase error", "stable up to"]
        notes = [f"{name} failed: {message}" for name, message in self.failures.items()]
        return Table("One step on the harmonic oscillator", header, rows, notes)

    def plot(
        self,
        quantity: str | None = None,
        *,
        ax: Axes | Sequence[Axes] | None = None,
        path: str | os.PathLike[str] | None = None,
        **style: Any,
    ) -> Axes | list[Axes]:
        """Draw "spectral_radius" or "phase_error" against ωh, or by default each on axes of its own, and return them.

        The curves run over the range of `h`, in finer steps. `quantity` chooses one of the two, `ax` gives axes to draw
        on, and `path` saves the figure as PNG, PDF or SVG. `style` goes to Matplotlib's `plot`. A value may be a dict
        by method's name.
        """
        from .._visual.legends import legend_above
        from .._visual.plotting import save_figure
        from .._visual.study_plots import draw_curves, panels

        shown, single = panels(list(_LABELS), quantity, ax)
        for name, panel in shown.items():
            curves = {}
            for method, found in self._curves.items():
                h, values = np.array([*found[name].items()]).reshape(-1, 2).T
                asked = (self.h[0] <= h) & (h <= self.h[-1])
                curves[method] = h[asked], np.abs(values[asked])
            draw_curves(panel, curves, style)
            panel.set(xscale="log", ylabel=_LABELS[name])
            if name == "spectral_radius":
                panel.set_ylim(-0.03, 1.3)
            elif any((values > 0).any() for _, values in curves.values()):
                panel.set_yscale("log", nonpositive="mask")
        axes = list(shown.values())
        axes[-1].set_xlabel(r"$\omega h$")
        legend_above(axes[0])
        save_figure(axes[0], path)
        return axes[0] if single else axes


def linear_stability(
    methods: Methods,
    *,
    h: ArrayLike = (0.1, 0.3, 1, 3, 10, 100),
    system: System | None = None,
    executor: Any = None,
) -> LinearStability:
    """Measure each method's spectral radius and phase error on q'' = -ω² q, from its own steps.

    `methods` is a name, an object from `dm.methods`, or a list of those. `h` lists the steps in units of 1/ω. `system`
    is an oscillator of your own, for a method that needs its parameters or named parts. An `executor`, as for
    `ensemble`, shares out the methods.

    The plot and the limit come from a scan of ωh, with 40 values in each decade. The scan also looks where a step turns
    the vibration by a multiple of π, since symplectic methods have narrow bands of instability there.

    Returns a `LinearStability`, which prints as a table, and has `spectral_radius`, `phase_error`, `stability_limit`
    and `plot`.
    """
    named, steps = chosen(methods), step_sizes(h)[::-1]
    if steps[0] < _SHORTEST or steps[-1] > _LONGEST or len(steps) > _MOST_STEPS:
        raise ModelError(
            f"h may list up to {_MOST_STEPS:,} steps from {_SHORTEST:g} to {_LONGEST:g}, beyond which round-off hides "
            f"the answer. It has {len(steps):,} from {steps[0]:g} to {steps[-1]:g}."
        )
    oscillator = None if system is None else Oscillator.of(system)
    scans = results([Job(_scan, method, steps, oscillator) for method in named.values()], executor, "methods")
    return LinearStability(steps, dict(zip(named, scans, strict=True)))
