"""Static equilibria of constrained systems, and their normal modes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._checks import Array
from .._errors import ModelError
from . import initial
from .linearisation import Linearisation
from .problem import Problem
from .system import System

_ITERATIONS = 500
#: The force left over, as a share of those that cancel in it: at an equilibrium that is found, and one that is given.
_FOUND, _GIVEN = 1e-14, 1e-7
#: A stiffness, or a mass, below this share of the largest counts as none.
_NONE = 1e-10


def _checked(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise ModelError(f"Equilibria and modes need a dm.Problem, but it is {problem!r:.60}.")
    if problem.controller:
        raise ModelError("Equilibria and modes cannot honour a controller. Use problem.replace(controller=None).")
    if problem.system._model.rigid:
        raise ModelError("Equilibria and modes cannot honour solid shapes or motors. A compliant contact they can.")
    return problem


def _softest(K: Array) -> tuple[float, Array]:
    """The eigenvalue with the least real part, and its direction."""
    symmetric = np.abs(K - K.T).max() <= _NONE * np.abs(K).max()
    values, vectors = np.linalg.eigh(K) if symmetric else np.linalg.eig(K)
    k = values.real.argmin()
    return float(values[k].real), vectors[:, k].real


def _step(here: Linearisation, radius: float, *, stable: bool) -> Array | None:
    """Newton's step, damped to stay within about the radius, or None at the goal."""
    K, identity = here.K, np.eye(len(here.K))
    if not len(K):
        return None
    # What is only rounding in a stiff direction would hold back the steps in a soft one.
    balanced = np.abs(here.left) <= _FOUND * here.scale
    force = here.Z.T @ np.where(balanced, 0.0, here.left)
    damping, (lowest, direction) = np.linalg.norm(force) / radius, _softest(K) if stable else (0.0, force)
    if balanced.all():
        return radius * direction if lowest < -_NONE * np.abs(K).max() else None
    if stable:
        step: Array = np.linalg.solve(K + (max(-lowest, 0) + damping + 1e-15 * np.abs(K).max()) * identity, force)
    else:
        left, values, right = np.linalg.svd(K)
        step = force @ left / (values + damping) @ right
    return step


def equilibrium(problem: Problem, *, stable: bool = True) -> Problem:
    """The problem that starts at rest where its forces balance, with the time held at `t0`.

    The search goes downhill from `q0` along the constraints, to an equilibrium with no negative stiffness. With
    `stable=False` it goes to a nearby one of any kind.
    """
    system, t, (q, rest) = _checked(problem).system, problem.t0, problem._state()
    here, rest, length = Linearisation(system, q, t), np.zeros_like(rest), np.abs(q).max() or 1.0
    radius = first = 0.1 * np.sqrt(here.weights.min()) * length
    for _ in range(_ITERATIONS):
        step = _step(here, radius, stable=stable)
        size = 0.0 if step is None else float(np.linalg.norm(step))
        stalled = radius < _FOUND * first and (np.abs(here.left) <= _GIVEN * here.scale).all()
        if step is None or stalled or size < min(_FOUND * first, radius / 2):
            q = np.where(np.abs(q) < _FOUND * length, 0.0, q)
            return problem._at(q, rest, t, system._registers).replace(project=True)
        try:
            moved = q + (here.Z @ step).reshape(q.shape)
            moved = initial.project_position(system, moved, t) if system._model.constraints else moved
            latched = _latched(system, moved, t)
            there = Linearisation(latched, moved, t, here.weights)
            missed = np.abs(there.left - here.weights * (here.Z @ (here.force - here.K @ step)))
            surprise = float(np.linalg.norm(np.maximum(missed - _FOUND * here.scale, 0) / np.sqrt(here.weights)))
            surprise /= float(np.linalg.norm(here.force) + np.linalg.norm(here.K @ step)) + 1e-300
        except ModelError:
            surprise = np.inf
        if surprise < 0.3:
            q, here, system, radius = moved, there, latched, min(radius * (2 if surprise < 0.15 else 1), 4 * size)
        else:
            radius /= 4
        if not _FOUND**2 < radius / first < 1 / _FOUND:
            break
    name = system._model.coordinate(*divmod(int(np.abs(here.left / np.sqrt(here.weights)).argmax()), q.shape[1]))
    raise ModelError(f"No equilibrium was found: nothing balances the force on {name}.")


def _latched(system: System, q: Array, t: float) -> System:
    registers = system._registers.copy()
    for latch in system._model.latches:
        registers[latch.taps] = latch.evaluate(q, np.zeros_like(q), t, system._shared)
    return System._of(system._model, system.parameters, registers)


@dataclass(frozen=True)
class Modes:
    """The small motions about an equilibrium, one for each freedom that has inertia.

    `frequencies` rise, in radians per unit time, and leave out damping and gyroscopic forces. An unstable mode has
    minus its rate of growth. Each of the `shapes` is shaped like q, and has unit modal mass. `eigenvalues` are the
    λ of the motions exp(λt) with all forces included, two for each mode, by rising size.
    """

    frequencies: Array
    shapes: Array
    eigenvalues: np.ndarray[tuple[int, ...], np.dtype[np.complex128]]


def normal_modes(problem: Problem) -> Modes:
    """The modes about `q0`, which must be an equilibrium, such as `dm.equilibrium` finds."""
    system, q = _checked(problem).system, problem._state()[0]
    at = Linearisation(system, q, problem.t0)
    if (np.abs(at.left) > _GIVEN * at.scale).any():
        raise ModelError("Modes need an equilibrium, and the forces at q0 do not balance. Use dm.equilibrium first.")
    masses, axes = np.linalg.eigh(at.M)
    heavy = masses > _NONE * masses.max(initial=0)
    basis, light = axes[:, heavy] / np.sqrt(masses[heavy]), axes[:, ~heavy]
    if light.size:
        # A motion without inertia follows the others at once, to where its own springs balance.
        own = light.T @ at.K @ light
        cutoff = _NONE * np.abs(at.K).max() / (np.abs(own).max() or 1.0)
        basis = basis - light @ np.linalg.pinv(own, rtol=cutoff) @ light.T @ at.K @ basis
    K, C = (basis.T @ A @ basis for A in (at.K, at.C))
    squares, shapes = np.linalg.eigh((K + K.T) / 2)
    squares[np.abs(squares) <= 1e-14 * np.abs(squares).max(initial=0)] = 0
    eigenvalues = np.linalg.eigvals(np.block([[0 * K, np.eye(len(K))], [-K, -C]])).astype(complex)
    return Modes(
        np.sign(squares) * np.sqrt(np.abs(squares)),
        (at.Z @ basis @ shapes).T.reshape(len(K), *system._model.shape),
        eigenvalues[np.lexsort([eigenvalues.imag, np.abs(eigenvalues)])],
    )
