"""Whole calls of optimal_control on the UR5, between random postures and within the limits in its file."""

import time
from importlib.metadata import files

import numpy as np

import discmech as dm


def main():
    [path] = [file.locate() for file in files("example-robot-data") if file.name == "ur5_robot.urdf"]
    robot, random = dm.load_urdf(path), np.random.default_rng(0)
    print("| method | iterations | call, s | largest miss of the replay, rad |\n|---|---|---|---|")
    for method in ("del", "joint-del") * 3:
        start = random.uniform(-2, 2, 6)
        problem, target = robot.problem(t_end=1.5, joint_positions=start), start + random.uniform(-2, 2, 6)
        dm.integrate(problem.replace(controller=dm.Controller(lambda state: {}, period=0.03)), method, h=0.03, t_end=0)
        began = time.process_time()
        best = dm.optimal_control(problem, method, h=0.03, target=np.clip(target, -3, 3), progress=False)
        seconds, miss = time.process_time() - began, robot.joint_space().state(best.run)[0] - best.positions
        print(f"| `{method}` | {best.iterations} | {seconds:.1f} | {np.abs(miss).max():.0e} |")


if __name__ == "__main__":
    main()
