"""Each kind of instruction, as differentiation sees it.

A slot is *varied* if it depends on an input, and *useful* if an output depends on it. `vary` carries the first
property forwards through a node, and `mark` carries the second back. Only what has both gets a derivative.
Then `plan` goes back once more, and finds which of the program's own values must be computed again for that.

The derivative of a slot that is not varied is rubbish, so a node clears it before use. The adjoint of a slot that is
not useful is zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...._checks import Indices
from ...ir.failures import Failure
from ...ir.memory import Call, Memory, View
from ...ir.program import Batch, Copy, If, Program, Stop
from .dataflow import NO_SLOTS, Accesses, Dataflow, Footprint, clear, copy, copy_transposed, tables
from .kernels import Derived, Mask, graph_of, linearised


class NoDerivative(Failure):
    """The program came to something that cannot be differentiated."""


@dataclass
class Plan:
    """The state of the last pass. The derivative of a slot is `shift` further on, and `memory` has room beyond those.

    A slot is `live` if the rest of the replay or the derivative reads its value, and `overwritten` if the rest of the
    replay may change it.
    """

    memory: Memory
    shift: int
    live: Mask
    overwritten: Mask
    #: Where the program must leave the solutions of its roots for the replay.
    recorded: list[Indices] = field(default_factory=list)

    def reserve(self, count: int) -> Indices:
        return self.memory.reserve(count) + np.arange(count)

    def zero(self, slots: Indices) -> Program:
        """Clear their derivatives. That is its own transpose."""
        return clear(self.memory, np.unique(slots) + self.shift)

    def refusal(self, cause: str) -> Program:
        flag = self.memory.field()
        return [self.memory.assign({flag: 1}), Stop(flag, lambda w: NoDerivative(cause))]


class Node:
    """One place in a program. `record` is what executes there. After `plan`, `replay` is what the derivative needs."""

    def __init__(self, record: Program) -> None:
        self.record = record
        self.replay: Program = []
        #: After `mark`: whether it has anything to do to derivatives.
        self.active = False

    def vary(self, varied: Mask) -> None:
        """Update the mask, from before the node to after it."""

    def mark(self, useful: Mask) -> None:
        """Update the mask, from after the node to before it."""

    def plan(self, plan: Plan) -> None:
        """Likewise for the plan's masks."""

    def linear(self, plan: Plan, *, transposed: bool) -> Program:
        """The derivative or its transpose, which may execute any number of times after the whole replay."""
        return []


class Series(Node):
    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__([node.record for node in nodes])
        self._nodes = nodes

    def vary(self, varied: Mask) -> None:
        for node in self._nodes:
            node.vary(varied)

    def mark(self, useful: Mask) -> None:
        for node in reversed(self._nodes):
            node.mark(useful)
        self.active = any(node.active for node in self._nodes)

    def plan(self, plan: Plan) -> None:
        for node in reversed(self._nodes):
            node.plan(plan)
        self.record, self.replay = [node.record for node in self._nodes], [node.replay for node in self._nodes]

    def linear(self, plan: Plan, *, transposed: bool) -> Program:
        return [node.linear(plan, transposed=transposed) for node in self._nodes[:: -1 if transposed else 1]]


class KernelCall(Node):
    """A load or a store has a derivative in all instances or in none.

    Unless it is `evaluated`, it is a linear map that acts on derivatives alone. `passive` slots are never varied.
    """

    def __init__(self, call: Call, accesses: Accesses, passive: Mask, *, evaluated: bool) -> None:
        super().__init__(call)
        self._call, self._x, self._graph, self._evaluated = call, accesses, accesses.graph, evaluated
        self._passive = accesses.stores[passive[accesses.stores]]

    def vary(self, varied: Mask) -> None:
        x, graph = self._x, self._graph
        self._was_varied = varied[x.loads], varied[x.stores]
        loads = (self._was_varied[0] & x.exposed_loads).any(axis=0)
        stores = graph.slopes @ loads
        if x.chained:
            # Here a later instance may load a derivative that is zero, so that must be stored too.
            while True:
                varied[x.stores[:, stores]] = True
                loads = varied[x.loads].any(axis=0)
                more = graph.slopes @ loads | (~graph.adds & np.isin(x.stores, x.loads[:, loads]).any(axis=0))
                if not (more & ~stores).any():
                    break
                stores |= more
        self._varied_loads, self._varied_stores = loads, stores
        varied[x.puts] = False
        varied[x.stores[:, stores]] = True
        varied[self._passive] = False

    def _needed(self, after: Mask, candidates: Mask, reads: Mask, loads: Mask) -> tuple[Mask, Mask]:
        """The `candidates` whose stores are needed after the call, and the `loads` with those that they read."""
        x = self._x
        stores = candidates & after[x.stores].any(axis=0)
        while True:
            loads = loads | stores @ reads
            more = candidates & np.isin(x.stores, x.loads[:, loads]).any(axis=0) if x.chained else stores
            if not (more & ~stores).any():
                return stores, loads
            stores = stores | more

    def mark(self, useful: Mask) -> None:
        x, slopes = self._x, self._graph.slopes & self._varied_loads
        self._stores, self._loads = self._needed(useful, self._varied_stores, slopes, np.zeros_like(self._varied_loads))
        read, added = x.exposed_loads & self._loads, x.exposed_adds & self._stores
        read_zeros, added_zeros = x.loads[read & ~self._was_varied[0]], x.stores[added & ~self._was_varied[1]]
        self._zeros = np.concatenate([read_zeros, added_zeros])
        useful[x.puts] = False
        useful[x.loads[read]] = True
        useful[self._zeros] = False
        self.active = bool(self._stores.any())

    def plan(self, plan: Plan) -> None:
        x, call = self._x, self._call
        stores = np.full(len(self._stores), self._evaluated)
        if not self.active and not (stores & plan.live[x.stores].any(axis=0)).any():
            return
        self._kernel = kernel = linearised(call.kernel, self._loads, self._stores)
        self._saved = kernel.read & (plan.overwritten[x.loads].any(axis=0) | (x.spoilt & self._evaluated))
        stores, loads = self._needed(plan.live, stores, self._graph.values, kernel.read | kernel.behind_costly)
        width = int(self._saved.sum()) + len(kernel.costly)
        room = plan.memory.reserve(len(call.offsets) * width) + width * np.arange(len(call.offsets))
        self._offsets = np.column_stack([call.offsets, call.offsets + plan.shift, room])
        if stores.all() and not width:
            self.replay = call
        elif stores.any() or width:
            self.replay = _call(kernel.primal(stores, self._saved, rare=call.kernel.rare), self._offsets)
        if self._evaluated:
            plan.live[x.puts] = False
            plan.overwritten[x.stores[:, stores]] = True
        plan.live[x.loads[(x.exposed_loads | (not self._evaluated)) & loads]] = True

    def linear(self, plan: Plan, *, transposed: bool) -> Program:
        if not self.active:
            return []
        kernel = self._kernel.linear(self._saved, transposed=transposed, rare=self._call.kernel.rare)
        call, zeros = _call(kernel, self._offsets[:: -1 if transposed else 1]), plan.zero(self._zeros)
        return [call, zeros] if transposed else [zeros, call]


def _call(kernel: Derived, offsets: Indices) -> Program:
    return Call(kernel, offsets[:, kernel.arguments]) if kernel.stores else []


class Move(Node):
    """Copies the `sources` to the `targets`, or without sources clears them."""

    def __init__(self, record: Program, targets: Indices, sources: Indices | None, passive: Mask, *, evaluated: bool):
        super().__init__(record)
        self._targets, self._sources, self._evaluated = targets, sources, evaluated
        self._free = ~passive[targets]

    def vary(self, varied: Mask) -> None:
        self._varied = self._free & (False if self._sources is None else varied[self._sources])
        varied[self._targets] = self._varied

    def mark(self, useful: Mask) -> None:
        self._moving = self._varied & useful[self._targets]
        useful[self._targets] = False
        if self._sources is not None:
            useful[self._sources[self._moving]] = True
        self.active = bool(self._moving.any())

    def plan(self, plan: Plan) -> None:
        if not self._evaluated:
            return
        live = plan.live[self._targets]
        targets = self._targets[live]
        plan.live[targets], plan.overwritten[targets] = False, True
        if self._sources is None:
            self.replay = clear(plan.memory, targets)
        else:
            self.replay = copy(plan.memory, targets, self._sources[live])
            plan.live[self._sources[live]] = True

    def linear(self, plan: Plan, *, transposed: bool) -> Program:
        if self._sources is None:
            return []
        targets, sources = (slots[self._moving] + plan.shift for slots in (self._targets, self._sources))
        return copy_transposed(targets, sources) if transposed else copy(plan.memory, targets, sources)


class Branch(Node):
    def __init__(self, branch: If, body: Node) -> None:
        super().__init__(replace(branch, body=body.record))
        self._branch, self._flag, self._body = branch, branch.flag, body

    def vary(self, varied: Mask) -> None:
        inside = varied.copy()
        self._body.vary(inside)
        #: What only one of the two ways leaves varied needs a zero on the other.
        self._only_inside, self._only_outside = np.flatnonzero(inside & ~varied), np.flatnonzero(varied & ~inside)
        varied |= inside

    def mark(self, useful: Mask) -> None:
        self._before, self._after = (slots[useful[slots]] for slots in (self._only_inside, self._only_outside))
        inside = useful.copy()
        inside[self._after] = False
        self._body.mark(inside)
        useful |= inside
        useful[self._before] = False
        self.active = self._body.active or len(self._before) + len(self._after) > 0

    def plan(self, plan: Plan) -> None:
        skipped = plan.live.copy()
        self._body.plan(plan)
        plan.live |= skipped
        self._taken = plan.memory.field()
        self.record = replace(self._branch, body=self._body.record)
        self.replay = [Copy(self._taken, self._flag) if self.active else [], self._if(self._flag, self._body.replay)]
        plan.live[self._flag.start] |= not _is_empty(self.replay)

    def linear(self, plan: Plan, *, transposed: bool) -> Program:
        order = -1 if transposed else 1
        body = [self._body.linear(plan, transposed=transposed), plan.zero(self._after)]
        return [plan.zero(self._before), self._if(self._taken, body[::order])][::order]

    def _if(self, flag: View, body: Program) -> Program:
        return [] if _is_empty(body) else replace(self._branch, flag=flag, body=body)


def _is_empty(program: Program) -> bool:
    return isinstance(program, Sequence) and all(map(_is_empty, program))


class Opaque(Node):
    """A program without a derivative. If that is wanted, the replay stops with the `cause`.

    Without a cause its results count as constants, as the factors of a Jacobian do.
    """

    def __init__(self, program: Program, footprint: Footprint, cause: str = "") -> None:
        super().__init__(program)
        self._program, self._footprint, self._cause = program, footprint, cause
        #: The results that would need a derivative.
        self._results = footprint.writes

    def vary(self, varied: Mask) -> None:
        self._varied = bool(self._cause and varied[self._footprint.reads].any())
        varied[self._footprint.sets if self._cause else self._footprint.writes] = False
        varied[self._results] |= self._varied

    def mark(self, useful: Mask) -> None:
        self._wanted = self._varied and bool(useful[self._results].any())
        useful[self._results if self._varied else NO_SLOTS] = False

    def plan(self, plan: Plan) -> None:
        if self._wanted:
            self.replay = plan.refusal(self._cause)
        elif plan.live[self._footprint.writes].any():
            self._restore(plan)

    def _restore(self, plan: Plan) -> None:
        reads, sets, writes = self._footprint
        self.replay = self._program
        plan.live[sets] = False
        plan.live[reads] = plan.overwritten[writes] = True


class Unseen(Node):
    """A program of which nothing is known, not even what it changes. The replay stops there with the `cause`."""

    def __init__(self, program: Program, cause: str) -> None:
        super().__init__(program)
        self._cause = cause

    def plan(self, plan: Plan) -> None:
        self.replay = plan.refusal(self._cause)


class Substitution(Node):
    """A batch that is linear in some tiles, in place, with the other tiles as its coefficients.

    It acts on derivatives alone. Its transpose is the transposed elimination, on the same factors.
    """

    def __init__(self, batch: Batch, dataflow: Dataflow) -> None:
        super().__init__(batch)
        self._batch, self._footprint = batch, dataflow.footprint(batch)
        self._offsets = np.array(batch.offsets, dtype=np.int64)

    def vary(self, varied: Mask) -> None:
        reads, _, writes = self._footprint
        self._zeros = writes[~varied[writes]]
        varied[writes] = True
        self._vectors, self._coefficients = reads[varied[reads]], reads[~varied[reads]]
        self._in_vector = varied[self._offsets]

    def mark(self, useful: Mask) -> None:
        useful[self._vectors] = True
        useful[self._zeros] = False

    def plan(self, plan: Plan) -> None:
        slots, self._moved = self._coefficients, 0
        plan.live[slots] = True
        if plan.overwritten[slots].any():
            self._moved = plan.memory.reserve(int(np.ptp(slots)) + 1) - int(slots[0])
            kept = np.arange(slots[0], slots[-1] + 1)
            self.replay = copy(plan.memory, kept + self._moved, kept)

    def linear(self, plan: Plan, *, transposed: bool) -> Program:
        offsets = (self._offsets + np.where(self._in_vector, plan.shift, self._moved)).tolist()
        shifted = Batch(self._batch.kernels, self._batch.counts, offsets)
        if not transposed:
            return [plan.zero(self._zeros), shifted]
        adjoints = {}
        for kernel, places in tables(self._batch):
            graph = graph_of(kernel)
            varied, stores = self._in_vector[places[0]][graph.loads[:, 0]], np.ones(len(graph.stores), dtype=bool)
            adjoints[kernel] = linearised(kernel, varied, stores).linear(varied & False, transposed=True, rare=False)
        batch = Batch()
        for kernel, row in reversed(list(shifted.instances())):
            batch.append(adjoints[kernel], [row[k % kernel.arity] for k in adjoints[kernel].arguments])
        return [batch, plan.zero(self._zeros)]
