"""A model's potentials, forces and constraints at the points of a `TreeLagrangian`, and their share of its gradient.

A function of the tree's joints reads their coordinates. Any other reads its bodies, which takes a sweep outwards for
the links' frames, and one back for the wrenches on them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import casadi as ca
import numpy as np

from ..._checks import Indices
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Program
from ..._compile.tracing.symbol import SX
from ..._model.bound import BoundTerm
from ..._model.layout import Layout
from ..._model.model import TracedTerm, pull_back
from ..._solve.condensed import Sweep, SweepAssignment
from ..joint_functions import MechanismTerm
from . import spatial
from .lagrangian import LinkField, Links, TreeLagrangian, brought_back
from .tree import Tree


def in_joints(term: TracedTerm, tree: Tree) -> bool:
    """Whether it is a function of the coordinates of the tree's joints."""
    return isinstance(term, MechanismTerm) and bool(term.in_coordinates and tree.holds[term.arguments].all())


def body_state(pose: SX, seat: SX, V: SX) -> tuple[SX, SX]:
    """A body's q and v, from its link's pose, its own pose in that, and the link's velocity in its own axes."""
    linear = spatial.matrix(pose[3:]) @ (V[:3] + ca.cross(V[3:], seat[:3]))
    angular = spatial.product(pose[3:], spatial.product(V[3:], seat[3:])) / 2
    return spatial.placed(pose, seat[:3], seat[3:]), ca.vertcat(linear, angular)


class JointArguments:
    """Of a term for which `in_joints` holds. Its `function` has the joints' coordinates and velocities as q and v."""

    def __init__(self, traced: TracedTerm, tree: Tree) -> None:
        assert isinstance(traced, MechanismTerm) and traced.in_coordinates and traced.arguments is not None
        links = np.zeros(len(tree.holds) + 1, dtype=np.int64)
        links[tree.joint] = np.arange(len(tree.joint))
        #: For each instance, the link of each of its joints.
        self.links: Indices = links[traced.arguments]
        groups = [next(group for group in tree.groups if link in group.links) for link in self.links[0]]
        self._mobilizers = [group.mobilizer for group in groups]
        self._ends = np.cumsum([0, *(group.configuration.shape[1] for group in groups)]).tolist()
        starts = np.zeros(len(tree.joint), dtype=np.int64)
        for group in tree.groups:
            starts[group.links] = group.configuration[:, 0]
        each = list(zip(self.links.T, groups, strict=True))
        #: For each instance, its entries of the tree's configuration.
        self.configuration = np.hstack([starts[k, None] + np.arange(g.configuration.shape[1]) for k, g in each])
        self.freedoms = np.hstack([tree.first[k, None] + np.arange(g.freedoms.shape[1]) for k, g in each])
        self.function: ca.Function = traced.in_coordinates

    def state(self, x: SX, rate: SX) -> tuple[SX, SX]:
        """The term's q and v, from its entries of the configuration and their rates."""
        each = list(zip(self._mobilizers, ca.vertsplit(x, self._ends), ca.vertsplit(rate, self._ends), strict=True))
        q = ca.vertcat(*(mobilizer.coordinates(x) for mobilizer, x, _ in each))
        return q, ca.vertcat(*(mobilizer.velocities(x, rate) for mobilizer, x, rate in each))


class JointTerm(JointArguments):
    """With the `term` of that function, bound to a workspace."""

    def __init__(self, traced: TracedTerm, tree: Tree, layout: Layout) -> None:
        super().__init__(traced, tree)
        self.term = layout.bind(replace(traced, function=self.function, on=self.freedoms), size=1)


class Sampled(ABC):
    """Every instance of a term at each of some points, as the instances of an assignment."""

    term: BoundTerm
    #: For each instance, the links that it acts on.
    links: Indices
    reads: list[View]
    _q: SX
    _v: SX | None

    def __init__(self, traced: TracedTerm, points: Sequence[int], times: View) -> None:
        #: Which of the term's own instances each one is, and at which point.
        self.instances = np.repeat(np.arange(len(traced.on)), len(points))
        self.points = np.tile(np.array(points, dtype=np.int64), len(traced.on))
        self._t = times[self.points].x

    def at(self, f: SX) -> SX:
        """An expression of the `term` at its point."""
        return self.term.at(f, self._q, self._v, self._t)

    @abstractmethod
    def force(self, f: SX) -> dict[View, SX]:
        """What to add for a force of the term, given in its symbols."""

    @abstractmethod
    def gradient(self, f: SX) -> dict[View, SX]:
        """What to add for the gradient of a function of the term's q."""


class OnJoints(Sampled):
    def __init__(self, traced: TracedTerm, points: Sequence[int], times: View, lagrangian: TreeLagrangian) -> None:
        super().__init__(traced, points, times)
        joints = JointTerm(traced.select(self.instances), lagrangian.tree, lagrangian.layout)
        self.term, self.links, rows = joints.term, joints.links, lagrangian.rows(joints.configuration, self.points)
        self.reads, self._gradient = [lagrangian.motion[rows]], lagrangian.gradient[rows]
        self._x, self._rate = self.reads[0].x[::2], self.reads[0].x[1::2]
        self._q, self._v = joints.state(self._x, self._rate)

    def _by_x(self, covector: SX) -> dict[View, SX]:
        return {self._gradient: ca.vec(ca.horzcat(covector, ca.SX(*covector.shape)).T)}

    def force(self, f: SX) -> dict[View, SX]:
        assert self._v is not None
        return self._by_x(pull_back(self._v, self._rate, self.at(f)))

    def gradient(self, f: SX) -> dict[View, SX]:
        return self._by_x(ca.gradient(self.at(f), self._x))


class Frames:
    """The poses in the world of the links that support some `bodies`, at some points, and the wrenches on them."""

    def __init__(self, lagrangian: TreeLagrangian, bodies: Indices, points: Sequence[int]) -> None:
        self.lagrangian, tree, memory = lagrangian, lagrangian.tree, lagrangian.memory
        needed = np.zeros(len(tree.joint) + 1, dtype=bool)
        needed[tree.link[bodies]] = True
        for link in reversed(range(len(tree.joint))):
            needed[tree.parent[link]] |= needed[link]
        links = np.flatnonzero(needed[:-1])
        self.poses = LinkField(memory, tree, links, points, [0, 0, 0, 1, 0, 0, 0])
        #: About each link's origin, and in its axes.
        self.wrenches = LinkField(memory, tree, links, points, np.zeros(6))
        self.seats = memory.constant(tree.seats)
        self.intermediates = {x.field: x.links for x in (self.poses, self.wrenches)}
        self.clear: Program = Clear(self.wrenches.field)

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return [[sweep(at) for at in self.lagrangian.each(self.poses)] for sweep in (self._outwards, self._inwards)]

    def _outwards(self, at: Links) -> SweepAssignment:
        above, (origin, _, turn) = self.poses(at.parents, at.points), at.pose
        pose = spatial.placed(above.x, origin, turn)
        return SweepAssignment({self.poses(at.links, at.points): pose}, reads=[above, at.motion], turns=at.links)

    def _inwards(self, at: Links) -> SweepAssignment:
        wrench, (origin, R, cached) = self.wrenches(at.links, at.points), self.lagrangian.placed(at)
        values = at.by_x_and_rate(pull_back(at.twist, at.rate, wrench.x), ca.SX(*at.x.shape))
        values[self.wrenches(at.parents, at.points)] = brought_back(wrench.x, origin, R)
        return SweepAssignment(values, reads=[wrench, at.motion], adds=True, cached=cached, turns=-at.links)


class OnBodies(Sampled):
    """Unless the bodies are `moving`, the term is given no velocity."""

    def __init__(self, traced: TracedTerm, points: Sequence[int], times: View, frames: Frames, *, moving: bool) -> None:
        super().__init__(traced, points, times)
        lagrangian = frames.lagrangian
        self.term = term = lagrangian.layout.bind(traced.select(self.instances))
        self.links = lagrangian.tree.link[term.on]
        poses, self._wrenches = frames.poses(self.links, self.points), frames.wrenches(self.links, self.points)
        self._twists = ca.SX.sym("V", 6 * term.on.shape[1])
        seats = ca.vertsplit(frames.seats[term.on].x, 7)
        q, v = zip(*map(body_state, ca.vertsplit(poses.x, 7), seats, ca.vertsplit(self._twists, 6)), strict=True)
        self._q, self._virtual, self._v, self.reads = ca.vertcat(*q), ca.vertcat(*v), None, [poses]
        if moving:
            self.reads.append(states := lagrangian.states(self.links, self.points))
            self._v = ca.substitute(self._virtual, self._twists, ca.vec(states.x.reshape((9, -1))[:6, :]))

    def force(self, f: SX) -> dict[View, SX]:
        return {self._wrenches: pull_back(self._virtual, self._twists, self.at(f))}

    def gradient(self, f: SX) -> dict[View, SX]:
        return self.force(ca.gradient(f, self.term.q))
