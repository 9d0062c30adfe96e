"""Tell when a joint's coordinates, as found from its bodies, may be out by whole turns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._checks import Array
from .._warnings import listed, warn
from .forces import JointSpring
from .monitors import Peaks, Watched
from .parts import Parts, Use

#: A rotation vector has passed π if it was seen on both sides of that, within this angle of each other.
_GAP = 0.3
_INSTEAD = "Use hinges, which count their turns, or a Potential of the bodies' rotations."


def _turning(joint: Any) -> Any:
    return np.abs(joint._velocity[list(joint._kind._angles)]).max()


def _too_fast(parts: Parts, advice: str, turns: Peaks) -> str | None:
    names = list(parts.joint_names)
    fast = [f"{names[k]!r} by {turn.max():.3g} rad" for k, turn in turns.items() if turn.max() >= np.pi]
    if not fast:
        return None
    return f"Joints turned by π or more in a step, so their angles may be out by whole turns: {listed(fast)}. {advice}"


def fast_turns(parts: Parts, among: Iterable[int]) -> Watched:
    """Of the angles of those joints. In place of the velocity, the functions must be given h times it."""
    labels = parts.joint_labels()
    uses = [Use(_turning, (), (k,), {}, labels[k], k) for k in among if parts.joints[k]._angles]
    advice = "Reduce h. Joint space counts any turn only of a joint in its tree, in a function of such joints alone."
    return uses, partial(_too_fast, parts, advice)


def lost_turns(parts: Parts, velocities: Array, h: float) -> list[str]:
    """The warning, if one is due, for a run that had those rows of all its joints' velocities."""
    speeds = np.abs(velocities)
    if not speeds.size or h * speeds.item(speeds.argmax()) < np.pi:
        return []
    steps = h * speeds.max(axis=0)
    angles = {k: parts.first_coordinate[k] + joint._angles for k, joint in enumerate(parts.joints) if joint._angles}
    turns = {k: steps[columns] for k, columns in angles.items()}
    return list(filter(None, [_too_fast(parts, "Reduce h, or step them in joint space.", turns)]))


def _signed_angles(joint: Any) -> Any:
    """The angle, with the sign of each large component of the rotation vector, and then with the other sign."""
    vector = joint.position[-3:]
    angle = np.sqrt(vector @ vector)
    signed = np.where(np.abs(vector) > angle / 2, np.sign(vector) * angle, 0.0)
    return [signed, -signed]


def _ball_springs(parts: Parts) -> dict[int, Use]:
    return {
        use.number: use
        for use in parts.uses
        if isinstance(parts.elements[use.number], JointSpring)
        and parts.joints[use.joints[0]]._ball
        and np.ravel(use.parameters.get("stiffness", 1))[-3:].any()
    }


def check_wound_springs(parts: Parts, positions: Mapping[int, Array]) -> None:
    """Warn if those joint positions would wind a spring further than its joint can tell."""
    for use in _ball_springs(parts).values():
        if np.linalg.norm(positions.get(use.joints[0], np.zeros(3))[-3:]) > np.pi:
            name = list(parts.joint_names)[use.joints[0]]
            warn(f"The rotation vector given for joint {name!r} wraps at π, so {use.label} is wound less. {_INSTEAD}")


def wrapped_springs(parts: Parts) -> Watched:
    springs, names = _ball_springs(parts), list(parts.joint_names)

    def describe(peaks: Peaks) -> str | None:
        wrapped = [springs[k] for k, angles in peaks.items() if (angles[:3] + angles[3:]).max() > 2 * np.pi - _GAP]
        if not wrapped:
            return None
        where = listed([f"{use.label} in joint {names[use.joints[0]]!r}" for use in wrapped])
        return (
            f"A ball joint turned through π, where its rotation vector wraps and a spring's torque jumps: {where}. "
            + _INSTEAD
        )

    return [Use(_signed_angles, (), use.joints, {}, use.label, k) for k, use in springs.items()], describe
