"""The vector that stands for a state in a flow, and the programs between it and a scheme's own coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.ir.memory import Call, View, slots_of
from .._compile.ir.program import Clear, Copy, Program
from .._compile.tracing.symbol import column, symbols
from .._dynamics.bound_model import BoundModel
from .._dynamics.formulation import Lagrangian, add_vector
from .._methods.scheme import DISCRETE_STATES, Scheme
from .._model.model import Model, TracedTerm, pull_back
from .._multibody import rotations
from .._multibody.joints import Distance
from .._multibody.jointspace.coordinates import JointCoordinates
from .._multibody.jointspace.recursions import Recursions
from .._multibody.jointspace.rows import Bodies, unheld
from .._multibody.jointspace.tree import Group, tree_of
from .._multibody.jointspace.turns import set_turns
from .._multibody.parts import parts_of, record_of
from .._results.trajectory import Trajectory
from .._solve.elements import Element
from .._solve.newton import Newton, squared_norms
from .closing_hinges import ClosingHinges


class Coordinates:
    """A system's q, then its fibre unless q determines that, and then the auxiliary states.

    `enter` takes the slots `given` into the scheme's `dynamics`, on the constraints. `leave` takes what is there into
    the slots `found`. If nothing `projects`, that is the same state again. `initialise` starts the scheme once a state
    has entered, and `observe` finds the scheme's present one.
    """

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._layout, self._dynamics = scheme, scheme.layout, scheme.dynamics
        memory, z = scheme.memory, scheme.layout.z
        given_z, found_z = memory.like(z), memory.like(z)
        given, place = self._placing()
        found, read = self._reading()
        self.given, self.found = np.append(given, slots_of([given_z])), np.append(found, slots_of([found_z]))
        self.size = len(self.given)
        self.enter: Program = [Copy(self._dynamics.t, scheme.t), place, self.set_auxiliary(given_z)]
        self._read_auxiliary: Program = Copy(found_z, z) if z.size else []
        self.leave: Program = [read, self._read_auxiliary]
        self.projects = bool(self._layout.model.all_constraints)
        self.initialise: Program = scheme.initialise
        self.observe: Program = [scheme.observe, self.leave]
        #: The slots whose values only choose among equivalent formulas.
        self.passive: Indices = slots_of([])

    @property
    def _fields(self) -> list[View]:
        return [self._dynamics.q] if self._layout.model.degenerate else [self._dynamics.q, self._dynamics.fibre]

    def _placing(self) -> tuple[Indices, Program]:
        given = [self._layout.coordinates() for _ in self._fields]
        return slots_of(given), [*map(Copy, self._fields, given), self.projection]

    def _reading(self) -> tuple[Indices, Program]:
        found = [self._layout.coordinates() for _ in self._fields]
        return slots_of(found), [*map(Copy, found, self._fields)]

    def of_state(self, system: BoundModel, q: Array, fibre: Array, t: float) -> Array:
        return np.concatenate([*(x.ravel() for x in (q, fibre)[: len(self._fields)]), system.z])

    def at_end_of(self, run: Trajectory) -> Array:
        fibre = run.p if self._layout.model.hamiltonian else run.v
        vectors = [*(run.q, fibre)[: len(self._fields)], *run.auxiliary.values()]
        return np.concatenate([x[-1].ravel() for x in vectors])

    def uncounted(self, terms: Sequence[TracedTerm]) -> dict[str, Indices]:
        """The joints whose turns the terms read, though a state does not tell them, with the entries that move each."""
        return {}

    def set_auxiliary(self, z: View) -> Program:
        return [Copy(field, z) for field in self._layout.initial_z]

    @cached_property
    def projection(self) -> Program:
        """Moves the state in `dynamics` onto the constraints, as little as it can in the metric of the mass matrix."""
        return [self._position_projection if self._layout.constraints else [], self._velocity_projection]

    @cached_property
    def _position_projection(self) -> Program:
        """Solves M x + G(q + x)ᵀy = 0 and g(q + x) = 0 for the change x of q."""
        layout, dynamics, memory = self._layout, self._dynamics, self._scheme.memory
        q, x, metric, reference = dynamics.q, layout.coordinates(), dynamics.metric, memory.field(1, 2)
        elements = [Element({x: metric.weight.x * x.x})]
        if isinstance(dynamics.formulation, Lagrangian):
            masses = [(x[term.on], M) for term, M in dynamics.formulation.mass_matrix().items()]
            elements = [Element({local: M @ local.x}) for local, M in masses]
        groups = [layout.multipliers(term, augmented=metric.needs_augmenting(term)) for term in layout.constraints]
        for term, group in zip(layout.constraints, groups, strict=True):
            local = x[term.on]
            equations = {local: pull_back(term.value, term.q, group.x.x), group.x: term.value}
            there = q[term.on].x + local.x, None, dynamics.t.x
            elements.append(Element({view: term.at(f, *there) for view, f in equations.items()}, term.name))
        newton = Newton(memory, metric.unknowns(x), groups, elements, reference)
        return [
            [dynamics.update, Clear(x), Clear(reference)],
            memory.assign(add={reference: squared_norms(metric.weight.x, q.x)}),
            [newton.solve, newton.check, memory.assign({q: q.x + x.x})],
        ]

    @cached_property
    def _velocity_projection(self) -> Program:
        dynamics, model = self._dynamics, self._layout.model
        if not (model.all_constraints or model.degenerate):
            return []
        p = self._layout.coordinates()
        return [dynamics.update, Clear(p), add_vector(p, dynamics.formulation.momentum()), dynamics.project(p).checked]


def particles(model: Model) -> Indices:
    """The bodies of a mechanism that never have inertia, and that only rods hold, at their centres."""
    parts = parts_of(model)
    found = np.append(~parts.inertias.any(axis=(1, 2)), False)
    for joint, ends, anchors in zip(parts.joints, parts.ends, parts.anchors, strict=True):
        found[ends] &= isinstance(joint, Distance) & ~anchors.any(axis=1)
    if model.dependence:
        formulas = model.dependence.formulas(ca.SX.sym("parameters", model.shared))
        found[[body for body, (_, inertia) in formulas.items() if inertia is not None]] = False
    for use in (*parts.constraints, *parts.velocity_constraints):
        found[list(use.bodies)] = False
    return np.flatnonzero(found)


class MechanismCoordinates(Coordinates):
    """A mechanism's positions and velocities as its `JointSpace` has them, and then the auxiliary states."""

    def __init__(self, scheme: Scheme) -> None:
        model = scheme.layout.model
        self.tree = tree = tree_of(model)
        self._order = tree.listed_freedoms
        self._unheld, self._particles = unheld(tree, model), particles(model)
        self._turn_back: Program = []
        self._closing = ClosingHinges(tree)
        super().__init__(scheme)
        self.projects = bool(self._unheld or self._particles.size)
        fields = [scheme.layout.discrete_states, *filter(None, [scheme.carried.get(DISCRETE_STATES)])]
        self.passive = np.concatenate([slots_of([x])[: tree.parts.first_discrete_state[-1]] for x in fields])
        if (own := scheme.tree_state) and not self.projects:
            self.initialise = [Copy(own.x, self._recursions.x), Copy(own.u, self._recursions.u), own.initialise]
            positions, velocities = self._found.values()
            self.observe = [scheme.observe, self._unconfigure(own.x, positions), Copy(velocities, own.u)]
            self.observe.append(self._read_auxiliary)

    def uncounted(self, terms: Sequence[TracedTerm]) -> dict[str, Indices]:
        places = np.argsort(self._order)
        return {name: places[freedoms] for name, freedoms in self._closing.uncounted(terms).items()}

    def _unconfigure(self, x: View, positions: View) -> Program:
        def joints(group: Group) -> list[Call]:
            values = x[group.configuration].x
            if group.mobilizer.joint._ball:
                turn = rotations.rotation_vector(rotations.matrix(symbols(values[-4:], (4,))))
                values = ca.vertcat(values[:-4, :], column(turn))
            return self._scheme.memory.assign({positions[group.freedoms]: values})

        return self._recursions.each(joints)

    def _placing(self) -> tuple[Indices, Program]:
        memory, dynamics, tree = self._scheme.memory, self._dynamics, self.tree
        self._recursions = r = Recursions(tree, memory, record_of(self._layout.model).gravity, np.zeros(tree.size))
        positions = memory.like(r.u)
        #: The quaternions are put on the side of those in this field.
        self.like = self._layout.coordinates()

        program: Program = [
            [r.configure(positions), r.place, r.move, set_turns(tree, self._layout, positions)],
            self._closing.winding(positions, self._layout.discrete_states),
            [r.locate(dynamics.q, self.like), r.body_velocities(dynamics.q, dynamics.v), self._stop_particles()],
            self._position_projection if any(not term.nonholonomic for term in self._unheld) else [],
            self._velocity_projection if self._unheld else [],
        ]
        return self._in_order(positions, r.u), program

    def _stop_particles(self) -> Program:
        """Nothing determines a particle's rotation, so it keeps the one that it has."""
        if not self._particles.size:
            return []
        memory = self._scheme.memory
        q, v = (x.columns(3, 4)[self._particles] for x in (self._dynamics.q, self._dynamics.v))
        attitudes = memory.field(len(self._particles), 4)
        self._turn_back = memory.assign({q: attitudes.x, v: 0})
        return memory.assign({attitudes: q.x, v: 0})

    def _reading(self) -> tuple[Indices, Program]:
        dynamics = self._dynamics
        read = JointCoordinates(Bodies(self._recursions, self._layout, dynamics.q, dynamics.v, dynamics.t)).read
        self._found = found = {
            quantity: self._scheme.memory.field(self.tree.size) for quantity in ("position", "velocity")
        }
        return self._in_order(*found.values()), [self._turn_back, [read(*pair) for pair in found.items()]]

    def _in_order(self, *fields: View) -> Indices:
        return np.concatenate([slots_of([x])[self._order] for x in fields])

    def of_state(self, system: BoundModel, q: Array, fibre: Array, t: float) -> Array:
        return np.concatenate([*(x[self._order] for x in self.tree.state(system, q, fibre, t)), system.z])

    def at_end_of(self, run: Trajectory) -> Array:
        joints = (run._arrays["joints", quantity][-1] for quantity in ("position", "velocity"))
        state = self.tree.gather(next(joints), next(joints), run.q[-1].reshape(-1, 7), run.v[-1].reshape(-1, 7))
        return np.concatenate([*(x[self._order] for x in state), *(z[-1].ravel() for z in run.auxiliary.values())])
