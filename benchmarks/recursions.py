"""The recursive algorithms on one state and on a batch, beside Pinocchio's Python calls, and ABA on long chains."""

import timeit
import warnings
from functools import partial
from importlib.metadata import files

import numpy as np
import pinocchio
from _peers import race, verdict

import discmech as dm

STATES = 2000


def seconds(call, count, repeats=25):
    return min(timeit.repeat(call, number=1, repeat=repeats)) / count


def one_by_one(function, *arguments, before=()):
    rows = [(*before, *row) for row in zip(*arguments, strict=True)]

    def call():
        for row in rows:
            function(*row)

    return call


def robot(name, floating):
    [path] = [str(file.locate()) for file in files("example-robot-data") if file.name == name]
    tree = dm.load_urdf(path, floating_base=floating).joint_space()
    model = pinocchio.buildModelFromUrdf(path, *[pinocchio.JointModelFreeFlyer()] * floating)
    q, v, a = np.random.default_rng(0).uniform(-1, 1, (3, STATES, tree.size))
    positions = [pinocchio.integrate(model, pinocchio.neutral(model), row) for row in q]
    print(f"{name}, {tree.size} freedoms, for each of {STATES:,} states")
    for label, ours, theirs, others in [
        ("RNEA", tree.inverse_dynamics, pinocchio.rnea, (v, a)),
        ("CRBA", tree.mass_matrix, pinocchio.crba, ()),
        ("ABA", tree.forward_dynamics, pinocchio.aba, (v, a)),
    ]:
        ours(q[0], *(x[0] for x in others))
        runners = {
            "in a batch": partial(ours, q, *others),
            "one by one": one_by_one(ours, q, *others),
            "Pinocchio": one_by_one(theirs, positions, *others, before=(model, model.createData())),
        }
        costs = race(runners, 7)
        print(f"  {label}: " + ", ".join(f"{name} {cost / STATES * 1e6:.2f} µs" for name, cost in costs.items()))
        verdict(f"{label} in a batch, times as fast as Pinocchio", costs["Pinocchio"] / costs["in a batch"], at_least=1)
        verdict(f"{label} of one state, over Pinocchio's time", costs["one by one"] / costs["Pinocchio"], at_most=5)


def chains():
    print("ABA on a chain of hinges")
    per_link = {}
    for n in (100, 1000, 10_000):
        bodies = [dm.Body(f"link{k}", 1.0, [0.02, 0.1, 0.1], [k + 0.5, 0, 0]) for k in range(n)]
        names = ["ground", *(body.name for body in bodies)]
        hinges = [dm.joints.Revolute(*names[k : k + 2], at=[k, 0, 0], axis=np.eye(3)[1 + k % 2]) for k in range(n)]
        q, v, tau = np.random.default_rng(0).uniform(-1, 1, (3, 200_000 // n, n))
        per_link[n] = seconds(
            partial(dm.Mechanism(bodies, hinges).joint_space().forward_dynamics, q, v, tau), q.size, 7
        )
        print(f"  {n:,} links: {per_link[n] * 1e9:.0f} ns for each")
    verdict("cost per link at 10,000 over that at 100", per_link[10_000] / per_link[100], at_most=2)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* has (links with|its own joint)")
    robot("ur5_robot.urdf", floating=False)
    robot("go1.urdf", floating=True)
    robot("talos_reduced.urdf", floating=True)
    chains()
