"""The built-in constraints on joint coordinates, each a `Constraint` like a user's own, and the motor."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks
from .._errors import ModelError
from .elements import Constraint, Element
from .forces import Signal, each_coordinate, with_signals


def _gear(driver: Any, follower: Any, ratio: Any, offset: Any) -> Any:
    return follower.position - each_coordinate("driver", ratio * driver.position + offset, follower)


class Gear(Constraint):
    """Couples two joints: follower = ratio × driver + offset. With the default ratio it is a plain coupler.

    `driver` and `follower` are the joints' names, and the equation is between their coordinates, with angles in
    radians. So `offset` is in the follower's unit, and `ratio` is a length per radian for a pinion that drives a rack.
    `name` is what results and messages call it.
    """

    def __init__(
        self, driver: str, follower: str, *, ratio: float = 1.0, offset: float = 0.0, name: str | None = None
    ) -> None:
        if driver == follower:
            raise ModelError(f"A gear needs two joints, but both are {driver!r}.")
        parameters = {
            "ratio": _checks.number("A gear's ratio", ratio),
            "offset": _checks.number("A gear's offset", offset),
        }
        super().__init__(_gear, joints=[driver, follower], parameters=parameters, name=name)


def _held(joint: Any, position: Any) -> Any:
    return joint._miss(each_coordinate("position", position, joint))


class Prescribed(Constraint):
    """Drives a joint along `position(t)`, or locks it at a constant.

    `joint` is the joint's name. The position is in its coordinates, with angles in radians: one number, or one for
    each. A function may also take the mechanism's parameters by name. `run.effort(name)` is the torque or force that
    the drive needs.
    """

    def __init__(self, joint: str, position: Signal, *, name: str | None = None) -> None:
        super().__init__(**with_signals(_held, position=position), joints=[joint], name=name)


def _overspeed(joint: Any, velocity: Any) -> Any:
    return joint.velocity - each_coordinate("velocity", velocity, joint)


class Motor(Element):
    """Drives a joint at `velocity(t)`, or at a constant one, as far as the `effort` in each coordinate allows.

    `joint` is the joint's name. The velocity is in radians or lengths per unit of time, and the effort is the largest
    torque or force. `run.effort(name)` is what it applied.

    Only the method 'sequential-impulse' takes it. With no velocity and a small effort it is dry friction.
    """

    def __init__(self, joint: str, velocity: Signal, *, effort: float = np.inf, name: str | None = None) -> None:
        self._effort = np.inf if effort == np.inf else _checks.positive("A motor's effort", effort)
        super().__init__(**with_signals(_overspeed, velocity=velocity), joints=[joint], name=name)
