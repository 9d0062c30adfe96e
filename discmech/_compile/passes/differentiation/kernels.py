"""The derivative of one kernel, and the transpose of that.

Each operation's partial derivatives, which CasADi gives, label the edges of the kernel's graph. The tangent kernel
follows the edges forwards, and the adjoint kernel follows the same edges back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ...._checks import Indices
from ...ir.kernel import LIBRARY, STORES, Code, Kernel, Operation, Slot, Store, Tape
from ...reuse import Recent
from ...tracing.symbol import elements

Mask = NDArray[np.bool_]

_FORMULAS: dict[str, Callable[..., Any]] = {name: getattr(ca, name) for name in LIBRARY - {"pow"}}
_FORMULAS |= {"sqrt": ca.sqrt, "fabs": ca.fabs, "copysign": ca.copysign, "maximum": ca.fmax, "minimum": ca.fmin}
_FORMULAS |= {"fadd": ca.plus, "fsub": ca.minus, "fmul": ca.times, "fdiv": ca.rdivide, "pow": ca.power}
_FORMULAS |= {"fneg": lambda x: -x, "fma": lambda x, y, z: x * y + z}
#: Operations whose slope can be infinite where their value is not, and those whose value can be undefined.
_STEEP = frozenset({"sqrt", "pow", "asin", "acos", "acosh", "hypot", "atan2"})
_PARTIAL = _STEEP | {"fdiv", "log", "log1p", "atanh", "fmod", "exp", "expm1", "sinh", "cosh"}
#: A kernel's slopes are saved if loading them takes less than this share of the operations that compute them.
_SAVING = 0.8

_graphs: Recent[KernelGraph] = Recent(200_000)
_linearised: Recent[LinearKernel] = Recent(400_000)


class Derived(Kernel):
    """A kernel that was made from another's operations. It has only those of the `arguments` that it uses."""

    def __init__(self, operations: Sequence[Operation], *, rare: bool = False) -> None:
        accesses = ("load", *STORES)
        self.arguments = sorted({detail[0] for name, _, detail in operations if name in accesses})
        place = {argument: k for k, argument in enumerate(self.arguments)}
        renamed = [(name, x, (place[at[0]], at[1]) if name in accesses else at) for name, x, at in operations]
        Code.__init__(self, renamed, len(place))
        self.loads = [Slot(*at) for name, _, at in renamed if name == "load"]
        self.stores = [Store(Slot(*at), name == "add") for name, _, at in renamed if name in STORES]
        self.rare = rare


class KernelGraph:
    """What a kernel loads and stores, as rows of (argument, entry), and which stores depend on which loads.

    `values` and `slopes` have a row for each store and a column for each load. A dependence that is only through
    comparisons and roundings has no slope.
    """

    def __init__(self, kernel: Code) -> None:
        operations = kernel.operations
        self.load_operations = [k for k, (name, _, _) in enumerate(operations) if name == "load"]
        self.store_operations = [k for k, (name, _, _) in enumerate(operations) if name in STORES]
        self.loads, self.stores = (
            np.array([operations[k][2] for k in chosen], dtype=np.int64).reshape(-1, 2)
            for chosen in (self.load_operations, self.store_operations)
        )
        self.adds: Mask = np.array([operations[k][0] == "add" for k in self.store_operations], dtype=bool)
        self._values, slopes = [0] * len(operations), [0] * len(operations)
        for bit, k in enumerate(self.load_operations):
            self._values[k] = slopes[k] = 1 << bit
        for k, (name, operands, _) in enumerate(operations):
            for i in operands:
                self._values[k] |= self._values[i]
            for i in _smooth_operands(name, operands):
                slopes[k] |= slopes[i]
        self.values, self.slopes = (
            np.array([self._mask(bits[k]) for k in self.store_operations]).reshape(len(self.stores), len(self.loads))
            for bits in (self._values, slopes)
        )

    def _mask(self, bits: int) -> Mask:
        count = len(self.loads)
        packed = np.frombuffer(bits.to_bytes(count // 8 + 1, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=count, bitorder="little").astype(bool)


def graph_of(kernel: Code) -> KernelGraph:
    return _graphs.get(kernel.name, kernel.size, lambda: KernelGraph(kernel))


def _smooth_operands(name: str, operands: tuple[int, ...]) -> tuple[int, ...]:
    if name in ("select", "copysign"):
        return operands[1:] if name == "select" else operands[:1]
    return operands if name in _FORMULAS or name in STORES else ()


@cache
def _partials(name: str, arity: int) -> Sequence[Operation]:
    """Operations that load the operands from the first argument, and put the partial derivatives in the second."""
    x = ca.SX.sym("x", arity)
    slopes = ca.densify(ca.jacobian(_FORMULAS[name](*elements(x)), x).T)
    if name == "pow":  # a power of zero stays zero as its exponent changes, though the formula has log(0)
        slopes[1] = ca.if_else(x[0] == 0, 0, slopes[1])
    stores = [Store(Slot(1, k), adds=False) for k in range(arity)]
    return Kernel(x, [Slot(0, k) for k in range(arity)], slopes, stores, (0, 1)).operations


class _Edge(NamedTuple):
    """An operation's derivative gains that of the `operand`, times the `slope` if it has one, and the `sign`.

    With a `condition`, it does so only where that is `wanted`.
    """

    operand: int
    slope: int | None = None
    sign: int = 1
    condition: int | None = None
    wanted: bool = True


class LinearKernel:
    """The derivative of a kernel's `useful` stores by its `varied` loads.

    The linear kernels have the kernel's arguments, then the same again for the derivatives, and then one for saved
    values. They compute their slopes afresh, from the loads that they have `read` and from the `costly` values, which
    must be saved. Those are the results of library functions, and the slopes themselves if they take much work.
    """

    def __init__(self, kernel: Code, varied: Mask, useful: Mask) -> None:
        self._graph, self._arity = graph_of(kernel), kernel.arity
        self._tape = Tape()
        self._numbers: list[int] = []
        for name, operands, detail in kernel.operations:
            earlier = [self._numbers[k] for k in operands]
            if name in STORES:
                self._numbers.append(self._tape.access(name, detail, *earlier))
            else:
                self._numbers.append(self._tape.compute(name, *earlier, detail=detail))
        self._loads, self._stores = (
            np.array([self._numbers[k] for k in chosen], dtype=np.int64)
            for chosen in (self._graph.load_operations, self._graph.store_operations)
        )
        self._useful = self._stores[useful].tolist()
        self._edges = self._find_edges(set(self._loads[varied].tolist()))
        edges, operations = [x for some in self._edges.values() for x in some], self._tape.operations
        factors = [x for edge in edges for x in (edge.slope, edge.condition) if x is not None]
        costly = {k for k, (name, _, _) in enumerate(operations) if name in LIBRARY}
        slopes = costly | {x.slope for x in edges if x.slope is not None and operations[x.slope][1]}
        if len(self._closure(factors, until=slopes)) < _SAVING * len(self._closure(factors, until=costly)):
            costly = slopes
        needed = self._closure(factors, until=costly)
        self.costly = sorted(needed & costly)
        self.read: Mask = np.isin(self._loads, list(needed))
        #: The loads that the costly values are computed from.
        self.behind_costly: Mask = np.isin(self._loads, list(self._closure(self.costly)))
        self._codes: dict[Any, Derived] = {}

    def _closure(self, roots: Iterable[int], until: Collection[int] = ()) -> set[int]:
        found, operations = set(roots), self._tape.operations
        for k in range(max(found, default=-1), -1, -1):
            if k in found and k not in until:
                found.update(operations[k][1])
        return found

    def _find_edges(self, varied: set[int]) -> dict[int, list[_Edge]]:
        """Of each operation on a path from a varied load to a useful store, in order."""
        operations = list(self._tape.operations)
        for k, (name, operands, _) in enumerate(operations):
            if not varied.isdisjoint(_smooth_operands(name, operands)):
                varied.add(k)
        useful = set(self._useful)
        for k, (name, operands, _) in reversed(list(enumerate(operations))):
            if k in useful:
                useful.update(_smooth_operands(name, operands))
        edges = {}
        for k in sorted(varied & useful):
            name, operands, _ = operations[k]
            if name == "select":
                found = [_Edge(x, condition=operands[0], wanted=side == 0) for side, x in enumerate(operands[1:])]
            elif name in _FORMULAS:
                slopes = self._slopes(name, operands)
                found = [self._edge(*pair) for pair in zip(_smooth_operands(name, operands), slopes, strict=False)]
            else:
                found = [_Edge(x) for x in operands]
            edges[k] = [edge for edge in found if edge.operand in varied]
        return edges

    def _slopes(self, name: str, operands: tuple[int, ...]) -> list[int]:
        values: list[int] = []
        slopes = [0] * len(operands)
        for step, earlier, detail in _partials(name, len(operands)):
            if step == "put":
                slopes[detail[1]] = values[earlier[0]]
                values.append(-1)
            elif step == "load":
                values.append(operands[detail[1]])
            else:
                values.append(self._tape.compute(step, *(values[k] for k in earlier), detail=detail))
        return slopes

    def _edge(self, operand: int, slope: int) -> _Edge:
        name, operands, detail = self._tape.operations[slope]
        if name == "constant" and abs(value := float.fromhex(detail)) == 1:
            return _Edge(operand, sign=int(value))
        return _Edge(operand, operands[0], -1) if name == "fneg" else _Edge(operand, slope)

    def _saved(self, loads: Mask) -> dict[int, int]:
        """The entry of each value that is saved, if those `loads` are."""
        return {k: entry for entry, k in enumerate([*self._loads[loads].tolist(), *self.costly])}

    def _code(self, kind: str, build: Callable[[], Tape], rare: bool, *masks: Mask) -> Derived:
        key = kind, rare, *(mask.tobytes() for mask in masks)
        if key not in self._codes:
            self._codes[key] = Derived(build().operations, rare=rare)
        return self._codes[key]

    def primal(self, stores: Mask, saved: Mask, *, rare: bool) -> Derived:
        """The kernel with only those `stores`. It also saves the costly values and the `saved` loads."""

        def build() -> Tape:
            entries, tape = self._saved(saved), Tape()
            numbers: dict[int, int] = {}
            needed = sorted(self._closure([*self._stores[stores].tolist(), *entries]))
            # The slopes come after the stores, and must not load what those have changed.
            for k in sorted(needed, key=lambda k: self._tape.operations[k][0] in STORES):
                name, operands, detail = self._tape.operations[k]
                earlier = [numbers[i] for i in operands]
                if name in STORES:
                    tape.access(name, detail, *earlier)
                    continue
                numbers[k] = tape.compute(name, *earlier, detail=detail)
                if k in entries:
                    tape.access("put", (2 * self._arity, entries[k]), numbers[k])
            return tape

        return self._code("primal", build, rare, stores, saved)

    def linear(self, saved: Mask, *, transposed: bool, rare: bool) -> Derived:
        build = self._adjoint if transposed else self._tangent
        writer = _Writer(self._tape.operations, self._saved(saved), self._arity)
        return self._code(build.__name__, lambda: build(writer), rare, saved)

    def _tangent(self, writer: _Writer) -> Tape:
        operations = self._tape.operations
        changes: dict[int, int | None] = {}
        for k, edges in self._edges.items():
            total = None
            for edge in edges:
                name, _, slot = operations[edge.operand]
                change = writer.load_derivative(slot) if name == "load" else changes[edge.operand]
                total = writer.gain(total, edge, change, guarded=operations[k][0] in _STEEP)
            changes[k] = total
        for k in self._useful:
            writer.store_derivative(operations[k][0], operations[k][2], changes.get(k))
        return writer.tape

    def _adjoint(self, writer: _Writer) -> Tape:
        operations, undefined = self._tape.operations, self._may_be_undefined()
        adjoints: dict[int, int | None] = defaultdict(lambda: None)
        # A branch that is not taken gets an adjoint of zero, but its slopes may be NaN.
        branched: set[int] = set()
        for k, edges in reversed(self._edges.items()):
            name, _, slot = operations[k]
            adjoint = writer.load_derivative(slot) if name in STORES else adjoints[k]
            for edge in edges:
                guarded = name in _STEEP or (k in branched and edge.slope in undefined)
                adjoints[edge.operand] = writer.gain(adjoints[edge.operand], edge, adjoint, guarded=guarded)
                if k in branched or name == "select":
                    branched.add(edge.operand)
        loaded = {operations[k][2]: adjoints[k] for k in self._edges if operations[k][0] == "load"}
        for name, _, slot in (operations[k] for k in self._useful):
            if name == "put":
                writer.store_derivative("put", slot, loaded.pop(slot, None))
        for slot, adjoint in loaded.items():
            writer.store_derivative("add", slot, adjoint)
        return writer.tape

    def _may_be_undefined(self) -> set[int]:
        found: set[int] = set()
        for k, (name, operands, _) in enumerate(self._tape.operations):
            if name in _PARTIAL or not found.isdisjoint(operands):
                found.add(k)
        return found


def linearised(kernel: Code, varied: Mask, useful: Mask) -> LinearKernel:
    key = kernel.name, varied.tobytes(), useful.tobytes()
    return _linearised.get(key, kernel.size, lambda: LinearKernel(kernel, varied, useful))


class _Writer:
    """Writes a linear kernel. Each value of the `primal` operations is computed or loaded when it is first needed."""

    def __init__(self, primal: Sequence[Operation], saved: Mapping[int, int], arity: int) -> None:
        self.tape, self._primal, self._saved, self._arity = Tape(), primal, saved, arity
        self._values: dict[int, int] = {}

    def _value(self, wanted: int) -> int:
        waiting, values = [wanted], self._values
        while wanted not in values:
            name, operands, detail = self._primal[k := waiting[-1]]
            if k in self._saved:
                name, operands, detail = "load", (), (2 * self._arity, self._saved[k])
            if missing := [i for i in operands if i not in values]:
                waiting += missing
            else:
                values[waiting.pop()] = self.tape.compute(name, *(values[i] for i in operands), detail=detail)
        return values[wanted]

    def load_derivative(self, slot: tuple[int, int]) -> int:
        return self.tape.compute("load", detail=(self._arity + slot[0], slot[1]))

    def store_derivative(self, name: str, slot: tuple[int, int], value: int | None) -> None:
        if value is not None or name == "put":
            self.tape.access(name, (self._arity + slot[0], slot[1]), self.tape.constant(0) if value is None else value)

    def gain(self, total: int | None, edge: _Edge, x: int | None, *, guarded: bool) -> int | None:
        """The total with what the edge makes of x. If `guarded`, zero times any slope is zero."""
        if x is None:
            return total
        tape, compute = self.tape, self.tape.compute
        if edge.condition is not None:
            sides = (x, tape.constant(0)) if edge.wanted else (tape.constant(0), x)
            x = compute("select", self._value(edge.condition), *sides)
        if edge.slope is not None:
            slope = self._value(edge.slope)
            if guarded:
                x = compute("select", compute("une", x, tape.constant(0)), compute("fmul", slope, x), tape.constant(0))
            elif total is None:
                x = compute("fmul", slope, x)
            else:
                return compute("fma", slope if edge.sign > 0 else compute("fneg", slope), x, total)
        if total is None:
            return x if edge.sign > 0 else compute("fneg", x)
        return compute("fadd" if edge.sign > 0 else "fsub", total, x)


def slots_at(offsets: Indices, places: Indices) -> Indices:
    """For each instance, the slot of each (argument, entry)."""
    slots: Indices = offsets[:, places[:, 0]] + places[:, 1]
    return slots
