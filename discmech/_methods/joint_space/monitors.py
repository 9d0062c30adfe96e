"""Tell when joint coordinates have cost a variational step accuracy that maximal ones would have kept."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.program import Clear, Fallback, Program
from ..._compile.tracing.symbol import SX
from ..._model.layout import Layout
from ..._multibody.jointspace.scales import Scales
from ..._multibody.jointspace.tree import FIRST_OF_ISLAND, LINK, Tree
from ..._warnings import listed
from .equations import TreeEquations

#: An error, in rad, that is worth a warning.
_ERROR = 5e-3
#: A base is fast if it moves this many times as fast as the turning of its joints would move it.
_FAST = 30
#: Near a singular position, the inertia that a joint feels changes by more than this factor in half a step.
_ABRUPT = 1.2
_MAXIMAL = "'del' or 'galerkin4'"


def watch_fast_bases(layout: Layout, tree: Tree, scales: Scales, increment: SX, stages: int) -> Program:
    """Execute it after each step, with that step's `increment` of each freedom.

    A base's velocity V adds V·d(Σ m r)/dt to L, for the bodies' offsets r from it. That is a total derivative, but a
    rule integrates it only to its order. So each step errs by about the base's travel times a power of its turns.
    A lone body, whose origin is its centre of mass, has no such term.
    """
    memory, links = layout.memory, tree.freedoms[:, LINK]
    first, islands = np.unique(tree.links[links, FIRST_OF_ISLAND], return_inverse=True)
    lopsided = (np.bincount(islands, links != links[first][islands]) > 0) | tree.inertias[links[first], 1:4].any(axis=1)
    slides = (scales.turns == 0) & (tree.parent[links] < 0) & lopsided[islands]
    if not slides.any():
        return []
    squares, errors = memory.field(len(first), 2), memory.field(len(first))
    units = memory.constant(np.column_stack([slides / scales.units, scales.turns])).x
    travel, turn = ca.vertsplit(squares.x)
    error = (travel > _FAST**2 * turn) * ca.sqrt(travel) * (turn / 30) ** stages

    def describe(w: Array) -> str | None:
        if not (names := [tree.label(k) for k in first[errors.of(w) > _ERROR]]):
            return None
        return (
            f"In joint coordinates the error grows with the speed of a base, and that of {listed(names)} may have put "
            f"the motion off by about {errors.of(w).max():.1g} rad. Reduce h, work in a frame that moves with it, or "
            f"use {_MAXIMAL}."
        )

    layout.monitors["fast bases"] = describe
    layout.monitored.append(errors)
    return [
        memory.assign(add={squares[islands]: (units * increment) ** 2}),
        memory.assign({squares: 0}, add={errors: error}),
    ]


def watch_singular_positions(layout: Layout, equations: TreeEquations, kink: SX, stages: int) -> Program:
    """Execute it after each solve, once the `equations` are evaluated. It spoils what that found.

    `kink` is the angle by which each freedom has left the last step's path. Where the mass matrix is nearly singular, a
    smooth motion of the bodies takes a sudden one of the joints, and a step that passes over that errs by about its
    kink. A blow makes a kink too, but leaves the inertia as it was.
    """
    memory, tree, inertia = layout.memory, equations.lagrangian.tree, equations.inertia
    kinked, peaks, start, middle = memory.field(), *(memory.field(tree.size) for _ in range(3))
    # Stages follow a more sudden change, and their polynomial strays further when it is continued.
    kink, change = kink / stages**2, ca.fabs(ca.log(start.x / middle.x))
    error = ca.if_else(change > stages**2 * np.log(_ABRUPT), kink * ca.fmin(change, 1), 0)

    def describe(w: Array) -> str | None:
        if not (names := dict.fromkeys(map(tree.label, np.flatnonzero(peaks.of(w) > _ERROR).tolist()))):
            return None
        return (
            f"A step passed near a position, such as gimbal lock, where little inertia resists {listed([*names])}. "
            f"That may have put the motion off by about {peaks.of(w).max():.1g} rad. Reduce h, or use {_MAXIMAL}."
        )

    layout.monitors["singular positions"] = describe
    layout.monitored.append(peaks)
    factor = equations.factor_inertia(with_loads=False)
    compare: Program = [
        [factor, inertia.compliances(middle), equations.set_motion(None), factor, inertia.compliances(start)],
        memory.assign({peaks: ca.fmax(peaks.x, error)}),
    ]
    return [Clear(kinked), memory.assign(add={kinked: kink > _ERROR}), Fallback(kinked, compare)]
