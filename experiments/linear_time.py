"""The cost of a `del` step against the size of a chain: the tree solver beside dense and sparse LU."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # every solver gets one core

import timeit

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREEN, ORANGE, save, slope_guide
from _newton_system import NewtonSystem
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

import discmech as dm

SIZES = (2, 5, 10, 30, 100, 300, 1000, 3000, 10_000)
LARGEST_DENSE = 300  # at 10,000 links the dense matrix would take 97 GB


def seconds(call, number):
    return min(timeit.repeat(call, number=number, repeat=3)) / number


def measure(n):
    """The seconds for each step: one factorisation, and a substitution for each Newton iteration."""
    system = NewtonSystem(dm.models.chain(n), 1e-3, 50)
    matrix, k = system.matrix, system.iterations
    vector = np.random.default_rng(0).normal(size=matrix.shape[0])
    step, factor, substitute = system.seconds(max(2, 5000 // n))
    costs = {"whole step, with the tree solver": step, "tree solver": factor + k * substitute}

    factors, number = splu(matrix), max(1, 200 // n)
    solution = factors.solve(vector)
    assert np.abs(system.solve(vector) - solution).max() < 1e-7 * np.abs(solution).max()
    costs["SciPy's sparse LU"] = seconds(lambda: splu(matrix), number) + k * seconds(
        lambda: factors.solve(vector), number
    )
    if n <= LARGEST_DENSE:
        full = matrix.toarray(order="F")
        dense = lu_factor(full)
        costs["dense LU"] = seconds(lambda: lu_factor(full, check_finite=False), number)
        costs["dense LU"] += k * seconds(lambda: lu_solve(dense, vector, check_finite=False), number)
    return costs


def main():
    costs = {}
    for n in SIZES:
        costs[n] = measure(n)
        print(f"{n:>6} links, µs a step: " + ", ".join(f"{name} {x * 1e6:,.1f}" for name, x in costs[n].items()))

    figure, ax = plt.subplots(figsize=(5.4, 3.8))
    for name, style in {
        "dense LU": {"color": ORANGE, "marker": "s"},
        "SciPy's sparse LU": {"color": GREEN, "marker": "^"},
        "whole step, with the tree solver": {"color": BLUE, "marker": "o", "fillstyle": "none", "linestyle": "--"},
        "tree solver": {"color": BLUE, "marker": "o"},
    }.items():
        sizes = [n for n in SIZES if name in costs[n]]
        ax.loglog(sizes, [costs[n][name] for n in sizes], label=name, markersize=4, **style)
    slope_guide(ax, [200, 3000], costs[100]["tree solver"] * 0.6, 1)
    ax.set(xlabel="links in the chain", ylabel="time for each step (s)")
    figure.legend(loc="outside upper center", ncols=2)
    save(figure, "linear-time")


if __name__ == "__main__":
    main()
