"""A kernel: straight-line arithmetic on rows of the workspace.

Its operations fix every rounding, down to which products join a sum. So however they are later merged or
spread over vector lanes, the results keep their bits.
"""

from __future__ import annotations

import hashlib
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias, cast

import casadi as ca

from ..clock import report
from ..lock import locked
from ..reuse import Recent, fingerprint, stored
from ..tracing.graph import LOWEST, Graph, Node, simplified
from ..tracing.symbol import SX

#: A name, the indices of earlier operations, and a detail: the (argument, entry) of a "load", "put" or "add",
#: or the exact text of a "constant".
Operation: TypeAlias = tuple[str, tuple[int, ...], Any]
STORES = ("put", "add")

_FUNCTIONS = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf pow atan2 hypot fmod"
#: The operations that call the C library.
LIBRARY = frozenset(_FUNCTIONS.split())
_NAMES = {getattr(ca, f"OP_{name.upper()}"): name for name in (*LIBRARY, "sqrt", "fabs", "floor", "ceil", "copysign")}
_NAMES |= {ca.OP_ADD: "fadd", ca.OP_SUB: "fsub", ca.OP_MUL: "fmul", ca.OP_DIV: "fdiv", ca.OP_NEG: "fneg"}
# Unlike fmax and fmin, these pass NaN on.
_NAMES |= {ca.OP_CONSTPOW: "pow", ca.OP_FMAX: "maximum", ca.OP_FMIN: "minimum"}
_COMPARISONS = {ca.OP_LT: "olt", ca.OP_LE: "ole", ca.OP_EQ: "oeq", ca.OP_NE: "une"}


class Slot(NamedTuple):
    """An entry of one of a kernel's arguments."""

    argument: int
    entry: int


class Store(NamedTuple):
    slot: Slot
    adds: bool


class Code:
    """Operations, in order, on `arity` arguments. A call runs them once for each row of a table of offsets."""

    def __init__(self, operations: Sequence[Operation], arity: int) -> None:
        self.operations, self.arity, self.size = operations, arity, len(operations)
        #: Whether it runs so seldom that compiling it quickly matters more.
        self.rare = False
        #: Kernels that do the same arithmetic share a name, and so their machine code.
        self.name = "k" + hashlib.blake2b(repr((arity, operations)).encode(), digest_size=16).hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        """The operations are packed apart, since a kernel whose machine code is on disk seldom needs them."""
        packed = pickle.dumps(self.operations, pickle.HIGHEST_PROTOCOL)
        return {name: value for name, value in vars(self).items() if name != "operations"} | {"_packed": packed}

    @cached_property
    def operations(self) -> Sequence[Operation]:
        return cast(Sequence[Operation], pickle.loads(vars(self)["_packed"]))


class Kernel(Code):
    """Load `inputs` from the slots `loads`, and put `outputs` where `stores` says.

    Arguments with the same `regions` label may overlap, row for row. Every load sees the workspace as
    it was before the instance began.

    With a `derive`, the outputs are what it makes of the given ones. It is called only if the kernel is new. Its
    name stands for it in the cache, so it must be a function of this package that depends on nothing else.
    """

    def __init__(
        self,
        inputs: SX,
        loads: Sequence[Slot],
        outputs: SX,
        stores: Sequence[Store],
        regions: Sequence[Hashable],
        derive: Callable[[SX], SX] | None = None,
    ) -> None:
        self.loads, self.stores, self.regions = loads, stores, regions
        labels: dict[Hashable, int] = {}
        overlaps = tuple(labels.setdefault(region, len(labels)) for region in regions)
        function = ca.Function("f", [inputs], [outputs])
        key = "kernel", fingerprint(function), tuple(loads), tuple(stores), overlaps, derive and derive.__name__

        def results() -> SX:
            return derive(outputs) if derive else outputs

        def select() -> Code:
            report(f"simplifying {function.n_instructions():,} operations")
            return Code(_Selection(Graph(inputs, results()), loads, stores, overlaps).operations, len(regions))

        code, self._function = _kernels.get(
            key, function.n_instructions(), lambda: (stored(key, select), cache(lambda: simplified(inputs, results())))
        )
        vars(self).update(vars(code))

    @property
    def function(self) -> ca.Function:
        """What it computes from what it loads."""
        with locked():
            return self._function()


#: Kernels for other models to use again. Their size is their number of operations.
_kernels: Recent[tuple[Code, Callable[[], ca.Function]]] = Recent(200_000)


class Tape:
    """A list of operations that grows. Arithmetic that is on it already is not repeated."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._known: dict[Operation, int] = {}

    def access(self, name: str, slot: tuple[int, int], *operands: int) -> int:
        self.operations.append((name, operands, tuple(slot)))
        return len(self.operations) - 1

    def compute(self, name: str, *operands: int, detail: Any = None) -> int:
        operation = name, operands, detail
        index = self._known.setdefault(operation, len(self.operations))
        if index == len(self.operations):
            self.operations.append(operation)
        return index

    def constant(self, value: float) -> int:
        return self.compute("constant", detail=float(value).hex())

    def truth(self, condition: int) -> int:
        return self.compute("select", condition, self.constant(1), self.constant(0))

    def nonzero(self, x: int) -> int:
        name, operands, _ = self.operations[x]
        if name == "select" and operands[1:] == (self.constant(1), self.constant(0)):
            return operands[0]
        return self.compute("une", x, self.constant(0))


class _Selection(Tape):
    """The operations of a graph, which load each input late and store each output early."""

    def __init__(
        self, graph: Graph, loads: Sequence[Slot], stores: Sequence[Store], regions: Sequence[Hashable]
    ) -> None:
        super().__init__()
        self._nodes, self._loads = graph.nodes, loads
        self._values: dict[int, int] = {}
        uses = Counter([i for node in graph.nodes for i in node.operands] + graph.outputs)
        #: The products that can wait for their one user, to join a multiply-add.
        self._waiting = {k for k, node in enumerate(graph.nodes) if node.op in (ca.OP_MUL, ca.OP_SQ) and uses[k] == 1}

        readers, results = defaultdict(list), defaultdict(list)
        for k, node in enumerate(graph.nodes):
            if node.op == ca.OP_INPUT:
                slot = loads[node.value]
                readers[regions[slot.argument], slot.entry].append(k)
        for k, store in zip(graph.outputs, stores, strict=True):
            results[k].append(store)

        for k, node in enumerate(graph.nodes):
            if k in self._waiting:
                for factor in node.operands:
                    if factor in self._waiting:
                        self._value(factor)
            elif node.operands:
                self._value(k)
            for slot, adds in results.get(k, ()):
                value = self._value(k)
                for reader in readers[regions[slot.argument], slot.entry]:
                    self._value(reader)
                self.access("add" if adds else "put", slot, value)

    def _value(self, k: int) -> int:
        if k not in self._values:
            self._values[k] = self._select(self._nodes[k])
        return self._values[k]

    def _multiply_add(self, node: Node) -> int | None:
        for side in (1, 0):
            product, other = node.operands[side], node.operands[1 - side]
            if product in self._waiting:
                factors = self._nodes[product].operands
                x, y, z = self._value(factors[0]), self._value(factors[-1]), self._value(other)
                if node.op == ca.OP_SUB and side == 1:
                    x = self.compute("fneg", x)
                elif node.op == ca.OP_SUB:
                    z = self.compute("fneg", z)
                return self.compute("fma", x, y, z)
        return None

    def _select(self, node: Node) -> int:
        op = node.op
        if op == ca.OP_CONST:
            return self.constant(node.value)
        if op == ca.OP_INPUT:
            return self.access("load", self._loads[node.value])
        if op in (ca.OP_ADD, ca.OP_SUB) and (fused := self._multiply_add(node)) is not None:
            return fused
        if op == ca.OP_FMAX and self._nodes[node.operands[1]].value == LOWEST:
            return self._value(node.operands[0])  # from `rounded`, which has done its work by now
        operands = [self._value(k) for k in node.operands]
        if op in _NAMES:
            return self.compute(_NAMES[op], *operands)
        x, y = operands[0], operands[-1]
        if op in _COMPARISONS:
            return self.truth(self.compute(_COMPARISONS[op], x, y))
        match op:
            case ca.OP_SQ:
                return self.compute("fmul", x, x)
            case ca.OP_TWICE:
                return self.compute("fadd", x, x)
            case ca.OP_INV:
                return self.compute("fdiv", self.constant(1), x)
            case ca.OP_NOT:
                return self.truth(self.compute("oeq", x, self.constant(0)))
            case ca.OP_AND | ca.OP_OR:
                return self.truth(self.compute("and" if op == ca.OP_AND else "or", self.nonzero(x), self.nonzero(y)))
            case ca.OP_IF_ELSE_ZERO:
                return self.compute("select", self.nonzero(x), y, self.constant(0))
            case ca.OP_SIGN:
                unit = self.compute("copysign", self.constant(1), x)
                return self.compute("select", self.compute("one", x, self.constant(0)), unit, x)
        raise NotImplementedError(f"CasADi's operation {op} has no machine code here.")
