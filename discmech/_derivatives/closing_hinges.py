"""The turns of the hinges that close loops. A flow's state has only the angles of the tree, and must make do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.ir.memory import View
from .._compile.ir.program import Clear, Program
from .._model.model import TracedTerm
from .._multibody.joints import Prismatic
from .._multibody.jointspace.tree import Tree


def _loop(tree: Tree, joint: int) -> Iterator[tuple[int, int]]:
    """The links between the joint's two bodies, each with 1 on the child's side and -1 on the parent's."""
    parent, child = tree.link[tree.parts.ends[joint]].tolist()
    while parent != child:  # a link's number is above its parent's
        if child > parent:
            yield child, 1
            child = int(tree.parent[child])
        else:
            yield parent, -1
            parent = int(tree.parent[parent])


def _signs(tree: Tree, joint: int) -> dict[int, float] | None:
    """With which sign each freedom adds to the joint's angle, if its loop turns about one axis only."""
    parts, signs = tree.parts, {}
    if len(parts.joints[joint]._angles) != 1:
        return None
    for link, side in _loop(tree, joint):
        kind, own = tree.kinds[link], tree.joint[link]
        if isinstance(kind, Prismatic):
            continue
        if len(kind._angles) != 1 or abs(cosine := parts.axes[own][:, 2] @ parts.axes[joint][:, 2]) < 1 - 1e-9:
            return None
        outwards = 1 if parts.ends[own, 1] == tree.body[link] else -1
        signs[int(tree.first[link]) + kind._angles[0]] = side * outwards * float(np.sign(cosine))
    return signs


class ClosingHinges:
    """In a planar loop, such a hinge's angle is a sum of the others. Elsewhere it is that nearest to the problem's."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        closing = [k for k, joint in enumerate(tree.parts.joints) if joint._angles and not tree.holds[k]]
        self._signs = {k: _signs(tree, k) for k in closing}

    def winding(self, positions: View, discrete_states: View) -> Program:
        """Sets the discrete states of those in planar loops, from the positions of the tree's freedoms."""
        planar = {k: signs for k, signs in self._signs.items() if signs}
        if not planar:
            return []
        memory, entries = (
            positions.memory,
            [(row, *x) for row, signs in enumerate(planar.values()) for x in signs.items()],
        )
        rows, freedoms, signs = map(np.array, zip(*entries, strict=True))
        angle, taps = (
            memory.field(len(planar)),
            self._tree.parts.first_discrete_state[list(planar), None] + np.arange(3),
        )
        return [
            Clear(angle),
            memory.assign(add={angle[rows]: memory.constant(signs[:, None]).x * positions[freedoms].x}),
            memory.assign({discrete_states[taps]: ca.vertcat(angle.x, ca.cos(angle.x), ca.sin(angle.x))}),
        ]

    def uncounted(self, terms: Sequence[TracedTerm]) -> dict[str, Indices]:
        """By name, each of the others whose turns some term reads, with the tree's angles in its loop."""
        tree, first = self._tree, self._tree.parts.first_discrete_state
        if not (spatial := [k for k, signs in self._signs.items() if signs is None]):
            return {}
        read = {tap for term in terms for tap in term.taps_read.ravel().tolist()}
        return {
            list(tree.parts.joint_names)[k]: np.array(
                [tree.first[link] + i for link, _ in _loop(tree, k) for i in tree.kinds[link]._angles], dtype=np.int64
            )
            for k in spatial
            if not read.isdisjoint(range(first[k], first[k + 1], 3))
        }


def uncounted_turns(uncounted: dict[str, Indices], changes: Array) -> list[str]:
    """The warnings for starts whose positions differ from the problem's by those rows."""
    return [
        f"The model reads the angle of joint {name!r}, which closes a loop, so the state does not count its turns. It "
        "is taken within half a turn of the problem's own start, and this start is far from that. List that joint "
        "before the others of its loop."
        for name, angles in uncounted.items()
        if np.abs(changes[:, angles]).sum(axis=1).max() > np.pi
    ]
