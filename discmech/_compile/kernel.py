"""A kernel: straight-line code that reads and writes rows of the workspace, as LLVM IR.

Its machine code is `void f(double *workspace, int32 *offsets, int64 count)`. It runs `count` times,
and each time takes the next offset of each argument from the table.
"""

from __future__ import annotations

import hashlib
import struct
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import casadi as ca

from .graph import Graph, Node
from .symbol import SX


class Slot(NamedTuple):
    """An entry of one of a kernel's arguments."""

    argument: int
    entry: int


class Store(NamedTuple):
    slot: Slot
    adds: bool


_ARITHMETIC = {ca.OP_ADD: "fadd", ca.OP_SUB: "fsub", ca.OP_MUL: "fmul", ca.OP_DIV: "fdiv"}
_COMPARISONS = {ca.OP_LT: "olt", ca.OP_LE: "ole", ca.OP_EQ: "oeq", ca.OP_NE: "une"}
_LIBRARY = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf"
_UNARY = {getattr(ca, f"OP_{name.upper()}"): name for name in _LIBRARY.split()}
_UNARY |= {getattr(ca, f"OP_{name.upper()}"): f"llvm.{name}.f64" for name in ("sqrt", "fabs", "floor", "ceil")}
_BINARY = {
    ca.OP_POW: "pow",
    ca.OP_CONSTPOW: "pow",
    ca.OP_ATAN2: "atan2",
    ca.OP_HYPOT: "hypot",
    ca.OP_FMOD: "fmod",
    ca.OP_COPYSIGN: "llvm.copysign.f64",
    # Unlike fmax and fmin, these pass NaN on.
    ca.OP_FMAX: "llvm.maximum.f64",
    ca.OP_FMIN: "llvm.minimum.f64",
}

#: What a module of kernels must declare.
DECLARATIONS = "\n".join(
    [f"declare double @{name}(double) nounwind readnone" for name in _UNARY.values()]
    + [f"declare double @{name}(double, double) nounwind readnone" for name in sorted(set(_BINARY.values()))]
    + ["declare double @llvm.fmuladd.f64(double, double, double)"]
)


class Kernel:
    """Load `inputs` from the slots `loads`, and put `outputs` where `stores` says.

    Arguments with the same `regions` label may overlap, row for row. Every load sees the workspace as
    it was before the instance began.
    """

    def __init__(
        self,
        inputs: SX,
        loads: Sequence[Slot],
        outputs: SX,
        stores: Sequence[Store],
        regions: Sequence[Hashable],
    ) -> None:
        graph = Graph(inputs, outputs)
        self.function = graph.function
        self.loads, self.stores, self.regions = loads, stores, regions
        self.arity = len(regions)
        #: Whether it runs so seldom that compiling it quickly matters more.
        self.rare = False
        self.size = len(graph.nodes) + len(stores)
        body = _Writer(graph, loads, stores, regions).body()
        #: Kernels that do the same arithmetic share a name, and so their machine code.
        self.name = "k" + hashlib.blake2b(f"{self.arity} {body}".encode(), digest_size=16).hexdigest()
        self.source = f"""
define void @{self.name}(ptr %w, ptr %table, i64 %count) nounwind {{
entry:
br label %loop
loop:
%row = phi ptr [%table, %entry], [%next_row, %loop]
%left = phi i64 [%count, %entry], [%next_left, %loop]
{body}
%next_row = getelementptr i32, ptr %row, i64 {self.arity}
%next_left = sub i64 %left, 1
%more = icmp sgt i64 %next_left, 0
br i1 %more, label %loop, label %done
done:
ret void
}}"""


class _Writer:
    """Writes the body of a kernel's loop, loading each input late and storing each output early."""

    def __init__(
        self, graph: Graph, loads: Sequence[Slot], stores: Sequence[Store], regions: Sequence[Hashable]
    ) -> None:
        self.graph, self.loads, self.stores, self.regions = graph, loads, stores, regions
        self.lines: list[str] = []
        self.bases: dict[int, str] = {}
        self.values: dict[int, str] = {}
        self.uses = Counter([i for node in graph.nodes for i in node.operands] + graph.outputs)

    def body(self) -> str:
        readers, results = defaultdict(list), defaultdict(list)
        for k, node in enumerate(self.graph.nodes):
            if node.op == ca.OP_INPUT:
                slot = self.loads[node.value]
                readers[self.regions[slot.argument], slot.entry].append(k)
        for k, store in zip(self.graph.outputs, self.stores, strict=True):
            results[k].append(store)

        for k, node in enumerate(self.graph.nodes):
            if self.fuses(k):
                for factor in filter(self.fuses, node.operands):
                    self.value(factor)
            elif node.operands:
                self.value(k)
            for slot, adds in results[k]:
                value = self.value(k)
                for reader in readers[self.regions[slot.argument], slot.entry]:
                    self.value(reader)
                address = self.address(slot)
                if adds:
                    value = self.write(f"fadd double {self.write(f'load double, ptr {address}')}, {value}")
                self.lines.append(f"store double {value}, ptr {address}")
        return "\n".join(self.lines)

    def fuses(self, k: int) -> bool:
        """Whether node k is a product that can wait for its one user, to join a multiply-add."""
        return self.graph.nodes[k].op in (ca.OP_MUL, ca.OP_SQ) and self.uses[k] == 1

    def write(self, instruction: str) -> str:
        name = f"%x{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def address(self, slot: Slot) -> str:
        if slot.argument not in self.bases:
            cell = self.write(f"getelementptr i32, ptr %row, i64 {slot.argument}")
            offset = self.write(f"sext i32 {self.write(f'load i32, ptr {cell}')} to i64")
            self.bases[slot.argument] = self.write(f"getelementptr double, ptr %w, i64 {offset}")
        return self.write(f"getelementptr double, ptr {self.bases[slot.argument]}, i64 {slot.entry}")

    def value(self, k: int) -> str:
        if k not in self.values:
            self.values[k] = self.compute(self.graph.nodes[k])
        return self.values[k]

    def truth(self, condition: str) -> str:
        return self.write(f"select i1 {self.write(condition)}, double 1.0, double 0.0")

    def nonzero(self, x: str) -> str:
        return self.write(f"fcmp une double {x}, 0.0")

    def multiply_add(self, node: Node) -> str | None:
        for side in (1, 0):
            product, other = node.operands[side], node.operands[1 - side]
            if self.fuses(product):
                factors = self.graph.nodes[product].operands
                x, y, z = self.value(factors[0]), self.value(factors[-1]), self.value(other)
                if node.op == ca.OP_SUB and side == 1:
                    x = self.write(f"fneg double {x}")
                elif node.op == ca.OP_SUB:
                    z = self.write(f"fneg double {z}")
                return self.write(f"call double @llvm.fmuladd.f64(double {x}, double {y}, double {z})")
        return None

    def compute(self, node: Node) -> str:
        op = node.op
        if op == ca.OP_CONST:
            return "0x" + struct.pack(">d", node.value).hex()
        if op == ca.OP_INPUT:
            return self.write(f"load double, ptr {self.address(self.loads[node.value])}")
        if op in (ca.OP_ADD, ca.OP_SUB) and (fused := self.multiply_add(node)):
            return fused
        x, y = self.value(node.operands[0]), self.value(node.operands[-1])
        if op in _ARITHMETIC:
            return self.write(f"{_ARITHMETIC[op]} double {x}, {y}")
        if op in _COMPARISONS:
            return self.truth(f"fcmp {_COMPARISONS[op]} double {x}, {y}")
        if op in _UNARY:
            return self.write(f"call double @{_UNARY[op]}(double {x})")
        if op in _BINARY:
            return self.write(f"call double @{_BINARY[op]}(double {x}, double {y})")
        match op:
            case ca.OP_NEG:
                return self.write(f"fneg double {x}")
            case ca.OP_SQ:
                return self.write(f"fmul double {x}, {x}")
            case ca.OP_TWICE:
                return self.write(f"fadd double {x}, {x}")
            case ca.OP_INV:
                return self.write(f"fdiv double 1.0, {x}")
            case ca.OP_NOT:
                return self.truth(f"fcmp oeq double {x}, 0.0")
            case ca.OP_AND | ca.OP_OR:
                return self.truth(f"{'and' if op == ca.OP_AND else 'or'} i1 {self.nonzero(x)}, {self.nonzero(y)}")
            case ca.OP_IF_ELSE_ZERO:
                return self.write(f"select i1 {self.nonzero(x)}, double {y}, double 0.0")
            case ca.OP_SIGN:
                unit = self.write(f"call double @llvm.copysign.f64(double 1.0, double {x})")
                return self.write(f"select i1 {self.write(f'fcmp one double {x}, 0.0')}, double {unit}, double {x}")
        raise NotImplementedError(f"CasADi's operation {op} has no machine code here.")
