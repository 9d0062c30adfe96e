"""What every method declares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from .. import _checks
from .._compile.lock import compiling
from .._errors import unknown
from .._model.model import DirectorModel, Model
from .._model.nonholonomic import refuse_velocity_constraints
from .._multibody.contact.rigid.impacts import impact_triggers
from .._portable import Reusable
from .._problem.triggers import Trigger
from .._reprs import line
from .change_of_coordinates import ChangeOfCoordinates
from .degenerate.declarations import refusal, still_preserved
from .hamiltonian.through_lagrangian import ThroughLagrangian
from .scheme import Scheme

PROPERTIES = ("symplectic", "symmetric", "reversible", "momentum", "energy", "energy_bounded", "constraints")
_AUXILIARY = "Use 'del', 'rattle', a Galerkin method, 'energy-momentum', 'radau5', 'rk4' or 'dop853'."
_NONHOLONOMIC = "Use 'del', 'rattle', a Galerkin method, 'energy-momentum', 'rk4' or 'projected-rk45'."


class Method(Reusable, ABC):
    """An integration method, with its `name`, its `order` (None if undeclared) and what it `preserves`.

    `preserves` holds some of "symplectic", "symmetric" (h to -h), "reversible" (p to -p), "momentum",
    "energy" (exactly), "energy_bounded" and "constraints".
    """

    #: Whether the method takes a model in directors, whose mass matrix is constant, where there is one.
    _prefers_directors = False
    #: Whether its steps have stages. Between them, quaternions would couple a thin rod's spin to its swing.
    _staged = False
    #: The topics of the monitors whose limits it does not have.
    _exempt: frozenset[str] = frozenset()
    #: Whether its error follows from a tolerance, and not from h.
    _error_controlled = False
    #: Whether its own steps pass over the times of the grid, so that h only spaces the output.
    _interpolates = False
    #: Whether it chooses its own steps, so that h is their rate of refinement and not a time.
    _adaptive = False
    #: Whether what it reports depends only on the (q, p) that a step ends with, as a composition needs.
    _composable = True
    #: Whether its velocity flips across the constraints at every step, which keeps a composition at order 2.
    _flips_velocity = False
    #: Whether a user wrote its step, so that it may have properties that it does not declare, or lack those it does.
    _user_defined = False
    #: Whether it acts on the accelerations where there are constraints, and then keeps no more than its symmetry.
    _drifts = False
    #: Whether it honours velocity constraints. If not, it refuses a model that has any.
    _nonholonomic = False
    #: Whether it steps a Lagrangian that is linear in the velocity. If not, it refuses one.
    _degenerate = False
    #: The names of the parameters that its own functions take.
    _reads: frozenset[str] = frozenset()

    def __init__(self, name: str, order: int | None, preserves: Iterable[str]) -> None:
        self.name = _checks.name("A method's name", name)
        self.order = None if order is None else _checks.count("order", order)
        self.preserves = frozenset([preserves] if isinstance(preserves, str) else preserves)
        for claim in self.preserves:
            if claim not in PROPERTIES:
                raise unknown("property", claim, PROPERTIES)

    @property
    def _may_be_symmetric(self) -> bool:
        return (self.order or 0) % 2 == 0 if self._user_defined else "symmetric" in self.preserves

    def _preserved(self, model: Model) -> frozenset[str]:
        """What it declares for this model."""
        if model.degenerate:
            return still_preserved(self.preserves, model)
        if self._drifts and model.all_constraints:
            return self.preserves & {"symmetric", "reversible"}
        if model.velocity_constraints:  # the true motion keeps no symplectic form, and Noether's theorem fails
            drifts = set() if "energy" in self.preserves else {"energy_bounded"}
            return self.preserves - {"symplectic", "momentum"} - drifts
        return self.preserves

    @abstractmethod
    def _build(self, model: Model) -> Scheme:
        """The scheme for a model. It must not refer to this object, so that it is freed with it."""

    def _takes_hamiltonian(self, model: Model) -> bool:
        """Whether `_build` takes this model, which was given by its Hamiltonian. If not, it gets its Lagrangian."""
        return False

    def _with_tolerance(self, tolerance: float) -> Method | None:
        """The same method with another tolerance for its error, if it has one."""
        return None

    def _around(self, base: Method, share: float = 1.0) -> Method:
        """Another method, with its steps chosen as this one's are. An adaptive one takes that share of its longest."""
        return base

    def _triggers(self, model: Model) -> Sequence[Trigger]:
        """Events that the method brings, with guards in the model's own coordinates."""
        return impact_triggers(model, self.name)

    def _scheme(self, model: Model, *, free_spin: bool = False) -> Scheme:
        """`free_spin` says that the model has a motion that neither inertia nor a constraint determines."""
        if not self._nonholonomic:
            refuse_velocity_constraints(model, f"the method {self.name!r}", _NONHOLONOMIC)
        if model.degenerate and not self._degenerate:
            raise refusal(self.name)
        in_directors = self._prefers_directors or (free_spin and self._staged)
        schemes: WeakKeyDictionary[Method, Scheme] = model.memo((Method, in_directors), WeakKeyDictionary)
        if self not in schemes:
            with compiling():
                if self not in schemes:  # another thread may have built it meanwhile
                    scheme = self._in_suitable_form(model, in_directors=in_directors)
                    if "auxiliary" not in scheme.carried:
                        model.auxiliary.refuse(f"The method {self.name!r}", _AUXILIARY)
                    schemes[self] = scheme
        return schemes[self]

    def _in_suitable_form(self, model: Model, *, in_directors: bool) -> Scheme:
        if model.hamiltonian and not self._takes_hamiltonian(model):
            return ThroughLagrangian(model, self.name, self._build)
        return self._in_directors(model) if in_directors else self._build(model)

    def _in_directors(self, model: Model) -> Scheme:
        if not model.mechanism or not model.mechanism.directors:
            return self._build(model)
        directors = model.memo(DirectorModel, model.mechanism.directors)
        return ChangeOfCoordinates(model, directors, self._build(directors.model))

    def __reduce__(self) -> Any:
        by_name = vars(self).get("_by_name")  # the registry gives this to its own
        return (by_name, (self.name,)) if by_name and by_name(self.name) is self else super().__reduce__()

    def __repr__(self) -> str:
        claims = ", ".join(claim for claim in PROPERTIES if claim in self.preserves)
        order = f"order {self.order}" if self.order else "no declared order"
        return line(f"method {self.name!r}", order, f"preserves ({claims})" * bool(claims))
