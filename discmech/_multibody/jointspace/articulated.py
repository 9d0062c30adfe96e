"""The articulated-body algorithm in two halves, which factor a tree's mass matrix and solve with it.

They follow Featherstone (2008, section 7.3) with no velocity and no gravity, in the axes of each link.
"""

from __future__ import annotations

from collections.abc import Callable

import casadi as ca
import numpy as np

from ..._compile.ir.memory import Call, View
from ..._compile.ir.program import Clear, Program
from ..._compile.tracing.graph import rounded
from ..._compile.tracing.symbol import SX
from ..._solve.condensed import in_turn
from . import spatial
from .lagrangian import Links, TreeLagrangian, brought_back, carried
from .tree import LINK


def _axes(at: Links) -> SX:
    """The matrix S, from the joint's velocities to its link's twist."""
    u = ca.SX.sym("u", at.freedoms.shape[1])
    return ca.sparsify(ca.jacobian(ca.substitute(at.twist, at.rate, at.group.mobilizer.rate(at.x, u)), u))


class ArticulatedInertia:
    """The mass matrix at one `point` of a placed `TreeLagrangian`, with the field `diagonal` added to it."""

    def __init__(self, lagrangian: TreeLagrangian, point: int) -> None:
        self._lagrangian, self._point = lagrangian, point
        memory, tree = lagrangian.memory, lagrangian.tree
        self.diagonal = memory.field(tree.size)
        # With U = P S for the articulated inertia P, and D = SᵀU: each freedom's row of D⁻¹Uᵀ, and of D⁻¹.
        self._gains, self._inverses = memory.field(tree.size, 6), memory.field(tree.size, 6)
        gathered = memory.field(len(tree.joint) + 1, 21)

        def inwards(at: Links) -> list[Call]:
            (origin, R, _), S = lagrangian.placed(at), _axes(at)
            P = spatial.rigid(lagrangian.inertias[at.links].x) + spatial.from_triangle(gathered[at.links].x, 6)
            U, D = P @ S, S.T @ (P @ S) + ca.diag(self.diagonal[at.freedoms].x)
            inverse = rounded(ca.ldl_solve(ca.SX.eye(S.size2()), *ca.ldl(ca.densify(D), False)))  # to divide once
            passed = P - U @ inverse @ U.T
            for X in (ca.diagcat(R.T, R.T), spatial.shift(origin)):
                passed = X.T @ (spatial.from_triangle(spatial.triangle(passed), 6) @ X)
            return memory.assign(
                {self._gains[at.freedoms]: U @ inverse, self._inverse(at): inverse},
                add={gathered[at.parents]: spatial.triangle(passed)},
            )

        self.factor: Program = [Clear(gathered), self._sweep(inwards, 1, -1)]

    def _inverse(self, at: Links) -> View:
        rows = self._inverses[at.freedoms]
        return View(rows.memory, rows.start, at.freedoms.shape[1], rows.offsets)

    def compliances(self, into: View) -> Program:
        """After `factor`: each freedom's response to its own unit effort, with the link that it is on held still."""
        freedoms, rows = self._lagrangian.tree.freedoms, self._inverses
        own = np.arange(len(freedoms)) - self._lagrangian.tree.first[freedoms[:, LINK]]
        return into.memory.assign({into: View(rows.memory, rows.start, 1, rows.offsets + own[:, None]).x})

    def _sweep(self, build: Callable[[Links], list[Call]], copies: int, direction: int) -> Program:
        """Each link is that many instances in a row."""
        groups = self._lagrangian.tree.groups
        members = [np.repeat(np.arange(len(group.links)), copies) for group in groups]
        each = [
            self._lagrangian.links(g, k, np.full_like(k, self._point)) for g, k in zip(groups, members, strict=True)
        ]
        return in_turn([build(at)[0] for at in each], [direction * at.links for at in each])

    def solve(self, vectors: View) -> Program:
        """Multiply each column of a field, which has a row for each freedom, by the inverse of the factored matrix."""
        lagrangian, memory, count = self._lagrangian, vectors.memory, vectors.width
        # For each link and column: first the force that is passed to it, and then its acceleration.
        links = len(lagrangian.tree.joint) + 1
        forces, accelerations = (memory.field(links * count, 6) for _ in range(2))

        def views(at: Links, field: View) -> tuple[View, View, View]:
            column = np.arange(len(at.links)) % count
            entries = View(memory, vectors.start, 1, vectors[at.freedoms].offsets + column[:, None])
            return entries, field[at.links * count + column], field[at.parents % links * count + column]

        def inwards(at: Links) -> list[Call]:
            (effort, force, above), (origin, R, _), S = views(at, forces), lagrangian.placed(at), _axes(at)
            left, n = effort.x - S.T @ force.x, S.size2()
            passed = force.x + self._gains[at.freedoms].x.reshape((6, n)) @ left
            unforced = self._inverse(at).x.reshape((n, n)) @ left
            return memory.assign({effort: unforced}, add={above: brought_back(passed, origin, R)})

        def outwards(at: Links) -> list[Call]:
            (unforced, own, above), (origin, R, _), S = views(at, accelerations), lagrangian.placed(at), _axes(at)
            handed = carried(above.x, origin, R)
            a = unforced.x - self._gains[at.freedoms].x.reshape((6, -1)).T @ handed
            return memory.assign({unforced: a, own: handed + S @ a})

        return [Clear(forces), self._sweep(inwards, count, -1), self._sweep(outwards, count, 1)]
