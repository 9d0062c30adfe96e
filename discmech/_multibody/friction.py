"""Dry friction in a joint."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks
from .elements import Force
from .forces import Signal, each_coordinate, not_negative, with_signals

THRESHOLD = 0.01


def _most(joint: Any, effort: Any) -> Any:
    return np.maximum(each_coordinate("effort", effort, joint), 0)


def _regularised(joint: Any, effort: Any, threshold: Any) -> Any:
    return -_most(joint, effort) * np.tanh(joint.velocity / threshold)


class JointFriction(Force):
    """Dry friction: an effort of up to `effort` in each of the `joint`'s coordinates, against its velocity.

    `effort` is a torque for a hinge and a force for a slider, and may be a function of `t` and of the mechanism's
    parameters. `name` is what results and messages call it.

    Under 'sequential-impulse' the joint sticks exactly. Every other method applies
    -effort × tanh(velocity / threshold), so a loaded joint creeps at about `threshold`, which is in radians or lengths
    per unit of time.
    """

    def __init__(self, joint: str, *, effort: Signal, threshold: float = THRESHOLD, name: str | None = None) -> None:
        self._effort = effort = not_negative("A JointFriction's effort", effort)
        self._threshold = _checks.positive("A JointFriction's threshold", threshold)
        super().__init__(
            **with_signals(_regularised, effort=effort, threshold=self._threshold), joints=[joint], name=name
        )
        #: The function of the joint that gives the largest efforts. It takes the same parameters.
        self._bound = with_signals(_most, effort=effort)["function"]
