"""What is recorded at a saved time, as a program that fills one row of a table."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.backend.executable import Executable
from .._compile.ir.failures import Failure, NotFinite
from .._compile.ir.memory import View, slots_of
from .._compile.ir.program import Clear, If, Program, Stop, not_finite
from .._compile.passes.tuning import TieredExecutable
from .._compile.tracing.graph import is_finite
from .._dynamics.formulation import add_scalar, add_vector
from .._methods.scheme import Scheme
from .._model.model import Memo
from .._results.records import ACCELERATIONS, Key

#: The energy at rest, by which a run's energy error is judged. No trajectory keeps it.
POTENTIAL: Key = ("private", "potential")


class Outputs:
    """After `execute`, the workspace's slots `columns` hold a row. `places` says which part of it is what.

    The multipliers and reports are left out unless `multipliers` is set, and have least norm if `redundant`.
    """

    def __init__(self, scheme: Scheme, *, multipliers: bool, redundant: bool) -> None:
        layout, dynamics, memory = scheme.layout, scheme.dynamics, scheme.memory
        model, assign, native = layout.model, memory.assign, scheme.native
        self.places: dict[Key, tuple[slice, tuple[int, ...]]] = {}
        self.columns = np.zeros(0, dtype=np.int64)
        self.cache = Memo()
        #: What each column of the work counts towards.
        self.work = model.work
        #: The name of the array that makes a state with q.
        self.fibre = "p" if model.hamiltonian else "v"

        p, total, error, invalid = layout.coordinates(), memory.field(), memory.field(), memory.field()
        program: list[Program] = [
            [Clear(p), Clear(total), Clear(error)],
            add_vector(p, dynamics.formulation.momentum()),
            add_scalar(total, native.formulation.energy()),
        ]
        for term in layout.all_constraints:
            program.append(
                assign({error: ca.fmax(error.x, ca.norm_inf(dynamics.at(term, term.value)))}, name=term.name)
            )
        diagnostics = list(program)

        def explain(w: Array) -> Failure:
            error.of(w)[:] = 0
            return NotFinite(not_finite(diagnostics, w) or "the energy")

        program += [assign({invalid: 1 - is_finite(total.x + error.x)}), Stop(invalid, explain)]
        for name, field in (("q", dynamics.q), ("v", dynamics.v), ("p", p)):
            self._place(("", name), [field], model.shape)
        self._place(("", "energy"), [total], ())
        self._place(("", "constraint_error"), [error], ())
        potential = memory.field()
        program += [Clear(potential), add_scalar(potential, native.formulation.potential())]
        self._place(POTENTIAL, [potential], ())

        for name, terms in model.symmetries.items():
            J = memory.field(1, model.generators(name))
            program.append(Clear(J))
            for term in map(layout.bind, terms):
                generators = dynamics.at(term, term.value).reshape((term.q.numel(), -1))
                program.append(assign(add={J: generators.T @ p[term.on].x}))
            self._place(("momentum", name), [J], (J.width,) if J.width > 1 else ())

        if multipliers:
            self._place(("", "multipliers"), dynamics.y, (sum(y.size for y in dynamics.y),))
        if multipliers and dynamics.y:
            # At a singular position they may not exist. That is no reason to end a run whose steps do.
            unknown = [assign({y: np.nan}) for y in dynamics.y]
            if model.mechanism:
                self._place(ACCELERATIONS, [dynamics.x], model.shape)
                unknown.append(assign({dynamics.x: np.nan}))
            solves = [dynamics.accelerate(after_projection=scheme.consistent)]
            solves += [dynamics.least_norm] if redundant else []
            find: Program = [[solve.program, If(solve.check.flag, unknown)] for solve in solves]
            program.append(dynamics.on_constraints(find) if redundant and not scheme.consistent else find)
        if scheme.reported_work:
            self._scatter(
                ("forces", "work"),
                {field: term.traced.accounts for term, field in scheme.reported_work.items() if term.traced},
            )
        for key, discrete_states in model.readouts.items():
            self._place(key, [layout.discrete_states], discrete_states.shape, discrete_states.ravel())
        for name, entries in model.auxiliary.places.items():
            self._place(("auxiliary", name), [layout.z], entries.shape, entries.ravel())
        for key, field in scheme.readouts.items() if multipliers else ():
            self._place(key, [field], field.slots.shape)
        for key, reports in model.reports.items() if multipliers else ():
            shares = {}
            for report in reports:
                term = layout.bind(report.traced)
                value = dynamics.at(term, term.value)
                if report.times:
                    y = dynamics.y[model.all_constraints.index(report.times)]
                    value = value.reshape((y.width, -1)).T @ y.x
                field = memory.field(*report.columns.shape)
                shares[field] = report.columns
                program.append(assign({field: value}))
            self._scatter(key, shares)
        self.program: Program = [scheme.observe, program]
        self.execute = TieredExecutable(self.program)
        update = native.layout.update(native.q)
        self._monitors = native.layout.monitors
        self._last_look = Executable(update, unoptimised=True) if self._monitors else None

    def warnings(self, w: Array, exempt: Collection[str]) -> list[str]:
        """What the monitors say of a run, on the workspace in which its last row was found."""
        if not self._last_look:
            return []
        w = w.copy()
        self._last_look(w)
        return [text for topic, read in self._monitors.items() if topic not in exempt and (text := read(w))]

    def _scatter(self, key: Key, shares: Mapping[View, Any]) -> None:
        """Place one array, given the columns of it that each field holds."""
        order = np.argsort(np.concatenate([np.zeros(0), *(columns.ravel() for columns in shares.values())]))
        self._place(key, list(shares), (len(order),), order)

    def _place(self, key: Key, fields: list[View], shape: tuple[int, ...], order: Any = slice(None)) -> None:
        first = len(self.columns)
        self.columns = np.concatenate([self.columns, slots_of(fields)[order]])
        self.places[key] = slice(first, len(self.columns)), shape
