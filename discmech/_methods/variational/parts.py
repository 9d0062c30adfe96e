"""The named parts of L and F, and which of a rule's calls reach each.

A mechanism's L has the parts "kinetic" and "gravity", and one for each potential and compliant contact.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.tracing.symbol import SX, stacked
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.model import Model, TracedTerm, at_rest
from .rules import SHORT_STEPS, approaches
from .traced import Evaluation, Traced


def _names(terms: Sequence[TracedTerm]) -> Iterator[str]:
    for term in terms:
        yield from filter(None, [term.part] if term.owners is None else term.owners.tolist())


def parts_of_lagrangian(model: Model) -> list[str]:
    return list(dict.fromkeys([*("kinetic", "gravity") * bool(model.mechanism), *_names(model.lagrangian)]))


def parts_of_forces(model: Model) -> list[str]:
    return list(dict.fromkeys(_names(model.forces)))


def _kinetic(L: SX, q: SX, v: SX, t: SX) -> SX:
    return ca.dot(v, ca.gradient(L, v)) / 2


def _apart(terms: Sequence[TracedTerm], wanted: Collection[str]) -> Iterator[TracedTerm]:
    for term in terms:
        if term.owners is None:
            yield term
            continue
        groups = np.array([name if name in wanted else "" for name in term.owners.tolist()])
        for group in dict.fromkeys(groups.tolist()):
            instances = np.flatnonzero(groups == group)
            yield replace(term.select(instances), part=str(term.owners[instances[0]]))


def with_parts_apart(model: Model, of_lagrangian: Collection[str], of_forces: Collection[str]) -> Model:
    """The same model, with terms of their own for those parts. In a mechanism, one term may hold several."""
    if model.mechanism and of_lagrangian:
        bodies, *potentials = model.lagrangian
        terms = [replace(bodies.derive(_kinetic), part="kinetic")]
        if model.mechanism.gravity.any():
            terms.append(replace(bodies.derive(at_rest), part="gravity"))
        model = replace(model, lagrangian=[*terms, *_apart(potentials, of_lagrangian)])
    if model.mechanism and of_forces:
        model = replace(model, forces=list(_apart(model.forces, of_forces)))
    return model


def part_of(term: BoundTerm) -> str | None:
    return term.traced.part if term.traced else None


def called(term: BoundTerm) -> str:
    """What a message calls the term's part."""
    return f"the part {part!r}" if (part := part_of(term)) else term.name(0)


def kinetic_term(terms: Sequence[BoundTerm]) -> BoundTerm:
    """The first with any mass."""
    return next((term for term in terms if term.mass.nnz()), terms[0])


def reaches(call: Evaluation, term: BoundTerm) -> bool:
    return call.part in (None, part_of(term))


def calls_of(rule: Traced, term: BoundTerm) -> list[int]:
    """Which of the rule's `calls` the term adds to. Where parts are told apart, L at rest has no kinetic energy."""
    kinetic = bool(rule.parts) and term.at(term.value, term.q, None, term.t).is_zero()
    return [j for j, call in enumerate(rule.calls) if reaches(call, term) and not (kinetic and call.b.is_zero())]


def miscounted(rule: str, term: BoundTerm, share: float, letter: str) -> str:
    name = called(term)
    if abs(share) < 0.005:
        call = f"{letter}[{part!r}], or " if (part := part_of(term)) else ""
        return (
            f"{rule} leaves out {name}. Call {call}{letter} itself less the other parts, with weights that add up to h."
        )
    return (
        f"{rule} counts {name} {'twice' if abs(share - 2) < 0.005 else f'{share:.5g} times'}. The weights of its calls "
        f"must add up to h, and a call of {letter} itself includes every part."
    )


def miscounts(rule: Traced, terms: Sequence[BoundTerm], setting: Array) -> Iterator[tuple[str, bool]]:
    """A message for each part whose weights do not add up to h, and whether that is certain to be a fault.

    It is not if the rule might make up for it with a formula of its own, or with the part's gradients.
    """
    weights = ca.gradient(rule.value, rule.results)
    if not rule.parts or ca.depends_on(weights, rule.variables):
        return
    function = ca.Function("weights", [rule.h, rule.setting], [weights])
    shares = np.array([function(h, setting).full().ravel() / h for h in SHORT_STEPS])
    results = stacked([call.result for call in rule.evaluations])
    written_out = not ca.substitute(rule.value, results, ca.SX.zeros(results.shape)).is_zero()
    for term in terms:
        found = shares[:, calls_of(rule, term)].sum(axis=1)
        if np.isfinite(found).any() and not approaches(found, 1.0):
            share = float(np.nanmedian(found))
            excused = share < 1 and (written_out or any(reaches(call, term) for call in rule.gradients))
            yield miscounted("The discrete Lagrangian", term, share, "L"), not excused


def require_each_once(rule: Traced, terms: Sequence[BoundTerm], setting: Array) -> None:
    for message, certain in miscounts(rule, terms, setting):
        if certain:
            raise ModelError(message)
