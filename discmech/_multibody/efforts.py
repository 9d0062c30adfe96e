"""Report the effort that each constraint puts in each joint that it names, as a drive's torque or a gear's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.tracing.symbol import column, symbols
from .._errors import ModelError, unknown
from .._model.model import Report, TracedTerm
from .._model.terms import Function
from .grouping import grouped
from .parametrisations import QUATERNIONS
from .parts import Parts, Use


def _response(use: Use, sizes: Sequence[int], *, nonholonomic: bool) -> Function:
    """What gives the matrix from a constraint's multipliers to its efforts, by virtual motions of its joints alone."""

    @wraps(use.function, assigned=(), updated=())
    def matrix(*arguments: Any, **named: Any) -> Any:
        steps, first = ca.SX.sym("steps", sum(sizes)), len(use.bodies)
        each = zip(arguments[first:], np.split(symbols(steps, (-1,)), np.cumsum(sizes)[:-1]), strict=True)
        moved = [joint._quickened(step) if nonholonomic else joint._displaced(step) for joint, step in each]
        slopes = ca.jacobian(column(use.function(*arguments[:first], *moved, **named)), steps)
        return symbols(ca.vec(-ca.substitute(slopes, steps, ca.SX.zeros(steps.shape))), (-1,))

    return matrix


def _places(parts: Parts) -> Iterator[tuple[tuple[str, bool], Use, list[int]]]:
    """The `constraint_uses`, each with its joints' first columns and then where its columns end."""
    first = 0
    for key, use in parts.constraint_uses():
        columns = np.cumsum([first, *(parts.joints[k]._size for k in use.joints)]).tolist()
        yield key, use, columns
        first = columns[-1]


def effort_reports(parts: Parts, terms: Sequence[TracedTerm]) -> list[Report]:
    places, reports = {key: (use, columns) for key, use, columns in _places(parts)}, []
    for term in terms:
        assert term.owners is not None
        uses, columns = zip(*(places[name, term.nonholonomic] for name in term.owners), strict=True)
        if uses[0].joints:
            function = _response(uses[0], np.diff(columns[0]).tolist(), nonholonomic=term.nonholonomic)
            [(matrix, _)] = grouped(parts, QUATERNIONS, parts.shared, [replace(use, function=function) for use in uses])
            reports.append(Report(matrix, np.array([range(own[0], own[-1]) for own in columns]), term))
    return reports


def effort_columns(parts: Parts) -> dict[str, dict[str, list[list[int]]]]:
    """By constraint and by joint, the ranges of columns that add up to the effort."""
    found: dict[str, dict[str, list[list[int]]]] = {}
    names = list(parts.joint_names)
    for (name, _), use, columns in _places(parts):
        own = found.setdefault(name, {})
        for k, joint in enumerate(use.joints):
            own.setdefault(names[joint], []).append(columns[k : k + 2])
    return found


def motor_columns(parts: Parts) -> dict[str, dict[str, list[list[int]]]]:
    """As `effort_columns`, in the array that a method keeps of its motors."""
    names, joints = list(parts.element_names), list(parts.joint_names)
    ends = np.cumsum([0, *(parts.joints[use.joints[0]]._size for use in parts.motors)]).tolist()
    return {names[use.number]: {joints[use.joints[0]]: [ends[k : k + 2]]} for k, use in enumerate(parts.motors)}


def effort_ranges(known: Mapping[str, Any], constraint: str, joint: str | None) -> list[list[int]]:
    """Those of one constraint in one joint, by default its first, among the `effort_columns`."""
    if constraint not in known:
        raise unknown("constraint", constraint, known)
    if not (joints := known[constraint]):
        raise ModelError(
            f"The constraint {constraint!r} names no joint, so it has no effort. A run's reaction gives its force and "
            "torque on a body."
        )
    if joint is not None and joint not in joints:
        raise ModelError(f"The constraint {constraint!r} acts in {', '.join(map(repr, joints))}, and not in {joint!r}.")
    return list(joints[joint or next(iter(joints))])


def summed(efforts: Array, ranges: Sequence[Sequence[int]]) -> Any:
    """One number for each state if the joint has one coordinate, and otherwise a row."""
    total = np.sum([efforts[..., first:last] for first, last in ranges], axis=0)
    return total[..., 0][()] if total.shape[-1] == 1 else total
