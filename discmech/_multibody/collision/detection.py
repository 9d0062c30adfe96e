"""Find a step's contacts: a grid picks the pairs of shapes that are near, and kernels measure each."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.memory import View
from ..._compile.program import If, Program, Stop, While
from ..._compile.routine import Routine, Table, integers, numbers, subroutine
from ..._compile.symbol import column, symbols
from ..jointspace import spatial
from ..jointspace.recursions import Recursions
from .geometry import MEETINGS, NONE, PLANE, Placed
from .solids import BODY, CLUSTER, KIND, SOLID, Solids, placed

#: The columns of a contact: its two shapes, and then a `Touch`.
FIRST, SECOND, GAP, POINT, NORMAL = 0, 1, 2, 3, 6
#: The columns of a shape's bounds: its centre, how far it reaches along each axis, its margin and its thickness.
_REACH, _MARGIN, THICKNESS = 3, 6, 7
#: The counters: of pairs, of the pairs measured, and of contacts.
_PAIRS, _MEASURED, COUNT = range(3)
#: Room for contacts, and for pairs, for each shape.
_ROOM = 48
#: As shares of a shape's thickness: the gap within which a contact counts at rest, and at which two are one.
_SKIN, _MERGED = 0.02, 0.05
#: A shape that reaches this many times as far as the average is tried against all, and stays out of the grid.
_LARGE = 4.0
_TOUCHES = 13


class Detection:
    """`program` fills `contacts` from the links' frames and velocities, with those that could close within h."""

    def __init__(self, solids: Solids, recursions: Recursions, h: View) -> None:
        memory, tree, n = recursions.memory, recursions.tree, len(solids.table)
        self.capacity = _ROOM * (n + 1)
        self.contacts, self.counters = memory.field(self.capacity, 9), memory.field(1, 3)
        #: The link and the body of each shape.
        self.owners = np.column_stack([tree.link[solids.table[:, BODY]], solids.table[:, BODY]])
        shapes, self.bounds, pairs = memory.field(n, 16), memory.field(n, 8), memory.field(self.capacity, 2)
        pair, touches, flags = memory.field(2, 16), memory.field(_TOUCHES, 7), memory.field(9)
        going, full = memory.field(), memory.field()

        frame, V = (field[self.owners[:, 0]].x for field in (recursions.frames, recursions.velocities))
        seat = memory.constant(np.vstack([tree.seats, [0, 0, 0, 1, 0, 0, 0]]))[self.owners[:, 1]].x
        R = frame[7:].reshape((3, 3))
        pose = symbols(frame[:3] + R @ seat[:3], (3,)), symbols(ca.vec((R @ spatial.matrix(seat[3:])).T), (3, 3))
        shape = placed(*pose, symbols(memory.constant(solids.data).x, (-1,)))
        centre, half, radius = column(shape.position), column(shape.half), column(shape.radius)
        thickness = radius + ca.mmin(half)
        speed = ca.norm_2((spatial.shift(centre - frame[:3]) @ V)[:3]) + ca.norm_2(V[3:]) * ca.norm_2(half)
        # What stops a falling body stops what rests on it, so their speeds can differ by a step of gravity.
        margin = _SKIN * thickness + h.x**2 * ca.norm_2(memory.constant(recursions.gravity[None]).x)
        reach = column(abs(shape.axes) @ shape.half) + radius + margin + ca.fabs(h.x) * speed
        bound = memory.assign({shapes: column(list(shape)), self.bounds: ca.vertcat(centre, reach, margin, thickness)})

        measure = []
        kinds = set(solids.table[:, KIND].tolist())
        for (first, second), meeting in MEETINGS.items():
            if {first, second} <= kinds:
                a, b = (
                    Placed(x[:3], x[3:12].reshape(3, 3), x[12:15], x[15]) for x in symbols(pair[[[0, 1]]].x, (2, 16))
                )
                found = [*map(list, meeting(a, b)[1])]
                rows = column([found, np.full((_TOUCHES - len(found), 7), NONE)])
                measure.append(If(_one(flags, 3 * first + second), memory.assign({touches[[range(_TOUCHES)]]: rows})))

        spared = np.array(sorted(solids.spared), dtype=np.int64).reshape(-1, 2)
        starts = np.searchsorted(spared[:, 0], np.arange(-1, len(solids.names)))
        near = Routine(_find_pairs, solids.table, starts, spared[:, 1], shapes, self.bounds, pairs, self.counters, full)
        fields = shapes, self.bounds, pairs, self.counters, pair, touches, flags, going, full, self.contacts
        exchange = Routine(_exchange, solids.table, self.owners, *fields, recursions.frames, recursions.velocities, h)
        crowded = f"there are more than {_ROOM} contacts or near pairs for each shape, which is the limit"
        self.program: Program = [
            bound,
            near,
            exchange,
            While(going, [measure, exchange]),
            Stop(full, lambda w: crowded),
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
def _near(table: Table, starts: Table, spared: Table, shapes: Array, bounds: Array, a: int, b: int) -> bool:
    if table[a, CLUSTER] == table[b, CLUSTER] or not (table[a, SOLID] or table[b, SOLID]):
        return False
    if table[b, KIND] == PLANE:
        a, b = b, a
    height = 0.0
    for k in range(3):
        offset = bounds[b, k] - bounds[a, k]
        if table[a, KIND] == PLANE:
            height += offset * shapes[a, 5 + 3 * k] - abs(shapes[a, 5 + 3 * k]) * bounds[b, _REACH + k]
        elif abs(offset) > bounds[a, _REACH + k] + bounds[b, _REACH + k]:
            return False
    for k in range(starts[table[a, BODY] + 1, 0], starts[table[a, BODY] + 2, 0]):
        if spared[k, 0] == table[b, BODY]:
            return False
    return bool(height <= bounds[a, _REACH] and table[b, KIND] != PLANE)


@subroutine
def _bucket(x: int, y: int, z: int, count: int) -> int:
    return (x * 73856093 + y * 19349663 + z * 83492791) & (count - 1)


def _find_pairs(w: int, arguments: int, count: int) -> None:
    """List each shape with the earlier ones that are near it. Those in the grid are within one cell of it."""
    table, starts, spared = integers(arguments, 0), integers(arguments, 1), integers(arguments, 2)
    shapes, bounds, pairs = numbers(w, arguments, 3), numbers(w, arguments, 4), numbers(w, arguments, 5)
    counters, full = numbers(w, arguments, 6)[0], numbers(w, arguments, 7)[0]
    n, mean, cell, buckets = len(table), 0.0, 1e-100, 4
    reach = np.empty(n)
    for a in range(n):
        reach[a] = max(bounds[a, _REACH], bounds[a, _REACH + 1], bounds[a, _REACH + 2])
        mean += reach[a] / n
    for a in range(n):
        if table[a, KIND] == PLANE or reach[a] > _LARGE * mean:
            reach[a] = np.inf
        else:
            cell = max(cell, 2 * reach[a])
    while buckets < 4 * n:
        buckets *= 2

    latest, earlier = np.zeros(buckets, np.int64), np.empty(n, np.int64)  # one more than a shape's number, or zero
    large, candidates, tried = np.empty(n, np.int64), np.empty(n, np.int64), np.zeros(n, np.int64)
    found = large_ones = 0
    for b in range(n):
        listed = b if reach[b] == np.inf else large_ones
        for k in range(listed):
            candidates[k] = k if reach[b] == np.inf else large[k]
        if reach[b] == np.inf:
            large[large_ones] = b
            large_ones += 1
        else:
            x, y, z = (
                int(np.floor(bounds[b, 0] / cell)),
                int(np.floor(bounds[b, 1] / cell)),
                int(np.floor(bounds[b, 2] / cell)),
            )
            for k in range(27):
                a = latest[_bucket(x + k % 3 - 1, y + k // 3 % 3 - 1, z + k // 9 - 1, buckets)] - 1
                while a >= 0 and tried[a] != b:  # two cells may share a bucket
                    candidates[listed], tried[a] = a, b
                    listed += 1
                    a = earlier[a] - 1
            earlier[b] = latest[_bucket(x, y, z, buckets)]
            latest[_bucket(x, y, z, buckets)] = b + 1
        for k in range(listed):
            if _near(table, starts, spared, shapes, bounds, candidates[k], b):
                if found < len(pairs):
                    pairs[found, 0], pairs[found, 1] = candidates[k], b
                found += 1
    full[0] = found > len(pairs)
    counters[_PAIRS], counters[_MEASURED], counters[COUNT] = min(found, len(pairs)), 0, 0


def _exchange(w: int, arguments: int, count: int) -> None:
    """Keep the touches of the pair that was measured last, and set out the next."""
    table, owners = integers(arguments, 0), integers(arguments, 1)
    shapes, bounds, pairs = numbers(w, arguments, 2), numbers(w, arguments, 3), numbers(w, arguments, 4)
    counters, pair, touches = numbers(w, arguments, 5)[0], numbers(w, arguments, 6), numbers(w, arguments, 7)
    flags, going, full = numbers(w, arguments, 8), numbers(w, arguments, 9), numbers(w, arguments, 10)
    contacts, frames, velocities = numbers(w, arguments, 11), numbers(w, arguments, 12), numbers(w, arguments, 13)
    h, done = numbers(w, arguments, 14)[0, 0], int(counters[_MEASURED])

    if done:
        a, b = int(pairs[done - 1, 0]), int(pairs[done - 1, 1])
        side = 1.0 if table[a, KIND] <= table[b, KIND] else -1.0
        thinner = min(bounds[a, THICKNESS] or np.inf, bounds[b, THICKNESS] or np.inf)
        first = kept = int(counters[COUNT])
        for touch in touches:
            if touch[0] >= NONE:
                continue
            closing = 0.0
            for k in range(3):
                closing -= side * touch[4 + k] * parting(frames, velocities, owners[a, 0], owners[b, 0], touch[1:], k)
            if touch[0] > bounds[a, _MARGIN] + bounds[b, _MARGIN] + h * max(closing, 0.0):
                continue
            row = first
            while row < kept and distance(contacts[row, POINT:], touch[1:]) > _MERGED * thinner:
                row += 1
            if row == len(contacts):
                full[0, 0] = 1
            elif row == kept or touch[0] < contacts[row, GAP]:
                contacts[row, FIRST], contacts[row, SECOND], contacts[row, GAP] = a, b, touch[0]
                for k in range(3):
                    contacts[row, POINT + k], contacts[row, NORMAL + k] = touch[1 + k], side * touch[4 + k]
                kept = max(kept, row + 1)
        counters[COUNT] = kept

    for k in range(len(flags)):
        flags[k, 0] = 0
    going[0, 0] = done < counters[_PAIRS]
    if going[0, 0]:
        a, b = int(pairs[done, 0]), int(pairs[done, 1])
        if table[a, KIND] > table[b, KIND]:
            a, b = b, a
        for k in range(shapes.shape[1]):
            pair[0, k], pair[1, k] = shapes[a, k], shapes[b, k]
        flags[3 * table[a, KIND] + table[b, KIND], 0] = 1
        counters[_MEASURED] = done + 1


@subroutine
def distance(a: Array, b: Array) -> float:
    return float(np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2))
