"""A mechanism's parts, checked, named and numbered, with their data in arrays."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .._checks import EPSILON, Array, Indices
from .._errors import ModelError, unknown
from .._model.model import MechanismRecord, Model
from .._model.originals import Coefficients
from .._model.terms import Function, Term
from .._problem.auxiliary import Auxiliary, initial_values, placed, rate_label
from .._warnings import warn
from . import rotations
from .body import GROUND, Body
from .contact.compliant.contacts import Contact
from .couplings import Motor
from .elements import Centres, Constraint, Element, Force, Potential, Velocity
from .joint import Joint
from .joints import Revolute
from .shapes import Shape
from .stops import JointLimit
from .topology import Topology

T = TypeVar("T")
_ROUNDING = 32 * EPSILON


@dataclass(frozen=True)
class Use:
    """A function of some bodies and joints, given by number. The ground is the body -1."""

    function: Function
    bodies: tuple[int, ...]
    joints: tuple[int, ...]
    parameters: Mapping[str, Array]
    label: str
    #: Its number among the joints, or else among the elements.
    number: int
    #: Discrete states, whose values the function gets by the name `_discrete_states`.
    taps: Sequence[int] = ()
    #: The auxiliary state that it is the rate of.
    drives: str | None = None


def unique_names(kind: str, given: Sequence[str | None], defaults: Sequence[str]) -> dict[str, int]:
    """The number of each name. A part without one takes its default, made unique."""
    taken: set[str] = set()
    for name in filter(None, given):
        if name in taken:
            raise ModelError(f"Two {kind} have the name {name!r}.")
        taken.add(name)
    numbers: dict[str, int] = {}
    copies: dict[str, int] = {}
    for number, (own, default) in enumerate(zip(given, defaults, strict=True)):
        name = own or ""
        while not own and (not name or name in taken):
            copies[default] = copies.get(default, 0) + 1
            name = default if copies[default] == 1 else f"{default} {copies[default]}"
        taken.add(name)
        numbers[name] = number
    return numbers


def _without_rounding(vectors: Array) -> Array:
    """With zero for what is left of a zero by turning a vector, so that luck does not decide which entries have one."""
    return np.where(np.abs(vectors) < _ROUNDING * np.abs(vectors).max(axis=2, keepdims=True), 0.0, vectors)


class Parts:
    """Arrays over the bodies have one more row at the end, for the ground."""

    def __init__(
        self,
        bodies: Sequence[Body],
        joints: Sequence[Joint],
        elements: Sequence[Element | Contact],
        ground: Sequence[Shape],
        collisions: Mapping[tuple[str, str], bool],
        shared: Mapping[str, Array],
        auxiliary: Mapping[str, Auxiliary],
    ) -> None:
        self.shared = shared
        #: Those of the contacts that are functions, as they were first traced.
        self.coefficients = Coefficients()
        self.joints, self.elements, self.ground = joints, elements, ground
        self.shapes: list[Sequence[Shape]] = [*(body.shapes for body in bodies), ground]
        shapes = [shape for listed in self.shapes for shape in listed]
        solid = any(shape.friction is not None or shape.restitution is not None for shape in shapes)
        if solid and (meshed := [body.name for body in bodies if body._meshed and not body.shapes]):
            names = ", ".join(map(repr, meshed[:12])) + ", ..." * (len(meshed) > 12)
            warn(f"Meshes do not collide, and these bodies have no other shapes: {names}.")
        self.collides = solid and len(shapes) > 1
        self.body_names = unique_names("bodies", *[[body.name for body in bodies]] * 2)
        self.joint_names = unique_names("joints", [j.name for j in joints], [f"{j.parent}-{j.child}" for j in joints])
        kinds = [f"{type(e).__name__} {'-'.join(e.bodies + e.joints)}" for e in elements]
        self.element_names = unique_names("forces or constraints", [e.name for e in elements], kinds)

        #: For some pairs of bodies, whether their shapes collide.
        self.collisions = {
            (self.body(a, "collisions"), self.body(b, "collisions")): x for (a, b), x in collisions.items()
        }

        self._weigh(bodies)
        self.centres = np.array([*(body.position for body in bodies), np.zeros(3)])
        self.quaternions = np.array([*(body.quaternion for body in bodies), rotations.IDENTITY])
        self.rotations = np.moveaxis(rotations.matrix(self.quaternions.T), -1, 0)

        self.ends: Indices = np.array(
            [
                [self.body(end, f"joint {name!r}") for end in (joint.parent, joint.child)]
                for name, joint in zip(self.joint_names, joints, strict=True)
            ],
            dtype=np.int64,
        ).reshape(-1, 2)
        geometry = [joint._geometry(*self.centres[ends]) for joint, ends in zip(joints, self.ends, strict=True)]
        #: As assembled: the origins of each joint's two frames, their axes, and the joint's constant.
        self.origins = np.array([g[:2] for g in geometry]).reshape(-1, 2, 3)
        self.axes = np.array([joint._axes for joint in joints]).reshape(-1, 3, 3)
        self.constants = np.array([g[2] for g in geometry])
        spans = np.ptp(np.vstack([self.centres[:-1], *self.origins]), axis=0).tolist()
        #: The mechanism's size as assembled, or 1 if it is all at one point.
        self.extent: float = max(*spans, *(e._length for e in elements if isinstance(e, Element))) or 1.0
        turns, arms = self.rotations[self.ends], self.origins - self.centres[self.ends]
        #: The frames in the axes of each of its two bodies, from their centres.
        self.anchors = _without_rounding(np.einsum("jeki,jek->jei", turns, arms))
        self.bases = _without_rounding(np.einsum("jeki,jkl->jeil", turns, self.axes))
        #: Where each joint's coordinates, and its discrete states, start among those of all joints.
        self.first_coordinate = np.cumsum([0, *(joint._size for joint in joints)])
        discrete_states = [joint._discrete_states(np.zeros(joint._size)) for joint in joints]
        self.first_discrete_state = np.cumsum([0, *map(len, discrete_states)])
        #: The joints' discrete states as assembled, and then the initial values of the auxiliary states.
        self.discrete_states = np.concatenate([*discrete_states, initial_values(auxiliary)])
        self.auxiliary = placed(auxiliary, int(self.first_discrete_state[-1]))
        self.rates = [self._rate(name, state) for name, state in auxiliary.items()]

        components = [
            (component, self._use(component, name, number))
            for (name, number), element in zip(self.element_names.items(), elements, strict=True)
            if isinstance(element, Element)
            for component in self._components(element, _label(element, name))
        ]
        self.uses = [use for _, use in components]
        self.potentials, self.forces, self.constraints, self.velocity_constraints, self.motors = (
            [use for component, use in components if isinstance(component, kind)]
            for kind in (Potential, Force, Constraint, Velocity, Motor)
        )
        self.topology = Topology(len(bodies), self.ends.tolist())
        #: Whether each joint is in no loop and no constraint on positions, so that it alone decides its coordinates.
        self.plain = self._untied(self.constraints)
        #: Whether it is in no constraint on velocities either.
        self.independent = self._untied([*self.constraints, *self.velocity_constraints])
        self.outboard = np.zeros(len(joints), dtype=np.int64)
        for body, joint in enumerate(self.topology.inboard):
            if joint is not None:
                self.outboard[joint] = body

    def _components(self, element: Element, label: str) -> Sequence[Element]:
        if isinstance(element, JointLimit):
            return element._on(self.joints[self.joint(element.joints[0], label)], label)
        return element._components(*self.as_assembled(label))

    @property
    def poses(self) -> Array:
        """Each body's centre and quaternion as assembled, in a new array."""
        return np.hstack([self.centres, self.quaternions])

    @cached_property
    def rigid_limits(self) -> Array:
        """Each joint's lower and upper limit. One is infinite if there is none, or if a compliant stop stands there."""
        ends = np.array([(joint.limits or (-np.inf, np.inf))[:2] for joint in self.joints]).reshape(-1, 2)
        for stop in self.elements_of(JointLimit).values():
            k = self.joint_names[stop.joints[0]]
            ends[k] = np.where([end is None for end in stop._ends], [-np.inf, np.inf], ends[k])
        return ends

    def _untied(self, constraints: Sequence[Use]) -> NDArray[np.bool_]:
        """A constraint on joints ties up those joints. One on bodies may tie them to anything."""
        edges = self.ends.tolist()
        ties = [edges[joint] for use in constraints for joint in use.joints]
        ties += [(-1, body) for use in constraints for body in use.bodies if body >= 0]
        tied = Topology(len(self.bodies), edges + ties) if ties else self.topology
        return np.array([closer is None for closer in tied.closer[: len(edges)]], dtype=bool)

    def _weigh(self, bodies: Sequence[Body]) -> None:
        self.bodies = bodies
        self.masses = np.array([body.mass for body in bodies])
        self.inertias = np.array([body.inertia for body in bodies])

    def with_masses_of(self, bodies: Sequence[Body]) -> Parts:
        """The same parts, with bodies that differ only in their masses and inertias."""
        parts = copy.copy(self)
        parts._weigh(bodies)
        return parts

    @cached_property
    def incidental(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The entries of `anchors` and of `bases` that other lengths would fill, whatever they hold now.

        A point on the ground may be anywhere. In a loop, other lengths also turn the links about their hinges.
        """
        loops = zip(self.joints, self.topology.closer, strict=True)
        turning = np.array([isinstance(joint, Revolute) and closer is not None for joint, closer in loops], dtype=bool)
        across, grounded = self.bases[..., :2].any(axis=3) & turning[:, None, None], self.ends[..., None] < 0
        return across | grounded, (across & ~grounded)[..., None] & np.array([True, True, False])

    def body(self, name: str, user: str) -> int:
        if name != GROUND and name not in self.body_names:
            raise ModelError(f"In {user}: {unknown('body', name, [GROUND, *self.body_names])}")
        return self.body_names.get(name, -1)

    def joint(self, name: str, user: str) -> int:
        """The number of a joint that has coordinates."""
        if name not in self.joint_names:
            raise ModelError(f"In {user}: {unknown('joint', name, self.joint_names)}")
        joint = self.joints[self.joint_names[name]]
        if not joint._size:
            raise ModelError(f"In {user}: joint {name!r} is a {type(joint).__name__}, which has no coordinates.")
        return self.joint_names[name]

    def numbers(
        self, bodies: Sequence[str], joints: Sequence[str], user: str
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Those of the bodies and the joints that a function is of."""
        numbers = tuple(self.body(body, user) for body in bodies), tuple(self.joint(joint, user) for joint in joints)
        if not joints and max(numbers[0]) < 0:
            raise ModelError(f"Only the ground is named in {user}, and it does not move.")
        return numbers

    def constraint_uses(self) -> Iterator[tuple[tuple[str, bool], Use]]:
        """In the order of the multipliers, each with its element's name and whether it is on velocities."""
        names = list(self.element_names)
        for nonholonomic, uses in ((False, self.constraints), (True, self.velocity_constraints)):
            yield from (((names[use.number], nonholonomic), use) for use in uses)

    def elements_of(self, kind: type[T]) -> dict[str, T]:
        """The forces or constraints of that class, by name."""
        return {name: x for name, x in zip(self.element_names, self.elements, strict=True) if isinstance(x, kind)}

    def joint_labels(self) -> list[str]:
        names = list(self.joint_names)
        return [
            f"joint {name!r}"
            + ("" if closer in (None, number) else f" (in the loop that joint {names[closer or 0]!r} closes)")
            for number, (name, closer) in enumerate(zip(names, self.topology.closer, strict=True))
        ]

    def as_assembled(self, user: str) -> tuple[Centres, Centres]:
        """What gives a body's centre by its name, and what gives its rotation."""
        return lambda body: self.centres[self.body(body, user)], lambda body: self.rotations[self.body(body, user)]

    def _use(self, element: Element, name: str, number: int) -> Use:
        label = _label(element, name)
        bodies, joints = self.numbers(element.bodies, element.joints, label)
        function, parameters = element._resolve(self.as_assembled(label)[0])
        return Use(function, bodies, joints, parameters, label, number)

    def _rate(self, name: str, state: Auxiliary) -> Use:
        label = rate_label(name)
        if isinstance(state.rate, Term):
            raise ModelError(f"On a mechanism, {label} must be a function of its bodies and joints, not a dm.Term.")
        bodies, joints = self.numbers(state.bodies, state.joints, label) if state.bodies or state.joints else ((), ())
        return Use(state.rate, bodies, joints, {}, label, 0, drives=name)


def _label(element: Element, name: str) -> str:
    holds = isinstance(element, Constraint | Velocity)
    return f"the {'constraint' if holds else 'motor' if isinstance(element, Motor) else 'force'} {name!r}"


def record_of(model: Model) -> MechanismRecord:
    """Of a model that is known to be a mechanism's."""
    assert model.mechanism
    return model.mechanism


def parts_of(model: Model) -> Parts:
    parts = record_of(model).parts
    assert isinstance(parts, Parts)
    return parts
