"""Lower a mechanism's parts to a model, in quaternions or in directors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from .._checks import Array, Indices
from .._compile.tracing.symbol import SX, column, symbols
from .._dynamics.metric import PRIMAL_REGULARISATION
from .._model.model import DirectorModel, MechanismRecord, Model, Report, TracedTerm
from .._model.nonholonomic import as_velocity_constraint
from .._model.terms import Function, own_values, traced
from .._problem.auxiliary import with_rates
from .body import GROUND
from .contact.compliant.terms import with_contacts
from .elements import Element
from .flat_wheels import flat_wheels, largest_swing
from .frames import Frame
from .grouping import Traced, grouped
from .joint import Joint
from .joints import Free, Revolute
from .limits import passed_limits
from .monitors import monitor
from .motions import frame_notes
from .omissions import colliding_shapes, inertia_advice, moving_joints
from .parametrisations import DIRECTORS, QUATERNIONS, Parametrisation, to_directors, to_quaternions
from .parts import Parts, Use
from .ranges import with_ranges
from .reactions import constraint_notes, constraint_reports
from .roles import as_constraint, as_equations, as_force, as_potential
from .rotations import cross
from .rotors import rotor_terms
from .wrapping import wrapped_springs

#: A principal moment below this share of the largest counts as none.
_THIN = 1e-13
_WATCHED = {"limits": passed_limits, "springs": wrapped_springs, "joints": moving_joints, "shapes": colliding_shapes}


class Lowering:
    """`model()` gives the mechanism in one parametrisation."""

    def __init__(
        self, parts: Parts, parametrisation: Parametrisation, gravity: Array, shared: Mapping[str, Array]
    ) -> None:
        self._parts, self._parametrisation, self._gravity, self._shared = parts, parametrisation, gravity, shared
        self._labels = parts.joint_labels()

    def model(self) -> Model:
        parts, parametrisation, n = self._parts, self._parametrisation, len(self._parts.bodies)

        def angular(q: Any, v: Any) -> Any:
            return [[cross(axis, q[0, :3]), parametrisation.turn(q[0, 3:], axis)] for axis in np.eye(3)]

        rigidity = self._each_body(lambda q, v: parametrisation.constraints(q[0, 3:]))
        joints = [
            replace(term, independent=parts.independent[numbers], anchor=parts.outboard[numbers], joints=numbers)
            for term, numbers in self._each_joint(lambda joint: joint._equations(), _holds, on_constraints=True)
        ]
        (potentials, forces, constraints, on_velocities), accounts = self._elements()
        on_velocities = list(map(as_velocity_constraint, on_velocities))
        names = list(parts.body_names)
        model = Model(
            shape=(n * parametrisation.size,),
            blocks=n,
            size=parametrisation.size,
            shared=sum(value.size for value in self._shared.values()),
            lagrangian=[self._bodies(), *potentials, *rotor_terms(parts, parametrisation)],
            constraints=[
                replace(rigidity, independent=np.ones(n, dtype=bool), anchor=np.arange(n), intrinsic=True),
                *joints,
                *constraints,
            ],
            velocity_constraints=on_velocities,
            forces=forces,
            symmetries={
                "linear": [self._each_body(lambda q, v: np.eye(parametrisation.size)[:3])],
                "angular": [self._each_body(angular)],
            },
            coordinate=lambda block, i: f"the {'position' if i < 3 else 'rotation'} of body {names[block]!r}",
            discrete_states=len(parts.discrete_states),
            updates=[
                term
                for term, _ in self._each_joint(
                    lambda joint: joint._next_discrete_states(),
                    lambda j: j._discrete_states(np.zeros(j._size)),
                    on_constraints=True,
                )
            ],
            monitors={topic: monitor(parts, parametrisation, watched(parts)) for topic, watched in _WATCHED.items()}
            | {"wheels": replace(monitor(parts, parametrisation, flat_wheels(parts)), fold=largest_swing)},
            weights=self._weights(),
            mechanism=self._record(),
            parameters={name: value.shape for name, value in self._shared.items()},
        )
        rates = (next(grouped(parts, parametrisation, self._shared, [use]))[0] for use in parts.rates)
        model = with_rates(model, parts.auxiliary, dict(zip(parts.auxiliary.places, rates, strict=True)))
        if parametrisation is QUATERNIONS:
            reports = self._reports(joints) | constraint_reports(parts, [*constraints, *on_velocities])
            model = replace(model, reports=reports, work=accounts)
        model = with_ranges(model, parts, parametrisation, self._shared)
        return with_contacts(model, parts, parametrisation, self._shared)

    def with_masses(self, model: Model) -> Model:
        """The model of parts that differ from these only in masses and inertias, with these parts' in their place."""
        assert model.mechanism
        record = replace(self._record(model.mechanism.motors), contacts=model.mechanism.contacts)
        lagrangian = [self._bodies(), *model.lagrangian[1:]]
        return replace(model, lagrangian=lagrangian, weights=self._weights(), mechanism=record)

    def _record(self, motors: Sequence[tuple[TracedTerm, Indices]] = ()) -> MechanismRecord:
        """The `motors` are traced unless they are given."""
        parts = self._parts
        joints = {name: joint._size for name, joint in zip(parts.joint_names, parts.joints, strict=True)}
        record = MechanismRecord(list(parts.body_names), joints, self._gravity, parts, self._trace, self._actuators)
        if self._parametrisation is DIRECTORS:
            return record
        return replace(
            record,
            directors=self._directors,
            rigid=parts.collides or bool(parts.motors),
            motors=motors or list(grouped(parts, QUATERNIONS, self._shared, parts.motors)),
            advice=inertia_advice(parts, self._moments()) or "",
            description=self._description(),
        )

    def _bodies(self) -> TracedTerm:
        """The Lagrangian of free bodies under gravity."""
        parts, kinetic = self._parts, self._parametrisation.kinetic

        def body(q: Any, v: Any, mass: Any, inertia: Any, gravity: Any) -> Any:
            return mass * (v[0, :3] @ v[0, :3] / 2 + gravity @ q[0, :3]) + kinetic(q[0, 3:], v[0, 3:], inertia)

        gravity = np.tile(self._gravity, (len(parts.bodies), 1))
        return self._each_body(body, mass=parts.masses, inertia=parts.inertias, gravity=gravity)

    def _each_body(self, function: Function, **own: Array) -> TracedTerm:
        names, n = list(self._parts.body_names), len(self._parts.bodies)
        result, _ = traced(function, "a body", "qv", (1, self._parametrisation.size), self._shared, own)
        return TracedTerm(result, np.arange(n)[:, None], own_values(own, n), lambda k, row=None: f"body {names[k]!r}")

    def _each_joint(
        self, function: Function, wanted: Callable[[Any], Any] = bool, **options: Any
    ) -> Iterator[tuple[TracedTerm, Indices]]:
        joints = enumerate(self._parts.joints)
        uses = [Use(function, (), (k,), {}, self._labels[k], k) for k, joint in joints if wanted(joint)]
        return grouped(self._parts, self._parametrisation, self._shared, uses, **options)

    def _elements(self) -> tuple[list[list[TracedTerm]], list[str]]:
        """The terms of the potentials, forces and both kinds of constraint, and the names of those that do work."""
        parts = self._parts
        kinds: list[tuple[list[Use], Any, Callable[[TracedTerm], bool]]] = [
            (parts.potentials, as_potential, lambda term: term.reads_time),
            (parts.forces, as_force, lambda term: True),
            (parts.constraints, as_constraint, lambda term: term.reads_time),
            (parts.velocity_constraints, as_equations, _has_offset),
        ]
        groups = [
            [(term, k, works(term)) for term, k in grouped(parts, self._parametrisation, self._shared, uses, finish)]
            for uses, finish, works in kinds
        ]
        ledger = sorted(k for group in groups for _, numbers, works in group if works for k in numbers.tolist())
        names = np.array(list(parts.element_names))
        terms = [
            [
                replace(p, accounts=np.searchsorted(ledger, k + later) - later if works else None, owners=names[k])
                for p, k, works in group
            ]
            # An element that is a potential and a force, or two kinds of constraint, may have two accounts.
            for later, group in zip((0, 1, 0, 1), groups, strict=True)
        ]
        return terms, [str(names[k]) for k in ledger]

    def _trace(self, function: Function, bodies: Sequence[str], joints: Sequence[str], label: str) -> TracedTerm:
        use = Use(function, *self._parts.numbers(bodies, joints, label), {}, label, 0)
        return next(grouped(self._parts, self._parametrisation, self._shared, [use]))[0]

    def _actuators(self, first: int) -> tuple[list[TracedTerm], int]:
        starts = (first + self._parts.first_coordinate).tolist()
        uses = [
            Use(_held_effort, (), (k,), {}, f"the controller's effort in {label}", k, range(*starts[k : k + 2]))
            for k, label in enumerate(self._labels)
            if self._parts.joints[k]._size
        ]
        return [term for term, _ in grouped(self._parts, self._parametrisation, self._shared, uses, as_force)], starts[
            -1
        ] - first

    def _weights(self) -> tuple[Array, Array]:
        """What has no mass or inertia borrows a weight, and a share of that regularises the Jacobian."""
        parts = self._parts
        arms = self._squared_arms(np.ones(len(parts.joints), dtype=bool))
        arms = np.where(arms > 0, arms, arms.max() or np.ptp(parts.centres[:-1]) ** 2 or 1.0)
        mass = np.where(parts.masses > 0, parts.masses, parts.masses.max() or 1.0)
        moments = self._moments()
        inertia = np.where(moments[:, 2] > 0, np.abs(moments).sum(axis=1), mass * arms) * self._parametrisation.weight
        widths = [3, self._parametrisation.size - 3]
        weight = np.repeat(np.column_stack([mass, inertia]), widths, axis=1)
        lacking = np.column_stack([parts.masses == 0, moments[:, 0] <= _THIN * moments[:, 2]])
        regularisation = PRIMAL_REGULARISATION * weight * np.repeat(lacking, widths, axis=1)
        return weight + np.repeat(
            self._armatures() * [1, 3 * self._parametrisation.weight], widths, axis=1
        ), regularisation

    def _armatures(self) -> Array:
        """For each body, the sum of the armatures of its sliders, and that of its hinges."""
        sums = np.zeros((len(self._parts.bodies) + 1, 2))
        for joint, ends in zip(self._parts.joints, self._parts.ends, strict=True):
            sums[ends, int(isinstance(joint, Revolute))] += joint._armature
        return sums[:-1]

    def _squared_arms(self, joints: NDArray[np.bool_]) -> Array:
        """From each body's centre to the farthest of those joints that is on it."""
        parts = self._parts
        arms = np.zeros(len(parts.bodies) + 1)
        np.maximum.at(arms, parts.ends[joints], (parts.anchors[joints] ** 2).sum(axis=2))
        return arms[:-1]

    def _moments(self) -> Array:
        """Each body's principal moments. Files often have rounding errors, of either sign, in place of none."""
        parts = self._parts
        # Only a joint that holds a body says how large it is. Its distance from anything else does not.
        holding = np.array([_holds(joint) for joint in parts.joints], dtype=bool)
        arms, moments = self._squared_arms(holding), np.linalg.eigvalsh(parts.inertias)
        arms[(arms == 0) & np.isin(np.arange(len(arms)), parts.ends[holding])] = arms.max()
        return np.where(moments[:, 2:] > _THIN / 100 * (parts.masses * arms)[:, None], moments, 0.0)

    def _directors(self) -> DirectorModel:
        parts, directors = self._parts, Lowering(self._parts, DIRECTORS, self._gravity, self._shared)
        mobility = np.linalg.pinv(parts.inertias, 1e-6, hermitian=True)
        recent = np.zeros((len(parts.bodies), QUATERNIONS.size))
        back = directors._each_body(to_quaternions, recent=recent, inertia=parts.inertias, mobility=mobility)
        return DirectorModel(directors.model(), self._each_body(to_directors), back)

    def _reports(self, joints: list[TracedTerm]) -> dict[tuple[str, str], list[Report]]:
        def coordinates(function: Function) -> list[Report]:
            return [
                Report(term, self._parts.first_coordinate[numbers, None] + np.arange(term.width))
                for term, numbers in self._each_joint(function, lambda joint: joint._size)
            ]

        reactions = self._each_joint(lambda joint: [], _holds, finish=_reaction)
        none = self._each_joint(lambda joint: np.zeros(6), lambda joint: not _holds(joint))
        return {
            ("joints", "position"): coordinates(lambda joint: joint.position),
            ("joints", "velocity"): coordinates(lambda joint: joint.velocity),
            ("joints", "reaction"): [
                Report(term, 6 * numbers[:, None] + np.arange(6), times)
                for (term, numbers), times in [*zip(reactions, joints, strict=True), *zip(none, repeat(None))]
            ],
        }

    def _description(self) -> dict[str, Any]:
        parts = self._parts
        drawn: dict[str, list[Any]] = {name: [] for name in (*parts.body_names, GROUND)}
        for name, element in zip(parts.element_names, parts.elements, strict=True):
            if isinstance(element, Element) and (notes := element._drawn(*parts.as_assembled(name))):
                drawn[element.bodies[0]].append(notes)
        return constraint_notes(parts) | {
            "frames": frame_notes(parts),
            "bodies": {
                "names": list(parts.body_names),
                "masses": parts.masses.tolist(),
                "inertias": parts.inertias.tolist(),
                "shapes": [[shape._notes for shape in body.shapes] or drawn[body.name] for body in parts.bodies],
            },
            "joints": {
                "names": list(parts.joint_names),
                "sizes": [joint._size for joint in parts.joints],
                "units": [list(joint._units) for joint in parts.joints],
                "bodies": parts.ends.tolist(),
                "anchors": parts.anchors.tolist(),
            },
            "ground": [shape._notes for shape in parts.ground],
            "visuals": [body._visuals for body in parts.bodies],
            "gravity": self._gravity.tolist(),
        }


def _holds(joint: Joint) -> bool:
    return joint._size < Free._size


def _has_offset(term: TracedTerm) -> bool:
    """Whether a velocity constraint may ask for motion, and so do work."""
    q, _, *others = term.function.sx_in()
    return not term.function(q, 0, *others).is_zero()


def _held_effort(joint: Any, _discrete_states: Any) -> Any:
    return _discrete_states


def _reaction(traced: Traced) -> SX:
    """The matrix, by rows, from a joint's multipliers to its force and torque on the child."""
    joint, twist = traced.joints[0], ca.SX.sym("twist", 6)
    shift, turn = symbols(twist, (2, 3))
    child = joint._child
    moved = Frame(child.position + shift, child.rotation + cross(turn, child.rotation), child._spin, child._rate)
    equations = column(joint._with_child(moved)._equations())
    return ca.vec(-ca.substitute(ca.jacobian(equations, twist), twist, ca.SX.zeros(6)))
