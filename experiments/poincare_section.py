"""A Poincaré section of the Hénon-Heiles system at a coarse step, under a symplectic method and under RK4."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREEN, GREY, ORANGE, PURPLE, save

import discmech as dm

ENERGY, H, T_END = 1 / 8, 0.25, 12_000.0
#: Where each orbit crosses x = 0, as (y, dy/dt). The first and the last two are chaotic.
STARTS = [(-0.15, 0), (0.1, 0), (0.2, 0), (0.55, 0), (0, 0.2), (0, -0.2), (0, 0.32), (0, -0.32)]
COLOURS = [GREY, BLUE, BLUE, GREEN, ORANGE, ORANGE, PURPLE, PURPLE]


def room(y):
    """Twice the kinetic energy at x = 0."""
    return 2 * ENERGY - y**2 + 2 * y**3 / 3


def main():
    section = dm.Event(lambda q, v: q[0], direction=1, name="section")
    problem = dm.models.henon_heiles().replace(events=[section], t_end=T_END)
    figure, axes = plt.subplots(1, 2, sharex=True, sharey=True, figsize=(8.4, 4.2))
    edge = np.linspace(*np.sort(np.roots([2 / 3, -1, 0, 2 * ENERGY]))[:2], 400)
    for ax, method in zip(axes, ("galerkin4", "rk4"), strict=True):
        drift = 0.0
        for (y, rate), colour in zip(STARTS, COLOURS, strict=True):
            orbit = problem.replace(q0=[0, y], v0=[np.sqrt(room(y) - rate**2), rate])
            run = dm.integrate(orbit, method, h=H, save_every=100)
            found, drift = run.events["section"], max(drift, np.abs(run.energy / ENERGY - 1).max())
            ax.plot(found.q[:, 1], found.v[:, 1], ".", color=colour, markersize=1.2, markeredgewidth=0, rasterized=True)
        ax.plot(edge, np.outer(np.sqrt(np.abs(room(edge))), [1, -1]), color="black", linewidth=0.6)
        ax.set(title=method, xlabel="y", aspect="equal")
        ax.grid(False)
        print(f"{method}: the largest relative error in energy is {drift:.1e}")
    axes[0].set_ylabel("dy/dt")
    save(figure, "poincare-section")


if __name__ == "__main__":
    main()
