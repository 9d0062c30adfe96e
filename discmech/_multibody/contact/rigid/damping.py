"""Linearly implicit damping. A force f acts as f - D (u⁺ - u), where D = GᵀG is the dissipative part of -∂f/∂u.

Where the links that a force loads lie on one path to the root, h D has the sparsity of the mass matrix, and is added
to it. Any other force gets a soft row in the sweeps for each row of G. Where another force drives the same
freedoms, as friction compensation does, G keeps only the net damping: the rest would act as more mass.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ...._checks import Array, Indices
from ...._compile.ir.memory import View
from ...._compile.ir.program import Clear, Copy, If, Program
from ...._compile.ir.routine import Routine
from ...._compile.tracing.graph import is_finite
from ...._compile.tracing.symbol import SX
from ...._model.bound import BoundTerm
from ...._warnings import listed
from ...jointspace import spatial
from ...jointspace.rows import Bodies
from ...jointspace.tree import Tree
from . import dissipation
from .sweeps import DUAL_REGULARISATION, FORCE, IMPULSE, MORE_SWEEPS, TARGET, Table

#: D is dense, so a force on more bodies than this stays explicit.
_MOST_BODIES = 8


class Damping:
    """Execute `linearise` between filling H and factoring it. It leaves the impulse h D u of what it added in `offset`.

    `loads` then takes the forces from the links' `bias`, less the part that the soft rows give. Those rows have the
    `bodies`, in entries from `first` on.
    """

    def __init__(self, bodies: Bodies, h: View, loads: Program) -> None:
        r, layout = bodies.recursions, bodies.layout
        memory, tree = r.memory, r.tree
        self._bodies, self._h = bodies, h
        terms = [x for x in layout.forces if x.on.shape[1] <= _MOST_BODIES and ca.depends_on(x.value, x.v)]
        self.offset = memory.like(r.u) if terms else None
        #: What it added to the diagonal of H.
        self.added = memory.like(r.u)
        self._before = memory.like(r.velocities)
        driven, damping, driving = memory.field(), memory.like(r.u), memory.like(r.u)
        measure: list[Program] = [Clear(damping), Clear(driving)]
        weaken: list[Program] = []
        add: list[Program] = [Clear(self.added)]
        #: For each term: G by rows, the instances that have soft rows, and the numbers of those.
        self._factors: dict[BoundTerm, tuple[View, Indices, Indices]] = {}
        self._slopes: dict[BoundTerm, View] = {}
        self.linearise: list[Program] = []
        self.loads: list[Program] = [loads]
        entries: list[Indices] = []
        assert layout.model.weights
        for term in terms:
            links, n = tree.link[term.on], 6 * term.on.shape[1]
            D, G, drive = (memory.field(len(links), n * n) for _ in range(3))
            scales = memory.constant(layout.model.weights[0][term.on, :6].reshape(-1, n) ** -0.5)
            # Backwards in time a damper drives the motion, and h D could cancel the mass.
            self.linearise += [memory.assign({D: (h.x > 0) * _slope(bodies, term)})]
            self.linearise.append(Routine(dissipation.factor, D, scales, G, drive, driven))
            nested = np.array([_on_one_path(tree, row) for row in links])
            assert self.offset
            where, sums = (tree.freedoms, tree.links, links, r.frames, r.axes), (r.H, self.added, self.offset)
            measure += [Routine(dissipation.add_diagonal, *where, *x) for x in ((G, damping), (drive, driving))]
            weaken.append(Routine(dissipation.weaken, *where, G, damping, driving))
            add.append(Routine(dissipation.add_to_mass, *where, G, np.flatnonzero(nested), r.u, h, *sums))
            soft = np.flatnonzero(~nested)
            self._factors[term] = G, soft, len(entries) + np.arange(n * len(soft)).reshape(-1, n)
            self._slopes[term] = D
            entries += list(term.on[soft].repeat(n, axis=0))
            if len(soft):
                Gt = G[soft].x.reshape((n, n))
                self.loads += memory.assign(add={r.bias[links[soft]]: -Gt @ (Gt.T @ self._before[links[soft]].x)})
        if self.offset:
            begin: Program = [Clear(self.offset), Clear(driven), Copy(self._before, r.velocities)]
            self.linearise = [begin, self.linearise, If(driven, [measure, weaken]), add]
        self.first: Indices = np.cumsum([0, *map(len, entries)])
        self.bodies: Indices = np.concatenate([self.first[:0], *entries])

    def fill(self, table: Table) -> Program:
        """Set the soft rows, which are the first of the table. From no impulse, a sweep can only take energy away."""
        assign, program = table.rows.memory.assign, []
        for G, soft, rows in self._factors.values():
            if len(soft):
                n = rows.shape[1]
                own = self.first[rows[:, :1]] + np.arange(n * n // 6)
                most = ca.if_else(ca.sum1(ca.fabs(G[soft].x.reshape((n, n)))) > 0, np.inf, 0)
                zero = ca.SX.zeros(1, n)
                values = {
                    table.entries.columns(FORCE, 6)[own]: G[soft].x,
                    table.rows.columns(TARGET, 6)[rows]: ca.vertcat(zero, zero + np.nan, -most, most, zero, zero),
                    table.rows.columns(DUAL_REGULARISATION, 1)[rows]: 1 / self._h.x,
                }
                program += assign(values)
        return program

    def add_work(self, term: BoundTerm, work: View, table: Table) -> Program:
        """Once the links have their new velocities, add the work of the term's implicit part."""
        if term not in self._factors:
            return []
        r, h, (G, soft, rows) = self._bodies.recursions, self._h.x, self._factors[term]
        n = rows.shape[1]

        def add(instances: Indices, swept: SX | None) -> Program:
            links, factor = r.tree.link[term.on[instances]], G[instances].x.reshape((n, n)).T
            before, after = (factor @ field[links].x for field in (self._before, r.velocities))
            impulse = h * before + (-h * after if swept is None else swept)
            return r.memory.assign(add={work[instances]: ca.dot(impulse, before + after) / 2})

        nested = np.setdiff1d(np.arange(len(G)), soft)
        return [
            add(nested, None) if len(nested) else [],
            add(soft, table.rows.columns(IMPULSE, 1)[rows].x) if len(soft) else [],
        ]

    def watch(self, table: Table, spurious: View) -> Program:
        """After `add_work`: take from `spurious` the work of explicit gyroscopic forces, and check the soft rows."""
        r, layout, h = self._bodies.recursions, self._bodies.layout, self._h.x
        assert layout.model.weights
        program, shortfalls = [], []
        for term, (G, soft, rows) in self._factors.items():
            links, n = r.tree.link[term.on], rows.shape[1]
            D, before = self._slopes[term].x.reshape((n, n)), self._before[links].x
            work = h / 4 * ca.dot(r.velocities[links].x, (D - D.T) @ before)  # factoring left minus the skew part
            program += r.memory.assign(add={spurious: ca.if_else(is_finite(work), -work, 0)})
            if len(soft):
                V, shortfall = r.velocities[links[soft]].x, r.memory.field(len(soft), 2)
                speeds = G[soft].x.reshape((n, n)).T @ V
                masses = r.memory.constant(layout.model.weights[0][term.on[soft], :6].reshape(-1, n)).x
                noise = r.memory.constant(np.array([[r.gravity @ r.gravity]])).x * h**2 * ca.sum1(masses[::6])
                taken = -ca.dot(table.rows.columns(IMPULSE, 1)[rows].x, speeds)
                floor = ca.fmax(shortfall.x[1], noise + 1e-9 * ca.dot(V, masses * V))
                program += r.memory.assign(
                    {shortfall: ca.vertcat(shortfall.x[0] + h / 2 * ca.sumsqr(speeds) - taken, floor)}
                )
                shortfalls.append((term, soft, shortfall))

        def describe(w: Array) -> str | None:
            names = [term.name(k) for term, soft, x in shortfalls for k in soft[np.greater(*w[x.slots].T)]]
            if not names:
                return None
            return (
                f"The sweeps did not converge, and gave less than half the damping of {listed(names)}. "
                f"Keep more joints `reduced`. {MORE_SWEEPS}."
            )

        layout.monitors["weak damping"] = describe
        return program


def _slope(bodies: Bodies, term: BoundTerm) -> SX:
    """Minus the derivative of the forces on a term's links by the velocities of those links."""
    force = bodies.wrenches(term.on, term.value)
    twists, v = ca.SX.sym("twists", force.numel()), []
    poses = bodies.q[term.on].x.reshape((7, -1))
    origins = bodies.recursions.frames[bodies.recursions.tree.link[term.on]].x.reshape((16, -1))[:3, :]
    for k, twist in enumerate(ca.vertsplit(twists, 6)):
        V = spatial.shift(poses[:3, k] - origins[:, k]) @ twist
        v += [V[:3], spatial.product(V[3:], poses[3:, k]) / 2]
    return bodies.at(term, -ca.jacobian(ca.jtimes(force, term.v, ca.vertcat(*v)), twists))


def _on_one_path(tree: Tree, links: Indices) -> bool:
    link, others = int(links.max()), set(links.tolist()) - {-1}
    while others and link >= min(others):
        others.discard(link)
        link = int(tree.parent[link])
    return not others
