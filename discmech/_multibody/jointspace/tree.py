"""A spanning tree of a mechanism, as arrays.

A link is a joint that moves, with all the bodies that are welded together beyond it. Its frame is that joint's
frame. Links and their freedoms are numbered depth first, so each tree on the ground, an island, is one range.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._checks import Array, Indices
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.model import Model
from .. import rotations
from ..body import GROUND
from ..custom import Custom
from ..joint import Joint
from ..joints import Distance, Free
from ..parts import Parts, parts_of
from ..topology import Topology
from .mobilizer import Mobilizer

#: The columns of `Tree.freedoms`, and of `Tree.links`.
PARENT, LINK, DEPTH, ROW = range(4)
LAST, FIRST_OF_ISLAND, END_OF_ISLAND = range(3)
_ROOT = Free(GROUND, "root")


@dataclass(frozen=True, eq=False)
class Group:
    """Links whose joints are alike. For each, a row of its freedoms and one of the entries of its configuration."""

    mobilizer: Mobilizer
    links: Indices
    freedoms: Indices
    configuration: Indices


def _depth_first(parents: list[int]) -> list[int]:
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for link, parent in enumerate(parents):
        children[parent].append(link)
    order, waiting = [], children[-1][::-1]
    while waiting:
        order.append(waiting.pop())
        waiting += children[order[-1]][::-1]
    return order


class Tree:
    """The forest of the joints `among`, by default all. A tree that is not on the ground gets a free joint to it.

    Arrays over the links have the ground's row last, as the link -1. With `body_axes`, the velocities of those
    added joints are in the axes of their bodies.
    """

    def __init__(self, parts: Parts, among: Iterable[int] | None = None, *, body_axes: bool = False) -> None:
        self.parts = parts
        among = range(len(parts.joints)) if among is None else sorted(among)
        edges = [k for k in among if not isinstance(parts.joints[k], Distance)]
        # A custom joint that closed a loop would have to search for its coordinates.
        # An armature in the tree is just a number on the diagonal of the mass matrix.
        geared = {k for k in edges if parts.joints[k]._armature and parts.topology.closer[k] is not None}
        edges.sort(key=lambda k: (not isinstance(parts.joints[k], Custom), k not in geared))
        topology = Topology(len(parts.bodies), parts.ends[edges].tolist())
        #: Whether each joint is in the tree. The others are constraints on it.
        self.holds = np.zeros(len(parts.joints), dtype=bool)
        owners = np.full(len(parts.bodies) + 1, -1)
        links: list[tuple[int, int, int]] = []
        for body in topology.order:
            edge, above = topology.inboard[body], topology.above[body]
            joint, parent = (-1, -1) if edge is None or above is None else (edges[edge], owners[above])
            if joint >= 0:
                self.holds[joint] = True
            if joint < 0 or parts.joints[joint]._size:
                owners[body] = len(links)
                links.append((body, joint, parent))
            else:
                owners[body] = parent

        if not links:
            raise ModelError("The mechanism has no joint coordinates: every body is welded to the ground.")
        order = _depth_first([parent for _, _, parent in links])
        number = np.append(np.argsort(order), -1).astype(np.int64)
        #: Of each link: the body next to its joint, that joint (-1 if it was added), and the link that it is on.
        self.body, self.joint, parents = np.array(links, dtype=np.int64)[order].T
        self.parent: Indices = number[parents]
        #: The link of each body.
        self.link: Indices = number[owners]
        self._number_freedoms(body_axes)
        self._place()

    def _number_freedoms(self, body_axes: bool) -> None:
        parts = self.parts
        self.kinds: list[Joint] = [parts.joints[k] if k >= 0 else _ROOT for k in self.joint]
        sizes = np.array([joint._size for joint in self.kinds], dtype=np.int64)
        #: Where each link's freedoms start, and where its configuration does.
        self.first = np.append(0, np.cumsum(sizes))
        starts = np.append(0, np.cumsum([joint._size + joint._ball for joint in self.kinds])).astype(np.int64)
        self.size, self.configuration_size = int(self.first[-1]), int(starts[-1])

        alike: dict[tuple[Hashable, bool, bool], list[int]] = defaultdict(list)
        for link, (joint, k) in enumerate(zip(self.kinds, self.joint, strict=True)):
            alike[joint._kind, k >= 0 and parts.ends[k, 1] != self.body[link], k < 0 and body_axes].append(link)
        self.groups = []
        for (_, backwards, turning), listed in alike.items():
            members = np.array(listed)
            joint = self.kinds[members[0]]
            freedoms = self.first[members, None] + np.arange(joint._size)
            configuration = starts[members, None] + np.arange(joint._size + joint._ball)
            mobilizer = Mobilizer(joint, backwards=backwards, body_axes=turning)
            self.groups.append(Group(mobilizer, members, freedoms, configuration))

        # A joint of several freedoms counts as a chain of them (Featherstone 2008, section 6.4).
        last = np.append(self.first[1:] - 1, -1)
        parent = np.arange(self.size) - 1
        parent[self.first[:-1]] = last[self.parent]
        depth = [-1] * (self.size + 1)
        for k, above in enumerate(parent.tolist()):
            depth[k] = depth[above] + 1
        depths = np.array(depth[:-1], dtype=np.int64)
        #: A matrix with the tree's sparsity keeps its entry (i, j), where j supports i, at ROW[i] + DEPTH[j].
        self.entries = int((depths + 1).sum())
        rows = np.cumsum(depths + 1) - depths - 1
        self.freedoms: Indices = np.column_stack([parent, np.repeat(np.arange(len(sizes)), sizes), depths, rows])
        bounds = np.append(self.first[:-1][self.parent < 0], self.size)
        island = np.cumsum(self.parent < 0) - 1
        self.links: Indices = np.column_stack([last, np.append(bounds[island], 0), np.append(bounds[island + 1], 0)])

    def _place(self) -> None:
        from scipy.spatial.transform import Rotation

        parts, n, jointed = self.parts, len(self.joint), np.flatnonzero(self.joint >= 0)
        origins, axes, constants = (
            parts.centres[np.append(self.body, -1)],
            np.tile(np.eye(3), (n + 1, 1, 1)),
            np.zeros(n),
        )
        joints = self.joint[jointed]
        origins[jointed], axes[jointed] = parts.origins[joints, 0], parts.axes[joints]
        constants[jointed] = parts.constants[joints]
        inverses = rotations.conjugate(np.roll(Rotation.from_matrix(axes).as_quat(), 1, axis=1).T)

        def within(links: Indices, points: Array, quaternions: Array) -> Array:
            offsets = np.einsum("kij,ki->kj", axes[links], points - origins[links])
            return np.hstack([offsets, rotations.product(inverses[:, links], quaternions).T])

        #: Each link's frame in its parent's as assembled, then its joint's constant.
        self.mounts = np.column_stack(
            [within(self.parent, origins[:-1], rotations.conjugate(inverses[:, :-1])), constants]
        )
        #: Each body's pose in its link's frame.
        self.seats = within(self.link[:-1], parts.centres[:-1], parts.quaternions[:-1].T)

        arms, turns = self.seats[:, :3], rotations.matrix(self.seats[:, 3:].T)
        squares = parts.masses[:, None, None] * arms[:, :, None] * arms[:, None, :]
        about_origin = np.einsum("ijb,bjk,lkb->bil", turns, parts.inertias, turns) - squares
        about_origin += np.einsum("bii,jk->bjk", squares, np.eye(3))
        #: Each link's inertia in its own frame, as `spatial.rigid` takes it.
        self.inertias = np.zeros((n + 1, 10))
        shares = [parts.masses, parts.masses[:, None] * arms, about_origin[:, *np.triu_indices(3)]]
        np.add.at(self.inertias, self.link[:-1], np.column_stack(shares))

    @property
    def armature(self) -> Array:
        """What the joints' drives add to the diagonal of the mass matrix."""
        for name, k in self.parts.joint_names.items():
            if self.parts.joints[k]._armature and not self.holds[k]:
                raise ModelError(
                    f"In joint space a joint with an armature must be in the spanning tree, and {name!r} is not. Leave "
                    "one joint of each loop without an armature, and keep the others `reduced`, or use 'del'."
                )
        return np.repeat([joint._armature for joint in self.kinds], np.diff(self.first))

    @cached_property
    def listed_links(self) -> Indices:
        """The links in the order that users see: any floating roots, and then as the mechanism lists its joints."""
        return np.lexsort([self.body, self.joint])

    @cached_property
    def listed_freedoms(self) -> Indices:
        """Their freedoms, which is the tree's number of each entry of a user's q."""
        return np.array([k for link in self.listed_links for k in range(*self.first[link : link + 2])], dtype=np.int64)

    def label(self, freedom: int) -> str:
        """What a message calls the freedom's joint."""
        link = int(self.freedoms[freedom, LINK])
        if self.joint[link] < 0:
            return f"body {self.parts.bodies[self.body[link]].name!r}"
        return self.parts.joint_labels()[int(self.joint[link])]

    def state(self, system: BoundModel, q: Array, v: Array, t: float) -> tuple[Array, Array]:
        """The coordinates and velocities of the links' joints, given the bodies' own."""
        found = np.zeros((2, self.parts.first_coordinate[-1]))
        for values, quantity in zip(found, ("position", "velocity"), strict=True):
            for report in system.model.reports["joints", quantity]:
                values[report.columns] = report.traced.evaluate(q, v, t, system.shared)
        return self.gather(found[0], found[1], q, v)

    def joint_columns(self) -> tuple[Indices, Indices]:
        """The freedoms of the mechanism's own joints, and the place of each among the coordinates of all its joints."""
        links = self.freedoms[:, LINK]
        jointed = np.flatnonzero(self.joint[links] >= 0)
        return jointed, self.parts.first_coordinate[self.joint[links[jointed]]] + jointed - self.first[links[jointed]]

    def gather(self, positions: Array, velocities: Array, q: Array, v: Array) -> tuple[Array, Array]:
        """As `state`, given the values of all joints too. Each argument may have a leading axis."""
        state = np.zeros((2, *positions.shape[:-1], self.size))
        jointed, columns = self.joint_columns()
        state[..., jointed] = positions[..., columns], velocities[..., columns]

        bodies = self.body[self.joint < 0]
        pose, rate = (np.moveaxis(x[..., bodies, :], -1, 0) for x in (q, v))
        home = self.parts.poses[bodies].T
        home = np.broadcast_to(home.reshape(7, *[1] * (q.ndim - 2), -1), pose.shape)
        turn = rotations.product(pose[3:], rotations.conjugate(home[3:]))
        twist = np.stack([rate[:3], rotations.angular_velocity(pose[3:], rate[3:])])
        if any(group.mobilizer.body_axes for group in self.groups):
            twist = np.einsum("ij...,ki...->kj...", rotations.matrix(turn), twist)
        sine = np.sqrt((turn[1:] ** 2).sum(axis=0) + 1e-60)
        vector = turn[1:] * np.copysign(2 * np.arctan2(sine, np.abs(turn[0])) / sine, turn[0])
        both = np.stack([np.concatenate([pose[:3] - home[:3], vector]), np.concatenate(twist)])
        state[..., self.first[:-1][self.joint < 0, None] + np.arange(6)] = np.moveaxis(both, 1, -1)
        return state[0], state[1]


def tree_of(model: Model) -> Tree:
    """That of all a mechanism's joints."""
    return model.memo(Tree, lambda: Tree(parts_of(model)))
