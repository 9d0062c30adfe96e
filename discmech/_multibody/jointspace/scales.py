"""How heavy each freedom of a tree is, and how far it must move to matter. These give Newton's method its norm."""

from __future__ import annotations

from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ..._checks import Array
from ..._compile.tracing.graph import evaluate
from ..._model.model import Model
from . import spatial
from .tree import LINK, Tree

#: A freedom moves nothing if it has less than this share of the inertia that its link supports.
_NONE = 1e-13


class Scales(NamedTuple):
    """For each freedom, as assembled."""

    #: About its entry on the diagonal of the mass matrix, and positive.
    weights: Array
    #: The change that turns its link by a radian, or moves it by the mechanism's size.
    units: Array
    #: The angle by which a unit of it turns its link.
    turns: Array
    #: Whether it moves no inertia at all, as the hinge of a massless tool frame does.
    idle: NDArray[np.bool_]


def _axes(tree: Tree) -> Array:
    axes, constant = np.zeros((tree.size, 6)), ca.SX.sym("constant")
    for group in tree.groups:
        mobilizer, size = group.mobilizer, group.freedoms.shape[1]
        x, u = mobilizer.configuration(ca.SX.zeros(size)), ca.SX.sym("u", size)
        S = ca.Function("S", [constant], [ca.densify(mobilizer.motion(x, u, constant)[0])])
        axes[group.freedoms] = evaluate(S, tree.mounts[group.links, 7]).reshape(-1, size, 6)
    return axes


def _composite_inertias(tree: Tree) -> Array:
    inertia, mount = ca.SX.sym("inertia", 10), ca.SX.sym("mount", 8)
    R = spatial.matrix(mount[3:7])
    X = ca.diagcat(R.T, R.T) @ spatial.shift(mount[:3])
    composite, shifts = (
        evaluate(ca.Function("f", [x], [ca.densify(matrix.T)]), rows).reshape(-1, 6, 6)
        for x, matrix, rows in ((inertia, spatial.rigid(inertia), tree.inertias), (mount, X, tree.mounts))
    )
    for link in reversed(range(len(shifts))):
        composite[tree.parent[link]] += shifts[link].T @ composite[link] @ shifts[link]
    return composite


def scales_of(tree: Tree, model: Model) -> Scales:
    return model.memo(Scales, lambda: _scales(tree, model))


def _scales(tree: Tree, model: Model) -> Scales:
    assert model.weights
    axes, links = _axes(tree), tree.freedoms[:, LINK]
    composite, squares = _composite_inertias(tree)[links], (axes.reshape(-1, 2, 3) ** 2).sum(axis=2)
    borrowed = np.zeros((len(tree.joint) + 1, 2))
    np.add.at(borrowed, tree.link[:-1], model.weights[0][:, [0, -1]])
    traces = np.einsum("kii->ki", composite).reshape(-1, 2, 3).mean(axis=2)
    weights = (squares * np.where(traces > 0, traces, borrowed[links])).sum(axis=1) + tree.armature
    diagonal = np.einsum("ki,kij,kj->k", axes, composite, axes) + tree.armature
    units = (squares @ [tree.parts.extent**-2, 1]) ** -0.5
    return Scales(weights, units, np.sqrt(squares[:, 1]), np.abs(diagonal) <= _NONE * weights)
