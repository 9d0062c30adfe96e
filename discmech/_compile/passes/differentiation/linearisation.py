"""The derivatives of programs that take turns on one workspace, in forward and in reverse mode.

Each program becomes four. `record` is the program itself, and notes the solutions of its roots. From those and a few
of the values that it began with, `replay` computes what the derivative reads, without any iteration. Then `tangent`
or `adjoint` may execute any number of times. They are linear in the derivatives, and each is the other's transpose.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...._checks import Array, Indices
from ...ir.memory import Call, Memory
from ...ir.program import Batch, Clear, Copy, If, Program, Root, Stop, instructions
from ...ir.routine import Routine
from .dataflow import NO_SLOTS, Dataflow, whole
from .kernels import Mask
from .nodes import Branch, KernelCall, Move, Node, Opaque, Plan, Series, Substitution, Unseen
from .roots import Refinement, Solution


class Linearised:
    """One program. The replay needs the slots `before` as they were ahead of `record`, and `after` as it left them."""

    def __init__(self, node: Node, plan: Plan, zeros: Indices, changing: Mask) -> None:
        self._node, self._plan, self._zeros = node, plan, zeros
        node.plan(plan)
        self.record, self.replay = node.record, node.replay
        self.before, self.after = np.flatnonzero(plan.live & changing), np.concatenate([NO_SLOTS, *plan.recorded])

    @cached_property
    def tangent(self) -> Program:
        return [self._node.linear(self._plan, transposed=False), self._plan.zero(self._zeros)]

    @cached_property
    def adjoint(self) -> Program:
        return [self._plan.zero(self._zeros), self._node.linear(self._plan, transposed=True)]


class Linearisation:
    """Differentiates the `programs`, which may execute in any order on a workspace that begins as `w`.

    The derivatives are of the slots `outputs` by the slots `inputs`. Between programs, the caller changes only the
    inputs and the slots that are `given`. `passive` slots count as constants. Unless `strict`, a singular root is
    given what derivative it can be.

    The new programs need a workspace of the size of `memory`, in which each derivative is `shift` after its slot. Of
    those, only the `active` slots' last from one program to the next. Of the values, only the `lasting` ones do.
    """

    def __init__(
        self,
        programs: Sequence[Program],
        w: Array,
        inputs: Indices,
        outputs: Indices,
        *,
        given: Indices = NO_SLOTS,
        passive: Indices = NO_SLOTS,
        strict: bool = True,
    ) -> None:
        self.shift, self.memory = len(w), Memory()
        self.memory.reserve(2 * len(w))
        self._w, self._strict = w, strict
        self._flags: list[int] = []
        self._dataflow = dataflow = Dataflow(len(w))
        footprints = [dataflow.footprint(program, solved=True) for program in programs]
        self._changing = dataflow.mask(inputs, given, *(x.writes for x in footprints))
        self._passive = dataflow.mask(passive)
        nodes = [self._node(program) for program in programs]

        varied, useful = dataflow.mask(inputs, outputs), dataflow.mask(inputs, outputs)
        ends: list[Mask] = []
        while not ends or (np.any(ends, axis=0) & ~varied).any():
            varied |= np.any(ends, axis=0)
            ends = [varied.copy() for _ in nodes]
            for node, mask in zip(nodes, ends, strict=True):
                node.vary(mask)
        starts: list[Mask] = []
        while not starts or (np.any(starts, axis=0) & varied & ~useful).any():
            useful |= np.any(starts, axis=0) & varied
            starts = [useful & end for end in ends]
            for node, mask in zip(nodes, starts, strict=True):
                node.mark(mask)

        self.active = np.flatnonzero(useful)
        self.programs = [
            Linearised(node, self._plan(), np.flatnonzero(useful & ~end), self._changing)
            for node, end in zip(nodes, ends, strict=True)
        ]
        reads = dataflow.mask(*(x.reads for x in footprints), *(x.before for x in self.programs))
        self.lasting = np.flatnonzero(reads & self._changing)

    def suits(self, w: Array) -> bool:
        """Whether that workspace will do too. The branches whose flags never change were decided by the first."""
        return np.array_equal(w[self._flags] != 0, self._w[self._flags] != 0)

    def _plan(self) -> Plan:
        return Plan(self.memory, self.shift, self._dataflow.mask(), self._dataflow.mask())

    def _node(self, program: Program, *, evaluated: bool = True, repeated: bool = False) -> Node:
        """A part that is not `evaluated` acts on derivatives alone. A `repeated` one is in the equations of a root."""
        dataflow = self._dataflow
        match program:
            case Sequence():
                return Series([self._node(part, evaluated=evaluated, repeated=repeated) for part in program])
            case Call():
                return KernelCall(program, dataflow.accesses(program), self._passive, evaluated=evaluated)
            case Clear(target) | Copy(target):
                sources = whole(program.source) if isinstance(program, Copy) else None
                return Move(program, whole(target), sources, self._passive, evaluated=evaluated)
            case Stop():
                return Node(program)
            case If(_, body, shortcut=True):
                return self._node(body, evaluated=evaluated, repeated=repeated)
            case If(flag, body) if not self._changing[flag.start]:
                self._flags.append(flag.start)
                return self._node(body if self._w[flag.start] else [], evaluated=evaluated, repeated=repeated)
            case If(_, body):
                return Branch(program, self._node(body, evaluated=evaluated, repeated=repeated))
            case Batch() if not evaluated:
                return Substitution(program, dataflow)
        if any(isinstance(x, Routine) for x in instructions([program, getattr(program, "factor", [])])):
            return Unseen(program, "it pivots, or takes some other course that depends on the numbers")
        if isinstance(program, Root):
            return self._root(program, repeated=repeated)
        return Opaque(program, dataflow.footprint(program), "it has an iteration that does not state its equations")

    def _root(self, root: Root, *, repeated: bool) -> Node:
        solution = Solution(root, self._dataflow, repeated=repeated)
        if not root.unknowns:
            return solution
        residual, again = (self._node(root.residual, repeated=True) for _ in range(2))
        factor = Opaque(root.factor, self._dataflow.footprint(root.factor))
        nodes = residual, factor, self._node(root.substitute, evaluated=False)
        refinement = Refinement(root, nodes, self._dataflow.footprint(root.residual).reads, strict=self._strict)
        # What the equations compute on their way gets its derivative once more, if anything later reads it.
        return _Solved([solution, refinement, again])


class _Solved(Series):
    """Only the first of the nodes is in the program itself."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self.record = nodes[0].record

    def plan(self, plan: Plan) -> None:
        super().plan(plan)
        self.record = self._nodes[0].record
