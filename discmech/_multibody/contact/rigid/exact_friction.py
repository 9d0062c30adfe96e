"""A joint's dry friction as rows of the sweeps, in place of its regularised force."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import casadi as ca

from ...._compile.tracing.symbol import SX, column
from ...._model.model import Model, TracedTerm
from ...friction import JointFriction
from ...grouping import Traced, grouped
from ...parametrisations import QUATERNIONS
from ...parts import Parts, parts_of


def _is_friction(term: TracedTerm, parts: Parts) -> bool:
    return term.owners is not None and term.owners[0] in parts.elements_of(JointFriction)


def _nothing(f: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.SX(*f.shape)


def without_friction(model: Model) -> Model:
    """The model whose joint frictions apply no force. They stay among its terms, so that their work is reported."""
    parts = parts_of(model)
    if not parts.elements_of(JointFriction):
        return model
    return replace(model, forces=[x.derive(_nothing) if _is_friction(x, parts) else x for x in model.forces])


def _velocities(traced: Traced) -> SX:
    return column(traced.joints[0].velocity)


def friction_rows(model: Model) -> Iterator[tuple[TracedTerm, TracedTerm, TracedTerm]]:
    """For each of the model's forces that is a friction: that, the joints' velocities, and their largest efforts."""
    parts = parts_of(model)
    uses = {use.number: use for use in parts.forces}
    for force in (term for term in model.forces if _is_friction(term, parts)):
        assert force.owners is not None
        bound = parts.elements_of(JointFriction)[force.owners[0]]._bound
        alike = [replace(uses[parts.element_names[name]], function=bound) for name in force.owners]
        [(velocities, _)] = grouped(parts, QUATERNIONS, parts.shared, alike, _velocities)
        [(efforts, _)] = grouped(parts, QUATERNIONS, parts.shared, alike)
        yield force, velocities, efforts
