"""Symbolic execution: a program without branches as one function, for a traced function to call."""

from __future__ import annotations

import casadi as ca

from ..._checks import Array, Indices
from ..ir.memory import Call
from ..ir.program import Clear, Copy, Program, flat
from ..tracing.symbol import Operand, Untraceable, elements, stacked


def as_function(program: Program, w: Array, inputs: Indices, outputs: Indices) -> ca.Function:
    """From what the slots `inputs` hold before the program to what the `outputs` hold after it.

    The other slots start as in the workspace `w`, so any arithmetic on its constants is done now.
    """
    x = ca.SX.sym("x", len(inputs))
    values: list[Operand] = w.tolist()
    for slot, symbol in zip(inputs.tolist(), elements(x), strict=True):
        values[slot] = symbol
    for instruction in flat(program):
        match instruction:
            case Call(kernel, offsets):
                for starts in offsets.tolist():
                    loaded = stacked([values[starts[k] + entry] for k, entry in kernel.loads])
                    for ((k, entry), adds), value in zip(kernel.stores, elements(kernel.function(loaded)), strict=True):
                        values[starts[k] + entry] = values[starts[k] + entry] + value if adds else value
            case Clear(target):
                values[target.start : target.start + target.size] = [0.0] * target.size
            case Copy(target, source):
                values[target.start : target.start + target.size] = values[source.start : source.start + target.size]
            case _:
                raise Untraceable("it needs loops whose course depends on the numbers")
    return ca.Function("program", [x], [ca.densify(stacked([values[k] for k in outputs.tolist()]))])
