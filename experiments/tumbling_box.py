"""Figures 5.3 to 5.6 of Wendlandt (1997): a box thrown along a floor."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, FOLDER, GREEN, GREY, ORANGE, PURPLE, save
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

import discmech as dm

H = 1e-3
MODES = {
    "1 apart": "#f0f0f0",
    "2 sliding": ORANGE,
    "3 sticking": "black",
    "4 stuck": BLUE,
    "5 breaking away": PURPLE,
    "6 unloaded": GREEN,
}


def curves(run, values, labels, ylabel):
    figure, ax = plt.subplots()
    for column, label, colour in zip(values.T, labels, (GREY, BLUE, ORANGE, GREEN)[-len(labels) :], strict=True):
        ax.plot(run.t, column, color=colour, label=label)
    ax.set(xlabel="time (s)", ylabel=ylabel, xlim=(0, run.t[-1]))
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def states(run):
    figure, ax = plt.subplots(figsize=(7.0, 3.4))
    colours, extent = ListedColormap(list(MODES.values())), (-H / 2, run.t[-1] + H / 2, 8.5, 0.5)
    ax.imshow(
        run.contact("floor").mode.T, colours, vmin=0.5, vmax=6.5, extent=extent, aspect="auto", interpolation="none"
    )
    ax.hlines(np.arange(1.5, 8), *extent[:2], color="white", linewidth=4)
    ax.set(xlabel="time (s)", ylabel="vertex", yticks=range(1, 9))
    ax.grid(False)
    patches = [Patch(color=colour, label=label) for label, colour in MODES.items()]
    figure.legend(handles=patches, loc="outside upper center", ncols=6, columnspacing=1, handlelength=1)
    return figure


def iterations(problem, steps):
    """Newton's iterations in each step. A run that is resumed after every step has the bits of an unbroken one."""
    run = None
    for k in range(1, steps + 1):
        run = dm.integrate(problem, h=H, t_end=k * H, resume=run)
        yield run.stats.newton_iterations


def main():
    problem = dm.models.tumbling_box()
    run = dm.integrate(problem, h=H)
    box, floor = run.body("box"), run.contact("floor")
    save(curves(run, box.position, "xyz", "centre of mass (m)"), "5.03-box-position")
    save(curves(run, box.quaternion, ["$q_s$", "$q_x$", "$q_y$", "$q_z$"], "quaternion"), "5.04-box-quaternion")
    save(states(run), "5.05-box-friction-states")

    counts = np.array(list(iterations(problem, run.stats.steps)))
    figure, ax = plt.subplots()
    ax.plot(run.t[1:], counts, ".", color=BLUE, markersize=3)
    ax.set(xlabel="time (s)", ylabel="Newton iterations", xlim=(0, run.t[-1]), yticks=range(0, counts.max() + 2, 2))
    save(figure, "5.06-box-iterations")
    run.animate(FOLDER / "tumbling-box.gif", seconds=3, view=[0.15, -0.9, 0.4])

    step, vertex = np.argwhere(floor.touching)[0]
    print(f"vertex {vertex + 1} touches first, in the step that ends at {run.t[step]:.3f} s")
    print(f"vertices that never touch: {1 + np.flatnonzero(~floor.touching.any(axis=0))}")
    settled = run.t[1:][(np.diff(floor.stuck, axis=0)).any(axis=1)][-1]
    print(f"stuck on {1 + np.flatnonzero(floor.stuck[-1])} from {settled:.3f} s, at {box.position[-1].round(3)} m")
    print(f"Newton iterations in a step: {counts.mean():.1f} on average, and at most {counts.max()}")


if __name__ == "__main__":
    main()
