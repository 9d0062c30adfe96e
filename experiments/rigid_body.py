"""Table 2.1 and figures 2.2 to 2.6 of Wendlandt (1997): the free rigid body."""

import _thesis as thesis
import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREY, save

import discmech as dm

PRINTED = {
    "quaternion": [0.0, 3.960e-6, 3.997e-4, 3.648e-2],
    "energy": [6.256e-7, 6.274e-5, 6.274e-3, 6.217e-1],
    "momentum": [1.671e-7, 1.687e-5, 1.687e-3, 1.665e-1],
}
PRINTED_SECONDS = {"del": [97.620, 9.905, 1.397, 0.301]}
FINE = 1e-5


def momentum(run):
    return np.column_stack([run.momentum[name] for name in ("Lx", "Ly", "Lz")])


def compute(problem):
    """The runs by step size, and the table of their errors."""
    # One normalised Euler step starts a fine run, which gives every other run its second position.
    euler = problem.q0 + FINE * problem.v0
    fine = dm.integrate(problem, h=FINE, q1=euler / np.linalg.norm(euler), t_end=max(thesis.STEPS))
    runs = {h: dm.integrate(problem, h=h, q1=fine.q[round(h / FINE)]) for h in thesis.STEPS}

    energy = thesis.interval_energy(problem.system, fine, [0])
    standard = thesis.samples(runs[1e-4], runs[1e-4].q)
    return runs, {
        "quaternion": [thesis.error(thesis.samples(run, run.q), standard) for run in runs.values()],
        "energy": [thesis.error(thesis.sampled_energy(problem.system, run), energy) for run in runs.values()],
        "momentum": [thesis.error(thesis.samples(run, momentum(run)), momentum(fine)[0]) for run in runs.values()],
    }


def main():
    problem = dm.models.rigid_body()
    runs, table = compute(problem)
    thesis.report("Table 2.1, errors of the rigid body", table, PRINTED)

    seconds = [thesis.cost(problem, "del", h, run.q[1]) for h, run in runs.items()]
    print("seconds: " + ", ".join(f"{a:.2g} ({b})" for a, b in zip(seconds, PRINTED_SECONDS["del"], strict=True)))
    thesis.draw_costs("2.02-rigid-body-cost", {"del": seconds}, PRINTED_SECONDS)
    for name, column, label in [
        ("2.03-rigid-body-quaternion-error", "quaternion", "quaternion error"),
        ("2.05-rigid-body-energy-error", "energy", "energy error (J)"),
        ("2.06-rigid-body-momentum-error", "momentum", r"angular momentum error (kg m$^2$/s)"),
    ]:
        thesis.draw_errors(name, label, {"del": (table[column], PRINTED[column])})

    figure, ax = plt.subplots(figsize=(7.0, 3.0))
    ax.plot(runs[1e-4].t[::100], runs[1e-4].q[::100, 2], color=GREY, linewidth=0.9, label="del, $h$ = 0.0001 s")
    ax.plot(
        runs[1e-1].t,
        runs[1e-1].q[:, 2],
        ".-",
        color=BLUE,
        linewidth=0.7,
        markersize=3,
        label="del, $h$ = 0.1 s",
    )
    ax.set(xlabel="time (s)", ylabel="quaternion component $q_y$", xlim=(0, 30))
    figure.legend(loc="outside upper center", ncols=2)
    save(figure, "2.04-rigid-body-quaternion")


if __name__ == "__main__":
    main()
