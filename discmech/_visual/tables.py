"""A study's table, for a terminal, a notebook, a spreadsheet or a paper. Names stay plain text in all of them."""

from __future__ import annotations

import csv
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._errors import printable
from .._reprs import element, literal, table
from .frames import data_frame
from .text import for_csv, for_latex
from .writing import replacing

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Number:
    """A value and its format for people. NaN is shown as `missing`."""

    value: float
    style: str = ".2e"
    missing: str = "-"

    def __str__(self) -> str:
        return self.missing if math.isnan(self.value) else format(self.value, self.style)


Cell = str | Number


def _latex(cell: Cell) -> str:
    if isinstance(cell, Number) and (parts := re.fullmatch(r"(-?[\d.]+)(?:e([-+]\d+))?", str(cell))):
        if power := int(parts[2] or 0):
            return rf"${parts[1]} \times 10^{{{power}}}$"
        return f"${0 if parts[2] and not cell.value else parts[1]}$"
    return for_latex(str(cell))


def _csv(cell: Cell) -> object:
    if isinstance(cell, Number):
        return "" if math.isnan(cell.value) else float(cell.value)
    return cell if cell == "-" else for_csv(cell)


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    def _numeric(self) -> list[bool]:
        return [any(isinstance(row[k], Number) for row in self.rows) for k in range(len(self.header))]

    def __str__(self) -> str:
        from rich.box import Box
        from rich.console import Console
        from rich.table import Table as Grid
        from rich.text import Text

        grid = Grid(
            box=Box("    \n" * 2 + " -  \n" + "    \n" * 5), show_edge=False, padding=(0, 1, 0, 0), pad_edge=False
        )
        for heading, numeric in zip(self.header, self._numeric(), strict=True):
            grid.add_column(Text(printable(heading)), justify="right" if numeric else "left")
        for row in self.rows:
            grid.add_row(*(Text(printable(cell)) for cell in row))
        lines = Console(width=10**6, force_jupyter=False).render_lines(grid, pad=False)
        body = ("".join(part.text for part in line).rstrip() for line in lines)
        return "\n".join([printable(self.title), *body, *map(printable, self.notes)])

    def html(self) -> str:
        return literal(table(self.title, self.header, self.rows), *(element("p", note) for note in self.notes))

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        begin = r"\begin{tabular}{" + "".join("r" if right else "l" for right in self._numeric()) + "}"
        comments = [f"% {printable(note)}" for note in (self.title, *self.notes)]
        return "\n".join([*comments, begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])

    def markdown(self) -> str:
        lines = (self.header, ["---"] * len(self.header), *self.rows)
        return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


class Tabulated(ABC):
    """A result that prints as a table, shows as one in a notebook, and can be exported."""

    @abstractmethod
    def _table(self) -> Table: ...

    def __repr__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._table().html()

    def to_dataframe(self) -> DataFrame:
        """The table as a pandas data frame, with every digit. A missing number is NaN."""
        found = self._table()
        values = [[cell.value if isinstance(cell, Number) else cell for cell in row] for row in found.rows]
        return data_frame((heading, [row[k] for row in values]) for k, heading in enumerate(found.header))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table to `path`, with every digit. A missing number is an empty cell."""
        table = self._table()
        with replacing(path, "x", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(map(_csv, row) for row in (table.header, *table.rows))

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table as a `tabular`, which needs no package. It is also written to `path`, if there is one."""
        text = self._table().latex()
        if path is not None:
            with replacing(path, "x", encoding="utf-8") as file:
                file.write(text)
        return text
