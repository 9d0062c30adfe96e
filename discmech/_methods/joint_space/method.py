"""`InJointSpace`: a variational or an explicit method on a mechanism's joint coordinates."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np

from ... import _checks
from ..._errors import ModelError
from ..._model.model import Model
from ..._multibody.custom import Custom
from ..._multibody.joints import Free, Planar
from ..._multibody.jointspace.tree import tree_of
from ..method import Method
from ..runge_kutta.explicit import CLASSICAL, Classical
from ..runge_kutta.method import RungeKutta, tableau_of
from ..scheme import Scheme
from ..variational.euler_lagrange import Variational
from ..variational.named import NAMED
from .general import JointGeneral, most_coordinates
from .runge_kutta import JointRungeKutta
from .variational import JointVariational, NotTermwiseError


def _may_hide_symmetry(model: Model) -> bool:
    """A momentum is exact if its symmetry acts linearly on the coordinates, as a motion of a joint on the ground does.

    But a link without rotational inertia may move otherwise than the rest. And a motion need not act linearly on a
    custom joint's coordinates, nor on those that place the ground in the axes of a body.
    """
    tree = tree_of(model)
    for group in tree.groups:
        joint, roots = group.mobilizer.joint, group.links[tree.parent[group.links] < 0]
        nonlinear = isinstance(joint, Custom) or (group.mobilizer.backwards and isinstance(joint, Free | Planar))
        light = np.isin(roots, tree.parent) & (tree.joint[roots] >= 0) & ~tree.inertias[roots, 4:].any(axis=1)
        if np.any(light | nonlinear):
            return True
    return False


class InJointSpace(Method):
    """The method `base` on a mechanism's joint coordinates, where the joints of a spanning tree hold exactly.

    A variational base is "del", "rattle", a Galerkin method or your own `Variational`. It keeps its order and what it
    preserves, and closes loops to round-off. Its rule gets the joints' coordinates as one flat q, with a quaternion
    for each ball or free joint. Any size of mechanism will do if the rule is a weighted sum of calls of L and F, and
    there are no velocity constraints or auxiliary states. Otherwise the limit is 28 coordinates, or fewer for a rule
    with stages or gradients.

    An explicit base is "euler", "semi-implicit-euler", "rk4" or an explicit `RungeKutta`. Loops and constraints then
    drift, unless `baumgarte` gives a time T with which each obeys g'' + 2 g'/T + g/T² = 0 (Featherstone 2008, section
    8.3). A velocity constraint's slip then decays at the rate 2/T.

    `name` is what runs and studies call the method.
    """

    _exempt = frozenset({"turns"})

    def __init__(self, base: str | Method, *, baumgarte: float | None = None, name: str | None = None) -> None:
        base = NAMED.get(base, base) if isinstance(base, str) else base
        label = base.name if isinstance(base, Method) else base
        name = name or f"joint-{label}{'-baumgarte' if baumgarte else ''}"
        self._variational = base if isinstance(base, Variational) else None
        if self._variational:
            if baumgarte is not None:
                raise ModelError(f"{label!r} closes loops to round-off in joint space, so it takes no `baumgarte`.")
            self._user_defined, self._reads = self._variational._user_defined, self._variational._reads
            self._nonholonomic = self._variational._nonholonomic
            super().__init__(name, self._variational.order, self._variational.preserves | {"constraints"})
            return
        if isinstance(base, RungeKutta) and (tableau := tableau_of(base)).explicit:
            self._tableau, self._new_velocity, self._coefficients = tableau, False, tableau.coefficients
        elif isinstance(base, str | Classical) and label in CLASSICAL:
            self._tableau, self._new_velocity, self._coefficients = *CLASSICAL[label], []
        else:
            raise ModelError(
                f"In joint space the base is one of {', '.join(CLASSICAL)}, an explicit RungeKutta, or a variational "
                f"method such as del or galerkin4, not {base!r:.60}. To compose or adapt, wrap InJointSpace in that."
            )
        self._baumgarte = None if baumgarte is None else _checks.positive("baumgarte", baumgarte)
        self._nonholonomic = True
        super().__init__(name, self._tableau.order, ())

    def _preserved(self, model: Model) -> frozenset[str]:
        hidden = (
            self._variational and model.mechanism and model.memo(_may_hide_symmetry, partial(_may_hide_symmetry, model))
        )
        return super()._preserved(model) - ({"momentum"} if hidden else set())

    def _build(self, model: Model) -> Scheme:
        if not model.mechanism:
            raise ModelError(f"{self.name!r} needs a dm.Mechanism. A System's coordinates are its own already.")
        if self._variational:
            return self._variational_scheme(self._variational, model)
        scheme = JointRungeKutta(model, self._tableau, self._baumgarte, new_velocity=self._new_velocity)
        scheme.settings = [*scheme.settings, *self._coefficients]
        return scheme

    def _variational_scheme(self, base: Variational, model: Model) -> Scheme:
        size = tree_of(model).configuration_size
        base._require_order_kept(model)
        rules = base._trace(model, (size,))
        needs = {
            "velocity constraints": model.velocity_constraints,
            "auxiliary states": model.rates,
            "a modified energy to find": model.counts_action,
        }
        cause = next((name for name, found in needs.items() if found), None)
        if not cause:
            with suppress(NotTermwiseError):
                return JointVariational(model, rules)
        if size > (most := most_coordinates(rules)):
            instead = f"{base.name!r} itself, in maximal coordinates" if cause else "such a sum, as 'joint-del' does"
            raise ModelError(
                f"With {cause or 'a rule that is no weighted sum of calls of L or F'}, {self.name!r} compiles the "
                f"mechanism as one function. Its limit for that is {most} joint coordinates, and the mechanism has "
                f"{size}. Use {instead}."
            )
        return JointGeneral(model, rules)
