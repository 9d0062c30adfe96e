"""Tell when an explicit step has passed over a point where the two-form is singular.

The determinant of a skew matrix never changes sign. It is the square of the Pfaffian, which does.
"""

from __future__ import annotations

from functools import cache

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Program
from ..._compile.tracing.symbol import SX
from ..._dynamics.equations import Dynamics
from ..._dynamics.first_order import residuals
from ..._model.degenerate import has_constant_form

#: The most coordinates that a part of the two-form may couple, since the Pfaffian's expansion grows exponentially.
_LARGEST = 12


def pfaffian(K: SX) -> SX:
    """By expansion along the first row."""

    @cache
    def minor(rows: tuple[int, ...]) -> SX:
        terms = ((-1) ** k * K[rows[0], j] * minor(rows[1 : k + 1] + rows[k + 2 :]) for k, j in enumerate(rows[1:]))
        return sum(terms, ca.SX(0)) if rows else ca.SX(1)

    return minor(tuple(range(K.size1())))


class TwoFormMonitor:
    """Follows the sign of the Pfaffian of each uncoupled part of the two-form through a step from the time `t`.

    `compare` looks at the point of `dynamics`. The programs are empty unless the model has a two-form that varies. A
    force that depends on v may determine the motion where the two-form does not, so they are empty then too.
    """

    def __init__(self, dynamics: Dynamics, t: View) -> None:
        layout, memory = dynamics.layout, dynamics.memory
        self._dynamics, self._t = dynamics, t
        self._note: list[Program] = []
        self.compare: list[Program] = []
        if not layout.model.degenerate or has_constant_form(layout.model):
            return
        if any(ca.depends_on(F.value, F.v) for F in layout.forces):
            return
        assemble, parts = self._assembly()
        #: How many times a sign has changed, and the start of the first step in which one did.
        self._changes, self._when = changes, when = memory.field(), memory.field()
        self._note, self.compare = [assemble], [assemble, memory.assign({when: ca.if_else(changes.x, when.x, t.x)})]
        for size, matrices in parts.items():
            sign, first = ca.sign(pfaffian(matrices.x.reshape((size, size)))), memory.field(len(matrices))
            self._note.append(memory.assign({first: sign}))
            self.compare.append(memory.assign(add={changes: sign * first.x < 0}))
        layout.monitors["two-form"] = self
        layout.monitored += [changes, when]

    def _assembly(self) -> tuple[Program, dict[int, View]]:
        """The program that sums the terms' shares into a dense matrix for each part, and those matrices by size."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        dynamics = self._dynamics
        model, memory = dynamics.layout.model, dynamics.memory
        shares = []
        for term, (_, K) in residuals(dynamics.layout).items():
            if term in dynamics.layout.lagrangian and K.nnz():
                assert term.traced
                i, j = (term.traced.coordinates(model.size)[:, k] for k in K.sparsity().get_triplet())
                shares.append((i, j, dynamics.at(term, K.nz[:])))
        n = model.blocks * model.size
        rows, columns = np.hstack([np.zeros((2, 0), int), *([i.ravel(), j.ravel()] for i, j, _ in shares)])
        _, part = connected_components(coo_array((np.ones(len(rows)), (rows, columns)), shape=(n, n)))
        sizes = np.bincount(part)
        # Each coordinate's number within its part.
        order, place = np.argsort(part, kind="stable"), np.empty(n, int)
        place[order] = np.arange(n) - (np.cumsum(sizes) - sizes)[part[order]]
        # The entries of a part that is too large all go to one spare number at the end.
        areas = np.where(sizes <= _LARGEST, sizes**2, 0)
        starts, entries = np.cumsum(areas) - areas, memory.field(int(areas.sum()) + 1)
        program: list[Program] = [Clear(entries)]
        for i, j, values in shares:
            slots = np.where(areas[part[i]], starts[part[i]] + place[i] + sizes[part[i]] * place[j], areas.sum())
            program.append(memory.assign(add={entries[slots]: values}))
        small = np.unique(sizes[sizes <= _LARGEST]).tolist()
        return program, {size: entries[starts[sizes == size, None] + np.arange(size**2)] for size in small}

    def _at(self, q: SX, t: SX, program: Program) -> Program:
        dynamics = self._dynamics
        return [dynamics.memory.assign({dynamics.q: q}), dynamics.memory.assign({dynamics.t: t}), program]

    def begin(self, q: SX) -> Program:
        """Takes the signs where the step starts. This and `end` move the point of `dynamics`."""
        return self._at(q, self._t.x, self._note) if self._note else []

    def end(self, q: SX, t: SX) -> Program:
        return self._at(q, t, self.compare) if self.compare else []

    def __call__(self, w: Array) -> str | None:
        if not self._changes.of(w)[0]:
            return None
        return (
            f"The step from t = {self._when.of(w)[0]:g} passed over a point where the two-form dθ of the Lagrangian "
            "θ·v - H is singular. The equations do not determine the motion there, so the rest of the run may mean "
            "nothing. If the true motion keeps clear of that point, reduce h."
        )
