"""A trace of inertia for the freedoms that have none, as a thin rod's spin on a ball joint."""

from __future__ import annotations

import numpy as np

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.memory import Memory
from ..._dynamics.metric import PRIMAL_REGULARISATION
from ..._model.model import Model
from .recursions import Recursions
from .tree import LINK, Tree, tree_of

#: A freedom counts as having no inertia if it has less than about this share of its link's.
_NONE = 1e-13


def regularisation(tree: Tree, model: Model) -> Array:
    """What to add to the diagonal of the mass matrix: zero, but for the joints where it is singular."""
    assert model.weights
    weight, of_bodies = model.weights
    links, n = tree.freedoms[:, LINK], len(tree.joint)
    scales, lacking = np.zeros((n + 1, 2)), np.ones(n + 1, dtype=bool)
    np.add.at(scales, tree.link[:-1], weight[:, [0, -1]])
    np.logical_and.at(lacking, tree.link[:-1], of_bodies.any(axis=1))
    if not lacking[:n].any():
        return np.zeros(tree.size)

    def probe(extra: Array) -> tuple[Array, Array]:
        recursions = Recursions(tree, Memory(), np.zeros(3), extra)
        execute = Executable([recursions.configure(recursions.a), recursions.place, recursions.forward_dynamics()])
        w = recursions.memory.workspace()
        # Away from the assembled position, which is often a singular one.
        recursions.a.of(w)[:] = np.random.default_rng(0).uniform(0.1, 0.3, tree.size)
        execute(w)
        return (recursions.axes.of(w).reshape(-1, 2, 3) ** 2).sum(axis=2), recursions.compliance.of(w)

    squares = probe(np.ones(tree.size))[0]
    scale = (squares * scales[links]).sum(axis=1) * lacking[links]
    singular = np.abs(probe(_NONE * scale)[1]) * _NONE * scale > 0.05
    # All of a joint's turns get the same, or a motion without inertia would be favoured in some direction.
    kinds = 2 * links + (squares[:, 1] > 0)
    return np.where(np.isin(kinds, kinds[singular]), PRIMAL_REGULARISATION * scale, 0.0)


def spanning_tree(model: Model) -> tuple[Tree, Array]:
    """A mechanism's spanning tree and its regularisation."""
    tree = tree_of(model)
    return tree, model.memo(regularisation, lambda: regularisation(tree, model))
