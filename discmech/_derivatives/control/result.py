"""What `optimal_control` returns, and what it raises."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import _reprs
from ..._checks import Array
from ..._errors import ModelError
from ..._problem.control import Controller
from ..._results.trajectory import Trajectory

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class OpenLoop:
    """The law that gives each row of `efforts` for one `period` from t0, and none before or after."""

    t0: float
    period: float
    efforts: Array

    def __call__(self, state: Any) -> Array:
        k = int(np.floor((state.t - self.t0) / self.period + 1e-3))
        return np.asarray(self.efforts[k]) if 0 <= k < len(self.efforts) else np.zeros(self.efforts.shape[1])


@dataclass(frozen=True, eq=False, repr=False)
class OptimalControl:
    """The efforts that `dm.optimal_control` found, and the motion that they give.

    `t` holds the times of the steps, and `positions` the optimiser's positions then: a system's q, flattened, or the q
    of a mechanism's joint space. `efforts` has a row for each period, of a system's forces or of the efforts of all a
    mechanism's joints. `cost` is what the motion costs, and `iterations` counts the solver's. `controller` applies the
    efforts, and `run` is their replay through `integrate`.
    """

    #: The times of the steps, from the start to the end.
    t: Array
    #: The optimiser's positions at those times: a system's q, flattened, or the q of a mechanism's joint space.
    positions: Array
    #: A row for each period, as a flow takes them: a system's forces, or the efforts of all a mechanism's joints.
    efforts: Array
    cost: float
    iterations: int
    #: Applies the efforts at their times, whatever the state, and none after the end.
    controller: Controller
    #: The problem under that controller, from `integrate`. In an error's iterate it is None unless it was tried.
    run: Trajectory | None
    #: By its column in `efforts`, the name of each that may be used.
    _actuated: dict[int, str]

    def plot(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None, **style: Any) -> Axes:
        """Draw the efforts against time, and return the axes.

        `ax` gives axes to draw on, and `path` saves the figure as PNG, PDF or SVG. `style` goes to Matplotlib's `plot`.
        """
        from ..._visual.legends import legend_above
        from ..._visual.plotting import line_style, new_axes, plain, save_figure

        ax = ax or new_axes()[0]
        edges = np.append(self.t[0] + self.controller.period * np.arange(len(self.efforts)), self.t[-1])
        for k, name in self._actuated.items():
            own: dict[str, Any] = {"drawstyle": "steps-post", "label": plain(name)}
            ax.plot(edges, np.append(self.efforts[:, k], self.efforts[-1, k]), **own | line_style(style))
        ax.set(xlabel="t", ylabel="effort")
        legend_above(ax)
        save_figure(ax, path)
        return ax

    def __repr__(self) -> str:
        return _reprs.line(
            "OptimalControl",
            f"cost {self.cost:.9g}",
            f"{_reprs.counted(len(self._actuated), 'effort')} in {_reprs.counted(len(self.efforts), 'period')}",
            _reprs.counted(self.iterations, "iteration"),
            "not replayed" * (self.run is None),
        )


class OptimalControlError(ModelError):
    """`dm.optimal_control` found no answer that it can stand by.

    `iterate` is where it stopped, in the form of a result. It may serve as the next `guess`.
    """

    __module__ = "discmech"

    def __init__(self, message: str, iterate: OptimalControl | None = None) -> None:
        super().__init__(message)
        self.iterate = iterate
