"""The tangent of one program, on a workspace."""

import numpy as np

from discmech._compile.ir.memory import slots_of
from discmech._derivatives.sequences import Differentiated


def tangent(program, w, changes, outputs):
    """The values and the derivatives of the fields `outputs`, given the `changes` of some others."""
    seeds = np.concatenate([np.broadcast_to(np.ravel(x), field.size) for field, x in changes.items()])
    values, derivatives = Differentiated([program], w, slots_of(changes), slots_of(outputs)).tangents(w, seeds, [0])
    return values[0], derivatives[0]
