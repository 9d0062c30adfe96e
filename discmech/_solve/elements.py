"""What a caller tells the solver: its unknowns, and the elements whose residuals sum to its equations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._checks import Indices
from .._compile.ir.memory import Call, Namer, View
from .._compile.tracing.symbol import SX


@dataclass(frozen=True)
class Unknowns:
    """The primary unknowns x, with one row for each block.

    The positive `weight` is about the size of the Jacobian's diagonal, and defines the norm. `inverse`
    holds its reciprocals. `regularisation` is added to the Jacobian's diagonal. These three fields may be
    narrower than x, and then repeat along it.
    """

    x: View
    weight: View
    inverse: View
    regularisation: View | None = None


@dataclass(frozen=True)
class Multipliers:
    """Unknowns, one row for each instance of an element, whose equations involve x alone.

    Where `independent` is set, the instance's equations have full rank in the block `anchor` alone and
    take no part in any redundancy. Other instances may be redundant, and get a regularised pivot.

    `augmented` stiffens the Jacobian across the equations, for when its leading block is singular there.

    `least_scales` bounds diag(G W⁻¹ Gᵀ) from below, where a row of G may cancel to nothing but rounding errors. It may
    be narrower than x, and then repeats along it.
    """

    x: View
    independent: NDArray[np.bool_] | None = None
    anchor: Indices | None = None
    augmented: bool = False
    least_scales: View | None = None


@dataclass(frozen=True, kw_only=True)
class SecondaryUnknowns(Multipliers):
    """More unknowns, whose equations determine them without x, so that they need no regularised pivot and no order.

    They are solved to the rounding error of themselves and of the field `size`, which has the same shape.
    """

    size: View


@dataclass(frozen=True)
class Element:
    """Instances of one expression.

    Each key of `residuals` is a view of some unknowns, and its value is added to their equations. The
    values depend on no other unknowns. If `rough`, a derivative that is not finite counts as zero.
    """

    residuals: Mapping[View, SX]
    name: Namer | None = None
    rough: bool = False


@dataclass(frozen=True)
class Assignment:
    """Instances of one expression, for residuals that are found in several steps. It sets views, or `adds` to them."""

    values: Mapping[View, SX]
    name: Namer | None = None
    adds: bool = False

    @cached_property
    def calls(self) -> list[Call]:
        if not self.values:
            return []
        assign = next(iter(self.values)).memory.assign
        return assign(add=self.values, name=self.name) if self.adds else assign(self.values, name=self.name)
