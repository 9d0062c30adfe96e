"""Decide how a discrete Lagrangian and its forces are applied to a model, and check them against it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ..._checks import Array
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.layout import Layout
from ..._model.model import Model
from ..._warnings import warn
from . import forces, parts
from .consistency import Consistency, some_members
from .correction import Correction
from .general import General
from .quadrature import Coefficients, Quadrature
from .rules import Inconsistent, Rule
from .traced import Formula, Shape, Traced

#: The most coordinates for which a quadrature that fails on some Lagrangians is tried on the system's own.
_MOST_RECHECKED = 300


@dataclass(frozen=True)
class Rules:
    """A method's discrete Lagrangian, and its own discrete forces if it has any, as traced for one model."""

    formulas: list[Formula]
    lagrangian: Traced
    forces: Traced | None

    @classmethod
    def traced(cls, formulas: list[Formula], model: Model, shape: Shape) -> Self:
        lagrangian = formulas[0].lagrangian(shape, parts.parts_of_lagrangian(model), model.parameters)
        own = formulas[1].forces(shape, parts.parts_of_forces(model), model.parameters) if formulas[1:] else None
        if own:
            forces.require_made_of_calls(own)
        if model.counts_action and lagrangian.timed:
            raise ModelError(f"There is no modified energy, because {formulas[0].name} depends on t.")
        return cls(formulas, lagrangian, own)

    def samples(self) -> list[float]:
        return self.lagrangian.samples() + (self.forces.samples() if self.forces else [])

    def with_parts_apart(self, model: Model) -> Model:
        return parts.with_parts_apart(model, self.lagrangian.parts, self.forces.parts if self.forces else ())


class Analysis:
    """The `rule` takes the terms `lagrangian`, and the `force_rule` the `forces`: the model's own, or their sums."""

    def __init__(self, rules: Rules, layout: Layout) -> None:
        self._formulas, self._layout = rules.formulas, layout
        #: The checks that need the numbers of a run, each with the rule whose setting it takes.
        self._deferred: list[tuple[Traced, Callable[[Array], None]]] = []
        self._consistency: Consistency | None = None
        traced, own = rules.lagrangian, rules.forces
        induced = bool(layout.forces) and not own

        self._check(traced, partial(parts.require_each_once, traced, layout.lagrangian))
        self.rule: Quadrature | General
        self.forces: list[BoundTerm] = layout.forces
        if quadrature := self._quadrature(traced):
            self.rule, self.lagrangian = quadrature, layout.lagrangian
            if induced and traced.parts:
                self._check(traced, quadrature.require_forces_served)
        else:
            self.rule = general = General(traced, layout)
            self.lagrangian = [general.lagrangian]
            self._consistency = Consistency(layout, traced, general, forced=induced)
            if induced and not general.kinetic:
                raise ModelError(
                    "Forces act where a discrete Lagrangian calls L, or its part with the kinetic energy, and this one "
                    "never does. Give Variational your own discrete forces with forces=."
                )
            if induced:
                self.forces = [layout.merge(layout.forces, "the force function", vector=True)]
        self.correction = quadrature.correction if quadrature else None

        self.force_rule: Rule = self.rule
        if own and layout.forces:
            self._check(own, partial(forces.require_consistent, own, layout))
            self.force_rule = discrete = self._discrete_forces(own)
            self.forces = discrete.terms

    def stagewise(self) -> Coefficients | None:
        """Those of a staged rule with a call of L for each stage, if nothing else enters the step's equations."""
        model, rule = self._layout.model, self.rule
        if model.rates or model.velocity_constraints or self.force_rule is not rule or not isinstance(rule, Quadrature):
            return None
        found = rule.constant_coefficients()
        return found if found and 1 < len(found.weights) == found.A.shape[1] - 1 else None

    def _check(self, rule: Traced, check: Callable[[Array], None]) -> None:
        if rule.varies:
            self._deferred.append((rule, check))
        else:
            check(rule.trial_settings()[0])

    def _quadrature(self, traced: Traced) -> Quadrature | None:
        layout, model = self._layout, self._layout.model
        quadrature = Quadrature.match(traced, layout, Correction.match(self._formulas[0], traced, layout))
        if not quadrature:
            return None
        if not traced.parts and model.blocks * model.size <= _MOST_RECHECKED:
            try:
                quadrature.require_consistent(traced.trial_settings()[0])
            except Inconsistent:
                return None  # it may still suit this system, as L(0, v) + L(q, 0) does a separable one
            if not traced.varies:
                return quadrature
        self._check(traced, quadrature.require_consistent)
        return quadrature

    def _discrete_forces(self, own: Traced) -> forces.LinearForces | forces.GeneralForces:
        return forces.LinearForces.match(own, self._layout) or forces.GeneralForces(own, self._layout)

    def validate(self, system: BoundModel, q: Array, t: float) -> None:
        for shared, position in some_members(system.shared, q):
            for rule, check in self._deferred:
                check(rule.setting_at(t, shared))
            if self._consistency:
                self._consistency.require(shared, position, t)
        for formula in self._formulas:
            for name, default in formula.defaults.items():
                if name in system.parameters and not np.array_equal(default, system.parameters[name]):
                    warn(
                        f"The argument {name} of {formula.name} keeps its default, which is not the value of the "
                        "system's parameter of that name. To read the parameter, remove the default."
                    )
