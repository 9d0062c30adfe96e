"""Hamilton's equations as programs: q̇ = ∂H/∂p and ṗ = F - ∂H/∂q - Gᵀλ.

Nothing inverts W = ∂²H/∂p², so it may be singular. Only constraints need a solve, and their saddle-point system
M x + Gᵀy = b, G x = c is written as π + Gᵀy = b, x = W π, G x = c.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import casadi as ca

from .._checks import Array, Indices
from .._compile.ir.failures import NotFinite
from .._compile.ir.memory import View
from .._compile.ir.program import Clear, Copy, Program, Stop, not_finite
from .._compile.tracing.graph import is_finite
from .._compile.tracing.symbol import SX, Operand
from .._model.layout import Layout
from .._model.model import jacobian
from .._solve.elements import Element
from .._solve.newton import Newton
from .formulation import Hamiltonian, Shares, add_vector
from .programs import EquationPrograms, Solve
from .projection import gauss_newton

#: Gives a velocity, from a function that gives π on the blocks of a term.
Law = Callable[[Callable[[Indices], SX]], Shares]


class HamiltonsEquations(EquationPrograms):
    """The point is (q, p, t), with p in `fibre`. `update` finds v, and `accelerate` puts the rate of p in x."""

    formulation: Hamiltonian

    def __init__(self, layout: Layout, *, free_of: EquationPrograms | None = None) -> None:
        super().__init__(layout, free_of=free_of)
        self._find_velocity: Program = [Clear(self.v), add_vector(self.v, self.formulation.velocity())]
        self.update = [self.metric.update if self._constraints else [], self._find_velocity]

    def _formulate(self, free_of: EquationPrograms | None) -> Hamiltonian:
        p = free_of.fibre if free_of else self.layout.coordinates()
        return Hamiltonian(self.layout, self.q, self.v, self.t, p)

    def _prepare_solves(self) -> None:
        #: For each block: π over the metric's weights, and x. So the two have the same units.
        self._pair = self.layout.coordinates(2)
        self.displacement, self._invalid = self.layout.coordinates(), self.memory.field()
        if self._constraints:
            self._linear = self._system(self.formulation.response, self.b.x, linear=True)

    def _halves(self, pair: View) -> tuple[SX, SX]:
        """π and x."""
        scaled, x = self.layout.split(pair.x, 2)
        return self.metric.weight[pair.rows].x * scaled, x

    def _system(self, law: Law, b: Operand, *, linear: bool) -> Newton:
        """π + Gᵀy = b, x = law(π) and G x = c."""
        pairs = {id(term.on): self._pair[term.on] for term in (*self.layout.lagrangian, *self._constraints)}

        def rows(pair: View, first: SX, second: SX) -> SX:
            return self.layout.join([first, self.metric.weight[pair.rows].x * second])

        pi, x = self._halves(self._pair)
        elements = [Element({self._pair: rows(self._pair, pi - b, x)})]
        for term, share in law(lambda on: self._halves(pairs[id(on)])[0]).items():
            pair = pairs[id(term.on)]
            elements.append(Element({pair: rows(pair, ca.SX(*share.shape), -share)}, term.name))
        for term, y, c in zip(self._constraints, self.y, self.c, strict=True):
            pair, G = pairs[id(term.on)], self.at(term, term.derive(jacobian))
            x = self._halves(pair)[1]
            elements.append(Element({pair: rows(pair, G.T @ y.x, ca.SX(*x.shape)), y: G @ x - c.x}, term.name))
        return self._newton(self._pair, elements, linear=linear)

    def _explicit(self, program: Program, result: View) -> Solve:
        """A solve that needs no solver, and fails only if its result is not finite."""
        flag = self._invalid

        def explain(w: Array) -> NotFinite:
            return NotFinite(not_finite(program, w) or "the state")

        count = self.memory.assign(add={flag: ca.sum1(1 - is_finite(result.x))})
        return Solve([program, Clear(flag), count], Stop(flag, explain))

    def _linear_solve(self, setup: Program, *, again: bool = False) -> Solve:
        """Puts π in the field x, and x in `displacement`."""
        if not self._constraints:
            return self._explicit([setup, Copy(self.x, self.b)], self.x)
        newton = self._linear
        results = self.memory.assign(dict(zip((self.x, self.displacement), self._halves(self._pair), strict=True)))
        return self._solve(setup, newton, [Clear(self._pair), newton.solve_again if again else newton.solve, results])

    @cached_property
    def _bias(self) -> Program:
        if not self._constraints:
            return super()._bias
        coasting = self.displacement
        return [
            [super()._bias, Clear(coasting), add_vector(coasting, self.formulation.coasting())],
            [
                self.memory.assign(add={c: -self.at(term, term.derive(jacobian)) @ coasting[term.on].x})
                for term, c in zip(self._constraints, self.c, strict=True)
            ],
        ]

    def round_off(self, target: View) -> Program:
        return [self.metric.update, super().round_off(target)]

    def accelerate(self, *, after_projection: bool = False) -> Solve:
        return self._linear_solve(self._bias)

    def project(self, p: View, *, keep_slip: Operand = 0, again: bool = False) -> Solve:
        """Puts in `fibre` the momentum p - Gᵀy whose velocity is on the hidden constraint, and that velocity in v."""
        assign = self.memory.assign
        there: Program = [Copy(self.fibre, p), self.update]
        if not self._constraints:
            return self._explicit(there, self.v)
        setup: list[Program] = [there, Copy(self.b, p), assign({self._pair: ca.vertcat(0 * self.v.x, self.v.x)})]
        setup.append(self._slips(keep_slip))
        move = assign(add={self.fibre: self._halves(self._pair)[0]})
        return self._solve(setup, self._legendre, [self._legendre.solve, move, self._find_velocity])

    @cached_property
    def _legendre(self) -> Newton:
        return self._system(self.formulation.velocity, 0, linear=False)

    @cached_property
    def _excursion(self) -> tuple[Program, Program]:
        assign, matrix, weight = self.memory.assign, self._linear.jacobian, self.metric.weight.x
        kept = {field: self.memory.like(field) for field in (self.q, self.v, self.fibre)}
        correction: Program = [
            [Clear(field) for field in (self._pair, self.b, *self.y)],
            [assign({c: -self.at(term, term.value)}) for term, c in zip(self._constraints, self.c, strict=True)],
            [matrix.factor, self._linear.residual, matrix.substitute],
        ]
        dq, size = self._halves(matrix.residuals[self._pair.start])[1], ca.dot(weight, self.q.x**2)
        settle = gauss_newton(self.q, correction, dq, weight, size, tolerance=1e-29, iterations=16)[0]
        there = [[Copy(copy, field) for field, copy in kept.items()], settle, self.project(kept[self.fibre]).program]
        return there, [Copy(field, copy) for field, copy in kept.items()]
