"""Expressions as a list of operations, and the passes over it that CasADi does not offer."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from ..._checks import Array
from ..clock import report
from ..lock import locked
from ..reuse import Recent, fingerprint, stored
from .symbol import SX, Symbol, choose, column, dense, elements, stacked

#: Operations whose result is constant between jumps.
STEPS = {ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE, ca.OP_NOT, ca.OP_AND, ca.OP_OR}
STEPS |= {ca.OP_SIGN, ca.OP_FLOOR, ca.OP_CEIL}
LOWEST = float(np.finfo(float).min)
#: A product with this is a whole number already, unless the other factor is below 1e-44.
_HOLD = 2.0**200
#: Bounds on rounding errors for other models to use again. Their size is that of the expressions that they bound.
_bounds: Recent[ca.Function] = Recent(50_000)


class Node(NamedTuple):
    """An operation on earlier nodes. `value` is a constant's number or an input's index."""

    op: int
    operands: tuple[int, ...] = ()
    value: Any = None


def simplified(inputs: SX, outputs: SX) -> ca.Function:
    """The function in which no subexpression is repeated, and each work slot is one node."""
    return ca.Function("f", [inputs], [ca.cse(dense(outputs))], {"live_variables": False})


class Graph:
    """The operations that compute the column `outputs` from the column of symbols `inputs`."""

    def __init__(self, inputs: SX, outputs: SX) -> None:
        function = simplified(inputs, outputs)
        self.nodes: list[Node] = []
        self.outputs = [0] * outputs.numel()
        # No slot is used twice, and CasADi gives them out in order, so a slot's number is that of its node.
        operation, read, append = function.instruction_id, function.instruction_input, self.nodes.append
        for k in range(function.n_instructions()):
            if (op := operation(k)) == ca.OP_OUTPUT:
                self.outputs[function.instruction_output(k)[1]] = read(k)[0]
            elif op == ca.OP_INPUT:
                append(Node(op, (), read(k)[1]))
            elif op == ca.OP_CONST:
                append(Node(op, (), function.instruction_constant(k)))
            else:
                append(Node(op, tuple(read(k))))
        assert function.sz_w() == len(self.nodes)

    @classmethod
    def stored(cls, inputs: SX, outputs: SX) -> Graph:
        """The same, by way of the cache on disk."""
        return stored(("graph", fingerprint(ca.Function("f", [inputs], [outputs]))), lambda: cls(inputs, outputs))

    def holds(self, node: Node) -> bool:
        """Whether the node comes from `held`."""
        factors = self.nodes[node.operands[0]].operands if node.op == ca.OP_FLOOR else ()
        return any(self.nodes[i].value == _HOLD for i in factors)

    def values(self, inputs: SX) -> list[Symbol]:
        """Every node's expression, with `inputs` in place of the graph's own."""
        entries = elements(dense(inputs))
        values: list[Symbol] = []
        for node in self.nodes:
            if node.op == ca.OP_INPUT:
                values.append(Symbol(entries[node.value]))
            elif node.op == ca.OP_CONST:
                values.append(Symbol(ca.SX(node.value)))
            else:
                values.append(operate(node.op, *(values[i] for i in node.operands)))
        return values


def operate(op: int, *operands: Symbol) -> Symbol:
    return Symbol((ca.SX.unary if len(operands) == 1 else ca.SX.binary)(op, *(x.sx for x in operands)))


def partials(op: int, *operands: Symbol) -> list[Symbol]:
    """An operation's derivative by each of its operands."""
    return [Symbol(d) for d in _partials(op, len(operands)).call([x.sx for x in operands])]


@cache
def _partials(op: int, arity: int) -> Any:
    operands = elements(ca.SX.sym("x", arity))
    result = operate(op, *map(Symbol, operands)).sx
    return ca.Function("partials", operands, [ca.densify(ca.jacobian(result, x)) for x in operands])


def free_symbols(expression: SX) -> SX:
    return stacked(ca.symvar(expression))


def read_by(expression: SX, candidates: SX) -> list[int]:
    """Which of the candidate symbols the expression holds."""
    present = {symbol.element_hash() for symbol in ca.symvar(expression)}
    return [k for k, symbol in enumerate(elements(candidates)) if symbol.element_hash() in present]


def is_finite(x: SX) -> SX:
    return ca.fabs(x) < np.inf


def rounded(x: SX) -> SX:
    """`x` itself, hidden from CasADi's algebra, which would turn (a + b) - a into b."""
    return ca.fmax(x, LOWEST)


def held(x: SX) -> SX:
    """`x` itself, as a constant to derivatives and to divided differences."""
    return ca.floor(x * _HOLD) * (1 / _HOLD)


def holds_any(expression: SX) -> bool:
    graph = Graph(free_symbols(expression), expression)
    return any(map(graph.holds, graph.nodes))


def round_off(expression: SX) -> SX:
    """A first-order bound on the rounding error of each entry, in units of the machine epsilon.

    Every input, constant and intermediate result counts as wrong by its own size times epsilon.
    """
    inputs = free_symbols(expression)
    function = ca.Function("f", [inputs], [expression])
    key = "round-off", fingerprint(function)
    bound = _bounds.get(key, function.n_instructions(), lambda: stored(key, lambda: _bound(inputs, expression)))
    return bound(inputs)


def _bound(symbols: SX, expression: SX) -> Any:
    # On new symbols, so that its first caller gets the same expression as any later one.
    inputs = ca.SX.sym("x", symbols.numel())
    return ca.Function("bound", [inputs], [_propagated(Graph(symbols, expression), inputs)])


def uncached_round_off(expression: SX) -> SX:
    """`round_off`, for a caller that keeps what it makes of the result."""
    inputs = free_symbols(expression)
    return _propagated(Graph(inputs, expression), inputs)


def _propagated(graph: Graph, inputs: SX) -> SX:
    report("bounding rounding errors")
    values = graph.values(inputs)
    bounds: list[Any] = []
    size = cache(lambda k: abs(values[k]))
    for k, node in enumerate(graph.nodes):
        inherited = [bounds[i] for i in node.operands]
        operands = [values[i] for i in node.operands]
        if node.op in STEPS:
            bounds.append(0.0)
        elif node.op == ca.OP_IF_ELSE_ZERO:
            bounds.append(choose(operands[0], inherited[1], 0.0))
        elif node.op in (ca.OP_ADD, ca.OP_SUB, ca.OP_NEG) or not operands:
            bounds.append(sum(inherited[1:], inherited[0]) if operands else size(k))
        elif node.op == ca.OP_MUL:
            bounds.append(size(node.operands[1]) * inherited[0] + size(node.operands[0]) * inherited[1])
        else:
            slopes = partials(node.op, *operands)
            # An infinite slope, as of sqrt at zero, says nothing: leave it out.
            terms = [abs(slope) * bound for slope, bound in zip(slopes, inherited, strict=True)]
            bounds.append(sum((choose(term < np.inf, term, 0.0) for term in terms), size(k)))
    return column([bounds[i] for i in graph.outputs])


@lru_cache(maxsize=64)
def _mapped(function: ca.Function, rows: int) -> ca.Function:
    with locked():
        return function.map(rows)


def evaluate(function: ca.Function, *arguments: Array) -> Array:
    """Interpret a CasADi function of dense columns once for each row of the arguments."""
    rows = len(arguments[0])
    result = np.zeros((rows, function.nnz_out(0)))
    if result.size:
        buffer: Any  # CasADi's stubs give its methods an argument too many
        buffer, run = (_mapped(function, rows) if rows > 1 else function).buffer()
        held = [np.array(argument, dtype=np.float64, order="C").ravel() for argument in arguments]
        for i, argument in enumerate(held):
            if argument.size:
                buffer.set_arg(i, argument.data)
        buffer.set_res(0, result.reshape(-1).data)
        run()
    return result
