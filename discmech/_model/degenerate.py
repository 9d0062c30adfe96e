"""Recognise a Lagrangian that is linear in the velocity, and tell what it has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import casadi as ca

from .._compile.tracing.graph import read_by
from .._compile.tracing.symbol import SX
from .._errors import ModelError
from .model import Model, TracedTerm, momentum

T = TypeVar("T")
LINEAR = "a Lagrangian that is linear in v"


def _of(term: TracedTerm, find: Callable[[SX, SX, SX, SX], T]) -> T:
    value, arguments = term.expression()
    return find(value, *arguments[:3])


def is_first_order(model: Model) -> bool:
    """Whether L = θ(q, t)·v - H(q, t) with some θ, and there are too few constraints to prescribe the motion."""
    if sum(term.width * len(term.on) for term in model.all_constraints) >= model.blocks * model.size:
        return False
    if any(_of(term, lambda L, q, v, t: read_by(momentum(L, q, v, t), v)) for term in model.lagrangian):
        return False
    return any(term.reads_velocity for term in model.lagrangian)


def marked(model: Model) -> Model:
    """The model of such a Lagrangian, unless its form shows that it cannot be stepped."""
    if model.all_constraints:
        raise ModelError(
            "The Lagrangian is linear in v, and such a system cannot have constraints. Write it in coordinates that "
            "need none, such as the angle φ and the height z for a point on a sphere."
        )
    if (n := model.blocks * model.size) % 2:
        raise ModelError(
            f"The Lagrangian is linear in v, and the number of coordinates is odd ({n}). So its two-form is singular, "
            "and the equations do not determine the motion. Add a kinetic energy, or the missing conjugate coordinate."
        )
    return replace(model, degenerate=True)


def refuse_degenerate(model: Model, what: str, instead: str) -> None:
    if model.degenerate:
        raise ModelError(f"{what} cannot take {LINEAR}. {instead}")


def why_massless(model: Model, block: int, index: int) -> str:
    """What to say of a coordinate that has no kinetic energy."""
    for term in model.lagrangian:
        read = _of(term, lambda L, q, v, t: read_by(L, v))
        if (term.coordinates(model.size)[:, read] == block * model.size + index).any():
            return (
                "L is linear in its velocity, but not in all of them, and such a partly degenerate Lagrangian cannot "
                "be stepped. Give it a mass, or make L linear in every velocity: p·v - |p|²/2m stands for m|v|²/2, "
                "with p as further coordinates."
            )
    return "L must be at least quadratic in its velocity, or linear in all velocities."


def has_constant_form(model: Model) -> bool:
    """Whether θ is affine in q and t, as it is in canonical coordinates."""

    def varies(L: SX, q: SX, v: SX, t: SX) -> bool:
        point = ca.vertcat(q, t)
        return bool(read_by(ca.jacobian(momentum(L, q, v, t), point), point))

    return model.memo(has_constant_form, lambda: not any(_of(term, varies) for term in model.lagrangian))


def only_translates(model: Model) -> bool:
    """Whether every symmetry has a constant generator."""
    terms = [term for terms in model.symmetries.values() for term in terms]
    return model.memo(only_translates, lambda: not any(_of(x, lambda xi, q, v, t: read_by(xi, q)) for x in terms))
