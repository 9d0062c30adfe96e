"""Table 2.2 and figures 2.7 to 2.12 of Wendlandt (1997): the double spherical pendulum."""

import _thesis as thesis
import matplotlib.pyplot as plt
from _figures import BLUE, GREEN, GREY, ORANGE, PURPLE, save

import discmech as dm

PRINTED = {
    "del position": [2.329e-7, 1.146e-5, 1.135e-3, 9.576e-2],
    "energy-momentum position": [0.0, 1.214e-5, 1.225e-3, 1.184e-1],
    "del energy": [6.475e-6, 3.269e-4, 3.224e-2, 2.665],
    "del momentum": [2.547e-6, 1.707e-4, 1.696e-2, 1.560],
}
PRINTED_SECONDS = {"del": [73.648, 9.065, 1.152, 0.211], "energy-momentum": [103.871, 13.250, 1.549, 0.263]}


def compute(problem):
    """The variational and the energy-momentum runs by step size, and the table of their errors."""
    conserving = {h: dm.integrate(problem, "energy-momentum", h=h) for h in thesis.STEPS}
    standard = conserving[1e-4]
    variational = {h: dm.integrate(problem, "del", h=h, q1=standard.q[round(h / 1e-4)]) for h in thesis.STEPS}

    def position_errors(runs):
        return [thesis.error(thesis.samples(run, run.q), thesis.samples(standard, standard.q)) for run in runs.values()]

    energy, momentum, runs = standard.energy[0], standard.momentum["Lz"][0], variational.values()
    return (
        variational,
        conserving,
        {
            "del position": position_errors(variational),
            "energy-momentum position": position_errors(conserving),
            "del energy": [thesis.error(thesis.sampled_energy(problem.system, run), energy) for run in runs],
            "del momentum": [thesis.error(thesis.samples(run, run.momentum["Lz"]), momentum) for run in runs],
        },
    )


def draw_position(variational, conserving):
    figure, ax = plt.subplots(figsize=(7.0, 3.2))
    for run, style in [
        (conserving[1e-4], {"color": "#bbbbbb", "linewidth": 3}),
        (variational[1e-4], {"color": "black", "linewidth": 0.6}),
        (conserving[1e-1], {"color": ORANGE, "linestyle": "--"}),
        (variational[1e-1], {"color": BLUE, "linestyle": "-."}),
    ]:
        every = max(1, round(0.01 / run.h))
        ax.plot(run.t[::every], run.q[::every, 4], label=f"{run.method}, $h$ = {run.h:g} s", **style)
    ax.set(xlabel="time (s)", ylabel="position $y_2$ of the second mass (m)", xlim=(0, 30))
    figure.legend(loc="outside upper center", ncols=2)
    save(figure, "2.09-pendulum-position")


def draw_energy(system, variational, exact):
    figure, (fine, middle, coarse) = plt.subplots(3, sharex=True, figsize=(7.0, 6.4))
    for ax, scale, steps in [(fine, 1e3, (1e-3, 1e-4)), (coarse, 1, (1e-1, 1e-2))]:
        for h, colour in zip(steps, (BLUE, GREY), strict=True):
            run = variational[h]
            starts = range(0, len(run.t) - 1, max(1, round(0.01 / h)))
            energy = thesis.interval_energy(system, run, starts)
            ax.plot(run.t[starts] + h / 2, scale * (energy - exact), color=colour, label=f"$h$ = {h:g} s")
    run = variational[1e-3]
    for k, colour in enumerate((GREEN, PURPLE)):
        middle.plot(run.t[::10], run.multipliers[::10, k], color=colour, label=rf"$\lambda_{k + 1}$")
    fine.set_ylabel("$E - E_0$ (mJ)")
    middle.set_ylabel("multiplier (N/m)")
    coarse.set(ylabel="$E - E_0$ (J)", xlabel="time (s)", xlim=(0, 30))
    for ax in figure.axes:
        ax.legend(loc="lower right", bbox_to_anchor=(1, 0.96), ncols=2, borderaxespad=0)
    figure.align_ylabels()
    save(figure, "2.12-pendulum-energy-and-multipliers")


def main():
    problem = dm.models.double_spherical_pendulum()
    variational, conserving, table = compute(problem)
    thesis.report("Table 2.2, errors of the double spherical pendulum", table, PRINTED)
    energy = max(abs(run.energy - run.energy[0]).max() for run in conserving.values())
    momentum = max(abs(run.momentum["Lz"] - run.momentum["Lz"][0]).max() for run in conserving.values())
    print(f"energy-momentum, largest errors at any h: energy {energy:.1e} (0), momentum {momentum:.1e} (0)")

    seconds = {
        "del": [thesis.cost(problem, "del", h, run.q[1]) for h, run in variational.items()],
        "energy-momentum": [thesis.cost(problem, "energy-momentum", h) for h in thesis.STEPS],
    }
    for method, printed in PRINTED_SECONDS.items():
        print(
            f"{method} seconds: " + ", ".join(f"{a:.2g} ({b})" for a, b in zip(seconds[method], printed, strict=True))
        )
    thesis.draw_costs("2.07-pendulum-cost", seconds, PRINTED_SECONDS)
    for name, quantity, label in [
        ("2.08-pendulum-position-error", "position", "position error (m)"),
        ("2.10-pendulum-energy-error", "energy", "energy error (J)"),
        ("2.11-pendulum-momentum-error", "momentum", r"angular momentum error (kg m$^2$/s)"),
    ]:
        columns = {column.split()[0]: column for column in table if column.endswith(quantity)}
        thesis.draw_errors(name, label, {method: (table[c], PRINTED[c]) for method, c in columns.items()})
    draw_position(variational, conserving)
    draw_energy(problem.system, variational, conserving[1e-4].energy[0])


if __name__ == "__main__":
    main()
