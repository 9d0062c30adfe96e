"""The look of the figures, and where they go."""

from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np

FOLDER = Path(__file__).parents[1] / "figures"
BLUE, ORANGE, GREEN, PURPLE, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#555555"

matplotlib.use("agg")
plt.rcParams.update(
    {
        "font.family": "STIXGeneral",
        "mathtext.fontset": "stix",
        "font.size": 11,
        "legend.fontsize": 10,
        "legend.frameon": False,
        "lines.linewidth": 1.2,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.color": "#e6e6e6",
        "grid.linewidth": 0.6,
        "figure.figsize": (4.8, 3.4),
        "figure.constrained_layout.use": True,
        "pdf.fonttype": 42,
    }
)


def save(figure, name):
    """Write a PNG to look at and a PDF to publish."""
    figure.savefig(FOLDER / f"{name}.png", dpi=200)
    figure.savefig(FOLDER / f"{name}.pdf", metadata={"CreationDate": None})
    plt.close(figure)
    print(f"wrote figures/{name}.png and .pdf")


def slope_guide(ax, x, y, slope):
    """A line of that slope on log-log axes, over the two values in x, starting at height y."""
    x = np.array(x, dtype=float)
    heights = y * (x / x[0]) ** slope
    ax.loglog(x, heights, color=GREY, linestyle=":", linewidth=1)
    middle = np.sqrt(x.prod()), np.sqrt(heights.prod())
    side = {"xytext": (5, -5), "ha": "left"} if slope > 0 else {"xytext": (-5, -5), "ha": "right"}
    ax.annotate(f"slope {slope}".replace("-", "−"), middle, textcoords="offset points", va="top", color=GREY, **side)
