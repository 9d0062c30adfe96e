"""The constraints on numbers: paths that keep them, and which of their rows are independent."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._checks import Array, Indices
from ..._errors import ModelError
from .equations import Equations
from .task import Mask, Target

#: In the scaling of `Rows`, a smaller singular value counts as zero.
_RANK = 1e-8
#: A projection moves a coordinate that is driven along a path this much less than one that follows.
_RELUCTANCE = 1e-3
_ITERATIONS, _LARGEST_TURN = 30, 0.5


class Rows(NamedTuple):
    """g, ∂g/∂θ, G and b, scaled so that each coordinate has about unit mass, and no row of G much over unit length."""

    g: Array
    dg: Array
    G: Array
    b: Array
    #: What each row was divided by.
    lengths: Array


def null_space(matrix: Array) -> Array:
    _, values, directions = np.linalg.svd(matrix)
    return np.asarray(directions[int((values > _RANK).sum()) :].T)


def independent(rows: Array, count: int | None = None) -> Indices:
    """That many of the rows, or as many as their rank, by QR with pivoting."""
    from scipy.linalg import qr

    if not rows.size:
        return np.zeros(0, dtype=np.int64)
    R, order = qr(rows.T, mode="r", pivoting=True)
    return np.asarray(order[: (np.abs(np.diag(R)) > _RANK).sum() if count is None else count], dtype=np.int64)


def held(target: Target, normals: Array) -> Mask:
    """What the end prescribes: the named coordinates, and then the others in turn, unless they have to follow."""
    if not len(normals):
        return ~target.free
    Z, chosen = null_space(normals), target.named.copy()
    left = Z @ null_space(Z[target.named | target.free])
    for k in np.flatnonzero(~target.named & ~target.free):
        if np.linalg.norm(left[k]) > _RANK:
            chosen[k], left = True, left @ null_space(left[k : k + 1])
    return chosen


class Manifold:
    """A path has a row of θ - θ₀ for each of the `times`."""

    def __init__(self, equations: Equations, times: Array) -> None:
        self._equations, self._coordinates, self._times = equations, equations.coordinates, times
        #: The change of each coordinate that counts as one in `Rows`.
        self.units = self._coordinates.weights**-0.5

    def rows(self, change: Array, t: float) -> Rows:
        g, dg, G, b, lengths = (x.full() for x in self._equations.constraints(change, t))
        if not all(np.isfinite(x).all() for x in (g, dg, G, b)):
            raise ModelError(f"At t = {t:g} the constraints are not finite on the guess. Give one where they are.")
        lengths = np.where(lengths > 0, lengths, 1.0)
        holonomic, units = lengths[: len(g)], self.units
        return Rows(
            (g / holonomic).ravel(), dg * units / holonomic, G * units / lengths, (b / lengths).ravel(), lengths.ravel()
        )

    def _projected(self, change: Array, t: float, mobility: Array) -> Array:
        """By Gauss-Newton steps, of which each coordinate takes a share according to its mobility."""
        for _ in range(_ITERATIONS):
            rows = self.rows(change, t)
            step = -mobility * np.linalg.lstsq(rows.dg * mobility, rows.g, rcond=1e-10)[0]
            turn = np.abs(step * self.units * self._coordinates.turns).max()
            change = change + step * self.units / max(1, turn / _LARGEST_TURN)
            if np.abs(step).max() <= 1e-10 * self._size(change):
                break
        return change

    def _size(self, change: Array) -> float:
        c = self._coordinates
        return float(((np.abs(change) + 1e-4 * (np.abs(c.origin) + (c.turns > 0))) / self.units).max())

    def follow(self, path: Array, driven: Mask) -> Array:
        """The path on the constraints. It keeps close to its `driven` coordinates, and the others follow."""
        if not self._equations.holonomic:
            return path
        found, rate = [path[0]], 0.0  # the followers go on as they went, and so keep their branch at a flat position
        for (before, wanted), (last, t) in zip(pairwise(path), pairwise(self._times), strict=True):
            start = np.where(driven, wanted, found[-1] + wanted - before + rate * (t - last))
            found.append(self._projected(start, t, np.where(driven, _RELUCTANCE, 1.0)))
            rate = (found[-1] - found[-2] - (wanted - before)) / (t - last)
        return np.array(found)

    def _towards(self, path: Array, end: Array, driven: Mask) -> Array:
        """The path, bent evenly so that the `driven` coordinates reach the end."""
        share = (self._times - self._times[0]) / np.ptp(self._times)
        path = self.follow(path + np.outer(share, driven * (end - path[-1])), driven)
        path[-1, driven] = end[driven]
        if self._equations.holonomic:
            path[-1] = self._projected(path[-1], self._times[-1], np.where(driven, 0.0, 1.0))
        return path

    def reach(self, path: Array, target: Target) -> tuple[Array, Mask]:
        """The path bent to the target, and the coordinates that are prescribed there."""
        end, t = target.values - self._coordinates.origin, self._times[-1]
        path = self._towards(path, end, target.named)
        fixed = held(target, self.rows(path[-1], t).dg)
        if (fixed != target.named).any():
            path = self._towards(path, end, fixed)
        if (misses := np.abs(self.rows(path[-1], t).g)).max(initial=0) > 1e-8 * self._size(path[-1]):
            raise ModelError(
                f"No position was found that has the target and keeps {self._equations.names[misses.argmax()]}. Name "
                "only as many coordinates as there are freedoms, or give a guess that ends near the position you mean."
            )
        return path, fixed

    def determined(self, change: Array, fixed: Mask) -> Mask:
        """The other coordinates that the `fixed` ones determine at the end. A second point rules out a dead centre."""
        found = ~fixed
        nearby = change + 1e-3 * self._size(change) * self.units * np.cos(np.arange(len(change))) * ~fixed
        for point in (change, nearby) if found.any() else ():
            Z = null_space(self.rows(point, self._times[-1]).dg[:, ~fixed])
            found[~fixed] &= np.linalg.norm(Z, axis=1) <= _RANK
        return found

    def final_velocity(self, change: Array, target: Target) -> tuple[Array, Mask]:
        """One that has the target and keeps the constraints, and which of its entries are prescribed."""
        rows, u = self.rows(change, self._times[-1]), target.values / self.units
        fixed = held(target, rows.G)
        u[~fixed] -= np.linalg.pinv(rows.G[:, ~fixed], rcond=_RANK) @ (rows.G @ u + rows.b)
        if (misses := np.abs(rows.G @ u + rows.b)).max(initial=0) > 1e-8 * np.abs(u).max():
            raise ModelError(
                f"No velocity at the end has the target_velocity and keeps {self._equations.names[misses.argmax()]}. "
                "Name only as many coordinates as there are freedoms."
            )
        return np.where(fixed, target.values, u * self.units), fixed

    def imposed(self, along: list[Rows]) -> Mask:
        """For each of some positions, the rows that imply the others. Those on positions are taken first.

        Their number is the usual rank, since a flat position has less.
        """
        first, chosen = self._equations.holonomic, np.zeros((len(along), self._equations.size), dtype=bool)
        others = (x.G[first:] @ null_space(x.G[:first]) for x in along) if first else (x.G for x in along)
        for start, matrices in ((0, [x.G[:first] for x in along]), (first, list(others))):
            rank = int(np.bincount([len(independent(matrix)) for matrix in matrices]).argmax())
            for row, matrix in zip(chosen, matrices, strict=True):
                row[start + independent(matrix, rank)] = True
        return chosen

    def require_inertia(self) -> None:
        c, t = self._coordinates, self._times[0]
        Z = null_space(self.rows(0 * c.origin, t).G)
        if not Z.size:
            raise ModelError("The constraints leave no freedom, so there is nothing to control.")
        M = self._equations.mass(0 * c.origin, c.velocity, t).full() * np.outer(self.units, self.units)
        _, values, motions = np.linalg.svd(Z.T @ M @ Z)
        if values[-1] <= 1e-13 * max(values[0], 1):
            raise ModelError(
                f"No inertia resists a motion of {c.labels[np.abs(Z @ motions[-1]).argmax()]}, so the equations leave "
                "it open. Give it some inertia, or take that freedom away."
            )
