"""Errors against run time on two real robots, in maximal coordinates and in joint ones."""

import warnings
from importlib.metadata import files

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, GREEN, GREY, ORANGE, save

import discmech as dm

#: Each method's colour and its numbers of steps. Maximal coordinates are dashed.
METHODS = {
    "del": (BLUE, [400, 1600, 6400]),
    "joint-del": (BLUE, [400, 1600, 6400, 25600]),
    "galerkin4": (GREEN, [100, 200, 400, 800]),
    "joint-galerkin4": (GREEN, [100, 200, 400, 800, 1600, 3200]),
    "joint-galerkin8": (ORANGE, [40, 56, 80, 112, 160, 224]),
    "joint-rk4": (GREY, [200, 400, 800, 1600, 3200, 6400]),
}
SPAN = 2.0


def moving(name, *, floating):
    """Its hinges start from 0.3 to -0.4 rad, at -1 to 1 rad/s. It has no damping, and no gravity if it floats."""
    [path] = [file.locate() for file in files("example-robot-data") if file.name == name]
    robot = dm.load_urdf(path, floating_base=floating).replace(forces=[], gravity=[0, 0, 0 if floating else -9.81])
    hinges = [joint.name for joint in robot.joints if isinstance(joint, dm.joints.Revolute)]
    q, v = (dict(zip(hinges, np.linspace(*ends, len(hinges)), strict=True)) for ends in ((0.3, -0.4), (-1, 1)))
    return robot.problem(t_end=SPAN, joint_positions=q, joint_velocities=v)


def draw(problem, upper, lower):
    steps = {name: SPAN / np.array(counts) for name, (_, counts) in METHODS.items()}
    exact = dm.integrate(problem, "joint-galerkin8", h=SPAN / 2000, save_every=250)
    study = dm.work_precision(problem, list(METHODS), h=steps, reference=exact)
    for name, (colour, counts) in METHODS.items():
        runs = [dm.integrate(problem, name, h=SPAN / n, save_every=max(1, n // 200), save_states=False) for n in counts]
        order = np.argsort(-study.h[name])
        seconds, errors = study.seconds[name][order], study.errors[name]["q"][order]
        style = {"color": colour, "marker": "o", "markersize": 4, "label": name}
        style |= {} if name.startswith("joint") else {"linestyle": "--", "markerfacecolor": "white"}
        upper.loglog(1e3 * seconds, [np.abs(run.energy - run.energy[0]).max() for run in runs], **style)
        lower.loglog(1e3 * seconds, errors, **style)
    lower.set(xlabel="run time (ms)")


if __name__ == "__main__":
    warnings.simplefilter("ignore", dm.ModelWarning)  # the joints pass their limits
    figure, axes = plt.subplots(2, 2, sharex="col", figsize=(8.4, 6.2))
    robots = {"UR5": moving("ur5_robot.urdf", floating=False), "Talos": moving("talos_reduced.urdf", floating=True)}
    for (title, problem), (upper, lower) in zip(robots.items(), axes.T, strict=True):
        draw(problem, upper, lower)
        upper.set(title=title)
    axes[0, 0].set(ylabel="largest error in energy (J)")
    axes[1, 0].set(ylabel="largest error in the bodies' $q$")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, columnspacing=1.2)
    save(figure, "robots")
