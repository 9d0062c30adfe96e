"""A curve through data that a traced function can call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._compile.tracing.symbol import Symbol, column, plain, symbolic
from .._errors import ModelError

#: A traced call compares its argument with every knot.
_KNOT_LIMIT = 500


def spline(x: ArrayLike, y: ArrayLike) -> Callable[[Any], Any]:
    """The natural cubic spline through the points (x, y), which goes on straight beyond its ends.

    `y` has a number or a row for each entry of `x`. The result is a function of one number or symbol.
    Within a traced function, `x` and `y` may hold parameters.
    """
    knots, values = _data("A spline's x", x), _data("A spline's y", y)
    if knots.ndim != 1 or not 2 <= len(knots) <= _KNOT_LIMIT or column(rising := np.all(np.diff(knots) > 0)).is_zero():
        raise ModelError(f"A spline's x must be from 2 to {_KNOT_LIMIT} rising numbers, but it is {x!r:.60}.")
    if values.shape[:1] != knots.shape:
        raise ModelError(f"A spline's y must have {len(knots)} rows, as x has, but its shape is {values.shape}.")
    if object in (knots.dtype, values.dtype):
        knots, values = symbolic(knots), symbolic(values) * np.where(rising, 1.0, np.nan)
    before, *pieces = _cubics(knots, values)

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


def _data(name: str, given: Any) -> Any:
    try:
        return _checks.array(name, given)
    except ModelError:
        if any(isinstance(entry, Symbol) for entry in plain(given).flat):
            return symbolic(given)
        raise


def _cubics(knots: Any, values: Any) -> list[Any]:
    """The coefficients, highest first, before the first knot and from each knot on, of numbers or of symbols.

    The Thomas algorithm gives the second derivatives, which are zero at the ends.
    """
    widths = np.diff(knots).reshape(-1, *[1] * (values.ndim - 1))
    slopes, bends = np.diff(values, axis=0) / widths, 0 * values
    ratios = [0.0]
    for k in range(1, len(widths)):
        pivot = 2 * (widths[k - 1] + widths[k]) - widths[k - 1] * ratios[-1]
        ratios.append(widths[k] / pivot)
        bends[k] = (6 * (slopes[k] - slopes[k - 1]) - widths[k - 1] * bends[k - 1]) / pivot
    for k in reversed(range(1, len(widths))):
        bends[k] -= ratios[k] * bends[k + 1]
    starts = slopes - widths * (2 * bends[:-1] + bends[1:]) / 6
    cubics = np.stack([np.diff(bends, axis=0) / (6 * widths), bends[:-1] / 2, starts, values[:-1]], axis=1)
    zero, last = bends[0], slopes[-1] + widths[-1] * bends[-2] / 6
    return [np.stack([zero, zero, starts[0], values[0]]), *cubics, np.stack([zero, zero, last, values[-1]])]
