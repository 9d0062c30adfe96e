"""The energy-momentum scheme with velocity constraints, for any L that is quadratic in v. M may vary or be singular.

Let φ = B v + b stack dg/dt and the velocity constraints. A bar marks the mean over a step's ends, and ∂̄ a discrete
gradient in q. With the momentum p(q, v) = ∂L/∂v, and A and b taken at the midpoint,

    M̄ (u/h - v̄) = B̄ᵀγ,    p₁ - p₀ = h ∂̄(L̃ - γ·φ(q, v̄)) + h F - Aᵀμ - ∂̄gᵀλ,
    A u + h b = 0,    g(q₁) = 0,    φ(q₁, v₁) = 0,

where L̃(q) = L(q, v̄) + p(q, v̄)·(u/h - v̄) - ΔvᵀM(q)Δv/8, which for a constant M is -V and a constant. Multiplying the
second equation by u/h shows that the energy changes by F·u + μ·b alone. The multiplier γ, which is O(h²), does no work.
It lets v₁ meet every constraint, without which a composition would stay at order 2.

A mechanism with armature takes this scheme too, since its M varies. The armature's energy is ½ |ds/dt|², and s counts
as a further coordinate of unit mass, tied to q by a constraint whose multipliers are known. That keeps momentum too.
"""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.program import Copy
from ..._compile.tracing.symbol import SX
from ..._dynamics.bound_model import BoundModel
from ..._model.model import Model, momentum
from ..._multibody.rotors import RotorTerm
from ..roles import ODD
from ..symbols import Step
from .discrete_gradient import DiscreteGradient


class Nonholonomic(DiscreteGradient):
    """The unknowns are z = h Δv and u. The balances are the momentum equation and then that of γ, times h."""

    nodes = (0.0, 0.0, 1.0)  # z takes the place of a stage, and is first guessed to be zero
    inertia = np.array([[1, 0], [-1 / 2, 1]])
    consistent, reaction_share = True, 1.0

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        layout, dynamics = self.layout, self.dynamics
        self.v = self.carry_sum("v", ODD)
        for step in map(self.symbols, layout.lagrangian):
            if isinstance(step.term.traced, RotorTerm) and step.term.traced.position:
                self._add_rotor(self.symbols(layout.bind(step.term.traced.position)))
            else:
                self._add_lagrangian(step)
        for step in map(self.symbols, layout.forces):
            self.add_to_balances(step, [step.h * step.at_midpoint(step.term.value)], rough=True)
            self.add_midpoint_work(step)
        for step in map(self.symbols, layout.all_constraints):
            self._add_constraint_of_either_kind(step)
        self.finish(lambda u: self.accumulate(self.v, self.split(self.unknowns.x)[0] / self.h.x))
        self.initialise = [self.initialise, Copy(self.v, dynamics.v)]
        self.observe = self.observer(self.v.x)  # which only checks the rows that the step left out

    def _velocities(self, step: Step) -> tuple[SX, SX]:
        """v̄ and Δv."""
        change = step.increments[0] / step.h
        return self.v[step.term.on].x + change / 2, change

    def _add_lagrangian(self, step: Step) -> None:
        term, h, (v, dv) = step.term, step.h, self._velocities(step)
        p, M, excess = term.derive(momentum), _mean(step, term.mass), step.u / h - v
        dp = M @ dv + (term.at(p, step.q1, v, step.t1) - term.at(p, step.q0, v, step.t0))
        L = term.at(term.value + ca.dot(p, excess) - ca.bilin(term.mass, dv, dv) / 8, term.q, v, term.t)
        self.add_residuals(step, [h * (dp - h * self._discrete_jacobian(step, L).T), h * M @ excess])
        self.add_impulse(step, dp, step.at_end(term.value))
        self.add_midpoint_work(step)

    def _add_rotor(self, step: Step) -> None:
        """The term is s(q), which is quadratic. Its multipliers are λ = Δṡ/h, and γ = ṡ's mean less Δs/h."""
        term, h, (v, dv) = step.term, step.h, self._velocities(step)
        before, after = (
            term.at(term.slip, step.q0, v - dv / 2, step.t0),
            term.at(term.slip, step.q1, v + dv / 2, step.t1),
        )
        G = step.at_midpoint(term.normals)
        gamma = (before + after) / 2 - G @ step.u / h
        slope = term.at(ca.jacobian(term.slip, term.q), step.q0 + step.u / 2, v, step.t_mid)
        self.add_residuals(step, [h * (G.T @ (after - before) + h * slope.T @ gamma), -h * G.T @ gamma])
        self.add_impulse(step, step.at_end(term.normals).T @ after - step.at_node(0, term.normals).T @ before)

    def _add_constraint_of_either_kind(self, step: Step) -> None:
        term, h, (v, dv) = step.term, step.h, self._velocities(step)
        if term.nonholonomic:
            normals, value = step.at_midpoint(term.normals), h * step.at_midpoint(term.value)
        else:
            normals, value = self._discrete_jacobian(step, term.value), step.at_end(term.value)

        def residuals(multipliers: Sequence[SX]) -> list[SX]:
            reaction, gamma = multipliers  # h λ or h μ, and -h γ
            slope = self._discrete_jacobian(step, ca.dot(gamma, term.at(term.slip, term.q, v, term.t)))
            return [normals.T @ reaction - h * slope.T, _mean(step, term.normals).T @ gamma]

        slip = term.at(term.slip, step.q1, v + dv / 2, step.t1)
        (reaction, _), _ = self.add_equations(step, residuals, [h * slip, value])
        self.add_work(step, -ca.dot(normals.T @ reaction, step.u) / h**2)

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        """Velocity constraints keep no momentum, so then there is none to warn of."""
        if not self.layout.model.velocity_constraints:
            super().validate(system, q, v, t)


def _mean(step: Step, f: SX) -> SX:
    return (step.at_node(0, f) + step.at_end(f)) / 2
