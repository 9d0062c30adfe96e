"""A user's own discrete forces: one at each position of a step, made from calls of F.

If each is Σ Cⱼ F(aⱼ, bⱼ), with coefficients and arguments that treat all coordinates alike, they are applied to each
term of F on its own. Any others are applied to F as one function.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.tracing.symbol import SX
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.layout import Layout
from ..symbols import Step
from .general import Whole
from .parts import called, miscounted, reaches
from .quadrature import Point, Points, combination
from .rules import SHORT_STEPS, Derivatives, Rule, approaches
from .traced import Evaluation, Traced, generic

_EXAMPLE = "The midpoint rule returns (f, f), where f = h / 2 * F((q0 + q1) / 2, (q1 - q0) / h)."


class LinearForces(Rule):
    def __init__(self, rule: Traced, layout: Layout, C: SX, points: Points) -> None:
        self._rule, self._C, self._points, self.terms = rule, C, points, layout.forces

    @classmethod
    def match(cls, rule: Traced, layout: Layout) -> LinearForces | None:
        rows = [combination(rule, force, [call.result for call in rule.calls]) for force in ca.horzsplit(rule.value)]
        linear = [row for row in rows if row is not None]
        points = Points.match(rule, layout) if len(linear) == len(rows) else None
        return cls(rule, layout, ca.vertcat(*linear), points) if points else None

    def calls(self, step: Step) -> tuple[list[Point], SX]:
        """The point of each call of F, and a column for each of its shares in the force at each position."""
        return self._points(step), self._points.coefficients(step, self._C)

    def calls_of(self, term: BoundTerm) -> list[int]:
        return [j for j, call in enumerate(self._rule.calls) if reaches(call, term)]

    def derivatives(self, step: Step, dq: SX, dv: SX, power: SX) -> Derivatives:
        points, C = self.calls(step)
        each, work = ca.SX.zeros(dq.numel(), len(step.nodes)), ca.SX(0)
        for j in self.calls_of(step.term):
            each += points[j](dq) @ C[:, j].T
            work += ca.sum1(C[:, j]) * points[j](power)
        return Derivatives(ca.horzsplit(each), ca.sum2(each), ca.SX(0), work, ca.SX(0))


class GeneralForces(Rule):
    def __init__(self, rule: Traced, layout: Layout) -> None:
        self._functions = Whole(rule, layout, layout.forces, "the force function", vector=True)
        self._value = rule.inlined([rule.value], rule.calls, self._functions.result)
        self.terms = [self._functions.whole]

    def derivatives(self, step: Step, dq: SX, dv: SX, power: SX) -> Derivatives:
        (each,) = self._functions.on_path(self._value, step.q0, step.increments, step.t0, step.h)
        return Derivatives(ca.horzsplit(each), ca.sum2(each), ca.SX(0), step.h * step.at_midpoint(power), ca.SX(0))


def require_made_of_calls(rule: Traced) -> None:
    if not rule.calls or not ca.substitute(rule.value, rule.results, ca.SX.zeros(rule.results.shape)).is_zero():
        raise ModelError(
            "Discrete forces must be made from calls of F, and vanish with it. Put the force itself in the system, "
            f"with forces=. {_EXAMPLE}"
        )


def require_consistent(rule: Traced, layout: Layout, setting: Array) -> None:
    """Their sum must approach h F(q, v), for any F that reads what the system's forces do."""
    for term in layout.forces:
        of_q, of_v = ca.depends_on(term.value, term.q), ca.depends_on(term.value, term.v) or term in layout.powers
        if approaches(shares := _shares(rule, term, setting, of_q=of_q, of_v=of_v), 1.0):
            continue
        constant = _shares(rule, term, setting, of_q=False, of_v=False)
        if np.isfinite(constant).any() and not approaches(constant, 1.0):
            worst = np.abs(np.nan_to_num(constant[2]) - 1).argmax()
            raise ModelError(miscounted("The rule for the forces", term, float(np.nanmedian(constant[:, worst])), "F"))
        raise ModelError(
            "The discrete forces must add up to about h F(q, v) for a short step with velocity v, but for a force like "
            f"{called(term)} they gave {shares[2, np.abs(shares[2] - 1).argmax()]:.6g} times that. {_EXAMPLE}"
        )


def _shares(rule: Traced, term: BoundTerm, setting: Array, *, of_q: bool, of_v: bool) -> Array:
    """For each of the `SHORT_STEPS`, the sum of the discrete forces over h F, with a trial F in place of the term."""
    q = ca.SX(generic(rule.q[0].numel()))

    def F(q: SX, v: SX) -> SX:
        return ca.exp(0.4 * of_q * q + 0.7 * of_v * v)

    def result(call: Evaluation) -> SX:
        return F(call.a, call.b) * float(reaches(call, term))

    total = rule.inlined([ca.sum2(rule.value) / (rule.h * F(q, 2 - q))], rule.calls, result)
    total = ca.substitute(total, list(rule.q), [q + node * rule.h * (2 - q) for node in rule.nodes])
    function = ca.Function("shares", [rule.h, rule.setting], total)
    return np.array([function(h, setting).full().ravel() for h in SHORT_STEPS])
