"""Tell when a run has crossed a jump in its Lagrangian. A jump has no gradient, so it exerts no force.

Most terms with a switch in them, such as a wall that begins at a distance, are continuous. So each switch is first
tried at random states, and only a term that may jump is followed along a run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import chain
from typing import Any

import casadi as ca
import numpy as np

from .._checks import EPSILON, Array
from .._compile.ir.memory import View
from .._compile.ir.program import Copy, Program
from .._compile.lock import compiling
from .._compile.tracing.graph import Graph, evaluate, is_finite, operate, round_off
from .._compile.tracing.symbol import SX, Symbol, column, elements, stacked
from .bound import BoundTerm
from .model import TracedTerm

_SWITCHES = {ca.OP_LT, ca.OP_LE, ca.OP_SIGN, ca.OP_FLOOR, ca.OP_CEIL, ca.OP_COPYSIGN, ca.OP_FMOD, ca.OP_ATAN2}
#: How many random states are drawn, the most switches of a term that are tried, and how often each is.
_STATES, _MOST_TRIED, _TRIALS = 256, 32, 8
_BISECTIONS = 60


def may_jump(term: TracedTerm) -> bool:
    """False if the term was found continuous in q across each of its switches."""
    return term.memo(may_jump, lambda: _may_jump(term))


def shown_to_jump(term: TracedTerm) -> bool:
    """True if a jump in q was found. A switch that the trials never met counts for none."""
    return _may_jump(term, shown=True)


def has_switches(term: TracedTerm) -> bool:
    """A quick test, for which any switch counts."""
    function = term.function
    return any(function.instruction_id(k) in _SWITCHES for k in range(function.n_instructions()))


def _may_jump(term: TracedTerm, *, shown: bool = False) -> bool:
    if term.continuous or not has_switches(term):
        return False
    value, arguments = term.expression()
    x, n = ca.vertcat(*arguments), arguments[0].numel()
    graph = Graph(x, value)
    switches = _switches(graph, n, angles=_has_angles(term))
    if not switches:
        return False
    switches = switches[:: -(-len(switches) // _MOST_TRIED)]
    function, random = _forcing(graph, x, switches), np.random.default_rng(0)
    states = random.uniform(0.5, 1.5, (_STATES, x.numel()))
    states[:, :n] = random.normal(size=(_STATES, n)) * np.geomspace(1e-3, 1e3, _STATES)[:, None]
    first = x.numel() - arguments[4].numel()

    for number, node in enumerate(switches):
        states[:, first : first + term.own.shape[1]] = term.own[random.integers(len(term.own))]

        def at(points: Array, side: Any = 0.0, number: int = number) -> Array:
            """The switch's own setting at each point, and the term's value with it set to `side`."""
            return evaluate(function, points, np.full(len(points), number), side + np.zeros(len(points))).T

        verdict = _jumps_across(at, states, n, random, shown)
        # An angle whose branch cut was never met, as that of a bond, is taken to have none.
        if verdict or (verdict is None and not shown and graph.nodes[node].op != ca.OP_ATAN2):
            return True
    return False


def _switches(graph: Graph, n: int, *, angles: bool) -> list[int]:
    """The nodes that jump as the first n inputs change."""
    moving: set[int] = set()
    for k, node in enumerate(graph.nodes):
        if (node.op == ca.OP_INPUT and node.value < n) or (moving & set(node.operands) and not graph.holds(node)):
            moving.add(k)
    # A test for equality holds at single points, so what only feeds one cannot matter.
    felt = set(graph.outputs)
    for k in sorted(moving, reverse=True):
        if k in felt and graph.nodes[k].op not in (ca.OP_EQ, ca.OP_NE):
            felt.update(graph.nodes[k].operands)
    kinds = _SWITCHES if angles else _SWITCHES - {ca.OP_ATAN2}
    return [k for k in sorted(moving & felt) if graph.nodes[k].op in kinds]


def _forcing(graph: Graph, x: SX, switches: list[int]) -> Any:
    """The function of (x, number, side) that gives that switch's setting, and the value with it set to `side`."""
    number, side = Symbol(ca.SX.sym("number")), Symbol(ca.SX.sym("side"))
    settings = []

    def force(k: int, operands: list[Symbol], value: Symbol) -> Any:
        chosen = number == switches.index(k)
        setting, forced = _branch(graph.nodes[k].op, operands, value, side)
        settings.append(np.where(chosen, setting, 0.0))
        return np.where(chosen, forced, value)

    value = _with_switches(graph, graph.values(x), switches, force)
    return ca.Function("forcing", [x, number.sx, side.sx], [column([sum(settings), value])])


def _with_switches(graph: Graph, values: list[Symbol], switches: Collection[int], force: Callable[..., Any]) -> Any:
    """The graph's result from the same inputs, if `force(node, operands, value)` gives each switch's value."""
    values = list(values)
    for k, node in enumerate(graph.nodes):
        if operands := [values[i] for i in node.operands]:
            values[k] = operate(node.op, *operands)
            if k in switches:
                values[k] = Symbol(column(force(k, operands, values[k])))
    return values[graph.outputs[0]]


def _has_angles(term: TracedTerm | None) -> bool:
    """Whether an arctangent in it may wrap. Those of a joint do not, since its discrete states count the turns."""
    return term is None or term.taps is None or not term.taps.size


def _branch(op: int, operands: list[Any], value: Any, side: Any) -> tuple[Any, Any]:
    """The number of the branch that an operation is on, and its value on the branch `side`."""
    if op == ca.OP_FMOD:
        return np.floor((operands[0] - value) / operands[1] + 0.5), operands[0] - side * operands[1]
    if op in (ca.OP_COPYSIGN, ca.OP_ATAN2):
        return np.where(value < 0, -1.0, 1.0), side * abs(value)
    return value, side


@np.errstate(all="ignore")
def _jumps_across(
    at: Callable[..., Array], states: Array, n: int, random: np.random.Generator, shown: bool
) -> bool | None:
    """Whether the two branches of a switch differ where it switches, or None if that was never seen."""
    ends = states.copy()
    ends[:, :n] = random.permutation(states[:, :n])
    before, after = at(states)[0], at(ends)[0]
    pairs = np.flatnonzero(np.abs(after - before) > 0)[:_TRIALS]
    if not pairs.size:
        return None
    a, b, side = states[pairs], ends[pairs], before[pairs]
    direction = (b - a) / np.linalg.norm(b - a, axis=1, keepdims=True)
    for _ in range(_BISECTIONS):
        middle = (a + b) / 2
        same = (at(middle)[0] == side)[:, None]
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    other = at(b)[0]
    aside = 0.01 * np.linalg.norm(a[:, :n], axis=1, keepdims=True) * direction

    def gap(points: Array) -> Array:
        return np.asarray(np.abs(at(points, other)[1] - at(points, side)[1]))

    here, nearby = np.fmin(gap(a), gap(b)), np.fmax(gap(a - aside), gap(b + aside))
    if shown:  # another switch at the same place may make up for this one
        here = np.fmin(here, np.abs(at(b, other)[1] - at(a, side)[1]))
    noise = 1e3 * EPSILON * np.fmax(*(np.abs(at(x, side)[1]) for x in (a - aside, b + aside)))
    # Where another switch hides this one, the branches agree nearby too, and that shows nothing.
    return bool((here > 1e-6 * nearby + noise).any()) if (nearby > 0).any() else None


def _mismatch(term: BoundTerm, start: SX, end: SX, v: SX, t: SX) -> SX:
    """How far the term's branches at `start` and at `end` differ. That is about a jump's height, and zero if none."""
    own = {x.element_hash() for x in elements(term.q)}
    others = stacked([x for x in ca.symvar(term.value) if x.element_hash() not in own])
    graph = Graph(ca.vertcat(term.q, others), term.value)
    switches = set(_switches(graph, term.q.numel(), angles=_has_angles(term.traced)))
    ends = [graph.values(ca.vertcat(q, term.at(others, q, v, t))) for q in (start, end)]

    def gain(here: list[Symbol], there: list[Symbol]) -> SX:
        """The change in the term at one end, were it on the branches of the other."""

        def force(k: int, operands: list[Symbol], value: Symbol) -> Any:
            node = graph.nodes[k]
            side = _branch(node.op, [there[i] for i in node.operands], there[k], 0.0)[0]
            return _branch(node.op, operands, value, side)[1]

        return ca.SX(column(_with_switches(graph, here, switches, force) - here[graph.outputs[0]]))

    # A branch may be undefined beyond its switch.
    a, b = gain(*ends), -gain(*ends[::-1])
    a, b = (ca.if_else(is_finite(x), x, ca.if_else(is_finite(y), y, 0)) for x, y in ((a, b), (b, a)))
    # Across a kink the two have opposite signs. It then ranks below any jump, though a small one may hide in it.
    return ca.if_else(a * b > 0, ca.fmin(ca.fabs(a), ca.fabs(b)), 1e-9 * ca.fabs(a - b))


class JumpMonitor:
    """Keeps, for each instance of the terms, the step across which its branches differ most."""

    def __init__(self, terms: list[BoundTerm], previous: View, clock: View) -> None:
        memory = self._memory = clock.memory
        self._previous, self._started, self._clock = previous, memory.field(), clock
        self._then = memory.field()
        #: The excess, the time, the mean velocity, and the two ends of the step.
        self._records = {
            term: [memory.field(len(term.on), width) for width in (1, 1, *[term.q.numel()] * 3)] for term in terms
        }
        self._excesses = {
            term: memory.evaluator(_mismatch(term, start.x, end.x, v.x, t.x))
            for term, (_, t, v, start, end) in self._records.items()
        }
        self.fields = [previous, self._then, self._started, *chain(*self._records.values())]

    def follow(self, q: View) -> Program:
        calls: list[Program] = []
        for term, record in self._records.items():
            t, start, end = self._clock.x, self._previous[term.on].x, q[term.on].x
            v = ca.if_else(t != self._then.x, (end - start) / (t - self._then.x), 0)
            excess = _mismatch(term, start, end, v, t)
            worse = self._started.x * (excess > record[0].x)
            kept = {
                field: ca.if_else(worse, x, field.x)
                for field, x in zip(record, [excess, t, v, start, end], strict=True)
            }
            calls.append(self._memory.assign(kept))
        return [calls, Copy(self._previous, q), self._memory.assign({self._then: self._clock.x, self._started: 1})]

    def __call__(self, w: Array) -> str | None:
        for term, (excess, t, v, start, end) in self._records.items():
            if not excess.of(w).any():
                continue
            first, left = excess.of(w).copy(), self._closing_in(w, term, start, end)
            # Of a kink, nothing is left once the step has shrunk to a point.
            jumps = np.where(left > 1e-6 * first + self._noise(w, term, start, v, t), left, 0.0)
            if jumps.any():
                k = int(jumps.argmax())
                return (
                    f"Near t = {t.of(w)[k]:.6g} the run crossed a jump of {jumps[k]:.3g} in {term.name(k)}. A jump has "
                    "no gradient, so it exerted no force. Smooth it, as with np.tanh, or give it a dm.Event whose "
                    "handler changes the velocity."
                )
        return None

    def _closing_in(self, w: Array, term: BoundTerm, start: View, end: View) -> Array:
        """Bisect each recorded step towards the larger mismatch, and give what is left of that."""
        a, b = w[start.slots], w[end.slots]

        def excess(x: Array, y: Array) -> Array:
            w[start.slots], w[end.slots] = x, y
            return self._excesses[term](w)

        for _ in range(_BISECTIONS // 2):  # not down to the one number at which a sign is zero
            middle = (a + b) / 2
            earlier = excess(a, middle) >= excess(middle, b)
            a, b = np.where(earlier, a, middle), np.where(earlier, middle, b)
        return excess(a, b)[:, 0]

    def _noise(self, w: Array, term: BoundTerm, q: View, v: View, t: View) -> Array:
        with compiling():
            bound = round_off(term.at(term.value, q.x, v.x, t.x))
        return 1e3 * EPSILON * self._memory.evaluator(bound)(w)[:, 0]
