"""Runge-Kutta methods from their coefficients, and the scheme that each takes on each kind of model."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from ... import _checks
from ..._checks import Array
from ..._errors import ModelError
from ..._model.layout import Layout
from ..._model.model import Model
from ..._warnings import warn
from ..hamiltonian import schemes
from ..hamiltonian.separable import as_splitting, separates
from ..method import Method
from ..scheme import Scheme
from ..splitting.flows import Weighted
from ..variational.euler_lagrange import Named
from ..variational.verlet import is_explicit, is_natural
from .accelerations import ImplicitOnAccelerations
from .explicit import ExplicitOnAccelerations, ExplicitRungeKutta
from .families import lobatto_rule
from .implicit import ImplicitRungeKutta
from .lobatto import ConstrainedLobatto
from .tableau import Tableau

#: An implicit tableau's kernels grow with the cube of its number of stages.
_MOST_STAGES, _MOST_IMPLICIT_STAGES = 64, 12
_SYMPLECTIC = frozenset({"symplectic", "momentum", "energy_bounded"})
_NOT_SYMPLECTIC = "b[i] a_p[i, j] + b_p[j] a[j, i] is not b[i] b_p[j]"
_NOT_SYMMETRIC = "a[i, j] + a[-1 - i, -1 - j] is not b[j]"
#: Why a tableau lacks a property.
_REASONS = {
    **dict.fromkeys(_SYMPLECTIC, _NOT_SYMPLECTIC),
    **dict.fromkeys(("symmetric", "reversible"), _NOT_SYMMETRIC),
    "energy": "no tableau keeps every energy exactly",
    "constraints": "only the Lobatto IIIA-IIIB pairs keep them",
}


class RungeKutta(Method):
    """The Runge-Kutta method with the square matrix `a` and the weights `b`, on Hamilton's equations in (q, p).

    `a_p` and `b_p` give p coefficients of its own, which makes a partitioned method. The stages are at the times
    t + cᵢh, where c holds the sums of the rows of `a`. With constraints, a Lobatto IIIA-IIIB pair keeps them. Any
    other tableau then acts on the accelerations, and may drift.

    The order and the properties are computed from the coefficients. `order` and `preserves` are claims to check,
    and a false one gives a warning. One that holds only for L = T(v) - V(q, t) limits the method to such systems.

    `name` is what runs and studies call the method. `help(dm.methods.Method)` lists what `preserves` may hold.
    """

    def __init__(
        self,
        a: ArrayLike,
        b: ArrayLike,
        a_p: ArrayLike | None = None,
        b_p: ArrayLike | None = None,
        *,
        name: str = "runge-kutta",
        order: int | None = None,
        preserves: Iterable[str] = (),
    ) -> None:
        super().__init__(name, order, preserves)
        self._tableau = tableau = _checked(a, b, a_p, b_p)
        self._prefers_directors, self._drifts = tableau.lobatto, not tableau.lobatto
        self._degenerate = tableau.explicit and not tableau.partitioned
        #: The claims that hold only where the Lagrangian separates.
        self._if_separable: list[str] = []
        self.order, self.preserves = self._true_order(), self._true_properties()

    def _true_order(self) -> int:
        tableau, claimed = self._tableau, self.order
        if claimed is None:
            return tableau.order
        if _allows(tableau.order_conditions, claimed):
            return claimed
        if tableau.partitioned and _allows(tableau.separable_order_conditions, claimed):
            self._if_separable.append(f"order {claimed}")
            return claimed
        warn(
            f"The coefficients of {self.name!r} meet the conditions for order {tableau.order}, not {claimed}, so it "
            f"declares order {tableau.order}. Check them, and give them to at least twelve digits."
        )
        return tableau.order

    def _true_properties(self) -> frozenset[str]:
        tableau = self._tableau
        found = {
            *(_SYMPLECTIC if tableau.symplectic else ()),
            *(("symmetric", "reversible") if tableau.symmetric else ()),
            *(("constraints",) if tableau.lobatto else ()),
        }
        if tableau.symplectic_if_separable and self.preserves & (_SYMPLECTIC - found):
            self._if_separable.append("the symplectic form")
            found |= _SYMPLECTIC
        if tableau.symmetric:  # which bounds the error on a reversible system that is nearly integrable
            found |= self.preserves & {"energy_bounded"}
        for claim in sorted(self.preserves - found):
            warn(
                f"The coefficients of {self.name!r} do not give the property {claim!r}, so it does not declare that: "
                f"{_REASONS[claim]}. Check them, and give them to full precision."
            )
        return frozenset(found)

    def _takes_hamiltonian(self, model: Model) -> bool:
        return self._tableau.explicit or self._tableau.lobatto or not model.constraints

    def _build(self, model: Model) -> Scheme:
        tableau = self._tableau
        if model.degenerate:
            return ExplicitOnAccelerations(model, tableau)
        if self._if_separable and not separates(model):
            raise ModelError(
                f"{self.name!r} keeps {' and '.join(self._if_separable)} only for L = T(v) - V(q, t), without "
                "constraints or forces that depend on v. To run it on this system, leave out order= and preserves=."
            )
        flows = as_splitting(tableau)
        if flows and not model.hamiltonian and is_explicit(model):
            return Weighted(model, flows)
        if tableau.stages > _MOST_IMPLICIT_STAGES and not (
            tableau.explicit or (flows and model.hamiltonian and separates(model))
        ):
            raise ModelError(
                f"{self.name!r} is implicit on this system, and then may have at most {_MOST_IMPLICIT_STAGES} stages, "
                f"not {tableau.stages}. For many substeps, use dm.methods.Composition."
            )
        if model.hamiltonian:
            return ExplicitOnAccelerations(model, tableau) if tableau.explicit else schemes.runge_kutta(model, tableau)
        natural = all(is_natural(term) for term in Layout(model).lagrangian)
        if tableau.lobatto and natural:
            rule, nodes = lobatto_rule(tableau.stages)
            return Named(rule, name=self.name, nodes=nodes)._build(model)
        if tableau.explicit:
            return (ExplicitOnAccelerations if natural or model.constraints else ExplicitRungeKutta)(model, tableau)
        if not model.constraints:
            return ImplicitRungeKutta(model, tableau)
        return ConstrainedLobatto(model, tableau.stages) if tableau.lobatto else ImplicitOnAccelerations(model, tableau)


def tableau_of(method: RungeKutta) -> Tableau:
    return method._tableau


def named(name: str, tableau: Tableau) -> RungeKutta:
    return RungeKutta(tableau.a, tableau.b, tableau.a_p, tableau.b_p, name=name)


def _allows(conditions: tuple[int, bool], claimed: int) -> bool:
    order, final = conditions
    return claimed <= order or not final


def _checked(a: Any, b: Any, a_p: Any, b_p: Any) -> Tableau:
    b = _weights("b", b)
    s = len(b)
    if s > _MOST_STAGES:
        raise ModelError(f"A tableau may have at most {_MOST_STAGES} stages, but b has {s:,} weights.")
    b_p = b if b_p is None else _weights("b_p", b_p)
    if len(b_p) != s:
        raise ModelError(f"b_p must have a weight for each stage, as b has {s}, but it has {len(b_p)}.")
    a = _matrix("a", a, s)
    return Tableau.of(a, b, a if a_p is None else _matrix("a_p", a_p, s), b_p)


def _weights(name: str, value: Any) -> Array:
    b = _checks.array(name, value)
    if b.ndim != 1 or not b.size:
        raise ModelError(f"{name} must be a list with a weight for each stage, but its shape is {b.shape}.")
    if abs(math.fsum(b) - 1) > 1e-10:
        raise ModelError(f"The weights {name} must sum to 1, to ten digits, but their sum is {math.fsum(b)}.")
    return b


def _matrix(name: str, value: Any, s: int) -> Array:
    wanted = f"{name} must have shape {s, s}, with a row and a column for each weight in b"
    if isinstance(value, list | tuple) and len({len(row) for row in value if hasattr(row, "__len__")}) > 1:
        raise ModelError(f"{wanted}, but its rows differ in length. Fill them with zeros.")
    a = _checks.array(name, value)
    if a.shape != (s, s):
        raise ModelError(f"{wanted}, but its shape is {a.shape}.")
    return a
