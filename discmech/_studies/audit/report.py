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

    For the exact properties, `h` is doubled until the error of one step reaches a thousandth of that step's motion.
    That is done at the initial state and at later ones, including those where the energy and the momenta change
    fastest. `momentum` is also measured a little off the motion, since a motion along a line or in a plane can hide its
    defect. A defect counts only if it stays the same when the step is changed slightly, and when any finite differences
    are taken over a shorter distance. Otherwise it is noise, and a shorter step is tried. The step's derivative is
    exact, except for an untraced `Stepper` and for an explicit method on redundant constraints.

    The run for `energy_bounded` covers the problem's span, with at least 20,000 steps, and at most 2e7 divided by the
    number of coordinates. A method that runs Python at each step takes 4,000 to 20,000. A small `h` is raised until a
    drift could show, as long as the steps still resolve the motion. A steady trend that is small beside the energy's
    oscillation is followed in a longer run, unless the method is symplectic.

    For an `Adaptive` method, the exact properties are measured on its base, from the shortest step that a run takes.
    `symmetric` and `reversible` must also hold, within 1e-7, for four adaptive steps there and back. `energy_bounded`
    takes adaptive steps, at the given `h`.

    Returns an `Audit`, which prints as a table, and has a `Finding` for each property.
    """
    chosen, h, t_end = registry.get(method), _checks.positive("h", h), ending(problem, t_end)
    require_feasible(problem, h, t_end, chosen if chosen._adaptive else None)
    names = [*PROPERTIES, "warnings"]
    shares = [names] if executor is None else [*([name] for name in _SLOW), [x for x in names if x not in _SLOW]]
    jobs = [Job(examine, problem, chosen, h, t_end, share) for share in shares]
    found = dict(ChainMap(*results(jobs, executor, "checks")))
    return Audit(chosen.name, chosen._preserved(model_of(problem)), h, found.pop("warnings"), found)
