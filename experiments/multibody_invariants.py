"""Energy, momentum and constraint errors of five methods on a free-floating spacecraft with an arm."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, FOLDER, GREEN, GREY, ORANGE, PURPLE, save

import discmech as dm

COLOURS = {"del": BLUE, "rattle": GREEN, "shake": PURPLE, "energy-momentum": ORANGE, "rk4": GREY}
H, T_END, WINDOW = 0.01, 200.0, 100


def errors(run):
    momentum = run.momentum["angular"]
    return {
        "energy error\n(relative)": np.abs(run.energy / run.energy[0] - 1),
        "angular momentum\nerror (relative)": np.linalg.norm(momentum - momentum[0], axis=1)
        / np.linalg.norm(momentum[0]),
        "largest constraint\nviolation": run.constraint_error,
    }


def main():
    problem = dm.models.spacecraft()
    figure, axes = plt.subplots(3, sharex=True, figsize=(7.0, 6.4))
    print(f"{'largest errors':<16}{'energy':>10}{'momentum':>10}{'joints':>10}")
    for method, colour in COLOURS.items():
        run = dm.integrate(problem, method, h=H, t_end=T_END, save_states=False)
        print(f"{method:<16}" + "".join(f"{error.max():>10.1e}" for error in errors(run).values()))
        for ax, (label, error) in zip(axes, errors(run).items(), strict=True):
            peaks = error[1:].reshape(-1, WINDOW).max(axis=1)
            style = {"linestyle": "--" if method == "shake" else "-", "label": method if ax is axes[0] else None}
            ax.semilogy(run.t[WINDOW::WINDOW], peaks, color=colour, **style)
            ax.set(ylabel=label, ylim=(1e-17, 10), yticks=10.0 ** np.arange(-16, 1, 4))
    axes[-1].set(xlabel="time (s)", xlim=(0, T_END))
    figure.legend(loc="outside upper center", ncols=5)
    save(figure, "multibody-invariants")

    dm.integrate(problem, h=H, t_end=6).animate(FOLDER / "spacecraft.gif")
    dm.integrate(dm.models.double_four_bar(), h=1e-3, t_end=3.9).animate(FOLDER / "double-four-bar.gif")
    print("wrote figures/spacecraft.gif and double-four-bar.gif")


if __name__ == "__main__":
    main()
