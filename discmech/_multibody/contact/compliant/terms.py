"""Add a mechanism's contacts to its model. Each pair of a point and a surface is one instance of ordinary terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np

from ...._checks import Array, Indices
from ...._compile.tracing.agreement import Tracing
from ...._compile.tracing.symbol import symbols
from ...._compile.tracing.trace import capital, named_arguments, trace
from ...._errors import ModelError
from ...._model.model import Model, Report, TracedTerm
from ...._model.originals import Coefficients
from ...._model.terms import Function, parameter_symbols
from ... import rotations
from ...forces import sample
from ...grouping import Traced, grouped
from ...parametrisations import DIRECTORS, Parametrisation
from ...parts import Parts, Use
from ...roles import as_force, as_potential
from .contacts import Contact, Solid
from .monitors import contact_monitor, out_of_range
from .overlaps import overlaps
from .touch import REPORTED, Touch


def _as_element(
    role: Callable[[Touch], Any], kind: str, signals: tuple[tuple[str, Any], ...], watches: bool
) -> Function:
    """A law's function in the form of a force's. The names of its own parameters hide none of the mechanism's."""

    def function(first: Any, second: Any, **named: Any) -> Any:
        constants = zip(signals, named["_constants"], strict=True)
        law = SimpleNamespace(**{key: sample(signal, named) if signal else x for (key, signal), x in constants})
        point, size, origin, axes = (named[key] for key in ("_point", "_size", "_origin", "_axes"))
        touch = Touch(first, second, point, kind, size, origin, axes, law, named.get("_discrete_states"), named["t"])
        return [role(touch), out_of_range(touch)] if watches else role(touch)

    return function


def _check_of(
    name: str, contact: Contact, shared: Mapping[str, Array], coefficients: Coefficients
) -> Callable[[Array, float], None]:
    """Holds the coefficients that are functions to the rules for those that are numbers."""
    t, (column, named) = ca.SX.sym("t"), parameter_symbols(shared)
    functions = {}
    for key, signal in contact._coefficients.items():
        if callable(signal):
            label = f"the {key} of the contact {name!r}"
            value, _ = trace(sample, label, signal, {**named, "t": symbols(t, ())})
            if value.numel() != 1:
                raise ModelError(f"{capital(label)} must be one number, but its function returns {value.numel()}.")
            functions[key] = ca.Function("coefficient", [column, t], [value])
            wanted = {each: named[each] for each in named_arguments(signal, label, ["t"], named)}
            coefficients.keep(Tracing(signal, [symbols(t, ())], wanted, ca.vertcat(t, column), value), label)

    def check(parameters: Array, time: float) -> None:
        try:
            contact._checked(contact._coefficients | {key: float(f(parameters, time)) for key, f in functions.items()})
        except ModelError as error:
            raise ModelError(f"At t = {time:g}, the contact {name!r} is unusable. {error}") from None

    return check


def with_contacts(model: Model, parts: Parts, parametrisation: Parametrisation, shared: Mapping[str, Array]) -> Model:
    contacts = {name: x for name, k in parts.element_names.items() if isinstance(x := parts.elements[k], Contact)}
    if not contacts:
        return model
    roles: dict[str, list[Use]] = {role: [] for role in ("force", "report", "potential", "primer", "update", "watch")}
    owners: list[str] = []
    if parametrisation is DIRECTORS:
        for original in parts.coefficients.originals:
            original.before_tracing_again()
    else:
        checks = [_check_of(name, contact, shared, parts.coefficients) for name, contact in contacts.items()]
        model = replace(model, checks=[*model.checks, *checks])
    discrete_states = model.discrete_states
    function_for = cache(_as_element)  # pairs that share a function compile once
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
            taps = range(discrete_states, discrete_states := discrete_states + pair.law.discrete_states)
            for role, uses in roles.items():
                if law := getattr(pair.law, role):
                    function = function_for(law, pair.surface.kind, signals, role == "watch")
                    uses.append(
                        Use(function, bodies, (), parameters, f"point {k} of the contact {name!r}", len(owners), taps)
                    )
            owners.append(name)

    def terms(role: str, *finish: Callable[[Traced], Any]) -> Iterator[tuple[TracedTerm, Indices]]:
        return grouped(parts, parametrisation, shared, roles[role], *finish)

    model = model.with_forces([(term, [owners[k] for k in pairs]) for term, pairs in terms("force", as_force)])
    potentials = [replace(term, owners=np.array(owners)[pairs]) for term, pairs in terms("potential", as_potential)]
    crossed = overlaps(parts, contacts)
    shapes = list(grouped(parts, parametrisation, shared, [x.use for x in crossed]))
    model = replace(
        model,
        monitors={**model.monitors, "contacts": contact_monitor(contacts, owners, [*terms("watch")], shapes, crossed)},
        lagrangian=[*model.lagrangian, *potentials],
        discrete_states=discrete_states,
        updates=[*model.updates, *(term for term, _ in terms("update"))],
        switched=True,
    )
    # A model in directors starts from the discrete states of the one in quaternions, and reports through that.
    if parametrisation is DIRECTORS:
        return model
    reports = [Report(term, REPORTED * pairs[:, None] + np.arange(REPORTED)) for term, pairs in terms("report")]
    return replace(
        model,
        initialisers=[term for term, _ in terms("primer")],
        reports={**model.reports, ("contacts", "state"): reports},
        mechanism=model.mechanism and replace(model.mechanism, contacts=dict(Counter(owners))),
    )
