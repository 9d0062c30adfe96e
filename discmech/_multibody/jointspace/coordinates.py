"""From the bodies' coordinates to a tree's, as programs."""

from __future__ import annotations

from collections.abc import Iterator

import casadi as ca
import numpy as np

from ..._checks import Indices
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Program
from ..._compile.tracing.symbol import SX, column, symbols
from ..._model.model import pull_back
from .. import rotations
from . import spatial
from .rows import Bodies


class JointCoordinates:
    """The coordinates and velocities of the tree's joints, as functions of the `bodies`.

    `Tree.gather` gives the same from a run's saved arrays. These programs can be differentiated, and run in lanes.
    """

    def __init__(self, bodies: Bodies) -> None:
        self._bodies, self._memory = bodies, bodies.layout.memory
        self._tree = tree = bodies.recursions.tree
        jointed, columns = tree.joint_columns()
        #: The freedom of each coordinate of the mechanism's joints, or -1 outside the tree.
        self._freedoms = np.full(tree.parts.first_coordinate[-1], -1)
        self._freedoms[columns] = jointed

    def _each(self, quantity: str) -> Iterator[tuple[Indices, Indices, SX, View]]:
        """For some joints: their freedoms, their bodies, the quantity, and the bodies' velocities in it."""
        bodies, tree = self._bodies, self._tree
        for report in bodies.layout.model.reports["joints", quantity]:
            freedoms = self._freedoms[report.columns]
            if (held := np.flatnonzero(freedoms[:, 0] >= 0)).size:
                term = bodies.layout.bind(report.traced.select(held))
                v = bodies.v[term.on]
                yield freedoms[held], term.on, term.at(term.value, bodies.q[term.on].x, v.x, bodies.t.x), v
        if (roots := tree.body[tree.joint < 0]).size:
            q, v = bodies.q[roots].x, bodies.v[roots]
            if quantity == "position":
                home = self._memory.constant(tree.parts.poses[roots]).x
                turn = rotations.matrix(symbols(spatial.product(q[3:], spatial.conjugate(home[3:])), (4,)))
                value = ca.vertcat(q[:3] - home[:3], column(rotations.rotation_vector(turn)))
            else:
                value = ca.vertcat(
                    v.x[:3], column(rotations.angular_velocity(*(symbols(x[3:], (4,)) for x in (q, v.x))))
                )
            yield tree.first[:-1][tree.joint < 0, None] + np.arange(6), roots, value, v

    def read(self, quantity: str, into: View) -> Program:
        """Put their "position" or "velocity" in a field with a row for each freedom."""
        return [self._memory.assign({into[freedoms]: value}) for freedoms, _, value, _ in self._each(quantity)]

    def on_bodies(self, impulses: View, into: View) -> Program:
        """Set the impulses on the bodies' coordinates that those in the joints amount to."""
        shares = [
            self._memory.assign(add={into[on]: pull_back(value, v.x, impulses[freedoms].x)})
            for freedoms, on, value, v in self._each("velocity")
        ]
        return [Clear(into), shares]
