"""An implicit tableau on the accelerations of a constrained system. The motion is free to drift.

With Vᵢ = v₀ + h Σ âᵢⱼkⱼ and Qᵢ = q₀ + h Σ aᵢⱼVⱼ, the acceleration kᵢ and the multipliers of each stage solve

    d/dt ∂L/∂v - ∂L/∂q - F + GᵀΛᵢ = 0,    d²g/dt² = 0.
"""

from __future__ import annotations

from functools import partial

import casadi as ca

from ..._checks import Array
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, If, Program
from ..._compile.tracing.symbol import SX
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.model import Model, jacobian, momentum, rate
from ..._solve.damping import with_damping
from ..._solve.descent import second_attempt
from ..._solve.elements import Element, Multipliers
from ..._solve.newton import Newton, squared_norms
from ..auxiliary import Collocation, OnTableau
from ..predictor import Predictor
from ..roles import EVEN, Role
from .explicit import VelocityScheme
from .families import extrapolation
from .stages import combine
from .tableau import Tableau


class ImplicitOnAccelerations(VelocityScheme):
    """The unknowns are the lengths h²kᵢ, and the multipliers h²Λᵢ."""

    starts_many = True

    def __init__(self, model: Model, tableau: Tableau) -> None:
        super().__init__(model, drift_order=tableau.order)
        layout, memory, assign, metric = self.layout, self.memory, self.memory.assign, self.dynamics.metric
        self._tableau, self.settings = tableau, tableau.coefficients
        self.after_step = lambda term, f: term.at(f, self.q[term.on].x, self.v[term.on].x, self.t.x)
        self._x = x = layout.coordinates(tableau.stages)
        self._elements: list[Element] = []
        self._multipliers: list[Multipliers] = []
        self._works: list[Program] = []
        self._z: OnTableau | None = None
        states = self._add_rates() if model.rates else None
        for L in layout.lagrangian:
            self._add_load(L, ca.gradient(L.value, L.q), p=L.derive(momentum))
        for F in layout.forces:
            self._add_load(F, F.value, p=ca.SX(*F.v.shape), rough=True)
        for g in layout.constraints:
            self._add_constraint(g)

        settle = self._hold_massless_motions()

        q, v, h, weight = self.q, self.v, self.h.x, metric.weight.x
        onward, role = extrapolation(tableau.c), Role(h_power=2, guess=True)
        predictor = Predictor(self, x, lambda last: ca.vertcat(*combine(onward, self._split(last))))
        history, sizes = predictor.record(lambda y: ca.dot(ca.repmat(weight, tableau.stages, 1), y**2))
        previous = {
            y.x: self.carry(f"multipliers_{k}", memory.like(y.x), role) for k, y in enumerate(self._multipliers)
        }
        warm = predictor.smooth.x * (1 - self.dynamics.redundant.x)
        unknowns, reference = metric.unknowns(x), memory.field(1, 2)
        others = [*self._multipliers, states.unknowns] if states else self._multipliers
        newton = Newton(memory, unknowns, others, self._elements, reference)
        solve: Program = [
            [Clear(reference), [states.begin, states.recover(states.observe)] if states else []],
            # The tolerance follows hv, since an error in h²k as large as q's rounding would be a large one in v.
            assign({x: predictor.guess()}, add={reference: squared_norms(weight, h * v.x)}),
            [assign({y: ca.if_else(warm, old.x, 0)}) for y, old in previous.items()],
            with_damping(newton, newton.solve_from_guess),
            second_attempt(memory, newton, unknowns, others, Clear(x)) if model.switched else [],
            newton.check,
        ]
        dq = h * v.x + combine(tableau.b @ tableau.a_p, self._split(x.x))[0]
        dv = combine(tableau.b_p, self._split(x.x))[0] / h
        self.step = [
            [layout.update(q), self.observe, settle, solve],
            assign({self.dynamics.q: q.x + dq, self.dynamics.v: v.x + dv}),
            [assign({self.dynamics.t: self.t.x + h}), self.require_defined(), self._works],
            assign(self.accumulate(q, dq) | self.accumulate(v, dv) | history, add=sizes),
            [[Copy(old, y) for y, old in previous.items()], states.commit if states else []],
            assign(predictor.judge(ca.SX(1)), add={self.iterations: newton.iterations.x}),
        ]
        self.observe = [self.observe, states.observe if states else []]

    def _add_rates(self) -> Collocation:
        z = OnTableau(self, self._tableau)
        for z_rate in z.states.rates:
            term, x = z_rate.term, self._x[z_rate.term.on]
            at_start = partial(term.at, q=self.q[term.on].x, v=self.v[term.on].x, t=self.t.x)
            z.states.add_rate(z_rate, x, z.at_own_stages(self._at_stages(term, x, term.value)), at_start)
        self._z, self._elements = z, [*self._elements, *z.states.elements]
        return z.states

    def _split(self, x: SX) -> list[SX]:
        """Each stage's vector, from the unknowns of some blocks."""
        return self.layout.split(x, self._tableau.stages)

    def _at_stages(self, term: BoundTerm, x: View, f: SX) -> list[SX]:
        tableau, h, q, v = self._tableau, self.h.x, self.q[term.on].x, self.v[term.on].x
        dq, dv = (combine(a, self._split(x.x)) for a in (tableau.a @ tableau.a_p, tableau.a_p))
        values = [
            term.at(f, q + (c * h * v + dq[i]), v + dv[i] / h, self.t.x + c * h)
            for i, c in enumerate(tableau.c.tolist())
        ]
        return self._z.with_z(term, values) if self._z else values

    def _add_load(self, term: BoundTerm, force: SX, p: SX, *, rough: bool = False) -> None:
        x, k, h2 = self._x[term.on], ca.SX.sym("k", term.v.numel()), self.h.x**2
        # As one directional derivative, h² dp/dt needs no mass matrix, whose every entry Newton would differentiate.
        change = ca.jtimes(p, ca.vertcat(term.q, term.v, term.t), ca.vertcat(h2 * term.v, k, h2))
        stages = zip(self._at_stages(term, x, change - h2 * force), self._split(x.x), strict=True)
        balances = {x: self.layout.join([ca.substitute(balance, k, own) for balance, own in stages])}
        self._elements.append(Element(balances | (self._z.states.reads(term) if self._z else {}), term.name, rough))
        if term in self.work:
            self._add_work(term, self._at_stages(term, x, self.layout.powers[term]))

    def _add_constraint(self, term: BoundTerm) -> None:
        x, s, h = self._x[term.on], self._tableau.stages, self.h.x
        group = self.layout.multipliers(term, s, augmented=self.dynamics.metric.needs_augmenting(term))
        multipliers = ca.horzsplit(group.x.x.reshape((-1, s)))
        G = self._at_stages(term, x, term.derive(jacobian))
        bias = self._at_stages(term, x, rate(term.derive(rate), term.q, term.v, term.t))
        reactions = [G[i].T @ y for i, y in enumerate(multipliers)]
        values = [G[i] @ k + h**2 * bias[i] for i, k in enumerate(self._split(x.x))]
        self._multipliers.append(group)
        self._elements.append(Element({x: self.layout.join(reactions), group.x: ca.vertcat(*values)}, term.name))
        if term in self.work:
            dg_dt = self._at_stages(term, x, self.layout.powers[term])
            self._add_work(term, [ca.dot(*pair) / h**2 for pair in zip(dg_dt, multipliers, strict=True)])

    def _hold_massless_motions(self) -> Program:
        """A motion without mass or constraint, as a thin rod's spin, would take any kᵢ, and rough ones spoil the order.

        So a trace of inertia resists each kᵢ's departure from the acceleration at the start, which the program finds.
        """
        self._undetermined = self.carry("undetermined", self.memory.field(), EVEN)
        inertia, first = 10 * self.dynamics.metric.regularisation.x, self.h.x**2 * self.dynamics.x.x
        resistance = self.layout.join([inertia * (k - first) for k in self._split(self._x.x)])
        self._elements.append(Element({self._x: ca.if_else(self._undetermined.x, resistance, 0)}))
        return If(self._undetermined, self.accelerate)

    def _add_work(self, term: BoundTerm, powers: list[SX]) -> None:
        self._works.append(self.memory.assign(add={self.work[term]: self.h.x * combine(self._tableau.b, powers)[0]}))

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        self._undetermined.of(w)[:] = self.dynamics.is_singular(system.shared, q, v, self.t.of(w)[0], constraints=False)
        super().start(w, system, q, v)

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        """Redundant constraints must stay so off themselves, as a planar loop's do. Otherwise they lock the stages."""
        dynamics, shared = self.dynamics, system.shared
        if q.ndim == 3:  # one member speaks for an ensemble
            shared, q, v = shared[:, 0], q[..., 0], v[..., 0]
        if not dynamics.is_singular(shared, q, v, t, constraints=True) or not dynamics.are_regular(shared, q, v, t):
            return
        a = dynamics.solve_acceleration(shared, q, v, t)[0].reshape(q.shape)
        aside = q + 0.1 * abs(q).max() * sum(x / (abs(x).max() or 1.0) for x in (v, a / 2))
        if not dynamics.is_singular(shared, aside, v, t, constraints=True):
            raise ModelError(
                "The constraints are redundant, and contradict each other at the stages of an implicit tableau, which "
                "lie off them. Use a method that keeps them, such as 'lobatto4', 'galerkin4' or 'generalized-alpha'."
            )
