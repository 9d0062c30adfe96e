"""Static equilibria of constrained systems, and their normal modes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._checks import EPSILON, Array
from .._dynamics.bound_model import BoundModel
from .._dynamics.closed_form import NoLagrangian, lagrangian_model
from .._errors import ModelError
from .._model.degenerate import refuse_degenerate
from .._model.nonholonomic import refuse_velocity_constraints
from .._problem.problem import Problem, initial_state, model_of, started_at
from .._problem.system import bound
from .._warnings import warn
from .linearisation import Linearisation, Spectrum

Complex = NDArray[np.complex128]

_ITERATIONS, _CORRECTIONS = 500, 4
#: The force left over, as a share of those that cancel in it: at an equilibrium that is found, and one that is given.
_FOUND, _GIVEN = 1e-14, 1e-7
#: A stiffness, or a mass, below this share of the largest counts as none.
_NONE = 1e-10
#: Above this share of the largest, a coordinate's mass is too much to be the square of a rounding error.
_LIGHTEST = 1e-26


def _mechanics(problem: Problem) -> BoundModel:
    """The problem's system, given by its Lagrangian."""
    if not isinstance(problem, Problem):
        raise ModelError(f"Equilibria and modes need a dm.Problem, but it is {problem!r:.60}.")
    if problem.controller:
        raise ModelError("Equilibria and modes cannot honour a controller. Use problem.replace(controller=None).")
    if model_of(problem).rigid:
        raise ModelError("Equilibria and modes cannot honour solid shapes or motors. A compliant contact they can.")
    system = bound(problem.system)
    refuse_degenerate(system.model, "Equilibria and modes", "Find a zero of system.at(q).v with scipy.optimize.root.")
    refuse_velocity_constraints(system.model, "equilibria and modes", "Their equilibria are not isolated.")
    system.model.auxiliary.refuse("Equilibria and modes", "Write the forces with their steady values instead.")
    try:
        return BoundModel(lagrangian_model(system.model), system.parameters, system.discrete_states)
    except NoLagrangian as cause:
        raise ModelError(
            f"Equilibria and modes need a Lagrangian, and none can be derived from this Hamiltonian: {cause}. "
            "Give the system its Lagrangian, or a Hamiltonian whose kinetic energy is the quadratic part of this one's."
        ) from None


def _softest(here: Linearisation) -> tuple[float, Array]:
    """The eigenvalue of K with the least real part, or zero if that is within rounding, and its direction."""
    values, vectors = np.linalg.eig(here.K)
    k = values.real.argmin()
    return float(values[k].real) * (abs(values[k].real) > _NONE * np.abs(here.K).max()), vectors[:, k].real


def _step(here: Linearisation, radius: float, *, stable: bool) -> Array | None:
    """Newton's step, damped to stay within about the radius, or None at the goal."""
    K, identity = here.K, np.eye(len(here.K))
    # What is only rounding in a stiff direction would hold back the steps in a soft one.
    balanced = np.abs(here.left) <= _FOUND * here.scale
    if not len(K) or (balanced.all() and not stable):
        return None
    force = here.Z.T @ np.where(balanced, 0.0, here.left)
    damping = np.linalg.norm(force) / radius
    if not here.skew.any():
        values, vectors, noise = here.spectrum(identity)
        if balanced.all():
            return radius * vectors[:, 0] if values[0] < 0 else None
        shifted = values - min(values[0], 0) if stable else values
        step = vectors @ (force @ vectors / (shifted + np.where(shifted < 0, -1, 1) * (damping + noise)))
    elif stable:
        lowest, direction = _softest(here)
        if balanced.all():
            return radius * direction if lowest < 0 else None
        step = np.linalg.solve(K + (max(-lowest, 0) + damping + 1e-15 * np.abs(K).max()) * identity, force)
    else:
        step = _nearest(K, force, damping)
    return np.asarray(step)


def _nearest(K: Array, force: Array, damping: float) -> Array:
    left, values, right = np.linalg.svd(K)
    return np.asarray(force @ left / (values + damping) @ right)


def _trial(here: Linearisation, step: Array, radius: float) -> tuple[Linearisation, float]:
    """Where the step leads, and by what share the force there misses its linear prediction.

    A straight step stretches a stiff spring that should only turn. So small corrections may follow it.
    """
    expected = here.weights * (here.Z @ (here.force - here.K @ step))
    usual = float(np.linalg.norm(here.force) + np.linalg.norm(here.K @ step)) + 1e-300
    there, allowance = here.moved(step), 0.2 * np.linalg.norm(step)
    for remaining in range(_CORRECTIONS, -1, -1):
        missed = np.maximum(np.abs(there.left - expected) - _FOUND * here.scale, 0)
        surprise = float(np.linalg.norm(missed / np.sqrt(here.weights))) / usual
        if surprise < 0.15 or not remaining:
            break
        correction = _nearest(there.K, there.Z.T @ (there.left - expected), usual / radius)
        if (allowance := allowance - np.linalg.norm(correction)) < 0:
            break
        there = there.moved(correction)
    return there, surprise


def equilibrium(problem: Problem, *, stable: bool = True) -> Problem:
    """A copy of the `problem` that starts at rest where its forces balance, with the time held at `t0`.

    The search goes downhill from `q0` along the constraints, to an equilibrium with no negative stiffness. With
    `stable=False` it goes to a nearby one of any kind.
    """
    system, t, (q, rest) = _mechanics(problem), problem.t0, initial_state(problem)
    here, rest, length = Linearisation(system, q, t), np.zeros_like(rest), np.abs(q).max() or 1.0
    radius = first = 0.1 * np.sqrt(here.weights.min()) * length
    for _ in range(_ITERATIONS):
        step = _step(here, radius, stable=stable)
        size = 0.0 if step is None else float(np.linalg.norm(step))
        stalled = radius < _FOUND * first and here.is_balanced(_GIVEN)
        if step is None or stalled or size < min(_FOUND * first, radius / 2):
            q = np.where(np.abs(here.q) < _FOUND * length, 0.0, here.q)
            fibre = bound(problem.system).fibre_of_velocity("rest", q, rest, t, "Give the system its Lagrangian.")
            return started_at(problem, q, fibre, t, here.system.discrete_states).replace(project=True)
        try:
            there, surprise = _trial(here, step, radius)
        except ModelError:
            surprise = np.inf
        if surprise < 0.3:
            here, radius = there, min(radius * (2 if surprise < 0.15 else 1), 4 * size)
        else:
            radius /= 4
        if not _FOUND**2 < radius / first < 1 / _FOUND:
            break
    name = here.most_loaded()
    if _FOUND**2 < radius / first < 1 / _FOUND:
        raise ModelError(
            f"No equilibrium was found in {_ITERATIONS} steps, and the most force is left on {name}. If there is "
            "one, start nearer to it, or replace the stiffest springs by constraints."
        )
    raise ModelError(f"No equilibrium was found: nothing balances the force on {name}.")


@dataclass(frozen=True)
class Modes:
    """The small motions about an equilibrium, one for each freedom that has inertia.

    `frequencies` rise, in radians per unit time, and leave out damping and gyroscopic forces. An unstable mode has
    minus its rate of growth. Each of the `shapes` is shaped like q, and has unit modal mass. `eigenvalues` are the
    λ of the motions exp(λt) with all forces included, two for each mode, by rising size.
    """

    frequencies: Array
    shapes: Array
    eigenvalues: Complex


def normal_modes(problem: Problem) -> Modes:
    """The small motions about the `problem`'s `q0`, as `Modes`.

    `q0` must be an equilibrium, such as `dm.equilibrium` finds.
    """
    system, q = _mechanics(problem), initial_state(problem)[0]
    at = Linearisation(system, q, problem.t0, lightest=_LIGHTEST)
    if not at.is_balanced(_GIVEN):
        raise ModelError("Modes need an equilibrium, and the forces at q0 do not balance. Use dm.equilibrium first.")
    at, (squares, shapes, noise) = _polished(at)
    if not at.is_balanced(100 * _FOUND):
        warn(
            f"The modes may be wrong: q0 is no equilibrium for {at.most_loaded()}, though the force on it is small "
            "beside the rest of the model. Use dm.equilibrium first."
        )
    lowest = np.abs(squares[squares != 0]).min(initial=np.inf)
    if (vague := noise > np.where(squares == 0, lowest, 0.1 * np.abs(squares))).any():
        warn(
            f"Rounding leaves the square of frequency {vague.argmax()} uncertain by {noise[vague][0]:.1g}, and it is "
            f"{squares[vague][0]:.3g}. Replace the stiffest springs by constraints, or move the model to the origin."
        )
    K, C = np.diag(squares) + shapes.T @ at.skew @ shapes, shapes.T @ at.C @ shapes
    eigenvalues = _quadratic_eigenvalues(K, C)
    return Modes(
        np.sign(squares) * np.sqrt(np.abs(squares)),
        (at.Z @ shapes).T.reshape(len(K), *system.model.shape),
        eigenvalues[np.lexsort([eigenvalues.imag, np.abs(eigenvalues)])],
    )


def _undamped(at: Linearisation) -> Spectrum:
    """The squared frequencies, and the shapes with unit modal mass."""
    masses, axes = np.linalg.eigh(at.M)
    if masses.min(initial=0) < -_NONE * np.abs(masses).max(initial=0):
        raise ModelError("Modes need a kinetic energy that is nowhere negative. Check the sign of L, which is T - V.")
    heavy = masses > _NONE * masses.max(initial=0)
    basis = axes[:, heavy] / np.sqrt(masses[heavy])
    if not heavy.all():
        # A motion without inertia follows the others at once, to where its own springs balance.
        light = axes[:, ~heavy]
        if np.abs(light.T @ at.C).max() > 1e-6 * np.abs(at.C).max():
            warn(
                "The eigenvalues leave out the damping of a motion that has no inertia. Give that motion a small mass."
            )
        springs, light, _ = at.spectrum(light)
        light = light[:, np.abs(springs) > 0]
        basis = basis - light @ np.linalg.solve(light.T @ at.K @ light, light.T @ at.K @ basis)
    return at.spectrum(basis)


def _polished(at: Linearisation) -> tuple[Linearisation, Spectrum]:
    """The modes after up to two steps of Newton's method, since a force left over would stiffen a free rotation."""
    modes = _undamped(at)
    for _ in range(2):
        squares, shapes, _noise = modes
        steps = np.divide(at.force @ shapes, squares, out=np.zeros_like(squares), where=squares != 0) * shapes
        # A mode that is only as stiff as that force makes it has nowhere near to go.
        near = np.abs(at.Z @ steps).max(axis=0) < 1e-4 * np.abs(at.q).max()
        if at.is_balanced(EPSILON) or not steps[:, near].any():
            break
        at = at.moved(steps[:, near].sum(axis=1))
        modes = _undamped(at)
    return at, modes


def _quadratic_eigenvalues(K: Array, C: Array) -> Complex:
    """The λ with det(λ² + λ C + K) = 0. The small ones come from the equation for 1/λ, where they are the large."""

    def roots(K: NDArray[np.floating], C: NDArray[np.floating]) -> Complex:
        found = np.linalg.eigvals(np.block([[0 * K, np.eye(len(K))], [-K, -C]])).astype(complex)
        return found[np.argsort(-np.abs(found))]

    if not C.any() and np.array_equal(K, K.T):
        return np.outer(np.sqrt(-K.diagonal().astype(complex)), [1, -1]).ravel()
    found = roots(K, C)
    if abs(found[-1]) < 1e-6 * abs(found[0]) and K.diagonal().all() and np.linalg.slogdet(K)[0]:
        inverses = roots(np.linalg.inv(K), np.linalg.solve(K, C))
        large = np.abs(found) ** 2 > abs(found[0] / inverses[0])
        found[~large] = 1 / inverses[: np.count_nonzero(~large)]
    return found
