"""Execute the replicas of a call at once, each in a vector lane. Every result keeps its bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..backend.vectors import ADD, LOAD, PACK, PUT, VectorCode
from ..ir.kernel import STORES, Tape
from ..ir.memory import Call
from ..ir.program import Batch, If, Program, Root, While
from ..ir.replicas import Replicated
from ..reuse import stored


@lru_cache(maxsize=256)
def _in_lanes(kernel: Replicated) -> VectorCode:
    code = stored(("vectorised", kernel.name, kernel.count, kernel.own), lambda: _widened(kernel))
    code.rare = kernel.rare
    return code


def _widened(kernel: Replicated) -> VectorCode:
    tape = Tape()
    values: list[int] = []
    for name, earlier, detail in kernel.operations:
        operands = [values[k] for k in earlier]
        if name in STORES:
            values.append(tape.access(PUT if name == "put" else ADD, detail, *operands))
        elif name == "load" and kernel.own[detail[0]]:
            values.append(tape.access(LOAD, detail))
        elif operands:
            values.append(tape.compute(name, *operands))
        else:
            number = tape.access(name, detail) if name == "load" else tape.compute(name, detail=detail)
            values.append(tape.compute(PACK, *[number] * kernel.count))
    return VectorCode(tape.operations, kernel.arity, kernel.count)


def _batch(batch: Batch) -> Batch:
    offsets, result, first = np.asarray(batch.offsets), Batch(), 0
    for kernel, count in zip(batch.kernels, batch.counts, strict=True):
        table = offsets[first : (first := first + count * kernel.arity)].reshape(count, -1)
        if isinstance(kernel, Replicated):
            table = table[:: kernel.count]
            kernel = _in_lanes(kernel)
        result.append(kernel, table.ravel().tolist(), len(table))
    return result


def vectorised(program: Program) -> Program:
    # A composition executes the same instructions in every stage.
    done: dict[int, Program] = {}

    def rewritten(part: Program) -> Program:
        match part:
            case Call(Replicated() as kernel, offsets):
                return _batch(Batch([kernel], [len(offsets)], offsets.ravel().tolist()))
            case Batch([Replicated(), *_]):
                return _batch(part)
            case If() | While() | Root():
                return replace(part, body=once(part.body))
            case Sequence():
                return [once(x) for x in part]
        return part

    def once(part: Program) -> Program:
        if id(part) not in done:
            done[id(part)] = rewritten(part)
        return done[id(part)]

    return once(program)
