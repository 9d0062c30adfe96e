"""Routines on matrices with a tree's sparsity, whose entry (i, j) is zero unless one freedom supports the other."""

from __future__ import annotations

from ..._checks import Array
from ..._compile.ir.routine import Table, integers, numbers, subroutine
from .tree import DEPTH, LINK, PARENT, ROW


@subroutine
def effort(axes: Array, i: int, origin: Array, force: Array, point: Array) -> float:
    """The power of a force about `point` on the axis i, whose link is at `origin`."""
    x, y, z = point[0] - origin[0], point[1] - origin[1], point[2] - origin[2]
    return float(
        (axes[i, 0] * force[0] + axes[i, 1] * force[1] + axes[i, 2] * force[2])
        + axes[i, 3] * (force[3] + y * force[2] - z * force[1])
        + axes[i, 4] * (force[4] + z * force[0] - x * force[2])
        + axes[i, 5] * (force[5] + x * force[1] - y * force[0])
    )


@subroutine
def add_efforts(
    freedoms: Table, frames: Array, axes: Array, last: int, force: Array, point: Array, efforts: Array, first: int
) -> None:
    """Add Jᵀ force, for the link whose last freedom is `last`, to `efforts`, which begin at the freedom `first`."""
    i = last
    while i >= 0:
        efforts[i - first] += effort(axes, i, frames[freedoms[i, LINK]], force, point)
        i = freedoms[i, PARENT]


def fill(w: int, table: int, count: int) -> None:
    """H from the momentum that each freedom's unit velocity gives to all that it supports, and its armature."""
    freedoms, frames, axes = integers(table, 0), numbers(w, table, 1), numbers(w, table, 2)
    momenta, H, armature = numbers(w, table, 3), numbers(w, table, 4)[0], numbers(w, table, 5)
    for i in range(len(freedoms)):
        momentum, point, j = momenta[i], frames[freedoms[i, LINK]], i
        for depth in range(freedoms[i, DEPTH], -1, -1):
            H[freedoms[i, ROW] + depth] = effort(axes, j, frames[freedoms[j, LINK]], momentum, point)
            j = freedoms[j, PARENT]
        H[freedoms[i, ROW] + freedoms[i, DEPTH]] += armature[i, 0]


def factor(w: int, table: int, count: int) -> None:
    """H + diag(regularisation) = Lᵀ D L in place, from the leaves, which fills nothing. L has a unit diagonal."""
    freedoms, H, regularisation = integers(table, 0), numbers(w, table, 1)[0], numbers(w, table, 2)
    for k in range(len(freedoms) - 1, -1, -1):
        row, i = H[freedoms[k, ROW] :], freedoms[k, PARENT]
        row[freedoms[k, DEPTH]] += regularisation[k, 0]
        inverse = 1 / row[freedoms[k, DEPTH]]
        while i >= 0:
            above, ratio = H[freedoms[i, ROW] :], row[freedoms[i, DEPTH]] * inverse
            for depth in range(freedoms[i, DEPTH] + 1):
                above[depth] -= ratio * row[depth]
            row[freedoms[i, DEPTH]] = ratio
            i = freedoms[i, PARENT]


@subroutine
def divide(freedoms: Table, H: Array, x: Array, first: int) -> None:
    """x = H⁻¹x with the factors, where x covers whole islands from the freedom `first` on."""
    for k in range(first + len(x) - 1, first - 1, -1):
        value, i = x[k - first], freedoms[k, PARENT]
        if value:
            while i >= 0:
                x[i - first] -= H[freedoms[k, ROW] + freedoms[i, DEPTH]] * value
                i = freedoms[i, PARENT]
    for k in range(first, first + len(x)):
        value, i = x[k - first] / H[freedoms[k, ROW] + freedoms[k, DEPTH]], freedoms[k, PARENT]
        while i >= 0:
            value -= H[freedoms[k, ROW] + freedoms[i, DEPTH]] * x[i - first]
            i = freedoms[i, PARENT]
        x[k - first] = value


def solve(w: int, table: int, count: int) -> None:
    divide(integers(table, 0), numbers(w, table, 1)[0], numbers(w, table, 2)[:, 0], 0)
