"""Kernels with both numbers and vectors, whose lanes are slots that follow each other in the workspace."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.kernel import Code, Operation
from .emit import Writer, literal, templates, vector

#: As "load", "put" and "add", of a slot and those after it.
LOAD, PUT, ADD = "load vector", "put vector", "add vector"
#: A vector of the numbers that are its operands.
PACK = "pack"


class VectorCode(Code):
    """Its vectors have `width` lanes. Arithmetic takes either numbers or vectors."""

    def __init__(self, operations: Sequence[Operation], arity: int, width: int) -> None:
        super().__init__(operations, arity)
        self.width = width
        self.name += f"v{width}"


class VectorWriter(Writer):
    def __init__(self, kernel: VectorCode) -> None:
        super().__init__(kernel, kernel.width)

    def body(self) -> None:
        values: list[str] = []
        widths: list[int] = []
        for name, earlier, detail in self.kernel.operations:
            operands = [values[k] for k in earlier]
            width = self.width if name in (LOAD, PACK) else widths[earlier[0]] if earlier else 1
            kind, value = vector(width), f"%x{len(self._lines)}"
            if name == PACK:
                value = self.gather(operands)
            elif name == "constant":
                value = literal(detail)
            elif detail is None:
                self._lines.append(templates(width)[name].format(value, *operands))
            elif name in ("load", LOAD):
                value = self.write(f"load {kind}, ptr {self.address(detail[0], detail[1], 'double')}, align 8")
            else:
                self.put(kind, self.address(detail[0], detail[1], "double"), operands[0], adds=name in ("add", ADD))
            values.append(value)
            widths.append(width)
