"""Where a pendulum stands upright on a pivot that shakes, from its Floquet multipliers and from Mathieu's equation."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREY, ORANGE, save
from scipy.optimize import brentq
from scipy.special import mathieu_a, mathieu_b

import discmech as dm

G, LENGTH, SHOWN = 9.81, 0.25, 60.0
#: Its angle is from upright. The pivot is at the height A cos ωt.
PENDULUM = dm.System(
    1,
    lambda q, v, t, A, omega: v @ v / 2 - (G - A * omega**2 * np.cos(omega * t)) * np.cos(q[0]) / LENGTH,
    parameters={"A": 0.0, "omega": SHOWN},
)


def upright(A, omega):
    problem = dm.Problem(PENDULUM, q0=[0], t_end=2 * np.pi / omega, parameters={"A": A, "omega": omega})
    return dm.periodic_orbit(problem, steps=200)


def edges(omega):
    """The amplitudes at which both multipliers are 1, and both are -1."""
    return [
        brentq(lambda A, trace=x: np.trace(upright(A, omega).monodromy) - trace, 0, 0.3, xtol=1e-14) for x in (2, -2)
    ]


def mathieus_edges(omega):
    """They lie on the curves a₀(q) and b₁(q), with a = -4g/(lω²) and q = 2A/l."""
    a = -4 * G / (LENGTH * omega**2)
    curves = lambda A: mathieu_a(0, 2 * A / LENGTH) - a, lambda A: mathieu_b(1, 2 * A / LENGTH) - a
    return [brentq(curve, 0, 0.3, xtol=1e-14) for curve in curves]


if __name__ == "__main__":
    figure, (left, right) = plt.subplots(1, 2, sharey=True, figsize=(8.4, 3.8), width_ratios=[3, 2])
    few, many = np.arange(15.0, 101, 5), np.linspace(13, 102, 200)
    found, curves = np.array([edges(omega) for omega in few]), np.array([mathieus_edges(omega) for omega in many])
    print(f"at ω = {SHOWN:g} rad/s, stable for A from", " to ".join(f"{A:.12f}" for A in found[few == SHOWN][0]), "m")
    print(f"largest distance from Mathieu's curves: {np.abs(found - [mathieus_edges(x) for x in few]).max():.1e} m")
    left.fill_between(many, *curves.T, color=BLUE, alpha=0.12, linewidth=0, label="stable")
    left.plot(many, curves, color=BLUE)[0].set_label("Mathieu's equation")
    left.plot(few, found, "o", color=ORANGE, markersize=4)[0].set_label("multipliers at ±1")
    left.axvline(SHOWN, color=GREY, linestyle=":")
    left.set(xlabel="frequency of the pivot, ω (rad/s)", ylabel="its amplitude (m)", ylim=(0, 0.2))
    left.legend(loc="upper right")

    amplitudes = np.union1d(np.linspace(0, 0.2, 161), found[few == SHOWN][0])
    right.semilogx([np.abs(upright(A, SHOWN).floquet_multipliers) for A in amplitudes], amplitudes, color=ORANGE)
    right.set(xlabel=f"sizes of the two multipliers at ω = {SHOWN:g} rad/s")
    save(figure, "kapitza")
