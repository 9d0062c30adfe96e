"""`periodic_orbit`: a motion that comes back to its start, and its Floquet multipliers."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _checks, _reprs
from .._checks import Array
from .._errors import ModelError, unknown
from .._methods import registry
from .._methods.method import Method
from .._problem.problem import Problem, altered
from .._results.trajectory import Trajectory
from .._run.driver import integrate
from .._run.progress import reporting_to, waiting
from .._warnings import recording, warn
from .propagator import drive, is_conservative, require_whole_state
from .shooting import Shooting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Complex = NDArray[np.complex128]

_MOST_STEPS = 10**8
#: A singular value below this share of the monodromy's largest entry is only rounding error.
_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False, repr=False)
class PeriodicOrbit:
    """`problem` starts on the orbit and lasts for one `period`. `run` is its trajectory, in the steps that closed it.

    `monodromy` takes a small change of the initial state, as a flow has it, to the change one period later. The
    `floquet_multipliers` are its eigenvalues on the phase space that the constraints leave, by falling size.
    `residual` is how far the end is from the start, as a share of the orbit's size.
    """

    problem: Problem
    period: float
    floquet_multipliers: Complex
    monodromy: Array
    residual: float
    run: Trajectory

    def plot(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None, **style: Any) -> Axes:
        """Draw the Floquet multipliers and the unit circle, and return the axes.

        `ax` gives axes to draw on, and `path` saves the figure as PNG, PDF or SVG. `style` goes to Matplotlib's `plot`.
        """
        from .._visual.plotting import line_style, new_axes, save_figure

        ax, circle = ax or new_axes()[0], np.exp(1j * np.linspace(0, 2 * np.pi, 361))
        own: dict[str, Any] = {"linestyle": "none", "marker": "o", "fillstyle": "none"}
        ax.plot(circle.real, circle.imag, color="#999999", linewidth=0.8)
        ax.plot(self.floquet_multipliers.real, self.floquet_multipliers.imag, **own | line_style(style))
        ax.set(xlabel="real part", ylabel="imaginary part")
        ax.set_aspect("equal", adjustable="datalim")
        save_figure(ax, path)
        return ax

    def __repr__(self) -> str:
        sizes = np.abs(self.floquet_multipliers)
        multipliers = f"{_reprs.counted(len(sizes), 'multiplier')} of size up to {sizes.max(initial=0):.6g}"
        return _reprs.line("PeriodicOrbit", f"period {self.period:.10g}", multipliers, f"closed to {self.residual:.1g}")


def periodic_orbit(
    problem: Problem,
    method: str | Method = "galerkin6",
    *,
    steps: int = 400,
    fix: str | None = None,
    shift: ArrayLike | None = None,
    tolerance: float = 1e-9,
) -> PeriodicOrbit:
    """The motion near the problem's that repeats after that many equal `steps`. Its span is the guess of the period.

    `fix` keeps the guess's "energy" or its "period". By default, a conservative problem keeps its energy, one that
    depends on the time keeps its period, and any other keeps neither, as suits a limit cycle.

    `shift` is what the positions gain in a period, such as 2π for an angle that goes round. By default it is zero,
    but for the whole turns that a mechanism's hinges make in the guess. The search goes on to round-off if it can.
    Unless the orbit then closes within `tolerance`, as a share of its size, it raises a `ModelError`.

    `problem` and `method` are as for `integrate`. Returns a `PeriodicOrbit`.
    """
    require_whole_state(problem, "periodic_orbit")
    method, steps = registry.get(method), _checks.count("steps", steps, most=_MOST_STEPS)
    tolerance, driven = _checks.positive("tolerance", tolerance), drive(problem)
    if fix is not None and not (isinstance(fix, str) and fix in ("energy", "period")):
        raise unknown("quantity to fix", fix, ["energy", "period"])
    if driven and fix == "energy":
        raise ModelError(f"The period is set by {driven}, which depends on the time. So the energy cannot be fixed.")
    if tolerance > 1e-3:
        raise ModelError(f"tolerance must be at most 0.001, but it is {tolerance}.")
    _require_whole_samples(problem, steps)
    fix = fix or ("period" if driven else "energy" if is_conservative(problem) else None)

    with waiting("periodic_orbit", None), reporting_to(lambda share: None), recording(quiet=True):
        shooting = Shooting(problem, method, steps, fix, shift, driven=driven)
        shot = shooting.solve(tolerance)
        shooting.require_repetition(shot, tolerance)
        doubt = shooting.change_with_finer_steps(shot)
    multipliers = _multipliers(shot.matrix)
    if doubt > 0.05:
        warn(
            f"{steps:,} steps do not resolve this orbit: twice as many change it or its monodromy by {doubt:.0%}. It "
            "closes under the method, but the model may have none like it. Raise steps."
        )
    elif not driven and (stray := np.abs(multipliers - 1).min()) > 1e-3:
        warn(
            f"A shift along the orbit should give a multiplier of 1, and the nearest is {stray:.2g} from that. So the "
            "others may err by as much. The steps may not resolve a contact, an impact or a kink. Raise steps."
        )
    found = altered(shot.propagator.problem_at(shot.x), t_end=shot.propagator.grid.time(steps))
    run = integrate(found, method, h=abs(shot.period) / steps)
    return PeriodicOrbit(found, abs(shot.period), multipliers, shooting.monodromy(shot), shot.miss, run)


def _require_whole_samples(problem: Problem, steps: int) -> None:
    if controller := problem.controller:
        samples = abs(problem.t_end - problem.t0) / controller.period
        if abs(samples - round(samples)) > 1e-12 * samples or steps % round(samples):
            raise ModelError(
                f"The span holds {samples:.15g} of the controller's periods. That must be a whole number, and "
                f"steps = {steps} a multiple of it."
            )


def _multipliers(matrix: Array) -> Complex:
    """The eigenvalues. Those at 1 are split off first, since rounding moves a repeated one by the root of its error.

    The vectors that the matrix keeps span an invariant subspace. So its other eigenvalues are those on the rest.
    """
    rest, noise = matrix - np.eye(len(matrix)), _ROUNDING * np.abs(matrix).max(initial=1)
    found = np.linalg.eigvals(matrix).astype(complex)
    while len(rest):
        _, values, V = np.linalg.svd(rest)
        if values[-1] > noise:
            break
        rest = V[values > noise] @ rest @ V[values > noise].T
    # A matrix with entries of very unlike sizes may only seem to keep a vector.
    if (ones := len(matrix) - len(rest)) <= np.count_nonzero(np.abs(found - 1) < 1e-3):
        found = np.append(1 + np.linalg.eigvals(rest), np.ones(ones)).astype(complex)
    return np.asarray(found[np.lexsort([-found.imag, -np.abs(found.imag), -np.abs(found).round(9)])])
