"""The coordinates θ in which a motion is optimised, and the model's own q as an expression in them.

The configuration x is θ with a quaternion in place of each rotation vector. Its rate is N(x) u, for the velocities u.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import factorial
from typing import NamedTuple

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..._compile.tracing.symbol import SX, column, symbols
from ..._dynamics.bound_model import BoundModel
from ..._model.model import TracedTerm, mass_matrix
from ..._multibody.jointspace import spatial
from ..._multibody.jointspace.interface import JointSpace
from ..._multibody.jointspace.mobilizer import Mobilizer
from ..._multibody.jointspace.rows import unheld
from ..._multibody.jointspace.scales import scales_of
from ..._multibody.jointspace.tree import tree_of
from ..._results.trajectory import Trajectory

#: By a user's name for some coordinates or efforts, their numbers.
Names = Mapping[str | int, Indices]
_EFFORT_UNITS = {"rad": " (N m)", "m": " (N)"}


class Point(NamedTuple):
    """Where the model's terms are evaluated."""

    q: SX
    v: SX
    t: SX
    discrete_states: SX


class Coordinates:
    """A system's own q, flattened. `start` is a run that holds the initial state."""

    def __init__(self, system: BoundModel, start: Trajectory) -> None:
        self.system, self.model = system, system.model
        self.origin, self.velocity = (x[0] for x in self.of_run(start))
        #: How many there are, and how many of the first ones a user's arrays have.
        self.size = self.shown = len(self.origin)
        #: The constraints that the coordinates do not keep by themselves. Those on velocities come last.
        self.constraints = self.model.all_constraints
        #: For each rotation vector, the numbers of its coordinates.
        self.balls: Indices = np.zeros((0, 3), dtype=np.int64)
        self._describe(float(start.t[0]))

    def _describe(self, t: float) -> None:
        model, blocks = self.model, np.arange(self.size).reshape(self.model.shape[0], -1)
        self.names: Names = {**dict(enumerate(blocks)), **dict(zip(model.names, blocks, strict=False))}
        self.effort_names: Names = self.names
        self.labels = [model.coordinate(*divmod(k, model.size)) for k in range(self.size)]
        for name, (k, *others) in zip(model.names, blocks, strict=False):
            self.labels[k] = self.labels[k] if others else repr(name)
        self.effort_labels = self.labels
        #: What a plot's legend calls each effort.
        self.legend = [x.strip("'") if x[0] == "'" else x for x in self.labels]

        masses = np.zeros(self.size)
        q, v = (x.reshape(model.blocks, -1) for x in (self.origin, self.velocity))
        for term in model.lagrangian:
            entries = term.coordinates(model.size)
            M = term.evaluate(q, v, t, self.system.shared, mass_matrix).reshape(*entries.shape, -1)
            np.add.at(masses, entries, np.abs(np.einsum("kii->ki", M)))
        #: For each, about its entry on the diagonal of the mass matrix. Likewise for the model's own coordinates.
        self.weights = self.own_weights = np.where(masses > 0, masses, masses.max() or 1.0)
        #: The angle by which a unit of each turns something.
        self.turns: Array = np.maximum(self._periodic(t), self._curvatures(t))

    @np.errstate(all="ignore")
    def _periodic(self, t: float) -> Array:
        """Whether each coordinate is an angle: half a turn of it changes L, and a whole turn does not."""
        q, v = ca.SX.sym("q", self.size), ca.SX.sym("v", self.size)
        at = Point(q, v, ca.SX(t), self.discrete_states(q))
        L = ca.Function("L", [q, v], [self.total(self.model.lagrangian, at)])
        place, rate = np.random.default_rng(0).uniform(0.1, 0.3, (2, self.size))
        place, shifts = (self.origin + place)[:, None], np.pi * np.eye(self.size)
        here, half, whole = (L(place + k * shifts, rate).full().ravel() for k in range(3))
        return np.asarray(np.abs(whole - here) < 1e-6 * np.abs(half - here))

    def _curvatures(self, t: float) -> Array:
        """How fast each coordinate changes the normal of a constraint, at the start."""
        q, found = ca.SX.sym("q", self.size), np.zeros(self.size)
        at = Point(q, ca.SX.zeros(self.size), ca.SX(t), self.discrete_states(q))
        for term in self.model.constraints:
            for row in (row for _, g in self.instances(term, at) for row in ca.vertsplit(g)):
                change, normal = (x.full() for x in ca.Function("g", [q], ca.hessian(row, q))(self.origin))
                if length := np.sqrt(normal.ravel() ** 2 @ (1 / self.weights)):
                    found = np.fmax(found, np.sqrt(change**2 @ (1 / self.weights)) / length)
        return found

    def of_run(self, run: Trajectory) -> tuple[Array, Array]:
        """θ and u at each of its times."""
        return run.q.reshape(len(run.t), -1), run.v.reshape(len(run.t), -1)

    def difference(self, a: Array, b: Array) -> Array:
        """Of rows of θ. Two rotation vectors differ by the turn between them."""
        from scipy.spatial.transform import Rotation

        difference = a - b
        for ball in self.balls:
            difference[:, ball] = (
                Rotation.from_rotvec(a[:, ball]) * Rotation.from_rotvec(b[:, ball]).inv()
            ).as_rotvec()
        return difference

    def own_limits(self) -> dict[str, Array]:
        """The lower and upper bounds that the model itself gives."""
        sizes = {"positions": self.size, "velocities": self.size, "efforts": len(self.effort_labels)}
        return {kind: np.repeat([[-np.inf], [np.inf]], size, axis=1) for kind, size in sizes.items()}

    def configuration(self, theta: SX) -> SX:
        return theta

    def rate(self, x: SX, u: SX) -> SX:
        return u

    def velocities(self, x: SX, rate: SX) -> SX:
        """The inverse of `rate`."""
        return rate

    def position(self, x: SX) -> SX:
        """The model's q."""
        return x

    def discrete_states(self, theta: SX) -> SX:
        return ca.SX(ca.DM(self.system.discrete_states))

    def ties(self, theta: SX, at: Point) -> list[tuple[SX, str]]:
        """Further equations that θ must satisfy, and their names."""
        return []

    def joints(self, theta: SX, u: SX, at: Point) -> SX:
        """The positions and then the velocities of all a mechanism's joints."""
        return ca.SX(0, 1)

    def instances(self, term: TracedTerm, at: Point) -> Iterator[tuple[list[int], SX]]:
        """For each instance of a term, its entries of q and its value."""
        shared = self.system.parameter_vector
        for k, entries in enumerate(term.coordinates(self.model.size).tolist()):
            taps = at.discrete_states[[] if term.taps is None else term.taps[k].tolist(), :]
            yield entries, term.function(at.q[entries], at.v[entries], at.t, shared, ca.vertcat(term.own[k], taps))

    def total(self, terms: Sequence[TracedTerm], at: Point) -> SX:
        return sum((value for term in terms for _, value in self.instances(term, at)), ca.SX(0))


class _Joint(NamedTuple):
    #: Its number in the mechanism, or -1 for the free joint of a floating root.
    number: int
    #: It serves all the joints of one kind.
    mobilizer: Mobilizer
    #: Its link, or None if it closes a loop.
    link: int | None


class MechanismCoordinates(Coordinates):
    """Those of a mechanism's joint space, and then those of the joints that close loops, ball joints apart.

    The latter move no body, and are tied to the former by an equation each. So they count their turns, and take
    targets and bounds, like any other. A point mass that floats is tied to its first attitude.
    """

    def __init__(self, system: BoundModel, start: Trajectory) -> None:
        self._space, self._tree = JointSpace(system), tree_of(system.model)
        tree, parts = self._tree, self._tree.parts
        mobilizers = {link: group.mobilizer for group in tree.groups for link in group.links.tolist()}
        self._joints = {
            name: _Joint(int(tree.joint[link]), mobilizers[link], link)
            for name, link in zip(self._space.joint_names, tree.listed_links.tolist(), strict=True)
        }
        for (name, k), joint in zip(parts.joint_names.items(), parts.joints, strict=True):
            if joint._size and not joint._ball and not tree.holds[k]:
                self._joints[name] = _Joint(k, Mobilizer(joint), None)
        kinds = [joint.mobilizer.joint for joint in self._joints.values()]
        self._ends = np.cumsum([0, *(kind._size for kind in kinds)]).tolist()
        self._x_ends = np.cumsum([0, *(kind._size + kind._ball for kind in kinds)]).tolist()
        super().__init__(system, start)
        self.shown, self.constraints = tree.size, unheld(tree, self.model)
        ends = [end for end, kind in zip(self._ends[1:], kinds, strict=True) if kind._ball]
        self.balls = np.array(ends, dtype=np.int64)[:, None] + np.arange(-3, 0)

    def _describe(self, t: float) -> None:
        tree, parts = self._tree, self._tree.parts
        self.names = dict(zip(self._joints, map(np.arange, self._ends, self._ends[1:]), strict=True))
        efforts = zip(
            parts.joint_names, map(np.arange, parts.first_coordinate, parts.first_coordinate[1:]), strict=True
        )
        self.effort_names = {name: entries for name, entries in efforts if entries.size}
        self.labels, self.effort_labels = (
            [f"joint {name!r}" + f"[{k}]" * (len(x) > 1) for name, x in names.items() for k in range(len(x))]
            for names in (self.names, self.effort_names)
        )
        self.legend = [
            name + f"[{k}]" * (joint._size > 1) + (_EFFORT_UNITS[joint._units[k]] if joint._units else "")
            for name, joint in zip(parts.joint_names, parts.joints, strict=True)
            for k in range(joint._size)
        ]

        assert self.model.weights
        scales = scales_of(tree, self.model)
        self.own_weights, self.weights, self.turns = self.model.weights[0].ravel(), *np.zeros((2, self.size))
        for (_, mobilizer, link), entries in zip(self._joints.values(), self.names.values(), strict=True):
            if link is None:
                self.turns[entries] = [unit == "rad" for unit in mobilizer.joint._units] or 1
                self.weights[entries] = parts.masses.mean() * np.where(self.turns[entries], parts.extent**2, 1)
            else:
                own = slice(*tree.first[link : link + 2])
                self.turns[entries], self.weights[entries] = scales.turns[own], scales.weights[own]

    def of_run(self, run: Trajectory) -> tuple[Array, Array]:
        closers = [run.joint(name) for name, joint in self._joints.items() if joint.link is None]
        q, v = self._space.state(run)
        return np.column_stack([q, *(x.position for x in closers)]), np.column_stack(
            [v, *(x.velocity for x in closers)]
        )

    def own_limits(self) -> dict[str, Array]:
        bounds = super().own_limits()
        for name, joint in self._joints.items():
            if joint.number >= 0 and (limits := self._tree.parts.joints[joint.number].limits):
                bounds["positions"][:, self.names[name]] = [[limits.lower], [limits.upper]]
                bounds["velocities"][:, self.names[name]] = [[-limits.velocity], [limits.velocity]]
                bounds["efforts"][:, self.effort_names[name]] = [[-limits.effort], [limits.effort]]
        return bounds

    def _each(self, vector: SX, *, of_x: bool = False) -> Iterator[tuple[_Joint, SX]]:
        return zip(self._joints.values(), ca.vertsplit(vector, self._x_ends if of_x else self._ends), strict=True)

    def configuration(self, theta: SX) -> SX:
        each = self._each(theta)
        return ca.vertcat(*(ca.vertcat(x[:-3, :], _exp(x[-3:])) if j.mobilizer.joint._ball else x for j, x in each))

    def rate(self, x: SX, u: SX) -> SX:
        each = zip(self._each(x, of_x=True), self._each(u), strict=True)
        return ca.vertcat(*(joint.mobilizer.rate(own, velocity) for (joint, own), (_, velocity) in each))

    def velocities(self, x: SX, rate: SX) -> SX:
        each = zip(self._each(x, of_x=True), self._each(rate, of_x=True), strict=True)
        return ca.vertcat(*(joint.mobilizer.velocities(own, change) for (joint, own), (_, change) in each))

    def position(self, x: SX) -> SX:
        tree, frames = self._tree, {-1: ca.SX([0, 0, 0, 1, 0, 0, 0])}
        joints = {joint.link: (joint.mobilizer, own) for joint, own in self._each(x, of_x=True)}
        for link, (parent, mount) in enumerate(zip(tree.parent.tolist(), map(ca.SX, tree.mounts), strict=True)):
            mobilizer, own = joints[link]
            pose = ca.vertcat(*mobilizer.pose(mobilizer.normalised(own), mount[7]))
            frames[link] = _composed(frames[parent], _composed(mount[:7], pose))
        return ca.vertcat(*map(_composed, map(frames.__getitem__, tree.link[:-1].tolist()), map(ca.SX, tree.seats)))

    def discrete_states(self, theta: SX) -> SX:
        states, first = super().discrete_states(theta), self._tree.parts.first_discrete_state
        for joint, own in self._each(theta):
            if fresh := joint.mobilizer.joint._discrete_states(symbols(own, (-1,))):
                states[int(first[joint.number]) : int(first[joint.number + 1])] = column(fresh)
        return states

    def _reported(self, quantity: str, at: Point) -> list[SX]:
        """For each of the mechanism's joints, as its bodies tell."""
        first = self._tree.parts.first_coordinate.tolist()
        values = ca.SX.zeros(first[-1])
        for report in self.model.reports["joints", quantity]:
            for columns, (_, value) in zip(report.columns.tolist(), self.instances(report.traced, at), strict=True):
                values[columns] = value
        return list(ca.vertsplit(values, first))

    def ties(self, theta: SX, at: Point) -> list[tuple[SX, str]]:
        closers = [(joint.number, own) for joint, own in self._each(theta) if joint.link is None]
        found = self._reported("position", at) if closers else []
        ties = [(found[k] - own, self._tree.parts.joint_labels()[k]) for k, own in closers]
        for name, (joint, change) in zip(self._joints, self._each(theta - self.origin), strict=True):
            if (
                joint.number < 0
                and joint.link not in self._tree.parent
                and not self._tree.inertias[joint.link, 1:].any()
            ):
                ties.append((change[3:], f"the attitude of the point mass {name!r}"))
        return ties

    def joints(self, theta: SX, u: SX, at: Point) -> SX:
        both = []
        for quantity, vector in (("position", theta), ("velocity", u)):
            known = {joint.number: own for joint, own in self._each(vector)}
            both += [known.get(k, value) for k, value in enumerate(self._reported(quantity, at))]
        return ca.vertcat(*both)


def _composed(outer: SX, inner: SX) -> SX:
    """Of two poses, each an origin and a quaternion."""
    return spatial.placed(outer, inner[:3], inner[3:])


def _exp(vector: SX) -> SX:
    """The quaternion of a rotation vector. Near zero it is a series, since higher derivatives would cancel there."""
    square = ca.sumsqr(vector) / 4
    series = [ca.polyval(ca.SX([(-1) ** k / factorial(2 * k + odd) for k in range(7)][::-1]), square) for odd in (0, 1)]
    half = ca.sqrt(ca.fmax(square, 0.01))
    both = ca.if_else(square < 0.02, ca.vertcat(*series), ca.vertcat(ca.cos(half), ca.sin(half) / half))
    return ca.vertcat(both[0], both[1] * vector / 2)
