"""The search for a periodic orbit: runs of one period, whose start and length are corrected until they close.

Symmetries and conserved quantities make Newton's equations singular, and the solutions come in families. The method
of Levenberg and Marquardt needs to know neither, if its damping falls with the residual.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _checks
from .._checks import EPSILON, Array
from .._dynamics.equations import dynamics_of
from .._errors import ModelError, StepError
from .._methods.method import Method
from .._multibody.jointspace.tree import tree_of
from .._problem.problem import Problem, initial_state, model_of
from .._problem.system import bound
from .propagator import Propagator, is_conservative

_SHOTS = 100
#: The period stays within this factor of the guess, since every state comes back to itself in no time.
_REACH = 4.0
#: The step of the differences for a change in the period or the energy, as a share of the orbit's size.
_DIFFERENCE = 1e-6
#: As a share of the Jacobian's norm. With less, rounding errors would move the orbit along its family.
_LEAST_DAMPING = 1e-9


@dataclass(frozen=True)
class Shot:
    """A run from `x` for one `period`, which is negative for a run backwards.

    `gap` is from its start to its end. For each entry of a state, `extent` is its range and `scale` its size. The
    columns of `basis` span the changes of x, are orthonormal in those sizes, and become the `tangents`.
    """

    propagator: Propagator
    period: float
    x: Array
    gap: Array
    extent: Array
    scale: Array
    basis: Array
    tangents: Array

    @property
    def miss(self) -> float:
        return float(np.abs(self.gap / self.scale).max())

    @property
    def matrix(self) -> Array:
        """The monodromy in the basis."""
        return np.asarray((self.basis.T / self.scale**2) @ self.tangents)


class _Scales:
    """Gives a size to each of the n entries of a state, so that the search does not depend on units."""

    def __init__(self, problem: Problem, n: int) -> None:
        system, model = bound(problem.system), model_of(problem)
        auxiliary = len(system.z)
        self.positions = (n - auxiliary) // (1 if model.degenerate else 2)
        #: 0 for a position, 1 for a velocity or a momentum, and a number of its own for each auxiliary state.
        self._kinds = np.append(np.arange(n - auxiliary) // self.positions, 2 + np.arange(auxiliary))
        #: The velocity, or the momentum, that covers a unit of position in the span.
        self._pace = 1 / abs(problem.t_end - problem.t0)
        if model.hamiltonian:
            self._pace *= np.median(dynamics_of(model).weights(system.shared, *initial_state(problem), problem.t0))

    def __call__(self, states: Array) -> Array:
        """Its range in those states. An entry that hardly moves is measured by its value, or by others of its kind."""
        own = np.maximum(np.ptp(states, axis=0), 0.01 * np.abs(states).max(axis=0))
        largest = np.zeros(max(self._kinds[-1] + 1, 2))
        np.maximum.at(largest, self._kinds, own)
        position = max(largest[0], 0.1 * largest[1] / self._pace) or 1.0
        largest[:2] = position, max(largest[1], 0.1 * position * self._pace)
        return np.asarray(np.maximum(own, 0.03 * np.where(largest > 0, largest, 1)[self._kinds]))


class Shooting:
    """The unknowns are the initial state and, unless it is fixed, the logarithm of the period.

    `driven` names what makes the problem depend on the time, if anything does.
    """

    def __init__(
        self, problem: Problem, method: Method, steps: int, fix: str | None, shift: ArrayLike | None, driven: str | None
    ) -> None:
        self._problem, self._method, self._steps, self._fix, self._driven = problem, method, steps, fix, driven
        self._span, model = problem.t_end - problem.t0, model_of(problem)
        # A state that is saved just at an impact has no derivative, and impacts come at simple fractions of a period.
        self._every = next(k for k in range(steps // 32 + 2, 2 * steps + 3) if math.gcd(k, steps) == 1)
        propagator = self._propagator(self._span)
        n, self._scales = len(propagator.x0), _Scales(problem, len(propagator.x0))
        positions = self._scales.positions
        self._failure = ""
        self._none, self._least = np.zeros((n, 0)), np.zeros(n)
        states = propagator(propagator.x0, self._none, 0, steps, self._every)[0]
        self._shift = np.zeros(n)
        if shift is not None:
            self._shift[:positions] = _checks.array(
                "shift", shift, (positions,) if model.mechanism else model.shape
            ).ravel()
        elif model.mechanism:
            turns = np.round((states[-1] - states[0])[:positions] / (2 * np.pi))
            self._shift[:positions] = 2 * np.pi * turns * _is_angle(problem)
        self._guess = self._shoot(states[0], self._span)
        # An orbit may shrink to a point, and then has no size of its own. An unstable guess soon has far too much.
        self._least = 1e-4 * self._scales(states[:2])
        self._energy = self._energy_at(propagator, states[0]) if fix == "energy" else 0.0

    def _propagator(self, period: float, refinement: int = 1) -> Propagator:
        return Propagator(self._problem, self._method, period / self._steps / refinement)

    def _shoot(self, x: Array, period: float) -> Shot:
        propagator = self._propagator(period)
        states = propagator(x, self._none, 0, self._steps, self._every)[0]
        x, scale = states[0], np.maximum(self._scales(states), self._least)
        basis = propagator.basis(x, scale=scale)
        ends, tangents = propagator(x, basis, 0, self._steps)
        return Shot(
            propagator, period, x, ends[-1] - x - self._shift, np.ptp(states, axis=0), scale, basis, tangents[-1]
        )

    def _energy_at(self, propagator: Propagator, x: Array) -> float:
        q, fibre = initial_state(problem := propagator.problem_at(x))
        return bound(problem.system).at(q.ravel(), fibre.ravel(), problem.t0).energy

    def _misses(self, shot: Shot) -> Array:
        """Of the state, and of the energy if that is fixed."""
        if self._fix != "energy":
            return shot.gap
        return np.append(shot.gap, self._energy_at(shot.propagator, shot.x) - self._energy)

    def _linearised(self, shot: Shot) -> tuple[Array, Array]:
        """The Jacobian of the misses in their units, and those units."""
        J, units = shot.tangents - shot.basis, shot.scale
        if self._fix == "energy":
            nearby = [
                [self._energy_at(shot.propagator, shot.x + s * _DIFFERENCE * d) for d in shot.basis.T] for s in (1, -1)
            ]
            gradient = np.subtract(nearby[0], nearby[1]) / (2 * _DIFFERENCE)
            J, units = (
                np.vstack([J, gradient]),
                np.append(units, np.linalg.norm(gradient) + 1e-3 * abs(self._energy) or 1.0),
            )
        if self._fix != "period":
            longer, shorter = (self._propagator(shot.period * math.exp(s * _DIFFERENCE)) for s in (1, -1))
            ends = [run(shot.x, self._none, 0, self._steps)[0][-1] for run in (longer, shorter)]
            J = np.column_stack([J, np.pad(np.subtract(*ends) / (2 * _DIFFERENCE), (0, len(J) - len(shot.x)))])
        return J / units[:, None], units

    def _moved(self, shot: Shot, step: Array) -> Shot | None:
        """The shot that a change of the unknowns gives, if there is one."""
        change, stretch = np.split(step, [shot.basis.shape[1]])
        if abs(math.log(shot.period / self._span) + stretch.sum()) > math.log(_REACH):
            return None
        try:
            return self._shoot(shot.x + shot.basis @ change, shot.period * math.exp(stretch.sum()))
        except (ModelError, StepError) as error:
            self._failure = f" The last try that failed said: {error}"
            return None

    def solve(self, tolerance: float) -> Shot:
        """The damping is the residual's size times a `caution`, which follows how well the linear model predicts."""
        shot, caution, fresh = self._guess, 0.1, True
        for _ in range(_SHOTS):
            if fresh:
                self._require_motion(shot)
                J, units = self._linearised(shot)
                residual, (U, values, V) = self._misses(shot) / units, np.linalg.svd(J, full_matrices=False)
                size, miss = float(np.linalg.norm(residual)), float(np.abs(residual).max())
            if miss <= min(4 * EPSILON, tolerance) or caution * size > 1e3 * values.max(initial=0):
                break
            if np.linalg.norm(residual @ U[:, values > _LEAST_DAMPING * values[0]]) < 0.01 * size:
                break  # at a minimum that is not zero
            damping = max(caution * size, _LEAST_DAMPING * values[0])
            step = -(residual @ U * values / (values**2 + damping**2)) @ V
            trial = self._moved(shot, step)
            reached = np.linalg.norm(self._misses(trial) / units) if trial else np.inf
            if miss <= tolerance and not reached < size / 2:
                break
            promised = size - np.linalg.norm(residual + J @ step)
            fresh = bool(size - reached > 0.1 * promised and reached < size)
            if trial and fresh:
                shot, caution = trial, caution / (3 if size - reached > 0.7 * promised else 1)
            else:
                caution = 4 * damping / size
        self._require_motion(shot)
        if not max(miss, shot.miss) <= tolerance:
            raise ModelError(self._complaint(shot, max(miss, shot.miss)))
        return shot

    def _require_motion(self, shot: Shot) -> None:
        """An equilibrium has every period, unless a drive singles one out."""
        if not self._driven and (shot.extent <= 1e-6 * shot.scale).all():
            where = "starts at" if shot is self._guess else "led to"
            raise ModelError(
                f"No periodic orbit was found: the guess {where} an equilibrium. For the small motions about it, use "
                "dm.normal_modes. For an orbit, start nearer to one."
            )

    def _complaint(self, shot: Shot, miss: float) -> str:
        growth = float(np.abs(np.linalg.eigvals(shot.matrix)).max(initial=0))
        if miss < 1e4 * EPSILON * max(growth, 1) or growth * _LEAST_DAMPING > 1:
            advice = f"A period multiplies rounding errors by {growth:.2g}. Start very near, and raise tolerance."
        elif miss < 1e-4:
            advice = "The method's own error may keep it open. Raise steps or tolerance, or use a symplectic method."
        else:
            advice = "Start nearer to an orbit, with a span near its period. If an angle goes round, give its shift."
        if self._fix and not self._driven and not is_conservative(self._problem):
            advice += f" A limit cycle has its own {self._fix}, so for one leave out fix."
        return (
            f"No periodic orbit was found. The best try, with the period {abs(shot.period):.6g}, misses by {miss:.2g} "
            f"of its size. {advice}{self._failure}"
        )

    def require_repetition(self, shot: Shot, tolerance: float) -> None:
        """The second period must be like the first, which a wrong span or shift would prevent."""
        if not self._driven and not self._shift.any():
            return
        try:
            states, tangents = shot.propagator(shot.x + self._shift, shot.basis, self._steps, self._steps)
            gap = states[-1] - shot.x - 2 * self._shift - shot.gap
            change = _difference(shot, gap, tangents[-1], np.abs(shot.matrix).max(initial=1))
        except (ModelError, StepError):
            change = np.inf
        if not change <= max(100 * tolerance, 1e-7):
            needs = [f"the span must be a whole number of the periods of {self._driven}"] * bool(self._driven)
            needs += ["the shift must leave the model as it was"] * bool(self._shift.any())
            raise ModelError(
                f"No periodic orbit was found: a motion closes once, but its second period differs from its first by "
                f"{change:.2g}. For it to repeat, {' and '.join(needs)}."
            )

    def change_with_finer_steps(self, shot: Shot) -> float:
        states, tangents = self._propagator(shot.period, 2)(shot.x, shot.basis, 0, 2 * self._steps)
        growth = np.abs(np.linalg.eigvals(shot.matrix)).max(initial=1)
        # An instability magnifies the method's error at the end, though the orbit is hardly changed.
        return float(_difference(shot, states[-1] - shot.x - self._shift, tangents[-1], 1.0) / growth)

    def monodromy(self, shot: Shot) -> Array:
        return np.asarray(shot.propagator(shot.x, np.eye(len(shot.x)), 0, self._steps)[1][-1])


def _difference(shot: Shot, gap: Array, tangents: Array, growth: float) -> float:
    """How much another run differs: in its end, less the `growth` of rounding errors, or in its tangents."""
    own, other = (x / shot.scale[:, None] for x in (shot.tangents, tangents))
    return float(
        max(np.abs(gap / shot.scale).max() / growth, np.abs(other - own).max(initial=0) / np.abs(own).max(initial=1))
    )


def _is_angle(problem: Problem) -> NDArray[np.bool_]:
    """For each position of a mechanism's state, whether its turns are counted."""
    tree = tree_of(model_of(problem))
    joints = [tree.kinds[link] for link in tree.listed_links]
    return np.array([k in joint._angles for joint in joints for k in range(joint._size)])
