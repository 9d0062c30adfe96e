"""`modified_energy`: the quantity that a symplectic method keeps in place of the energy, measured from a run.

Along the flow of the modified Hamiltonian H̃, the action S obeys H̃ = p·q̇ - Ṡ. The run gives q, p and S at each
step. The rates are those of the polynomials through k + 1 states in a row, and H̃ is averaged over these states with
the weights C(k, i)²/C(2k, k). In the end no derivative is left:

    h H̃ = Σᵢ<ⱼ cᵢⱼ [(pᵢ + pⱼ)·(qⱼ - qᵢ)/2 - (Sⱼ - Sᵢ)],    cᵢⱼ = 2 (-1)ʲ⁻ⁱ⁺¹ C(k, i) C(k, j) / ((j - i) C(2k, k)).
"""

from __future__ import annotations

import math
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _checks
from .._checks import Array
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError
from .._methods import action, registry
from .._methods.method import Method
from .._model.degenerate import refuse_degenerate
from .._model.model import Model
from .._model.nonholonomic import refuse_velocity_constraints
from .._problem.problem import Problem, altered, model_of
from .._problem.system import as_system, bound
from .._results.files import write_csv
from .._results.grid import Grid
from .._run.driver import integrate
from .._run.room import require_room
from .._visual.frames import data_frame
from .._warnings import recording
from .inputs import ending, require_feasible

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

#: The steps from which each value is found.
_K = 12
_INSTEAD = "Use a variational method, such as 'del', or a symplectic tableau or splitting."


class ModifiedEnergy:
    """`values` has the modified energy at each of the times `t`, which are those of the run less six at each end.

    `energy` has the system's own energy at those times.
    """

    def __init__(self, method: str, t: Array, values: Array, energy: Array) -> None:
        self._method, self.t, self.values, self.energy = method, t, values, energy

    def to_dataframe(self) -> DataFrame:
        """A pandas data frame with the columns "t", "energy" and "modified energy"."""
        return data_frame(self._columns())

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the columns of `to_dataframe` to `path`. Numbers read back exactly."""
        write_csv(path, self._columns())

    def _columns(self) -> list[tuple[str, Array]]:
        return [("t", self.t), ("energy", self.energy), ("modified energy", self.values)]

    def plot(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None, **style: Any) -> Axes:
        """Draw how far both energies are from their first values, and return the axes.

        `ax` gives axes to draw on, and `path` saves the figure as PNG, PDF or SVG. `style` goes to Matplotlib's `plot`.
        """
        from .._visual.legends import legend_above
        from .._visual.plotting import line_style, new_axes, plain, save_figure

        ax = ax or new_axes()[0]
        for name, values in (("energy", self.energy), ("modified energy", self.values)):
            # What lies below the last digit is drawn there, since a logarithmic axis has no zero.
            change = np.maximum(np.abs(values - values[0]), np.spacing(np.abs(values).max() or 1.0))
            own: dict[str, Any] = {"linewidth": 0.8, "label": f"{name}, {plain(self._method)}"}
            ax.plot(self.t[1:], change[1:], **own | line_style(style))
        ax.set(xlabel="t", ylabel="change from the first value", yscale="log")
        legend_above(ax)
        save_figure(ax, path)
        return ax

    def __repr__(self) -> str:
        return (
            f"<ModifiedEnergy of {self._method!r}: {np.median(self.values):.14g}, which varies by "
            f"{np.ptp(self.values):.2g} where the energy varies by {np.ptp(self.energy):.2g}>"
        )


def modified_energy(
    problem: Problem, method: str | Method = "del", *, h: float, t_end: float | None = None
) -> ModifiedEnergy:
    """Run a symplectic method for as many whole steps of size `h` as fit, and find its modified energy along the run.

    That is the value of the Hamiltonian whose exact flow the steps follow. It differs from the energy by O(hᵖ) at order
    p, and is constant to round-off while h resolves the motion. The problem must have no forces, no dependence on
    time, no events and no controller.

    `problem`, `method` and `t_end` are as for `integrate`. Returns a `ModifiedEnergy`, with `t`, `values` and `plot`.
    """
    t_end, method, h = ending(problem, t_end), registry.get(method), _checks.positive("h", h)
    _require_conservative(problem)
    _require_symplectic(method, model_of(problem))
    require_feasible(problem, h, t_end, method)
    grid = Grid(problem.t0, math.copysign(h, t_end - problem.t0))
    steps = grid.reach(t_end)[0]
    if steps < _K:
        raise ModelError(f"A modified energy takes at least {_K} steps, but h = {h:g} leaves room for {steps}.")
    size = 8 * steps * (10 * problem.q0.size + 10)
    require_room(f"A modified energy needs every state, and {steps:,} steps", size, "Shorten t_end.")

    system, model = bound(problem.system), model_of(problem)
    counting = BoundModel(model.memo(_counting, lambda: _counting(model)), system.parameters, system.discrete_states)
    problem = altered(problem, system=as_system(counting))
    with recording(quiet=True):
        start = integrate(problem, method, h=h, t_end=problem.t0)
    if not start._group(action.GROUP):
        raise ModelError(f"{method.name!r} has no known generating function, which a modified energy needs. {_INSTEAD}")
    run = integrate(problem, method, h=h, t_end=grid.time(steps))
    saved = {name: rows.reshape(len(rows), -1) for name, rows in run._group(action.GROUP).items()}
    middle = slice(_K // 2, -_K // 2)
    return ModifiedEnergy(method.name, run.t[middle], _weighted_sums(saved) / grid.h, run.energy[middle])


def _weighted_sums(saved: dict[str, Array]) -> Array:
    """h H̃ by the formula at the top of this file, summed over d = j - i."""

    def change(name: str, d: int) -> Array:
        x, remainder = saved[name], saved[f"{name}_remainder"]
        return (x[d:] - x[:-d]) + (remainder[d:] - remainder[:-d])

    p, C = saved["p"], np.array([math.comb(_K, i) for i in range(_K + 1)])
    total = np.zeros(len(p) - _K)
    for d in range(_K, 0, -1):
        c = 2 * (-1) ** (d + 1) * C[:-d] * C[d:] / (d * math.comb(2 * _K, _K))
        total += np.correlate(((p[:-d] + p[d:]) * change("q", d)).sum(axis=1) / 2 - change("action", d)[:, 0], c)
    return total


def _counting(model: Model) -> Model:
    """The model whose schemes count the action, in directors too."""
    record = model.mechanism
    if record and (directors := record.directors):
        record = replace(record, directors=lambda: replace(made := directors(), model=_counting(made.model)))
    return replace(model, counts_action=True, mechanism=record)


def _require_conservative(problem: Problem) -> None:
    model = model_of(problem)
    refuse_degenerate(model, "modified_energy", "Plot the energy of a long run, or use dm.audit.")
    refuse_velocity_constraints(model, "a modified energy", "With them no method is symplectic, so it has none.")
    causes = ["events"] * bool(problem.events) + ["a controller"] * bool(problem.controller)
    causes += ["rigid contact or motors"] * model.rigid
    causes += [f"forces ({term.name(0)})" for term in model.forces[:1]]
    causes += [f"a dependence on t (in {x.name(0)})" for x in (*model.lagrangian, *model.constraints) if x.reads_time]
    if causes:
        raise ModelError(f"Only a conservative problem has a modified energy, and this one has {causes[0]}.")


def _require_symplectic(method: Method, model: Model) -> None:
    """A user's method may be symplectic without saying so."""
    if method._adaptive:
        raise ModelError(f"{method.name!r} varies its steps, and a modified energy belongs to one h. Use its base.")
    if "symplectic" not in method.preserves and not method._user_defined:
        raise ModelError(f"{method.name!r} is not symplectic, so it has no modified energy. {_INSTEAD}")
    if "symplectic" in method.preserves - method._preserved(model):
        raise ModelError(f"With constraints {method.name!r} is not symplectic. Use 'del', 'rattle' or 'lobatto4'.")
