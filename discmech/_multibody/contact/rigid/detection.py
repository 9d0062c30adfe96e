"""Find a step's contacts, by measuring each pair of shapes that is near with the kernel for their kinds."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ...._checks import Array
from ...._compile.ir.failures import Failure
from ...._compile.ir.memory import View
from ...._compile.ir.program import Clear, If, Program, Stop, While
from ...._compile.ir.routine import Routine, integers, numbers, subroutine
from ...._compile.tracing.symbol import column, symbols
from ...jointspace import spatial
from ...jointspace.recursions import Recursions
from .geometry import KINDS, MEETINGS, NONE, PLANE, Placed
from .grid import MARGIN, SWING, THICKNESS, TRAVEL, find_pairs
from .solids import BODY, KIND, Solids, placed

#: The columns of a contact: its two shapes, and then a `Touch`.
FIRST, SECOND, GAP, POINT, NORMAL = 0, 1, 2, 3, 6
#: The counters: of pairs, of those measured, of contacts, and of those before the present pair's. Then how much of the
#: step that pair has been moved on, and in how many looks.
PAIRS, _MEASURED, COUNT, _EARLIER, _AHEAD, _LOOKS = range(6)
#: Room for contacts, and for pairs, for each shape.
_ROOM = 48
#: As shares of a shape's thickness: the gap within which a contact counts at rest, and at which two are one.
_SKIN, _MERGED = 0.02, 0.05
_TOUCHES, _MOST_LOOKS, _KINDS = 13, 10, len(KINDS)


class Detection:
    """`program` fills `contacts` from the links' frames and velocities, with those that could close within h."""

    def __init__(self, solids: Solids, recursions: Recursions, h: View) -> None:
        memory, tree, n = recursions.memory, recursions.tree, len(solids.table)
        self.capacity = _ROOM * (n + 1)
        self.contacts, self.counters = memory.field(self.capacity, 9), memory.field(1, 6)
        #: The link and the body of each shape.
        self.owners = np.column_stack([tree.link[solids.table[:, BODY]], solids.table[:, BODY]])
        shapes, self.bounds, pairs = memory.field(n, 16), memory.field(n, 12), memory.field(self.capacity, 2)
        pair, touches, flags = memory.field(2, 16), memory.field(_TOUCHES, 7), memory.field(_KINDS**2)
        going, full = memory.field(), memory.field()
        #: Each shape as it is `Placed`, and the pairs that are near.
        self.shapes, self.pairs = shapes, pairs

        frame, V = (field[self.owners[:, 0]].x for field in (recursions.frames, recursions.velocities))
        seat = memory.constant(np.vstack([tree.seats, [0, 0, 0, 1, 0, 0, 0]]))[self.owners[:, 1]].x
        R = frame[7:].reshape((3, 3))
        pose = symbols(frame[:3] + R @ seat[:3], (3,)), symbols(ca.vec((R @ spatial.matrix(seat[3:])).T), (3, 3))
        shape = placed(*pose, symbols(memory.constant(solids.data).x, (-1,)))
        centre, half, radius = column(shape.position), column(shape.half), column(shape.radius)
        thickness = radius + ca.mmin(half)
        travel, swing = h.x * (spatial.shift(centre - frame[:3]) @ V)[:3], h.x * ca.norm_2(V[3:]) * ca.norm_2(half)
        # What stops a falling body stops what rests on it, so their speeds can differ by a step of gravity.
        margin = _SKIN * thickness + h.x**2 * ca.norm_2(memory.constant(recursions.gravity[None]).x)
        reach = column(abs(shape.axes) @ shape.half) + radius + margin + swing
        bounds = ca.vertcat(centre, reach, travel, margin, swing, thickness)
        bound = memory.assign({shapes: column(list(shape)), self.bounds: bounds})

        measure = []
        kinds = solids.table[:, KIND].tolist()
        for (first, second), meeting in MEETINGS.items():
            if first in kinds and kinds.count(second) > (first == second):
                a, b = (
                    Placed(x[:3], x[3:12].reshape(3, 3), x[12:15], x[15]) for x in symbols(pair[[[0, 1]]].x, (2, 16))
                )
                found = [*map(list, meeting(a, b)[1])]
                rows = column([found, np.full((_TOUCHES - len(found), 7), NONE)])
                measure.append(
                    If(_one(flags, _KINDS * first + second), memory.assign({touches[[range(_TOUCHES)]]: rows}))
                )

        spared = np.array(sorted(solids.spared), dtype=np.int64).reshape(-1, 2)
        starts = np.searchsorted(spared[:, 0], np.arange(-1, len(solids.names)))
        near = Routine(find_pairs, solids.table, starts, spared[:, 1], shapes, self.bounds, pairs, self.counters, full)
        fields = shapes, self.bounds, pairs, self.counters, pair, touches, flags, going, full, self.contacts
        exchange = Routine(_exchange, solids.table, self.owners, *fields, recursions.frames, recursions.velocities, h)
        crowded = f"there are more than {_ROOM} contacts or near pairs for each shape, which is the limit"
        self.program: Program = [
            bound,
            Clear(self.counters),
            near,
            exchange,
            While(going, [measure, exchange]),
            Stop(full, lambda w: Failure(crowded)),
        ]


def _one(field: View, row: int) -> View:
    return View(field.memory, field.start + row, 1, field.offsets[row : row + 1])


@subroutine
def _velocity_at(frames: Array, velocities: Array, link: int, point: Array, k: int) -> float:
    """The component k of the velocity of a link's point."""
    i, j = (k + 1) % 3, (k + 2) % 3
    turning = velocities[link, 3 + i] * (point[j] - frames[link, j]) - velocities[link, 3 + j] * (
        point[i] - frames[link, i]
    )
    return float(velocities[link, k] + turning)


@subroutine
def parting(frames: Array, velocities: Array, a: int, b: int, point: Array, k: int) -> float:
    """The component k of the velocity of the link b relative to a, at a point."""
    return _velocity_at(frames, velocities, b, point, k) - _velocity_at(frames, velocities, a, point, k)


@subroutine
def distance(a: Array, b: Array) -> float:
    return float(np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2))


@subroutine
def thinner(bounds: Array, a: int, b: int) -> float:
    """The lesser thickness. A plane has none."""
    return float(min(bounds[a, THICKNESS] or np.inf, bounds[b, THICKNESS] or np.inf))


@subroutine
def _wait(touches: Array, bounds: Array, a: int, b: int) -> float:
    """A share of the step for which the shapes, in the order of their touches, surely stay apart."""
    margin, wait, there = bounds[a, MARGIN] + bounds[b, MARGIN], np.inf, False
    for touch in touches:
        clearance, closing = touch[0] - bounds[a, SWING] - bounds[b, SWING], 0.0
        if clearance <= margin:
            return 0.0
        for k in range(3):
            closing += touch[4 + k] * (bounds[a, TRAVEL + k] - bounds[b, TRAVEL + k])
        there |= touch[0] < NONE
        if touch[0] < NONE and closing > 0:
            wait = min(wait, (clearance - margin / 2) / closing)
    return wait if there else 0.0


def _exchange(w: int, arguments: int, count: int) -> None:
    """Keep the touches of the pair that was measured last, and set out the next.

    A touch that is still open stands for a whole tangent plane, which a passing shape would run into. So such a pair
    is measured again further along its way, until it meets or the step is over.
    """
    table, owners = integers(arguments, 0), integers(arguments, 1)
    shapes, bounds, pairs = numbers(w, arguments, 2), numbers(w, arguments, 3), numbers(w, arguments, 4)
    counters, pair, touches = numbers(w, arguments, 5)[0], numbers(w, arguments, 6), numbers(w, arguments, 7)
    flags, going, full = numbers(w, arguments, 8), numbers(w, arguments, 9), numbers(w, arguments, 10)
    contacts, frames, velocities = numbers(w, arguments, 11), numbers(w, arguments, 12), numbers(w, arguments, 13)
    h, done = numbers(w, arguments, 14)[0, 0], int(counters[_MEASURED])

    if done:
        a, b = int(pairs[done - 1, 0]), int(pairs[done - 1, 1])
        side = 1.0 if table[a, KIND] <= table[b, KIND] else -1.0
        first, kept = int(counters[_EARLIER]), int(counters[COUNT])
        for touch in touches[: 0 if counters[_LOOKS] else len(touches)]:
            if touch[0] >= NONE:
                continue
            closing = 0.0
            for k in range(3):
                closing -= side * touch[4 + k] * parting(frames, velocities, owners[a, 0], owners[b, 0], touch[1:], k)
            if touch[0] > bounds[a, MARGIN] + bounds[b, MARGIN] + h * max(closing, 0.0):
                continue
            row = first
            while row < kept and distance(contacts[row, POINT:], touch[1:]) > _MERGED * thinner(bounds, a, b):
                row += 1
            if row == len(contacts):
                full[0, 0] = 1
            elif row == kept or touch[0] < contacts[row, GAP]:
                contacts[row, FIRST], contacts[row, SECOND], contacts[row, GAP] = a, b, touch[0]
                for k in range(3):
                    contacts[row, POINT + k], contacts[row, NORMAL + k] = touch[1 + k], side * touch[4 + k]
                kept = max(kept, row + 1)
        counters[COUNT] = kept

        a, b = (a, b) if side > 0 else (b, a)
        wait = _wait(touches, bounds, a, b) if kept > first and table[a, KIND] != PLANE else 0.0
        counters[_AHEAD] += wait
        if counters[_AHEAD] > 1:
            counters[COUNT] = first
        elif wait and counters[_LOOKS] < _MOST_LOOKS:
            counters[_LOOKS] += 1
            for k in range(3):
                pair[1, k] += wait * (bounds[b, TRAVEL + k] - bounds[a, TRAVEL + k])
            return

    for k in range(len(flags)):
        flags[k, 0] = 0
    going[0, 0] = done < counters[PAIRS]
    if going[0, 0]:
        a, b = int(pairs[done, 0]), int(pairs[done, 1])
        if table[a, KIND] > table[b, KIND]:
            a, b = b, a
        for k in range(shapes.shape[1]):
            pair[0, k], pair[1, k] = shapes[a, k], shapes[b, k]
        flags[_KINDS * table[a, KIND] + table[b, KIND], 0] = 1
        counters[_MEASURED], counters[_EARLIER], counters[_AHEAD], counters[_LOOKS] = done + 1, counters[COUNT], 0, 0
