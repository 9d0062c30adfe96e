"""The time to an accurate answer beside SciPy's DOP853, and the cost of a high order against size."""

from functools import partial

import numpy as np
from _peers import race, step_seconds, verdict
from scipy.integrate import solve_ivp

import discmech as dm
from discmech.methods import Composition, Galerkin

TARGET = 1e-8
#: The double spherical pendulum at 30 s, to ten decimals, by a Taylor method at machine precision.
EXACT = [-0.4634090609, -2.1829677367, -3.3196240604, -1.7614484527, -4.0479592035, -5.2784248585]
INVERSE_MASS, GRAVITY = 1 / np.repeat([2.0, 3.5], 3), np.array([0, 0, -9.81] * 2)


def rates(t, y):
    """The pendulum's accelerations, with its multipliers from a 2x2 solve."""
    q, v = y[:6], y[6:]
    rod, rod_rate = q[3:] - q[:3], v[3:] - v[:3]
    G = np.zeros((2, 6))
    G[0, :3], G[1, :3], G[1, 3:] = q[:3], -rod, rod
    WG = INVERSE_MASS * G
    multipliers = np.linalg.solve(WG @ G.T, G @ GRAVITY + [v[:3] @ v[:3], rod_rate @ rod_rate])
    return np.concatenate([v, GRAVITY - multipliers @ WG])


def first_on_target(settings, end_position):
    """The first setting that reaches the target together with the next, so that luck does not count."""
    reached = [abs(end_position(setting) - EXACT).max() < TARGET for setting in settings]
    return next(setting for k, setting in enumerate(settings) if all(reached[k : k + 2]))


def main():
    problem = dm.models.double_spherical_pendulum()
    print(f"The double spherical pendulum over 30 s, to a position error of {TARGET:g}")

    def scipy_run(tolerance):
        start = np.concatenate([problem.q0, problem.v0])
        return solve_ivp(rates, (0, 30), start, "DOP853", t_eval=[30], rtol=tolerance, atol=tolerance).y[:6, -1]

    tolerance = first_on_target(10 ** -np.arange(9, 13.1, 0.25), scipy_run)
    runs = {f"SciPy's DOP853 at a tolerance of {tolerance:.1e}": partial(scipy_run, tolerance)}
    for method in (
        Galerkin(3),
        Galerkin(4),
        Galerkin(5),
        Composition("rattle", order=8),
        Composition("rattle", order=10),
    ):

        def run(steps, method=method):
            return dm.integrate(problem, method, h=30 / steps, save_every=steps).q[-1]

        steps = first_on_target([round(n) for n in np.geomspace(200, 4000, 25)], run)
        runs[f"{method.name} in {steps} steps"] = partial(run, steps)
    seconds = race(runs, 15)
    for name, total in seconds.items():
        print(f"  {name}: {total * 1e3:.1f} ms")
    peer, *ours = seconds.values()
    verdict("times as fast as SciPy's DOP853", peer / min(ours), at_least=100)

    print("galerkin4 on a ball-jointed chain")
    per_link = {n: step_seconds(dm.models.chain(n), "galerkin4", 1e-3, 400, repeats=3) / n for n in (100, 1000)}
    for n, cost in per_link.items():
        print(f"  {n:,} links: {cost * 1e6:.1f} µs for each link and step")
    verdict("cost per link at 1,000 over that at 100", per_link[1000] / per_link[100], at_most=1.5)


if __name__ == "__main__":
    main()
