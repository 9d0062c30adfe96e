"""What all plots share, and curves against time."""

from __future__ import annotations

import colorsys
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from .._checks import Array
from .._errors import ModelError, printable
from .files import FIGURE_SUFFIXES, replacing

_LEGEND_LIMIT = 12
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
}


def plain(text: str) -> str:
    """A name as a label: Matplotlib reads dollars as mathematics, and hides a leading underscore."""
    return (" " if text.startswith("_") else "") + printable(text).replace("$", r"\$")


def method_style(name: str) -> dict[str, Any]:
    """A method's colour and marker, the same in every plot. Those of a method that is not ours follow from its name."""
    key = zlib.crc32(name.encode(errors="replace"))
    colour, marker = _STYLES.get(name, (to_hex(colorsys.hsv_to_rgb(key % 359 / 359, 0.75, 0.7)), "hH<>8"[key % 5]))
    return {"color": colour, "marker": marker, "markersize": 4}


def new_axes(rows: int = 1) -> list[Axes]:
    import matplotlib.pyplot as plt

    size = (6.8, 2.6 + 1.6 * rows)
    return list(plt.subplots(rows, sharex=True, squeeze=False, figsize=size, layout="constrained")[1][:, 0])


def save_figure(ax: Axes, path: str | os.PathLike[str] | None) -> None:
    """Write the figure of these axes, if there is a path."""
    if path is None:
        return
    suffix = Path(path).suffix.lower()
    if suffix not in FIGURE_SUFFIXES:
        raise ModelError(f"A figure's path must end in .png, .pdf or .svg, but it is {os.fspath(path)!r}.")
    with replacing(path, "xb") as file:
        ax.figure.figure.savefig(file, format=suffix[1:], dpi=200)


def plot_series(
    t: Array,
    curves: Mapping[str, Array],
    quantity: str,
    method: str,
    ax: Axes | None,
    style: Mapping[str, Any],
) -> Axes:
    """One curve is labelled by its method, so that runs can share axes. Several are labelled by name."""
    ax = ax or new_axes()[0]
    alone: dict[str, Any] = {"label": plain(method)} | (
        {} if "c" in style else {"color": method_style(method)["color"]}
    )
    for name, values in curves.items():
        ax.plot(t, values, **(alone if len(curves) == 1 else {"label": plain(name)}) | dict(style))
    ax.set_xlabel("t")
    ax.set_ylabel(plain(quantity.replace("constraint_error", "constraint error")))
    if 1 < len(ax.lines) <= _LEGEND_LIMIT:
        ax.legend()
    return ax
