"""The energy-momentum method, which chooses its scheme by the form of the model."""

from __future__ import annotations

import casadi as ca

from ..._errors import ModelError
from ..._model.layout import Layout
from ..._model.model import Model
from ..._multibody.rotors import RotorTerm
from ..method import Method
from ..scheme import Scheme
from ..variational.verlet import is_natural
from .discrete_gradient import INSTEAD, AnyHamiltonian, ConstantMass, VaryingMass
from .nonholonomic import Nonholonomic


class EnergyMomentum(Method):
    _prefers_directors = _flips_velocity = _nonholonomic = True

    def _takes_hamiltonian(self, model: Model) -> bool:
        return True

    def _build(self, model: Model) -> Scheme:
        if model.hamiltonian:
            return AnyHamiltonian(model)
        terms = Layout(model).lagrangian
        for term in terms:
            if ca.depends_on(term.mass, term.v):
                raise ModelError(f"'energy-momentum' needs {term.name(0)} to be quadratic in v. {INSTEAD}")
        if model.velocity_constraints or any(isinstance(term, RotorTerm) for term in model.lagrangian):
            return Nonholonomic(model)
        if all(is_natural(term) for term in terms):
            return ConstantMass(model)
        return VaryingMass(model)
