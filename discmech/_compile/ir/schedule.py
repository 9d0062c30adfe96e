"""Turn one long straight-line computation into calls of a few small kernels: loop rerolling.

Array code on symbols gives the same arithmetic once for each entry. Here the graph is cut into small trees, and trees
of one shape become the instances of one kernel. So the machine code does not grow with the arrays.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..reuse import fingerprint, stored
from ..tracing.graph import Graph, Node, free_symbols
from ..tracing.symbol import SX, Untraceable, elements
from .kernel import Kernel, Slot, Store
from .memory import Call, Memory, View
from .program import Program

#: The most operations in all, and the number after which a tree is cut.
_MOST_OPERATIONS, _TREE = 1_000_000, 24
#: In place of an operation: a node that puts its operand in the slot that is its value.
_STORE = -1
_LOAD, _CONSTANT = (ca.OP_INPUT,), (ca.OP_CONST,)


class _Tree(NamedTuple):
    """`shape` nests the operations. Its leaves are the `slots` and the `constants`, each in order."""

    shape: tuple[Any, ...]
    slots: tuple[int, ...] = ()
    constants: tuple[float, ...] = ()
    size: int = 0
    #: It reads only the results of trees with lower levels.
    level: int = 0


class _Group(NamedTuple):
    """Trees of one shape that are computed together in the assignment `place`, with a row for each."""

    place: int
    shape: tuple[Any, ...]
    slots: Indices
    constants: Array


class Schedule:
    """Assignments to whole fields, between which other programs may execute. What they share is computed once.

    Their expressions read fields through `read`. Such a field keeps its value, except between the turns of a `loop`.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._assignments: list[tuple[View, SX, list[Program]]] = []
        #: Of each loop: the assignment before it, its last one, and the first slot that was reserved in it.
        self._loops: list[tuple[int, int, int]] = []
        self._kernels: dict[Any, Kernel] = {}

    def read(self, field: View) -> SX:
        """All of a field's numbers, as one column."""
        return field.whole().x

    def assign(self, field: View, value: SX) -> Program:
        """The program that sets the field. It is empty until `finish`."""
        assert value.numel() == field.size
        self._assignments.append((field, value, []))
        return self._assignments[-1][2]

    @contextmanager
    def loop(self) -> Iterator[None]:
        """The fields that are made meanwhile vary. What needs none of them is computed in the assignment before."""
        entry, size = len(self._assignments) - 1, self._memory.size
        yield
        self._loops.insert(0, (entry, len(self._assignments) - 1, size))

    def finish(self) -> None:
        values = ca.vertcat(*(value for _, value, _ in self._assignments))
        if (count := ca.n_nodes(values)) > _MOST_OPERATIONS:
            raise Untraceable(f"it takes {count:,} operations, and the limit is {_MOST_OPERATIONS:,}")
        inputs = free_symbols(values)
        if any(x.element_hash() not in self._memory.symbols for x in elements(inputs)):
            raise Untraceable("it uses a symbol that it has kept from an earlier call")
        reads = [
            int(view.slots[0, i]) for view, i in (self._memory.symbols[x.element_hash()] for x in elements(inputs))
        ]
        writes, free = [field.slots.ravel().tolist() for field, _, _ in self._assignments], self._memory.size
        key = "schedule", fingerprint(ca.Function("f", [inputs], [values])), reads, writes, self._loops, free
        groups, end = stored(key, lambda: _cut(*_nodes(Graph(inputs, values), reads, writes, self._loops), free))
        self._memory.reserve(end - free)
        for place, shape, slots, constants in groups:
            self._assignments[place][2].append(self._call(shape, slots, constants))

    def _call(self, shape: tuple[Any, ...], slots: Indices, constants: Array) -> Call:
        """Each row of `slots` ends with that of the result. Constants that differ between rows are loaded."""
        same = (constants == constants[0]).all(axis=0)
        fixed = tuple(x if alike else None for x, alike in zip(constants[0].tolist(), same, strict=True))
        offsets = slots if same.all() else np.hstack([self._memory.constant(constants[:, ~same]).slots, slots])
        if (shape, fixed) not in self._kernels:
            self._kernels[shape, fixed] = _kernel(shape, fixed, offsets.shape[1] - 1)
        return Call(self._kernels[shape, fixed], offsets)


def _nodes(
    graph: Graph, reads: Sequence[int], writes: Sequence[Sequence[int]], loops: Sequence[tuple[int, int, int]]
) -> tuple[list[Node], list[int]]:
    """The operations, with each input's slot as its value, and the assignment in which each is computed."""
    nodes = [node._replace(value=reads[node.value]) if node.op == ca.OP_INPUT else node for node in graph.nodes]
    places, outputs = [len(writes)] * len(nodes), iter(graph.outputs)
    for place, slots in enumerate(writes):
        nodes += [Node(_STORE, (next(outputs),), slot) for slot in slots]
        places += [place] * len(slots)
    newest: list[int] = []
    for op, operands, value in nodes:
        newest.append(value if op == ca.OP_INPUT else max([newest[i] for i in operands], default=0))
    for k in reversed(range(len(nodes))):
        for entry, last, size in loops if nodes[k].op != _STORE else ():
            if entry < places[k] <= last and newest[k] < size:
                places[k] = entry
        for i in nodes[k].operands:
            places[i] = min(places[i], places[k])
    return nodes, places


def _cut(nodes: Sequence[Node], places: Sequence[int], free: int) -> tuple[list[_Group], int]:
    """The groups in order, and the end of the slots from `free` on in which they pass their results."""
    uses = Counter(operand for node in nodes for operand in node.operands)
    crossing = {i for node, place in zip(nodes, places, strict=True) for i in node.operands if places[i] != place}
    groups: dict[tuple[int, int, Any], list[tuple[_Tree, int]]] = defaultdict(list)
    trees: list[_Tree] = []
    for k, (op, operands, value) in enumerate(nodes):
        if not operands:
            trees.append(_Tree(_LOAD, (value,)) if op == ca.OP_INPUT else _Tree(_CONSTANT, (), (value,)))
            continue
        parts = [trees[i] for i in operands]
        if op in (ca.OP_POW, ca.OP_CONSTPOW) and parts[1].shape is _CONSTANT:
            parts[1] = _Tree((ca.OP_CONST, *parts[1].constants))  # a power has no derivative by it where x ≤ 0
        shapes, slots, constants, sizes, levels = zip(*parts, strict=True)
        tree = _Tree((op, *shapes), sum(slots, ()), sum(constants, ()), 1 + sum(sizes), max(levels))
        if op == _STORE or uses[k] > 1 or k in crossing or tree.size > _TREE:
            slot, free = (value, free) if op == _STORE else (free, free + 1)
            groups[places[k], tree.level, tree.shape].append((tree, slot))
            tree = _Tree(_LOAD, (slot,), level=tree.level + 1)
        trees.append(tree)
    result = []
    for (place, _, shape), members in sorted(groups.items(), key=lambda group: group[0][:2]):
        table = np.array([(*tree.slots, slot) for tree, slot in members], dtype=np.int64)
        result.append(_Group(place, shape, table, np.array([tree.constants for tree, _ in members])))
    return result, free


def _kernel(shape: tuple[Any, ...], fixed: tuple[float | None, ...], count: int) -> Kernel:
    inputs, varying = ca.SX.sym("x", count), fixed.count(None)
    table, loads = iter(elements(inputs)[:varying]), iter(elements(inputs)[varying:])
    constants = (next(table) if x is None else ca.SX(x) for x in fixed)

    def expression(op: int, *parts: Any) -> SX:
        if op == ca.OP_INPUT:
            return next(loads)
        if op == ca.OP_CONST:
            return ca.SX(*parts) if parts else next(constants)
        x, *y = (expression(*part) for part in parts)
        return x if op == _STORE else ca.SX.binary(op, x, y[0]) if y else ca.SX.unary(op, x)

    reads = [Slot(argument, 0) for argument in range(count)]
    return Kernel(inputs, reads, expression(*shape), [Store(Slot(count, 0), adds=False)], range(count + 1))
