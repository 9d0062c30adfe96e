"""`Mechanism`: bodies, joints and forces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.lock import compiling
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError, unknown
from .._model.model import Dependence, Model
from .._model.originals import Original
from .._model.terms import checked_parameters
from .._portable import Portable
from .._problem.auxiliary import Auxiliary, checked_auxiliary
from .._problem.control import Controller
from .._problem.events import Event
from .._problem.problem import Problem, started_by
from .._problem.system import as_system
from .assembly import Assembly, Targets
from .body import GROUND, Body
from .contact.compliant.contacts import Contact
from .couplings import Motor
from .description import as_card, as_line
from .elements import Constraint, Force, Potential, Velocity
from .grouping import originals_of
from .joint import Joint
from .jointspace.interface import JointSpace
from .jointspace.placing import assemble, by_joint, checked_vector
from .limits import check_stops
from .lowering import Lowering
from .masses import Masses
from .parametrisations import QUATERNIONS
from .parts import Parts, parts_of
from .shapes import Plane, Shape
from .wrapping import check_wound_springs

#: The angle, in rad, within which two planes are one.
_SAME = 1e-12


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Mechanism(Portable):
    """Rigid bodies with the joints, forces and further constraints between them. A body with no joint is free.

    `bodies` is a list of `Body`. `joints`, `forces` and `constraints` are lists of objects from `dm.joints`,
    `dm.forces` and `dm.constraints`, which refer to bodies and joints by name. Joints may form loops, and may be
    redundant.

    Describe it in one pose in which all its joints fit, which is called "as assembled". Points and axes are in world
    axes at that pose. `gravity` is an acceleration in world axes. Its default is in m/s², but any consistent units will
    do. Angles are in radians.

    `parameters` are shared by the functions of the bodies, forces and constraints, and `problem` can change their
    values without compiling again. `ground` holds the shapes that are fixed in the world. `collisions`, such as
    `{("arm", "hand"): True}`, says for some pairs of bodies whether their solid shapes collide. By default all do but
    jointed neighbours. `auxiliary` is a dict of `Auxiliary` states, which forces read by name.
    """

    bodies: tuple[Body, ...]
    joints: tuple[Joint, ...]
    forces: tuple[Potential | Force | Contact, ...]
    constraints: tuple[Constraint | Velocity | Motor, ...]
    ground: tuple[Shape, ...]
    collisions: Mapping[tuple[str, str], bool]
    gravity: Array
    parameters: Mapping[str, Array]
    auxiliary: Mapping[str, Auxiliary]
    _masses: Masses
    _parts: Parts
    _system: BoundModel

    def __init__(
        self,
        bodies: Sequence[Body],
        joints: Sequence[Joint] = (),
        *,
        forces: Sequence[Potential | Force | Contact] = (),
        constraints: Sequence[Constraint | Velocity | Motor] = (),
        ground: Sequence[Shape] = (),
        collisions: Mapping[tuple[str, str], bool] | None = None,
        gravity: ArrayLike = (0.0, 0.0, -9.81),
        parameters: Mapping[str, ArrayLike] | None = None,
        auxiliary: Mapping[str, Auxiliary] | None = None,
    ) -> None:
        bodies = _checks.items("bodies", bodies, Body, "dm.Body")
        if not bodies:
            raise ModelError("A mechanism needs at least one body.")
        forces = _checks.items("forces", forces, (Potential, Force, Contact), "dm.forces")
        constraints = _checks.items("constraints", constraints, (Constraint, Velocity, Motor), "dm.constraints")
        joints = _checks.items("joints", joints, Joint, "dm.joints")
        ground = _checks.items("ground", ground, Shape, "dm.shapes")
        gravity, shared = _checks.array("gravity", gravity, (3,)), checked_parameters(parameters)
        self.__dict__.update(bodies=bodies, joints=joints, forces=forces, constraints=constraints, ground=ground)
        collisions = _checked_collisions({} if collisions is None else collisions)
        self.__dict__.update(auxiliary=checked_auxiliary(auxiliary, shared))
        with compiling():
            masses = Masses(bodies, shared)
        parts = Parts(
            masses.of(bodies, shared), joints, (*forces, *constraints), ground, collisions, shared, self.auxiliary
        )
        with compiling():
            model = Lowering(parts, QUATERNIONS, gravity, shared).model()
        comparisons = [x.compare for x in (masses.coefficients, parts.coefficients) if x.originals]
        model = replace(model, checks=[*model.checks, *comparisons])
        if masses.names:
            dependence = Dependence(frozenset(masses.names), partial(_weighed, masses, gravity), masses.formulas)
            model = replace(model, dependence=dependence)
        # The contacts' discrete states follow those of the parts, and each problem initialises them.
        system = BoundModel(
            model, shared, np.pad(parts.discrete_states, (0, model.discrete_states - len(parts.discrete_states)))
        )
        self.__dict__.update(collisions=collisions, gravity=gravity, parameters=shared)
        self.__dict__.update(_masses=masses, _parts=parts, _system=system)
        for joint in joints:
            joint._in_use = True

    def body(self, name: str) -> Body:
        """The body of that `name`."""
        return self._named("bodies", name)[name]  # type: ignore[no-any-return]

    def joint(self, name: str) -> Any:
        """The joint of that `name`, which is by default "parent-child"."""
        return self._named("joints", name)[name]

    def _named(self, argument: str, *required: str) -> dict[str, Any]:
        """The bodies, joints, forces or constraints by their names, among which must be the `required`."""
        parts, elements = self._parts, list(self._parts.element_names)
        kind, names = {
            "bodies": ("body", list(parts.body_names)),
            "joints": ("joint", list(parts.joint_names)),
            "forces": ("force", elements[: len(self.forces)]),
            "constraints": ("constraint", elements[len(self.forces) :]),
        }[argument]
        named = dict(zip(names, getattr(self, argument), strict=True))
        for name in (name for name in required if not isinstance(name, str) or name not in named):
            raise unknown(kind, name, names)
        return named

    def __add__(self, other: Mechanism) -> Mechanism:
        """Both mechanisms in one scene. Their names must differ, and their gravity and any common parameters agree."""
        if not isinstance(other, Mechanism):
            return NotImplemented
        if shared := [name for name in self._parts.body_names if name in other._parts.body_names]:
            raise ModelError(f"Both mechanisms have a body {shared[0]!r}. Give load_urdf a `prefix` for each robot.")
        ours, theirs = (
            {"gravity": x.gravity} | {f"parameter {k!r}": y for k, y in x.parameters.items()} for x in (self, other)
        )
        for name in (name for name in ours if name in theirs and not np.array_equal(ours[name], theirs[name])):
            raise ModelError(
                f"The mechanisms differ in their {name}: {ours[name].tolist()} and {theirs[name].tolist()}."
            )
        for name in self.auxiliary.keys() & other.auxiliary.keys():
            raise ModelError(f"Both mechanisms have an auxiliary state {name!r}.")
        lists, tables = ("bodies", "joints", "forces", "constraints"), ("collisions", "parameters", "auxiliary")
        return self.replace(
            **{name: getattr(self, name) + getattr(other, name) for name in lists},
            **{name: {**getattr(self, name), **getattr(other, name)} for name in tables},
            ground=[*self.ground, *(x for x in other.ground if not any(_repeats(x, y) for y in self.ground))],
        )

    def replace(self, **changes: Any) -> Mechanism:
        """A new mechanism with some arguments changed. Its functions are traced again.

        For `bodies`, `joints`, `forces` and `constraints`, a dict changes only those that it names, and None in it
        takes one out: `joints={"elbow": robot.joint("elbow").replace(armature=0.1)}`.
        """
        arguments = {field.name: getattr(self, field.name) for field in fields(self) if field.name[0] != "_"}
        for name in changes.keys() - arguments.keys():
            raise unknown("argument", name, arguments)
        for name in ("bodies", "joints", "forces", "constraints"):
            if isinstance(edits := changes.get(name), Mapping):
                changes[name] = [x for x in {**self._named(name, *edits), **edits}.values() if x is not None]
        new = Mechanism(**arguments | changes)
        kept = {original.functions for original in new._originals()}
        with compiling():
            for original in self._originals():
                if original.functions in kept:
                    original.before_tracing_again("replace traces it again, so the new mechanism has the new value.")
        return new

    def _originals(self) -> list[Original]:
        return [*self._masses.coefficients.originals, *self._parts.coefficients.originals, *originals_of(self._parts)]

    def joint_space(self) -> JointSpace:
        """Its kinematics and dynamics as functions of the joints' coordinates."""
        return self._system.model.memo(JointSpace, lambda: JointSpace(self._system))

    def problem(
        self,
        *,
        t_end: float,
        t0: float = 0.0,
        joint_positions: Mapping[str, ArrayLike] | ArrayLike | None = None,
        joint_velocities: Mapping[str, ArrayLike] | ArrayLike | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        auxiliary: Mapping[str, ArrayLike] | None = None,
        project: bool = False,
        events: Sequence[Event] = (),
        controller: Controller | None = None,
    ) -> Problem:
        """The `Problem` from `t0` to `t_end` that starts as assembled, or with the given joints moved or moving.

        `joint_positions` and `joint_velocities` are each a dict by joint name, or a whole q or v of `joint_space()`. A
        joint's coordinates are angles in radians and distances, and are zero as assembled. Joints that are not named
        keep their positions and rates, unless a loop or a constraint needs them to follow. Body velocities that the
        joints do not allow, or that slip, are an error unless `project` is set. `parameters` and `auxiliary` replace
        the mechanism's values, and the initial values of its auxiliary states. `events` and a `controller` act on every
        run of the problem.

        The state is always changed to satisfy the `constraints`. If that overrules the bodies' velocities there is a
        warning, unless `project` is set or some joint is named. If a constraint acts on bodies, all that is not named
        moves by the least amount. Moving a loop takes about 0.1 s for each radian. Any number of turns is quick for
        drives and gears outside loops, and for a crank whose every revolution is the same.
        """
        system = self._system.with_parameters(parameters)
        t0, positions = _checks.number("t0", t0), self._targets("joint_positions", joint_positions)
        velocities = self._targets("joint_velocities", joint_velocities)
        space = self.joint_space() if any(isinstance(x, np.ndarray) for x in (positions, velocities)) else None
        check_wound_springs(self._parts, by_joint(space, positions))
        check_stops(self._parts, by_joint(space, positions))
        start = _Start(t0, positions, velocities, project, system.discrete_states, space)
        options: dict[str, Any] = {"auxiliary": auxiliary, "events": events, "controller": controller}
        q0, v0, discrete_states = start(system)
        system = system.with_discrete_states(discrete_states)
        problem = Problem(as_system(system), q0=q0, v0=v0, t0=t0, t_end=t_end, **options)
        return started_by(problem, start) if system.model.dependence else problem

    def _targets(self, argument: str, given: Mapping[str, ArrayLike] | ArrayLike | None) -> Targets | Array:
        if given is not None and not isinstance(given, Mapping):
            return checked_vector(self.joint_space(), argument, given)
        targets = {}
        for name, value in (given or {}).items():
            if name not in self._parts.joint_names and name in self._floating_joints():
                raise ModelError(
                    f"In {argument}: {name!r} is a floating root's joint, which only joint space has. To name it here, "
                    f"add dm.joints.Free('ground', {self._floating_joints()[name]!r}) to the mechanism's joints."
                )
            joint = self._parts.joint(name, argument)
            targets[joint] = _checks.array(f"{argument}[{name!r}]", value, (self._parts.joints[joint]._size,))
        return targets

    def _floating_joints(self) -> dict[str, str]:
        """The body of each joint that joint space adds."""
        roots = zip(self._parts.body_names, self._parts.topology.inboard, strict=False)
        return {f"{GROUND}-{body}": body for body, joint in roots if joint is None}

    def __repr__(self) -> str:
        return as_line(self._parts)

    def _repr_html_(self) -> str:
        return as_card(self._parts, self.gravity)


@dataclass(frozen=True, eq=False)
class _Start(Portable):
    """What was asked of an initial state. Where that leaves a choice, the masses make it."""

    t0: float
    positions: Targets | Array
    velocities: Targets | Array
    project: bool
    discrete_states: Array
    #: The joint space, if either is a whole vector of it.
    space: JointSpace | None

    def __call__(self, system: BoundModel) -> tuple[Array, Array, Array]:
        assembly = Assembly(parts_of(system.model), system.with_discrete_states(self.discrete_states), self.t0)
        assemble(assembly, self.space, system, self.positions, self.velocities, project=self.project)
        return assembly.q.ravel(), assembly.v.ravel(), assembly.discrete_states


def _repeats(shape: Shape, other: Shape) -> bool:
    """Whether two shapes of the ground are one. A compliant contact would press on both, and so be twice as stiff."""
    if not (isinstance(shape, Plane) and isinstance(other, Plane)):
        return shape._notes == other._notes
    shift = shape.position - other.position
    if np.abs(shape.normal - other.normal).max() > _SAME or abs(shift @ shape.normal) > _SAME * np.linalg.norm(shift):
        return False
    if (shape.friction, shape.restitution) != (other.friction, other.restitution):
        raise ModelError(
            "Both mechanisms have the same plane in their ground, but differ in its friction or restitution. "
            "Take it out of one, with replace(ground=...)."
        )
    return True


def _weighed(masses: Masses, gravity: Array, model: Model, parameters: Mapping[str, Array]) -> Model:
    parts = parts_of(model).with_masses_of(masses.of(parts_of(model).bodies, parameters))
    return Lowering(parts, QUATERNIONS, gravity, parts.shared).with_masses(model)


def _checked_collisions(given: Any) -> dict[tuple[str, str], bool]:
    if not isinstance(given, Mapping) or not all(
        isinstance(pair, tuple) and len(pair) == 2 and isinstance(collides, bool) for pair, collides in given.items()
    ):
        raise ModelError(f"collisions must be a dict such as {{('arm', 'hand'): True}}, but it is {given!r:.60}.")
    return dict(given)
