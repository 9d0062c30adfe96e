"""A controller's law as a list of operations, apart from the constants in it."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.lock import locked
from ..._compile.reuse import Recent, fingerprint
from ..._compile.tracing.agreement import Cause, Tracing
from ..._compile.tracing.graph import Graph, evaluate
from ..._compile.tracing.symbol import SX, Untraceable, elements, symbols
from ..._compile.tracing.trace import call, is_built_in, refusal
from ..._errors import ModelError
from ..._model.model import Model
from ..._problem.control import Controller
from .sample import Law

_NAME, _INSTEAD = "the controller's law", "Without traced=True, it runs as plain Python."
_REMEMBERS = f"The controller's law keeps a value from an earlier call. Keep it in state.memory. {_INSTEAD}"
_PROBES = 4
_POWERS = (ca.OP_POW, ca.OP_CONSTPOW)
#: Laws for other runs to use again. Their size is their number of operations.
_recent: Recent[TracedLaw] = Recent(200_000)
#: The package's own laws, which cannot change.
_built_in: WeakKeyDictionary[Controller, dict[Hashable, TracedLaw]] = WeakKeyDictionary()


class TracedLaw:
    """Laws that differ only in their `constants`, such as gains, have the same `form`, and so share a program."""

    def __init__(self, inputs: SX, result: SX, parts: Mapping[str, slice]) -> None:
        self._graph = graph = Graph.stored(inputs, result)
        nodes, self.size = graph.nodes, result.numel()
        self.constants: Array = np.array([node.value for node in nodes if node.op == ca.OP_CONST])
        # An exponent stays as it is, since a power has no derivative by it where x ≤ 0.
        exponents = [nodes[node.operands[1]].value for node in nodes if node.op in _POWERS]
        operations = [node.op if node.op == ca.OP_CONST else tuple(node) for node in nodes]
        self.form = hashlib.blake2b(repr((operations, exponents, graph.outputs)).encode(), digest_size=16).digest()
        read = {node.value for node in nodes if node.op == ca.OP_INPUT}
        #: The names of the readings that it depends on.
        self.read = [name for name, part in parts.items() if any(part.start <= k < part.stop for k in read)]

    def expression(self, readings: SX, constants: SX) -> SX:
        given, numbers, nodes = elements(readings), iter(elements(constants)), self._graph.nodes
        values: list[SX] = []
        for op, operands, value in nodes:
            if not operands:
                values.append(given[value] if op == ca.OP_INPUT else next(numbers))
            elif len(operands) == 1:
                values.append(ca.SX.unary(op, values[operands[0]]))
            else:
                last = nodes[operands[1]]
                fixed = op in _POWERS and last.op == ca.OP_CONST
                values.append(
                    ca.SX.binary(op, values[operands[0]], ca.SX(last.value) if fixed else values[operands[1]])
                )
        return ca.vertcat(*(values[k] for k in self._graph.outputs))


def traced_law(controller: Controller, model: Model) -> TracedLaw:
    """A user's law is traced for each run, so it reads what is outside it as the untraced law would."""
    law = Law(controller, model)
    with locked():
        if not is_built_in(law.function):
            return _traced(law)
        known, layout = _built_in.setdefault(controller, {}), (law.size, *model.parameters.items())
        return known.get(layout) or known.setdefault(layout, _traced(law))


def _traced(law: Law) -> TracedLaw:
    inputs, readings = _symbols(law.size)
    try:
        result, _ = call(law, _NAME, [readings], {})
    except ModelError as error:
        if not error.__cause__:
            raise
        raise ModelError(f"{error} {_INSTEAD}") from error.__cause__
    try:
        function = ca.Function("law", [inputs], [ca.densify(result)])
    except RuntimeError:  # it holds other symbols than those that it was given
        raise ModelError(_REMEMBERS) from None
    if not is_built_in(law.function):
        _require_agreement(law, Tracing(law, [readings], {}, inputs, result), function)
    key = fingerprint(function), *(part.stop for part in law.parts.values())
    return _recent.get(key, function.n_instructions(), lambda: TracedLaw(inputs, result, law.parts))


@lru_cache(maxsize=16)
def _symbols(count: int) -> tuple[SX, Any]:
    inputs = ca.SX.sym("x", count)
    return inputs, symbols(inputs, (count,))


def _met_a_symbol(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, Untraceable) or _met_a_symbol(error.__cause__ or error.__context__))


@np.errstate(all="ignore")
def _require_agreement(law: Law, tracing: Tracing, function: ca.Function) -> None:
    points = tracing.probes(_PROBES)
    for point, traced in zip(points, evaluate(function, points), strict=True):
        try:
            plain = law(point.copy())
        except Exception as error:
            if _met_a_symbol(error):
                raise ModelError(_REMEMBERS) from None
            continue  # a trial point may be no state that the law is meant for
        if (np.abs(plain - traced) <= 1e-9 * np.abs(traced)).all() or not (found := tracing.compare(point)):
            continue
        if found.cause is Cause.DIFFERS:
            raise ModelError(f"{refusal(found, _NAME, 'At a trial point')} {_INSTEAD}")
        raise ModelError(
            "The controller's law gives different results for the same state, so tracing would freeze a random number "
            "or a memory of earlier calls. Keep such values in state.memory, or give noise as "
            f"np.interp(state.t, times, noise). {_INSTEAD}"
        )
