"""How far two motions of a planar double pendulum part, for each of 102,400 positions that it is let go from.

Each run has a twin whose rods both start a tiny angle further on. The map shows by what factor their distance
grows, in positions and in velocities over √g.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from _figures import save
from matplotlib.colors import LogNorm

import discmech as dm

SIDE, NUDGE, T, H, G = 320, 1e-9, 4.0, 0.01, 9.81


def pendulum():
    """Unit masses on rods of unit length, in Cartesian coordinates."""
    return dm.System(
        dim=4,
        lagrangian=lambda q, v: v @ v / 2 - G * (q[1] + q[3]),
        constraints=lambda q: [q[:2] @ q[:2] - 1, (q[2:] - q[:2]) @ (q[2:] - q[:2]) - 1],
    )


def position(upper, lower):
    return np.cumsum([[np.sin(upper), -np.cos(upper)], [np.sin(lower), -np.cos(lower)]], axis=0).ravel()


def growth(system, starts):
    """For each pair of angles, the factor by which its twin has moved away, and its error in energy."""
    problems = [dm.Problem(system, q0=position(*angles + nudge), t_end=T) for angles in starts for nudge in (0, NUDGE)]
    runs = dm.ensemble(problems, "galerkin6", h=H, save_every=10**6)
    states = np.array([np.hstack([run.q, run.v / np.sqrt(G)]) for run in runs])
    before, after = np.linalg.norm(states[1::2] - states[::2], axis=2).T
    return after / before, [np.ptp(run.energy) for run in runs[::2]]


def main():
    started, system = time.perf_counter(), pendulum()
    angles = np.pi * ((np.arange(SIDE) + 0.5) * 2 / SIDE - 1)
    upper, lower = np.meshgrid(angles, angles)
    # In ten parts, so that only a tenth of the runs is in memory at once.
    parts = np.array_split(np.column_stack([upper.ravel(), lower.ravel()]), 10)
    factors, errors = np.hstack([growth(system, starts) for starts in parts])
    print(f"{2 * len(factors):,} runs of {T / H:.0f} steps in {time.perf_counter() - started:.0f} s")
    print(f"energy error: median {np.median(errors):.1e} J, largest {errors.max():.1e} J")

    figure, ax = plt.subplots(figsize=(6.2, 5.0))
    colours = {"cmap": "magma", "norm": LogNorm(1, 1e6), "rasterized": True}
    image = ax.pcolormesh(angles, angles, factors.reshape(SIDE, SIDE), **colours)
    figure.colorbar(image, label=f"growth of a small change in {T:g} s", extend="both")
    # Inside this curve there is too little energy for either rod to go over the top.
    ax.contour(angles, angles, 2 * np.cos(upper) + np.cos(lower), [1], colors="white", linewidths=0.8, linestyles="--")
    ticks = np.linspace(-np.pi, np.pi, 5), [r"$-\pi$", r"$-\pi/2$", "0", r"$\pi/2$", r"$\pi$"]
    ax.set_xticks(*ticks)
    ax.set_yticks(*ticks)
    ax.set(xlabel="initial angle of the upper rod", ylabel="initial angle of the lower rod", aspect="equal")
    ax.grid(False)
    save(figure, "sensitivity")


if __name__ == "__main__":
    main()
