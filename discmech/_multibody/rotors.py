"""The kinetic energy ½ a v² of a joint's armature a, as a function of the two bodies' coordinates.

It is written as ½ |ds/dt|², where s does not change when both bodies move as one, and changes only with the joint's
coordinate. So momentum is conserved, and the armature loads a joint only along its axis. In directors s is quadratic,
which the energy-momentum scheme relies on.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from .._compile.tracing.symbol import SX, column, symbols
from .._model.model import TracedTerm, rate
from . import rotations
from .grouping import Traced, grouped
from .parametrisations import QUATERNIONS, Parametrisation
from .parts import Parts, Use


@dataclass(frozen=True, eq=False)
class RotorTerm(TracedTerm):
    """A term of L that is the armature's kinetic energy. `position` is the term whose result is s."""

    position: TracedTerm | None = None


def _root_of_armature(joint: Any, root: Any) -> Any:
    return root


def _position(parametrisation: Parametrisation, traced: Traced) -> SX:
    """A slider's distance, or for a hinge a point that moves on a circle at the joint's speed. Both are times √a."""
    joint = traced.joints[0]
    if not joint._circles():
        return traced.result * column(joint.position)
    if parametrisation is not QUATERNIONS:
        return traced.result * column(joint._circles())
    first, *second = symbols(traced.q, (-1, QUATERNIONS.size))[:, 3:]
    return 2 * traced.result * column(rotations.product(rotations.conjugate(first), *second) if second else first)


def _energy(s: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.sumsqr(rate(s, q, v, t)) / 2


def rotor_terms(parts: Parts, parametrisation: Parametrisation) -> Iterator[RotorTerm]:
    uses = [
        Use(_root_of_armature, (), (k,), {"root": np.sqrt(joint._armature)}, f"the armature of joint {name!r}", k)
        for (name, k), joint in zip(parts.joint_names.items(), parts.joints, strict=True)
        if joint._armature
    ]
    finish = partial(_position, parametrisation)
    for term, joints in grouped(parts, parametrisation, parts.shared, uses, finish, on_constraints=True):
        term = replace(term, joints=joints)
        energy = term.derive(_energy).function
        yield RotorTerm(
            energy,
            term.on,
            term.own,
            term.name,
            term.taps,
            joints=joints,
            part="kinetic",
            position=term,
            incidental=term.incidental,
            continuous=True,
        )
