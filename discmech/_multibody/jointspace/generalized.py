"""A mechanism as a plain model of one block, whose coordinates are the configuration x of its spanning tree.

Each term is composed with the forward kinematics, so its expression grows with the mechanism. A quaternion is four
coordinates with a constraint on their length, and every other term reads only its direction.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..._compile.tracing.symbol import SX
from ..._model.model import Model, TracedTerm, pull_back
from ..parts import record_of
from . import spatial
from .lagrangian import carried
from .loads import JointArguments, body_state, in_joints
from .rows import unheld
from .tree import Tree


def potentials(model: Model) -> list[TracedTerm]:
    """The terms of a mechanism's L that belong to its force elements."""
    return [term for term in model.lagrangian if term.owners is not None]


def in_generalized_coordinates(model: Model, tree: Tree, weights: Array, regularisation: Array) -> Model:
    """It has the same parameters, discrete states and accounts of work, but leaves the updates to the mechanism.

    `weights` and `regularisation` have an entry for each freedom. The first terms of L have the links' inertias as
    their own parameters.
    """
    kinematics, freedoms = _Kinematics(tree, model), np.zeros(tree.configuration_size, dtype=np.int64)
    factors = np.ones(tree.configuration_size)
    for group in tree.groups:
        own = np.minimum(np.arange(group.configuration.shape[1]), group.freedoms.shape[1] - 1)
        freedoms[group.configuration] = group.freedoms[:, own]
        if group.mobilizer.joint._ball:  # a quaternion moves by half of its turn
            factors[group.configuration[:, -4:]] = 4
    constraints = list(kinematics.composed(_with_scales(term, tree, model) for term in unheld(tree, model)))
    return Model(
        shape=(tree.configuration_size,),
        blocks=1,
        size=tree.configuration_size,
        shared=model.shared,
        lagrangian=[*kinematics.lagrangian(), *kinematics.composed(potentials(model))],
        constraints=[*kinematics.unit_lengths(), *(term for term in constraints if not term.nonholonomic)],
        velocity_constraints=[term for term in constraints if term.nonholonomic],
        forces=list(kinematics.composed(model.forces, forces=True)),
        symmetries={},
        coordinate=lambda _, k: f"a coordinate of {tree.label(int(freedoms[k]))}",
        discrete_states=model.discrete_states,
        switched=model.switched,
        weights=((factors * weights[freedoms])[None], (factors * regularisation[freedoms])[None]),
        work=model.work,
        parameters=model.parameters,
        counts_action=model.counts_action,
        auxiliary=model.auxiliary,
        rates={name: next(kinematics.composed([term])) for name, term in model.rates.items()},
    )


def _with_scales(constraint: TracedTerm, tree: Tree, model: Model) -> TracedTerm:
    """A row that the tree keeps by itself, as some of a planar loop's, has a size only on the free bodies."""
    if in_joints(constraint, tree):
        return constraint
    assert model.weights
    parts, on = tree.parts, constraint.on
    assembled = parts.poses
    shared = np.concatenate([*(x.ravel() for x in parts.shared.values()), parts.discrete_states])
    G = constraint.evaluate(assembled, 0 * assembled, 0.0, shared, constraint.normals)
    squares = G.reshape(len(on), constraint.width, -1) ** 2 / model.weights[0][on].reshape(len(on), 1, -1)
    return replace(constraint, least_scales=np.nan_to_num(squares.sum(axis=2), posinf=0))


class _Kinematics:
    """The links' poses and velocities, as expressions in x and its rate."""

    def __init__(self, tree: Tree, model: Model) -> None:
        self._tree, self._model = tree, model
        self._x, self._rate = (ca.SX.sym(name, tree.configuration_size) for name in ("x", "rate"))
        self._arguments = [self._x, self._rate, ca.SX.sym("t"), ca.SX.sym("shared", model.shared)]
        #: By link: its origin and quaternion in the world, and its state as `carried` takes it.
        self._poses = {-1: ca.SX([0, 0, 0, 1, 0, 0, 0])}
        self._states = {-1: ca.SX([*[0] * 6, *record_of(model).gravity, 0])}
        self._rotors, self._quaternions = ca.SX(0), []
        joints = {
            link: (group.mobilizer, entries)
            for group in tree.groups
            for link, entries in zip(group.links.tolist(), group.configuration.tolist(), strict=True)
        }
        for link, (mobilizer, entries) in sorted(joints.items()):
            x, rate, mount, parent = self._x[entries], self._rate[entries], ca.SX(tree.mounts[link]), tree.parent[link]
            origin, turn = mobilizer.pose(mobilizer.normalised(x), mount[7])
            R, above = spatial.matrix(mount[3:7]), self._poses[parent]
            origin = mount[:3] + R @ origin
            state = carried(self._states[parent], origin, R @ spatial.matrix(turn))
            self._states[link] = state + ca.vertcat(mobilizer.twist(x, rate, mount[7]), ca.SX(4, 1))
            self._poses[link] = spatial.placed(above, origin, spatial.product(mount[3:7], turn))
            self._rotors += tree.kinds[link]._armature * ca.sumsqr(rate) / 2
            self._quaternions += [x[-4:]] if mobilizer.joint._ball else []

    def _function(self, own: SX, value: SX) -> ca.Function:
        return ca.Function("term", [*self._arguments, own], [ca.cse(ca.densify(value))])

    def lagrangian(self) -> Iterator[TracedTerm]:
        """The parts "kinetic" and "gravity"."""
        numbers, inertias = self._tree.inertias.reshape(1, -1).copy(), ca.SX.sym("inertias", self._tree.inertias.size)
        parts = {"kinetic": self._rotors, "gravity": ca.SX(0)}
        for link, inertia in enumerate(ca.vertsplit(inertias, 10)[:-1]):
            V, g, height = ca.vertsplit(self._states[link], [0, 6, 9, 10])
            parts["kinetic"] += ca.dot(V, spatial.rigid(inertia) @ V) / 2
            parts["gravity"] += inertia[0] * height + ca.dot(g, inertia[1:4])
        # Masses that depend on parameters may be overwritten, so none of them counts as a structural zero.
        incidental = np.ones(numbers.shape, dtype=bool) if self._model.dependence else None
        for part, value in parts.items():
            if not value.is_zero():
                yield TracedTerm(
                    self._function(inertias, value),
                    _block(1),
                    numbers,
                    lambda k, row=None: "the bodies",
                    continuous=True,
                    incidental=incidental,
                    part=part,
                )

    def unit_lengths(self) -> Iterator[TracedTerm]:
        if self._quaternions:
            yield TracedTerm(
                self._function(ca.SX(0, 1), ca.vertcat(*(ca.sumsqr(x) - 1 for x in self._quaternions))),
                _block(1),
                np.zeros((1, 0)),
                lambda k, row=None: "the length of a joint's quaternion",
                independent=np.ones(1, dtype=bool),
                anchor=np.zeros(1, dtype=np.int64),
                intrinsic=True,
            )

    def composed(self, terms: Iterable[TracedTerm], *, forces: bool = False) -> Iterator[TracedTerm]:
        """Instances share a term only where they have the same arguments."""
        for term in terms:
            arguments = JointArguments(term, self._tree).links if in_joints(term, self._tree) else term.on
            places = np.unique(arguments, axis=0, return_inverse=True)[1].ravel()
            for place in range(places.max() + 1):
                yield self._composed(term.select(np.flatnonzero(places == place)), force=forces)

    def _composed(self, term: TracedTerm, *, force: bool) -> TracedTerm:
        tree, own = self._tree, ca.SX.sym("own", term.function.numel_in(4))
        if in_joints(term, tree):
            joints = JointArguments(term, tree)
            function, entries = joints.function, joints.configuration[0].tolist()
            q, v = joints.state(self._x[entries], self._rate[entries])
        else:
            each = [(tree.link[body], ca.SX(tree.seats[body])) for body in term.on[0]]
            states = [body_state(self._poses[link], seat, self._states[link][:6]) for link, seat in each]
            function, (q, v) = term.function, (ca.vertcat(*x) for x in zip(*states, strict=True))
        value = function(q, v, *self._arguments[2:], own)
        function = self._function(own, pull_back(v, self._rate, value) if force else value)
        # The mechanism's own layout watches for jumps.
        return replace(term, function=function, on=_block(len(term.on)), independent=None, anchor=None, continuous=True)


def _block(instances: int) -> Indices:
    return np.zeros((instances, 1), dtype=np.int64)
