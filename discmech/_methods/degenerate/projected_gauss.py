"""Variational Gauss methods with symmetric projection, for L = θ(q, t)·v - H(q, t).

The Gauss step in (q, p) leaves the set p = θ(q), and its error off that set grows. So one vector λ moves the state
before the step and after it, such that it ends on the set. With f = ∂L/∂q + F, its slope B = ∂f/∂v, the tableau
(a, b, c) of s stages, and r = (-1)ˢ, the step solves for λ and the Vᵢ:

    Qᵢ = q₀ + λ + h Σ aᵢⱼVⱼ,          θ(Qᵢ) = θ(q₀) + B₀λ + h Σ aᵢⱼ f(Qⱼ, Vⱼ),
    q₁ = q₀ + λ + h Σ bⱼVⱼ + rλ,      θ(q₁) = θ(q₀) + B₀λ + h Σ bⱼ f(Qⱼ, Vⱼ) + rB₁λ.

It is symmetric, and has order 2s. Where θ is affine, no projection is needed: λ is zero, and the last equation goes.
"""

from __future__ import annotations

import casadi as ca
import numpy as np
from numpy.polynomial import legendre

from ..._checks import Array
from ..._compile.ir.program import Clear, Copy, Program
from ..._compile.tracing.graph import read_by
from ..._compile.tracing.symbol import SX
from ..._dynamics.bound_model import BoundModel
from ..._dynamics.equilibration import Equilibration
from ..._dynamics.first_order import finite, residuals
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.degenerate import LINEAR, has_constant_form
from ..._model.model import Model, momentum
from ..._solve.elements import Element
from ..._solve.newton import Newton, squared_norms
from ..predictor import Predictor
from ..roles import EVEN
from ..runge_kutta.families import extrapolation, gauss, lagrange_basis
from ..runge_kutta.stages import combine
from ..scheme import Scheme


class ProjectedGauss(Scheme):
    """The state is q alone. A block's unknowns are each Qᵢ - q₀, and then q₁ - q₀ if the step projects.

    In those, each equation meets Newton's method as the same matrix, near J - Jᵀ with J = ∂θ/∂q.
    """

    starts_many = True

    def __init__(self, model: Model, stages: int) -> None:
        super().__init__(model)
        self._tableau = tableau = gauss(stages)
        self._projects, self._r = not has_constant_form(model), (-1) ** stages
        self.settings = tableau.coefficients
        count = stages + self._projects
        #: The fraction of the step that each unknown reaches.
        self._nodes = [*tableau.c.tolist(), 1.0][:count]
        #: The matrix from the h Vⱼ and λ to each Qᵢ - q₀ and q₁ - q₀, and that from the unknowns to the former.
        self._sums = np.column_stack([np.vstack([tableau.a, tableau.b]), [*[1] * stages, 1 + self._r]])
        self._slopes = np.zeros((stages + 1, count))
        self._slopes[:count] = np.linalg.inv(self._sums[:count, :count])

        layout, dynamics, assign = self.layout, self.dynamics, self.memory.assign
        self.q, x = self.carry_sum("q", EVEN), layout.coordinates(count)
        q, self._unknowns = self.q, {term: x[term.on] for term in (*layout.lagrangian, *layout.forces)}
        onward = self._sums[:count, :-1] @ extrapolation(tableau.c) @ self._slopes[:-1]
        predictor = Predictor(self, x, lambda last: ca.vertcat(*combine(onward, self._split(last))))
        metric, reference, total = self._metric(), self.memory.field(1, 2), self.memory.field()
        elements = [self._equations(L, L.derive(momentum), ca.gradient(L.value, L.q)) for L in layout.lagrangian]
        elements += [self._equations(F, ca.SX.zeros(F.v.shape), F.value, rough=True) for F in layout.forces]
        newton = Newton(self.memory, metric.unknowns(x), [], elements, reference)

        # L can be undefined where its gradient is not.
        values = [assign(add={total: self._at_ends(L, L.value)[1]}, name=L.name) for L in layout.lagrangian]
        works = [assign(add={work: self._integrals(term, layout.powers[term])[-1]}) for term, work in self.work.items()]
        history, sizes = predictor.record(lambda y: ca.dot(metric.weight.x, self._split(y)[-1] ** 2))
        self.step = [
            [layout.update(q), metric.update, Clear(reference)],
            assign({x: predictor.guess()}, add={reference: squared_norms(metric.weight.x, self._read() * q.x)}),
            [newton.solve, newton.check, values, self.require_finite(total, values), works],
            assign(self.accumulate(q, self._increments(x.x)[-1]) | history, add=sizes),
            assign(predictor.judge(ca.SX(1)), add={self.iterations: newton.iterations.x}),
        ]
        self.locate: Program = [Copy(dynamics.q, q), Copy(dynamics.t, self.t)]
        self.observe = [self.locate, dynamics.update, dynamics.accelerate().checked]
        self.initialise = [
            [Copy(q, dynamics.q), self.observe],
            predictor.start(ca.vertcat(*(node * self.h.x * dynamics.v.x for node in self._nodes))),
        ]

    def _equations(self, term: BoundTerm, theta: SX, f: SX, *, rough: bool = False) -> Element:
        """A term's share of the equations at the top of this file."""
        q0, t0, h = self.q[term.on].x, self.t.x, self.h.x
        slope, rows = ca.jacobian(theta, ca.vertcat(term.q, term.t)), []
        for dq, c, impulse in zip(self._moves(term), self._nodes, self._integrals(term, f), strict=False):
            if self._projects:
                change = term.at(theta, q0 + dq, None, t0 + c * h) - term.at(theta, q0, None, t0)
            else:  # which keeps the digits that the difference would lose
                change = slope @ ca.vertcat(dq, c * h)
            rows.append(change - impulse)
        return Element({self._unknowns[term]: self.layout.join(rows)}, term.name, rough)

    def _integrals(self, term: BoundTerm, f: SX) -> list[SX]:
        """B₀λ + h Σ aᵢⱼfⱼ for each stage, and then B₀λ + h Σ bⱼfⱼ + rB₁λ."""
        q0, t0, h, tableau = self.q[term.on].x, self.t.x, self.h.x, self._tableau
        *hV, lam = combine(self._slopes, self._split(self._unknowns[term].x))
        stages = zip(self._moves(term), hV, tableau.c.tolist(), strict=False)
        sums = combine(self._sums[:, :-1], [h * term.at(f, q0 + dq, dx / h, t0 + c * h) for dq, dx, c in stages])
        if not self._projects:
            return sums
        B = ca.jacobian(f, term.v)
        B0, B1 = self._at_ends(term, finite(B) if term in self.layout.forces else B)
        return [*(B0 @ lam + x for x in sums[:-1]), B0 @ lam + sums[-1] + self._r * B1 @ lam]

    def _at_ends(self, term: BoundTerm, f: SX) -> tuple[SX, SX]:
        """An expression at q₀ and at q₁, with the velocity of the polynomial through the Vᵢ."""
        q0, t0, h = self.q[term.on].x, self.t.x, self.h.x
        ends = legendre.legval([-1.0, 1.0], lagrange_basis(self._tableau.c)).T
        hv0, hv1 = combine(ends @ self._slopes[:-1], self._split(self._unknowns[term].x))
        return term.at(f, q0, hv0 / h, t0), term.at(f, q0 + self._moves(term)[-1], hv1 / h, t0 + h)

    def _metric(self) -> Equilibration:
        """Of Newton's matrix, whose diagonal h ∂²H/∂q² tells the units of coordinates that the two-form only pairs."""
        shares = {term: K for term, (_, K) in residuals(self.layout).items()}
        for L in self.layout.lagrangian:
            shares[L] += self.h.x * ca.diag(ca.diag(ca.hessian(L.value, L.q)[0]))
        at_start = {term: term.at(K, self.q[term.on].x, None, self.t.x) for term, K in shares.items()}
        return Equilibration(self.layout, at_start)

    def _read(self) -> SX:
        """1 for each coordinate that a term reads. Any other may grow, as an angle does, at no cost in digits."""
        model = self.layout.model
        read = np.zeros(model.blocks * model.size)
        for term in (*self.layout.lagrangian, *self.layout.forces):
            assert term.traced
            read[term.traced.coordinates(model.size)[:, read_by(term.value, term.q)]] = 1
        return self.memory.constant(read.reshape(model.blocks, -1)).x

    def _split(self, x: SX) -> list[SX]:
        return self.layout.split(x, len(self._nodes))

    def _increments(self, x: SX) -> list[SX]:
        """Each Qᵢ - q₀, and q₁ - q₀, from the unknowns of some blocks."""
        unknowns = self._split(x)
        return unknowns if self._projects else [*unknowns, *combine(self._sums[-1] @ self._slopes, unknowns)]

    def _moves(self, term: BoundTerm) -> list[SX]:
        return self._increments(self._unknowns[term].x)

    def start_towards(self, w: Array, system: BoundModel, q1: Array) -> None:
        raise ModelError(f"q1 cannot start a run of {LINEAR}, whose q0 alone determines the motion. Leave q1 out.")
