"""The plots of the studies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullFormatter

from .._checks import Array
from .._errors import ModelError, unknown
from .legends import entries_of, legend_above, legend_beside
from .plotting import line_style, method_styles, new_axes, plain

_MARKERS = 5


def panels(
    quantities: Sequence[str], quantity: str | None, ax: Axes | Sequence[Axes] | None
) -> tuple[dict[str, Axes], bool]:
    """The axes of each quantity to draw, and whether just one was asked for. A single `ax` gets the first."""
    if quantity is not None and quantity not in quantities:
        raise unknown("quantity", quantity, quantities)
    single = quantity is not None or isinstance(ax, Axes)
    shown = [quantity or quantities[0]] if single else quantities
    axes = new_axes(len(shown)) if ax is None else [ax] if isinstance(ax, Axes) else list(ax)
    if len(axes) != len(shown):
        raise ModelError(f"There are {len(axes)} axes for the quantities {', '.join(shown)}.")
    return dict(zip(shown, axes, strict=True)), single


def _styles(ax: Axes, names: Iterable[str], style: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each method's own, and then the caller's, in which a value may be a dict by method's name."""
    styles = method_styles(names, ax)
    for name, own in styles.items():
        own |= {"label": plain(name), "linewidth": 1.3, "markersize": 6, "fillstyle": "none"}
    for key, value in line_style(style).items():
        for name, x in (value if isinstance(value, Mapping) else dict.fromkeys(styles, value)).items():
            if name not in styles:
                raise unknown("method", name, styles)
            styles[name][key] = x
    return styles


def _draw(ax: Axes, x: Array, y: Array, style: dict[str, Any]) -> None:
    """A line that lies on others is dashed, with longer gaps for each, so that all their colours show."""
    beneath = sum(_coincide(x, y, *np.transpose(line.get_xydata())) for line in ax.lines)
    if not beneath or style.keys() & {"linestyle", "dashes", "drawstyle"}:
        ax.plot(x, y, **style)
        return
    (line,) = ax.plot(x, y, linestyle=(0, (3, 3 * (2 ** min(beneath, 3) - 1))), **style)
    # A solid copy under all the lines fills the gaps wherever this one is alone.
    copy = LineCollection([np.column_stack([x, y])], colors=line.get_color(), linewidths=line.get_linewidth())
    copy.set(alpha=line.get_alpha(), zorder=line.get_zorder() - len(ax.lines) / 1000)
    ax.add_collection(copy, autolim=False)


def _coincide(x: Array, y: Array, other_x: Array, other_y: Array) -> bool:
    """Whether a third of a curve's points are too near the other curve to be told from it."""
    if not len(x) or not len(other_x):
        return False
    order = np.argsort(other_x)
    there = np.interp(x, other_x[order], other_y[order], left=np.nan, right=np.nan)
    return bool(np.isclose(y, there, rtol=0.02, atol=0).mean() >= 1 / 3)


def draw_curves(ax: Axes, curves: Mapping[str, tuple[Array, Array]], style: Mapping[str, Any]) -> None:
    """One line for each method, with a few markers, which take turns along the lines."""
    styles = _styles(ax, curves, style)
    for k, (name, (x, y)) in enumerate(curves.items()):
        marked = (np.arange(_MARKERS) + (k + 0.5) / len(curves)) / _MARKERS * len(x)
        _draw(ax, x, y, {"markevery": np.unique(marked.astype(int))[: len(x)].tolist()} | styles[name])
    ax.grid(True, color="#e6e6e6")


def error_curves(
    ax: Axes | None, curves: Mapping[str, tuple[Array, Array]], x_label: str, y_label: str, style: Mapping[str, Any]
) -> Axes:
    """One curve of errors for each method. Errors of zero and failed runs leave gaps."""
    own, ax = ax is None, ax or new_axes()[0]
    styles = _styles(ax, curves, style)
    for name, (x, errors) in curves.items():
        _draw(ax, x, np.where(errors > 0, errors, np.nan), styles[name])
    if any((errors > 0).any() for _, errors in curves.values()):
        ax.set(xscale="log", yscale="log")
        if np.divide(*ax.get_xlim()[::-1]) < 100:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.grid(True, color="#e6e6e6")
    if own:
        legend_beside(ax, entries_of(ax))
    else:
        legend_above(ax)
    return ax


def slope_guide(ax: Axes, x: Array, y: float, slope: int) -> None:
    """A dotted line of that slope over the two values in x, which starts at the height y."""
    heights = y * (x / x[0]) ** slope
    ax.plot(x, heights, color="#555555", linestyle=":", linewidth=1)
    ax.annotate(f"$h^{{{slope}}}$", (x[1], heights[1]), (2, 0), textcoords="offset points", va="top", color="#555555")
