"""The tangents of any programs on a workspace, for what needs no flow around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._checks import Array, Indices
from .._compile.ir.program import Program
from .._compile.passes.differentiation.dataflow import NO_SLOTS
from .._compile.passes.differentiation.linearisation import Linearisation
from .linked import Linked, Segment, Stopped
from .sweeps import Evaluation


@dataclass
class _Turns:
    segment: Segment
    counts: Indices
    outputs: int

    def segments(self, steps: int) -> Sequence[Callable[[], Segment]]:
        return [lambda: self.segment]


class Differentiated:
    """The `programs`, with the derivative of the slots `outputs` by the first values of the slots `inputs`.

    Each of the slots `clocks` is given a number before each program. A root that is singular along some directions
    still gives the derivative along the others.
    """

    def __init__(
        self, programs: Sequence[Program], w: Array, inputs: Indices, outputs: Indices, clocks: Sequence[int] = ()
    ) -> None:
        self._inputs, self._count, self._size = inputs, len(programs), len(outputs)
        given = np.array(clocks, dtype=np.int64)
        linearisation = Linearisation([*programs, []], w, inputs, outputs, given=given, strict=False)
        gives = dict.fromkeys(range(len(programs)), outputs)
        self._linked = Linked(linearisation, {len(programs): inputs}, gives, clocks, NO_SLOTS)

    def tangents(
        self, w: Array, seed: Array, order: Sequence[int], numbers: Array | None = None
    ) -> tuple[Array, Array]:
        """Execute the programs in that order from the workspace w, each with its row of `numbers` for the clocks.

        Gives the outputs after each, and their derivatives along the `seed`. Raises the `Failure` of one that stops.
        """
        turns = np.array(
            [(self._count, 0, 0), *((k, 0, row * self._size) for row, k in enumerate(order))], dtype=np.int64
        )
        numbers = np.zeros((len(order), 0)) if numbers is None else numbers
        segment = Segment(turns, np.vstack([numbers[:1], numbers]))
        timetable = _Turns(segment, np.bincount(turns[:, 0]), len(order) * self._size)
        evaluation = Evaluation(self._linked, w, timetable, w[self._inputs][None])
        try:
            derivatives = evaluation.sweep(seed[None, None], backwards=False)
        except Stopped as stop:
            raise stop.failure from None
        return evaluation.outputs.reshape(len(order), -1), derivatives.reshape(len(order), -1)
