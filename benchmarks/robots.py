"""Real robots in joint coordinates and in maximal ones, beside MuJoCo, in whole calls."""

import warnings
from importlib.metadata import files
from xml.etree import ElementTree

import mujoco
import numpy as np
from _peers import race, runner, verdict

import discmech as dm

H, STEPS = 1e-3, 2000
ROBOTS = [("ur5_robot.urdf", False, 1.0), ("go1.urdf", True, 2.5), ("talos_reduced.urdf", True, 3.0)]


def path_of(name):
    [path] = [str(file.locate()) for file in files("example-robot-data") if file.name == name]
    return path


def in_mujoco(path, floating):
    """With the file's inertias and damping, and with no shapes, limits or friction, as ours has none."""
    robot = ElementTree.parse(path).getroot()
    for link in robot.iter("link"):
        link[:] = [tag for tag in link if tag.tag == "inertial"]
    for inertia in robot.iter("inertia"):  # MuJoCo refuses a singular one, which a few tiny links have
        if len(set(inertia.attrib.values())) == 1:
            inertia.attrib.update(ixy="0", ixz="0", iyz="0")
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, encoding="unicode"))
    spec.compiler.balanceinertia = True
    if floating:
        spec.worldbody.first_body().add_freejoint()
    model = spec.compile()
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_CONTACT
    return model


class Robot:
    """Its hinges start from 0.3 to -0.4 rad, at -1 to 1 rad/s."""

    def __init__(self, name, floating):
        path = path_of(name)
        self.model = model = in_mujoco(path, floating)
        self.hinges = [model.joint(k).name for k in range(floating, model.njnt)]
        self.q, self.v = np.linspace(0.3, -0.4, len(self.hinges)), np.linspace(-1, 1, len(self.hinges))
        q, v = (dict(zip(self.hinges, x, strict=True)) for x in (self.q, self.v))
        mechanism = dm.load_urdf(path, floating_base=floating)
        self.problem = mechanism.problem(t_end=H * STEPS, joint_positions=q, joint_velocities=v)

    def angles(self, run):
        return np.array([run.joint(name).position[-1] for name in self.hinges])

    def mujoco(self, integrator, steps):
        model, n = self.model, len(self.hinges)
        data = mujoco.MjData(model)

        def run():
            model.opt.timestep, model.opt.integrator = H * STEPS / steps, integrator
            mujoco.mj_resetData(model, data)
            data.qpos[-n:], data.qvel[-n:] = self.q, self.v
            mujoco.mj_step(model, data, nstep=steps)
            return data.qpos[-n:].copy()

        return run


def fewest_steps(error, tolerance):
    """To within 5%."""
    steps = 20
    while not error(steps) <= tolerance:
        steps = int(1.05 * steps) + 1
    return steps


def steps_of(name, floating, bound):
    robot = Robot(name, floating)
    print(f"{name}{', floating' * floating}: {STEPS:,} steps of {H:g} s, in µs a step")
    rivals = {method: runner(robot.problem, method, H, STEPS) for method in ("joint-del", "del", "joint-rk4")}
    rivals["MuJoCo Euler"] = robot.mujoco(mujoco.mjtIntegrator.mjINT_EULER, STEPS)
    costs = race(rivals, 8)
    for method, cost in costs.items():
        print(f"  {method}: {cost / STEPS * 1e6:.3g}")
    print(f"  joint-del takes {rivals['joint-del']().stats.newton_iterations / STEPS:.2f} iterations a step")
    ends = {method: robot.angles(rivals[method]()) for method in ("joint-del", "del")}
    ends["MuJoCo Euler"], near = rivals["MuJoCo Euler"](), robot.mujoco(mujoco.mjtIntegrator.mjINT_RK4, STEPS)()
    print("  rad from MuJoCo's RK4: " + ", ".join(f"{name} {np.abs(x - near).max():.0e}" for name, x in ends.items()))
    verdict("joint-del over MuJoCo Euler", costs["joint-del"] / costs["MuJoCo Euler"], at_most=bound)


def choice():
    print("A step in maximal coordinates and in joint ones, over the first 500, in µs")
    models = {
        "10 hinges": (dm.models.chain(10, "revolute"), H),
        "100 hinges": (dm.models.chain(100, "revolute"), H),
        "100 hinges, h = 0.005": (dm.models.chain(100, "revolute"), 0.005),
        "10 ball joints": (dm.models.chain(10), H),
        "100 ball joints": (dm.models.chain(100), H),
        "Panda, with its coupled fingers": (dm.load_urdf(path_of("panda.urdf")).problem(t_end=1.0), H),
        "10 four-bars": (dm.models.double_four_bar(10), H),
        "Andrews' mechanism, h = 1e-5": (dm.models.andrews(), 1e-5),
        "a box on compliant contact": (dm.models.tumbling_box(), H),
    }
    for name, (problem, h) in models.items():
        costs = race({method: runner(problem, method, h, 500) for method in ("del", "joint-del")}, 4)
        print(f"  {name}: " + ", ".join(f"{method} {cost / 500 * 1e6:.3g}" for method, cost in costs.items()))


def accuracy():
    robot, span, tolerance = Robot(*ROBOTS[0][:2]), H * STEPS, 1e-8
    print(f"The UR5 to {tolerance:g} rad after {span:g} s")
    exact = robot.angles(dm.integrate(robot.problem, "joint-galerkin8", h=H, save_every=STEPS, progress=False))

    def theirs(steps):
        return robot.mujoco(mujoco.mjtIntegrator.mjINT_RK4, steps)

    counts = {"MuJoCo RK4": fewest_steps(lambda n: np.abs(theirs(n)() - exact).max(), tolerance)}
    rivals = {"MuJoCo RK4": theirs(counts["MuJoCo RK4"])}
    for method in ("joint-galerkin4", "joint-galerkin6", "joint-galerkin8"):

        def error(steps, method=method):
            try:
                return np.abs(robot.angles(runner(robot.problem, method, span / steps, steps)()) - exact).max()
            except dm.StepError:
                return np.inf

        counts[method] = fewest_steps(error, tolerance)
        rivals[method] = runner(robot.problem, method, span / counts[method], counts[method])
    costs = race(rivals, 15)
    for method, cost in costs.items():
        print(f"  {method}: {counts[method]:,} steps, {cost * 1e3:.2f} ms")
    verdict("times as fast as MuJoCo RK4", costs.pop("MuJoCo RK4") / min(costs.values()), at_least=3)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dm.ModelWarning)  # the joints pass their limits
    for case in ROBOTS:
        steps_of(*case)
    accuracy()
    choice()
