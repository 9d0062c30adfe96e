"""Rules that can be applied to each term of L on its own, which keeps the cost of a step linear.

They have the form Σ wⱼ L(aⱼ, bⱼ), where each call may be of a part of L, and aⱼ and bⱼ are the same combination of the
positions in every coordinate. A `Correction` made of gradients may be added.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca
import numpy as np

from ..._checks import EPSILON, Array
from ..._compile.tracing.graph import evaluate
from ..._compile.tracing.symbol import SX, Operand
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.layout import Layout
from ..._model.model import pull_back
from ..symbols import Step
from .correction import Correction
from .parts import called, calls_of, kinetic_term, miscounted, reaches
from .rules import SHORT_STEPS, SMALL, Derivatives, Inconsistent, Rule, approaches, fractions, inconsistency, inertia_of
from .traced import Traced

#: Step sizes at which a rule's coefficients are compared.
_PROBES = (0.0137, 0.31)


def _probes(rule: Traced) -> list[tuple[float, Array]]:
    return [(h, setting) for setting in rule.trial_settings() for h in _PROBES]


def combination(rule: Traced, x: SX, vectors: Sequence[SX]) -> SX | None:
    """The row c with x = Σ cₖ vectorsₖ, if there is one that depends only on h and the setting."""
    n, inputs = x.numel(), ca.vertcat(*vectors)
    slopes = [ca.jacobian(x, vector) for vector in vectors]
    if any(slope.nnz() != ca.diag(ca.SX(slope)).nnz() for slope in slopes if n > 1):
        return None
    table = ca.densify(ca.horzcat(*map(ca.diag, slopes)))
    if ca.depends_on(table, rule.variables) or not ca.substitute(x, inputs, ca.SX.zeros(inputs.shape)).is_zero():
        return None
    function = ca.Function("table", [rule.h, rule.setting], [table])
    values = evaluate(function, *map(np.array, zip(*_probes(rule), strict=True))).reshape(-1, len(vectors), n)
    values = values[np.isfinite(values).all(axis=(1, 2))]
    return table[0, :] if len(values) and (values == values[:, :, :1]).all() else None


@dataclass(frozen=True)
class Point:
    """Where a call is made in a step: at Σ Aₖ qₖ with the velocity Σ Bₖ qₖ. Those rows add up to alpha and beta."""

    step: Step
    A: SX
    B: SX
    alpha: Operand
    beta: Operand
    #: How far into the step it is.
    fraction: SX

    def __call__(self, f: SX) -> SX:
        """An expression of the step's term there."""
        step, increments = self.step, ca.horzcat(*self.step.increments)
        position = self.alpha * step.q0 + increments @ self.A[1:].T
        velocity = self.beta * step.q0 + increments @ self.B[1:].T
        return step.at(self.fraction, f, position, velocity)


#: A point, a weight, and the column of ∂L/∂q + F and ∂L/∂v there.
Load = tuple[Point, Operand, SX]


def at_nodes(step: Step, loads: Iterable[Load]) -> tuple[list[SX], SX]:
    """The derivative of the loads' weighted sum by each of the step's positions, and the sum of those."""
    n, staged = step.q0.numel(), len(step.increments) > 1
    each, total = ca.SX.zeros(n, len(step.nodes)), ca.SX.zeros(n)
    for point, weight, covector in loads:
        force, momentum = ca.vertsplit(covector, n)
        if staged:
            # Rounded products of coefficients would belong to no one Lagrangian, and energy would creep.
            force, momentum, weight = weight * force, weight * momentum, 1
        each += force @ (weight * point.A) + momentum @ (weight * point.B)
        total += weight * point.alpha * force + weight * point.beta * momentum
    if staged:
        each[:, 0] = total - ca.sum2(each[:, 1:])
    return list(ca.horzsplit(each)), total


class Points:
    """The arguments of all a rule's evaluations, those of its `calls` first, as combinations of the positions."""

    def __init__(self, rule: Traced, layout: Layout, A: SX, B: SX) -> None:
        self._rule, self._shared = rule, layout.shared.x
        self._coefficients = ca.Function("coefficients", [rule.h, rule.setting], [A, B])
        # Rows that sum to 1 or 0 are made to do so exactly: then velocities come from increments alone.
        probes = np.array([self.numbers(*probe) for probe in _probes(rule)])
        positions, velocities = probes[np.isfinite(probes).all(axis=(1, 2, 3))].swapaxes(0, 1)
        known = bool(len(positions))
        self._whole = known & (abs(positions.sum(axis=2) - 1) < 1e-13).all(axis=0)
        self._level = known & (abs(velocities.sum(axis=2)) <= 1e-13 * abs(velocities).sum(axis=2)).all(axis=0)
        self.affine = bool(np.all(self._whole & self._level))

    @classmethod
    def match(cls, rule: Traced, layout: Layout) -> Points | None:
        calls, rows = [*rule.calls, *rule.gradients], []
        for argument in (*(call.a for call in calls), *(call.b for call in calls)):
            if (row := combination(rule, argument, rule.q)) is None:
                return None
            rows.append(row)
        return cls(rule, layout, ca.vertcat(*rows[: len(calls)]), ca.vertcat(*rows[len(calls) :])) if calls else None

    def numbers(self, h: float, setting: Array) -> list[Array]:
        """The matrices A and B, with a row for each evaluation."""
        return [x.full() for x in self._coefficients(h, setting)]

    def coefficients(self, step: Step, expression: SX) -> SX:
        """An expression of the rule's h and setting, in that step."""
        rule = self._rule
        function = ca.Function("coefficients", [rule.h, rule.setting], [expression])
        return function.call([step.h, rule.setting_in(step.t0, self._shared)])[0]

    def __call__(self, step: Step) -> list[Point]:
        A, B = self._coefficients(step.h, self._rule.setting_in(step.t0, self._shared))
        points = []
        for a, b, whole, level in zip(ca.vertsplit(A), ca.vertsplit(B), self._whole, self._level, strict=True):
            alpha, fraction = (1, a @ ca.DM(step.nodes)) if whole else (ca.sum2(a), fractions(a, b, step.nodes))
            points.append(Point(step, a, b, alpha, 0 if level else ca.sum2(b), fraction))
        return points


def trial_function(term: BoundTerm, *, of_q: bool = False, of_v: bool = False) -> Callable[[Array, Array], Array]:
    """A function with nothing special about it, which reads q and v if the term does, or if told to."""
    of_q, of_v = of_q or ca.depends_on(term.value, term.q), of_v or ca.depends_on(term.value, term.v)
    return lambda q, v: np.exp(0.4 * q * of_q + 0.7 * v * of_v) + np.sin(q * v * of_q * of_v)


class Coefficients(NamedTuple):
    """The numbers of L_d = h Σ weightsⱼ L(Σ Aⱼₖ qₖ, Σ Bⱼₖ qₖ / h)."""

    weights: Array
    A: Array
    B: Array


class Quadrature(Rule):
    """The forces act where the kinetic energy is called."""

    def __init__(
        self, rule: Traced, layout: Layout, weights: SX, points: Points, correction: Correction | None
    ) -> None:
        self._rule, self._layout, self._points, self.correction = rule, layout, points, correction
        self._weights, self._numbers = weights, ca.Function("weights", [rule.h, rule.setting], [weights])
        self._kinetic = calls_of(rule, kinetic_term(layout.lagrangian))

    @classmethod
    def match(cls, rule: Traced, layout: Layout, correction: Correction | None) -> Quadrature | None:
        """The correction, if there is one, is what the rule has beside its weighted calls."""
        weights = ca.gradient(rule.value, rule.results)
        rest = ca.substitute(rule.value, rule.results, ca.SX.zeros(rule.results.shape))
        if not rule.calls or ca.depends_on(weights, rule.variables) or not (correction or rest.is_zero()):
            return None
        points = Points.match(rule, layout)
        return cls(rule, layout, weights, points, correction) if points else None

    def _of(self, calls: list[int], h: float, setting: Array) -> tuple[Array, Array, Array]:
        A, B = self._points.numbers(h, setting)
        return self._numbers(h, setting).full().ravel()[calls], A[calls], B[calls]

    @property
    def inertia(self) -> Array:
        trials = (self._of(self._kinetic, SMALL, setting) for setting in self._rule.trial_settings())
        hessians = [B.T * w @ B for w, _, B in trials]
        return inertia_of(next((x for x in hessians if np.isfinite(x).all()), hessians[0]))

    @np.errstate(all="ignore")
    def constant_coefficients(self) -> Coefficients | None:
        """If the rule has that form, with rows of A that add up to one and rows of B to zero."""
        rule = self._rule
        if rule.varies or rule.parts or rule.gradients or not self._points.affine:
            return None
        trials = []
        for h in (1.0, *_PROBES, 2.0**-100, -(2.0**100)):
            weights, A, B = self._of(list(range(len(rule.calls))), h, rule.trial_settings()[0])
            trials.append(Coefficients(weights / h, A, B * h))
        numbers = np.array([np.concatenate(trial, axis=None) for trial in trials])
        return trials[0] if np.allclose(numbers, numbers[0], rtol=4 * EPSILON, atol=0) else None

    @np.errstate(all="ignore")
    def _sums(self, calls: list[int], f: Callable[[Array, Array], Array], setting: Array) -> tuple[list[float], float]:
        """The rule's mean of f over each of the `SHORT_STEPS`, and their limit if it is right."""
        means = []
        for h in SHORT_STEPS:
            (w, A, B), path = self._of(calls, h, setting), 0.8 + 1.3 * h * np.array(self._rule.nodes)
            means.append(float(w @ f(A @ path, B @ path)) / h)
        return means, float(f(np.array(0.8), np.array(1.3)))

    def require_consistent(self, setting: Array) -> None:
        """A rule without parts must be right for every L. One with parts need only suit what each part reads."""
        rule = self._rule
        for term in self._layout.lagrangian[: None if rule.parts else 1]:
            calls = calls_of(rule, term)
            found, exact = self._sums(calls, trial_function(term, of_q=not rule.parts, of_v=not rule.parts), setting)
            if approaches(found, exact):
                continue
            shares = self._sums(calls, lambda q, v: np.ones_like(q), setting)[0]
            if rule.parts and np.isfinite(shares).any() and not approaches(shares, 1.0):
                raise ModelError(miscounted("The discrete Lagrangian", term, float(np.nanmedian(shares)), "L"))
            function = f"a function like {called(term)}" if rule.parts else "L"
            raise Inconsistent(inconsistency(f"this one gave {found[2]:.6g} h where {function} was {exact:.6g}"))

    def require_forces_served(self, setting: Array) -> None:
        for term in self._layout.forces:
            f = trial_function(term, of_q=True, of_v=term in self._layout.powers)
            if not approaches(*self._sums(self._kinetic, f, setting)):
                raise ModelError(
                    f"Forces act where the discrete Lagrangian calls {called(kinetic_term(self._layout.lagrangian))}, "
                    "so those calls need the step's position and velocity. Give them those, or give Variational your "
                    "own discrete forces with forces=."
                )

    def calls(self, step: Step) -> tuple[list[Point], SX]:
        """The point of each call of L, and their weights."""
        return self._points(step)[: len(self._rule.calls)], self._points.coefficients(step, self._weights)

    def calls_of(self, term: BoundTerm) -> list[int]:
        """Which of those a term of L or F adds to."""
        return self._kinetic if term in self._layout.forces else calls_of(self._rule, term)

    def derivatives(self, step: Step, dq: SX, dv: SX, power: SX) -> Derivatives:
        term, n = step.term, step.q0.numel()
        points, w = self.calls(step)
        value, work, action = ca.SX(0), ca.SX(0), ca.SX(0)
        loads: list[Load] = []
        for j in self.calls_of(term):
            found = points[j](ca.vertcat(dq, dv, term.value, power))
            loads.append((points[j], w[j], found[: 2 * n]))
            value, work, action = value + found[-2], work + w[j] * found[-1], action + w[j] * found[-2]
        if self.correction and term not in self._layout.forces:
            for (point, y), dphi_dy in zip(self._gradients(step), self.correction.by_gradients(step), strict=True):
                loads.append((point, 1, point(pull_back(y, ca.vertcat(term.q, term.v), dphi_dy))))
        return Derivatives(*at_nodes(step, loads), value, work, action)

    def _gradients(self, step: Step) -> list[tuple[Point, SX]]:
        """For each of the rule's `gradients`, its point and the term's share of it."""
        term, points = step.term, self._points(step)[len(self._rule.calls) :]
        return [
            (point, ca.gradient(term.value * float(reaches(call, term)), term.q if call.by == "q" else term.v))
            for call, point in zip(self._rule.gradients, points, strict=True)
        ]

    def gradients(self, step: Step) -> list[SX]:
        return [point(gradient) for point, gradient in self._gradients(step)]
