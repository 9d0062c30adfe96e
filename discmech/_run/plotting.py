"""Curves against time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from .._checks import Array

_LEGEND_LIMIT = 12


def plain(text: str) -> str:
    """A name as a label: Matplotlib reads dollars as mathematics, and hides a leading underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def plot_series(
    t: Array,
    curves: Mapping[str, Array],
    quantity: str,
    method: str,
    ax: Axes | None,
    style: Mapping[str, Any],
) -> Axes:
    """One curve is labelled by its method, so that runs can share axes. Several are labelled by name."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    for name, values in curves.items():
        ax.plot(t, values, **{"label": plain(method if len(curves) == 1 else name), **style})
    ax.set_xlabel("t")
    ax.set_ylabel(plain(quantity.replace("constraint_error", "constraint error")))
    if 1 < len(ax.lines) <= _LEGEND_LIMIT:
        ax.legend()
    return ax
