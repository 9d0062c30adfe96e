"""A model placed in a workspace, so that its terms can be written into programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.ir.memory import Memory, View
from .._compile.ir.program import Program
from .._compile.tracing.symbol import SX
from .._errors import ModelError
from .._solve.elements import Multipliers
from .bound import BoundTerm
from .jumps import JumpMonitor, may_jump
from .model import Model, Monitor, TracedTerm

#: The most coordinates over which separate terms are merged into one function.
_MERGE_LIMIT = 300


class PathMonitor(Protocol):
    """Keeps in its `fields` what it needs of each position. Called on the last workspace, it gives any warning."""

    fields: list[View]

    def follow(self, q: View) -> Program: ...

    def __call__(self, w: Array) -> str | None: ...


@dataclass(frozen=True)
class PeakReader:
    """One of the model's monitors, with the fields of its terms' largest values. It gives warnings from a workspace."""

    monitor: Monitor
    peaks: Sequence[View]

    def __call__(self, w: Array) -> str | None:
        return self.monitor.describe([w[peak.slots] for peak in self.peaks])

    def of_derivatives(self, w: Array) -> str | None:
        describe = self.monitor.of_derivatives
        return describe([w[peak.slots] for peak in self.peaks]) if describe else None


class Layout:
    """A workspace that holds a model's parameters and discrete states: a new one, or that of the layout `beside`."""

    def __init__(self, model: Model, beside: Layout | None = None) -> None:
        self.model = model
        self.memory: Memory = beside.memory if beside else Memory()
        self.shared: View = beside.shared if beside else self.memory.field(1, max(model.shared, 1))
        self.discrete_states: View = beside.discrete_states if beside else self.memory.field(model.discrete_states)
        #: The auxiliary states at the point where terms are evaluated.
        self.z: View = beside.z if beside else self.memory.field(len(model.auxiliary))
        #: The fields that a new workspace fills with their initial values: that one, and any that a scheme carries.
        self.initial_z: list[View] = beside.initial_z if beside else [self.z] * bool(model.auxiliary)
        #: The time that updates see.
        self.clock = self.memory.field()
        #: By topic, what reads a workspace at the end of its run, and gives a warning if one is due. A scheme may add
        #: its own, with fields that it does not carry.
        self.monitors: dict[str, Callable[[Array], str | None]] = {}
        #: The fields that they read. A step that is undone must put these back.
        self.monitored: list[View] = []
        self._attached: list[PathMonitor] = []
        self._folds: dict[View, Callable[[SX, SX], SX]] = {}
        self._own: dict[TracedTerm, View] = {}
        self.lagrangian, self.constraints, self.forces = (
            [self.bind(term) for term in terms] for terms in (model.lagrangian, model.constraints, model.forces)
        )
        self.velocity_constraints = [self.bind(term) for term in model.velocity_constraints]
        self.all_constraints = [*self.constraints, *self.velocity_constraints]

    def bind(self, term: TracedTerm, size: int | None = None) -> BoundTerm:
        """`size` is that of its blocks, if they are not the model's."""
        if term.own.size and term not in self._own:
            self._own[term] = self.memory.constant(term.own)
        bound = BoundTerm(size or self.model.size, term.on, term.name, term)
        bound.z = None if term.auxiliary is None else self.z[term.auxiliary]
        bound.value = self._call(term, bound.q, bound.v, bound.t, np.arange(len(term.on)), bound.z)
        return bound

    def _call(self, term: TracedTerm, q: SX, v: SX, t: SX, instances: Indices, z: View | None) -> SX:
        own = self._own[term][instances].x if term.own.size else ca.SX(0, 1)
        if term.taps is not None and (held := term.taps.shape[1] - (0 if z is None else z.x.numel())):
            own = ca.vertcat(own, self.discrete_states[term.taps[instances, :held]].x)
        if z is not None:
            own = ca.vertcat(own, z.x)
        shared = self.shared.x[: self.model.shared, :]
        sparse = ca.SX(own)
        for k in term.structural_zeros:
            sparse[k] = 0
        value = term.function(q, v, t, shared, sparse)
        # A value that is left with no symbol of its instance would be counted only once.
        return value if ca.depends_on(value, ca.vertcat(q, v)) else term.function(q, v, t, shared, own)

    @cached_property
    def powers(self) -> dict[BoundTerm, SX]:
        """The power of each term whose work is reported. A constraint's is for each unit of its multipliers."""
        powers = {term: -ca.jacobian(term.value, term.t) for term in self.lagrangian}
        powers |= {term: term.offset for term in self.all_constraints}
        powers |= {term: ca.dot(term.value, term.v) for term in self.forces}
        return {term: power for term, power in powers.items() if term.traced and term.traced.accounts is not None}

    def update(self, q: View) -> Program:
        """Bring the discrete states up to the position q, at the time in `clock`, and show it to the monitors."""
        calls: list[Program] = []
        for traced in self.model.updates:
            assert traced.taps is not None
            term = self.bind(traced)
            value = term.at(term.value, q[term.on].x, None, self.clock.x)
            calls += self.memory.assign({self.discrete_states[traced.taps]: value})
        for term, peak in self.peaks:
            value = term.at(term.value, q[term.on].x, None, self.clock.x)
            calls += self.memory.assign({peak: self._folds[peak](peak.x, value)})
        if "jumps" not in self.monitors and (terms := [x for x in self.lagrangian if x.traced and may_jump(x.traced)]):
            self.attach("jumps", JumpMonitor(terms, self.coordinates(), self.clock))
        return [calls, [monitor.follow(q) for monitor in self._attached]]

    def attach(self, topic: str, monitor: PathMonitor) -> None:
        """Show it the position at every later `update`."""
        self.monitors[topic] = monitor
        self.monitored += monitor.fields
        self._attached.append(monitor)

    @cached_property
    def peaks(self) -> list[tuple[BoundTerm, View]]:
        """Each term of the model's monitors, and the field of its largest values."""
        found: list[tuple[BoundTerm, View]] = []
        for topic, monitor in self.model.monitors.items():
            peaks = [self.memory.field(len(term.on), term.width) for term in monitor.terms]
            found += zip(map(self.bind, monitor.terms), peaks, strict=True)
            self.monitored += peaks
            self._folds |= dict.fromkeys(peaks, monitor.fold)
            if peaks:
                self.monitors[topic] = PeakReader(monitor, peaks)
        return found

    def coordinates(self, vectors: int = 1) -> View:
        """A new field with a row for each block, which holds that many vectors in its coordinates."""
        return self.memory.field(self.model.blocks, vectors * self.model.size)

    def split(self, x: SX, vectors: int) -> list[SX]:
        """Each vector over some blocks, from their rows of such a field."""
        size = self.model.size
        return [ca.vec(rows) for rows in ca.vertsplit(x.reshape((vectors * size, -1)), size)]

    def join(self, vectors: Iterable[SX]) -> SX:
        """The inverse of `split`."""
        return ca.vec(ca.vertcat(*(vector.reshape((self.model.size, -1)) for vector in vectors)))

    def multipliers(self, term: BoundTerm, stages: int = 1, *, augmented: bool) -> Multipliers:
        """New unknowns for a constraint."""
        assert term.traced
        field = self.memory.field(len(term.on), stages * term.value.numel())
        least = None if term.traced.least_scales is None else self.memory.constant(term.traced.least_scales)
        return Multipliers(field, term.traced.independent, term.traced.anchor, augmented, least)

    def merge(self, terms: Sequence[BoundTerm], name: str, *, vector: bool = False) -> BoundTerm:
        """The sum of the terms as one function of all blocks. `vector` is for values shaped like q."""
        blocks, size = self.model.blocks, self.model.size
        if len(terms) == 1 and np.array_equal(terms[0].on, [np.arange(blocks)]):
            return terms[0]
        if blocks * size > _MERGE_LIMIT:
            raise ModelError(
                f"This method needs {name} as one function, and the limit for that is {_MERGE_LIMIT} "
                f"coordinates; the system has {blocks * size}. 'del' and 'rattle' work term by term."
            )
        whole = BoundTerm(size, np.arange(blocks)[None], lambda _: name)
        whole.value = ca.SX.zeros(blocks * size if vector else 1)
        for term in terms:
            assert term.traced
            for instance, row in enumerate(term.on):
                index = (row[:, None] * size + np.arange(size)).ravel().tolist()
                z = None if term.z is None else self.z[term.z.rows[[instance]]]
                value = self._call(term.traced, whole.q[index], whole.v[index], whole.t, np.array([instance]), z)
                whole.value[index if vector else 0] += value
        return whole

    def workspace(self, shared: Array) -> Array:
        w, count = self.memory.workspace(shared.shape[1:]), self.model.shared
        self.shared.of(w)[:count], self.discrete_states.of(w)[:] = shared[:count], shared[count:]
        for field in self.initial_z:
            field.of(w)[:] = shared[count:][self.model.auxiliary.among_discrete_states]
        return w
