"""Compliant stops at the ends of a joint's range."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks
from .._errors import ModelError
from .elements import Element, Force, Potential
from .forces import Signal, each_coordinate, not_negative, with_signals
from .joint import Joint

#: An end that is infinite is put this far away, since parameters are finite.
_FAR = 1e30


def _depth(joint: Any, lower: Any, upper: Any) -> Any:
    """How far the joint is outside its range, with the sign of the side."""
    lower, upper = each_coordinate("lower", lower, joint), each_coordinate("upper", upper, joint)
    return np.maximum(joint.position - upper, 0) - np.maximum(lower - joint.position, 0)


def _energy(joint: Any, stiffness: Any, lower: Any, upper: Any) -> Any:
    return np.sum(each_coordinate("stiffness", stiffness, joint) * _depth(joint, lower, upper) ** 2) / 2


def _damping(joint: Any, stiffness: Any, damping: Any, lower: Any, upper: Any) -> Any:
    spring = each_coordinate("stiffness", stiffness, joint) * np.abs(_depth(joint, lower, upper))
    return -np.minimum(np.maximum(each_coordinate("damping", damping, joint) * joint.velocity, -spring), spring)


class JointLimit(Potential):
    """A spring and a damper that push the `joint` back once it is below `lower` or above `upper`.

    Each end is by default that of the joint's own `limits`, whose rigid stop this one then replaces. For a hinge the
    ends are in radians, `stiffness` is a torque per radian, and `damping` a torque per angular velocity. For a slider
    they are lengths, a force per length and a force per speed. The damper's effort is at most the spring's, so the stop
    neither jumps nor pulls. All four may be functions of `t` and of the mechanism's parameters. `name` is what results
    and messages call it.
    """

    def __init__(
        self,
        joint: str,
        *,
        stiffness: Signal,
        damping: Signal = 0.0,
        lower: Signal | None = None,
        upper: Signal | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(_energy, joints=[joint], name=name)
        self._stiffness = not_negative("A JointLimit's stiffness", stiffness)
        self._damping = not_negative("A JointLimit's damping", damping)
        self._ends = [
            x if x is None or callable(x) else _checks.array(f"A JointLimit's {key}", x, finite=False)
            for key, x in (("lower", lower), ("upper", upper))
        ]

    def _on(self, joint: Joint, label: str) -> list[Element]:
        """The spring and any damper, for that joint's range."""
        own = joint.limits or (-np.inf, np.inf)
        ends = [limit if end is None else end for end, limit in zip(self._ends, own, strict=False)]
        if not any(map(callable, ends)):
            low, high = (np.ravel(np.asarray(end)) for end in ends)
            if np.isinf(low).all() and np.isinf(high).all():
                raise ModelError(f"In {label}: the joint has no limits to stop at, so give `lower` or `upper`.")
            if {low.size, high.size} <= {1, joint._size} and not (low <= high).all():
                raise ModelError(f"In {label}: lower must not be above upper, but they are {ends[0]} and {ends[1]}.")
        lower, upper = (end if callable(end) else np.clip(end, -_FAR, _FAR) for end in ends)
        spring = {"stiffness": self._stiffness, "lower": lower, "upper": upper}
        components: list[Element] = [Potential(**with_signals(_energy, **spring), joints=self.joints)]
        if callable(self._damping) or np.any(self._damping):
            components.append(Force(**with_signals(_damping, **spring, damping=self._damping), joints=self.joints))
        return components
