"""The symbols in which an implicit step is written: q₀, p₀, t₀, h, and the unknown increments of q."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.polynomial import legendre

from .._checks import Array
from .._compile.ir.memory import View
from .._compile.tracing.symbol import SX, Operand
from .._model.bound import BoundTerm
from .runge_kutta.families import lagrange_basis


def lagrange_weights(nodes: Sequence[float], c: float) -> tuple[Array, Array]:
    """The value and the slope at c of each node's Lagrange polynomial."""
    basis = lagrange_basis(np.array(nodes))
    values, slopes = (np.asarray(legendre.legval(2 * c - 1, x)) for x in (basis, 2 * legendre.legder(basis)))
    return values, slopes


@dataclass(frozen=True)
class Step:
    """One step, as the blocks of one term see it. What is written in it holds for every instance of the term."""

    term: BoundTerm
    t0: SX
    h: SX
    q0: SX
    p0: SX
    #: The fractions of the step at which it has a position, from 0 to 1.
    nodes: Sequence[float]
    #: qₖ - q₀ at each node after the first, and the slots that hold them.
    increments: Sequence[SX]
    slots: View
    #: Any further unknowns in those slots.
    further: Sequence[SX]
    #: The masses, or what stands in for them, by which the unknowns are scaled.
    weights: SX
    #: Puts the auxiliary states at a fraction of the step into an expression of a term.
    with_z: Callable[[BoundTerm, SX, Operand], SX] = lambda term, f, c: f

    @property
    def u(self) -> SX:
        return self.increments[-1]

    @property
    def q1(self) -> SX:
        return self.q0 + self.u

    @property
    def t1(self) -> SX:
        return self.t0 + self.h

    @property
    def t_mid(self) -> SX:
        return self.t0 + self.h / 2

    def at(self, c: Operand, f: SX, q: SX, v: SX | None) -> SX:
        """f(q, v, z, t), with the z and the t of the fraction c of the step."""
        return self.with_z(self.term, self.term.at(f, q, v, self.t0 + c * self.h), c)

    def at_node(self, k: int, f: SX) -> SX:
        """f(qₖ, tₖ), where f is an expression in the term's own q and t."""
        return self.at(self.nodes[k], f, self.q0 + [ca.SX(0), *self.increments][k], None)

    def at_end(self, f: SX) -> SX:
        """f(q₁, t₁)."""
        return self.at_node(-1, f)

    def on_path(self, c: float, f: SX) -> SX:
        """f(q, q̇, t) at the fraction c of the step, on the polynomial through its positions."""
        values, slopes = lagrange_weights(self.nodes, c)
        increments = ca.horzcat(*self.increments)
        q, v = self.q0 + increments @ ca.DM(values[1:]), increments @ ca.DM(slopes[1:]) / self.h
        return self.at(c, f, q, v)

    def at_midpoint(self, f: SX) -> SX:
        """f((q₀ + q₁)/2, (q₁ - q₀)/h, t₀ + h/2)."""
        return self.with_z(self.term, self.term.at(f, self.q0 + self.u / 2, self.u / self.h, self.t_mid), 0.5)
