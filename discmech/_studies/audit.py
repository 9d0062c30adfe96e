"""`audit`: what a method declares, beside what it is measured to do."""

from __future__ import annotations

from .._methods.method import PROPERTIES, Method
from .._model.problem import Problem
from .examination import Examination, Finding
from .tables import Cell, Number, Table, Tabulated

_VERDICTS = {True: "yes", False: "no", None: "?"}


class Audit(Tabulated):
    """A finding for each property, with `holds`, `defect`, `tolerance` and `note`. It is true only if it holds."""

    symplectic: Finding
    symmetric: Finding
    reversible: Finding
    momentum: Finding
    energy: Finding
    energy_bounded: Finding
    constraints: Finding

    def __init__(self, examination: Examination) -> None:
        self._method, self._h = examination.method, examination.h
        for name in PROPERTIES:
            setattr(self, name, getattr(examination, name)())

    def _table(self) -> Table:
        rows: list[list[Cell]] = []
        notes = []
        for name in PROPERTIES:
            finding, declared = getattr(self, name), name in self._method.preserves
            numbers = Number(finding.defect, ".1e"), Number(finding.tolerance, ".0e")
            rows.append([name, "yes" if declared else "-", _VERDICTS[finding.holds], *numbers, finding.note])
            if declared and finding.holds is False:
                excuse = ", as it must if the system is not reversible" * (name == "reversible")
                notes.append(f"The declared property {name} fails here{excuse}.")
        header = ["property", "declared", "measured", "defect", "tolerance", "note"]
        return Table(f"Audit of {self._method.name} with h = {self._h:g}", header, rows, notes)


def audit(problem: Problem, method: str | Method = "del", *, h: float, t_end: float | None = None) -> Audit:
    """Measure which structure the method preserves on this problem, at `h` and at larger steps."""
    return Audit(Examination(problem, method, h, t_end))
