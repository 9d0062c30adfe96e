"""How Wendlandt (1997, section 2.4) measures a run, and the tables and plots that both examples share."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREY, ORANGE, save, slope_guide

import discmech as dm

STEPS = (1e-4, 1e-3, 1e-2, 1e-1)
SAMPLE = 0.1
AGREEMENT = 0.02
STYLES = {"del": {"color": BLUE, "marker": "o"}, "energy-momentum": {"color": ORANGE, "marker": "^"}}


def samples(run, values):
    """The values every 0.1 s, of a run that saved every step."""
    return values[:: round(SAMPLE / run.h)]


def error(values, standard):
    """The mean 2-norm of the difference, divided by the length of the vector (eq. 2.53)."""
    difference = np.reshape(values - standard, (len(values), -1))
    return np.linalg.norm(difference, axis=1).mean() / difference.shape[1]


def interval_energy(system, run, starts):
    """The energy of the steps that begin at those indices: at the midpoint, with the difference velocity."""
    q = run.q
    return np.array([system.at((q[k] + q[k + 1]) / 2, (q[k + 1] - q[k]) / run.h).energy for k in starts])


def sampled_energy(system, run):
    return interval_energy(system, run, samples(run, range(len(run.t) - 1)))


def cost(problem, method, h, q1=None):
    """The seconds that a compiled run takes without saving: the least of five."""
    runs = [dm.integrate(problem, method, h=h, q1=q1, save_every=10**9) for _ in range(5)]
    return min(run.stats.run_seconds for run in runs)


def deviation(computed, printed):
    """The largest relative difference between two tables. A printed zero must be zero."""
    ours, theirs = (np.array([table[column] for column in printed]) for table in (computed, printed))
    assert not ours[theirs == 0].any()
    return np.abs(ours[theirs > 0] / theirs[theirs > 0] - 1).max()


def report(title, computed, printed):
    print(f"{title}: computed (printed)")
    print(f"{'h':>6}" + "".join(f"{column:>27}" for column in printed))
    for row, h in enumerate(STEPS):
        cells = (f"{computed[column][row]:.3e} ({printed[column][row]:.3e})" for column in printed)
        print(f"{h:>6g}" + "".join(f"{cell:>27}" for cell in cells))
    worst = deviation(computed, printed)
    print(f"largest difference from the thesis: {worst:.2%}")
    if worst > AGREEMENT:
        raise SystemExit(f"That is more than {AGREEMENT:.0%}.")


def draw_errors(name, label, curves):
    """`curves` maps each method to its computed and its printed errors."""
    figure, ax = plt.subplots()
    steps = np.array(STEPS)
    for method, (computed, printed) in curves.items():
        shown = np.array(printed) > 0
        ax.loglog(steps[shown], np.array(computed)[shown], label=method, markersize=4, **STYLES[method])
        ring = {"color": GREY, "fillstyle": "none", "markersize": 9, "markeredgewidth": 0.7}
        (rings,) = ax.loglog(steps[shown], np.array(printed)[shown], "o", **ring)
    rings.set_label("Wendlandt (1997)")
    slope_guide(ax, [4e-3, 4e-2], computed[2] * 0.16 / 5, 2)
    ax.set(xlabel="time step $h$ (s)", ylabel=label)
    ax.legend()
    save(figure, name)


def draw_costs(name, computed, printed):
    """Both map each method to its seconds."""
    figure, ax = plt.subplots()
    for method, seconds in printed.items():
        style = STYLES[method] | {"linestyle": "--", "fillstyle": "none"}
        ax.loglog(STEPS, seconds, label=f"{method}, Wendlandt (1997)", markersize=5, **style)
    for method, seconds in computed.items():
        ax.loglog(STEPS, seconds, label=method, markersize=5, **STYLES[method])
    ax.set(xlabel="time step $h$ (s)", ylabel="time to simulate 30 s (s)", ylim=(None, 3e4))
    ax.legend(loc="upper right")
    save(figure, name)
