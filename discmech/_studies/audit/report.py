"""`audit`: what a method declares, beside what it is measured to do."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from ... import _checks
from ..._methods import registry
from ..._methods.method import PROPERTIES, Method
from ..._problem.problem import Problem, model_of
from ..._run.ensemble.workers import Job, results
from ..._visual.tables import Cell, Number, Table, Tabulated
from ..inputs import ending, require_feasible
from ..remarks import warned
from .examination import examine
from .finding import Finding

_VERDICTS = {True: "yes", False: "no", None: "?"}
_SLOW = ("symplectic", "energy_bounded")


class Audit(Tabulated):
    """A finding for each property, with `holds`, `defect`, `tolerance` and `note`. It is true only if it holds.

    The findings are `symplectic`, `symmetric` (h to -h), `reversible` (p to -p), `momentum`, `energy` (exactly),
    `energy_bounded` and `constraints`.
    """

    symplectic: Finding
    symmetric: Finding
    reversible: Finding
    momentum: Finding
    energy: Finding
    energy_bounded: Finding
    constraints: Finding

    def __init__(
        self, name: str, declared: frozenset[str], h: float, warnings: Sequence[str], findings: Mapping[str, Finding]
    ) -> None:
        self._name, self._declared, self._h, self._warnings = name, declared, h, warnings
        vars(self).update(findings)

    def _table(self) -> Table:
        rows: list[list[Cell]] = []
        notes = warned(self._name, {self._h: self._warnings})
        for name in PROPERTIES:
            finding, declared = getattr(self, name), name in self._declared
            numbers = Number(finding.defect, ".1e"), Number(finding.tolerance, ".0e")
            rows.append([name, "yes" if declared else "-", _VERDICTS[finding.holds], *numbers, finding.note])
            if declared and finding.holds is False:
                excuse = ", as it must if the system is not reversible" * (name == "reversible")
                notes.append(f"The declared property {name} fails here{excuse}.")
        header = ["property", "declared", "measured", "defect", "tolerance", "note"]
        return Table(f"Audit of {self._name} with h = {self._h:g}", header, rows, notes)


def audit(
    problem: Problem, method: str | Method = "del", *, h: float, t_end: float | None = None, executor: Any = None
) -> Audit:
    """Measure which structure the `method` preserves on this `problem`, at `h` and at larger steps.

    The method is a name, or an object from `dm.methods`. `t_end` replaces the problem's. An `executor`, as for
    `ensemble`, takes the two slow checks beside the others.

    Returns an `Audit`, which prints as a table, and has a `Finding` for each property.
    """
    chosen, h, t_end = registry.get(method), _checks.positive("h", h), ending(problem, t_end)
    require_feasible(problem, h, t_end, chosen if chosen._adaptive else None)
    names = [*PROPERTIES, "warnings"]
    shares = [names] if executor is None else [*([name] for name in _SLOW), [x for x in names if x not in _SLOW]]
    jobs = [Job(examine, problem, chosen, h, t_end, share) for share in shares]
    found = dict(ChainMap(*results(jobs, executor, "checks")))
    return Audit(chosen.name, chosen._preserved(model_of(problem)), h, found.pop("warnings"), found)
