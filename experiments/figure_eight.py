"""The figure-eight orbit of three bodies, its Floquet multipliers, and how the methods converge to them."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREEN, GREY, ORANGE, save, slope_guide

import discmech as dm

#: Each method's colour, order and numbers of steps.
METHODS = {
    "del": (BLUE, 2, [400, 800, 1600, 3200]),
    "galerkin4": (GREEN, 4, [100, 200, 400, 800, 1600]),
    "galerkin6": (ORANGE, 6, [50, 100, 200, 400]),
}


def turns(orbit):
    """The two ν of the multipliers exp(±2πiν) that are not 1, the larger first."""
    return np.sort(np.angle(orbit.floquet_multipliers))[:-3:-1] / (2 * np.pi)


if __name__ == "__main__":
    guess = dm.models.figure_eight()
    orbit = dm.periodic_orbit(guess, "galerkin8", steps=400)
    ones = np.count_nonzero(orbit.floquet_multipliers == 1)
    print(f"{orbit}: {ones} at 1, and ν =", *(f"{x:.10f}" for x in turns(orbit)))

    figure, axes = plt.subplot_mosaic("ac;bc", figsize=(8.4, 5.0), height_ratios=[1, 2])
    axes["a"].plot(*orbit.run.q[:, 0].T, color=GREY)
    axes["a"].plot(*orbit.problem.q0.T, "o", color=BLUE)
    axes["a"].set(xlabel="x", ylabel="y", aspect="equal")
    orbit.plot(ax=axes["b"], color=BLUE)
    for k, (turn, offset) in enumerate(zip(turns(orbit), [(4, -16), (-66, 7)], strict=True), 1):
        place = np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)
        axes["b"].annotate(rf"$\nu_{k}$ = {turn:.4f}", place, offset, textcoords="offset points")
    axes["b"].annotate(f"{ones} at 1", (1, 0), (8, -3), textcoords="offset points")

    for method, (colour, order, counts) in METHODS.items():
        errors = [abs(turns(dm.periodic_orbit(guess, method, steps=n))[1] - turns(orbit)[1]) for n in counts]
        print(method, *(f"{n}: {error:.1e}" for n, error in zip(counts, errors, strict=True)), sep="  ")
        axes["c"].loglog(counts, errors, "o-", color=colour, markersize=4, label=method)
        slope_guide(axes["c"], counts[-2:], errors[-2] / 4, -order)
    axes["c"].set(xlabel="steps in a period", ylabel=r"error of $\nu_2$")
    axes["c"].legend(loc="lower right")
    save(figure, "figure-eight")
