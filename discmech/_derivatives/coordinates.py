"""The vector that stands for a state in a flow, and the programs between it and a scheme's own coordinates."""

from __future__ import annotations

from functools import cached_property

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.ir.memory import Call, View, slots_of
from .._compile.ir.program import Clear, Copy, Program
from .._compile.tracing.symbol import SX, column, symbols
from .._dynamics.bound_model import BoundModel
from .._dynamics.formulation import Lagrangian, add_vector
from .._methods.scheme import Scheme
from .._model.model import pull_back
from .._multibody import rotations
from .._multibody.jointspace import spatial
from .._multibody.jointspace.armature import spanning_tree
from .._multibody.jointspace.recursions import Recursions
from .._multibody.jointspace.rows import unheld
from .._multibody.jointspace.tree import LINK, Group
from .._multibody.parts import record_of
from .._results.trajectory import Trajectory
from .._solve.elements import Element
from .._solve.newton import Newton, squared_norms


class Coordinates:
    """A system's q, then its fibre unless q determines that, and then the auxiliary states.

    `enter` takes the slots `given` into the scheme's `dynamics`, on the constraints. `leave` takes what is there into
    the slots `found`.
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
        self.leave: Program = [read, Copy(found_z, z) if z.size else []]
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


class JointCoordinates(Coordinates):
    """A mechanism's positions and velocities as its `JointSpace` has them, and then the auxiliary states."""

    def __init__(self, scheme: Scheme) -> None:
        model = scheme.layout.model
        self.tree = tree = spanning_tree(model)[0]
        links = np.lexsort([tree.body, tree.joint])
        self._order = np.concatenate([np.arange(*tree.first[link : link + 2]) for link in links])
        self._unheld = unheld(tree, model)
        super().__init__(scheme)
        registers = [scheme.layout.discrete_states, *filter(None, [scheme.carried.get("registers")])]
        self.passive = np.concatenate([slots_of([x])[: tree.parts.first_discrete_state[-1]] for x in registers])

    def _placing(self) -> tuple[Indices, Program]:
        memory, dynamics, tree = self._scheme.memory, self._dynamics, self.tree
        r = Recursions(tree, memory, record_of(self._layout.model).gravity, np.zeros(tree.size))
        positions = memory.like(r.u)
        #: The quaternions are put on the side of those in this field.
        self.like = self._layout.coordinates()

        def wind(group: Group) -> list[Call]:
            values = column(group.mobilizer.joint._discrete_states(symbols(positions[group.freedoms].x, (-1,))))
            taps = tree.parts.first_discrete_state[tree.joint[group.links], None] + np.arange(values.numel())
            return memory.assign({self._layout.discrete_states[taps]: values}) if taps.size else []

        program: Program = [
            [r.configure(positions), r.place, r.move, r.each(wind)],
            [r.locate(dynamics.q, self.like), r.body_velocities(dynamics.q, dynamics.v)],
            self._position_projection if any(not term.nonholonomic for term in self._unheld) else [],
            self._velocity_projection if self._unheld else [],
        ]
        return np.concatenate([slots_of([x])[self._order] for x in (positions, r.u)]), program

    def _reading(self) -> tuple[Indices, Program]:
        layout, dynamics, memory, tree = self._layout, self._dynamics, self._scheme.memory, self.tree
        program: list[Program] = []
        of_joints = np.zeros((2, tree.parts.first_coordinate[-1]), dtype=np.int64)
        for slots, quantity in zip(of_joints, ("position", "velocity"), strict=True):
            for report in layout.model.reports["joints", quantity]:
                term, values = layout.bind(report.traced), memory.field(*report.columns.shape)
                program.append(memory.assign({values: dynamics.at(term, term.value)}))
                slots[report.columns] = values.slots
        #: In the tree's order, the slots of the positions and those of the velocities.
        self.in_tree = np.zeros((2, tree.size), dtype=np.int64)
        links = tree.freedoms[:, LINK]
        jointed = np.flatnonzero(tree.joint[links] >= 0)
        first = tree.parts.first_coordinate[tree.joint[links[jointed]]]
        self.in_tree[:, jointed] = of_joints[:, first + jointed - tree.first[links[jointed]]]
        if len(roots := np.flatnonzero(tree.joint < 0)):
            bodies, values = tree.body[roots], memory.field(len(roots), 12)
            home = memory.constant(np.hstack([tree.parts.centres, tree.parts.quaternions])[bodies])
            program.append(memory.assign({values: _free_joint(dynamics.q[bodies].x, dynamics.v[bodies].x, home.x)}))
            self.in_tree[:, tree.first[roots, None] + np.arange(6)] = values.slots.reshape(-1, 2, 6).swapaxes(0, 1)
        return self.in_tree[:, self._order].ravel(), program

    def of_state(self, system: BoundModel, q: Array, fibre: Array, t: float) -> Array:
        return np.concatenate([*(x[self._order] for x in self.tree.state(system, q, fibre, t)), system.z])

    def at_end_of(self, run: Trajectory) -> Array:
        joints = (run._arrays["joints", quantity][-1] for quantity in ("position", "velocity"))
        state = self.tree.gather(next(joints), next(joints), run.q[-1].reshape(-1, 7), run.v[-1].reshape(-1, 7))
        return np.concatenate([*(x[self._order] for x in state), *(z[-1].ravel() for z in run.auxiliary.values())])


def rotation_vector(quaternion: SX) -> SX:
    return column(rotations.rotation_vector(rotations.matrix(symbols(quaternion, (4,)))))


def _free_joint(q: SX, v: SX, home: SX) -> SX:
    """The position and the velocity of a free joint from the ground to a body, which was assembled at `home`."""
    turn = spatial.product(q[3:], spatial.conjugate(home[3:]))
    spin = column(rotations.angular_velocity(symbols(q[3:], (4,)), symbols(v[3:], (4,))))
    return ca.vertcat(q[:3] - home[:3], rotation_vector(turn * (1 / ca.norm_2(turn))), v[:3], spin)
