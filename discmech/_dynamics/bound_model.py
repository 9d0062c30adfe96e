"""A model with values for its parameters and discrete states: what the package passes around in place of a `System`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from itertools import chain
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError, unknown
from .._model.model import Model, TracedTerm
from .._model.terms import checked_parameters
from .._portable import Portable
from .legendre import fibre_for
from .state import State


class BoundModel(Portable):
    """It never changes. Any number of them may share one `model`, and with it all the machine code."""

    def __init__(self, model: Model, parameters: Mapping[str, Array], discrete_states: Array) -> None:
        self.model, self.parameters, self.discrete_states = model, parameters, discrete_states
        #: The numbers as a workspace holds them: the parameters, and then the discrete states.
        self.shared = np.concatenate([*(value.ravel() for value in parameters.values()), discrete_states])

    def at(self, q: ArrayLike, fibre: ArrayLike, t: float = 0.0) -> State:
        """The state whose `fibre` is v, or p if the model was given by its Hamiltonian."""
        name = "p" if self.model.hamiltonian else "v"
        return State(self.model, self.shared, self.blocks("q", q), self.blocks(name, fibre), _checks.number("t", t))

    def fibre_of_velocity(self, name: str, q: Array, v: Array, t: float, advice: str) -> Array:
        """Of (blocks, size) arrays. `name` and `advice` are for the error if there is none."""
        if not self.model.hamiltonian:
            return v
        if (p := fibre_for(self.model, self.shared, q, v, t)) is None:
            raise ModelError(
                f"The Hamiltonian does not determine a momentum for {name}: ∂H/∂p cannot reach that velocity, or "
                f"∂²H/∂p² is singular or indefinite. {advice}"
            )
        return p

    def fibre_of_momentum(self, q: Array, p: Array, t: float) -> Array:
        """Likewise. Constraints play no part."""
        if self.model.hamiltonian:
            return p
        if (v := fibre_for(self.model, self.shared, q, p, t)) is None:
            raise ModelError(
                "The Lagrangian does not determine a velocity for p: ∂L/∂v cannot reach that momentum, or the mass "
                "matrix is singular or indefinite. Give v."
            )
        return v

    def blocks(self, name: str, value: ArrayLike | None) -> Array:
        """A caller's vector, checked, as (blocks, size)."""
        return _checks.array(name, value, self.model.shape).reshape(self.model.blocks, self.model.size)

    def terms(self) -> list[TracedTerm]:
        model = self.model
        return [*chain(model.equations, *model.symmetries.values())]

    def with_parameters(self, parameters: Mapping[str, ArrayLike] | None) -> BoundModel:
        changes = checked_parameters(parameters)
        if not changes:
            return self
        values = dict(self.parameters)
        if not self._first_values():
            self._first_values().update(values)
        for name, value in changes.items():
            if name not in values:
                raise unknown("parameter", name, values)
            values[name] = _checks.array(f"The parameter {name}", value, values[name].shape)
        stale = any((values[name] != self.parameters[name]).any() for name in self._built_in())
        model = self.model.at(values) if stale else self.model
        changed = BoundModel(model, MappingProxyType(values), self.discrete_states)
        changed._first_values().update(self._first_values())
        return changed

    def with_discrete_states(self, discrete_states: Array) -> BoundModel:
        return BoundModel(self.model, self.parameters, discrete_states)

    @property
    def parameter_vector(self) -> Array:
        return self.shared[: self.model.shared]

    @property
    def z(self) -> Array:
        """The auxiliary states, as one vector."""
        return self.discrete_states[self.model.auxiliary.among_discrete_states]

    def with_auxiliary(self, values: Mapping[str, ArrayLike]) -> BoundModel:
        """With other values for some auxiliary states."""
        if not values:
            return self
        return self.with_discrete_states(self.model.auxiliary.with_values(self.discrete_states, values))

    def for_members(self, shared: Array) -> BoundModel:
        """For a batch of an ensemble: `shared` has a column for each member, and stands for all their numbers."""
        batch = copy.copy(self)
        batch.shared = shared
        return batch

    def initialised(self, q: Array, v: Array, t: float) -> BoundModel:
        """With the discrete states that suit a start from that state."""
        if not self.model.initialisers:
            return self
        discrete_states = self.discrete_states.copy()
        for term in self.model.initialisers:
            discrete_states[term.taps] = term.evaluate(q, v, t, self.shared)
        return self.with_discrete_states(discrete_states)

    def changed(self) -> list[str]:
        """The parameters that have been given other values, which take effect only where a function reads them."""
        firsts, built_in = self._first_values().items(), self._built_in()
        return [name for name, first in firsts if name not in built_in and (first != self.parameters[name]).any()]

    def _built_in(self) -> frozenset[str]:
        """The parameters that the model's own numbers were computed from."""
        return self.model.dependence.names if self.model.dependence else frozenset()

    def _first_values(self) -> dict[str, Array]:
        """The parameters as the model was made with them, from the time that any is given another value."""
        return self.model.memo(BoundModel, dict)
