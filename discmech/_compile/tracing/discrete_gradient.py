"""Discrete gradients, by pushing divided differences through an expression's graph.

Each operation gets slopes with Δ(result) = Σ slope·Δ(operand) exactly, such as Δ(ab) = āΔb + b̄Δa.
The chain rule then holds for differences. A function of dot products gets the discrete gradient
of those dot products, which is what keeps the momenta of their symmetries.
"""

from __future__ import annotations

from typing import Any

import casadi as ca
import numpy as np

from ..._checks import EPSILON
from .graph import Graph, free_symbols, operate, partials
from .symbol import SX, Symbol, column, elements, stacked

_GAUSS = [(float(x), float(w)) for x, w in zip(*np.polynomial.legendre.leggauss(4), strict=True)]
_COMPARISONS = (ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE)


def discrete_jacobian(f: SX, x: SX, x0: SX, x1: SX) -> SX:
    """A matrix D with D (x1 - x0) = f(x1) - f(x0), symmetric in x0 and x1, and ∂f/∂x where they meet."""
    own = {entry.element_hash() for entry in elements(x)}
    fixed = stacked([s for s in elements(free_symbols(f)) if s.element_hash() not in own])
    graph = Graph(ca.vertcat(x, fixed), f)
    before, after = graph.values(ca.vertcat(x0, fixed)), graph.values(ca.vertcat(x1, fixed))
    dx = ca.SX.sym("dx", x.numel())
    seeds = elements(dx)

    # Each node's change, linear in dx. None stands for a node that does not depend on x.
    changes: list[Any] = []
    for k, node in enumerate(graph.nodes):
        moved = [changes[i] for i in node.operands]
        if node.op == ca.OP_INPUT and node.value < len(seeds):
            changes.append(Symbol(seeds[node.value]))
        elif all(change is None for change in moved) or graph.holds(node):
            changes.append(None)
        else:
            ends = [(before[i], before[i] if changes[i] is None else after[i]) for i in node.operands]
            changes.append(_change(node.op, ends, moved, (before[k], after[k])))
    return ca.jacobian(column([0.0 if changes[i] is None else changes[i] for i in graph.outputs]), dx)


def _mean(ends: tuple[Any, Any]) -> Any:
    return ends[0] if ends[0] is ends[1] else (ends[0] + ends[1]) * 0.5


def _change(op: int, ends: list[tuple[Any, Any]], moved: list[Any], result: tuple[Any, Any]) -> Any:
    a, b = ends[0], ends[-1]
    da, db = (0.0 if change is None else change for change in (moved[0], moved[-1]))
    if op == ca.OP_ADD:
        return da + db
    if op == ca.OP_SUB:
        return da - db
    if op in (ca.OP_NEG, ca.OP_NOT):
        return -da
    if op in (ca.OP_MUL, ca.OP_SQ, ca.OP_AND):
        return _mean(b) * da + _mean(a) * db
    if op == ca.OP_OR:
        return (1 - _mean(b)) * da + (1 - _mean(a)) * db
    if op == ca.OP_DIV:
        return (da - _mean(result) * db) / _mean(b)
    if op == ca.OP_SQRT:
        return da / (result[0] + result[1])
    if op in _COMPARISONS:
        gap = (a[1] - b[1]) - (a[0] - b[0])
        return np.where(result[0] != result[1], (result[1] - result[0]) / gap, 0.0) * (da - db)
    if op == ca.OP_IF_ELSE_ZERO:
        # A branch may be undefined at the end where it is not taken. Its whole change then goes with the switch.
        defined = abs(_mean(b)) < np.inf
        jump = np.where(a[0] != a[1], np.where(defined, _mean(b), result[0] + result[1]), 0.0)
        return np.where((a[0] & a[1]) | (defined & (a[0] | a[1])), _mean(a) * db, 0.0) + jump * da
    if len(ends) == 1:
        return _slope(op, 0, [a[0]], a[1]) * da
    change: Any = 0.0
    if moved[0] is not None:
        change += _mean_slope(op, 0, a, b) * da
    if moved[1] is not None:
        change += _mean_slope(op, 1, b, a) * db
    return change


def _mean_slope(op: int, which: int, moving: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
    """The slope in one operand of two, averaged over the other's two ends."""
    slopes = [
        _slope(op, which, [moving[0], held] if which == 0 else [held, moving[0]], moving[1])
        for held in (other[:1] if other[0] is other[1] else other)
    ]
    return _mean((slopes[0], slopes[-1]))


def _slope(op: int, which: int, operands: list[Any], end: Any) -> Any:
    """The divided difference of an operation as one of its operands moves to `end`.

    The plain quotient cancels when the ends are close. There the mean of the derivative, by Gauss
    quadrature, is exact to round-off, so it is used wherever it accounts for the whole change.
    """

    def at(value: Any) -> list[Any]:
        return [*operands[:which], value, *operands[which + 1 :]]

    start = operands[which]
    width, middle = end - start, (start + end) * 0.5
    mean = sum(w / 2 * partials(op, *at(middle + x / 2 * width))[which] for x, w in _GAUSS)
    first, last = operate(op, *operands), operate(op, *at(end))
    rise = last - first
    exact = abs(mean * width - rise) <= EPSILON * (abs(first) + abs(last) + abs(mean * middle))
    return np.where(exact, mean, rise / width)
