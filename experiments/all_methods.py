"""Every method on one mechanism: its order of convergence, its error against its cost, and its audit."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import FOLDER, save

import discmech as dm
from discmech.methods import Composition

FIXED_STEP = [
    "euler",
    "semi-implicit-euler",
    "del",
    "rattle",
    "shake",
    "energy-momentum",
    "rk4",
    "galerkin4",
    "galerkin6",
    "galerkin8",
]
METHODS = [*map(dm.methods.get, FIXED_STEP), *(Composition("rattle", order=order) for order in (4, 6, 8, 10))]
PROPERTIES = ["symplectic", "symmetric", "reversible", "momentum", "energy", "energy_bounded", "constraints"]


def pendulum():
    """Two unequal bodies that swing and spin on a ball joint and a hinge."""
    bodies = [
        dm.Body("upper", 2.0, [0.1, 0.2, 0.25], [0.3, 0, -0.4]),
        dm.Body("lower", 0.7, [0.05, 0.03, 0.06], [0.7, 0.1, -1.1]),
    ]
    joints = [
        dm.joints.Spherical("ground", "upper", at=[0, 0, 0], name="ball"),
        dm.joints.Revolute("upper", "lower", at=[0.5, 0, -0.8], axis=[0, 1, 0.3]),
    ]
    return dm.Mechanism(bodies, joints).problem(t_end=1.6, joint_velocities={"ball": [0, 0, 6]})


def draw(study, name, **labels):
    figure, ax = plt.subplots(figsize=(7.2, 4.6))
    study.plot(ax=ax).set(**labels)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    save(figure, name)


def convergence(problem):
    counts = {
        1: [200, 400, 800, 1600],
        2: [40, 80, 160, 320, 640],
        4: [20, 40, 80, 160],
        6: [10, 20, 40, 80],
        8: [10, 16, 25, 40, 64],
        10: [10, 16, 20, 25, 32],
    }
    study = dm.convergence(
        problem, METHODS, h={method.name: 1.6 / np.array(counts[method.order]) for method in METHODS}
    )
    for name, orders in study.orders.items():
        print(f"{name:<20}" + "".join(f"{quantity} {order:<8.2f}" for quantity, order in orders.items()))
    draw(study, "convergence", xlabel="time step $h$ (s)", ylabel="largest error in $q$")


def work_precision():
    """On the double spherical pendulum, over its whole 30 s."""
    longest = {
        "del": 0.01,
        "energy-momentum": 0.01,
        "rk4": 0.02,
        "galerkin4": 0.1,
        "galerkin8": 0.2,
        "rattle-composed8": 0.2,
    }
    methods = [method for method in METHODS if method.name in longest]
    steps = {method.name: longest[method.name] / 2.0 ** np.arange(4 if method.order > 4 else 7) for method in methods}
    study = dm.work_precision(dm.models.double_spherical_pendulum(), methods, h=steps)
    draw(study, "work-precision", ylabel="largest error in position (m)")


def audits():
    """The table says what was measured, and marks what differs from the declaration."""
    rows = [["method", *PROPERTIES], ["---"] * (1 + len(PROPERTIES))]
    pendulums, orbit = dm.models.double_spherical_pendulum(), dm.models.kepler()
    for method in [*METHODS, dm.methods.get("verlet"), dm.methods.get("dop853"), dm.methods.get("projected-rk45")]:
        found = dm.audit(orbit if method.name == "verlet" else pendulums, method, h=1e-3)
        rows.append([method.name])
        for name in PROPERTIES:
            finding = getattr(found, name)
            verdict = {True: "yes", False: "no", None: "?"}[finding.holds]
            differs = finding.holds is not None and finding.holds != (name in method.preserves)
            rows[-1].append(verdict + "*" * differs + ("" if finding.holds is None else f" ({finding.defect:.0e})"))
    table = "\n".join("| " + " | ".join(row) + " |" for row in rows)
    print(table)
    (FOLDER / "audit.md").write_text(
        "# The audit of every method\n\nOn the double spherical pendulum with h = 0.001 s "
        "(`verlet` on the Kepler orbit). Defects are in brackets.\n"
        "A star marks a result that differs from the method's declaration."
        f"\n\n{table}\n"
    )


if __name__ == "__main__":
    convergence(pendulum())
    work_precision()
    audits()
