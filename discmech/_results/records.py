"""How a trajectory's arrays are named, and what they hold of events and of a controller."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._checks import Array

#: The group of an array in a trajectory, and its name there. The group "" holds the attributes.
Key = tuple[str, str]
#: The group of a trajectory's arrays that has a row for each occurrence, not for each saved time.
EVENTS = "events"
#: A mechanism's arrays that the first release did not save, or not always.
ACCELERATIONS, REACTIONS = ("bodies", "acceleration"), ("constraints", "reaction")
EFFORTS, MOTORS = ("constraints", "effort"), ("constraints", "motors")


@dataclass(frozen=True)
class Occurrences:
    """One row for each time `t` that an event occurred.

    `q`, `v` and `p` are the state then, and `q_after`, `v_after` and `p_after` the state that its handler left. The
    momenta are None unless the system was given by its Hamiltonian.
    """

    t: Array
    q: Array
    v: Array
    q_after: Array
    v_after: Array
    p: Array | None = None
    p_after: Array | None = None

    def __len__(self) -> int:
        return len(self.t)


def occurrences(arrays: Mapping[Key, Array], names: Sequence[str]) -> dict[str, Occurrences]:
    def of(name: str) -> Occurrences:
        rows = np.isin(arrays[EVENTS, "number"], [k for k, other in enumerate(names) if other == name])
        return Occurrences(
            *(arrays[EVENTS, field.name][rows] for field in fields(Occurrences) if (EVENTS, field.name) in arrays)
        )

    return {name: of(name) for name in names}


@dataclass(frozen=True)
class Control:
    """The law's latest `efforts`, and its `memory` by name after that call, with one row for each saved time."""

    efforts: Array
    memory: Mapping[str, Array]


def unpack(flat: Array, shapes: Mapping[str, Any]) -> dict[str, Array]:
    """The named arrays that lie side by side along the last axis."""
    named, first = {}, 0
    for name, shape in shapes.items():
        last = first + math.prod(shape)
        named[name], first = flat[..., first:last].reshape((*flat.shape[:-1], *shape)), last
    return named
