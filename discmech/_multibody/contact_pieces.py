"""Add a mechanism's contacts to its model. Each pair of a point and a surface is one instance of ordinary pieces."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._checks import Array, Indices
from .._model.model import Model, Piece, Report
from .._model.terms import Function
from . import rotations
from .contacts import Contact, Solid
from .forces import sample
from .forms import DIRECTORS, Form
from .grouping import Traced, grouped
from .parts import Parts, Use
from .roles import as_force, as_potential
from .touch import REPORTED, Touch


def _as_element(role: Callable[[Touch], Any], kind: str, signals: tuple[tuple[str, Any], ...]) -> Function:
    """A law's function in the form of a force's. The names of its own parameters hide none of the mechanism's."""

    def function(first: Any, second: Any, **named: Any) -> Any:
        constants = zip(signals, named["_constants"], strict=True)
        law = SimpleNamespace(**{key: sample(signal, named) if signal else x for (key, signal), x in constants})
        point, size, origin, axes = (named[key] for key in ("_point", "_size", "_origin", "_axes"))
        return role(Touch(first, second, point, kind, size, origin, axes, law, named.get("_registers"), named["t"]))

    return function


def with_contacts(model: Model, parts: Parts, form: Form, shared: Mapping[str, Array]) -> Model:
    contacts = {name: x for name, k in parts.element_names.items() if isinstance(x := parts.elements[k], Contact)}
    if not contacts:
        return model
    roles: dict[str, list[Use]] = {role: [] for role in ("force", "report", "potential", "primer", "latch")}
    owners: list[str] = []
    registers, function_for = model.registers, cache(_as_element)  # pairs that share a function compile once
    for name, contact in contacts.items():
        bodies, _ = parts.numbers(contact.bodies, (), f"the contact {name!r}")
        solids = (Solid(parts.shapes[k], parts.centres[k], parts.rotations[k]) for k in bodies)
        for k, pair in enumerate(contact._pairs(*solids)):
            signals = tuple((key, x if callable(x) else None) for key, x in pair.coefficients.items())
            parameters = {
                "_constants": np.array([0.0 if callable(x) else x for x in pair.coefficients.values()]),
                "_point": pair.point,
                "_size": np.pad(pair.surface.size, (0, 3 - pair.surface.size.size)),
                "_origin": pair.surface.position,
                "_axes": rotations.matrix(pair.surface.quaternion),
            }
            taps = range(registers, registers := registers + contact._law.registers)
            for role, uses in roles.items():
                if law := getattr(contact._law, role):
                    function = function_for(law, pair.surface.kind, signals)
                    uses.append(
                        Use(function, bodies, (), parameters, f"point {k} of the contact {name!r}", len(owners), taps)
                    )
            owners.append(name)

    def pieces(role: str, *finish: Callable[[Traced], Any]) -> Iterator[tuple[Piece, Indices]]:
        return grouped(parts, form, shared, roles[role], *finish)

    model = model.with_forces([(piece, [owners[k] for k in pairs]) for piece, pairs in pieces("force", as_force)])
    model = replace(
        model,
        lagrangian=[*model.lagrangian, *(piece for piece, _ in pieces("potential", as_potential))],
        registers=registers,
        latches=[*model.latches, *(piece for piece, _ in pieces("latch"))],
        switched=True,
    )
    if form is DIRECTORS:  # the twin starts from the model's registers, and reports through it
        return model
    reports = [Report(piece, REPORTED * pairs[:, None] + np.arange(REPORTED)) for piece, pairs in pieces("report")]
    return replace(
        model,
        primers=[piece for piece, _ in pieces("primer")],
        reports={**model.reports, ("contacts", "state"): reports},
        notes={**model.notes, "contacts": dict(Counter(owners))},
    )
