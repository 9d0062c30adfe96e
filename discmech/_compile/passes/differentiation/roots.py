"""The derivative of a root, by the implicit function theorem. It does not depend on how the iteration went.

With r(x, p) = 0, the change δx solves (∂r/∂x) δx = -(∂r/∂p) δp. The root's `substitute` applies the inverse of a matrix
that may be only near ∂r/∂x. So δx is found by iterative refinement: each pass takes from it the inverse times δr.
The transpose of those passes is the same refinement of the transposed system.
"""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ...._checks import EPSILON, Indices
from ...ir.memory import Memory, View, slots_of
from ...ir.program import If, Program, Root, Stop, While
from ...tracing.graph import is_finite
from ...tracing.symbol import SX
from .dataflow import NO_SLOTS, Dataflow, copy
from .kernels import Mask
from .nodes import Node, NoDerivative, Opaque, Plan

#: Refinement ends after this many passes, or after that many in a row without progress.
_PASSES, _PATIENCE = 400, 4
#: It has then failed if the last correction is more than the first share of the largest, and the second of the sources.
_UNSETTLED, _NOISE = 1e-6, 1e-10


class Singular(NoDerivative):
    """Refinement did not converge."""


class Solution(Opaque):
    """A root's iteration. The replay takes its results from the record, unless it is `repeated` within one."""

    def __init__(self, root: Root, dataflow: Dataflow, *, repeated: bool) -> None:
        cause = "it uses what an iteration leaves beside its solution" * bool(root.unknowns)
        super().__init__(root, dataflow.footprint(root.body), cause)
        self._repeated = repeated

    def _restore(self, plan: Plan) -> None:
        if self._repeated:
            return super()._restore(plan)
        writes = self._footprint.writes
        slots = writes[plan.live[writes]]
        plan.recorded.append(kept := plan.reserve(len(slots)))
        self.record, self.replay = [self._program, copy(plan.memory, kept, slots)], copy(plan.memory, slots, kept)
        plan.live[slots], plan.overwritten[slots] = False, True


class Refinement(Node):
    """Gives the unknowns their derivative. Unless `strict`, it keeps one that refinement could not settle.

    The nodes are those of the root's residual, which `reads` those slots, of its factor and of its substitution.
    """

    def __init__(self, root: Root, nodes: Sequence[Node], reads: Indices, *, strict: bool) -> None:
        super().__init__([])
        self._root, self._reads, (self._residual, self._factor, self._substitute) = root, reads, nodes
        self._x, self._r, self._strict = slots_of(root.unknowns), slots_of(root.residuals), strict

    def _only_residuals(self, like: Mask) -> Mask:
        mask = np.zeros_like(like)
        mask[self._r] = True
        return mask

    def vary(self, varied: Mask) -> None:
        varied[self._x] = not self._root.exact
        self._residual.vary(varied)
        self._constant = self._r[~varied[self._r]]
        self._factor.vary(varied)
        self._substitute.vary(self._only_residuals(varied))
        varied[self._x] = True

    def mark(self, useful: Mask) -> None:
        self.active = bool(useful[self._x].any())
        if self.active:
            self._substitute.mark(self._only_residuals(useful))
            self._factor.mark(useful)
            useful[self._r] = True
            useful[self._constant] = False
            self._residual.mark(useful)
            useful[self._x] = False
            self._sources = self._reads[useful[self._reads]]

    def plan(self, plan: Plan) -> None:
        if self.active:
            for node in (self._substitute, self._factor, self._residual):
                node.plan(plan)
            self.replay = [self._residual.replay, self._factor.replay, self._substitute.replay]

    def linear(self, plan: Plan, *, transposed: bool) -> Program:
        if not self.active:
            return []
        memory, order = plan.memory, -1 if transposed else 1
        x, r = (_entries(fields, plan) for fields in (self._root.unknowns, self._root.residuals))
        residual = [self._residual.linear(plan, transposed=transposed), plan.zero(self._constant)][::order]
        substitute = self._substitute.linear(plan, transposed=transposed)
        pairs = zip(r, x, strict=True) if transposed else zip(x, r, strict=True)
        update = [memory.assign({target: -source.x}) if transposed or self._root.exact else
                  memory.assign(add={target: -source.x}) for target, source in pairs]  # fmt: skip
        if self._root.exact:
            return [update, plan.zero(self._x), substitute, residual] if transposed else [residual, substitute, update]
        test = _Convergence(memory, r, extrapolate=bool(self._root.substitute))
        one_pass: list[Program] = [residual, [substitute, test.measure], update]
        check = test.check(NO_SLOTS if transposed else self._sources + plan.shift)
        passes: Program = [
            test.begin,
            While(test.going, [one_pass[::order], test.judge]),
            check if self._strict else [],
        ]
        return [plan.zero(self._x), passes][::order]


def _entries(fields: Sequence[View], plan: Plan) -> list[View]:
    """The derivatives of the fields."""
    return [View(plan.memory, x.start + plan.shift, x.width, x.offsets + plan.shift) for x in fields]


class _Convergence:
    """Follows the size of the corrections. Only the first field's count, since redundant multipliers never settle.

    If it may `extrapolate`, it stops once the next correction would be rounding error at the present rate.
    """

    def __init__(self, memory: Memory, corrections: Sequence[View], *, extrapolate: bool) -> None:
        self.going, failed, size, whole, last, largest, scale, least, idle, count = (memory.field() for _ in range(10))
        self.begin = memory.assign(
            {self.going: 1, least: np.inf} | dict.fromkeys((last, largest, scale, idle, count), 0)
        )

        def norm(field: View) -> SX:
            return ca.sum1(ca.fabs(field.x))

        first, *others = corrections
        self.measure: Program = [
            memory.assign(add={size: norm(first)}),
            [memory.assign(add={whole: norm(x)}) for x in others],
        ]
        # Two corrections are judged together, because those of a position and a momentum may take turns.
        pair, peak, reach = size.x + last.x, ca.fmax(largest.x, size.x), ca.fmax(scale.x, size.x + whole.x)
        settled = ca.logic_or(pair <= 4 * EPSILON * peak, extrapolate * (size.x**2 <= EPSILON * last.x * peak))
        waited = (pair >= 0.99 * least.x) * (idle.x + 1)
        unsettled = is_finite(size.x) * ca.logic_or(count.x == 0, 1 - settled)
        going = unsettled * (waited < _PATIENCE) * (count.x < _PASSES)
        verdict = {self.going: going, failed: unsettled * (1 - going) * (size.x > _UNSETTLED * reach)}
        memories = {last: size.x, largest: peak, scale: reach, idle: waited, count: count.x + 1, size: 0, whole: 0}
        self.judge = memory.assign(verdict | memories | {least: ca.if_else(count.x, ca.fmin(least.x, pair), np.inf)})
        self._failed, self._last = failed, last

    def check(self, sources: Indices) -> Program:
        """Stop if it failed, unless the changes in the slots `sources` cancel and leave only their rounding errors."""
        failed, memory = self._failed, self._failed.memory
        size, each = memory.field(), memory.scattered(sources[:, None])
        excuse = [
            memory.assign(add={size: ca.fabs(each.x)}) if len(sources) else [],
            memory.assign({failed: self._last.x > _NOISE * size.x, size: 0}),
        ]
        singular = Stop(failed, lambda w: Singular("the equations of the step are singular, or too nearly so"))
        return If(failed, [excuse, singular])
