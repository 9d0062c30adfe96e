"""One evaluation of a sequence of programs, for a batch of inputs, and the sweeps that give its derivatives.

A sweep needs the tape of each segment in turn. As many tapes are kept as fit a fixed room. The others are written
again when they are needed, from a checkpoint of the state. A segment has at least √N of the N steps, so the
checkpoints and the one tape both take memory in proportion to √N.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from .._checks import Array, Indices
from .linked import Linked, Recorder, Segment, Sweeper

#: The most numbers in the tapes that are kept, and the number that a segment should have if √N steps take fewer.
_KEPT, _SEGMENT = 2**22, 2**17


class Timetable(Protocol):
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

    `evaluate` finds the `outputs`. `stretch` is the slot that adds to the length of a part of a step.
    """

    def __init__(
        self, linked: Linked, base: Array, timetable: Timetable, inputs: Array, width: int, stretch: int = 0
    ) -> None:
        self._linked, self._base, self._timetable, self._width = linked, base, timetable, width
        self._members, self._inputs, self._stretch = len(inputs), _packed(inputs, width), stretch
        self._counts = timetable.counts * len(self._inputs)
        per_step = width * (self._counts @ linked.taped) / timetable.counts.max()
        self._segments = timetable.segments(int(_SEGMENT / max(per_step, 64)))
        #: For each segment, the states that it begins with, or its tapes.
        self._checkpoints: dict[int, Array] = {}
        self._tapes: dict[int, Array] = {}

    def _new_tapes(self, segment: Segment, *, wanted: bool = True) -> Array:
        length = self._width * int(self._linked.taped[segment.turns[:, 0]].sum()) if wanted else 0
        return np.empty((len(self._inputs), length))

    def _recording(self, *, keep: bool, taped: bool) -> Iterator[tuple[Segment, Array]]:
        width, packs, room = self._width, len(self._inputs), _KEPT * keep
        recorder = Recorder(self._linked, self._base, self._counts, width)
        states = np.tile(self._base[self._linked.state].repeat(width), (packs, 1))
        outputs = np.empty((packs, self._timetable.outputs * width))
        for number, make in enumerate(self._segments):
            segment = make()
            tapes = self._new_tapes(segment, wanted=taped or room > 0)
            if keep and 0 < tapes.size <= room:
                self._tapes[number] = tapes
            elif keep:
                self._checkpoints[number] = states.copy()
            room -= tapes.size
            recorder(segment, states, self._inputs, outputs, tapes)
            yield segment, tapes
        self.outputs, self._ends = _unpacked(outputs, width, self._members), states

    def evaluate(self, *, keep: bool = False) -> None:
        """With `keep`, any number of sweeps may follow."""
        for _ in self._recording(keep=keep, taped=False):
            pass

    def ends(self, slots: Indices, members: Indices | None = None) -> Array:
        """For each of the members, by default all, those slots of the state that it ended with."""
        packs, lanes = np.divmod(np.arange(self._members) if members is None else members, self._width)
        places = np.searchsorted(self._linked.state, slots) * self._width
        found: Array = self._ends[packs[:, None], places + lanes[:, None]]
        return found

    def _remembered(self, *, backwards: bool) -> Iterator[tuple[Segment, Array]]:
        if self._checkpoints:
            recorder = Recorder(self._linked, self._base, self._counts, self._width)
            outputs = np.empty((len(self._inputs), self._timetable.outputs * self._width))
        for number in range(len(self._segments))[:: -1 if backwards else 1]:
            segment = self._segments[number]()
            if (tapes := self._tapes.get(number)) is None:
                tapes = self._new_tapes(segment)
                recorder(segment, self._checkpoints[number].copy(), self._inputs, outputs, tapes)
            yield segment, tapes

    def sweep(self, seeds: Array, *, backwards: bool) -> Array:
        """The outputs' tangents from the inputs', or `backwards` the inputs' adjoints from the outputs'.

        Both have a page for each member and a row for each direction. One page of seeds may serve all members.
        If nothing has been kept, this evaluates too.
        """
        if backwards and not (self._tapes or self._checkpoints):
            self.evaluate(keep=True)
        kept = self._tapes or self._checkpoints
        tapes = self._remembered(backwards=backwards) if kept else self._recording(keep=False, taped=True)
        size = self._inputs.shape[1] // self._width if backwards else self._timetable.outputs
        directions = seeds.shape[1]
        if self._width > 1:
            packed = _packed(seeds, self._width)
            return _unpacked(self._swept(tapes, packed, size, self._width, backwards), self._width, self._members)
        # The lanes are free for directions.
        width = self._linked.width("directions", self._counts, directions)
        packed = np.ascontiguousarray(_packed(seeds.swapaxes(0, 1), width).swapaxes(0, 1))
        spread = ((segment, x.repeat(width, axis=1) if width > 1 else x) for segment, x in tapes)
        return _unpacked(
            self._swept(spread, packed, size, width, backwards).swapaxes(0, 1), width, directions
        ).swapaxes(0, 1)

    def _swept(
        self, tapes: Iterator[tuple[Segment, Array]], seeds: Array, size: int, width: int, backwards: bool
    ) -> Array:
        packs, rows, active = len(self._inputs), seeds.shape[1], self._linked.linearisation.active
        sweeper = Sweeper(self._linked, self._base, self._counts, rows, width, backwards=backwards)
        states = np.zeros((packs if len(self._segments) > 1 else 1, rows, len(active) * width))
        results = np.zeros((packs, rows, size * width))
        lanes = states.reshape(len(states), rows, -1, width)
        for segment, tape in tapes:
            if segment.condition is None:
                sweeper(segment, tape, states, seeds, results)
                continue
            # The length of the part changes by whatever cancels the change in its condition.
            condition = np.searchsorted(active, segment.condition)
            rates = self._rates(segment, tape[:, ::width].copy())
            with np.errstate(all="ignore"):
                rates = (rates / rates[condition])[:, None]
                if backwards:
                    lanes[:, :, condition] -= (rates * lanes).sum(axis=2)
                sweeper(segment, tape, states, seeds, results)
                if not backwards:
                    lanes -= rates * lanes[:, :, condition, None]
        return results

    def _rates(self, segment: Segment, tape: Array) -> Array:
        """The derivative of the state at the end of a part of a step, by its length."""
        active, counts = (
            self._linked.linearisation.active,
            np.bincount(segment.turns[:, 0], minlength=len(self._counts)),
        )
        rates, nothing = (active == self._stretch).astype(float), np.zeros((1, 1, 0))
        Sweeper(self._linked, self._base, counts, 1, 1, backwards=False)(
            segment, tape, rates[None, None], nothing, nothing
        )
        return np.asarray(rates)
