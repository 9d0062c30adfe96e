"""A mechanism's trajectory, body by body and joint by joint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Array
from .._errors import ModelError, unknown
from .._multibody.contact.compliant.touch import APART, REPORTED, STICKING, STUCK
from .._multibody.efforts import effort_ranges, summed
from .._multibody.motions import SAVED_WITHOUT, BodyMotions, Geometry
from .records import ACCELERATIONS, EFFORTS, MOTORS, REACTIONS, Key


@dataclass(frozen=True)
class JointMotion:
    """One row for each saved time, which is one number if the joint has one coordinate.

    `position` holds the joint's coordinates, which are zero as assembled, with angles in radians. `velocity` holds
    their rates, except that a rotation vector has the relative angular velocity.

    A row of `reaction` is the force, then the torque, that the joint puts on its child: in world axes, about the
    joint's point on the child, and without what forces and constraints add.
    """

    position: Array
    velocity: Array
    reaction: Array


@dataclass(frozen=True)
class ContactMotion:
    """One row for each saved time, with a column for each point on each surface. Vectors are in world axes.

    The `force` is on the first body, at the `point`. The `gap` is negative in contact. `mode` is 1 (apart),
    2 (sliding), 3 (beginning to stick), 4 (stuck), 5 (breaking away) or 6 (leaving faster than it is pushed).

    A box's corners go round its -z face from (+x, -y) to (+x, +y), (-x, +y) and (-x, -y), and then round its +z face. A
    cylinder has its -z rim and its +z rim, and then the four points of each end in the same order.
    """

    mode: NDArray[np.int64]
    gap: Array
    point: Array
    force: Array

    @property
    def touching(self) -> NDArray[np.bool_]:
        """Whether the `mode` is above 1."""
        return self.mode > APART

    @property
    def stuck(self) -> NDArray[np.bool_]:
        """Whether the `mode` is 3 or 4."""
        return np.isin(self.mode, (STICKING, STUCK))


class PartMotions:
    def __init__(self, arrays: Mapping[Key, Array], notes: Mapping[str, Any]) -> None:
        if "bodies" not in notes:
            raise ModelError("Only the run of a Mechanism has bodies and joints. This one is of a System.")
        if ("", "q") not in arrays:
            raise ModelError("This run has no states, because it was made with save_states=False.")
        self._arrays, self.notes = arrays, notes
        self.q, v = (arrays["", name].reshape(len(arrays["", "t"]), -1, 7) for name in "qv")
        a = arrays[ACCELERATIONS].reshape(v.shape) if ACCELERATIONS in arrays else SAVED_WITHOUT.format("accelerations")
        self._geometry, self._joints = Geometry(notes), {name: k for k, name in enumerate(notes["joints"]["names"])}
        self.bodies = BodyMotions(self._geometry, self.q, v, a)
        self._first = np.cumsum([0, *notes["joints"]["sizes"]])

    def contact(self, name: str) -> ContactMotion:
        counts = self.notes.get("contacts", {})
        if name not in counts:
            raise unknown("contact", name, counts)
        first = sum(list(counts.values())[: list(counts).index(name)])
        state = self._arrays["contacts", "state"].reshape(len(self.q), -1, REPORTED)[:, first : first + counts[name]]
        return ContactMotion(state[..., 0].astype(np.int64), state[..., 1], state[..., 2:5], state[..., 5:])

    def rigid_contact(self, name: str) -> Array:
        k = self._geometry.number(name)
        if ("contacts", "rigid") not in self._arrays:
            raise ModelError("Only a run of solid shapes by 'sequential-impulse' has the forces of rigid contact.")
        return self._arrays["contacts", "rigid"][:, k]

    def reaction(self, name: str, body: str | None) -> Array:
        known = self._constraints("reactions", REACTIONS)
        if name in self.notes.get("motors", ()):
            raise ModelError(f"{name!r} is a motor, which has an effort in its joint. Ask for run.effort({name!r}).")
        if name not in known:
            raise unknown("constraint", name, known)
        columns = known[name]
        if body is not None and body not in columns:
            raise ModelError(f"The constraint {name!r} acts on {', '.join(map(repr, columns))}, and not on {body!r}.")
        loads = self._arrays[REACTIONS]
        return np.asarray(sum(loads[:, k : k + 6] for k in columns[body or next(iter(columns))]))

    def effort(self, name: str, joint: str | None) -> Any:
        motors = self.notes.get("motors", {})
        key = MOTORS if name in motors else EFFORTS
        ranges = effort_ranges(self._constraints("efforts", key) | motors, name, joint)
        if key not in self._arrays:
            raise ModelError("A motor's effort is recorded only by 'sequential-impulse' with its warm_start.")
        return summed(self._arrays[key].reshape(len(self.q), -1), ranges)

    def _constraints(self, topic: str, key: Key) -> Any:
        """The columns that each constraint has in that array."""
        if key not in self._arrays and ACCELERATIONS not in self._arrays:
            raise ModelError(SAVED_WITHOUT.format(f"the constraints' {topic}"))
        return self.notes.get(topic, {})

    def joint(self, name: str) -> JointMotion:
        if name not in self._joints:
            raise unknown("joint", name, self._joints)
        k = self._joints[name]
        first, last = self._first[k : k + 2]
        columns = first if last == first + 1 else slice(first, last)
        position, velocity = (self._arrays["joints", field][:, columns] for field in ("position", "velocity"))
        return JointMotion(position, velocity, self._arrays["joints", "reaction"][:, 6 * k : 6 * k + 6])
