"""The exact Jacobian of equations in stages.

Derivatives are taken for one stage and stored for each. A block of the matrix is a weighted sum of those, and each pair
of stages is an instance of one kernel. So no kernel grows with the square of the number of stages.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..._compile.ir.memory import View
from ..._compile.ir.program import Program
from ..._compile.tracing.symbol import SX
from ..elements import Element, Multipliers, Unknowns
from ..jacobian import AUGMENTATION, TILE, Jacobian
from ..ordering import minimum_degree
from .equations import ConstraintSlopes, Slopes, StagedEquations

#: Stages of a narrow block share a node up to this size, since a tile of a few numbers wastes its call.
_NODE = 6


def _regrouped(field: View, rows: int) -> View:
    width = field.size // rows
    return View(field.memory, field.start, width, field.start + width * np.arange(rows)[:, None])


class _Stored:
    """The nonzeros of some matrices at each stage, for each instance of an element."""

    def __init__(self, equations: StagedEquations, slopes: Slopes, matrices: Sequence[SX]) -> None:
        self._replicas, self._patterns = equations.replicas, [matrix.sparsity() for matrix in matrices]
        numbers = ca.vertcat(*(ca.sparsity_cast(x, ca.Sparsity.dense(x.nnz())) for x in matrices))
        self._field = field = self._replicas.field(len(slopes.on), numbers.numel())
        self.program = self._replicas(field.memory.assign({field: numbers}, name=slopes.name))

    def read(self, instances: Indices) -> list[list[SX]]:
        """Each matrix at each stage."""
        ends = np.cumsum([0, *(pattern.nnz() for pattern in self._patterns)]).tolist()
        tables = ca.vertsplit(self._replicas.columns(self._field[instances]), ends)
        return [[ca.SX(pattern, x) for x in ca.horzsplit(t)] for pattern, t in zip(self._patterns, tables, strict=True)]


class StagedJacobian(Jacobian):
    """The unknowns are ordinary fields, whose rows hold one stage after another.

    Each node is a group of stages of one of the nodes of `diagonal`, which is the matrix of a single stage.
    """

    def __init__(
        self, unknowns: Unknowns, multipliers: Sequence[Multipliers], equations: StagedEquations, diagonal: Jacobian
    ) -> None:
        self._equations, self._diagonal, stages = equations, diagonal, equations.replicas.count
        room = min([_NODE // equations.x.width, *(TILE // group.x.width for group in equations.multipliers)])
        self._together = max(n for n in range(1, max(room, 1) + 1) if stages % n == 0)
        self._groups = groups = stages // self._together

        def by_groups(field: View) -> View:
            return _regrouped(field, groups * len(field))

        def repeated(field: View) -> View:
            return field[np.arange(len(field)).repeat(groups)]

        shift = unknowns.regularisation and repeated(unknowns.regularisation)
        grouped = Unknowns(by_groups(unknowns.x), repeated(unknowns.weight), repeated(unknowns.inverse), shift)
        self._grouped = [
            Multipliers(
                by_groups(y.x),
                independent=None if y.independent is None else y.independent.repeat(groups),
                augmented=y.augmented,
                least_scales=y.least_scales and repeated(y.least_scales),
            )
            for y in multipliers
        ]
        self._stores: list[Program] = []
        super().__init__(unknowns.x.memory, grouped, self._grouped, self._elements())
        for fields in (self.residuals, self.scales):
            fields |= {start: _regrouped(field, len(field) // groups) for start, field in fields.items()}
        for start, field in self._dual_regularisation.items():
            self._dual_regularisation[start] = field[np.arange(0, len(field), groups)]
        self.derivatives: Program = self._stores
        constraints = (x for x in equations.slopes if isinstance(x, ConstraintSlopes))
        self.reads_multipliers = any(matrix.nnz() for x in constraints for _, matrix in x.by_unknowns)

    def _elements(self) -> Iterator[Element]:
        for slopes in self._equations.slopes:
            couplings = [(weights, matrix) for weights, matrix in slopes.by_unknowns if matrix.nnz()]
            if isinstance(slopes, ConstraintSlopes):
                each = np.eye(self._equations.replicas.count)
                couplings += [slopes.by_multipliers, (each[:, :, None] * each, slopes.normals)]
            if any(matrix.nnz() for _, matrix in couplings) or isinstance(slopes, ConstraintSlopes):
                stored = _Stored(self._equations, slopes, [matrix for _, matrix in couplings])
                self._stores.append(stored.program)
                yield from self._linear_elements(slopes, stored, [weights for weights, _ in couplings])

    def _linear_elements(self, slopes: Slopes, stored: _Stored, weights: Sequence[Array]) -> Iterator[Element]:
        groups, x = self._groups, self._unknowns.x

        def stages(view: View, group: Indices) -> View:
            return view[slopes.on[instance] * groups + group[:, None]]

        if isinstance(slopes, ConstraintSlopes):
            multipliers = self._grouped[slopes.group]
            instance, row = np.indices((len(slopes.on), groups)).reshape(2, -1)
            u, y = stages(x, row), multipliers.x
            values = self._product(weights[-1], row, row, stored.read(instance)[-1], u.x, x.width, y.width)
            yield Element({u: ca.SX(u.x.numel(), 1), y: values}, lambda k: slopes.name(k // groups))

        instance, row, column = np.indices((len(slopes.on), groups, groups)).reshape(3, -1)
        u, matrices = stages(x, column), stored.read(instance)
        total, reads = ca.SX(u.x.numel(), 1), [u]
        if isinstance(slopes, ConstraintSlopes):
            reads.append(y := multipliers.x[instance * groups + column])
            *matrices, reactions, normals = matrices
            change = y.x
            if multipliers.augmented:
                values = self._product(weights[-1], column, column, normals, u.x, x.width, y.width)
                change = change + AUGMENTATION / self.scales[y.start][y.rows].x * values
            total += self._product(weights[-2], row, column, reactions, change, y.width, x.width)
        for C, matrix in zip(weights, matrices, strict=False):
            total += self._product(C, row, column, matrix, u.x, x.width, x.width)
        residuals = {view: ca.SX(view.x.numel(), 1) for view in reads} | {stages(x, row): total}
        yield Element(residuals, lambda k: slopes.name(k // groups**2))

    def _product(
        self, C: Array, row: Indices, column: Indices, H: Sequence[SX], vector: SX, width: int, height: int
    ) -> SX:
        """The block of a coupling for those groups of stages, times a vector. Its tiles have that width and height."""
        n, groups = self._together, self._groups
        table = C.reshape(groups, n, groups, n, -1).swapaxes(1, 2).reshape(groups**2, -1)
        used = table[np.unique(row * groups + column)].any(axis=0).reshape(n, n, -1)
        weights = self._unknowns.x.memory.constant(table)[row * groups + column].x.reshape((len(H), -1))
        parts = [ca.vec(x) for x in ca.vertsplit(vector.reshape((width, -1)), width // n)]
        results = [ca.SX(H[0].size1(), 1) for _ in range(n)]
        for k, m in np.argwhere(used.any(axis=2)).tolist():
            results[k] += sum(weights[j, k * n + m] * H[j] for j in np.flatnonzero(used[k, m]).tolist()) @ parts[m]
        return ca.vec(ca.vertcat(*(x.reshape((height // n, -1)) for x in results)))

    def _order(self) -> Sequence[int]:
        """The order of a single stage's nodes, each with all its stages."""
        single, first = np.empty(len(self.sizes), dtype=np.int64), 0
        for nodes in self._nodes.values():
            rows, cuts = len(nodes) // self._groups, nodes.shape[1]
            single[nodes] = first + np.arange(rows * cuts).reshape(rows, cuts).repeat(self._groups, axis=0)
            first += rows * cuts
        edges = set(map(tuple, single[np.array(list(self.patterns))].tolist()))
        after: Mapping[int, set[int]] = self._diagonal._precedence()
        place = np.argsort(minimum_degree(first, sorted(edges), after))
        order: list[int] = np.argsort(place[single], kind="stable").tolist()
        return order
