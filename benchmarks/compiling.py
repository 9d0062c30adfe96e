"""The time from a fresh process's imports to its first step: with the cache on disk, and for large models without."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from importlib.metadata import files
from itertools import pairwise

import numpy as np

import discmech as dm

ROUNDS = 3


def ur5(path):
    warnings.filterwarnings("ignore", ".* has links with")
    return dm.load_urdf(path).problem(t_end=1), "galerkin4"


def leg():
    """A hip, and a knee that glides along a spline as it turns."""
    glide = dm.spline([-2, -1, 0, 1], [[-0.03, 0.01], [-0.02, 0.003], [0, 0], [0.01, 0.002]])

    def knee(angle):
        x, z = glide(angle)
        return [x, 0, z], [np.cos(angle / 2), 0, np.sin(angle / 2), 0]

    thigh = dm.Body("thigh", 7.5, [0.16, 0.17, 0.02], [0, 0, -0.2])
    shank = dm.Body("shank", 4.8, [0.1, 0.1, 0.008], [0, 0, -0.6])
    joints = [
        dm.joints.Revolute("ground", "thigh", at=[0, 0, 0], axis=[0, 1, 0]),
        dm.joints.Custom("thigh", "shank", at=[0, 0, -0.4], transform=knee, name="knee"),
    ]
    return dm.Mechanism([thigh, shank], joints).problem(t_end=1, joint_positions={"knee": 0.5}), "del"


def biped():
    return dm.models.biped(), "del"


def cloth(n, diagonals):
    """A square of n by n particles, with springs along its rows and columns, and perhaps across."""
    grid = np.arange(n * n).reshape(n, n)
    pairs = [(grid[:-1], grid[1:]), (grid[:, :-1], grid[:, 1:])]
    pairs += [(grid[:-1, :-1], grid[1:, 1:]), (grid[:-1, 1:], grid[1:, :-1])] * diagonals
    edges = np.vstack([np.c_[a.ravel(), b.ravel()] for a, b in pairs])
    flat = np.c_[grid.ravel() // n, grid.ravel() % n]
    lengths = {"length": np.linalg.norm(flat[edges[:, 0]] - flat[edges[:, 1]], axis=1)}
    terms = [
        dm.Term(lambda q, v: v[0] @ v[0] / 2 - 9.81 * q[0, 2], grid.reshape(-1, 1)),
        dm.Term(lambda q, v, length: -500 * (np.linalg.norm(q[1] - q[0]) - length) ** 2, edges, parameters=lengths),
    ]
    return dm.Problem(dm.System((n * n, 3), terms), q0=np.c_[flat, np.sin(grid.ravel()) / 10], t_end=1), "del"


def substeps(count):
    def midpoints(L, *arguments):
        *path, h = arguments
        return h / count * sum(L((a + b) / 2, (b - a) * count / h) for a, b in pairwise(path))

    return dm.models.double_spherical_pendulum(), dm.methods.Variational(midpoints, nodes=np.arange(1, count) / count)


def first_step(name, *arguments):
    """Print the seconds of the package's imports, which wait for a name's first use, those after them, and the bits."""
    marks = [time.process_time()]
    for public in ("integrate", "joints", "load_urdf", "methods", "models", "spline"):
        getattr(dm, public)
    marks.append(time.process_time())
    problem, method = globals()[name](*arguments)
    run = dm.integrate(problem, method, h=1e-3, t_end=1e-3)
    marks.append(time.process_time())
    print(json.dumps([*np.diff(marks), hashlib.sha256(run.q.tobytes() + run.v.tobytes()).hexdigest()]))


def in_a_process(cache, *case):
    command = [sys.executable, __file__, json.dumps(case)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"DISCMECH_CACHE": cache}))


def main():
    from _peers import verdict  # not in the processes that are timed

    cold = partial(in_a_process, "off")
    [path] = [str(file.locate()) for file in files("example-robot-data") if file.name == "ur5_robot.urdf"]
    cases = {"the UR5 under galerkin4": ("ur5", path), "a leg with a Custom knee": ("leg",), "the biped": ("biped",)}
    print("With the cache")
    for label, case in cases.items():
        bits = {cold(*case)[2]}  # this also leaves Numba's loops compiled, as they are after any run
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as folder:
                found = [in_a_process(folder, *case) for _ in range(2)]
            rounds.append([seconds for *seconds, _ in found])
            bits |= {digest for *_, digest in found}
        (imports, first), (_, second) = np.min(rounds, axis=0)
        print(f"  {label}: {first:.2f} s, and then {second:.2f} s, each after {imports:.2f} s of imports")
        verdict("the second process's time over the first's", second / first, at_most=1 / 3)
        verdict("different results, with the cache and without", len(bits), at_most=1)

    print("Without it")
    for diagonals, label in enumerate(["a cloth", "a cloth with diagonal springs"]):
        small, large = (min(cold("cloth", n, diagonals)[1] for _ in range(2)) for n in (30, 100))
        print(f"  {label}: {small:.2f} s for 30x30, and {large:.2f} s for 100x100")
        verdict("the larger one's time over the smaller's", large / small, at_most=30)
    times = ", ".join(f"{cold('substeps', count)[1]:.2f} s with {count}" for count in (5, 10, 20))
    print(f"  a rule of midpoint substeps on the double spherical pendulum: {times}")


if __name__ == "__main__":
    first_step(*json.loads(sys.argv[1])) if sys.argv[1:] else main()
