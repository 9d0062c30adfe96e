"""An implicit tableau on Hamilton's equations, written through the Lagrangian so that no mass matrix is inverted.

With a velocity Vᵢ at each stage, and fᵢ = ∂L/∂q + F at (Qᵢ, Vᵢ, t₀ + cᵢh), the step solves

    Qᵢ = q₀ + h Σ aᵢⱼVⱼ,    Pᵢ = ∂L/∂v(Qᵢ, Vᵢ) = p₀ + h Σ âᵢⱼfⱼ,

and then q₁ = q₀ + h Σ bⱼVⱼ and p₁ = p₀ + h Σ b̂ⱼfⱼ. A hat marks the coefficients for p. Where there is a d with
Σ dᵢâᵢⱼ = b̂ⱼ, the same p₁ is p₀ + Σ dᵢ(Pᵢ - p₀).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.program import Root
from ..._compile.tracing.symbol import SX
from ..._model.model import Model, momentum
from ..._solve.damping import with_damping
from ..auxiliary import OnTableau
from ..implicit import Implicit
from ..symbols import Step
from .families import extrapolation
from .stages import combine
from .tableau import Tableau


class ImplicitRungeKutta(Implicit):
    """The unknowns are s combinations of the hVⱼ, of which the last is q₁ - q₀.

    Each momentum balance but the first is the difference of two stages' equations, so that p₀ enters only once.
    """

    def __init__(self, model: Model, tableau: Tableau) -> None:
        self.tableau, s = tableau, tableau.stages
        #: The unknowns in terms of the hVⱼ, and the reverse.
        self.basis = self._basis()
        self._slopes = np.linalg.inv(self.basis)
        self.nodes = [0.0, *self.basis[:-1].sum(axis=1).tolist(), 1.0]
        self.differences = np.eye(s) - np.eye(s, k=-1)
        self.inertia = self.differences @ self._slopes
        super().__init__(model)
        self.settings = tableau.coefficients
        # On a stiff system the impulses are huge and cancel, so Σ dᵢ(Pᵢ - p₀) has far less rounding error. But only
        # their sum keeps the momenta to the last bit.
        self._d = None if tableau.symplectic else tableau.stage_weights
        if self._d is not None:
            self._impulses += self.memory.assign(add={self._dp: -math.fsum(self._d) * self.p.x})
        self._z: OnTableau | None = None
        if model.rates:
            z = OnTableau(self, tableau)
            self.add_rates(z.states, lambda step: z.at_own_stages(self.at_stages(step, step.term.value)))
            self._z = z
        self._write()
        self.finish()

    def _basis(self) -> Array:
        b = self.tableau.b
        return np.vstack([np.delete(np.eye(len(b)), np.argmax(abs(b)), axis=0), b])

    def _write(self) -> None:
        self.add_initial_momentum()
        for L in self.layout.lagrangian:
            self._add_term(self.symbols(L), f=ca.gradient(L.value, L.q), p=L.derive(momentum))
            if self.tableau.symplectic:
                self.add_action(self.h.x * combine(self.tableau.b, self.at_stages(self.symbols(L), L.value))[0])
        for F in self.layout.forces:
            self._add_term(self.symbols(F), f=F.value, p=ca.SX.zeros(F.v.shape), rough=True)

    def _add_term(self, step: Step, f: SX, p: SX, *, rough: bool = False) -> None:
        tableau, h = self.tableau, step.h
        P, forces = self.at_stages(step, p), self.at_stages(step, f)
        unbalanced = [h * dp - Pi for dp, Pi in zip(combine(tableau.a_p, forces), P, strict=True)]
        self.add_to_balances(step, combine(self.differences, unbalanced), rough=rough)
        impulse = h * combine(tableau.b_p, forces)[0] if self._d is None else combine(self._d, P)[0]
        self.add_impulse(step, impulse, ca.sum1(ca.vertcat(*self.at_stages(step, step.term.value))))
        if step.term in self.work:
            self.add_work(step, h * combine(tableau.b, self.at_stages(step, self.layout.powers[step.term]))[0])

    def at_stages(self, step: Step, f: SX) -> list[SX]:
        """f(Qᵢ, Vᵢ, Zᵢ, t₀ + cᵢh) for each stage."""
        x, h = self._combinations(step), step.h
        stages = zip(combine(self.tableau.a @ self._slopes, x), combine(self._slopes, x), self.tableau.c, strict=True)
        values = [step.term.at(f, step.q0 + dq, hV / h, step.t0 + float(c) * h) for dq, hV, c in stages]
        return self._z.with_z(step.term, values) if self._z else values

    def _combinations(self, step: Step) -> Sequence[SX]:
        return step.increments

    def constraint_work(self, step: Step, multipliers: Sequence[SX], reactions: Sequence[SX]) -> SX:
        dg_dt = self.at_stages(step, self.layout.powers[step.term])
        return sum(ca.dot(*pair) for pair in zip(dg_dt, multipliers, strict=False)) / step.h

    def safeguarded(self, solve: Root) -> Root:
        return with_damping(self.newton, solve)

    def onward(self, x: SX) -> SX:
        return ca.vertcat(*combine(self.basis @ extrapolation(self.tableau.c) @ self._slopes, self.split(x)))
