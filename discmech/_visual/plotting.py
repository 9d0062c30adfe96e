"""What all plots share: labels, the styles of methods, new figures and saving."""

from __future__ import annotations

import colorsys
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.lines import Line2D

from .._errors import ModelError, printable
from .text import for_latex
from .writing import FIGURE_SUFFIXES, replacing

_STYLES = {
    "del": ("#0072B2", "o"),
    "rattle": ("#009E73", "s"),
    "shake": ("#CC79A7", "x"),
    "verlet": ("#56B4E9", "+"),
    "energy-momentum": ("#D55E00", "^"),
    "galerkin4": ("#E69F00", "D"),
    "galerkin6": ("#7E57C2", "p"),
    "galerkin8": ("#882255", "*"),
    "rattle-composed4": ("#117733", "<"),
    "rattle-composed6": ("#88CCEE", ">"),
    "rattle-composed8": ("#EE3377", "h"),
    "rattle-composed10": ("#332288", "8"),
    "euler": ("#999933", "v"),
    "semi-implicit-euler": ("#8C564B", "d"),
    "rk4": ("#555555", "X"),
    "dop853": ("#000000", "P"),
    "projected-rk45": ("#44AA99", "H"),
    "joint-semi-implicit-euler": ("#CC6677", "1"),
    "sequential-impulse": ("#DDAA33", "3"),
    "joint-rk4": ("#AA4499", "2"),
    "generalized-alpha": ("#B2182B", "4"),
    "symplectic-euler": ("#6B8E23", "<"),
    "implicit-euler": ("#E7298A", ">"),
    "implicit-midpoint": ("#253494", "s"),
    "gauss4": ("#A6761D", "o"),
    "gauss6": ("#C51BCE", "d"),
    "lobatto4": ("#00B5D8", "^"),
    "lobatto6": ("#004D40", "v"),
    "radau5": ("#FF6F59", "p"),
    "yoshida4": ("#66C220", "h"),
    "blanes-moan4": ("#5B1A8B", "*"),
}
_SPARE_COLOURS = ["#D55E00", "#009E73", "#CC79A7", "#000000", "#882255", "#E6C229", "#56B4E9", "#666633", "#332288"]
_SPARE_COLOURS += ["#7FBF3F", "#9933CC", "#EE3355", "#0072B2", "#BBBBBB", "#004D40"]
_SPARE_MARKERS = "os^Dv<>ph*"
#: Two colours look alike within this distance in RGB.
_ALIKE = 0.3


def plain(text: str) -> str:
    """A name as a label: Matplotlib reads dollars as mathematics, and hides a leading underscore."""
    if rcParams["text.usetex"]:
        return for_latex(text)
    return (" " if text.startswith("_") else "") + printable(text).replace("$", r"\$")


def _distinct(colour: str, taken: Iterable[Any]) -> str:
    """The colour, or if it looks like one that is taken, the first spare one that does not, or else the least alike."""
    offered = [colour, *_SPARE_COLOURS]
    differences = to_rgba_array(offered)[:, None, :3] - to_rgba_array(list(taken))[:, :3]
    distances = np.linalg.norm(differences, axis=2).min(axis=1, initial=np.inf)
    return offered[int(np.minimum(distances, _ALIKE).argmax())]


def method_styles(names: Iterable[str], ax: Axes | None = None) -> dict[str, dict[str, Any]]:
    """The colours and markers of methods in one plot. Our colours never change, and all else gives way if alike.

    A method keeps those that it has in another plot on the figure of `ax`.
    """
    names = sorted(names, key=lambda name: name not in _STYLES)
    styles: dict[str, dict[str, Any]] = vars(ax.figure.figure).setdefault("_method_styles", {}) if ax else {}
    for name in names:
        # One of ours may be new to the figure, and look like a colour that was free before.
        ours = [_STYLES[other][0] for other in names if other in _STYLES and name not in _STYLES]
        if name in styles and _distinct(styles[name]["color"], ours) == styles[name]["color"]:
            continue
        styles.pop(name, None)
        style = _style(name)
        if name not in _STYLES:
            style["color"] = _distinct(style["color"], [other["color"] for other in styles.values()])
        taken = [other["marker"] for other in styles.values()]
        style["marker"] = next((x for x in [style["marker"], *_SPARE_MARKERS] if x not in taken), style["marker"])
        styles[name] = style
    return {name: dict(styles[name]) for name in names}


def _style(name: str) -> dict[str, Any]:
    """That of a method that is not ours follows from its name."""
    key = zlib.crc32(name.encode(errors="replace"))
    colour, marker = _STYLES.get(name, (to_hex(colorsys.hsv_to_rgb(key % 359 / 359, 0.75, 0.7)), "hH<>8"[key % 5]))
    return {"color": colour, "marker": marker}


def method_colour(name: str, ax: Axes) -> str:
    """The method's own, unless an earlier curve has it, as in a sweep."""
    colour, taken = str(_style(name)["color"]), {to_hex(line.get_color()) for line in ax.lines}
    return _distinct(colour, taken) if colour.lower() in taken or name not in _STYLES else colour


def line_style(style: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's arguments for Matplotlib's `plot`, by their full names, so that `lw` replaces our `linewidth`."""
    return normalize_kwargs(dict(style), Line2D)


def new_axes(rows: int = 1, *, sharex: bool = True, height: float | None = None) -> list[Axes]:
    """One above another, in a figure that is `height` inches high."""
    return _new_figure((6.8, height or 2.6 + 1.6 * rows), rows, sharex=sharex)


def new_space(rows: int = 1) -> list[Axes]:
    """Likewise in three dimensions. They keep to the left, since a layout leaves them no room for a legend."""
    axes: list[Any] = _new_figure((7.0, 5.2 * rows), rows, subplot_kw={"projection": "3d", "anchor": "W"})
    for ax in axes:
        ax.set_box_aspect((1, 1, 1), zoom=0.85)
    return axes


def _new_figure(size: tuple[float, float], rows: int, **options: Any) -> list[Axes]:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(rows, squeeze=False, figsize=size, layout="constrained", **options)
    figure.__dict__["_own_width"] = size[0]
    return list(axes.flat)


def own_width(ax: Axes) -> float | None:
    """The first width of the axes' figure, if we made it."""
    return vars(ax.figure).get("_own_width")


def save_figure(ax: Axes, path: str | os.PathLike[str] | None) -> None:
    """Write the figure of these axes, if there is a path."""
    if path is None:
        return
    suffix = Path(path).suffix.lower()
    if suffix not in FIGURE_SUFFIXES:
        raise ModelError(f"A figure's path must end in .png, .pdf or .svg, but it is {os.fspath(path)!r}.")
    # Many publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    with replacing(path, "xb") as file, rc_context({"pdf.fonttype": 42}):
        ax.figure.figure.savefig(file, format=suffix[1:], dpi=200)
