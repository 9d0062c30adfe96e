"""Analyse a discrete Lagrangian, by tracing it with a Lagrangian that it cannot look into.

A rule of the form Σ wⱼ(h) L(aⱼ, bⱼ), where aⱼ and bⱼ are the same combination of the positions in every
coordinate, can be applied to each term of L on its own. Any other rule is applied to the whole of L.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.graph import evaluate
from .._compile.symbol import SX, Symbol, Untraceable, column, symbols
from .._compile.trace import named_arguments, trace
from .._errors import ModelError
from .._model.layout import Bound
from .._model.model import pull_back

#: Step sizes at which a rule's coefficients are compared, and one at which they are near their limits.
_PROBES, _SMALL = (0.0137, 0.31), 2.0**-20


@dataclass(frozen=True)
class Traced:
    """The rule's `value`, in the positions `q` at the `nodes`, `h`, and the `results` of its calls of L."""

    nodes: Sequence[float]
    q: Sequence[SX]
    h: SX
    value: SX
    results: SX
    a: Sequence[SX]
    b: Sequence[SX]

    def samples(self) -> list[float]:
        """The value, and the first entry of each argument of L, at a fixed point."""
        inputs = ca.vertcat(self.h, self.results, *self.q)
        outputs = ca.vertcat(self.value, *(x[0] for x in (*self.a, *self.b)))
        point = 0.6 + 0.3 * np.sin(np.arange(inputs.numel()))
        return list(evaluate(ca.Function("samples", [inputs], [outputs]), point[None])[0])


@dataclass(frozen=True)
class Impulses:
    """A term's share of a step: the derivative of L_d by each position, with the forces' virtual work added.

    `total` is their sum, formed where possible without the momenta that cancel in it.
    """

    each: list[SX]
    total: SX
    value: SX
    work: SX


def trace_rule(rule: Callable[..., Any], name: str, nodes: Sequence[float], shape: tuple[int, ...]) -> Traced:
    n = int(np.prod(shape))
    q, h = [ca.SX.sym("q", n) for _ in nodes], ca.SX.sym("h")
    results: list[SX] = []
    a: list[SX] = []
    b: list[SX] = []

    def L(position: Any, velocity: Any) -> Symbol:
        for arguments, given in ((a, position), (b, velocity)):
            arguments.append(column(given))
            if arguments[-1].numel() != n:
                raise Untraceable(f"both arguments of L must have the shape of q, {shape}")
        results.append(ca.SX.sym("L"))
        return Symbol(results[-1])

    named_arguments(rule, name, ["L", "q0", *(f"stage{k}" for k in range(1, len(nodes) - 1)), "q1", "h"], ())
    value, _ = trace(rule, name, L, *(symbols(x, shape) for x in q), Symbol(h))
    if value.numel() != 1:
        raise ModelError(f"The discrete Lagrangian must return one number, but {name} returns {value.numel()}.")
    return Traced(nodes, q, h, value, ca.vertcat(ca.SX(0, 1), *results), a, b)


class Rule(ABC):
    nodes: Sequence[float]
    #: The matrix K with which a free unit mass has -h ∂L_d/∂qₖ = Σ K[k, l] uₗ₊₁, for all but the last node.
    inertia: Array

    @abstractmethod
    def impulses(self, term: Bound, dq: SX, dv: SX, power: SX, q: SX, u: Sequence[SX], t: SX, h: SX) -> Impulses:
        """The share of a term with ∂L/∂q + F = dq and ∂L/∂v = dv, on the path through q and each q + uₖ.

        Its `work` is the rule's integral of `power`.
        """


def _inertia(weights: Array, B: Array, h: float) -> Array:
    if B.shape[1] == 2:
        return np.ones((1, 1))
    K: Array = -h * (B.T * weights @ B)[:-1, 1:]
    if not np.isfinite(K).all() or np.linalg.cond(K) > 1e10:
        raise ModelError("The discrete Lagrangian does not determine its stages: it needs more calls of L.")
    return K


def _require_consistent(discrete: Callable[[float], float], exact: float, scale: float) -> None:
    # The system's time scale is unknown, and a rule may lose digits far below it.
    found = [discrete(h) / h for h in 10.0 ** -np.arange(2, 22, 2)]
    if not any(abs(value - exact) <= 1e-4 * scale for value in found):
        raise ModelError(
            "A discrete Lagrangian must approach h L(q, v) for a short step with velocity v, but this one "
            f"gave {found[2]:.6g} h where L was {exact:.6g}. The midpoint rule is h * L((q0 + q1) / 2, (q1 - q0) / h)."
        )


class Quadrature(Rule):
    """L_d = Σⱼ wⱼ L(Σₖ Aⱼₖ qₖ, Σₖ Bⱼₖ qₖ), with coefficients that depend on h alone."""

    def __init__(self, nodes: Sequence[float], coefficients: Any) -> None:
        self.nodes, self._coefficients = nodes, coefficients
        # Rows that sum to 1 or 0 are made to do so exactly: then velocities come from increments alone.
        probes = [self._numbers(h) for h in _PROBES]
        self._whole = [all(abs(A[j].sum() - 1) < 1e-13 for _, A, _ in probes) for j in range(len(probes[0][0]))]
        self._level = [
            all(abs(B[j].sum()) <= 1e-13 * np.abs(B[j]).sum() for _, _, B in probes) for j in range(len(self._whole))
        ]

        def L(q: Array, v: Array) -> Array:
            return np.exp(0.4 * q + 0.7 * v) + np.sin(q * v)

        def discrete(h: float) -> float:
            w, A, B = self._numbers(h)
            path = 0.8 + 1.3 * h * np.array(nodes)
            with np.errstate(all="ignore"):
                return float(w @ L(A @ path, B @ path))

        exact = float(L(np.array(0.8), np.array(1.3)))
        _require_consistent(discrete, exact, exact)
        w, _, B = self._numbers(_SMALL)
        self.inertia = _inertia(w, B, _SMALL)

    @classmethod
    def match(cls, rule: Traced) -> Quadrature | None:
        q, n, calls = ca.vertcat(*rule.q), rule.q[0].numel(), rule.results.numel()
        if not calls:
            return None
        weights = ca.gradient(rule.value, rule.results)
        rest = ca.substitute(rule.value, rule.results, ca.SX.zeros(calls))
        if ca.depends_on(weights, ca.vertcat(q, rule.results)) or not rest.is_zero():
            return None
        rows = []
        for argument in (*rule.a, *rule.b):
            if ca.depends_on(argument, rule.results):
                return None
            parts = [ca.jacobian(argument, x) for x in rule.q]
            if any(ca.depends_on(part, q) or part.nnz() != ca.diag(ca.SX(part)).nnz() for part in parts if n > 1):
                return None
            table = ca.densify(ca.horzcat(*map(ca.diag, parts)))
            if ca.depends_on(table, q) or not ca.substitute(argument, q, ca.SX.zeros(q.shape)).is_zero():
                return None
            values = evaluate(ca.Function("rows", [rule.h], [table]), np.array(_PROBES)).reshape(len(_PROBES), -1, n)
            if (values != values[:, :, :1]).any():
                return None
            rows.append(table[0, :])
        A, B = ca.vertcat(*rows[:calls]), ca.vertcat(*rows[calls:])
        return cls(rule.nodes, ca.Function("coefficients", [rule.h], [weights, A, B]))

    def _numbers(self, h: float) -> tuple[Array, Array, Array]:
        w, A, B = (x.full() for x in self._coefficients(h))
        return w.ravel(), A, B

    def impulses(self, term: Bound, dq: SX, dv: SX, power: SX, q: SX, u: Sequence[SX], t: SX, h: SX) -> Impulses:
        w, A, B = self._coefficients(h)
        increments = ca.horzcat(*u)
        each, total = ca.SX.zeros(q.numel(), len(self.nodes)), ca.SX.zeros(q.shape)
        value, work = ca.SX(0), ca.SX(0)
        for j in range(w.numel()):
            alpha = 1 if self._whole[j] else ca.sum2(A[j, :])
            beta = 0 if self._level[j] else ca.sum2(B[j, :])
            position, velocity = alpha * q + increments @ A[j, 1:].T, beta * q + increments @ B[j, 1:].T
            time = t + h * (A[j, :] @ ca.DM(self.nodes))
            both = term.at(ca.vertcat(dq, dv, term.value, power), position, velocity, time)
            force, momentum = both[: q.numel()], both[q.numel() : 2 * q.numel()]
            if len(u) > 1:
                # Rounded products of coefficients would belong to no one Lagrangian, and energy would creep.
                force, momentum, weight = w[j] * force, w[j] * momentum, 1
            else:
                weight = w[j]
            each += force @ (weight * A[j, :]) + momentum @ (weight * B[j, :])
            total += weight * alpha * force + weight * beta * momentum
            value, work = value + both[-2], work + w[j] * both[-1]
        if len(u) > 1:
            each[:, 0] = total - ca.sum2(each[:, 1:])
        return Impulses(ca.horzsplit(each), total, value, work)


class General(Rule):
    """Any discrete Lagrangian, applied to one Lagrangian of all the coordinates."""

    def __init__(self, rule: Traced, lagrangian: Bound) -> None:
        if any(ca.depends_on(x, rule.results) for x in (*rule.a, *rule.b)):
            raise ModelError("A discrete Lagrangian cannot use one value of L in the arguments of another.")
        self.nodes, self._rule, self._lagrangian = rule.nodes, rule, lagrangian
        n, calls = rule.q[0].numel(), rule.results.numel()

        # The mean dependence of each call on each position, for a path at rest, says when the call is
        # made and what the stages weigh.
        def dependence(arguments: Sequence[SX]) -> SX:
            return ca.SX(ca.blockcat([[ca.trace(ca.jacobian(a, x)) / n for x in rule.q] for a in arguments]))

        summary = [ca.gradient(rule.value, rule.results), dependence(rule.a), dependence(rule.b)]
        point = np.linspace(0.5, 0.9, n)
        w, A, B = (
            x.full().reshape(calls, columns)
            for x, columns in zip(
                ca.Function("summary", [*rule.q, rule.h, rule.results], summary)(
                    *[point] * len(rule.q), _SMALL, np.ones(calls)
                ),
                (1, len(rule.q), len(rule.q)),
                strict=True,
            )
        )
        with np.errstate(all="ignore"):
            self._times = np.nan_to_num(A @ rule.nodes / A.sum(axis=1), nan=0.5, posinf=0.5, neginf=0.5)
        self.inertia = _inertia(w.ravel(), B, _SMALL)

    def _at_calls(self, term: Bound, expression: SX, t: SX) -> list[SX]:
        rule = self._rule
        return [
            term.at(expression, a, b, t + float(fraction) * rule.h)
            for a, b, fraction in zip(rule.a, rule.b, self._times, strict=True)
        ]

    def _on_path(self, expressions: list[SX], q: SX, u: Sequence[SX], t: SX, h: SX) -> list[SX]:
        rule = self._rule
        values = ca.vertcat(ca.SX(0, 1), *self._at_calls(self._lagrangian, self._lagrangian.value, t))
        expressions = ca.substitute(expressions, [rule.results], [values])
        return list(ca.substitute(expressions, [*rule.q, rule.h], [q, *(q + x for x in u), h]))

    def impulses(self, term: Bound, dq: SX, dv: SX, power: SX, q: SX, u: Sequence[SX], t: SX, h: SX) -> Impulses:
        rule, positions = self._rule, ca.vertcat(*self._rule.q)
        derivative = ca.gradient(rule.value, positions) * float(term is self._lagrangian)
        weights = ca.gradient(rule.value, rule.results)
        for j, covector in enumerate(self._at_calls(term, ca.vertcat(dq, dv), t)):
            derivative += weights[j] * pull_back(ca.vertcat(rule.a[j], rule.b[j]), positions, covector)
        work = ca.dot(weights, ca.vertcat(ca.SX(0, 1), *self._at_calls(term, power, t)))
        derivative, value, work = self._on_path([derivative, rule.value, work], q, u, t, h)
        each = derivative.reshape((q.numel(), -1))
        return Impulses(ca.horzsplit(each), ca.sum2(each), value, work)

    def require_consistent(self, run: Callable[[SX], Array], q: Array, v: Array, t: float) -> None:
        """Check the rule on the system's own L. `run` evaluates an expression in its parameters."""
        point, time, L = ca.SX(ca.DM(q.ravel())), ca.SX(t), self._lagrangian

        def value(velocity: Array) -> float:
            return float(run(L.at(L.value, point, ca.SX(ca.DM(velocity)), time))[0])

        # The probe moves fast enough for the kinetic and the potential energy both to show.
        probe = v.ravel() if v.any() else np.linspace(0.3, 0.5, v.size) / v.size
        at_rest = value(0 * probe)
        if at_rest and value(probe) != at_rest:
            balanced = probe * abs(at_rest / (value(probe) - at_rest)) ** 0.5
            probe = balanced if np.isfinite(value(balanced)) else probe
        u = [node * self._rule.h * ca.DM(probe) for node in self.nodes[1:]]
        action = self._on_path([self._rule.value], point, u, time, self._rule.h)[0]
        exact = value(probe)
        if np.isfinite(exact + at_rest) and (exact or at_rest):
            scale = abs(exact - at_rest) + abs(at_rest)
            _require_consistent(lambda h: run(ca.substitute(action, self._rule.h, ca.SX(h)))[0], exact, scale)
