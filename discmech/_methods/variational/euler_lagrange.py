"""Variational integrators: the discrete Euler-Lagrange equations of any discrete Lagrangian.

With positions q₀ … qₛ in a step, Dₖ = ∂L_d/∂qₖ and Gₖ = ∂g/∂q(qₖ), the step solves

    p₀ + D₀ = G₀ᵀλ₀,    Dₖ = Gₖᵀλₖ for the stages,    g(qₖ) = 0 for k ≥ 1,

and the new momentum is Dₛ (Wendlandt 1997, eq. 2.27). Forces enter wherever ∂L/∂q does (eq. 5.4).

Velocity constraints add reactions Aₖᵀμₖ beside Gₖᵀλₖ, and A q̇ + b = 0 at the s Gauss points of the polynomial through
the positions. For s = 1 these are the discrete Lagrange-d'Alembert equations, with the constraint at the midpoint.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from numpy.polynomial import legendre

from ... import _checks
from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.program import Clear, If, Program, not_finite
from ..._compile.tracing.symbol import SX
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.model import Model, momentum, pull_back
from ..._model.nonholonomic import refuse_velocity_constraints
from ..._problem import initial
from ..auxiliary import GaussCollocation
from ..degenerate.projected_gauss import ProjectedGauss
from ..hamiltonian import schemes
from ..implicit import Implicit
from ..method import Method
from ..predictor import continuation
from ..roles import Role
from ..scheme import Scheme
from ..symbols import Step, lagrange_weights
from .analysis import Analysis, Rules
from .forces import LinearForces
from .quadrature import Quadrature
from .rules import Derivatives
from .stagewise import Stagewise
from .traced import Formula, Shape
from .verlet import Leapfrog, is_explicit

_MOST_STAGES = 30
SYMMETRIC_VARIATIONAL = ("symplectic", "symmetric", "reversible", "momentum", "energy_bounded", "constraints")


def midpoint(L: Any, q0: Any, q1: Any, h: Any) -> Any:
    """L_d = h L((q0 + q1)/2, (q1 - q0)/h). Order 2, symmetric (Wendlandt 1997, eq. 2.23)."""
    return h * L((q0 + q1) / 2, (q1 - q0) / h)


def trapezoid(L: Any, q0: Any, q1: Any, h: Any) -> Any:
    """L_d = h (L(q0, v) + L(q1, v))/2. With a constant mass it gives SHAKE (Wendlandt 1997, eq. 2.32)."""
    v = (q1 - q0) / h
    return h / 2 * (L(q0, v) + L(q1, v))


class Variational(Method):
    """The method of the discrete Lagrangian `rule(L, q0, q1, h)`, which approximates the action of a step.

    `nodes` adds stages at those fractions of the step, and the rule then takes `(L, q0, *stages, q1, h)`.
    Stages satisfy the constraints. Further arguments are filled by name: `t`, the time at q0, or a parameter.

    `L(q, v)` supplies the time and the parameters by itself. `L["slow"]` is a named part of it, and `L["a", "b"]` the
    sum of two. `L.dq(q, v)` and `L.dv(q, v)` are its gradients, or a part's.

    A system's forces act where the rule calls the kinetic energy. `forces(F, q0, q1, h)` replaces that. It takes its
    arguments as the rule does, and returns the impulse of F at each position: the left and right discrete forces.

    `order` and `preserves` are your declarations, which the studies test. `help(dm.methods.Method)` lists what
    `preserves` may hold. `name` is what runs and studies call the method.
    """

    _user_defined = _nonholonomic = True

    def __init__(
        self,
        rule: Callable[..., Any],
        *,
        name: str = "variational",
        nodes: Sequence[float] = (),
        forces: Callable[..., Any] | None = None,
        order: int | None = None,
        preserves: Iterable[str] = ("symplectic", "momentum", "energy_bounded", "constraints"),
    ) -> None:
        super().__init__(name, order, preserves)
        self._rule, self._forces = rule, forces
        self._nodes = [0.0, *_checks.array("nodes", nodes).ravel().tolist(), 1.0]
        self._staged = len(self._nodes) > 2
        if len(self._nodes) - 2 > _MOST_STAGES:
            raise ModelError(f"A rule may have at most {_MOST_STAGES} nodes, but it has {len(self._nodes) - 2:,}.")
        if not (np.diff(self._nodes) > 0).all():
            raise ModelError(f"nodes must rise strictly between 0 and 1, leaving both out, but they are {nodes}.")
        self._reads = frozenset(name for formula in self._formulas() for name in formula.reads)

    def _formulas(self) -> list[Formula]:
        formulas = [Formula(self._rule, f"the discrete Lagrangian {self.name!r}", self._nodes)]
        if self._forces is not None:
            formulas.append(Formula(self._forces, f"the rule for the forces of {self.name!r}", self._nodes))
        return formulas

    def _trace(self, model: Model, shape: Shape | None = None) -> Rules:
        return Rules.traced(self._formulas(), model, shape or model.shape)

    def _require_order_kept(self, model: Model) -> None:
        if not _keeps_order(self._nodes, self.order):
            limit = "They need a rule with no nodes and an order up to 2, or with s - 1 Lobatto nodes and up to 2s."
            refuse_velocity_constraints(model, f"the method {self.name!r}", limit)
            if (self.order or 0) > 2:
                model.auxiliary.refuse(f"The method {self.name!r}", limit)

    def _build(self, model: Model) -> Scheme:
        self._require_order_kept(model)
        return VariationalScheme(model, self._trace(model))


def _keeps_order(nodes: Sequence[float], order: int | None) -> bool:
    """Whether reactions at these nodes are a quadrature of that order."""
    s = len(nodes) - 1  # Lobatto's nodes are the extrema of the Legendre polynomial of this degree
    slopes = legendre.Legendre.basis(s).deriv()(2 * np.array(nodes[1:-1]) - 1)
    return (order or 0) <= 2 * s and bool((np.abs(slopes) < 1e-8 * s**3).all())


class Named(Variational):
    """A rule of ours. It treats all coordinates alike, so tracing it on one is enough."""

    _user_defined, _degenerate = False, True

    def _trace(self, model: Model, shape: Shape | None = None) -> Rules:
        return Rules.traced(self._formulas(), model, (1,))

    def _takes_hamiltonian(self, model: Model) -> bool:
        return True

    def _build(self, model: Model) -> Scheme:
        if model.degenerate:
            return ProjectedGauss(model, len(self._nodes) - 1)
        # The midpoint rule and Galerkin's are Gauss quadratures, and so are Gauss's methods on a Hamiltonian.
        return schemes.galerkin(model, len(self._nodes) - 1) if model.hamiltonian else super()._build(model)


class Rattle(Named):
    _prefers_directors, _degenerate = True, False

    def _build(self, model: Model) -> Scheme:
        if model.hamiltonian:
            return schemes.stormer_verlet(model)
        rules = self._trace(model)
        return Leapfrog(model, rules.samples()) if is_explicit(model) else VariationalScheme(model, rules)


class Shake(Rattle):
    _composable = _nonholonomic = False

    def _takes_hamiltonian(self, model: Model) -> bool:
        return not model.constraints

    def _build(self, model: Model) -> Scheme:
        return ShakeScheme(model, self._trace(model)) if model.constraints else super()._build(model)


class Verlet(Rattle):
    _nonholonomic = False

    def _build(self, model: Model) -> Scheme:
        if not all(term.intrinsic for term in model.constraints):
            raise ModelError(
                "'verlet' cannot keep constraints or joints. 'rattle' and 'shake' are its constrained forms."
            )
        return super()._build(model)


class VariationalScheme(Implicit):
    """The equations at the top of this file, summed over the terms of L, F and g."""

    def __init__(self, model: Model, rules: Rules) -> None:
        self._rules, self.nodes, self.settings = rules, rules.lagrangian.nodes, rules.samples()
        super().__init__(rules.with_parts_apart(model))
        self.inertia = self._analysis.rule.inertia
        #: Adds -D₀ to p, which gives the momentum that leads to a known q₁.
        self._legendre: list[Program] = []
        self._guess: Program = ()
        if coefficients := self._analysis.stagewise():
            self._add_stages(Stagewise(self, coefficients))
        else:
            self._add_terms()

    def _add_stages(self, stages: Stagewise) -> None:
        self._multipliers += stages.multipliers
        self._impulses.append(stages.impulses(self._dp, self._total))
        self._works.append(stages.accounts())
        self.finish(solver=stages.solver)

    def _add_terms(self) -> None:
        analysis, rule = self._analysis, self._analysis.rule
        if self.layout.model.rates:
            self._add_rates()
        self.add_initial_momentum()
        for L in analysis.lagrangian:
            step = self.symbols(L)
            D = rule.derivatives(step, ca.gradient(L.value, L.q), L.derive(momentum), self._power(L))
            self._add(step, D)
            self.add_action(D.action)
        for F in analysis.forces:
            step = self.symbols(F)
            D = analysis.force_rule.derivatives(step, F.value, ca.SX.zeros(F.v.shape), self._power(F))
            self._add(step, D, rough=True)
        for term in (*self.layout.lagrangian, *self.layout.forces):
            if term not in (*analysis.lagrangian, *analysis.forces):
                self.add_midpoint_work(self.symbols(term))  # the rule does not see these terms apart
        for g in self.layout.constraints:
            self._add_constraint(self.symbols(g))
        for f in self.layout.velocity_constraints:
            self._add_velocity_constraint(self.symbols(f))
        self._guess = self._add_correction(rule) if isinstance(rule, Quadrature) else ()
        self.finish(guess=self._guess)

    @cached_property
    def _analysis(self) -> Analysis:
        return Analysis(self._rules, self.layout)

    @property
    def further_vectors(self) -> int:
        return len(self._rules.lagrangian.gradients) if self._analysis.correction else 0

    def _add_rates(self) -> None:
        analysis = self._analysis
        if analysis.correction or not isinstance(analysis.force_rule, Quadrature | LinearForces):
            limit = "They need one that is a weighted sum of calls of L, without gradients, as those of 'del' are."
            self.layout.model.auxiliary.refuse("This discrete Lagrangian", limit)
        if self.stages == 1 or not _keeps_order(self.nodes, None):
            return self.add_rates_at_midpoint()
        states = GaussCollocation(self, self.stages)
        self.add_rates(states, lambda step: [step.on_path(c, step.term.value) for c in states.c.tolist()])

    def _power(self, term: BoundTerm) -> SX:
        return self.layout.powers.get(term, ca.SX(0))

    def _add(self, step: Step, D: Derivatives, *, rough: bool = False) -> None:
        self.add_to_balances(step, D.each[:-1], rough=rough)  # p₀ + D₀, and Dₖ at the stages
        self.add_impulse(step, D.total, D.value)  # by those balances, Dₛ - p₀ = Σ Dₖ - Σ Gₖᵀλₖ
        self.add_work(step, D.work)
        if self.stages == 1:
            self._legendre.append(self.memory.assign(add={self.p[step.term.on]: -D.each[0]}, name=step.term.name))

    def _add_constraint(self, step: Step) -> None:
        g, q = step.term.value, step.term.q
        self.add_constraint(
            step,
            reaction=lambda k, multiplier: step.at_node(k, pull_back(g, q, multiplier)),  # Gₖᵀλₖ
            values=[step.at_node(k, g) for k in range(1, self.stages + 1)],  # g(qₖ) = 0
        )

    def _add_velocity_constraint(self, step: Step) -> None:
        f, v = step.term.value, step.term.v
        gauss = (legendre.leggauss(self.stages)[0] + 1) / 2
        slips = ca.horzcat(*(step.h * step.on_path(c, f) for c in gauss))  # h (A q̇ + b) = 0
        # These are combined so that the kth is near A (qₖ - q₀), as the kth holonomic equation is near G (qₖ - q₀).
        slopes = np.array([lagrange_weights(self.nodes, c)[1][1:] for c in gauss])
        self.add_constraint(
            step,
            reaction=lambda k, multiplier: step.at_node(k, pull_back(f, v, multiplier)),  # Aₖᵀμₖ
            values=ca.horzsplit(slips @ ca.DM(np.linalg.inv(slopes).T)),
        )

    def constraint_work(self, step: Step, multipliers: Sequence[SX], reactions: Sequence[SX]) -> SX:
        dg_dt = self.layout.powers[step.term]
        return sum(ca.dot(step.at_node(k, dg_dt), multiplier) for k, multiplier in enumerate(multipliers)) / step.h

    def _add_correction(self, rule: Quadrature) -> Program:
        """Add the rule's correction and the equations of its gradients, and give the program that guesses those."""
        if not (correction := rule.correction):
            return ()
        layout, assign, size = self.layout, self.memory.assign, self.layout.model.size
        block = self.symbols(
            BoundTerm(size, np.arange(layout.model.blocks)[:, None], lambda _: "the rule's correction")
        )
        D = correction.derivatives(block)
        self._add(block, D)
        self.add_action(D.action)
        self._add_to_further(block, [block.weights * z for z in block.further])  # W z - hⁿy = 0
        sums = layout.coordinates(self.further_vectors)
        guess: list[Program] = [Clear(sums)]
        for step in map(self.symbols, layout.lagrangian):
            shares = [step.h**n * y for n, y in zip(correction.powers, rule.gradients(step), strict=True)]
            self._add_to_further(step, [-share for share in shares])
            guess += assign(add={sums[step.term.on]: layout.join(shares)})
        z = sums.x * ca.repmat(self.metric.inverse.x, self.further_vectors, 1)
        return [guess, assign({self.unknowns.columns(self.stages * size, sums.width): z})]

    def _add_to_further(self, step: Step, residuals: Sequence[SX]) -> None:
        self.add_residuals(step, [*[ca.SX.zeros(step.q0.shape)] * self.stages, *residuals])

    def onward(self, x: SX) -> SX:
        stages = ca.vec(ca.horzcat(*self.split(x)) @ ca.DM(continuation(self.nodes).T))
        return ca.vertcat(stages, *self.further(x))

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        self._analysis.validate(system, q, t)

    def start_towards(self, w: Array, system: BoundModel, q1: Array) -> None:
        refuse_velocity_constraints(self.layout.model, "a start from q1", "Give the problem's v0.")
        if self.stages > 1:
            super().start_towards(w, system, q1)
        initial.require_position(system, "q1", q1, self.t.of(w)[0] + self.h.of(w)[0])
        w[self.unknowns.slots[:, : q1.shape[1]]] = q1 - w[self.q.slots]
        self.history[0].of(w)[:] = self.unknowns.of(w)
        self.p.of(w)[:] = 0
        self.cache.memo("first", lambda: Executable([self.metric.update, self._guess, self._legendre]))(w)
        if name := not_finite(self._legendre, w):
            raise ModelError(f"Between q0 and q1, {name} is not finite.")


class ShakeScheme(VariationalScheme):
    """Reports the classical velocity (qₙ₊₁ - qₙ₋₁)/2h across the constraints, which takes a look ahead."""

    def __init__(self, model: Model, rules: Rules) -> None:
        super().__init__(model, rules)
        self.consistent = False
        # A difference across unequal steps is not central.
        moved = self.carry("moved", self.memory.field(), Role(equal_steps=True))
        self.step = [self.step, self.memory.assign({moved: 1})]
        ahead = ca.if_else(moved.x, self.unknowns.x, self.last_increment())
        central = (self.last_increment() + ahead) / (2 * self.h.x)
        self.observe = [If(moved, self.solve), self.observer(central, keep_slip=moved.x)]
