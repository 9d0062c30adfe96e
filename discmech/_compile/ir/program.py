"""Programs: kernel calls, branches and loops over one workspace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ..._checks import Array
from .failures import Failure
from .kernel import Code
from .memory import Call, View
from .routine import Routine


@dataclass(eq=False)
class Batch:
    """Many calls of few kernels, stored compactly."""

    kernels: list[Code] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    #: A list, or for a long batch an `array`, which takes a tenth of the memory.
    offsets: MutableSequence[int] = field(default_factory=list)

    def append(self, kernel: Code, offsets: Sequence[int], count: int = 1) -> None:
        if self.kernels and self.kernels[-1] is kernel:
            self.counts[-1] += count
        else:
            self.kernels.append(kernel)
            self.counts.append(count)
        self.offsets.extend(offsets)

    def instances(self) -> Iterator[tuple[Code, Sequence[int]]]:
        first = 0
        for kernel, count in zip(self.kernels, self.counts, strict=True):
            for _ in range(count):
                yield kernel, self.offsets[first : first + kernel.arity]
                first += kernel.arity


@dataclass(frozen=True)
class Clear:
    target: View


@dataclass(frozen=True)
class Copy:
    target: View
    source: View


@dataclass(frozen=True)
class If:
    """A `shortcut` skips its body only where that would change nothing. Its derivative is needed even so."""

    flag: View
    body: Program
    shortcut: bool = False


class Fallback(If):
    """A branch that many runs never take, and others take at every step."""


@dataclass(frozen=True)
class While:
    flag: View
    body: Program


@dataclass(frozen=True)
class Stop:
    """End the program if the flag is set. `explain` then reads the cause from the workspace."""

    flag: View
    explain: Callable[[Array], Failure]


@dataclass(frozen=True, eq=False)
class Root:
    """`body` sets the `unknowns` so that `residual` leaves zeros in the `residuals`, which match them in order.

    The rest is for differentiating it: `factor` then `substitute` apply the inverse Jacobian to the residuals. Unless
    that is `exact`, it need only be near enough for iterative refinement to converge.
    """

    body: Program
    unknowns: Sequence[View]
    residuals: Sequence[View]
    residual: Program
    factor: Program
    substitute: Program
    exact: bool = False


Instruction: TypeAlias = Call | Batch | Routine | Clear | Copy | If | While | Stop | Root
Program: TypeAlias = "Instruction | Sequence[Program]"
_NESTING = If, While, Root


def instructions(program: Program) -> Iterator[Instruction]:
    """Every instruction, in order, those inside branches and loops too."""
    pending = [program]
    while pending:
        if isinstance(part := pending.pop(), Instruction):
            yield part
            if isinstance(part, _NESTING):
                pending.append(part.body)
        else:
            pending += reversed(part)


def flat(program: Program) -> Iterator[Instruction]:
    """The instructions outside branches and loops, with a root's body in its place."""
    if not isinstance(program, Instruction):
        for part in program:
            yield from flat(part)
    elif isinstance(program, Root):
        yield from flat(program.body)
    else:
        yield program


def kernels_of(found: Iterable[Instruction]) -> set[Code]:
    kernels: set[Code] = set()
    for instruction in found:
        if isinstance(instruction, Call | Batch):
            kernels.update(instruction.kernels if isinstance(instruction, Batch) else [instruction.kernel])
    return kernels


def not_finite(program: Program, w: Array) -> str | None:
    """The name of the first call's instance that turns finite numbers into NaN or infinity."""
    for call in instructions(program):
        if isinstance(call, Call) and call.name:
            inputs, outputs = call.inspect(w)
            guilty = np.isfinite(inputs).all(axis=1) & ~np.isfinite(outputs).all(axis=1)
            if guilty.any():
                return call.name(int(guilty.argmax()))
    return None
