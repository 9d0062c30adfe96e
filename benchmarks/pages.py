"""The time and the size of the page that shows 10 s of Talos, with its meshes."""

import tempfile
import time
import warnings
from importlib.metadata import files
from pathlib import Path

import numpy as np
from _peers import verdict

import discmech as dm


def tumbling_talos():
    """Every body moves in every frame, so the poses hardly compress. Every step is saved."""
    [path] = [file.locate() for file in files("example-robot-data") if file.name == "talos_reduced.urdf"]
    with warnings.catch_warnings(action="ignore"):  # of its inertias, its friction and its joints' limits
        robot = dm.load_urdf(path, floating_base=True).replace(forces=[])
        tree, random = robot.joint_space(), np.random.default_rng(0)
        rates = {name: random.normal(size=part.stop - part.start).squeeze() for name, part in tree.slices.items()}
        return dm.integrate(robot.problem(t_end=10.0, joint_velocities=rates), "joint-rk4", h=1e-3, progress=False)


def main():
    run = tumbling_talos()
    print(f"A page of Talos from {len(run.t):,} saved states, with the viewer's import and the reading of meshes")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error", category=dm.ModelWarning):
        began = time.process_time()
        page = run.animate(Path(folder) / "talos.html")
        verdict("seconds of processor time", time.process_time() - began, at_most=10)
        verdict("MB", page.path.stat().st_size / 1e6, at_most=25)


if __name__ == "__main__":
    main()
