"""One evaluation of a sequence of programs, for a batch of inputs, and the sweeps that give its derivatives.

A sweep needs the tape of each segment in turn. As many tapes are kept as fit a fixed room. The others are written
again when they are needed, from a checkpoint of the state. A segment has at least √N of the N steps, so the
checkpoints and the one tape both take memory in proportion to √N.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from .._checks import Array, Indices
from .._errors import ModelError
from .linked import LaneStopped, Linked, Segment, Sweeper, TapeRecorder

#: The most numbers in the tapes that are kept, and the number that a segment should have if √N steps take fewer.
_KEPT, _SEGMENT = 2**22, 2**17


class Turns(Protocol):
    """The turns of a run. `counts` says how many each program has, and `outputs` how many numbers they give."""

    counts: Indices
    outputs: int

    def segments(self, steps: int) -> Sequence[Callable[[], Segment]]:
        """What makes each of the segments, which should have at least that many steps."""


def _packed(rows: Array, width: int) -> Array:
    """The first axis in packs of lanes, which join the last. Lanes that are left over repeat the last row."""
    if width == 1:
        return np.array(rows, order="C")
    padded = rows[np.minimum(np.arange(-(-len(rows) // width) * width), len(rows) - 1)]
    lanes = np.moveaxis(padded.reshape(-1, width, *rows.shape[1:]), 1, -1)
    return np.ascontiguousarray(lanes).reshape(len(lanes), *rows.shape[1:-1], -1)


def _unpacked(packs: Array, width: int, count: int) -> Array:
    lanes = np.moveaxis(packs.reshape(*packs.shape[:-1], -1, width), -1, 1)
    return lanes.reshape(-1, *lanes.shape[2:])[:count]


class Evaluation:
    """Of the programs that are `linked`, from the workspace `base`, for each row of the `inputs`.

    `evaluate` finds the `outputs`. The members share packs of that `width`. If that is one, the directions of a sweep
    may have the lanes, and if it is None nothing does.
    """

    def __init__(self, linked: Linked, base: Array, timetable: Turns, inputs: Array, width: int | None = 1) -> None:
        self._linked, self._base, self._timetable, self._given = linked, base, timetable, inputs
        self._width, self._free_lanes = width or 1, width == 1
        self._inputs = _packed(inputs, self._width)
        self._counts = timetable.counts * len(self._inputs)
        per_step = self._width * (self._counts @ linked.taped) / timetable.counts.max()
        self._segments = timetable.segments(int(_SEGMENT / max(per_step, 16)))
        #: For each segment, the states that it begins with, or its tapes.
        self._checkpoints: dict[int, Array] = {}
        self._tapes: dict[int, Array] = {}
        #: By the time of each crossing, the value that its event's function has there.
        self._crossings: dict[float, float] = {}

    @contextmanager
    def _explaining(self, again: Callable[[Evaluation], object]) -> Iterator[None]:
        """A lane that fails cannot say why. So the work is done `again` without lanes, which raises the cause."""
        try:
            yield
        except LaneStopped:
            again(Evaluation(self._linked, self._base, self._timetable, self._given, None))
            raise

    def evaluate(self, keep: float = 0.0) -> None:
        """If it may `keep` that share of the room for tapes, any number of sweeps may follow."""
        with self._explaining(Evaluation.evaluate):
            for _ in self._recording(keep, taped=False):
                pass

    def ends(self, slots: Indices, members: Indices | None = None) -> Array:
        """For each of the members, by default all, those slots of the state that it ended with."""
        packs, lanes = np.divmod(np.arange(len(self._given)) if members is None else members, self._width)
        places = np.searchsorted(self._linked.state, slots) * self._width
        found: Array = self._ends[packs[:, None], places + lanes[:, None]]
        return found

    def sweep(self, seeds: Array, *, backwards: bool) -> Array:
        """The outputs' tangents from the inputs', or `backwards` the inputs' adjoints from the outputs'.

        Both have a page for each member and a row for each direction. One page of seeds may serve all members.
        If nothing has been kept, this evaluates too.
        """
        if backwards and not (self._tapes or self._checkpoints):
            self.evaluate(keep=1)
        kept, width, directions = self._tapes or self._checkpoints, self._width, seeds.shape[1]
        tapes = self._remembered(backwards=backwards) if kept else self._recording(0, taped=True)
        with self._explaining(lambda alone: alone.sweep(seeds, backwards=backwards)):
            if self._free_lanes:
                width = self._linked.width("adjoint" if backwards else "tangent", self._counts, directions)
            if width == self._width:
                return _unpacked(self._swept(tapes, _packed(seeds, width), width, backwards), width, len(self._given))
            spread = ((segment, x.repeat(width, axis=1)) for segment, x in tapes)
            packed = _packed(seeds.swapaxes(0, 1), width).swapaxes(0, 1).copy()
            results = self._swept(spread, packed, width, backwards)
            return _unpacked(results.swapaxes(0, 1), width, directions).swapaxes(0, 1)

    def _new_tapes(self, segment: Segment, *, wanted: bool = True) -> Array:
        length = self._width * int(self._linked.taped[segment.turns[:, 0]].sum()) if wanted else 0
        return np.empty((len(self._inputs), length))

    def _recording(self, keep: float, *, taped: bool) -> Iterator[tuple[Segment, Array]]:
        width, packs, room = self._width, len(self._inputs), _KEPT * keep
        recorder = TapeRecorder(self._linked, self._base, self._counts, width)
        states = np.tile(self._base[self._linked.state].repeat(width), (packs, 1))
        outputs = np.empty((packs, self._timetable.outputs * width))
        for number, make in enumerate(self._segments):
            segment = make()
            tapes = self._new_tapes(segment, wanted=taped or room > 0)
            if 0 < tapes.size <= room:
                self._tapes[number] = tapes
            elif keep:
                self._checkpoints[number] = states.copy()
            room -= tapes.size
            recorder(segment, states, self._inputs, outputs, tapes)
            if segment.crossing and segment.condition:
                place = np.searchsorted(self._linked.state, segment.condition[1])
                self._crossings[segment.numbers[-1, 0]] = states[0, place * width]
            yield segment, tapes
        self.outputs, self._ends = _unpacked(outputs, width, len(self._given)), states

    def _remembered(self, *, backwards: bool) -> Iterator[tuple[Segment, Array]]:
        if self._checkpoints:
            recorder = TapeRecorder(self._linked, self._base, self._counts, self._width)
            outputs = np.empty((len(self._inputs), self._timetable.outputs * self._width))
        for number in range(len(self._segments))[:: -1 if backwards else 1]:
            segment = self._segments[number]()
            if (tapes := self._tapes.get(number)) is None:
                tapes = self._new_tapes(segment)
                recorder(segment, self._checkpoints[number].copy(), self._inputs, outputs, tapes)
            yield segment, tapes

    def _swept(self, tapes: Iterator[tuple[Segment, Array]], seeds: Array, width: int, backwards: bool) -> Array:
        packs, rows, active = len(self._inputs), seeds.shape[1], self._linked.linearisation.active
        sweeper = Sweeper(self._linked, self._base, self._counts, rows, width, backwards=backwards)
        states = np.zeros((packs if len(self._segments) > 1 else 1, rows, len(active) * width))
        results = np.zeros((packs, rows, width * (self._given.shape[1] if backwards else self._timetable.outputs)))
        lanes = states.reshape(len(states), rows, -1, width)
        for segment, tape in tapes:
            if segment.condition is None:
                sweeper(segment, tape, states, seeds, results)
                continue
            # The length of the part changes by whatever cancels the change in its condition.
            length, condition = np.searchsorted(active, segment.condition)
            rates = self._rates(segment, tape[:, ::width].copy(), length)
            if segment.crossing:
                self._require_zero(segment, rates[condition])
            with np.errstate(all="ignore"):
                rates = (rates / rates[condition])[:, None]
                if backwards:
                    lanes[:, :, condition] -= (rates * lanes).sum(axis=2)
                sweeper(segment, tape, states, seeds, results)
                if not backwards:
                    lanes -= rates * lanes[:, :, condition, None]
        return results

    def _require_zero(self, segment: Segment, rate: float) -> None:
        """An event's function that has jumped across zero has a slope, but not that of the place where it jumps."""
        t, h = segment.numbers[-1]
        if abs(self._crossings[t]) > abs(rate * h) / 2:
            raise ModelError(
                f"At t = {t:.9g}, the function of the event {segment.crossing!r} jumps across zero or only touches it, "
                "so nothing tells how that time would change. Give a function that passes smoothly through zero, such "
                "as np.sin(angle / 2) for each turn of an angle, or np.maximum(a, b) for where both are negative."
            )

    def _rates(self, segment: Segment, tape: Array, length: int) -> Array:
        """The derivative of the state at the end of a part of a step, by the entry `length` of that at its start."""
        counts = np.bincount(segment.turns[:, 0], minlength=len(self._counts))
        sweeper = Sweeper(self._linked, self._base, counts, 1, 1, backwards=False)
        rates, nothing = np.zeros(len(self._linked.linearisation.active)), np.zeros((1, 1, 0))
        rates[length] = 1
        sweeper(segment, tape, rates[None, None], nothing, nothing)
        return rates
