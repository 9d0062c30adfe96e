"""The controlled biped against the clock, and what a controller, contact and events add to a step."""

from functools import partial
from importlib.metadata import files

from _peers import race, step_seconds, verdict

import discmech as dm

H = 1e-3


def on_a_floor(links):
    """A ball-jointed chain that lies on a floor, with two contact points on each link."""
    bodies = [dm.Body(f"{k}", 1, [0.02, 0.1, 0.1], [k + 0.5, 0, 0.05], velocity=[0, 1, 0]) for k in range(links)]
    joints = [dm.joints.Spherical(f"{k - 1}", f"{k}", at=[k, 0, 0.05]) for k in range(1, links)]
    law = {"stiffness": 1e4, "damping": 50, "friction": 0.3}
    contacts = [
        dm.forces.PointContact(f"{k}", points=[[k + 0.5, y, 0] for y in (-0.1, 0.1)], **law) for k in range(links)
    ]
    return dm.Mechanism(bodies, joints, forces=contacts, ground=[dm.shapes.Plane()]).problem(t_end=1)


def controllers():
    [path] = [file.locate() for file in files("example-robot-data") if file.name == "ur5_robot.urdf"]
    robot = dm.load_urdf(path)
    tree = robot.joint_space()

    def pd(state):
        return 50 * (0.3 - state.joint_positions) - 2 * state.joint_velocities

    def computed_torque(state):
        return tree.inverse_dynamics(state.joint_positions, state.joint_velocities, pd(state))

    print("The UR5 under `joint-rk4` for 2,000 steps, sampled at each")
    run = partial(dm.integrate, method="joint-rk4", h=H, save_every=2000, progress=False)
    for law in (pd, computed_torque):
        controllers = {"no controller": None, "in Python": dm.Controller(law, period=H)}
        controllers["traced"] = dm.Controller(law, period=H, traced=True)
        runners = {name: partial(run, robot.problem(t_end=2, controller=x)) for name, x in controllers.items()}
        costs = race(runners, 5)
        print(f"  {law.__name__}: " + ", ".join(f"{name} {cost * 1e3:.1f} ms" for name, cost in costs.items()))
        verdict("traced, times as fast as in Python", costs["in Python"] / costs["traced"], at_least=2)


def main():
    controllers()
    for experiment in (1, 2):
        print(f"The biped's experiment {experiment}: 3 s under control at 500 Hz, with every step saved")
        problem = dm.models.biped(experiment)
        stats = [dm.integrate(problem, h=H, progress=False).stats for _ in range(4)]
        seconds = min(run.run_seconds for run in stats)
        print(f"  {seconds:.2f} s, after {stats[0].compile_seconds:.1f} s of compiling")
        verdict("times as fast as real time", problem.t_end / seconds, at_least=1)

    print(f"The tumbling box: {step_seconds(dm.models.tumbling_box(), 'del', H, 1500) * 1e6:.1f} µs a step")
    per_link = {links: step_seconds(on_a_floor(links), "del", H, 500, repeats=3) / links for links in (10, 1000)}
    print("A chain that slides to rest: " + ", ".join(f"{x * 1e6:.1f} µs a link of {n}" for n, x in per_link.items()))
    verdict("cost per link at 1,000 over that at 10", per_link[1000] / per_link[10], at_most=2)

    print("A `del` step of the double spherical pendulum, with an event")
    plain, steps = dm.models.double_spherical_pendulum(), 300_000
    watched = {
        "none": [],
        "of q, which never occurs": [dm.Event(lambda q, v: q[0] - 10)],
        "of v, which never occurs": [dm.Event(lambda q, v: v[0] - 100)],
    }
    costs = {name: step_seconds(plain.replace(events=x), "del", H, steps) for name, x in watched.items()}
    for name, cost in costs.items():
        print(f"  {name}: {cost * 1e6:.2f} µs")
    crossing = plain.replace(events=[dm.Event(lambda q, v: q[3], name="x")])
    count = len(dm.integrate(crossing, h=H, t_end=steps * H, save_every=steps, progress=False).events["x"])
    extra = steps * (step_seconds(crossing, "del", H, steps) - costs["of q, which never occurs"])
    print(f"  each of {count} crossings that are located: {extra / count * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
