"""Tell when a run has met a limit of compliant contact."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...._checks import Array, Indices
from ...._model.model import Monitor, TracedTerm
from ...._warnings import listed
from .contacts import Contact, PointContact
from .overlaps import Overlap
from .touch import WATCHED, Touch

#: A touch is too short for the step if it is first noticed at this share of its greatest depth, and rebounds this
#: many times as fast as it came.
_LATE, _FASTER = 0.5, 1.05
Groups = Sequence[tuple[TracedTerm, Indices]]


def out_of_range(touch: Touch) -> Any:
    """Positive if a coefficient is."""
    values = vars(touch.law)
    below = [-x for x in values.values()] + [values["friction"] - values.get("static_friction", values["friction"])]
    return np.max(np.stack(below))


def contact_monitor(
    contacts: Mapping[str, Contact],
    owners: Sequence[str],
    points: Groups,
    shapes: Groups,
    crossed: Sequence[Overlap],
) -> Monitor:
    """`points` are the terms that watch the pairs with those `owners`, and `shapes` those of `crossed`."""
    damped = {name for name, x in contacts.items() if isinstance(x, PointContact) and x._coefficients["damping"]}

    def by_contact(peaks: Sequence[Array]) -> dict[str, Array]:
        found: dict[str, Array] = defaultdict(lambda: np.zeros(WATCHED + 1))
        for (_, pairs), rows in zip(points, peaks, strict=False):
            for k, row in zip(pairs.tolist(), rows, strict=True):
                found[owners[k]] = np.maximum(found[owners[k]], row)
        return found

    def landings(peaks: Sequence[Array]) -> str | None:
        names = [repr(name) for name, (_, _, approach, *_) in by_contact(peaks).items() if approach and name in damped]
        return _LANDED.format(listed(names)) if names else None

    def describe(peaks: Sequence[Array]) -> str | None:
        found = by_contact(peaks)
        faults: dict[str, dict[str, None]] = defaultdict(dict)
        deepest: dict[frozenset[str], float] = defaultdict(float)
        for name, (depth, entry, approach, retreat, through, invalid) in found.items():
            ends = frozenset(contacts[name].bodies)
            deepest[ends] = max(deepest[ends], depth)
            short = entry > _LATE * depth and retreat > _FASTER * approach > 0
            for fault, met in ((_INVALID, invalid), (_THROUGH, through), (_SHORT, short)):
                if met:
                    faults[fault][repr(name)] = None
        for (_, numbers), rows in zip(shapes, peaks[len(points) :], strict=True):
            for k, (overlap,) in zip(numbers.tolist(), rows, strict=True):
                _, name, allowed, ignored = crossed[k]
                if overlap - 2 * deepest[frozenset(contacts[name].bodies)] > allowed:
                    faults[_IGNORED if ignored else _EDGES][repr(name)] = None
        return " ".join(fault.format(listed(list(names))) for fault, names in faults.items()) or None

    return Monitor([term for term, _ in (*points, *shapes)], describe, landings)


_INVALID = (
    "A coefficient of the contact {} became negative in the run, or its static_friction fell below its friction. "
    "Keep its function in range."
)
_THROUGH = (
    "In the contact {}, a point went nearly halfway through a shape. Make the contact stiffer or the shape "
    "thicker, or reduce h."
)
_SHORT = "A touch in the contact {} lasted only a few steps, and its rebound gained energy. Reduce h, or the stiffness."
_LANDED = (
    "A point landed in the contact {}, whose damping makes the force jump. The derivatives leave out that it may land "
    "sooner or later, so at any h they may be far off, even in sign. Use dm.forces.HertzContact, whose force starts "
    "from zero."
)
_IGNORED = (
    "In the contact {}, a shape that takes no part overlapped another. Of the first body only the boxes touch, or else "
    "only the cylinders, and the second body's cylinders never do. Give each kind of shape a welded body and a contact "
    "of its own, or use solid shapes."
)
_EDGES = (
    "In the contact {}, shapes overlapped where no corner touched, as when two edges cross. Give a contact each way "
    "round, or more `points`, or use solid shapes."
)
