"""The turns that joints have made, which functions of the bodies read from the discrete states."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, If, Program
from ..._compile.tracing.symbol import column, symbols
from ..._model.layout import Layout
from ..monitors import monitor
from ..parametrisations import QUATERNIONS
from ..wrapping import fast_turns
from .rows import Bodies
from .tree import Tree


def count_turns(tree: Tree, layout: Layout, configuration: View) -> Program:
    """Functions of the bodies find a joint's coordinates near its discrete states. Keep those within reach of x."""
    assign, far = layout.memory.assign, layout.memory.field()
    tests, updates = [], []
    for group in tree.groups:
        joint, x = group.mobilizer.joint, configuration[group.configuration].x
        if fresh := joint._discrete_states(symbols(x, (-1,))):
            first = tree.parts.first_discrete_state[tree.joint[group.links], None]
            discrete_states = layout.discrete_states[first + np.arange(len(fresh))]
            strayed = column(joint._strayed(symbols(x, (-1,)), symbols(discrete_states.x, (-1,))))
            tests.append(assign(add={far: strayed}))
            updates.append(assign({discrete_states: ca.if_else(strayed, column(fresh), discrete_states.x)}))
    return [Clear(far), tests, If(far, updates)] if tests else []


def watch_turns(bodies: Bodies, h: View) -> Program:
    """The angles of the joints outside the tree are known only from their bodies, so a step must not outrun them."""
    tree, layout, q, v = bodies.recursions.tree, bodies.layout, bodies.q, bodies.v
    watch = monitor(tree.parts, QUATERNIONS, fast_turns(tree.parts, np.flatnonzero(~tree.holds).tolist()))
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
