"""The part of a rule that is made of gradients of L, as in a force-gradient method.

The square of a gradient couples each term to its neighbours. But with the gradients y as further unknowns of a step,
the part is a sum φ = Σ φᵦ(q, y) over the blocks, and each term of L adds its own (∂y/∂q)ᵀ ∂φ/∂y to the derivative.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..._compile.ir.memory import View
from ..._compile.tracing.graph import evaluate
from ..._compile.tracing.symbol import SX, stacked
from ..._errors import ModelError
from ..._model.layout import Layout
from ..symbols import Step
from .parts import parts_of_lagrangian
from .rules import SHORT_STEPS, Derivatives, approaches
from .traced import Formula, Traced, generic


def _rest(rule: Traced) -> tuple[SX, list[SX]]:
    """What the rule has beside its calls of L, and the vectors that this may depend on."""
    rest = ca.substitute(rule.value, rule.results, ca.SX.zeros(rule.results.shape))
    return rest, [*rule.q, *(call.result for call in rule.gradients)]


def _with_slopes(rule: Traced) -> ca.Function:
    """φ and its derivative by the vectors, from the vectors, h and the setting."""
    rest, vectors = _rest(rule)
    z = stacked(vectors)
    return ca.Function("correction", [z, rule.h, rule.setting], [ca.densify(ca.vertcat(rest, ca.gradient(rest, z)))])


def _couples_blocks(rule: Traced, blocks: int) -> bool:
    rest, vectors = _rest(rule)
    z, n = stacked(vectors), vectors[0].numel()
    rows, columns = np.array(ca.jacobian_sparsity(ca.gradient(rest, z), z).get_triplet()) % n // (n // blocks)
    return bool((rows != columns).any())


def _vanishes(rule: Traced, setting: Array) -> bool:
    """Whether φ/h tends to zero on a smooth path, whatever the gradients are."""
    (rest, _), n = _rest(rule), rule.q[0].numel()
    (rest,) = rule.inlined([rest], rule.gradients, lambda call: ca.exp(0.4 * call.a + 0.7 * call.b))
    path = [generic(n) + 1.3 * node * rule.h for node in rule.nodes]
    function = ca.Function("mean", [rule.h, rule.setting], ca.substitute([rest / rule.h], list(rule.q), path))
    return approaches([1 + float(function(h, setting)) for h in SHORT_STEPS], 1.0)


class Correction:
    """`block` is the rule as traced on one block, and each row of `places` says where a block has its parameters."""

    def __init__(self, block: Traced, places: Indices, layout: Layout) -> None:
        self._function, self._places, self._shared = _with_slopes(block), places, layout.shared
        self._size, self._nodes = layout.model.size, len(block.nodes)
        #: The step's `further` unknown for a gradient y is the length z = hⁿy/W, with these powers n.
        self.powers = [2 if call.by == "q" else 1 for call in block.gradients]

    @classmethod
    def match(cls, formula: Formula, rule: Traced, layout: Layout) -> Correction | None:
        """A parameter with a row for each block gives each its own."""
        model, blocks = layout.model, layout.model.blocks
        if not rule.gradients or len(model.shape) == 1 or blocks == 1 or _couples_blocks(rule, blocks):
            return None
        shapes = {name: (1, *x[1:]) if x[:1] == (blocks,) else x for name, x in model.parameters.items()}
        with suppress(ModelError):  # it may pick out blocks by their number
            block = formula.lagrangian((1, model.size), parts_of_lagrangian(model), shapes)
            places = _places(model.parameters, blocks)[:, block.places]
            if len(block.gradients) == len(rule.gradients) and _adds_up(rule, block, places):
                return cls(block, places, layout)
        return None

    def _on_each_block(self, step: Step) -> tuple[SX, list[SX]]:
        """φ of the step's blocks, and its derivative by each position and by each gradient."""
        shared, size, results = self._shared, self._size, []
        gradients = [step.weights * z / step.h**n for z, n in zip(step.further, self.powers, strict=True)]
        vectors = ca.horzcat(step.q0, *(step.q0 + u for u in step.increments), *gradients)
        for blocks, own in zip(step.term.on.T, ca.vertsplit(vectors, size), strict=True):
            parameters = View(shared.memory, shared.start, 1, shared.start + self._places[blocks]).x
            results.append(self._function(ca.vec(own), step.h, ca.vertcat(step.t0, parameters)))
        slopes = ca.vertcat(*(result[1:].reshape((size, -1)) for result in results))
        return ca.sum1(stacked([result[0] for result in results])), ca.horzsplit(slopes)

    def by_gradients(self, step: Step) -> Sequence[SX]:
        return self._on_each_block(step)[1][self._nodes :]

    def derivatives(self, step: Step) -> Derivatives:
        """Those of φ with the gradients held fixed."""
        value, slopes = self._on_each_block(step)
        each = slopes[: self._nodes]
        return Derivatives(each, ca.sum2(ca.horzcat(*each)), value, ca.SX(0), value)


def _places(shapes: Mapping[str, tuple[int, ...]], blocks: int) -> Indices:
    """For each block, where the numbers that it gets of all the parameters are among the model's."""
    columns, first = [np.zeros((blocks, 0), dtype=np.int64)], 0
    for shape in shapes.values():
        places = np.arange(first, first := first + int(np.prod(shape)))
        columns.append(places.reshape(blocks, -1) if shape[:1] == (blocks,) else np.tile(places, (blocks, 1)))
    return np.hstack(columns)


def _adds_up(rule: Traced, block: Traced, places: Indices) -> bool:
    """Whether φ is the sum of the block's over all blocks, and is small enough to leave the rule consistent."""
    blocks, whole, one = len(places), _with_slopes(rule), _with_slopes(block)
    z = generic(whole.numel_in(0)).reshape(-1, blocks, block.q[0].numel())
    for setting in rule.trial_settings():
        own = np.column_stack([np.full(blocks, setting[0]), setting[1 + np.searchsorted(rule.places, places)]])
        expected = evaluate(whole, z.reshape(1, -1), np.array([0.31]), setting[None])[0]
        found = evaluate(one, z.swapaxes(0, 1), np.full(blocks, 0.31), own)
        if np.isfinite(expected).all():
            slopes = found[:, 1:].reshape(blocks, len(z), -1).swapaxes(0, 1)
            alike = np.allclose(np.append(found[:, 0].sum(), slopes), expected, rtol=1e-9, atol=0)
            return alike and _vanishes(block, own[0])
    return False
