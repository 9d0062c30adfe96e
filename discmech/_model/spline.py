"""A curve through data that a traced function can call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._errors import ModelError

#: A traced call compares its argument with every knot.
_KNOT_LIMIT = 500


def spline(x: ArrayLike, y: ArrayLike) -> Callable[[Any], Any]:
    """The natural cubic spline through the points (x, y), which goes on straight beyond its ends.

    `y` has a number or a row for each entry of `x`. The result is a function of one number or symbol.
    """
    from scipy.interpolate import CubicSpline

    knots, values = _checks.array("A spline's x", x), _checks.array("A spline's y", y)
    if knots.ndim != 1 or not 2 <= len(knots) <= _KNOT_LIMIT or not (np.diff(knots) > 0).all():
        raise ModelError(f"A spline's x must be from 2 to {_KNOT_LIMIT} rising numbers, but it is {x!r:.60}.")
    if values.shape[:1] != knots.shape:
        raise ModelError(f"A spline's y must have {len(knots)} rows, as x has, but its shape is {values.shape}.")
    fit = CubicSpline(knots, values, bc_type="natural")
    before, beyond = (np.stack([0 * fit(end), 0 * fit(end), fit(end, 1), fit(end)]) for end in knots[[0, -1]])
    pieces = [*np.moveaxis(fit.c, 1, 0), beyond]

    def curve(argument: Any) -> Any:
        if np.ndim(argument):
            return np.stack([curve(entry) for entry in argument])
        origin, cubic = knots[0], before
        for knot, piece in zip(knots, pieces, strict=True):
            passed = argument >= knot
            origin, cubic = np.where(passed, knot, origin), np.where(passed, piece, cubic)
        s = argument - origin
        return ((cubic[0] * s + cubic[1]) * s + cubic[2]) * s + cubic[3]

    return curve
