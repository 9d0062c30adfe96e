"""A system at rest at one position, as dense matrices on the motions that its constraints allow."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.graph import round_off
from .._compile.symbol import SX
from .._errors import ModelError
from .model import Piece, Recipe, momentum, rate
from .system import System

_LIMIT = 3000


def _force(f: SX, q: SX, v: SX, t: SX) -> SX:
    """For each coordinate: the force, the size of its terms, and its derivatives by q and by v."""
    return ca.horzcat(f, round_off(f), ca.jacobian(f, q), ca.jacobian(f, v))


def _lagrangian_force(L: SX, q: SX, v: SX, t: SX) -> SX:
    return _force(ca.gradient(L, q) - rate(momentum(L, q, v, t), q, v, t), q, v, t)


def _hessians(g: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.jacobian(ca.vec(ca.jacobian(g, q).T), q)


class Linearisation:
    """With q + Z s for the position, the motion obeys M s'' + C s' + K s = force.

    The columns of Z are orthonormal in the `weights`. For each coordinate, `left` is the force that the
    constraints leave, and `scale` the size of the forces that cancel in that.
    """

    def __init__(self, system: System, q: Array, t: float, weights: Array | None = None) -> None:
        model, n, rest = system._model, q.size, np.zeros_like(q)
        if n > _LIMIT:
            raise ModelError(f"Equilibria and modes take up to {_LIMIT:,} coordinates, and the system has {n:,}.")
        state = system.at(q.ravel(), rest.ravel(), t)
        forces, slopes = np.zeros((n, 2)), np.zeros((n, n, 2))

        def gather(pieces: Sequence[Piece], recipe: Recipe) -> None:
            for piece in pieces:
                index = piece.coordinates(model.size)
                values = piece.evaluate(q, rest, t, system._shared, recipe).reshape(*index.shape, -1)
                # A force such as quadratic drag has no derivative at rest, and no part in small motions.
                both = np.nan_to_num(np.stack(np.split(values[..., 2:], 2, axis=-1), axis=-1), nan=0.0)
                np.add.at(forces, index, values[..., :2])
                np.add.at(slopes, (index[:, :, None], index[:, None, :]), both)
                if not np.isfinite(values[..., 0]).all():
                    guilty = np.isfinite(values[..., 0]).all(axis=1).argmin()
                    raise ModelError(f"At rest, {piece.name(int(guilty))} is not finite.")

        gather(model.lagrangian, _lagrangian_force)
        gather(model.forces, _force)
        if weights is None:
            # One entry of the diagonal may vanish, as a quaternion's do, while its row does not.
            weights = model.weights[0].ravel() if model.weights else np.abs(state.mass_matrix).max(axis=1)
            coupled = np.count_nonzero(state.mass_matrix) > n and not model.weights
            weights = np.where(weights > coupled * 1e-6 * weights.max(), weights, weights.mean() or 1.0)
        self.weights: Array = weights
        root = np.sqrt(weights)

        G = state.constraint_jacobian / root
        lengths = np.linalg.norm(G, axis=1)
        lengths[lengths == 0] = 1
        left, values, right = np.linalg.svd(G / lengths[:, None])
        rank = int((values > 1e-8).sum())
        multipliers = left[:, :rank] @ (right[:rank] @ (forces[:, 0] / root) / values[:rank]) / lengths
        stiffness = -slopes[..., 0]
        for piece in model.constraints:
            index = piece.coordinates(model.size)
            own, multipliers = np.split(multipliers, [piece.width * len(index)])
            hessians = piece.evaluate(q, rest, t, system._shared, _hessians).reshape(len(index), piece.width, -1)
            shares = np.einsum("kr,krj->kj", own.reshape(len(index), -1), hessians).reshape(*index.shape, -1)
            np.add.at(stiffness, (index[:, :, None], index[:, None, :]), shares)

        self.Z: Array = right[rank:].T / root[:, None]
        self.force: Array = self.Z.T @ forces[:, 0]
        self.M, self.C, self.K = (self.Z.T @ A @ self.Z for A in (state.mass_matrix, -slopes[..., 1], stiffness))
        self.left: Array = weights * (self.Z @ self.force)
        # The projection spreads each coordinate's rounding error, and adds its own to all.
        sizes = (forces[:, 1] + np.abs(stiffness).sum(axis=1) * np.abs(q).max()) / root
        spread = np.abs(right[rank:].T @ right[rank:]) @ sizes
        self.scale: Array = root * (spread + bool(rank) * np.linalg.norm(forces[:, 0] / root))
