"""The programs of a linearisation, linked to machine code: on one workspace, or in vector lanes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._checks import Array, Indices
from .._compile.backend import taping
from .._compile.backend.executable import Executable
from .._compile.backend.taping import Ragged
from .._compile.ir.failures import Failure
from .._compile.ir.program import Program
from .._compile.passes.differentiation.dataflow import NO_SLOTS
from .._compile.passes.differentiation.linearisation import Linearisation
from .._compile.passes.lanes import Lanes, fits_stack
from .._compile.passes.tuning import Debt, TieredExecutable, Tuning
from .._model.model import Memo

_NO_CODE: Indices = np.zeros((0, 4), dtype=np.int64)


class Segment(NamedTuple):
    """Some `turns`, as `taping` takes them, and for each a row of `numbers`, of which the first is the time.

    With a `condition`, it is a part of a step. The first of those slots adds to its length, and does so by whatever
    keeps the value of the second at its end. If that is the function of an event, `crossing` is the event's name.
    """

    turns: Indices
    numbers: Array
    condition: tuple[int, int] | None = None
    crossing: str | None = None


class Stopped(Exception):
    """A program failed, in the turn at the time `t`, for that `member` of a batch."""

    def __init__(self, failure: Failure, program: int, t: float, member: int = 0) -> None:
        self.failure, self.program, self.t, self.member = failure, program, t, member


class LaneStopped(Exception):
    """A program failed in some lane. Without lanes it will say why."""


def _ragged(arrays: Sequence[Indices]) -> Ragged:
    return Ragged(np.concatenate(arrays), np.cumsum([0, *map(len, arrays)]))


class Linked:
    """Program k `takes` some inputs and `gives` some outputs. The slots `clocks` get the numbers of each turn.

    A `state` is what the programs need of the workspace, and the slots that are `kept` besides. A `width` above one
    asks for lanes. Each program is compiled when it is first needed.
    """

    def __init__(
        self,
        linearisation: Linearisation,
        takes: Mapping[int, Indices],
        gives: Mapping[int, Indices],
        clocks: Sequence[int],
        kept: Indices,
    ) -> None:
        self.linearisation, self._takes, self._gives, self._clocks = linearisation, takes, gives, clocks
        self.state = np.union1d(linearisation.lasting, kept)
        #: How many numbers each program leaves on a tape.
        self.taped = np.array([len(x.before) + len(x.after) for x in linearisation.programs])
        self._lanes, self._cache = Lanes(linearisation.memory), Memo()
        #: Whether to compile the fastest code at once, as a long computation would.
        self.eager = False

    def _program(self, k: int, kind: str) -> Program:
        program: Program = getattr(self.linearisation.programs[k], kind)
        return program

    def width(self, kind: str, counts: Indices, lanes: int) -> int:
        """For programs of that kind that are about to be executed `counts` times in each of so many `lanes`.

        It is one until the work so far has cost about as much as compiling for lanes does.
        """

        def estimate() -> tuple[Debt, Array] | None:
            programs = [self._program(k, kind) for k in range(len(counts))]
            needed = [programs, [x.replay for x in self.linearisation.programs]]
            if not fits_stack(needed):
                return None
            return Debt.of_compiling(needed), np.array([Tuning(x, simd=False).executed for x in programs], dtype=float)

        if lanes < 2 or not (found := self._cache.memo(kind, estimate)):
            return 1
        debt, work = found
        return self._lanes.width if debt.pay(int(lanes * (counts @ work))) or self.eager else 1

    def executables(self, kinds: Sequence[str], counts: Sequence[Indices], width: int) -> list[Executable | None]:
        """For each program, those of the `kinds`, which are about to be executed so many times each."""
        found: list[Executable | None] = []
        for k, times in enumerate(zip(*counts, strict=True)):
            for kind, count in zip(kinds, times, strict=True):
                found.append(self._executable(k, kind, int(count), width) if count else None)
        return found

    def _executable(self, k: int, kind: str, count: int, width: int) -> Executable:
        if width > 1:
            return self._cache.memo((k, kind, width), lambda: self._lanes.executable(self._program(k, kind)))
        executable = self._cache.memo((k, kind), lambda: TieredExecutable(self._program(k, kind)))
        executable.tune() if self.eager else executable.count(count)
        return executable

    def lists(self, width: int, *, derivatives: bool) -> tuple[Ragged, Ragged]:
        """Those of each program, and the loop's own."""

        def build() -> tuple[Ragged, Ragged]:
            linearisation = self.linearisation
            shift = linearisation.shift * derivatives
            each = [
                slots
                for k, x in enumerate(linearisation.programs)
                for slots in (x.before, x.after, *(y.get(k, NO_SLOTS) + shift for y in (self._takes, self._gives)))
            ]
            own = (
                [linearisation.active + shift]
                if derivatives
                else [self.state, *np.array(self._clocks, dtype=np.int64)[:, None]]
            )
            first, second = ([(x[:, None] * width + np.arange(width)).ravel() for x in y] for y in (each, own))
            return _ragged(first), _ragged(second)

        return self._cache.memo((Ragged, width, derivatives), build)

    def workspace(self, base: Array, width: int) -> Array:
        """A new one that begins as `base`. It must be made after the programs that it serves have been compiled."""
        if width > 1:
            w = self._lanes.packed(np.zeros((0, width)), np.ones(width, dtype=bool))[0]
            w.reshape(-1, width)[: len(base)] = base[:, None]
            return np.asarray(w)
        w = np.zeros(self.linearisation.memory.size)
        w[: len(base)] = base
        return w

    def require_living(self, w: Array, width: int) -> None:
        if width > 1 and not self._lanes.living(w[None]).all():
            raise LaneStopped


class _Worker:
    def __init__(self, linked: Linked, base: Array, executables: list[Executable | None], width: int) -> None:
        self._linked, self._executables, self.width = linked, executables, width
        self._codes = _ragged([_NO_CODE if x is None else x.code for x in executables])
        self._w = linked.workspace(base, width)

    def _check(self, segment: Segment, turn: int, code: int, status: int, member: int = 0) -> None:
        self._linked.require_living(self._w, self.width)
        if status:
            executable = self._executables[code]
            assert executable
            program, t = int(segment.turns[turn, 0]), float(segment.numbers[turn, :1].sum())
            raise Stopped(executable.failure(status, self._w), program, t, member)


class TapeRecorder(_Worker):
    """Executes the programs, about `counts` times each. Its arrays have a row for each pack of lanes."""

    def __init__(self, linked: Linked, base: Array, counts: Indices, width: int) -> None:
        super().__init__(linked, base, linked.executables(["record"], [counts], width), width)
        self._lists = linked.lists(width, derivatives=False)

    def __call__(self, segment: Segment, states: Array, inputs: Array, outputs: Array, tapes: Array) -> None:
        turns, numbers = segment.turns, segment.numbers
        member, turn, status = taping.record(
            self._codes, *self._lists, turns, numbers, self.width, self._w, states, inputs, outputs, tapes
        )
        self._check(segment, turn, int(turns[turn, 0]), status, member)


class Sweeper(_Worker):
    """Executes their tangents, or if it goes `backwards` their adjoints, in that many `directions`."""

    def __init__(self, linked: Linked, base: Array, counts: Indices, directions: int, width: int, *, backwards: bool):
        kinds = "replay", "adjoint" if backwards else "tangent"
        super().__init__(linked, base, linked.executables(kinds, [counts, counts * directions], width), width)
        self._lists, self._backwards = linked.lists(width, derivatives=True), backwards

    def __call__(self, segment: Segment, tapes: Array, states: Array, seeds: Array, results: Array) -> None:
        arrays = self._w, tapes, states, seeds, results
        self._check(
            segment, *taping.sweep(self._codes, *self._lists, segment.turns, self._backwards, self.width, *arrays)
        )
