"""A model's forces and constraints, which are functions of the bodies, brought onto a tree's links."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Indices
from ..._compile.ir.memory import Call, View
from ..._compile.ir.program import Clear, Program
from ..._compile.tracing.symbol import SX
from ..._model.bound import BoundTerm
from ..._model.layout import Layout
from ..._model.model import Model, TracedTerm
from ..rotors import RotorTerm
from . import spatial
from .recursions import Recursions
from .tree import Tree


def unheld(tree: Tree, model: Model) -> list[TracedTerm]:
    """The constraints that the tree does not keep by itself. Those on velocities come last."""
    terms = []
    for term in model.all_constraints:
        if term.joints is None:
            terms += [] if term.intrinsic else [term]
        elif not tree.holds[term.joints].all():
            terms.append(term.select(np.flatnonzero(~tree.holds[term.joints])))
    return terms


class Bodies:
    """The bodies' coordinates q and v at the time t, beside the tree's."""

    def __init__(self, recursions: Recursions, layout: Layout, q: View, v: View, t: View) -> None:
        self.recursions, self.layout, self.q, self.v, self.t = recursions, layout, q, v, t

    @property
    def potentials(self) -> list[BoundTerm]:
        """The terms of L that the recursions do not have. The first is the bodies' own."""
        return [term for term in self.layout.lagrangian[1:] if not isinstance(term.traced, RotorTerm)]

    def at(self, term: BoundTerm, expression: SX) -> SX:
        return term.at(expression, self.q[term.on].x, self.v[term.on].x, self.t.x)

    def wrenches(self, on: Indices, loads: SX) -> SX:
        """Each column of `loads`, on the coordinates of the bodies `on`, as forces on their links."""
        bodies = self.q[on].x.reshape((7, -1))
        origins = self.recursions.frames[self.recursions.tree.link[on]].x.reshape((16, -1))[:3, :]
        return ca.vertcat(
            *(
                spatial.wrench(bodies[:, k], load, origins[:, k])
                for loaded in ca.horzsplit(loads)
                for k, load in enumerate(ca.vertsplit(loaded, 7))
            )
        )

    def load(self) -> Program:
        """Take the potentials and forces from the links' `bias`."""
        layout, memory = self.layout, self.layout.memory
        forces = [(term, ca.gradient(term.value, term.q)) for term in self.potentials]
        forces += [(term, term.value) for term in layout.forces]
        if not forces:
            return []
        total, loaded = layout.coordinates(), np.unique(np.concatenate([term.on.ravel() for term, _ in forces]))
        bias = self.recursions.bias[self.recursions.tree.link[loaded]]
        return [
            Clear(total),
            [memory.assign(add={total[term.on]: self.at(term, force)}, name=term.name) for term, force in forces],
            memory.assign(add={bias: -self.wrenches(loaded[:, None], total[loaded].x)}),
        ]


class Rows:
    """The rows of some functions of the bodies. The gradient of each is a force on each link that it touches.

    After `evaluate`, row r's forces are those of `forces` from `first[r]` to `first[r + 1]`, on the `links` of
    the `bodies`. The gradient of a function of velocities is by those.
    """

    def __init__(self, bodies: Bodies, terms: Sequence[TracedTerm]) -> None:
        memory = bodies.layout.memory
        self.terms = [bodies.layout.bind(traced) for traced in terms]
        counts = [traced.width * len(traced.on) for traced in terms]
        self.size = sum(counts)
        #: For each term, the rows of each instance.
        self.numbers = [
            first + np.arange(count).reshape(len(traced.on), -1)
            for traced, first, count in zip(terms, np.cumsum([0, *counts]), counts, strict=False)
        ]
        self.first: Indices = np.append(
            0, np.cumsum(np.repeat([traced.on.shape[1] for traced in terms], np.array(counts, dtype=int)))
        )
        self.first = self.first.astype(np.int64)
        touched = [np.repeat(traced.on, traced.width, axis=0).ravel() for traced in terms]
        self.bodies: Indices = np.concatenate([self.first[:0], *touched])
        self.links: Indices = bodies.recursions.tree.link[self.bodies]
        self.forces = memory.field(len(self.links), 6)
        #: Each row's response to its own unit impulse, roughly, if the bodies were free.
        self.scales = memory.field(self.size)
        assert bodies.layout.model.weights
        inverse = memory.constant(1 / bodies.layout.model.weights[0])
        self.evaluate: list[Call] = []
        for term, rows in zip(self.terms, self.numbers, strict=True):
            G = bodies.at(term, ca.jacobian(term.value, term.v if ca.depends_on(term.value, term.v) else term.q))
            forces = self.forces[self.first[rows[:, :1]] + np.arange(rows.shape[1] * term.on.shape[1])]
            self.evaluate += memory.assign(
                {forces: bodies.wrenches(term.on, ca.densify(G.T)), self.scales[rows]: (G * G) @ inverse[term.on].x},
                name=term.name,
            )
