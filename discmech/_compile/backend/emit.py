"""Kernels as LLVM IR.

The machine code is `void f(double *workspace, int32 *offsets, int64 count)`. It runs `count` times, and each time
takes the next offset of each argument from the table.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache

import llvmlite.binding as llvm

from ..ir.kernel import LIBRARY, Code
from ..reuse import processor

_INTRINSICS = {"sqrt": 1, "fabs": 1, "floor": 1, "ceil": 1, "copysign": 2, "maximum": 2, "minimum": 2, "fma": 3}
_BINARY = ("pow", "atan2", "hypot", "fmod")


@cache
def features() -> frozenset[str]:
    """What this processor can do, in LLVM's words."""
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def widest() -> int:
    """How many numbers one of this processor's vector registers holds."""
    return 8 if "avx512f" in features() else 4 if "avx" in features() else 2


def vector(width: int, element: str = "double") -> str:
    return element if width == 1 else f"<{width} x {element}>"


def literal(text: str) -> str:
    """A constant, from its exact text."""
    return "0x" + struct.pack(">d", float.fromhex(text)).hex()


@cache
def templates(width: int) -> dict[str, str]:
    """Each operation's text, with {0} for its result and then its operands."""
    number, truth = vector(width), vector(width, "i1")
    suffix = f"v{width}f64" if width > 1 else "f64"

    def call(function: str, arity: int) -> str:
        return f"call {number} @{function}({', '.join(f'{number} {{{k + 1}}}' for k in range(arity))})"

    texts = {name: f"{name} {number} {{1}}, {{2}}" for name in ("fadd", "fsub", "fmul", "fdiv")}
    texts |= {name: f"fcmp {name} {number} {{1}}, {{2}}" for name in ("olt", "ole", "oeq", "one", "une")}
    texts |= {name: f"{name} {truth} {{1}}, {{2}}" for name in ("and", "or")}
    texts |= {"fneg": f"fneg {number} {{1}}", "select": f"select {truth} {{1}}, {number} {{2}}, {number} {{3}}"}
    texts |= {name: call(f"llvm.{name}.{suffix}", arity) for name, arity in _INTRINSICS.items()}
    texts |= {name: call(f"{name}.{width}" if width > 1 else name, 1 + (name in _BINARY)) for name in LIBRARY}
    texts = {name: "{0} = " + text for name, text in texts.items()}
    if "sse2" in features() and "fma" not in features():
        texts["fma"] = f"{{0}}.product = fmul {number} {{1}}, {{2}}\n{{0}} = fadd {number} {{0}}.product, {{3}}"
    if width == 1 and "sse2" in features():
        # Unoptimised, LLVM takes as long over one call of fabs as over twenty plain instructions.
        bits = "{0}.bits = bitcast double {1} to i64\n{0}.size = and i64 {0}.bits, u0x7FFFFFFFFFFFFFFF"
        texts["fabs"] = bits + "\n{0} = bitcast i64 {0}.size to double"
    if width == 1 and processor()[0].startswith(("aarch64", "arm64")):
        # LLVM would turn a scalar -(xy + z) into Arm's fnmadd, which is -xy - z, and whose zero has the other sign.
        fence = "{0} = call double @llvm.arithmetic.fence.f64(double {0}.sum)"
        texts["fma"] = f"{{0}}.sum = {call('llvm.fma.f64', 3)}\n{fence}"
    return texts


def _declaration(name: str, width: int) -> str:
    number = vector(width)
    if name in _INTRINSICS:
        suffix = f"v{width}f64" if width > 1 else "f64"
        return f"declare {number} @llvm.{name}.{suffix}({', '.join([number] * _INTRINSICS[name])})"
    operands = "xy"[: 1 + (name in _BINARY)]
    if width == 1:
        # Left to itself, LLVM would merge sin and cos into sincos, which may round otherwise.
        return f"declare double @{name}({', '.join(['double'] * len(operands))}) nounwind readnone nobuiltin"
    # Each lane calls the scalar function, for the same reason.
    lines = [f"define internal {number} @{name}.{width}({', '.join(f'{number} %{x}' for x in operands)}) noinline {{"]
    for k in range(width):
        lines += [f"%{x}{k} = extractelement {number} %{x}, i32 {k}" for x in operands]
        lines.append(f"%f{k} = call double @{name}({', '.join(f'double %{x}{k}' for x in operands)})")
        lines.append(f"%r{k} = insertelement {number} {f'%r{k - 1}' if k else 'poison'}, double %f{k}, i32 {k}")
    return "\n".join([*lines, f"ret {number} %r{width - 1}", "}"])


class Writer:
    """Writes one kernel. With a `width`, each slot of the workspace holds that many numbers, one for each lane."""

    def __init__(self, kernel: Code, width: int = 1) -> None:
        self.kernel, self.width, self.number = kernel, width, vector(width)
        self.name = kernel.name + f"w{width}" * (width > 1)
        #: How many offsets one pass of the loop takes.
        self.stride = kernel.arity
        self._lines: list[str] = []
        self._bases: dict[int, str] = {}

    def write(self, instruction: str) -> str:
        name = f"%x{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def address(self, column: int, entry: int, unit: str) -> str:
        """An entry of the row whose offset, in that `unit`, is in a column of the table."""
        if column not in self._bases:
            cell = self.write(f"getelementptr i32, ptr %row, i64 {column}")
            offset = self.write(f"zext i32 {self.write(f'load i32, ptr {cell}')} to i64")
            self._bases[column] = self.write(f"getelementptr {unit}, ptr %w, i64 {offset}")
        base = self._bases[column]
        return self.write(f"getelementptr {unit}, ptr {base}, i64 {entry}") if entry else base

    def put(self, kind: str, address: str, value: str, *, adds: bool) -> None:
        if adds:
            value = self.write(f"fadd {kind} {self.write(f'load {kind}, ptr {address}, align 8')}, {value}")
        self._lines.append(f"store {kind} {value}, ptr {address}, align 8")

    def gather(self, numbers: Sequence[str]) -> str:
        result = "poison"
        for lane, number in enumerate(numbers):
            result = self.write(f"insertelement {self.number} {result}, double {number}, i32 {lane}")
        return result

    def load(self, argument: int, entry: int) -> str:
        return self.write(f"load {self.number}, ptr {self.address(argument, entry, self.number)}, align 8")

    def store(self, argument: int, entry: int, value: str, *, adds: bool) -> None:
        self.put(self.number, self.address(argument, entry, self.number), value, adds=adds)

    def body(self) -> None:
        texts, lines = templates(self.width), self._lines
        values: list[str] = []
        for name, operands, detail in self.kernel.operations:
            value = f"%x{len(lines)}"
            if detail is None:
                lines.append(texts[name].format(value, *[values[k] for k in operands]))
            elif name == "load":
                value = self.load(*detail)
            elif name == "constant":
                value = f"splat (double {literal(detail)})" if self.width > 1 else literal(detail)
            else:
                self.store(detail[0], detail[1], values[operands[0]], adds=name == "add")
            values.append(value)

    def source(self, block: int) -> str:
        """With at most `block` instructions in each basic block. LLVM would join them if their branches were plain."""
        self._lines, self._bases = [], {}
        self.body()
        blocks = ["\n".join(self._lines[k : k + block]) for k in range(0, len(self._lines), block)]
        body = "".join(f"br i1 %any, label %b{k}, label %done\nb{k}:\n{text}\n" for k, text in enumerate(blocks[1:]))
        body, last = "\n".join([*blocks[:1], body]), f"b{len(blocks) - 2}" if body else "loop"
        self._lines = []
        return f"""
define void @{self.name}(ptr noalias %w, ptr noalias %table, i64 %count) nounwind {{
entry:
%any = icmp sgt i64 %count, 0
br label %loop
loop:
%row = phi ptr [%table, %entry], [%next_row, %{last}]
%left = phi i64 [%count, %entry], [%next_left, %{last}]
{body}
%next_row = getelementptr i32, ptr %row, i64 {self.stride}
%next_left = sub i64 %left, 1
%more = icmp sgt i64 %next_left, 0
br i1 %more, label %loop, label %done
done:
ret void
}}"""


def module(writer: Writer, block: int) -> str:
    """The kernel, and the functions that it calls."""
    names = {name for name, _, _ in writer.kernel.operations if name in LIBRARY or name in _INTRINSICS}
    called = sorted({(name, width) for name in names for width in (1, writer.width)})
    return "\n".join([*(_declaration(*function) for function in called), writer.source(block)])
