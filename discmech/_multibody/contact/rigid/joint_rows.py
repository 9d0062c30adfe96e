"""The rows that every step has: of the joints outside the trees, the constraints, the motors, frictions and limits."""

from __future__ import annotations

from typing import Any

import casadi as ca
import numpy as np

from ...._compile.ir.memory import View
from ...._compile.ir.program import Program
from ...._compile.tracing.symbol import SX
from ...._model.bound import BoundTerm
from ...couplings import Motor
from ...grouping import grouped
from ...jointspace.rows import Bodies, Rows, unheld
from ...parametrisations import QUATERNIONS
from ...parts import Parts, Use, record_of
from .damping import Damping
from .exact_friction import friction_rows
from .sweeps import FORCE, IMPULSE, SCALE, TARGET, Table


def _clearance(joint: Any, limit: Any, side: Any) -> Any:
    return side * (joint.position - limit)


def _limits(parts: Parts) -> list[Use]:
    return [
        Use(_clearance, (), (k,), {"limit": np.array(limit), "side": np.array(side)}, f"the limit of {label}", k)
        for k, (ends, label) in enumerate(zip(parts.rigid_limits, parts.joint_labels(), strict=True))
        for limit, side in zip(ends, (1.0, -1.0), strict=True)
        if np.isfinite(limit)
    ]


class JointRows:
    """`evaluate` fills the `table`, starting from the `forces` that `remember` left. It has `room` for more rows.

    The damping's soft rows come first. Motors, frictions and limits have the rows from `driving` to `end`. `recovery`
    is the rate at which a violation is undone.
    """

    def __init__(self, bodies: Bodies, damping: Damping, h: View, recovery: View, room: int) -> None:
        recursions, memory = bodies.recursions, bodies.layout.memory
        parts = recursions.tree.parts
        held = unheld(recursions.tree, bodies.layout.model)
        limits = list(grouped(parts, QUATERNIONS, parts.shared, _limits(parts)))
        motors = record_of(bodies.layout.model).motors
        frictions = list(friction_rows(bodies.layout.model))
        driving = [*(term for term, _ in motors), *(term for _, term, _ in frictions), *(term for term, _ in limits)]
        self.rows = rows = Rows(bodies, [*held, *driving])
        rubbing = slice(len(held) + len(motors), len(rows.terms) - len(limits))
        soft, touched = len(damping.first) - 1, np.append(damping.bodies, rows.bodies)
        self.driving, self.end = soft + sum(traced.width * len(traced.on) for traced in held), soft + rows.size
        first = np.append(damping.first[:-1], damping.first[-1] + rows.first)
        self.table = table = Table(recursions, first, recursions.tree.link[touched], touched, room)
        self.forces = memory.field(rows.size)
        #: Numbers that tell these limits and motors from others.
        self.settings = [float(x) for traced, _ in (*motors, *limits) for x in traced.own.ravel()]
        self.settings += [element._effort for element in parts.elements if isinstance(element, Motor)]

        driven = zip(motors, rows.numbers[len(held) :], strict=False)
        by_element = {k: own for (_, ks), numbers in driven for k, own in zip(ks.tolist(), numbers, strict=True)}
        #: The motors' rows of `forces`, in the mechanism's order.
        self.motors = [row for k in sorted(by_element) for row in by_element[k].tolist()]

        #: The terms of the joints and constraints, and those of the limits with the numbers of their joints.
        self.held = rows.terms[: len(held)]
        self.limits = [(term, k) for term, (_, k) in zip(rows.terms[rubbing.stop :], limits, strict=True)]
        #: By each force that is a joint's friction: the term of the velocities that its rows stop.
        self.frictions = {force: term for (force, _, _), term in zip(frictions, rows.terms[rubbing], strict=True)}

        aims: list[tuple[SX, Any, Any, Any]] = []
        for term in self.held:
            target = -term.offset
            aims.append((target, np.nan if term.nonholonomic else target - recovery.x * term.value, -np.inf, np.inf))
        for (_, numbers), term in zip(motors, rows.terms[len(held) :], strict=False):
            most = h.x * memory.constant(np.array([[parts.elements[k]._effort] for k in numbers])).x
            aims.append((-term.at(term.value, term.q, None, term.t), np.nan, -most, most))
        for _, _, efforts in frictions:
            bound = bodies.layout.bind(efforts)
            most = h.x * bodies.at(bound, bound.value)
            aims.append((ca.SX(0), np.nan, -most, most))
        for term, _ in self.limits:
            target = -ca.fmax(term.value, 0) / h.x
            aims.append((target, target - recovery.x * ca.fmin(term.value, 0), 0, np.inf))

        self.evaluate: list[Program] = [damping.fill(table), rows.evaluate]
        self.remember: Program = []
        for term, numbers, aim in zip(rows.terms, rows.numbers, aims, strict=True):
            values = bodies.at(term, ca.horzcat(*(x + ca.SX.zeros(numbers.shape[1]) for x in aim)))
            self.evaluate += memory.assign({table.rows.columns(TARGET, 4)[soft + numbers]: values.T}, name=term.name)
        if rows.size:
            own, entries = np.arange(soft, self.end), np.arange(len(damping.bodies), len(touched))
            self.evaluate += memory.assign(
                {table.rows.columns(SCALE, 2)[own]: ca.vertcat(rows.scales.x, h.x * self.forces.x)}
            )
            self.evaluate += memory.assign({table.entries.columns(FORCE, 6)[entries]: rows.forces.x})
            self.remember = memory.assign({self.forces: table.rows.columns(IMPULSE, 1)[own].x / h.x})

    def force_of(self, constraint: BoundTerm) -> SX:
        """The efforts along a term's rows. For a model's constraint they are minus its multipliers."""
        return self.forces[self.rows.numbers[[term.traced for term in self.rows.terms].index(constraint.traced)]].x
