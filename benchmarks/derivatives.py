"""What a gradient costs beside its run, in time and in memory, and a robot's A and B matrices beside MuJoCo's."""

import subprocess
import sys
import warnings
from importlib.metadata import files
from xml.etree import ElementTree

import mujoco
import numpy as np
from _peers import peak_megabytes, race, runner, verdict

import discmech as dm

H, STATES, LONG = 1e-3, 1024, 1_000_000


def tuned(f):
    """With the code that it would have after a few seconds of use."""
    f._engines[0].linked.eager = True
    return f


def gradient(f):
    """Of the sum of squares of the last state."""
    X, back = f.vjp()
    X[:-1] = 0
    return back(2 * X)


def gradient_cost(links, joint, steps):
    problem = dm.models.chain(links, joint).replace(t_end=steps * H)
    f = tuned(dm.flow(problem, h=H, save_every=steps))
    gradient(f)
    costs = race({"run": runner(problem, "del", H, steps), "gradient": lambda: gradient(f)}, 3)
    print(f"chain({links}, {joint!r}), {steps:,} steps: {costs['run'] / steps * 1e6:.1f} µs a step")
    verdict("a gradient, in runs", costs["gradient"] / costs["run"], at_most=4)


def peak_of(task):
    """Run in a process of its own."""
    problem = dm.models.chain(10).replace(t_end=LONG * H)
    if task == "run":
        dm.integrate(problem, h=H, save_every=LONG, progress=False)
    else:
        # Swinging from the horizontal, the chain is chaotic, and a gradient over 1,000 s would overflow.
        f = dm.flow(problem, h=H, save_every=LONG)
        x0 = np.zeros_like(f.x0)
        x0[1] = np.pi / 2 - 0.05
        X, back = f.vjp(x0)
        back(X)
    print(peak_megabytes())


def gradient_memory():
    run, both = (float(subprocess.check_output([sys.executable, __file__, task])) for task in ("run", "gradient"))
    print(f"chain(10), {LONG:,} steps: a process that runs it peaks at {run:.0f} MB")
    verdict("more megabytes with a gradient", both - run, at_most=200)


def mujoco_matrices(path, x0, efforts):
    robot = ElementTree.parse(path).getroot()
    for link in robot.findall("link"):
        for shape in [*link.findall("visual"), *link.findall("collision")]:
            link.remove(shape)
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, encoding="unicode"))
    spec.option.timestep = H
    for joint in spec.joints:
        spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    model = spec.compile()
    data, n = mujoco.MjData(model), model.nv
    A, B = np.zeros((len(x0), 2 * n, 2 * n)), np.zeros((len(x0), 2 * n, n))

    def run():
        for x, u, a, b in zip(x0, efforts[:, 0], A, B, strict=True):
            data.qpos, data.qvel, data.ctrl = x[:n], x[n:], u
            mujoco.mjd_transitionFD(model, data, 1e-6, False, a, b, None, None)
        return A, B

    return run


def matrices(methods=("joint-semi-implicit-euler", "joint-del", "del")):
    [path] = [str(file.locate()) for file in files("example-robot-data") if file.name == "ur5_robot.urdf"]
    problem, random = dm.load_urdf(path).problem(t_end=H), np.random.default_rng(0)
    x0, efforts = random.uniform(-1, 1, (STATES, 12)), random.uniform(-1, 1, (STATES, 1, 6))
    theirs = mujoco_matrices(path, x0, efforts)
    A, B = theirs()
    print(f"The UR5's A and B, for each of {STATES:,} states. MuJoCo takes forward differences of semi-implicit Euler")
    for method in methods:
        f = tuned(dm.flow(problem, method, h=H, period=H))
        J = f.jacobian(x0, None, efforts)[1]
        gap = max(np.abs(J["x0"][:, 1] - A).max(), np.abs(J["efforts"][:, 1, :, 0] - B).max())
        costs = race({"ours": lambda f=f: f.jacobian(x0, None, efforts), "MuJoCo": theirs}, 5)
        ours, peer = (cost / STATES * 1e6 for cost in costs.values())
        print(f"  {method}: {ours:.1f} µs, against {peer:.1f} µs. The matrices differ by {gap:.0e}")
        verdict(f"{method}, over MuJoCo's time", ours / peer, at_most=1)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* has (links with|its own joint)")
    if sys.argv[1:]:
        peak_of(sys.argv[1])
    else:
        gradient_memory()  # first, since a new process begins with its parent's peak
        for joint in ("spherical", "revolute"):
            # The longer runs have no room for their tapes, and so take every step twice.
            for links, steps in [(10, 2000), (10, 100_000), (1000, 1000)]:
                gradient_cost(links, joint, steps)
        matrices()
