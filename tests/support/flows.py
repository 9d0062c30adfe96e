"""Checks of a flow's derivatives, and the problems that several of their tests share."""

from functools import cache

import numpy as np

import discmech as dm


@cache
def damped_pendulum():
    lagrangian = lambda q, v, k: v @ v / 2 + k * np.cos(q[0])
    system = dm.System(1, lagrangian, forces=lambda q, v, c: -c * v, parameters={"k": 9.81, "c": 0.3})
    return dm.Problem(system, q0=[1], t_end=5)


@cache
def arm():
    """Its masses are parameters, and `c` is a product of inertia that starts at zero."""
    upper = dm.Body("upper", lambda m: m, lambda m, c: np.array([[m / 9, c, 0], [c, 0.2, 0], [0, 0, 0.3]]), [0.5, 0, 0])
    lower = dm.Body("lower", 2, lambda m: [m / 10, 0.2, 0.25], [1.5, 0, 0.2])
    joints = [
        dm.joints.Revolute("ground", "upper", at=[0, 0, 0], axis=[0, 1, 0.3], name="shoulder"),
        dm.joints.Revolute("upper", "lower", at=[1, 0, 0], axis=[1, 0.2, 0.5], name="elbow"),
    ]
    return dm.Mechanism([upper, lower], joints, parameters={"m": 1.3, "c": 0.0})


def leaves(derivatives):
    """The arrays of a nested dict, in a fixed order."""
    found = [derivatives["x0"], *(x for _, x in sorted(derivatives["parameters"].items()))]
    return found + ([derivatives["efforts"]] if "efforts" in derivatives else [])


def check_derivatives(problem, method="del", *, h, tolerance=1e-7, **options):
    """Along a random direction: forward mode against reverse mode, and against central differences of order 4."""
    f, random, values = dm.flow(problem, method, h=h, **options), np.random.default_rng(0), problem.system.parameters
    X, back = f.vjp()
    weights = random.normal(size=X.shape)
    gradient = back(weights)
    change = {"x0": random.normal(size=f.x0.shape)}
    change["parameters"] = {key: random.normal(size=x.shape) * np.maximum(abs(x), 0.01) for key, x in values.items()}
    change |= {"efforts": random.normal(size=gradient["efforts"].shape)} if "efforts" in gradient else {}
    dX = f.jvp()[1](change)
    reverse = sum((x * y).sum() for x, y in zip(leaves(gradient), leaves(change), strict=True))
    assert abs((weights * dX).sum() - reverse) <= 1e-12 * np.linalg.norm(dX)

    def at(step):
        parameters = {key: values[key] + step * x for key, x in change["parameters"].items()}
        return f(f.x0 + step * change["x0"], parameters, step * change["efforts"] if "efforts" in change else None)

    step = 1e-6
    differences = (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)
    assert np.abs(differences - dX).max() <= tolerance * np.abs(dX).max()
    return f
