"""The two experiments of Wendlandt (1997, section 4.3): a biped moves to a set point, and takes a blow."""

import matplotlib.pyplot as plt
import numpy as np
from _figures import BLUE, FOLDER, GREEN, GREY, ORANGE, PURPLE, save
from scipy.spatial.transform import Rotation

import discmech as dm

H = 1e-3
HEIGHTS, LEAN = {1: 1.10, 2: 1.14}, Rotation.from_euler("x", -15, degrees=True)
JOINTS = ["hip yaw", "hip pitch", "hip roll", "knee", "ankle roll", "ankle pitch"]
COLOURS = [BLUE, ORANGE, GREEN, PURPLE, GREY, "#E69F00"]


def errors(run, experiment):
    """Of the torso's position in cm, and of its orientation as a rotation vector in degrees."""
    torso = run.body("torso")
    turn = Rotation.from_quat(torso.quaternion, scalar_first=True) * LEAN.inv()
    return 100 * (torso.position - [-0.01, 0, HEIGHTS[experiment]]), turn.as_rotvec(degrees=True)


def draw(run, experiment):
    figure, axes = plt.subplots(4, 2, sharex=True, figsize=(8.4, 8.8))
    angles = [run.joint(f"{side} {joint}").position for side in ("left", "right") for joint in JOINTS]
    for ax, values, label in zip(
        axes[0], (np.degrees(angles), run.control.efforts.T), ("joint angle (°)", "joint torque (N m)"), strict=True
    ):
        for k, curve in enumerate(values):
            ax.plot(run.t, curve, color=COLOURS[k % 6], linestyle="-" if k < 6 else "--")
        ax.set_ylabel(label)
    figure.legend(
        axes[0, 0].lines[:6], JOINTS, loc="outside upper center", ncols=6, title="left leg solid, right leg dashed"
    )

    soles = [run.contact(f"{side} sole").force.sum(axis=1) for side in ("left", "right")]
    panels = {
        "position error (cm)": errors(run, experiment)[0],
        "orientation error (°)": errors(run, experiment)[1],
        "desired force, body axes (N)": run.control.memory["force"],
        "desired torque, body axes (N m)": run.control.memory["torque"],
        "floor on the left foot (N)": soles[0],
        "floor on the right foot (N)": soles[1],
    }
    for ax, (label, values) in zip(axes[1:].flat, panels.items(), strict=True):
        for curve, name, colour in zip(values.T, "xyz", COLOURS, strict=False):
            ax.plot(run.t, curve, color=colour, label=name)
        ax.set(ylabel=label, xlim=(0, run.t[-1]))
    axes[1, 0].legend(ncols=3, loc="lower right")
    for ax in axes[-1]:
        ax.set(xlabel="time (s)", ylim=(-150, 1200))  # the landings' peaks are off this scale
    save(figure, f"biped-{experiment}")


def heels(run, side):
    """When a heel first leaves the floor after the blow, and when it is last back."""
    up = run.t[~run.contact(f"{side} sole").touching[:, 2:].any(axis=1) & (run.t > 0.05)]
    return f"{up[0]:.3f} to {up[-1]:.3f}" if len(up) else "never"


def table(first, second):
    force, torque = first.control.memory["force"], first.control.memory["torque"]
    toe = first.t[~first.contact("left sole").touching[:, :2].any(axis=1) & (first.t > 0.05)]
    rows = [
        (1, "largest joint torque (N m)", "192", f"{np.abs(first.control.efforts).max():.0f}"),
        (1, "largest desired force along z (N)", "1687", f"{force[:, 2].max():.0f}"),
        (1, "desired force along z at 3 s (N)", "594", f"{force[-1, 2]:.0f}"),
        (1, "desired torque about x (N m)", "-20 to 0", f"{torque[:, 0].min():.1f} to {torque[:, 0].max():.1f}"),
        (1, "least desired torque about y (N m)", "-49", f"{torque[:, 1].min():.1f}"),
        (1, "desired torque about z (N m)", "-2 to 2", f"{torque[:, 2].min():.1f} to {torque[:, 2].max():.1f}"),
        (1, "the left toe lifts (s)", "0.18", f"{toe[0]:.3f}" if len(toe) else "never"),
        (2, "the block strikes (s)", "0.08", f"{second.t[second.contact('blow').touching.any(axis=1)][0]:.3f}"),
        (2, "the left heel is up (s)", "0.13 to 0.38", heels(second, "left")),
        (2, "the right heel is up (s)", "0.13 to 0.36", heels(second, "right")),
    ]
    for experiment, run in enumerate((first, second), 1):
        distance, angle = (np.linalg.norm(error[-1]) for error in errors(run, experiment))
        rows.append((experiment, "error at 3 s", "", f"{10 * distance:.3f} mm, {angle:.3f}°"))
    lines = ["| experiment | quantity | Wendlandt (1997) | `del`, h = 0.001 |", "|---|---|---|---|"]
    return "\n".join(lines + ["| " + " | ".join(map(str, row)) + " |" for row in sorted(rows, key=lambda row: row[0])])


def main():
    runs = [dm.integrate(dm.models.biped(experiment), h=H) for experiment in HEIGHTS]
    for experiment, run in enumerate(runs, 1):
        draw(run, experiment)
        start = dm.integrate(dm.models.biped(experiment), h=H, t_end=1.0, save_every=10)
        start.animate(FOLDER / f"biped-{experiment}.gif", seconds=2.5, view=[0.3, 0.9, 0.25])
    (FOLDER / "biped.md").write_text(f"# The biped beside the thesis\n\n{table(*runs)}\n", "utf-8")
    print(table(*runs))


if __name__ == "__main__":
    main()
