"""Tell when joints start within a stop, or pass limits that the method does not enforce."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from .._warnings import listed, warn
from .monitors import Peaks, Watched
from .parts import Parts, Use

#: How far past a limit, as a share of its size, a joint may be left by an event that stops it there.
_ALLOWANCE = 1e-6


def _excess(joint: Any, lower: Any, upper: Any) -> list[Any]:
    # The update has found a hinge's angle already.
    position = joint._discrete_states[0] if joint._kind._angles else joint.position
    return [lower - position, position - upper]


def check_stops(parts: Parts, named: Container[int]) -> None:
    """Warn of joints that are left at zero, as assembled, where a stop at their limits already presses on them."""
    pressed = [
        f"{name!r} ({joint.limits.lower:.4g} to {joint.limits.upper:.4g})"
        for (name, k), joint, (lower, upper) in zip(
            parts.joint_names.items(), parts.joints, parts.rigid_limits, strict=True
        )
        if joint.limits and parts.plain[k] and k not in named
        if lower < 0 < joint.limits.lower or joint.limits.upper < 0 < upper
    ]
    if pressed:
        warn(
            f"Joints start at zero, which is outside their limits, so their stops will throw them: {listed(pressed)}. "
            "Give joint_positions within the limits."
        )


def passed_limits(parts: Parts) -> Watched:
    names, ranges = list(parts.joint_names), parts.rigid_limits.tolist()
    uses = [
        Use(_excess, (), (k,), {"lower": np.array(ends[0]), "upper": np.array(ends[1])}, f"joint {names[k]!r}", k)
        for k, ends in enumerate(ranges)
        if np.isfinite(ends).any()
    ]

    def describe(peaks: Peaks) -> str | None:
        passed = []
        for k, excess in peaks.items():
            if not excess[side := int(excess.argmax())]:
                continue
            limit, size = ranges[k][side], max(abs(x) for x in ranges[k] if np.isfinite(x))
            if excess[side] > _ALLOWANCE * (size or 1.0):
                reached = limit + (2 * side - 1) * excess[side]
                passed.append((-excess[side], f"{names[k]!r} reached {reached:.4g} (limit {limit:.4g})"))
        if not passed:
            return None
        worst_first = listed([text for _, text in sorted(passed)])
        return (
            f"Joints passed their limits, which this method does not enforce: {worst_first}. "
            "Use 'sequential-impulse' to stop them there, or give each a dm.forces.JointLimit."
        )

    return uses, describe
