"""Report the force and the torque that each constraint puts on each body that it touches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import casadi as ca
import numpy as np

from .._compile.tracing.symbol import SX, column, symbols
from .._model.model import Report, TracedTerm
from .efforts import effort_columns, effort_reports, motor_columns
from .grouping import blocks_of
from .parametrisations import QUATERNIONS
from .parts import Parts


def _loads(f: SX, q: SX, v: SX, t: SX) -> SX:
    """The matrix from a constraint's multipliers to the loads on its bodies, which have the same virtual power."""
    twists = ca.SX.sym("twists", q.numel() // QUATERNIONS.size * 6)
    bodies = zip(symbols(q, (-1, QUATERNIONS.size)), symbols(twists, (-1, 6)), strict=True)
    rates = column([[twist[:3], QUATERNIONS.turn(x[3:], twist[3:])] for x, twist in bodies])
    return -(ca.jacobian(f, v if ca.depends_on(f, v) else q) @ ca.jacobian(rates, twists)).T


def _places(parts: Parts) -> Iterator[tuple[tuple[str, bool], list[int], int]]:
    """For each of the `constraint_uses`: its key, its bodies, and its first column."""
    first = 0
    for key, use in parts.constraint_uses():
        blocks = blocks_of(parts, use)
        yield key, blocks, first
        first += 6 * len(blocks)


def _reaction_reports(parts: Parts, terms: Sequence[TracedTerm]) -> list[Report]:
    firsts, reports = {key: first for key, _, first in _places(parts)}, []
    for term in terms:
        assert term.owners is not None
        first = np.array([[firsts[name, term.nonholonomic]] for name in term.owners])
        reports.append(Report(term.derive(_loads), first + np.arange(6 * term.on.shape[1]), term))
    return reports


def _reaction_columns(parts: Parts) -> dict[str, dict[str, list[int]]]:
    """By constraint and by body, where the loads that add up to the reaction start. The default body is the first."""
    columns: dict[str, dict[str, list[int]]] = {}
    for (name, _), blocks, first in _places(parts):
        element = parts.elements[parts.element_names[name]]
        named = [*element.bodies, *(parts.joints[parts.joint_names[joint]].child for joint in element.joints)]
        own = columns.setdefault(name, {body: [] for body in named if body in parts.body_names})
        for k, body in enumerate(blocks):
            own.setdefault(parts.bodies[body].name, []).append(first + 6 * k)
    return columns


def constraint_reports(parts: Parts, terms: Sequence[TracedTerm]) -> dict[tuple[str, str], list[Report]]:
    """The arrays that a run saves of the `terms`, which are those of a mechanism's named constraints."""
    reports = {"reaction": _reaction_reports(parts, terms), "effort": effort_reports(parts, terms)}
    return {("constraints", name): listed for name, listed in reports.items() if listed}


def constraint_notes(parts: Parts) -> dict[str, Any]:
    """Where each constraint is in those arrays, as JSON data."""
    return {"reactions": _reaction_columns(parts), "efforts": effort_columns(parts), "motors": motor_columns(parts)}
