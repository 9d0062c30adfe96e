"""Keep the linear momentum of a tree whose root can slide or fly, and move its centre of mass in a straight line.

A step holds the joints' velocities constant. That takes the root along a straight line, and the centre of mass along
an arc. The root's translations make up the difference, unless an impulse or a damper holds the tree along them.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ...._checks import Indices
from ...._compile.ir.memory import Call, View
from ...._compile.ir.program import Clear, Program
from ...joints import Cylindrical, Free, Planar, Prismatic
from ...jointspace import spatial
from ...jointspace.recursions import Recursions
from ...jointspace.tree import LINK, Group
from .sweeps import Table

#: Which of a joint's freedoms are translations.
_SLIDES = {Free: [0, 1, 2], Planar: [0, 1], Prismatic: [0], Cylindrical: [1]}
#: Impulses whose sum is less than this share of their sizes are a tree's own.
_BALANCED = 1e-9
#: A damper holds a root if it takes this share of the momentum in a step. It could not resist a later correction.
_DAMPED = 0.01


def recentred(r: Recursions, table: Table, h: View, travel: View, damping: View, repaired: Indices) -> Program:
    """Correct the tree's new x and u, for the `repaired` links. The frames and `momenta` are those before the move.

    `damping` is what dampers added to the diagonal of H.
    """
    tree, memory, assign = r.tree, r.memory, r.memory.assign
    n, tops = len(tree.joint), np.flatnonzero(tree.parent < 0)
    island = np.cumsum(tree.parent < 0) - 1
    alone, masses = np.bincount(island) == 1, np.bincount(island, tree.inertias[:-1, 0])
    masses = masses + tree.armature[tree.first[tops]]  # a slider's moves with the root
    free = np.array([type(tree.kinds[link]) is Free for link in tops])
    slides = np.array([type(tree.kinds[link]) in _SLIDES for link in tops])
    centred = alone & (~tree.inertias[tops, 1:4].any(axis=1) | (np.diff(tree.first)[tops] == 1))
    chosen = slides & ~centred & np.isin(tops, repaired) & (masses > 0)
    if not chosen.any():
        return []
    links, root = np.flatnonzero(chosen[island]), tops[island]
    freedoms, bodies = (np.flatnonzero(np.isin(x, links)) for x in (tree.freedoms[:, LINK], tree.link[:-1]))
    # For each root: what its tree lacks in first moment and in momentum; then the sum and the size of its impulses.
    lack, outside, origins = memory.field(n, 6), memory.field(n, 4), memory.field(n, 3)
    impulses = memory.field(len(tree.link) - 1, 6)
    inertia, origin = r.inertias[links].x, r.frames[links].x[:3]
    moment = inertia[0] * (origin - origins[root[links]].x) + inertia[1:4]
    momentum = (spatial.rigid(inertia) @ r.velocities[links].x)[:3]
    moves = h.x * travel[freedoms].x * r.momenta[freedoms].x[:3]
    push = impulses[bodies].x[:3]
    # A rigid body in flight turns about its centre of mass, whatever strikes it.
    shares = memory.constant(np.column_stack([alone & free, 1 / np.where(masses > 0, masses, 1)]))

    def correct(group: Group) -> list[Call]:
        among = np.isin(group.links, tops[chosen])
        if not among.any():
            return []
        own, x, u = group.links[among], r.x[group.configuration[among]], r.u[group.freedoms[among]]
        axes = r.axes[group.freedoms[among]].x.reshape((6, -1))[:3, :]
        (rigid, share), total = ca.vertsplit(shares[island[own]].x), outside[own].x
        change, added = ca.SX(axes.size2(), 2), damping[group.freedoms[among]].x
        for k in _SLIDES[type(group.mobilizer.joint)]:
            balanced = ca.fabs(ca.dot(axes[:, k], total[:3])) <= _BALANCED * total[3]
            unheld = ca.logic_or(rigid, balanced * (share * added[k] < _DAMPED))
            change[k, :] = unheld * share * axes[:, k].T @ lack[own].x.reshape((3, 2))
        return assign({x: group.mobilizer.moved(x.x, ca.densify(change[:, 0]))}, add={u: change[:, 1]})

    return [
        [Clear(lack), Clear(outside), table.total(0, -1, impulses), assign({origins[links]: origin})],
        assign(add={outside[root[tree.link[bodies]]]: ca.vertcat(push, ca.norm_1(push))}),
        assign(add={lack[root[links]]: ca.vertcat(moment, momentum)}),
        assign(add={lack.columns(0, 3)[root[tree.freedoms[freedoms, LINK]]]: moves}),
        [r.place, r.move, assign(add={lack[root[links]]: -ca.vertcat(moment, momentum)}), r.each(correct)],
    ]
