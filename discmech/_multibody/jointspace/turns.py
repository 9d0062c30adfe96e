"""The turns that joints have made, which functions of the bodies read from the discrete states."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Indices
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, If, Program
from ..._compile.tracing.symbol import column, symbols
from ..._model.layout import Layout
from ..._model.model import TracedTerm
from ..monitors import monitor
from ..parametrisations import QUATERNIONS
from ..parts import Parts
from ..wrapping import fast_turns
from .rows import Bodies
from .tree import Group, Tree


def _discrete_states(tree: Tree, layout: Layout, group: Group, count: int) -> View:
    return layout.discrete_states[tree.parts.first_discrete_state[tree.joint[group.links], None] + np.arange(count)]


def set_turns(tree: Tree, layout: Layout, coordinates: View) -> Program:
    """Set the discrete states of the tree's joints, from a field with a row for each freedom."""
    program = []
    for group in tree.groups:
        if fresh := group.mobilizer.joint._discrete_states(symbols(coordinates[group.freedoms].x, (-1,))):
            program += layout.memory.assign({_discrete_states(tree, layout, group, len(fresh)): column(fresh)})
    return program


def count_turns(tree: Tree, layout: Layout, configuration: View) -> Program:
    """Functions of the bodies find a joint's coordinates near its discrete states. Keep those within reach of x."""
    assign, far = layout.memory.assign, layout.memory.field()
    tests, updates = [], []
    for group in tree.groups:
        joint, x = group.mobilizer.joint, configuration[group.configuration].x
        if fresh := joint._discrete_states(symbols(x, (-1,))):
            discrete_states = _discrete_states(tree, layout, group, len(fresh))
            strayed = column(joint._strayed(symbols(x, (-1,)), symbols(discrete_states.x, (-1,))))
            tests.append(assign(add={far: strayed}))
            updates.append(assign({discrete_states: ca.if_else(strayed, column(fresh), discrete_states.x)}))
    return [Clear(far), tests, If(far, updates)] if tests else []


def _counted_by(term: TracedTerm, parts: Parts) -> Indices:
    """The joints whose counts of turns it reads. Their rates need only the cosines and sines that follow those."""
    taps, first = term.taps_read, parts.first_discrete_state
    joints = np.searchsorted(first, taps := taps[taps < first[-1]], side="right") - 1
    return np.asarray(joints[(taps - first[joints]) % 3 == 0])


def watch_turns(bodies: Bodies, h: View, on_bodies: Sequence[TracedTerm] = ()) -> Program:
    """A step must not outrun an angle that is known only from the bodies.

    That holds for the joints outside the tree, and for those that the terms `on_bodies` read within a step.
    """
    tree, layout, q, v = bodies.recursions.tree, bodies.layout, bodies.q, bodies.v
    joints = np.concatenate([np.flatnonzero(~tree.holds), *(_counted_by(term, tree.parts) for term in on_bodies)])
    watch = monitor(tree.parts, QUATERNIONS, fast_turns(tree.parts, np.unique(joints).tolist()))
    peaks = {term: layout.memory.field(len(term.on)) for term in map(layout.bind, watch.terms)}
    if peaks:
        layout.monitors["loose turns"] = lambda w: watch.describe([w[x.slots] for x in peaks.values()])
        layout.monitored += peaks.values()
    return [
        layout.memory.assign(
            {peak: ca.fmax(peak.x, term.at(term.value, q[term.on].x, h.x * v[term.on].x, layout.clock.x))}
        )
        for term, peak in peaks.items()
    ]
