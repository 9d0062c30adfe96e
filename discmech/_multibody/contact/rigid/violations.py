"""Tell when steps by impulses have plainly not kept shapes apart, joints closed, or joints within their limits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import casadi as ca
import numpy as np

from ...._checks import Array
from ...._compile.ir.memory import Memory, View
from ...._compile.ir.program import Clear, Program
from ...._compile.ir.routine import Routine, numbers
from ...._compile.tracing.symbol import SX
from ...._model.bound import BoundTerm
from ...._warnings import listed
from ...joints import Prismatic
from ...jointspace.rows import Bodies
from ...jointspace.slipping import watch_slip
from ...parts import Parts
from .detection import COUNT, FIRST, GAP, SECOND, Detection, thinner
from .grid import SWING, TRAVEL
from .joint_rows import JointRows
from .solids import Solids
from .sweeps import MORE_SWEEPS

#: As shares of the thinner shape's half-width: the overlap that a run may start with, and that it may add.
_DEEP, _SUNK = 0.25, 0.1
#: How far a joint may open, as a share of its bodies' size, or in radians.
_OPEN = 0.1
#: How far outside its limits a joint may start, and how much further it may go: in radians, or as shares of a size.
_OUTSIDE, _PASSED = 0.01, 0.1
#: A crash leaves violations that the next steps undo. So they are averaged over about this many steps.
_LASTING = 30


def _sizes(parts: Parts) -> Array:
    """Of each body: its radius of gyration, or the longest arm or rod of its joints."""
    sizes = np.append(np.sqrt(np.einsum("bii->b", parts.inertias).clip(0) / np.where(parts.masses, parts.masses, 1)), 0)
    arms = (np.linalg.norm(parts.anchors, axis=2) * (parts.ends >= 0)).max(axis=1, initial=0)
    np.maximum.at(sizes, parts.ends, np.maximum(arms, np.abs(parts.constants))[:, None])
    return np.where(sizes > 0, sizes, sizes[:-1].max() or 1.0)[:-1]


class _Peaks:
    """Of each of n violations: its value in a run's first step, and the peak of the running mean of its growth."""

    def __init__(self, memory: Memory, n: int, value: SX, name: Callable[[Array, int], str]) -> None:
        self.name = name
        self.first, self.growth, least, mean, begun = (memory.field(n) for _ in range(5))
        value = ca.fmax(value, 0)
        first = ca.if_else(begun.x, self.first.x, value)
        lowest = ca.if_else(begun.x, ca.fmin(least.x, value), value)
        recent = mean.x + (value - lowest - mean.x) / _LASTING
        self.program = memory.assign(
            {self.first: first, least: lowest, mean: recent, self.growth: ca.fmax(self.growth.x, recent), begun: 1}
        )


def _of_term(bodies: Bodies, term: BoundTerm, value: SX) -> _Peaks:
    return _Peaks(bodies.layout.memory, len(term.on), bodies.at(term, value), lambda w, k: term.name(k))


def _listing(peaks: list[_Peaks], field: str, allowed: float, w: Array) -> str:
    names = [partial(peak.name, w, k) for peak in peaks for k in range(len(peak.first))]
    excess = np.concatenate([np.zeros(0), *(getattr(peak, field).of(w) for peak in peaks)])
    worst = np.argsort(-excess)[: (excess > allowed).sum()]
    return listed(list(dict.fromkeys(names[k]() for k in worst))) if len(worst) else ""


def joint_violations(bodies: Bodies, rows: JointRows, h: View) -> Program:
    parts, memory, monitors = bodies.recursions.tree.parts, bodies.layout.memory, bodies.layout.monitors
    sizes, gaps, limits = _sizes(parts), [], []
    for term in (term for term in rows.held if not term.nonholonomic):
        assert term.traced
        # Nothing tells the size of a user's constraint, so it gets the mechanism's.
        least = 0 if term.traced.joints is not None else np.abs(parts.centres).max()
        size = memory.constant(np.maximum(sizes[term.on].max(axis=1, keepdims=True), least)).x
        reach = ca.repmat(ca.vertcat(size, size, size, 0.5, 0.5, 0.5, 0.5), term.on.shape[1], 1)
        slopes = ca.sqrt(ca.jacobian(term.value, term.q) ** 2 @ reach**2 / term.on.shape[1])
        gaps.append(_of_term(bodies, term, ca.mmax(ca.fabs(term.value) / slopes)))
    for term, joints in rows.limits:
        scales = [_stroke(parts, k, sizes) for k in joints]
        limits.append(_of_term(bodies, term, -term.value / memory.constant(np.array(scales)[:, None]).x))

    def opened(w: Array) -> str | None:
        if not (names := _listing(gaps, "growth", _OPEN, w)):
            return None
        return f"The sweeps did not converge, and {names} came apart. Keep more joints `reduced`. {MORE_SWEEPS}."

    def outside(w: Array) -> str | None:
        if not (names := _listing(limits, "first", _OUTSIDE, w)):
            return None
        return (
            f"The run starts beyond {names}. 'sequential-impulse' moves such a joint back with no velocity, which is "
            "not a motion. Give joint_positions within the limits."
        )

    def passed(w: Array) -> str | None:
        if not (names := _listing(limits, "growth", _PASSED, w)):
            return None
        return f"The sweeps did not hold {names}. {MORE_SWEEPS}, and check that no constraint drives it further."

    monitors |= {"open joints": opened, "start beyond limits": outside, "limits not held": passed}
    slips = watch_slip(bodies, [term for term in rows.held if term.nonholonomic], h, _OPEN, f"{MORE_SWEEPS}.")
    return [*(peak.program for peak in (*gaps, *limits)), slips]


def _stroke(parts: Parts, k: int, sizes: Array) -> float:
    """What a joint's excess is measured against: a radian, or a slider's range, or else its body's size."""
    joint = parts.joints[k]
    assert joint.limits
    span = joint.limits.upper - joint.limits.lower
    return (span if 0 < span < np.inf else sizes[parts.ends[k].max()]) if isinstance(joint, Prismatic) else 1.0


def overlaps(bodies: Bodies, solids: Solids, detection: Detection) -> Program:
    """Execute it once the contacts are found."""
    memory, n = bodies.layout.memory, len(solids.table)
    depths, deepest = memory.field(n), memory.field(n, 3)
    peaks = _Peaks(memory, n, depths.x, lambda w, k: f"({solids.between(int(w[deepest.slots[k, 1]]), k)})")

    def at_start(w: Array) -> str | None:
        if not (pairs := _listing([peaks], "first", _DEEP, w)):
            return None
        return (
            f"Shapes overlap deeply at the start: {pairs}. 'sequential-impulse' parts them with no velocity, which "
            "is not a motion. Start them apart, or spare the pair with Mechanism(collisions=...)."
        )

    def sunk(w: Array) -> str | None:
        pairs = _listing([peaks], "growth", _SUNK, w)
        return (
            f"The sweeps did not converge, and shapes sank into each other: {pairs}. {MORE_SWEEPS}." if pairs else None
        )

    bodies.layout.monitors |= {"overlap at the start": at_start, "sinking": sunk}
    measure = Routine(_deepest, detection.contacts, detection.counters, detection.bounds, depths, deepest)
    return [Clear(depths), measure, peaks.program]


def _deepest(w: int, arguments: int, count: int) -> None:
    """Each shape's deepest overlap with an earlier one, beyond a step's travel at the highest recent speed.

    `deepest` keeps the largest of those, the other shape's number, and that travel.
    """
    contacts, n, bounds = numbers(w, arguments, 0), int(numbers(w, arguments, 1)[0, COUNT]), numbers(w, arguments, 2)
    depths, deepest = numbers(w, arguments, 3), numbers(w, arguments, 4)
    for c in range(n):
        a, b = int(contacts[c, FIRST]), int(contacts[c, SECOND])
        depth = -(contacts[c, GAP] + max(deepest[a, 2], deepest[b, 2])) / thinner(bounds, a, b)
        depths[b, 0] = max(depths[b, 0], depth)
        if depth > deepest[b, 0]:
            deepest[b, 0], deepest[b, 1] = depth, a
    for b in range(len(bounds)):
        travel = np.sqrt(bounds[b, TRAVEL] ** 2 + bounds[b, TRAVEL + 1] ** 2 + bounds[b, TRAVEL + 2] ** 2)
        deepest[b, 2] = max(travel + bounds[b, SWING], (1 - 0.3 / _LASTING) * deepest[b, 2])
