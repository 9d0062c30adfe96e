"""The discrete Euler-Lagrange equations of a quadrature with as many points as stages, written for one stage.

With L_d = h Σ wⱼ L(Σ Aⱼₖ qₖ, Σ Bⱼₖ qₖ / h), each term is evaluated at one point j, and each constraint at one node k.
Only the sums over j and k join the stages. The kth replica has the kth point, the balance and the reaction at the
node k, and the increment and the constraint at the node k + 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ..._checks import Array
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Program
from ..._compile.ir.replicas import Replicas
from ..._compile.tracing.graph import Graph, free_symbols, read_by, rounded
from ..._compile.tracing.symbol import SX, Operand, elements
from ..._model.bound import BoundTerm
from ..._model.model import momentum, pull_back
from ..._solve.elements import Assignment, Element, Multipliers, Unknowns
from ..._solve.jacobian import slopes
from ..._solve.staged.equations import ConstraintSlopes, Coupling, Slopes, StagedEquations
from ..._solve.staged.newton import StagedNewton
from ..action import add_action
from ..implicit import Implicit
from .quadrature import Coefficients

#: The highest degree of the polynomial that continues a step's constraint forces into the next.
_DEGREE = 7
_ARITHMETIC = {ca.OP_INPUT, ca.OP_ADD, ca.OP_SUB, ca.OP_NEG, ca.OP_TWICE, ca.OP_MUL, ca.OP_DIV}


def _on_grid(matrix: Array, largest: Array | float) -> Array:
    """Rounded so that a sum of entries is exact, if it is no larger than that."""
    grid = np.spacing(largest * (1 + 1e-9))
    return np.asarray(np.round(matrix / grid) * grid)


def _with_exact_sums(matrix: Array, total: float) -> Array:
    """The rows, rounded so that each adds up to the total exactly.

    Otherwise the first column, which the increments do not need, would belong to another Lagrangian than the rest, and
    energy would creep.
    """
    rows = _on_grid(matrix, np.abs(matrix).max(axis=1, initial=total, keepdims=True))
    rows[:, 0] = [math.fsum([total, *-row[1:]]) for row in rows]
    return rows


def _stiffness(weights: Array, B: Array, nodes: Array) -> Array:
    """The matrix H = Bᵀ diag(w) B without its first column, exactly symmetric and with columns that add up to zero."""
    H = B.T * weights @ B
    H = _on_grid((H + H.T) / 2, largest := np.abs(H).max())[:, 1:]
    # A steady motion feels the mass times cᵀHc, which is far less than the entries. A few roundings' worth on the
    # diagonal makes up for what it has lost, each entry more finely than the one before.
    exact, most = np.vectorize(Fraction, otypes=[object]), 8 * np.spacing(largest)
    c = exact(nodes[1:])
    lost = exact(weights) @ (exact(B[:, 1:]) @ c) ** 2 - c @ exact(H[1:]) @ c
    for k in reversed(range(len(c))):
        change = float(_on_grid(np.clip(float(lost / c[k] ** 2), -most, most), largest))
        H[k + 1, k] += change
        lost -= Fraction(change) * c[k] ** 2
    H[0] = [math.fsum(-column[1:]) for column in H.T]
    return H


def _has_constant_mass(L: BoundTerm, dv: SX) -> bool:
    """Whether ∂L/∂v = M v. A derivative alone cannot tell, since it would miss the jump of sign(v)."""
    if not L.mass.nnz() or ca.depends_on(L.mass, L.v) or ca.depends_on(dv, ca.vertcat(L.q, L.t)):
        return False
    inputs = free_symbols(dv)
    velocities = set(read_by(L.v, inputs))
    varies: list[bool] = []
    for op, operands, value in Graph(inputs, ca.densify(dv)).nodes:
        varies.append(value in velocities if op == ca.OP_INPUT else any(varies[k] for k in operands))
        if varies[-1] and op not in _ARITHMETIC:
            return False
    return bool(L.at(dv, L.q, None, L.t).is_zero())


def _masked(mask: NDArray[np.bool_], value: SX) -> SX:
    return ca.sparsify(ca.DM(mask.astype(float))) * value


def _expressions(steps: Iterable[Assignment | Clear]) -> list[SX]:
    return [value for step in steps if isinstance(step, Assignment) for value in step.values.values()]


class Stagewise:
    """The equations of a scheme that has no auxiliary states and no velocity constraints."""

    def __init__(self, scheme: Implicit, rule: Coefficients) -> None:
        self._scheme, layout, nodes = scheme, scheme.layout, np.array(scheme.nodes)
        self._replicas = replicas = Replicas(scheme.memory, scheme.stages)
        self._w, self._A, self._B = rule.weights, _with_exact_sums(rule.A, 1), _with_exact_sums(rule.B, 0)
        self._H, self._K = _stiffness(rule.weights, rule.B, nodes), scheme.inertia
        self._inverse: Array = np.asarray(np.linalg.inv(self._K), dtype=float)
        self._h, self._rate = scheme.h.x, rounded(1 / scheme.h.x)
        self._weight = replicas.constant(self._w) * self._h
        self._t_point, self._t_start, self._t_end = (
            scheme.t.x + replicas.constant(c) * self._h for c in (self._A @ nodes, nodes[:-1], nodes[1:])
        )
        self._intermediates = [replicas.field(layout.model.blocks, layout.model.size) for _ in range(10)]
        # The position and the velocity at the point, the positions at the two nodes, and Σ Hₖₗ uₗ / h.
        self._q, self._v, self._start, self._end, self._dv = self._intermediates[:5]
        # h w (∂L/∂q + F) and h w ∂L/∂v at the point, the share of constant masses in Dₖ, the constraints' impulse
        # Gₖᵀλₖ, and p₀ + Dₖ - Gₖᵀλₖ.
        self._force, self._momentum, self._inertial, self._reaction, self._balance = self._intermediates[5:]
        self._u = replicas.field(layout.model.blocks, layout.model.size)

        #: The multipliers of all the stages, as the scheme carries them, and those of one.
        self.multipliers: list[Multipliers] = []
        self._single: list[Multipliers] = []
        # The coordinates of a block, in each intermediate, that some term adds to.
        self._written = {field: np.zeros(layout.model.size, dtype=bool) for field in self._intermediates}
        self._impulses: list[View] = []
        self._terms: list[Assignment] = []
        self._values: list[Assignment] = []
        self._slopes: list[Slopes] = []
        self._diagonal: list[Element] = []
        self._powers: dict[BoundTerm, SX] = {}
        for L in layout.lagrangian:
            self._add_lagrangian(L)
        for F in layout.forces:
            self._add_load(F, F.value, ca.SX(F.v.numel(), 1), rough=True)
        for g in layout.constraints:
            self._add_constraint(g)
        self._lagrangian = {L: self._at_point(L, L.value) for L in layout.lagrangian}
        self._equations = self._assemble()

    def _combination(self, matrix: Array, field: View, scale: Operand = 1) -> SX:
        """For the kth replica, the sum of each replica of the field times its entry in the kth row, and the scale.

        The entries are rounded with the scale. So that is not for those whose sums must be exact.
        """
        used = np.flatnonzero(matrix.any(axis=0)).tolist()
        return self._replicas.columns(field)[:, used] @ (scale * self._replicas.constant(matrix[:, used]))

    def _only_written(self, field: View, value: SX) -> SX:
        return _masked(self._written[field], value)

    def _add_term(self, term: BoundTerm, values: dict[View, SX]) -> None:
        for field, value in values.items():
            self._written[field][np.array(ca.sparsify(value).row(), dtype=np.int64) % field.width] = True
        if shares := {field[term.on]: value for field, value in values.items() if not value.is_zero()}:
            self._terms.append(Assignment(shares, term.name, adds=True))

    def _at_point(self, term: BoundTerm, expression: SX) -> SX:
        return term.at(expression, self._q[term.on].x, self._v[term.on].x, self._t_point)

    def _add_lagrangian(self, L: BoundTerm) -> None:
        dq, dv, u, v = ca.gradient(L.value, L.q), L.derive(momentum), self._u[L.on], self._v[L.on]
        mass = L.at(L.mass, self._end[L.on].x, v.x, self._t_end)
        self._diagonal.append(Element({u: mass @ u.x}, L.name))
        if not _has_constant_mass(L, dv):
            return self._add_load(L, dq, dv)
        # Where ∂L/∂v = M v, the sum over the points can be taken once and for all.
        self._add_term(L, {self._inertial: L.at(dv, L.q, self._dv[L.on].x, L.t)})
        each = np.eye(self._replicas.count)
        self._add_load(L, dq, ca.SX(*dv.shape), also=[(each[:, :, None] * each[0], mass)])

    def _add_load(self, term: BoundTerm, dq: SX, dv: SX, *, rough: bool = False, also: Sequence[Coupling] = ()) -> None:
        """Add a term with ∂L/∂q + F = dq and ∂L/∂v = dv, which may `also` have another share of the Jacobian."""
        n, q, v = term.q.numel(), self._q[term.on], self._v[term.on]
        loads = self._weight * term.at(ca.vertcat(dq, dv), q.x, v.x, self._t_point)
        self._add_term(term, {self._force: loads[:n], self._momentum: loads[n:]})
        if term in self._scheme.work:
            self._powers[term] = self._weight * self._at_point(term, self._scheme.layout.powers[term])
        H, A, B = -self._h * slopes([loads], [q, v], rough=rough), self._A, self._B
        couplings = [
            (np.einsum("ki,ji,jl->klj", self._inverse, X[:, :-1], Y[:, 1:]), self._rate ** (i + j) * block)
            for i, (X, rows) in enumerate(zip((A, B), ca.vertsplit(H, n), strict=True))
            for j, (Y, block) in enumerate(zip((A, B), ca.horzsplit(rows, n), strict=True))
        ]
        self._slopes.append(Slopes(term.on, term.name, [(C, ca.sparsify(H)) for C, H in (*couplings, *also)]))

    def _add_constraint(self, term: BoundTerm) -> None:
        scheme, g, s = self._scheme, term.value, self._replicas.count
        group = scheme.layout.multipliers(term, s, augmented=scheme.metric.needs_augmenting(term))
        y, impulse = (self._replicas.field(len(term.on), g.numel()) for _ in range(2))
        self.multipliers.append(group)
        self._single.append(replace(group, x=y))
        self._impulses.append(impulse)
        # The solver's multipliers y are scaled as the balances are, so that K y = h λ.
        self._terms.append(Assignment({impulse: self._combination(self._K, y, self._rate)}))

        start, end, u = self._start[term.on], self._end[term.on], self._u[term.on]
        reaction = term.at(pull_back(g, term.q, impulse.x), start.x, None, self._t_start)  # Gₖᵀλₖ
        self._add_term(term, {self._reaction: reaction})
        self._values.append(Assignment({y: term.at(g, end.x, None, self._t_end)}, term.name))  # g(qₖ₊₁) = 0
        if term in scheme.work:
            dg_dt = term.at(scheme.layout.powers[term], start.x, None, self._t_start)
            self._powers[term] = ca.dot(dg_dt, impulse.x)

        G = ca.sparsify(term.at(term.normals, end.x, None, self._t_end))
        # A stage feels the reactions at all the nodes before it. Those at its point stand best for them.
        self._diagonal.append(Element({u: ca.sparsify(self._at_point(term, term.normals)).T @ y.x, y: G @ u.x}))
        curvature = ca.sparsify(self._h * ca.jacobian(reaction, start.x))
        by_increments = np.einsum("kj,jl->klj", self._inverse, np.eye(s, k=-1)), curvature
        by_multipliers = np.einsum("kj,jl->klj", self._inverse, self._K), ca.sparsify(ca.jacobian(reaction, impulse.x))
        index = len(self.multipliers) - 1
        self._slopes.append(ConstraintSlopes(term.on, term.name, [by_increments], index, by_multipliers, G))

    def _place(self, readers: Iterable[SX]) -> Assignment:
        """Find as much of the positions and the velocities as these expressions read."""
        q0, u, memory = self._scheme.q.x, self._u, self._scheme.memory
        values = {
            self._q: q0 + self._combination(self._A[:, 1:], u),
            self._v: self._combination(self._B[:, 1:], u) * self._rate,
            self._start: q0 + self._combination(np.eye(self._replicas.count, k=-1), u),
            self._end: q0 + u.x,
            self._dv: self._combination(self._H[:-1], u) * self._rate,
        }
        read = {field.start: np.zeros(u.width, dtype=bool) for field in values}
        for symbol in elements(free_symbols(ca.vertcat(*map(ca.vec, readers)))):
            view, entry = memory.symbols[symbol.element_hash()]
            if view.start in read:
                read[view.start][entry % u.width] = True
        return Assignment({x: _masked(read[x.start], value) for x, value in values.items() if read[x.start].any()})

    def _sums(self, *fields: View) -> list[Assignment | Clear]:
        """Sum the terms' shares in those fields."""
        starts = {field.start for field in (*fields, *self._impulses)}
        terms = [term for term in self._terms if any(view.start in starts for view in term.values)]
        return [*(Clear(field) for field in fields if self._written[field].any()), *terms]

    def _assemble(self) -> StagedEquations:
        scheme, u, s, A, B = self._scheme, self._u, self._replicas.count, self._A, self._B
        first = self._replicas.constant(np.eye(s)[0])
        balance = (
            first * scheme.p.x
            + self._only_written(self._force, self._combination(A[:, :-1].T, self._force))
            + self._only_written(self._momentum, self._combination(B[:, :-1].T, self._momentum)) * self._rate
            + self._only_written(self._inertial, self._inertial.x)
            - self._only_written(self._reaction, self._reaction.x)
        )
        sums = self._sums(self._force, self._momentum, self._inertial, self._reaction)
        return StagedEquations(
            self._replicas,
            u,
            self._single,
            [*self._intermediates, *self._impulses],
            evaluate=[self._place(_expressions([*sums, *self._values])), *sums, Assignment({self._balance: balance})],
            residuals=[Assignment({u: self._combination(self._inverse, self._balance, -self._h)}), *self._values],
            slopes=self._slopes,
            diagonal=self._diagonal,
            place=self._place(r for element in self._diagonal for r in element.residuals.values()),
        )

    def solver(self, unknowns: Unknowns, reference: View) -> StagedNewton:
        # What the equations leave open differs from stage to stage, so the stages cannot be solved apart.
        regular = (1 - self._scheme.dynamics.redundant.x) * (1 - self._scheme.undetermined.x)
        return StagedNewton(
            unknowns, self.multipliers, self._equations, reference, regular=regular, guess=self._guess()
        )

    def _guess(self) -> Program:
        """Set each stage's multipliers from the last step's, so as to continue its constraint forces."""
        assign, c = self._scheme.memory.assign, np.array(self._scheme.nodes[:-1])
        # An impulse is a force times its node's weight, and the first node is also the last one of the step before.
        weights = self._w @ self._A
        weights = np.append(weights[0] + weights[-1], weights[1:-1])[:, None]
        old, new = (weights * np.vander(t, min(_DEGREE + 1, len(c))) for t in (c - 1, c))
        onward = self._inverse @ new @ np.linalg.pinv(old) @ self._K
        program: list[Program] = []
        for group, whole in zip(self._single, self.multipliers, strict=True):
            program += assign({group.x: whole.x.x.reshape((group.x.width, -1)) @ self._replicas.constant(onward)})
        return self._replicas(program)

    def impulses(self, dp: View, total: View) -> Program:
        """Add p₁ - p₀ to dp, and to the total a number that is finite only if that is, and L too."""
        replicas, assign, value = self._replicas, self._scheme.memory.assign, self._replicas.field()
        equations, wholes = self._equations, [self._scheme.unknowns, *(group.x for group in self.multipliers)]
        # By the balances, Dₛ - p₀ = Σ Dₖ - Σ Gₖᵀλₖ, and the momenta cancel in that sum.
        force, reaction = (self._only_written(x, ca.sum2(replicas.columns(x))) for x in (self._force, self._reaction))
        sums = self._sums(self._force, self._momentum, self._reaction)
        place = self._place([*_expressions(sums), *self._lagrangian.values(), *self._powers.values()])
        return [
            equations.scatter(equations.fields, wholes),
            equations.program([place, *sums]),
            replicas([Clear(value), [assign(add={value: L}, name=term.name) for term, L in self._lagrangian.items()]]),
            assign(add={dp: force - reaction, total: ca.sum1(force - reaction)}),
            assign(add={total: ca.sum2(replicas.columns(value))}),
        ]

    def accounts(self) -> Program:
        """Count the work and the action of the step, after its `impulses`."""
        scheme, replicas = self._scheme, self._replicas
        program: list[Program] = []

        def summed(term: BoundTerm, share: SX) -> SX:
            field = replicas.field(len(term.on))
            program.append(replicas(scheme.memory.assign({field: share})))
            return ca.sum2(replicas.columns(field))

        for term, work in self._powers.items():
            program.append(scheme.memory.assign(add={scheme.work[term]: summed(term, work)}))
        if scheme.layout.model.counts_action:
            for term, L in self._lagrangian.items():
                program.append(add_action(scheme, summed(term, self._weight * L)))
        return program
