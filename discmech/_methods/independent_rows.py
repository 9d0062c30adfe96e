"""Choose the rows of the constraints that a step imposes, where some of them repeat others.

A step imposes velocity constraints between its ends, a little off the holonomic ones, and there a repeated row would
contradict the rest. So it is left out. The discrete gradients of repeated holonomic rows differ a little too, which
leaves Newton's method a nearly singular matrix. Which rows are best left out changes as the system turns, as in
coordinate partitioning.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import casadi as ca
import numpy as np

from .._checks import EPSILON, Indices
from .._compile.ir.memory import View
from .._compile.ir.program import Clear, If, Program, Root, While
from .._compile.tracing.symbol import SX
from .._dynamics.metric import Metric
from .._model.bound import BoundTerm
from .._solve.elements import Element, Unknowns
from .._solve.jacobian import Jacobian
from .roles import EVEN
from .scheme import Scheme

#: Inverse iteration leaves this much of a random vector only along a dependence among the rows.
_ITERATIONS, _DEPENDENT = 4, 1e-8
#: A row is taken back once it is this angle away from the others, or needs this many times more of them than it did.
_ANGLE, _GROWTH = 1e-5, 2.0
#: A row that the others imply holds to this many rounding errors of the position.
_IMPLIED = 64


class IndependentRows:
    """Set `redundant` and execute `begin` at a start. Execute `review` before each step.

    Velocity rows are left out first. Then, if `holonomic`, so are the holonomic rows that repeat each other.
    """

    def __init__(self, scheme: Scheme, q: View, metric: Metric, *, holonomic: bool) -> None:
        layout, self._memory = scheme.layout, scheme.memory
        memory, self._metric, self._random = self._memory, metric, np.random.default_rng(0)
        self._next_time = scheme.t.x + scheme.h.x
        self.redundant = scheme.carry("rows_redundant", memory.field(), EVEN)
        self._due = scheme.carry("rows_due", memory.field(), EVEN)
        kinds = [layout.velocity_constraints, layout.constraints if holonomic else []]
        #: Zero for a row that is imposed. For one that is left out, the most that its coefficients may grow to.
        self._limits = {
            term: scheme.carry(f"rows_{k}", memory.field(len(term.on), term.value.numel()), EVEN)
            for k, term in enumerate([*kinds[0], *kinds[1]])
        }
        self._normals = {x: x.at(x.normals, q[x.on].x, None, scheme.t.x) for x in layout.all_constraints}
        self._lengths = {x: ca.sqrt(self._normals[x] ** 2 @ metric.inverse[x.on].x) for x in self._limits}

        # The matrix [[W, Bᵀ], [B, 0]] of the rows B that are imposed.
        x, groups = layout.coordinates(), {term: layout.multipliers(term, augmented=False) for term in self._normals}
        elements = [Element({x: metric.weight.x * x.x})]
        for term, group in groups.items():
            B, local = ca.diag(self.kept(term)) @ self._normals[term], x[term.on]
            elements.append(Element({local: B.T @ group.x.x, group.x: B @ local.x}))
        self._matrix = Jacobian(memory, Unknowns(x, metric.weight, metric.inverse), list(groups.values()), elements)
        self._multipliers = {term: group.x for term, group in groups.items()}
        self._x = self._matrix.residuals[x.start]
        self._y = {term: self._matrix.residuals[y.start] for term, y in self._multipliers.items()}

        self._growth = {term: memory.like(limit) for term, limit in self._limits.items()}
        measure = self._measure_growth()
        limits = [
            memory.assign({limit: ca.if_else(limit.x < 0, _GROWTH * ca.fmax(1, self._growth[term].x), limit.x)})
            for term, limit in self._limits.items()
        ]
        choose: Program = [[self._drop_dependent(terms) for terms in kinds if terms], measure, limits]
        body: Program = [self._matrix.factor, measure, self._take_back(), If(self._due, choose)]
        self.begin: Program = [[Clear(limit) for limit in self._limits.values()], memory.assign({self._due: 1})]
        # As a root without unknowns, the choice is constant to derivatives.
        self.review: Program = If(self.redundant, [metric.update, Root(body, (), (), (), (), ())])

    def kept(self, term: BoundTerm) -> SX:
        """For each of a constraint's rows, 1 if it is imposed and else 0."""
        return self._limits[term].x == 0 if term in self._limits else ca.SX.ones(term.value.numel())

    def confirmed(self, solve: Program, end: Callable[[Indices], SX], size: SX) -> Program:
        """Solve again with all holonomic rows if one that was left out fails at the `end`, a position of that `size`.

        At a singular position, such as a flat four-bar's, a row repeats the others only for an instant.
        """
        limits = {term: limit for term, limit in self._limits.items() if not term.nonholonomic}
        if not limits:
            return solve
        assign, broken = self._memory.assign, self._memory.field()
        judge: list[Program] = [Clear(broken)]
        for term, limit in limits.items():
            gap = ca.fabs(term.at(term.value, end(term.on), None, self._next_time))
            allowed = _IMPLIED * EPSILON * size * limit.x * self._lengths[term]
            judge += assign(add={broken: ca.dot(limit.x, gap > allowed)})
        again: Program = [[Clear(limit) for limit in limits.values()], assign({self._due: 1}), solve]
        return [solve, judge, If(broken, again)]

    def _noise(self, like: View) -> SX:
        """Fixed random numbers of either sign, and of about unit size."""
        shape = len(like), like.width
        return self._memory.constant(self._random.choice([-1, 1], shape) * self._random.uniform(0.7, 1.3, shape)).x

    def _random_slip(self, terms: Iterable[BoundTerm]) -> Program:
        """The right side that asks for a random slip in each row of the terms that is imposed."""
        slips = ({self._y[x]: self._noise(self._y[x]) * self.kept(x) * self._lengths[x]} for x in terms)
        return [Clear(self._matrix.all_residuals), [self._memory.assign(slip) for slip in slips]]

    def _response(self, term: BoundTerm) -> SX:
        """The slip of each of the term's rows in the last solution."""
        slip, length = self._normals[term] @ self._x[term.on].x, self._lengths[term]
        return ca.if_else(length > 0, ca.fabs(slip) / length, 0)

    def _measure_growth(self) -> Program:
        """Estimate the size of the coefficients that make each row from those that are imposed."""
        program: list[Program] = [Clear(growth) for growth in self._growth.values()]
        largest = [self._memory.assign({x: ca.fmax(x.x, self._response(term))}) for term, x in self._growth.items()]
        return [program, [[self._random_slip(self._limits), self._matrix.substitute, largest] for _ in range(2)]]

    def _take_back(self) -> Program:
        """Impose again each row that the others no longer imply, or imply only through large coefficients."""
        assign, push = self._memory.assign, self._noise(self._x) * ca.sqrt(self._metric.weight.x)
        program: list[Program] = [Clear(self._matrix.all_residuals), assign({self._x: push}), self._matrix.substitute]
        for term, limit in self._limits.items():
            back = (limit.x > 0) * ca.logic_or(self._response(term) > _ANGLE, self._growth[term].x > limit.x)
            program.append(assign({limit: (1 - back) * limit.x}, add={self._due: ca.sum1(back)}))
        return program

    def _drop_dependent(self, terms: Sequence[BoundTerm]) -> Program:
        """While rows of these terms are in a dependence, leave out the one with the largest share in it."""
        assign, matrix, largest = self._memory.assign, self._matrix, self._memory.field()
        # A solve divides any dependent part of its right side by the regularisation, which this multiplies back.
        iteration: list[Program] = [matrix.substitute, Clear(self._x)]
        for term, y in self._multipliers.items():
            shift = matrix.dual_regularisation(y) * matrix.scales[y.start].x
            iteration.append(assign({self._y[term]: shift * self._y[term].x}))
        judge: list[Program] = []
        drop: list[Program] = []
        for term in terms:
            y, limit, scale = self._y[term], self._limits[term], matrix.scales[self._multipliers[term].start].x
            tie_break = 1 + self._noise(y) / 100
            judge += assign({y: self.kept(term) * tie_break * ca.fabs(y.x) / ca.sqrt(scale)})
            judge += assign({largest: ca.fmax(largest.x, ca.mmax(y.x))})
            drop += assign({limit: ca.if_else(self._due.x * (y.x == largest.x), -1, limit.x)})
        search: Program = [matrix.factor, self._random_slip(terms), [iteration] * _ITERATIONS, Clear(largest), judge]
        found = assign({self._due: largest.x > _DEPENDENT})
        return [assign({self._due: 1}), While(self._due, [search, found, drop])]
