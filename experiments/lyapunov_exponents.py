"""The Lyapunov spectrum of a double pendulum, by a symplectic method and by RK4, which has the same order.

Two rods, each of 1 kg and 1 m, are let go in a straight line at 2 rad from hanging.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREY, ORANGE, save

import discmech as dm

G, H, SPAN = 9.81, 0.0125, 25_000
METHODS = {"galerkin4": BLUE, "rk4": ORANGE}


def lagrangian(q, v):
    """In the rods' angles from hanging."""
    kinetic = (4 * v[0] ** 2 + 3 * v[0] * v[1] * np.cos(q[0] - q[1]) + v[1] ** 2) / 6
    return kinetic + G * (3 * np.cos(q[0]) + np.cos(q[1])) / 2


if __name__ == "__main__":
    system = dm.System(2, lagrangian)
    problem = dm.Problem(system, q0=[2, 2], t_end=SPAN)
    fine = dm.lyapunov(problem.replace(t_end=10_000), "galerkin6", h=0.01)
    print(fine)
    figure, (upper, lower) = plt.subplots(2, sharex=True, figsize=(6.2, 5.4), height_ratios=[2, 1])
    for method, colour in METHODS.items():
        with warnings.catch_warnings(action="ignore", category=dm.ModelWarning):  # that RK4 loses the energy
            found = dm.lyapunov(problem, method, h=H, count=None)
        energy = [system.at(*np.split(x, 2)).energy for x in found.states]
        print(f"{found}: energy from {system.at([2, 2], [0, 0]).energy:.3f} to {energy[-1]:.3f} J")
        upper.semilogx(found.t, found.history, color=colour)[0].set_label(method)
        lower.semilogx(found.t, energy, color=colour)
    upper.axhline(fine.exponents[0], color=GREY, linestyle=":", label="galerkin6, h = 0.01 s")
    upper.set(ylabel="mean exponents so far (1/s)")
    upper.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    lower.set(xlabel="time (s)", ylabel="energy (J)")
    save(figure, "lyapunov-exponents")
