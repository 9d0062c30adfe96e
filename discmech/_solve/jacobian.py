"""Differentiate the elements, and assemble and factor their Jacobian.

The matrix is [[A, B], [G, 0]], with the multipliers last. Three shifts let it be factored without
pivoting. They change the matrix only, never the residual, so Newton's limit is exact.

- The primal regularisation of A's diagonal covers unknowns that have no weight of their own.
- The augmented-Lagrangian term A += 4 B D⁻¹ G, with D = diag(G W⁻¹ Gᵀ), covers an A that is singular across the
  equations. It changes only the multipliers' correction, by 4 D⁻¹ times their residual. `substitute` puts that back.
- The dual regularisation -1e-13 D on the zero block covers redundant equations.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import casadi as ca
import numpy as np

from .._checks import Indices
from .._compile.ir.memory import Memory, Namer, View
from .._compile.ir.program import Clear, Program
from .._compile.tracing.graph import is_finite
from .._compile.tracing.symbol import SX, stacked
from .elements import Element, Multipliers, SecondaryUnknowns, Unknowns
from .elimination import Elimination
from .ordering import minimum_degree

DUAL_REGULARISATION = 1e-13
#: Enough to outweigh a diagonal entry that is as negative as the weight is positive.
AUGMENTATION = 4.0
#: A wider row of unknowns is cut into nodes of this size, which bounds the size of the kernels.
TILE = 12
#: A node with more multipliers than this does not hold them back, or they would all become coupled.
_HUB = 8


def along(values: View, view: View) -> SX:
    """The entries of the field `values` that go with the unknowns in `view`."""
    rows = values[view.rows].x.reshape((values.width, -1))
    return ca.vec(ca.repmat(rows, view.width // values.width, 1))


def slopes(values: Sequence[SX], views: Sequence[View], *, rough: bool) -> SX:
    """The derivative of the values by the views. If `rough`, an entry that is not finite counts as zero."""
    matrix = ca.jacobian(stacked(values), stacked([view.x for view in views]))
    return ca.project(ca.if_else(is_finite(matrix), matrix, 0), matrix.sparsity()) if rough else matrix


@dataclass(frozen=True)
class _Tile:
    """An element's share of one tile, and the tile's row and column node for each instance."""

    rows: Indices
    columns: Indices
    entries: SX


class Jacobian:
    """`factor` evaluates and factors the matrix. `substitute` then solves in place in the `residuals`.

    `residuals` and `scales` (the diagonal of D) are fields, keyed by the start of the field of unknowns
    that they go with.
    """

    def __init__(
        self,
        memory: Memory,
        unknowns: Unknowns,
        multipliers: Sequence[Multipliers],
        elements: Iterable[Element],
    ) -> None:
        self._unknowns = unknowns
        self._multipliers = {group.x.start: group for group in multipliers if not isinstance(group, SecondaryUnknowns)}
        self.secondary = [group for group in multipliers if isinstance(group, SecondaryUnknowns)]
        fields = [unknowns.x, *(group.x for group in multipliers)]
        start = memory.size
        self.residuals = {field.start: memory.like(field) for field in fields}
        self.all_residuals = memory.span(start, memory.size - start)
        self.scales = {group.x.start: memory.like(group.x) for group in multipliers}
        self._dual_regularisation: dict[int, View] = {}
        for group in self._multipliers.values():
            firm = np.zeros(len(group.x), dtype=bool) if group.independent is None else group.independent
            if not firm.all():
                self._dual_regularisation[group.x.start] = memory.constant(
                    np.where(firm, 0.0, DUAL_REGULARISATION)[:, None]
                )

        #: Whether no shift is left in what `substitute` applies.
        self.exact = unknowns.regularisation is None and not self._dual_regularisation

        self.sizes: list[int] = []
        self._nodes: dict[int, Indices] = {}
        vectors: list[int] = []
        for field in fields:
            cuts = np.arange(0, field.width, TILE)
            self._nodes[field.start] = len(vectors) + np.arange(len(field) * len(cuts)).reshape(len(field), -1)
            self.sizes += np.minimum(TILE, field.width - cuts).tolist() * len(field)
            vectors += (self.residuals[field.start].offsets + cuts).ravel().tolist()

        #: Whether the matrix depends on the multipliers' values.
        self.reads_multipliers = False
        parts: list[tuple[list[_Tile], dict[View, SX], Namer | None]] = []
        for element in elements:
            matrix, scales = self._differentiate(element)
            parts.append((self._cut(matrix, list(element.residuals)), scales, element.name))
        if unknowns.regularisation is not None:
            parts.append((self._cut(ca.diag(along(unknowns.regularisation, unknowns.x)), [unknowns.x]), {}, None))

        self.patterns: dict[tuple[int, int], int] = defaultdict(int)
        for tile in (tile for tiles, _, _ in parts for tile in tiles):
            pattern = sum(1 << entry for entry in tile.entries.row())
            for pair in zip(tile.rows.tolist(), tile.columns.tolist(), strict=True):
                self.patterns[pair] |= pattern
        self.plan = plan = Elimination(
            memory, self.sizes, vectors, self.patterns, self._order(), self._nodes[unknowns.x.start].size
        )

        self.assemble: Program = [
            Clear(plan.storage),
            [
                memory.assign(scales, add={self._target(tile): tile.entries for tile in tiles}, name=name)
                for tiles, scales, name in parts
            ],
            [memory.assign({self.scales[z.x.start]: ca.if_else(z.size.x > 0, z.size.x**2, 1)}) for z in self.secondary],
        ]
        self.factor: Program = [self.assemble, plan.factor]
        before, after = [], []
        for field in (group.x for group in multipliers if group.augmented):
            residual, kept = self.residuals[field.start], memory.like(field)
            before += memory.assign({kept: AUGMENTATION * residual.x / self.scales[field.start].x})
            after += memory.assign(add={residual: kept.x + AUGMENTATION * self.dual_regularisation(field) * residual.x})
        self.substitute: Program = [before, plan.substitute, after]

    def factor_damped(self, damping: SX) -> Program:
        """As `factor`, with that multiple of the weights added to the diagonal of A."""
        x = self._unknowns.x
        tiles = self._cut(ca.diag(damping * along(self._unknowns.weight, x)), [x])
        shift = x.memory.assign(add={self._target(tile): tile.entries for tile in tiles})
        return [self.assemble, shift, self.plan.factor]

    def _target(self, tile: _Tile) -> View:
        storage, pairs = self.plan.storage, zip(tile.rows.tolist(), tile.columns.tolist(), strict=True)
        offsets = np.array([self.plan.offsets[pair] for pair in pairs])
        return View(storage.memory, storage.start, tile.entries.numel(), offsets[:, None])

    def dual_regularisation(self, view: View) -> SX:
        """The dual regularisation of each instance in a view of some multipliers."""
        return (
            self._dual_regularisation[view.start][view.rows].x if view.start in self._dual_regularisation else ca.SX(0)
        )

    def _differentiate(self, element: Element) -> tuple[SX, dict[View, SX]]:
        """The element's shifted matrix, and the scales of its multipliers' equations."""
        views = list(element.residuals)
        matrix = slopes(list(element.residuals.values()), views, rough=element.rough)
        group = self._multipliers.get(views[-1].start)
        if group is None:
            return matrix, {}
        primary, dual = views
        self.reads_multipliers |= ca.depends_on(matrix, dual.x)
        n = primary.x.numel()
        A, B, G = matrix[:n, :n], matrix[:n, n:], matrix[n:, :n]
        scale = ca.densify((G * G) @ along(self._unknowns.inverse, primary))
        if group.least_scales:
            scale = ca.fmax(scale, along(group.least_scales, dual))
        scale = ca.if_else(scale > 0, scale, 1)
        if group.augmented:
            A = A + B @ (ca.diag(AUGMENTATION / scale) @ G)
        shift = -self.dual_regularisation(dual) * scale
        return ca.blockcat(A, B, G, ca.diag(shift)), {self.scales[dual.start][dual.rows]: scale}

    def _cut(self, matrix: SX, views: Sequence[View]) -> list[_Tile]:
        nodes: list[Indices] = []
        place: list[tuple[int, int]] = []  # for each unknown of an instance: its node, and its index there
        for view in views:
            for rows in view.rows.T:
                place += [(len(nodes) + i // TILE, i % TILE) for i in range(view.width)]
                nodes += list(self._nodes[view.start][rows].T)
        matrix = ca.sparsify(matrix)
        grouped: dict[tuple[int, int], dict[int, SX]] = defaultdict(dict)
        for row, column, value in zip(*matrix.sparsity().get_triplet(), cast(list[SX], matrix.nonzeros()), strict=True):
            (a, i), (b, j) = place[row], place[column]
            grouped[a, b][i * self.sizes[nodes[b][0]] + j] = value
        tiles = []
        for (a, b), entries in grouped.items():
            length, index = self.sizes[nodes[a][0]] * self.sizes[nodes[b][0]], sorted(entries)
            sparsity = ca.Sparsity(length, 1, [0, len(index)], index)
            tiles.append(_Tile(nodes[a], nodes[b], ca.SX(sparsity, stacked([entries[i] for i in index]))))
        return tiles

    def _order(self) -> Sequence[int]:
        return minimum_degree(len(self.sizes), self.patterns, self._precedence())

    def _precedence(self) -> dict[int, set[int]]:
        """The nodes that must go before each node of multipliers, whose pivot is zero until they have."""
        blocks = self._nodes[self._unknowns.x.start]
        touched: dict[int, set[int]] = defaultdict(set)
        free = {node for group in self.secondary for node in self._nodes[group.x.start].ravel().tolist()}
        for pair in self.patterns:
            if min(pair) < blocks.size <= max(pair) and max(pair) not in free:
                touched[max(pair)].add(min(pair))
        load = Counter(node for nodes in touched.values() for node in nodes)
        after = {}
        for k, nodes in touched.items():
            limit = max(_HUB, min(load[node] for node in nodes))
            # A block that is cut into several nodes is dense anyway, so it counts as no hub.
            after[k] = {node for node in nodes if load[node] <= limit or blocks.shape[1] > 2}
        for start, group in self._multipliers.items():
            if group.independent is not None and group.anchor is not None:
                for instance in np.flatnonzero(group.independent):
                    for k in self._nodes[start][instance].tolist():
                        after[k] = set(blocks[group.anchor[instance]].tolist())
        return after
