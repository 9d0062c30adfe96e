"""A mechanism's shapes as arrays, and which pairs of them collide."""

from __future__ import annotations

import copy
from collections import defaultdict
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ...._checks import Array, Indices
from ...._compile.ir.routine import subroutine
from ...._errors import ModelError
from ...._model.model import Model
from ... import rotations
from ...joints import Free, Weld
from ...parts import Parts, parts_of
from ...shapes import Shape
from ...topology import Topology
from ..compliant.contacts import Contact
from .geometry import BOX, CYLINDER, MEETINGS, PLANE, SEGMENT, Placed

#: The columns of `Solids.table`.
KIND, BODY, CLUSTER, SOLID = range(4)


def form_of(shape: Shape) -> tuple[int, list[float]]:
    """Its kind, then its half-lengths and its radius."""
    if shape.kind in ("plane", "box"):
        return (PLANE, [0, 0, 0, 0]) if shape.kind == "plane" else (BOX, [*shape.size / 2, 0])
    radius, length = [*shape.size, 0.0][:2]
    return CYLINDER if shape.kind == "cylinder" else SEGMENT, [0, 0, length / 2, radius]


def row_of(shape: Shape) -> list[float]:
    """Its row of `Solids.data`."""
    return [*shape.position, *rotations.matrix(shape.quaternion).ravel(), *form_of(shape)[1]]


def placed(position: Any, rotation: Any, data: Any) -> Placed:
    """The shape with that row of `Solids.data`, on a body in that pose."""
    return Placed(position + rotation @ data[:3], rotation @ data[3:12].reshape(3, 3), data[12:15], data[15])


def _overlap(kinds: tuple[int, int], a: Any, b: Any, _shapes: Any) -> Any:
    first, second = (placed(x.position, x.rotation, row) for x, row in zip((a, b), _shapes, strict=True))
    return -MEETINGS[kinds](first, second)[0]


#: By their kinds: the depth to which two shapes overlap, as a function of their bodies and their rows of data.
OVERLAPS = {kinds: partial(_overlap, kinds) for kinds in MEETINGS}


@subroutine
def combined(a: float, b: float) -> float:
    """A pair's friction or restitution: the lesser of those that its shapes give. Infinity stands for none given."""
    return min(a, b) if min(a, b) < np.inf else 0.0


class Solids:
    """The shapes are numbered with the ground's first. Bodies that are welded together form a cluster.

    Two shapes collide if either is solid, their clusters differ, and their bodies are not among the `spared`.
    """

    def __init__(self, parts: Parts) -> None:
        n = len(parts.bodies)
        self.names = ["the ground" if k == n else f"body {parts.bodies[k].name!r}" for k in range(n + 1)]
        welds = [k for k, joint in enumerate(parts.joints) if isinstance(joint, Weld)]
        topology, clusters = Topology(n, parts.ends[welds].tolist()), np.append(np.arange(n), -1)
        for body in topology.order:
            if (above := topology.above[body]) is not None:
                clusters[body] = clusters[above]
        listed = [(body, shape) for body in range(-1, n) for shape in parts.shapes[body]]
        surfaces = [[np.inf if x is None else x for x in (shape.friction, shape.restitution)] for _, shape in listed]
        #: Each shape's friction and restitution.
        self.surfaces: Array = np.array(surfaces).reshape(-1, 2)
        solid = np.isfinite(self.surfaces.min(axis=1))
        rows = [(form_of(shape)[0], body, clusters[body], solid[k]) for k, (body, shape) in enumerate(listed)]
        self.table: Indices = np.array(rows, dtype=np.int64).reshape(-1, 4)
        #: Each shape's position, its axes by rows, its half-lengths and its radius, in the axes of its body.
        self.data: Array = np.array([row_of(shape) for _, shape in listed]).reshape(-1, 16)
        self.elastic = bool((np.isfinite(self.surfaces[:, 1]) & (self.surfaces[:, 1] > 0)).any())
        self._pointlike = np.append(~parts.inertias.any(axis=(1, 2)), False)
        self.spared = _spared(parts, clusters)

    def pairs(self, limit: int, *, first: int | None = None) -> Indices | None:
        """Every pair that collides, the lower kind first, or None if they are more than the limit.

        With `first`, only those whose lower kind is that one.
        """
        table, found = self.table, []
        for a in np.flatnonzero(table[:, SOLID]):
            others = (table[:, SOLID] == 0) | (np.arange(len(table)) > a)
            others &= (table[:, CLUSTER] != table[a, CLUSTER]) & (table[:, KIND] + table[a, KIND] > 2 * PLANE)
            if first is not None:
                others &= np.minimum(table[:, KIND], table[a, KIND]) == first
            for b in np.flatnonzero(others):
                if (table[a, BODY], table[b, BODY]) not in self.spared:
                    found.append((a, b) if table[a, KIND] <= table[b, KIND] else (b, a))
            if len(found) > limit:
                return None
        return np.array(found, dtype=np.int64).reshape(-1, 2)

    def as_capsules(self) -> Solids:
        """A copy in which each cylinder is the capsule within it."""
        solids, cylinders = copy.copy(self), self.table[:, KIND] == CYLINDER
        solids.table, solids.data = self.table.copy(), self.data.copy()
        solids.table[cylinders, KIND] = SEGMENT
        solids.data[cylinders, 14] = np.maximum(self.data[cylinders, 14] - self.data[cylinders, 15], 0)
        return solids

    def with_rims(self) -> list[str]:
        """The owners of the cylinders that collide with planes."""
        pairs = self.pairs(len(self.table) ** 2, first=PLANE)
        assert pairs is not None
        return [*dict.fromkeys(self.names[body] for kind, body in self.table[pairs[:, 1], :2] if kind == CYLINDER)]

    def require_inertia(self, lacking: Any) -> None:
        """Of bodies that lack inertia for some motion, refuse those whose contacts could load it."""
        bodies = self.table[:, BODY]
        lever = np.where(self._pointlike[bodies], self.data[:, [0, 1, 2, 12, 13, 14]].any(axis=1), False)
        for body in bodies[lacking[bodies] & (lever | (self.table[:, KIND] == BOX))]:
            raise ModelError(f"A contact could turn {self.names[body]} in a way that has no inertia. Give it some.")

    def between(self, a: int, b: int) -> str:
        return f"{self.names[self.table[a, BODY]]} and {self.names[self.table[b, BODY]]}"


def _spared(parts: Parts, clusters: Indices) -> set[tuple[int, int]]:
    """Jointed neighbours, but for the ground's own shapes, and bodies with a compliant contact, in both orders."""
    members = defaultdict(list)
    for body in (body for body in range(len(parts.bodies)) if parts.shapes[body]):
        members[clusters[body]].append(body)
    joined = [
        clusters[ends] for ends, joint in zip(parts.ends, parts.joints, strict=True) if not isinstance(joint, Free)
    ]
    spared = {pair for a, b in joined if a != b for pair in product(members[a], members[b])}
    soft = [element.bodies for element in parts.elements if isinstance(element, Contact)]
    spared |= {(parts.body(a, "a contact"), parts.body(b, "a contact")) for a, b in soft}
    spared |= {(b, a) for a, b in spared}
    for (a, b), collides in parts.collisions.items():
        (spared.difference_update if collides else spared.update)({(a, b), (b, a)})
    return spared


def solids_of(model: Model) -> Solids | None:
    """A model's shapes, if they can collide."""

    return model.memo(Solids, lambda: Solids(parts_of(model))) if model.rigid and parts_of(model).collides else None
