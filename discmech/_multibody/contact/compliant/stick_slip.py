"""The point contact of Wendlandt (1997, section 5.2): a spring and a damper, with a state machine for friction.

The mode stays fixed through a step, and so does the plane that stands for the surface. Between steps the mode
changes by the forces at the middle of the step just taken, as in the thesis. Vectors are in the second body's axes.

The thesis's point begins to stick with its spring slack, and lets go of it whenever the limit is passed. A steady
load can then cycle between the two, and a block creeps down a slope that is less than the friction angle. So here
the spring takes over the sliding force, and a point that is overloaded but still slow only drags its anchor.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .surfaces import NEAREST, past_the_middle
from .touch import (
    APART,
    BREAKING_AWAY,
    SLIDING,
    STICKING,
    STUCK,
    UNLOADED,
    Law,
    Touch,
    capped,
    sliding_friction,
    tangential,
)


class Memory(NamedTuple):
    """A contact's discrete states, as they were set at the `time`, when the point was at `x`.

    A point that is not anchored has in place of its `anchor` where it was a step before.
    """

    mode: Any
    time: Any
    gap: Any
    normal: Any
    x: Any
    anchor: Any

    @classmethod
    def of(cls, touch: Touch) -> Memory:
        mode, time, gap = touch.discrete_states[:3]
        return cls(mode, time, gap, *touch.discrete_states[3:].reshape(3, 3))

    @property
    def anchored(self) -> Any:
        return (self.mode == STICKING) | (self.mode == STUCK)


def _where(touch: Touch) -> Any:
    return touch.path[0] if touch.path else (touch.position - touch.second.position) @ touch.second.rotation


def _velocity(touch: Touch, x: Any) -> Any:
    return touch.path[1] if touch.path else touch.first._rate(x)


def _surface(touch: Touch, x: Any, last: Any) -> tuple[Any, Any]:
    centre = (touch.first.position - touch.second.position) @ touch.second.rotation
    x, centre = ((y - touch.origin) @ touch.axes for y in (x, centre))
    gap, normal = NEAREST[touch.kind](x, touch.size, last @ touch.axes, centre)
    return gap, touch.axes @ normal


def _springs(law: Any, memory: Memory, x: Any, velocity: Any) -> tuple[Any, Any]:
    """The normal force and the anchor's pull, before either is limited."""
    n = memory.normal
    push = -(law.stiffness * (memory.gap + (x - memory.x) @ n) + law.damping * (velocity @ n))
    return push, -tangential(law.tangential_stiffness * (x - memory.anchor) + law.tangential_damping * velocity, n)


def _world_force(touch: Touch, memory: Memory) -> Any:
    law, x = touch.law, _where(touch)
    velocity = _velocity(touch, x)
    push, pull = _springs(law, memory, x, velocity)
    push = np.where((memory.mode > APART) & (push > 0), push, 0.0)
    held, sliding = (
        capped(pull, law.static_friction * push),
        sliding_friction(law, push, tangential(velocity, memory.normal)),
    )
    return touch.second.rotation @ (push * memory.normal + np.where(memory.anchored, held, sliding))


def _is_slow(touch: Touch, velocity: Any, normal: Any) -> Any:
    slip = tangential(velocity, normal)
    return slip @ slip <= touch.law.threshold**2


def _first(touch: Touch) -> Memory:
    """A point that starts in contact and at rest is stuck. If it was stuck there before, it keeps its anchor."""
    old, x = Memory.of(touch), _where(touch)
    gap, normal = _surface(touch, x, 0 * x)
    mode = np.select([gap >= 0, _is_slow(touch, _velocity(touch, x), normal)], [APART, STUCK], SLIDING)
    unmoved = (x - old.x) @ (x - old.x) <= 1e-24 * (x @ x + touch.point @ touch.point)
    return Memory(mode, touch.t, gap, normal, x, np.where(old.anchored & unmoved, old.anchor, x))


def _next(touch: Touch) -> Memory:
    law, old, x = touch.law, Memory.of(touch), _where(touch)
    gap, normal = _surface(touch, x, old.normal)
    no_step = abs(touch.t - old.time) <= 1e-13 * abs(touch.t)
    velocity = (x - old.x) / np.where(no_step, 1.0, touch.t - old.time)
    push, pull = _springs(law, old, (x + old.x) / 2, velocity)
    limit, slow = law.static_friction * push, _is_slow(touch, velocity, old.normal)
    transitions = [
        (gap >= 0, APART),
        (old.mode <= APART, SLIDING),
        (no_step, old.mode),
        (push < 0, UNLOADED),
        (old.anchored & (pull @ pull > limit**2) & ~slow, BREAKING_AWAY),
        (old.anchored, STUCK),
        (slow, STICKING),
    ]
    mode = np.select([condition for condition, _ in transitions], [mode for _, mode in transitions], SLIDING)
    spring = np.where(
        old.anchored,
        capped(law.tangential_stiffness * tangential(old.anchor - x, normal), limit),
        sliding_friction(law, push, tangential(velocity, normal)),
    )
    anchored = (mode == STICKING) | (mode == STUCK)
    anchor = np.where(no_step, old.anchor, np.where(anchored, x + spring / law.tangential_stiffness, old.x))
    return Memory(mode, touch.t, gap, normal, x, anchor)


def _force(touch: Touch) -> Any:
    return touch.loads(_world_force(touch, Memory.of(touch)), touch.position)


def _report(touch: Touch) -> Any:
    """The mode is the one that the next step will have."""
    memory = _next(touch)
    return [memory.mode, memory.gap, touch.position, _world_force(touch, memory)]


def _watch(touch: Touch) -> Any:
    memory = Memory.of(touch)
    last = np.where(memory.anchored, memory.x, memory.anchor)
    before, gap = _surface(touch, last, memory.normal)[0], memory.gap
    # The step in which a point leaves may still be speeding it up, so the next counts too.
    enters, leaves = (before >= 0) & (gap < 0), (before < gap - before) & (gap >= 0)
    start, end = ((x - touch.origin) @ touch.axes for x in (last, memory.x))
    through = past_the_middle(touch.kind, start, end, touch.size)
    return [-gap, -gap * enters, (before - gap) * enters, (gap - before) * leaves, through]


STICK_SLIP = Law(_force, _report, _watch, discrete_states=12, primer=_first, update=_next)
