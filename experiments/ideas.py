"""The pictures of the manual's page of ideas."""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREEN, GREY, ORANGE, save
from matplotlib.colors import ListedColormap

import discmech as dm

PENDULUM = dm.System(1, lambda q, v: v @ v / 2 + np.cos(q[0]))


def discrete_action():
    problem = dm.Problem(PENDULUM, q0=[-0.6], v0=[1.4], t_end=4.0)
    true, coarse = dm.integrate(problem, "galerkin6", h=0.02), dm.integrate(problem, "del", h=0.8)
    t, q, k = coarse.t, coarse.q[:, 0], 2
    figure, ax = plt.subplots(figsize=(6.0, 2.9))
    ax.plot(true.t, true.q, color=GREY, linewidth=0.9, label="the true path")
    ax.plot(t, q, "o-", color=BLUE, label="the discrete path")
    ax.plot(
        t[k - 1 : k + 2],
        q[k - 1 : k + 2] + np.array([0, 0.5, 0]),
        "o--",
        color=ORANGE,
        markevery=[1],
        label="a variation",
    )
    ax.annotate("", (t[k], q[k] + 0.45), (t[k], q[k] + 0.05), arrowprops={"arrowstyle": "->", "color": ORANGE})
    for j, name in zip(range(k - 1, k + 2), ["$q_{k-1}$", "$q_k$", "$q_{k+1}$"], strict=True):
        ax.annotate(name, (t[j], q[j]), xytext=(8, -15), textcoords="offset points", ha="center", color=BLUE)
    ax.set(
        xlabel="time", ylabel="$q$", yticks=[], xticks=t, xticklabels=["0", "$h$", *(f"${n}h$" for n in range(2, 6))]
    )
    ax.legend(loc="lower center")
    save(figure, "discrete-action")


def bounded_energy():
    problem = dm.Problem(PENDULUM, q0=[2.2], t_end=1500.0)
    figure, (plane, energy) = plt.subplots(1, 2, figsize=(7.6, 3.0), width_ratios=[1, 1.2])
    for method, colour in (("rk4", ORANGE), ("del", BLUE)):
        run = dm.integrate(problem, method, h=0.6)
        plane.plot(run.q, run.p, ".", color=colour, markersize=1.5)
        energy.plot(run.t, run.energy, color=colour, linewidth=0.7, label=method)
    plane.set(xlabel="$q$", ylabel="$p$")
    energy.set(xlabel="time", ylabel="energy")
    energy.legend(loc="lower left")
    save(figure, "bounded-energy")


def eliminated(touches, order):
    """In that order, 1 where the matrix has a block, and 2 where the elimination fills one in."""
    pattern = touches[np.ix_(order, order)].astype(int)
    for k in range(len(order)):
        for i, j in product(k + 1 + np.flatnonzero(pattern[k, k + 1 :]), repeat=2):
            pattern[i, j] = pattern[i, j] or 2
    return pattern


def tree_elimination():
    parents = [None, 0, 0, 0, 1, 2, 3]
    places = np.array([[0, 0], [-1, -1], [0, -1], [1, -1], [-1, -2], [0, -2], [1, -2]])
    n, names = len(parents), [*"ABCDEFG", *"abcdefg"]  # the bodies, and the joint that each hangs from
    touches = np.eye(2 * n, dtype=bool)
    figure, (tree, *matrices) = plt.subplots(1, 3, figsize=(8.2, 3.0), width_ratios=[0.8, 1, 1])
    for k, parent in enumerate(parents):
        ends = [k] if parent is None else [k, parent]
        touches[n + k, ends] = touches[ends, n + k] = True
        above = np.array([0, 0.9]) if parent is None else places[parent]
        tree.plot(*np.column_stack([places[k], above]), color=GREY, zorder=1)
        for name, place, shape, colour in (
            (names[k], places[k], "square", BLUE),
            (names[n + k], (places[k] + above) / 2, "circle", GREEN),
        ):
            tree.text(
                *place,
                name,
                ha="center",
                va="center",
                color="white",
                bbox={"boxstyle": f"{shape},pad=0.2", "color": colour},
            )
    tree.plot([-0.4, 0.4], [0.9, 0.9], color="black", linewidth=3)
    tree.set(title="bodies and joints", xlim=(-1.4, 1.4), ylim=(-2.3, 1.1))
    tree.axis("off")
    orders = {
        "all bodies, then all joints": range(2 * n),
        "from the leaves": [x for k in range(n)[::-1] for x in (k, n + k)],
    }
    for ax, (title, order) in zip(matrices, orders.items(), strict=True):
        pattern = eliminated(touches, list(order))
        ax.pcolormesh(pattern, cmap=ListedColormap(["#f2f2f2", GREY, ORANGE]), vmin=0, vmax=2, edgecolors="white")
        ticks, labels = np.arange(2 * n) + 0.5, [names[k] for k in order]
        ax.set(xticks=ticks, xticklabels=labels, yticks=ticks, yticklabels=labels, aspect="equal", ylim=(2 * n, 0))
        ax.set_title(f"{title}: {(pattern == 2).sum()} filled")
        ax.tick_params(length=0, labelsize=9)
        ax.grid(False)
        ax.spines[:].set_visible(False)
    save(figure, "tree-elimination")


if __name__ == "__main__":
    discrete_action()
    bounded_energy()
    tree_elimination()
