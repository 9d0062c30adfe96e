"""Tell when a joint's regularised friction is too stiff for the step, so that a joint which should stick chatters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._checks import Array
from .._dynamics.bound_model import BoundModel
from .._dynamics.equations import dynamics_of
from .._multibody.friction import JointFriction
from .._multibody.parts import parts_of
from .._warnings import listed
from .store import Store

#: Chatter counts once it has lasted for this many intervals between saved times, and for this many steps.
_INTERVALS, _STEPS = 8, 20


def _suspect(t: Array, x: Array, v: Array, h: float, threshold: float) -> int | None:
    """Of the stretches where the position mostly does not follow the velocity, take the slowest. Its fastest row."""
    n = max(_INTERVALS, int(_STEPS * h * (len(t) - 1) / (np.ptp(t) or 1.0)))
    if len(t) <= n:
        return None
    dt, ends = np.diff(t), np.stack([v[:-1], v[1:]])
    speed = np.abs(ends).max(axis=0)
    odd = (speed > 1.5 * threshold) & (np.abs(ends * dt - np.diff(x)).max(axis=0) > 0.4 * speed * np.abs(dt))
    starts = np.flatnonzero(np.convolve(odd, np.ones(n), "valid") >= 0.75 * n)
    if not len(starts):
        return None
    speeds = sliding_window_view(np.abs(v), n + 1)[starts]
    slowest = speeds.max(axis=1).argmin()
    return int(starts[slowest] + speeds[slowest].argmax())


def _deceleration(system: BoundModel, store: Store, name: str, row: int, speed: float) -> float:
    """What the friction of that name alone does to its joint's speed in unit time, at a saved state."""
    model, t = system.model, store["", "t"][row]
    q, v = (store["", key][row].reshape(model.blocks, -1) for key in "qv")
    force, dynamics = np.zeros_like(q), dynamics_of(model)
    for term in model.forces:
        for k in np.flatnonzero(term.owners == name) if term.owners is not None else ():
            force[term.on[k]] = term.evaluate(q, v, t, system.shared)[k].reshape(-1, model.size)
    change, _ = dynamics.solve_saddle(system.shared, q, v, t, force, np.zeros(sum(c.size for c in dynamics.c)))
    power = abs(np.vdot(force, v))
    return float(speed * np.vdot(force, change) / power) if power else 0.0


def chatter(system: BoundModel, store: Store, h: float) -> Iterator[str]:
    parts, found = parts_of(system.model), {}
    for name, friction in parts.elements_of(JointFriction).items():
        joint = parts.joint_names[friction.joints[0]]
        for k in range(*parts.first_coordinate[joint : joint + 2]):
            x, v = (store["joints", quantity][:, k] for quantity in ("position", "velocity"))
            if (row := _suspect(store["", "t"], x, v, h, friction._threshold)) is None:
                continue
            # A faster motion may just have been saved too seldom to be followed.
            if abs(v[row]) < 3 * (jump := h * _deceleration(system, store, name, row, abs(v[row]))):
                found[f"{friction.joints[0]!r} (at {abs(v[row]):.2g})"] = jump / friction._threshold
    if found:
        yield (
            f"Joints chatter where their friction should hold them: {listed(list(found))}. Use 'sequential-impulse', "
            f"under which they stick exactly. Or divide h, or multiply the JointFriction's threshold, by about "
            f"{max(2, round(max(found.values()) / 2)):,}."
        )
