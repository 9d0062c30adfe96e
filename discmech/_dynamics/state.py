"""`State`: the continuous equations of a system at one state and time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.ir.failures import Failure
from .._compile.tracing.symbol import SX
from .._errors import ModelError
from .._model.model import Derivation, Model, TracedTerm, jacobian, velocity
from .equations import dynamics_of
from .formulation import formulation_of
from .legendre import hessian, regular_factors


class State:
    """What `System.at` returns. Each quantity is computed when it is first read.

    Vectors have the shape of q. Matrices are dense, with a column for each entry of `q.ravel()`.
    """

    def __init__(self, model: Model, shared: Array, q: Array, fibre: Array, t: float) -> None:
        self._model, self._shared, self._point = model, shared, (q, fibre, t)
        self._formulation = formulation_of(model)

    @cached_property
    def energy(self) -> float:
        """v·∂L/∂v - L, which is H."""
        return float(sum(self._values(term, self._formulation.energy_of).sum() for term in self._model.lagrangian))

    @cached_property
    def p(self) -> Array:
        """∂L/∂v."""
        return self._fibre() if self._model.hamiltonian else self._conjugate()

    @cached_property
    def v(self) -> Array:
        """∂H/∂p."""
        return self._conjugate() if self._model.hamiltonian else self._fibre()

    @cached_property
    def dL_dq(self) -> Array:
        """∂L/∂q, which is -∂H/∂q."""
        return self._vector(self._model.lagrangian, jacobian)

    @cached_property
    def forces(self) -> Array:
        """The forces that have no potential."""
        return self._vector(self._model.forces)

    @cached_property
    def mass_matrix(self) -> Array:
        """∂²L/∂v², which is the inverse of ∂²H/∂p²."""
        matrix: Array = hessian(self._model, self._shared, *self._point, dense=True)
        if not self._model.hamiltonian:
            return matrix
        if not regular_factors(-matrix):
            raise ModelError("There is no mass matrix at this state, because ∂²H/∂p² is singular.")
        return np.asarray(np.linalg.inv(-matrix), dtype=float)

    @cached_property
    def constraints(self) -> Array:
        """The values g(q), as one flat array."""
        return self._rows(self._model.constraints)

    @cached_property
    def constraint_jacobian(self) -> Array:
        """G = ∂g/∂q, with a row for each constraint."""
        return self._matrix(self._model.constraints)

    @cached_property
    def velocity_constraints(self) -> Array:
        """A v + b."""
        return self._rows(self._model.velocity_constraints)

    @cached_property
    def velocity_constraint_jacobian(self) -> Array:
        """A."""
        return self._matrix(self._model.velocity_constraints)

    @property
    def acceleration(self) -> Array:
        """dv/dt, from the equations of motion with their forces and constraints."""
        rate = self._solution[0].reshape(self._model.shape)
        if not self._model.hamiltonian:
            return rate
        # v changes with q, p and t.
        total, flow = np.zeros(rate.size), (self.v.ravel(), rate.ravel())
        for term in self._model.lagrangian:
            index = term.coordinates(self._model.size)
            slopes = self._values(term, _velocity_slopes).reshape(*index.shape, -1)
            rates = np.column_stack([*(x[index] for x in flow), np.ones(len(index))])
            np.add.at(total, index, np.einsum("kij,kj->ki", slopes, rates))
        return total.reshape(rate.shape)

    @property
    def multipliers(self) -> Array:
        """λ, with the constraint force -Gᵀλ. Of redundant constraints, the λ of least norm.

        The μ of any velocity constraints follow, with the force -Aᵀμ.
        """
        return self._solution[1]

    @cached_property
    def _solution(self) -> tuple[Array, Array]:
        try:
            return dynamics_of(self._model).solve_acceleration(self._shared, *self._point)
        except Failure as failure:
            raise ModelError(f"The acceleration is not defined at this state: {failure}.") from None

    def _values(self, term: TracedTerm, derivation: Derivation | None = None) -> Array:
        q, fibre, t = self._point
        if term in self._model.forces and self._model.hamiltonian and not term.of_momentum:
            return term.evaluate(q, self.v.reshape(q.shape), t, self._shared, derivation)
        return term.evaluate(q, fibre, t, self._shared, derivation)

    def _rows(self, constraints: Sequence[TracedTerm]) -> Array:
        return np.concatenate([np.zeros(0), *(self._values(term).ravel() for term in constraints)])

    def _matrix(self, constraints: Sequence[TracedTerm]) -> Array:
        matrix = np.zeros((sum(len(term.on) * term.width for term in constraints), self._point[0].size))
        first = 0
        for term in constraints:
            index = np.repeat(term.coordinates(self._model.size), term.width, axis=0)
            rows = first + np.arange(len(index))
            matrix[rows[:, None], index] = self._values(term, term.normals).reshape(index.shape)
            first += len(index)
        return matrix

    def _fibre(self) -> Array:
        return self._point[1].reshape(self._model.shape + self._point[1].shape[2:]).copy()

    def _conjugate(self) -> Array:
        return self._vector(self._model.lagrangian, self._formulation.conjugate_of)

    def _vector(self, terms: Sequence[TracedTerm], derivation: Derivation | None = None) -> Array:
        members = self._point[0].shape[2:]
        total = np.zeros((self._model.blocks * self._model.size, *members))
        for term in terms:
            np.add.at(total, term.coordinates(self._model.size), self._values(term, derivation))
        return total.reshape(self._model.shape + members)


def _velocity_slopes(minus_H: SX, q: SX, p: SX, t: SX) -> SX:
    return ca.jacobian(velocity(minus_H, q, p, t), ca.vertcat(q, p, t))


def fibre_rate(state: State) -> Array:
    """The acceleration of a Lagrangian's state, and the rate of p of a Hamiltonian's."""
    return state._solution[0]
